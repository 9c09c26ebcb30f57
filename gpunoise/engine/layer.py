"""What a pass gives for every pixel, and what that looks like in the caller's kind of object."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gpunoise.backend.arrays import Array
from gpunoise.engine.source import Source
from gpunoise.inputs import Cube
from gpunoise.io.axes import Axes
from gpunoise.io.derived import refuse_picture
from gpunoise.io.labelled import is_dataarray, scene_of_dataarray
from gpunoise.io.metadata import Metadata
from gpunoise.io.scene import Scene


@dataclass(frozen=True)
class Layer:
    """An array over the pixels of `source`. This one is the source itself, denoised."""

    source: Source
    filled: bool = False
    """Whether gaps are inpainted, so that the source's mask does not carry over."""

    contents: ClassVar[str] = "the result"
    is_derived: ClassVar[bool] = False
    attributes: ClassVar[Mapping[str, Any]] = {}
    """What an output needs to state for its values to be understood."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.result_dtype

    @property
    def bytes_per_pixel(self) -> int:
        return self.shape[2] * self.dtype.itemsize

    def unchanged(self, cube: Cube) -> Array:
        """Its values for a part of the source on which no work is done."""
        return cube.values.astype(self.dtype)

    def history(self, line: str) -> str:
        """Its own line, given that of the call."""
        return line

    def restore(self, cube: Array, history: str = "", needs_floats: bool = False) -> Any:
        """Its (rows, cols, depth) values as the input's kind of object."""
        return self.source.restore(cube, self.filled, history, needs_floats)

    def file_at(self, path: Path) -> Scene:
        """What its file is to be like. That of an array holds what the call would return."""
        if self.is_derived:
            refuse_picture(path, self.contents)
        return replace(like := self._file_like(), sources=(*like.sources, *self.source.files))

    def _file_like(self) -> Scene:
        source = self.source
        scene, nodata = source.given, source.reader.nodata
        if is_dataarray(scene):
            scene = scene_of_dataarray(scene, source.layout.channel_axis)
            metadata = scene.metadata if nodata is None else replace(scene.metadata, nodata=nodata)
            scene = replace(scene, dtype=source.result_dtype, metadata=metadata)
        elif not isinstance(scene, Scene):
            blank = np.broadcast_to(source.result_dtype.type(nodata or 0), source.shape)
            axes = Axes(source.layout.ordered(0, 1, 2))
            scene = Scene(blank, source.result_dtype, Metadata(nodata=nodata), axes=axes)
        return replace(scene, mask=None) if self.filled else scene


class DerivedLayer(Layer, ABC):
    """One that holds something else than the source's values, and has none of its no-data."""

    is_derived = True
    nothing: ClassVar[float] = np.nan
    """What it holds where there is nothing to tell."""

    @abstractmethod
    def scene_like(self, scene: Scene) -> Scene:
        """A blank one, in the place of the input's `scene`."""

    @abstractmethod
    def labelled_like(self, array: Any, blank: Array) -> Any:
        """The `blank` values with those labels of the input's DataArray that hold for them."""

    def mask_like(self, mask: Array) -> Array:
        """Its own, given the `mask` of a masked array."""
        return mask

    def unchanged(self, cube: Cube) -> Array:
        return cube.xp.full((*cube.shape[:2], self.shape[2]), self.nothing, self.dtype)

    def history(self, line: str) -> str:
        return f"{line}: {self.contents}"

    def restore(self, cube: Array, history: str = "", needs_floats: bool = False) -> Any:
        return replace(self.source, given=self._blank()).restore(cube, self.filled, history)

    def _file_like(self) -> Scene:
        if is_dataarray(self.source.given):
            return scene_of_dataarray(self._blank(), self.source.layout.channel_axis)
        return self.scene_like(super()._file_like())

    def _blank(self) -> Any:
        """An object of the input's kind, with this layer's shape and labels."""
        given = self.source.given
        zeros = np.broadcast_to(self.dtype.type(0), self.source.layout.ordered(*self.shape))
        if isinstance(given, Scene):
            return self.scene_like(given)
        if isinstance(given, np.ma.MaskedArray):
            mask = np.broadcast_to(self.mask_like(np.ma.getmaskarray(given)), zeros.shape)
            return np.ma.MaskedArray(zeros, mask, fill_value=self.nothing)
        return self.labelled_like(given, zeros) if is_dataarray(given) else given
