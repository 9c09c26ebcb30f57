"""Denoising a cube of many bands: as a few pictures, one for each of its spectra."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import sqrtm

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import require_memory
from gpunoise.denoisers import IN_TILES
from gpunoise.denoisers.auto.destriping import remove_stripes
from gpunoise.denoisers.auto.learning import Learner
from gpunoise.denoisers.auto.nonlocal_filter import BATCH, ChannelNoise, NonLocalFilter, batches
from gpunoise.denoisers.auto.opening import FittedNoise, Opening
from gpunoise.denoisers.auto.pixels import Fit, PixelModel, Spectra
from gpunoise.denoisers.auto.scene import Window
from gpunoise.denoisers.auto.subspace import Subspace, can_blur, sum_moments, whole_squares
from gpunoise.denoisers.auto.writing import Estimate
from gpunoise.denoisers.inpainting import inpaint

_MOST_VARIANCE = 30.0
"""Of a coefficient. A pixel that tells almost nothing must not blur the groups that it joins."""
_PILOT_ERROR = 0.3
"""The variance of the first pass's result, relative to that of its input."""


def floats_per_pixel(rank: int, weighted: bool) -> int:
    """For the coefficients, their pilot and their noise, and the filter's copies of one batch."""
    batch = min(rank, BATCH)
    return 3 * rank + 6 * batch + weighted * batch * (batch + 1) // 2 + 12


def gaussianise_scene(model: PixelModel, values: Array) -> HostArray:
    """Fill the (rows, cols, bands) `values`. Returns which pixels have data."""
    scene, xp = model.scene, model.xp
    present = xp.empty((scene.rows, scene.cols), np.bool_)

    def gaussianise_strip(window: Window) -> None:
        data, shift = scene.read_spectra(window)
        present[window] = ~xp.isnan(data).all(axis=1).reshape(-1, scene.cols)
        plain = model.gaussianise(data, shift, model.noise.rounds)
        values[window] = plain.reshape(-1, scene.cols, scene.bands)

    scene.over_strips("Weighing", gaussianise_strip, 0 if model.is_linear else model.packed)
    return to_host(present)


def destriping_rounds(model: PixelModel, levels: HostArray) -> list[Spectra]:
    """What to gaussianise with in each search for the stripes of lines that the sample missed."""
    offsets = [np.abs(to_host(table)) for table in model.scene.offsets if table is not None]
    strongest = np.concatenate([0 * levels[None], *offsets]).max(axis=0)
    if not (strongest > 4 * levels).any():
        return [model.spectra]
    # Stripes so strong would pass for outliers and not show.
    tolerant = replace(model.noise, curve=model.noise.curve + np.outer([1, 0, 0], strongest**2 / 4))
    return [model.spectra._replace(noise=tolerant), model.spectra]


class SpectralDenoiser:
    """`values` is (rows, cols, active bands) of scratch space, for the gaussianised scene."""

    def __init__(self, opening: Opening, values: Array) -> None:
        scene = opening.scene
        first, noise, levels, saw_every_line = Learner(opening).learn()
        if saw_every_line:
            present = gaussianise_scene(first, values)
        else:
            for spectra in destriping_rounds(first, levels):
                model = first if spectra is first.spectra else PixelModel(scene, *spectra)
                present = gaussianise_scene(model, values)
                remove_stripes(scene, values, present, first.mean, first.basis, levels)
        blurred = can_blur(present, scene.bands)
        seen = sum_moments(first, values, whole_squares(present) if blurred else present, blurred)
        self._subspace = Subspace(opening, first, noise, levels, seen)
        model = self._subspace.model
        self._filter = SubspaceFilter(
            opening, model, noise.pixel_correlation, values, present, int(present.sum())
        )
        self.noise: FittedNoise = replace(noise, subspace_size=model.rank)

    def denoise(self, effort: str, fill: bool) -> Estimate:
        scene, model = self._filter.scene, self._filter.model
        floats = scene.rows * scene.cols * floats_per_pixel(model.rank, not model.is_linear)
        require_memory(
            scene.xp, floats * scene.dtype.itemsize, IN_TILES, scene.found.cube.result_bytes
        )
        estimate, values, present = (
            self._filter.denoise(effort, fill),
            self._filter.values,
            self._filter.present,
        )
        basis = self._subspace.refined_basis(values, present, estimate.coefficients)
        return estimate._replace(basis=basis)


