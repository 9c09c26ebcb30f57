"""One scan of a scene, whose parts merge: its fill, ranges and dead lines, and excerpts of it."""

import functools
import itertools
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.threads import map_chunks
from gpunoise.engine import fill
from gpunoise.engine.bands import ActiveBands, over_strips
from gpunoise.engine.budget import Footprint
from gpunoise.engine.constant_lines import DeadLineFinder, LineRanges
from gpunoise.engine.excerpts import ExcerptBuilder, ExcerptSize, Occupancy, cut_out
from gpunoise.engine.executor import Executor
from gpunoise.engine.line_table import NO_LINES, LineTable
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.engine.tile import Lines, Tile
from gpunoise.engine.tiling import Cut
from gpunoise.inputs import NOTHING_PRESENT, Cube
from gpunoise.ops.band_statistics import BandStatistics, partial_statistics
from gpunoise.progress import Progress

_READING = "Reading"
_MOSTLY = 0.9
"""Excerpts of a scene with less than this share of data are placed where the data lies."""


@dataclass(frozen=True)
class Survey:
    """What is known of a scene before any method has looked at it."""

    shape: tuple[int, int, int]
    statistics: BandStatistics
    occupied: int
    """How many pixels have a value in a band that varies."""
    has_holes: bool
    """Whether some band that varies has no value in some pixel."""
    fill_pixels: int
    dead_lines: tuple[LineTable, LineTable]
    """Of the rows and of the columns, over all bands, if they were sought."""
    excerpts: tuple[Tile, ...]
    passes: dict[str, Any] = field(default_factory=dict)
    """What further passes found while a model was fitted, so that applying it repeats none."""

    @functools.cached_property
    def bands(self) -> ActiveBands:
        """The bands to work on, as the first excerpt shows them."""
        return ActiveBands.find(self.excerpts[0], self.statistics.extremes)

    def dead_lines_in(
        self, bands: ActiveBands, dtype: np.dtype[Any]
    ) -> tuple[LineTable, LineTable]:
        """`dead_lines` for these `bands` alone."""
        rows, cols = (table.for_bands(bands.indices, dtype, np.nan) for table in self.dead_lines)
        return rows, cols

    @property
    def means(self) -> HostArray:
        """Of each band, or NaN for one without data."""
        with np.errstate(invalid="ignore"):
            return (self.statistics.sums / self.statistics.counts).clip(*self.statistics.extremes)


def survey_scene(
    executor: Executor, sizes: tuple[ExcerptSize, ...], dead_lines: bool = False
) -> Survey:
    """Mark the scene's undeclared fill, read all of it once, and take excerpts of these `sizes`."""
    shape, cuts = executor.source.shape, executor.cuts(Footprint())
    mark_fill(executor)
    # Until it is known where the data lies, it is taken to be everywhere.
    builders = [ExcerptBuilder(Occupancy.full(shape).excerpt_lines(size)) for size in sizes]
    lines = [builder.lines for builder in builders]
    occupancy, finder = Occupancy.empty(shape), DeadLineFinder(shape) if dead_lines else None
    scan = partial(_scan, lines if executor.tile is None else [], occupancy.cell, dead_lines)
    statistics, fill_pixels = list[BandStatistics](), 0
    for cut, part in executor.map(_READING, scan, cuts):
        statistics = [
            BandStatistics.of([np.stack(each) for each in (*statistics, part.statistics)])
        ]
        fill_pixels += part.fill_pixels
        occupancy.add(cut.core, part.cells)
        if finder is not None:
            finder.add(cut.core, *part.lines)
        for builder, piece in zip(builders, part.pieces, strict=False):
            builder.add(piece)
    (total,) = statistics
    if not total.counts.any():
        raise ValueError(NOTHING_PRESENT)

    counts = total.counts[total.highs > total.lows]
    occupied = int(counts.max(initial=0))
    placed = lines
    if occupied < _MOSTLY * shape[0] * shape[1]:
        placed = [occupancy.excerpt_lines(size) for size in sizes]
    if executor.tile is None and all(map(np.array_equal, sum(placed, ()), sum(lines, ()))):
        excerpts = tuple(builder.finish() for builder in builders)
    else:
        del builders
        excerpts = _gather(executor, "Sampling", placed, cuts)
    has_holes = bool((counts < shape[0] * shape[1]).any())
    found = NO_LINES if finder is None else finder.dead_lines()
    return Survey(shape, total, occupied, has_holes, fill_pixels, found, excerpts)


