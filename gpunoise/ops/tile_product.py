"""The innermost step of a matrix product, for CPU kernels."""

from typing import Any

from gpunoise.backend import simd
from gpunoise.backend.compiling import HAS_WIDE_REGISTERS
from gpunoise.backend.simd import load, load_one, splat


@simd.inlined
def tile_product(left: Any, at: int, down: int, along: int, right: Any, column: int, inner: int,
                 width: int) -> Any:  # fmt: skip
    """Eight rows of one vector of left · right, where left[i, k] is at + i down + k along."""
    if not HAS_WIDE_REGISTERS:  # eight sums would fill all sixteen of AVX2's registers
        upper = _four_rows(left, at, down, along, right, column, inner, width)
        return upper + _four_rows(left, at + 4 * down, down, along, right, column, inner, width)
    zero = splat(right, 0.0)
    upper = lower = zero, zero, zero, zero
    for k in range(inner):
        row = load(right, column + k * width)
        upper = _plus_products(upper, left, at + k * along, down, row)
        lower = _plus_products(lower, left, at + k * along + 4 * down, down, row)
    return upper + lower


@simd.inlined
def _four_rows(left: Any, at: int, down: int, along: int, right: Any, column: int, inner: int,
               width: int) -> Any:  # fmt: skip
    zero = splat(right, 0.0)
    sums = zero, zero, zero, zero
    for k in range(inner):
        sums = _plus_products(sums, left, at + k * along, down, load(right, column + k * width))
    return sums


@simd.inlined
def _plus_products(sums: Any, left: Any, at: int, down: int, row: Any) -> Any:
    return (
        sums[0] + load_one(left, at) * row,
        sums[1] + load_one(left, at + down) * row,
        sums[2] + load_one(left, at + 2 * down) * row,
        sums[3] + load_one(left, at + 3 * down) * row,
    )
