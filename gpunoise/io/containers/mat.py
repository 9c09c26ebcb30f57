"""MATLAB's files: version 5, and version 7.3, which is HDF5, through h5py."""

import contextlib
import functools
import io
import math
import re
import struct
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, matlab, savemat

from gpunoise.backend.memory import require_memory
from gpunoise.io.axes import Axes
from gpunoise.io.containers import mat5, notes, reader
from gpunoise.io.containers.mat5 import HEADER_BYTES
from gpunoise.io.containers.tree import Block, Tree, Variable
from gpunoise.io.containers.writer import ContainerWriter
from gpunoise.io.scene import Scene
from gpunoise.io.writer import NUMBERS

_SUBSYSTEM_AT = 116
_PREAMBLE_73 = struct.pack(
    "116s8x4s384x", b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116), b"\0\2IM"
)
_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}
_TYPES = {kind: name for name, kind in _CLASSES.items()} | {name: name for name in NUMBERS}
_MOST_FOR_NEW_5 = 256 << 20
"""Version 5 is written from memory, so a larger scene becomes version 7.3."""
_MOST_FOR_5 = 2**31 - 4096


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with contextlib.ExitStack() as stack:
        if (version := matlab.matfile_version(path)[0]) < 2:
            tree = mat5.tree_of(path) if version else _tree_of_4(path)
        else:
            from gpunoise.io.containers import hdf5

            tree = stack.enter_context(hdf5.open_tree(path))
            own = {n: _of_73(v) for n, v in tree.variables.items() if not n.startswith("#")}
            groups = {name: attrs for name, attrs in tree.groups.items() if name[:1] != "#"}
            tree = replace(tree, variables=own, groups=groups)
        yield notes.unpacked(
            replace(tree, variables={n: _flat(v) for n, v in tree.variables.items()})
        )


def _flat(variable: Variable) -> Variable:
    """A row or a column as a vector, and one number as a scalar."""
    if len(variable.shape) == 2 and 1 in variable.shape:
        return variable.reshaped(tuple(size for size in variable.shape if size != 1))
    return variable


def _tree_of_4(path: Path) -> Tree:
    """Version 4 has only matrices, as they lie in memory."""
    require_memory(np, 2 * path.stat().st_size, mat5.REMEDY)
    return Tree({name: Variable.of_array(values) for name, values in loadmat(path).items()})


def _of_73(variable: Variable) -> Variable:
    attrs, turned = variable.native.attrs, variable.transposed()
    kind = np.bytes_(attrs.get("MATLAB_class", b"double")).decode()
    if kind == "char" and "MATLAB_empty" not in attrs and len(turned.shape) == 2:
        rows = [
            row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in turned.whole()
        ]
        text = Variable.of_array([row.rstrip() for row in rows] if len(rows) > 1 else rows[0])
        return replace(text, native=variable.native)
    sparse = "MATLAB_sparse" in variable.native.parent.attrs
    usable = kind in _TYPES and "MATLAB_empty" not in attrs and not sparse
    return replace(turned, portable=variable.portable and usable)


def _read_block_73(path: Path, name: str, block: Block) -> Any:
    from gpunoise.io.containers import hdf5

    return hdf5.read_block(path, name, block[::-1]).T


def _values(path: Path, name: str, cube: Variable, axes: Axes) -> Any:
    if isinstance(cube.native, mat5.Matrix):
        return mat5.values_of(cube.native, cube.shape, axes)
    if cube.native is None or len(cube.native.shape) != len(cube.shape):
        return axes.to_scene(cube.whole())
    return reader.ContainerArray(_read_block_73, path, name, cube, axes)


read = functools.partial(reader.read_scene, "MAT", open_tree, _values)
list_cubes = functools.partial(reader.list_cubes, open_tree)


class MatWriter(ContainerWriter):
    format, bands_first = "MAT", False

    def __init__(self, path: Path, scene: Scene) -> None:
        super().__init__(path, scene)
        self._choose_version()
        # The last axis is MATLAB's slowest.
        self.gathering_order = (2, 0, 1) if self.axes.order[-1] == 2 else (0, 1, 2)

    def join(self, others: Sequence[Scene]) -> None:
        super().join(others)
        self._choose_version()

    def _choose_version(self) -> None:
        self.size = sum(math.prod(scene.shape) * scene.dtype.itemsize for scene in self.scenes)
        most = _MOST_FOR_NEW_5
        if self.source and self.source.format == self.format:
            most = _MOST_FOR_5 if matlab.matfile_version(self.source.files[0])[0] < 2 else 0
        self.is_73 = self.size > most
        if self.is_73:
            from gpunoise.io.containers import hdf5

            self.save_hdf5 = hdf5.save

    def finishing_bytes(self) -> int:
        """Version 5 is put together in memory, as values, as bytes and compressed."""
        held = self.size + self.other_bytes
        if self.source and self.source.format == self.format:
            held += (
                self.source.layout.other_bytes
                + math.prod(self.source.shape) * self.source.dtype.itemsize
            )
        return super().finishing_bytes() + 3 * held * (not self.is_73)

    def save(self, tree: Tree, path: Path) -> None:
        from_5 = isinstance(tree.native, Path)
        if from_5 and not self.is_73 and _is_native_5(tree.native):
            return _rewrite_5(notes.packed(tree), tree.native, path)
        if tree.native is None or from_5:
            tree = replace(tree, variables=_with_legal_names(tree.variables)).for_another_format()
        variables = notes.packed(tree)
        if not self.is_73:
            with path.open("wb") as stream:
                return savemat(stream, _as_structures(variables), long_field_names=True)
        stored = {name: _for_73(variable) for name, variable in variables.items()}
        parents = Tree(stored).for_another_format().groups if tree.native is None else {}
        groups: Any = {name: {"MATLAB_class": np.bytes_("struct")} for name in parents if name}
        self.save_hdf5(Tree(stored, {"": {}} | groups, tree.native), path, _PREAMBLE_73)


