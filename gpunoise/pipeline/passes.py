"""The order of the passes over a scene."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpunoise.engine.bands import ActiveBands
from gpunoise.engine.budget import Footprint, allowed_bytes
from gpunoise.engine.excerpts import ExcerptSize
from gpunoise.engine.executor import Executor
from gpunoise.engine.layer import Layer
from gpunoise.engine.placement import Placement
from gpunoise.engine.rounding import RoundingHarm
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey, survey_scene
from gpunoise.engine.target import Destination, Put, buffers_of_all
from gpunoise.io.lazy import NO_BUFFERS, Buffers
from gpunoise.methods.coverage import Coverage
from gpunoise.methods.interface import Method, Model, TileDenoiser
from gpunoise.noise.levels import MAX_BANDS
from gpunoise.pipeline.fitted import Findings, Fitted
from gpunoise.pipeline.jobs import Filling, SceneJob
from gpunoise.pipeline.layers import EXTRAS


@dataclass(frozen=True)
class Pipeline:
    """A method on one source. With a `fitted` model it applies that, and else it learns one."""

    method: Method[Any]
    source: Source
    placement: Placement
    fitted: Fitted | None = None
    history: str = ""
    extras: tuple[str, ...] = ()
    """The fields of `Extras` that are wanted besides the result."""

    def __post_init__(self) -> None:
        if (bands := self.source.shape[2]) > MAX_BANDS:
            raise ValueError(
                f"The cube has {bands} bands, and the limit is {MAX_BANDS}. Check channel_axis, "
                "or denoise it in groups of bands."
            )
        if self.fitted is not None:
            self.fitted.coverage.check_bands(self.source)
        self.method.check(self.source.shape)

    @property
    def layers(self) -> list[Layer]:
        """What the last pass gives."""
        kinds: list[type[Layer]] = [Layer, *(EXTRAS[name] for name in self.extras)]
        return [kind(self.source, self.method.fills_gaps) for kind in kinds]

    def footprint(self, denoiser: TileDenoiser | None = None) -> Footprint:
        """Of the last pass. Until there is a `denoiser`, that of a usual one."""
        # With idle bands, a layer is made for the active ones and then spread over all.
        extra = sum(2 * layer.bytes_per_pixel for layer in self.layers if layer.is_derived)
        return (denoiser or self.method).footprint(self.source)._replace(extra=extra)

    @contextlib.contextmanager
    def executor(
        self, held: int = 0, why_whole: str | None = None, output: Buffers = NO_BUFFERS
    ) -> Iterator[Executor]:
        """Where the passes run, given results that take `held` bytes, or go to an `output`."""
        method, source = self.method, self.source
        fit_bytes = 0 if self.fitted else method.fit_bytes(source, self._allowed_bytes)
        needs = self.footprint(), fit_bytes, held, why_whole or method.why_whole
        with self.placement.executor(source, *needs, output=output) as executor:
            yield executor

    @property
    def _allowed_bytes(self) -> float:
        return allowed_bytes(self.placement.limit, self.source)

    def survey(self, executor: Executor) -> Survey:
        others = () if self.fitted else self.method.excerpts(self.source, self._allowed_bytes)
        sizes = ExcerptSize.grid(self.source.shape[2]), *others
        return survey_scene(executor, sizes, self._seeks_dead_lines)

    @property
    def _seeks_dead_lines(self) -> bool:
        return self.method.seeks_dead_lines

    def fit(self, survey: Survey, executor: Executor) -> Fitted:
        """The model that was given, if it suits the scene, or else one learnt from it."""
        if self.fitted is not None:
            self.fitted.coverage.check_values(survey, self.fitted.noise)
            return self.fitted
        model = self.method.fit(survey, executor) if len(survey.bands.indices) else None
        return Fitted(Coverage.of(self.source, survey.bands), model)

    def prepare(self, fitted: Fitted, survey: Survey, executor: Executor) -> SceneJob:
        """Find what belongs to this scene alone."""
        model, coverage = fitted.model, fitted.coverage
        chosen = slice(0 if model is None else None)
        bands = survey.bands.among(coverage.active_bands[chosen], coverage.value_range[:, chosen])
        denoiser = None
        if model is not None and len(bands.with_data):
            denoiser = self._denoiser(model, bands, survey, executor)
        footprint = self.footprint(denoiser)
        return SceneJob(
            denoiser,
            bands,
            executor.source.reader,
            footprint,
            executor.most_pixels(footprint),
            self._filling(bands, survey, executor, footprint.overlap.halo),
            self.extras,
        )

    def _denoiser(
        self, model: Model, bands: ActiveBands, survey: Survey, executor: Executor
    ) -> TileDenoiser:
        return self.method.prepare(model, bands, survey, executor)

    def _filling(
        self, bands: ActiveBands, survey: Survey, executor: Executor, reach: int
    ) -> Filling | None:
        return Filling.find(bands, survey, executor, reach) if self.method.fills_gaps else None

    def tile_job(self, executor: Executor) -> SceneJob:
        """Everything up to the last pass."""
        survey = self.survey(executor)
        return self.prepare(self.fit(survey, executor), survey, executor)

    def run(
        self, destinations: Sequence[Destination], on_fit: Callable[[Findings], None] | None = None
    ) -> None:
        """Give the windows of each of the `layers` to its destination."""
        held = sum(each.held for each in destinations)
        with self.executor(held, output=buffers_of_all(destinations)) as executor:
            survey = self.survey(executor)
            fitted = self.fit(survey, executor)
            job, fill_pixels = self.prepare(fitted, survey, executor), survey.fill_pixels
            rounding = RoundingHarm.of(fitted.noise.sigma, survey.means, self.source.dtype)
            del survey  # its excerpts would take the tiles' memory
            for each in destinations:
                each.describe(self.history, rounding.needs_floats)
            # Floats may take more to finish than the integers that were planned for.
            self.placement.check_files(self.source, buffers_of_all(destinations))
            if on_fit is not None:
                noise = fitted.noise if self.method.reports_noise else None
                tiles = len(executor.cuts(job.footprint))
                on_fit(
                    Findings(
                        noise, fill_pixels, tiles, rounding, self.history, fitted.decomposition
                    )
                )
            denoise_tiles(job, executor, *(each.put for each in destinations))


def denoise_tiles(job: SceneJob, executor: Executor, *puts: Put) -> None:
    """The last pass, with one of the `puts` for each layer."""
    for each, layers in executor.map("Denoising", job, executor.cuts(job.footprint)):
        # The result comes last, so that whoever watches it knows which values were repaired.
        for at, put in reversed([*enumerate(puts)]):
            put(each.core, layers[at])
        del layers
