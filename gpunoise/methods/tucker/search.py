"""Improving a spectral model of a pixel sample, round by round.

Variational updates only climb to the nearest optimum, and under stripes or impulses a plain
SVD is near a bad one. So each round follows the E-step with a principal-component analysis of
what the E-step has cleaned, and learns each band's offset and scale on the way.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.methods.tucker.factors import Basis
from gpunoise.methods.tucker.settings import Settings
from gpunoise.methods.tucker.spectral import SpectralModel, Start, fit_pixels
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.levels import (
    FEW_BANDS,
    FLOAT32_RANGE,
    NOISE_FLOOR,
    BandUnits,
    first_levels,
)
from gpunoise.noise.mixture import MixturePosterior
from gpunoise.noise.samples import marchenko_pastur_edge
from gpunoise.ops.responsibilities import Responsibilities, responsibilities

MAX_SPECTRAL_RANK = 48
MAX_ROUNDS = 30
SETTLED = 1e-3
"""A round that moves the fit by less than this share of the noise variance is the last."""
_EDGE_MARGIN = 1.05


@dataclass(frozen=True)
class Trial:
    """A model, with the sample in its units and the sample's fit."""

    model: SpectralModel
    data: Array
    fit: Array
    variance: Array

    def assign(self) -> Responsibilities:
        table = self.model.table(self.model.mixture)
        return responsibilities(self.data, self.fit, self.variance, table)

    def with_model(self, **changes: Any) -> "Trial":
        return replace(self, model=replace(self.model, **changes))

    @property
    def deviations(self) -> HostArray:
        """Each band's noise level in the data's own units."""
        return self.model.units.scale / np.sqrt(self.model.mixture.band_precisions)

    def with_refined_mixture(self, steps: int) -> "Trial":
        """Update the mixture alone, which is cheap and slow to converge."""
        trial = self
        for _ in range(steps):
            sums = to_host(trial.assign().sums)
            trial = trial.with_model(mixture=MixturePosterior.from_sums(*np.split(sums[:-1], 2)))
        return trial


