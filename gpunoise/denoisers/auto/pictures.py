"""Denoising a few bands, or unrelated ones: each pixel is judged by its neighbours."""

from dataclasses import replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.denoisers.auto.inpainting import inpaint, neighbour_sums
from gpunoise.denoisers.auto.nonlocal_filter import ChannelNoise, NonLocalFilter, batches
from gpunoise.denoisers.auto.opening import FittedNoise, Opening
from gpunoise.denoisers.auto.subspace import Moments
from gpunoise.denoisers.auto.writing import Estimate
from gpunoise.noise import in_pictures
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise
from gpunoise.noise.factors import LAGS, colouring, lags_of
from gpunoise.noise.levels import FEW_BANDS, regress
from gpunoise.ops.inlier_weights import band_table, inlier_weights

_WHOLE = np.s_[:, :]
_SAME_NOISE = 0.15
"""If all but one principal picture have less than this share of the noise, the bands are copies."""
_DOUBT_AT_EDGES = 0.1


class PictureDenoiser:
    """`values` is the picture with its gaps, impulses and stripes mended as far as is known."""

    def __init__(self, opening: Opening) -> None:
        self.opening, self.scene, self.xp = opening, opening.scene, opening.scene.xp
        scene, xp = self.scene, self.xp
        scene.progress("Measuring the noise", 0, 1)
        self.data = scene.read(_WHOLE)
        self.known = ~xp.isnan(self.data)
        self.complete = bool(self.known.all())
        self.values, self.usable = self.data, self.known
        if not self.complete:
            self.values = inpaint(self.data, self.known)
            # Interpolation keeps the noise of small gaps, but a hole has none.
            near = neighbour_sums(self.known.astype(np.float32)) > 0
            self.usable = self.known | (neighbour_sums((~near).astype(np.float32)) == 0)
        noise = self._without_impulses(opening.noise)
        levels = self._levels(noise)
        for axis in (0, 1):
            if (offsets := in_pictures.find_stripes(self.values, levels, axis)) is not None:
                scene.offsets[axis] = scene.send(offsets)
                self.values = self.values - xp.expand_dims(scene.send(offsets), 1 - axis)
                levels = self._levels(noise)
        self.mean, self.covariance = self._moments()
        levels, lags = self._across_bands(levels)
        curve = np.stack([levels**2, 0 * levels, 0 * levels])
        if scene.bands < FEW_BANDS:
            rising = in_pictures.variance_curves(self.values, self.usable, noise.spread)
            curve = np.where(np.isnan(rising), curve, rising)
        between_pixels = np.zeros((2, 2))
        if opening.given is not None:
            given = opening.given_curve()
            curve, between_pixels = (
                np.where(np.isnan(given), curve, given),
                opening.given.pixel_correlation,
            )
            if opening.given.band_correlation.any():
                lags = opening.given.band_correlation[scene.found.active].T
        signal = np.maximum(np.diag(self.covariance) - levels**2, 0)
        noise = replace(noise, curve=curve).with_signal(self.mean, signal)
        self.noise = FittedNoise(noise, lags, between_pixels, scene.bands)

    def _without_impulses(self, noise: ElementNoise) -> ElementNoise:
        """Replace impulses by the median around them, in the bands that have any."""
        scene = self.scene
        extremes = to_host(
            scene.convert.standardise(
                self.xp.asarray(scene.found.extremes.astype(scene.found.cube.dtype))
            )
        )
        share, rough = in_pictures.find_impulses(self.values, extremes)
        self.has_impulses = share > 0
        share = np.maximum(share, LEAST_SHARE)
        noise = replace(noise, share=share, share_at_clip=share)
        if not self.has_impulses.any():
            return noise
        rough = np.maximum(rough, np.sqrt(self.opening.least_variance))
        for _ in range(3):
            noise = replace(noise, curve=np.stack([rough**2, 0 * rough, 0 * rough]))
            medians, variances = in_pictures.local_medians(self.values)
            noise = self._mend(noise, medians, variances)
            rough = self._levels(noise)
        return noise

    def _mend(self, noise: ElementNoise, signal: Array, doubt: Array) -> ElementNoise:
        """Put the expected plain values into `values`. Returns `noise` with better shares."""
        parameters = noise.parameters(impute=True)
        # Where impulses were not found, what stands out belongs to the picture.
        odds = {
            name: np.where(self.has_impulses, getattr(parameters, name), 1e-30)
            for name in ("odds_in_box", "odds_outside", "odds_at_clip")
        }
        table = band_table(self.xp, self.scene.dtype, parameters._replace(**odds))
        shift = self.scene.shift(_WHOLE)
        weights = inlier_weights(self.data, signal, doubt, table, None, shift)
        spared = self.xp.asarray(~self.has_impulses) & self.known & (weights.weight == 0)
        self.values = self.xp.where(spared, self.values, weights.gaussianised)
        updated = noise.with_outliers(to_host(weights.sums), 1)
        shares = (
            np.where(self.has_impulses, part, LEAST_SHARE)
            for part in (updated.share, updated.share_at_clip)
        )
        return replace(noise, share=next(shares), share_at_clip=next(shares))

    def _levels(self, noise: ElementNoise) -> HostArray:
        """Each band's level by its own picture. Mended values have none, and are allowed for."""
        levels = in_pictures.picture_levels(self.values, None if self.complete else self.usable)
        genuine = 1 - noise.share - noise.share_at_clip
        if not self.complete:
            levels = np.where(np.isnan(levels), in_pictures.picture_levels(self.values), levels)
            counts = to_host(
                self.xp.stack([part.sum(axis=(0, 1)) for part in (self.known, self.usable)])
            )
            genuine = genuine * counts[0] / np.maximum(counts[1], 1)
        levels = levels / np.sqrt(np.maximum(genuine, 0.1))
        # A picture too small to judge has the level that the other bands gave it, if any.
        return np.maximum(np.nan_to_num(levels, nan=1.0), np.sqrt(self.opening.least_variance))

    def _moments(self) -> tuple[HostArray, HostArray]:
        scene = self.scene
        moments = Moments(scene, np.zeros(scene.bands), self.opening.noise.spread)
        values, known = (in_pictures.excerpt(part, 1 << 18) for part in (self.values, self.known))
        weights = known.any(axis=2).astype(scene.dtype).reshape(-1) + 1e-6
        return moments.finish(moments.of(values.reshape(-1, scene.bands), weights))

    def _across_bands(self, levels: HostArray) -> tuple[HostArray, HostArray]:
        """Texture inflates a band's own level, but hardly those of the faint principal pictures."""
        bands, lags = len(levels), np.zeros((LAGS, len(levels)))
        if not 1 < bands < FEW_BANDS:
            return levels, lags
        axes = np.linalg.eigh(self.covariance / np.outer(levels, levels))[1][:, ::-1]
        values, usable = (in_pictures.excerpt(part, 1 << 18) for part in (self.values, self.usable))
        principal = values @ self.scene.send(axes / levels[:, None])
        relative = in_pictures.picture_levels(principal, usable.all(axis=2, keepdims=True))
        if np.isnan(relative).any():
            return levels, lags
        if relative[1:].max() < _SAME_NOISE * relative[0] and relative[0] > 1:
            return levels, lags_of(np.sign(np.outer(axes[:, 0], axes[:, 0])))
        spread = np.sqrt(np.maximum(np.diag(self.covariance), 1e-30))
        unexplained = regress(self.covariance / np.outer(spread, spread), 1 << 18)[0] * spread
        levels = np.minimum(
            levels * np.clip(np.max(relative[bands // 2 :]), 0.5, 1),
            np.maximum(unexplained, levels / 2),
        )
        return levels, lags

    def denoise(self, effort: str, fill: bool) -> Estimate:
        scene, xp, noise = self.scene, self.xp, self.noise.elements
        root = np.sqrt(noise.variance)[:, None] * colouring(self.noise.lags)
        whitening = np.linalg.inv(root)
        axes = np.linalg.eigh(whitening @ self.covariance @ whitening.T)[1][:, ::-1]
        basis, projector = root @ axes, whitening.T @ axes
        mean, to_signal, to_coefficients = map(scene.send, (self.mean, basis.T, projector))
        present = to_host(self.known.any(axis=2))
        wanted = None if fill or present.all() else scene.found.occupied
        spatial = NonLocalFilter(
            self.noise.pixel_correlation, present, wanted, effort == "high", scene.progress
        )

        def times(picture: Array, matrix: Array) -> Array:
            return (picture.reshape(-1, scene.bands) @ matrix).reshape(picture.shape)

        def channel_noise(signal: Array) -> list[ChannelNoise] | None:
            if not noise.depends_on_signal:
                return None
            amounts = noise.variance_at(signal).astype(np.float32, copy=False)
            amounts /= xp.asarray(noise.variance.astype(np.float32))
            shapes = axes[:, :, None] * axes[:, None, :]
            return [ChannelNoise(amounts, shapes[:, part, part]) for part in batches(scene.bands)]

        mending = self.has_impulses.any() or noise.bounds.any or not self.complete
        # Mended values improve with each pass that they take part in.
        damaged = self.has_impulses.any() or bool((self.usable & ~self.known).mean() > 0.01)
        signal, noisy = self.values, times(self.values - mean, to_coefficients)
        for _ in range(1 + damaged * {"low": 0, "normal": 1, "high": 3}[effort]):
            denoised = spatial.shrink(noisy, channel_noise(signal))
            signal = times(denoised, to_signal) + mean
            if mending:
                doubt = _DOUBT_AT_EDGES * in_pictures.local_medians(signal)[1]
                noise = self._mend(noise, signal, doubt)
                noisy = times(self.values - mean, to_coefficients)
        if effort != "low":
            denoised = spatial.wiener(noisy, denoised, channel_noise(signal))
        return Estimate(
            denoised, basis, self.mean, noise, 0 * self.mean, self.noise.pixel_correlation
        )
