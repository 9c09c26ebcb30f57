"""HDF5, through h5py."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.io.backing import files_of_dataset, places_of
from gpunoise.io.containers import reader
from gpunoise.io.containers.conventions import FILL, default_fill
from gpunoise.io.containers.tree import Block, Tree, Variable, base_name, typed
from gpunoise.io.containers.writer import ContainerWriter
from gpunoise.io.libraries import require
from gpunoise.io.metadata import spelled
from gpunoise.io.writer import ALL_TYPES

h5py = require("h5py", "HDF5 and MAT v7.3 files")

_OF_SCALES = ("DIMENSION_LIST", "REFERENCE_LIST")
_INTERNAL = re.compile(
    r"CLASS|NAME|DIMENSION_(LIST|LABELS)|REFERENCE_LIST|_Netcdf4\w+|_NCProperties|_nc3_strict"
    r"|MATLAB_\w+|H5PATH"
)


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with h5py.File(path, "r") as file:
        tree = Tree({}, {"": _attrs(file)}, file)

        def visit(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset):
                tree.variables[name] = _variable(node)
            elif isinstance(node, h5py.Group):
                tree.groups[name] = _attrs(node)

        file.visititems(visit)
        yield replace(tree, files=tuple(_other_files(tree, path)))


def _other_files(tree: Tree, path: Path) -> Iterator[Path]:
    """Those of virtual datasets, external storage and external links."""
    for variable in tree.variables.values():
        if variable.native.is_virtual or variable.native.external:
            yield from files_of_dataset(variable.native)
    for link in _links(tree.native).values():
        if isinstance(link, h5py.ExternalLink):
            yield from places_of(link.filename, path)


def _links(file: Any) -> dict[str, Any]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    return links


def _attrs(node: Any) -> dict[str, Any]:
    return {
        key: node.attrs[key]
        for key in node.attrs
        if not _INTERNAL.fullmatch(key) and not _refers(node.attrs.get_id(key).get_type())
        if not isinstance(node.attrs[key], h5py.Empty)
    }


def _refers(kind: Any) -> bool:
    return bool(kind.detect_class(h5py.h5t.REFERENCE))


def _variable(dataset: Any) -> Variable:
    text = h5py.check_string_dtype(dataset.dtype) is not None
    values = dataset.asstr("utf-8", "replace") if text else dataset
    shape, dtype = dataset.shape or (), np.dtype(object) if text else dataset.dtype
    dims = _dims(dataset, shape)
    if dataset.is_scale and len(shape) == 1:
        dims = (dims[0] or base_name(dataset.name),)
    portable = (text or dtype.kind in "biuf") and dataset.shape is not None
    # NetCDF keeps a dataset without values for each dimension that has no coordinates.
    if dataset.is_scale and "not a netCDF variable" in str(dataset.attrs.get("NAME")):
        portable = False
    attrs, packed = _attrs(dataset), dataset.chunks if dataset.compression else None
    # A NetCDF file under another name has the default fill as HDF5's own fill value.
    fill = None if FILL in attrs else default_fill(dtype)
    fill = fill if fill is not None and dataset.fillvalue.item() == fill else None
    return Variable(
        shape,
        dtype,
        values.__getitem__,
        dims,
        attrs,
        dataset,
        portable=portable,
        packed=packed,
        default_fill=fill,
    )


def _dims(dataset: Any, shape: tuple[int, ...]) -> tuple[str | None, ...]:
    """Each axis's label, or else the name of a scale that has its length."""
    # HDF5's own reader of labels trusts the attribute to be a list of strings of varying length.
    labels = [spelled(label) for label in np.ravel(dataset.attrs.get("DIMENSION_LABELS", []))]
    labels = labels[0].split(",") if len(labels) == 1 < len(shape) else labels
    dims = []
    for axis, size in enumerate(shape):
        scales = dataset.dims[axis].values() if "DIMENSION_LIST" in dataset.attrs else []
        named = (base_name(scale.name) for scale in scales if _fits(scale, size))
        dims.append(
            (labels[axis].strip() if len(labels) == len(shape) else "") or next(named, None)
        )
    return tuple(dims)


def _fits(scale: Any, size: int) -> bool:
    """NetCDF leaves the scale of an unlimited dimension empty. Others give one step as a scale."""
    return scale.shape == (size,) or scale.maxshape == (None,)


def read_block(path: Path, name: str, block: Block) -> Any:
    with h5py.File(path, "r") as file:
        return file[name][block]


def save(tree: Tree, path: Path, preamble: bytes = b"") -> None:
    """`preamble` goes before the HDF5 data, where a source has none of its own."""
    source = tree.native
    if source is not None:
        with Path(source.filename).open("rb") as stream:
            preamble = stream.read(source.userblock_size)
    with h5py.File(path, "w", track_order=True, userblock_size=len(preamble)) as file:
        if source is None:
            _write_new(tree, file)
        else:
            _write_copy(tree, source, file)
            _write_new(Tree({n: v for n, v in tree.variables.items() if n not in source}), file)
    with path.open("r+b") as stream:
        stream.write(preamble)


