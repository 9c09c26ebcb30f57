"""The default denoiser on grey and colour pictures, and on cubes of few bands."""

import numpy as np
import pytest
from skimage import data
from skimage.restoration import denoise_nl_means

import gpunoise as gn
from tests.scenes import fields, psnr


@pytest.fixture(params=["grey", "colour"])
def photograph(request):
    if request.param == "grey":
        return data.camera()[60:220, 180:340, None] / 255
    return data.astronaut()[20:148, 150:278] / 255


@pytest.mark.parametrize("sigma", [0.05, 0.2])
def test_blind_beats_non_local_means_that_knows_sigma(photograph, rng, sigma):
    noisy = photograph + sigma * rng.normal(size=photograph.shape)
    axis = 2 if noisy.shape[2] > 1 else None
    rival = denoise_nl_means(noisy.squeeze(), 5, 10, 0.6 * sigma, sigma=sigma, channel_axis=axis)
    assert psnr(photograph, gn.denoise(noisy)) > psnr(photograph, rival.reshape(noisy.shape)) + 1
    assert gn.fit_noise(noisy).findings() == []


@pytest.mark.parametrize(
    ("fault", "finding", "loss"),
    [
        ("salt", "stuck|outliers", 2.5),
        ("random", "outliers", 2.5),
        ("stripes", "stripes along columns", 1),
        ("dead", "dead lines", 1),
        ("clipped", "clipping", 1),
    ],
)
def test_faults_are_found_and_cost_little(photograph, rng, fault, finding, loss):
    shape = photograph.shape
    noisy, chance = photograph + 0.06 * rng.normal(size=shape), rng.random(shape)
    offsets = (chance[0] < 0.15) * rng.choice([-1, 1], shape[1:]) * (0.15 + chance[1] / 10)
    spoilt = {
        "salt": np.where(chance < 0.1, chance < 0.05, noisy),
        "random": np.where(chance < 0.05, 20 * chance, noisy),
        "stripes": noisy + offsets,
        "dead": np.where(chance[0] < 0.03, 0, noisy),
        "clipped": noisy.clip(0, 1),
    }[fault]
    assert any(word in repr(gn.fit_noise(spoilt)) for word in finding.split("|"))
    assert psnr(photograph, gn.denoise(spoilt)) > psnr(photograph, gn.denoise(noisy)) - loss


def test_speckle_is_followed(photograph, rng):
    noisy = photograph * (1 + 0.2 * rng.normal(size=photograph.shape))
    assert gn.fit_noise(noisy).depends_on_signal
    constant = gn.denoise(noisy, sigma=np.std(noisy - photograph))
    assert psnr(photograph, gn.denoise(noisy)) > psnr(photograph, constant) + 0.5


def test_a_clean_photograph_hardly_changes(photograph):
    assert psnr(photograph, gn.denoise(photograph)) > 43


def test_a_star_and_a_fence_stay(rng):
    clean = fields(rng, (96, 96, 1))[:, :, 0]
    clean[:, ::8] += 0.3
    clean[40, 43] += 0.45
    denoised = gn.denoise(clean + 0.03 * rng.normal(size=clean.shape))
    assert psnr(clean, denoised) > 35
    assert abs(denoised[40, 43] - clean[40, 43]) < 0.09


def test_grey_saved_as_colour_is_denoised_as_grey(rng):
    clean = data.camera()[60:188, 180:308] / 255
    noisy = clean + 0.06 * rng.normal(size=clean.shape)
    denoised = gn.denoise(np.dstack([noisy] * 3))
    assert psnr(clean[:, :, None], denoised) > psnr(clean, gn.denoise(noisy)) - 1


@pytest.mark.parametrize("fault", ["none", "impulses", "speckle"])
def test_backends_agree(xp, rng, fault):
    clean = fields(rng, (64, 64, 2))
    noisy = clean + 0.05 * rng.normal(size=clean.shape) * (3 * clean if fault == "speckle" else 1)
    chance = rng.random(clean.shape)
    noisy = np.where(chance < 0.05 * (fault == "impulses"), 20 * chance, noisy)
    ours, expected = (gn.denoise(each, effort="low") for each in (xp.asarray(noisy), noisy))
    assert abs(psnr(clean, ours) - psnr(clean, expected)) < 0.05
