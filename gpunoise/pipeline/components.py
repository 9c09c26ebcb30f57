"""A fitted model's eigen-images of a scene."""

from dataclasses import dataclass

import numpy as np

from gpunoise.backend.arrays import Array
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.executor import Executor
from gpunoise.engine.layer import Layer
from gpunoise.engine.survey import Survey
from gpunoise.engine.tile import Tile
from gpunoise.inputs import Cube
from gpunoise.io.lazy import strips
from gpunoise.methods.interface import NO_EXTRAS
from gpunoise.pipeline.fitted import Decomposition, Fitted
from gpunoise.pipeline.jobs import SceneJob
from gpunoise.pipeline.layers import EigenImages
from gpunoise.pipeline.passes import Pipeline
from gpunoise.progress import Progress


@dataclass(frozen=True)
class ComponentJob(SceneJob):
    """Gives the components of the denoised core."""

    decomposition: Decomposition

    def _work(self, tile: Tile, progress: Progress) -> list[Array]:
        measured, xp, cube = Measurements(tile, self.bands), tile.cube.xp, tile.cube
        denoised = self._denoise(measured, progress, NO_EXTRAS)
        amounts = xp.empty((*cube.shape[:2], len(self.decomposition.spectra)), cube.dtype)
        for rows in strips(cube.shape, cube.dtype.itemsize):
            if not (occupied := measured.occupied[rows]).all():
                xp.copyto(denoised[rows], np.nan, where=xp.asarray(~occupied[:, :, None]))
            amounts[rows] = self.decomposition.project(denoised[rows])
        return [amounts]

    def _finish(self, core: Cube, layers: list[Array]) -> tuple[Array, ...]:
        return tuple(layers)


@dataclass(frozen=True)
class ComponentPipeline(Pipeline):
    """Its method must fill gaps, so that a pixel that lacks some bands has all its components."""

    fitted: Fitted

    @property
    def layers(self) -> list[Layer]:
        return [EigenImages(self.source, count=len(self.fitted.decomposition.spectra))]

    def prepare(self, fitted: Fitted, survey: Survey, executor: Executor) -> SceneJob:
        job = super().prepare(fitted, survey, executor)
        return ComponentJob(**vars(job), decomposition=fitted.decomposition)

    def _filling(self, bands: ActiveBands, survey: Survey, executor: Executor, reach: int) -> None:
        """Pixels without any data stay empty."""
