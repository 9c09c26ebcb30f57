"""The passes over a whole scene that find its stripes, and the covariance of its bands."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint
from gpunoise.engine.executor import Executor
from gpunoise.engine.line_table import NO_LINES, LineTable
from gpunoise.engine.survey import Survey
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import Overlap
from gpunoise.methods.auto.destriping import line_offsets, subtract_offsets
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.pixels import PixelModel
from gpunoise.methods.auto.standard import StandardCube, Window, on_lines
from gpunoise.methods.auto.subspace import SceneSums, sum_moments, whole_squares
from gpunoise.noise.faults.line_sums import LineSums, StripeFinder, sum_lines
from gpunoise.noise.faults.stripes import LEAST_LINES, LineMeans
from gpunoise.progress import Progress

MOMENT_PIXELS = 1 << 20
"""Enough to find the faintest spectrum that is worth having."""
_DRAFT_MOMENT_PIXELS = 1 << 16
_RUN, _WIDEST_STRIDE = 4, 32
"""Moments are summed over runs of rows, which lie close enough to miss no large object."""
_STRONG_STRIPES = 0.5
"""A band's root mean square offset, in noise deviations, from which some pass for outliers."""
_PEAK_OVER_MEAN_SQUARE = 8
"""The variance that is added to the noise while strong stripes are sought, over their own."""
_BUFFER = "gaussianised"


class Gaussianised(NamedTuple):
    """A tile as if it had plain noise only, and no stripes."""

    cube: StandardCube
    values: Array
    """(rows, cols, active bands). A pixel without data holds the mean."""
    present: HostArray
    """(rows, cols): True where a pixel has data."""
    output: Array
    """Room for the tile's result, which is written last and holds `values` until then."""


@dataclass(frozen=True)
class SceneView:
    """How every tile of one scene is read under a model."""

    model: AutoModel
    bands: ActiveBands
    dead_lines: tuple[LineTable, LineTable]
    rough_stripes: tuple[LineTable, LineTable] = NO_LINES
    """What is taken off before values are weighed. The rest of `stripes` comes off afterwards."""
    stripes: tuple[LineTable, LineTable] = NO_LINES
    tolerant: bool = False
    """Whether the stripes that the model expects count as noise, so that none is an outlier."""

    def standardise(self, measured: Measurements, progress: Progress) -> StandardCube:
        return self.model.standardise(measured, self.dead_lines, self.stripes, progress)

    def gaussianise(self, tile: Tile, progress: Progress) -> Gaussianised:
        """The tile with plain noise. A scene that stays in memory reuses the last pass's work."""
        measured, key = Measurements(tile, self.bands), (id(self.rough_stripes), self.tolerant)
        cube = self.standardise(measured, progress)
        before, known = tile.buffers.pop(_BUFFER, (None, None))
        if before is None or key != (id(before.rough_stripes), before.tolerant):
            output = (
                cube.xp.empty(tile.cube.shape, tile.cube.dtype) if known is None else known.output
            )
            rough = self.model.standardise(measured, self.dead_lines, self.rough_stripes, progress)
            known, before = self._weigh(rough, output), replace(self, stripes=self.rough_stripes)
        if before.stripes is not self.stripes:
            for axis, (old, new) in enumerate(
                zip(on_lines(before.stripes, measured, 0), cube.offsets, strict=True)
            ):
                if old is not None or new is not None:
                    step = (0 if new is None else new) - (0 if old is None else old)
                    subtract_offsets(known.values, known.present, step, axis)
        tile.buffers[_BUFFER] = self, known
        return known._replace(cube=cube)

    def _weigh(self, cube: StandardCube, output: Array) -> Gaussianised:
        xp, shape, model = (
            cube.xp,
            (cube.rows, cube.cols, cube.bands),
            self.model.pixel_model(cube, True),
        )
        if self.tolerant:
            extra = _PEAK_OVER_MEAN_SQUARE * _stripe_variance(self.model)
            noise = replace(
                model.noise,
                law=replace(
                    model.noise.law, terms=model.noise.law.terms + np.outer([1, 0, 0], extra)
                ),
            )
            model = PixelModel(cube, model.mean, model.loadings, noise, model.root)
        if output.dtype.itemsize < cube.dtype.itemsize:
            values = xp.empty(shape, cube.dtype)
        else:
            values = output.reshape(-1).view(cube.dtype)[: int(np.prod(shape))].reshape(shape)
        present = xp.empty(shape[:2], np.bool_)

        def weigh_strip(window: Window) -> None:
            data, shift = cube.read_spectra(window)
            present[window] = ~xp.isnan(data).all(axis=1).reshape(-1, cube.cols)
            model.gaussianise(data, shift, model.noise.rounds, values[window].reshape(data.shape))

        cube.over_strips("Weighing", weigh_strip, 0 if model.is_linear else model.packed)
        return Gaussianised(cube, values, to_host(present), output)


