"""Responsibilities between a bounded Gaussian, whose variance follows the signal, and outliers.

Each element is judged against its prediction from all *other* elements of its pixel: its own
weight and target are first taken out of the posterior. So no band can vouch for itself.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace, on_gpu
from gpunoise.backend.simd import load, load_first, maximum, minimum, splat, store_first, where
from gpunoise.backend.simd_math import exp
from gpunoise.ops import band_sums
from gpunoise.ops.responsibilities import KERNEL_FILE
from gpunoise.ops.tails import FAR, OPEN, SQRT_2PI, TRUNCATED, bounds_kind, censor, truncate

MOST_LEVERAGE = 0.99
TAIL_STEP = 0.3
"""A value above its signal is judged by the variance this far along the way to it.

That is close to the deviance of Poisson and gamma noise, whose upper tails are long.
"""
LEAST_INFORMATION = 0.05
"""Far from a bound, a clipped value says nothing. This keeps a Newton step from there finite."""


class BandParameters(NamedTuple):
    """One value for each band in every field. Odds are those of an outlier against an inlier."""

    clip_low: HostArray
    clip_high: HostArray
    cut_low: HostArray
    cut_high: HostArray
    box_low: HostArray
    box_high: HostArray
    odds_in_box: HostArray
    """Per unit of the data, as is the next."""
    odds_outside: HostArray
    odds_at_clip: HostArray
    dark: HostArray
    inverse_spread: HostArray
    """With t = max(signal − dark, 0) · this, the variance is constant + linear t + quadratic t²."""
    constant: HostArray
    linear: HostArray
    quadratic: HostArray
    clarity: HostArray
    """The share of an inlier's information that is left, given that it may be an outlier."""
    gain: HostArray
    """What scales a residual in `Weights.gaussianised`."""


(
    _CLIP_LOW, _CLIP_HIGH, _CUT_LOW, _CUT_HIGH, _BOX_LOW, _BOX_HIGH, _IN_BOX, _OUTSIDE, _AT_CLIP,
    _DARK, _INVERSE_SPREAD, _CONSTANT, _LINEAR, _QUADRATIC, _CLARITY, _GAIN,
) = range(len(BandParameters._fields))  # fmt: skip

OBSERVED, INLIERS, OUTLIERS_AT_CLIP, INFORMATION, DOUBT = range(5)
POWERS, SQUARES, SUMS = slice(5, 10), slice(10, 13), 13
"""Rows of `Weights.sums`. With ρ an inlier's responsibility, S the variance of its residual e and
q its relative information, they sum 1, ρ, 1 − ρ at a bound, ρq and ρ(1 − ρ)e²/S. POWERS and
SQUARES are the normal equations that regress e² on 1, t and t²."""


class BandTable(NamedTuple):
    """`BandParameters` on a device."""

    values: Array
    bounds_kind: int


class Weights(NamedTuple):
    """Each array has the data's shape."""

    weight: Array
    target: Array
    """The weight times the signal that the element points to."""
    gaussianised: Array
    """The prediction plus gain · ρ · e: the signal with noise that has no gaps or outliers."""
    sums: Array


def band_table(xp: Namespace, dtype: np.dtype[Any], parameters: BandParameters) -> BandTable:
    """Send `parameters` to the device."""
    values = np.stack(parameters)
    return BandTable(
        band_sums.lay_out(xp, values.astype(dtype)), bounds_kind(values[:2], values[2:4])
    )


def inlier_weights(
    data: Array,
    fit: Array,
    variance: Array,
    table: BandTable,
    previous: tuple[Array, Array] | None = None,
    shift: Array | None = None,
) -> Weights:
    """Weigh `data`, with the bands last and NaN where missing, against the posterior `fit`.

    `previous` is the weight and target that `fit` and its `variance` came from, if the data had
    any part in them. `shift` is a known offset in the data. All broadcast to its shape.
    """
    xp, dtype = namespace(data), table.values.dtype
    # Kernels take no None, so the data stands in for what is absent.
    given = data, fit, variance, *(previous or (data, data)), data if shift is None else shift
    inputs = [
        xp.ascontiguousarray(xp.broadcast_to(part, data.shape), dtype=dtype).reshape(-1)
        for part in given
    ]
    outputs = [xp.empty(data.size, dtype) for _ in range(3)]
    flags = np.bool_(previous is not None), np.bool_(shift is not None)
    sizes = data.size, data.shape[-1], SUMS
    if on_gpu(data):
        name, arguments = kernel_name(dtype, table.bounds_kind), [*inputs, *outputs, table.values]
        sums = band_sums.run_on_gpu(KERNEL_FILE, name, [*arguments, *flags], *sizes)
    else:
        inputs = [np.broadcast_to(part, part.shape) for part in inputs]  # one type: read-only
        kernel = partial(_weigh, *inputs, *outputs, table.values, *flags, table.bounds_kind)
        sums = band_sums.run_on_cpu(kernel, dtype, *sizes)
    weight, target, gaussianised = (part.reshape(data.shape) for part in outputs)
    return Weights(weight, target, gaussianised, sums)


