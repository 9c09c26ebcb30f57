"""Each pixel's posterior in a spectral subspace."""

import functools
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.noise.elements import ElementNoise
from gpunoise.ops.inlier_weights import Weights, band_table, inlier_weights
from gpunoise.ops.residual_scores import largest_misfits
from gpunoise.ops.row_posteriors import RowPosteriors, packed_products, packed_size, row_posteriors

_WEAK_PRIOR = 0.01
_FAR_OUT, _GROSS = 5.0, 15.0
MOST_EXACT_RANK = 24
"""Above it, a posterior for every pixel is costly, and gains little on noise so faint."""

_EMPHASIS_FLOOR = 8.0


class Fit(NamedTuple):
    """(pixels, bands) arrays, or ones that broadcast to that."""

    signal: Array
    variance: Array
    sources: tuple[Array, Array] | None
    """The weight and target that it came from."""


class PixelModel:
    """signal = mean + basis · coefficients, whose noise is about 1 and prior `strengths`.

    `loadings` times its transpose is the signal's covariance, and `root` times its transpose the
    noise's correlation between bands.
    """

    def __init__(
        self,
        cube: StandardCube,
        mean: HostArray,
        loadings: HostArray,
        noise: ElementNoise,
        root: HostArray | None,
    ) -> None:
        self.cube, self.xp, self.mean, self.noise, self.root = cube, cube.xp, mean, noise, root
        precisions = noise.information / noise.variance
        scale = np.sqrt(precisions)[:, None]
        directions, deviations, _ = np.linalg.svd(loadings * scale, full_matrices=False)
        self.basis, self.strengths = directions / scale, np.maximum(deviations**2, 1e-3)
        self.rank = len(deviations)
        mild = self.rank > MOST_EXACT_RANK and noise.information.mean() > 0.9
        self.is_linear = noise.is_plain or mild or noise.has_few_counts
        """Whether only odd pixels get weights of their own."""
        self.projector = self.basis * precisions[:, None]
        """(bands, rank): takes a centred spectrum to its coefficients."""
        self.shrinkage = shrinkage = self.strengths / (1 + self.strengths)
        self.leverage = directions**2 @ shrinkage
        self.exposure = np.ones(len(mean))
        """How much of the noise's variance a prediction from other bands leaves."""
        if root is not None:
            # Weights ignore the correlation, which costs little for smooth spectra.
            leaving = np.eye(len(mean)) - directions * shrinkage @ directions.T
            self.exposure = ((leaving @ root) ** 2).sum(axis=1) / (leaving**2).sum(axis=1)
            precisions = precisions / self.exposure
        self.table = band_table(self.xp, cube.dtype, noise.parameters(self.exposure))

        self.packed = packed_size(self.rank)
        # A pixel's brightness is known only as well as its bands together tell it.
        unsure = np.median(noise.law.skewness(mean)) / np.sqrt(len(mean))
        self._emphasis_floor = float(_EMPHASIS_FLOOR * unsure)
        # Until outliers are told apart, they are part of the noise.
        astray = noise.share + noise.share_at_clip
        distance = np.minimum(np.ptp(noise.box, axis=0) ** 2 / 4, 100 * noise.spread**2)
        # The mean over bands of a pixel's variance over the band's, as a quadratic in coefficients.
        a, b, c = noise.law.curve(mean) / noise.variance / len(mean)
        self._sent = cube.send_all(
            mean=mean,
            basis=self.basis.T,
            projector=self.projector,
            shrunk_basis=self.basis.T * shrinkage[:, None],
            nominal=np.stack([precisions, self.leverage / precisions]),
            priors=np.stack([1 / self.strengths, np.full(self.rank, _WEAK_PRIOR)]),
            unsorted=1 / (noise.variance + 4 * astray * distance),
            reach=cube.widened_limits(1),
            to_scores=(not noise.has_few_counts) / np.sqrt(noise.variance),
            projected_mean=mean @ self.projector,
            linear=np.r_[b @ self.basis, a.sum(), np.mean(noise.law.terms[0] / noise.variance)],
            quadratic=self.basis.T * c @ self.basis,
        )

    @functools.cached_property
    def _posterior_tables(self) -> SimpleNamespace:
        """They are large, and many scenes have no pixel that needs them."""
        products, to_variance = packed_products(self.basis)
        return self.cube.send_all(
            products=np.vstack([products.T, self.basis.T * self.mean]), to_variance=to_variance.T
        )

    @property
    def loadings(self) -> HostArray:
        return self.basis * np.sqrt(self.strengths)

    @property
    def levels(self) -> HostArray:
        """Of the noise in gaussianised values."""
        return np.sqrt(self.noise.variance / self.noise.information)

    def coefficient_noise(self, ratio: HostArray) -> HostArray:
        """The covariance of `project`'s noise, were each band's variance `ratio` times as large."""
        noise = self.noise
        spread = self.projector * np.sqrt(ratio * noise.variance / noise.information)[:, None]
        spread = spread if self.root is None else self.root.T @ spread
        return spread.T @ spread

    def project(self, values: Array) -> Array:
        """(pixels, rank): the coefficients of complete spectra under equal weights."""
        coefficients = values @ self._sent.projector
        coefficients -= self._sent.projected_mean
        return coefficients

    def signal(self, coefficients: Array) -> Array:
        signal = coefficients @ self._sent.basis
        signal += self._sent.mean
        return signal

    def linear_fit(self, values: Array) -> Fit:
        """The fit to complete spectra, with one weight for each band."""
        (weight, variance), coefficients = self._sent.nominal, self.project(values)
        if self.noise.depends_on_signal:
            relative = self.relative_variance(coefficients)[:, None]
            weight, variance = weight / relative, variance * relative
        signal = coefficients @ self._sent.shrunk_basis
        signal += self._sent.mean
        return Fit(signal, variance, (weight, weight * values))

    def first_fit(self, data: Array, shift: Array | None) -> Fit:
        """The fit to spectra with gaps, before anything is known of their outliers."""
        xp, absent = self.xp, self.xp.isnan(data)
        weight, values = ~absent * self._sent.unsorted, xp.where(absent, 0, _less(data, shift))
        if self.noise.depends_on_signal:
            filled = xp.where(absent, self._sent.mean, values)
            weight /= self.relative_variance(self.project(filled))[:, None]
        fit = self.fit(weight, target := weight * values)
        # A gross outlier drags the fit so far that all bands would seem outliers, so it goes first.
        misfit = xp.abs(values - fit.signal)
        misfit *= xp.sqrt(weight)
        at = xp.flatnonzero(misfit.max(axis=1) > _GROSS)
        if not len(at):
            return fit
        misfit, values, start = misfit[at], values[at], weight[at]
        count = (start > 0).sum(axis=1, keepdims=True).astype(misfit.dtype)
        for _ in range(4):
            scale = xp.maximum(3 * misfit.sum(axis=1, keepdims=True) / count, _FAR_OUT)
            trust = start / (1 + (misfit / scale) ** 2) ** 3
            better = self.fit(trust, trust * values)
            misfit = xp.abs(values - better.signal) * xp.sqrt(start)
            start = xp.where(misfit > 2 * scale, 0, start)
            misfit *= start > 0
        fit.signal[at], fit.variance[at] = better.signal, better.variance
        weight[at], target[at] = trust, trust * values
        return fit

    def fit(self, weight: Array, target: Array) -> Fit:
        posterior = self.solve(weight, target)
        variance = posterior.covariance[0].T @ self._posterior_tables.to_variance
        return Fit(self.signal(posterior.mean[0].T), variance, (weight, target))

    def solve(self, weight: Array, target: Array, around: Array | None = None) -> RowPosteriors:
        """Under the scene's prior, or a weak one `around` some (pixels, rank) coefficients."""
        sums = self._posterior_tables.products @ weight.T
        information = self._sent.basis @ target.T - sums[self.packed :]
        if around is not None:
            information += _WEAK_PRIOR * around.T
        prior = self._sent.priors[:1] if around is None else self._sent.priors[1:]
        return row_posteriors(sums[None, : self.packed], information[None], prior)

    def weigh(self, data: Array, shift: Array | None, fit: Fit, rounds: int = 1) -> Weights:
        """Weigh `data` against `fit`, and in each further round against the fit that follows."""
        weights = inlier_weights(data, fit.signal, fit.variance, self.table, fit.sources, shift)
        if rounds == 1:
            return weights
        return self.weigh(data, shift, self.fit(weights.weight, weights.target), rounds - 1)

    def relative_variance(self, coefficients: Array) -> Array:
        """(pixels,): the mean over bands of a pixel's noise variance over the scene's."""
        linear, quadratic = self._sent.linear, self._sent.quadratic
        varying = coefficients @ quadratic
        varying *= coefficients
        varying = varying @ self.xp.ones(self.rank, varying.dtype) + coefficients @ linear[:-2]
        return self.xp.maximum(varying + linear[-2], linear[-1])

    def emphasis(self, values: Array) -> Array:
        """(pixels,): weights under which bright, noisy pixels do not drown the others."""
        return 1 / (self.relative_variance(self.project(values)) + self._emphasis_floor)

    def within_reach(self, values: Array) -> Array:
        """Limit `values`, in place. Where a band says nothing, its fit could run away."""
        self.xp.maximum(values, self._sent.reach[0], out=values)
        return self.xp.minimum(values, self._sent.reach[1], out=values)

    def gaussianise(self, data: Array, shift: Array | None, rounds: int, values: Array) -> None:
        """Put into `values` the (pixels, bands) `data` as if it had plain noise only.

        Empty pixels get the mean.
        """
        xp, sent = self.xp, self._sent
        if not self.is_linear:
            weights = self.weigh(data, shift, self.first_fit(data, shift), rounds)
            values[...] = self.within_reach(weights.gaussianised)
            return
        values[...] = plain = _less(data, shift)
        coefficients = self.project(plain)
        misfits = largest_misfits(plain, coefficients @ sent.basis, sent.mean, sent.to_scores)
        if self.noise.depends_on_signal:
            misfits /= xp.sqrt(self.relative_variance(coefficients))
        if not len(odd := xp.flatnonzero(~(misfits < _FAR_OUT))):
            return
        # A pixel's own posterior is costly, and only gaps and gross outliers drag the usual fit.
        at = odd[mild := misfits[odd] < _GROSS]
        for _ in range(min(rounds, 2) if len(at) else 0):
            fit = self.linear_fit(values[at])
            values[at] = self.weigh(data[at], _rows(shift, at), fit).gaussianised
        values[at := odd[~mild]] = self._sent.mean
        if len(at := at[~xp.isnan(data[at]).all(axis=1)]):
            data, shift = data[at], _rows(shift, at)
            values[at] = self.weigh(data, shift, self.first_fit(data, shift), rounds).gaussianised


def _rows(shift: Array | None, at: Array) -> Array | None:
    return None if shift is None else shift[at]


def _less(data: Array, shift: Array | None) -> Array:
    return data if shift is None else data - shift
