"""Denoising a few bands, or unrelated ones, as their principal pictures."""

import numpy as np

from gpunoise.backend.arrays import Array, to_host
from gpunoise.methods.auto.mending import PictureAlike
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.nonlocal_filter import ChannelNoise, NonLocalFilter, batches, is_faint
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.methods.auto.writing import Estimate
from gpunoise.noise import in_pictures
from gpunoise.noise.factors import colouring

_DOUBT_AT_EDGES = 0.1
"""The variance of the first pass's error, as a share of the variance among its neighbours."""


class PictureDenoiser:
    def __init__(self, model: AutoModel, cube: StandardCube) -> None:
        self.model, self.noise = model, model.element_noise(cube)
        self._mended = PictureAlike(cube, self.noise)

    def denoise(self, effort: str, fill: bool) -> Estimate:
        mended, noise, model = self._mended, self.noise, self.model
        cube, xp, units = mended.cube, mended.xp, model.units
        centre, loadings = (
            (model.mean - units.offset) / units.scale,
            model.spectra / units.scale[:, None],
        )
        root = colouring(model.lags)
        whitening = np.linalg.inv(root)
        axes, deviations, _ = np.linalg.svd(whitening @ loadings)
        basis, projector = root @ axes, whitening.T @ axes
        mean, to_signal, to_coefficients = map(cube.send, (centre, basis.T, projector))
        present = to_host(mended.known.any(axis=2))
        wanted = None if fill or present.all() else cube.measured.occupied
        spatial = NonLocalFilter(
            model.noise.pixel_correlation,
            present,
            wanted,
            effort == "high",
            cube.progress,
            is_faint(deviations**2),
        )

        def times(picture: Array, matrix: Array) -> Array:
            return (picture.reshape(-1, cube.bands) @ matrix).reshape(picture.shape)

        def channel_noise(signal: Array) -> list[ChannelNoise] | None:
            if not noise.depends_on_signal:
                return None
            amounts = noise.variance_at(signal).astype(np.float32, copy=False)
            amounts /= xp.asarray(noise.variance.astype(np.float32))
            shapes = axes[:, :, None] * axes[:, None, :]
            return [ChannelNoise(amounts, shapes[:, part, part]) for part in batches(cube.bands)]

        mending = mended.has_impulses.any() or noise.bounds.any or not mended.complete
        # Mended values improve with each pass that they take part in.
        rounds = (
            1
            + bool(mended.has_impulses.any() or model.information.mean() < 0.99)
            * {"low": 0, "normal": 1, "high": 3}[effort]
        )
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
        return Estimate(denoised, basis, centre, noise, 0 * centre, model.noise.pixel_correlation)
