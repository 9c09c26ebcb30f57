"""Any kind of input, as something that gives checked windows of (rows, cols, bands)."""

import mmap
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray, Namespace, as_array, move, namespace
from gpunoise.inputs import Cube, as_cube, result_dtype
from gpunoise.io.lazy import LazyArray, strips
from gpunoise.io.scene import Scene
from gpunoise.scenes.border import Border
from gpunoise.scenes.tiling import Cut, Window, whole


def is_dask(array: object) -> bool:
    """Never imports Dask."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(array, module.Array)


def is_stored(array: Any) -> bool:
    """Whether `array` is read only when it is sliced, as a dataset of h5py or Zarr is."""
    return isinstance(array, LazyArray) or all(
        hasattr(array, name) for name in ("chunks", "shape", "dtype", "__getitem__")
    )


def mapping_of(array: Any) -> mmap.mmap | None:
    """The mapping behind a NumPy array, if its pages can be dropped without loss."""
    shared = False
    while isinstance(array, np.ndarray):
        shared |= isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+")
        array = array.base
    usable = shared and isinstance(array, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED")
    return array if usable else None


def copy_by_strips(source: Any, target: Any, mapping: mmap.mmap) -> None:
    """Mapped pages count as resident memory until they are let go."""
    for strip in strips(source.shape, source.dtype.itemsize):
        target[strip] = source[strip]
        mapping.madvise(mmap.MADV_DONTNEED)


def index_of(window: Window, ndim: int, band_axis: int | None) -> tuple[slice, ...]:
    """`window` with all bands, for an array whose bands, if any, lie along `band_axis`."""
    index = list(window)
    if ndim == 3:
        index.insert(2 if band_axis is None else band_axis, slice(None))
    return tuple(index)


@dataclass(frozen=True)
class Deferred:
    """A window of a stored array, to be read by whoever needs it."""

    array: Any
    index: tuple[slice, ...]


@dataclass(frozen=True)
class Tile:
    """Some of a scene's pixels, at hand."""

    cube: Cube
    lines: tuple[HostArray, HostArray]
    """Its rows and columns in the scene."""
    core: Window = field(default_factory=lambda: np.s_[:, :])
    """The part that is not halo."""

    def on(self, xp: Namespace) -> "Tile":
        return replace(self, cube=self.cube.on(xp))

    def part(self, window: Window) -> "Tile":
        rows, cols = (lines[at] for lines, at in zip(self.lines, window, strict=True))
        return Tile(self.cube.part(window), (rows, cols))

    def crossing(self, rows: HostArray, cols: HostArray) -> "Tile":
        """Where these of its own rows and columns cross."""
        xp = self.cube.xp
        cube = self.cube.part((xp.asarray(rows[:, None]), xp.asarray(cols)))
        return Tile(cube, (self.lines[0][rows], self.lines[1][cols]))


@dataclass(frozen=True)
class Reading:
    """How windows of a source's arrays make a cube. It holds no values, and can be sent."""

    shape: tuple[int, int, int]
    band_axes: tuple[int | None, ...]
    """Of the values and of each mask."""
    nodata: float | None
    rules: Scene | None = None
    """A scene without data, whose metadata marks further values as missing."""
    kept: HostArray | None = None
    """True for the bands that are copied, if any are."""
    border: Border | None = None

    def tile(self, cut: Cut, pieces: list[Any]) -> Tile:
        """From what `Source.pieces` gave for `cut`."""
        values, *masks = (
            _bands_last(_loaded(piece), axis)
            for piece, axis in zip(pieces, self.band_axes, strict=True)
        )
        xp = namespace(values)
        if self.rules is not None:
            masks.append(self.rules.missing_in(cut.outer, values))
        if self.kept is not None:
            masks.append(self.kept)
        masks = [xp.broadcast_to(move(mask, xp), values.shape) for mask in masks if mask.any()]
        fill = None if self.border is None else self.border.within(cut.outer)
        fill = None if fill is None else xp.asarray(fill)
        cube = Cube(values, tuple(masks), self.nodata, values, 2, fill)
        rows, cols = (np.arange(part.start, part.stop) for part in cut.outer)
        return Tile(cube, (rows, cols), cut.within)


def _loaded(piece: Any) -> Any:
    if isinstance(piece, Deferred):
        piece = piece.array[piece.index]
    if is_dask(piece):
        piece = piece.compute()
    if isinstance(piece, np.ma.MaskedArray):
        return np.ma.filled(piece.astype(result_dtype(piece.dtype)), np.nan)
    if (mapping := mapping_of(piece)) is None:
        return as_array(piece)
    copy = np.empty_like(piece, subok=False)
    copy_by_strips(piece, copy, mapping)
    return copy


