"""What a signal leaves of its values, in deviations of a noise that may follow it or be bounded.

Arrays are contiguous floats of one type, with the bands last.
"""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu, read_only
from gpunoise.backend.simd import load, load_first, maximum, minimum, splat, store_first, where
from gpunoise.ops.band_sums import period_of
from gpunoise.ops.inlier_weights import TAIL_STEP

KERNEL_FILE = "residual_scores.cu"
FAR_OUT = 4.8
"""Noise scores this high once in 600,000 values."""
PLAIN, UNKNOWN, OUTLYING = range(3)
"""The states of a value."""


class ScoreParameters(NamedTuple):
    """One value for each band in every field."""

    mean: HostArray
    """What the signal still lacks."""
    lowest: HostArray
    highest: HostArray
    """The signal's limits."""
    dark: HostArray
    constant: HostArray
    linear: HostArray
    quadratic: HostArray
    """With u = max(signal − dark, 0), the variance is constant + linear u + quadratic u²."""
    low_bound: HostArray
    low_reach: HostArray
    low_rate: HostArray
    """A bound at a distance d adds (rate · max(reach − d, 0))³ to the mean score."""
    high_bound: HostArray
    high_reach: HostArray
    high_rate: HostArray
    limit: HostArray
    """The score beyond which a value is outlying. Above the signal, the variance that this takes is
    read off the law's tangent, `TAIL_STEP` of the way to the value."""


(
    _MEAN, _LOWEST, _HIGHEST, _DARK, _CONSTANT, _LINEAR, _QUADRATIC, _BOUND, _REACH, _RATE, _, _, _,
    _LIMIT,
) = range(len(ScoreParameters._fields))  # fmt: skip


class Scored(NamedTuple):
    """Each array has the values' shape."""

    signal: Array
    residuals: Array
    deviations: Array
    """With `residuals`, zero for a value that is not plain."""
    scores: Array
    """Zero for an unknown value, and at the limit for an outlying one."""
    skewness: Array | None
    """Of the noise, if it follows the signal."""
    states: Array
    """uint8"""


def score_residuals(
    values: Array, signal: Array, table: Array, is_skewed: bool, is_bounded: bool
) -> Scored:
    """Score `values`, NaN where unknown, against `signal`. The result overwrites both.

    `table` holds `ScoreParameters`, laid out by `band_sums.lay_out`. Its linear and quadratic terms
    count only if the noise `is_skewed`, and its limits and bounds only if it `is_bounded`.
    """
    xp, bands = namespace(values), values.shape[-1]
    deviations, scores = xp.empty_like(values), xp.empty_like(values)
    skewness = xp.empty(values.shape if is_skewed else 1, values.dtype)
    states = xp.zeros(values.shape, np.uint8)
    arrays = [part.reshape(-1) for part in (signal, values, deviations, scores, skewness, states)]
    if on_gpu(values):
        name = cuda.instance_name("score_residuals", values.dtype)
        arguments = *arrays, table, values.size, bands, is_skewed, is_bounded
        cuda.launch_threads(xp, KERNEL_FILE, name, values.size, *arguments)
    else:
        _score(*arrays, table, period_of(bands), is_skewed, is_bounded)
    return Scored(signal, values, deviations, scores, skewness if is_skewed else None, states)


def largest_misfits(values: Array, fit: Array, mean: Array, weights: Array) -> Array:
    """(pixels,): the greatest of |values − fit − mean| · weights, and NaN if a value is NaN.

    `values` and `fit` are (pixels, bands), and the others (bands,).
    """
    xp, (pixels, bands) = namespace(values), values.shape
    largest, values = xp.empty(pixels, fit.dtype), xp.ascontiguousarray(values)
    if on_gpu(values):
        name = cuda.instance_name("largest_misfits", fit.dtype)
        arguments = values, fit, mean, weights, largest, pixels, bands
        cuda.launch_threads(xp, KERNEL_FILE, name, cuda.WARP * pixels, *arguments)
    else:
        _misfits(*map(read_only, (values, fit, mean, weights)), largest)
    return largest


@simd.kernel
def _score(signals: Any, values: Any, deviations: Any, scores: Any, skewness: Any, states: Any,
           table: Any, period: int, is_skewed: bool, is_bounded: bool) -> None:  # fmt: skip
    lanes, size, width, band = simd.lane_count(values), len(values), table.shape[1], 0
    for at in range(0, size, lanes):
        count = size - at
        signal = load_first(signals, at, count, 0.0) + load(table, _MEAN * width + band)
        pull = splat(values, 0.0)
        if is_bounded:
            for side in (band, band + 3 * width):
                distance = simd.absolute(signal - load(table, _BOUND * width + side))
                root = maximum(load(table, _REACH * width + side) - distance, 0.0)
                root *= load(table, _RATE * width + side)
                pull += root * root * root
            signal = maximum(signal, load(table, _LOWEST * width + band))
            signal = minimum(signal, load(table, _HIGHEST * width + band))
        residual = load_first(values, at, count, 0.0) - signal
        known, variance = residual == residual, load(table, _CONSTANT * width + band)
        limit, tail = load(table, _LIMIT * width + band), splat(values, 0.0)
        if is_skewed:
            light = signal - load(table, _DARK * width + band)
            further, light = (
                maximum(light + TAIL_STEP * maximum(residual, 0.0), 0.0),
                maximum(light, 0.0),
            )
            linear, quadratic = (
                load(table, _LINEAR * width + band),
                load(table, _QUADRATIC * width + band),
            )
            variance += light * (linear + light * quadratic)
            slope = linear + 2.0 * quadratic * light
            tail = variance + (further - light) * slope
            store_first(skewness, at, count, slope / simd.sqrt(variance))
        deviation = simd.sqrt(variance)
        score = where(known, residual / deviation - pull, 0.0)
        outlying = (simd.absolute(score) > limit) & (residual * residual >= limit * limit * tail)
        far, unknown = simd.mask_bits(outlying), simd.mask_bits(known) ^ ((1 << lanes) - 1)
        odd = far | unknown
        if odd:
            score = where(outlying, maximum(minimum(score, limit), 0.0 - limit), score)
            residual = where(outlying, 0.0, where(known, residual, 0.0))
            deviation = where(outlying, 0.0, where(known, deviation, 0.0))
            odd &= (1 << min(count, lanes)) - 1
            while odd:
                lane = simd.lowest_bit(odd)
                states[at + lane] = OUTLYING if far >> lane & 1 else UNKNOWN
                odd &= odd - 1
        store_first(signals, at, count, signal)
        store_first(values, at, count, residual)
        store_first(deviations, at, count, deviation)
        store_first(scores, at, count, score)
        band += lanes if band + lanes < period else lanes - period


@simd.kernel
def _misfits(values: Any, fit: Any, mean: Any, weights: Any, largest: Any) -> None:
    lanes, bands = simd.lane_count(values), len(mean)
    for pixel in range(len(largest)):
        most, gaps = splat(values, 0.0), splat(values, 0.0)
        for band in range(0, bands, lanes):
            at, count = pixel * bands + band, bands - band
            misfit = load_first(values, at, count, 0.0) - load_first(fit, at, count, 0.0)
            misfit -= load_first(mean, band, count, 0.0)
            most = maximum(simd.absolute(misfit) * load_first(weights, band, count, 0.0), most)
            gaps += misfit * 0.0
        largest[pixel] = simd.greatest(most) + simd.total(gaps)