@dataclass
class SubspaceFilter:
    """Denoises the coefficients of gaussianised `values` under a known `model`."""

    opening: Opening
    model: PixelModel
    pixel_correlation: HostArray
    values: Array
    present: HostArray
    pixels: int
    """How many pixels with data the model was learnt from."""
    faint: bool | None = None
    """As for `NonLocalFilter`."""

    def __post_init__(self) -> None:
        self.scene, self.xp = self.opening.scene, self.opening.scene.xp

    def denoise(self, effort: str, fill: bool) -> Estimate:
        model, noise, xp = self.model, self.model.noise, self.xp
        # Where the caller's level is not credible, it sets only how much is removed.
        given = replace(noise, curve=self.opening.given_curve()).variance
        ratio = np.nan_to_num(given / noise.variance, nan=1.0)
        spatial = NonLocalFilter(
            self.pixel_correlation,
            self.present,
            None if fill or self.present.all() else self.scene.found.occupied,
            effort == "high",
            self.scene.progress,
            self.faint,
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
            denoised = spatial.wiener(noisy, denoised, covariances)
        self.faint = spatial.faint
        kept = np.maximum(1 - 2 * ratio, float(self._is_too_sparse()))
        return Estimate(denoised, model.basis, model.mean, noise, kept, self.pixel_correlation)

    def _is_too_sparse(self) -> bool:
        """Whether so little is present that the fit can fill gaps, but not improve on a value."""
        information = self.model.noise.information
        few = information.sum() < 8 or information.mean() * self.pixels < 50
        return bool(information.mean() < 0.3 and few)

    def _coefficients(
        self, ratio: HostArray, pilot: Array | None
    ) -> tuple[Array, list[ChannelNoise] | None]:
        """Each pixel's coefficients as its own spectrum tells them, and their noise."""
        scene, xp, model = self.scene, self.xp, self.model
        shape, parts = (scene.rows, scene.cols), batches(model.rank)
        coefficients = xp.empty((*shape, model.rank), scene.dtype)
        usual = model.coefficient_noise(ratio)
        if model.is_linear:

            def project_strip(window: Window) -> None:
                values = self.values[window].reshape(-1, scene.bands)
                coefficients[window] = model.project(values).reshape(-1, scene.cols, model.rank)

            scene.over_strips("Projecting", project_strip)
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
        mean_variance = scene.send(model.exposure * model.noise.variance / model.noise.information)
        doubt = scene.send(_PILOT_ERROR * model.leverage * model.noise.variance)

        def solve_strip(window: Window) -> None:
            data, shift = scene.read_spectra(window)
            if pilot is None:
                values = self.values[window].reshape(-1, scene.bands)
                around, fit = model.project(values), model.linear_fit(values)
            else:
                around = pilot[window].reshape(-1, model.rank)
                fit = Fit(model.signal(around), doubt, None)
            weights = model.weigh(data, shift, fit)
            posterior = model.solve(weights.weight, weights.target, around)
            mean = xp.where(posterior.failed[0][:, None], around, posterior.mean[0].T)
            coefficients[window] = mean.reshape(-1, scene.cols, model.rank)
            if not model.noise.depends_on_signal:
                # These residuals are independent of the coefficients, as refining the basis needs.
                signal = model.signal(mean)
                signal += (weights.target - weights.weight * signal) * mean_variance
                self.values[window] = signal.reshape(-1, scene.cols, scene.bands)
            covariance = posterior.covariance[0]
            scale = _MOST_VARIANCE / xp.maximum(covariance[diagonal].max(axis=0), _MOST_VARIANCE)
            for (amounts, _), place in zip(noise, places, strict=True):
                amounts[window] = (covariance[place] * scale).T.reshape(-1, scene.cols, len(place))

        scene.over_strips("Projecting", solve_strip, model.packed)
        if not self.present.all():
            absent = xp.asarray(~self.present[:, :, None])
            for (amounts, _), (first, second) in zip(noise, entries, strict=True):
                xp.copyto(amounts, xp.asarray((first == second).astype(np.float32)), where=absent)
        return coefficients, noise
