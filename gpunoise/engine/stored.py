"""Arrays that are not in memory: Dask's, datasets in files, and memory maps."""

import math
import mmap
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, as_array
from gpunoise.inputs import result_dtype
from gpunoise.io.lazy import Buffers, LazyArray, strips


def is_dask(array: object) -> bool:
    """Whether `array` is a Dask array. Never imports Dask."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(array, module.Array)


def is_stored(array: Any) -> bool:
    """Whether `array` is read only when it is sliced, as a dataset of h5py or Zarr is."""
    return isinstance(array, LazyArray) or all(
        hasattr(array, name) for name in ("chunks", "shape", "dtype", "__getitem__")
    )


def buffers_of(array: Any) -> Buffers:
    """The memory that reading or writing a window of any array takes beside the window."""
    if isinstance(array, LazyArray):
        return array.buffers
    if not is_stored(array):
        return Buffers()
    # A dataset's chunk is held compressed, inflated and unshuffled. Dask's may be views.
    chunk = array.chunks if array.chunks and all(map(np.isscalar, array.chunks)) else (0,)
    return Buffers(3 * math.prod(chunk) * array.dtype.itemsize, 1)


def mapping_of(array: Any) -> mmap.mmap | None:
    """The mapping behind a NumPy array, if its pages can be dropped without loss."""
    shared = False
    while isinstance(array, np.ndarray):
        shared |= isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+")
        array = array.base
    usable = shared and isinstance(array, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED")
    return array if usable else None


def copy_by_strips(source: Any, target: Any, mapping: mmap.mmap) -> None:
    """Copy from or into a memory map, whose pages count as resident until they are let go."""
    for strip in strips(source.shape, source.dtype.itemsize):
        target[strip] = source[strip]
        mapping.madvise(mmap.MADV_DONTNEED)


@dataclass(frozen=True)
class Deferred:
    """A window of a stored array, to be read by whichever thread or worker needs it."""

    array: Any
    index: tuple[slice, ...]


def load(piece: Any) -> Array:
    """A window of any array, in memory. Masked values become NaN."""
    if isinstance(piece, Deferred):
        piece = piece.array[piece.index]
    if is_dask(piece):
        piece = piece.compute()
    if isinstance(piece, np.ma.MaskedArray):
        return np.ma.filled(piece.astype(result_dtype(piece.dtype)), np.nan)
    if (mapping := mapping_of(piece)) is None:
        return as_array(piece)
    copy = np.empty_like(piece, subok=False)
    copy_by_strips(piece, copy, mapping)
    return copy
