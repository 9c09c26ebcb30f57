"""Undeclared fill: a solid region of one spectrum, as around a rotated flight line."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.inputs import Cube
from gpunoise.noise.survey import occupied_pixels

SIDE = 5
"""A thinner region is a dead line."""


class Seeds(NamedTuple):
    """Where regions of fill start."""

    places: HostArray
    """(seeds, 2)"""
    spectra: HostArray
    """Each of their spectra, once."""


def without_fill(cube: Cube) -> Cube:
    """`cube` with the regions of one spectrum that reach its edge marked, if any do."""
    xp, corners = cube.xp, probe_corners(cube.shape)
    if not len(corners) or cube.fill is not None or cube.sampling is not None:
        return cube
    at = corners.T[:, :, None] + np.indices((SIDE, SIDE)).reshape(2, 1, -1)
    seeds = find_seeds(corners, to_host(cube.read((xp.asarray(at[0]), xp.asarray(at[1])))))
    if seeds is None:
        return cube
    regions = ndimage.label(like_fill(cube, seeds.spectra))[0]
    fill = np.isin(regions, regions[*seeds.places.T])
    return cube if fill.all() else replace(cube, fill=xp.asarray(fill))


def probe_corners(shape: tuple[int, int, int]) -> HostArray:
    """(squares, 2): the top left pixels of squares in the corners and the middle of each side."""
    if min(shape[:2]) < 2 * SIDE:
        return np.empty((0, 2), np.int64)
    down, across = (np.array([0, (side - SIDE) // 2, side - SIDE]) for side in shape[:2])
    return np.delete(np.stack(np.meshgrid(down, across)).reshape(2, 9), 4, axis=1).T


def find_seeds(corners: HostArray, squares: HostArray) -> Seeds | None:
    """Those of the (squares, pixels, bands) at `corners` that hold one spectrum, if any do."""
    solid = np.all((squares == squares[:, :1]) | np.isnan(squares), axis=(1, 2))
    solid &= np.isfinite(squares).max(axis=2).min(axis=1)
    if not solid.any():
        return None
    return Seeds(corners[solid], np.unique(np.nan_to_num(squares[solid, 0]), axis=0))


def like_fill(cube: Cube, spectra: HostArray) -> HostArray:
    """(rows, cols): True where all that a pixel holds agrees with one of `spectra`."""
    xp, (rows, cols, bands) = cube.xp, cube.shape
    step, wanted = max(1, chunk_elements(xp) // (cols * bands)), xp.asarray(spectra)

    def compare(top: int) -> Array:
        strip = cube.read(slice(top, top + step))[:, :, None]
        return ((strip == wanted) | xp.isnan(strip)).all(axis=3).any(axis=2)

    return to_host(xp.concatenate(map_chunks(xp, compare, range(0, rows, step))))


def fill_pixels(cube: Cube) -> int:
    """How many pixels are undeclared fill. Those that are also declared missing do not count."""
    if cube.fill is None:
        return 0
    return int((to_host(cube.fill) & occupied_pixels(replace(cube, fill=None))).sum())


def put_fill_back(cube: Cube, output: Array) -> None:
    """Undo what inpainting did to undeclared fill."""
    if cube.fill is not None:
        present = ~cube.xp.isnan(replace(cube, fill=None).read())
        cube.xp.copyto(output, cube.values, where=present & cube.fill[:, :, None])
