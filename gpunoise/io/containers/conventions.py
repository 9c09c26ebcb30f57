"""Metadata as variables and attributes, after the CF conventions, and back."""

import re
from typing import Any

import numpy as np

from gpunoise.io import metadata as names
from gpunoise.io.axes import INTERLEAVES, WAVELENGTHS, Axes
from gpunoise.io.containers import geo
from gpunoise.io.containers.cubes import DIMS, along
from gpunoise.io.containers.geo import cf
from gpunoise.io.containers.tree import Tree, Variable, base_name
from gpunoise.io.metadata import Metadata, as_number, as_unicode, spelled

FILL = "_FillValue"
NODATA_KEYS = (FILL, "missing_value", "nodata", "Data_Ignore_Value", "data_ignore_value")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
STALE = re.compile(r"actual_(range|min|max)|STATISTICS_.*|least_significant_digit|_Quantize.*")

_OF_ALL_BANDS = {"scale_factor": names.GAINS, "add_offset": names.OFFSETS, "units": names.UNITS}
_STRUCTURAL = (*NODATA_KEYS, *RANGE_KEYS, "grid_mapping", "coordinates", "interleave", "_Unsigned")
_COLUMNS = {key.replace(" ", "_"): key for key in names.OF_EACH_BAND} | {
    **dict.fromkeys(("good_wavelengths", "good_bands", "bad_band_list"), names.GOOD),
    **dict.fromkeys(("band_name", "bandnames"), names.NAMES),
    "bandwidth": names.FWHM,
}


def is_of_each_band(key: str, value: Any, count: int) -> bool:
    """Whether an attribute is a list with an entry for each band. A short one may be by chance."""
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    likely = (count > 4 and not names.is_of_extent(key)) or _column(key) in names.OF_EACH_BAND
    return listed and len(value) == count and likely


def _column(name: str) -> str:
    if WAVELENGTHS.fullmatch(name):
        return names.WAVELENGTH
    return _COLUMNS.get(name.lower().replace(" ", "_"), name)


def metadata_of(tree: Tree, name: str, axes: Axes) -> tuple[Metadata, set[str]]:
    """What the tree says of the cube `name`, and the variables that this takes in."""
    cube = tree.variables[name]
    count = axes.scene_shape(cube.shape)[2]
    attrs = {key: own[key] for _, own in [*tree.scope(name)][::-1] for key in own}
    fields, bands = {}, {}
    for key, value in attrs.items():
        if is_of_each_band(key, value, count):
            column = _OF_ALL_BANDS.get(key) or _column(key)
            bands[names.NAMES if key == "long_name" else column] = tuple(map(spelled, value))
        elif key in _OF_ALL_BANDS and key in cube.attrs:
            bands[_OF_ALL_BANDS[key]] = (spelled(value),) * count
        elif key not in _STRUCTURAL and not STALE.fullmatch(key):
            fields[names.WAVELENGTH_UNITS if key == "wavelength_units" else key] = spelled(value)
    place, used = geo.place_of(tree, name, axes)
    for other, vector in along(tree, name, axes, 2).items():
        unit = spelled(vector.attrs.get("units", vector.attrs.get("Units", "")))
        column = _column(base_name(other))
        values = vector.whole()
        if (base_name(other),) == vector.dims and column != names.WAVELENGTH:
            if vector.is_text or names.nanometres_in(unit):
                column = names.NAMES if vector.is_text else names.WAVELENGTH
            elif np.array_equal(values - values[0], np.arange(count)):
                used.add(other)  # it only counts the bands
                continue
        if column in bands:
            continue
        values = vector.unpacked(values)
        bands[column] = tuple(map(spelled, values * 1 if values.dtype.kind == "b" else values))
        if column == names.WAVELENGTH and unit:
            fields[names.WAVELENGTH_UNITS] = unit
        used.add(other)
    interleave = spelled(attrs.get("interleave", "")).lower()
    interleave = interleave if interleave in INTERLEAVES else axes.interleave
    nodata = next(iter(marks_of(cube)), None)
    return Metadata(fields, bands, nodata, _valid_range(cube), place, interleave), used


def marks_of(cube: Variable) -> list[float]:
    """The values that mark missing data, the main one first. NaN counts only if it is alone."""
    marks = [mark for key in NODATA_KEYS for mark in _numbers(cube, key)]
    marks += [] if cube.default_fill is None else [cube.default_fill]
    return list(dict.fromkeys(mark for mark in marks if mark == mark)) or marks[:1]


def default_fill(dtype: np.dtype[Any]) -> float | None:
    """What NetCDF fills gaps with. Bytes have no value to spare, so its guide counts none."""
    if dtype.kind == "f":
        return 15.0 * 2**119
    if dtype.kind not in "iu" or dtype.itemsize == 1:
        return None
    wide, limits = int(dtype.itemsize == 8), np.iinfo(dtype)
    return limits.min + 1 + wide if dtype.kind == "i" else limits.max - wide


