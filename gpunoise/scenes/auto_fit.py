"""Learning what `auto` needs of a scene that is never held at once.

The noise comes from an excerpt. Stripes and spectra come from passes over the whole.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.denoisers import Progress
from gpunoise.denoisers.auto.destriping import line_offsets
from gpunoise.denoisers.auto.frame import Frame
from gpunoise.denoisers.auto.learning import Learner
from gpunoise.denoisers.auto.mending import MendedPicture, Mending, PictureAlike
from gpunoise.denoisers.auto.opening import FittedNoise, Opening, open_scene
from gpunoise.denoisers.auto.pixels import PixelModel, Spectra
from gpunoise.denoisers.auto.run import can_be_judged, scratch_space
from gpunoise.denoisers.auto.spectral import destriping_rounds, gaussianise_scene
from gpunoise.denoisers.auto.subspace import SceneSums, can_blur, sum_moments, whole_squares
from gpunoise.noise import in_pictures
from gpunoise.noise.dead_lines import probe_lines
from gpunoise.noise.levels import FEW_BANDS
from gpunoise.noise.line_table import LineTable
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.stripes import LEAST_LINES, LineMeans
from gpunoise.noise.survey import Survey, survey
from gpunoise.scenes.line_sums import LineSums, StripeFinder, sum_lines
from gpunoise.scenes.overview import Overview
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Tile
from gpunoise.scenes.tiling import Overlap, cut_sections

MOMENT_PIXELS = 1 << 20
"""Enough to find the faintest spectrum that is worth having."""
_RUN, _WIDEST_STRIDE = 4, 32
"""Moments are summed over runs of rows, which lie close enough to miss no large object."""
_HARMLESS_STRIPES = 0.02
_MENDING_REACH = 8


@dataclass(frozen=True)
class LearntSpectra:
    frame: Frame
    noise: FittedNoise
    levels: HostArray
    rounds: list[Spectra]
    """As `destriping_rounds` gives them. The last is the model of the excerpt."""
    blurred: bool
    seen: SceneSums | None = None


@dataclass(frozen=True)
class LearntPictures:
    frame: Frame
    mending: Mending
    levels: HostArray


def learn_scene(
    runner: Runner, overview: Overview, given: NoiseModel | None, pixels: int
) -> LearntSpectra | LearntPictures | None:
    """In tiles of so many `pixels`. None if the scene has no noise to tell."""
    shared = overview.constant_lines, given
    learnt = runner.call("Measuring the noise", _learn, overview.excerpts, shared)
    if isinstance(learnt, LearntSpectra):
        return _with_whole_spectra(runner, overview, learnt, pixels)
    shape = overview.source.shape
    if (
        learnt is None
        or overview.excerpts[-1].cube.shape == shape
        or not in_pictures.can_have_stripes(shape)
    ):
        return learnt
    frame, levels = learnt.frame, learnt.levels
    bare = replace(learnt, frame=replace(frame, stripes=(LineTable.joined([]),) * 2))
    finder = StripeFinder(
        shape, len(levels), frame.dtype, lambda _, __, seen: in_pictures.stripes_in(seen, levels)
    )
    cuts = cut_sections(shape, pixels, Overlap(_MENDING_REACH))
    for cut, sums in runner.map(
        "Seeking stripes", overview.source, _picture_lines, cuts, (bare, shape)
    ):
        finder.add(cut.core, sums)
    return replace(learnt, frame=replace(frame, stripes=finder.stripes()))


def _learn(
    excerpts: list[Tile], shared: Any, progress: Progress
) -> LearntSpectra | LearntPictures | None:
    """From the first of `excerpts` if its bands predict each other, and else from the last."""
    constant_lines, given = shared
    for tile in excerpts:
        found, last = survey(tile.cube), tile is excerpts[-1]
        if not can_be_judged(found) or (len(found.active) < FEW_BANDS and not last):
            continue
        dead = tuple(_dead_lines(found, axis, table) for axis, table in enumerate(constant_lines))
        tables = (table.at(at, np.nan) for table, at in zip(dead, tile.lines, strict=True))
        rows, cols = (None if table is None else tile.cube.xp.asarray(table) for table in tables)
        opening = open_scene(found, given, progress, (rows, cols))
        if opening.shares_spectra:
            first, noise, levels, _ = Learner(opening).learn()
            blurred = can_blur(found.occupied, opening.scene.bands)
            rounds = destriping_rounds(first, levels)
            return LearntSpectra(
                Frame.of(opening, tile.lines, dead), noise, levels, rounds, blurred
            )
        if last:
            picture = MendedPicture(opening)
            return LearntPictures(
                Frame.of(opening, tile.lines, dead), picture.found, picture.levels
            )
    return None


def opened(frame: Frame, tile: Tile, progress: Progress) -> Opening:
    return frame.open(frame.bands.of_part(tile.cube), tile.lines, progress)


def _dead_lines(found: Survey, axis: int, constant: LineTable) -> LineTable:
    """The `constant` lines in the active bands that are not constant by chance."""
    if not len(constant.lines):
        return constant
    values = np.where(probe_lines(found, axis)[1], constant.values[:, found.active], np.nan)
    return LineTable.of(constant.lines, values, np.nan)


def _picture_lines(
    tile: Tile, shared: tuple[LearntPictures, tuple[int, ...]], progress: Progress
) -> list[LineSums]:
    learnt, shape = shared
    picture = PictureAlike(opened(learnt.frame, tile, progress), learnt.mending)
    everywhere, nothing = np.ones(tile.cube.shape[:2], bool), picture.scene.send(0 * learnt.levels)
    return sum_lines(tile, shape, picture.values, everywhere, nothing)


class _Look(NamedTuple):
    """What a pass over a scene of many bands is to sum."""

    frame: Frame
    spectra: Spectra
    shape: tuple[int, int, int]
    lines: bool
    stride: int | None
    """Between the runs of rows that give moments, if any do."""
    blurred: bool


def _with_whole_spectra(
    runner: Runner, overview: Overview, learnt: LearntSpectra, pixels: int
) -> LearntSpectra:
    source, frame, first, levels = overview.source, learnt.frame, learnt.rounds[-1], learnt.levels
    cuts, shape = cut_sections(source.shape, pixels, Overlap(1)), source.shape
    stride = _RUN * int(np.clip(overview.occupied // MOMENT_PIXELS, 1, _WIDEST_STRIDE // _RUN))

    def judge(axis: int, lines: HostArray, seen: LineMeans) -> HostArray | None:
        if len(lines) < LEAST_LINES:
            return None
        dead, known = frame.dead_lines[axis].at(lines, np.nan), frame.stripes[axis].at(lines, 0)
        return line_offsets(seen, first.loadings, levels, dead, known)

    def go_over(stage: str, look: _Look, finder: StripeFinder | None = None) -> SceneSums:
        total = SceneSums(np.zeros(()), 0, look.blurred)
        for cut, (of_lines, seen) in runner.map(stage, source, _look, cuts, look):
            if finder is not None:
                finder.add(cut.core, of_lines)
            if seen is not None:
                total = SceneSums(total.sums + seen.sums, total.pixels + seen.pixels, seen.blurred)
        return total

    for spectra in learnt.rounds:
        finder, last = StripeFinder(shape, len(levels), frame.dtype, judge), spectra is first
        look = _Look(frame, spectra, shape, True, stride if last else None, learnt.blurred)
        seen = go_over("Seeking stripes", look, finder)
        frame = replace(frame, stripes=finder.stripes())
    moved = _change(look.frame.stripes, frame.stripes, levels, shape)
    look = look._replace(frame=frame, lines=False)
    if seen.pixels < len(levels):  # as when only every other row has data
        seen = go_over("Finding the spectra", look._replace(stride=_RUN, blurred=False))
    elif moved > _HARMLESS_STRIPES:
        seen = go_over("Finding the spectra", look)
    return replace(learnt, frame=frame, seen=seen)


def _change(
    before: tuple[LineTable, ...],
    after: tuple[LineTable, ...],
    levels: HostArray,
    shape: tuple[int, ...],
) -> float:
    """The most variance, in units of the noise's, that stripes so misjudged add to any spectrum."""
    total = 0.0
    for tables, length in zip(zip(before, after, strict=True), shape, strict=False):
        lines = np.union1d(*(table.lines for table in tables))
        old, new = (0 if (part := table.at(lines, 0)) is None else part for table in tables)
        total += float(np.sum(((new - old) / levels) ** 2)) / length
    return total


def _look(tile: Tile, look: _Look, progress: Progress) -> tuple[list[LineSums], SceneSums | None]:
    rows, own = tile.lines[0], np.zeros(tile.cube.shape[:2], bool)
    own[tile.core] = True
    if look.stride is not None:
        starts = rows % look.stride < _RUN - (look.blurred and look.stride > _RUN)
        own &= starts[:, None]
        if not look.lines and look.stride > _RUN:
            chosen = np.flatnonzero(rows % look.stride < _RUN)
            if not len(chosen):
                return [], None
            tile, own = tile.crossing(chosen, np.arange(own.shape[1])), own[chosen]
    scene = opened(look.frame, tile, progress).scene
    if not scene.found.occupied.any():
        return [], None
    model, values = PixelModel(scene, *look.spectra), scratch_space(scene, None)
    present = gaussianise_scene(model, values)
    of_lines = (
        sum_lines(tile, look.shape, values, present, scene.send(model.mean)) if look.lines else []
    )
    used = whole_squares(present) & own[:-1, :-1] if look.blurred else present & own
    if look.stride is None or not used.any():
        return of_lines, None
    return of_lines, sum_moments(model, values, used, look.blurred)
