"""GDAL's six numbers as a bare attribute of the cube or of a group around it."""

import re

from gpunoise.io.axes import Axes
from gpunoise.io.containers.geo import cf, lookup_table, swath
from gpunoise.io.containers.geo.edits import Cut, Edits, Found, crs_near
from gpunoise.io.containers.tree import Tree
from gpunoise.io.metadata import spelled
from gpunoise.io.places import Place


def crs_of(tree: Tree, name: str) -> str | None:
    """From an attribute near the cube `name`: WKT, or else an EPSG code."""
    attr = tree.attr_near(name, "spatial_ref|crs(_wkt)?|projection")
    text = spelled(attr[2]) if attr else ""
    return text if re.match(r"[A-Z_]+\[|EPSG:\d+$", text) else crs_near(tree, name)


def place_of(tree: Tree, name: str, axes: Axes) -> Found:
    attr = tree.attr_near(name, lookup_table.TRANSFORM)
    # In a swath, such as EMIT's, they describe the grid that it could be resampled to.
    scanned = any(re.search("track|scan", dim or "") for dim in tree.variables[name].dims)
    if (
        not attr
        or scanned
        or lookup_table.tables(tree, name)
        or swath.coordinates(tree, name, axes)
    ):
        return Place(), set()
    try:
        return cf.of_attrs({"GeoTransform": attr[2]}), set()
    except ValueError:  # no numbers, so something else of that name
        return Place(), set()


def moved(cut: Cut) -> Edits:
    place = place_of(cut.source, cut.name, cut.axes)[0].shifted(*cut.corner)
    numbers = cf.as_attrs(place).get("GeoTransform", "").split()
    return cut.edit(lookup_table.TRANSFORM, [*map(float, numbers)]) if numbers else {}
