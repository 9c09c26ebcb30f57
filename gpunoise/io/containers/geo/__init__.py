"""The ways in which a container says where its cube lies. Each is read, and follows a window."""

from dataclasses import replace

from gpunoise.io.axes import Axes
from gpunoise.io.containers.geo import (
    cf,
    corners,
    geotransform,
    hdfeos,
    lookup_table,
    map_info,
    swath,
)
from gpunoise.io.containers.geo.edits import Cut, Edits
from gpunoise.io.containers.tree import Tree
from gpunoise.io.metadata import is_of_extent
from gpunoise.io.places import Place

_GRIDS = (cf, map_info, hdfeos, corners, geotransform)
"""Each has `place_of` and `moved`. The first that knows the place is believed."""


def place_of(tree: Tree, name: str, axes: Axes) -> tuple[Place | None, set[str]]:
    """Where the cube `name` lies, and the variables that say so."""
    crs, used = None, set[str]()
    for kind in _GRIDS:
        place, variables = kind.place_of(tree, name, axes)
        crs, used = crs or place.crs, used | variables
        if replace(place, crs=None) != Place():
            return replace(place, crs=crs or geotransform.crs_of(tree, name)), used
    return (Place(crs) if crs else None), used


def moved(cut: Cut) -> tuple[Tree, list[str]]:
    """The cut tree with every description of place moved, and the names of those left out."""
    edits: Edits = hdfeos.moved(cut)  # which also counts the bands
    for kind in (lookup_table, swath, *_GRIDS) if cut.is_cropped else ():
        edits = kind.moved(cut) | edits
    tree = cut.tree
    owners = {
        owner: attrs
        for name, variable in tree.variables.items()
        if cut.is_cropped and variable.shape != cut.source.variables[name].shape
        for owner, attrs in tree.scope(name)
    }
    stale = [(owner, key) for owner in owners for key in owners[owner] if is_of_extent(key)]
    edits = dict.fromkeys(stale) | edits
    for (owner, key), value in edits.items():
        if key is None:
            tree = tree.with_variables({owner: value})
        else:
            tree = tree.with_attrs(owner, {key: value})
    return tree, [str(key) for (_, key), value in edits.items() if value is None]
