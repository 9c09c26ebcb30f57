"""One level of the discrete wavelet transform, along one axis or fused along two adjacent ones.

Arrays are contiguous and seen as (outer, down, across, inner). Subbands are in the order aa, ad,
da, dd, where the first letter belongs to `down`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, namespace, on_gpu, read_only
from gpunoise.backend.simd import load, load_first, splat, store, store_first
from gpunoise.backend.threads import map_ranges
from gpunoise.ops.wavelet_axis import Axis

KERNEL_FILE = "wavelet_level.cu"
THREADS = 256
ROWS_PER_THREAD = 4
UNROLLED_TAPS = 20
"""Filters up to this long get a CUDA kernel of their own."""

_SEGMENT = 2048
"""Output elements per piece of a row, so that the intermediate stays in the first-level cache."""
_WIDE = 64
"""From this `inner` on, a single axis is filtered as rows."""
_GRAIN = 1 << 17


class Level(NamedTuple):
    """A transform of one shape."""

    axes: tuple[Axis, ...]
    """Down and across, or only one."""
    outer: int
    inner: int
    shape: tuple[int, ...]
    """Of each result."""


def analyse(data: Array, level: Level) -> list[Array]:
    """The two or four subbands of `data`."""
    empty = namespace(data).empty
    subbands = [empty(level.shape, data.dtype) for _ in range(2 * len(level.axes))]
    _run("analyse", _analyse_rows, data, subbands, level)
    return subbands


def synthesise(subbands: Sequence[Array], level: Level) -> Array:
    """The inverse of `analyse`."""
    data = namespace(subbands[0]).empty(level.shape, subbands[0].dtype)
    _run("synthesise", _synthesise_rows, data, subbands, level)
    return data


def kernel_name(direction: str, dtype: np.dtype[Any], dimensions: int, taps: int = 0) -> str:
    """The CUDA kernel. `taps` is 0 for the one that takes any filters and boundaries."""
    if dimensions == 1:
        return cuda.instance_name(f"{direction}_1d", dtype)
    return cuda.instance_name(f"{direction}_2d", dtype, taps, ROWS_PER_THREAD)


def unrolled_taps(level: Level) -> int:
    """The filters' length if the CUDA kernel for just that length can do the `level`, else 0."""
    taps = level.axes[0].taps
    plain = all(axis.taps == taps and not axis.mixes_ends for axis in level.axes)
    picture = level.inner * math.prod(max(axis.length, axis.outputs) for axis in level.axes)
    return taps if plain and taps <= UNROLLED_TAPS and picture < 2**31 else 0