def kernel_name(dtype: np.dtype[Any], bounds_kind: int) -> str:
    """The CUDA kernel for one kind of bounds."""
    return cuda.instance_name("inlier_weights", dtype, bounds_kind)


@simd.kernel
def _weigh(
    data: Any,
    fit: Any,
    variance: Any,
    old_weight: Any,
    old_target: Any,
    shifts: Any,
    weight: Any,
    target: Any,
    gaussianised: Any,
    table: Any,
    leave_out: bool,
    shifted: bool,
    kind: int,
    sums: Any,
    short_sums: Any,
    start: int,
    stop: int,
    period: int,
) -> None:
    lanes, width, band = simd.lane_count(data), table.shape[1], 0
    stretch = band_sums.SHORT_SUM * lanes * (period // lanes)
    for block in range(start, stop, stretch):
        for at in range(block, min(block + stretch, stop), lanes):
            count = stop - at
            y = load_first(data, at, count, np.nan)
            x, doubt = load_first(fit, at, count, 0.0), load_first(variance, at, count, 0.0)
            doubt = maximum(doubt, 0.0)  # it may have been rounded below
            if leave_out:
                own = load_first(old_weight, at, count, 0.0)
                doubt /= 1.0 - minimum(own * doubt, MOST_LEVERAGE)
                x -= doubt * (load_first(old_target, at, count, 0.0) - own * x)
            expected = x + load_first(shifts, at, count, 0.0) if shifted else x

            inverse_spread = load(table, _INVERSE_SPREAD * width + band)
            t = maximum(x - load(table, _DARK * width + band), 0.0) * inverse_spread
            quadratic = load(table, _QUADRATIC * width + band)
            slope = load(table, _LINEAR * width + band) + t * quadratic
            noise = load(table, _CONSTANT * width + band) + t * slope
            deviation = simd.sqrt(noise + doubt)
            root, observed = 1.0 / deviation, y == y
            # From here on, residuals are in units of their deviation.
            residual = where(observed, (y - expected) * root, 0.0)
            square, information = residual * residual, splat(x, 1.0)
            step = TAIL_STEP * maximum(y - expected, 0.0) * inverse_spread
            rise = step * (slope + (t + step) * quadratic) * (root * root)
            exponent, factor = -0.5 * square / (1.0 + rise), root * (1 / SQRT_2PI)
            in_box = y >= load(table, _BOX_LOW * width + band)
            in_box = in_box & (y <= load(table, _BOX_HIGH * width + band))
            odds = load(table, _OUTSIDE * width + band)
            odds = where(in_box, load(table, _IN_BOX * width + band), odds)
            at_top = y == load(table, _CLIP_HIGH * width + band)
            censored = at_top | (y == load(table, _CLIP_LOW * width + band))
            if kind != OPEN and simd.mask_bits(censored):
                z = where(at_top, 0.0 - residual, residual)
                tail_exponent, mass, hazard = censor(z)
                exponent = where(censored, tail_exponent, exponent)
                factor = where(censored, mass, factor)
                residual = where(censored, where(at_top, hazard, 0.0 - hazard), residual)
                square = where(censored, 1.0 - z * hazard, square)
                information = where(censored, hazard * (hazard + z), information)
                odds = where(censored, load(table, _AT_CLIP * width + band), odds)
            if kind == TRUNCATED:
                alpha = maximum((load(table, _CUT_LOW * width + band) - expected) * root, -FAR)
                beta = minimum((load(table, _CUT_HIGH * width + band) - expected) * root, FAR)
                gain_exponent, gain, mean, excess = truncate(alpha, beta)
                exponent += gain_exponent
                factor *= gain
                residual -= mean
                square -= excess
                information += excess - mean * mean
            information = minimum(maximum(information, LEAST_INFORMATION), 1.0)

            likelihood = where(exponent > -40.0, factor * exp(minimum(exponent, 0.0)), 0.0)
            inlier = where(observed, likelihood / (likelihood + odds), 0.0)
            pull = inlier * residual * deviation
            precision = inlier * information * load(table, _CLARITY * width + band) / noise
            store_first(weight, at, count, precision)
            store_first(target, at, count, precision * x + pull / noise)
            store_first(gaussianised, at, count, x + pull * load(table, _GAIN * width + band))

            power = inlier * (root * root) * (root * root)
            moment = power * (square * deviation * deviation - doubt)
            terms = (
                where(observed, 1.0, 0.0),
                inlier,
                where(censored, 1.0 - inlier, 0.0),
                inlier * information,
                inlier * (1.0 - inlier) * residual * residual,
                power,
                power * t,
                power * t * t,
                power * t * t * t,
                power * t * t * t * t,
                moment,
                moment * t,
                moment * t * t,
            )
            for row in range(SUMS):
                slot = row * width + band
                simd.store(short_sums, slot, load(short_sums, slot) + terms[row])
            band += lanes
            if band >= period:
                band -= period
        band_sums.flush(short_sums, sums, period + lanes)
