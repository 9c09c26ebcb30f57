"""Reading a scene from any container."""

import contextlib
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.axes import Axes, role_of
from gpunoise.io.containers import conventions, cubes
from gpunoise.io.containers.geo import hdfeos, swath
from gpunoise.io.containers.tree import Tree, Variable
from gpunoise.io.lazy import Buffers, LazyArray, Window, reordered
from gpunoise.io.libraries import reading
from gpunoise.io.products import Match, recognise
from gpunoise.io.scene import Marked, Scene, check_band_count, scene_of_file

Opener = Callable[[Path], AbstractContextManager[Tree]]
ValuesOf = Callable[[str, Variable, Axes], Any]
"""Gives a variable as (rows, cols, bands), in a form that outlives the open tree."""

LIBRARY_CACHE_BYTES = 32 << 20
"""For the caches of chunks and of metadata in HDF5 and NetCDF, at their default sizes."""


@dataclass(frozen=True)
class Layout:
    reopen: Callable[[], AbstractContextManager[Tree]]
    """The source is opened again when its other variables are to be copied."""
    unportable: tuple[str, ...]
    other_bytes: int
    loaded_bytes: int
    """Of the other variables that can only be read whole."""
    chunk_bytes: int
    """Of the largest compressed chunk of any variable."""


class ContainerArray(LazyArray):
    """`read_block(path, name, block)` opens the file for each window, so no handle is shared."""

    chunks_at_once = 1

    def __init__(
        self, read_block: Callable[..., Any], path: Path, name: str, cube: Variable, axes: Axes
    ) -> None:
        self.read_block, self.path, self.name, self.axes = read_block, path.absolute(), name, axes
        self.shape, self.dtype = axes.scene_shape(cube.shape), cube.dtype.newbyteorder("=")
        self.chunk_shape = axes.scene_shape(cube.packed) if cube.packed else None

    @property
    def buffers(self) -> Buffers:
        """A chunk is held compressed, inflated and unshuffled, and a window before it is turned."""
        chunks = min(self.chunks_at_once * self.chunk_bytes, max(self.nbytes, self.chunk_bytes))
        return Buffers(LIBRARY_CACHE_BYTES + 3 * chunks, 1)

    def read(self, window: Window) -> HostArray:
        with reading(self.path):
            values = self.read_block(self.path, self.name, self.axes.stored(window, slice(0, 1, 1)))
        return reordered(self.axes.to_scene(np.asarray(values)), (0, 1, 2), self.dtype)


@contextlib.contextmanager
def _opened(open_tree: Opener, path: Path) -> Iterator[Tree]:
    """With the dimensions that HDF-EOS or the table of products gives to unnamed axes."""
    with contextlib.ExitStack() as stack:
        with reading(path):
            tree = stack.enter_context(open_tree(path))
            named = hdfeos.with_names(tree)
        known = {
            name: match.product.dims
            for name, variable in tree.variables.items()
            if (match := recognise(name, tree.variables))
            if len(match.product.dims) == len(variable.shape)
        }
        # Names that tell no rows from columns would only hide which variables share these.
        roles = (
            [*map(role_of, named.variables[n].dims)] == [*map(role_of, known[n])] for n in known
        )
        if not all(roles):
            named = tree.with_variables(
                {n: replace(tree.variables[n], dims=(None,) * 3) for n in known}
            )
            named = cubes.with_dims(named, {n: Axes(tuple(map(role_of, known[n]))) for n in known})
        yield named


def list_cubes(open_tree: Opener, path: Path) -> list[str]:
    with _opened(open_tree, path) as tree:
        return cubes.measurements(tree, path)


def read_scene(
    format: str,
    open_tree: Opener,
    values_of: Callable[[Path, str, Variable, Axes], Any],
    path: Path,
    variable: str | None,
    channel_axis: int | None,
) -> Scene:
    """The `read` of a container's module, once its first three arguments are bound."""
    with _opened(open_tree, path) as tree:
        name = cubes.choose_cube(tree, path, variable)
        axes = cubes.axes_of(tree, name, channel_axis)
        check_band_count(axes.scene_shape(tree.variables[name].shape)[2], path)
        reopen, files = partial(_opened, open_tree, path.absolute()), (path, *tree.files)
        with reading(path):
            return scene_of_tree(format, reopen, partial(values_of, path), tree, name, axes, files)


def scene_of_tree(
    format: str,
    reopen: Callable[[], AbstractContextManager[Tree]],
    values_of: ValuesOf,
    tree: Tree,
    name: str,
    axes: Axes,
    files: tuple[Path, ...],
) -> Scene:
    """The cube `name` of an open `tree`, which `reopen` gives again."""
    tree = cubes.with_dims(tree, {name: axes})
    metadata, used = conventions.metadata_of(tree, name, axes)
    data = values_of(name, tree.variables[name], axes)
    marks = conventions.marks_of(tree.variables[name])[1:]
    mask: Any = Marked(data, marks) if marks else None
    if match := recognise(name, tree.variables):
        metadata = match.completed(
            metadata, data.shape[2], lambda key: tree.values_near(name, re.escape(key))
        )
        metadata = replace(metadata, place=metadata.place or swath.control_points(tree, name, axes))
        if metadata.nodata is None:
            mask = _empty_pixels(match, tree, name, axes, values_of)
    others = {n: v for n, v in tree.variables.items() if n != name and n not in used}
    layout = Layout(
        reopen,
        tuple(other for other in others if not others[other].portable),
        sum(variable.nbytes for variable in others.values()),
        sum(variable.nbytes for variable in others.values() if variable.loads_whole),
        max(variable.chunk_bytes for variable in tree.variables.values()),
    )
    return scene_of_file(
        data,
        metadata,
        axes,
        mask=mask,
        format=format,
        files=files,
        layout=layout,
        variable=name,
        others=tuple(others),
        product=match and match.product.name,
    )


def _empty_pixels(match: Match, tree: Tree, name: str, axes: Axes, values_of: ValuesOf) -> Any:
    for other in tree.variables_near(name, match.product.mask) if match.product.mask else ():
        if tree.variables[other].shape == axes.spatial(tree.variables[name].shape):
            return Marked(values_of(other, tree.variables[other], Axes((0, 1))), [1])
    return None
