"""What one pass over a whole scene tells: fill, ranges, dead lines, and excerpts to learn from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.denoisers import Progress
from gpunoise.inputs import NOTHING_PRESENT
from gpunoise.noise import fill
from gpunoise.noise.dead_lines import WIDEST, can_have_dead_lines, thin
from gpunoise.noise.line_table import LineTable
from gpunoise.noise.stripes import LEAST_LENGTH
from gpunoise.scenes.border import Border, PackedMask
from gpunoise.scenes.budget import Budget
from gpunoise.scenes.excerpts import Excerpt, Occupancy, Wanted, cut_out
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Source, Tile
from gpunoise.scenes.tiling import Cut, cut, whole

_READING = "Reading"


@dataclass(frozen=True)
class Overview:
    source: Source
    """With its undeclared fill marked."""
    extremes: HostArray
    """(2, bands), or ±infinity for an empty band."""
    means: HostArray
    """Of each band, or NaN."""
    occupied: int
    """Pixels that have a value."""
    complete: bool
    """Whether every band that varies has a value in every pixel."""
    fill_pixels: int
    constant_lines: tuple[LineTable, LineTable]
    """The values of thin rows, and of thin columns, that never change."""
    excerpts: list[Tile]


def look_over(
    runner: Runner, source: Source, pixels: int, wanted: list[Wanted], budget: Budget
) -> Overview:
    """Read the scene in tiles of so many `pixels`, and take the `wanted` excerpts of it."""
    shape, cuts = source.shape, cut(whole(source.shape), source.shape, pixels)
    source = source.with_border(_find_border(runner, source, cuts))

    def placed(occupancy: Occupancy) -> list[Excerpt]:
        return [
            occupancy.excerpt(each, budget.excerpt_elements(source, each.floats)) for each in wanted
        ]

    # Until it is known where the data lies, it is taken to be everywhere.
    excerpts = placed(Occupancy.full(shape))
    occupancy, totals = Occupancy.empty(shape), _Totals(shape, source.result_dtype)
    shared = [each.lines for each in excerpts], occupancy.cell
    for (core, _), (scan, pieces) in runner.map(_READING, source, _scan, cuts, shared):
        totals.add(core, scan)
        occupancy.add(core, scan.cells)
        for excerpt, piece in zip(excerpts, pieces, strict=True):
            excerpt.add(piece)
    lows, highs, counts = totals.columns
    if not counts.any():
        raise ValueError(NOTHING_PRESENT)

    if occupancy.share < 0.5 and any(tuple(map(len, each.lines)) != shape[:2] for each in excerpts):
        excerpts = placed(occupancy)
        cuts = [each for each in cuts if any(excerpt.meets(each.core) for excerpt in excerpts)]
        lines = [each.lines for each in excerpts]
        for _, pieces in runner.map("Sampling", source, _cut_out_all, cuts, lines):
            for excerpt, piece in zip(excerpts, pieces, strict=True):
                excerpt.add(piece)

    extremes = np.stack([lows.min(axis=0), highs.max(axis=0)]).astype(np.float64)
    with np.errstate(invalid="ignore"):
        means = (totals.sums / counts.sum(axis=0, dtype=np.float64)).clip(*extremes)
    complete = bool((counts[:, extremes[1] > extremes[0]] >= shape[0]).all())
    if totals.occupied < 0.9 * source.pixels:
        excerpts[0].forget_grid()
    tiles = [excerpt.tile(source, extremes) for excerpt in excerpts]
    return Overview(
        source,
        extremes,
        means,
        totals.occupied,
        complete,
        totals.fill_pixels,
        totals.constant_lines(),
        tiles,
    )


def _find_border(runner: Runner, source: Source, cuts: list[Cut]) -> Border | None:
    corners = fill.probe_corners(source.shape)
    if not len(corners):
        return None
    windows = [
        np.s_[top : top + fill.SIDE, left : left + fill.SIDE] for top, left in corners.tolist()
    ]
    probes = runner.map(
        "Seeking fill", source, _values, [Cut(each, each) for each in windows], None
    )
    seeds = fill.find_seeds(corners, np.stack([square for _, square in probes]))
    if seeds is None:
        return None
    alike = runner.map("Tracing fill", source, _like_fill, cuts, seeds.spectra)
    return Border.grown([PackedMask.of(core, mask) for (core, _), mask in alike], seeds.places)


def _values(tile: Tile, shared: None, progress: Progress) -> HostArray:
    return to_host(tile.cube.read()).reshape(-1, tile.cube.shape[2])


def _like_fill(tile: Tile, spectra: HostArray, progress: Progress) -> HostArray:
    return fill.like_fill(tile.cube, spectra)


def _cut_out_all(
    tile: Tile, lines: list[tuple[HostArray, HostArray]], progress: Progress
) -> list[Tile | None]:
    return [cut_out(tile, each) for each in lines]


class _Scan(NamedTuple):
    rows: HostArray
    """(3, rows, bands): each row's least and greatest value, and how many it has."""
    columns: HostArray
    sums: HostArray
    cells: HostArray
    """How many values each cell of `Occupancy` holds."""
    occupied: int
    fill_pixels: int


