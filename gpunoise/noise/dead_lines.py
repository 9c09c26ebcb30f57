"""Thin rows and columns that hold one value from end to end."""

import numpy as np
from scipy.ndimage import binary_opening

from gpunoise.backend.arrays import Array, namespace, to_host
from gpunoise.noise.stripes import LEAST_LENGTH
from gpunoise.noise.survey import Survey

_PROBES = 16
_WIDEST = 4
"""More constant lines side by side are fill, or a flat part of the scene."""


def find_dead_lines(found: Survey, axis: int) -> Array | None:
    """(rows or cols, bands): the value of each dead row (`axis` 0) or column (1), else NaN."""
    xp, length = found.cube.xp, found.cube.shape[1 - axis]
    if length < LEAST_LENGTH or found.cube.shape[axis] <= 2 * _WIDEST:
        return None

    def read(lines: Array | slice, along: Array | slice) -> Array:
        values = found.read((lines, along) if axis == 0 else (along, lines))
        return values.swapaxes(0, 1) if axis == 0 else values

    probes = read(slice(None), xp.asarray(np.linspace(0, length - 1, _PROBES).astype(np.int64)))
    repeats = (probes[1:] == probes[:-1]).sum(axis=0)
    changes = (xp.abs(probes[1:] - probes[:-1]) > 0).sum(axis=0)
    repeats, changes = to_host(xp.stack([repeats, changes]))
    constant = (changes == 0) & (repeats >= 3)
    if not constant.any():
        return None
    # Coarse or flat bands repeat their values by chance.
    varied = (repeats * ~constant).sum(axis=0) < changes.sum(axis=0)
    suspect = constant & varied & ~binary_opening(constant, np.ones((_WIDEST + 1, 1)))
    lines = np.flatnonzero(suspect.any(axis=1))
    dead = xp.full(constant.shape, np.nan, probes.dtype)
    step = max(1, (1 << 22) // (length * constant.shape[1]))
    for start in range(0, len(lines), step):
        some = xp.asarray(lines[start : start + step])
        low, high, count = _extremes(read(some, slice(None)))
        confirmed = (low == high) & (count >= LEAST_LENGTH) & xp.asarray(suspect)[some]
        dead[some] = xp.where(confirmed, low, np.nan)
    return dead if bool((~xp.isnan(dead)).any()) else None


def _extremes(values: Array) -> tuple[Array, Array, Array]:
    xp = namespace(values)
    absent = xp.isnan(values)
    low, high = xp.where(absent, np.inf, values), xp.where(absent, -np.inf, values)
    return low.min(axis=0), high.max(axis=0), (~absent).sum(axis=0)
