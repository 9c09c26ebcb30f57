"""What `denoise` writes or returns loses nothing: not the input, its labels, nor faint counts."""

from pathlib import Path

import dask.array
import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gpunoise as gn
from gpunoise.engine.rounding import RoundingHarm
from gpunoise.engine.source import Source
from tests.files import ENDINGS, contents, counts, open_tiff, save_envi
from tests.scenes import noisy_landscape
from tests.streaming import force_tiles

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:Consolidated")]
MADE_BY = f"gpunoise {gn.__version__}, method"


@pytest.fixture
def noisy(rng):
    return noisy_landscape(rng, (30, 26, 20))[1]


@pytest.fixture
def labelled(noisy):
    coords = {"y": 30.0 * np.arange(30), "x": 30.0 * np.arange(26), "wl": np.arange(400.0, 420)}
    return xarray.DataArray(noisy, coords, name="radiance", attrs={"units": "W"})


def history_of(name):
    fields = gn.io.read(name).metadata.fields
    return fields.get("history", fields.get("comment"))


def test_no_file_behind_an_input_or_its_mask_is_replaced(labelled, noisy):
    labelled.to_netcdf("a.nc")
    labelled.to_zarr("a.zarr")
    np.save("a.npy", noisy)
    np.save("mask.npy", noisy > 1)
    with h5py.File("a.h5", "w") as file:
        file["cube"], file["mask"] = noisy, noisy > 1
    before, mapped_mask = contents("."), np.load("mask.npy", "r")
    with h5py.File("a.h5") as file, xarray.open_dataarray("a.nc") as opened:
        for cube, missing, name in [
            (file["cube"], None, "a.h5"),
            (2 * dask.array.from_array(file["cube"]), None, "a.h5"),
            (zarr.open_array("a.zarr/radiance"), None, "a.zarr"),
            (xarray.open_zarr("a.zarr").radiance, None, "a.zarr/inner.zarr"),
            (opened, None, "a.nc"),
            (np.load("a.npy", "r")[2:], None, "a.npy"),
            (noisy, file["mask"], "a.h5"),
            (labelled, mapped_mask, "mask.npy"),
            (gn.io.read("a.npy"), mapped_mask, "mask.npy"),
        ]:
            with pytest.raises(ValueError, match="the input"):
                gn.denoise(cube, missing=missing, out=name, overwrite=True)
        begun = gn.io.create("a.h5", gn.io.Scene.of_array(noisy), overwrite=True)
        with pytest.raises(ValueError, match="is the input"), begun as target:
            gn.denoise(file["cube"], out=target)
    assert contents(".") == before


def test_a_dataset_behind_a_lazy_input_is_no_out_but_its_neighbour_is(noisy):
    np.save("a.npy", noisy)
    mapped = np.load("a.npy", "r+")
    with pytest.raises(ValueError, match="is the input"):
        gn.denoise(noisy, out=xarray.DataArray(noisy))
    with h5py.File("a.h5", "w") as file:
        file["cube"], file["clean"] = noisy, 0 * noisy
        for dataset in (file["cube"], zarr.create_array("a.zarr", data=noisy), mapped):
            lazy = (
                dask.array.from_array(dataset, chunks=16) if dataset is not mapped else mapped[::-1]
            )
            with pytest.raises(ValueError, match="is the input"):
                gn.denoise(xarray.DataArray(lazy), out=dataset)
        assert_allclose(gn.denoise(file["cube"], out=file["clean"]), gn.denoise(noisy), atol=1e-5)
        assert file["clean"].attrs["history"].startswith(MADE_BY)
        assert not file["cube"].attrs


