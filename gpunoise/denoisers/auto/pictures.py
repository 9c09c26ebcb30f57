"""Denoising a few bands, or unrelated ones, as their principal pictures."""

import numpy as np

from gpunoise.backend.arrays import Array, to_host
from gpunoise.denoisers.auto.mending import MendedPicture
from gpunoise.denoisers.auto.nonlocal_filter import ChannelNoise, NonLocalFilter, batches
from gpunoise.denoisers.auto.opening import Opening
from gpunoise.denoisers.auto.writing import Estimate
from gpunoise.noise import in_pictures
from gpunoise.noise.factors import colouring

_DOUBT_AT_EDGES = 0.1
"""The variance of the first pass's error, as a share of the variance among its neighbours."""


class PictureDenoiser:
    def __init__(self, opening: Opening) -> None:
        self._mended = MendedPicture(opening)
        self.noise = self._mended.noise

    def denoise(self, effort: str, fill: bool) -> Estimate:
        mended, noise = self._mended, self.noise.elements
        scene, xp = mended.scene, mended.xp
        root = np.sqrt(noise.variance)[:, None] * colouring(self.noise.lags)
        whitening = np.linalg.inv(root)
        axes = np.linalg.eigh(whitening @ mended.covariance @ whitening.T)[1][:, ::-1]
        basis, projector = root @ axes, whitening.T @ axes
        mean, to_signal, to_coefficients = map(scene.send, (mended.mean, basis.T, projector))
        present = to_host(mended.known.any(axis=2))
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

        mending = mended.has_impulses.any() or noise.bounds.any or not mended.complete
        # Mended values improve with each pass that they take part in.
        damaged = mended.has_impulses.any() or mended.gaps.mean() > 0.01
        signal, noisy = mended.values, times(mended.values - mean, to_coefficients)
        for _ in range(1 + damaged * {"low": 0, "normal": 1, "high": 3}[effort]):
            denoised = spatial.shrink(noisy, channel_noise(signal))
            signal = times(denoised, to_signal) + mean
            if mending:
                doubt = _DOUBT_AT_EDGES * in_pictures.local_medians(signal)[1]
                noise = mended.mend(noise, signal, doubt)
                noisy = times(mended.values - mean, to_coefficients)
        if effort != "low":
            denoised = spatial.wiener(noisy, denoised, channel_noise(signal))
        return Estimate(
            denoised, basis, mended.mean, noise, 0 * mended.mean, self.noise.pixel_correlation
        )
