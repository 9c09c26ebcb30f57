"""What all containers have in common: variables and groups, with attributes."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.lazy import blocks

Block = tuple[slice, ...]


@dataclass(frozen=True)
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Block], Any]
    """The stored values in a slice of each axis. Text comes as str."""
    dims: tuple[str | None, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    native: Any = None
    """The library's own object, from which a writer of the same format takes the rest."""
    changed: bool = False
    """Whether the values differ from those of `native`."""
    portable: bool = True
    """False for what only its own format can hold, such as a MATLAB cell."""
    packed: tuple[int, ...] | None = None
    """The shape of its chunks, if they are compressed."""

    @classmethod
    def of_array(cls, values: Any, dims: Any = None, **attrs: Any) -> "Variable":
        array = np.asarray(values)
        dims = (None,) * array.ndim if dims is None else tuple(dims)
        portable = array.dtype.kind in "biufU"
        return cls(array.shape, array.dtype, array.__getitem__, dims, attrs, portable=portable)

    @property
    def is_text(self) -> bool:
        return self.portable and self.dtype.kind in "UOT"

    @property
    def is_numeric(self) -> bool:
        return self.portable and self.dtype.kind in "biuf"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def whole(self) -> HostArray:
        values = np.asarray(self.read(tuple(slice(0, size, 1) for size in self.shape)))
        return np.array(values.tolist(), str).reshape(self.shape) if self.is_text else values

    def transposed(self) -> "Variable":
        def read(block: Block) -> Any:
            return np.asarray(self.read(block[::-1])).T

        packed = self.packed and self.packed[::-1]
        return replace(self, shape=self.shape[::-1], dims=self.dims[::-1], read=read, packed=packed)

    def reshaped(self, shape: tuple[int, ...]) -> "Variable":
        """With axes of length 1 added or dropped, for a variable that has at most one other."""
        dim = next((dim for dim, size in zip(self.dims, self.shape, strict=True) if size > 1), None)
        dims = tuple(dim if size > 1 else None for size in shape)
        return replace(
            self, shape=shape, dims=dims, read=lambda at: self.whole().reshape(shape)[at]
        )

    def taken(self, picks: Mapping[int, Any]) -> "Variable":
        """Only the indices `picks[axis]` along each of these axes."""
        indices = [np.asarray(picks.get(axis, range(size))) for axis, size in enumerate(self.shape)]

        def read(block: Block) -> Any:
            wanted = [index[part] for index, part in zip(indices, block, strict=True)]
            span = tuple(slice(int(index.min()), int(index.max()) + 1, 1) for index in wanted)
            return np.asarray(self.read(span))[np.ix_(*(index - index.min() for index in wanted))]

        return replace(self, shape=tuple(map(len, indices)), read=read, changed=True)

    def copy_to(self, target: Any, chunks: Any = None) -> None:
        for block in blocks(self.shape, self.dtype.itemsize, chunks):
            values = np.asarray(self.read(block))
            target[block] = values.astype(object) if self.is_text and values.ndim else values[()]

    def fitted(self, chunks: Any) -> tuple[int, ...] | None:
        """The `chunks` of the source, which may have been larger than this is."""
        if not chunks or 0 in self.shape:
            return None
        return tuple(min(side, size) for side, size in zip(chunks, self.shape, strict=True))


@dataclass(frozen=True)
class Tree:
    variables: dict[str, Variable]
    """By path, as in "geolocation/lat"."""
    groups: dict[str, Mapping[str, Any]] = field(default_factory=lambda: {"": {}})
    """The attributes of each, parents first. The root is ""."""
    native: Any = None
    """The open source, if the tree is to be saved in the format that it came from."""

    def for_another_format(self) -> "Tree":
        variables = {
            name or "cube": replace(variable, native=None)
            for name, variable in self.variables.items()
            if variable.portable
        }
        groups = dict(self.groups)
        for name in variables:
            parts = name.split("/")
            for depth in range(len(parts)):
                groups.setdefault("/".join(parts[:depth]), {})
        return Tree(variables, groups)


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def plain(value: Any) -> Any:
    """An attribute's value in the types of JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)


def typed(value: Any) -> Any:
    """An attribute's value as text, a list of texts or numbers, which HDF5 and NetCDF take."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iuf":
        return value
    value = plain(value)
    entries = value if isinstance(value, list) else [value]
    if entries and all(isinstance(entry, str) for entry in entries):
        return [text.replace("\0", "") for text in value] if value is entries else value.strip("\0")
    if entries and all(isinstance(entry, int | float) for entry in entries):
        return np.asarray(value) * 1
    return json.dumps(value)
