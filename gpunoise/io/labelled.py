"""An xarray DataArray as a scene, so that its labels reach a file as a container's would."""

import contextlib
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import to_host
from gpunoise.io.axes import WAVELENGTHS, Axes, find_band_axis
from gpunoise.io.backing import files_behind
from gpunoise.io.containers.conventions import RANGE_KEYS
from gpunoise.io.containers.reader import ContainerArray, scene_of_tree
from gpunoise.io.containers.tree import Block, Tree, Variable
from gpunoise.io.metadata import spelled
from gpunoise.io.scene import Scene

HISTORY_ENCODING = "gpunoise_history"
"""The key of a result's `encoding` that has its history, since its attributes are the input's."""


def is_dataarray(data: object) -> bool:
    """Never imports xarray."""
    return "xarray" in sys.modules and isinstance(data, sys.modules["xarray"].DataArray)


def band_axis_of(array: Any, channel_axis: int | str | None) -> int | None:
    """The axis that `channel_axis` numbers or names, or else the one that the labels point to."""
    if isinstance(channel_axis, str):
        if channel_axis not in array.dims:
            raise ValueError(
                f"channel_axis is {channel_axis!r}, but the dimensions are {array.dims}."
            )
        return int(array.dims.index(channel_axis))
    if channel_axis is not None:
        return channel_axis
    spectral = {
        c.dims: name for name, c in array.coords.items() if WAVELENGTHS.fullmatch(str(name))
    }
    counts = {np.size(of) for key, of in array.attrs.items() if WAVELENGTHS.fullmatch(str(key))}
    return find_band_axis(array.shape, [spectral.get((dim,), dim) for dim in array.dims], counts)


def scene_of_dataarray(array: Any, channel_axis: int | str | None = None) -> Scene:
    """A scene with the name, dimensions, coordinates and attributes of `array`. Nothing is read.

    Its values are those that `array` shows, so the packing of its file is left behind. Its rows
    are the first dimension that is not the bands, whatever that is named. `channel_axis` may name
    a dimension.
    """
    tree = _tree_of(array)
    name = next(iter(tree.variables))
    axes = Axes.of_shape(array.shape, band_axis_of(array, channel_axis), array.dims)
    values = partial(ContainerArray, partial(_read_block, array.variable), Path(name))
    reopen: Any = partial(contextlib.nullcontext, tree)
    scene = scene_of_tree("DataArray", reopen, values, tree, name, axes, files_behind(array))
    return scene.with_history(array.encoding.get(HISTORY_ENCODING, ""))


def _read_block(variable: Any, path: Path | None, name: str | None, block: Block) -> Any:
    values = variable[block].data
    return to_host(values.compute() if hasattr(values, "compute") else values)


def _tree_of(array: Any) -> Tree:
    """The cube comes first."""
    coords = {str(name): _coordinate(coord.variable) for name, coord in array.coords.items()}
    name = str(array.name or "cube").replace("/", "_")
    while name in coords or name in array.dims:
        name += "_values"
    attrs = _attrs(array)
    # rioxarray, and xarray with decode_coords="all", move this attribute to the encoding.
    if (mapping := array.encoding.get("grid_mapping")) in coords:
        attrs["grid_mapping"] = mapping
    if auxiliary := [key for key in coords if key not in array.dims and coords[key].portable]:
        attrs["coordinates"] = " ".join(auxiliary)
    read = partial(_read_block, array.variable, None, None)
    cube = Variable(array.shape, array.dtype, read, tuple(map(str, array.dims)), attrs)
    return Tree({name: cube} | coords)


def _coordinate(variable: Any) -> Variable:
    """Times become numbers with units, as CF has them."""
    xarray = sys.modules["xarray"]
    if not isinstance(variable.dtype, np.dtype):  # one of pandas', such as a category
        plain = getattr(variable.dtype, "base", None) if variable.dtype.kind == "M" else None
        values = np.asarray(variable.data, plain)
        variable = xarray.Variable(variable.dims, values, variable.attrs)
    if variable.dtype.kind in "MO":
        variable = xarray.coders.CFDatetimeCoder().encode(variable)
    elif variable.dtype.kind == "m":
        variable = xarray.coders.CFTimedeltaCoder().encode(variable)
    dims = tuple(map(str, variable.dims))
    if variable.dtype.kind in "biuf":
        read = partial(_read_block, variable, None, None)
        return Variable(variable.shape, variable.dtype, read, dims, _attrs(variable))
    values = variable.to_numpy()
    if all(isinstance(entry, str | bytes) for entry in values.flat):
        values = np.reshape([spelled(entry) for entry in values.flat], values.shape)
    return replace(Variable.of_array(values, dims), attrs=_attrs(variable))


def _attrs(array: Any) -> dict[str, Any]:
    """xarray unpacks the values and leaves their valid range packed, so that is unpacked here."""
    attrs = {str(key): value for key, value in array.attrs.items() if value is not None}
    gain, offset = array.encoding.get("scale_factor", 1), array.encoding.get("add_offset", 0)
    for key in RANGE_KEYS if (gain, offset) != (1, 0) else ():
        if key in attrs and np.asarray(attrs[key]).dtype.kind in "iu":
            attrs[key] = np.asarray(attrs[key]).astype(array.dtype) * gain + offset
    return attrs
