"""The kernels that score, check and blend residuals, against plain float64 definitions."""

import numpy as np
import pytest

from gpunoise.backend.arrays import to_host
from gpunoise.engine.inpainting import halved
from gpunoise.ops import standard_values
from gpunoise.ops.band_sums import lay_out
from gpunoise.ops.blend import blend
from gpunoise.ops.inlier_weights import TAIL_STEP
from gpunoise.ops.residual_scores import (
    FAR_OUT,
    OUTLYING,
    UNKNOWN,
    Scored,
    ScoreParameters,
    largest_misfits,
    score_residuals,
)
from gpunoise.ops.scene_evidence import SURE, pixel_gains, scene_in_areas

pytestmark = pytest.mark.parametrize("bands", [1, 3, 16, 45])
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def check(found, expected, dtype=np.float32):
    tolerance = 2e-4 if dtype == np.float32 else 1e-10
    np.testing.assert_allclose(to_host(found), expected, rtol=tolerance, atol=tolerance)


def sent(xp, dtype, *arrays):
    return [xp.asarray(array.astype(dtype)) for array in arrays]


@both_types
def test_standard_units_and_back(xp, rng, bands, dtype):
    values, (offset, scale) = rng.normal(size=(7, 5, bands)), 0.5 + rng.random((2, bands))
    values[0, :3, -1] = np.inf, -np.inf, np.nan
    table = lay_out(xp, np.stack([offset, scale, -offset, scale]).astype(dtype))
    standard = standard_values.standardise(*sent(xp, dtype, values), table)
    values[~np.isfinite(values)] = np.nan
    check(standard, (values - offset) / scale, dtype)
    check(standard_values.restore(standard, table), values.clip(-offset, scale), dtype)


@both_types
@pytest.mark.parametrize("is_skewed", [False, True])
@pytest.mark.parametrize("is_bounded", [False, True])
def test_scores(xp, rng, bands, dtype, is_skewed, is_bounded):
    given = ScoreParameters(*(0.2 + rng.random((len(ScoreParameters._fields), bands))))
    given = given._replace(lowest=-given.lowest, high_rate=-given.high_rate, limit=2 + given.limit)
    values, centred = 3 * rng.normal(size=(9, 11, bands)), rng.normal(size=(9, 11, bands))
    values[rng.random(values.shape) < 0.1] = np.nan
    table = lay_out(xp, np.stack(given).astype(dtype))
    found = score_residuals(*sent(xp, dtype, values, centred), table, is_skewed, is_bounded)

    signal, pull = centred + given.mean, 0
    if is_bounded:
        for bound, reach, rate in (given[7:10], given[10:13]):
            pull += (rate * np.maximum(reach - np.abs(signal - bound), 0)) ** 3
        signal = signal.clip(given.lowest, given.highest)
    residuals, light = values - signal, np.maximum(signal - given.dark, 0) * is_skewed
    deviations = np.sqrt(given.constant + given.linear * light + given.quadratic * light**2)
    slope = given.linear + 2 * given.quadratic * light
    scores = np.nan_to_num(residuals / deviations - pull)
    further = np.maximum(signal + TAIL_STEP * residuals.clip(0) - given.dark, 0)
    tail = (deviations**2 + (further - light) * slope) * is_skewed
    outlying = (np.abs(scores) > given.limit) & (residuals**2 >= given.limit**2 * tail)
    states = OUTLYING * outlying + UNKNOWN * np.isnan(values)
    assert len(np.unique(states)) == 3
    np.testing.assert_array_equal(to_host(found.states), states)
    check(found.signal, signal, dtype)
    check(found.residuals, np.where(states, 0, residuals), dtype)
    check(found.deviations, np.where(states, 0, deviations), dtype)
    check(found.scores, np.where(outlying, np.sign(scores) * given.limit, scores), dtype)
    if is_skewed:
        check(found.skewness, slope / deviations, dtype)


@both_types
def test_largest_misfits(xp, rng, bands, dtype):
    (values, fit), (mean, weights) = rng.normal(size=(2, 20, bands)), rng.random((2, bands))
    values[3, 0] = values[7, -1] = np.nan
    found = largest_misfits(*sent(xp, dtype, values, fit, mean, weights))
    check(found, (np.abs(values - fit - mean) * weights).max(axis=1), dtype)


