"""The Tucker methods. Their own small tiles share nothing but the model."""

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks, thread_count
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint
from gpunoise.engine.excerpts import ExcerptSize
from gpunoise.engine.executor import Executor
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import Overlap
from gpunoise.errors import ConvergenceWarning
from gpunoise.methods.interface import NO_EXTRAS, Extras, Method
from gpunoise.methods.safeguards import Safeguards
from gpunoise.methods.tucker import tiles
from gpunoise.methods.tucker.calibration import Calibration, pixel_factors
from gpunoise.methods.tucker.inference import UNSOLVABLE
from gpunoise.methods.tucker.learning import TILE, learn, precisely_enough
from gpunoise.methods.tucker.model import TuckerModel
from gpunoise.methods.tucker.search import MAX_SPECTRAL_RANK
from gpunoise.methods.tucker.settings import Settings
from gpunoise.methods.tucker.standard import TuckerCube
from gpunoise.noise.estimators import MEASURING, picture_excerpt
from gpunoise.noise.faults import saturation
from gpunoise.progress import Progress

LEARNING_ELEMENTS = 6 << 20
PICTURES = "Tucker pictures"
"""A tile's buffer that, if it is there, takes the estimate as coefficients of the model's span."""
_LEARNING_PIXELS_PER_BAND = 32
_CALIBRATION_PIXELS = 512
_FLOATS_WHILE_LEARNING = 16
"""For each element of the tiles that are learnt from."""


def _footprint(source: Source, side: int) -> Footprint:
    bands, size = source.shape[2], source.result_dtype.itemsize
    return Footprint(
        Overlap(max(side - 1, saturation.REACH)),
        (bands + min(bands, MAX_SPECTRAL_RANK)) * size + 16,
    )


@dataclass(frozen=True)
class TuckerDenoiser:
    """Fits each small tile of a scene of this `shape` by itself, under the `model`."""

    model: TuckerModel
    shape: tuple[int, int, int]
    precision: str | None
    safeguards: Safeguards
    calibration: Calibration

    def footprint(self, source: Source) -> Footprint:
        return _footprint(source, self.model.tile)

    def denoise(
        self, measured: Measurements, progress: Progress, extras: Extras = NO_EXTRAS
    ) -> Array:
        return precisely_enough(partial(self._denoise, measured, progress, extras), self.precision)

    def _denoise(
        self, measured: Measurements, progress: Progress, extras: Extras, precision: str | None
    ) -> Array:
        xp, model, pictures = measured.xp, self.model, measured.tile.buffers.get(PICTURES)
        start, shared = model.posterior(measured, precision)
        cube, span = TuckerCube(measured, start), xp.asarray(model.span.astype(start.model.dtype))
        output = measured.cube.values.astype(measured.cube.dtype, order="C")
        # The more the modes pull on each other, the more sweeps they need before the last.
        tie = shared.coupling * (1 - max(shared.weights))
        sweeps = 0 if tie < 0.05 else 1 + min(int(2 * tie), 8)
        if extras.std is not None:
            widening = xp.asarray(self.calibration.factors(cube, shared).astype(span.dtype))

        def denoise_batch(batch: tiles.Batch) -> Array:
            block = cube.block(batch, model.spatial)
            for _ in range(sweeps):
                block.sweep(shared)
            check = block.finish(shared, with_variances=extras.std is not None)
            written = cube.write(output, batch, block)
            if extras.std is not None:
                deviations = block.deviations(shared) * widening
                if start.model.has_outliers:
                    deviations *= pixel_factors(block, shared)
                extras.std[batch.window] = cube.standard_errors(batch, deviations)
            if extras.repairs is not None:
                extras.repairs[batch.window] = cube.repairs(batch, block, shared)
            if pictures is not None:
                pictures[batch.window] = written @ span
            return check

        cuts = tiles.cut_part(measured, self.shape, model.tile)
        batches = tiles.batches(xp, cuts, chunk_elements(xp) // len(measured.active))
        step, checks = (32 * thread_count() if xp is np else 1), []
        for done in range(0, len(batches), step):
            progress("Filtering", done, len(batches))
            checks += map_chunks(xp, denoise_batch, batches[done : done + step])
        if checks and not bool(xp.isfinite(xp.stack(checks)).all()):
            raise FloatingPointError(UNSOLVABLE)
        self.safeguards.enforce(measured, output, extras.repairs)
        return output


@dataclass(frozen=True, eq=False)
class BgmmTucker(Settings, Method[TuckerModel]):
    """A Bayesian Tucker model with a bounded Gaussian mixture as its noise."""

    model_type = TuckerModel
    extras = ("std", "repairs")

    @property
    def why_whole(self) -> str | None:
        remedy = (
            "Ranks along rows or columns apply to the whole scene. Give tile= as well, or leave "
            "those ranks as None."
        )
        return remedy if self.spans_scene else None

    def footprint(self, source: Source) -> Footprint:
        return _footprint(source, int(self.tile or TILE))

    def excerpts(self, source: Source, allowed_bytes: float) -> tuple[ExcerptSize, ...]:
        side, run = int(self.tile or TILE), picture_excerpt(source.shape[2]).run
        return (ExcerptSize(self._learning_pixels(source, allowed_bytes), -(-run // side) * side),)

    def fit_bytes(self, source: Source, allowed_bytes: float) -> int:
        pixels = min(self._learning_pixels(source, allowed_bytes), source.pixels)
        return _FLOATS_WHILE_LEARNING * pixels * source.result_bytes // source.pixels

    def _learning_pixels(self, source: Source, allowed_bytes: float) -> int:
        """How many pixels the shared parameters are learnt from. Only `max_memory` lowers it."""
        if self.spans_scene:
            return source.pixels
        bands, per_pixel = source.shape[2], source.result_bytes // source.pixels
        usual = max(LEARNING_ELEMENTS // bands, _LEARNING_PIXELS_PER_BAND * bands)
        room = 0.9 * allowed_bytes / (_FLOATS_WHILE_LEARNING * per_pixel)
        return int(max(min(usual, room), 2 * bands))

    def fit(self, survey: Survey, executor: Executor) -> TuckerModel:
        excerpt = survey.excerpts[-1]
        pixels = self._learning_pixels(executor.source, executor.budget.allowed)
        learn_from = partial(self._learn, survey.bands, pixels, excerpt.cube.shape == survey.shape)
        model = executor.call(MEASURING, learn_from, excerpt)
        if model.history is not None and not model.history.converged and self.tolerance > 0:
            warnings.warn(
                f"The fit was still moving after {self.max_iterations} iterations. Raise "
                "max_iterations to let it settle.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return model

    def _learn(
        self, bands: ActiveBands, pixels: int, is_whole: bool, excerpt: Tile, progress: Progress
    ) -> TuckerModel:
        def attempt(precision: str | None) -> TuckerModel:
            settings = replace(self, precision=precision)
            return learn(Measurements(excerpt, bands), settings, pixels, is_whole, progress)

        return precisely_enough(attempt, self.precision)

    def prepare(
        self, model: TuckerModel, bands: ActiveBands, survey: Survey, executor: Executor
    ) -> TuckerDenoiser:
        grid = Measurements(survey.excerpts[0], bands)
        calibration = Calibration(to_host(grid.sample().thinned(_CALIBRATION_PIXELS).read()))
        return TuckerDenoiser(
            model, survey.shape, self.precision, model.safeguards(grid), calibration
        )


@dataclass(frozen=True, eq=False)
class NmogTucker(BgmmTucker):
    """The same model without bounds."""

    bounds: Any = field(default=None, init=False)
