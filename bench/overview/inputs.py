"""Inputs that nothing was tuned to: Indian Pines, mirrored and resampled to each shape."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

import gpunoise as gn
from bench import peers
from gpunoise.cli.demo import indian_pines

SIGMA = 0.05
USUAL = (211, 173, 103)


class Kind(NamedTuple):
    shape: tuple[int, ...]
    dtype: str = "float32"
    bands_first: bool = False
    missing: bool = False


KINDS = {
    "small": Kind((67, 53, 31)),
    "usual": Kind(USUAL),
    "tenfold": Kind((667, 547, 103)),
    "grey": Kind((601, 487)),
    "3 bands": Kind((1081, 719, 3)),
    "400 bands": Kind((97, 89, 400)),
    "uint16": Kind(USUAL, "uint16"),
    "float64": Kind(USUAL, "float64"),
    "bands first": Kind(USUAL, bands_first=True),
    "a third missing": Kind(USUAL, missing=True),
}


class Input:
    def __init__(self, name):
        self.name, kind = name, KINDS[name]
        rows, cols, bands = (*kind.shape, 1)[:3]
        scene = indian_pines()
        places = np.linspace(10, 95, bands)
        below, share = places.astype(int), (places % 1).astype(np.float32)
        scene = scene[:, :, below] * (1 - share) + scene[:, :, below + 1] * share
        scene = np.pad(scene, ((0, rows), (0, cols), (0, 0)), "symmetric")[:rows, :cols]
        pair, self.peak = np.stack(gn.simulate.noise_case(scene, seed=7, channel_axis=2)), 1
        if kind.missing:  # beside a slanted flight line
            down, across = np.indices((rows, cols))
            pair[:, np.abs(across / cols - down / rows) > 1 - 3**-0.5] = np.nan
        if kind.dtype == "uint16":
            pair, self.peak = np.rint(20000 * pair + 10000), 20000
        pair = pair.reshape(2, *kind.shape)
        self.channel_axis = None if len(kind.shape) == 2 else 0 if kind.bands_first else 2
        pair = np.moveaxis(pair, 3, 1) if kind.bands_first else pair
        self.clean, self.noisy = np.ascontiguousarray(pair, kind.dtype)
        self.bands, self.sigma = bands, SIGMA * self.peak
        self.picture_axes = (1, 2) if kind.bands_first else (0, 1)

    def as_cube(self, array):
        """(rows, cols, bands) floats without gaps, as peers need them."""
        cube = np.atleast_3d(array) if self.channel_axis != 0 else np.moveaxis(array, 0, 2)
        cube = np.ascontiguousarray(cube, np.result_type(cube, np.float32))
        return peers.without_gaps(cube) if np.isnan(cube).any() else cube

    @cached_property
    def cubes(self):
        return self.as_cube(self.clean), self.as_cube(self.noisy)
