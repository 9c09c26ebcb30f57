"""A picture's noise level from the quietest frequencies of its quietest blocks.

Each of several sets of DCT coefficients is measured on the blocks whose *other* coefficients
have least energy, so that the choice of blocks cannot bias the measure. Texture only ever adds
energy, so of all sets and all numbers of blocks, those with the lowest upper confidence bounds
win: few blocks and frequencies under faint noise, and many under strong noise.
"""

import functools
import math

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, device_key, namespace
from gpunoise.ops.block_energies import SIDE, block_energies, dct_matrix, energy_table
from gpunoise.ops.log_histogram import log_histogram

_U, _V = np.indices((SIDE, SIDE))
_ALONG_ONE_AXIS = [(_U >= 5) & (_V >= 2) & (_V <= 4), (_U == 7) & (_V >= 2)]
_SETS = np.stack(
    [least <= _U + _V for least in (3, 9, 11, 12)]
    + _ALONG_ONE_AXIS
    + [s.T for s in _ALONG_ONE_AXIS]
)
"""The widest comes first. Those along one axis escape texture that runs along the other."""
_GATES = ~_SETS & (_U + _V >= 3)
_GATES[0] = ~_SETS[0] & (_U + _V >= 1)

CONFIDENCE = 1.6
"""The upper bound, in standard errors."""
_SMALL_SAMPLE = 12.0
"""Widens the bounds of small samples, of which there are many that could be low by chance."""
_LUCK = 1.3
"""The winners among so many candidates are low by chance, by so many errors of their cube root."""
_SURE = 5.0
"""Standard errors by which a candidate must be quieter for the picture to be more than noise."""
_LEAST_BLOCKS = 24


@functools.cache
def _table(xp: Namespace, device: int | None) -> Array:
    masks = np.concatenate([_GATES, _SETS])
    return xp.asarray(energy_table(masks / masks.sum(axis=(1, 2), keepdims=True)))


def _stride(pixels: int) -> int:
    """Small pictures need overlapping blocks for precision. Large ones need not even touch."""
    dense = round(math.sqrt(pixels / 16384))
    return max(dense, 1) if dense <= SIDE else max(SIDE, round(math.sqrt(pixels / 65536)))


@functools.cache
def _degrees_of_freedom(stride: int) -> HostArray:
    """What each block adds to a set's measure of white noise, given its overlap with others."""
    basis, shifts = dct_matrix(), range(-(SIDE // stride) * stride, SIDE + 1, stride)
    # Squared correlations between one block's frequencies and all its neighbours', on one axis.
    shared = sum((basis @ np.eye(SIDE, k=shift) @ basis.T) ** 2 for shift in shifts)
    repeats = np.einsum("suv,ua,vb,sab->s", _SETS, shared, shared, _SETS)
    return _SETS.sum(axis=(1, 2)) ** 2 / repeats


def gated_dct_levels(planes: Array, stride: int = 1) -> HostArray:
    """The noise level of each screened plane, or NaN if too few of its blocks are whole.

    Blocks lie at least `stride` apart.
    """
    stride, sets = max(stride, _stride(planes[0].size)), len(_SETS)
    energies = block_energies(planes, _table(namespace(planes), device_key(planes)), stride)
    gates, measures = energies.reshape(2, sets * len(planes), -1)
    totals = log_histogram(gates, measures)
    occupied = np.flatnonzero(totals[0].any(axis=0))
    if not len(occupied):
        return np.full(len(planes), np.nan)
    counts, sums = totals[:, :, occupied].cumsum(axis=2).reshape(2, sets, len(planes), -1)
    added = np.diff(counts, axis=2, prepend=0)
    # From here on, each plane has one row of candidates: every set at every number of blocks.
    counts, sums, added = (
        part.swapaxes(0, 1).reshape(len(planes), -1) for part in (counts, sums, added)
    )
    variances = sums / np.maximum(counts, 1)
    freedom = _degrees_of_freedom(stride).repeat(len(occupied)) * np.maximum(counts, 1)
    # After Wilson and Hilferty: the cube root of χ² over its degrees of freedom is normal.
    errors = np.sqrt(2 / (9 * freedom))

    def upper_bounds(confidence: float) -> HostArray:
        root = np.maximum(1 - errors * (confidence + _SMALL_SAMPLE * errors), 0.05)
        return np.where(counts >= _LEAST_BLOCKS, variances / (root * root * root), np.inf)

    # A blend of the candidates that are nearly as good as the best is steadier than it alone.
    bounds = np.maximum(upper_bounds(CONFIDENCE), 1e-300)
    best = np.arange(len(planes)), bounds.argmin(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        behind = (bounds / bounds[best][:, None] - 1) / errors[best][:, None]
        weights = np.exp(-behind) * added / np.maximum(counts, 1)
        chosen = (weights * variances).sum(axis=1) / weights.sum(axis=1)
        chosen *= 1 + _LUCK * errors[best]
    # If nothing is surely quieter than the widest set on all blocks, the picture is all noise.
    lowest_bound, pooled = upper_bounds(_SURE).min(axis=1), variances[:, len(occupied) - 1]
    chosen = np.where(pooled <= lowest_bound, pooled, chosen)
    return np.where(np.isfinite(lowest_bound), np.sqrt(chosen), np.nan)
