"""Offsets of whole rows or columns in single bands.

A stripe runs the whole way, differs from the lines beside it, and strikes bands independently.
A patch of ground fails the first test, a gradient the second, and a road the third.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import expit

from gpunoise.backend.arrays import Array, HostArray, namespace, send_together, to_host
from gpunoise.engine.constant_lines import LEAST_LENGTH

PARTS = 4
LEAST_LINES = 16
_TREND_LINES = 15
"""What so many lines side by side have in common belongs to the scene."""
_SURE = 5.0
"""Standard errors"""
_LEAST_OFFSET = 0.05
"""In noise deviations. Fainter stripes do no harm."""


class LineMeans(NamedTuple):
    """The mean of each part of each row or column."""

    means: Array
    """(PARTS, lines, bands)"""
    counts: HostArray
    """(PARTS, lines): how many pixels each is of."""


def parts_of(length: int, places: HostArray) -> HostArray:
    """(PARTS, places): the part that each of the `places` along a line of this `length` is in."""
    return places * PARTS // length == np.arange(PARTS)[:, None]


def line_means(
    values: Array, present: HostArray, mean: Array, axis: int, parts: HostArray | None = None
) -> LineMeans:
    """Of `values` − `mean` for rows (`axis` 0) or columns (1). It is zero where not `present`.

    Lines that are cut from longer ones come with their share of those lines' `parts`.
    """
    xp, present = namespace(values), present if axis == 0 else present.T
    length = present.shape[1]
    parts = parts_of(length, np.arange(length)) if parts is None else parts
    counts = parts.astype(np.float32) @ present.T.astype(np.float32)
    summing, divisors = send_together(xp, parts, np.maximum(counts, 1), dtype=values.dtype)
    if axis == 0:
        sums = (summing @ values).swapaxes(0, 1)
    else:
        sums = (summing @ values.reshape(length, -1)).reshape(PARTS, *values.shape[1:])
    sums -= summing.sum(axis=1)[:, None, None] * mean
    return LineMeans(sums / divisors[:, :, None], counts)


class Evidence(NamedTuple):
    """(lines, bands), in deviations of the residual."""

    offsets: HostArray
    errors: HostArray
    """The variance of each offset."""


def weigh_lines(residuals: LineMeans) -> Evidence:
    """From the line means of residuals whose deviation is about 1."""
    xp, counts = namespace(residuals.means), residuals.counts[:, :, None]
    total, used = np.maximum(counts.sum(axis=0), 1), (counts > 0).sum(axis=0)
    share = (counts / np.maximum(counts.sum(axis=1)[:, None], 1)).swapaxes(1, 2)
    weights, share = send_together(xp, counts / total, share, dtype=residuals.means.dtype)
    offsets = (residuals.means * weights).sum(axis=0)
    # Stripes across these lines shift a part of each by the same amount.
    apart = residuals.means - offsets
    apart -= share @ apart
    scatter = (apart**2 * weights).sum(axis=0)
    offsets, scatter = to_host(xp.stack([offsets, scatter]))
    scatter = scatter / np.maximum(used - 1, 1).astype(scatter.dtype)
    # A bright line is noisy in all its bands. The median of χ²₃ / 3 is 0.79.
    middle = np.sort(scatter, axis=1)[:, scatter.shape[1] // 2, None] / 0.79
    usual = np.maximum(
        1 / total.astype(scatter.dtype), middle if scatter.shape[1] >= LEAST_LINES else 0
    )
    errors = np.where(scatter > 4 * usual, scatter, usual)
    return Evidence(offsets, np.where((used >= 2) & (total >= LEAST_LENGTH), errors, np.inf))


def striped_bands(evidence: Evidence) -> HostArray:
    """True for each band in which neighbouring lines differ by more than chance."""
    offsets, errors = evidence
    jumps = np.diff(offsets, axis=0) ** 2
    expected = errors[1:] + errors[:-1]
    scores, lines = jumps / expected, np.maximum(np.isfinite(expected).sum(axis=0), 1)
    dense = scores.sum(axis=0) / lines > 1.2 + _SURE * np.sqrt(3 / lines)
    strong = np.where(scores > 4, jumps, 0).sum(axis=0) / lines > 2 * _LEAST_OFFSET**2
    striped = (dense | (scores.max(axis=0) > _SURE**2)) & strong & (lines >= LEAST_LINES - 1)
    # Bars that are several lines wide jump seldom for their height. Lone lines jump twice.
    known = np.isfinite(expected) & striped
    heights = (offsets[1:] - offsets.mean(axis=0)) ** 2
    return striped & (np.sum(jumps, where=known) > 0.9 * np.sum(heights, where=known))


def shrink_offsets(evidence: Evidence) -> HostArray:
    """Each offset's posterior mean.

    A band's lines are clean, or else have Gaussian offsets. EM finds their share and variance.
    """
    offsets, errors = evidence.offsets, np.minimum(evidence.errors, 1e12)
    # SciPy is quick only along one axis, so the bands are laid end to end.
    padded = np.pad(offsets.T, ((0, 0), (margin := _TREND_LINES // 2,) * 2), "reflect")
    trend = median_filter(padded.ravel(), _TREND_LINES).reshape(padded.shape)[:, margin:-margin].T
    scatter = np.median((offsets - trend)[:: max(1, len(trend) // 200)] ** 2, axis=0)
    offsets = offsets - trend * (trend**2 > np.maximum(errors, 3 * scatter))
    squares, known = offsets**2, np.isfinite(evidence.errors)
    chance = 1.0 * (squares > 9 * errors) + 0.01 * known
    for _ in range(6):
        count = chance.sum(axis=0) + 1e-6
        share = np.clip(count / np.maximum(known.sum(axis=0), 1), 1e-4, 0.99)
        variance = np.maximum((chance * (squares - errors)).sum(axis=0) / count, 1e-6)
        kept = variance / (variance + errors)
        odds = np.log(share / (1 - share) * np.sqrt(1 - kept + 1e-30)) + kept * squares / errors / 2
        chance = expit(odds) * known
    return chance * kept * offsets


def scene_features(evidence: Evidence) -> HostArray:
    """True for each line that stands out in far more bands than the other lines do.

    If there are many such lines, and they spare many bands, they are stripes that bands share.
    """
    counts, bands = (
        (evidence.offsets**2 > 9 * evidence.errors).sum(axis=1),
        evidence.offsets.shape[1],
    )
    usual = np.median(counts)
    unusual = counts > max(usual + 5 * np.sqrt(usual), 0.15 * bands, 3)
    separate = np.count_nonzero(np.diff(unusual.astype(int), prepend=0) > 0)
    return unusual & ((separate <= max(3, 0.01 * len(counts))) | (counts > 0.6 * bands))
