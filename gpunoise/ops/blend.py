"""A signal plus a share of its residuals, and the sums that show what is still removed."""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, namespace, on_gpu
from gpunoise.backend.simd import load, load_first, load_one, maximum, minimum, store, where
from gpunoise.ops import band_sums
from gpunoise.ops.residual_scores import FAR_OUT, Scored

KERNEL_FILE = "blend.cu"
_KEPT, _LOW, _HIGH = range(3)
_SUMS = 3


class Blended(NamedTuple):
    result: Array
    cells: Array
    """(2, rows / 2, cols / 2, bands): over 2×2 pixels, the sums of the scores that are still
    removed, and of their squares. No square counts beyond `FAR_OUT`."""
    sums: Array
    """float64 (3, bands), over the plain values: of what was removed besides a bound's pull, of the
    deviations, and of their squares."""


def blend(scored: Scored, core: tuple[slice, slice], gains: Array, table: Array) -> Blended:
    """Within the rows and columns `core` of the (rows, cols, bands) `scored`.

    `gains` is (2, rows, cols) for the core: the share of each pixel's residuals that is scene, and
    one that stays in any case. `table` has each band's share that stays, and the result's low and
    high limit, laid out by `band_sums.lay_out`.
    """
    xp, dtype, (_, cols, bands) = namespace(gains), table.dtype, scored.signal.shape
    _, height, width = gains.shape
    shapes = (height, width, bands), (2, (height + 1) // 2, (width + 1) // 2, bands)
    # The CPU's vectors run past the last band.
    result, cells = (
        make(np.prod(shape) + simd.LANE_BYTES, dtype)
        for make, shape in zip((xp.empty, xp.zeros), shapes, strict=True)
    )
    inputs = [part.reshape(-1) for part in scored[:4]]
    arguments = *inputs, xp.ascontiguousarray(gains, dtype), table, result, cells
    sizes = core[0].start * cols + core[1].start, cols, height, width
    if on_gpu(gains):
        name, elements = cuda.instance_name("blend", dtype), int(np.prod(shapes[1][1:]))
        given = [*arguments, *map(np.int64, sizes)]
        sums = band_sums.run_on_gpu(KERNEL_FILE, name, given, elements, bands, _SUMS)
    else:
        sums = np.zeros((_SUMS, bands))
        _blend(*arguments, sums, np.zeros((_SUMS, bands + simd.LANE_BYTES), dtype), *sizes)
    return Blended(
        result[: -simd.LANE_BYTES].reshape(shapes[0]),
        cells[: -simd.LANE_BYTES].reshape(shapes[1]),
        sums,
    )


@simd.kernel
def _blend(signals: Any, residuals: Any, deviations: Any, scores: Any, gains: Any, table: Any,
           result: Any, cells: Any, sums: Any, short_sums: Any, first: int, cols: int, height: int,
           width: int) -> None:  # fmt: skip
    lanes, bands, pitch = simd.lane_count(signals), sums.shape[1], table.shape[1]
    across, stride = (width + 1) // 2, short_sums.shape[1]
    to_squares = (height + 1) // 2 * across * bands
    for row in range(height):
        for col in range(width):
            pixel, source = row * width + col, (first + row * cols + col) * bands
            cell, left = (row // 2 * across + col // 2) * bands, 1.0 - load_one(gains, pixel)
            least = maximum(1.0 - left, load_one(gains, height * width + pixel))
            for band in range(0, bands, lanes):
                at, count = source + band, bands - band
                signal, score = (
                    load_first(signals, at, count, 0.0),
                    load_first(scores, at, count, 0.0),
                )
                gain = maximum(least, load(table, _KEPT * pitch + band))
                value = signal + gain * load_first(residuals, at, count, 0.0)
                value = maximum(value, load(table, _LOW * pitch + band))
                value = minimum(value, load(table, _HIGH * pitch + band))
                store(result, pixel * bands + band, value)

                square = minimum(score * score, FAR_OUT**2) * (left * left)
                for place, term in ((cell, score * left), (cell + to_squares, square)):
                    store(cells, place + band, load(cells, place + band) + term)
                deviation = load_first(deviations, at, count, 0.0)
                removed = where(deviation > 0.0, score * deviation + (signal - value), 0.0)
                for slot, term in enumerate((removed, deviation, deviation * deviation)):
                    place = slot * stride + band
                    store(short_sums, place, load(short_sums, place) + term)
        band_sums.flush(short_sums, sums, bands)
