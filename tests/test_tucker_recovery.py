"""What is planted comes back, and the bound behaves."""

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from gpunoise.methods.tucker import method as tucker
from tests.scenes import landscape, noisy_landscape, planted_tucker, psnr


@pytest.mark.parametrize("start", [None, (12, 12, 10), (5, 6, 4)])
def test_a_planted_rank_is_recovered(xp, rng, start):
    clean = planted_tucker(rng)
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    fit = gn.bgmm_tucker(xp.asarray(noisy), ranks=start)
    assert fit.ranks == (5, 6, 4)
    assert fit.converged
    # The spectral mode alone could gain only 10 log₁₀(24 / 4) = 7.8 dB.
    assert psnr(clean, fit.denoised) > psnr(clean, noisy) + 13


@pytest.mark.parametrize("seed", range(8))
def test_other_planted_ranks_with_an_offset_in_each_factor(seed):
    rng = np.random.default_rng(seed)
    ranks = tuple(rng.integers(3, 8, 3).tolist())
    factors = [0.3 + rng.normal(size=pair) for pair in zip((50, 44, 30), ranks, strict=True)]
    clean = np.einsum("abc,ia,jb,kc->ijk", rng.normal(size=ranks), *factors, optimize=True)
    assert gn.bgmm_tucker(clean + 0.1 * clean.std() * rng.normal(size=clean.shape)).ranks == ranks


def test_spare_columns_are_pruned(rng):
    clean = planted_tucker(rng)
    fit = gn.bgmm_tucker(clean + 0.05 * rng.normal(size=clean.shape), ranks=(12, 12, 10))
    assert fit.columns[0] == 13 + 13 + 10
    assert 5 + 6 + 4 <= fit.columns[-1] <= 6 + 7 + 4


@pytest.mark.parametrize("components", [None, 2])
def test_a_planted_mixture_is_recovered(xp, rng, components):
    clean = planted_tucker(rng, (60, 50, 40))
    wide_share = np.linspace(0.1, 0.4, 40)
    noise = np.where(rng.random(clean.shape) < wide_share, 0.2, 0.02) * rng.normal(size=clean.shape)
    fit = gn.bgmm_tucker(xp.asarray(clean + noise), components=components)
    assert fit.noise.weights.shape == (40, 2)
    np.testing.assert_allclose(fit.noise.weights[:, 1], wide_share, atol=0.04)
    np.testing.assert_allclose(fit.noise.deviations, np.tile([0.02, 0.2], (40, 1)), rtol=0.15)
    np.testing.assert_allclose(np.median(fit.noise.deviations, axis=0), [0.02, 0.2], rtol=0.05)
    assert fit.ranks == (5, 6, 4)


def test_a_level_for_each_band_is_recovered(xp, rng):
    clean, levels = landscape(rng, (60, 60, 48)), rng.uniform(0.02, 0.1, 48)
    fit = gn.bgmm_tucker(xp.asarray(clean + levels * rng.normal(size=clean.shape)))
    np.testing.assert_allclose(fit.noise.sigma, levels, rtol=0.08)


@pytest.mark.parametrize("tile", [None, 9])
@pytest.mark.parametrize(("weights", "coupling"), [((0.1, 0.1, 0.8), 0.5), ((0.4, 0.3, 0.3), 8)])
def test_the_elbo_never_falls_between_prunings(xp, rng, tile, weights, coupling):
    clean = planted_tucker(rng, (18, 17, 16), (3, 4, 3))
    noisy = clean + 0.03 * rng.standard_t(3, clean.shape)
    noisy[rng.random(noisy.shape) < 0.05] = np.nan
    fit = gn.nmog_tucker(
        xp.asarray(noisy),
        ranks=(5, 5, 5),
        components=3,
        mode_weights=weights,
        coupling=coupling,
        tile=tile,
        max_iterations=25,
        tolerance=0,
        precision="float64",
    )
    gains = np.diff(fit.elbo)[np.diff(fit.columns) == 0]
    assert len(gains) >= 12
    assert (gains > 0).all()


def test_the_tucker_form_is_tensorly_s_and_close(xp, rng):
    tensorly = pytest.importorskip("tensorly")
    clean = planted_tucker(rng)
    clean[:, :, 3] = 0
    noisy = np.moveaxis(clean + 0.02 * rng.normal(size=clean.shape) * (clean != 0), 2, 0)
    fit = gn.bgmm_tucker(xp.asarray(noisy), channel_axis=0)
    assert fit.tucker.rank == (4, 5, 6)
    factors = [to_host(factor) for factor in fit.tucker.factors]
    for factor in factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-9)
    rebuilt = tensorly.tucker_to_tensor((to_host(fit.tucker.core), factors))
    denoised = to_host(fit.denoised)
    error = np.linalg.norm(rebuilt - denoised) / np.linalg.norm(denoised)
    assert fit.tucker_error == pytest.approx(error, rel=1e-6)
    assert error < 0.03


def test_streamed_tiles_are_as_clean_as_learnt_ones(xp, rng, monkeypatch):
    clean, noisy = noisy_landscape(rng, (90, 85, 20))
    whole = gn.denoise(xp.asarray(noisy), "bgmm-tucker")
    monkeypatch.setattr(tucker, "LEARNING_ELEMENTS", noisy.size // 3)
    stages = set()
    streamed = gn.denoise(
        xp.asarray(noisy), "bgmm-tucker", progress=lambda stage, *_: stages.add(stage)
    )
    assert "Denoising" in stages
    assert psnr(clean, streamed) == pytest.approx(psnr(clean, whole), abs=0.15)
