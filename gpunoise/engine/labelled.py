"""xarray's DataArray: its band axis and no-data value come from its labels."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_BAND_NAMES = {
    "band", "bands", "wavelength", "wavelengths", "wl", "wvl", "channel", "channels", "spectral",
}  # fmt: skip
_PLACE_NAMES = {
    "x", "y", "lat", "lon", "latitude", "longitude", "row", "rows", "col", "cols", "column",
    "columns", "line", "lines", "sample", "samples", "downtrack", "crosstrack",
}  # fmt: skip
_NODATA_NAMES = ("_FillValue", "missing_value", "nodata")


def is_labelled(data: object) -> bool:
    """Whether `data` is a DataArray. Never imports xarray."""
    xarray = sys.modules.get("xarray")
    if xarray is not None and isinstance(data, xarray.Dataset):
        names = ", ".join(map(str, data.data_vars))
        raise TypeError(f"A Dataset is not one cube. Pass one of its variables: {names}.")
    return xarray is not None and isinstance(data, xarray.DataArray)


@dataclass(frozen=True)
class _InFile:
    """A variable that xarray reads only when it is sliced."""

    variable: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks = None

    def __getitem__(self, index: Any) -> Any:
        return self.variable[index].to_numpy()


def bare(array: Any) -> Any:
    """The values of a DataArray, unread."""
    variable = array.variable
    # `.data` would load a variable that is still in its file, and no public name tells of that.
    in_file = array.chunks is None and not variable._in_memory
    return _InFile(variable, array.shape, array.dtype) if in_file else array.data


class Unlabelled(NamedTuple):
    """An array without labels, and what they said of it."""

    values: Any
    channel_axis: int | None
    missing: Any
    nodata: Any


def unlabel(array: Any, channel_axis: Any, missing: Any, nodata: Any) -> Unlabelled:
    """The same arguments without xarray's types. `channel_axis` may name a dimension."""
    if not is_labelled(array):
        missing = bare(missing) if is_labelled(missing) else missing
        return Unlabelled(array, channel_axis, missing, nodata)
    if isinstance(channel_axis, str):
        if channel_axis not in array.dims:
            raise ValueError(
                f"channel_axis is {channel_axis!r}, but the dimensions are {array.dims}."
            )
        channel_axis = array.dims.index(channel_axis)
    if channel_axis is None and array.ndim == 3:
        channel_axis = _band_axis([str(name).lower() for name in array.dims])
    if is_labelled(missing):
        if not set(missing.dims) <= set(array.dims):
            raise ValueError(
                f"missing= has dimensions {missing.dims}, and the data has {array.dims}."
            )
        missing = bare(missing.broadcast_like(array).transpose(*array.dims))
    if nodata is None:
        declared = [
            array.attrs[name] for name in _NODATA_NAMES if array.attrs.get(name) is not None
        ]
        nodata = np.ravel(declared[0])[0] if declared else None
    return Unlabelled(bare(array), channel_axis, missing, nodata)


def relabel(result: Any, given: Any) -> Any:
    """`result` with the dimensions, coordinates and attributes of `given`, if that has any."""
    return given.copy(deep=False, data=result) if is_labelled(given) else result


def _band_axis(names: list[str]) -> int | None:
    """The one dimension that is named for bands, else the one that is not named for a place."""
    for axes in (
        [axis for axis, name in enumerate(names) if name in _BAND_NAMES],
        [axis for axis, name in enumerate(names) if name not in _PLACE_NAMES],
    ):
        if len(axes) == 1:
            return axes[0]
    return None
