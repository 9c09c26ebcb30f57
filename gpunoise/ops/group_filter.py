"""The noise in each group of similar patches, as a function of the group's covariance.

With C the covariance of the group's patches in a pilot picture and N that of a patch's noise,
R = (C + τN)⁻¹ τN takes a centred patch to its noise as a Wiener filter sees it. Each step
R ← R + s (R² − R) then bends the eigenvalues of R towards 0 and 1. So a noisy picture can be its
own pilot, and its singular values are shrunk with matrix products alone.

A patch is a vector of its rows, each with its pixels' channels in turn. All is float32.
"""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu
from gpunoise.backend.simd import load, load_first, load_one, splat, store, store_first
from gpunoise.ops.aggregation import Sums
from gpunoise.ops.tile_product import tile_product

KERNEL_FILE = "group_filter.cu"
THREADS = 256
MAX_LENGTH = 128
"""The most values in a patch."""
MAX_MEMBERS = 128
JITTER = 1e-5
"""The share by which the diagonal grows, so that rounding cannot make a matrix indefinite."""
_LANES = 16
_TILE = 8
_GPU_MEMBERS_AT_ONCE = 48
_SPILLED_PER_MULTIPROCESSOR = 8
"""Blocks in one launch whose matrices are in global memory: 21 MB in all on a T4."""


class PatchNoise(NamedTuple):
    """Noise whose covariance between a pixel's channels is Σ amounts · shapes."""

    amounts: Array
    """(rows, cols, terms). A group takes their mean over its patches' central pixels."""
    shapes: Array
    """(terms, channels, channels)"""
    correlation: Array
    """(length, length): for two of a patch's values, what multiplies their channels' covariance."""


