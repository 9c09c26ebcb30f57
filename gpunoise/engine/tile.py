"""The part of a scene that is in memory at one time."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray, Namespace
from gpunoise.engine.tiling import Cut, Window
from gpunoise.inputs import Cube

Lines = tuple[HostArray, HostArray]
"""The numbers of some rows and of some columns, each in rising order."""


@dataclass(frozen=True)
class Tile:
    """The pixels where some rows and columns of a scene cross. In an excerpt they have gaps."""

    cube: Cube
    lines: Lines
    """Its rows and columns in the scene."""
    core: Window = field(default_factory=lambda: np.s_[:, :])
    """The part that it answers for. The rest is overlap with its neighbours."""
    buffers: dict[str, Any] = field(default_factory=dict)
    """What one pass leaves for the next. That finds it only if the scene stays in memory."""

    @property
    def core_lines(self) -> Lines:
        return self.lines[0][self.core[0]], self.lines[1][self.core[1]]

    def on(self, xp: Namespace) -> "Tile":
        """The same tile in the namespace `xp`."""
        return self if xp is self.cube.xp else replace(self, cube=self.cube.on(xp))

    def part(self, cut: Cut) -> "Tile":
        """The smaller tile `cut`, whose windows count from this one's corner."""
        rows, cols = (lines[at] for lines, at in zip(self.lines, cut.outer, strict=True))
        return Tile(self.cube.part(cut.outer), (rows, cols), cut.within)

    def crossing(self, wanted: Lines) -> "Tile":
        """Its pixels that lie on the `wanted` rows and columns of the scene. There may be none."""
        rows, cols = (
            np.flatnonzero(np.isin(own, at)) for own, at in zip(self.lines, wanted, strict=True)
        )
        if (len(rows), len(cols)) == self.cube.shape[:2]:
            return self
        xp = self.cube.xp
        cube = self.cube.part((xp.asarray(rows[:, None]), xp.asarray(cols)))
        return Tile(cube, (self.lines[0][rows], self.lines[1][cols]))
