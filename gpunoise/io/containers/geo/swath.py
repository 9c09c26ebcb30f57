"""A latitude and a longitude for each pixel, and the attributes that give their bounds."""

from collections.abc import Sequence

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.axes import Axes
from gpunoise.io.containers.geo.edits import Cut, Edits
from gpunoise.io.containers.tree import Tree, Variable, base_name
from gpunoise.io.places import Place

_NAMES = r"lat(itude)?(_\w+)?", r"lon(g|gitude)?(_\w+)?"
_BOUNDS = (
    ("geospatial_lat_min", "southernmost_latitude", "geospatial_lat_max", "northernmost_latitude"),
    ("geospatial_lon_min", "westernmost_longitude", "geospatial_lon_max", "easternmost_longitude"),
)
_POINTS_PER_SIDE = 10


def coordinates(tree: Tree, name: str, axes: Axes) -> list[Variable]:
    """The latitudes and the longitudes of the cube `name`, each (rows, cols), or nothing."""
    dims, found = axes.spatial(tree.variables[name].dims), []
    for pattern in _NAMES:
        near = [
            other
            for other in tree.variables_near(name, pattern)
            if tree.variables[other].is_numeric and tree.variables[other].dims in (dims, dims[::-1])
        ]
        # Latitude_SWIR belongs to SWIR_Cube.
        own = [n for n in near[:2] if base_name(n).partition("_")[2] in base_name(name)]
        for other in (own or near)[:1]:
            variable = tree.variables[other]
            found.append(variable if variable.dims == dims else variable.transposed())
    return found if len(found) == 2 else []


def sample(degrees: list[Variable], rows: Sequence[int], cols: Sequence[int]) -> HostArray:
    """(2, rows, cols) of `coordinates`, with NaN for fill."""
    planes = []
    for variable in degrees:
        lines = [np.asarray(variable.read(np.s_[row : row + 1, :]))[0, cols] for row in rows]
        planes.append(_in_degrees(variable, np.array(lines)))
    return np.array(planes)


def _in_degrees(variable: Variable, stored: HostArray) -> HostArray:
    values = variable.unpacked(stored.astype(np.float64))
    fill = stored == variable.attrs.get("_FillValue", np.nan)
    return np.where((np.abs(values) <= 360) & ~fill, values, np.nan)


def control_points(tree: Tree, name: str, axes: Axes) -> Place | None:
    """A lattice of the pixels' own coordinates, by which a raster of the swath can be warped."""
    if not (degrees := coordinates(tree, name, axes)):
        return None
    rows, cols = (
        np.unique(np.linspace(0, size - 1, _POINTS_PER_SIDE).astype(int)).tolist()
        for size in degrees[0].shape
    )
    north, east = sample(degrees, rows, cols)
    if not (known := np.isfinite(north + east)).any():
        return None
    if np.ptp(east[known]) > 180:  # across the date line
        east = east % 360
    points = (
        (
            rows[down] + 0.5,
            cols[across] + 0.5,
            east[down, across].item(),
            north[down, across].item(),
            0.0,
        )
        for down, across in np.argwhere(known)
    )
    return Place("EPSG:4326", points=tuple(points))


def moved(cut: Cut) -> Edits:
    edits: Edits = {}
    for variable, keys in zip(coordinates(cut.tree, cut.name, cut.axes), _BOUNDS, strict=False):
        if cut.source.attr_near(cut.name, "|".join(keys)) is None:
            continue
        values = _in_degrees(variable, variable.whole())
        if (values := values[np.isfinite(values)]).size and np.ptp(values) <= 180:
            for key, value in zip(keys, np.repeat([values.min(), values.max()], 2), strict=True):
                edits |= cut.edit(key, value)
    return edits
