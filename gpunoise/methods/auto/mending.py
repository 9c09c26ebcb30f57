"""The noise of a few bands, or of unrelated ones: each pixel is judged by its neighbours."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.inpainting import inpaint, neighbour_sums
from gpunoise.methods.auto.first_look import FirstLook, FittedNoise
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.methods.auto.subspace import Moments
from gpunoise.noise import in_pictures
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise, flat_curve
from gpunoise.noise.factors import LAGS, lags_of, settle_factors
from gpunoise.noise.levels import FEW_BANDS, VERY_FEW_BANDS, unexplained_levels
from gpunoise.ops.inlier_weights import band_table, inlier_weights

_WHOLE = np.s_[:, :]
_SAME_NOISE = 0.03
"""If all but one principal picture have less than this share of the noise, the bands are copies."""
_TEXTURED = 0.8
"""If the other bands lower a level this far, it is texture that rises with brightness."""
_MOST_CLIPPED = 0.15
_IMPULSE_ROUNDS = 3


class Picture:
    """`values` is the picture with its gaps, impulses and stripes mended as far as is known."""

    def __init__(self, cube: StandardCube) -> None:
        self.cube, self.xp = cube, cube.xp
        self.data = self.cube.read(_WHOLE)
        self.known = ~self.xp.isnan(self.data)
        self.complete = bool(self.known.all())
        self.values = self.data if self.complete else inpaint(self.data, self.known)
        self._in_box: Any = np.zeros(self.cube.bands, bool)
        self.has_impulses: Any = self._in_box

    def mend(self, noise: ElementNoise, signal: Array, doubt: Array) -> ElementNoise:
        """Put the expected plain values into `values`. Returns `noise` with better shares."""
        parameters = noise.parameters(impute=True)
        # Where impulses were not found, what stands out belongs to the picture.
        parameters = parameters._replace(
            odds_in_box=np.where(self._in_box, parameters.odds_in_box, 1e-30),
            odds_outside=np.where(self._in_box, parameters.odds_outside, 1e-30),
            odds_at_clip=np.where(self.has_impulses, parameters.odds_at_clip, 1e-30),
        )
        cube, xp = self.cube, self.xp
        table = band_table(xp, cube.dtype, parameters)
        weights = inlier_weights(self.data, signal, doubt, table, None, cube.shift(_WHOLE))
        low, high = cube.send(noise.bounds.clipped_at)
        doubtful = xp.asarray(self._in_box) | ~((self.data > low) & (self.data < high))
        spared = ~doubtful | (xp.asarray(~self.has_impulses) & self.known & (weights.weight == 0))
        self.values = xp.where(spared, self.values, weights.gaussianised)
        updated = noise.with_outliers(to_host(weights.sums), 1)
        updated = replace(
            noise,
            share=np.where(self._in_box, updated.share, LEAST_SHARE),
            share_at_clip=np.where(self.has_impulses, updated.share_at_clip, LEAST_SHARE),
        )
        return updated


class PictureAlike(Picture):
    """Mended under a model that was learnt from other pictures of its scene."""

    def __init__(self, cube: StandardCube, noise: ElementNoise) -> None:
        super().__init__(cube)
        self._in_box = noise.share > 2 * LEAST_SHARE
        self.has_impulses = self._in_box | (noise.share_at_clip > 2 * LEAST_SHARE)
        # Stripes are found after the impulses.
        offsets, cube.offsets = cube.offsets, [None, None]
        for _ in range(_IMPULSE_ROUNDS if self.has_impulses.any() else 0):
            self.mend(noise, *in_pictures.local_medians(self.values))
        cube.offsets = offsets
        if (shift := cube.shift(_WHOLE)) is not None:
            self.values = self.values - shift


class MendedPicture(Picture):
    """Finds its own noise and faults."""

    def __init__(self, look: FirstLook) -> None:
        look.cube.progress("Measuring the noise", 0, 1)
        super().__init__(look.cube)
        self.look = look
        cube, xp = self.cube, self.xp
        self.usable, self.gaps = self.known, np.zeros(cube.bands)
        if not self.complete:
            # Interpolation keeps the noise of small gaps, but a hole has none.
            near = neighbour_sums(self.known.astype(np.float32)) > 0
            self.usable = self.known | (neighbour_sums((~near).astype(np.float32)) == 0)
            counts = [part.sum(axis=(0, 1)) for part in (self.known, self.usable)]
            known, usable = to_host(xp.stack(counts))
            self.gaps = 1 - known / np.maximum(usable, 1)
        # An interpolated value lacks its own noise, and cancels fine detail in its neighbours'.
        self._damping = np.maximum(1 - self.gaps, 0.3) ** 0.85
        noise = self._without_impulses(look.noise)
        if noise.bounds.any:
            self._avoid_clipped_areas(noise)
        levels = self._levels(noise)
        for axis in (0, 1):
            if (offsets := in_pictures.find_stripes(self.values, levels, axis)) is not None:
                cube.offsets[axis] = cube.send(offsets)
                self.values = self.values - xp.expand_dims(cube.send(offsets), 1 - axis)
                levels = self._levels(noise)
        self.mean, self.covariance = self._moments()
        self.levels = levels
        self.noise = self._describe(noise, levels)

    def _describe(self, noise: ElementNoise, levels: HostArray) -> FittedNoise:
        """The whole noise, from each band's own `levels` and what the caller gave."""
        cube, look = self.cube, self.look
        unexplained = unexplained_levels(self.covariance, 1 << 18)
        own, (levels, lags) = levels, self._across_bands(levels, unexplained)
        curve = flat_curve(levels**2)
        if (
            cube.bands < FEW_BANDS
            and np.median(unexplained / own) > _TEXTURED
            and self._may_rise(levels)
        ):
            rising = in_pictures.variance_curves(self.values, self.usable, noise.spread)
            curve = np.where(np.isnan(rising), curve, rising)
        between_pixels = np.zeros((2, 2))
        if look.given is not None:
            given = look.given_curve()
            curve = np.where(np.isnan(given), curve, given)
            between_pixels = look.given.pixel_correlation
            if look.given.band_correlation.any():
                lags = look.given.band_correlation[cube.measured.active].T
        signal = np.maximum(np.diag(self.covariance) - levels**2, 0)
        noise = (
            replace(noise, information=np.maximum(1 - self.gaps, 0.02))
            .with_given_curve(curve)
            .with_signal(self.mean, signal)
        )
        return FittedNoise(noise, lags, between_pixels, cube.bands, cube.stripe_sizes)

    def _without_impulses(self, noise: ElementNoise) -> ElementNoise:
        """Replace impulses by the median around them, in the bands that have any."""
        extremes = self.cube.standard(Bounds(*[self.cube.measured.extremes] * 2)).clipped_at
        shares, rough = in_pictures.find_impulses(self.values, extremes)
        self._in_box, self.has_impulses = shares[0] > 0, shares.any(axis=0)
        share, at_ends = np.maximum(shares, LEAST_SHARE)
        clipped_at = np.where(shares[1] > 0, extremes, noise.bounds.clipped_at)
        bounds = replace(noise.bounds, clipped_at=clipped_at)
        noise = replace(noise, share=share, share_at_clip=at_ends, bounds=bounds)
        if not self.has_impulses.any():
            return noise
        rough = np.maximum(rough, np.sqrt(self.look.least_variance))
        for _ in range(_IMPULSE_ROUNDS):
            noise = noise.with_given_curve(flat_curve(rough**2))
            medians, variances = in_pictures.local_medians(self.values)
            noise = self.mend(noise, medians, variances)
            rough = self._levels(noise)
        return noise

    def _avoid_clipped_areas(self, noise: ElementNoise) -> None:
        """Where many values are clipped, so is the noise."""
        low, high = self.cube.send(noise.bounds.clipped_at)
        share = ((self.values <= low) | (self.values >= high)).astype(np.float32)
        for _ in range(3):
            share = (share + neighbour_sums(share)) / 9
        self.usable = self.usable & (share < _MOST_CLIPPED)

    def _levels(self, noise: ElementNoise) -> HostArray:
        """Each band's level by its own picture. Mended values have none, and are allowed for."""
        levels = in_pictures.picture_levels(self.values, self.usable)
        if np.isnan(levels).any():
            levels = np.where(np.isnan(levels), in_pictures.picture_levels(self.values), levels)
        levels = levels / np.sqrt(np.maximum(1 - noise.share - noise.share_at_clip, 0.1))
        levels = levels / self._damping
        # A picture too small to judge has the level that the other bands gave it, if any.
        return np.maximum(
            np.nan_to_num(levels, nan=float(self.complete)), np.sqrt(self.look.least_variance)
        )

    def _moments(self) -> tuple[HostArray, HostArray]:
        cube = self.cube
        moments = Moments(cube, np.zeros(cube.bands), self.look.noise.spread)
        values, known = (in_pictures.excerpt(part, 1 << 18) for part in (self.values, self.known))
        weights = known.any(axis=2).astype(cube.dtype).reshape(-1) + 1e-6
        return moments.finish(moments.of(values.reshape(-1, cube.bands), weights))

    def _across_bands(
        self, levels: HostArray, unexplained: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Texture inflates a band's own level, but hardly those of the faint principal pictures."""
        bands, lags = len(levels), np.zeros((LAGS, len(levels)))
        if not 1 < bands < FEW_BANDS:
            return levels, lags
        axes = np.linalg.eigh(self.covariance / np.outer(levels, levels))[1][:, ::-1]
        values, usable = (in_pictures.excerpt(part, 1 << 18) for part in (self.values, self.usable))
        principal = values @ self.cube.send(axes / levels[:, None])
        relative = in_pictures.picture_levels(principal, usable.all(axis=2, keepdims=True))
        relative /= self._damping.mean()
        if np.isnan(relative).any():
            return levels, lags
        if relative[1:].max() < _SAME_NOISE * relative[0] and relative[0] > 1:
            return levels, lags_of(np.sign(np.outer(axes[:, 0], axes[:, 0])))
        if bands >= VERY_FEW_BANDS and np.median(unexplained / levels) < 1:
            limits = self.look.least_variance, unexplained**2
            start = self.covariance, usable[:, :, 0].size, unexplained, lags
            unexplained = settle_factors(*start, bands // 2 - 1, limits, learn_lags=False).levels
        levels = np.minimum(levels * np.clip(np.max(relative[bands // 2 :]), 0.5, 1), unexplained)
        return np.maximum(levels, np.sqrt(self.look.least_variance)), lags

    def _may_rise(self, levels: HostArray) -> bool:
        """Whether the faintest principal picture, with least texture, is rougher where bright."""
        if len(levels) < 3:
            return True
        axes = np.linalg.eigh(self.covariance / np.outer(levels, levels))[1]
        values = in_pictures.excerpt(self.values, 1 << 16)
        ends = np.stack([axes[:, 0], np.ones(len(levels))], axis=1) / levels[:, None]
        faint, bright = to_host(values @ self.cube.send(ends)).transpose(2, 0, 1)
        steps, bright = np.diff(faint).ravel() ** 2, (bright[:, 1:] + bright[:, :-1]).ravel()
        if len(steps) < 256:
            return False
        dark, light = np.quantile(bright, [0.25, 0.75])
        return bool(steps[bright >= light].mean() > 1.5 * steps[bright <= dark].mean())
