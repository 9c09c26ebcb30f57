"""Files that break other tools, each denoised from file to file."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import binary_dilation

import gpunoise as gn
from tests.files import by_gdal, counts, listed, names, open_tiff, save_envi


@pytest.fixture
def denoised(run):
    """A cube with these header fields, once it has been through the command."""

    def denoised(cube, options="", **fields):
        save_envi("in.img", cube, **fields)
        status, denoised.said = run(f"denoise in.hdr out.hdr --overwrite --device cpu {options}")
        assert status == 0
        return by_gdal("out.img")

    return denoised


def error(values, clean):
    return np.sqrt(np.mean((values - clean) ** 2))


def outside_a_slanted_strip(rows, cols):
    row, col = np.indices((rows, cols))
    return abs(col - 0.5 * row - cols / 4) > cols / 4


def test_constant_bands_pass_through_as_if_absent(denoised, rng):
    noisy = counts(rng)[1]
    padded = np.insert(noisy, [3, 9], [0, -32768], axis=2)
    output = denoised(padded)
    assert "left as they are: 3, 10" in denoised.said
    assert_array_equal(output[..., [3, 10]], padded[..., [3, 10]])
    assert_allclose(np.delete(output, [3, 10], 2), denoised(noisy), atol=1)


def test_nan_stays_and_spreads_nowhere(denoised, rng):
    clean, noisy = counts(rng, dtype="f4")
    noisy[20, 20, 5] = noisy[:3] = noisy[:, :, 7] = np.nan
    output, present = denoised(noisy), np.isfinite(noisy)
    assert_array_equal(np.isfinite(output), present)
    assert error(output[present], clean[present]) < 0.5 * error(noisy[present], clean[present])
    assert np.isfinite(denoised(noisy, "--fill")).all()


@pytest.mark.parametrize("declared", [True, False])
def test_pixels_beside_a_border_are_as_clean_as_those_inside(denoised, rng, declared):
    clean, noisy = counts(rng, (64, 64, 20))
    border = outside_a_slanted_strip(64, 64)
    noisy[border] = -9999 if declared else 900 + np.arange(20)
    output = denoised(noisy, **({"data_ignore_value": -9999} if declared else {}))
    assert_array_equal(output[border], noisy[border])
    assert (f"undeclared fill in {border.sum():,} pixels" in denoised.said) != declared
    near = binary_dilation(border, iterations=2)
    beside, inside = (error(output[at], clean[at]) for at in (near & ~border, ~near))
    assert beside < 1.2 * inside < 0.6 * 120


def test_a_thin_constant_line_is_repaired_unless_it_is_declared(denoised, rng):
    clean, noisy = counts(rng)
    noisy[:, 17, 4] = 0
    assert error(denoised(noisy)[:, 17, 4], clean[:, 17, 4]) < 120
    assert not denoised(noisy, data_ignore_value=0)[:, 17, 4].any()
    assert not denoised(noisy, "--nodata 0")[:, 17, 4].any()
    assert gn.io.read("out.hdr").nodata == 0


@pytest.mark.parametrize("dtype", ["u2", "i2"])
def test_values_at_the_limits_of_their_type(denoised, rng, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    clean, noisy = counts(rng, dtype="f8", low=low, span=high - low)
    noisy = noisy.clip(low, high).astype(dtype)
    output = denoised(noisy)
    assert output.dtype == dtype
    assert error(output, clean) < 0.5 * error(noisy, clean)
    assert abs(output - clean).max() < 0.15 * 65535


@pytest.mark.parametrize("shape", [(1, 69, 50), (5, 5, 60), (129, 255, 1)])
def test_odd_shapes_come_back_no_worse(denoised, rng, shape):
    clean, noisy = counts(rng, shape, "f4")
    output = denoised(noisy)
    assert output.shape == shape
    assert error(output, clean) <= error(noisy, clean)


def test_bad_bands_are_kept_and_take_no_part(denoised, rng):
    noisy = counts(rng)[1]
    spoiled = np.insert(noisy, [6], rng.integers(-30000, 30000, (40, 36, 1)), axis=2)
    output = denoised(spoiled, bbl=listed("0." if band == 6 else "1." for band in range(21)))
    assert "1., 0., 1." in Path("out.hdr").read_text()
    assert_array_equal(output[..., 6], spoiled[..., 6])
    assert_allclose(np.delete(output, 6, 2), denoised(noisy), atol=1)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_gains_are_kept_and_never_applied(denoised, rng, dtype):
    noisy, plain = counts(rng)[1], f"--dtype {dtype}"
    scaling = {"data_gain_values": listed([0.01] * 20), "data_offset_values": listed([5] * 20)}
    output = denoised(noisy, plain, reflectance_scale_factor=10000, **scaling)
    with rasterio.open("out.img") as dataset:
        assert (dataset.scales, dataset.offsets) == ((0.01,) * 20, (5,) * 20)
        assert dataset.tags(ns="ENVI")["reflectance_scale_factor"] == "10000"
    assert_array_equal(output, denoised(noisy, plain))


def test_a_scene_beyond_the_memory_limit_is_tiled_and_not_cropped(denoised, rng):
    clean, noisy = counts(rng, (300, 200, 20))
    output = denoised(noisy, "--max-memory 60MB --effort low --report r.html --residual r.tif")
    assert " tiles, into" in Path("r.html").read_text("utf-8")
    assert error(output, clean) < 0.4 * error(noisy, clean)
    assert_array_equal(by_gdal("r.tif"), noisy - output)


def test_alpha_and_quality_bands_are_copied(run, rng):
    clean, noisy = counts(rng, (48, 48, 3), "u2")
    cube = np.dstack([noisy, rng.integers(1, 9000, (48, 48, 2), "u2")])
    cube[:10, :, 3] = 0
    with open_tiff("in.tif", cube, photometric="RGB", alpha="YES") as dataset:
        dataset.descriptions = ["r", "g", "b", "", "QA_PIXEL"]
    assert run("denoise in.tif out.tif --device cpu")[0] == 0
    output = by_gdal("out.tif")
    assert_array_equal(output[..., 3:], cube[..., 3:])
    assert_array_equal(output[:10], cube[:10])
    assert error(output[10:, :, :3], clean[10:]) < error(noisy, clean)
    with rasterio.open("out.tif") as dataset:
        assert dataset.colorinterp[3].name == "alpha"


def test_a_palette_is_refused(run):
    with open_tiff("in.tif", np.ones((20, 20, 1), "u1"), photometric="palette") as dataset:
        dataset.write_colormap(1, {1: (9, 9, 9, 255)})
    assert "palette indices" in run("denoise in.tif out.tif")[0]
    assert names(".") == ["in.tif"]


def test_a_rare_material_and_a_faint_absorption_survive(denoised, rng):
    clean, noisy = counts(rng, (64, 64, 40))
    rare = np.rint(700 * np.sin(np.arange(40) / 2))
    gas = np.rint(-300 * np.exp(-0.5 * (np.arange(40) - 25) ** 2 / 4))
    noisy[10, 50] += rare.astype("i2")
    noisy[30:42, 10:22] += gas.astype("i2")
    left = denoised(noisy) - clean
    assert left[10, 50] @ rare > 0.8 * rare @ rare
    assert left[30:42, 10:22].mean(axis=(0, 1)) @ gas > 0.7 * gas @ gas
