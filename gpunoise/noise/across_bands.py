"""Each band's noise level in a cube of many bands, as what a few shared spectra cannot explain."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.bands import Measurements, PixelSample
from gpunoise.noise.counts import lattice_step
from gpunoise.noise.factors import LAGS, Factors, settle_factors
from gpunoise.noise.levels import FEW_BANDS, UNRELATED, FirstLevels, first_levels, is_noiseless
from gpunoise.noise.smoothed import smoothed_noise
from gpunoise.ops.band_statistics import BandStatistics, partial_statistics

SAMPLE_ELEMENTS = 1 << 21
LEAST_PIXELS = 32
_MAX_ROUNDS = 20
_SETTLED = 1e-3
_LOUD = 0.02
"""Noise above this share of every band's spread can be measured in float32."""
_PIXELS_TO_SHOW_REPEATS = 512
_FEW_STEPS = 200
_LEAST_ROUGHNESS = 0.48
"""Steps between neighbours, relative to white noise's, at a correlation of 0.77."""


def levels_across_bands(grid: Measurements, pictures: Measurements) -> tuple[HostArray, HostArray]:
    """Each active band's level by factor analysis, NaN where that cannot tell, and a rough one."""
    xp, sample = grid.xp, _informative_sample(grid.sample(SAMPLE_ELEMENTS))
    levels = np.full(len(grid.active), np.nan)
    counts = BandStatistics.of([partial_statistics(sample)]).counts
    judged = counts >= max(LEAST_PIXELS, counts.max() / 10)
    if judged.sum() < FEW_BANDS:
        return levels, levels
    fewer = sample[:: max(1, int(counts[judged].min()) // (8 * len(levels)))]
    first = first_levels(fewer, pictures.sample())
    if judged.all() and (smoothed := smoothed_noise(first, fewer, pictures.sample())) is not None:
        return smoothed.levels, smoothed.levels
    if is_noiseless(first, sample, judged):
        return np.where(judged, 0.0, np.nan), levels
    rough, start = np.where(judged, first.units.scale, np.nan), first.units.scale / first.spread
    if _pixels_share_noise(first):
        start = first.unexplained
    else:
        judged &= np.isinf(first.ceiling)
    judged &= ~first.is_exact
    if judged.sum() >= FEW_BANDS:
        start, spread = start[judged], first.spread[judged]
        dtype = sample.dtype if start.min() > _LOUD else np.dtype(np.float64)
        if not judged.all():
            sample = sample.take(xp.asarray(np.flatnonzero(judged)), axis=1)
        standard = sample.astype(dtype, copy=False)
        standard -= xp.asarray(first.units.offset[judged].astype(dtype))
        standard /= xp.asarray(spread.astype(dtype))
        levels[judged] = _factor_analysis(standard, start) * spread
    return levels, rough


def _pixels_share_noise(first: FirstLevels) -> bool:
    """Whether most bands' residuals are smooth, but no more so than interpolation makes noise."""
    roughness = np.median(first.ceiling / (first.unexplained * first.spread + 1e-300))
    return bool(_LEAST_ROUGHNESS < roughness < 1 and np.median(first.unexplained) < UNRELATED)


def _informative_sample(pixels: PixelSample) -> Array:
    """The sample, with NaN for saturated values and for pixels that repeat their neighbours."""
    measured, (rows, cols) = pixels.measurements, pixels.window
    xp, bands = measured.xp, len(measured.active)
    sample = xp.empty((len(rows), bands), measured.cube.dtype)
    low, high = xp.asarray(measured.extremes.astype(sample.dtype))
    step = max(1, 2 * chunk_elements(xp) // bands)

    def read(first: int) -> Array:
        part = slice(first, first + step)
        sample[part] = values = measured.read((rows[part], cols[part]))
        return first * bands + xp.flatnonzero((values == low) | (values == high))

    at_extremes = xp.concatenate(map_chunks(xp, read, range(0, len(rows), step)))

    def repeated(some: PixelSample) -> Array:
        values = some.read()
        return ((values == some.neighbours()[0].read()) | xp.isnan(values)).all(
            axis=1, keepdims=True
        )

    flat = sample.reshape(-1)
    sides = 2 * (at_extremes % bands) + (flat[at_extremes] == high[at_extremes % bands])
    if bool(repeated(pixels.thinned(_PIXELS_TO_SHOW_REPEATS)).any()):
        xp.copyto(sample, np.nan, where=repeated(pixels))
    if len(sides) and bool((saturated := xp.bincount(sides, minlength=2 * bands) > 1).any()):
        # The least of a few counts is a measurement like any other.
        steps = lattice_step(sample[:: max(1, len(sample) // 1024)])
        saturated[::2] &= xp.asarray(steps * _FEW_STEPS < np.ptp(measured.extremes, axis=0))
        flat[at_extremes[saturated[sides]]] = np.nan
    return sample


def _factor_analysis(values: Array, levels: HostArray) -> HostArray:
    """Refine the noise `levels` of centred (pixels, bands) `values` that may hold NaN."""
    xp = namespace(values)
    gaps = xp.isnan(values @ xp.ones(len(levels), values.dtype))
    whole, bands = len(values) - int(gaps.sum()), len(levels)
    white = np.zeros((LAGS, bands))
    # Whole spectra are exact and quick. Gaps are filled in only if too few are whole.
    if whole >= min(len(values), max(8 * bands, len(values) // 10)):
        return _settle(
            _covariance(values if whole == len(values) else values[~gaps]), whole, levels
        )
    values = values[~xp.isnan(values).all(axis=1)].astype(np.float64)
    absent, pixels = xp.isnan(values), len(values)
    observed = 1 - to_host(absent.mean(axis=0))
    values = xp.where(absent, 0, values)
    for _ in range(_MAX_ROUNDS):
        means, covariance = values.mean(axis=0), _covariance(values)
        if observed.min() == 1:
            break
        # A filled-in value lacks its noise, which is put back on the diagonal. Its error would
        # pass for correlation, so that is not sought until the gaps have settled.
        covariance += np.diag((1 - observed) * levels**2)
        factors = Factors.of(covariance, pixels, levels, white, bands)
        refined, lags = factors.refined_noise()
        signal = factors.directions[:, : factors.rank]
        onto, back = xp.asarray(signal / levels[:, None]), xp.asarray(signal.T * levels)
        for _ in range(3):
            xp.copyto(values, (values - means) @ onto @ back + means, where=absent)
        ratios = np.clip(((refined / levels) ** 2 - 1) / observed + 1, 0.16, 10)
        levels = levels * np.sqrt(ratios)
        if np.abs(ratios - 1).max() < 4 * _SETTLED:
            break
    if observed.min() < 1 and not lags.any():
        return levels
    return _settle(covariance, pixels, levels)


def _covariance(values: Array) -> HostArray:
    """Of (pixels, bands) `values` whose means are small."""
    xp, (pixels, bands) = namespace(values), values.shape
    step = max(4 * bands, 2 * chunk_elements(xp) // bands)

    def moments(first: int) -> Array:
        part = values[first : first + step]
        sums = xp.ones((1, len(part)), part.dtype) @ part
        return xp.concatenate([sums, part.T @ part]).astype(np.float64)

    means = to_host(sum(map_chunks(xp, moments, range(0, pixels, step)))) / pixels
    return means[1:] - np.outer(means[0], means[0])


def _settle(covariance: HostArray, pixels: int, levels: HostArray) -> HostArray:
    # Steps far below the sampling error are not worth another eigenproblem.
    tolerance, white = max(_SETTLED, 0.25 / pixels**0.5), np.zeros((LAGS, len(levels)))
    factors = settle_factors(
        covariance, pixels, levels, white, len(levels), tolerance=min(tolerance, 0.01)
    )
    return factors.refined_noise()[0]