def _run(direction: str, body: Any, data: Array, subbands: Sequence[Array], level: Level) -> None:
    if not data.size:
        return
    if on_gpu(data):
        _run_on_gpu(direction, data, subbands, level)
        return
    down, across, inner = level.axes[0], level.axes[-1], level.inner
    sizes, bands = [down[:4], across[:4]], list(subbands)
    if len(bands) == 2 and inner >= _WIDE:
        sizes[1], bands, inner = (inner, inner, 0, 0), [bands[0], bands[0], bands[1], bands[1]], 1
    elif len(bands) == 2:
        sizes[0], bands = (1, 1, 0, 0), bands * 2
    (_, rows, _, _), (_, columns, taps, _) = sizes
    segment = min(columns, max(_SEGMENT // inner, 2 * taps))
    pieces = level.outer * rows * -(-columns // segment)
    if direction == "analyse":
        arrays = [read_only(data), *(band.reshape(-1) for band in bands)]
    else:
        arrays = [data.reshape(-1), *map(read_only, bands)]
    tables = down.weights, down.indices, across.weights, across.indices

    def run(start: int, stop: int) -> None:
        work = np.empty(8 * ((segment + taps) * inner + simd.LANE_BYTES), data.dtype)
        body(*arrays, *tables, *sizes, inner, segment, work, start, stop)

    if data.size < 2 * _GRAIN:
        run(0, pieces)
    else:
        map_ranges(run, pieces, pieces * _GRAIN // data.size)


def _run_on_gpu(direction: str, data: Array, subbands: Sequence[Array], level: Level) -> None:
    axes = level.axes
    count = level.outer * axes[-1].outputs * level.inner
    if len(axes) == 2:
        rows = axes[0].outputs if direction == "analyse" else (axes[0].outputs + 2) // 2
        count *= -(-rows // ROWS_PER_THREAD)
    arguments = [data, *subbands]
    for axis in axes:
        arguments += [axis.weights, axis.indices, np.int64(axis.length), np.int64(axis.outputs)]
        arguments += [np.int32(axis.taps), np.int32(axis.shift)]
    cuda.launch(
        namespace(data),
        KERNEL_FILE,
        kernel_name(direction, data.dtype, len(axes), unrolled_taps(level)),
        blocks=-(-count // THREADS),
        threads=THREADS,
        arguments=[*arguments, np.int64(level.inner), np.int64(count)],
    )


@simd.inlined
def _term(weights: Any, indices: Any, sizes: Any, position: int, term: int) -> tuple[int, Any]:
    """The index and weight of one of the three terms of the sample at a border `position`."""
    length, _, taps, shift = sizes
    entry = position + shift if position < 0 else position + shift - length
    index = indices[entry] if term == 0 else (term - 1) * (length - 1)
    return index, weights[2 * taps + 3 * entry + term]


@simd.inlined
def _filter_down(
    data: Any, at: int, count: int, pitch: int, top: int, weights: Any, indices: Any, sizes: Any
) -> tuple[Any, Any]:
    """Low-pass and high-pass of one vector of columns, from row `top` on. No taps is a copy."""
    length, _, taps, _ = sizes
    if taps == 0:
        value = load_first(data, at, count, 0.0)
        return value, value
    low = high = splat(data, 0.0)
    for tap in range(taps):
        row = top + tap
        if 0 <= row < length:
            value = load_first(data, at + row * pitch, count, 0.0)
        else:
            value = splat(data, 0.0)
            for term in range(3):
                index, weight = _term(weights, indices, sizes, row, term)
                if weight != 0:
                    value += weight * load_first(data, at + index * pitch, count, 0.0)
        low += weights[tap] * value
        high += weights[taps + tap] * value
    return low, high


@simd.kernel
def _analyse_rows(
    data: Any,
    aa: Any,
    ad: Any,
    da: Any,
    dd: Any,
    down_weights: Any,
    down_indices: Any,
    weights: Any,
    indices: Any,
    down: tuple[int, int, int, int],
    across: tuple[int, int, int, int],
    inner: int,
    segment: int,
    work: Any,
    start: int,
    stop: int,
) -> None:
    """Filter down into `work`, which holds even and odd columns of low and high, then across."""
    lanes, part = simd.lane_count(work), len(work) // 8
    (height, rows, down_taps, down_shift), (width, columns, taps, shift) = down, across
    pitch, segments = width * inner, (columns + segment - 1) // segment
    for piece in range(start, stop):
        line, first = piece // segments, piece % segments * segment
        image, top = line // rows * height * pitch, 2 * (line % rows) - down_shift
        outputs, out = min(segment, columns - first), (line * columns + first) * inner
        if taps == 0:
            for k in range(0, outputs, lanes):
                low, high = _filter_down(
                    data,
                    image + first + k,
                    outputs - k,
                    pitch,
                    top,
                    down_weights,
                    down_indices,
                    down,
                )
                store_first(aa, out + k, outputs - k, low)
                store_first(da, out + k, outputs - k, high)
            continue

        # Columns go in ascending order, so what a whole vector writes too far is overwritten.
        slot, slots = 0, 2 * outputs + taps - 2
        while slot < slots:
            column, into = 2 * first + slot - shift, slot % 2 * part + slot // 2 * inner
            run = min(slots - slot, width - column) // 2 * 2
            if inner == 1 and column >= 0 and slot % 2 == 0 and run > 0:
                for k in range(0, run, 2 * lanes):
                    at = image + column + k
                    low, high = _filter_down(
                        data, at, run - k, pitch, top, down_weights, down_indices, down
                    )
                    next_low, next_high = _filter_down(
                        data,
                        at + lanes,
                        run - k - lanes,
                        pitch,
                        top,
                        down_weights,
                        down_indices,
                        down,
                    )
                    for half, pair in enumerate(((low, next_low), (high, next_high))):
                        even, odd = simd.deinterleave(pair[0], pair[1])
                        store(work, into + 2 * half * part + k // 2, even)
                        store(work, into + (2 * half + 1) * part + k // 2, odd)
                slot += run
                continue
            if inner < lanes and column >= 0 and run > 0:
                # Columns narrower than a vector are filtered together, then dealt out.
                for k in range(0, run * inner, lanes):
                    at, count = image + column * inner + k, run * inner - k
                    low, high = _filter_down(
                        data, at, count, pitch, top, down_weights, down_indices, down
                    )
                    store(work, 4 * part + k, low)
                    store(work, 6 * part + k, high)
                for k in range(run):
                    into = ((slot + k) & 1) * part + ((slot + k) >> 1) * inner
                    store(work, into, load(work, 4 * part + k * inner))
                    store(work, into + 2 * part, load(work, 6 * part + k * inner))
                slot += run
                continue
            for k in range(0, inner, lanes):
                low = high = splat(work, 0.0)
                for term in range(1 if 0 <= column < width else 3):
                    index, weight = column, data.dtype.type(1)
                    if not 0 <= column < width:
                        index, weight = _term(weights, indices, across, column, term)
                    if weight != 0:
                        at = image + index * inner + k
                        term_low, term_high = _filter_down(
                            data, at, inner - k, pitch, top, down_weights, down_indices, down
                        )
                        low += weight * term_low
                        high += weight * term_high
                store(work, into + k, low)
                store(work, into + 2 * part + k, high)
            slot += 1

        for half in range(2 if down_taps else 1):
            smooth, detail = (da, dd) if half else (aa, ad)
            for k in range(0, outputs * inner, lanes):
                low = high = splat(work, 0.0)
                for pair_of_taps in range(taps // 2):
                    at, tap = 2 * half * part + k + pair_of_taps * inner, 2 * pair_of_taps
                    even, odd = load(work, at), load(work, at + part)
                    low += weights[tap] * even + weights[tap + 1] * odd
                    high += weights[taps + tap] * even + weights[taps + tap + 1] * odd
                store_first(smooth, out + k, outputs * inner - k, low)
                store_first(detail, out + k, outputs * inner - k, high)


@simd.inlined
def _unfilter_down(
    smooth: Any, detail: Any, at: int, count: int, pitch: int, row: int, weights: Any, sizes: Any
) -> Any:
    """One vector of output `row`, from coefficient rows `pitch` apart. No taps is a copy."""
    length, _, taps, shift = sizes
    if taps == 0:
        return load_first(smooth, at, count, 0.0)
    value, source = splat(smooth, 0.0), (row + shift) >> 1
    while source >= length:
        source -= length
    for tap in range((row + shift) & 1, taps, 2):
        value += weights[tap] * load_first(smooth, at + source * pitch, count, 0.0)
        value += weights[taps + tap] * load_first(detail, at + source * pitch, count, 0.0)
        source = source - 1 if source else length - 1
    return value


@simd.kernel
def _synthesise_rows(
    data: Any,
    aa: Any,
    ad: Any,
    da: Any,
    dd: Any,
    down_weights: Any,
    down_indices: Any,
    weights: Any,
    indices: Any,
    down: tuple[int, int, int, int],
    across: tuple[int, int, int, int],
    inner: int,
    segment: int,
    work: Any,
    start: int,
    stop: int,
) -> None:
    """Undo the filtering down into `work`, which holds smooth and detail columns, then across."""
    lanes, part = simd.lane_count(work), len(work) // 8
    (height, rows, _, _), (width, columns, taps, shift) = down, across
    pitch, segments = width * inner, (columns + segment - 1) // segment
    for piece in range(start, stop):
        line, first = piece // segments, piece % segments * segment
        image, row = line // rows * height * pitch, line % rows
        outputs, out = min(segment, columns - first), (line * columns + first) * inner
        if taps == 0:
            for k in range(0, outputs, lanes):
                at = image + first + k
                value = _unfilter_down(aa, da, at, outputs - k, pitch, row, down_weights, down)
                store_first(data, out + k, outputs - k, value)
            continue

        # Outputs come in even and odd pairs, and a segment may start or end within one.
        skipped, history = (first + shift) % 2, taps // 2 - 1
        pairs, slot = (skipped + outputs + 1) // 2, 0
        while slot < pairs + history:
            column = ((first + shift) // 2 - history + slot) % width
            run = min(pairs + history - slot, width - column)
            for k in range(0, run * inner, lanes):
                at, count = image + column * inner + k, run * inner - k
                value = _unfilter_down(aa, da, at, count, pitch, row, down_weights, down)
                store(work, slot * inner + k, value)
                value = _unfilter_down(ad, dd, at, count, pitch, row, down_weights, down)
                store(work, part + slot * inner + k, value)
            slot += run

        for k in range(0, pairs * inner, lanes):
            even = odd = splat(work, 0.0)
            for back in range(taps // 2):
                at, tap = (history - back) * inner + k, 2 * back
                smooth, detail = load(work, at), load(work, part + at)
                even += weights[tap] * smooth + weights[taps + tap] * detail
                odd += weights[tap + 1] * smooth + weights[taps + tap + 1] * detail
            if inner == 1:
                even, odd = simd.interleave(even, odd)
            store(work, 2 * part + (2 * k if inner == 1 else k), even)
            store(work, 2 * part + (2 * k + lanes if inner == 1 else part + k), odd)
        if inner == 1:
            for k in range(0, outputs, lanes):
                store_first(data, out + k, outputs - k, load(work, 2 * part + skipped + k))
            continue
        # In ascending order, so what a vector writes beyond its column is overwritten.
        for column in range(outputs):
            at = (2 + ((column + skipped) & 1)) * part + ((column + skipped) >> 1) * inner
            for k in range(0, inner, lanes):
                left = (outputs - column) * inner - k
                store_first(data, out + column * inner + k, left, load(work, at + k))
