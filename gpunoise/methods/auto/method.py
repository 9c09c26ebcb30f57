"""The default method: its settings, and the order of its steps."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint
from gpunoise.engine.excerpts import ExcerptSize, thinned
from gpunoise.engine.executor import Executor
from gpunoise.engine.inpainting import inpaint
from gpunoise.engine.line_table import NO_LINES, LineTable
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import Overlap
from gpunoise.methods.auto import EFFORTS
from gpunoise.methods.auto.cubes import SubspaceFilter, floats_per_pixel
from gpunoise.methods.auto.first_look import FittedNoise, first_look
from gpunoise.methods.auto.learning import NoiseLearner
from gpunoise.methods.auto.mending import MendedPicture
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.picture_fit import PictureLearner
from gpunoise.methods.auto.pictures import denoise_pictures
from gpunoise.methods.auto.review import review
from gpunoise.methods.auto.scene_passes import MomentPlan, SceneView, find_stripes
from gpunoise.methods.auto.signatures import MatchedFilters, as_signatures
from gpunoise.methods.auto.standard import on_lines
from gpunoise.methods.auto.subspace import SceneSums, Subspace, can_blur
from gpunoise.methods.auto.wavelet_pass import filter_wavelets
from gpunoise.methods.auto.writing import Writer
from gpunoise.methods.interface import NO_EXTRAS, Extras, GivenNoiseSettings, Method
from gpunoise.noise.estimators import MEASURING, picture_excerpt
from gpunoise.noise.faults import picture_stripes
from gpunoise.noise.faults.line_sums import LineSums, StripeFinder, sum_lines
from gpunoise.noise.levels import FEW_BANDS, FEW_PIXELS
from gpunoise.progress import Progress, silently

# Reference patches lie 3 or 4 apart, and twice that in a faint picture at half its size.
CUBE_OVERLAP, PICTURE_OVERLAP = Overlap(12, 12), Overlap(48, 24)
_FLOATS_PER_PICTURE = 14
_USUAL_RANK = 40
_FLOATS_WHILE_LEARNING, _MATRICES_WHILE_LEARNING = 5, 8
"""For each value of the excerpts, and of bands × bands in float64."""
_BLOCK_ELEMENTS, _PICTURE_ELEMENTS = 1 << 21, 1 << 20
_FAINT_ELEMENTS, _PIXELS_PER_BAND = 3 << 18, 16
"""Enough of the grid to learn faint noise from."""
_VIEW = "auto"


def _footprint(source: Source, model: AutoModel | None, copied: bool = False) -> Footprint:
    """Before there is a `model`, that of a usual one. A tile is `copied` to keep signatures."""
    bands, size = source.shape[2], source.result_dtype.itemsize
    stored = bands * size * (1 + copied)
    working = 4 if model is None else model.dtype.itemsize
    if bands < FEW_BANDS if model is None else not model.shares_spectra:
        return Footprint(PICTURE_OVERLAP, stored + bands * working * _FLOATS_PER_PICTURE + 64)
    rank = min(bands // 4, _USUAL_RANK) if model is None else model.spectra.shape[1]
    floats = floats_per_pixel(rank, True) + bands * (working > size)
    return Footprint(CUBE_OVERLAP, stored + working * floats)


@dataclass(frozen=True)
class AutoDenoiser:
    """The model with one scene's faulty lines, and the settings for its tiles."""

    view: SceneView
    effort: str
    fill: bool
    repair: bool
    kept: MatchedFilters | None

    def footprint(self, source: Source) -> Footprint:
        return _footprint(source, self.view.model, self.kept is not None)

    def denoise(
        self, measured: Measurements, progress: Progress, extras: Extras = NO_EXTRAS
    ) -> Array:
        model, wants = self.view.model, (self.effort, self.fill, extras.std is not None)
        if self.kept is not None:
            measured.tile.buffers.clear()
            whole = self.view.standardise(measured, progress)
            measured = self.kept.without(whole)
        if model.shares_spectra:
            seen = self.view.gaussianise(measured.tile, progress)
            cube, output = seen.cube, seen.output
            estimate = SubspaceFilter(model, seen).denoise(*wants)
            measured.tile.buffers.clear()
            del seen
        else:
            cube = self.view.standardise(measured, progress)
            estimate = denoise_pictures(model, cube, *wants)
            output = cube.xp.empty(measured.cube.shape, measured.cube.dtype)
        if model.too_sparse:
            estimate = estimate._replace(kept=np.ones(cube.bands))
        repair = self.repair and not model.too_sparse
        writer = Writer(cube, model, estimate, output, self.fill, repair)
        writer.write()
        writer.report(extras)
        if self.kept is not None:
            self.kept.restore(whole, output)
        return output


