"""Undeclared fill: a solid region of one spectrum, as around a rotated flight line."""

import numpy as np
from scipy import ndimage

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.inputs import Cube

_SIDE = 5
"""A thinner region is a dead line."""


def find_fill(cube: Cube) -> HostArray | None:
    """(rows, cols): True in the regions of one spectrum that reach the cube's edge, if any do."""
    xp, (rows, cols, bands) = cube.xp, cube.shape
    if min(rows, cols) < 2 * _SIDE:
        return None
    # Squares in the corners and in the middle of each side.
    down, across = (np.array([0, (side - _SIDE) // 2, side - _SIDE]) for side in (rows, cols))
    at = np.delete(np.stack(np.meshgrid(down, across)).reshape(2, 9), 4, axis=1)
    at = at[:, :, None] + np.indices((_SIDE, _SIDE)).reshape(2, 1, -1)
    squares = to_host(cube.read((xp.asarray(at[0]), xp.asarray(at[1]))))
    absent = np.isnan(squares)
    solid = np.all((squares == squares[:, :1]) | absent, axis=(1, 2))
    solid &= np.isfinite(squares).max(axis=2).min(axis=1)
    if not solid.any():
        return None
    spectra = xp.asarray(np.unique(np.nan_to_num(squares[solid, 0]), axis=0))
    step = max(1, chunk_elements(xp) // (cols * bands))

    def compare(top: int) -> Array:
        strip = cube.read(slice(top, top + step))[:, :, None]
        return ((strip == spectra) | xp.isnan(strip)).all(axis=3).any(axis=2)

    same = to_host(xp.concatenate(map_chunks(xp, compare, range(0, rows, step))))
    regions = ndimage.label(same)[0]
    fill = np.isin(regions, regions[at[0, solid, 0], at[1, solid, 0]])
    return None if fill.all() else fill
