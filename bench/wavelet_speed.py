"""The wavelet transforms against PyWavelets on the CPU, and against a plain copy on a GPU."""

from functools import partial

import numpy as np
import pywt

from bench.harness import assert_close
from gpunoise import wavelets

LARGE, BATCH = (4096, 4096), (512, 512, 128)
CASES = [
    ((64, 64), (0, 1), "db2", "float32"),
    ((64, 64), (0, 1), "db2", "float64"),
    (LARGE, (0, 1), "haar", "float32"),
    (LARGE, (0, 1), "db2", "float32"),
    (LARGE, (0, 1), "db2", "float64"),
    (LARGE, (0, 1), "db8", "float32"),
    (BATCH, (0, 1), "db2", "float32"),
    (BATCH[::-1], (1, 2), "db2", "float32"),
    ((1081, 1919, 3), (0, 1), "sym4", "float32"),
]


def wavelet_speed(context):
    """Mode symmetric. CPU: times faster than PyWavelets. GPU: share of the copy bandwidth."""
    xp, bandwidth = context.xp, context.copy_bandwidth()
    for shape, axes, wavelet, dtype in CASES:
        host = np.random.default_rng(0).random(shape, dtype)
        data = xp.asarray(host)
        row = {"Shape": "×".join(map(str, shape)), "Axes": axes, "Wavelet": wavelet, "Type": dtype}
        for forward, inverse in (("dwt2", "idwt2"), ("wavedec2", "waverec2")):
            ours = getattr(wavelets, forward)(data, wavelet, axes=axes)
            theirs = getattr(pywt, forward)(host, wavelet, axes=axes)
            assert_close(ours[-1][0], theirs[-1][0])
            assert_close(getattr(wavelets, inverse)(ours, wavelet, axes=axes)[:9, :9], host[:9, :9])
            for name, given, peer_given in ((forward, data, host), (inverse, ours, theirs)):
                call = partial(getattr(wavelets, name), given, wavelet, axes=axes)
                seconds = context.seconds(call, 0.3)
                if name == "dwt2":
                    row["dwt2, ms"] = 1e3 * seconds
                if context.on_gpu:
                    row[name] = 2 * data.nbytes / seconds / bandwidth
                else:
                    peer = partial(getattr(pywt, name), peer_given, wavelet, axes=axes)
                    row[name] = context.seconds(peer, 0.3, warm_up=False) / seconds
        yield row


TABLES = (wavelet_speed,)
