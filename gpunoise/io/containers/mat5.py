"""The arrays of a MAT v5 file, found without loading them.

SciPy lists only the top level, and loads a structure whole to show its fields. The layout is that
of MathWorks' "MAT-File Format": every element is a tag, with a type and a length, and its bytes.
"""

import functools
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.backend.memory import require_memory
from gpunoise.io.axes import Axes
from gpunoise.io.containers.tree import Tree, Variable
from gpunoise.io.lazy import STRIP_BYTES, LazyArray, LoadedWhole
from gpunoise.io.libraries import reading
from gpunoise.io.raw import RawArray

HEADER_BYTES = 128
REMEDY = "Save it from MATLAB with -v7.3, which is read in parts."

_COMPRESSED, _STRUCTURE, _OBJECT, _CHARACTERS, _OPAQUE = 15, 2, 3, 4, 17
_COMPLEX, _LOGICAL = 0x800, 0x200
_STORED = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
_CLASSES = dict(zip(range(6, 16), "dfbBhHiIqQ", strict=True))
_UTF8, _CODE_UNITS = 16, {17: "H", 18: "I"}
_PIECE_BYTES = 1 << 20
_KEPT_BYTES = 1 << 16
"""Smaller arrays are kept as they pass, so that nothing is inflated again to reach them."""


