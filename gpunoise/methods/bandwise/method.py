"""BM3D and EPLL, which filter one band at a time and learn only each band's noise level."""

from abc import abstractmethod
from dataclasses import astuple, dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint
from gpunoise.engine.excerpts import ExcerptSize
from gpunoise.engine.executor import Executor
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey
from gpunoise.engine.tiling import Overlap
from gpunoise.methods.bandwise import bm3d
from gpunoise.methods.bandwise.batches import PictureMethod, bytes_per_element, denoise_bands
from gpunoise.methods.bandwise.epll import splitting
from gpunoise.methods.bandwise.epll.contrast import contrasts
from gpunoise.methods.bandwise.epll.prior import AXES, PatchPrior, shipped_prior
from gpunoise.methods.interface import (
    NO_EXTRAS,
    Extras,
    GivenNoiseSettings,
    Method,
    Model,
    ModelType,
    stored_array,
)
from gpunoise.methods.safeguards import Safeguards, saturation_levels
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.estimators import best_levels, picture_excerpt
from gpunoise.noise.model import NoiseModel
from gpunoise.progress import Progress

OVERLAP = Overlap(24, 12)
"""Patches lie 3 or 4 apart."""
_COLOURS = 3
_FLOATS_WHILE_MEASURING = 3


def _footprint(source: Source) -> Footprint:
    bands, dtype = source.shape[2], source.result_dtype
    at_once = min(bands, _COLOURS) * bytes_per_element(dtype)
    return Footprint(OVERLAP, bands * dtype.itemsize + at_once)


@dataclass(frozen=True)
class BandwiseDenoiser:
    """A picture filter, with each band's noise level and each active band's contrast."""

    filters: PictureMethod
    levels: HostArray
    contrasts: HostArray
    fill: bool
    safeguards: Safeguards

    def footprint(self, source: Source) -> Footprint:
        return _footprint(source)

    def denoise(
        self, measured: Measurements, progress: Progress, extras: Extras = NO_EXTRAS
    ) -> Array:
        output = denoise_bands(
            measured, self.levels, self.filters, self.fill, progress, self.contrasts
        )
        self.safeguards.enforce(measured, output)
        return output


@dataclass(frozen=True, eq=False)
class Bandwise(GivenNoiseSettings, Method[ModelType]):
    """What all methods for single pictures share."""

    apply_settings = ("fill",)

    @abstractmethod
    def model_of(self, noise: NoiseModel) -> ModelType:
        """The model for white noise of these levels."""

    @abstractmethod
    def filters(self, model: ModelType) -> PictureMethod:
        """The functions that denoise a stack of pictures."""

    def footprint(self, source: Source) -> Footprint:
        return _footprint(source)

    def excerpts(self, source: Source, allowed_bytes: float) -> tuple[ExcerptSize, ...]:
        return (picture_excerpt(source.shape[2]),)

    def fit_bytes(self, source: Source, allowed_bytes: float) -> int:
        sizes = ExcerptSize.grid(source.shape[2]), *self.excerpts(source, allowed_bytes)
        elements = sum(size.elements(source.shape) for size in sizes)
        return _FLOATS_WHILE_MEASURING * source.result_dtype.itemsize * elements

    def fit(self, survey: Survey, executor: Executor) -> ModelType:
        bands, active = survey.shape[2], survey.bands.indices
        given = self.given_noise(bands)
        levels = np.zeros(bands) if given is None else given.sigma
        if not levels[active].all():
            levels = np.where(levels > 0, levels, np.nan_to_num(best_levels(survey, executor)))
        return self.model_of(NoiseModel.white(bands, active, levels[active]))

    def prepare(
        self, model: ModelType, bands: ActiveBands, survey: Survey, executor: Executor
    ) -> BandwiseDenoiser:
        grid, levels = Measurements(survey.excerpts[0], bands), model.noise.sigma
        xp, low, span = grid.xp, grid.limits[0], np.ptp(grid.limits, axis=0)
        # A band without noise is not filtered, so its unit does not matter.
        units = np.where(levels[grid.active] > 1e-30 * span, levels[grid.active], span)
        standard = ((grid.sample().read() - xp.asarray(low)) / xp.asarray(units)).T
        present = ~xp.isnan(standard)
        found = contrasts(xp.where(present, standard, 0), present, noise=1)
        anywhere = Bounds.open(len(units)).limits
        safeguards = Safeguards(units, anywhere, saturation_levels(grid, units))
        return BandwiseDenoiser(self.filters(model), levels, found, self.fills_gaps, safeguards)


@dataclass(frozen=True, eq=False)
class Bm3d(Bandwise[Model]):
    """Block matching and 3-D filtering. Exactly three noisy bands count as colour."""

    model_type = Model

    def model_of(self, noise: NoiseModel) -> Model:
        return Model(noise)

    def filters(self, model: Model) -> PictureMethod:
        return PictureMethod(bm3d.denoise_grey, bm3d.denoise_colour)


@dataclass(frozen=True, eq=False)
class EpllModel(Model):
    """With the fields of the caller's `PatchPrior`. No components stand for the shipped one."""

    prior_weights: HostArray = stored_array("components")
    prior_axes: HostArray = stored_array("components", AXES, AXES + 1)
    prior_scales: HostArray = stored_array("components", AXES)
    prior_shapes: HostArray = stored_array("components", AXES)


@dataclass(frozen=True, eq=False)
class Epll(Bandwise[EpllModel]):
    """Expected patch log likelihood, under a mixture of the subclass's `kind`."""

    model_type = EpllModel
    kind: ClassVar[str]
    prior: PatchPrior | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (prior := self.prior) is None:
            return
        if not isinstance(prior, PatchPrior):
            raise TypeError(
                f"prior= takes a PatchPrior, not a {type(prior).__name__}. Get one from "
                "fit_patch_prior or PatchPrior.load."
            )
        if prior.kind != self.kind:
            raise ValueError(
                f"The prior is a {prior.kind.upper()}, and the method is epll-{self.kind}. Choose "
                f"the method epll-{prior.kind}, or fit a prior of the kind {self.kind!r}."
            )

    def model_of(self, noise: NoiseModel) -> EpllModel:
        if self.prior is not None:
            return EpllModel(noise, *astuple(self.prior))
        nothing = np.zeros((0, AXES, AXES + 1))
        return EpllModel(noise, nothing[:, 0, 0], nothing, nothing[:, :, 0], nothing[:, :, 0])

    def filters(self, model: EpllModel) -> PictureMethod:
        arrays = model.prior_weights, model.prior_axes, model.prior_scales, model.prior_shapes
        own = self.prior or (PatchPrior(*arrays) if len(model.prior_weights) else None)
        return PictureMethod(partial(splitting.denoise, prior=own or shipped_prior(self.kind)))


class EpllGmm(Epll):
    kind = "gmm"


class EpllLmm(Epll):
    kind = "lmm"


class EpllGgmm(Epll):
    kind = "ggmm"
