"""Thin rows and columns that hold one value from end to end."""

import numpy as np
from scipy.ndimage import binary_opening

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.noise.stripes import LEAST_LENGTH
from gpunoise.noise.survey import Survey

_PROBES = 16
WIDEST = 4
"""More constant lines side by side are fill, or a flat part of the scene."""


def can_have_dead_lines(shape: tuple[int, ...], axis: int) -> bool:
    return shape[1 - axis] >= LEAST_LENGTH and shape[axis] > 2 * WIDEST


def thin(constant: HostArray) -> HostArray:
    """Those of the `constant` (lines, bands) that have few of their kind beside them."""
    return constant & ~binary_opening(constant, np.ones((WIDEST + 1, 1)))


def probe_lines(found: Survey, axis: int) -> tuple[HostArray, HostArray]:
    """Which (lines, bands) seem constant, and the bands in which that is no chance."""
    along = np.linspace(0, found.cube.shape[1 - axis] - 1, _PROBES).astype(np.int64)
    xp = found.cube.xp
    probes = _read(found, axis, slice(None), xp.asarray(along))
    repeats = (probes[1:] == probes[:-1]).sum(axis=0)
    changes = (xp.abs(probes[1:] - probes[:-1]) > 0).sum(axis=0)
    repeats, changes = to_host(xp.stack([repeats, changes]))
    constant = (changes == 0) & (repeats >= 3)
    # Coarse or flat bands repeat their values by chance.
    return constant, (repeats * ~constant).sum(axis=0) < changes.sum(axis=0)


def find_dead_lines(found: Survey, axis: int) -> Array | None:
    """(rows or cols, bands): the value of each dead row (`axis` 0) or column (1), else NaN."""
    xp, length = found.cube.xp, found.cube.shape[1 - axis]
    if not can_have_dead_lines(found.cube.shape, axis):
        return None
    constant, varied = probe_lines(found, axis)
    if not constant.any():
        return None
    suspect = thin(constant) & varied
    lines = np.flatnonzero(suspect.any(axis=1))
    dead = xp.full(constant.shape, np.nan, found.cube.dtype)
    step = max(1, (1 << 22) // (length * constant.shape[1]))
    for start in range(0, len(lines), step):
        some = xp.asarray(lines[start : start + step])
        low, high, count = line_extremes(_read(found, axis, some, slice(None)))
        confirmed = (low == high) & (count >= LEAST_LENGTH) & xp.asarray(suspect)[some]
        dead[some] = xp.where(confirmed, low, np.nan)
    return dead if bool((~xp.isnan(dead)).any()) else None


def _read(found: Survey, axis: int, lines: Array | slice, along: Array | slice) -> Array:
    values = found.read((lines, along) if axis == 0 else (along, lines))
    return values.swapaxes(0, 1) if axis == 0 else values


def line_extremes(values: Array) -> tuple[Array, Array, Array]:
    """The least, the greatest and the number of the values that are present along axis 0."""
    xp = namespace(values)
    absent = xp.isnan(values)
    low, high = xp.where(absent, np.inf, values), xp.where(absent, -np.inf, values)
    return low.min(axis=0), high.max(axis=0), (~absent).sum(axis=0)
