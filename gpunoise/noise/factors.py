"""Factor analysis: a covariance between bands as a few shared spectra plus noise.

The noise has a level for each band, and may be correlated with the few bands before it.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri

from gpunoise.backend.arrays import HostArray
from gpunoise.noise.eigenpairs import LARGE, leading_eigenpairs
from gpunoise.noise.samples import floored_inverse, marchenko_pastur_edge

LAGS = 3
_POOLED_BANDS = 9
"""Correlations are medians over this many bands, which a narrow absorption cannot move."""
_LEAST_CORRELATION = 0.06
_LEAST_EIGENVALUE = 0.01
_ONE_BAND, _FAINT_FACTOR = 0.6, 4.0
_MARGINS = (8, 4, 2, 2, 1.4)
"""Correlated noise that is taken for white turns into many faint factors, which then hide the
correlation. So it is first measured beside the strong factors alone."""


def colouring(lags: HostArray) -> HostArray:
    """The lower triangular L whose LLᵀ is the autoregression with these correlations.

    `lags` is (reach, bands): each band's correlation with the first before it, the second and so
    on. With a reach over `LAGS`, none beyond it is correlated.
    """
    bands = lags.shape[1]
    if not lags.any():
        return np.eye(bands)
    if len(lags) > LAGS:
        below = np.zeros((bands, bands))
        for lag, values in enumerate(lags, 1):
            np.fill_diagonal(below[lag:], values[lag:])
        energies, axes = np.linalg.eigh(below + np.eye(bands), "L")
        root = np.linalg.cholesky(axes * np.maximum(energies, _LEAST_EIGENVALUE) @ axes.T)
        return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True))
    # local[b] relates the bands b, b − 1, ... b − LAGS.
    local = np.tile(np.eye(LAGS + 1), (bands, 1, 1))
    for near, far in itertools.combinations(range(min(LAGS + 1, bands)), 2):
        values = lags[far - near - 1, far - near : bands - near]
        local[far:, near, far] = local[far:, far, near] = values
    inverse = floored_inverse(local, _LEAST_EIGENVALUE)
    innovations, whitening = inverse[:, 0] / np.sqrt(inverse[:, :1, 0]), np.zeros((bands, bands))
    for lag in range(LAGS + 1):
        np.fill_diagonal(whitening[lag:], innovations[lag:, lag])
    root = dtrtri(whitening, lower=True)[0]
    return root / np.linalg.norm(root, axis=1, keepdims=True)


@functools.lru_cache(maxsize=16)
def _pools(length: int) -> HostArray:
    """For each of `length` bands, those around it, mirrored at the ends."""
    mirrored = np.pad(np.arange(length), _POOLED_BANDS // 2, "reflect")
    return np.lib.stride_tricks.sliding_window_view(mirrored, _POOLED_BANDS)


def lags_of(correlation: HostArray) -> HostArray:
    """(LAGS, bands): the first diagonals of a square matrix, as `colouring` takes them."""
    lags = np.zeros((LAGS, len(correlation)))
    for lag in range(1, LAGS + 1):
        lags[lag - 1, lag:] = np.diag(correlation, -lag)
    return lags


@dataclass(frozen=True)
class Factors:
    """A covariance, decomposed in the units in which its noise is white."""

    levels: HostArray
    lags: HostArray
    root: HostArray | None
    """`colouring(lags)`, if there are any."""
    covariance: HostArray
    energies: HostArray
    """In descending order, as are the columns of `directions`. Of very many, only the first."""
    directions: HostArray
    pixels: float
    edge: float
    """The greatest energy that noise alone would reach."""
    rank: int

    @classmethod
    def of(
        cls,
        covariance: HostArray,
        pixels: float,
        levels: HostArray,
        lags: HostArray,
        most: int,
        margin: float = 1.0,
    ) -> "Factors":
        """Decompose the `covariance` of `pixels` spectra into noise and at most `most` factors.

        A factor's energy must exceed the edge `margin` times.
        """
        bands, root = len(levels), colouring(lags) if lags.any() else None
        whitened = covariance / levels
        whitened /= levels[:, None]
        for _ in range(2 * (root is not None)):
            whitened = solve_triangular(root, whitened.T, lower=True, check_finite=False)
        if bands > LARGE:
            energies, directions = leading_eigenpairs(whitened.__matmul__, bands)
        else:
            energies, directions = (part[..., ::-1] for part in np.linalg.eigh(whitened))
        most = int(min(most, bands // 2, pixels // 2, len(energies)))
        rank = min(int((energies > marchenko_pastur_edge(bands, pixels)).sum()), most)
        # Noise that varies over the scene, or that neighbours share, has fewer effective pixels.
        shown = _aspect_of_noise(whitened, energies, rank)
        edge = marchenko_pastur_edge(bands, pixels / np.clip(shown * pixels / bands, 1, 4))
        rank = min(int((energies > margin * edge).sum()), most)
        return cls(levels, lags, root, covariance, energies, directions, pixels, edge, rank)

    def spectra(self, directions: HostArray) -> HostArray:
        """Whitened `directions`, in the covariance's units."""
        return self.levels[:, None] * (directions if self.root is None else self.root @ directions)

    def whiten(self, spectra: HostArray) -> HostArray:
        """The inverse of `spectra`."""
        scaled = spectra / self.levels[:, None]
        return scaled if self.root is None else solve_triangular(self.root, scaled, lower=True)

    def whitened_times(self, directions: HostArray) -> HostArray:
        """The whitened covariance times these columns."""
        if self.root is not None:
            directions = solve_triangular(self.root, directions, lower=True, trans="T")
        return self.whiten(self.covariance @ (directions / self.levels[:, None]))

    @property
    def loadings(self) -> HostArray:
        """(bands, rank), but never empty: A, such that the signal's covariance is AAᵀ."""
        rank = max(self.rank, 1)
        return self.spectra(self.directions[:, :rank]) * np.sqrt(
            np.maximum(self.energies[:rank] - 1, 1e-3)
        )

    def refined_noise(self) -> tuple[HostArray, HostArray]:
        """Better levels and lags.

        Projecting the factors out also removes each band's leverage h of the noise, so what is
        left over counts 1 / (1 − h) times.
        """
        signal, levels = self.spectra(self.directions[:, : self.rank]), self.levels
        signal, bands = signal / levels[:, None], len(levels)

        def outside_factors(lag: int) -> tuple[HostArray, HostArray]:
            """The noise that the model expects there between bands `lag` apart, and the surplus."""
            later, earlier = slice(lag, None), slice(bands - lag)
            pairs = signal[later] * signal[earlier]
            seen = np.diagonal(self.covariance, lag) / (levels[later] * levels[earlier])
            expected = np.full(bands - lag, float(lag == 0))
            if self.root is not None:
                expected = np.einsum("ij,ij->i", self.root[later], self.root[earlier])
            seen, expected = seen - pairs @ self.energies[: self.rank], expected - pairs.sum(axis=1)
            return expected, seen * self.pixels / (self.pixels - 1 - self.rank) - expected

        surpluses = [outside_factors(lag)[1] for lag in range(1, min(LAGS + 1, bands))]
        kept, surplus = outside_factors(0)
        kept = np.maximum(kept, 0.05)
        # Under correlation a full step would overshoot, since the lags move too.
        reach = 1 / np.sqrt(kept) / (np.sqrt(kept) if not self.lags.any() else 1)
        ratios = np.clip(1 + surplus * reach, 0.1, 10)
        # A faint factor that lies in one band alone cannot be told from that band's noise.
        shares, energies = self.directions[:, : self.rank] ** 2, self.energies[: self.rank]
        own = (shares * (shares > _ONE_BAND)) @ ((energies - 1) * (energies < _FAINT_FACTOR))
        levels = self.levels * np.sqrt(ratios + own)
        if self.pixels > 2 * bands and bands <= LARGE and self.root is None:
            # A band that draws a factor to itself would be left with no noise at all, so it keeps
            # a share of its residual on all the others.
            alone = self.directions**2 @ (1 / np.maximum(self.energies, 1e-12))
            levels = np.maximum(levels, 0.4 * self.levels / np.sqrt(alone))

        lags = np.zeros_like(self.lags)
        for lag, surplus in enumerate(surpluses, 1):
            change = surplus * np.sqrt(reach[lag:] * reach[:-lag])
            moved = (self.lags[lag - 1, lag:] + change) / np.sqrt(ratios[lag:] * ratios[:-lag])
            lags[lag - 1, lag:] = np.sort(moved[_pools(len(moved))], axis=1)[:, _POOLED_BANDS // 2]
        chance = 2 / np.sqrt(self.pixels)
        correlated = np.sqrt(np.mean(lags[0] ** 2)) > max(_LEAST_CORRELATION, chance)
        return levels, lags.clip(-0.98, 0.98) * correlated


def _aspect_of_noise(whitened: HostArray, energies: HostArray, rank: int) -> float:
    """The ratio γ of bands to pixels that the spread of the energies after `rank` shows, or 0."""
    count = len(whitened) - rank
    if len(energies) < len(whitened):  # by their variance, which is γ times their squared mean
        mean = (np.trace(whitened) - energies[:rank].sum()) / count
        square = (
            np.einsum("ij,ij", whitened, whitened) - energies[:rank] @ energies[:rank]
        ) / count
        return float(square / mean**2 - 1) if mean > 0.5 else 0.0
    # Faint spectra hardly move the lowest energies: a semicircle's 5% point is 1.61 √γ low.
    low, middle = np.interp([0.95, 0.5], np.arange(count) / max(count - 1, 1), energies[rank:])
    return float(((1 - low / middle) / 1.61) ** 2) if count >= 32 and middle > 0.5 else 0.0


def settle_factors(
    covariance: HostArray,
    pixels: float,
    levels: HostArray,
    lags: HostArray,
    most_rank: int,
    variances: tuple[Any, Any] = (0, np.inf),
    tolerance: float = 0.01,
    learn_lags: bool = True,
) -> Factors:
    """Refine `levels`, within the limits of their `variances`, and `lags` until they settle."""
    limits = np.sqrt(variances[0]), np.sqrt(np.maximum(*variances))
    levels, annealed = levels.clip(*limits), bool(lags.any())
    margins: list[float] = []
    for _ in range(60 if len(levels) < 64 else 24):
        margin = margins.pop(0) if margins else 1.0
        factors = Factors.of(covariance, pixels, levels, lags, most_rank, margin)
        levels, new_lags = factors.refined_noise()
        levels, lags = levels.clip(*limits), new_lags if learn_lags else lags
        if lags.any() and not annealed:
            margins, annealed = list(_MARGINS), True
        steps = np.abs(np.log(levels / factors.levels))
        moved = max(np.sqrt(np.mean(steps**2)), steps.max() / 8, np.abs(lags - factors.lags).mean())
        if moved < tolerance / (1 + lags.any()) and margin == 1 and not margins:
            break
    return factors
