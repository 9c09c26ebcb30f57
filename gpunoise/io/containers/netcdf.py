"""NetCDF, through netCDF4."""

import contextlib
import re
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.io.containers import reader
from gpunoise.io.containers.conventions import FILL, default_fill
from gpunoise.io.containers.tree import Block, Tree, Variable, base_name, typed
from gpunoise.io.containers.writer import ContainerWriter
from gpunoise.io.libraries import require

netCDF4 = require("netCDF4", "NetCDF files")

_CLASSIC_TYPES = ("int8", "int16", "int32", "float32", "float64")
_lock = threading.RLock()  # the C library is not safe across threads


@contextlib.contextmanager
def _opened(path: Path, mode: str = "r", **options: Any) -> Iterator[Any]:
    with _lock, netCDF4.Dataset(path.absolute(), mode, **options) as file:
        yield file


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with _opened(path) as file:
        if file.data_model in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"):
            from scipy.io import netcdf_file

            # The C library would give zeros for what a cut file lacks. SciPy's reader objects.
            netcdf_file(path).close()
        tree = Tree({}, {}, file)
        for group in _groups(file):
            prefix = group.path.strip("/")
            tree.groups[prefix] = group.__dict__
            for name, variable in group.variables.items():
                tree.variables[f"{prefix}/{name}".lstrip("/")] = _variable(variable)
        yield tree


def _groups(group: Any) -> list[Any]:
    return [group, *(inner for child in group.groups.values() for inner in _groups(child))]


def _variable(variable: Any) -> Variable:
    attrs, text = variable.__dict__, variable.dtype is str
    dtype = np.dtype(object if text else variable.dtype)
    if str(attrs.get("_Unsigned")).lower() == "true" and dtype.kind == "i":
        dtype = np.dtype(f"u{dtype.itemsize}")
    portable = text or (dtype.kind in "iuf" and not isinstance(variable.datatype, netCDF4.VLType))
    read = partial(_stored, variable, dtype)
    dims, packed = variable.dimensions, tuple(variable.chunking()) if _is_packed(variable) else None
    return Variable(
        variable.shape,
        dtype,
        read,
        dims,
        attrs,
        variable,
        portable=portable,
        packed=packed,
        default_fill=_default_fill(variable, dtype) if portable else None,
    )


def _default_fill(variable: Any, dtype: np.dtype[Any]) -> float | None:
    stored = np.dtype(object if variable.dtype is str else variable.dtype)
    if FILL in variable.ncattrs() or (fill := default_fill(stored)) is None:
        return None
    # An unsigned type's fill is also where a detector saturates, so it counts only if it is in use.
    if stored.kind == "u" and variable.get_fill_value() is None:
        return None
    return np.array(fill, stored).astype(dtype).item()


def _is_packed(variable: Any) -> bool:
    filters = variable.filters() or {}
    return any(filters.get(method) for method in ("zlib", "szip", "zstd", "bzip2", "blosc"))


def _as_stored(variable: Any) -> Any:
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return variable


def _stored(variable: Any, dtype: np.dtype[Any], block: Block) -> Any:
    values = _as_stored(variable)[block or ...]
    return values.astype(dtype, copy=False) if "_Unsigned" in variable.ncattrs() else values


def read_block(path: Path, name: str, block: Block) -> Any:
    with _opened(path) as file:
        return _variable(file[name]).read(block)


read = partial(reader.read_scene, "NetCDF", open_tree, partial(reader.ContainerArray, read_block))
list_cubes = partial(reader.list_cubes, open_tree)


class NetcdfWriter(ContainerWriter):
    format = "NetCDF"

    def save(self, tree: Tree, path: Path) -> None:
        model = "NETCDF4"
        if tree.native is not None and all(
            _datatype(variable).name in _CLASSIC_TYPES
            for variable in tree.variables.values()
            if variable.changed and variable.is_numeric
        ):
            model = tree.native.data_model
        with _opened(path, "w", format=model) as file:
            for name, attrs in tree.groups.items():
                _set_attrs(file.createGroup(_legal(name)) if name else file, attrs)
            types = {} if tree.native is None else _copy_definitions(tree, file)
            for name, variable in tree.variables.items():
                _write(file, name, variable, types)


