"""A low-rank model of the spectra alone, and the first fit of any pixels to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.methods.tucker.factors import SPECTRAL, Basis, predict, update_coefficients
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.levels import VERY_FEW_BANDS, BandUnits, standard_bounds
from gpunoise.noise.mixture import MixturePosterior
from gpunoise.ops.responsibilities import MixtureTable, Responsibilities, responsibilities

_LADDER_RUNGS = 6
_LADDER_PASSES = 3


@dataclass(frozen=True)
class SpectralModel:
    """A basis and a noise mixture in standard units, and what ties them to the data."""

    basis: Basis
    mixture: MixturePosterior
    units: BandUnits
    bounds: Bounds
    """In the data's own units."""
    stuck: HostArray
    """(2, bands): values that get zero weight, or NaN."""
    stored: np.dtype[Any]
    """The type in which the data is read."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type in which the fit is computed."""
        return self.basis.mean.dtype

    @property
    def holds_noise(self) -> bool:
        """With a column for nearly every band, a single τ would drift and swallow texture."""
        return len(self.units.scale) < VERY_FEW_BANDS and len(self.mixture.shape) == 1

    @property
    def has_outliers(self) -> bool:
        """Whether the noise has more than one component, so that values differ in weight."""
        return len(self.mixture.shape) > 1

    @property
    def standard_bounds(self) -> Bounds:
        return standard_bounds(self.bounds, self.units, self.stored, self.dtype)

    def table(self, mixture: MixturePosterior) -> MixtureTable:
        """`mixture` with this model's bounds, on this model's device."""
        return mixture.table(namespace(self.basis.mean), self.dtype, self.standard_bounds)


def fit_pixels(basis: Basis, assigned: Responsibilities) -> tuple[Array, Array]:
    """Each element's posterior mean and variance under a known spectral `basis`."""
    coefficients = update_coefficients(SPECTRAL, basis, assigned)
    return predict(SPECTRAL, basis, coefficients, assigned.weight.shape)


class Start:
    """Fits pixels to a `SpectralModel` by least squares, reweighted `passes` times."""

    def __init__(self, model: SpectralModel, passes: int) -> None:
        xp, mixture = namespace(model.basis.mean), model.mixture
        self.model, self.table, self.passes = model, model.table(mixture), passes
        self.band_precisions = xp.asarray(mixture.band_precisions.astype(model.dtype))
        self._schedule = [self.table] * passes
        # One gross outlier spoils a pixel's whole first fit. If no component lies between the
        # narrow and the wide, all its bands then stay outliers. Rungs in between lead them back.
        deviations = np.sort(mixture.precisions**-0.5)
        if (deviations[1:] > 8 * deviations[:-1]).any():
            rungs = np.geomspace(deviations[0], deviations[-1], _LADDER_RUNGS)
            bands = len(model.units.scale)
            ladder = MixturePosterior.even(rungs, np.full(bands, 1e3))
            table = ladder.table(xp, model.dtype, Bounds.open(bands))
            self._schedule = [table] * _LADDER_PASSES + self._schedule

    def first_fit(self, data: Array) -> tuple[Array, Array]:
        """The posterior mean and variance of each element of the standard `data`."""
        xp, observed = namespace(data), ~namespace(data).isnan(data)
        weight = self.band_precisions * observed
        target = xp.where(observed, data, 0)
        target *= weight
        fitted = fit_pixels(self.model.basis, Responsibilities(weight, target, None))
        for table in self._schedule:
            fitted = fit_pixels(self.model.basis, responsibilities(data, *fitted, table))
        return fitted
