"""The noise estimators against scikit-image's."""

from functools import partial

import numpy as np
from gpunoise.estimate import METHODS
from skimage import data
from skimage.restoration import estimate_sigma

import gpunoise as gn


def estimator_speed(context):
    """A tiled photograph with σ 8 added, in ms, and times faster than scikit-image on the CPU."""
    rng = np.random.default_rng(0)
    for shape, dtype in [
        ((512, 512), "float32"),
        ((512, 512), "uint8"),
        ((4096, 4096), "float32"),
        ((4096, 4096), "float64"),
        ((1081, 1919, 3), "uint8"),
    ]:
        clean = np.tile(data.astronaut(), (8, 8, 1))[: shape[0], : shape[1]]
        clean = clean if len(shape) == 3 else clean[:, :, 1]
        host = (clean + rng.normal(0, 8, shape)).clip(0, 255).astype(dtype)
        image = context.xp.asarray(host)
        peer = context.seconds(
            partial(estimate_sigma, host, channel_axis=2 if len(shape) == 3 else None), 0.5
        )
        row = {"Shape": "×".join(map(str, shape)), "Type": dtype, "scikit-image, ms": 1e3 * peer}
        for method in METHODS:
            seconds = context.seconds(partial(gn.estimate_sigma, image, method), 0.5)
            row |= {f"{method}, ms": 1e3 * seconds, f"{method}, times": peer / seconds}
        yield row


TABLES = (estimator_speed,)
