"""Map coordinates as a CF grid mapping, in the form that GDAL and rioxarray also use."""

import json
from typing import Any

import numpy as np

from gpunoise.io.axes import Axes
from gpunoise.io.containers.cubes import DIMS, along
from gpunoise.io.containers.tree import Tree, Variable, base_name
from gpunoise.io.metadata import spelled
from gpunoise.io.places import Place

MAPPING = "spatial_ref"
_GDAL_ORDER = (2, 0, 1, 5, 3, 4)


def mapping_of(tree: Tree, name: str) -> str | None:
    """The variable that holds the grid mapping of the cube `name`."""
    wanted = spelled(tree.variables[name].attrs.get("grid_mapping", MAPPING))
    return next((other for other in tree.variables if base_name(other) == wanted), None)


def place_of(tree: Tree, name: str, axes: Axes) -> tuple[Place | None, set[str]]:
    """Where the cube `name` lies, and the variables that say so."""
    mapping = mapping_of(tree, name)
    place = _of_attrs(tree.variables[mapping].attrs if mapping else {})
    used = {mapping} if mapping and place != Place() else set()
    crs, transform = place.crs, place.transform
    down, across = (_regular(tree, name, axes, role) for role in (0, 1))
    if down and across:
        (row_name, top, height), (col_name, left, width) = down, across
        found = width, 0.0, left - width / 2, 0.0, height, top - height / 2
        # Slicing in xarray leaves the attribute as it was, so the coordinates have the last word.
        if not transform or not np.allclose(found, transform, 1e-7, 1e-3 * abs(width)):
            transform = found
        unit = spelled(tree.variables[col_name].attrs.get("units", ""))
        if unit.startswith("degree") or base_name(col_name).lower().startswith("lon"):
            crs = crs or (None if mapping else "EPSG:4326")
        used |= {row_name, col_name}
    place = Place(crs, transform, place.points, place.rpcs)
    return (None if place == Place() else place), used


def _regular(tree: Tree, name: str, axes: Axes, role: int) -> tuple[str, float, float] | None:
    """The evenly spaced coordinate of the rows or columns: its name, first value and step."""
    for other, vector in along(tree, name, axes, role).items():
        if vector.is_numeric and vector.dims == (base_name(other),) and vector.shape[0] > 1:
            values = vector.whole().astype(np.float64)
            step = (values[-1] - values[0]) / (len(values) - 1)
            counts = step == 1 and values[0] in (0, 1)
            if step and not counts and np.allclose(np.diff(values), step, 0.02, 0):
                return other, float(values[0]), float(step)
    return None


def _of_attrs(attrs: Any) -> Place:
    crs = attrs.get("crs_wkt", attrs.get("spatial_ref"))
    numbers = spelled(attrs.get("GeoTransform", "")).strip("{}").replace(",", " ").split()
    transform = None
    if len(numbers) == 6:
        transform = tuple(float(numbers[_GDAL_ORDER.index(at)]) for at in range(6))
    points = json.loads(spelled(attrs.get("ground_control_points", "[]")))
    rpcs = json.loads(spelled(attrs.get("rpcs", "{}")))
    return Place(spelled(crs) if crs else None, transform, tuple(map(tuple, points)), rpcs)


def _as_attrs(place: Place) -> dict[str, str]:
    attrs = {"crs_wkt": place.crs, "spatial_ref": place.crs} if place.crs else {}
    if place.transform:
        attrs["GeoTransform"] = " ".join(repr(place.transform[at]) for at in _GDAL_ORDER)
    lists = {"ground_control_points": place.points, "rpcs": place.rpcs}
    return attrs | {key: json.dumps(value) for key, value in lists.items() if value}


def shifted_attrs(attrs: Any, top: int, left: int) -> dict[str, Any]:
    """Those of a grid mapping, for a window that begins at row `top` and column `left`."""
    moved = _as_attrs(_of_attrs(attrs).shifted(top, left))
    return {key: moved.get(key, value) for key, value in attrs.items()}


def variables_of(place: Place, shape: tuple[int, int, int]) -> dict[str, Variable]:
    variables = {MAPPING: Variable.of_array(np.int32(0), **_as_attrs(place))}
    if place.transform and place.transform[1] == place.transform[3] == 0:
        width, _, left, _, height, top = place.transform
        geographic = (place.crs or "").startswith("GEOG")
        for dim, size, start, step, degrees, side in (
            (DIMS[0], shape[0], top, height, "latitude", "north"),
            (DIMS[1], shape[1], left, width, "longitude", "east"),
        ):
            attrs = {"axis": dim.upper(), "standard_name": f"projection_{dim}_coordinate"}
            if geographic:
                attrs |= {"standard_name": degrees, "units": f"degrees_{side}"}
            centres = start + step * (np.arange(size) + 0.5)
            variables[dim] = Variable.of_array(centres, (dim,), **attrs)
    return variables
