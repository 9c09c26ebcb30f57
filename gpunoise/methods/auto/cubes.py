"""Denoising a cube of many bands: as a few pictures, one for each of its spectra."""

from dataclasses import replace

import numpy as np
from scipy.linalg import sqrtm

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.engine.inpainting import inpaint
from gpunoise.engine.tiling import Cut
from gpunoise.methods.auto import last_check
from gpunoise.methods.auto.errors import error_variance
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.nonlocal_filter import (
    BATCH,
    FAINT_PASSES,
    ChannelNoise,
    NonLocalFilter,
    batches,
    is_faint,
)
from gpunoise.methods.auto.pixels import Fit, PixelModel
from gpunoise.methods.auto.scene_passes import Gaussianised
from gpunoise.methods.auto.standard import Window
from gpunoise.methods.auto.subspace import most_rank
from gpunoise.methods.auto.writing import Estimate

_MOST_VARIANCE = 30.0
"""Of a coefficient. A pixel that tells almost nothing must not blur the groups that it joins."""
_PILOT_ERROR = 0.3
"""The variance of the first pass's result, relative to that of its input."""
_HALF_FILTERED = 12.0
"""The strength of a picture from which the filter removes half of the noise."""
_FAINT_NOISE, _KEPT_OF_REAL = (22, 40), 0.18


def floats_per_pixel(rank: int, weighted: bool) -> int:
    """For the coefficients, their pilot and their noise, and the filter's copies of one batch."""
    batch = min(rank, BATCH)
    return 3 * rank + 6 * batch + weighted * batch * (batch + 1) // 2 + 12


def _kept_share(model: PixelModel) -> float:
    """How much of the residual stays, so that detectors can invert the result's covariance.

    It follows the error that is left anyway. Where the noise is faint and the spectra are many,
    as in a scene from a good sensor, more of the scene lies outside them and pays for its noise.
    """
    left = 1 / (1 + (_HALF_FILTERED / model.strengths) ** 0.6)
    error = np.median((model.basis * model.projector) @ left)
    faint = np.interp(np.median(model.noise.spread), _FAINT_NOISE, (0, 1))
    many = min(1.5 * model.rank / most_rank(model.noise.information), 1) ** 2
    return float(np.clip(0.4 * error + _KEPT_OF_REAL * faint * many, 0.005, 0.23))


def _variances(noise: list[ChannelNoise] | None, window: Window) -> Array | float:
    """Of each coefficient's `noise` in `window`."""
    if noise is None:
        return 1.0
    xp, parts = namespace(noise[0].amounts), []
    for amounts, shapes in noise:
        parts.append(amounts[window] @ xp.asarray(np.einsum("tcc->tc", shapes).astype(np.float32)))
    return xp.maximum(xp.concatenate(parts, axis=2), 1e-30)


