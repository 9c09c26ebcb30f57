"""The wavelet transforms, each checked against PyWavelets before it is timed."""

from functools import partial

import numpy as np
import pytest
import pywt

import gpunoise as gn
from bench.speed.inputs import LAYOUTS, on

FORWARD_OF = {
    "idwt": "dwt",
    "idwt2": "dwt2",
    "idwtn": "dwtn",
    "waverec": "wavedec",
    "waverec2": "wavedec2",
    "waverecn": "wavedecn",
}
TRANSFORMS = [name for pair in FORWARD_OF.items() for name in reversed(pair)]
LARGE, BATCH = (4096, 4096), (512, 512, 128)
FILTERS = {
    "tiny_db2": ((64, 64), (0, 1), "db2", "float32"),
    "tiny_db2_float64": ((64, 64), (0, 1), "db2", "float64"),
    "large_haar": (LARGE, (0, 1), "haar", "float32"),
    "large_db2": (LARGE, (0, 1), "db2", "float32"),
    "large_db2_float64": (LARGE, (0, 1), "db2", "float64"),
    "large_db8": (LARGE, (0, 1), "db8", "float32"),
    "batch_last_db2": (BATCH, (0, 1), "db2", "float32"),
    "batch_first_db2": (BATCH[::-1], (1, 2), "db2", "float32"),
    "hd_colour_sym4": ((1081, 1919, 3), (0, 1), "sym4", "float32"),
}

pytestmark = pytest.mark.lineup(peers=["PyWavelets"], gpu_peers=())


def _transform(race, name, data, **options):
    arguments = (data,)
    if name in FORWARD_OF:
        coefficients = getattr(pywt, FORWARD_OF[name])(data, **options)
        arguments = coefficients if name == "idwt" else (coefficients,)
    ours, theirs = (partial(getattr(module, name), **options) for module in (gn.wavelets, pywt))
    if race.is_peer:
        race(theirs, *arguments, data=data)
    else:
        race(ours, *arguments, expected=theirs(*arguments), data=data, passes=2)


@pytest.mark.parametrize("transform", TRANSFORMS)
@on(*LAYOUTS)
def time_wavelets(race, given, transform):
    """Every transform, with db2."""
    if transform.endswith("2") or (transform in ("wavedecn", "waverecn") and given.bands == 3):
        where = {"axes": given.picture_axes}  # three bands are too few for even one level
    else:
        where = {} if transform.endswith("n") else {"axis": given.picture_axes[1]}
    _transform(race, transform, given.noisy, wavelet="db2", **where)


@pytest.mark.parametrize("transform", [name for name in TRANSFORMS if name.endswith("2")])
@pytest.mark.parametrize("case", FILTERS)
def time_wavelet_filters(race, sized, case, transform):
    """The 2-D transforms, with short and long filters."""
    shape, axes, wavelet, dtype = FILTERS[case]
    data = np.random.default_rng(0).random(sized(*shape), dtype)
    _transform(race, transform, data, wavelet=wavelet, axes=axes)
