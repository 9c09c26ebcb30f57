"""The E-step of a mixture of zero-mean bounded Gaussians, fused with all that reads it.

Each element's responsibilities live only in registers. What leaves is the element's weight
and target for the next least-squares step, and the sums that update the mixture.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace, on_gpu
from gpunoise.backend.simd import load, load_first, maximum, minimum, splat, store, where
from gpunoise.backend.simd_math import erfcx, exp, log
from gpunoise.backend.threads import map_ranges

KERNEL_FILE = "responsibilities.cu"
THREADS = 256
MAX_COMPONENTS = 6
# Sums of up to this many terms are kept in the element type; longer ones in float64.
SHORT_SUM = 256

OPEN, CLIPPED, TRUNCATED = range(3)
"""The costliest kind of bound in any band, which picks the code path."""

_BOUND_ROWS = 4
_SQRT_2PI = math.sqrt(2 * math.pi)
_SQRT_HALF = math.sqrt(0.5)
# An open side is this many deviations away: far enough to vanish, near enough to square.
_FAR = 1e9


class MixtureTable(NamedTuple):
    """A mixture's parameters, laid out for the kernels and held on their device."""

    values: Array
    """(4 + 2 components, period): bounds, ⟨τ⟩ and log coefficients, repeating with the bands."""
    bands: int
    bounds_kind: int


class Responsibilities(NamedTuple):
    """What the rest of a fit needs from the responsibilities Z."""

    weight: Array
    """Per element: coupling + Σ Z τ. Zero where the datum is missing."""
    target: Array
    """Per element: coupling · anchor + Σ Z τ · (fit + expected residual)."""
    sums: Array
    """float64 (2 components + 1, bands): Σ Z, Σ Z e, and the elements' share of the ELBO."""


def mixture_table(
    xp: Namespace,
    dtype: np.dtype[Any],
    precisions: HostArray,
    log_coefficients: HostArray,
    clipped_at: HostArray,
    truncated_at: HostArray,
) -> MixtureTable:
    """Send a mixture to the device.

    `precisions` is ⟨τ⟩ as (components,), and `log_coefficients` is ⟨ln π⟩ + ⟨ln τ⟩/2 − ln √2π as
    (components, bands). The bounds are (2, bands), lower then upper, infinite on open sides.
    """
    components, bands = log_coefficients.shape
    if components > MAX_COMPONENTS:
        raise ValueError(f"A mixture has at most {MAX_COMPONENTS} components, not {components}.")
    spread = np.broadcast_to(precisions[:, None], log_coefficients.shape)
    values = np.concatenate([clipped_at, truncated_at, spread, log_coefficients]).astype(dtype)
    if xp is np:
        # A vector may start at any band and run past the last, so the bands repeat.
        values = values[:, np.arange(_period(bands) + simd.LANE_BYTES) % bands]
    kind = CLIPPED if np.isfinite(clipped_at).any() else OPEN
    kind = TRUNCATED if np.isfinite(truncated_at).any() else kind
    return MixtureTable(xp.asarray(np.ascontiguousarray(values)), bands, kind)


def responsibilities(
    data: Array,
    fit: Array,
    variance: Array,
    table: MixtureTable,
    anchor: Array | None = None,
    coupling: float = 0.0,
) -> Responsibilities:
    """Assign each residual `data` − `fit` to the mixture's components.

    The arrays share one shape with the bands last, and NaN in `data` marks a missing value.
    `variance` is the posterior variance of `fit`. `anchor`, if given, is a second observation
    of each element with the precision `coupling`.
    """
    xp, dtype = namespace(data), table.values.dtype
    given = [data, fit, variance] + ([] if anchor is None else [anchor])
    if any(part.shape != data.shape for part in given) or data.shape[-1] != table.bands:
        raise ValueError(f"Expected arrays of one shape with {table.bands} bands last.")
    inputs = [xp.ascontiguousarray(part, dtype=dtype).reshape(-1) for part in given]
    if anchor is None:
        inputs, coupling = [*inputs, inputs[1]], 0.0
    weight, target = xp.empty(data.size, dtype), xp.empty(data.size, dtype)
    run = _run_on_gpu if on_gpu(data) else _run_on_cpu
    sums = run([*inputs, weight, target], table, dtype.type(coupling))
    return Responsibilities(weight.reshape(data.shape), target.reshape(data.shape), sums)


