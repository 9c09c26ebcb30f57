"""Writing the cubes of any container, with all its other variables."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from gpunoise.backend.arrays import HostArray
from gpunoise.io.axes import Axes
from gpunoise.io.containers import conventions, cubes, windows
from gpunoise.io.containers.reader import LIBRARY_CACHE_BYTES, Layout
from gpunoise.io.containers.tree import Block, Tree, Variable
from gpunoise.io.lazy import STRIP_BYTES
from gpunoise.io.metadata import Metadata, appended, history_key
from gpunoise.io.scene import Origin, Scene
from gpunoise.io.writer import OF_ONE_ARRAY, Writer


class ContainerWriter(Writer):
    format: ClassVar[str]
    bands_first: ClassVar[bool] = True
    """How a scene from a raster format is laid out. GDAL and xarray expect the bands first."""
    chunks_at_once: ClassVar[int] = 1

    def __init__(self, path: Path, scene: Scene) -> None:
        origin, self.source = scene.origin, _container_of(scene)
        if (place := scene.metadata.place) and not self.source:  # now: a library may be missing
            scene = replace(scene, metadata=replace(scene.metadata, place=place.resolved()))
        if origin and not self.source and origin.format not in OF_ONE_ARRAY:
            banded = scene.shape[2] > 1 or bool(scene.metadata.bands)
            roles = ((2, 0, 1) if self.bands_first else (0, 1, 2)) if banded else (0, 1)
            scene = replace(scene, axes=Axes(roles))
        super().__init__(path, scene)
        self.axes, self.gathering_order = scene.axes, scene.axes.order
        if self.source:  # most other variables shrink with a window
            share = math.prod(scene.shape[:2]) / math.prod(self.source.shape[:2])
            self.other_bytes += int(share * self.source.layout.other_bytes)

    def join(self, others: Sequence[Scene]) -> None:
        self.scenes += others
        sources = [source for scene in self.scenes if (source := _container_of(scene))]
        apart = len({source.variable for source in sources}) == len(self.scenes)
        if not apart or len({source.files for source in sources}) != 1:
            raise ValueError(
                f"{self.path.name} can hold together only different cubes of one file. Give each "
                "of these an output of its own."
            )
        if len({scene.is_cropped and scene.cut and scene.cut[:2] for scene in self.scenes}) > 1:
            raise ValueError(f"The cubes for {self.path.name} must all have the same window.")

    def finishing_bytes(self) -> int:
        """A block is read, turned and converted, beside chunks of the source and of the output."""
        layout = self.source.layout if self.source else None
        widening = (
            max(self.scene.dtype.itemsize // self.source.dtype.itemsize, 1) if self.source else 1
        )
        chunk = widening * layout.chunk_bytes if layout else 0
        chunks = 3 * max(chunk, min(self.chunks_at_once * chunk, STRIP_BYTES))
        loaded = 2 * layout.loaded_bytes if layout else 0
        return LIBRARY_CACHE_BYTES + 4 * max(STRIP_BYTES, chunk) + chunks + loaded

    def lost(self) -> list[str]:
        if self.source is None:
            return self.lost_tags() + ["mask"] * (self.scene.mask is not None)
        return list(self.source.layout.unportable) if self.source.format != self.format else []

    def cautions(self) -> list[str]:
        if self.source is None or all(scene.cut is None for scene in self.scenes):
            return super().cautions()
        with self._selected(self.source) as (_, stale, uncut):
            whole = self.caution("keeps uncut what may share the window's axes", uncut)
        return self.caution("cannot hold", self.lost()) + self.stale(stale) + whole

    def save(self, tree: Tree, path: Path) -> None:
        raise NotImplementedError

    def finish_all(self, files: Sequence[Path], scenes: Sequence[Scene]) -> None:
        if self.source is None:
            tree = conventions.tree_of(self.scene.metadata, _cube(scenes[0]), self.axes)
            return self.save(self._with_values(tree, "cube", Metadata(), scenes[0]), files[-1])
        with self._selected(self.source) as (tree, _, _):
            for scene in scenes:
                source = _container_of(scene) or self.source
                tree = self._with_values(tree, source.variable or "", source.metadata, scene)
            tree = self._with_history(tree)
            self.save(
                tree if self.source.format == self.format else tree.for_another_format(), files[-1]
            )

    @property
    def _by_name(self) -> dict[str, Scene]:
        return {scene.origin.variable or "": scene for scene in self.scenes if scene.origin}

    @contextlib.contextmanager
    def _selected(self, source: Origin) -> Iterator[windows.Selected]:
        axes = {name: scene.axes for name, scene in self._by_name.items()}
        with source.layout.reopen() as tree:
            yield windows.selected(cubes.with_dims(tree, axes), self._by_name)

    def _with_values(self, tree: Tree, name: str, before: Metadata, scene: Scene) -> Tree:
        old, same = tree.variables[name], bool(self.source and self.source.format == self.format)
        attrs = conventions.attrs_of_output(old, before, scene.metadata, scene.dtype, same)
        new = replace(_cube(scene), dims=old.dims, attrs=attrs, native=old.native, changed=True)
        return tree.with_variables({name: new})

    def _with_history(self, tree: Tree) -> Tree:
        """CF keeps it in the root. A cube or group with one of its own gets the line as well."""
        owners = {owner: attrs for name in self._by_name for owner, attrs in tree.scope(name)}
        for owner, attrs in owners.items() if self.history else ():
            if (key := history_key(attrs)) in attrs or not owner:
                tree = tree.with_attrs(owner, {key: appended(attrs.get(key), self.history)})
        return tree


def _container_of(scene: Scene) -> Origin | None:
    return scene.origin if scene.origin and isinstance(scene.origin.layout, Layout) else None


def _cube(scene: Scene) -> Variable:
    axes = scene.axes

    def read(block: Block) -> HostArray:
        parts: dict[Any, slice] = dict(zip(axes.roles, block, strict=True))
        return axes.to_stored(scene.data[tuple(parts.get(role, slice(None)) for role in range(3))])

    return Variable(axes.stored(scene.shape, 1), scene.dtype, read, ())