def _stripe_variance(model: AutoModel) -> HostArray:
    """What stripes added to each active band of the fitted scene, relative to its noise."""
    return (model.noise.stripes[model.active] ** 2).sum(axis=1) / model.units.scale**2


class MomentPlan(NamedTuple):
    """Which pixels the bands' covariance is summed over."""

    stride: int
    """From one run of rows to the next."""
    blurred: bool
    """Whether it is that of 2×2 averages."""

    @classmethod
    def of(cls, survey: Survey, blurred: bool, is_draft: bool) -> "MomentPlan":
        pixels = _DRAFT_MOMENT_PIXELS if is_draft else MOMENT_PIXELS
        runs = int(np.clip(survey.occupied // pixels, 1, _WIDEST_STRIDE // _RUN))
        return cls(_RUN * runs, blurred)


class SceneFindings(NamedTuple):
    view: SceneView
    """With the scene's stripes."""
    moments: SceneSums | None


def find_stripes(
    view: SceneView, executor: Executor, plan: MomentPlan | None = None
) -> SceneFindings:
    """The stripes of every row and column, and under a `plan` the moments without them."""
    if (_stripe_variance(view.model) > _STRONG_STRIPES**2).any():
        rough = _go_over(replace(view, tolerant=True), executor, True, None).view.stripes
        view = replace(view, rough_stripes=rough, stripes=rough)
    # The same reading gives the moments too, unless stripes are expected to spoil them.
    early = None if view.model.noise.stripes.any() else plan
    view, moments = _go_over(view, executor, True, early)
    if plan is not None and (moments is None or any(len(table.lines) for table in view.stripes)):
        moments = _go_over(view, executor, False, plan).moments
    if moments is not None and moments.pixels < len(view.bands.indices):
        # As when only every other row has data.
        moments = _go_over(view, executor, False, MomentPlan(_RUN, False)).moments
    return SceneFindings(view, moments)


def _go_over(
    view: SceneView, executor: Executor, seek_stripes: bool, plan: MomentPlan | None
) -> SceneFindings:
    model, source = view.model, executor.source
    loadings, levels = model.screening_spectra / model.units.scale[:, None], model.information**-0.5

    def judge(axis: int, lines: HostArray, seen: LineMeans) -> HostArray | None:
        if len(lines) < LEAST_LINES:
            return None
        dead, known = view.dead_lines[axis].at(lines, np.nan), view.stripes[axis].at(lines, 0)
        offsets = line_offsets(seen, loadings, levels, dead, known)
        return None if offsets is None else offsets * model.is_predicted

    finder = StripeFinder(source.shape, len(levels), model.dtype, judge)
    moments = None if plan is None else SceneSums(np.zeros(()), 0, plan.blurred)
    work = source.result_bytes // source.pixels + len(levels) * model.dtype.itemsize
    cuts = executor.cuts(Footprint(Overlap(1), work))
    stage = "Seeking stripes" if seek_stripes else "Finding the spectra"
    for cut, part in executor.map(
        stage, partial(_sum_tile, view, source.shape, seek_stripes, plan), cuts
    ):
        if seek_stripes:
            finder.add(cut.core, part.lines)
        if moments is not None and (more := part.moments) is not None:
            moments = SceneSums(
                moments.sums + more.sums, moments.pixels + more.pixels, more.blurred
            )
    return SceneFindings(replace(view, stripes=finder.stripes()) if seek_stripes else view, moments)


class _TileSums(NamedTuple):
    lines: list[LineSums]
    moments: SceneSums | None


def _sum_tile(
    view: SceneView,
    shape: tuple[int, int, int],
    seek_stripes: bool,
    plan: MomentPlan | None,
    tile: Tile,
    progress: Progress,
) -> _TileSums:
    if not Measurements(tile, view.bands).occupied.any():
        return _TileSums([], None)
    seen = view.gaussianise(tile, progress)
    model, lines = view.model.pixel_model(seen.cube, screening=True), []
    if seek_stripes:
        lines = sum_lines(tile, shape, seen.values, seen.present, seen.cube.send(model.mean))
    if plan is None:
        return _TileSums(lines, None)
    own = np.zeros(tile.cube.shape[:2], bool)
    own[tile.core] = True
    own &= (tile.lines[0] % plan.stride < _RUN)[:, None]
    used = whole_squares(seen.present) & own[:-1, :-1] if plan.blurred else seen.present & own
    return _TileSums(
        lines, sum_moments(model, seen.values, used, plan.blurred) if used.any() else None
    )
