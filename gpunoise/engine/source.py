"""Any kind of input, as something that gives checked windows of (rows, cols, bands)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import (
    Array,
    HostArray,
    Namespace,
    device_of,
    is_tensor,
    like,
    move,
    namespace,
)
from gpunoise.engine import labelled
from gpunoise.engine.fill import FillMask
from gpunoise.engine.stored import Deferred, buffers_of, is_dask, is_stored, load, mapping_of
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import Cut, Window, whole
from gpunoise.inputs import BANDS_LAST, Cube, Layout, as_cube, as_stored, result_dtype
from gpunoise.io.backing import files_behind
from gpunoise.io.lazy import Buffers, LazyArray
from gpunoise.io.scene import Scene


@dataclass(frozen=True)
class TileReader:
    """Makes a tile from windows of a source's arrays. It holds no values, and can be sent."""

    shape: tuple[int, int, int]
    layouts: tuple[Layout, ...]
    """Of the values and of each mask."""
    nodata: float | None
    rules: Scene | None = None
    """A scene without data, whose metadata marks further values as missing."""
    kept: HostArray | None = None
    """True for the bands that are copied and never denoised, if there are any."""
    fill: FillMask | None = None

    def tile(self, cut: Cut, pieces: list[Any]) -> Tile:
        """The tile `cut`, from what `Source.pieces` gave for it."""
        values, *masks = (
            layout.to_cube(load(piece)) for piece, layout in zip(pieces, self.layouts, strict=True)
        )
        xp = namespace(values)
        if self.rules is not None:
            masks.append(self.rules.missing_in(cut.outer, values))
        if self.kept is not None:
            masks.append(self.kept)
        with device_of(values):
            masks = [xp.broadcast_to(move(m, values), values.shape) for m in masks if _any(m)]
            fill = None if self.fill is None else self.fill.within(cut.outer, xp)
        rows, cols = (np.arange(part.start, part.stop) for part in cut.outer)
        return Tile(Cube(values, tuple(masks), self.nodata, fill=fill), (rows, cols), cut.within)

    def honour_metadata(self, cube: Cube, result: Array) -> None:
        """Make kept bands stay as they are even when gaps are filled, and valid values valid."""
        xp = cube.xp
        if self.rules is not None and self.rules.metadata.valid_range is not None:
            limited = xp.clip(result, *map(float, self.rules.metadata.valid_range))
            xp.copyto(result, limited, where=result != cube.values)
        if self.kept is not None:
            kept = xp.asarray(np.flatnonzero(self.kept))
            result[:, :, kept] = cube.values[:, :, kept]