class GroupFilter:
    """Adds the noise that it finds in groups of (rows, cols, channels) `noisy` to `Sums`.

    `strength` is τ, `sharpening` lists the steps s, and without `noise`, N is the identity.
    If `weighted`, a group counts in inverse proportion to the noise that it lets through.
    """

    def __init__(
        self,
        noisy: Array,
        pilot: Array,
        noise: PatchNoise | None,
        taper: HostArray,
        strength: float,
        sharpening: tuple[float, ...] = (),
        weighted: bool = False,
    ) -> None:
        xp, self._patch, (_, self._cols, self._channels) = namespace(noisy), len(taper), noisy.shape
        length = self._patch**2 * self._channels
        if length > MAX_LENGTH:
            raise ValueError(f"A patch holds at most {MAX_LENGTH} values, not {length}.")
        if noise is not None and noise.correlation.shape != (length, length):
            raise ValueError(f"The correlation must be between all {length} values of a patch.")
        self._width = -(-length // _LANES) * _LANES
        tapers = np.zeros(self._width)
        tapers[:length] = np.outer(taper, taper).repeat(self._channels)
        self._terms = 0 if noise is None else len(noise.shapes)
        tables = xp.asarray(tapers), xp.asarray(np.array([*sharpening, 0.0]))
        pictures = [xp.ascontiguousarray(noisy, np.float32)] * 2
        if pilot is not noisy:
            pictures[1] = xp.ascontiguousarray(pilot, np.float32)
        # Kernels take no None, so any array of the right rank stands in for absent noise.
        parts = *(noise or (pictures[0], pictures[0], pictures[0][0])), *tables
        self._inputs = pictures + [xp.ascontiguousarray(part, np.float32) for part in parts]
        self._strength, self._steps = np.float32(strength), len(sharpening)
        self._own_pilot, self._weighted = pilot is noisy, weighted

    def __call__(self, groups: Array, sums: Sums) -> None:
        if groups.shape[1] > MAX_MEMBERS:
            raise ValueError(f"A group has at most {MAX_MEMBERS} patches, not {groups.shape[1]}.")
        sizes = sums.first, self._patch, self._terms, self._steps, int(self._weighted)
        if on_gpu(groups):
            self._launch(groups, sums, sizes)
            return
        arrays = [*self._inputs, groups, sums.values, sums.weights]
        width, channels = self._width, self._channels
        square = (MAX_MEMBERS + _TILE) * width
        small = self._terms + channels**2 + 4 * _LANES + _TILE * MAX_LENGTH
        work = [simd.aligned_zeros(size, np.float32) for size in (square,) * 4 + (small,)]
        _filter(*arrays, *work, self._strength, *sizes, self._own_pilot)

    def _launch(self, groups: Array, sums: Sums, sizes: tuple[int, ...]) -> None:
        xp, width = namespace(groups), self._width
        staged = _GPU_MEMBERS_AT_ONCE * (width + 1) + 8 * width + MAX_MEMBERS
        matrices = width * (width + 1) + (self._channels**2 + self._terms) * (self._terms > 0)
        spills = 4 * (staged + matrices) > cuda.shared_bytes_limit(xp)
        step = len(groups)
        if spills:
            multiprocessors = cuda.device_attribute(xp, "MultiProcessorCount")
            step = min(step, _SPILLED_PER_MULTIPROCESSOR * multiprocessors)
        outputs = sums.values, sums.weights, xp.empty((step * spills, matrices), np.float32)
        sizes = *sizes, groups.shape[1], self._cols, self._channels, matrices
        for first in range(0, len(groups), step):
            some = groups[first : first + step]
            cuda.launch(
                xp,
                KERNEL_FILE,
                kernel_name(width, spills),
                blocks=len(some),
                threads=THREADS,
                arguments=[*self._inputs, some, *outputs, self._strength, *map(np.int32, sizes)],
                shared_bytes=4 * (staged + matrices * (not spills)),
            )


def kernel_name(width: int, spills: bool) -> str:
    """The CUDA kernel for patches of up to `width` values, a multiple of 16.

    The one that `spills` keeps its matrix in global memory.
    """
    return f"filter_groups<{width // _LANES}, {str(spills).lower()}>"


@simd.kernel
def _multiply(out: Any, left: Any, down: int, along: int, right: Any, rows: int, inner: int,
              width: int, gain: Any, kept: Any) -> None:  # fmt: skip
    """out = gain · left · right + kept · right"""
    for column in range(0, width, _LANES):
        for row in range(0, rows, _TILE):
            tile = tile_product(left, row * down, down, along, right, column, inner, width)
            for index in range(_TILE):
                at = (row + index) * width + column
                store(out, at, tile[index] * gain + load(right, at) * kept)


@simd.kernel
def _invert(matrix: Any, pivots: Any, length: int, width: int) -> None:
    """Gauss–Jordan in place, eight pivots at a time, so that most of it is a matrix product."""
    for first in range(0, length, _TILE):
        panel = matrix[first * width :]
        for k in range(_TILE):
            scale = np.float32(1) / panel[k * width + first + k]
            panel[k * width + first + k] = 1
            for other in range(_TILE):
                pivots[other] = panel[other * width + first + k] * (other != k)
                panel[other * width + first + k] = other == k
            for column in range(0, width, _LANES):
                row = load(panel, k * width + column) * scale
                for other in range(_TILE):
                    at = other * width + column
                    store(panel, at, load(panel, at) - load_one(pivots, other) * row)
                store(panel, k * width + column, row)
        for row in range(0, length, _TILE):
            if row == first:
                continue
            for index in range(_TILE):
                at = (row + index) * width + first
                store(pivots, index * _TILE, load(matrix, at))
                for k in range(_TILE):
                    matrix[at + k] = 0
            for column in range(0, width, _LANES):
                tile = tile_product(pivots, 0, _TILE, 1, panel, column, _TILE, width)
                for index in range(_TILE):
                    at = (row + index) * width + column
                    store(matrix, at, load(matrix, at) - tile[index])


@simd.kernel
def _gather_centred(picture: Any, group: Any, patch: int, width: int, out: Any) -> None:
    _, cols, channels = picture.shape
    run = patch * channels
    for member in range(len(group)):
        for row in range(patch):
            source, target = (group[member] + row * cols) * channels, member * width + row * run
            for at in range(0, run, _LANES):
                store(out, target + at, load_first(picture, source + at, run - at, 0.0))
    for column in range(0, width, _LANES):
        total = splat(out, 0.0)
        for at in range(column, len(group) * width, width):
            total += load(out, at)
        mean = total / len(group)
        for at in range(column, len(group) * width, width):
            store(out, at, load(out, at) - mean)


@simd.kernel
def _noise_matrix(amounts: Any, shapes: Any, correlation: Any, group: Any, patch: int,
                  strength: Any, width: int, small: Any, out: Any) -> None:  # fmt: skip
    """τN. `small` takes the mean amounts, then the covariance between channels."""
    (_, cols, terms), channels = amounts.shape, shapes.shape[1]
    length = patch * patch * channels
    centre, area, between = patch // 2 * (cols + 1), channels * channels, terms + _LANES
    for at in range(0, terms, _LANES):
        total = splat(out, 0.0)
        for member in group:
            total += load_first(amounts, (member + centre) * terms + at, terms - at, 0.0)
        store(small, at, total * strength / len(group))
    for at in range(0, area, _LANES):
        total = splat(out, 0.0)
        for term in range(terms):
            total += load_one(small, term) * load_first(shapes, term * area + at, area - at, 0.0)
        store(small, between + at, total)
    for pixel in range(patch * patch):
        for channel in range(channels):
            source, target = between + channel * channels, (pixel * channels + channel) * width
            # Masked stores are slow under AVX2. The zeros past a block are overwritten in turn.
            for other in range(patch * patch):
                for at in range(0, channels, _LANES):
                    row = load(small, source + at)
                    place = (pixel * channels + channel) * length + other * channels + at
                    value = row * load_first(correlation, place, channels - at, 0.0)
                    store(out, target + other * channels + at, value)


@simd.kernel
def _filter(
    noisy: Any,
    pilot: Any,
    amounts: Any,
    shapes: Any,
    correlation: Any,
    tapers: Any,
    sharpening: Any,
    groups: Any,
    values: Any,
    weights: Any,
    patches: Any,
    matrix: Any,
    spare: Any,
    noise: Any,
    small: Any,
    strength: Any,
    first: int,
    patch: int,
    terms: int,
    steps: int,
    weighted: int,
    own_pilot: bool,
) -> None:
    (_, cols, channels), members, width = noisy.shape, groups.shape[1], len(tapers)
    run, length = patch * channels, patch * patch * channels
    zero, one = np.float32(0), np.float32(1)
    for index in range(len(groups)):
        group = groups[index]
        _gather_centred(pilot, group, patch, width, patches)
        share = one / np.float32(members)
        _multiply(matrix, patches, 1, width, patches, length, members, width, share, zero)
        if terms:
            _noise_matrix(amounts, shapes, correlation, group, patch, strength, width, small, noise)
            for at in range(0, length * width, _LANES):
                store(matrix, at, load(matrix, at) + load(noise, at))
        for k in range(-(-length // _TILE) * _TILE):
            matrix[k * width + k] *= np.float32(1 + JITTER)
            if k >= length or not terms:
                matrix[k * width + k] += strength
        _invert(matrix, small, length, width)
        if terms:
            _multiply(spare, matrix, width, 1, noise, length, length, width, one, zero)
            matrix, spare = spare, matrix
        else:
            for at in range(0, length * width, _LANES):
                store(matrix, at, load(matrix, at) * strength)
        for step in range(steps):
            bend = sharpening[step]
            _multiply(spare, matrix, width, 1, matrix, length, length, width, bend, one - bend)
            matrix, spare = spare, matrix

        weight = one
        if weighted:
            # The squares of I − R are those of R, less twice its trace, plus the length.
            squares, passed = splat(matrix, 0.0), np.float32(length)
            for at in range(0, length * width, _LANES):
                squares += load(matrix, at) * load(matrix, at)
            store(small, 0, squares)
            for k in range(_LANES):
                passed += small[k]
            for k in range(length):
                passed -= matrix[k * width + k] + matrix[k * width + k]
            weight = one / (max(passed, zero) / np.float32(length) + share)
        if not own_pilot:
            _gather_centred(noisy, group, patch, width, patches)
        _multiply(spare, patches, width, 1, matrix, members, length, width, weight, zero)
        for member in range(members):
            weights[group[member] - first] += weight
            for row in range(patch):
                target = (group[member] - first + row * cols) * channels
                for at in range(0, run, _LANES):
                    found = load(spare, member * width + row * run + at)
                    found *= load_first(tapers, row * run + at, run - at, 0.0)
                    room = values.size - target - at  # past the run, zeros are added
                    found += load_first(values, target + at, room, 0.0)
                    store_first(values, target + at, room, found)
