"""The inputs by name: real cubes as recorded, and the base scene with noise in many forms."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytest
from tensorly.datasets import load_indian_pines

import gpunoise as gn
from bench import peers
from bench.context import SCENES, mirrored

USUAL, PAPER = (211, 173, 103), (1280, 307, 191)


class Kind(NamedTuple):
    shape: tuple[int, ...]
    case: str = "faint"
    dtype: str = "float32"
    bands_first: bool = False
    gaps: bool = False


CUBES = {
    "small": Kind((67, 53, 31)),
    "usual": Kind(USUAL),
    "tenfold": Kind((667, 547, 103)),
    "many_bands": Kind((97, 89, 400)),
    "uint16": Kind(USUAL, dtype="uint16"),
    "float64": Kind(USUAL, dtype="float64"),
    "bands_first": Kind(USUAL, bands_first=True),
}
FEW_BANDS = {"grey": Kind((601, 487)), "colour": Kind((1081, 719, 3))}
LAYOUTS = CUBES | FEW_BANDS
"""For work that does not depend on the values."""
SPOILT = {
    "gaps": Kind(USUAL, gaps=True),
    "strong": Kind(USUAL, "gaussian"),
    "mixed": Kind(USUAL, "mixed"),
}
PICTURES = {
    "picture_100": Kind((100, 100)),
    "picture_512": Kind((512, 512)),
    "picture_512_strong": Kind((512, 512), "gaussian"),
    "picture_512_colour": Kind((512, 512, 3)),
}
LARGE_PICTURES = {
    "picture_4096": Kind((4096, 4096)),
    "picture_4096_float64": Kind((4096, 4096), dtype="float64"),
    "picture_hd_uint8": Kind((1081, 1919, 3), dtype="uint8"),
    "photograph": Kind((3000, 4000, 3), dtype="uint8"),
}
DEEP = {f"bands_{bands}": Kind((40, 40, bands), "gaussian") for bands in (1000, 4000)}
AT_PAPER_SIZE = {f"paper_{case}": Kind(PAPER, case) for case in gn.simulate.CASES}
GROWING = {f"{r}x{c}": Kind((r, c, PAPER[2])) for r, c in ((160, 154), (320, 307), (1280, 921))}
RECORDED = ("indian_pines", "airport", *SCENES)
"""With only their sensor's noise. TensorLy ships the first, and the data folder has the others."""

_KINDS = LAYOUTS | SPOILT | PICTURES | LARGE_PICTURES | DEEP | AT_PAPER_SIZE | GROWING
# The peak and the offset, which leaves room for noise.
_COUNTS = {"uint8": (200, 25), "uint16": (20000, 10000)}


def on(*names):
    """Run a benchmark on each of the named inputs, which it takes as `given`."""
    return pytest.mark.parametrize("input_name", names)


class Input:
    """`noisy` as a user would hold it. A simulated one also has `clean`, `peak` and `sigma`."""

    def __init__(self, name, context, sized):
        self.name = name
        if name in RECORDED:
            self._read(name, context, sized)
        else:
            self._simulate(_KINDS[name], context.base_scene()[1], sized)
        self.rows, self.cols, self.bands = self._bands_last(self.noisy).shape
        self.picture_axes = (1, 2) if self.channel_axis == 0 else (0, 1)

    def _read(self, name, context, sized):
        if name == "indian_pines":
            cube = np.asarray(load_indian_pines().tensor, np.float32)
        elif (cube := dict(context.cubes(name)).get(name)) is None:
            pytest.skip("the scene needs --data")
        self.noisy = np.ascontiguousarray(cube[tuple(map(slice, sized(*cube.shape)))])
        self.clean, self.channel_axis = None, 2

    def _simulate(self, kind, scene, sized):
        shape = sized(*kind.shape)
        rows, cols, bands = (*shape, 1)[:3]
        chosen = np.rint((np.arange(bands) + 0.5) * scene.shape[2] / bands - 0.5).astype(int)
        scene = mirrored(scene[:, :, chosen].astype(np.float32), rows, cols)
        pair = np.stack(gn.simulate.noise_case(scene, kind.case, seed=7, channel_axis=2))
        self.peak, offset = _COUNTS.get(kind.dtype, (1, 0))
        self.sigma = self.peak * float(np.nanstd(pair[1, :256] - pair[0, :256]))
        if kind.gaps:  # a third of the frame, beside a slanted flight line
            down, across = np.indices((rows, cols))
            pair[:, np.abs(across / cols - down / rows) > 1 - 3**-0.5] = np.nan
        if kind.dtype in _COUNTS:
            pair = np.rint(self.peak * pair + offset)
        pair = np.moveaxis(pair, 3, 1) if kind.bands_first else pair.reshape(2, *shape)
        self.clean, self.noisy = np.ascontiguousarray(pair, kind.dtype)
        self.channel_axis = None if len(shape) == 2 else 0 if kind.bands_first else 2

    def _bands_last(self, array):
        return np.moveaxis(array, 0, 2) if self.channel_axis == 0 else np.atleast_3d(array)

    def for_peers(self, array):
        """(rows, cols, bands) floats without gaps."""
        cube = np.ascontiguousarray(self._bands_last(array), np.result_type(array, np.float32))
        return peers.without_gaps(cube) if np.isnan(cube).any() else cube

    @cached_property
    def floats(self):
        return self.for_peers(self.noisy)

    @property
    def is_large(self):
        return self.noisy.size > 1e7
