"""Uncompressed values in a file, in any axis order. Nothing is mapped, so nothing stays behind."""

import io
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.backend.threads import thread_count
from gpunoise.io.lazy import (
    Buffers,
    LazyArray,
    Window,
    as_range,
    as_slice,
    copy_in_blocks,
    for_strips,
    reordered,
    window_shape,
)

_WORTH_A_SEEK = 8 << 10
"""A shorter gap is passed faster by reading it than by another call to the system."""
_RUN_BYTES = 1 << 20
_TURNED_BYTES = 4 << 20

_writing = threading.Lock()


class RawArray(LazyArray):
    """`order` gives the axes of (rows, cols, bands) as they are stored, slowest first."""

    def __init__(
        self,
        path: Path,
        shape: tuple[int, int, int],
        stored: np.dtype[Any],
        order: tuple[int, ...] = (0, 1, 2),
        offset: int = 0,
    ) -> None:
        self.path, self.shape, self.stored = path.absolute(), shape, stored
        self.order, self.offset, self.dtype = order, offset, stored.newbyteorder("=")
        self.contiguous = True
        """Whether windows are put in C order. A reader that turns them back has no use for it."""

    @property
    def buffers(self) -> Buffers:
        row = self.nbytes // self.shape[0]
        # The strips that are being turned are never more than the window.
        return Buffers(thread_count() * min(max(_RUN_BYTES, row), self.nbytes), 1)

    def allocate(self) -> "RawArray":
        """Make the file, with its full length."""
        with self.path.open("ab") as stream:
            stream.truncate(self.offset + self.nbytes)
        return self

    def read(self, window: Window) -> HostArray:
        if not self.contiguous or (self.order == (0, 1, 2) and self.stored.isnative):
            return self._as_stored(window)
        values, rows = np.empty(window_shape(window), self.dtype), as_range(window[0])

        def turn(strip: slice) -> None:
            copy_in_blocks(values[strip], self._as_stored((as_slice(rows[strip]), *window[1:])))

        for_strips(turn, values, _TURNED_BYTES)
        return values

    def _as_stored(self, window: Window) -> HostArray:
        """(rows, cols, bands), as a view of an array in the file's order."""
        block = np.empty([window_shape(window)[axis] for axis in self.order], self.stored)
        with self.path.open("rb", buffering=0) as stream:
            for position, part, run, within in self._runs(window, block):
                self._fill(stream, position, run)
                if run is not part:
                    part[...] = run[within]
        return block.transpose(np.argsort(self.order))

    def write(self, window: Window, values: HostArray) -> None:
        block = reordered(values, self.order, self.stored)
        with _writing, self.path.open("r+b", buffering=0) as stream:
            for position, part, run, within in self._runs(window, block):
                if run is not part:
                    self._fill(stream, position, run)
                    run[within] = part
                stream.seek(position)
                left = _bytes_of(run)
                while left:
                    left = left[stream.write(left) :]

    def _runs(self, window: Window, block: HostArray) -> Iterator[tuple[int, Any, Any, Any]]:
        """For each stretch of the file to transfer: its position, the part of `block` in it, an
        array for all of it, and where the part lies in that array."""
        planes, lines, items = (as_range(window[axis]) for axis in self.order)
        _, height, width = (self.shape[axis] for axis in self.order)
        size, span = self.stored.itemsize, items[-1] + 1 - items[0]
        joined = (lines.step * width - span) * size < _WORTH_A_SEEK
        count = min(max(1, _RUN_BYTES // (lines.step * width * size)), len(lines)) if joined else 1
        start, length = (0, width) if joined else (items[0], span)
        within = np.s_[:: lines.step, items[0] - start : items[-1] + 1 - start : items.step]
        spare = np.empty(((count - 1) * lines.step + 1, length), self.stored)
        for plane, values in zip(planes, block, strict=True):
            for first in range(0, len(lines), count):
                part = values[first : first + count]
                run = spare[: (len(part) - 1) * lines.step + 1]
                position = self.offset + ((plane * height + lines[first]) * width + start) * size
                yield position, part, part if run.shape == part.shape else run, within

    def _fill(self, stream: io.FileIO, position: int, run: HostArray) -> None:
        stream.seek(position)
        left = _bytes_of(run)
        while left:
            if not (count := stream.readinto(left)):
                raise ValueError(f"{self.path} became shorter while in use. Copy it again.")
            left = left[count:]


def _bytes_of(array: HostArray) -> memoryview:
    return array.view(np.uint8).data.cast("B")


def check_length(array: RawArray, name: Path, described_by: str) -> RawArray:
    """`array`, if its file holds all of it."""
    needed, held = array.offset + array.nbytes, array.path.stat().st_size
    if held < needed:
        raise ValueError(
            f"{name} holds {held:,} bytes, but {described_by} describes {needed:,}. The file is "
            "cut short or the header is wrong: copy the complete file again."
        )
    return array
