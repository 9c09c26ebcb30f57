"""Counts and sums in bins of logarithmic width, for many series at once.

A bin is a run of float32 bit patterns: an eighth of an octave, from 2⁻¹⁰⁴ to 2⁸.
"""

from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu, to_host
from gpunoise.backend.threads import map_ranges

KERNEL_FILE = "log_histogram.cu"
THREADS = 256
BINS = 112 * 8
FIRST_BIN = (127 - 104) * 8
KERNEL_NAME = cuda.instance_name("log_histogram", np.dtype(np.float32), BINS, FIRST_BIN)
_PER_BLOCK = 1 << 13


def log_histogram(keys: Array, values: Array) -> HostArray:
    """(2, series, BINS) on the host: how many `keys` fall in each bin, and their `values`' sum.

    Both are contiguous float32 (series, length). Keys outside the bins, or NaN, are left out.
    """
    xp, (series, length) = namespace(keys), keys.shape
    if on_gpu(keys):
        totals, pieces = xp.zeros((2, series, BINS)), -(-length // _PER_BLOCK)
        cuda.launch(
            xp,
            KERNEL_FILE,
            KERNEL_NAME,
            blocks=series * pieces,
            threads=THREADS,
            arguments=[keys, values, totals, np.int64(series), np.int64(length), np.int32(pieces)],
        )
        return to_host(totals)

    def count(start: int, stop: int) -> HostArray:
        totals = np.zeros((2, series, BINS))
        _count(keys.view(np.uint32), values, totals, start, stop)
        return totals

    return sum(map_ranges(count, length, (1 << 18) // series))  # type: ignore[return-value]


@simd.kernel
def _count(patterns: Any, values: Any, totals: Any, start: int, stop: int) -> None:
    for series in range(len(patterns)):
        for at in range(np.uint64(start), np.uint64(stop)):
            index = np.uint64((patterns[series, at] >> 20) - FIRST_BIN)
            if index < np.uint64(BINS):
                totals[0, series, index] += 1.0
                totals[1, series, index] += values[series, at]
