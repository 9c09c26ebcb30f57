"""Checking an array in memory, and viewing it as (rows, cols, bands) with its missing values."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, as_array, move, namespace

NOTHING_PRESENT = (
    "The data holds nothing but NaN or other missing values. Check how it was read, and what "
    "is marked as missing."
)


def result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float64 for float64 and for integers wider than 16 bits, else float32."""
    return np.dtype(np.float64 if dtype.itemsize > (4 if dtype.kind == "f" else 2) else np.float32)


def as_stored(numbers: Any, dtype: np.dtype[Any]) -> HostArray:
    """`numbers` in float64, rounded as data of `dtype` was, so that 0.1 equals float32's 0.1."""
    held_as = dtype if dtype.kind == "f" else np.float64
    with np.errstate(over="ignore"):
        return np.asarray(numbers, np.float64).astype(held_as).astype(np.float64)


class Layout(NamedTuple):
    """Where an array has its rows, columns and bands. A table of spectra is one column."""

    ndim: int
    channel_axis: int | None
    """None for a 2-D picture, or a mask of pixels."""

    @property
    def is_table(self) -> bool:
        """Whether the array is a list of spectra, which have no neighbours."""
        return self.ndim == 2 and self.channel_axis is not None

    @property
    def _axes(self) -> list[int]:
        """For each of the array's axes, which of rows (0), columns (1) and bands (2) it is."""
        axes = [0, 1][: self.ndim - (self.channel_axis is not None)]
        if self.channel_axis is not None:
            axes.insert(self.channel_axis, 2)
        return axes

    def ordered(self, rows: Any, cols: Any, bands: Any) -> tuple[Any, ...]:
        """Three lengths or slices, in the order of the array's own axes."""
        return tuple((rows, cols, bands)[axis] for axis in self._axes)

    def to_cube(self, array: Array) -> Array:
        """View `array` as (rows, cols, bands)."""
        axes = self._axes
        array = array.transpose(*sorted(range(self.ndim), key=axes.__getitem__))
        return array[tuple(slice(None) if axis in axes else None for axis in range(3))]

    def from_cube(self, cube: Array) -> Array:
        """View a (rows, cols, bands) `cube` in this layout."""
        axes = self._axes
        kept = cube[tuple(slice(None) if axis in axes else 0 for axis in range(3))]
        return kept.transpose(*map(sorted(axes).index, axes))


BANDS_LAST = Layout(3, 2)


@dataclass(frozen=True)
class Cube:
    """A caller's array, checked and viewed as (rows, cols, bands). It is never written to."""

    values: Array
    masks: tuple[Array, ...]
    """Each is True where values are declared missing, and has their shape."""
    nodata: float | None
    layout: Layout = BANDS_LAST
    """Of the caller's array."""
    fill: Array | None = None
    """(rows, cols): True in undeclared fill. It is read as missing, but never inpainted."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.values.shape

    @property
    def xp(self) -> Namespace:
        return namespace(self.values)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of results."""
        return result_dtype(self.values.dtype)

    @property
    def result_bytes(self) -> int:
        return int(self.values.size * self.dtype.itemsize)

    @property
    def is_marked(self) -> bool:
        """Whether any finite values may be missing."""
        return bool(self.masks) or self.nodata is not None or self.fill is not None

    @property
    def channel_axis(self) -> int | None:
        return self.layout.channel_axis

    def on(self, xp: Namespace) -> "Cube":
        """The same cube in the namespace `xp`."""
        if xp is self.xp:
            return self
        masks = tuple(
            xp.broadcast_to(move(_unrepeated(mask), xp), self.shape) for mask in self.masks
        )
        fill = None if self.fill is None else move(self.fill, xp)
        return replace(self, values=move(self.values, xp), masks=masks, fill=fill)

    def part(self, window: Any) -> "Cube":
        """The pixels in `window`: rows and columns, as slices or as arrays that broadcast."""
        masks = tuple(mask[window] for mask in self.masks)
        fill = None if self.fill is None else self.fill[window]
        return replace(self, values=self.values[window], masks=masks, fill=fill)

    def read(self, window: Any = ...) -> Array:
        """A new, contiguous float array of `values[window]`, with NaN wherever data is missing."""
        xp, raw = self.xp, self.values[window]
        floats = raw.astype(self.dtype, order="C")
        absent = [mask[window] for mask in self.masks]
        if self.fill is not None:
            absent.append(xp.broadcast_to(self.fill[:, :, None], self.shape)[window])
        if raw.dtype.kind == "f":
            absent.append(xp.isinf(floats))
        if self.nodata is not None:
            absent.append(floats == self.nodata)
        for mask in absent:
            xp.copyto(floats, np.nan, where=mask)
        return floats

    def floats(self, window: Any = ...) -> Array:
        """Like `read`, but not to be written to, and infinities may stand for missing data too."""
        if self.is_marked:
            return self.read(window)
        return self.xp.ascontiguousarray(self.values[window], self.dtype)


