"""What each way of describing a place is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpunoise.io.axes import Axes
from gpunoise.io.containers.tree import Tree
from gpunoise.io.metadata import spelled
from gpunoise.io.places import Place

Found = tuple[Place, set[str]]
"""A place, which is empty if none was found, and the variables that it takes in."""
Edits = dict[tuple[str, str | None], Any]
"""New values by owner and attribute, or a new variable by its name and None."""


@dataclass(frozen=True)
class Cut:
    """A selection of the cube `name`."""

    source: Tree
    tree: Tree
    """With every variable cut that shares an axis with the cube."""
    name: str
    axes: Axes
    rows: range
    cols: range

    @property
    def corner(self) -> tuple[int, int]:
        return self.rows.start, self.cols.start

    @property
    def is_cropped(self) -> bool:
        whole = self.axes.spatial(self.source.variables[self.name].shape)
        return (len(self.rows), len(self.cols)) != whole

    def edit(self, pattern: str, value: Any) -> Edits:
        """For the nearest attribute whose key fits `pattern`, if any. It keeps its type."""
        if (attr := self.source.attr_near(self.name, pattern)) is None:
            return {}
        owner, key, old = attr
        if isinstance(old, bytes | str):
            text = " ".join(map(spelled, np.ravel(value)))
            return {(owner, key): np.bytes_(text.encode()) if isinstance(old, bytes) else text}
        new, dtype = np.asarray(value), np.asarray(old).dtype
        fits = dtype.kind == "f" or np.array_equal(new, new.astype(dtype))
        return {(owner, key): (new.astype(dtype) if fits else new).reshape(np.shape(old))[()]}


def crs_near(tree: Tree, name: str) -> str | None:
    """The coordinate system that an EPSG code near the cube `name` stands for."""
    codes = tree.values_near(name, "epsg(.?code)?")
    code = "" if codes is None else spelled(codes).upper().removeprefix("EPSG:").strip()
    return f"EPSG:{code}" if code.isdecimal() and int(code) else None
