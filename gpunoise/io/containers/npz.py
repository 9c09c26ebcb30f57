"""NumPy's .npz: a zip archive of .npy files."""

import contextlib
import functools
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.backend.memory import require_memory
from gpunoise.io import npy
from gpunoise.io.axes import Axes
from gpunoise.io.containers import notes, reader
from gpunoise.io.containers.tree import Tree, Variable
from gpunoise.io.containers.writer import ContainerWriter
from gpunoise.io.lazy import STRIP_BYTES, LoadedWhole, blocks
from gpunoise.io.libraries import reading
from gpunoise.io.writer import ALL_TYPES

_LOCAL_HEADER_BYTES = 30
"""Before a member's name and extra field, whose lengths are the last four of them."""
_REMEDY = "Save it with numpy.savez, without compression, which is read in parts."


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        variables = {m.filename.removesuffix(".npy"): _variable(archive, m) for m in members}
        yield notes.unpacked(Tree(variables, native=archive))


def _variable(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Variable:
    shape: tuple[int, ...] = ()
    dtype = np.dtype("V0")
    if member.filename.endswith(".npy"):
        with archive.open(member) as stream:
            shape, _, dtype = npy.read_header(stream)

    @functools.cache
    def load() -> HostArray:
        require_memory(np, member.file_size, _REMEDY)
        with archive.open(member) as stream:
            return np.lib.format.read_array(stream)

    # Pickled objects are never loaded, so they are copied whole whatever their shape.
    shape = () if dtype.hasobject else shape
    dims, portable = (None,) * len(shape), dtype.kind in "biufU"
    return Variable(
        shape,
        dtype,
        lambda block: load()[block],
        dims,
        {},
        member,
        portable=portable,
        loads_whole=True,
    )


def _values(path: Path, name: str, cube: Variable, axes: Axes) -> Any:
    member = cube.native
    if member.compress_type != zipfile.ZIP_STORED:
        load = functools.partial(_load, path.absolute(), member.filename, axes)
        return LoadedWhole(load, axes.scene_shape(cube.shape), cube.dtype, STRIP_BYTES, _REMEDY)
    with path.open("rb") as stream:
        stream.seek(member.header_offset + _LOCAL_HEADER_BYTES - 4)
        stream.seek(int(np.frombuffer(stream.read(4), "<u2").sum()), 1)
        return npy.values_at(path, stream, axes)


def _load(path: Path, member: str, axes: Axes) -> HostArray:
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        return axes.to_scene(np.lib.format.read_array(stream))


read = functools.partial(reader.read_scene, ".npz", open_tree, _values)
list_cubes = functools.partial(reader.list_cubes, open_tree)


class NpzWriter(ContainerWriter):
    format, dtypes, bands_first = ".npz", ALL_TYPES, False

    def save(self, tree: Tree, path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, variable in notes.packed(tree).items():
                old = variable.native
                member = zipfile.ZipInfo(old.filename if old else f"{name}.npy")
                member.compress_type = old.compress_type if old else zipfile.ZIP_STORED
                with archive.open(member, "w", force_zip64=True) as stream:
                    if old and not variable.changed:
                        with tree.native.open(old) as source:
                            shutil.copyfileobj(source, stream)
                    elif variable.is_text:
                        np.lib.format.write_array(stream, variable.whole())
                    else:
                        stream.write(npy.header_for(variable.shape, variable.dtype))
                        for block in blocks(variable.shape, variable.dtype.itemsize):
                            stream.write(np.asarray(variable.read(block), variable.dtype).tobytes())


WRITER = NpzWriter
