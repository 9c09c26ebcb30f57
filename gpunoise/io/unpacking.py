"""Compressed chunks that are far larger than the windows read are unpacked once.

A file with a chunk for each whole band would otherwise be decoded in full for every tile, and the
time would grow with the square of its size.
"""

import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

from gpunoise.backend.arrays import HostArray
from gpunoise.io.lazy import (
    Buffers,
    LazyArray,
    Window,
    block_bytes,
    blocks,
    split_key,
    window_shape,
)
from gpunoise.io.raw import RawArray

_PATIENCE = 2
"""Unpacking costs about one reading of everything, so it is due once twice that was wasted."""
_LEAST_ELEMENTS = 1 << 22


class Unpacking(LazyArray):
    """`source`, read from a temporary raw copy once that pays, if the disk has room to spare."""

    def __init__(self, source: LazyArray) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self._current, self._wasted, self._once = source, 0, threading.Lock()
        self._due = max(_PATIENCE * source.decoded(split_key(..., self.shape)[0]), _LEAST_ELEMENTS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Unpacking, (self.source,)  # the copy is this process's own

    @property
    def buffers(self) -> Buffers:
        source = self.source.buffers
        return source.plus((2 + source.copies) * block_bytes(self.source))

    def read(self, window: Window) -> HostArray:
        rows, cols, bands = window_shape(window)
        if self._wasted > self._due and self._once.acquire(blocking=False):
            self._unpack()
        self._wasted += self.source.decoded(window) - rows * cols * bands
        return self._current.read(window)

    def _unpack(self) -> None:
        if shutil.disk_usage(tempfile.gettempdir()).free < 4 * self.nbytes:
            return
        folder = tempfile.mkdtemp(prefix="gpunoise-")
        remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        chunks = self.source.chunk_shape or self.shape
        order = (2, 0, 1) if chunks[2] < self.shape[2] else (0, 1, 2)
        try:
            copy = RawArray(Path(folder, "values"), self.shape, self.dtype, order).allocate()
            for rows, cols, bands in blocks(self.shape, self.dtype.itemsize, chunks):
                copy.write((rows, cols, bands), self.source.read((rows, cols, bands)))
        except OSError:
            remove()  # the slow way still works
        else:
            self._current = copy


def unpacking(array: Any) -> Any:
    """`array`, able to unpack itself if it is compressed."""
    return Unpacking(array) if isinstance(array, LazyArray) and array.chunk_shape else array
