"""BM3D's collaborative filter: shrink each group of 8 × 8 patches in a 3-D transform.

The patches are ordered by distance, transformed along rows and columns, and then by Haar's
transform across the group. The noise has a deviation of 1. The group's mean is never shrunk, so
the picture's offset does not matter.
"""

from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu
from gpunoise.backend.simd import deinterleave, interleave, load, splat, store
from gpunoise.ops.aggregation import Sums
from gpunoise.ops.block_energies import AREA, SIDE
from gpunoise.ops.block_matching import Groups
from gpunoise.ops.tile_product import tile_product

KERNEL_FILE = "collaborative_filter.cu"
MEMBERS = 16

# On the CPU two patches lie side by side, a row of each in one vector. They are members i and
# i + 8, so that all but the last level of Haar's transform is between whole vectors.
_PAIR, _PAIRS = 2 * AREA, MEMBERS // 2
_ROOT_HALF = 0.5**0.5
_INVERSE, _TAPER, _SIGNS, _FIRST_LANE = AREA, 2 * AREA, 4 * AREA, 4 * AREA + 16


def kernel_name(wiener: bool) -> str:
    return f"filter_collaboratively<{str(wiener).lower()}>"


class CollaborativeFilter:
    """Adds filtered groups of the float32 (rows, cols) picture `noisy` to their sums.

    Without a `pilot`, coefficients below `strength` are dropped. With one, a coefficient whose
    pilot is p is scaled by p² / (p² + strength). A group weighs the inverse of its gains' sum of
    squares.
    """

    def __init__(
        self,
        noisy: Array,
        pilot: Array | None,
        transform: HostArray,
        taper: HostArray,
        strength: float,
    ) -> None:
        parts = transform, np.linalg.inv(transform), np.outer(taper, np.r_[taper, taper])
        lanes = np.repeat([_ROOT_HALF, -_ROOT_HALF], SIDE), np.arange(2 * SIDE) == 0
        table = np.concatenate([part.ravel() for part in (*parts, *lanes)], dtype=np.float32)
        self._inputs = noisy, noisy if pilot is None else pilot, namespace(noisy).asarray(table)
        self._strength, self._wiener = np.float32(strength), pilot is not None

    def __call__(self, groups: Groups, sums: Sums) -> None:
        count, members = groups.patches.shape
        if members != MEMBERS:
            raise ValueError(f"A group has {MEMBERS} patches, not {members}.")
        arguments = [*self._inputs, *groups, sums.values, sums.weights, self._strength]
        if on_gpu(groups.patches):
            sizes = sums.first, self._inputs[0].shape[1]
            cuda.launch(
                namespace(groups.patches),
                KERNEL_FILE,
                kernel_name(self._wiener),
                blocks=count,
                threads=AREA,
                arguments=[*arguments, *map(np.int32, sizes)],
            )
        else:
            own, guess = simd.aligned_zeros(2 * members * AREA, np.float32).reshape(2, -1)
            _filter(*arguments, sums.first, self._wiener, np.empty(members, np.int64), own, guess)


@simd.inlined
def _rotate_index(v: Any) -> Any:
    """Moves the lowest bit of each element's index to the top. Thrice over, that transposes."""
    a, b = deinterleave(v[0], v[1]), deinterleave(v[2], v[3])
    c, d = deinterleave(v[4], v[5]), deinterleave(v[6], v[7])
    return a[0], b[0], c[0], d[0], a[1], b[1], c[1], d[1]


@simd.inlined
def _rotate_back(v: Any) -> Any:
    a, b = interleave(v[0], v[4]), interleave(v[1], v[5])
    c, d = interleave(v[2], v[6]), interleave(v[3], v[7])
    return a[0], a[1], b[0], b[1], c[0], c[1], d[0], d[1]


@simd.inlined
def _put(group: Any, at: int, rows: Any) -> None:
    for row in range(SIDE):
        store(group, at + 16 * row, rows[row])


@simd.inlined
def _times(table: Any, matrix: int, group: Any, at: int) -> Any:
    return tile_product(table, matrix, SIDE, 1, group, at, SIDE, 16)