def read_whole(source: Source, cubes: int, remedy: str) -> Cube:
    """All of `source` with its undeclared fill marked, if there is room for so many `cubes`."""
    footprint = Footprint(work=cubes * source.result_bytes // source.pixels)
    with Placement().executor(source, footprint, why_whole=remedy) as executor:
        mark_fill(executor)
        assert executor.tile is not None
        return executor.tile.cube


def mark_fill(executor: Executor) -> None:
    """Make `executor` read the regions of one spectrum that reach the scene's edge as missing."""
    if (lines := fill.probed_lines(executor.source.shape)) is None:
        return
    runs = (np.split(at, np.flatnonzero(np.diff(at) > 1) + 1) for at in lines)
    windows = itertools.product(*([slice(run[0], run[-1] + 1) for run in each] for each in runs))
    (probes,) = _gather(executor, "Seeking fill", [lines], [Cut.of((a, b)) for a, b in windows])
    if (seeds := fill.find_seeds(probes)) is None:
        return
    trace = partial(_like_fill, seeds.spectra)
    alike = executor.map("Tracing fill", trace, executor.cuts(Footprint()))
    candidates = [fill.PackedMask.of(cut.core, mask) for cut, mask in alike]
    if (mask := fill.FillMask.grown(candidates, seeds.places)) is not None:
        executor.mark_fill(mask)


def _like_fill(spectra: HostArray, tile: Tile, progress: Progress) -> HostArray:
    return fill.like_fill(tile.cube, spectra)


def _gather(
    executor: Executor, stage: str, lines: list[Lines], cuts: list[Cut]
) -> tuple[Tile, ...]:
    """The excerpts with these `lines`, from those of `cuts` that they meet."""
    if executor.tile is not None:
        return tuple(map(executor.tile.crossing, lines))
    builders = [ExcerptBuilder(each) for each in lines]
    cuts = [cut for cut in cuts if any(builder.meets(cut.core) for builder in builders)]
    for _, pieces in executor.map(stage, partial(_cut_out_all, lines), cuts):
        for builder, piece in zip(builders, pieces, strict=True):
            builder.add(piece)
    return tuple(builder.finish() for builder in builders)


def _cut_out_all(lines: list[Lines], tile: Tile, progress: Progress) -> list[Tile | None]:
    return [cut_out(tile, each) for each in lines]


class _TileScan(NamedTuple):
    statistics: BandStatistics
    cells: HostArray
    """How many values the tile has in each cell of the `Occupancy` that it reaches into."""
    fill_pixels: int
    lines: list[LineRanges]
    """Of its rows and of its columns, if dead lines are sought."""
    pieces: list[Tile | None]
    """Its part of each excerpt."""


def _scan(
    excerpts: list[Lines], cell: int, dead_lines: bool, tile: Tile, progress: Progress
) -> _TileScan:
    cube, statistics = tile.cube, band_statistics(tile.cube)
    starts = [np.flatnonzero(np.diff(at // cell, prepend=-1)) for at in tile.lines]
    if np.isin(statistics.counts, (0, cube.shape[0] * cube.shape[1])).all():
        heights, widths = map(np.diff, map(np.append, starts, cube.shape))
        cells = np.outer(heights * np.count_nonzero(statistics.counts), widths)
    else:
        cells = np.add.reduceat(np.add.reduceat(_values_in_pixels(cube), starts[0]), starts[1], 1)
    fill_pixels = 0
    if cube.fill is not None:  # pixels that are also declared missing do not count
        has_values = _values_in_pixels(replace(cube, fill=None)) > 0
        fill_pixels = int(np.count_nonzero(to_host(cube.fill) & has_values))
    varied = statistics.highs > statistics.lows
    lines = map_chunks(
        cube.xp, lambda axis: LineRanges.of(cube, axis, varied), (0, 1)[: 2 * dead_lines]
    )
    return _TileScan(statistics, cells, fill_pixels, lines, _cut_out_all(excerpts, tile, progress))


def band_statistics(cube: Cube) -> BandStatistics:
    """Each band's count, sum and extremes, of the values that are present."""
    return BandStatistics.of(over_strips(cube, partial_statistics))


def _values_in_pixels(cube: Cube) -> HostArray:
    """(rows, cols): how many values each pixel has."""
    xp, ones = cube.xp, cube.xp.ones(cube.shape[2], np.float32)

    def count(strip: Array) -> Array:
        return xp.isfinite(strip).astype(np.float32) @ ones

    return to_host(xp.concatenate(over_strips(cube, count))).astype(np.float64)