class Search:
    """The rounds that improve a trial on one sample."""

    def __init__(self, measured: Measurements, sample: Array, settings: Settings) -> None:
        self.measured, self.settings, self.xp = measured, settings, measured.cube.xp
        self.sample = sample
        self.pixels, self.bands = self.sample.shape
        self.observed = ~self.xp.isnan(self.sample)
        self.counts = np.maximum(to_host(self.observed.sum(axis=0)), 1)
        first = first_levels(self.sample, measured.sample())
        self.first_units, self.spread, self.most_scale = first.units, first.spread, first.ceiling
        self.has_long_tail = first.has_long_tail()
        self.learns_levels = self.bands >= FEW_BANDS and self.pixels >= 64
        wide = (self.spread / self.first_units.scale).max() > FLOAT32_RANGE
        self.dtype = np.dtype(settings.precision or (np.float64 if wide else np.float32))
        self.least_scale = self.spread * max(NOISE_FLOOR, 200 * float(np.finfo(self.dtype).eps))
        shifts = np.random.default_rng(0).integers(self.pixels, size=self.bands)
        self.shifts = self.xp.asarray(shifts)

    def standardise(self, units: BandUnits) -> Array:
        return units.on(self.xp, self.sample.dtype, self.dtype).standardise(self.sample)

    def per_band(self, values: HostArray) -> Array:
        return self.xp.asarray(values.astype(self.dtype))

    def band_means(self, values: Array) -> HostArray:
        return to_host(values.sum(axis=0)).astype(np.float64) / self.counts

    def restore(self, trial: Trial) -> Array:
        return trial.model.units.on(self.xp, self.sample.dtype, self.dtype).restore(trial.fit)

    def first_trial(self) -> Trial:
        """One Gaussian at the first noise levels, and the principal components above it."""
        units = replace(
            self.first_units, scale=np.maximum(self.first_units.scale, self.least_scale)
        )
        data = self.standardise(units)
        energies, directions = _spectrum(self.xp.where(self.observed, data, 0))
        rank = self.rank_above(marchenko_pastur_edge(self.bands, self.pixels), energies)
        basis = self.basis(energies[:rank], directions[:rank])
        mixture = MixturePosterior.even(np.ones(1), self.counts)
        model = SpectralModel(
            basis,
            mixture,
            units,
            Bounds.open(self.bands),
            np.full((2, self.bands), np.nan),
            self.sample.dtype,
        )
        return Trial(model, data, *Start(model, 0).first_fit(data))

    def rank_above(self, edge: float, energies: HostArray) -> int:
        if self.settings.spectral_rank is not None:
            return min(self.settings.spectral_rank, self.bands)
        return int(np.clip((energies > _EDGE_MARGIN * edge).sum(), 1, MAX_SPECTRAL_RANK))

    def basis(self, energies: HostArray, directions: HostArray) -> Basis:
        """A basis in which each pixel's coefficients have unit variance."""
        columns = directions * np.sqrt(np.maximum(energies - 1, 0.05))[:, None]
        return Basis.certain(self.per_band(columns)[None])

    def settle(self, trial: Trial, rounds: int = MAX_ROUNDS) -> Trial:
        for number in range(rounds):
            trial, change = self.improve(trial, chooses_rank=number % 3 == 1)
            if change < SETTLED and number % 3 == 1:
                break
        return trial

    def improve(self, trial: Trial, chooses_rank: bool) -> tuple[Trial, float]:
        """One round, and how far it moved the model, in shares of the noise variance."""
        xp, first = self.xp, trial.model.mixture
        trial = trial.with_refined_mixture(3 if len(first.shape) > 1 else 0)
        old = trial.model
        assigned = trial.assign()
        mixture, gains = self.update_noise(old, to_host(assigned.sums))

        # One Newton step on each element gives data whose noise is nearly Gaussian: outliers
        # are tamed, clipped values extended and missing ones replaced by their fit.
        score = assigned.target - assigned.weight * trial.fit
        unseen = assigned.weight * assigned.weight * trial.variance
        power = score * score + unseen
        information = np.maximum(self.band_means(power), 1e-3 * old.mixture.band_precisions)
        whitening = self.per_band(np.sqrt(information))
        # A heavily clipped band has little information, and a full step would overshoot.
        curvature = np.maximum(information, 0.6 * self.band_means(assigned.weight))
        cleaned = trial.fit + score / self.per_band(curvature)
        shift = cleaned.mean(axis=0)
        cleaned = (cleaned - shift) * whitening
        energies, directions = _spectrum(cleaned)
        rank = old.basis.rank
        if chooses_rank and self.learns_levels and self.settings.spectral_rank is None:
            # No noise reaches this edge, even if it is the same along whole rows or columns.
            certain = energies > marchenko_pastur_edge(self.bands, self.pixels**0.5)
            strong = self.per_band(directions[certain])
            doubtful = cleaned - cleaned @ strong.T @ strong
            rank = self.choose_rank(cleaned, doubtful, power / (whitening * whitening))

        basis = self.basis(energies[:rank], directions[:rank] / (np.sqrt(information) * gains))
        units = BandUnits(
            old.units.offset + old.units.scale * to_host(shift), old.units.scale * gains
        )
        shrink = self.per_band(1 / gains)
        model = replace(old, basis=basis, mixture=mixture, units=units)
        moved = Trial(
            model, self.standardise(units), (trial.fit - shift) * shrink, trial.variance * shrink**2
        )
        assigned = moved.assign()
        fit, variance = fit_pixels(basis, assigned)
        step = float(xp.mean(assigned.weight * (fit - moved.fit) ** 2))
        drift = np.log(mixture.band_precisions / gains**2 / first.band_precisions)
        return Trial(model, moved.data, fit, variance), step + float(np.mean(drift**2))

    def update_noise(
        self, model: SpectralModel, sums: HostArray
    ) -> tuple[MixturePosterior, HostArray]:
        """The next mixture, and the factor on each band's scale that lets bands share it."""
        counts, squares = np.split(sums[:-1], 2)
        gains = np.ones(self.bands)
        if model.holds_noise:
            return model.mixture, gains
        if self.learns_levels:
            ratios = np.maximum(model.mixture.precisions @ squares, 0) / self.counts
            gains = np.sqrt(np.where(counts.sum(axis=0) >= 16, np.clip(ratios, 0.01, 100), 1))
        # Standard units follow the typical precision, so that thresholds keep their meaning.
        mixture = MixturePosterior.from_sums(counts, squares / gains**2)
        level = mixture.typical_precision
        # A band can also settle in a wide component at a tiny scale. It starts again.
        strayed = mixture.band_precisions < level / 16
        if self.learns_levels and strayed.any():
            gains[strayed] *= np.sqrt(level / mixture.band_precisions[strayed])
            shares = mixture.weights[:, ~strayed].mean(axis=1, keepdims=True)
            counts = np.where(strayed, shares * self.counts, counts)
            squares = np.where(strayed, counts * gains**2 / mixture.precisions[:, None], squares)
        scale = np.minimum(model.units.scale * gains / level**0.5, self.most_scale)
        gains = np.maximum(scale, self.least_scale) / model.units.scale
        return MixturePosterior.from_sums(counts, squares / gains**2), gains

    def choose_rank(self, cleaned: Array, residual: Array, power: Array) -> int:
        """Count the components above the largest that this very noise makes by chance.

        Stripes and resampling give noise fewer degrees of freedom than the Marchenko–Pastur
        edge assumes. Rolling each band's residual by its own amount keeps that structure and
        breaks every link between bands. Noisy pixels are scaled down first.
        """
        xp = self.xp
        damping = 1 / xp.maximum(power.mean(axis=1, keepdims=True), 1)
        levels = xp.sqrt(xp.maximum((power * damping).mean(axis=0), 1e-3))
        damping = xp.sqrt(damping)
        rows = (xp.arange(self.pixels)[:, None] + self.shifts) % self.pixels
        rolled = xp.take_along_axis(residual * damping, rows, axis=0)
        rolled /= xp.sqrt(xp.maximum((rolled * rolled).mean(axis=0), 1e-12))
        edge = max(_energies(rolled)[0], marchenko_pastur_edge(self.bands, self.pixels))
        return self.rank_above(edge, _energies(cleaned * damping / levels))


def _covariance(values: Array) -> HostArray:
    # In float32, rounding in the strongest component would pass for weak ones.
    exact = values.astype(np.float64, copy=False)
    return to_host(exact.T @ exact) / len(values)


def _energies(values: Array) -> HostArray:
    return np.linalg.eigvalsh(_covariance(values))[::-1]


def _spectrum(values: Array) -> tuple[HostArray, HostArray]:
    """Eigenvalues of the (pixels, bands) second moment, largest first, and vectors as rows."""
    energies, directions = np.linalg.eigh(_covariance(values))
    return energies[::-1], directions.T[::-1]
