"""Small cubes that stand for a large scene: where evenly spaced runs of rows and columns cross.

A line of an excerpt is part of one line of the scene, so stripes and dead lines stay what they are.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.denoisers.auto.sample import sample_grid, sample_pixels
from gpunoise.inputs import Cube, Sampling
from gpunoise.noise.levels import FEW_BANDS
from gpunoise.scenes.source import Source, Tile
from gpunoise.scenes.tiling import Window

BLOCK_ELEMENTS = 6 << 20
_PICTURE_PIXELS = 1 << 20
_PLANE_ELEMENTS = 1 << 24
_LEAST_DENSITY = 0.25
_NEIGHBOURS = 3
_MOST_CELLS = 1 << 20
_GOLDEN_RATIO = (5**0.5 - 1) / 2

Lines = tuple[HostArray, HostArray]


class Wanted(NamedTuple):
    run: int
    """How many neighbouring lines are taken together."""
    pixels: int
    """How many should have data."""
    floats: int = 4
    """What working on it takes, for each of its values."""

    @classmethod
    def spectra(cls, bands: int) -> "Wanted":
        """As many different places as possible, each with its nearest neighbours."""
        return cls(_NEIGHBOURS, _NEIGHBOURS**2 * sample_pixels(bands), 2)

    @classmethod
    def blocks(cls, bands: int, run: int | None = None, floats: int = 4) -> "Wanted":
        """Pieces large enough to be pictures."""
        pixels = max(min(BLOCK_ELEMENTS // bands, _PICTURE_PIXELS), 32 * bands)
        return cls(run or (64 if bands < FEW_BANDS else 16), pixels, floats)

    @classmethod
    def for_levels(cls, bands: int) -> "list[Wanted]":
        """For the estimators: the last gives pictures, and the first spectra."""
        return [cls.spectra(bands)] * (bands >= FEW_BANDS) + [
            cls(64, min(4 * _PICTURE_PIXELS, _PLANE_ELEMENTS // bands))
        ]


@dataclass
class Occupancy:
    """How many values lie in each square `cell` of a scene."""

    shape: tuple[int, int, int]
    cell: int
    counts: HostArray

    @classmethod
    def empty(cls, shape: tuple[int, int, int]) -> "Occupancy":
        cell = math.ceil(math.sqrt(shape[0] * shape[1] / _MOST_CELLS))
        return cls(shape, cell, np.zeros([-(-side // cell) for side in shape[:2]], np.float32))

    @classmethod
    def full(cls, shape: tuple[int, int, int]) -> "Occupancy":
        return cls(shape, max(shape[:2]), np.ones((1, 1), np.float32))

    def add(self, window: Window, counts: HostArray) -> None:
        top, left = (part.start // self.cell for part in window)
        self.counts[top : top + counts.shape[0], left : left + counts.shape[1]] += counts

    @property
    def occupied(self) -> Any:
        # A few dead bands often run on through a no-data border.
        return self.counts > 0.3 * self.counts.max()

    @property
    def share(self) -> float:
        return float(self.occupied.mean())

    def excerpt(self, wanted: Wanted, most_elements: int) -> "Excerpt":
        """One that lies where the data does."""
        rows, cols, bands = self.shape
        if wanted.run == _NEIGHBOURS and self.occupied.all():
            # Under heavy faults, another sample can move the result by tenths of a decibel.
            grid = sample_grid(np.arange(rows), np.arange(cols), rows * cols, bands)
            down, across = map(_with_neighbours, grid, self.shape)
            if len(down) * len(across) * bands <= most_elements:
                return Excerpt(
                    (down, across),
                    wanted.run,
                    (down.searchsorted(grid[0]), across.searchsorted(grid[1])),
                )
        return Excerpt(self._lines(wanted, most_elements), wanted.run)

    def _lines(self, wanted: Wanted, most_elements: int) -> Lines:
        (rows, cols, bands), run, occupied = self.shape, wanted.run, self.occupied
        pixels = max(most_elements // bands, run**2)
        if rows * cols <= min(wanted.pixels, pixels):
            return np.arange(rows), np.arange(cols)
        down, across = (
            self._runs(occupied.any(axis=1), 0, run),
            self._runs(occupied.any(axis=0), 1, run),
        )
        density = occupied.sum() / occupied.any(axis=1).sum() / occupied.any(axis=0).sum()
        crossings = min(wanted.pixels / max(density, _LEAST_DENSITY), pixels) / (
            min(run, rows) * min(run, cols)
        )
        count = int(np.clip(max(math.sqrt(crossings), crossings / len(across)), 1, len(down)))
        chosen = self._spread(down, count, 0, run)
        across = self._runs(occupied[np.unique(chosen // self.cell)].any(axis=0), 1, run)
        return chosen, self._spread(across, int(np.clip(crossings / count, 1, len(across))), 1, run)

    def _runs(self, cells: HostArray, axis: int, run: int) -> HostArray:
        """The numbers of the runs that reach into these `cells`."""
        return np.unique(np.flatnonzero(cells.repeat(self.cell)[: self.shape[axis]]) // run)

    def _spread(self, runs: HostArray, count: int, axis: int, run: int) -> HostArray:
        # One from each equal stretch, at a place that no pattern in the scene can keep step with.
        edges = np.arange(count + 1) * len(runs) // count
        within = (0.5 + np.arange(count) * _GOLDEN_RATIO) % 1 * np.diff(edges)
        chosen = runs[edges[:-1] + within.astype(np.int64)]
        lines = (chosen[:, None] * run + np.arange(run)).ravel()
        return lines[lines < self.shape[axis]]


def _with_neighbours(lines: HostArray, length: int) -> HostArray:
    """A run around each of `lines`, or all lines if the runs would overlap."""
    # The last runs move back, so as to end with the scene.
    starts = np.minimum(lines, length - _NEIGHBOURS * np.arange(len(lines), 0, -1))
    apart = starts[0] >= 0 and (np.diff(starts) >= _NEIGHBOURS).all()
    return (starts[:, None] + np.arange(_NEIGHBOURS)).ravel() if apart else np.arange(length)


def cut_out(tile: Tile, lines: Lines) -> Tile | None:
    """The part of an excerpt that lies in `tile`, on the host, with at most one mask."""
    rows, cols = (
        np.flatnonzero(np.isin(own, at)) for own, at in zip(tile.lines, lines, strict=True)
    )
    if not len(rows) or not len(cols):
        return None
    piece = tile.crossing(rows, cols)
    cube = piece.cube
    masks = (cube.xp.isnan(cube.read()),) if cube.masks or cube.fill is not None else ()
    return replace(piece, cube=replace(cube, masks=masks, fill=None, source=None).on(np))


class Excerpt:
    """Gathers what `cut_out` gives."""

    def __init__(self, lines: Lines, run: int, grid: Lines | None = None) -> None:
        self.lines, self._run, self._grid = lines, run, grid
        self._arrays: list[HostArray] = []
        """The values, and their mask once a piece has had one."""

    def forget_grid(self) -> None:
        """For a scene with empty parts, in which it would cross too few pixels."""
        self._grid = None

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
        rows, cols, bands = piece.cube.shape
        for index, array in enumerate((piece.cube.values, *piece.cube.masks)):
            if index == len(self._arrays):
                self._arrays.append(
                    np.zeros((*map(len, self.lines), bands), array.dtype.newbyteorder("="))
                )
            self._arrays[index][top : top + rows, left : left + cols] = array

    def tile(self, source: Source, extremes: HostArray) -> Tile:
        values, *masks = self._arrays
        sampling = (
            None if values.shape == source.shape else Sampling(self._run, extremes, self._grid)
        )
        cube = Cube(values, tuple(masks), source.reading.nodata, None, 2, None, sampling)
        return Tile(cube, self.lines)
