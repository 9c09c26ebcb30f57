"""xarray's DataArray: its band axis and no-data value come from its labels."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpunoise.inputs import result_dtype
from gpunoise.io.containers.conventions import NODATA_KEYS, RANGE_KEYS
from gpunoise.io.derived import OF_LEVEL, OF_UNIT
from gpunoise.io.labelled import HISTORY_ENCODING, band_axis_of, is_dataarray
from gpunoise.io.metadata import appended

_OF_INTEGERS = (*NODATA_KEYS, "_Unsigned", "fill_value", "filters", "serializer")
"""The keys of an `encoding` that hold only for the integer type that it names."""
_OF_QUANTITY = (
    *NODATA_KEYS,
    *RANGE_KEYS,
    "actual_range",
    "_Unsigned",
    "standard_name",
    "long_name",
)
"""The attributes that are false of any other quantity."""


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
    if (xarray := sys.modules.get("xarray")) is not None and isinstance(array, xarray.Dataset):
        names = ", ".join(map(str, array.data_vars))
        raise TypeError(f"A Dataset is not one cube. Pass one of its variables: {names}.")
    if not is_dataarray(array):
        missing = bare(missing) if is_dataarray(missing) else missing
        return Unlabelled(array, channel_axis, missing, nodata)
    if is_dataarray(missing):
        if not set(missing.dims) <= set(array.dims):
            raise ValueError(
                f"missing= has dimensions {missing.dims}, and the data has {array.dims}."
            )
        missing = bare(missing.broadcast_like(array).transpose(*array.dims))
    if nodata is None:
        declared = [array.attrs[name] for name in NODATA_KEYS if array.attrs.get(name) is not None]
        nodata = np.ravel(declared[0])[0] if declared else None
    return Unlabelled(bare(array), band_axis_of(array, channel_axis), missing, nodata)


def relabel(result: Any, given: Any, history: str = "") -> Any:
    """`result` with the dimensions, coordinates and attributes of `given`, if that has any."""
    if not is_dataarray(given):
        return result
    labelled, encoding = given.copy(deep=False, data=result), dict(given.encoding)
    if (stored := np.dtype(encoding.get("dtype", float))).kind in "iub":
        # xarray would round to that type and wrap around. The gain stays, since a valid range
        # among the attributes is in packed units.
        encoding = {key: value for key, value in encoding.items() if key not in _OF_INTEGERS}
        encoding["dtype"] = result_dtype(stored)
    if history:
        encoding[HISTORY_ENCODING] = appended(encoding.get(HISTORY_ENCODING), history)
    labelled.encoding = encoding
    return labelled


def derived(array: Any, values: Any, suffix: str, has_unit: bool = False) -> Any:
    """`values` of another quantity on the coordinates of `array`, with the attributes that hold."""
    patterns = (OF_LEVEL,) if has_unit else (OF_LEVEL, OF_UNIT)
    result = array.copy(deep=False, data=values)
    result.name = suffix if array.name is None else f"{array.name}_{suffix}"
    result.attrs = {
        key: value
        for key, value in array.attrs.items()
        if key not in _OF_QUANTITY and not any(each.search(str(key)) for each in patterns)
    }
    kept = "grid_mapping", HISTORY_ENCODING
    result.encoding = {key: value for key, value in array.encoding.items() if key in kept}
    return result


def with_components(array: Any, values: Any, axis: int) -> Any:
    """`values` that have a dimension "component" where `array` has its bands."""
    bands, count = array.dims[axis], array.shape[axis]
    dims = ["component" if dim == bands else dim for dim in array.dims]
    coords = {name: coord for name, coord in array.coords.items() if bands not in coord.dims}
    attrs = {key: of for key, of in array.attrs.items() if np.ndim(of) != 1 or len(of) != count}
    result = sys.modules["xarray"].DataArray(values, coords, dims, array.name, attrs)
    result.encoding = array.encoding
    return result