def kernel_name(dtype: np.dtype[Any], components: int, bounds_kind: int) -> str:
    """The CUDA kernel for a mixture."""
    return cuda.instance_name("responsibilities", dtype, components, bounds_kind)


def _component_count(table: MixtureTable) -> int:
    return int(table.values.shape[0] - _BOUND_ROWS) // 2


def _run_on_gpu(arrays: list[Array], table: MixtureTable, coupling: Any) -> Array:
    xp, dtype, components = namespace(table.values), table.values.dtype, _component_count(table)
    pixels = arrays[0].size // table.bands
    resident = 1024 * cuda.device_attribute(xp, "MultiProcessorCount")
    # Threads walk in whole spectra, so each stays on one band.
    spectra = max(min(pixels, resident // table.bands), -(-pixels // SHORT_SUM), 1)
    stride = spectra * table.bands
    partial_sums = xp.empty((2 * components + 1, spectra, table.bands), dtype)
    sizes = [np.int64(arrays[0].size), np.int64(stride), np.int32(table.bands)]
    cuda.launch(
        xp,
        KERNEL_FILE,
        kernel_name(dtype, components, table.bounds_kind),
        blocks=-(-stride // THREADS),
        threads=THREADS,
        arguments=[*arrays, table.values, partial_sums, coupling, *sizes],
    )
    return partial_sums.sum(axis=1, dtype=np.float64)


def _period(bands: int) -> int:
    """A whole number of spectra, long enough that a sum is stored before it is next loaded."""
    return bands * -(-128 // bands)


def _run_on_cpu(arrays: list[Array], table: MixtureTable, coupling: Any) -> Array:
    components, bands = _component_count(table), table.bands

    def accumulate(first_pixel: int, last_pixel: int) -> HostArray:
        sums = np.zeros((2 * components + 1, bands))
        short_sums = np.zeros((len(sums), table.values.shape[1]), table.values.dtype)
        work = simd.aligned_zeros(4 * MAX_COMPONENTS * simd.LANE_BYTES, table.values.dtype)
        # Tuples' lengths are part of their types, so each mixture gets its own unrolled code.
        shape = (0,) * components, (0,) * (table.bounds_kind + 1)
        span = first_pixel * bands, last_pixel * bands, _period(bands)
        _accumulate(*arrays, table.values, sums, short_sums, work, coupling, *span, *shape)
        return sums

    return sum(map_ranges(accumulate, arrays[0].size // bands, grain=(1 << 17) // bands))


@simd.inlined
def _scaled_tail(z: Any) -> Any:
    """(1 − Φ(|z|)) exp(z² / 2)"""
    return 0.5 * erfcx(simd.absolute(z) * _SQRT_HALF)


@simd.inlined
def _censor(z: Any) -> Any:
    """For a unit normal known only to lie below z: Φ(z) as (exponent, factor), and φ(z) / Φ(z)."""
    density, tail = exp(-0.5 * z * z), _scaled_tail(z)
    inside = z > 0.0
    factor = where(inside, 1.0 - tail * density, tail)
    return (
        where(inside, 0.0, -0.5 * z * z),
        factor,
        where(inside, density, 1.0) / (factor * _SQRT_2PI),
    )


@simd.inlined
def _truncate(alpha: Any, beta: Any) -> Any:
    """For a unit normal on [alpha, beta]: 1 / mass as (exponent, factor), E[z] and E[z²] − 1."""
    outside = maximum(maximum(alpha, 0.0 - beta), 0.0)
    low = exp(-0.5 * (alpha - outside) * (alpha + outside))
    high = exp(-0.5 * (beta - outside) * (beta + outside))
    mass = (
        where(outside > 0.0, 0.0, 1.0)
        + where(alpha > 0.0, low, 0.0 - low) * _scaled_tail(alpha)
        + where(beta < 0.0, high, 0.0 - high) * _scaled_tail(beta)
    )
    factor = 1.0 / maximum(mass, 1e-12)
    scale = factor * (1 / _SQRT_2PI)
    return (
        0.5 * outside * outside,
        factor,
        (low - high) * scale,
        (alpha * low - beta * high) * scale,
    )


@simd.kernel
def _accumulate(
    data: Any,
    fit: Any,
    variance: Any,
    anchor: Any,
    weight: Any,
    target: Any,
    table: Any,
    sums: Any,
    short_sums: Any,
    work: Any,
    coupling: float,
    start: int,
    stop: int,
    period: int,
    per_component: tuple[int, ...],
    per_bounds_kind: tuple[int, ...],
) -> None:
    """Process elements [start, stop). A likelihood is kept as factor · exp(exponent)."""
    lanes, width = simd.lane_count(work), table.shape[1]
    components, kind = len(per_component), len(per_bounds_kind) - 1
    factors, residuals, squares = components * lanes, 2 * components * lanes, 3 * components * lanes
    band = 0
    for block in range(start, stop, SHORT_SUM * lanes * (period // lanes)):
        for at in range(block, min(block + SHORT_SUM * lanes * (period // lanes), stop), lanes):
            count = stop - at
            y = load_first(data, at, count, np.nan)
            x = load_first(fit, at, count, 0.0)
            spread = load_first(variance, at, count, 0.0)
            observed = y == y
            difference = where(observed, y - x, 0.0)
            at_top = y >= load(table, width + band)
            censored = at_top | (y <= load(table, band))

            largest = splat(work, -np.inf)
            for c in range(components):
                tau = load(table, (_BOUND_ROWS + c) * width + band)
                residual, square = difference, difference * difference
                exponent, factor = -0.5 * tau * square, splat(work, 1.0)
                if kind != OPEN:
                    root = splat(work, np.sqrt(table[_BOUND_ROWS + c, 0]))
                    deviation = splat(work, 1.0 / np.sqrt(table[_BOUND_ROWS + c, 0]))
                    if simd.mask_bits(censored):
                        outward = where(at_top, deviation, 0.0 - deviation)
                        z = where(at_top, 0.0 - root, root) * difference
                        tail_exponent, mass, hazard = _censor(z)
                        exponent = where(censored, tail_exponent, exponent)
                        factor = where(censored, mass * deviation * _SQRT_2PI, factor)
                        residual = where(censored, outward * hazard, residual)
                        square = where(censored, deviation * deviation * (1.0 - z * hazard), square)
                    if kind == TRUNCATED:
                        alpha = maximum((load(table, 2 * width + band) - x) * root, -_FAR)
                        beta = minimum((load(table, 3 * width + band) - x) * root, _FAR)
                        gain_exponent, gain, mean, excess = _truncate(alpha, beta)
                        exponent += gain_exponent
                        factor *= gain
                        residual -= deviation * mean
                        square -= deviation * deviation * excess
                    store(work, factors + c * lanes, factor)
                    store(work, residuals + c * lanes, residual)
                    store(work, squares + c * lanes, square)
                exponent += load(table, (_BOUND_ROWS + components + c) * width + band)
                exponent -= 0.5 * tau * spread
                store(work, c * lanes, exponent)
                largest = maximum(largest, exponent)

            total = splat(work, 0.0)
            for c in range(components):
                likelihood = exp(load(work, c * lanes) - largest)
                if kind != OPEN:
                    likelihood *= load(work, factors + c * lanes)
                store(work, c * lanes, likelihood)
                total += likelihood

            normaliser = where(observed, 1.0 / total, 0.0)
            precision = pull = splat(work, 0.0)
            for c in range(components):
                share = load(work, c * lanes) * normaliser
                residual, square = difference, difference * difference
                if kind != OPEN:
                    residual = load(work, residuals + c * lanes)
                    square = load(work, squares + c * lanes)
                tau = load(table, (_BOUND_ROWS + c) * width + band)
                precision += share * tau
                pull += share * tau * residual
                slot = c * width + band
                store(short_sums, slot, load(short_sums, slot) + share)
                slot += components * width
                store(short_sums, slot, load(short_sums, slot) + share * (square + spread))

            held = load_first(anchor, at, count, 0.0)
            tie = where(observed, coupling, 0.0)
            simd.store_first(weight, at, count, precision + tie)
            simd.store_first(target, at, count, precision * x + pull + tie * held)
            strain = 0.5 * tie * ((held - x) * (held - x) + spread)
            slot = 2 * components * width + band
            evidence = where(observed, largest + log(total) - strain, 0.0)
            store(short_sums, slot, load(short_sums, slot) + evidence)
            band += lanes
            if band >= period:
                band -= period

        for slot in range(len(sums)):
            band_of_column = 0
            for column in range(period + lanes):
                sums[slot, band_of_column] += short_sums[slot, column]
                short_sums[slot, column] = 0.0
                band_of_column = band_of_column + 1 if band_of_column + 1 < sums.shape[1] else 0