@both_types
@pytest.mark.parametrize("core", [np.s_[0:9, 0:11], np.s_[2:8, 4:7], np.s_[8:9, 10:11]])
def test_blend(xp, rng, bands, dtype, core):
    inputs = 3 * rng.normal(size=(4, 9, 11, bands))
    inputs[2] = inputs[2].clip(0)
    signal, residuals, deviations, scores = inputs[:, *core]
    gains, (kept, reach) = rng.random((2, *signal.shape[:2])), rng.random((2, bands))
    table = lay_out(xp, np.stack([kept, -4 * reach, 3 * reach]).astype(dtype))
    scored = Scored(*sent(xp, dtype, *inputs), None, None)
    found = blend(scored, core, *sent(xp, dtype, gains), table)

    gain, left = np.maximum(gains.max(axis=0)[:, :, None], kept), 1 - gains[0, :, :, None]
    result = (signal + gain * residuals).clip(-4 * reach, 3 * reach)
    check(found.result, result, dtype)
    squares = np.minimum(scores**2, FAR_OUT**2)
    check(found.cells, [halved(scores * left), halved(squares * left**2)], dtype)
    removed = (signal + scores * deviations - result) * (deviations > 0)
    check(found.sums, np.sum([removed, deviations, deviations**2], axis=(1, 2)), dtype)


def energy_gain(energy, limit, skewness, boost, spread=False):
    limit = 1 + (limit - 1) * np.sqrt(1 + 0.75 * skewness**2)
    sure = (4 * energy / limit - 4).clip(0, 1)
    if spread:
        padded = np.pad(sure, ((0, 0), (1, 1)))
        sure = np.max([padded[:, :-2], sure, padded[:, 2:]], axis=0)
    return sure * np.minimum(boost * (1 - 1 / np.maximum(energy, 1)), 1)


def chance(rng, bands):
    """Weights, a pixel's limit, three deviations of means and two limits of energies."""
    rows = rng.dirichlet(np.ones(bands)), np.full(bands, 1.5), *rng.uniform(0.2, 0.4, (3, bands))
    return np.vstack([*rows, rng.uniform(1.4, 3, (2, bands))])


@pytest.mark.parametrize("is_skewed", [False, True])
def test_pixel_gains(xp, rng, bands, is_skewed):
    scores = rng.normal(size=(60, bands)) * np.linspace(0, 3, 60)[:, None]
    skewness, table = rng.random(scores.shape) * is_skewed, chance(rng, bands)
    arrays = sent(xp, np.float32, scores, skewness)
    found = pixel_gains(
        arrays[0], arrays[1] if is_skewed else None, lay_out(xp, table.astype(np.float32))
    )
    expected = energy_gain(
        np.minimum(scores**2, FAR_OUT**2) @ table[0], 1.5, skewness @ table[0], 2
    )
    assert (expected.min(), expected.max()) == (0, 1)
    check(found, expected)


@pytest.mark.parametrize("is_skewed", [False, True])
def test_scene_in_areas(xp, rng, bands, is_skewed):
    strength = np.linspace(0, 1.5, 60)[:, None]
    means, energies = rng.normal(size=(3, 60, bands)) * strength, rng.random((2, 60, bands)) * 3
    skewness, table = rng.random((60, bands)) * is_skewed, chance(rng, bands)
    *sums, skews = sent(xp, np.float32, *4 * means, *4 * energies * strength, 4 * skewness)
    scene = scene_in_areas(
        sums, skews if is_skewed else None, lay_out(xp, table.astype(np.float32))
    )

    pairs = zip(energies * strength, table[5:], strict=True)
    gain = np.max([energy_gain(*pair, skewness, 1.2, True) for pair in pairs], axis=0)
    found = 0
    for size in (2, 1, 0):
        rest, deviation = means[size] - found, table[2 + size]
        sure = SURE + (SURE**2 - 1) / 5 * skewness * deviation * (rest > 0)
        share = (2 * np.abs(rest) / deviation / sure - 2).clip(0, 1)
        if bands > 1 and size:
            energy = np.minimum((rest / deviation) ** 2, FAR_OUT**2) @ table[0]
            share = np.maximum(share, energy_gain(energy, 1.5, 0, 2)[:, None] / 2)
        found = found + rest * share
    assert found.any()
    assert gain.any()
    check(scene, [found, gain])
