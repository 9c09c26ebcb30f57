"""A cube together with what its file says about it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray, as_array, to_host
from gpunoise.inputs import as_cube
from gpunoise.io.axes import Axes
from gpunoise.io.backing import files_behind
from gpunoise.io.embedded import Embedded
from gpunoise.io.lazy import Buffers, LazyArray, Selection, Window, buffers_of, window_shape
from gpunoise.io.metadata import WAVELENGTH, Metadata
from gpunoise.io.unpacking import Unpacking, unpacking

_MOST_BANDS = 1 << 20
"""Far beyond any spectrometer. Lists with an entry for each band would take gigabytes."""


@dataclass(frozen=True)
class Origin:
    """The file that a scene came from, for an output that is to stand in for it."""

    format: str
    files: tuple[Path, ...]
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    metadata: Metadata
    """As it was read."""
    layout: Any = None
    """What only this format's own writer understands."""
    variable: str | None = None
    others: tuple[str, ...] = ()
    """What else the file holds, which `metadata` does not."""
    embedded: Embedded = field(default_factory=Embedded)
    """The EXIF, colour profile and private tags of a TIFF or a picture."""
    product: str | None = None
    """The mission's product that the file was recognised as."""


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """What `read` returns and `write` takes. Nothing changes a scene: methods make a new one."""

    data: Any
    """(rows, cols, bands) as stored, without gains. Slicing it reads that window."""
    dtype: np.dtype[Any]
    """The type that is stored in a file, even when `data` has become floats."""
    metadata: Metadata = field(default_factory=Metadata)
    mask: Any = None
    """(rows, cols, 1 or bands): True where a mask apart from the values hides them."""
    axes: Axes = field(default_factory=Axes)
    """How a format of bare arrays lays the scene out."""
    origin: Origin | None = None
    cut: tuple[range, range, tuple[int, ...]] | None = None
    """The rows, columns and bands of `origin` that were selected, unless all were."""
    sources: tuple[Path, ...] = ()
    """The files behind an array that did not come from `read`, as `files_behind` finds them."""
    needs_floats: bool = False
    """Whether rounding `data` to integers would harm it. A file then gets floats by default."""

    @classmethod
    def of_array(
        cls, array: Any, channel_axis: int | None = None, nodata: float | None = None
    ) -> "Scene":
        """A scene without metadata, of any array that `denoise` takes."""
        if isinstance(array, LazyArray):
            return cls(array, array.dtype, Metadata(nodata=nodata), sources=files_behind(array))
        cube = as_cube(array, channel_axis).on(np)
        axes = Axes(cube.layout.ordered(0, 1, 2))
        mask = cube.masks[0] if cube.masks else None
        dtype = cube.values.dtype.newbyteorder("=")
        return cls(
            cube.values, dtype, Metadata(nodata=nodata), mask, axes, sources=files_behind(array)
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.data.shape

    @property
    def nodata(self) -> float | None:
        return self.metadata.nodata

    @property
    def wavelengths(self) -> HostArray | None:
        """In the file's own unit, which is `metadata.fields["wavelength units"]`."""
        return self.metadata.numbers(WAVELENGTH)

    @property
    def files(self) -> tuple[Path, ...]:
        """Those that the scene was read from, which no output may replace."""
        return (*(self.origin.files if self.origin else ()), *self.sources)

    @property
    def buffers(self) -> Buffers:
        """The memory that reading a window and its mask takes, known before anything is read."""
        return Buffers(*map(max, buffers_of(self.data), buffers_of(self.mask)))

    @property
    def is_cropped(self) -> bool:
        """Whether rows or columns of the file were left out."""
        return self.origin is not None and self.shape[:2] != self.origin.shape[:2]

    @property
    def has_all_bands(self) -> bool:
        """Whether it has the bands of its file, in their order."""
        return self.origin is None or self.band_numbers == tuple(range(self.origin.shape[2]))

    @property
    def band_numbers(self) -> tuple[int, ...]:
        """Where the bands are in the file, counted from 0."""
        return self.cut[2] if self.cut else tuple(range(self.shape[2]))

    @property
    def kept_bands(self) -> HostArray:
        """True for bad, alpha, mask and quality bands, which are copied and never denoised."""
        return self.metadata.kept_bands(self.shape[2])

    @property
    def missing(self) -> LazyArray:
        """True for no-data, NaN, infinities, and what a mask or an alpha of 0 hides."""
        return _Missing(self)

    def missing_in(self, window: tuple[slice, ...], values: HostArray) -> HostArray:
        """`missing[window]` for two or three slices, given `data[window]` as `values`."""
        rows, cols, bands = (*window, slice(None))[:3]
        absent = ~np.isfinite(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)
        if self.nodata is not None:
            absent |= equals(values, self.nodata)
        if self.metadata.valid_range is not None:
            low, high = np.array(self.metadata.valid_range, np.float64)
            absent |= (values < low) | (values > high)
        if self.mask is not None:
            absent |= self.mask[rows, cols, bands if self.mask.shape[2] > 1 else slice(None)]
        for band in self.metadata.alpha_bands():
            alpha = np.s_[:, :, band : band + 1]
            every = len(window) == 2 or bands.indices(self.shape[2]) == (0, self.shape[2], 1)
            absent |= np.asarray(values[alpha] if every else self.data[rows, cols, alpha[2]]) == 0
        return absent

    def with_data(self, array: Any) -> "Scene":
        """The same scene with other values, of the same shape."""
        lazy = isinstance(array, LazyArray) or hasattr(array, "dask")
        values = array if lazy else to_host(as_array(array))
        if values.ndim == 2:
            values = values[:, None] if self.axes.is_table else values[:, :, None]
        if values.shape != self.shape:
            raise ValueError(
                f"The array has shape {values.shape}, and the scene has {self.shape}. Use select "
                "to cut the scene, or Scene.of_array for a scene without metadata."
            )
        return replace(self, data=values)

    def with_history(self, line: str) -> "Scene":
        """The same scene, with one more line in the record that its outputs carry."""
        return replace(self, metadata=self.metadata.with_history(line)) if line else self

    def select(
        self, rows: slice | None = None, cols: slice | None = None, bands: Any = None
    ) -> "Scene":
        """A window, and a slice, list or booleans of bands. Metadata follows; nothing is read."""
        down, across = (
            range(size)[part or slice(None)]
            for size, part in zip(self.shape, (rows, cols), strict=False)
        )
        if down.step != 1 or across.step != 1:
            raise ValueError("A window takes every row and column in it. Leave out the step.")
        everything = np.arange(self.shape[2])
        picked = tuple(np.ravel(everything if bands is None else everything[bands]).tolist())
        if not (down and across and picked):
            raise ValueError(f"The selection holds nothing of a scene of shape {self.shape}.")
        cropped = (len(down), len(across)) != self.shape[:2]
        if not cropped and picked == tuple(everything):
            return self
        # Only what is selected is ever unpacked.
        source = self.data.source if isinstance(self.data, Unpacking) else self.data
        mask = self.mask
        if mask is not None:
            mask = Selection(mask, down, across, picked if mask.shape[2] > 1 else (0,))
        before = self.cut or (range(self.shape[0]), range(self.shape[1]))
        return replace(
            self,
            data=unpacking(Selection(source, down, across, picked)),
            metadata=self.metadata.selected(down.start, across.start, picked, cropped),
            mask=mask,
            cut=(
                before[0][down.start : down.stop],
                before[1][across.start : across.stop],
                tuple(self.band_numbers[band] for band in picked),
            ),
        )

    @property
    def embedded(self) -> Embedded:
        """The EXIF, colours and private tags of its file that hold for its bands and type."""
        if self.origin is None:
            return Embedded()
        return self.origin.embedded.still_true(self.has_all_bands, self.dtype == self.origin.dtype)

    def layout_of(self, format: str) -> Any:
        """`origin.layout`, if the scene came from a file of this `format`."""
        return self.origin.layout if self.origin and self.origin.format == format else None

    def __repr__(self) -> str:
        source = f" from {self.files[0].name}" if self.files else ""
        return f"<Scene: {' x '.join(map(str, self.shape))} {self.dtype}{source}>"


def scene_of_file(
    data: Any, metadata: Metadata, axes: Axes | None = None, mask: Any = None, **origin: Any
) -> Scene:
    """What a reader returns. `origin` are the fields of `Origin` that it alone knows."""
    if data.dtype.kind not in "biuf":
        kind = "complex. Save its magnitude" if data.dtype.kind == "c" else "not real numbers. Save"
        raise ValueError(f"The data in {origin['files'][0]} is {kind} as integers or floats.")
    origin["files"] = tuple(dict.fromkeys(path.absolute() for path in origin["files"]))
    dtype = data.dtype.newbyteorder("=")
    source = Origin(shape=data.shape, dtype=dtype, metadata=metadata, **origin)
    axes = axes or Axes((0, 1, 2) if data.shape[2] > 1 else (0, 1))
    return Scene(unpacking(data), dtype, metadata, mask, axes, source)


def check_band_count(count: int, path: object) -> None:
    """To be called before anything is made for each band."""
    if count > _MOST_BANDS:
        raise ValueError(
            f"{path} claims {count:,} bands, and at most {_MOST_BANDS:,} are read. Check its "
            "header, and which axis has the bands."
        )


def equals(values: HostArray, number: float) -> HostArray:
    """Where `values` hold `number`, as their own type would have stored it."""
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return values == values.dtype.type(number)
    whole = np.isfinite(float(number)) and number == int(number)
    return values == int(number) if whole else np.zeros(values.shape, bool)


class Marked(LazyArray):
    """True where `data` has one of the `marks`, such as a file's second no-data value."""

    def __init__(self, data: Any, marks: list[float]) -> None:
        self.data, self.marks, self.shape, self.dtype = data, marks, data.shape, np.dtype(bool)

    @property
    def buffers(self) -> Buffers:
        return buffers_of(self.data).plus(copies=2)

    def read(self, window: Window) -> HostArray:
        values, marked = self.data[window], np.zeros(window_shape(window), bool)
        for mark in self.marks:
            marked |= equals(values, mark)
        return marked


class _Missing(LazyArray):
    def __init__(self, scene: Scene) -> None:
        self.scene, self.shape, self.dtype = scene, scene.shape, np.dtype(bool)

    def read(self, window: Window) -> HostArray:
        scene, metadata = self.scene, self.scene.metadata
        marks = metadata.nodata, metadata.valid_range, scene.mask
        plain = all(mark is None for mark in marks) and not metadata.alpha_bands()
        if plain and scene.data.dtype.kind != "f":
            return np.zeros(window_shape(window), bool)
        return scene.missing_in(window, np.asarray(scene.data[window]))
