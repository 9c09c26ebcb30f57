"""Arrays of (rows, cols, bands) that are read a window at a time."""

import itertools
import math
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.backend.memory import require_memory
from gpunoise.backend.threads import map_ranges

Window = tuple[slice, slice, slice]
"""Each slice has a start, a stop and a positive step."""

STRIP_BYTES = 16 << 20
CACHE_BYTES = 1 << 18
_WORTH_A_THREAD = 2 << 20


class Buffers(NamedTuple):
    """The host memory, in bytes, that reading or writing a file takes beside the window itself."""

    fixed: int = 0
    """Chunks and caches, for each thread that is reading, or once while an output is finished."""
    copies: int = 0
    """How many further copies of a window are made on the way."""
    loaded: int = 0
    """A file that can only be read whole. It is held from the first window on."""

    def total(self, window_bytes: int) -> int:
        """For one thread, and windows of `window_bytes` in the stored type."""
        return self.fixed + self.copies * window_bytes + self.loaded

    def plus(self, fixed: int = 0, copies: int = 0) -> "Buffers":
        return Buffers(self.fixed + fixed, self.copies + copies, self.loaded)


NO_BUFFERS = Buffers()


def block_bytes(array: Any) -> int:
    """The most in one of the `blocks` of `array`."""
    chunk = array.chunk_bytes if isinstance(array, LazyArray) else 0
    return max(min(STRIP_BYTES, array.nbytes), chunk)


def buffers_of(array: Any) -> Buffers:
    """Nothing, for an array in memory."""
    return array.buffers if isinstance(array, LazyArray) else Buffers()


