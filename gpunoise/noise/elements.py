"""The noise of single elements while it is being fitted, in standard units.

An element is its signal plus bounded Gaussian noise, whose variance is a quadratic in the signal,
or else an outlier: uniform over a box, or on a clipping bound.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.noise.bounds import Bounds
from gpunoise.ops import inlier_weights as op
from gpunoise.ops.inlier_weights import BandParameters

LEAST_SHARE = 1e-7
"""Outliers are never impossible. This share of them rejects what is about 6 σ out."""
MARGIN = 0.06
"""What weights add to a variance curve, as a share of its value at the mean signal."""
_MOST_GAIN = 3.5
"""A longer step from a band that tells little would overshoot, and the rounds would diverge."""
_FIRST_SHARE = 1e-4
_LEAST_VARIATION = 0.12
"""The relative deviation of the variance over a scene from which on the curve is worth having."""


@dataclass(frozen=True)
class ElementNoise:
    """Arrays have the bands last."""

    curve: HostArray
    """(3, bands): the coefficients of 1, t and t², where t = signal / `spread`."""
    spread: HostArray
    variance: HostArray
    """The mean of the curve over the scene."""
    share: HostArray
    share_at_clip: HostArray
    box: HostArray
    """(2, bands)"""
    bounds: Bounds
    clarity: HostArray
    information: HostArray
    """How much an average element tells, relative to one that is present and not bounded."""
    moments: HostArray | None = None
    """(3, bands): the means of 1, t and t² over the scene, while the curve is being fitted."""

    @classmethod
    def first(
        cls, variance: HostArray, spread: HostArray, extremes: HostArray, bounds: Bounds
    ) -> "ElementNoise":
        """Constant noise, with a trace of outliers that can grow."""
        ones = np.ones_like(variance)
        trace = _FIRST_SHARE * ones
        return cls(
            flat_curve(variance), spread, variance, trace, trace, extremes, bounds, ones, ones
        )

    def with_signal(self, mean: HostArray, variance: HostArray) -> "ElementNoise":
        """On a scene whose bands have this mean and variance."""
        t = mean / self.spread
        moments = np.stack([t**0, t, t**2 + variance / self.spread**2])
        return replace(self, moments=moments).with_given_curve(self.curve)

    def with_given_curve(self, curve: HostArray) -> "ElementNoise":
        moments = np.c_[[1, 0, 1]] if self.moments is None else self.moments
        variance = np.maximum((curve * moments).sum(axis=0), curve[0] / 4)
        return replace(self, curve=curve, variance=variance)

    @property
    def depends_on_signal(self) -> bool:
        return bool(self.curve[1:].any())

    @property
    def margin(self) -> HostArray:
        return MARGIN * self.curve[0] * self.curve[1:].any(axis=0)

    def variance_at(self, signal: Array) -> Array:
        """What weights take the variance to be, where the bands have this `signal`."""
        xp = namespace(signal)
        table = np.vstack([self.curve / self.spread ** np.c_[0:3], self.margin])
        a, b, c, margin = xp.asarray(table.astype(signal.dtype))
        return xp.maximum(a + signal * (b + signal * c), 0) + margin

    @property
    def is_plain(self) -> bool:
        """Whether all elements of a band can have one weight, save the odd gap or outlier."""
        uneven = self.depends_on_signal or self.bounds.any
        return not uneven and bool(np.mean(1 - self.information) < 2e-3)

    @property
    def rounds(self) -> int:
        """How often a pixel must be weighed and fitted to settle."""
        return 3 if self.bounds.any or self.share.max() > 0.01 else 2

    @property
    def odds_in_box(self) -> HostArray:
        width = np.maximum(self.box[1] - self.box[0], np.sqrt(self.variance))
        return self.share / np.maximum(1 - self.share - self.share_at_clip, 1e-3) / width

    def parameters(self, exposure: HostArray | float = 1.0, impute: bool = False) -> BandParameters:
        """For `inlier_weights`, where a residual shows `exposure` times the noise's variance.

        Gaussianised values are unbiased, or with `impute` the expected values of plain data.
        """
        odds = self.odds_in_box
        at_clip = self.share_at_clip / np.maximum(1 - self.share - self.share_at_clip, 1e-3)
        rows = [*self.bounds.clipped_at, *self.bounds.truncated_at, *self.box]
        rows += [odds, odds * np.minimum(_FIRST_SHARE / self.share, 1), at_clip]
        rows += [1 / self.spread, *self.curve * exposure, self.margin * exposure, self.clarity]
        rows += [np.minimum(1 / self.information, 1 if impute else _MOST_GAIN)]
        return BandParameters(*rows)

    def with_outliers(self, sums: HostArray, pixels: int) -> "ElementNoise":
        """After an EM step on the shares, from the sums of `inlier_weights` over `pixels`."""
        observed, at_clip = np.maximum(sums[op.OBSERVED], 1), sums[op.OUTLIERS_AT_CLIP]
        # A few outliers' worth of doubt is expected of any Gaussian sample.
        outliers = observed - sums[op.INLIERS] - at_clip - 1
        clarity = np.clip(1 - sums[op.DOUBT] / np.maximum(sums[op.INFORMATION], 1), 0.25, 1)
        return replace(
            self,
            share=np.clip(outliers / observed, LEAST_SHARE, 0.9),
            share_at_clip=np.clip(at_clip / observed, LEAST_SHARE, 0.9),
            clarity=clarity,
            information=np.clip(clarity * sums[op.INFORMATION] / pixels, 0.02, 1),
        )

    def with_impulses(
        self, bands: HostArray, share: HostArray, box: HostArray, variance: HostArray
    ) -> "ElementNoise":
        """With these outliers in `bands`, beside constant noise."""
        noise = replace(self, share=self.share.copy(), box=self.box.copy(), curve=self.curve.copy())
        noise.share[bands], noise.box[:, bands], noise.curve[:, bands] = (
            share,
            box,
            flat_curve(variance),
        )
        information = self.information.copy()
        information[bands] *= 1 - share
        return replace(noise, information=information).with_given_curve(noise.curve)

    def with_curve(
        self, sums: HostArray, scale: HostArray, least: HostArray, most: HostArray
    ) -> "ElementNoise":
        """After a scoring step on the variance. Residuals show 1 / `scale` of it."""
        count, (level, curve, gain) = np.maximum(sums[op.INLIERS], 1), _regress_variance(sums)
        typical = np.median(2 * gain / count)
        depends = typical > _LEAST_VARIATION**2 and np.median(gain) > 3 + 12 / len(gain) ** 0.5
        trust = depends * (curve[0] > 0) * np.clip(1 - 2 / np.maximum(gain, 1e-9), 0, 1)
        curve = (flat_curve(level) + trust * (curve - flat_curve(level))) * scale

        # No step shrinks the variance more than thirtyfold: the fit may have overfitted.
        bounded = np.clip(curve[0], np.maximum(least, self.curve[0] / 30), np.maximum(most, least))
        curve = np.where(bounded == curve[0], curve, flat_curve(bounded))
        return self.with_given_curve(curve)


def flat_curve(variance: HostArray) -> HostArray:
    return np.stack([variance, 0 * variance, 0 * variance])


def _regress_variance(sums: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """The best constant, the best curve, and the χ² by which that is better."""
    powers, squares = sums[op.POWERS], sums[op.SQUARES]
    level = squares[0] / np.maximum(powers[0], 1e-300)
    matrices = powers.T[:, np.add.outer(range(3), range(3))]
    matrices = matrices + (1e-4 * powers[0] + 1e-300)[:, None, None] * np.diag([1e-6, 1, 1])
    curve = np.linalg.solve(matrices, squares.T[:, :, None])[:, :, 0].T
    # A curve that bends down would fail on a brighter scene, and no sensor's does.
    line = np.linalg.solve(matrices[:, :2, :2], squares[:2].T[:, :, None])[:, :, 0].T
    curve = np.where(curve[2] < 0, np.vstack([line, 0 * level]), curve)
    gain = ((curve * squares).sum(axis=0) - level * squares[0]) / 2
    return level, curve, gain


def uneven_bands(sums: HostArray) -> HostArray:
    """True where residuals are clearly not one Gaussian's, by the sums of `inlier_weights`."""
    outliers = sums[op.OBSERVED] - sums[op.INLIERS]
    return (_regress_variance(sums)[2] > 14) | (outliers > 5 + 1e-3 * sums[op.OBSERVED])
