"""The E-step of a mixture of zero-mean bounded Gaussians, fused with all that reads it.

Each element's responsibilities live only in registers. What leaves is the element's weight
and target for the next least-squares step, and the sums that update the mixture.
"""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace, on_gpu
from gpunoise.backend.simd import load, load_first, maximum, minimum, splat, store, where
from gpunoise.backend.simd_math import exp, log
from gpunoise.ops import band_sums
from gpunoise.ops.tails import FAR, OPEN, SQRT_2PI, TRUNCATED, bounds_kind, censor, truncate

KERNEL_FILE = "responsibilities.cu"
MAX_COMPONENTS = 6
_BOUND_ROWS = 4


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
    return MixtureTable(band_sums.lay_out(xp, values), bands, bounds_kind(clipped_at, truncated_at))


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
    arguments = [*inputs, weight, target, table.values, dtype.type(coupling)]
    components = (len(table.values) - _BOUND_ROWS) // 2
    sizes = data.size, table.bands, 2 * components + 1
    if on_gpu(data):
        name = kernel_name(dtype, components, table.bounds_kind)
        sums = band_sums.run_on_gpu(KERNEL_FILE, name, arguments, *sizes)
    else:
        # Tuples' lengths are part of their types, so each mixture gets its own unrolled code.
        shape = (0,) * components, (0,) * (table.bounds_kind + 1)

        def accumulate(*rest: Any) -> None:
            work = simd.aligned_zeros(4 * MAX_COMPONENTS * simd.LANE_BYTES, dtype)
            _accumulate(*arguments, work, *shape, *rest)

        sums = band_sums.run_on_cpu(accumulate, dtype, *sizes)
    return Responsibilities(weight.reshape(data.shape), target.reshape(data.shape), sums)


def kernel_name(dtype: np.dtype[Any], components: int, bounds_kind: int) -> str:
    """The CUDA kernel for a mixture."""
    return cuda.instance_name("responsibilities", dtype, components, bounds_kind)


@simd.kernel
def _accumulate(
    data: Any,
    fit: Any,
    variance: Any,
    anchor: Any,
    weight: Any,
    target: Any,
    table: Any,
    coupling: float,
    work: Any,
    per_component: tuple[int, ...],
    per_bounds_kind: tuple[int, ...],
    sums: Any,
    short_sums: Any,
    start: int,
    stop: int,
    period: int,
) -> None:
    """Process elements [start, stop). A likelihood is kept as factor · exp(exponent)."""
    lanes, width = simd.lane_count(work), table.shape[1]
    components, kind = len(per_component), len(per_bounds_kind) - 1
    factors, residuals, squares = components * lanes, 2 * components * lanes, 3 * components * lanes
    band = 0
    stretch = band_sums.SHORT_SUM * lanes * (period // lanes)
    for block in range(start, stop, stretch):
        for at in range(block, min(block + stretch, stop), lanes):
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
                        tail_exponent, mass, hazard = censor(z)
                        exponent = where(censored, tail_exponent, exponent)
                        factor = where(censored, mass * deviation * SQRT_2PI, factor)
                        residual = where(censored, outward * hazard, residual)
                        square = where(censored, deviation * deviation * (1.0 - z * hazard), square)
                    if kind == TRUNCATED:
                        alpha = maximum((load(table, 2 * width + band) - x) * root, -FAR)
                        beta = minimum((load(table, 3 * width + band) - x) * root, FAR)
                        gain_exponent, gain, mean, excess = truncate(alpha, beta)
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
        band_sums.flush(short_sums, sums, period + lanes)
