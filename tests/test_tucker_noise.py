"""Blind results under each kind of noise, and what is concluded about bounds."""

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from tests.scenes import landscape, noisy_landscape, psnr

SHAPE = (56, 56, 48)


def simulated(rng, case):
    return gn.simulate.noise_case(landscape(rng, SHAPE).astype(np.float32) ** 2, case, seed=1)


@pytest.mark.parametrize(
    ("case", "gain"), [("gaussian", 8), ("non-iid", 11), ("mixed", 13), ("speckle", 8)]
)
def test_unbounded_cases(xp, rng, case, gain):
    clean, noisy = simulated(rng, case)
    fit = gn.bgmm_tucker(xp.asarray(noisy))
    assert psnr(clean, fit.denoised) > psnr(clean, noisy) + gain
    assert np.isinf(fit.noise.truncated_at).all()
    assert psnr(clean, fit.denoised) > psnr(clean, gn.denoise(noisy, "nmog-tucker")) - 0.1


@pytest.mark.parametrize("case", ["clipped", "truncated"])
@pytest.mark.parametrize("bounds", ["auto", (0, 1)])
def test_bounds_are_found_and_pay(xp, rng, case, bounds):
    clean, noisy = simulated(rng, case)
    fit = gn.bgmm_tucker(xp.asarray(noisy), bounds=bounds)
    found, other = fit.noise.clipped_at, fit.noise.truncated_at
    found, other = (found, other) if case == "clipped" else (other, found)
    assert np.mean(np.abs(found[:, 0]) < 0.01) > 0.9
    assert np.isinf(other).all()
    assert np.median(fit.noise.sigma) == pytest.approx(0.15, rel=0.06)
    assert psnr(clean, fit.denoised) > psnr(clean, gn.denoise(noisy, "nmog-tucker")) + 1
    assert to_host(fit.denoised).min() > -0.05


def test_saturated_counts_are_found_in_their_own_units(rng):
    clean = 5000 * landscape(rng, SHAPE) + 600
    counts = np.rint(clean + 100 * rng.normal(size=SHAPE)).clip(None, 4095).astype(np.uint16)
    fit = gn.bgmm_tucker(counts)
    saturates = (counts == 4095).mean(axis=(0, 1)) > 0.02
    assert saturates.sum() > 20
    assert (fit.noise.clipped_at[saturates, 1] == 4095).all()
    assert np.isinf(fit.noise.clipped_at[:, 0]).all()
    assert fit.denoised.max() == 4095
    assert np.abs(fit.denoised - clean.clip(None, 4095)).mean(axis=(0, 1)).max() < 45
    assert fit.tucker_error < 0.05


@pytest.mark.parametrize("kind", ["uniform", "exponential", "coarse"])
def test_other_sharp_histograms_are_not_bounds(rng, kind):
    clean = landscape(rng, SHAPE) ** 3
    noisy = {
        "uniform": clean + rng.uniform(-0.2, 0.2, SHAPE),
        "exponential": clean * rng.exponential(size=SHAPE),
        "coarse": np.rint(40 * clean + rng.normal(size=SHAPE)),
    }[kind]
    noise = gn.bgmm_tucker(noisy).noise
    assert np.isinf(noise.truncated_at).all()
    assert np.isinf(noise.clipped_at).mean() > 0.95
    assert np.isnan(noise.stuck_at).all()


def test_dead_lines_are_repaired_and_not_taken_for_clipping(xp, rng):
    clean, noisy = noisy_landscape(rng, SHAPE)
    counts = np.rint(2000 + 1000 * noisy).astype(np.uint16)
    counts[:, [5, 30], 7] = 0
    fit = gn.bgmm_tucker(xp.asarray(counts))
    assert fit.noise.stuck_at[7, 0] == 0
    assert np.isinf(fit.noise.clipped_at).all()
    repaired = (to_host(fit.denoised)[:, [5, 30], 7] - 2000) / 1000
    assert psnr(clean[:, [5, 30], 7], repaired) > 30
    assert np.isnan(gn.bgmm_tucker(counts, repair_stuck=False).noise.stuck_at).all()


def test_a_flat_area_in_every_band_is_not_stuck(rng):
    clean, noisy = noisy_landscape(rng, SHAPE)
    clean[:12] = noisy[:12] = 0
    denoised = gn.denoise(noisy, "bgmm-tucker")
    assert np.abs(denoised[:12]).max() < 0.05
    assert psnr(clean[12:], denoised[12:]) > 33


@pytest.mark.parametrize(("share", "size"), [(0.1, 1.0), (0.002, 30.0)])
def test_outliers_of_random_value_cost_little(xp, rng, share, size):
    clean, noisy = noisy_landscape(rng, SHAPE)
    spoilt = np.where(rng.random(SHAPE) < share, rng.uniform(0, size, SHAPE), noisy)
    assert (
        psnr(clean, gn.denoise(xp.asarray(spoilt), "bgmm-tucker"))
        > psnr(clean, gn.denoise(noisy, "bgmm-tucker")) - 1.5
    )


@pytest.mark.parametrize("bands", [1, 3])
def test_few_bands_keep_their_texture_beside_fill_and_saturation(rng, bands):
    clean = 255 * landscape(rng, (150, 150, 3))[:, :, :bands]
    clean[50:100] = clean[50:100].mean()
    noisy = (clean + rng.normal(size=clean.shape)).clip(1, 230)
    noisy[:, :50], clean = 0, clean.clip(1, 230)
    fit = gn.bgmm_tucker(noisy)
    np.testing.assert_allclose(fit.noise.sigma, 1, rtol=0.1)
    assert psnr(clean[:, 50:], fit.denoised[:, 50:]) > psnr(clean[:, 50:], noisy[:, 50:])
