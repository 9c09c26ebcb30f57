"""A model's principal spectra, and the eigen-images of a scene."""

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from tests.files import counts, rich_fields, save_envi
from tests.scenes import fields, noisy_landscape, psnr
from tests.streaming import force_tiles


@pytest.fixture
def scene(rng):
    clean, noisy = noisy_landscape(rng, (60, 36, 24))
    noisy[:, :, 5] = clean[:, :, 5] = 3
    return clean, noisy, gn.fit(noisy, effort="low")


def test_components_and_spectra_make_up_the_scene(scene):
    clean, noisy, model = scene
    components, count = model.components(noisy), len(model.spectra)
    assert 3 <= count <= 6
    assert (components.shape, model.spectra.shape) == ((60, 36, count), (count, 24))
    rebuilt = model.decomposition.mean + components @ model.spectra
    assert not rebuilt[:, :, 5].any()
    rebuilt[:, :, 5] = 3
    assert psnr(clean, rebuilt) > psnr(clean, model.apply(noisy)) - 0.2


def test_components_are_in_units_of_the_noise_and_strongest_first(scene):
    clean, noisy, model = scene
    project, ratios = model.decomposition.project, model.signal_to_noise
    noise = (project(noisy) - project(clean)).reshape(-1, len(ratios))
    np.testing.assert_allclose(np.cov(noise.T), np.eye(len(ratios)), atol=0.15)
    assert (np.diff(ratios) <= 0).all()
    np.testing.assert_allclose(project(clean).std(axis=(0, 1))[:3], ratios[:3], rtol=0.1)
    assert (model.components(noisy) - project(clean)).std() < noise.std()


def test_a_pixel_needs_only_some_of_its_bands(scene):
    _, noisy, model = scene
    expected = model.components(noisy)
    noisy[7, 7], noisy[30, 20, :4], noisy[:, :, 9] = -9999, -9999, -9999
    components = model.components(noisy, nodata=-9999)
    assert np.argwhere(np.isnan(components).any(axis=2)).tolist() == [[7, 7]]
    assert np.nanmax(abs(components - expected)) < 4
    masked = model.components(np.ma.masked_equal(noisy, -9999))
    np.testing.assert_array_equal(masked.mask, np.isnan(components))


def test_on_every_device_and_in_tiles(xp, scene, monkeypatch):
    _, noisy, model = scene
    noisy[7, 7] = np.nan
    expected = model.components(noisy)
    force_tiles(monkeypatch)
    components = model.components(xp.asarray(noisy.transpose(2, 0, 1)), channel_axis=0)
    assert isinstance(components, xp.ndarray)
    assert np.nanmean(abs(to_host(components).transpose(1, 2, 0) - expected)) < 0.08


@pytest.mark.parametrize("bands", [1, 3, 8])
def test_a_picture_has_components_too(rng, bands):
    clean = fields(rng, (48, 48, bands))
    noisy = (clean + 0.05 * rng.normal(size=clean.shape)).squeeze()
    model = gn.fit(noisy)
    rebuilt = model.decomposition.mean + np.atleast_3d(model.components(noisy)) @ model.spectra
    assert psnr(clean, rebuilt) > psnr(clean, np.atleast_3d(model.apply(noisy))) - 0.5


@pytest.mark.parametrize("ending", [".hdr", ".tif", ".nc"])
def test_a_file_of_components_keeps_the_place_and_not_the_bands(folder, rng, ending):
    save_envi("in.img", counts(rng)[1], **rich_fields(20))
    gn.io.write(f"copy{ending}", gn.io.read("in.hdr"))
    scene = gn.io.read(f"copy{ending}").select(slice(4, 40))
    model = gn.fit(scene, effort="low")
    stored = gn.io.read(model.components(scene, out=f"parts{ending}"))
    np.testing.assert_array_equal(stored.data, model.components(scene).data)
    assert stored.metadata.place.in_words() == scene.metadata.place.in_words()
    assert stored.metadata.bands["band names"][0] == "Component 0"
    assert not {"wavelength", "data gain values", "bbl"} & set(stored.metadata.bands)


def test_mistakes_are_explained(scene):
    _, noisy, model = scene
    for other in (gn.fit(noisy, "bm3d"), gn.fit(np.ones_like(noisy))):
        assert other.spectra.shape == (0, 24)
        with pytest.raises(ValueError, match="has no spectra"):
            other.components(noisy)
    with pytest.raises(ValueError, match="fitted on 24 bands"):
        model.components(noisy[:, :, :20])
    with pytest.raises(ValueError, match="24 bands last"):
        model.decomposition.project(np.ones(7))
    with pytest.raises(TypeError, match="no fill="):
        model.components(noisy, fill=True)
