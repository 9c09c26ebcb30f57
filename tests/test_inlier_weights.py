"""The inlier weights against SciPy's distributions."""

import numpy as np
import pytest
from scipy.stats import norm, truncnorm

from gpunoise.backend.arrays import to_host
from gpunoise.ops.inlier_weights import TAIL_STEP, BandParameters, band_table, inlier_weights


def plain_weights(y, fit, variance, p, previous, shift):
    if previous is not None:
        left_out = 1 / (1 / variance - previous[0])
        fit, variance = left_out * (fit / variance - previous[1]), left_out
    t, mean = np.maximum(fit - p.dark, 0) * p.inverse_spread, fit + (0 if shift is None else shift)
    along = t + TAIL_STEP * np.maximum(y - mean, 0) * p.inverse_spread
    noise, in_tail = (p.constant + p.linear * at + p.quadratic * at**2 for at in (t, along))
    deviation = np.sqrt(noise + variance)
    z, low, high = (y - mean) / deviation, y == p.clip_low, y == p.clip_high
    tail = np.where(low, -np.inf, np.nan_to_num(z)), np.where(high, np.inf, np.nan_to_num(z) + ~low)
    tail_mean, tail_variance = truncnorm.stats(*tail)
    cut = (p.cut_low - mean) / deviation, (p.cut_high - mean) / deviation
    cut_mean, cut_variance = truncnorm.stats(*cut)

    density = norm.pdf((y - mean) / np.sqrt(in_tail + variance)) / deviation
    likelihood = np.select([low, high], [norm.cdf(z), norm.sf(z)], density)
    likelihood /= norm.cdf(cut[1]) - norm.cdf(cut[0])
    odds = np.where((y >= p.box_low) & (y <= p.box_high), p.odds_in_box, p.odds_outside)
    inlier = np.nan_to_num(likelihood / (likelihood + np.where(low | high, p.odds_at_clip, odds)))
    z, hidden = np.where(low | high, tail_mean, np.nan_to_num(z)), (low | high) * tail_variance
    residual, square = z - cut_mean, z**2 + hidden - (cut_variance + cut_mean**2 - 1)
    information = np.clip(cut_variance - hidden, 0.05, 1)

    weight, pull = inlier * information * p.clarity / noise, inlier * residual * deviation
    terms = [~np.isnan(y), inlier, (low | high) * (1 - inlier), inlier * information]
    terms += [inlier * (1 - inlier) * residual**2]
    terms += [inlier / deviation**4 * t**power for power in range(5)]
    terms += [terms[5 + power] * (square * deviation**2 - variance) for power in range(3)]
    return weight, weight * fit + pull / noise, fit + p.gain * pull, np.sum(terms, axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["open", "clipped", "truncated"])
@pytest.mark.parametrize(
    ("shape", "extras"), [((130, 7), True), ((9, 131), False), ((300, 1), True)]
)
def test_against_the_definition(xp, rng, dtype, kind, shape, extras):
    def per_band(low, high):
        return rng.uniform(low, high, shape[1])

    limits = np.tile([[-np.inf], [np.inf]], (2, shape[1]))
    if kind != "open":
        limits[0], limits[1 if kind == "clipped" else 3] = -1.5, 2
    box = per_band(-3, -1), per_band(1, 3), per_band(0.01, 0.2), per_band(0, 1e-4), per_band(0, 0.1)
    curve = per_band(-2, 0), per_band(0.3, 1), per_band(0.5, 1), per_band(0, 0.3), per_band(0, 0.2)
    parameters = BandParameters(*limits, *box, *curve, *(per_band(0.5, 1) for _ in range(2)))
    fit, variance = rng.normal(size=shape), rng.uniform(0.01, 0.3, shape)
    data = np.clip(fit + rng.standard_t(3, shape), limits[0], np.minimum(limits[1], limits[3]))
    data[rng.random(shape) < 0.1] = np.nan
    previous = (rng.random(shape), rng.normal(size=shape)) if extras else None
    shift = 0.3 * rng.normal(size=shape[1]) if extras else None

    got = inlier_weights(
        *(xp.asarray(part.astype(dtype)) for part in (data, fit, variance)),
        band_table(xp, np.dtype(dtype), parameters),
        previous and tuple(map(xp.asarray, previous)),
        xp.asarray(shift) if extras else None,
    )
    tolerance = 3e-4 if dtype == np.float32 else 1e-8
    expected = plain_weights(data, fit, variance, parameters, previous, shift)
    for ours, plain in zip(got, expected, strict=True):
        np.testing.assert_allclose(to_host(ours), plain, rtol=tolerance, atol=tolerance)