@dataclass(frozen=True)
class Source:
    """A caller's array, dataset, DataArray or `Scene`, checked but not read."""

    arrays: tuple[Any, ...]
    """The values, then any masks."""
    reader: TileReader
    layout: Layout
    given: Any = None
    """What the caller passed."""
    given_mask: Any = None

    @classmethod
    def of(
        cls, data: Any, channel_axis: Any = None, missing: Any = None, nodata: Any = None
    ) -> "Source":
        """Check `data` with the arguments that all public functions take for it."""
        bare = labelled.unlabel(data, channel_axis, missing, nodata)
        build = cls._of_scene if isinstance(data, Scene) else cls._of_array
        return replace(build(*bare), given=data, given_mask=missing)

    @classmethod
    def _of_array(cls, data: Any, channel_axis: Any, missing: Any, nodata: Any) -> "Source":
        if isinstance(data, LazyArray) and channel_axis is None:
            channel_axis = 2
        cube = as_cube(_blank(data), channel_axis, _blank(missing), nodata)
        arrays = [(each, BANDS_LAST) for each in (cube.values, *cube.masks)]
        if is_stored(data):
            arrays[0] = data, cube.layout
        if is_stored(missing):
            pixels = Layout(cube.layout.ndim - (cube.channel_axis is not None), None)
            layouts = {pixels.ordered(*cube.shape): pixels, np.shape(data): cube.layout}
            if missing.shape not in layouts:
                raise ValueError(
                    f"missing= has shape {missing.shape}. Give it the data's, {np.shape(data)}."
                )
            arrays[-1] = missing, layouts[missing.shape]
        parts, their_layouts = zip(*arrays, strict=True)
        return cls(parts, TileReader(cube.shape, their_layouts, cube.nodata), cube.layout)

    @classmethod
    def _of_scene(cls, scene: Scene, channel_axis: Any, missing: Any, nodata: Any) -> "Source":
        if channel_axis not in (None, 2, -1):
            raise ValueError("A Scene has its bands last. Give channel_axis to io.read instead.")
        nodata = scene.nodata if nodata is None else nodata
        # No-data may have been declared in a narrower type than the values have now.
        nodata = None if nodata is None else float(as_stored(nodata, scene.dtype))
        source = cls._of_array(scene.data, 2, missing, nodata)
        metadata, masks = scene.metadata, () if scene.mask is None else (scene.mask,)
        has_rules = metadata.valid_range is not None or bool(metadata.alpha_bands())
        if scene.nodata is not None and nodata is not None:
            has_rules |= not np.isclose(scene.nodata, nodata, 1e-7, 0, True)
        reader = replace(
            source.reader,
            layouts=(*source.reader.layouts, *(BANDS_LAST,) * len(masks)),
            rules=Scene(None, scene.dtype, metadata) if has_rules else None,
            kept=scene.kept_bands if scene.kept_bands.any() else None,
        )
        return cls((*source.arrays, *masks), reader, BANDS_LAST)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.reader.shape

    @property
    def pixels(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.arrays[0].dtype)

    @property
    def result_dtype(self) -> np.dtype[Any]:
        return result_dtype(self.dtype)

    @property
    def result_bytes(self) -> int:
        return self.pixels * self.shape[2] * self.result_dtype.itemsize

    @property
    def xp(self) -> Namespace:
        """Where windows are when they have been read."""
        values = self.arrays[0]
        return namespace(values._meta if is_dask(values) else values)

    @property
    def is_lazy(self) -> bool:
        """Whether reading a window takes memory."""
        return is_stored(self.arrays[0]) or mapping_of(self.arrays[0]) is not None

    @property
    def bytes_per_pixel(self) -> int:
        """What a pixel takes with its masks, once it has been read."""
        masks = len(self.arrays) - 1 + (self.reader.rules is not None)
        return self.shape[2] * (self.dtype.itemsize + masks) + 1

    @property
    def buffers(self) -> Buffers:
        """What reading a window takes beside it. The values and the masks are read in turn."""
        return Buffers(*map(max, Buffers(), *map(buffers_of, self.arrays)))

    @property
    def files(self) -> tuple[Path, ...]:
        """Those behind the values and the mask, which no output may replace."""
        return files_behind(self.given) + files_behind(self.given_mask)

    @property
    def wavelengths(self) -> HostArray | None:
        """The bands' centres in nanometres, if the input is a scene that states them."""
        if not isinstance(self.given, Scene):
            return None
        centres, unit = self.given.metadata.spectral_axis()
        return centres if unit == "nm" else None

    def pieces(self, window: Window) -> list[Any]:
        """Each array's `window`, still unread. Dask computes those that are its own."""
        pieces = []
        for array, layout in zip(self.arrays, self.reader.layouts, strict=True):
            index = layout.ordered(*window, slice(None))
            deferred = is_stored(array) and not is_dask(array)
            pieces.append(Deferred(array, index) if deferred else array[index])
        return pieces

    def read(self, cut: Cut | None = None) -> Tile:
        """The tile `cut`, by default the whole scene."""
        cut = cut or Cut.of(whole(self.shape))
        return self.reader.tile(cut, self.pieces(cut.outer))

    def like_input(self, array: Array) -> Any:
        """`array` in the input's library and on its device. A stored input counts as NumPy's."""
        return like(array, self.given if is_tensor(self.given) else self.arrays[0])

    def restore(
        self, cube: Array, filled: bool = False, history: str = "", needs_floats: bool = False
    ) -> Any:
        """A (rows, cols, bands) result as the input's kind of object, with its axes and labels.

        If gaps have been `filled`, the input's mask does not carry over. A `Scene` or a DataArray
        keeps the line of `history` for the files that are written from it, and a `Scene` whether
        these need floats.
        """
        given, array = self.given, self.layout.from_cube(cube)
        if isinstance(given, Scene):
            scene = replace(given, mask=None if filled else given.mask).with_data(array)
            needs_floats |= given.needs_floats
            return replace(scene.with_history(history), needs_floats=needs_floats)
        array = array if is_dask(array) else self.like_input(array)
        if isinstance(given, np.ma.MaskedArray):
            mask = np.ma.getmaskarray(given) & (not filled)
            return np.ma.MaskedArray(array, mask, fill_value=given.fill_value)
        return labelled.relabel(array, given, history)


def _any(mask: Array) -> bool:
    with device_of(mask):
        return bool(mask.any())


def _blank(array: Any) -> Any:
    """`array`, or if it is stored, one of its shape and type that takes no memory."""
    if not is_stored(array):
        return array
    if any(np.isnan(array.shape)):
        raise ValueError("The array's shape is unknown. Call compute_chunk_sizes() first.")
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)