def _write_new(tree: Tree, file: Any) -> None:
    for name, attrs in tree.groups.items():
        (file.require_group(name) if name else file).attrs.update(_typed(attrs))
    for name, variable in tree.variables.items():
        dataset = _create(file, name, variable)
        dataset.attrs.update(_typed(variable.attrs))
        for axis, dim in enumerate(variable.dims):
            if dim:
                dataset.dims[axis].label = dim


def _typed(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v if isinstance(v, np.bytes_) else typed(v) for k, v in attrs.items()}


def _create(file: Any, name: str, variable: Variable) -> Any:
    old, options = variable.native, {}
    dtype = h5py.string_dtype() if variable.is_text else variable.dtype
    if old is not None and old.chunks:
        # Not scaleoffset, nor a plugin's filter: they may be lossy.
        known = old.compression in ("gzip", "lzf")
        filtered = old.id.get_create_plist().get_nfilters() > old.shuffle + old.fletcher32
        options = {
            "chunks": variable.fitted(old.chunks),
            "compression": old.compression if known else "gzip" if filtered else None,
            "compression_opts": old.compression_opts if known else None,
            "shuffle": old.shuffle,
            "fletcher32": old.fletcher32,
        }
    if old is not None and variable.is_numeric and old.dtype.name == dtype.name:
        dtype, options["fillvalue"] = old.dtype, old.fillvalue
    elif old is not None and old.dtype.kind == "S":  # HDF-EOS reads only text of a fixed length
        encoded = np.char.encode(variable.whole(), "utf-8")
        encoding = h5py.check_string_dtype(old.dtype).encoding
        dtype = h5py.string_dtype(encoding, max(old.dtype.itemsize, encoded.itemsize))
        variable = replace(variable, dtype=dtype, read=encoded.astype(dtype).__getitem__)
    dataset = file.create_dataset(name, variable.shape, dtype, track_order=True, **options)
    if not _refers(dataset.id.get_type()):
        variable.copy_to(dataset, dataset.chunks)
    return dataset


def _write_copy(tree: Tree, source: Any, file: Any) -> None:
    """Everything in `source`, with its links and references, but for what `tree` changes."""
    links, made = _links(source), {source["/"]: "/"}
    # A dataset with two names is first made under the one that the tree knows.
    for name in sorted(links, key=lambda name: name not in tree.groups | tree.variables):
        if not isinstance(links[name], h5py.HardLink):
            file[name] = links[name]
        elif (node := source[name]) in made:
            file[name] = file[made[node]]
        else:
            made[node] = name
            if isinstance(node, h5py.Group):
                file.create_group(name, track_order=True)
            elif name in tree.variables and tree.variables[name].changed:
                _create(file, name, tree.variables[name])
            else:
                source.copy(node, file, name, without_attrs=True)

    def moved(value: Any) -> Any:
        if isinstance(value, h5py.Reference):
            return file[made[source[value]]].ref if value else value
        return value

    # A scale gets its attributes before it is attached, and an image after: HDF5 attaches nothing
    # to a dataset whose CLASS is IMAGE.
    for node, name in sorted(made.items(), key=lambda item: "DIMENSION_LIST" in item[0].attrs):
        for axis, scales in enumerate(node.dims if "DIMENSION_LIST" in node.attrs else ()):
            for scale in scales.values():
                file[name].dims[axis].attach_scale(file[made[scale]])
        variable = tree.variables.get(name)
        attrs = variable.attrs if variable else tree.groups.get(name.strip("/"))
        _copy_attrs(node, file[name], _attrs(node) if attrs is None else attrs, moved)
        if variable and h5py.check_ref_dtype(node.dtype) and node.size:
            file[name][...] = np.frompyfunc(moved, 1, 1)(variable.whole())


def _copy_attrs(old: Any, new: Any, wanted: Mapping[str, Any], moved: Any) -> None:
    """An attribute that has not changed keeps its exact type, which MATLAB and NetCDF check."""
    before = _attrs(old)
    for key in old.attrs:
        stated = key in before or key in wanted
        if key in _OF_SCALES or (stated and not _same(old.attrs[key], wanted.get(key))):
            continue
        attr = old.attrs.get_id(key)
        copy = h5py.h5a.create(new.id, attr.name, attr.get_type().copy(), attr.get_space())
        if attr.shape is not None:
            values = np.empty(attr.shape, attr.dtype)
            as_stored = None if attr.dtype.hasobject else attr.get_type()
            attr.read(values, as_stored)
            if h5py.check_ref_dtype(attr.dtype):
                values[...] = np.frompyfunc(moved, 1, 1)(values)
            copy.write(values, as_stored)
    new.attrs.update(_typed({key: wanted[key] for key in wanted if key not in new.attrs}))


def _same(first: Any, second: Any) -> bool:
    first, second = np.ravel(first), np.ravel(second)
    return first.dtype == second.dtype and repr(first.tolist()) == repr(second.tolist())


read = partial(reader.read_scene, "HDF5", open_tree, partial(reader.ContainerArray, read_block))
list_cubes = partial(reader.list_cubes, open_tree)


class Hdf5Writer(ContainerWriter):
    format, dtypes = "HDF5", ALL_TYPES

    def save(self, tree: Tree, path: Path) -> None:
        save(tree, path)


WRITER = Hdf5Writer
