"""The low-pass step of an undecimated wavelet transform, on pictures with the channels last."""

import math
from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, namespace, on_gpu
from gpunoise.backend.simd import load, load_first, store, store_first
from gpunoise.backend.threads import map_ranges

KERNEL_FILE = "blur.cu"
THREADS = 256
_WORTH_A_THREAD = 1 << 19


def blur(picture: Array, step: int, repeat_edge: bool = True) -> Array:
    """The mean under weights 1, 2, 1 along rows and columns, whose taps lie `step` apart.

    A tap beyond the edge takes the central value if `repeat_edge`, and else counts as zero.
    """
    xp, (rows, cols), channels = namespace(picture), picture.shape[:2], math.prod(picture.shape[2:])
    picture, width = xp.ascontiguousarray(picture), cols * channels
    blurred, across = xp.empty_like(picture), min(step, cols) * channels
    if on_gpu(picture):
        pieces = -(-width // THREADS)
        sizes = *map(np.int64, (rows, width, step, across)), np.int32(pieces)
        cuda.launch(
            xp,
            KERNEL_FILE,
            cuda.instance_name("blur", picture.dtype),
            blocks=rows * pieces,
            threads=THREADS,
            arguments=[picture, blurred, *sizes, np.bool_(repeat_edge)],
        )
        return blurred

    flat = picture.reshape(rows, width)

    def blur_rows(start: int, stop: int) -> None:
        line = np.zeros(width + 2 * across + simd.LANE_BYTES, picture.dtype)
        _blur(flat, blurred.reshape(-1), line, step, across, repeat_edge, start, stop)

    map_ranges(blur_rows, rows, _WORTH_A_THREAD // width)
    return blurred


@simd.kernel
def _blur(picture: Any, blurred: Any, line: Any, step: int, across: int, repeat_edge: bool,
          start: int, stop: int) -> None:  # fmt: skip
    """`line` takes a row's sums down the columns, between margins of `across` values."""
    lanes, (rows, width) = simd.lane_count(picture), picture.shape
    for row in range(start, stop):
        own = row * width
        up = own - step * width if row >= step else own
        down = own + step * width if row + step < rows else own
        above, below = repeat_edge or up != own, repeat_edge or down != own
        for at in range(0, width, lanes):
            total = 2 * load_first(picture, own + at, width - at, 0.0)
            total += load_first(picture, up + at, width - at, 0.0) * int(above)
            total += load_first(picture, down + at, width - at, 0.0) * int(below)
            store(line, across + at, total)
        for at in range(across if repeat_edge else 0):
            line[at], line[across + width + at] = line[across + at], line[width + at]
        for at in range(0, width, lanes):
            total = 2 * load(line, across + at) + load(line, at) + load(line, 2 * across + at)
            store_first(blurred, own + at, width - at, total * 0.0625)
