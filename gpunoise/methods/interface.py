"""What a method consists of: its settings, a model that it learns, and a denoiser for tiles."""

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, as_array, to_host
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint
from gpunoise.engine.excerpts import ExcerptSize
from gpunoise.engine.executor import Executor
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey
from gpunoise.noise.model import NoiseModel
from gpunoise.progress import Progress


def stored_array(*axes: str | int, kinds: str = "f", finite: bool = True) -> Any:
    """A field of a `Model` that is saved as an array of one of these NumPy `kinds`.

    Axes of the same name have the same length, and "bands" counts the active ones.
    """
    return field(metadata={"axes": axes, "kinds": kinds, "finite": finite})


@dataclass(frozen=True, eq=False)
class Model:
    """All that a method has learnt, and none of the data. Its arrays are NumPy's."""

    noise: NoiseModel
    """Over all bands, in the data's own units."""


class Repair(enum.IntFlag):
    """Why a value was replaced or shifted, and not just denoised. Kinds add up."""

    IMPULSE = 1
    """A spike, or a hot or dark pixel."""
    STUCK = 2
    """A value that recurs all over its band."""
    DEAD_LINE = 4
    STRIPE = 8
    """Its row or column had an offset, which was taken off."""
    FILLED = 16
    """It was missing, and has been inpainted."""


class Extras(NamedTuple):
    """Arrays of zeros, (rows, cols, active bands), that a denoiser fills if they are given."""

    std: Array | None = None
    """Each result's standard error, in the data's units. It is 0 where a gap is left."""
    repairs: Array | None = None
    """uint8 sums of `Repair`."""


NO_EXTRAS = Extras()


class TileDenoiser(Protocol):
    """A model together with what belongs to one scene, such as its stripes. It can be pickled."""

    def footprint(self, source: Source) -> Footprint:
        """What its tiles take, now that the model is known."""

    def denoise(
        self, measured: Measurements, progress: Progress, extras: Extras = NO_EXTRAS
    ) -> Array:
        """The whole tile as (rows, cols, bands), with all but the active bands' values copied."""


ModelType = TypeVar("ModelType", bound=Model)


@dataclass(frozen=True, eq=False)
class Method(ABC, Generic[ModelType]):
    """A way to denoise. A subclass's fields are its settings, which it checks as it is made."""

    model_type: ClassVar[type[Model]]
    apply_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that do not shape the model, and so can change each time that it is applied."""
    seeks_dead_lines: ClassVar[bool] = False
    reports_noise: ClassVar[bool] = False
    """Whether its noise model says more than each band's level."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The fields of `Extras` that its denoiser fills."""

    @property
    def fills_gaps(self) -> bool:
        return False

    @property
    def why_whole(self) -> str | None:
        """If these settings need the scene in one piece, the remedy for one that does not fit."""
        return None

    @abstractmethod
    def check(self, shape: tuple[int, int, int]) -> None:
        """Raise a ValueError if the settings do not suit a scene of this `shape`."""

    @abstractmethod
    def footprint(self, source: Source) -> Footprint:
        """What its tiles usually take, from the scene's shape and type alone."""

    @abstractmethod
    def excerpts(self, source: Source, allowed_bytes: float) -> tuple[ExcerptSize, ...]:
        """What it learns from, besides the grid of pixels that every survey takes first."""

    @abstractmethod
    def fit_bytes(self, source: Source, allowed_bytes: float) -> int:
        """The memory that learning from the excerpts takes."""

    @abstractmethod
    def fit(self, survey: Survey, executor: Executor) -> ModelType | None:
        """Learn from the scene, or give None if it has no noise to tell."""

    @abstractmethod
    def prepare(
        self, model: ModelType, bands: ActiveBands, survey: Survey, executor: Executor
    ) -> TileDenoiser:
        """Find what belongs to this scene alone. `bands` are the model's, with its own range."""


@dataclass(frozen=True, eq=False)
class GivenNoiseSettings:
    """The settings of the methods that can be told the noise, and can inpaint."""

    fill: bool = False
    sigma: Any = None
    noise: NoiseModel | None = None

    def __post_init__(self) -> None:
        if self.noise is not None and self.sigma is not None:
            raise TypeError("Give either noise= or sigma=, not both.")
        if self.noise is not None and not isinstance(self.noise, NoiseModel):
            raise TypeError(
                f"noise= takes a NoiseModel, not a {type(self.noise).__name__}. Get one from "
                "fit_noise or NoiseModel.load, or give a level as sigma=."
            )
        if self.sigma is not None:
            sigma: HostArray = to_host(as_array(self.sigma))
            object.__setattr__(self, "sigma", sigma)
            self.given_noise(max(np.size(sigma), 1))

    @property
    def fills_gaps(self) -> bool:
        return bool(self.fill)

    def check(self, shape: tuple[int, int, int]) -> None:
        self.given_noise(shape[2])

    def given_noise(self, bands: int) -> NoiseModel | None:
        """What the caller said of the noise in a scene with so many `bands`, if anything."""
        if self.sigma is not None:
            return NoiseModel.of_sigma(self.sigma, bands)
        if self.noise is not None and len(self.noise.sigma) != bands:
            raise ValueError(
                f"The noise model has {len(self.noise.sigma)} bands, and the data has {bands}. Fit "
                "it on a scene with the same bands, or check channel_axis."
            )
        return self.noise
