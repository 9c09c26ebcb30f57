"""Denoising a few bands, or unrelated ones, as their principal pictures."""

import numpy as np

from gpunoise.backend.arrays import Array, to_host
from gpunoise.denoisers.auto.mending import Picture
from gpunoise.denoisers.auto.nonlocal_filter import ChannelNoise, NonLocalFilter, batches
from gpunoise.denoisers.auto.writing import Estimate
from gpunoise.noise import in_pictures
from gpunoise.noise.factors import colouring

_DOUBT_AT_EDGES = 0.1
"""The variance of the first pass's error, as a share of the variance among its neighbours."""


class PictureDenoiser:
    def __init__(self, mended: Picture, faint: bool | None = None) -> None:
        self._mended, self.noise = mended, mended.found.noise
        self.faint = faint
        """As for `NonLocalFilter`."""

    def denoise(self, effort: str, fill: bool) -> Estimate:
        mended, noise = self._mended, self.noise.elements
        scene, xp, found = mended.scene, mended.xp, mended.found
        root = np.sqrt(noise.variance)[:, None] * colouring(self.noise.lags)
        whitening = np.linalg.inv(root)
        axes = np.linalg.eigh(whitening @ found.covariance @ whitening.T)[1][:, ::-1]
        basis, projector = root @ axes, whitening.T @ axes
        mean, to_signal, to_coefficients = map(scene.send, (found.mean, basis.T, projector))
        present = to_host(mended.known.any(axis=2))
        wanted = None if fill or present.all() else scene.found.occupied
        spatial = NonLocalFilter(
            self.noise.pixel_correlation,
            present,
            wanted,
            effort == "high",
            scene.progress,
            self.faint,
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
        rounds = 1 + found.damaged * {"low": 0, "normal": 1, "high": 3}[effort]
        signal, noisy = mended.values, times(mended.values - mean, to_coefficients)
        for _ in range(rounds):
            denoised = spatial.shrink(noisy, channel_noise(signal))
            signal = times(denoised, to_signal) + mean
            if mending:
                doubt = _DOUBT_AT_EDGES * in_pictures.local_medians(signal)[1]
                noise = mended.mend(noise, signal, doubt)
                noisy = times(mended.values - mean, to_coefficients)
        if effort != "low":
            denoised = spatial.wiener(noisy, denoised, channel_noise(signal))
        self.faint = spatial.faint
        return Estimate(
            denoised, basis, found.mean, noise, 0 * found.mean, self.noise.pixel_correlation
        )
