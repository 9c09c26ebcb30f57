"""Small cubes that stand for a large scene: where evenly spaced runs of rows and columns cross.

A line of an excerpt is part of one line of the scene, so stripes and dead lines stay what they are.
Which lines are taken follows from the scene alone, so every way of running learns from the same.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.engine.tile import Lines, Tile
from gpunoise.engine.tiling import Window
from gpunoise.inputs import Cube

GRID_ELEMENTS = 1 << 21
GRID_PIXELS = 1 << 15
_GRID_PIXELS_PER_BAND = 24
NEARLY_ALL = 0.7
"""An excerpt that would take this share of a scene takes all of it."""
_LEAST_DENSITY = 0.25
_LEAST_LINES = 32
_MOST_CELLS = 1 << 16
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class ExcerptSize(NamedTuple):
    """What excerpt a method asks for."""

    pixels: int
    """How many of its pixels should have data."""
    run: int = 1
    """How many neighbouring lines are taken together."""

    @classmethod
    def grid(cls, bands: int) -> "ExcerptSize":
        """Single pixels from all over the scene, enough to tell how its bands vary together."""
        return cls(max(min(GRID_ELEMENTS // bands, GRID_PIXELS), _GRID_PIXELS_PER_BAND * bands))

    def elements(self, shape: tuple[int, int, int]) -> int:
        """The values in this excerpt of a scene that has data everywhere."""
        pixels = shape[0] * shape[1]
        return shape[2] * (pixels if self.pixels >= NEARLY_ALL * pixels else self.pixels)


@dataclass
class Occupancy:
    """How many values lie in each square `cell` of a scene."""

    shape: tuple[int, int, int]
    cell: int
    counts: HostArray

    @classmethod
    def empty(cls, shape: tuple[int, int, int]) -> "Occupancy":
        cell = math.ceil(math.sqrt(shape[0] * shape[1] / _MOST_CELLS))
        return cls(shape, cell, np.zeros([-(-side // cell) for side in shape[:2]]))

    @classmethod
    def full(cls, shape: tuple[int, int, int]) -> "Occupancy":
        return cls(shape, max(shape[:2]), np.ones((1, 1)))

    def add(self, window: Window, counts: HostArray) -> None:
        """Add the `counts` of the cells that a tile in `window` reaches into."""
        top, left = (part.start // self.cell for part in window)
        self.counts[top : top + counts.shape[0], left : left + counts.shape[1]] += counts

    @property
    def occupied(self) -> Any:
        """True for the cells with data. A few dead bands often run on through a no-data border."""
        return self.counts > 0.3 * self.counts.max()

    def excerpt_lines(self, size: ExcerptSize) -> Lines:
        """The lines of an excerpt that lies where the data does."""
        (rows, cols, _), run, occupied = self.shape, size.run, self.occupied
        if size.pixels >= NEARLY_ALL * rows * cols:
            return np.arange(rows), np.arange(cols)
        down, across = (self._runs(occupied.any(axis=1 - axis), axis, run) for axis in (0, 1))
        density = occupied.sum() / occupied.any(axis=1).sum() / occupied.any(axis=0).sum()
        crossings = size.pixels / max(density, _LEAST_DENSITY) / min(run, rows) / min(run, cols)
        count = int(np.clip(max(math.sqrt(crossings), crossings / len(across)), 1, len(down)))
        chosen = self._spread(down, count, 0, run)
        across = self._runs(occupied[np.unique(chosen // self.cell)].any(axis=0), 1, run)
        return chosen, self._spread(across, int(np.clip(crossings / count, 1, len(across))), 1, run)

    def _runs(self, cells: HostArray, axis: int, run: int) -> HostArray:
        """The numbers of the runs that reach into these `cells`."""
        reached = np.flatnonzero(cells.repeat(self.cell)[: self.shape[axis]]) // run
        return reached[np.diff(reached, prepend=-1) > 0]

    def _spread(self, runs: HostArray, count: int, axis: int, run: int) -> HostArray:
        # One from each equal stretch, at a place that no pattern in the scene can keep step with.
        edges = np.arange(count + 1) * len(runs) // count
        within = (0.5 + np.arange(count) * _GOLDEN_RATIO) % 1 * np.diff(edges)
        chosen = runs[edges[:-1] + within.astype(np.int64)]
        starts = np.minimum(chosen * run, max(self.shape[axis] - run, 0))
        return np.unique(starts[:, None] + np.arange(min(run, self.shape[axis])))


def thinned(excerpt: Tile, share: float) -> Tile:
    """About this `share` of an `excerpt`'s pixels, on lines that no pattern keeps step with."""
    if share >= NEARLY_ALL:
        return excerpt
    rows, cols = excerpt.lines
    # A narrow excerpt keeps its few lines.
    across = min(max(math.sqrt(share), _LEAST_LINES / len(cols)), share * len(rows) / _LEAST_LINES)
    across = min(max(across, share), 1)
    kept = (
        lines[np.arange(len(lines)) * _GOLDEN_RATIO % 1 < part]
        for lines, part in ((rows, share / across), (cols, across))
    )
    return excerpt.crossing((next(kept), next(kept)))


def cut_out(tile: Tile, lines: Lines) -> Tile | None:
    """The part of the excerpt `lines` that lies in `tile`, on the host, with at most one mask."""
    piece = tile.crossing(lines)
    if not (cube := piece.cube).values.size:
        return None
    masks = (cube.xp.isnan(cube.read()),) if cube.masks or cube.fill is not None else ()
    return Tile(replace(cube, masks=masks, fill=None).on(np), piece.lines)


class ExcerptBuilder:
    """Puts an excerpt together from what `cut_out` gives for each tile."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self._nodata: float | None = None
        self._arrays: list[HostArray] = []
        """The values, and their mask once a piece has had one."""

    def meets(self, window: Window) -> bool:
        return all(
            ((at >= part.start) & (at < part.stop)).any()
            for at, part in zip(self.lines, window, strict=True)
        )

    def add(self, piece: Tile | None) -> None:
        if piece is None:
            return
        top, left = (
            at.searchsorted(own[0]) for at, own in zip(self.lines, piece.lines, strict=True)
        )
        (rows, cols, bands), self._nodata = piece.cube.shape, piece.cube.nodata
        for index, array in enumerate((piece.cube.values, *piece.cube.masks)):
            if index == len(self._arrays):
                shape = *map(len, self.lines), bands
                self._arrays.append(np.zeros(shape, array.dtype.newbyteorder("=")))
            self._arrays[index][top : top + rows, left : left + cols] = array

    def finish(self) -> Tile:
        values, *masks = self._arrays
        return Tile(Cube(values, tuple(masks), self._nodata), self.lines)