class LazyArray:
    """Takes integers, slices and a list of bands as NumPy does, and gives a new NumPy array."""

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    ndim = 3
    chunk_shape: tuple[int, ...] | None = None
    """Of the pieces that are compressed, and so can only be read whole."""

    def read(self, window: Window) -> HostArray:
        """The values of a window that is not empty."""
        raise NotImplementedError

    @property
    def buffers(self) -> Buffers:
        """An upper estimate for `read`."""
        return Buffers()

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape or (0,)) * self.dtype.itemsize

    def decoded(self, window: Window) -> int:
        """How many values it takes to read `window`."""
        count = 1
        for part, side, size in zip(window, self.chunk_shape or (1, 1, 1), self.shape, strict=True):
            lines = as_range(part)
            count *= min(min(len(lines), lines[-1] // side - lines[0] // side + 1) * side, size)
        return count

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy {' x '.join(map(str, self.shape))} {self.dtype}>"

    def __getitem__(self, key: Any) -> HostArray:
        window, within = split_key(key, self.shape)
        shape = window_shape(window)
        values = self.read(window) if all(shape) else np.empty(shape, self.dtype)
        return values[within]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        require_memory(np, self.nbytes, "Read a window of the scene instead.")
        return np.asarray(self[...], dtype)


class LoadedWhole(LazyArray):
    """The values of a file that cannot be read in parts. The first window loads and keeps them.

    `load()` gives (rows, cols, bands) and takes `scratch` bytes beside them. What cannot fit is
    refused with the `remedy`, at once and again before it is loaded.
    """

    def __init__(
        self,
        load: Callable[[], HostArray],
        shape: tuple[int, int, int],
        dtype: np.dtype[Any],
        scratch: int,
        remedy: str,
    ) -> None:
        self.load, self.shape, self.dtype = load, shape, dtype.newbyteorder("=")
        self.scratch, self.remedy = scratch, remedy
        self._values: HostArray | None = None
        self._lock = threading.Lock()
        require_memory(np, self.nbytes + scratch, remedy)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedWhole, (self.load, self.shape, self.dtype, self.scratch, self.remedy)

    @property
    def buffers(self) -> Buffers:
        return Buffers(self.scratch, 0, self.nbytes)

    def read(self, window: Window) -> HostArray:
        with self._lock:
            if self._values is None:
                require_memory(np, self.nbytes + self.scratch, self.remedy)
                self._values = self.load()
        values = np.empty(window_shape(window), self.dtype)
        copy_in_blocks(values, self._values[window])
        return values


class Selection(LazyArray):
    """A window and some bands of another array."""

    def __init__(self, source: Any, rows: range, cols: range, bands: tuple[int, ...]) -> None:
        self.source, self.rows, self.cols, self.bands = source, rows, cols, bands
        self.shape, self.dtype = (len(rows), len(cols), len(bands)), source.dtype
        self.chunk_shape = source.chunk_shape if isinstance(source, LazyArray) else None

    def _in_source(self, window: Window) -> Window:
        bands = self.bands[window[2]]
        span = slice(min(bands), max(bands) + 1, 1)
        return as_slice(self.rows[window[0]]), as_slice(self.cols[window[1]]), span

    @property
    def buffers(self) -> Buffers:
        source, block = buffers_of(self.source), block_bytes(self.source)
        return source.plus((2 + source.copies) * block, 1)

    def decoded(self, window: Window) -> int:
        return self.source.decoded(self._in_source(window))

    def read(self, window: Window) -> HostArray:
        (rows, cols, span), bands = self._in_source(window), np.array(self.bands[window[2]])
        if np.array_equal(bands, np.arange(span.start, span.stop)):
            return np.array(self.source[rows, cols, span], self.dtype, order="C")
        values = np.empty(window_shape(window), self.dtype)
        # In blocks, so that a few bands far apart never hold all those between them.
        spanned = (*values.shape[:2], span.stop - span.start)
        for down, across, deep in blocks(spanned, self.dtype.itemsize, self.chunk_shape):
            first, stop = span.start + deep.start, span.start + deep.stop
            if (inside := np.flatnonzero((bands >= first) & (bands < stop))).size:
                part = as_slice(as_range(rows)[down]), as_slice(as_range(cols)[across])
                block = np.asarray(self.source[(*part, slice(first, stop))])
                values[down, across, inside] = block[:, :, bands[inside] - first]
        return values


def as_slice(indices: range) -> slice:
    return slice(indices.start, indices[-1] + 1 if indices else indices.start, indices.step)


def as_range(part: slice) -> range:
    return range(part.start, part.stop, part.step)


def window_shape(window: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple(len(as_range(part)) for part in window)


def strips(shape: tuple[int, ...], itemsize: int, largest: int = STRIP_BYTES) -> Iterator[slice]:
    """Slices that cover the first axis, each of at most `largest` bytes or else of one line."""
    step = max(1, largest // max(1, math.prod(shape[1:]) * itemsize))
    return (slice(top, min(top + step, shape[0])) for top in range(0, shape[0], step))


def blocks(
    shape: tuple[int, ...], itemsize: int, chunks: Any = None
) -> Iterator[tuple[slice, ...]]:
    """Blocks of whole `chunks` that cover `shape` in C order, each small enough to hold."""
    if 0 in shape:
        return
    sides = list(chunks or [1] * len(shape))
    for axis in reversed(range(len(sides))):
        room = STRIP_BYTES // (math.prod(sides) * max(itemsize, 1))
        sides[axis] = min(shape[axis], sides[axis] * max(1, room))
    cuts = (
        [slice(start, min(start + side, size), 1) for start in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    )
    yield from itertools.product(*cuts)


def split_key(key: Any, shape: tuple[int, ...]) -> tuple[Window, tuple[Any, ...]]:
    """The window that an index touches, and the index that picks the result from that window."""
    parts = list(key) if isinstance(key, tuple) else [key]
    at = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    given = len(parts) - (at < len(parts))
    if given > 3:
        raise IndexError(f"A scene has 3 axes, but {given} were indexed.")
    parts[at : at + 1] = [slice(None)] * (3 - given)
    window: list[slice] = []
    within: list[Any] = []
    for part, size in zip(parts, shape, strict=True):
        if isinstance(part, slice):
            indices = range(size)[part]
            direction = 1 if indices.step > 0 else -1
            window.append(as_slice(indices[::direction]))
            within.append(slice(None, None, direction))
        elif np.ndim(part) == 0:
            if not -size <= operator.index(part) < size:
                raise IndexError(f"Index {part} is outside an axis of {size}.")
            window.append(slice(int(part) % size, int(part) % size + 1, 1))
            within.append(0)
        else:
            picked = np.arange(size)[part]
            first, last = (int(picked.min()), int(picked.max())) if picked.size else (0, -1)
            window.append(slice(first, last + 1, 1))
            within.append(picked - first)
    return (window[0], window[1], window[2]), tuple(within)


def reordered(values: HostArray, order: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """A contiguous `values.transpose(order)`."""
    turned = values.transpose(order)
    if turned.flags.c_contiguous:
        return turned.astype(dtype, copy=False)
    result = np.empty(turned.shape, dtype)
    copy_in_blocks(result.transpose(np.argsort(order)), values)
    return result


def copy_in_blocks(target: HostArray, values: HostArray) -> None:
    """`target[...] = values`, in blocks that stay in the cache however their axes lie."""
    bands = values.shape[2]
    # Lines far apart fall into the same few sets of the cache, so few are read at once.
    gathers = target.strides[2] == target.itemsize != values.strides[2]
    side = (32 if bands > 4 else 1) if gathers else bands

    def copy(rows: slice) -> None:
        for first in range(0, bands, side):
            target[rows, :, first : first + side] = values[rows, :, first : first + side]

    for_strips(copy, values, CACHE_BYTES)


def for_strips(work: Callable[[slice], None], array: HostArray, largest: int) -> None:
    """`work` on each strip of `array`'s rows, on all threads if there is enough of it."""
    parts = list(strips(array.shape, array.itemsize, largest))

    def run(first: int, stop: int) -> None:
        for part in parts[first:stop]:
            work(part)

    map_ranges(run, len(parts), _WORTH_A_THREAD // largest)
