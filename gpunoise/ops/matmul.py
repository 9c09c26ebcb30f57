"""Matrix products on our own threads, for the stretches in which BLAS is held to one."""

import numpy as np

from gpunoise.backend.arrays import Array, on_gpu
from gpunoise.backend.threads import map_ranges

_WORTH_A_THREAD = 1 << 23
"""Multiply-adds"""


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` for stacks of one type and length, split along the result's longer side."""
    work = left.size * right.shape[-1]
    if on_gpu(left) or work < 2 * _WORTH_A_THREAD:
        return left @ right
    result = np.empty((*left.shape[:-1], right.shape[-1]), left.dtype)
    by_rows, length = result.shape[-2] > result.shape[-1], max(result.shape[-2:])

    def multiply(start: int, stop: int) -> None:
        if by_rows:
            np.matmul(left[..., start:stop, :], right, out=result[..., start:stop, :])
        else:
            np.matmul(left, right[..., start:stop], out=result[..., start:stop])

    map_ranges(multiply, length, grain=length * _WORTH_A_THREAD // work)
    return result