def as_cube(
    data: Any,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
) -> Cube:
    """Check an array in memory and view it as a cube, without copying it."""
    values = as_array(data)
    _check_values(values)
    layout = Layout(values.ndim, _band_axis(values.shape, channel_axis))
    masks = []
    if isinstance(data, np.ma.MaskedArray) and data.mask is not np.ma.nomask:
        masks.append(np.ma.getmaskarray(data))
    if missing is not None:
        mask = move(as_array(missing), values)
        masks.append(_full_mask(mask, values.shape, layout.channel_axis))
    if nodata is not None:
        nodata = float(as_stored(nodata, values.dtype))
    return Cube(layout.to_cube(values), tuple(map(layout.to_cube, masks)), nodata, layout)


def _unrepeated(array: Array) -> Array:
    """`array` as it was before it was broadcast."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def _check_values(values: Array) -> None:
    if values.dtype.kind == "c":
        raise TypeError(
            "The data is complex. Pass its magnitude, or its real and imaginary parts in turn."
        )
    if values.dtype.kind not in "biuf":
        raise TypeError(
            f"Expected an array of numbers, not of {values.dtype}. For a file, pass "
            "gpunoise.io.read(path)."
        )
    if values.ndim not in (2, 3):
        raise ValueError(
            f"Expected a 2-D picture or a 3-D cube, but the data has {values.ndim} dimensions: "
            f"shape {values.shape}. Reshape it to (rows, cols, bands), or pass one cube at a time."
        )
    if values.size == 0:
        raise ValueError(f"The data is empty: its shape is {values.shape}. Check how it was cut.")


def _band_axis(shape: tuple[int, ...], channel_axis: int | None) -> int | None:
    if len(shape) == 2:
        if channel_axis is not None:
            if channel_axis not in (0, 1, -1, -2):
                raise ValueError(
                    f"channel_axis is {channel_axis!r}, but a table of spectra has axes 0 and 1. "
                    "For a picture, leave it out."
                )
            return int(channel_axis) % 2
        return None
    if channel_axis is None:
        if _looks_bands_first(*shape):
            raise ValueError(
                f"The shape {shape} looks like (bands, rows, cols). Pass channel_axis=0 if it "
                "is, or channel_axis=-1 if the bands come last."
            )
        return 2
    if not isinstance(channel_axis, int | np.integer) or not -3 <= channel_axis < 3:
        raise ValueError(f"channel_axis is {channel_axis!r}, but a cube has axes 0, 1 and 2.")
    return int(channel_axis) % 3


def _looks_bands_first(first: int, second: int, third: int) -> bool:
    if second == third >= max(4 * first, 128):
        return True
    few_large_pictures = first <= 16 and min(second, third) >= max(16 * first, 64)
    # A single row with many bands, such as 1×300×224, must still pass.
    return few_large_pictures and (first > 1 or second == third or third > 640)


def _full_mask(mask: Array, shape: tuple[int, ...], axis: int | None) -> Array:
    if mask.dtype != np.bool_:
        raise TypeError(
            f"missing= must be boolean, True where data is absent, not {mask.dtype}. "
            "To mark one value as absent, use nodata=."
        )
    xp = namespace(mask)
    if axis is not None and mask.shape == shape[:axis] + shape[axis + 1 :]:
        return xp.broadcast_to(xp.expand_dims(mask, axis), shape)
    if mask.ndim != len(shape) or any(
        given not in (1, size) for given, size in zip(mask.shape, shape, strict=True)
    ):
        raise ValueError(
            f"missing= has shape {mask.shape}. Give it the data's shape, {shape}, or one value "
            "for each pixel."
        )
    return xp.broadcast_to(mask, shape)