class SubspaceFilter:
    """Denoises the coefficients of a gaussianised tile under a `learnt` model."""

    def __init__(self, learnt: AutoModel, seen: Gaussianised) -> None:
        self.cube, self.xp, self.values, self.present = (
            seen.cube,
            seen.cube.xp,
            seen.values,
            seen.present,
        )
        self.learnt, self.model = learnt, learnt.pixel_model(seen.cube)
        self.tables = learnt.channel_tables

    def denoise(self, effort: str, fill: bool, with_errors: bool = False) -> Estimate:
        model, noise, xp = self.model, self.model.noise, self.xp
        ratio = replace(noise, law=self.learnt.law).variance / noise.variance
        spatial = NonLocalFilter(
            self.tables,
            self.present,
            None if fill or self.present.all() else self.cube.measured.occupied,
            effort == "high",
            self.cube.progress,
            FAINT_PASSES if is_faint(model.strengths + 1) else None,
        )
        absent = None if self.present.all() else xp.asarray(~self.present[:, :, None])
        noisy, covariances = self._coefficients(ratio, None)
        if absent is not None:
            noisy = inpaint(noisy, ~absent)
        denoised = spatial.shrink(noisy, covariances)
        if effort != "low":
            if not model.is_linear and (noise.depends_on_signal or noise.bounds.any):
                del noisy, covariances
                noisy, covariances = self._coefficients(ratio, denoised)
            if absent is not None:
                xp.copyto(noisy, denoised, where=absent)
            denoised = spatial.wiener(noisy.copy(), denoised, covariances)
        self._give_back(noisy, denoised, covariances)
        scale = self.learnt.scale[:, None]
        kept = np.maximum(1 - 2 * ratio, _kept_share(model))
        # Another machine's decomposition may give the basis other signs.
        mixing = np.linalg.lstsq(self.learnt.spectra / scale, model.basis)[0]
        basis = self.learnt.refined_spectra / scale @ mixing
        if not with_errors:
            return Estimate(denoised, basis, model.mean, kept)
        errors = error_variance(denoised, _variances(covariances, np.s_[:, :]))
        return Estimate(
            denoised, basis, model.mean, kept, errors, 0.003 + np.maximum(1 / ratio - 1, 0) * 0
        )

    def _give_back(self, noisy: Array, denoised: Array, noise: list[ChannelNoise] | None) -> None:
        """The filter dims what has no like nearby, and that is too faint to show in single bands."""
        filtered = denoised.copy()

        def check(cut: Cut) -> None:
            deviation, block = _variances(noise, cut.outer) ** 0.5, filtered[cut.outer].copy()
            last_check.give_back(noisy[cut.outer], block, deviation, self.tables)
            denoised[cut.core] = block[cut.within]

        if not self.model.noise.has_few_counts:
            self.cube.over_blocks("Checking", check, 2 * last_check.CELL_REACH, 4)

    def _coefficients(
        self, ratio: HostArray, pilot: Array | None
    ) -> tuple[Array, list[ChannelNoise] | None]:
        """Each pixel's coefficients as its own spectrum tells them, and their noise."""
        cube, xp, model = self.cube, self.xp, self.model
        shape, parts = (cube.rows, cube.cols), batches(model.rank)
        coefficients = xp.empty((*shape, model.rank), cube.dtype)
        usual = model.coefficient_noise(ratio)
        if model.is_linear:

            def project_strip(window: Window) -> None:
                values = self.values[window].reshape(-1, cube.bands)
                coefficients[window] = model.project(values).reshape(-1, cube.cols, model.rank)

            cube.over_strips("Projecting", project_strip)
            amounts = xp.ones((*shape, 1), np.float32)
            if model.noise.depends_on_signal:
                relative = model.relative_variance(coefficients.reshape(-1, model.rank))
                amounts[:, :, 0] = relative.reshape(shape)
            elif np.allclose(usual, np.eye(model.rank), atol=1e-3):
                return coefficients, None
            return coefficients, [ChannelNoise(amounts, usual[None, part, part]) for part in parts]

        # The faint batches keep only their variances, so that memory stays below the cube's.
        entries: list[tuple[HostArray, ...]] = [np.tril_indices(parts[0].stop)]
        entries += [np.diag_indices(part.stop - part.start) for part in parts[1:]]
        noise, places = [], []
        for part, (first, second) in zip(parts, entries, strict=True):
            root = sqrtm(usual[part, part]).real
            shapes = root[first, :, None] * root[second, None, :]
            shapes = (shapes + shapes.mT) * np.where(first == second, 0.5, 1)[:, None, None]
            noise.append(ChannelNoise(xp.empty((*shape, len(first)), np.float32), shapes))
            row, col = first + part.start, second + part.start
            places.append(xp.asarray(row * (row + 1) // 2 + col))
        diagonal = xp.asarray(np.cumsum(np.arange(1, model.rank + 1)) - 1)
        doubt = cube.send(_PILOT_ERROR * model.leverage * model.noise.variance)

        def solve_strip(window: Window) -> None:
            data, shift = cube.read_spectra(window)
            if pilot is None:
                values = self.values[window].reshape(-1, cube.bands)
                around, fit = model.project(values), model.linear_fit(values)
            else:
                around = pilot[window].reshape(-1, model.rank)
                fit = Fit(model.signal(around), doubt, None)
            weights = model.weigh(data, shift, fit)
            posterior = model.solve(weights.weight, weights.target, around)
            mean = xp.where(posterior.failed[0][:, None], around, posterior.mean[0].T)
            coefficients[window] = mean.reshape(-1, cube.cols, model.rank)
            covariance = posterior.covariance[0]
            scale = _MOST_VARIANCE / xp.maximum(covariance[diagonal].max(axis=0), _MOST_VARIANCE)
            for (amounts, _), place in zip(noise, places, strict=True):
                amounts[window] = (covariance[place] * scale).T.reshape(-1, cube.cols, len(place))

        cube.over_strips("Projecting", solve_strip, model.packed)
        if not self.present.all():
            absent = xp.asarray(~self.present[:, :, None])
            for (amounts, _), (first, second) in zip(noise, entries, strict=True):
                xp.copyto(amounts, xp.asarray((first == second).astype(np.float32)), where=absent)
        return coefficients, noise
