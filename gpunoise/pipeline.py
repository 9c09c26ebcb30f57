"""The one way that a cube goes: source, survey, fit, model, and then apply, tile by tile."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.engine import gaps
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint, allowed_bytes
from gpunoise.engine.excerpts import ExcerptSize
from gpunoise.engine.executor import Executor
from gpunoise.engine.fill import put_fill_back
from gpunoise.engine.placement import Placement
from gpunoise.engine.rounding import RoundingHarm
from gpunoise.engine.source import Source, TileReader
from gpunoise.engine.survey import Survey, survey_scene
from gpunoise.engine.target import Destination, Put
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import cut, relative
from gpunoise.io.lazy import NO_BUFFERS, Buffers
from gpunoise.methods.coverage import Coverage
from gpunoise.methods.interface import Method, Model, TileDenoiser
from gpunoise.noise.levels import MAX_BANDS
from gpunoise.noise.model import NoiseModel
from gpunoise.progress import Progress


class Findings(NamedTuple):
    """What `denoise` found in a scene."""

    noise: NoiseModel | None
    """Only the method "auto" has one."""
    fill_pixels: int
    """How many pixels were taken for undeclared fill, and left as they were."""
    tiles: int
    """How many parts the scene is denoised in."""
    rounding: RoundingHarm = RoundingHarm()
    """What integers would do to the result. If it `needs_floats`, a file gets them by default."""
    history: str = ""
    """The line by which outputs name the version, the method and its settings."""


@dataclass(frozen=True)
class Fitted:
    """What a method learnt of a scene."""

    coverage: Coverage
    model: Model | None
    """None if the scene had no noise to tell, so that everything passes through."""

    @property
    def noise(self) -> NoiseModel:
        if self.model is None:
            return NoiseModel.of_bands(len(self.coverage.wavelengths), np.arange(0))
        return self.model.noise


@dataclass(frozen=True)
class SceneJob:
    """All that denoising a tile of one scene takes. Calling it gives the tile's core."""

    denoiser: TileDenoiser | None
    bands: ActiveBands
    reader: TileReader
    footprint: Footprint
    most_pixels: int
    """A larger tile is cut again, as when the scene has turned out to have many spectra."""
    band_means: HostArray | None
    """Of all bands, if gaps are to be filled."""
    backdrop: gaps.Backdrop | None
    findings: Findings
    """All but the number of tiles."""

    def __call__(self, tile: Tile, progress: Progress) -> Array:
        cube, core = tile.cube, tile.cube.part(tile.core)
        if cube.shape[0] * cube.shape[1] <= self.most_pixels:
            result = self._denoise(tile, progress)[tile.core]
        else:
            tile.buffers.clear()
            result = cube.xp.empty(core.shape, cube.dtype)
            for part in cut(tile.core, cube.shape, self.most_pixels, self.footprint.overlap):
                values = self._denoise(tile.part(part), progress)
                result[relative(part.core, tile.core)] = values[part.within]
        if self.band_means is not None:
            gaps.fill_idle_bands(core, self.bands.with_data, self.band_means, result)
            put_fill_back(core, result)
        self.reader.honour_metadata(core, result)
        return result

    def _denoise(self, tile: Tile, progress: Progress) -> Array:
        measured = Measurements(tile, self.bands)
        if self.denoiser is not None and measured.occupied.any():
            output = self.denoiser.denoise(measured, progress)
        else:
            output = tile.cube.values.astype(tile.cube.dtype, order="C")
        if self.backdrop is not None:
            self.backdrop.show_through(measured, output)
        return output


