"""EPLL's work on each 8 × 8 patch: choose its component of a mixture, and estimate it by that.

The noise has a deviation of 1. A patch x, less its mean, costs under component k

    constant[k] + tail[k] |x|² + Σ_{j < rank[k]} min_l (slope[k, j, l] t_j + offset[k, j, l])

where t_j is the square of its coefficient along axis j. That is minus the log density of the noisy
patch, so by Tweedie's formula the posterior mean is x minus the gradient of the cost.
"""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, namespace, on_gpu
from gpunoise.backend.simd import load, load_one, splat, store
from gpunoise.ops.aggregation import Sums
from gpunoise.ops.block_energies import AREA, SIDE
from gpunoise.ops.tile_product import tile_product

KERNEL_FILE = "patch_mixture.cu"
THREADS = 128
AXES_AT_ONCE = 8
MOST_LINES = 6
_LANES = 16
_BLOCK = 4 * _LANES
"""Patches that stay in the first cache while the components stream past."""


class Mixture(NamedTuple):
    """The components at one level of noise. All but `ranks` is float32."""

    axes: Array
    """(components, 64, 64): in each row a unit vector without a mean, or zeros."""
    columns: Array
    """The same, transposed."""
    ranks: Array
    """int32 (components,): multiples of `AXES_AT_ONCE`."""
    terms: Array
    """(components, 2): the constant and the tail."""
    lines: Array
    """(components, lines, 2, 64): slopes and offsets. Past the rank they are zero."""


