"""Fitting once and applying elsewhere: `gn.fit`, `Denoiser`, its file, and the commands."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.methods import METHODS
from gpunoise.methods.auto import EFFORTS
from tests.files import contents, counts, listed, save_envi
from tests.scenes import noisy_landscape, psnr
from tests.streaming import force_tiles


@pytest.fixture
def noisy(rng):
    return noisy_landscape(rng, (60, 36, 16))[1]


def stored(model, path="model.npz"):
    """The arrays of its file, and the header as a dictionary."""
    model.save(path)
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    return arrays, json.loads(str(arrays.pop("header")))


def for_method(cube, method):
    """The slow methods treat every band alike, so that two will do."""
    return cube[:, :, :2] if method.startswith(("epll", "bm3d")) else cube


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_model_does_what_denoise_does(folder, noisy, method):
    cube = for_method(noisy, method)[:32]
    model = gn.fit(cube, method)
    assert stored(model)[1]["method"] == method
    loaded, expected = gn.Denoiser.load("model.npz"), model.apply(cube)
    assert (loaded.method, loaded.settings) == (method, model.settings)
    np.testing.assert_array_equal(loaded.noise.sigma, model.noise.sigma)
    np.testing.assert_array_equal(loaded.spectra, model.spectra)
    for other in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.apply(cube), expected)
    np.testing.assert_allclose(gn.denoise(cube, method), expected, atol=5e-4)


@pytest.mark.parametrize("method", METHODS)
def test_whole_tiled_and_dask_learn_the_same_model(folder, monkeypatch, noisy, method):
    cube = for_method(noisy, method)
    lazy = pytest.importorskip("dask.array").from_array(cube, (25, 20, 5))
    expected, header = stored(gn.fit(cube, method))
    force_tiles(monkeypatch)
    for source in (cube, lazy):
        arrays, their_header = stored(gn.fit(source, method))
        np.testing.assert_allclose(their_header["noise"]["sigma"], header["noise"]["sigma"], 1e-4)
        assert arrays.keys() == expected.keys()
        for name, values in arrays.items():
            np.testing.assert_allclose(values, expected[name], 1e-3, 1e-4, err_msg=name)


@pytest.mark.parametrize("method", ["auto", "bgmm-tucker"])
def test_a_model_serves_another_scene_and_holds_none_of_its_own(rng, method):
    clean, noisy = noisy_landscape(rng, (160, 48, 16))
    model = gn.fit(noisy[:100], method)
    assert psnr(clean[100:], model.apply(noisy[100:])) > (
        psnr(clean[100:], gn.denoise(noisy, method)[100:]) - 0.5
    )
    assert len(pickle.dumps(model)) < noisy[:100].nbytes / 5


def test_the_new_scene_s_own_faults_are_found(rng):
    clean, noisy = noisy_landscape(rng, (120, 48, 16))
    model, other = gn.fit(noisy[:60]), noisy[60:].copy()
    other[:8, :8], other[:, 30, 4] = 0.25, 0
    other[40, :, 9] += 0.2
    error = model.apply(other) - clean[60:]
    np.testing.assert_array_equal(model.apply(other)[:8, :8], other[:8, :8])
    assert abs(error[:, 30, 4]).mean() < 0.04
    assert abs(error[40, :, 9].mean()) < 0.04


def test_settings_are_saved_and_only_some_can_change(folder, noisy):
    noisy[9, 9] = np.nan
    gn.fit(noisy, fill=True, keep=noisy[0, 0]).save("model.npz")
    model = gn.Denoiser.load("model.npz")
    np.testing.assert_array_equal(model.settings["keep"], noisy[:1, 0])
    assert np.isfinite(model.apply(noisy)).all()
    assert np.isnan(model.apply(noisy, fill=False)[9, 9]).all()
    with pytest.raises(TypeError, match="sigma shapes the model"):
        model.apply(noisy, sigma=0.1)


def test_a_scene_without_noise_gives_a_model_that_changes_nothing(folder, noisy):
    gn.fit(np.ones_like(noisy)).save("model.npz")
    np.testing.assert_array_equal(gn.Denoiser.load("model.npz").apply(noisy), noisy)


@pytest.mark.parametrize("method", ["auto", "nmog-tucker", "bm3d"])
def test_an_unsuitable_scene_is_refused(noisy, method):
    model = gn.fit(noisy, method)
    for cube, words in [
        (noisy[:, :, :15], "fitted on 16 bands, and the data has 15"),
        (noisy * 10_000, "lie far outside .* fit a model on this scene"),
        (noisy / 10_000, "vary less than the noise"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.apply(cube)
    assert model.apply(1.5 * noisy).shape == noisy.shape


def test_a_damaged_or_newer_file_is_refused(folder, noisy):
    arrays, header = stored(gn.fit(noisy))

    def changed(name, told=(), **others):
        kept = {key: value for key, value in (arrays | others).items() if value is not None}
        np.savez(name, header=json.dumps(header | dict(told)), **kept)
        return name

    Path("cut.npz").write_bytes(Path("model.npz").read_bytes()[:-200])
    np.savez("cube.npz", cube=noisy)
    for name, words in {
        "cut.npz": "not a whole model",
        "cube.npz": "not a whole model",
        changed("lacking.npz", mean=None): "not a whole model .*mean",
        changed("short.npz", mean=arrays["mean"][1:]): "mean has shape",
        changed("nan.npz", mean=arrays["mean"] * np.nan): "mean holds values",
        changed("objects.npz", mean=arrays["mean"].astype(object)): "not a whole model",
        changed("method.npz", {"method": "new"}): "Unknown method",
        changed("newer.npz", {"version": 2}): "version 2.*Upgrade",
    }.items():
        with pytest.raises(ValueError, match=words):
            gn.Denoiser.load(name)
    with pytest.raises(FileExistsError):
        gn.Denoiser.load("model.npz").save("cube.npz", overwrite=False)


@pytest.fixture
def flights(folder, rng):
    cube = counts(rng, (80, 36, 16))[1]
    for name, rows, first in (("a", cube[:40], 400), ("b", cube[40:], 401), ("c", cube[40:], 900)):
        save_envi(f"{name}.img", rows, wavelength=listed(range(first, first + 160, 10)))
    return cube


def test_the_commands_fit_once_and_apply(run, flights):
    status, said = run("fit a.hdr sensor.npz --effort low --device cpu")
    assert (status, "Saved:  sensor.npz" in said) == (0, True)
    assert run("denoise b.hdr out.hdr --model sensor.npz --dtype float32 --device cpu")[0] == 0
    result = gn.io.read("out.hdr")
    expected = gn.fit(flights[:40], effort="low").apply(flights[40:])
    np.testing.assert_allclose(result.data, expected, atol=0.5)
    assert "model=sensor.npz" in result.metadata.fields["history"]


def test_the_commands_refuse_and_spare_every_file(run, flights):
    assert run("fit a.hdr sensor.npz --device cpu")[0] == 0
    before = contents(".")
    for line, words in {
        "fit a.hdr sensor.npz": "--overwrite",
        "fit a.hdr sensor.json": "End sensor.json in .npz",
        "denoise c.hdr out.hdr --model sensor.npz": "Band 0 lies at 900 nm",
        "denoise b.hdr out.hdr --model sensor.npz --bands 0:8": "fitted on 16 bands",
        "denoise b.hdr out.hdr --model sensor.npz --method bm3d": "Leave out --method",
        "denoise b.hdr out.hdr --model sensor.npz --sigma 3": "shapes the model",
        "denoise b.hdr out.hdr --model a.hdr": "not a whole model",
        "denoise b.hdr sensor.npz --model sensor.npz --overwrite": "is the input",
    }.items():
        assert words in run(f"{line} --device cpu")[0]
    assert contents(".") == before


@pytest.mark.parametrize("command", ["fit", "denoise"])
def test_the_help_lists_every_effort(run, command):
    assert ", ".join(EFFORTS) in " ".join(run(f"{command} --help")[1].split())
