"""Impulses of random value that are too many, or too like the signal, to stand out one by one.

A band that is 70% impulses looks like a clean one with 30% of the contrast, and EM takes hundreds
of steps to tell the two apart. So each suspect band is fitted once, on a histogram of its values
against their prediction, as y ~ (1 − share) N(offset + gain · prediction, σ²) + share U(low, high).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host

_LEVELS, _BINS = 8, 160
_STARTS = (0.15, 0.6)
_STEPS, _FIRST_CUT = 14, 3
_LEAST_GAIN = 12.0
"""Of log likelihood, over a Gaussian with its own mean and variance at each level."""
_MOST_LEFT = 0.88
"""Of the variance, once the impulses are out."""


class Impulses(NamedTuple):
    """One value for each band that has them."""

    bands: HostArray
    share: HostArray
    box: HostArray
    offset: HostArray
    gain: HostArray
    variance: HostArray


class _Histograms(NamedTuple):
    """Values are in bins, and predictions in their own deviations from their mean."""

    counts: HostArray
    """(bands, levels, bins)"""
    levels: HostArray
    """(bands, levels, 1): the mean prediction, and in the next its variance."""
    spreads: HostArray


def find_impulses(values: Array, predictions: Array) -> Impulses:
    """In (pixels, bands) `values`, NaN where missing, given their `predictions` by other bands."""
    xp, bands = namespace(values), values.shape[1]
    values, predictions = (
        xp.ascontiguousarray(part.T, np.float64) for part in (values, predictions)
    )
    present = ~xp.isnan(values)
    count = xp.maximum(present.sum(axis=1, keepdims=True), 1)
    centres, scales = [], []
    for part in (values, predictions):
        centres.append(xp.where(present, part, 0).sum(axis=1, keepdims=True) / count)
        squares = xp.where(present, part - centres[-1], 0) ** 2
        scales.append(xp.sqrt(squares.sum(axis=1, keepdims=True) / count) + 1e-30)
    values = xp.where(present, values, centres[0])
    low = xp.maximum(values.min(axis=1, keepdims=True), centres[0] - 5 * scales[0])
    width = (
        xp.minimum(values.max(axis=1, keepdims=True), centres[0] + 5 * scales[0]) - low
    ) / _BINS + 1e-30
    levels = (predictions - centres[1]) / scales[1]
    rows = xp.clip(levels * (_LEVELS / 4) + _LEVELS / 2, 0, _LEVELS - 1).astype(np.int32)
    rows += xp.arange(bands, dtype=np.int32)[:, None] * _LEVELS
    cells = rows * _BINS + xp.clip((values - low) / width, 0, _BINS - 1).astype(np.int32)
    counts, first, second = (
        to_host(xp.bincount(index.ravel(), weights.ravel(), bands * _LEVELS * size)).reshape(
            bands, _LEVELS, size
        )
        for index, weights, size in (
            (cells, present * 1.0, _BINS),
            (rows, present * levels, 1),
            (rows, present * levels**2, 1),
        )
    )
    totals = np.maximum(counts.sum(axis=2, keepdims=True), 1)
    parts = counts, first / totals, np.maximum(second / totals - (first / totals) ** 2, 0)
    found, parameters, edges = _fit(_Histograms(*(part.astype(np.float32) for part in parts)))

    low, width, centre, scale = to_host(xp.stack([low, width, centres[1], scales[1]]))[:, found, 0]
    offset, slope, log_deviation, odds = parameters.T
    gain = slope * width / scale
    return Impulses(
        found,
        expit(odds),
        low + width * (edges.T + np.array([[-0.01], [0.01]])),
        low + width * offset - gain * centre,
        gain,
        (np.exp(log_deviation) * width) ** 2,
    )


_CENTRES = np.arange(_BINS, dtype=np.float32) + 0.5


def _fit(data: _Histograms) -> tuple[HostArray, HostArray, HostArray]:
    """The bands with impulses, their four parameters, and their boxes' edges in bins."""
    totals = data.counts.sum(axis=2)
    means = data.counts @ _CENTRES / np.maximum(totals, 1)
    variances = np.maximum(data.counts @ _CENTRES**2 / np.maximum(totals, 1) - means**2, 0.1)
    rival = -0.5 * (totals * np.log(2 * np.pi * np.e * variances)).sum(axis=1) + _LEAST_GAIN
    shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), 1)
    mean, levels = (shares * means).sum(axis=1), data.levels[:, :, 0]
    slope = (shares * means * levels).sum(axis=1) / np.maximum(
        (shares * levels**2).sum(axis=1), 0.1
    )
    deviation = np.sqrt((shares * variances).sum(axis=1))

    # Each start is a row of its own, and rows that fall far behind the rival are dropped.
    band = np.tile(np.arange(len(mean)), len(_STARTS))
    share = np.repeat(_STARTS, len(mean))
    offset = (mean[band] - share * _BINS / 2) / (1 - share)
    start = (
        offset,
        slope[band] / (1 - share),
        np.log(0.7 * deviation[band]),
        np.log(share / (1 - share)),
    )
    best: HostArray
    best = trial = np.stack(start, axis=1).astype(np.float32)
    edges = np.tile(np.array([0.2, 0.8], np.float32) * _BINS, (len(band), 1))
    likelihood, step, reach = np.full(len(band), -np.inf), np.zeros_like(best), np.ones(len(band))
    for done in range(_STEPS):
        reached, new_edges, new_step = _evaluate(
            _Histograms(*(part[band] for part in data)), trial, edges
        )
        better = reached > likelihood
        likelihood = np.maximum(reached, likelihood)
        reach = np.where(better, np.minimum(2 * reach, 1), reach / 3)
        best[better], edges[better], step[better] = (
            trial[better],
            new_edges[better],
            new_step[better],
        )
        if done >= _FIRST_CUT:
            slack = 0.05 / 2 ** (done - _FIRST_CUT) * totals.sum(axis=1)
            hopeful = likelihood > (rival - slack)[band]
            band, best, edges, step, reach, likelihood = (
                part[hopeful] for part in (band, best, edges, step, reach, likelihood)
            )
        if not len(band):
            break
        trial = best + reach[:, None].astype(np.float32) * step
    order = np.argsort(-likelihood)
    # A lopsided hump of noise is also fitted better, but it is left as wide as it was.
    noise = np.exp(2 * best[:, 2]) + best[:, 1] ** 2 * (shares * data.spreads[:, :, 0]).sum(1)[band]
    shown = (likelihood > rival[band]) & (noise < _MOST_LEFT * deviation[band] ** 2)
    order = order[shown[order] & (np.abs(best[order, 3] + 1) < 3)]
    found, first = np.unique(band[order], return_index=True)
    return found, best[order[first]].astype(np.float64), edges[order[first]].astype(np.float64)