def choose_components(picture: Array, patches: Array, mixture: Mixture) -> Array:
    """int32: the cheapest component for each of the `patches` of a float32 (rows, cols) picture."""
    xp, count = namespace(picture), len(patches)
    chosen = xp.empty(count, np.int32)
    arrays = picture, patches, mixture.axes, mixture.ranks, mixture.terms, mixture.lines, chosen
    if on_gpu(picture):
        sizes = count, picture.shape[1], *mixture.lines.shape[:2]
        _launch("choose_components", -(-count // THREADS), THREADS, arrays, sizes)
    else:
        _choose(*arrays, simd.aligned_zeros((AREA + 3) * _BLOCK, np.float32))
    return chosen


def add_estimates(
    picture: Array, patches: Array, chosen: Array, mixture: Mixture, taper: Array, sums: Sums
) -> None:
    """Add each patch's posterior mean under its `chosen` component, times the (8, 8) `taper`."""
    arrays = picture, patches, chosen, *mixture, taper, sums.values, sums.weights
    if on_gpu(picture):
        sizes = sums.first, picture.shape[1], mixture.lines.shape[1]
        _launch("add_estimates", len(patches), AREA, arrays, sizes)
    else:
        _estimate(*arrays, sums.first, simd.aligned_zeros(2 * AREA, np.float32))


def _launch(name: str, blocks: int, threads: int, arrays: Any, sizes: Any) -> None:
    arguments = [*arrays, *map(np.int32, sizes)]
    xp = namespace(arrays[0])
    cuda.launch(xp, KERNEL_FILE, name, blocks=blocks, threads=threads, arguments=arguments)


@simd.inlined
def _gather(picture: Any, patches: Any, first: int, work: Any, at: int) -> Any:
    """A vector of patches, one in each lane and less their means. Returns their energies."""
    cols = picture.shape[1]
    for lane in range(_LANES):
        row, col = divmod(patches[min(first + lane, len(patches) - 1)], cols)
        for pixel in range(AREA):
            work[at + _LANES * pixel + lane] = picture[row + pixel // SIDE, col + pixel % SIDE]
    total = energy = splat(work, 0.0)
    for place in range(at, at + AREA * _LANES, _LANES):
        total += load(work, place)
    for place in range(at, at + AREA * _LANES, _LANES):
        value = load(work, place) - total * (1 / AREA)
        energy += value * value
        store(work, place, value)
    return energy


@simd.inlined
def _line(lines: Any, at: int, square: Any) -> Any:
    return load_one(lines, at) * square + load_one(lines, at + AREA)


@simd.inlined
def _cost_of_axes(c: Any, lines: Any, at: int) -> Any:
    """For eight axes, whose coefficients are `c` and whose first slope is `at`."""
    t0, t1, t2, t3 = c[0] * c[0], c[1] * c[1], c[2] * c[2], c[3] * c[3]
    t4, t5, t6, t7 = c[4] * c[4], c[5] * c[5], c[6] * c[6], c[7] * c[7]
    m0 = m1 = m2 = m3 = m4 = m5 = m6 = m7 = splat(lines, np.inf)
    for _ in range(lines.shape[1]):
        m0 = simd.minimum(_line(lines, at, t0), m0)
        m1 = simd.minimum(_line(lines, at + 1, t1), m1)
        m2 = simd.minimum(_line(lines, at + 2, t2), m2)
        m3 = simd.minimum(_line(lines, at + 3, t3), m3)
        m4 = simd.minimum(_line(lines, at + 4, t4), m4)
        m5 = simd.minimum(_line(lines, at + 5, t5), m5)
        m6 = simd.minimum(_line(lines, at + 6, t6), m6)
        m7 = simd.minimum(_line(lines, at + 7, t7), m7)
        at += 2 * AREA
    return ((m0 + m1) + (m2 + m3)) + ((m4 + m5) + (m6 + m7))


@simd.kernel
def _choose(picture: Any, patches: Any, axes: Any, ranks: Any, terms: Any, lines: Any, chosen: Any,
            work: Any) -> None:  # fmt: skip
    energies, costs, labels = AREA * _BLOCK, (AREA + 1) * _BLOCK, (AREA + 2) * _BLOCK
    for first in range(0, len(patches), _BLOCK):
        count = min(_BLOCK, len(patches) - first)
        for tile in range(0, count, _LANES):
            store(work, energies + tile, _gather(picture, patches, first + tile, work, AREA * tile))
            store(work, costs + tile, splat(work, np.inf))
            store(work, labels + tile, splat(work, 0.0))
        for component in range(len(ranks)):
            own_lines = component * lines.shape[1] * 2 * AREA
            for tile in range(0, count, _LANES):
                cost = load(work, energies + tile) * terms[component, 1] + terms[component, 0]
                for axis in range(0, ranks[component], AXES_AT_ONCE):
                    at = (component * AREA + axis) * AREA
                    along = tile_product(axes, at, AREA, 1, work, AREA * tile, AREA, _LANES)
                    cost += _cost_of_axes(along, lines, own_lines + axis)
                least, label = load(work, costs + tile), load(work, labels + tile)
                store(work, labels + tile, simd.where(cost < least, component, label))
                store(work, costs + tile, simd.minimum(cost, least))
        for index in range(count):
            chosen[first + index] = work[labels + index]


@simd.inlined
def _combine(rows: Any, at: int, count: int, work: Any, factors: int) -> Any:
    """The sum of `count` rows of 64 values, each times its factor."""
    a = b = c = d = splat(rows, 0.0)
    for row in range(count):
        factor, start = load_one(work, factors + row), at + row * AREA
        a += factor * load(rows, start)
        b += factor * load(rows, start + _LANES)
        c += factor * load(rows, start + 2 * _LANES)
        d += factor * load(rows, start + 3 * _LANES)
    return a, b, c, d


@simd.kernel
def _estimate(picture: Any, patches: Any, chosen: Any, axes: Any, columns: Any, ranks: Any,
              terms: Any, lines: Any, taper: Any, values: Any, weights: Any, first: int,
              work: Any) -> None:  # fmt: skip
    cols, gradient = picture.shape[1], AREA
    for index in range(len(patches)):
        patch, component = patches[index], chosen[index]
        total = splat(work, 0.0)
        for part in range(4):
            top = patch + 2 * part * cols
            rows = simd.load_halves(picture, top, top + cols)
            store(work, _LANES * part, rows)
            total += rows
        mean = simd.total(total) / AREA
        for at in range(0, AREA, _LANES):
            store(work, at, load(work, at) - mean)

        along = _combine(columns, component * AREA * AREA, AREA, work, 0)
        for part in range(4):
            at = component * lines.shape[1] * 2 * AREA + _LANES * part
            least, slope = splat(work, np.inf), splat(work, 0.0)
            for _ in range(lines.shape[1]):
                cost = load(lines, at) * along[part] * along[part] + load(lines, at + AREA)
                slope = simd.where(cost < least, load(lines, at), slope)
                least = simd.minimum(cost, least)
                at += 2 * AREA
            store(work, gradient + _LANES * part, slope * along[part])
        halved = _combine(axes, component * AREA * AREA, ranks[component], work, gradient)

        kept = 1 - 2 * terms[component, 1]
        weights[patch - first] += 1
        for part in range(4):
            estimate = load(work, _LANES * part) * kept - halved[part] * 2 + mean
            top = patch - first + 2 * part * cols
            simd.add_halves(values, top, top + cols, estimate * load(taper, _LANES * part))