def _bands_last(array: Any, axis: int | None) -> Any:
    return array[:, :, None] if axis is None else namespace(array).moveaxis(array, axis, 2)


@dataclass(frozen=True)
class Source:
    arrays: tuple[Any, ...]
    """The values, then any masks. None of them has been read."""
    reading: Reading
    band_axis: int | None
    """Where the caller has the bands, or None for a 2-D picture."""

    @classmethod
    def of(
        cls, data: Any, channel_axis: int | None = None, missing: Any = None, nodata: Any = None
    ) -> "Source":
        """Check any array or `Scene`, without reading it."""
        if isinstance(data, Scene):
            return cls._of_scene(data, channel_axis, missing, nodata)
        if not is_stored(data) and not is_stored(missing):
            cube = as_cube(data, channel_axis, missing, nodata)
            arrays = cube.values, *cube.masks
            return cls(
                arrays, Reading(cube.shape, (2,) * len(arrays), cube.nodata), cube.channel_axis
            )
        if any(np.isnan(data.shape)):
            raise ValueError("The array's shape is unknown. Call compute_chunk_sizes() first.")
        if isinstance(data, LazyArray) and channel_axis is None:
            channel_axis = 2
        cube = as_cube(
            _blank(data), channel_axis, _blank(missing) if is_stored(missing) else missing, nodata
        )
        axis = cube.channel_axis
        if not is_stored(missing):
            axes = axis, *(2,) * len(cube.masks)
            return cls((data, *cube.masks), Reading(cube.shape, axes, cube.nodata), axis)
        if missing.shape not in (data.shape, cube.shape[:2]):
            raise ValueError(
                f"missing= has shape {missing.shape}. Give it the data's, {data.shape}."
            )
        axes = axis, axis if len(missing.shape) == 3 else None
        return cls((data, missing), Reading(cube.shape, axes, cube.nodata), axis)

    @classmethod
    def _of_scene(
        cls, scene: Scene, channel_axis: int | None, missing: Any, nodata: Any
    ) -> "Source":
        if channel_axis not in (None, 2, -1):
            raise ValueError("A Scene has its bands last. Give channel_axis to io.read instead.")
        nodata = scene.nodata if nodata is None else nodata
        # No-data may have been declared in a narrower type than the values have now.
        if nodata is not None and scene.dtype.kind == "f":
            nodata = as_cube(np.zeros((1, 1), scene.dtype), nodata=nodata).nodata
        source = cls.of(scene.data, 2, missing, nodata)
        metadata, masks = scene.metadata, () if scene.mask is None else (scene.mask,)
        plain = metadata.valid_range is None and not metadata.alpha_bands()
        plain &= (
            scene.nodata is None
            or nodata is None
            or np.isclose(scene.nodata, nodata, 1e-7, 0, True)
        )
        reading = replace(
            source.reading,
            band_axes=(*source.reading.band_axes, *(2,) * len(masks)),
            rules=None if plain else Scene(None, scene.dtype, metadata),
            kept=scene.kept_bands if scene.kept_bands.any() else None,
        )
        return cls((*source.arrays, *masks), reading, 2)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.reading.shape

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
        """Of a window with its masks."""
        masks = len(self.arrays) - 1 + (self.reading.rules is not None)
        return self.shape[2] * (self.dtype.itemsize + masks) + 1

    def device(self, asked: str | None) -> str:
        """Where the work is done. Excerpts travel by the host, and so cannot tell."""
        return asked or ("cpu" if self.xp is np else "cuda")

    def with_border(self, border: Border | None) -> "Source":
        return replace(self, reading=replace(self.reading, border=border))

    def pieces(self, window: Window) -> list[Any]:
        """Each array's `window`, still unread. Dask computes those that are its own."""
        pieces = []
        for array, axis in zip(self.arrays, self.reading.band_axes, strict=True):
            index = index_of(window, len(array.shape), axis)
            deferred = is_stored(array) and not is_dask(array)
            pieces.append(Deferred(array, index) if deferred else array[index])
        return pieces

    def read(self, cut: Cut) -> Tile:
        return self.reading.tile(cut, self.pieces(cut.outer))

    def read_whole(self) -> Cube:
        return self.read(Cut(whole(self.shape), whole(self.shape))).cube


def _blank(array: Any) -> HostArray:
    """Stands in for a stored array in checks of its shape and type."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)