@dataclass(frozen=True)
class Pipeline:
    """A method on one source. With a `fitted` model it applies that, and else it learns one."""

    method: Method[Any]
    source: Source
    placement: Placement
    fitted: Fitted | None = None
    history: str = ""

    def __post_init__(self) -> None:
        if (bands := self.source.shape[2]) > MAX_BANDS:
            raise ValueError(
                f"The cube has {bands} bands, and the limit is {MAX_BANDS}. Check channel_axis, "
                "or denoise it in groups of bands."
            )
        if self.fitted is not None:
            self.fitted.coverage.check_bands(self.source)
        self.method.check(self.source.shape)

    @contextlib.contextmanager
    def executor(
        self, held: int = 0, why_whole: str | None = None, output: Buffers = NO_BUFFERS
    ) -> Iterator[Executor]:
        """Where the passes run, given a result that takes `held` bytes, or goes to an `output`."""
        method, source = self.method, self.source
        fit_bytes = 0 if self.fitted else method.fit_bytes(source, self._allowed_bytes)
        needs = method.footprint(source), fit_bytes, held, why_whole or method.why_whole
        with self.placement.executor(source, *needs, output=output) as executor:
            yield executor

    @property
    def _allowed_bytes(self) -> float:
        return allowed_bytes(self.placement.limit, self.source)

    def survey(self, executor: Executor) -> Survey:
        others = () if self.fitted else self.method.excerpts(self.source, self._allowed_bytes)
        sizes = ExcerptSize.grid(self.source.shape[2]), *others
        return survey_scene(executor, sizes, self.method.seeks_dead_lines)

    def fit(self, survey: Survey, executor: Executor) -> Fitted:
        """The model that was given, if it suits the scene, or else one learnt from it."""
        if self.fitted is not None:
            self.fitted.coverage.check_values(survey, self.fitted.noise)
            return self.fitted
        model = self.method.fit(survey, executor) if len(survey.bands.indices) else None
        return Fitted(Coverage.of(self.source, survey.bands), model)

    def prepare(self, fitted: Fitted, survey: Survey, executor: Executor) -> SceneJob:
        """Find what belongs to this scene alone."""
        method, source, model, coverage = self.method, self.source, fitted.model, fitted.coverage
        chosen = slice(0 if model is None else None)
        bands = survey.bands.among(coverage.active_bands[chosen], coverage.value_range[:, chosen])
        denoiser = backdrop = None
        footprint = method.footprint(source)
        if len(bands.with_data):
            denoiser = method.prepare(model, bands, survey, executor)
            footprint = denoiser.footprint(source)
            if method.fills_gaps and survey.has_holes:
                backdrop = gaps.find_backdrop(executor, bands, footprint.overlap.halo)
        noise = fitted.noise if method.reports_noise else None
        rounding = RoundingHarm.of(fitted.noise.sigma, survey.means, source.dtype)
        return SceneJob(
            denoiser,
            bands,
            executor.source.reader,
            footprint,
            executor.most_pixels(footprint),
            survey.means if method.fills_gaps else None,
            backdrop,
            Findings(noise, survey.fill_pixels, 0, rounding, self.history),
        )

    def tile_job(self, executor: Executor) -> SceneJob:
        """Everything up to the last pass."""
        survey = self.survey(executor)
        return self.prepare(self.fit(survey, executor), survey, executor)

    def run(self, destination: Destination, on_fit: Callable[[Findings], None] | None) -> None:
        """Give each denoised window to `destination`."""
        with self.executor(destination.held, output=destination.buffers) as executor:
            job = self.tile_job(executor)
            destination.describe(self.history, job.findings.rounding.needs_floats)
            # Floats may take more to finish than the integers that were planned for.
            self.placement.check_files(self.source, destination.buffers)
            denoise_tiles(job, executor, destination.put, on_fit)


def denoise_tiles(
    job: SceneJob, executor: Executor, put: Put, on_fit: Callable[[Findings], None] | None = None
) -> None:
    """The last pass."""
    cuts = executor.cuts(job.footprint)
    if on_fit is not None:
        on_fit(job.findings._replace(tiles=len(cuts)))
    for each, values in executor.map("Denoising", job, cuts):
        put(each.core, values)
        del values
