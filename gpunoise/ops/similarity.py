"""How alike two cubes are at each pixel: the angle of their spectra, and structural similarity.

Both are contiguous (rows, cols, bands) floats of one type, and the arithmetic is float64.
"""

from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu, read_only
from gpunoise.backend.simd import load, load_doubles, splat, store, store_first, where
from gpunoise.ops.band_statistics import KERNEL_FILE, THREADS

_LANES = 8
_SEGMENT = 1024
"""Columns × bands of a row that are blurred at once, at the least."""


def spectral_angles(first: Array, second: Array, counted: Array) -> Array:
    """(pixels,) in radians, over the bands that are 1 in the float64 `counted` and finite in both.

    It is NaN where either spectrum is zero.
    """
    xp, bands = namespace(first), first.shape[2]
    sides = xp.empty((2, first.size // bands), np.float64)
    if on_gpu(first):
        sizes = np.int64(sides.shape[1]), np.int32(bands)
        _launch("spectral_sides", 32 * sides.shape[1], [first, second, counted, sides, *sizes])
    else:
        _sides(read_only(first), read_only(second), counted, sides)
    return xp.arctan2(sides[0], sides[1])


def structural_similarity(first: Array, second: Array, windows: Array, peaks: Array) -> Array:
    """The index of each window that fits, and NaN for one that holds a missing value.

    `windows` is (2, taps): the weights down and across. Each has as many taps as fit in the cube,
    then zeros. It and the (bands,) `peaks` are float64.
    """
    xp, (rows, cols, bands) = namespace(first), first.shape
    down, across = min(rows, windows.shape[1]), min(cols, windows.shape[1])
    indices = xp.empty((rows - down + 1, cols - across + 1, bands), np.float64)
    if on_gpu(first):
        sizes = np.int64(indices.size), np.int64(indices[0].size)
        taps = map(np.int32, (bands, down, across, windows.shape[1]))
        _launch(
            "structural_similarity",
            indices.size,
            [first, second, windows, peaks, indices, *sizes, *taps],
        )
    else:
        segment = bands * max(8 * across, -(-_SEGMENT // bands))
        squares: HostArray = np.resize(peaks**2, segment + _LANES)
        blurred = np.empty((4, segment + across * bands + _LANES))
        _similarity(
            read_only(first), read_only(second), windows, squares, indices, blurred, down, across
        )
    return indices


def _launch(name: str, threads: int, arguments: list[Any]) -> None:
    xp, instance = namespace(arguments[0]), cuda.instance_name(name, arguments[0].dtype)
    blocks = -(-threads // THREADS)
    cuda.launch(xp, KERNEL_FILE, instance, blocks=blocks, threads=THREADS, arguments=arguments)


@simd.kernel
def _sides(first: Any, second: Any, counted: Any, sides: Any) -> None:
    """|a| |b| times the sine and the cosine. Taking them from b − a keeps small angles exact."""
    bands = len(counted)
    for pixel in range(sides.shape[1]):
        own = along = apart = other = splat(counted, 0.0)
        for band in range(0, bands, _LANES):
            at, weight = pixel * bands + band, simd.load_first(counted, band, bands - band, 0.0)
            a = load_doubles(first, at, len(first) - at, 0.0)
            b = load_doubles(second, at, len(first) - at, 0.0)
            present = (simd.absolute(b - a) < np.inf) & (weight > 0.0)
            a, b = where(present, a, 0.0), where(present, b, 0.0)
            own += a * a
            other += b * b
            along += a * (b - a)
            apart += (b - a) * (b - a)
        aa, ad, dd = simd.total(own), simd.total(along), simd.total(apart)
        sides[0, pixel] = np.sqrt(max(aa * dd - ad * ad, 0.0))
        sides[1, pixel] = aa + ad if aa > 0 and simd.total(other) > 0 else np.nan


@simd.kernel
def _similarity(first: Any, second: Any, windows: Any, squared_peaks: Any, indices: Any,
                blurred: Any, down: int, across: int) -> None:  # fmt: skip
    """Works on s = a + b and d = a − b, whose two means and two mean squares say it all."""
    rows, cols, bands = indices.shape
    width, segment, part = cols * bands, len(squared_peaks) - _LANES, blurred.shape[1]
    reach = (across - 1) * bands
    for left in range(0, width, segment):
        count = min(segment, width - left)
        for row in range(rows):
            for column in range(0, count + reach, _LANES):
                s = d = ss = dd = splat(blurred, 0.0)
                for tap in range(down):
                    at = (row + tap) * (width + reach) + left + column
                    a = load_doubles(first, at, len(first) - at, 0.0)
                    b = load_doubles(second, at, len(first) - at, 0.0)
                    both, gap = (a + b) * windows[0, tap], (a - b) * windows[0, tap]
                    s, d, ss, dd = s + both, d + gap, ss + both * (a + b), dd + gap * (a - b)
                for index, value in enumerate((s, d, ss, dd)):
                    store(blurred, index * part + column, value)
            for column in range(0, count, _LANES):
                s = d = ss = dd = splat(blurred, 0.0)
                for tap in range(across):
                    at, weight = column + tap * bands, windows[1, tap]
                    s += load(blurred, at) * weight
                    d += load(blurred, part + at) * weight
                    ss += load(blurred, 2 * part + at) * weight
                    dd += load(blurred, 3 * part + at) * weight
                dim, flat = load(squared_peaks, column) * 2e-4, load(squared_peaks, column) * 18e-4
                s, d = s * s, d * d
                ss, dd = ss - s + flat, dd - d
                index_of_window = (s - d + dim) * (ss - dd) / ((s + d + dim) * (ss + dd))
                store_first(indices, row * width + left + column, count - column, index_of_window)