@simd.inlined
def _butterflies(group: Any, stride: int) -> None:
    """One level of Haar's transform, which is its own inverse."""
    for first in range(0, _PAIRS * _PAIR, 2 * stride * _PAIR):
        for at in range(first, first + _PAIR, 16):
            a, b = load(group, at) * _ROOT_HALF, load(group, at + stride * _PAIR) * _ROOT_HALF
            store(group, at, a + b)
            store(group, at + stride * _PAIR, a - b)


@simd.inlined
def _last_butterfly(group: Any, table: Any) -> None:
    for at in range(0, _PAIR, 16):
        swapped = simd.load_halves(group, at + SIDE, at)
        store(group, at, load(group, at) * load(table, _SIGNS) + swapped * _ROOT_HALF)


@simd.kernel
def _analyse(picture: Any, order: Any, table: Any, group: Any) -> None:
    cols = picture.shape[1]
    for pair in range(_PAIRS):
        for row in range(SIDE):
            both = simd.load_halves(
                picture, order[pair] + row * cols, order[_PAIRS + pair] + row * cols
            )
            store(group, pair * _PAIR + 16 * row, both)
    for stride in (1, 2, 4):
        _butterflies(group, stride)
    _last_butterfly(group, table)
    for at in range(0, _PAIRS * _PAIR, _PAIR):
        _put(group, at, _rotate_index(_rotate_index(_rotate_index(_times(table, 0, group, at)))))
    for at in range(0, _PAIRS * _PAIR, _PAIR):
        _put(group, at, _times(table, 0, group, at))


@simd.kernel
def _synthesise(group: Any, table: Any) -> None:
    for at in range(0, _PAIRS * _PAIR, _PAIR):
        rows = _times(table, _INVERSE, group, at)
        _put(group, at, _rotate_back(_rotate_back(_rotate_back(rows))))
    for at in range(0, _PAIRS * _PAIR, _PAIR):
        _put(group, at, _times(table, _INVERSE, group, at))
    _last_butterfly(group, table)
    for stride in (4, 2, 1):
        _butterflies(group, stride)


@simd.inlined
def _sort_members(patches: Any, distances: Any, order: Any) -> None:
    """Fills `order` with the patches, nearest first."""
    others = load(distances, 0)
    for member in range(MEMBERS):
        nearer = simd.mask_bits(others < distances[member])
        tied = simd.mask_bits(others == distances[member])
        order[simd.count_bits(nearer | tied & (1 << member) - 1)] = patches[member]


@simd.kernel
def _filter(noisy: Any, pilot: Any, table: Any, patches: Any, distances: Any, values: Any,
            weights: Any, strength: Any, first: int, wiener: bool, order: Any,
            own: Any, guess: Any) -> None:  # fmt: skip
    cols = noisy.shape[1]
    for index in range(len(patches)):
        _sort_members(patches[index], distances[index], order)
        _analyse(noisy, order, table, own)
        if wiener:
            _analyse(pilot, order, table, guess)
        passed, least = splat(own, 0.0), load(table, _FIRST_LANE)
        for at in range(0, _PAIRS * _PAIR, 16):
            coefficients = load(own, at)
            if wiener:
                energy = load(guess, at) * load(guess, at)
                gain = energy / (energy + strength)
            else:
                gain = simd.where(simd.absolute(coefficients) > strength, 1.0, 0.0)
            gain, least = simd.maximum(gain, least), splat(own, 0.0)
            passed += gain * gain
            store(own, at, gain * coefficients)
        weight = np.float32(1) / simd.total(passed)
        _synthesise(own, table)
        for pair in range(_PAIRS):
            left, right = order[pair] - first, order[_PAIRS + pair] - first
            weights[left] += weight
            weights[right] += weight
            for row in range(SIDE):
                both = load(own, pair * _PAIR + 16 * row) * load(table, _TAPER + 16 * row) * weight
                simd.add_halves(values, left + row * cols, right + row * cols, both)
