"""Each band's noise level in a cube of many bands, as what a few shared spectra cannot explain."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.noise.factors import LAGS, Factors, settle_factors
from gpunoise.noise.levels import FEW_BANDS, NOISE_FLOOR, first_levels
from gpunoise.noise.survey import Survey

SAMPLE_ELEMENTS = 1 << 21
LEAST_PIXELS = 32
_MAX_ROUNDS = 20
_SETTLED = 1e-3


def levels_across_bands(found: Survey) -> tuple[HostArray, HostArray]:
    """Each active band's level by factor analysis, NaN where that cannot tell, and a rough one."""
    xp, sample = found.cube.xp, found.read(found.sample_at)
    levels = np.full(len(found.active), np.nan)
    sample = _informative(found, sample)
    counts = to_host((~xp.isnan(sample)).sum(axis=0))
    judged = counts >= max(LEAST_PIXELS, counts.max() / 10)
    if judged.sum() < FEW_BANDS:
        return levels, levels
    fewer, kept = found.thinned(8 * len(levels) * len(sample) // int(counts[judged].min()))
    first = first_levels(fewer, sample[kept])
    # A band that others predict exactly was copied or interpolated, noise and all. If most are,
    # the cube is simply free of noise.
    exact = first.units.scale <= 3 * NOISE_FLOOR * first.spread
    standard = (sample - xp.asarray(first.units.offset)) / xp.asarray(first.spread)
    if exact[judged].mean() > 0.5 and not _has_twins(standard):
        return np.where(judged, 0.0, np.nan), levels
    rough = np.where(judged, first.units.scale, np.nan)
    judged &= ~exact & np.isinf(first.ceiling)
    if judged.sum() >= FEW_BANDS:
        standard = standard.take(xp.asarray(np.flatnonzero(judged)), axis=1)
        start = (first.units.scale / first.spread)[judged]
        levels[judged] = _factor_analysis(standard, start) * first.spread[judged]
    return levels, rough


def _informative(found: Survey, sample: Array) -> Array:
    """`sample` with NaN for saturated values, and for pixels that repeat their neighbours."""
    xp, neighbours = namespace(sample), found.read(found.sample_neighbours()[0])
    repeated = ((sample == neighbours) | xp.isnan(sample)).all(axis=1, keepdims=True)
    low, high = xp.asarray(found.extremes.astype(sample.dtype))
    for at_extreme in (sample == low, sample == high):
        repeated = repeated | (at_extreme & (at_extreme.sum(axis=0) > 1))
    return xp.where(repeated, np.nan, sample)


def _has_twins(standard: Array) -> bool:
    """Whether most bands equal the next one."""
    gaps = namespace(standard).abs(standard[:, 1:] - standard[:, :-1])
    return bool(to_host((gaps > 1e-5).any(axis=0)).mean() <= 0.6)


def _factor_analysis(values: Array, levels: HostArray) -> HostArray:
    """Refine the noise `levels` of centred (pixels, bands) `values` that may hold NaN."""
    xp = namespace(values)
    gaps = xp.isnan(values).sum(axis=1)
    # Whole spectra are exact and quick. Gaps are filled in only if too few are whole.
    enough = int((gaps == 0).sum()) >= max(8 * len(levels), len(values) // 10)
    values = values[gaps == 0 if enough else gaps < len(levels)]
    absent, (pixels, bands) = xp.isnan(values), values.shape
    observed = 1 - to_host(absent.mean(axis=0))
    values = xp.where(absent, 0, values)
    white = np.zeros((LAGS, bands))
    for _ in range(_MAX_ROUNDS):
        means = values.mean(axis=0)
        covariance = to_host(values.T @ values / pixels - means[:, None] * means)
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
    factors = settle_factors(covariance, pixels, levels, white, bands, tolerance=_SETTLED)
    return factors.refined_noise()[0]