@dataclass(frozen=True, eq=False)
class Auto(GivenNoiseSettings, Method[AutoModel]):
    """A blind noise model, a spectral subspace and a non-local filter."""

    model_type = AutoModel
    apply_settings = ("effort", "fill", "repair", "keep")
    seeks_dead_lines = reports_noise = True
    extras = Extras._fields
    effort: str = "normal"
    repair: bool = True
    keep: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.effort not in EFFORTS:
            raise ValueError(
                f"Unknown effort {self.effort!r}. Choose one of: {', '.join(EFFORTS)}."
            )

        if self.keep is not None:
            object.__setattr__(self, "keep", as_signatures(self.keep))

    def check(self, shape: tuple[int, int, int]) -> None:
        super().check(shape)
        if self.keep is not None and self.keep.shape[1] != shape[2]:
            raise ValueError(
                f"The signatures to keep have {self.keep.shape[1]} bands, and the data has "
                f"{shape[2]}. Give them as (signatures, bands), at the data's own wavelengths."
            )

    def footprint(self, source: Source) -> Footprint:
        return _footprint(source, None, self.keep is not None)

    def excerpts(self, source: Source, allowed_bytes: float) -> tuple[ExcerptSize, ...]:
        bands = source.shape[2]
        return (
            picture_excerpt(bands, _PICTURE_ELEMENTS if bands < FEW_BANDS else _BLOCK_ELEMENTS),
        )

    def fit_bytes(self, source: Source, allowed_bytes: float) -> int:
        sizes = ExcerptSize.grid(source.shape[2]), *self.excerpts(source, allowed_bytes)
        elements = sum(size.elements(source.shape) for size in sizes)
        matrices = _MATRICES_WHILE_LEARNING * 8 * source.shape[2] ** 2
        return _FLOATS_WHILE_LEARNING * source.result_dtype.itemsize * elements + matrices

    def fit(self, survey: Survey, executor: Executor) -> AutoModel | None:
        if survey.occupied < FEW_PIXELS:
            return None
        bands = survey.bands
        dead_lines = survey.dead_lines_in(bands, executor.source.result_dtype)
        model = executor.call(
            MEASURING, partial(self._learn_noise, bands, dead_lines), *survey.excerpts
        )
        view = SceneView(model, bands, dead_lines)
        if model.shares_spectra:
            blocks = survey.excerpts[-1]
            blurred = can_blur(Measurements(blocks, bands).occupied, len(bands.indices))
            plan = MomentPlan.of(survey, blurred, self.effort == "draft")
            view, moments = find_stripes(view, executor, plan)
            assert moments is not None
            model = executor.call(
                "Finding the spectra",
                partial(_with_spectra, view, moments, survey.occupied),
                blocks,
            )
        else:
            view = _with_picture_stripes(view, executor)
        survey.passes[_VIEW] = view
        return model.with_columns(survey.shape[1], view.stripes[1], view.dead_lines[1])

    def _learn_noise(
        self,
        bands: ActiveBands,
        dead_lines: tuple[LineTable, LineTable],
        grid: Tile,
        blocks: Tile,
        progress: Progress,
    ) -> AutoModel:
        look = first_look(
            Measurements(blocks, bands), self.given_noise(grid.cube.shape[2]), dead_lines, progress
        )
        if not look.bands_are_related:
            return PictureLearner(look).learn()
        measured = Measurements(grid, bands)
        if look.noise.is_faint:
            pixels = max(
                _FAINT_ELEMENTS // len(bands.indices), _PIXELS_PER_BAND * len(bands.indices)
            )
            measured = Measurements(thinned(grid, pixels / measured.occupied.sum()), bands)
        faults = replace(look.cube.faults, dead_lines=on_lines(dead_lines, measured, np.nan))
        on_grid = replace(look.cube, measured=measured, faults=faults, offsets=[None, None])
        fit = NoiseLearner(look, on_grid).learn()
        found = review(look.cube, fit)
        if found.holds_scene:
            return PictureLearner(look.without_piles()).learn()
        given, correlation = look.given, found.pixel_correlation
        if given is not None and given.pixel_correlation.any():
            correlation = given.pixel_correlation
        law = fit.noise.law.scaled(found.noise_share)
        noise = FittedNoise(
            fit.noise,
            law,
            found.fault_share,
            found.repairable,
            fit.lags,
            fit.stripes,
            correlation,
            found.pixel_freedom,
        )
        return AutoModel.of(look, noise, fit.mean, fit.loadings)

    def prepare_for_stream(self, model: AutoModel, bands: ActiveBands, rows: Tile) -> AutoDenoiser:
        """For `rows` from the camera that was fitted, whose columns keep their faults."""
        stripes, dead_lines = model.column_faults(rows.cube.shape[1], rows.cube.dtype)
        view = SceneView(model, bands, (NO_LINES[0], dead_lines))
        faults = NO_LINES[0], stripes
        return self._denoiser(replace(view, rough_stripes=faults, stripes=faults), rows)

    def prepare(
        self, model: AutoModel, bands: ActiveBands, survey: Survey, executor: Executor
    ) -> AutoDenoiser:
        if (view := survey.passes.get(_VIEW)) is None:
            view = SceneView(
                model, bands, survey.dead_lines_in(bands, executor.source.result_dtype)
            )
            view = (
                find_stripes(view, executor).view
                if model.shares_spectra
                else _with_picture_stripes(view, executor)
            )
        return self._denoiser(replace(view, model=model), survey.excerpts[0])

    def _denoiser(self, view: SceneView, sample: Tile) -> AutoDenoiser:
        kept = None
        if self.keep is not None:
            grid = view.standardise(Measurements(sample, view.bands), silently)
            kept = MatchedFilters.of(self.keep, view.model, grid)
        return AutoDenoiser(view, self.effort, self.fills_gaps, bool(self.repair), kept)


