"""The variational posterior of a zero-mean Gaussian mixture with weights for each band.

It is a few hundred numbers, so it lives on the host in float64.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from gpunoise.backend.arrays import HostArray, Namespace
from gpunoise.noise.bounds import Bounds
from gpunoise.ops.responsibilities import MixtureTable, mixture_table

PRECISION_PRIOR = 1e-6
"""Shape a₀ and rate b₀ of the Gamma prior on each precision τ."""
WEIGHT_PRIOR = 1e-3
"""Concentration α₀ of the Dirichlet prior on each band's weights π."""
MIN_PRECISION, MAX_PRECISION = 1e-16, 1e3
"""A component of clipped values alone widens forever, and one of exact fits collapses."""
_DISTINCT = 2 * np.log(1.3)


@dataclass(frozen=True)
class MixturePosterior:
    """τ_l ~ Gamma(shape_l, rate_l), and π(k, ·) ~ Dirichlet(concentration[:, k])."""

    shape: HostArray
    rate: HostArray
    concentration: HostArray
    """(components, bands)"""

    @classmethod
    def from_sums(cls, counts: HostArray, squares: HostArray) -> "MixturePosterior":
        """The conjugate update from Σ⟨Z⟩ and Σ⟨Z⟩e, both (components, bands)."""
        total = counts.sum(axis=1)
        shape = PRECISION_PRIOR + total / 2
        rate = np.clip(
            PRECISION_PRIOR + squares.sum(axis=1) / 2, shape / MAX_PRECISION, shape / MIN_PRECISION
        )
        return cls(shape, rate, WEIGHT_PRIOR + counts)

    @classmethod
    def even(cls, deviations: HostArray, counts: HostArray) -> "MixturePosterior":
        """Components with these `deviations`, equally likely in bands of `counts` elements."""
        shares = np.tile(counts / len(deviations), (len(deviations), 1))
        return cls.from_sums(shares, shares * deviations[:, None] ** 2)

    def merged(self, count: int | None = None) -> "MixturePosterior":
        """The nearest components pooled, until `count` are left or all can be told apart."""
        order = np.argsort(-self.precisions)
        gaps = -np.diff(np.log(self.precisions[order]), prepend=np.inf)
        firsts = np.sort(np.argsort(-gaps)[: count or np.sum(gaps > _DISTINCT)])
        shape, rate, concentration = (
            np.add.reduceat(part[order], firsts)
            for part in (self.shape, self.rate, self.concentration)
        )
        return MixturePosterior(shape, rate, concentration)

    @property
    def precisions(self) -> HostArray:
        """⟨τ⟩"""
        return self.shape / self.rate

    @property
    def weights(self) -> HostArray:
        """⟨π⟩ as (components, bands)"""
        return self.concentration / self.concentration.sum(axis=0)

    @property
    def band_precisions(self) -> HostArray:
        """The mean precision of an element in each band."""
        return self.precisions @ self.weights

    @property
    def typical_precision(self) -> float:
        """The mean precision of an element in the median band."""
        return float(np.median(self.band_precisions))

    def _log_weights(self) -> HostArray:
        return digamma(self.concentration) - digamma(self.concentration.sum(axis=0))

    def table(self, xp: Namespace, dtype: np.dtype[Any], bounds: Bounds) -> MixtureTable:
        """The mixture as the responsibilities need it."""
        log_precisions = digamma(self.shape) - np.log(self.rate)
        coefficients = self._log_weights() + (log_precisions[:, None] - np.log(2 * np.pi)) / 2
        return mixture_table(
            xp, dtype, self.precisions, coefficients, bounds.clipped_at, bounds.truncated_at
        )

    def divergence(self) -> float:
        """KL(q(τ, π) ‖ p(τ, π))"""
        shape, rate, prior = self.shape, self.rate, PRECISION_PRIOR
        precisions = (
            (shape - prior) * digamma(shape)
            - gammaln(shape)
            + gammaln(prior)
            + prior * np.log(rate / prior)
            + shape * (prior - rate) / rate
        )
        alpha, components = self.concentration, len(shape)
        weights = (
            gammaln(alpha.sum(axis=0))
            - gammaln(components * WEIGHT_PRIOR)
            + (gammaln(WEIGHT_PRIOR) - gammaln(alpha)).sum(axis=0)
            + ((alpha - WEIGHT_PRIOR) * self._log_weights()).sum(axis=0)
        )
        return float(precisions.sum() + weights.sum())
