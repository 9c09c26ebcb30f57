"""Minus the log density of a generalised Gaussian coefficient plus Gaussian noise of deviation 1.

For shapes up to 2 that is a concave function of the coefficient's square, so the least of a few
straight lines follows it closely, and a kernel needs no power or logarithm.
"""

import functools

import numpy as np
from scipy import special

from gpunoise.backend.arrays import HostArray
from gpunoise.ops.patch_mixture import MOST_LINES

GAUSSIAN, LAPLACIAN = 2.0, 1.0
SHAPES = np.arange(3, 21) / 10
"""The shapes ν that a prior may have."""

_LOG2_SCALES = np.arange(-6, 21) / 2
"""Below these the sum is Gaussian, and above them the noise does not matter."""
_KNOTS = (0.55 * np.arange(MOST_LINES + 1)) ** 2
"""The rises at which lines meet. Equal steps in their root make the lines' errors equal."""
_BIN = 0.25


def discrepancy(values: HostArray, scale: HostArray, shape: float) -> HostArray:
    """The exact function, at `values` ≥ 0, for a deviation `scale` that broadcasts with them."""
    edges = np.arange(-7, 7 + _BIN / 2, _BIN)
    noise = np.exp(
        -((edges[1:] - _BIN / 2) ** 2) / (2 - _BIN**2 / 6)
    )  # a bin adds its own variance
    signal = values[..., None] - edges
    width = scale[..., None] * np.sqrt(special.gamma(1 / shape) / special.gamma(3 / shape))
    # The mass in each bin is exact, so the density's sharp peak needs no fine grid.
    beyond = special.gammaincc(1 / shape, (np.abs(signal) / width) ** shape) / 2
    masses = np.diff(np.where(signal > 0, beyond, 1 - beyond), axis=-1)
    return -np.log(np.maximum(masses @ noise / noise.sum() / _BIN, 1e-300))


@functools.cache
def _table(shape: float) -> HostArray:
    """(scales, lines, 2), for a coefficient in units of its deviation with the noise."""
    scales = 2 ** _LOG2_SCALES[:, None]
    spreads = np.hypot(scales, 1)
    grid = np.r_[0, np.geomspace(2e-4, 0.1, 7)[:-1], np.geomspace(0.1, 30, 25)]
    costs = discrepancy(grid * spreads, scales, shape)
    fine = np.linspace(0, 6, 601) ** 2
    table = []
    for cost in costs:
        rise = np.maximum.accumulate(cost - cost[0])
        squares = np.interp(np.sqrt(_KNOTS), np.sqrt(rise), grid) ** 2
        slopes = np.diff(_KNOTS) / np.diff(squares)
        offsets = _KNOTS[:-1] - slopes * squares[:-1]
        # Chords lie below the curve. Making the density sum to 1 takes that bias out.
        density = np.exp(-(np.outer(fine**2, slopes) + offsets).min(axis=1))
        table.append(np.c_[np.log(slopes), offsets + np.log(2 * np.trapezoid(density, fine))])
    return np.stack(table)


def lines(scales: HostArray, shapes: HostArray) -> tuple[HostArray, HostArray]:
    """Slopes and offsets of `MOST_LINES` lines each, or of one if all `shapes` are Gaussian."""
    variances = (scales**2 + 1)[..., None]
    count = 1 if (shapes == GAUSSIAN).all() else MOST_LINES
    found = np.empty((*scales.shape, count, 2))
    found[:] = np.log(0.5), np.log(2 * np.pi) / 2
    place = np.interp(np.log2(scales), _LOG2_SCALES, np.arange(len(_LOG2_SCALES)))
    for shape in np.unique(shapes[shapes != GAUSSIAN]).tolist():
        table, own = _table(shape), shapes == shape
        below = np.minimum(place[own].astype(int), len(table) - 2)
        share = (place[own] - below)[:, None, None]
        found[own] = (1 - share) * table[below] + share * table[below + 1]
    return np.exp(found[..., 0]) / variances, found[..., 1] + np.log(variances) / 2
