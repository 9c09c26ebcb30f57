"""The innermost step of a matrix product, for CPU kernels."""

from typing import Any

from gpunoise.backend import simd
from gpunoise.backend.simd import load, load_one, splat


@simd.inlined
def tile_product(left: Any, at: int, down: int, along: int, right: Any, column: int, inner: int,
                 width: int) -> Any:  # fmt: skip
    """Eight rows of one vector of left · right, where left[i, k] is at + i down + k along."""
    r0 = r1 = r2 = r3 = r4 = r5 = r6 = r7 = splat(right, 0.0)
    for _ in range(inner):
        row = load(right, column)
        r0 += load_one(left, at) * row
        r1 += load_one(left, at + down) * row
        r2 += load_one(left, at + 2 * down) * row
        r3 += load_one(left, at + 3 * down) * row
        r4 += load_one(left, at + 4 * down) * row
        r5 += load_one(left, at + 5 * down) * row
        r6 += load_one(left, at + 6 * down) * row
        r7 += load_one(left, at + 7 * down) * row
        at += along
        column += width
    return r0, r1, r2, r3, r4, r5, r6, r7
