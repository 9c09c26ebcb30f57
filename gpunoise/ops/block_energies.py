"""Weighted sums of the squared DCT coefficients of 8 × 8 blocks."""

from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu
from gpunoise.backend.simd import load, splat, store
from gpunoise.backend.threads import map_ranges

KERNEL_FILE = "block_energies.cu"
KERNEL_NAME = cuda.instance_name("block_energies", np.dtype(np.float32))
THREADS = 128
SIDE = 8
AREA = SIDE * SIDE


def dct_matrix(side: int = SIDE) -> HostArray:
    """The orthonormal DCT-II, with a frequency in each row."""
    frequency, position = np.indices((side, side))
    basis = np.cos(np.pi * (position + 0.5) * frequency / side)
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def energy_table(weights: HostArray) -> HostArray:
    """The DCT matrix, then the (sums, 8, 8) `weights` of the squared coefficients."""
    return np.concatenate([dct_matrix()[None], weights]).astype(np.float32)


def block_energies(planes: Array, table: Array, stride: int) -> Array:
    """(sums, planes, blocks) for blocks `stride` apart in float32 `planes` (planes, rows, cols).

    A block's first pixel is taken off, so a constant block has no energy at all.
    """
    xp, (count, rows, cols) = namespace(planes), planes.shape
    down, across = ((length - SIDE) // stride + 1 for length in (rows, cols))
    energies = xp.empty((len(table) - 1, count, down * across), np.float32)
    blocks = count * down * across
    if on_gpu(planes):
        sizes = [np.int64(size) for size in (rows, cols, down, across, stride, blocks)]
        cuda.launch(
            xp,
            KERNEL_FILE,
            KERNEL_NAME,
            blocks=-(-blocks // THREADS),
            threads=THREADS,
            arguments=[planes, table, energies, *sizes, np.int32(len(energies))],
        )
    else:

        def transform(start: int, stop: int) -> None:
            work = simd.aligned_zeros(2 * AREA * simd.LANE_BYTES // 4, np.float32)
            _transform(planes, table, energies, work, down, across, stride, start, stop)

        map_ranges(transform, blocks, grain=4096)
    return energies


@simd.inlined
def _dct_and_transpose(work: Any, source: int, target: int, table: Any) -> None:
    lanes = simd.lane_count(work)
    for line in range(SIDE):
        for frequency in range(SIDE):
            total = splat(work, 0.0)
            for position in range(SIDE):
                at = source + (line * SIDE + position) * lanes
                total += table[0, frequency, position] * load(work, at)
            store(work, target + (frequency * SIDE + line) * lanes, total)


@simd.kernel
def _transform(
    planes: Any,
    table: Any,
    energies: Any,
    work: Any,
    down: int,
    across: int,
    stride: int,
    start: int,
    stop: int,
) -> None:
    """One block per lane."""
    lanes, blocks = simd.lane_count(work), len(planes) * down * across
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        for lane in range(count):
            line, left = (first + lane) // across, (first + lane) % across * stride
            block = planes[line // down, line % down * stride :, left:]
            for row in range(SIDE):
                for col in range(SIDE):
                    work[np.uint64((row * SIDE + col) * lanes + lane)] = (
                        block[row, col] - block[0, 0]
                    )
        _dct_and_transpose(work, 0, AREA * lanes, table)
        _dct_and_transpose(work, AREA * lanes, 0, table)
        for entry in range(AREA):
            value = load(work, entry * lanes)
            store(work, entry * lanes, value * value)
        for index in range(len(energies)):
            total = splat(work, 0.0)
            for row in range(SIDE):
                partial = splat(work, 0.0)
                for col in range(SIDE):
                    partial += table[index + 1, row, col] * load(work, (row * SIDE + col) * lanes)
                total += partial
            simd.store_first(energies, index * blocks + first, count, total)
