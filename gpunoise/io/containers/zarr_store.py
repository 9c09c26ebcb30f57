"""Zarr versions 2 and 3 in a folder: a group of arrays, as xarray writes it, or one array."""

import base64
import contextlib
import shutil
import struct
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.io.containers import reader
from gpunoise.io.containers.conventions import FILL
from gpunoise.io.containers.tree import Block, Tree, Variable, plain
from gpunoise.io.containers.writer import ContainerWriter
from gpunoise.io.libraries import require
from gpunoise.io.writer import ALL_TYPES

zarr = require("zarr", "Zarr stores")

_DIMS = "_ARRAY_DIMENSIONS"
_LOSSLESS = ("blosc", "zstd", "gzip", "zlib", "lz4", "bz2", "lzma", "crc32c")
_CHUNKS_AT_ONCE = 10
"""Zarr's default for async.concurrency."""


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    root = zarr.open(store=path, mode="r")
    nodes = {"": root}
    if isinstance(root, zarr.Group):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about stray files in the folder
            nodes |= dict(sorted(root.members(max_depth=None), key=lambda member: member[0]))
    tree = Tree({}, native=root)
    for name, node in nodes.items():
        if isinstance(node, zarr.Group):
            tree.groups[name] = dict(node.attrs)
        else:
            tree.variables[name] = _variable(node)
    yield tree


def _variable(array: Any) -> Variable:
    attrs = dict(array.attrs)
    dims = attrs.pop(_DIMS, None)
    # xarray keeps the no-data value as the fill value in version 2, and encoded in version 3.
    if dims is not None and array.metadata.zarr_format == 2 and array.fill_value is not None:
        attrs[FILL] = array.fill_value
    elif isinstance(attrs.get(FILL), str) and array.dtype.kind == "f":
        (attrs[FILL],) = struct.unpack("<d", base64.b64decode(attrs[FILL]))
    dims = tuple(dims or getattr(array.metadata, "dimension_names", None) or [None] * array.ndim)
    portable = array.dtype.kind in "biufUT"
    return Variable(
        array.shape,
        array.dtype,
        array.__getitem__,
        dims,
        attrs,
        array,
        portable=portable,
        packed=array.chunks,
    )


def read_block(path: Path, name: str, block: Block) -> Any:
    return zarr.open_array(path, path=name, mode="r")[block]


class _ZarrArray(reader.ContainerArray):
    chunks_at_once = _CHUNKS_AT_ONCE


read = partial(reader.read_scene, "Zarr", open_tree, partial(_ZarrArray, read_block))
list_cubes = partial(reader.list_cubes, open_tree)


class ZarrWriter(ContainerWriter):
    format, dtypes = "Zarr", ALL_TYPES
    chunks_at_once = _CHUNKS_AT_ONCE

    def save(self, tree: Tree, path: Path) -> None:
        root = tree.native
        version = 2 if root is None else root.metadata.zarr_format  # 2 is the more widely read
        for name, attrs in tree.groups.items() if "" not in tree.variables else ():
            zarr.create_group(path, path=name, zarr_format=version, attributes=plain(dict(attrs)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about features of the source that are not standard
            for name, variable in tree.variables.items():
                if variable.native is None or variable.changed:
                    array = _create(path, name, variable, version)
                    variable.copy_to(array, array.shards or array.chunks)
                else:
                    shutil.copytree(
                        root.store.root / name, path / name, copy_function=shutil.copyfile
                    )
                    copy = zarr.open_array(path, path=name, mode="r+")
                    copy.update_attributes(
                        {k: plain(v) for k, v in variable.attrs.items() if k != FILL}
                    )
            if root is None or getattr(root.metadata, "consolidated_metadata", None):
                zarr.consolidate_metadata(path)


def _create(path: Path, name: str, variable: Variable, version: int) -> Any:
    old, attrs = variable.native, plain(dict(variable.attrs))
    dims = [dim or f"dim_{size}" for dim, size in zip(variable.dims, variable.shape, strict=True)]
    options: dict[str, Any] = {"config": {"write_empty_chunks": True}}
    if old is not None:
        # Filters are left out, since they may round.
        options |= {"chunks": old.chunks, "shards": old.shards}
        if not old.shards:
            options["chunks"] = variable.fitted(old.chunks) or "auto"
        if all(any(name in repr(codec).lower() for name in _LOSSLESS) for codec in old.compressors):
            options["compressors"] = old.compressors or None
        if old.dtype == variable.dtype:
            options["fill_value"] = old.fill_value
    if version == 2 and (old is None or _DIMS in old.attrs):
        attrs[_DIMS], fill = dims, attrs.pop(FILL, None)
        options["fill_value"] = fill[0] if isinstance(fill, list) else fill
    elif version == 3:
        options["dimension_names"] = old.metadata.dimension_names
        if FILL in attrs and variable.dtype.kind == "f":
            attrs[FILL] = base64.b64encode(struct.pack("<d", attrs[FILL])).decode()
    dtype = str if variable.is_text else np.dtype(variable.dtype).newbyteorder("=")
    return zarr.create_array(
        path,
        name=name or None,
        shape=variable.shape,
        dtype=dtype,
        zarr_format=version,
        attributes=attrs,
        **options,
    )


WRITER = ZarrWriter
