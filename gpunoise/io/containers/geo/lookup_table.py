"""A geometry lookup table: for each cell of a map, the column and row of a swath that fall there.

They count from 1. A cell without a pixel has 0, and one that borrows a neighbour's is negative.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.containers.geo.edits import Cut, Edits
from gpunoise.io.containers.tree import Block, Tree

TRANSFORM = "geo_?transform"
"""The attribute that places the map."""


def tables(tree: Tree, name: str) -> list[str]:
    """The variables with the rows and with the columns, or none."""
    found = [other for axis in "yx" for other in tree.variables_near(name, f"glt_{axis}")[:1]]
    alike = len(found) == 2 and len({tree.variables[other].shape for other in found}) == 1
    return found if alike else []


def moved(cut: Cut) -> Edits:
    """The map stays as it is. Its cells point into the window, or are emptied."""
    if not (names := tables(cut.source, cut.name)):
        return {}
    variables, window = [cut.source.variables[name] for name in names], (cut.rows, cut.cols)

    def read(axis: int, block: Block) -> HostArray:
        given = [np.asarray(variable.read(block)) for variable in variables]
        inside = np.ones(given[0].shape, bool)
        for numbers, lines in zip(given, window, strict=True):
            inside &= (np.abs(numbers) > lines.start) & (np.abs(numbers) <= lines.stop)
        own = given[axis]
        empty = (own == variables[axis].attrs.get("_FillValue", 0)) | (own != own)
        shifted = np.where(inside, own - np.sign(own) * window[axis].start, 0)
        return np.where(empty, own, shifted).astype(own.dtype)

    edits: Edits = {
        (name, None): replace(variables[axis], read=partial(read, axis), changed=True)
        for axis, name in enumerate(names)
    }
    attr = cut.source.attr_near(cut.name, TRANSFORM)
    return edits | {attr[:2]: attr[2]} if attr else edits
