"""Reading a scene from any container, and writing one with all its other variables."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.axes import Axes
from gpunoise.io.containers import conventions, cubes, grids
from gpunoise.io.containers.tree import Block, Tree, Variable
from gpunoise.io.lazy import LazyArray, Window, reordered
from gpunoise.io.libraries import reading
from gpunoise.io.metadata import Metadata
from gpunoise.io.scene import Origin, Scene, equals, scene_of_file
from gpunoise.io.writer import Writer

Opener = Callable[[Path], AbstractContextManager[Tree]]


@dataclass(frozen=True)
class Layout:
    open_tree: Opener
    """The source is opened again when its other variables are to be copied."""
    unportable: tuple[str, ...]
    other_bytes: int


class ContainerArray(LazyArray):
    """`read_block(path, name, block)` opens the file for each window, so no handle is shared."""

    def __init__(
        self, read_block: Callable[..., Any], path: Path, name: str, cube: Variable, axes: Axes
    ) -> None:
        self.read_block, self.path, self.name, self.axes = read_block, path.absolute(), name, axes
        self.shape, self.dtype = axes.scene_shape(cube.shape), cube.dtype.newbyteorder("=")
        self.chunk_shape = axes.scene_shape(cube.packed) if cube.packed else None

    def read(self, window: Window) -> HostArray:
        with reading(self.path):
            values = self.read_block(self.path, self.name, self.axes.stored(window, slice(0, 1, 1)))
        return reordered(self.axes.to_scene(np.asarray(values)), (0, 1, 2), self.dtype)


class _Marked(LazyArray):
    """True where `data` has one of the `marks`, in a file that has more than one no-data value."""

    def __init__(self, data: Any, marks: list[float]) -> None:
        self.data, self.marks, self.shape, self.dtype = data, marks, data.shape, np.dtype(bool)

    def read(self, window: Window) -> HostArray:
        values = self.data[window]
        return np.any([equals(values, mark) for mark in self.marks], axis=0)


def read_scene(
    format: str,
    open_tree: Opener,
    values_of: Callable[[Path, str, Variable, Axes], Any],
    path: Path,
    variable: str | None,
    channel_axis: int | None,
) -> Scene:
    """`values_of` gives the chosen variable as (rows, cols, bands), to outlive the open tree."""
    with contextlib.ExitStack() as stack:
        with reading(path):
            tree = stack.enter_context(open_tree(path))
        name = cubes.choose_cube(tree, path, variable)
        axes = cubes.axes_of(tree, name, channel_axis)
        tree = cubes.with_dims(tree, name, axes)
        with reading(path):
            metadata, used = conventions.metadata_of(tree, name, axes)
            data = values_of(path, name, tree.variables[name], axes)
            marks = conventions.marks_of(tree.variables[name])[1:]
        others = tuple(other for other in tree.variables if other != name and other not in used)
        unportable = tuple(other for other in others if not tree.variables[other].portable)
        layout = Layout(open_tree, unportable, sum(tree.variables[n].nbytes for n in others))
    return scene_of_file(
        data,
        metadata,
        axes,
        mask=_Marked(data, marks) if marks else None,
        format=format,
        files=(path,),
        layout=layout,
        variable=name,
        others=others,
    )


class ContainerWriter(Writer):
    format: ClassVar[str]
    bands_first: ClassVar[bool] = True
    """How a scene from a raster format is laid out. GDAL and xarray expect the bands first."""

    def __init__(self, path: Path, scene: Scene) -> None:
        if place := scene.metadata.place:  # now, in case it takes a library that is missing
            scene = replace(scene, metadata=replace(scene.metadata, place=place.resolved()))
        super().__init__(path, scene)
        origin = scene.origin
        self.source = origin if origin and isinstance(origin.layout, Layout) else None
        self.axes = scene.axes
        if origin and not self.source and origin.format != ".npy":
            banded = scene.shape[2] > 1 or bool(scene.metadata.bands)
            self.axes = Axes(((2, 0, 1) if self.bands_first else (0, 1, 2)) if banded else (0, 1))
        self.gathering_order = self.axes.order
        if self.source:  # most other variables shrink with a window
            share = math.prod(scene.shape[:2]) / math.prod(self.source.shape[:2])
            self.other_bytes += int(share * self.source.layout.other_bytes)

    def lost(self) -> list[str]:
        if self.source is None:
            return ["mask"] * (self.scene.mask is not None)
        return list(self.source.layout.unportable) if self.source.format != self.format else []

    def save(self, tree: Tree, path: Path) -> None:
        raise NotImplementedError

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        with self._tree(scene) as tree:
            self.save(tree, files[-1])

    @contextlib.contextmanager
    def _tree(self, scene: Scene) -> Iterator[Tree]:
        axes, source = self.axes, self.source

        def read(block: Block) -> HostArray:
            parts: dict[Any, slice] = dict(zip(axes.roles, block, strict=True))
            return axes.to_stored(scene.data[parts[0], parts[1], parts.get(2, slice(None))])

        cube = Variable(axes.stored(scene.shape, 1), scene.dtype, read, ())
        if source is None:
            tree = conventions.tree_of(scene.metadata, cube, axes)
            yield _with_values(tree, "cube", cube, Metadata(), scene.metadata)
            return
        name = source.variable or ""
        with source.layout.open_tree(source.files[0]) as tree:
            tree = _cut(cubes.with_dims(tree, name, axes), source, scene)
            tree = _with_values(tree, name, cube, source.metadata, scene.metadata)
            yield tree if source.format == self.format else tree.for_another_format()


def _with_values(tree: Tree, name: str, cube: Variable, before: Metadata, now: Metadata) -> Tree:
    old = tree.variables[name]
    attrs = conventions.attrs_of_output(old.attrs, before, now, cube.dtype)
    new = replace(cube, dims=old.dims, attrs=attrs, native=old.native, changed=True)
    return replace(tree, variables=tree.variables | {name: new})


def _cut(tree: Tree, source: Origin, scene: Scene) -> Tree:
    """All that shares an axis with the cube follows its selection."""
    if scene.cut is None:
        return tree
    name, (rows, cols, bands) = source.variable or "", scene.cut
    cube, count = tree.variables[name], source.shape[2]
    picks = {
        (dim, size): scene.cut[role]
        for dim, size, role in zip(cube.dims, cube.shape, scene.axes.roles, strict=True)
        if role is not None and list(scene.cut[role]) != list(range(size))
    }
    of_bands, mapping = cubes.along(tree, name, scene.axes, 2), grids.mapping_of(tree, name)

    def cut_attrs(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        return {
            key: _picked(value, bands) if conventions.is_of_each_band(key, value, count) else value
            for key, value in attrs.items()
        }

    variables = {}
    for other, variable in tree.variables.items():
        sides = enumerate(zip(variable.dims, variable.shape, strict=True))
        own = {axis: picks[side] for axis, side in sides if side in picks}
        own = {0: bands} if other in of_bands else own
        if other == name:
            variable = replace(variable, attrs=cut_attrs(variable.attrs))
        elif other == mapping:
            variable = replace(
                variable, attrs=grids.shifted_attrs(variable.attrs, rows[0], cols[0])
            )
        variables[other] = variable.taken(own) if own else variable
    groups = {group: cut_attrs(attrs) for group, attrs in tree.groups.items()}
    return replace(tree, variables=variables, groups=groups)


def _picked(values: Any, bands: tuple[int, ...]) -> Any:
    return values[list(bands)] if isinstance(values, np.ndarray) else [values[at] for at in bands]
