"""The fitted noise model: what it finds, its JSON form, and its use on another scene."""

import json
from dataclasses import fields as fields_of
from pathlib import Path

import numpy as np
import pytest

import gpunoise as gn
from tests.scenes import fields, psnr

SHAPE = 72, 64, 40
VERSION_1 = Path(__file__).with_name("data") / "noise-model-v1.json"
VERSION_2 = VERSION_1.with_name("noise-model-v2.json")


@pytest.fixture
def clean(rng):
    return fields(rng, SHAPE)


def test_levels_and_subspace(xp, clean, rng):
    sigma = rng.uniform(20, 100, 40)
    noisy = np.insert(1000 * clean + 500 + sigma * rng.normal(size=SHAPE), 3, 0, axis=2)
    model = gn.fit_noise(xp.asarray(noisy))
    np.testing.assert_allclose(model.sigma, np.insert(sigma, 3, 0), rtol=0.06)
    assert 3 <= model.subspace_size <= 6
    assert model.findings() == []


def test_the_variance_curve(clean, rng):
    signal = 1000 * clean + 100

    def variance(x):
        return 100 + 2 * x + 0.002 * x**2

    model = gn.fit_noise(signal + np.sqrt(variance(signal)) * rng.normal(size=SHAPE))
    for x in (300, 600, 900):
        powers = (x - model.signal_mean[:, None]) ** np.arange(3)
        found = (model.variance_curve * powers).sum(axis=1)
        assert np.median(found) == pytest.approx(variance(x), rel=0.06)
    np.testing.assert_allclose(model.sigma**2, variance(signal).mean(axis=(0, 1)), rtol=0.15)


def test_stripes_dead_lines_and_clipping(clean, rng):
    noisy, offsets = clean + 0.1 * rng.normal(size=SHAPE), rng.choice([-0.2, 0, 0, 0, 0.2], 64)
    noisy[:, :, 5] += offsets
    noisy[30, :, 7] = 0.5
    noisy[:, :, 9] = noisy[:, :, 9].clip(0.2, None)
    model = gn.fit_noise(noisy)
    assert np.argwhere(model.stripes).tolist() == [[5, 1]]
    assert model.stripes[5, 1] == pytest.approx(np.sqrt(np.mean(offsets**2)), rel=0.15)
    assert np.flatnonzero(model.stuck_share).tolist() == [7]
    assert np.argwhere(np.isfinite(model.clipped_at)).tolist() == [[9, 0]]
    assert model.clipped_at[9, 0] == 0.2


@pytest.mark.parametrize(
    ("case", "between_bands", "between_pixels"), [("correlated", 0.5, 0), ("resampled", 0, 0.25)]
)
def test_noise_that_is_not_white(clean, case, between_bands, between_pixels):
    clean, noisy = gn.simulate.noise_case(clean, case, seed=0, interpolation="bilinear")
    model, sigma = gn.fit_noise(noisy), np.nanstd(noisy - clean, axis=(0, 1))
    np.testing.assert_allclose(model.sigma, sigma, rtol=0.1)
    np.testing.assert_allclose(gn.estimate_sigma(noisy), sigma, rtol=0.1)
    np.testing.assert_allclose(model.band_correlation[1:, 0], between_bands, atol=0.06)
    np.testing.assert_allclose(model.pixel_correlation[:, 0], between_pixels, atol=0.06)


@pytest.mark.parametrize("bands", [3, 40])
@pytest.mark.parametrize("case", ["non-iid", "speckle", "clipped"])
def test_a_saved_model_serves_another_scene(rng, tmp_path, case, bands):
    first, second = (fields(rng, (72, 64, bands)) for _ in range(2))
    fitted = gn.fit_noise(gn.simulate.noise_case(first, case, seed=0).noisy)
    fitted.save(tmp_path / "sensor.json")
    loaded = gn.NoiseModel.load(tmp_path / "sensor.json")
    for field in fields_of(fitted):
        np.testing.assert_array_equal(getattr(loaded, field.name), getattr(fitted, field.name))
    clean, noisy = gn.simulate.noise_case(second, case, seed=0)
    assert psnr(clean, gn.denoise(noisy, noise=loaded)) > psnr(clean, gn.denoise(noisy)) - 0.5
    assert [path.name for path in tmp_path.iterdir()] == ["sensor.json"]


