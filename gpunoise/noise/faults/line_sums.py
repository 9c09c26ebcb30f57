"""The stripes of a scene, from the sums along its lines that each tile adds."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.line_table import LineTable
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import Window, sections
from gpunoise.noise.faults.stripes import PARTS, LineMeans, line_means, parts_of


class LineSums(NamedTuple):
    """The sum over each part of each row or column, and how many pixels it is of."""

    sums: HostArray
    """(PARTS, lines, bands)"""
    counts: HostArray
    """(PARTS, lines)"""


def sum_lines(
    tile: Tile, shape: tuple[int, ...], values: Array, present: HostArray, mean: Array
) -> list[LineSums]:
    """For the rows and the columns in the core of a `tile` of a scene of this `shape`."""

    def along(axis: int) -> LineSums:
        parts = parts_of(shape[1 - axis], tile.core_lines[1 - axis])
        means, counts = line_means(values[tile.core], present[tile.core], mean, axis, parts)
        return LineSums(to_host(means) * counts[:, :, None], counts)

    return map_chunks(namespace(values), along, (0, 1))


Judge = Callable[[int, HostArray, LineMeans], HostArray | None]
"""Gives the (lines, bands) offsets, if any, from an axis, some of its lines, and their means."""


class StripeFinder:
    """Takes tiles row by row, and holds the sums of a section of rows only until it is complete."""

    def __init__(
        self, shape: tuple[int, ...], bands: int, dtype: np.dtype[np.generic], judge: Judge
    ) -> None:
        self._shape, self._bands, self._dtype, self._judge = shape, bands, dtype, judge
        self._ahead, self._top = deque(sections(shape[0])), 0
        self._rows, self._columns = self._zeros(0), self._zeros(shape[1])
        self._of_rows: list[LineTable] = []

    def add(self, core: Window, sums: list[LineSums]) -> None:
        """Add the `sums` along the rows and columns of a tile's `core`. An empty tile has none."""
        if core[1].start == 0:
            more = self._zeros(core[0].stop - core[0].start)
            self._rows = LineSums(
                *(np.concatenate(pair, axis=1) for pair in zip(self._rows, more, strict=True))
            )
        places = slice(core[0].start - self._top, None), core[1]
        for total, at, part in zip((self._rows, self._columns), places, sums, strict=False):
            total.sums[:, at] += part.sums
            total.counts[:, at] += part.counts
        while (
            core[1].stop == self._shape[1] and self._ahead and self._ahead[0].stop <= core[0].stop
        ):
            section = self._ahead.popleft()
            count, self._top = section.stop - section.start, section.stop
            self._of_rows.append(
                self._settle(0, section, *(part[:, :count] for part in self._rows))
            )
            self._rows = LineSums(*(part[:, count:] for part in self._rows))

    def stripes(self) -> tuple[LineTable, LineTable]:
        """Of the rows and of the columns, once all tiles are in."""
        sums, counts = self._columns
        of_columns = [
            self._settle(1, at, sums[:, at], counts[:, at]) for at in sections(self._shape[1])
        ]
        return LineTable.joined(self._of_rows), LineTable.joined(of_columns)

    def _zeros(self, count: int) -> LineSums:
        return LineSums(
            np.zeros((PARTS, count, self._bands), self._dtype), np.zeros((PARTS, count), np.float32)
        )

    def _settle(self, axis: int, section: slice, sums: HostArray, counts: HostArray) -> LineTable:
        lines = np.arange(section.start, section.stop)
        offsets = self._judge(
            axis, lines, LineMeans(sums / np.maximum(counts, 1)[:, :, None], counts)
        )
        return LineTable.of(lines, None if offsets is None else offsets.astype(self._dtype), 0)
