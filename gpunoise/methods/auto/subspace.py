"""The spectra that a scene is made of.

Faint ones are found and sharpened by two things that noise lacks: their pictures are smooth, so
they stand out in 2×2 averages, and they are smooth themselves, where the scene shows that.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.ndimage import uniform_filter1d

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.methods.auto.pixels import PixelModel
from gpunoise.methods.auto.standard import StandardCube, Window
from gpunoise.noise.eigenpairs import LARGE, leading_eigenpairs
from gpunoise.noise.factors import LAGS, Factors, settle_factors

MAX_RANK = 56
_FLOAT32_SPREAD = 50
"""Beyond this, the rounding of a float32 covariance would pass for faint spectra."""
_LEAST_ENERGY = 1.15
"""In 2×2 averages. A fainter spectrum brings more noise than signal, however large the scene."""
_SMOOTHING_OF_FAINT = 10.0
_SURE = 1.25
"""A spectrum whose energy is this many times the noise's edge is taken as it is found."""
_EXTRA = 2
"""Faint spectra beyond those that reach the edge. Smoothness finds about so many more."""
_LEFT_OVER = 0.012
"""The variance that the non-local filter leaves in a picture of pure noise."""


def most_rank(information: HostArray) -> int:
    """A pixel's coefficients must be well outnumbered by what its bands tell."""
    return int(np.clip(round(information.sum()) // 2, 1, MAX_RANK))


class Moments:
    """The weighted mean and covariance of spectra near `centre`, summed in parts."""

    def __init__(self, cube: StandardCube, centre: HostArray, spread: HostArray) -> None:
        self._xp, self._centre = cube.xp, centre
        self._dtype = cube.dtype if spread.max() < _FLOAT32_SPREAD else np.dtype(np.float64)
        self._on_device = cube.xp.asarray(centre.astype(self._dtype))

    def of(self, values: Array, weights: Array) -> Array:
        """One part's sums, for (pixels, bands) `values`."""
        extended = self._xp.empty((len(values), len(self._centre) + 1), self._dtype)
        self._xp.subtract(values, self._on_device, out=extended[:, :-1])
        extended[:, -1] = 1
        extended *= self._xp.sqrt(weights)[:, None]
        return (extended.T @ extended).astype(np.float64, copy=False)

    def finish(self, sums: Array) -> tuple[HostArray, HostArray]:
        """The mean and the covariance, from the total of all parts."""
        sums = to_host(sums)
        count = max(sums[-1, -1], 1e-30)
        covariance = np.outer(sums[-1, :-1], -sums[-1, :-1] / count)
        covariance += sums[:-1, :-1]
        covariance /= count
        return self._centre + sums[-1, :-1] / count, covariance


class SpectralSmoother:
    """Shrinks the steps of spectra from band to band, each spectrum as far as its error calls for.

    Bands are first scaled to equal signal, so that their units do not matter. Where the scene's
    strong spectra jump, as beside a gap in the wavelengths, the others may too.
    """

    def __init__(self, factors: Factors) -> None:
        loadings = factors.loadings
        error = factors.levels * np.sqrt(loadings.shape[1] / factors.pixels)
        size = np.maximum(np.linalg.norm(loadings, axis=1), error)
        shapes = loadings / size[:, None]
        alike = np.where((shapes[1:] * shapes[:-1]).sum(axis=1) < 0, -1, 1)[:, None]
        jumps = ((shapes[1:] - alike * shapes[:-1]) ** 2).sum(axis=1)
        jumps = np.maximum(jumps - (error / size)[1:] ** 2 - (error / size)[:-1] ** 2, 0)
        jumps = uniform_filter1d(jumps, 3).clip(0) + np.median(jumps) / 2 + 1e-9
        if factors.root is None:  # the steps' normal matrix is tridiagonal
            units = factors.levels / size
            beside = -alike[:, 0] * units[1:] * units[:-1] / jumps
            own = units**2 * (np.r_[1 / jumps, 0] + np.r_[0, 1 / jumps])
            roughness, self.modes = eigh_tridiagonal(own, beside)
        else:
            scaled = factors.root * (factors.levels / size)[:, None]
            steps = (scaled[1:] - alike * scaled[:-1]) / np.sqrt(jumps)[:, None]
            roughness, self.modes = np.linalg.eigh(steps.T @ steps)
        self.roughness = np.maximum(roughness, 0) / max(np.median(roughness), 1e-300)
        """Of each of the orthonormal `modes`, which are in whitened units."""
        self._factors = factors

    def smooth(self, whitened: HostArray, errors: HostArray) -> HostArray:
        """The columns of `whitened`, whose entries have these variances, by Stein's risk."""
        amounts = self.modes.T @ whitened
        gains = 1 / (1 + np.geomspace(1e-6, 1e5, 45)[:, None] * self.roughness)
        gains[0] = 1
        risks = (1 - gains) ** 2 @ (amounts**2 / errors) + 2 * gains.sum(axis=1)[:, None]
        return self.modes @ (gains[risks.argmin(axis=0)].T * amounts)

    def smooth_spectra(self, spectra: HostArray, errors: HostArray) -> HostArray:
        """The same in standard units, where `errors` are relative to the noise's variance."""
        return self._factors.spectra(self.smooth(self._factors.whiten(spectra), errors))


class SceneSums(NamedTuple):
    """The sums of `Moments` over a gaussianised scene, or its 2×2 averages if `blurred`."""

    sums: HostArray
    pixels: int
    blurred: bool


def whole_squares(present: HostArray) -> HostArray:
    """True at the top left pixel of each 2×2 square that has data throughout."""
    return present[1:, 1:] & present[1:, :-1] & present[:-1, 1:] & present[:-1, :-1]


def can_blur(present: HostArray, bands: int) -> bool:
    return bool(whole_squares(present).sum() >= max(2 * bands, present.sum() / 2, 256))


def sum_moments(first: PixelModel, values: Array, used: HostArray, blurred: bool) -> SceneSums:
    """Over the `used` pixels of `values`, or if `blurred` the squares that start at them."""
    cube, (rows, cols) = first.cube, used.shape
    moments, weights = Moments(cube, first.mean, first.noise.spread), cube.send(used)

    def add_strip(window: Window) -> Array | None:
        top, bottom = window[0].start, min(window[0].stop, rows)
        if not used[top:bottom].any():
            return None
        strip = values[top : bottom + int(blurred), : cols + int(blurred)]
        if blurred:
            strip = strip[1:] + strip[:-1]
            strip = strip[:, 1:] + strip[:, :-1]
            strip *= 0.25
        strip, weight = strip.reshape(-1, cube.bands), weights[top:bottom].reshape(-1)
        if first.noise.depends_on_signal:
            weight = weight * first.emphasis(strip)
        return moments.of(strip, weight)

    sums = to_host(cube.over_strips("Finding the spectra", add_strip))
    return SceneSums(sums, int(used.sum()), blurred)


class Subspace:
    """Found in the sums over a gaussianised scene, given the `first` model that gaussianised it.

    Only this `noise_share` of what that model leaves unexplained in each band is noise.
    """

    def __init__(
        self,
        first: PixelModel,
        lags: HostArray,
        pixel_correlation: HostArray,
        seen: SceneSums,
        noise_share: HostArray,
    ) -> None:
        noise, blurred, levels = first.noise, seen.blurred, first.levels
        mean, covariance = Moments(first.cube, first.mean, noise.spread).finish(seen.sums)
        self._gain = np.prod((1 + pixel_correlation[:, 0]) / 2) if blurred else 1.0
        """The share of the noise's variance that is left in the averages."""
        pixels = seen.pixels / 2.25 if blurred else seen.pixels
        # Where noisy pixels count less, the sums show less of signal and noise alike.
        weighted = noise.weighted_share(mean, covariance)
        levels = levels * np.sqrt(self._gain * weighted * noise_share)
        limits = levels**2 / 4, levels**2 * np.where(noise_share < 1, 1, 2)
        if noise.has_few_counts or len(lags) > LAGS:
            limits = levels**2, levels**2
        factors = settle_factors(
            covariance,
            pixels,
            levels,
            lags,
            most_rank(noise.information),
            limits,
            learn_lags=False,
        )
        self._smoother = SpectralSmoother(factors)
        loadings = self._loadings(factors, _LEAST_ENERGY if blurred else 1.0)
        loadings = loadings / np.median(weighted) ** 0.5
        noise = replace(noise, law=noise.law.scaled(noise_share))
        self.model = PixelModel(first.cube, mean, loadings, noise, first.root)

    def _loadings(self, factors: Factors, least_energy: float) -> HostArray:
        energies, directions, smoother = factors.energies, factors.directions, self._smoother
        rank = min(factors.rank, int((energies > least_energy).sum()))
        sure = min(rank, int((energies > _SURE * factors.edge).sum()))
        errors = energies[:sure] / (factors.pixels * (energies[:sure] - 1) ** 2)
        strong = smoother.smooth(directions[:, :sure], errors)
        # The rest is sought among smooth spectra, where there is less noise to hide them.
        gains = 1 / (1 + _SMOOTHING_OF_FAINT * smoother.roughness)[:, None]

        def outside(spectra: HostArray) -> HostArray:
            return spectra - directions[:, :sure] @ (directions[:, :sure].T @ spectra)

        def smoothed(spectra: HostArray) -> HostArray:
            return outside(smoother.modes @ (gains * (smoother.modes.T @ spectra)))

        def surplus(spectra: HostArray) -> HostArray:
            return factors.whitened_times(spectra) - spectra

        def smooth_surplus(spectra: HostArray) -> HostArray:
            return smoothed(outside(surplus(smoothed(outside(spectra)))))

        count = min(rank + _EXTRA, MAX_RANK) - sure
        if len(directions) > LARGE:
            faint = outside(leading_eigenpairs(smooth_surplus, len(directions))[1][:, :count])
        else:
            rest = directions[:, sure:]
            faint = rest @ np.linalg.eigh(rest.T @ smooth_surplus(rest))[1][:, ::-1][:, :count]
        strengths = np.r_[energies[:sure] - 1, (faint * surplus(faint)).sum(axis=0)]
        return factors.spectra(np.c_[strong, faint]) * np.sqrt(np.maximum(strengths, 0.01))

    def refined_basis(
        self, values: Array, present: HostArray, coefficients: Array, scene_pixels: float = 0
    ) -> HostArray:
        """The model's basis after regressing gaussianised `values` on denoised `coefficients`.

        These still hold some of the noise within the subspace, so only the part outside it moves.
        If they are an excerpt, the rest of the `scene_pixels` is taken to agree with the basis.
        """
        model, cube, xp = self.model, self.model.cube, self.model.xp
        used, pixels = xp.asarray(present), max(float(present.sum()), 1)

        def add_strip(window: Window) -> Array:
            known = (coefficients[window] * used[window][:, :, None]).reshape(-1, model.rank)
            misfit = values[window].reshape(-1, cube.bands) - model.signal(known)
            wide = known.astype(np.float64)
            return xp.concatenate([(misfit.T @ known).astype(np.float64), wide.T @ wide])

        sums = to_host(cube.over_strips("Refining the spectra", add_strip))
        products, unseen = sums[cube.bands :], scene_pixels - pixels
        if unseen > 0:
            # A material that the excerpt lacks must not lose its spectrum.
            lacking = np.maximum(model.strengths - np.diag(products) / pixels, 0)
            products = products + unseen * (products / pixels + np.diag(lacking))
        energies, axes = np.linalg.eigh(products)
        left_over = _LEFT_OVER * max(pixels, scene_pixels)
        energies = np.maximum(energies, 0) + left_over
        change = sums[: cube.bands] @ axes / energies
        change -= model.basis @ (model.projector.T @ change)
        spectra = self._smoother.smooth_spectra(
            model.basis @ axes + change, 1 / energies / self._gain
        )
        return spectra * (1 - left_over / energies) @ axes.T
