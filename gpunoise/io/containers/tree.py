"""What all containers have in common: variables and groups, with attributes."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.lazy import blocks
from gpunoise.io.metadata import spelled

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
    loads_whole: bool = False
    """Whether reading any of it takes all of it into memory."""
    default_fill: float | None = None
    """What NetCDF puts into its gaps, if it has no _FillValue."""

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

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.packed or (0,)) * self.dtype.itemsize

    def whole(self) -> HostArray:
        values = np.asarray(self.read(tuple(slice(0, size, 1) for size in self.shape)))
        return np.array(values.tolist(), str).reshape(self.shape) if self.is_text else values

    def text(self) -> str:
        """Of a variable with one string or number."""
        return spelled(self.whole())

    def with_value(self, value: str | int) -> "Variable":
        """For a variable with one string or number."""
        values = (
            np.full(self.shape, str(value))
            if self.is_text
            else np.full(self.shape, value, self.dtype)
        )
        return replace(self, read=values.__getitem__, changed=True)

    def unpacked(self, values: HostArray) -> HostArray:
        """Some of its `values`, with its scale_factor and add_offset applied."""
        if "scale_factor" not in self.attrs:
            return values
        return values * self.attrs["scale_factor"] + self.attrs.get("add_offset", 0)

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
    files: tuple[Path, ...] = ()
    """The other files that its variables draw on."""

    def scope(self, name: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """The variable `name` and then each group around it, with their attributes."""
        yield name, self.variables[name].attrs
        while name:
            name = name.rpartition("/")[0]
            yield name, self.groups.get(name, {})

    def attr_near(self, name: str, pattern: str) -> tuple[str, str, Any] | None:
        """The owner, key and value of the first attribute in `scope` whose key fits `pattern`."""
        for owner, attrs in self.scope(name):
            for key, value in attrs.items():
                if re.fullmatch(pattern, key, re.IGNORECASE):
                    return owner, key, value
        return None

    def variables_near(self, name: str, pattern: str) -> list[str]:
        """The variables whose own name fits `pattern`, those in the groups of `name` first."""
        found = [
            other
            for other, variable in self.variables.items()
            if variable.portable and re.fullmatch(pattern, base_name(other), re.IGNORECASE)
        ]
        groups = [f"{owner}/" for owner, _ in self.scope(name)]
        return sorted(found, key=lambda other: -sum(map(other.startswith, groups)))

    def values_near(self, name: str, pattern: str) -> HostArray | None:
        """As a vector, from the attribute or else the variable that is nearest to `name`."""
        if attr := self.attr_near(name, pattern):
            return np.ravel(attr[2])
        near = self.variables_near(name, pattern)
        return self.variables[near[0]].whole().ravel() if near else None

    def with_variables(self, variables: Mapping[str, Variable]) -> "Tree":
        return replace(self, variables={**self.variables, **variables})

    def with_attrs(self, owner: str, changes: Mapping[str, Any]) -> "Tree":
        """With other attributes on a variable or group. A value of None removes one."""
        variable = self.variables.get(owner)
        before = self.groups[owner] if variable is None else variable.attrs
        attrs = {**before, **changes}
        attrs = {key: attrs[key] for key in attrs if key not in changes or attrs[key] is not None}
        if variable is None:
            return replace(self, groups=self.groups | {owner: attrs})
        return self.with_variables({owner: replace(variable, attrs=attrs)})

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
