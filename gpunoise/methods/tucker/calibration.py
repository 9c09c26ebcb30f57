"""By how much the posterior's variance understates the error.

The variational updates take outliers' and bounded values' weights as known, and the model takes
the noise of neighbouring bands as independent. A sample of pixels shows what both leave out.
"""

import numpy as np
from scipy.linalg import matmul_toeplitz

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.methods.tucker.block import Block, Shared
from gpunoise.methods.tucker.factors import SPECTRAL
from gpunoise.methods.tucker.spectral import fit_pixels
from gpunoise.methods.tucker.standard import TuckerCube
from gpunoise.ops.responsibilities import responsibilities

_CORRELATIONS = np.linspace(0, 0.9, 19)
_LEAST_SPARE_BANDS = 4
"""The residual must have so many dimensions to show a correlation."""
_LEAST_INFORMATION = 0.05
_GEOMETRIC_MEAN = 0.2807
"""Of the square of a standard normal value."""


def pixel_factors(block: Block, shared: Shared) -> Array:
    """(tiles, height, width, 1): how many times noisier each pixel is than its weights assume.

    Where noise grows with the light, a mixture gives its narrow component to those values of a
    bright pixel that are near the fit by chance. The geometric mean of the residuals shows that,
    and is little moved by impulses.
    """
    xp, weights = namespace(block.data), block.data_weights(shared)
    present = weights > 0
    counts = xp.maximum(present.sum(axis=-1, keepdims=True), 1).astype(weights.dtype)
    squares = xp.where(present, (block.data - block.estimate) ** 2 + 1e-9, 1)
    variances = xp.exp(xp.log(squares).sum(axis=-1, keepdims=True) / counts) / _GEOMETRIC_MEAN
    return xp.sqrt(xp.maximum(variances * weights.sum(axis=-1, keepdims=True) / counts, 1))


class Calibration:
    """Holds a scene's (pixels, active bands) `sample`, and judges it when first asked."""

    def __init__(self, sample: HostArray) -> None:
        self._sample, self._factors = sample, np.empty(0)

    def factors(self, cube: TuckerCube, shared: Shared) -> HostArray:
        """(active bands,): what the posterior's deviations are multiplied by."""
        if not len(self._factors):
            self._factors = np.sqrt(_variance_factors(self._sample, cube, shared))
        return self._factors


def _variance_factors(sample: HostArray, cube: TuckerCube, shared: Shared) -> HostArray:
    data = cube.standardise(cube.xp.asarray(sample.copy()))
    table, basis = shared.tables[SPECTRAL.axis], shared.spectral_basis
    fitted = fit_pixels(basis, responsibilities(data, *cube.start.first_fit(data), table))
    parts = *fitted, *responsibilities(data, *fitted, table)[:2]
    fit, variance, weight, target = (to_host(part).astype(np.float64) for part in parts)
    score, precision = target - weight * fit, np.maximum(weight.mean(axis=0), 1e-12)
    # The Fisher information is the score's variance, part of which the fit has taken up.
    power = (score**2 + weight**2 * variance).mean(axis=0)
    information = np.clip(power / precision, _LEAST_INFORMATION, 1) * precision

    alive = to_host(basis.alive[0])
    spectra = to_host(basis.mean[0])[alive].T.astype(np.float64)
    prior = np.diag(to_host(basis.column_precisions[0])[alive].astype(np.float64))

    def posterior(precisions: HostArray) -> HostArray:
        """(bands, rank): the spectra times their coefficients' covariance."""
        return spectra @ np.linalg.inv(spectra.T * precisions @ spectra + prior)

    gains, whitened = posterior(information), spectra * np.sqrt(information)[:, None]
    cleaned = fit * np.sqrt(information) + score / np.sqrt(information)
    correlation, level = _spectral_correlation(cleaned - cleaned.mean(axis=0), whitened)
    passed = level * (gains @ (whitened.T @ _correlate(whitened, correlation)) * gains).sum(axis=1)
    expected, stated = ((each * spectra).sum(axis=1) for each in (gains, posterior(precision)))
    return np.asarray(np.maximum(np.maximum(passed, expected) / np.maximum(stated, 1e-300), 1))


def _spectral_correlation(data: HostArray, spectra: HostArray) -> tuple[float, float]:
    """The noise's correlation between neighbouring bands, and its variance, in whitened `data`.

    The fit takes the smooth part of such noise into its `spectra`. So those that the noise found
    so far could have made are returned to the residual, until no more follow.
    """
    span = np.linalg.qr(spectra)[0]
    energies, axes = np.linalg.eigh(span.T @ data.T @ (data @ span) / len(data))
    found, kept = (0.0, 1.0), np.ones(len(energies), bool)
    while len(span) - kept.sum() >= _LEAST_SPARE_BANDS:
        correlation, level = found = _autoregression(data, span @ axes[:, kept])
        strong = kept & (energies > level * (1 + correlation) / (1 - correlation))
        if strong.sum() == kept.sum():
            break
        kept = strong
    return found


def _autoregression(data: HostArray, span: HostArray) -> tuple[float, float]:
    """The first-order noise whose moments beside an orthonormal `span` are those of `data`."""
    residual, bands = data - data @ span @ span.T, len(span)
    square, product = np.sum(residual**2), np.sum(residual[:, 1:] * residual[:, :-1])
    shifted = np.zeros_like(span)
    shifted[1:] += span[:-1] / 2
    shifted[:-1] += span[1:] / 2
    squares, ratios = [], []
    for correlation in _CORRELATIONS:
        smoothed = _correlate(span, correlation)
        within = span.T @ smoothed
        products = (bands - 1) * correlation - 2 * np.sum(shifted * smoothed)
        squares.append(bands - np.trace(within))
        ratios.append((products + np.sum(span.T @ shifted * within)) / squares[-1])
    correlation = np.interp(product / max(square, 1e-300), ratios, _CORRELATIONS)
    return float(correlation), square / len(data) / np.interp(correlation, _CORRELATIONS, squares)


def _correlate(spectra: HostArray, correlation: float) -> HostArray:
    """The matrix of `correlation` ** |i − j| times (bands, rank) `spectra`, without forming it."""
    if not spectra.size:
        return spectra
    return np.asarray(matmul_toeplitz(correlation ** np.arange(len(spectra)), spectra))