def _scan(tile: Tile, shared: Any, progress: Progress) -> tuple[_Scan, list[Tile | None]]:
    cube, (lines, cell) = tile.cube, shared
    xp, (rows, cols, bands) = cube.xp, cube.shape
    step = max(4, 4 * chunk_elements(xp) // (cols * bands))

    def scan_strips(top: int) -> tuple[Array, Array, Array, Array]:
        """Several strips share one table of the columns, which is as large as three rows."""
        progress(_READING, top, rows)
        of_rows, counts, sums = [], [], 0
        columns = xp.asarray(_no_lines(cols, bands, cube.dtype))
        for first in range(top, min(top + 16 * step, rows), step):
            values = cube.read(slice(first, first + step))
            absent = xp.isnan(values)
            complete = not bool(absent.any())
            table = xp.empty((3, len(values), bands), values.dtype)
            for side, (blank, along, of_two) in enumerate(
                [(np.inf, xp.min, xp.minimum), (-np.inf, xp.max, xp.maximum)]
            ):
                if not complete:
                    xp.copyto(values, blank, where=absent)
                of_two(columns[side], along(values, axis=0), out=columns[side])
                table[side] = _along_rows(of_two, values)
            if complete:
                table[2], present = cols, xp.full(values.shape[:2], bands, np.float32)
                columns[2] += len(values)
            else:
                xp.copyto(values, 0, where=absent)
                ones = (~absent).astype(np.float32)
                table[2], present = (
                    xp.ones(cols, np.float32) @ ones,
                    ones @ xp.ones(bands, np.float32),
                )
                columns[2] += ones.sum(axis=0)
            sums = sums + values.sum(axis=0, dtype=np.float64).sum(axis=0)
            of_rows.append(table)
            counts.append(present)
        return xp.concatenate(of_rows, axis=1), columns, sums, xp.concatenate(counts)

    parts = map_chunks(xp, scan_strips, range(0, rows, 16 * step))
    of_rows, of_columns, sums, counts = ([*map(to_host, kind)] for kind in zip(*parts, strict=True))
    columns, present = of_columns[0], np.concatenate(counts)
    for other in of_columns[1:]:
        _merge(columns, other)
    cells = present
    for axis, at in enumerate(tile.lines):
        cells = np.add.reduceat(cells, np.unique(at // cell, return_index=True)[1], axis=axis)
    counted = int(np.count_nonzero(present)), fill.fill_pixels(cube)
    scan = _Scan(np.concatenate(of_rows, axis=1), columns, np.sum(sums, axis=0), cells, *counted)
    return scan, _cut_out_all(tile, lines, progress)


def _along_rows(of_two: Any, values: Array) -> Array:
    """Reduce axis 1 by halves, which is fast however few the bands are."""
    while (length := values.shape[1]) > 1:
        values = of_two(values[:, : (length + 1) // 2], values[:, length // 2 :])
    return values[:, 0]


def _no_lines(lines: int, bands: int, dtype: np.dtype[Any]) -> HostArray:
    return np.tile(np.array([np.inf, -np.inf, 0], dtype)[:, None, None], (1, lines, bands))


def _merge(table: HostArray, other: HostArray) -> None:
    for row, combine in enumerate((np.minimum, np.maximum, np.add)):
        combine(table[row], other[row], out=table[row])


class _Totals:
    """Adds up tiles that come row by row. Of finished rows it keeps only the dead ones."""

    def __init__(self, shape: tuple[int, int, int], dtype: np.dtype[Any]) -> None:
        self._shape, self.sums = shape, np.zeros(shape[2])
        self.occupied = self.fill_pixels = 0
        self.columns = _no_lines(*shape[1:], dtype)
        self._rows = self._earlier = _no_lines(0, shape[2], dtype)
        self._dead_rows: list[LineTable] = []

    def add(self, core: tuple[slice, slice], scan: _Scan) -> None:
        self.sums += scan.sums
        self.occupied += scan.occupied
        self.fill_pixels += scan.fill_pixels
        _merge(self.columns[:, core[1]], scan.columns)
        if core[1].start == 0:
            self._rows = scan.rows.copy()
        else:
            _merge(self._rows, scan.rows)
        if core[1].stop == self._shape[1]:
            # Whether a row is thin shows only once the rows after it are in.
            rows, end = np.concatenate([self._earlier, self._rows], axis=1), core[0].stop
            first = max(core[0].start - WIDEST, 0)
            last = end if end == self._shape[0] else max(end - WIDEST, 0)
            self._dead_rows.append(_constant(rows, end - rows.shape[1], first, last))
            self._earlier = rows[:, -2 * WIDEST :]

    def constant_lines(self) -> tuple[LineTable, LineTable]:
        tables = LineTable.joined(self._dead_rows), _constant(self.columns, 0, 0, self._shape[1])
        rows, cols = (
            table if can_have_dead_lines(self._shape, axis) else LineTable.joined([])
            for axis, table in enumerate(tables)
        )
        return rows, cols


def _constant(table: HostArray, start: int, first: int, last: int) -> LineTable:
    """The thin, constant lines from `first` to `last`, in a `table` that begins at `start`."""
    low, high, count = table
    dead = thin((low == high) & (count >= 4)) & (count >= LEAST_LENGTH)
    return LineTable.of(
        np.arange(first, last), np.where(dead, low, np.nan)[first - start : last - start], np.nan
    )
