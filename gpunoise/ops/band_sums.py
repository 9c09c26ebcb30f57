"""Running a kernel that visits every element with its band's parameters, and sums by band.

Arrays are flat, with the bands last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace
from gpunoise.backend.threads import map_ranges

THREADS = 256
SHORT_SUM = 256
"""Sums of up to this many terms are kept in the element type, and longer ones in float64."""


def lay_out(xp: Namespace, table: HostArray) -> Array:
    """A (parameters, bands) `table` as the kernels read it, on their device."""
    if xp is np:
        # A vector may start at any band and run past the last, so the bands repeat.
        table = table[:, np.arange(period_of(table.shape[1]) + simd.LANE_BYTES) % table.shape[1]]
    return xp.asarray(np.ascontiguousarray(table))


def run_on_gpu(
    file: str, name: str, arguments: list[Any], elements: int, bands: int, sums: int
) -> Array:
    """float64 (sums, bands), from a kernel that also takes partial sums and the three sizes."""
    xp, pixels = namespace(arguments[0]), elements // bands
    resident = 1024 * cuda.device_attribute(xp, "MultiProcessorCount")
    # Threads walk in whole spectra, so each stays on one band.
    spectra = max(min(pixels, resident // bands), -(-pixels // SHORT_SUM), 1)
    partial_sums = xp.empty((sums, spectra, bands), arguments[0].dtype)
    sizes = [np.int64(elements), np.int64(spectra * bands), np.int32(bands)]
    cuda.launch(
        xp,
        file,
        name,
        blocks=-(-spectra * bands // THREADS),
        threads=THREADS,
        arguments=[*arguments, partial_sums, *sizes],
    )
    return partial_sums.sum(axis=1, dtype=np.float64)


def run_on_cpu(
    kernel: Callable[..., None], dtype: np.dtype[Any], elements: int, bands: int, sums: int
) -> HostArray:
    """float64 (sums, bands), from `kernel(sums, short_sums, start, stop, period)` on threads."""
    period = period_of(bands)

    def accumulate(first_pixel: int, last_pixel: int) -> HostArray:
        totals = np.zeros((sums, bands))
        short_sums = np.zeros((sums, period + simd.LANE_BYTES), dtype)
        kernel(totals, short_sums, first_pixel * bands, last_pixel * bands, period)
        return totals

    return np.sum(map_ranges(accumulate, elements // bands, grain=(1 << 17) // bands), axis=0)


def period_of(bands: int) -> int:
    """A whole number of spectra, long enough that a sum is stored before it is next loaded."""
    return bands * -(-128 // bands)


@simd.inlined
def flush(short_sums: Any, sums: Any, columns: int) -> None:
    """Move the first `columns` of `short_sums`, in which the bands repeat, into `sums`."""
    for slot in range(len(sums)):
        band = 0
        for column in range(columns):
            sums[slot, band] += short_sums[slot, column]
            short_sums[slot, column] = 0.0
            band = band + 1 if band + 1 < sums.shape[1] else 0
