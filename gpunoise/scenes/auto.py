"""The method `auto`, one tile at a time."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.denoisers import Progress
from gpunoise.denoisers.auto.frame import Frame
from gpunoise.denoisers.auto.mending import Mending, PictureAlike
from gpunoise.denoisers.auto.opening import FittedNoise, Opening
from gpunoise.denoisers.auto.pictures import PictureDenoiser
from gpunoise.denoisers.auto.pixels import PixelModel, Spectra
from gpunoise.denoisers.auto.rare import Usual
from gpunoise.denoisers.auto.run import scratch_space
from gpunoise.denoisers.auto.spectral import SubspaceFilter, floats_per_pixel, gaussianise_scene
from gpunoise.denoisers.auto.subspace import Subspace
from gpunoise.denoisers.auto.writing import Estimate, Writer
from gpunoise.noise.levels import FEW_BANDS
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.survey import BandSurvey, Survey
from gpunoise.scenes.auto_fit import LearntPictures, LearntSpectra, learn_scene, opened
from gpunoise.scenes.budget import Budget, Footprint
from gpunoise.scenes.excerpts import Lines, Wanted
from gpunoise.scenes.method import Fitted
from gpunoise.scenes.overview import Overview
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Source, Tile
from gpunoise.scenes.tiling import Overlap

# Reference patches lie 2, 3 or 4 apart, and twice that in a faint picture at half its size.
CUBE_OVERLAP, PICTURE_OVERLAP = Overlap(12, 12), Overlap(48, 24)
_FLOATS_PER_PICTURE = 14
_USUAL_FLOATS = 250
"""For each pixel's coefficients, their noise and the filter's sums."""


class _Subspace(NamedTuple):
    first: Spectra
    """What gaussianises."""
    final: Spectra
    pixel_correlation: HostArray
    pixels: int
    """Of the scene, with data."""
    is_linear: bool
    refined: tuple[HostArray, HostArray] | None = None
    """The refined basis, and the projector on the basis that it replaces."""


@dataclass(frozen=True)
class AutoRecipe:
    frame: Frame
    model: _Subspace | Mending
    effort: str
    fill: bool
    faint: bool | None = None
    usual: Usual | None = None

    @property
    def bands(self) -> BandSurvey:
        return self.frame.bands

    def denoise(self, found: Survey, lines: Lines, progress: Progress) -> Array:
        cube, opening = found.cube, self.frame.open(found, lines, progress)
        output = cube.xp.empty(cube.shape, cube.dtype)
        denoiser = self.denoiser(opening, output)
        estimate = denoiser.denoise(self.effort, self.fill)
        if isinstance(denoiser, SubspaceFilter):
            estimate = self.refined(denoiser, estimate)
        Writer(opening, estimate, output, self.fill, self.usual).write()
        return output

    def denoiser(self, opening: Opening, output: Array) -> SubspaceFilter | PictureDenoiser:
        scene, model = opening.scene, self.model
        if isinstance(model, Mending):
            return PictureDenoiser(PictureAlike(opening, model), self.faint)
        values = scratch_space(scene, output)
        present = gaussianise_scene(PixelModel(scene, *model.first), values)
        final = PixelModel(scene, *model.final)
        return SubspaceFilter(
            opening, final, model.pixel_correlation, values, present, model.pixels, self.faint
        )

    def refined(self, denoiser: SubspaceFilter, estimate: Estimate) -> Estimate:
        assert isinstance(self.model, _Subspace)
        assert self.model.refined is not None
        # Another machine's decomposition may give the basis other signs.
        basis, projector = self.model.refined
        return estimate._replace(basis=basis @ (projector.T @ denoiser.model.basis))


@dataclass(frozen=True)
class Auto:
    given: NoiseModel | None = None
    effort: str = "normal"
    fill: bool = False

    def footprint(self, source: Source) -> Footprint:
        bands, size = source.shape[2], source.result_dtype.itemsize
        if bands < FEW_BANDS:
            return Footprint(PICTURE_OVERLAP, bands * (size + 4 * _FLOATS_PER_PICTURE) + 64)
        return Footprint(
            CUBE_OVERLAP, bands * size + 4 * min(_USUAL_FLOATS, floats_per_pixel(bands // 4, True))
        )

    def excerpts(self, source: Source) -> list[Wanted]:
        bands = source.shape[2]
        return [Wanted.spectra(bands)] * (bands >= FEW_BANDS) + [
            Wanted.blocks(bands, floats=_FLOATS_PER_PICTURE + 4)
        ]

    def fit(self, runner: Runner, overview: Overview, budget: Budget) -> Fitted:
        source, expected = overview.source, self.footprint(overview.source)
        learnt = self._learn(runner, overview, budget)
        if learnt is None:
            return Fitted(None, NoiseModel.of_bands(source.shape[2], np.arange(0)))
        shared = learnt, self, source.shape, overview.occupied
        recipe, noise = runner.call("Trying the filter", _try_out, overview.excerpts[-1:], shared)
        return Fitted(recipe, noise, Footprint(expected.overlap, _work(source, recipe, noise)))

    def fit_noise(self, runner: Runner, overview: Overview, budget: Budget) -> NoiseModel:
        learnt, shape = self._learn(runner, overview, budget), overview.source.shape
        if learnt is None:
            return NoiseModel.of_bands(shape[2], np.arange(0))
        return runner.call(
            "Measuring the noise", _describe, overview.excerpts[-1:], (learnt, shape)
        )

    def _learn(
        self, runner: Runner, overview: Overview, budget: Budget
    ) -> LearntSpectra | LearntPictures | None:
        pixels = budget.tile_pixels(overview.source, self.footprint(overview.source))
        return learn_scene(runner, overview, self.given, pixels)


def _work(source: Source, recipe: AutoRecipe, noise: NoiseModel) -> int:
    """The bytes for each pixel that `recipe` takes."""
    frame, model, size = recipe.frame, recipe.model, source.result_dtype.itemsize
    bands, result = len(frame.bands.active), source.shape[2] * size
    if isinstance(model, Mending):
        return result + bands * frame.dtype.itemsize * _FLOATS_PER_PICTURE + 64
    floats = floats_per_pixel(noise.subspace_size, not model.is_linear) + bands * (
        frame.dtype.itemsize > size
    )
    return result + floats * frame.dtype.itemsize


def _subspace(opening: Opening, learnt: LearntSpectra) -> Subspace:
    assert learnt.seen is not None
    first = PixelModel(opening.scene, *learnt.rounds[-1])
    return Subspace(opening, first, learnt.noise, learnt.levels, learnt.seen)


def _describe(excerpts: list[Tile], shared: Any, progress: Progress) -> NoiseModel:
    learnt, shape = shared
    opening = opened(learnt.frame, excerpts[0], progress)
    if isinstance(learnt, LearntPictures):
        return _in_whole_scene(opening, learnt.frame, learnt.mending.noise, shape)
    noise = replace(learnt.noise, subspace_size=_subspace(opening, learnt).model.rank)
    return _in_whole_scene(opening, learnt.frame, noise, shape)


def _in_whole_scene(
    opening: Opening, frame: Frame, noise: FittedNoise, shape: tuple[int, ...]
) -> NoiseModel:
    """With the stripes and dead lines of all lines, not just of those in the excerpt."""
    model, active = opening.describe(noise), frame.bands.active
    stripes, stuck = np.zeros_like(model.stripes), model.stuck_share.copy()
    for axis, (dead, offsets) in enumerate(zip(frame.dead_lines, frame.stripes, strict=True)):
        if len(offsets.lines):
            stripes[active, axis] = (
                np.sqrt((offsets.values**2).sum(axis=0) / shape[axis]) * frame.units.scale
            )
        if len(dead.lines):
            stuck[active] = np.maximum(
                stuck[active], np.isfinite(dead.values).sum(axis=0) / shape[axis]
            )
    return replace(model, stripes=stripes, stuck_share=stuck)


def _try_out(
    excerpts: list[Tile], shared: Any, progress: Progress
) -> tuple[AutoRecipe, NoiseModel]:
    """Denoise an excerpt, to settle what no tile may decide for itself."""
    (tile,), (learnt, method, shape, pixels) = excerpts, shared
    opening = opened(learnt.frame, tile, progress)
    model: _Subspace | Mending
    if isinstance(learnt, LearntPictures):
        model, noise = learnt.mending, learnt.mending.noise
    else:
        subspace = _subspace(opening, learnt)
        final = subspace.model
        model = _Subspace(
            learnt.rounds[-1],
            final.spectra,
            learnt.noise.pixel_correlation,
            pixels,
            final.is_linear,
        )
        noise = replace(learnt.noise, subspace_size=final.rank)
    recipe = AutoRecipe(learnt.frame, model, method.effort, method.fill)
    output = tile.cube.xp.empty(tile.cube.shape, tile.cube.dtype)
    denoiser = recipe.denoiser(opening, output)
    estimate = denoiser.denoise(method.effort, False)
    if isinstance(denoiser, SubspaceFilter):
        assert isinstance(model, _Subspace)
        counted = learnt.seen.pixels if tile.cube.sampling is not None else 0
        basis = subspace.refined_basis(
            denoiser.values, denoiser.present, estimate.coefficients, counted
        )
        recipe = replace(recipe, model=model._replace(refined=(basis, final.projector)))
        estimate = estimate._replace(basis=basis)
    usual = Writer(opening, estimate, output, False).write()
    return replace(recipe, faint=denoiser.faint, usual=usual), _in_whole_scene(
        opening, learnt.frame, noise, shape
    )