def _numbers(cube: Variable, key: str) -> list[float]:
    if key not in cube.attrs:
        return []
    values = np.ravel(cube.attrs[key])
    if values.dtype.kind == "i" and cube.dtype.kind == "u" and "_Unsigned" in cube.attrs:
        values = values.astype(cube.dtype)
    return values.tolist() if values.dtype.kind in "iuf" else [as_number(spelled(values))]


def _valid_range(cube: Variable) -> tuple[float, float] | None:
    both, low, high = (_numbers(cube, key) for key in RANGE_KEYS)
    if not (len(both) == 2 or low or high):
        return None
    low, high = (both[:1], both[1:]) if len(both) == 2 else (low or [-np.inf], high or [np.inf])
    given = [np.asarray(cube.attrs[key]).dtype.kind for key in RANGE_KEYS if key in cube.attrs]
    # Limits in floats on packed integers are meant for the unpacked values, against the rules.
    packed = cube.dtype.kind in "iu" and "scale_factor" in cube.attrs and "f" in given
    return (low[0], high[0]) if low[0] < high[0] and not packed else None


def tree_of(metadata: Metadata, cube: Variable, axes: Axes) -> Tree:
    """A new container for `cube`, which is named so, and all of `metadata`."""
    fields = {as_unicode(key): as_unicode(text) for key, text in metadata.fields.items()}
    attrs: dict[str, Any] = {}
    variables = {}
    unit = fields.pop(names.WAVELENGTH_UNITS, None) if names.WAVELENGTH in metadata.bands else None
    uniform = {column: key for key, column in _OF_ALL_BANDS.items()}
    for column, texts in metadata.bands.items():
        values = _typed(column, texts)
        if column in uniform and len(set(texts)) == 1:
            attrs[uniform[column]] = values[0] if column == names.UNITS else float(values[0])
            continue
        units = {"units": unit} if unit and column in (names.WAVELENGTH, names.FWHM) else {}
        name = re.sub(r"\W", "_", column)
        name = f"band_{name}" if name in ("cube", *DIMS, cf.MAPPING) else name
        variables[name] = Variable.of_array(values, DIMS[2:], **units)
    if names.WAVELENGTH in variables and 2 in axes.roles:
        attrs["coordinates"] = names.WAVELENGTH
    if metadata.place:
        variables |= cf.variables_of(metadata.place, axes.scene_shape(cube.shape))
        attrs["grid_mapping"] = cf.MAPPING
    if metadata.interleave not in (None, axes.interleave):
        attrs["interleave"] = metadata.interleave
    # These would be taken for statements about the cube.
    root = {f"source {key}" if key in _STRUCTURAL else key: text for key, text in fields.items()}
    named = Variable(
        cube.shape, cube.dtype, cube.read, axes.stored(DIMS, None), attrs, changed=True
    )
    return Tree({"cube": named} | variables, {"": root})


def _typed(column: str, texts: tuple[str, ...]) -> Any:
    numbers = np.array([as_number(text) for text in texts], np.float64)
    if column in (names.GAINS, names.OFFSETS):
        return np.nan_to_num(numbers, nan=column == names.GAINS)
    if column in names.NUMERIC or (column not in names.OF_EACH_BAND and np.isfinite(numbers).all()):
        return numbers
    return np.array([as_unicode(text) for text in texts])


def attrs_of_output(
    cube: Variable, before: Metadata, now: Metadata, dtype: Any, same_format: bool
) -> dict[str, Any]:
    """The cube's attributes once its values, and perhaps its type and no-data value, are new."""
    result = {key: value for key, value in cube.attrs.items() if not STALE.fullmatch(key)}
    same_mark = repr(before.nodata) == repr(now.nodata)
    # A no-data value that the format or the product implies goes on being implied.
    implied = same_format and same_mark and dtype == cube.dtype.newbyteorder("=")
    if dtype.kind != "u":
        result.pop("_Unsigned", None)
    usable = now.nodata is not None and names.holds(dtype, now.nodata)
    marks = [key for key in NODATA_KEYS if key in result] or [FILL] * (usable and not implied)
    for key in marks:
        if not usable:
            del result[key]
        elif key == FILL or not same_mark:
            result[key] = dtype.type(now.nodata)
    if cube.default_fill is not None and not implied and names.holds(dtype, cube.default_fill):
        result.setdefault(FILL, dtype.type(cube.default_fill))
    for key in RANGE_KEYS if now.valid_range else ():
        if key in result and np.asarray(result[key]).dtype != dtype:
            limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
            both = np.clip(np.array(now.valid_range, float), limits.min, limits.max).astype(dtype)
            result[key] = dict(zip(RANGE_KEYS, (both, *both), strict=True))[key]
    return result
