"""Each band's count, sum, extremes and squared error, in one pass and in float64."""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu, read_only, to_host
from gpunoise.backend.simd import load, load_doubles, store, where

KERNEL_FILE = "scores.cu"
THREADS = 256
_LANES = 8
_STRIP = 16
"""Periods that a vector of sums walks down before it is stored."""


class BandStatistics(NamedTuple):
    """Each is (bands,), over the values that are finite in both arrays."""

    counts: HostArray
    sums: HostArray
    errors: HostArray
    """The sum of the squared differences."""
    lows: HostArray
    highs: HostArray
    """With `lows`, −inf and inf for a band without values."""

    @property
    def extremes(self) -> HostArray:
        """(2, bands)"""
        return np.stack([self.lows, self.highs])

    @classmethod
    def of(cls, parts: list[Array]) -> "BandStatistics":
        """From what `partial_statistics` gave for the parts of an array. It waits for a GPU."""
        both = _combined(namespace(parts[0]).stack(parts, axis=1))
        return cls(*to_host(both))


def partial_statistics(values: Array, others: Array | None = None) -> Array:
    """(5, bands) on the device, of contiguous floats with the bands last. `others` is alike."""
    xp, bands = namespace(values), values.shape[-1]
    others = values if others is None else others
    if on_gpu(values):
        resident = 1024 * cuda.device_attribute(xp, "MultiProcessorCount")
        spectra = max(1, min(values.size // bands // 16, resident // bands))
        partial = xp.empty((5, spectra, bands), np.float64)
        cuda.launch(
            xp,
            KERNEL_FILE,
            cuda.instance_name("band_statistics", values.dtype),
            blocks=-(-spectra * bands // THREADS),
            threads=THREADS,
            arguments=[values, others, partial, np.int64(values.size), np.int64(spectra * bands)],
        )
        return _combined(partial)
    period = bands * -(-64 // bands)
    partial = np.zeros((5, period + _LANES))
    partial[3:] = [[np.inf], [-np.inf]]
    _accumulate(read_only(values), read_only(others), partial, period)
    return _combined(partial[:, :period].reshape(5, -1, bands))


def _combined(partial: Array) -> Array:
    """(5, parts, bands) to (5, bands)."""
    extremes = partial[3:4].min(axis=1), partial[4:].max(axis=1)
    return namespace(partial).concatenate([partial[:3].sum(axis=1), *extremes])


@simd.kernel
def _accumulate(values: Any, others: Any, partial: Any, period: int) -> None:
    width, size = partial.shape[1], len(values)
    for top in range(0, size, _STRIP * period):
        for column in range(0, period, _LANES):
            count, total = load(partial, column), load(partial, width + column)
            error = load(partial, 2 * width + column)
            low, high = load(partial, 3 * width + column), load(partial, 4 * width + column)
            for at in range(top + column, min(top + _STRIP * period, size), period):
                value = load_doubles(values, at, size - at, np.nan)
                gap = value - load_doubles(others, at, size - at, np.nan)
                present = simd.absolute(gap) < np.inf
                count += where(present, 1.0, 0.0)
                total += where(present, value, 0.0)
                error += where(present, gap * gap, 0.0)
                low = simd.minimum(where(present, value, low), low)
                high = simd.maximum(where(present, value, high), high)
            for row, kept in enumerate((count, total, error, low, high)):
                store(partial, row * width + column, kept)