def _copy_definitions(tree: Tree, file: Any) -> dict[str, Any]:
    """Make the source's dimensions, at their new sizes, and its own types, which are returned."""
    sizes = {
        (dim.group().path, dim.name): size
        for variable in tree.variables.values()
        for dim, size in zip(variable.native.get_dims(), variable.shape, strict=True)
    }
    types = {}
    for old in _groups(tree.native):
        new = file if old.path == "/" else file[old.path]
        for name, dim in old.dimensions.items():
            size = sizes.get((old.path, name), len(dim))
            new.createDimension(name, None if dim.isunlimited() else size)
        for name, kind in old.cmptypes.items():
            types[name] = new.createCompoundType(kind.dtype, name)
        for name, kind in old.vltypes.items():
            types[name] = new.createVLType(kind.dtype, name)
        for name, kind in old.enumtypes.items():
            types[name] = new.createEnumType(kind.dtype, name, kind.enum_dict)
    return types


def _datatype(variable: Variable) -> np.dtype[Any]:
    """NetCDF has no booleans or half floats, and its classic kind marks unsigned integers."""
    dtype = variable.dtype.newbyteorder("=")
    if dtype.kind == "u" and "_Unsigned" in variable.attrs:
        return np.dtype(f"i{dtype.itemsize}")
    return np.dtype({"bool": "int8", "float16": "float32"}.get(dtype.name, dtype))


def _write(file: Any, name: str, variable: Variable, types: dict[str, Any]) -> None:
    old, options = variable.native, dict[str, Any]()
    datatype: Any = str if variable.is_text else _datatype(variable)
    if old is None:
        dims = tuple(map(partial(_dimension, file), variable.dims, variable.shape))
    else:
        dims = old.dimensions
        if not isinstance(old.datatype, np.dtype):
            datatype = types.get(old.datatype.name, datatype)
        if isinstance(old.chunking(), list):
            options = {"chunksizes": variable.fitted(old.chunking())}
        if _is_packed(old):
            filters = old.filters()
            level = min(max(filters["complevel"], 1), 9)
            options |= {"compression": "zlib", "complevel": level, "shuffle": filters["shuffle"]}
    attrs = dict(variable.attrs)
    fill = attrs.pop(FILL, None)
    if fill is not None and variable.is_numeric:
        fill = np.ravel(fill).astype(_datatype(variable))[0]
    # Filling costs a pass over the values, but it is what makes an unsigned default fill count.
    filled = old is not None and variable.dtype.kind == "u" and _default_fill(old, variable.dtype)
    (file.set_fill_on if filled else file.set_fill_off)()
    new = file.createVariable(_legal(name), datatype, dims, fill_value=fill, **options)
    _set_attrs(new, attrs)
    if variable.is_text and not variable.shape:
        new[...] = str(variable.whole())
    else:
        variable.copy_to(_as_stored(new), options.get("chunksizes"))


def _dimension(file: Any, name: str | None, size: int) -> str:
    name = base_name(_legal(name or f"dim_{size}"))
    if name in file.dimensions and len(file.dimensions[name]) != size:
        name = f"{name}_{size}"
    if name not in file.dimensions:
        file.createDimension(name, size)
    return name


def _set_attrs(node: Any, attrs: Mapping[str, Any]) -> None:
    for key, value in attrs.items():
        value = typed(value)
        flat = value.ravel() if isinstance(value, np.ndarray) else value
        node.setncattr(_legal(key.replace("/", "_")), flat)


def _legal(name: str) -> str:
    return re.sub(r"[\x00-\x1f]|(?<![^/])\W|\s$", "_", name) or "_"


WRITER = NetcdfWriter
