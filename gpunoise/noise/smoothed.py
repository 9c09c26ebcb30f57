"""Noise that has been smoothed along the spectrum, so that neighbouring bands predict it.

Its cosine transform along the bands has independent coefficients again. So factor analysis is done
there, and gives the noise's spectrum, and from that its correlation at any reach.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import median_filter, uniform_filter1d

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.engine.bands import PixelSample
from gpunoise.noise.factors import LAGS, settle_factors
from gpunoise.noise.levels import FirstLevels, unexplained_levels

_LEAST_BANDS = 48
"""With fewer, the scene's own spectra fill the frequencies of the noise."""
_PREDICTED = 0.53
"""The weight of each neighbouring band in a prediction. No autoregression of one step has more."""
_FLOOR = 0.05
"""The white noise that is added while the spectrum is sought, as a share of the noise's variance."""
_CHANCE, _LEAST_NOISE = 0.05, 0.6
_ROUNDS, _POOLED = 4, 9
_LEAST_CORRELATION = 0.02


class SmoothedNoise(NamedTuple):
    levels: HostArray
    """In the data's own units."""
    lags: HostArray
    """(reach, bands), as `colouring` takes them."""


def smoothed_noise(first: FirstLevels, sample: Array, pixels: PixelSample) -> SmoothedNoise | None:
    """Of the (pixels, bands) `sample`, if it has such noise. The `pixels` have true neighbours."""
    xp, bands = namespace(sample), sample.shape[1]
    if bands < _LEAST_BANDS or first.weight_of_neighbours < _PREDICTED:
        return None

    def spectra(values: Array) -> HostArray:
        return (to_host(values) - first.units.offset) / first.spread

    whole = spectra(sample[xp.flatnonzero(~xp.isnan(sample).any(axis=1))])
    if len(whole) < _LEAST_BANDS:
        return None
    whole -= (mean := whole.mean(axis=0))
    few = pixels.thinned(4 * bands)
    pairs = [np.nan_to_num(spectra(each.read()) - mean) for each in (few, *few.neighbours())]
    levels, floor = np.median(first.spread) / first.spread, None
    for _ in range(_ROUNDS):
        waves = dct(whole / levels, norm="ortho")
        covariance = waves.T @ waves / len(waves)
        # Uneven levels leak loud frequencies into faint ones, which would then predict them.
        floor = _FLOOR * (floor or np.median(np.diag(covariance)[: bands // 4]))
        covariance += floor * np.eye(bands)
        start = median_filter(unexplained_levels(covariance, len(waves)), _POOLED, mode="mirror")
        white, limits = np.zeros((LAGS, bands)), (start**2 / 2, start**2 * 1.2)
        factors = settle_factors(covariance, len(waves), start, white, bands, limits, 0.05, False)
        scene, power = factors.directions[:, : factors.rank], (factors.levels**2 - floor).clip(0)
        power = np.minimum(power, 1.1 * np.median(power[:_POOLED]))  # the rest is scene
        leaving = np.eye(bands) - (scene / factors.levels[:, None]) @ (scene.T * factors.levels)
        to_bands = idct(leaving, axis=1, norm="ortho")
        ratios = np.mean((waves @ to_bands) ** 2, axis=0) / (power @ to_bands**2 + 1e-300)
        own, *beside = (dct(each / levels, norm="ortho") @ leaving for each in pairs)
        levels = levels * np.sqrt(uniform_filter1d(ratios, _POOLED) * power.mean())
        floor = 1.0

    # What neighbouring pixels share is scene.
    energy, *shared = (uniform_filter1d((own * each).mean(axis=0), 3) for each in (own, *beside))
    share = 1 - np.clip(np.min(shared or [0], axis=0) / (energy + 1e-300) - _CHANCE, 0, 1)
    if not (kept := (power @ share) / (power.sum() + 1e-300)) > _LEAST_NOISE:
        return None
    power, levels = power * share * np.r_[0.5, np.ones(bands - 1)], levels * np.sqrt(kept)
    angles = np.outer(np.arange(1, bands // 2), np.arange(bands)) * np.pi / bands
    correlation = np.cos(angles) @ power / power.sum()
    reach = max(int(np.argmax(np.r_[correlation, 0] < _LEAST_CORRELATION)), LAGS + 1)
    lags = correlation[:reach, None] * (np.arange(bands) > np.arange(reach)[:, None])
    return SmoothedNoise(levels * first.spread, lags)
