"""EM for a mixture of zero-mean Gaussians, on a histogram of squared values.

A few hundred bins are too few for a GPU, so this runs on the host for every backend.
"""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import simd
from gpunoise.backend.arrays import HostArray
from gpunoise.backend.simd import load, load_first, maximum, splat, store
from gpunoise.backend.simd_math import exp, log


class HistogramFit(NamedTuple):
    weights: HostArray
    variances: HostArray
    iterations: int
    log_likelihood: float
    """Without the constant −n ln √2π."""


def histogram_em(
    counts: HostArray, squares: HostArray, variances: HostArray, tolerance: float, most: int
) -> HistogramFit:
    """Fit bins of `counts` values whose mean square is `squares`, from equal weights.

    It stops once no weight, and no deviation relative to itself, moves by `tolerance`.
    """
    components, lanes = len(variances), simd.LANE_BYTES // 8
    state = np.stack([np.full(components, 1 / components), variances, variances, variances])
    work = simd.aligned_zeros((3 * components + 1) * lanes, np.float64)
    iterations, likelihood = _iterate(counts, squares, state, work, tolerance, most)
    return HistogramFit(state[0], state[1], iterations, likelihood)


@simd.inlined
def _lane_sum(work: Any, vector: int) -> float:
    lanes, total = simd.lane_count(work), 0.0
    for lane in range(lanes):
        total += work[vector * lanes + lane]
    return total


@simd.kernel
def _iterate(
    counts: Any, squares: Any, state: Any, work: Any, tolerance: float, most: int
) -> tuple[int, float]:
    """`state` holds weights, variances and two rows of scratch; `work` the terms and the sums."""
    lanes, components = simd.lane_count(work), state.shape[1]
    shares, energies, evidence = components, 2 * components, 3 * components
    population, iteration, settled = 0.0, 0, False
    for count in counts:
        population += count
    while True:
        for c in range(components):
            state[2, c] = np.log(state[0, c] / np.sqrt(state[1, c]))
            state[3, c] = -0.5 / state[1, c]
        for slot in range(components, evidence + 1):
            store(work, slot * lanes, splat(work, 0.0))
        last = settled or iteration == most
        for at in range(0, len(counts), lanes):
            weight = load_first(counts, at, len(counts) - at, 0.0)
            square = load_first(squares, at, len(counts) - at, 0.0)
            largest, total = splat(work, -np.inf), splat(work, 0.0)
            for c in range(components):
                largest = maximum(largest, state[2, c] + state[3, c] * square)
            for c in range(components):
                term = exp(state[2, c] + state[3, c] * square - largest)
                store(work, c * lanes, term)
                total += term
            if last:
                slot = evidence * lanes
                store(work, slot, load(work, slot) + weight * (largest + log(total)))
            weight = weight / total
            for c in range(components):
                share, slot = weight * load(work, c * lanes), (shares + c) * lanes
                store(work, slot, load(work, slot) + share)
                slot = (energies + c) * lanes
                store(work, slot, load(work, slot) + share * square)
        if last:
            return iteration, _lane_sum(work, evidence)

        iteration, settled = iteration + 1, True
        for c in range(components):
            members = _lane_sum(work, shares + c)
            variance = _lane_sum(work, energies + c) / members
            moved = (
                abs(members / population - state[0, c]),
                abs(np.sqrt(variance / state[1, c]) - 1),
            )
            settled = settled and max(moved) < tolerance
            state[0, c], state[1, c] = members / population, variance
