"""What a method must offer to be streamed."""

from typing import NamedTuple, Protocol

from gpunoise.backend.arrays import Array
from gpunoise.denoisers import Progress
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.survey import BandSurvey, Survey
from gpunoise.scenes.budget import Budget, Footprint
from gpunoise.scenes.excerpts import Lines, Wanted
from gpunoise.scenes.overview import Overview
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Source


class Recipe(Protocol):
    """All that was learnt of a scene. It holds only host arrays, and can be pickled."""

    @property
    def bands(self) -> BandSurvey: ...

    def denoise(self, found: Survey, lines: Lines, progress: Progress) -> Array:
        """The whole of a tile, which has these `lines` of the scene."""


class Fitted(NamedTuple):
    recipe: Recipe | None
    """None if there is nothing to remove."""
    noise: NoiseModel | None = None
    footprint: Footprint | None = None
    """If the scene has turned out to need more than the method expected."""


class Method(Protocol):
    """A method with its settings."""

    @property
    def fill(self) -> bool:
        """Whether missing values are inpainted."""

    def footprint(self, source: Source) -> Footprint:
        """From the shape and the type alone."""

    def excerpts(self, source: Source) -> list[Wanted]:
        """What it learns from."""

    def fit(self, runner: Runner, overview: Overview, budget: Budget) -> Fitted:
        """It may go over the scene again."""