@pytest.mark.parametrize("store", ["netcdf", "zarr"])
@pytest.mark.parametrize(
    "packing",
    [
        {"dtype": "uint16", "scale_factor": 1e-4, "_FillValue": 65535},
        {"dtype": "int8", "scale_factor": 0.005, "add_offset": 0.64, "_FillValue": 127},
        {"dtype": "uint8", "scale_factor": 0.005, "_FillValue": 255},
    ],
)
def test_a_packed_dataarray_s_result_saves_as_it_is(labelled, store, packing):
    labelled[0, 0] = np.nan
    getattr(labelled.clip(0, 1.2), f"to_{store}")("in", encoding={"radiance": packing})
    engine = {"netcdf": "netcdf4"}.get(store, store)
    given = xarray.load_dataset("in", engine=engine).radiance
    result = gn.denoise(given)
    result[5, 5] = -1e-3  # just below what the type holds
    getattr(result, f"to_{store}")("out")
    assert_allclose(xarray.load_dataset("out", engine=engine).radiance, result, atol=1e-6)
    assert (result.attrs, given.encoding["dtype"]) == (given.attrs, packing["dtype"])


def test_a_packed_valid_range_still_means_the_same(labelled):
    packed = (labelled + 1).assign_attrs(valid_range=np.uint16([100, 60000]))
    packed.to_netcdf(
        "a.nc", encoding={"radiance": {"dtype": "u2", "scale_factor": 1e-4, "_FillValue": 0}}
    )
    (result := gn.denoise(xarray.load_dataarray("a.nc"))).to_netcdf("b.nc")
    gn.denoise(xarray.load_dataarray("a.nc"), out="c.nc")
    for name in ("b.nc", "c.nc"):
        with netCDF4.Dataset(name) as file:
            assert_allclose(file["radiance"][:].filled(np.nan), result, atol=1e-5)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("dims", [("y", "x", "wl"), ("wl", "x", "y")])
def test_out_keeps_a_dataarray_s_labels(labelled, dims, chunked):
    array = (1000 * labelled + 500).astype("i2").assign_attrs(labelled.attrs).transpose(*dims)
    array = array.where(array.y > 0, -9).rename(labelled.name)
    gn.denoise(array.chunk(9) if chunked else array, nodata=-9, out="a.nc")
    saved = xarray.load_dataset("a.nc")
    xarray.testing.assert_allclose(
        saved.radiance, gn.denoise(array, nodata=-9).where(array.y > 0), 1e-4
    )
    assert (saved.radiance.attrs, saved.radiance.dtype) == ({"units": "W"}, np.float32)
    assert saved.history.startswith(MADE_BY)


@pytest.mark.parametrize(
    ("dims", "coords", "axis"),
    [
        (("radiance_band", "northing", "easting"), {}, 0),
        (("band", "r", "c"), {}, 0),
        (("a", "b", "d"), {"wavelength": ("b", range(9))}, 1),
        (("sample", "wavelength"), {}, 1),
        (("r", "c"), {}, None),
    ],
)
def test_a_dataarray_s_bands_are_found_as_a_file_s_are(dims, coords, axis):
    array = xarray.DataArray(np.zeros((9,) * len(dims)), coords, dims)
    assert Source.of(array).layout.channel_axis == axis


@pytest.mark.parametrize(
    ("sigma", "mean", "bands", "dtype", "floats"),
    [
        (1, 900, 50, "u2", True),
        (1.6, 900, 50, "u2", False),
        (1, 900, 1, "u2", False),
        (0.6, 900, 1, "u2", True),
        (2.5, 6, 1, "u1", True),
        (3, 9, 50, "i4", True),
        (40, 0, 50, "i2", False),
        (0.4, 120, 3, "u1", False),
        (0.4, 120, 30, "u1", True),
        (0.001, 900, 30, "u2", False),
    ],
)
def test_the_rule_for_floats(sigma, mean, bands, dtype, floats):
    harm = RoundingHarm.of(np.full(bands, sigma), np.full(bands, mean), np.dtype(dtype))
    assert harm.needs_floats == floats


