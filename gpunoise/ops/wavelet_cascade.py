"""The coarse levels of a two-dimensional wavelet decomposition in one launch on a GPU.

Each is over sooner than it can be launched. So one block takes a picture, or a few channels of
one, through all of them, and waits only for its own threads in between.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda
from gpunoise.backend.arrays import Array, Namespace, namespace
from gpunoise.ops.wavelet_level import KERNEL_FILE, ROWS_PER_THREAD, THREADS, Level, unrolled_taps

_CHANNELS = 8
"""A block's share of the axes behind the transformed ones: one sector of memory in float32."""


class Cascade(NamedTuple):
    """Consecutive levels, with the tables of all their axes joined on the device."""

    levels: tuple[Level, ...]
    weights: Array
    indices: Array
    sizes: Array
    """(levels, 2 axes, 6): where an axis starts in the tables, its lengths, its taps and shift."""
    kernel: str

    @classmethod
    def of(cls, xp: Namespace, levels: Sequence[Level]) -> "Cascade":
        """From `levels` of two axes each, whose tables are on the host."""
        axes, sizes, starts = [axis for level in levels for axis in level.axes], [], (0, 0)
        for axis in axes:
            sizes.append([*starts, axis.length, axis.outputs, axis.taps, axis.shift])
            starts = starts[0] + len(axis.weights), starts[1] + len(axis.indices)
        weights = np.concatenate([axis.weights for axis in axes])
        indices = np.concatenate([axis.indices for axis in axes])
        return cls(
            tuple(levels),
            xp.asarray(weights),
            xp.asarray(indices),
            xp.asarray(np.array(sizes, np.int64)),
            kernel_name(weights.dtype, min(map(unrolled_taps, levels))),
        )


def kernel_name(dtype: np.dtype[Any], taps: int) -> str:
    """The CUDA kernel. `taps` is 0 for the one that takes any filters and boundaries."""
    return cuda.instance_name("analyse_cascade", dtype, taps, ROWS_PER_THREAD)


def values_per_block(level: Level) -> int:
    """How much one block reads of a cascade's first `level`."""
    return math.prod(axis.length for axis in level.axes) * min(level.inner, _CHANNELS)


def analyse_cascade(data: Array, cascade: Cascade) -> list[list[Array]]:
    """The four subbands of each level, finest first. They are views of one array."""
    xp, levels = namespace(data), cascade.levels
    sizes, (_, outer, inner, _) = [math.prod(level.shape) for level in levels], levels[0]
    joined = xp.empty(4 * sum(sizes), data.dtype)
    counts = np.int32(len(levels)), np.int64(outer), np.int64(inner), np.int32(_CHANNELS)
    cuda.launch(
        xp,
        KERNEL_FILE,
        cascade.kernel,
        blocks=outer * -(-inner // _CHANNELS),
        threads=THREADS,
        arguments=[data, joined, cascade.weights, cascade.indices, cascade.sizes, *counts],
    )
    subbands, start = [], 0
    for level, size in zip(levels, sizes, strict=True):
        subbands.append(list(joined[start : start + 4 * size].reshape(4, *level.shape)))
        start += 4 * size
    return subbands