def _with_spectra(
    view: SceneView, moments: SceneSums, pixels: int, blocks: Tile, progress: Progress
) -> AutoModel:
    seen, model = view.gaussianise(blocks, progress), view.model
    subspace = Subspace(
        model.pixel_model(seen.cube, True),
        model.lags,
        model.noise.pixel_correlation,
        moments,
        model.noise_share,
    )
    final, units = subspace.model, model.units
    coefficients = final.project(seen.values.reshape(-1, seen.cube.bands)).reshape(
        *seen.present.shape, -1
    )
    if not seen.present.all():
        coefficients = inpaint(coefficients, seen.cube.xp.asarray(seen.present[:, :, None]))
    variances = np.diag(final.coefficient_noise(np.ones(seen.cube.bands)))[:, None, None]
    relative = None
    if final.noise.depends_on_signal:
        relative = final.relative_variance(coefficients.reshape(-1, final.rank))
        relative = relative.reshape(*seen.present.shape, 1)
    pilot = filter_wavelets(
        coefficients,
        variances,
        2.25,
        lambda at, _: None if relative is None else relative[at],
        False,
    )
    refined = subspace.refined_basis(seen.values, seen.present, pilot, pixels)
    return replace(
        model,
        noise=replace(model.noise, subspace_size=final.rank),
        mean=final.mean * units.scale + units.offset,
        spectra=final.loadings * units.scale[:, None],
        refined_spectra=refined * np.sqrt(final.strengths) * units.scale[:, None],
    )


def _with_picture_stripes(view: SceneView, executor: Executor) -> SceneView:
    shape, levels = executor.source.shape, np.ones(len(view.bands.indices))
    if not picture_stripes.can_have_stripes(shape):
        return view
    finder = StripeFinder(
        shape,
        len(levels),
        view.model.dtype,
        lambda _, __, seen: picture_stripes.stripes_in(seen, levels),
    )
    cuts = executor.cuts(_footprint(executor.source, view.model)._replace(overlap=Overlap(8)))
    for cut, sums in executor.map("Seeking stripes", partial(_picture_lines, view, shape), cuts):
        finder.add(cut.core, sums)
    return replace(view, stripes=finder.stripes())


def _picture_lines(
    view: SceneView, shape: tuple[int, ...], tile: Tile, progress: Progress
) -> list[LineSums]:
    cube = view.standardise(Measurements(tile, view.bands), progress)
    picture = MendedPicture.under(cube, view.model.element_noise(cube))
    return sum_lines(
        tile,
        shape,
        picture.values,
        np.ones(tile.cube.shape[:2], bool),
        cube.send(np.zeros(cube.bands)),
    )
