"""Thin rows and columns that show nothing of the scene from end to end, between lines that do."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_opening, grey_closing, grey_opening

from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu, to_host
from gpunoise.engine.line_table import LineTable
from gpunoise.engine.tiling import Window
from gpunoise.inputs import Cube

WIDEST = 4
"""More constant lines side by side are fill, or a flat part of the scene."""
LEAST_LENGTH = 12
"""The fewest values from which a line is judged."""
_PROBES = 16
_QUIET = 0.2
"""A line with less than this share of the range of those on both sides shows only noise."""
_ELEMENTS_AT_ONCE = 1 << 20


class LineRanges(NamedTuple):
    """(lines, bands): what a tile holds along each of its rows, or each of its columns."""

    lows: HostArray
    highs: HostArray
    counts: HostArray
    """With `lows` and `highs`, exact for a line that may be dead, else from a few probes."""
    flatness: HostArray
    """How many more of the probes repeat the one before than differ from it."""

    @classmethod
    def of(cls, cube: Cube, axis: int, varied: HostArray) -> "LineRanges":
        """For the rows (`axis` 0) or columns (1) of a tile in which the `varied` bands vary."""
        xp, (length, bands) = cube.xp, (cube.shape[1 - axis], cube.shape[2])

        def read(lines: Array | slice, along: Array | slice) -> Array:
            values = cube.read((lines, along) if axis == 0 else (along, lines))
            return values.swapaxes(0, 1) if axis == 0 else values

        along = np.linspace(0, length - 1, min(_PROBES, length)).astype(np.int64)
        probes = read(slice(None), xp.asarray(along))
        steps = xp.abs(probes[1:] - probes[:-1])
        flatness = (steps == 0).sum(axis=0) - (steps > 0).sum(axis=0)
        table = to_host(xp.stack([*_ranges(probes), flatness.astype(probes.dtype)]))
        may_be_dead = (table[0] >= table[1]) | _are_quiet(table[0], table[1])
        doubtful = np.flatnonzero(may_be_dead[:, varied].any(axis=1))
        step = max(1, _ELEMENTS_AT_ONCE // (length * bands))
        for start in range(0, len(doubtful), step):
            some = doubtful[start : start + step]
            table[:3, some] = to_host(xp.stack(_ranges(read(xp.asarray(some), slice(None)))))
        return cls(*table)

    def merge(self, at: slice, other: "LineRanges") -> None:
        """Take in what another tile holds of the lines `at`."""
        combine = np.minimum, np.maximum, np.add, np.add
        for own, theirs, both in zip(self, other, combine, strict=True):
            both(own[at], theirs, out=own[at])


def _ranges(values: Array) -> list[Array]:
    """The least, the greatest and the number of the values that are present along axis 0."""
    xp = namespace(values)
    absent = xp.isnan(values)
    if not on_gpu(values) and not absent.any():
        return [
            values.min(axis=0),
            values.max(axis=0),
            xp.full(absent.shape[1:], len(values), values.dtype),
        ]
    low, high = xp.where(absent, np.inf, values), xp.where(absent, -np.inf, values)
    return [low.min(axis=0), high.max(axis=0), (~absent).sum(axis=0).astype(values.dtype)]


def _are_quiet(lows: HostArray, highs: HostArray) -> HostArray:
    """Which of the (lines, bands) ranges are narrow and outside those around, in a few bands alone.

    A road or a slit is uniform in all bands, and the gap between two lines of text is no darker
    or brighter than the paper around it.
    """
    known, around = highs >= lows, (WIDEST + 1, 1)
    lows, highs = np.where(known, lows, 0), np.where(known, highs, 0)
    limits = _QUIET * grey_closing(spans := highs - lows, around, mode="mirror")
    quiet = (spans > 0) & (spans < limits) & ((spans < 2 * limits).mean(axis=1)[:, None] < 0.3)
    if not quiet.any():
        return np.asarray(quiet)
    darker = highs < grey_closing(lows, around, mode="mirror")
    return np.asarray(quiet & (darker | (lows > grey_opening(highs, around, mode="mirror"))))


class DeadLineFinder:
    """Adds up tiles that come row by row. Of finished rows it keeps only the dead ones."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self._shape = shape
        self._columns = self._blank(shape[1])
        self._rows = self._earlier = self._blank(0)
        self._dead_rows: list[LineTable] = []

    def add(self, core: Window, rows: LineRanges, columns: LineRanges) -> None:
        self._columns.merge(core[1], columns)
        if core[1].start == 0:
            self._rows = self._blank(len(rows.lows))
        self._rows.merge(slice(None), rows)
        if core[1].stop == self._shape[1]:
            # Whether a row is thin shows only once the rows after it are in.
            known = LineRanges(*np.concatenate([self._earlier, self._rows], axis=1))
            end = core[0].stop
            first = max(core[0].start - WIDEST, 0)
            last = end if end == self._shape[0] else max(end - WIDEST, 0)
            self._dead_rows.append(_dead(known, end - len(known.lows), first, last))
            self._earlier = LineRanges(*(part[-2 * WIDEST :] for part in known))

    def dead_lines(self) -> tuple[LineTable, LineTable]:
        """The values of the dead rows, and of the dead columns, with NaN in their other bands.

        A line that reads only noise has infinity.
        """
        tables = LineTable.joined(self._dead_rows), _dead(self._columns, 0, 0, self._shape[1])
        rows, cols = (
            table if lines > 2 * WIDEST else LineTable.joined([])
            for table, lines in zip(tables, self._shape, strict=False)
        )
        return rows, cols

    def _blank(self, lines: int) -> LineRanges:
        values = np.array([np.inf, -np.inf, 0, 0])[:, None, None]
        return LineRanges(*np.tile(values, (1, lines, self._shape[2])))


def _dead(ranges: LineRanges, start: int, first: int, last: int) -> LineTable:
    """The dead lines from `first` to `last`, among `ranges` that begin at line `start`."""
    constant = (ranges.lows == ranges.highs) & (ranges.counts >= 4)
    quiet = _are_quiet(ranges.lows, ranges.highs) & (ranges.counts > 2 * _PROBES)
    if not (constant.any() or quiet.any()):
        return LineTable.joined([])
    dead = constant & ~binary_opening(constant, np.ones((WIDEST + 1, 1)))
    dead &= ranges.counts >= LEAST_LENGTH
    # A line that is drawn, or constant by chance, has lines beside it that repeat their values.
    drawn = ~constant & (ranges.flatness > 0)
    for _ in range(WIDEST):
        drawn[1:] |= drawn[:-1] & constant[1:]
        drawn[:-1] |= drawn[1:] & constant[:-1]
    values = np.where(dead & ~drawn, ranges.lows, np.where(quiet, np.inf, np.nan))
    return LineTable.of(np.arange(first, last), values[first - start : last - start], np.nan)
