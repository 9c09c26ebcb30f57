"""The stripes of a scene, from the sums along its lines that each tile adds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.noise.line_table import LineTable
from gpunoise.noise.stripes import PARTS, LineMeans, line_means, parts_of
from gpunoise.scenes.source import Tile
from gpunoise.scenes.tiling import Window, sections


class LineSums(NamedTuple):
    sums: HostArray
    """(PARTS, lines, bands)"""
    counts: HostArray
    """(PARTS, lines)"""


def sum_lines(
    tile: Tile, shape: tuple[int, ...], values: Array, present: HostArray, mean: Array
) -> list[LineSums]:
    """For the rows and the columns in the core of a `tile` of a scene of this `shape`."""
    found = []
    for axis in (0, 1):
        parts = parts_of(shape[1 - axis], tile.lines[1 - axis][tile.core[1 - axis]])
        means, counts = line_means(values[tile.core], present[tile.core], mean, axis, parts)
        found.append(LineSums(to_host(means) * counts[:, :, None], counts))
    return found


Judge = Callable[[int, HostArray, LineMeans], HostArray | None]
"""Gives the (lines, bands) offsets, if any, from an axis, some of its lines, and their means."""


class StripeFinder:
    """Takes the tiles of `cut_sections` in order, and holds the rows of one section at a time."""

    def __init__(
        self, shape: tuple[int, ...], bands: int, dtype: np.dtype[np.generic], judge: Judge
    ) -> None:
        self._shape, self._bands, self._dtype, self._judge = shape, bands, dtype, judge
        self._ahead = sections(shape[0])
        self._section = next(self._ahead)
        self._rows, self._columns = self._zeros(self._section), self._zeros(slice(0, shape[1]))
        self._of_rows: list[LineTable] = []

    def add(self, core: Window, sums: list[LineSums]) -> None:
        """An empty tile has no `sums`."""
        start = self._section.start
        places = slice(core[0].start - start, core[0].stop - start), core[1]
        for total, at, part in zip((self._rows, self._columns), places, sums, strict=False):
            total.sums[:, at] += part.sums
            total.counts[:, at] += part.counts
        if (core[0].stop, core[1].stop) == (self._section.stop, self._shape[1]):
            self._of_rows.append(self._settle(0, self._section, *self._rows))
            self._section = next(self._ahead, slice(0, 0))
            self._rows = self._zeros(self._section)

    def stripes(self) -> tuple[LineTable, LineTable]:
        """Of the rows and of the columns, once all tiles are in."""
        sums, counts = self._columns
        of_columns = [
            self._settle(1, at, sums[:, at], counts[:, at]) for at in sections(self._shape[1])
        ]
        return LineTable.joined(self._of_rows), LineTable.joined(of_columns)

    def _zeros(self, lines: slice) -> LineSums:
        count = lines.stop - lines.start
        return LineSums(
            np.zeros((PARTS, count, self._bands), self._dtype), np.zeros((PARTS, count), np.float32)
        )

    def _settle(self, axis: int, section: slice, sums: HostArray, counts: HostArray) -> LineTable:
        lines = np.arange(section.start, section.stop)
        offsets = self._judge(
            axis, lines, LineMeans(sums / np.maximum(counts, 1)[:, :, None], counts)
        )
        return LineTable.of(lines, None if offsets is None else offsets.astype(self._dtype), 0)
