"""Cutting all the variables of a container to the selection of its cubes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpunoise.io.containers import conventions, cubes, geo
from gpunoise.io.containers.geo.edits import Cut
from gpunoise.io.containers.tree import Tree, Variable
from gpunoise.io.scene import Scene

Picks = dict[tuple[str | None, int], Sequence[int]]
"""The indices that remain of a dimension, by its name and length."""


class Selected(NamedTuple):
    tree: Tree
    stale: list[str]
    """The descriptions of place that could not be moved, and are left out."""
    uncut: list[str]
    """The variables that may share a cut axis, though nothing says so."""


def selected(source: Tree, scenes: Mapping[str, Scene]) -> Selected:
    """`source` with all that shares an axis with the cubes of these `scenes` cut as they are."""
    if all(scene.cut is None for scene in scenes.values()):
        return Selected(source, [], [])
    picks, (name, first) = _picks(source, scenes), next(iter(scenes.items()))
    whole = first.axes.spatial(source.variables[name].shape)
    rows, cols = (first.cut or (range(whole[0]), range(whole[1])))[:2]
    own: dict[str, dict[int, Sequence[int]]] = {}
    for other, variable in source.variables.items():
        sides = enumerate(zip(variable.dims, variable.shape, strict=True))
        own[other] = {axis: picks[side] for axis, side in sides if side in picks}
        if first.is_cropped and not own[other]:
            own[other] = _of_finer_picture(variable, whole, (rows, cols))
    tree = source
    for cube, scene in scenes.items():
        bands, count = scene.band_numbers, scene.axes.scene_shape(source.variables[cube].shape)[2]
        if bands != tuple(range(count)):
            own |= {other: {0: bands} for other in cubes.along(source, cube, scene.axes, 2)}
            for owner, attrs in [(cube, source.variables[cube].attrs), *source.groups.items()]:
                tree = tree.with_attrs(owner, _of_bands(attrs, count, bands))
    tree = tree.with_variables({n: tree.variables[n].taken(own[n]) for n in own if own[n]})
    tree, stale = geo.moved(Cut(source, tree, name, first.axes, rows, cols))
    shortened = {size for size, lines in zip(whole, (rows, cols), strict=True) if len(lines) < size}
    uncut = [
        other
        for other, v in tree.variables.items()
        if not v.changed
        and any(not dim and n in shortened for dim, n in zip(v.dims, v.shape, strict=True))
    ]
    return Selected(_with_new_shapes(source, tree, scenes), stale, uncut)


def _picks(tree: Tree, scenes: Mapping[str, Scene]) -> Picks:
    picks: Picks = {}
    for name, scene in scenes.items():
        cube = tree.variables[name]
        for dim, size, role in zip(cube.dims, cube.shape, scene.axes.roles, strict=True):
            lines = tuple(range(size) if role is None or not scene.cut else scene.cut[role])
            if picks.setdefault((dim, size), lines) != lines:
                raise ValueError(
                    f"{name} shares the dimension {dim} with another cube, and is cut otherwise. "
                    "Select the same of both, or write them to separate files."
                )
    return {side: lines for side, lines in picks.items() if lines != tuple(range(side[1]))}


def _of_finer_picture(
    variable: Variable, whole: tuple[int, int], window: tuple[range, range]
) -> dict[int, Sequence[int]]:
    """A picture with a multiple of the rows and columns, such as a panchromatic one, follows."""
    factor = variable.shape[0] // whole[0] if len(variable.shape) > 1 else 0
    if (
        not factor
        or variable.shape[:2] != (factor * whole[0], factor * whole[1])
        or any(variable.dims)
    ):
        return {}
    return {axis: range(factor * at.start, factor * at.stop) for axis, at in enumerate(window)}


def _of_bands(attrs: Mapping[str, Any], count: int, bands: tuple[int, ...]) -> dict[str, Any]:
    return {
        key: value[list(bands)] if isinstance(value, np.ndarray) else [value[at] for at in bands]
        for key, value in attrs.items()
        if conventions.is_of_each_band(key, value, count)
    }


def _with_new_shapes(source: Tree, tree: Tree, scenes: Mapping[str, Scene]) -> Tree:
    """An attribute of a cube may repeat its shape, as NEON's Dimensions does."""
    for name in scenes:
        cube = tree.variables[name]
        for key, value in cube.attrs.items():
            if key.lower() in ("dimensions", "shape") and np.array_equal(
                value, source.variables[name].shape
            ):
                tree = tree.with_attrs(name, {key: np.array(cube.shape, np.asarray(value).dtype)})
    return tree