def _with_legal_names(variables: dict[str, Variable]) -> dict[str, Variable]:
    renamed: dict[str, Variable] = {}
    for name, variable in variables.items():
        parts = (re.sub(r"\W", "_", part, flags=re.ASCII) for part in name.split("/"))
        legal = "/".join(re.sub("^(?![A-Za-z])", "v", part)[:60] for part in parts)
        while legal in renamed:
            legal += "_"
        renamed[legal] = variable
    return renamed


def _as_structures(variables: dict[str, Variable]) -> dict[str, Any]:
    """A group becomes a structure."""
    root: dict[str, Any] = {}
    for name, variable in variables.items():
        *groups, last = name.split("/")
        holder = functools.reduce(lambda outer, key: outer.setdefault(key, {}), groups, root)
        holder[last] = _for_5(variable)
    return root


def _is_native_5(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(HEADER_BYTES)[-2:] == (b"IM" if sys.byteorder == "little" else b"MI")


def _for_5(variable: Variable) -> Any:
    values = variable.whole()
    was_column = isinstance(variable.native, mat5.Matrix) and variable.native.dims[1:] == (1,)
    return values[:, None] if was_column and values.ndim == 1 else values


def _slot(arrays: dict[str, Any], name: str) -> tuple[Any, str]:
    """What holds the array or field `name` among SciPy's `arrays`, and its key there."""
    *outer, key = name.split("/")
    return functools.reduce(lambda holder, field: holder[field].flat[0], outer, arrays), key


def _structure(path: Path, top: str, variables: dict[str, Variable]) -> Any:
    """SciPy restores the classes of narrowly stored fields only by dropping imaginary parts."""
    names = [n for n, v in variables.items() if n.startswith(f"{top}/") and v.dtype.kind == "c"]
    with warnings.catch_warnings():
        if names:
            warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        classed = loadmat(path, variable_names=[top], mat_dtype=True)
    stored = loadmat(path, variable_names=[top]) if names else {}
    for name in names:
        holder, key = _slot(classed, name)
        holder[key] = _slot(stored, name)[0][key]
    return classed[top]


def _rewrite_5(variables: dict[str, Variable], source: Path, path: Path) -> None:
    """What has not changed is copied byte for byte, so objects and function handles survive."""
    changed: dict[str, Any] = {}
    for name, variable in variables.items():
        if variable.changed:
            top, *fields = name.split("/")
            if fields and top not in changed:
                changed[top] = _structure(source, top, variables)
            holder, key = _slot(changed, name)
            holder[key] = _for_5(variable)
    with source.open("rb") as stream:
        parts = {name: part.getbuffer() for name, part in matlab.varmats_from_mat(stream)}
    header = next(iter(parts.values()))[:HEADER_BYTES]
    compressed = any(part[HEADER_BYTES] == 15 for part in parts.values())  # miCOMPRESSED
    for name, value in changed.items():
        savemat(
            part := io.BytesIO(), {name: value}, do_compression=compressed, long_field_names=True
        )
        parts[name] = part.getbuffer()
    with path.open("wb") as target:
        target.write(header)
        for name, content in sorted(parts.items(), key=lambda item: item[0] == ""):
            start = target.tell()
            target.write(content[HEADER_BYTES:])
            if name == "":  # the data of objects, which the header points to
                target.seek(_SUBSYSTEM_AT)
                target.write(start.to_bytes(8, sys.byteorder))


def _for_73(variable: Variable) -> Variable:
    """The dataset that MATLAB expects: transposed, with two axes at least, and with its class."""
    old = variable.native
    if old is not None and not variable.changed:
        return replace(variable, attrs={}, read=old.__getitem__, shape=old.shape or ())
    attrs: dict[str, Any] = {}
    if variable.is_text:
        rows = [text.encode("utf-16-le") for text in variable.whole().ravel()]
        codes = np.full((len(rows), max(2, *map(len, rows)) // 2), ord(" "), np.uint16)
        for codes_of_row, row in zip(codes, rows, strict=True):
            codes_of_row[: len(row) // 2] = np.frombuffer(row, "<u2")
        variable, kind = replace(Variable.of_array(codes), native=old, changed=True), "char"
        attrs["MATLAB_int_decode"] = np.int32(2)
    else:
        kind = _CLASSES.get(variable.dtype.name.replace("float16", "float32"), variable.dtype.name)
        variable = replace(variable, dtype=np.dtype("u1" if kind == "logical" else _TYPES[kind]))
    if len(variable.shape) < 2:
        length = math.prod(variable.shape)
        was_column = old is not None and old.shape[0] == 1
        variable = variable.reshaped((length, 1) if was_column else (1, length))
    if variable.portable:
        attrs["MATLAB_class"] = np.bytes_(kind)
    return replace(variable.transposed(), attrs=attrs, dims=(None,) * len(variable.shape))


WRITER = MatWriter
