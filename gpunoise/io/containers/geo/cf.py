"""Map coordinates as a CF grid mapping, in the form that GDAL and rioxarray also use."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from gpunoise.io.axes import Axes
from gpunoise.io.containers.cubes import DIMS, along
from gpunoise.io.containers.geo.edits import Cut, Edits, Found
from gpunoise.io.containers.tree import Tree, Variable, base_name
from gpunoise.io.metadata import spelled
from gpunoise.io.places import Place

MAPPING = "spatial_ref"
_GDAL_ORDER = (2, 0, 1, 5, 3, 4)


def _mapping_of(tree: Tree, name: str) -> str | None:
    """The variable that holds the grid mapping of the cube `name`."""
    wanted = spelled(tree.variables[name].attrs.get("grid_mapping", MAPPING))
    return next((other for other in tree.variables if base_name(other) == wanted), None)


def place_of(tree: Tree, name: str, axes: Axes) -> Found:
    """Where the cube `name` lies, and the variables that say so."""
    mapping = _mapping_of(tree, name)
    place = _oriented(of_attrs(tree.variables[mapping].attrs if mapping else {}), tree, name, axes)
    used = {mapping} if mapping and place != Place() else set()
    crs, transform = place.crs, place.transform
    down, across = (_regular(tree, name, axes, role) for role in (0, 1))
    if down and across:
        (row_name, top, height), (col_name, left, width) = down, across
        found = width, 0.0, left - width / 2, 0.0, height, top - height / 2
        if _has_x_down(tree, name, axes):
            found, col_name, row_name = found[3:] + found[:3], row_name, col_name
        # Slicing in xarray leaves the attribute as it was, so the coordinates have the last word.
        if not transform or not np.allclose(found, transform, 1e-7, 1e-3 * abs(width)):
            transform = found
        unit = spelled(tree.variables[col_name].attrs.get("units", ""))
        if unit.startswith("degree") or base_name(col_name).lower().startswith("lon"):
            crs = crs or (None if mapping else "EPSG:4326")
        used |= {row_name, col_name}
    return Place(crs, transform, place.points, place.rpcs), used


def _has_x_down(tree: Tree, name: str, axes: Axes) -> bool:
    """As a DataArray may, whose axes are taken as they come."""
    return axes.upright(tree.variables[name].dims) != axes


def _oriented(place: Place, tree: Tree, name: str, axes: Axes) -> Place:
    """A GeoTransform counts columns along x, wherever that axis lies."""
    if not (place.transform and _has_x_down(tree, name, axes)):
        return place
    a, b, c, d, e, f = place.transform
    return replace(place, transform=(b, a, c, e, d, f))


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


def of_attrs(attrs: Any) -> Place:
    crs = attrs.get("crs_wkt", attrs.get("spatial_ref"))
    numbers = spelled(attrs.get("GeoTransform", "")).strip("{}").replace(",", " ").split()
    transform = None
    if len(numbers) == 6:
        transform = tuple(float(numbers[_GDAL_ORDER.index(at)]) for at in range(6))
    points = json.loads(spelled(attrs.get("ground_control_points", "[]")))
    rpcs = json.loads(spelled(attrs.get("rpcs", "{}")))
    return Place(spelled(crs) if crs else None, transform, tuple(map(tuple, points)), rpcs)


def as_attrs(place: Place) -> dict[str, str]:
    attrs = {"crs_wkt": place.crs, "spatial_ref": place.crs} if place.crs else {}
    if place.transform:
        attrs["GeoTransform"] = " ".join(repr(place.transform[at]) for at in _GDAL_ORDER)
    lists = {"ground_control_points": place.points, "rpcs": place.rpcs}
    return attrs | {key: json.dumps(value) for key, value in lists.items() if value}


def moved(cut: Cut) -> Edits:
    """The coordinates are cut like any variable, so only the grid mapping is left to move."""
    if (mapping := _mapping_of(cut.source, cut.name)) is None:
        return {}
    attrs = cut.source.variables[mapping].attrs
    corner = cut.corner[::-1] if _has_x_down(cut.source, cut.name, cut.axes) else cut.corner
    shifted = as_attrs(of_attrs(attrs).shifted(*corner))
    return {(mapping, key): shifted[key] for key in attrs if key in shifted}


def variables_of(place: Place, shape: tuple[int, int, int]) -> dict[str, Variable]:
    variables = {MAPPING: Variable.of_array(np.int32(0), **as_attrs(place))}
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