@pytest.mark.parametrize("ending", ENDINGS)
def test_faint_counts_reach_any_file_unbiased(monkeypatch, rng, ending):
    force_tiles(monkeypatch)
    faint = rng.poisson(0.3, (50, 26, 20)).astype("u2")
    faint[0] = 65535
    gn.io.write("a" + ending, gn.io.Scene.of_array(faint, nodata=65535))
    gn.denoise(gn.io.read("a" + ending, nodata=65535), out="b" + ending)
    saved = gn.io.read("b" + ending)
    assert saved.dtype == np.float32
    assert saved.data[1:].mean() == pytest.approx(faint[1:].mean(), rel=0.02)
    assert (saved.data[0] == 65535).all()
    if ending != ".npy":
        assert saved.nodata == 65535
        assert "stored float32, since rounding to uint16" in history_of("b" + ending)


def test_a_type_that_is_asked_for_wins_on_every_way_to_a_file(rng):
    scene, found = gn.io.Scene.of_array(rng.poisson(2.4, (30, 30, 20)).astype("i4")), []
    result = gn.denoise(scene, on_fit=found.append)
    assert (result.dtype, found[0].rounding.needs_floats) == (np.int32, True)
    for asked, stored in ((None, np.float64), ("u1", np.uint8)):
        gn.io.write("a.hdr", result, asked, overwrite=True)
        with gn.io.create("b.tif", scene, asked, overwrite=True) as target:
            gn.denoise(scene, out=target)
        assert gn.io.read("a.hdr").dtype == gn.io.read("b.tif").dtype == target.dtype == stored


@pytest.mark.parametrize("method", ["auto", "bm3d"])
@pytest.mark.parametrize(
    ("span", "options", "stored", "warned"),
    [(4000, "", "i2", False), (6, "", "f4", False), (6, "--dtype i2", "i2", True)],
)
def test_the_command_says_what_became_of_the_type(run, rng, method, span, options, stored, warned):
    np.save("in.npy", counts(rng, (30, 26, 12), span=span)[1])
    status, out = run(f"denoise in.npy out.npy --method {method} --device cpu {options}")
    assert (status, np.load("out.npy").dtype) == (0, stored)
    assert ("Pass --dtype int16 to round" in out) == (stored == "f4")
    assert ("Rounding to int16 undoes" in run.errors) == warned


def test_pictures_keep_their_bits_and_get_a_warning(run, rng):
    quiet = counts(rng, (48, 48, 3), "u1", low=100, span=12)[1]
    open_tiff("quiet.tif", quiet).close()
    Image.fromarray(rng.poisson(1.4, (48, 48)).astype("u1")).save("faint.png")
    for name, output in (("quiet.tif", "a.tif"), ("faint.png", "b.png")):
        assert run(f"denoise {name} {output} --device cpu")[0] == 0
        assert gn.io.read(output).dtype == np.uint8
        assert "Rounding to uint8 undoes" in run.errors
    assert "Type:   float32" in run("denoise faint.png c.tif --device cpu")[1]


def test_a_few_faint_bands_are_warned_of(run, rng):
    cube = counts(rng)[1]
    cube[:, :, -2:] = rng.poisson(1.4, (40, 36, 2))
    np.save("in.npy", cube)
    assert run("denoise in.npy out.npy --device cpu")[0] == 0
    assert np.load("out.npy").dtype == np.int16
    assert "faint values in 2 of 20 bands" in run.errors


@pytest.mark.filterwarnings("ignore:JPEG is lossy")
@pytest.mark.parametrize("ending", [*sorted(set(ENDINGS) - {".npy"}), ".png", ".jpg"])
def test_every_output_names_version_method_and_settings(rng, ending):
    scene = gn.io.Scene.of_array(counts(rng, (24, 24, 3), "u1", low=30, span=180)[1])
    gn.denoise(scene, "bm3d", sigma=5, out="a" + ending)
    assert history_of("a" + ending) == f"{MADE_BY} bm3d, fill=False, sigma=5"