class _Element:
    """Reads forward through one top-level element, and inflates it if it is compressed."""

    def __init__(self, file: IO[bytes], start: int, order: str) -> None:
        file.seek(start)
        kind, size = struct.unpack(f"{order}II", file.read(8))
        self.file, self.start, self.end, self.order = file, start, start + 8 + size, order
        self.inflater = zlib.decompressobj() if kind == _COMPRESSED else None
        self.position = 0
        if self.inflater is None:
            file.seek(start)

    def pieces(self, count: int) -> Iterator[bytes]:
        while count:
            wanted = min(count, _PIECE_BYTES)
            if self.inflater is None:
                source = piece = self.file.read(wanted)
            else:
                source = self.inflater.unconsumed_tail or self.file.read(_PIECE_BYTES >> 4)
                piece = self.inflater.decompress(source, wanted)
            if not piece and (not source or (self.inflater and self.inflater.eof)):
                raise ValueError("an array ends early")
            self.position, count = self.position + len(piece), count - len(piece)
            yield piece

    def read(self, count: int) -> bytes:
        return b"".join(self.pieces(count))

    def skip_to(self, position: int) -> None:
        if self.inflater is None:
            self.position = self.file.seek(self.start + position) - self.start
        for _ in self.pieces(max(position - self.position, 0)):
            pass

    def check_sum(self) -> None:
        """Inflate the rest, since zlib finds damage only by the checksum at the end."""
        while self.inflater is not None and not self.inflater.eof:
            if not (source := self.inflater.unconsumed_tail or self.file.read(_PIECE_BYTES >> 4)):
                break  # some versions of MATLAB leave the stream open
            self.inflater.decompress(source, _PIECE_BYTES)

    def tag(self) -> tuple[int, int]:
        """The next type and length. Up to four bytes of data share the tag's eight."""
        self.skip_to(-(-self.position // 8) * 8)
        (word,) = struct.unpack(f"{self.order}I", self.read(4))
        if word >> 16:
            return word & 0xFFFF, word >> 16
        return word, struct.unpack(f"{self.order}I", self.read(4))[0]

    def small(self, dtype: str) -> HostArray:
        """The next element, which is part of a header."""
        if (size := self.tag()[1]) > STRIP_BYTES:
            raise ValueError(f"a header claims {size:,} bytes")
        return np.frombuffer(self.read(size), self.order + dtype)


@dataclass(frozen=True)
class Matrix:
    """Where the values of a real array lie, in Fortran's order."""

    path: Path
    order: str
    start: int
    """Of its top-level element, in the file."""
    position: int
    """Within that element, once inflated."""
    compressed: bool
    dims: tuple[int, ...]
    stored: np.dtype[Any]
    """MATLAB stores doubles in a narrower type where they fit."""
    dtype: np.dtype[Any]
    kept: bytes | None

    def load(self) -> HostArray:
        if self.kept is not None:
            return (
                np.frombuffer(self.kept, self.stored)
                .astype(self.dtype)
                .reshape(self.dims, order="F")
            )
        require_memory(np, math.prod(self.dims) * self.dtype.itemsize, REMEDY)
        values = np.empty(math.prod(self.dims), self.dtype)
        with reading(self.path), self.path.open("rb") as file:
            element = _Element(file, self.start, self.order)
            element.skip_to(self.position)
            step = _PIECE_BYTES // self.stored.itemsize
            for part in (values[at : at + step] for at in range(0, len(values), step)):
                part[:] = np.frombuffer(element.read(len(part) * self.stored.itemsize), self.stored)
            element.check_sum()
        return values.reshape(self.dims, order="F")


def tree_of(path: Path) -> Tree:
    """A field of a structure is named as in "hsi/Data"."""
    variables, size = dict[str, Variable](), path.stat().st_size
    with path.open("rb") as file:
        order, start = "<" if file.read(HEADER_BYTES)[-2:] == b"IM" else ">", HEADER_BYTES
        while start < size:
            element = _Element(file, start, order)
            if (start := element.end) > size:
                raise ValueError(f"it holds {size:,} bytes, but describes {start:,}")
            variables.update(_arrays(element, path.absolute(), element.tag()[1], None))
            if start - element.start <= _KEPT_BYTES:
                element.check_sum()
    return Tree(variables, native=path)


def _arrays(
    element: _Element, path: Path, size: int, name: str | None
) -> Iterator[tuple[str, Variable]]:
    """From a matrix of `size` bytes whose tag was just read. Only a field is given its `name`."""
    other = Variable.of_array(None)
    if not size:  # an empty field
        yield name or "", Variable.of_array(np.empty((0, 0)))
        return
    flags = int(element.small("u4")[0])
    kind = flags & 0xFF
    dims = () if kind == _OPAQUE else tuple(element.small("i4").tolist())
    own = element.small("u1").tobytes().decode("latin-1")
    if not (name := name or own):  # the data of objects
        return
    if kind in (_STRUCTURE, _OBJECT) and math.prod(dims) == 1:
        if kind == _OBJECT:
            element.small("u1")  # the name of its class
        length = int(element.small("i4")[0])
        end = 0
        for field in np.frombuffer(element.small("u1"), f"S{max(length, 1)}"):
            element.skip_to(max(end, element.position))
            size = element.tag()[1]
            end, key = element.position + size, field.partition(b"\0")[0].decode("latin-1")
            yield from _arrays(element, path, size, f"{name}/{key}")
    elif kind == _CHARACTERS:
        yield name, _text(element, dims)
    elif kind in _CLASSES and not flags & _COMPLEX:
        yield (
            name,
            _numbers(element, path, dims, np.dtype(bool if flags & _LOGICAL else _CLASSES[kind])),
        )
    elif kind in _CLASSES:
        yield (
            name,
            Variable(dims, np.dtype(complex), other.read, (None,) * len(dims), portable=False),
        )
    else:
        yield name, other


def _numbers(
    element: _Element, path: Path, dims: tuple[int, ...], dtype: np.dtype[Any]
) -> Variable:
    kind, size = element.tag()
    stored, position = np.dtype(element.order + _STORED[kind]), element.position
    if size != math.prod(dims) * stored.itemsize:
        raise ValueError(f"an array of shape {dims} has {size:,} bytes")
    kept = element.read(size) if size <= _KEPT_BYTES else None
    compressed = element.inflater is not None
    matrix = Matrix(
        path, element.order, element.start, position, compressed, dims, stored, dtype, kept
    )
    load = functools.cache(matrix.load)
    return Variable(
        dims, dtype, lambda block: load()[block], (None,) * len(dims), {}, matrix, loads_whole=True
    )


def _text(element: _Element, dims: tuple[int, ...]) -> Variable:
    """A string for each row."""
    kind, size = element.tag()
    stored = element.read(size)
    if kind == _UTF8:
        codes = np.array([*map(ord, stored.decode(errors="replace"))], np.uint32)
    else:
        codes = np.frombuffer(stored, element.order + (_CODE_UNITS | _STORED)[kind])
    if len(dims) != 2 or codes.size != math.prod(dims):
        return Variable.of_array(None)
    rows = ["".join(map(chr, row)).rstrip() for row in codes.reshape(dims, order="F").tolist()]
    return Variable.of_array(rows if len(rows) > 1 else "".join(rows))


def values_of(matrix: Matrix, shape: tuple[int, ...], axes: Axes) -> LazyArray:
    """As (rows, cols, bands). `shape` is its own, but for axes of length 1."""
    if not matrix.compressed and matrix.stored.newbyteorder("=") == matrix.dtype:
        order, offset = Axes(axes.roles[::-1]).order, matrix.start + matrix.position
        return RawArray(matrix.path, axes.scene_shape(shape), matrix.stored, order, offset)
    load = functools.partial(_load_scene, matrix, shape, axes)
    return LoadedWhole(load, axes.scene_shape(shape), matrix.dtype, 4 * _PIECE_BYTES, REMEDY)


def _load_scene(matrix: Matrix, shape: tuple[int, ...], axes: Axes) -> HostArray:
    return axes.to_scene(matrix.load().reshape(shape))
