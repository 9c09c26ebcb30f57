"""The noise of single elements while it is being fitted, in standard units.

An element is its signal plus bounded Gaussian noise, whose variance follows the signal,
or else an outlier: uniform over a box, or on a clipping bound.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.counts import FEW_COUNTS
from gpunoise.noise.variance import VarianceLaw, fit_terms
from gpunoise.ops import inlier_weights as op
from gpunoise.ops.inlier_weights import BandParameters

LEAST_SHARE = 1e-7
"""Outliers are never impossible. This share of them rejects what is about 6 σ out."""
_MARGIN = 0.25
"""What a fitted law gains, as a share of its variance in the dim parts of the scene.

No weight then grows without limit where the noise seems to vanish.
"""
_MOST_GAIN = 3.5
"""A longer step from a band that tells little would overshoot, and the rounds would diverge."""
_MOST_BOUNDED_GAIN = 1.7
"""Bounds spare some signals and not others, and there a step overshoots by the whole gain."""
_FIRST_SHARE = 1e-4
_LONGEST_STEP, _WIDEST_RANGE = 30.0, 1e-10
_LEAST_RANGE = 4.5
_FAINT = 10.0
_LEAST_VARIATION = 0.12
"""The relative deviation of the variance over a scene from which on the curve is worth having."""


@dataclass(frozen=True)
class ElementNoise:
    """Arrays have the bands last."""

    law: VarianceLaw
    spread: HostArray
    """Each band's standard deviation, as the unit in which the law is fitted."""
    signal_mean: HostArray
    signal_variance: HostArray
    share: HostArray
    share_at_clip: HostArray
    box: HostArray
    """(2, bands)"""
    bounds: Bounds
    clarity: HostArray
    information: HostArray
    """How much an average element tells, relative to one that is present and not bounded."""
    shape: HostArray = field(default_factory=lambda: np.c_[[1.0, 0, 0]])
    """The terms, in units of `spread`, that the law is a multiple of until the scene shows more."""

    @classmethod
    def first(
        cls, law: VarianceLaw, spread: HostArray, extremes: HostArray, bounds: Bounds
    ) -> Self:
        """Noise of this `law` on centred bands, with a trace of outliers that can grow."""
        ones = np.ones_like(spread)
        trace = _FIRST_SHARE * ones
        shape = law.terms * spread ** np.c_[0:3]
        return cls(
            law, spread, 0 * ones, spread**2, trace, trace, extremes, bounds, ones, ones, shape
        )

    @functools.cached_property
    def variance(self) -> HostArray:
        """The mean over the scene."""
        return self.law.mean(self.signal_mean, self.signal_variance)

    def weighted_share(self, mean: HostArray, covariance: HostArray) -> HostArray:
        """Each band's variance among pixels with these weighted moments, over that in the scene."""
        signal_variance = np.maximum(np.diag(covariance) - self.law.at(mean), 0)
        return self.law.mean(mean, signal_variance) / self.variance

    @property
    def depends_on_signal(self) -> bool:
        return self.law.depends_on_signal

    @property
    def has_few_counts(self) -> bool:
        """Whether most values are of so few counts that none can be called an outlier."""
        return bool(
            np.median(self.law.terms[1] ** 2 / self.variance) > 1 / FEW_COUNTS
            and not self.law.terms[2].any()
        )

    @property
    def is_plain(self) -> bool:
        """Whether all elements of a band can have one weight, save the odd gap or outlier."""
        uneven = self.depends_on_signal or self.bounds.any
        return not uneven and bool(np.mean(1 - self.information) < 2e-3)

    @property
    def is_faint(self) -> bool:
        """Whether the usual band's signal is so far above the noise that its law matters little."""
        return bool(np.median(self.spread**2 / self.variance) > _FAINT**2)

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
        terms = self.law.terms * self.spread ** np.c_[0:3] * exposure
        rows += [self.law.dark, 1 / self.spread, *terms, self.clarity]
        sound = np.maximum(1 - self.share - self.share_at_clip, _MOST_BOUNDED_GAIN / _MOST_GAIN)
        bounded = np.isfinite(self.bounds.limits).any(axis=0)
        most = np.where(bounded, _MOST_BOUNDED_GAIN / sound, _MOST_GAIN)
        rows += [np.minimum(1 / self.information, 1 if impute else most)]
        return BandParameters(*rows)

    def with_outliers(self, sums: HostArray, pixels: int) -> "ElementNoise":
        """After an EM step on the shares, from the sums of `inlier_weights` over `pixels`."""
        observed, at_clip = np.maximum(sums[op.OBSERVED], 1), sums[op.OUTLIERS_AT_CLIP]
        # A few outliers' worth of doubt is expected of any Gaussian sample.
        outliers = observed - sums[op.INLIERS] - at_clip - 1
        clarity = np.clip(1 - sums[op.DOUBT] / np.maximum(sums[op.INFORMATION], 1), 0.25, 1)
        # Between bounds that close, an impulse on one looks like noise that was clipped.
        at_clip = at_clip * (np.ptp(self.box, axis=0) > _LEAST_RANGE * np.sqrt(self.variance))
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
        shares, boxes, terms = self.share.copy(), self.box.copy(), self.law.terms.copy()
        shares[bands], boxes[:, bands], terms[:, bands] = share, box, np.outer([1, 0, 0], variance)
        information = self.information.copy()
        information[bands] *= 1 - share
        law = replace(self.law, terms=terms)
        return replace(self, law=law, share=shares, box=boxes, information=information)

    def with_fitted_law(
        self, sums: HostArray, dim: HostArray, scale: HostArray, least: HostArray, most: HostArray
    ) -> "ElementNoise":
        """After a scoring step on the variance, whose mean stays from `least` to `most`.

        Residuals show 1 / `scale` of it, and the scene is seldom darker than `dim`.
        """
        powers, squares, count = sums[op.POWERS], sums[op.SQUARES], np.maximum(sums[op.INLIERS], 1)
        terms, gain = fit_terms(powers, squares)
        gain = gain / 2
        # Where brightness varies too little to tell, the law keeps the shape that it began with.
        matrices = powers[np.add.outer(range(3), range(3))]
        size = (self.shape[:, None] * matrices * self.shape).sum(axis=(0, 1))
        flat = self.shape * (self.shape * squares).sum(axis=0).clip(0) / np.maximum(size, 1e-300)
        typical = np.median(2 * gain / count)
        depends = typical > _LEAST_VARIATION**2 and np.median(gain) > 3 + 12 / len(gain) ** 0.5
        trust = depends * np.clip(1 - 2 / np.maximum(gain, 1e-9), 0, 1)
        # Once the weights follow a law, a constant fits only the dark, and is no longer a rival.
        terms = np.where(
            depends & self.law.terms[1:].any(axis=0) & (gain > 20),
            terms,
            flat + trust * (terms - flat),
        )
        law = VarianceLaw(self.law.dark, terms * scale / self.spread ** np.c_[0:3])
        rising = law.terms[1:].sum(axis=0) > 0
        floor = np.maximum(self.law.terms[0] / _LONGEST_STEP**2, _WIDEST_RANGE * self.variance)
        law = law.floored(rising * np.maximum(_MARGIN * law.at(dim), floor))

        # No step shrinks the variance more than thirtyfold: the fit may have overfitted.
        mean = replace(self, law=law).variance
        bounded = np.clip(
            mean, np.maximum(least, self.variance / _LONGEST_STEP), np.maximum(most, least)
        )
        kept = law.scaled(bounded / np.where(mean > 0, mean, 1))
        return replace(
            self, law=kept.where(rising, replace(law, terms=np.outer([1, 0, 0], bounded)))
        )


def uneven_bands(sums: HostArray) -> HostArray:
    """True where residuals are clearly not one Gaussian's, by the sums of `inlier_weights`."""
    powers, squares = sums[op.POWERS], sums[op.SQUARES]
    matrices = powers.T[:, np.add.outer(range(3), range(3))]
    matrices = matrices + (1e-4 * powers[0] + 1e-300)[:, None, None] * np.diag([1e-6, 1, 1])
    parabola = np.linalg.solve(matrices, squares.T[:, :, None])[:, :, 0].T
    gain = (parabola * squares).sum(axis=0) - squares[0] ** 2 / np.maximum(powers[0], 1e-300)
    outliers = sums[op.OBSERVED] - sums[op.INLIERS]
    return (gain > 28) | (outliers > 5 + 1e-3 * sums[op.OBSERVED])