def _evaluate(
    data: _Histograms, parameters: HostArray, edges: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    """The log likelihood under the best edges, those edges, and a step by the gradients' spread."""
    offset, slope, log_deviation, odds = parameters.T[:, :, None, None]
    share, noise = expit(odds), np.exp(2 * log_deviation)
    deviation = np.sqrt(noise + slope**2 * data.spreads + np.float32(0.1))
    z = (_CENTRES - offset - slope * data.levels) / deviation
    squares = z * z
    inlier = np.exp(-0.5 * np.minimum(squares, 30)) * (
        (1 - share) / deviation / np.float32(np.sqrt(2 * np.pi))
    )

    # The box is the run of bins that gains most from impulses of the present density.
    height = share / (edges[:, 1] - edges[:, 0])[:, None, None]
    gains = (data.counts * np.log1p(height / inlier)).sum(axis=1)
    gains -= (data.counts.sum(axis=(1, 2), keepdims=True) * height)[:, 0]
    running = np.pad(gains.cumsum(axis=1), ((0, 0), (1, 0)))
    high = np.maximum((running - np.minimum.accumulate(running, axis=1)).argmax(axis=1), _BINS // 8)
    low = np.where(np.arange(_BINS + 1) <= high[:, None] - _BINS // 8, running, np.inf).argmin(
        axis=1
    )
    edges = np.stack([low, high], axis=1).astype(np.float32)
    box = ((edges[:, :1] < _CENTRES) & (edges[:, 1:] > _CENTRES)) / (edges[:, 1:] - edges[:, :1])

    density = inlier + share * box[:, None]
    responsibility = inlier / density
    pull, stretch = responsibility * z / deviation, responsibility * (squares - 1) / deviation**2
    gradients = (
        pull,
        pull * data.levels + stretch * slope * data.spreads,
        stretch * noise,
        1 - responsibility - share,
    )
    stacked = np.stack(gradients, axis=1).reshape(len(z), 4, _LEVELS * _BINS)
    weighted = stacked * data.counts.reshape(len(z), 1, _LEVELS * _BINS)
    information = (weighted @ stacked.mT).astype(np.float64) * (
        1 + 1e-4 * np.eye(4)
    ) + 1e-6 * np.eye(4)
    step = np.linalg.solve(information, weighted.sum(axis=2, keepdims=True))[:, :, 0]
    step /= np.maximum(np.abs(step) / [20, 20, 0.7, 1], 1).max(axis=1, keepdims=True)
    return (data.counts * np.log(density)).sum(axis=(1, 2)), edges, step.astype(np.float32)
