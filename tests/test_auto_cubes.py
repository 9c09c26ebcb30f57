"""The default denoiser on cubes of many bands: each kind of noise, and what it must leave alone."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, gaussian_filter1d

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from gpunoise.engine import excerpts
from gpunoise.methods.auto import EFFORTS, subspace
from gpunoise.noise import factors
from tests.scenes import fields, landscape, planted_tucker, psnr

SHAPE = ROWS, COLS, BANDS = 64, 56, 48


@pytest.fixture
def clean(rng):
    return fields(rng, SHAPE)


def stripes(rng, shape, share=0.1):
    striped = (rng.random(shape) < share) * (rng.random(BANDS) < 0.4)
    return striped * rng.uniform(-0.25, 0.25, shape)


@pytest.mark.parametrize("case", gn.simulate.CASES)
def test_every_case_beats_the_tucker_model(clean, case):
    clean, noisy = gn.simulate.noise_case(clean, case, seed=1)
    assert psnr(clean, gn.denoise(noisy)) > psnr(clean, gn.denoise(noisy, "bgmm-tucker")) + 1


@pytest.mark.parametrize("case", ["mixed", "speckle", "clipped", "correlated", "resampled"])
def test_backends_agree(xp, rng, case):
    clean, noisy = gn.simulate.noise_case(fields(rng, (36, 32, 32)), case, seed=1)
    assert abs(psnr(clean, gn.denoise(xp.asarray(noisy))) - psnr(clean, gn.denoise(noisy))) < 0.05


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    ("fault", "loss"),
    [("columns", 0.5), ("rows", 0.5), ("dead", 0.5), ("hot", 0.3), ("salt", 1.5), ("random", 2)],
)
def test_faults_cost_little(clean, rng, monkeypatch, fault, loss, sampled):
    if sampled:
        monkeypatch.setattr(excerpts, "GRID_PIXELS", 1500)
    noisy, chance = clean + 0.02 * rng.normal(size=SHAPE), rng.random(SHAPE)
    spoilt = {
        "columns": noisy + stripes(rng, (COLS, BANDS)),
        "rows": noisy + stripes(rng, (ROWS, 1, BANDS)),
        "dead": np.where(stripes(rng, (COLS, BANDS), 0.03) != 0, 0, noisy),
        "hot": np.where(chance < 2e-4, 20, noisy),
        "salt": np.where(chance < 0.2, chance < 0.1, noisy),
        "random": np.where(chance < 0.2, 5 * chance, noisy),
    }[fault]
    assert psnr(clean, gn.denoise(spoilt)) > psnr(clean, gn.denoise(noisy)) - loss


def test_impulses_that_look_like_noise(xp, rng):
    clean = fields(rng, (90, 80, 24))
    noisy, chance = clean + 0.15 * rng.normal(size=clean.shape), rng.random(clean.shape)
    hit = chance < np.resize([0, 0, 0.3, 0, 0, 0.6], 24)
    spoilt = np.where(hit, rng.random(clean.shape), noisy)
    found = gn.fit_noise(xp.asarray(spoilt))
    np.testing.assert_allclose(found.outlier_share, hit.mean(axis=(0, 1)), atol=0.06)
    np.testing.assert_allclose(found.sigma, 0.15, rtol=0.1)


def test_all_kinds_at_once(clean, rng):
    noisy = clean * (1 + 0.1 * rng.normal(size=SHAPE)) + 0.02 * rng.normal(size=SHAPE)
    chance = rng.random(SHAPE)
    spoilt = np.where(chance < 0.05, 20 * chance, noisy + stripes(rng, (COLS, BANDS))).clip(0, 1)
    spoilt[chance > 0.9] = np.nan
    assert psnr(clean, gn.denoise(spoilt)) > psnr(clean, gn.denoise(noisy)) - 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_noise_free_cube_comes_back(rng, dtype):
    for clean in (planted_tucker(rng), rng.random((30, 20, 5)) @ rng.random((5, 8))):
        assert psnr(clean, gn.denoise(clean.astype(dtype))) > 70


@pytest.mark.parametrize("columns", [np.s_[20], np.s_[20:23], np.arange(COLS) % 10 < 5])
def test_straight_features_are_no_stripes(clean, rng, columns):
    clean[:, columns] += 0.15 * np.sin(np.arange(BANDS) / 3)
    noisy = clean + 0.03 * rng.normal(size=SHAPE)
    assert not gn.fit_noise(noisy).stripes.any()
    assert psnr(clean[:, columns], gn.denoise(noisy)[:, columns]) > 40


@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize("smoothness", [0.01, 2])
def test_a_rare_spectrum_survives(rng, side, smoothness):
    clean = fields(rng, (100, 90, 60))
    known = np.linalg.svd(clean.reshape(-1, 60), full_matrices=False)[2][:6]
    spectrum = gaussian_filter1d(rng.normal(size=60), smoothness)
    assert surviving_share(rng, clean, spectrum - spectrum @ known.T @ known, side) > 0.8


@pytest.mark.parametrize("width", [0.2, 1, 3])
def test_a_narrow_absorption_survives(rng, width):
    absorption = -np.exp(-0.5 * ((np.arange(60) - 41) / width) ** 2)
    assert surviving_share(rng, fields(rng, (100, 90, 60)), absorption, 9) > 0.8


def surviving_share(rng, clean, spectrum, side, sigma=0.05):
    planted = np.zeros(clean.shape)
    planted[30 : 30 + side, 50 : 50 + side] = 15 * sigma * spectrum / np.linalg.norm(spectrum)
    noisy = clean + sigma * rng.normal(size=clean.shape)
    return np.sum((gn.denoise(noisy + planted) - clean) * planted) / np.sum(planted**2)


def test_a_dark_corner_near_a_bound_is_not_taken_for_rare(rng):
    clean = 0.3 + 0.4 * fields(rng, (60, 60, 60))
    clean[:25, :25] *= 0.05
    noisy = np.clip(clean + 0.15 * rng.normal(size=clean.shape), 0, 1)
    assert psnr(clean[:25, :25], gn.denoise(noisy)[:25, :25]) > 36


def test_each_band_may_have_its_own_units(clean, rng):
    noisy, gains = clean + 0.05 * rng.normal(size=SHAPE), 10 ** rng.uniform(-6, 4, BANDS)
    scaled = gn.denoise(gains * (noisy + 3)) / gains - 3
    np.testing.assert_allclose(scaled, gn.denoise(noisy), atol=1e-4)


def test_barely_more_pixels_than_bands(rng):
    clean = landscape(rng, (21, 23, 400))
    assert psnr(clean, gn.denoise(clean + 0.05 * rng.normal(size=clean.shape))) > 41


def test_more_spectra_than_one_batch_holds(xp, rng):
    pictures = gaussian_filter(rng.normal(size=(24, 24, 30)), (1.5, 1.5, 0))
    clean = pictures @ rng.normal(size=(30, 90)) / 5
    denoised = gn.denoise(xp.asarray(clean + 0.05 * rng.normal(size=clean.shape)))
    assert psnr(clean, denoised) > 31


def test_unrelated_bands_are_denoised_as_pictures(rng):
    clean = gaussian_filter(rng.normal(size=(48, 48, 20)), (2, 2, 0))
    assert psnr(clean, gn.denoise(clean + 0.03 * rng.normal(size=clean.shape))) > 35


@pytest.mark.parametrize("fill", [False, True])
def test_an_undeclared_border_stays_and_misleads_nothing(xp, rng, fill):
    clean = fields(rng, (40, 36, 20))
    border = np.add.outer(range(40), range(36)) < 25
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    expected = gn.denoise(np.where(border[:, :, None], np.nan, noisy))
    noisy[border] = -np.arange(20.0)
    denoised = to_host(gn.denoise(xp.asarray(noisy), fill=fill))
    np.testing.assert_array_equal(denoised[border], noisy[border])
    assert psnr(expected[~border], denoised[~border]) > 50


@pytest.mark.parametrize("bands", [1, 3, 32])
def test_fill_inpaints(xp, rng, bands):
    clean = fields(rng, (40, 36, bands))
    absent = (rng.random(clean.shape) < 0.2) | (rng.random((40, 36, 1)) < 0.05)
    absent[10:14, 20:24] = True
    noisy = np.where(absent, np.nan, clean + 0.02 * rng.normal(size=clean.shape))
    filled = to_host(gn.denoise(xp.asarray(noisy), fill=True))
    assert np.isfinite(filled).all()
    assert psnr(clean[absent], filled[absent]) > 27


def test_fill_reaches_idle_bands_and_clears_the_mask(clean, rng):
    noisy = np.ma.masked_array(clean + 0.02 * rng.normal(size=SHAPE))
    noisy[:, :, 9] = 7
    noisy[:, :, 20] = noisy[3, 4] = np.ma.masked
    filled = gn.denoise(noisy, fill=True)
    assert not filled.mask.any()
    np.testing.assert_array_equal(filled[:, :, 9], 7)
    np.testing.assert_allclose(filled[:, :, 20], (filled[:, :, 19] + filled[:, :, 21]) / 2)


def test_too_sparse_a_cube_is_not_made_worse(rng):
    clean = landscape(rng, (30, 20, 70))
    noisy = np.where(
        rng.random(clean.shape) < 0.95, np.nan, clean + 0.01 * rng.normal(size=clean.shape)
    )
    np.testing.assert_allclose(gn.denoise(noisy), noisy, atol=1e-5)


def test_more_effort_is_cleaner(rng):
    clean = fields(rng, (96, 96, 24))
    noisy = clean + 0.1 * rng.normal(size=clean.shape)
    draft, low, normal, high = (psnr(clean, gn.denoise(noisy, effort=e)) for e in EFFORTS)
    assert draft < low < normal <= high


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"effort": 3}, ValueError, "low, normal, high"),
        ({"sigma": -1}, ValueError, "at least 0"),
        ({"sigma": [1, 2]}, ValueError, "48 of them"),
        ({"sigma": "high"}, ValueError, "sigma must be"),
        ({"noise": "sensor.json"}, TypeError, "NoiseModel.load"),
        ({"ranks": (3, 3, 3)}, TypeError, "method='bgmm-tucker'"),
        ({"method": "nmog-tucker", "fill": True}, TypeError, "only for 'auto', 'bm3d'"),
    ],
)
def test_bad_options(clean, options, error, message):
    with pytest.raises(error, match=message):
        gn.denoise(clean, **options)


def test_leading_eigenpairs_alone_give_the_same_result(rng, monkeypatch):
    clean = landscape(rng, (24, 24, 800))
    noisy = rng.normal(clean, np.linspace(0.03, 0.1, 800))
    quick = psnr(clean, gn.denoise(noisy))
    for module in (factors, subspace):
        monkeypatch.setattr(module, "LARGE", 800)
    assert quick == pytest.approx(psnr(clean, gn.denoise(noisy)), abs=0.1)


def test_one_pass_on_faint_noise_is_nearly_as_clean_as_two(xp, rng):
    pictures = gaussian_filter(rng.normal(size=(28, 24, 30)), (1.5, 1.5, 0))
    clean = pictures * 0.93 ** np.arange(30) @ gaussian_filter1d(rng.normal(size=(30, 90)), 1)
    noisy, stages = rng.normal(clean, 0.002), set()
    quick = gn.denoise(xp.asarray(noisy), progress=lambda stage, *_: stages.add(stage))
    assert "Filtering" not in stages
    assert psnr(clean, quick) > psnr(clean, gn.denoise(noisy, effort="high")) - 0.3


@pytest.mark.parametrize("bands", [1, 3, 40])
def test_a_draft_compares_no_patches_and_still_denoises(xp, rng, bands):
    clean = fields(rng, (48, 48, bands))
    noisy, stages = rng.normal(clean, 0.08), set()
    draft = gn.denoise(xp.asarray(noisy), effort="draft", progress=lambda s, *_: stages.add(s))
    assert not any(stage.startswith("Filtering") for stage in stages)
    assert psnr(clean, draft) > max(psnr(clean, noisy) + 4, psnr(clean, gn.denoise(noisy)) - 3)


def test_a_filled_pixel_has_a_larger_and_fair_error(rng):
    clean = landscape(rng, (60, 60, 30))
    noisy, gaps = rng.normal(clean, 0.02), np.s_[3::6, 3::6]
    noisy[gaps] = np.nan
    result, std = gn.denoise(noisy, fill=True, return_std=True)
    assert np.median(std[gaps]) > 1.3 * np.median(std)
    assert 0.88 < np.mean(np.abs(result - clean)[gaps] < 2 * std[gaps]) <= 1