def test_returned_results_carry_their_history_into_a_file(labelled, noisy):
    line = f"{MADE_BY} auto, "
    scene = gn.denoise(gn.io.Scene.of_array(noisy), effort="low")
    gn.io.write("a.hdr", gn.fit(noisy).apply(scene, repair=False))
    first, second = history_of("a.hdr").splitlines()
    assert (first.startswith(line), "effort=low" in first) == (True, True)
    assert (second.startswith(line + "model=fitted"), "repair=False" in second) == (True, True)
    for array in (labelled, labelled.chunk()):
        result = gn.denoise(array)
        gn.io.write("a.nc", result, overwrite=True)
        assert result.attrs == {"units": "W"}
        assert history_of("a.nc").startswith(line)
    assert not labelled.encoding


def test_the_command_s_outputs_name_the_model_as_text(run, rng):
    save_envi("in.img", counts(rng)[1], history="{calibrated}")
    assert run("fit in.hdr m}<b>.npz --device cpu")[0] == 0
    options = "--model m}<b>.npz --residual r.tif --report r.html --device cpu"
    assert run(f"denoise in.hdr out.hdr {options}")[0] == 0
    assert history_of("out.hdr").startswith(f"calibrated\n{MADE_BY} auto, model=m)<b>.npz, effort=")
    assert history_of("r.tif").endswith("repair=True: what was removed")
    assert f"{MADE_BY} auto, model=m}}&lt;b&gt;.npz" in Path("r.html").read_text("utf-8")


@pytest.fixture
def table(noisy):
    return noisy.reshape(-1, 20)[:300]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_table_of_spectra_goes_to_and_from_files(run, table, ending, axis):
    expected, given = gn.denoise(table, channel_axis=1)[:, None], np.moveaxis(table, 1, axis)
    gn.denoise(given, channel_axis=axis, out="a" + ending)
    assert_allclose(gn.io.read("a" + ending, channel_axis=axis).data, expected, atol=1e-4)
    gn.io.write("b" + ending, gn.io.Scene.of_array(given, axis))
    options = f"--channel-axis {axis} --window 20:,: --bands 2: --device cpu"
    assert run(f"denoise b{ending} c{ending} {options}")[0] == 0
    saved = gn.io.read("c" + ending, channel_axis=axis)
    assert_allclose(saved.data[:, 0], gn.denoise(table[20:, 2:], channel_axis=1), atol=1e-4)
    assert saved.axes.is_table == (ending not in (".hdr", ".tif"))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_table_may_be_lazy_and_go_to_any_out(monkeypatch, table, axis):
    force_tiles(monkeypatch)
    given, absent = np.moveaxis(table, 1, axis), np.arange(300) % 50 == 0
    expected = gn.denoise(given, channel_axis=axis, missing=absent)
    assert_array_equal(np.moveaxis(expected, axis, 1)[absent], table[absent])
    lazy, options = dask.array.from_array(given, 70), {"missing": dask.array.from_array(absent, 99)}
    result = gn.denoise(lazy, channel_axis=axis, **options)
    assert result.chunks == lazy.chunks
    assert_allclose(result, expected, atol=1e-4)
    mapped = np.memmap("a.raw", "f4", "w+", shape=given.shape)
    for out in (np.empty_like(given), mapped, zarr.create_array({}, data=0 * given)):
        assert_allclose(
            gn.denoise(lazy, channel_axis=axis, out=out, **options)[:], expected, atol=1e-4
        )


def test_a_labelled_table_keeps_its_labels(labelled, table):
    array = labelled.stack(pixel=("y", "x"))[:, :300]
    expected = gn.denoise(table, channel_axis=1)
    result = gn.denoise(array, missing=array.x < 0)
    xarray.testing.assert_allclose(result, array.copy(data=expected.T), atol=1e-4)
    with pytest.warns(UserWarning, match="cannot hold: pixel"):
        gn.denoise(array, out="a.nc")
    assert_allclose(xarray.load_dataset("a.nc").radiance, result, atol=1e-4)
    scene = gn.io.read("a.nc")
    assert (scene.shape, scene.wavelengths[0]) == ((300, 1, 20), 400)
    with pytest.warns(UserWarning, match="cannot hold"):
        gn.io.write("a.npy", scene.with_data(expected))
    assert_array_equal(np.load("a.npy"), expected)
