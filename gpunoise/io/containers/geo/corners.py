"""A grid given by the centres of its corner pixels, as PRISMA's level 2D has it."""

import math

import numpy as np

from gpunoise.io.axes import Axes
from gpunoise.io.containers.geo import swath
from gpunoise.io.containers.geo.edits import Cut, Edits, Found, crs_near
from gpunoise.io.containers.tree import Tree
from gpunoise.io.places import Place

_POINTS = {"ULcorner": (0, 0), "URcorner": (0, 1), "LLcorner": (1, 0), "LRcorner": (1, 1)}
"""How far down and across each lies."""


def place_of(tree: Tree, name: str, axes: Axes) -> Found:
    keys = (f"Product_{at}corner_{way}" for at in ("UL", "LR") for way in ("easting", "northing"))
    found = [tree.attr_near(name, key) for key in keys]
    if not all(found) or (crs := crs_near(tree, name)) is None:
        return Place(), set()
    left, top, right, bottom = (float(np.ravel(attr[2])[0]) for attr in found if attr)
    rows, cols = axes.spatial(tree.variables[name].shape)
    # Pixels are square, and the corners are in single precision, which is good to a quarter metre.
    side = round((right - left + top - bottom) / max(rows + cols - 2, 1), 1)
    if not 0 < side < math.inf:
        return Place(), set()
    return Place(crs, (side, 0.0, left - side / 2, 0.0, -side, top + side / 2)), set()


def moved(cut: Cut) -> Edits:
    transform = place_of(cut.source, cut.name, cut.axes)[0].shifted(*cut.corner).transform
    if transform is None:
        return {}
    (side, _, left, _, _, top), edits = transform, Edits()
    degrees = swath.coordinates(cut.tree, cut.name, cut.axes)
    for point, (down, across) in (_POINTS | {"center": (0.5, 0.5)}).items():
        row, col = down * (len(cut.rows) - 1), across * (len(cut.cols) - 1)
        values = {"easting": left + side * (col + 0.5), "northing": top - side * (row + 0.5)}
        if degrees:
            values["lat"], values["long"] = swath.sample(degrees, [int(row)], [int(col)]).ravel()
        for way, value in values.items():
            edits |= cut.edit(f"Product_{point}_{way}", value)
    return edits