@pytest.mark.parametrize("bands", [1, 40])
def test_what_is_given_sets_how_much_is_removed(rng, bands):
    clean = fields(rng, (64, 64, bands))
    noise = rng.normal(size=clean.shape)
    noisy = clean + 0.05 * noise
    assert psnr(clean, gn.denoise(noisy, sigma=0.05)) > psnr(clean, gn.denoise(noisy)) - 0.2
    assert psnr(noisy, gn.denoise(noisy, sigma=0)) > 60
    assert psnr(noisy, gn.denoise(noisy, noise=gn.fit_noise(clean + 0.005 * noise))) > 40


def test_a_given_sigma_serves_a_picture_too_small_to_judge(rng):
    noisy = 0.5 + 0.1 * rng.normal(size=(14, 14))
    assert gn.denoise(noisy).std() > 0.09
    assert gn.denoise(noisy, sigma=0.1).std() < 0.05


def test_version_1_opens_whole():
    added = {"version": 2, "dark_level": [None, None], "grain": [[1, 0, 0, 0, 0, 0, 0]]}
    saved_again = json.loads(gn.NoiseModel.load(VERSION_1).to_json())
    assert saved_again == json.loads(VERSION_1.read_bytes()) | added


def test_version_2_opens_whole_and_is_what_is_written():
    model = gn.NoiseModel.load(VERSION_2)
    assert model.to_json() == VERSION_2.read_text(encoding="utf-8")
    np.testing.assert_array_equal(model.dark_level, [64, np.nan, 12.5])
    assert model.grain.shape == (3, 7)
    assert model.band_correlation.shape == (3, 5)
    assert "shared between pixels" in model.findings()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_saved_again_by_an_editor(tmp_path, encoding):
    path = tmp_path / "sensor.json"
    path.write_text(VERSION_1.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert gn.NoiseModel.load(path).to_json() == gn.NoiseModel.load(VERSION_1).to_json()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "other"}, "not a noise model"),
        ({"version": 3}, "Upgrade gpunoise"),
        ({"sigma": [1, -1, 1]}, "sigma must be finite"),
        ({"sigma": [1, None, 1]}, "sigma must be finite"),
        ({"sigma": ["a", "b", "c"]}, "array of numbers"),
        ({"stripes": [0, 0]}, "stripes has shape"),
        ({"clipped_at": [[3, 1], [0, 1], [0, 1]]}, "lower limit"),
        ({"subspace_size": "many"}, "integer"),
        ({"dark_level": [0, 0]}, "dark_level has shape"),
        ({"grain": [[1, 0, 0]]}, "grain has shape"),
        ({"grain": [[2, -1, 0, 0, 0, 0, 0]]}, "grain must be finite"),
        ({"band_correlation": [[0, 0]] * 3}, "band_correlation has shape"),
    ],
)
def test_bad_files(changes, message):
    with pytest.raises(ValueError, match=message):
        gn.NoiseModel.from_json(json.dumps(json.loads(VERSION_2.read_bytes()) | changes))


def test_broken_files_and_the_wrong_scene(clean):
    with pytest.raises(ValueError, match="not valid JSON"):
        gn.NoiseModel.from_json(VERSION_1.read_bytes()[:90])
    with pytest.raises(ValueError, match="lacks sigma"):
        gn.NoiseModel.from_json('{"format": "gpunoise noise model", "version": 1}')
    with pytest.raises(ValueError, match="lacks dark_level, grain"):
        gn.NoiseModel.from_json(json.dumps(json.loads(VERSION_1.read_bytes()) | {"version": 2}))
    with pytest.raises(ValueError, match="has 2 bands, and the data has 40"):
        gn.denoise(clean, noise=gn.NoiseModel.load(VERSION_1))
    with pytest.raises(TypeError, match="not both"):
        gn.denoise(clean, noise=gn.NoiseModel.load(VERSION_1), sigma=1)
