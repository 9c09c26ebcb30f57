"""The named methods keep the light of counts and speckle, and leave saturation alone."""

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from gpunoise.methods.safeguards import Safeguards
from tests.harm import make_scene
from tests.scenes import landscape, noisy_landscape, psnr
from tests.streaming import force_tiles, in_tiles

each_method = pytest.mark.parametrize("method", ["bgmm-tucker", "nmog-tucker", "bm3d", "epll-gmm"])


def skewed(rng, noise, scene="textured", shape=(48, 48, 10)):
    """A clean cube, and one with so many "photons" an element or speckle of so many "looks"."""
    (amount, kind), clean = noise, make_scene(rng, scene, shape)
    if kind == "looks":
        return clean, np.float32(clean * rng.gamma(amount, 1 / amount, shape))
    clean *= amount / clean.mean()
    return clean, np.float32(rng.poisson(clean))


def assert_keeps_light_and_denoises(clean, noisy, result):
    result = to_host(result)
    chance = (noisy - clean).std(axis=(0, 1)) / np.sqrt(noisy[:, :, 0].size)
    assert (np.abs((result - noisy).mean(axis=(0, 1))) < 3.5 * chance).all()
    assert result.mean() == pytest.approx(noisy.mean(), rel=0.025)
    assert psnr(clean, result) > psnr(clean, noisy) + 1


@each_method
@pytest.mark.parametrize("noise", [(0.3, "photons"), (1, "photons"), (1, "looks"), (4, "looks")])
@pytest.mark.parametrize("scene", ["smooth", "points"])
def test_counts_and_speckle_keep_their_mean(rng, method, noise, scene):
    clean, noisy = skewed(rng, noise, scene)
    assert_keeps_light_and_denoises(clean, noisy, gn.denoise(noisy, method))


@pytest.mark.parametrize(("method", "bands"), [("bgmm-tucker", 24), ("bm3d", 2)])
def test_counts_keep_their_mean_on_each_backend(xp, rng, method, bands):
    clean, noisy = skewed(rng, (0.5, "photons"), shape=(48, 48, bands))
    assert_keeps_light_and_denoises(clean, noisy, gn.denoise(xp.asarray(noisy), method))


@pytest.mark.parametrize(("method", "bands"), [("bgmm-tucker", 10), ("bm3d", 2)])
def test_counts_keep_their_mean_in_tiles(rng, monkeypatch, method, bands):
    clean, noisy = skewed(rng, (0.3, "photons"), shape=(130, 100, bands))
    force_tiles(monkeypatch)
    assert_keeps_light_and_denoises(clean, noisy, in_tiles(noisy, method)[0])


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_bright_impulses_are_not_taken_for_speckle(rng, share):
    clean = make_scene(rng, "points", (48, 48, 32))
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    noisy = np.where(rng.random(clean.shape) < share, rng.uniform(0, 2, clean.shape), noisy)
    bias = gn.denoise(noisy, "bgmm-tucker").mean() - clean.mean()
    assert abs(bias) < 0.2 * (noisy.mean() - clean.mean())


def under_a_cloud(rng, radius, side):
    """Clean and noisy cubes that are cut off at 0 and 1, and the cloud in which both saturate."""
    clean = 0.2 + 0.5 * make_scene(rng, "smooth", (60, 40, 4))
    cloud = np.hypot(*(np.indices(clean.shape[:2]) - np.array([24, 20])[:, None, None])) < radius
    clean[cloud] += side
    noisy = np.float32(clean + 0.03 * rng.normal(size=clean.shape)).clip(0, 1)
    return clean.clip(0, 1), noisy, cloud


@each_method
@pytest.mark.parametrize(("radius", "side"), [(2.9, 1), (12.5, 1), (12.5, -1)])
def test_saturated_regions_stay_saturated(rng, method, radius, side):
    clean, noisy, cloud = under_a_cloud(rng, radius, side)
    result = gn.denoise(noisy, method)
    np.testing.assert_array_equal(result[cloud], noisy[cloud])
    assert psnr(clean[~cloud], result[~cloud]) > psnr(clean[~cloud], noisy[~cloud]) + 3


@pytest.mark.parametrize("method", ["nmog-tucker", "bm3d"])
def test_saturation_is_kept_across_tiles_on_each_backend(xp, rng, monkeypatch, method):
    _, noisy, cloud = under_a_cloud(rng, 12.5, 1)
    noisy, cloud = np.tile(noisy[:, :, :2], (2, 3, 1)), np.tile(cloud, (2, 3))
    assert (to_host(gn.denoise(xp.asarray(noisy[:40, :40]), method))[cloud[:40, :40]] == 1).all()
    force_tiles(monkeypatch)
    assert (in_tiles(noisy, method)[0][cloud] == 1).all()


@each_method
def test_gaussian_noise_gives_the_method_s_own_result(rng, monkeypatch, method):
    noisy = noisy_landscape(rng, (40, 36, 10))[1]
    guarded = gn.denoise(noisy, method)
    monkeypatch.setattr(Safeguards, "enforce", lambda *anything: None)
    np.testing.assert_array_equal(guarded, gn.denoise(noisy, method))


@pytest.mark.parametrize("case", ["gaussian", "mixed"])
def test_small_tiles_raise_no_false_alarms(rng, monkeypatch, case):
    noisy = gn.simulate.noise_case(np.float32(landscape(rng, (100, 80, 24))), case, seed=1)[1]
    whole = gn.denoise(noisy, "bgmm-tucker")
    force_tiles(monkeypatch)
    np.testing.assert_allclose(in_tiles(noisy, "bgmm-tucker")[0], whole, atol=1e-4)


@pytest.mark.parametrize("method", ["bm3d", "epll-gmm"])
@pytest.mark.parametrize("bands", [1, 3, 20])
def test_blind_filters_take_the_default_noise_estimate(rng, method, bands):
    noisy = noisy_landscape(rng, (32, 32, bands))[1]
    told = gn.denoise(noisy, method, sigma=gn.estimate_sigma(noisy))
    np.testing.assert_allclose(gn.denoise(noisy, method), told, atol=1e-5)
