"""An output says how it was made, keeps a DataArray's labels, and never replaces an input."""

import pickle
from pathlib import Path

import dask.array
import h5py
import netCDF4
import numpy as np
import pandas
import pytest
import rasterio
import tifffile
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gpunoise
from gpunoise import io
from gpunoise.io.backing import files_behind
from gpunoise.io.containers import mat
from gpunoise.io.history import history_line
from gpunoise.io.labelled import scene_of_dataarray
from tests.files import contents, open_tiff, ramp

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings(
        "ignore:Consolidated", "ignore:JPEG is lossy", "error:.*cannot hold"
    ),
]


def test_the_line_names_version_method_and_settings():
    settings = {
        "sigma": np.float32([0.1, 2]),
        "keep": np.ones((3, 50)),
        "seed": None,
        "model": Path("x/m.npz"),
        "repair": False,
        "noise": object(),
    }
    assert history_line("auto", settings) == (
        f"gpunoise {gpunoise.__version__}, method auto, sigma=[0.1 2.0], keep=<3 x 50 values>, "
        "model=m.npz, repair=False, noise=<object>"
    )


@pytest.mark.parametrize(
    "ending", [".hdr", ".tif", ".h5", ".nc", ".zarr", ".mat", "73.mat", ".npz", ".png", ".jpg"]
)
def test_history_grows_by_a_line_and_stays_text(monkeypatch, ending):
    if ending == "73.mat":
        monkeypatch.setattr(mat, "_MOST_FOR_NEW_5", 0)
    lines = ["gpunoise 1, a, b=<µ>, c & d, e", "second"]  # as many commas as a list of bands has
    io.write(
        "a" + ending, ramp((9, 8, 3 if ending in (".png", ".jpg") else 5), "u1"), history=lines[0]
    )
    io.write("b" + ending, io.read("a" + ending).with_history(lines[1]))
    io.write("c.nc", io.read("b" + ending).select(bands=[1]))
    with netCDF4.Dataset("c.nc") as file:
        assert file.getncattr("comment" if ending == ".jpg" else "history") == "\n".join(lines)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"ome": True}])
def test_a_stack_has_its_history_where_gdal_looks(options):
    tifffile.imwrite(
        "a.tif", ramp(dtype="u2").transpose(2, 0, 1), metadata={"axes": "CYX"}, **options
    )
    io.write("b.tif", io.read("a.tif"), history="a <µ> &amp; b")
    io.write("c.tif", io.read("b.tif"), history="second")
    with rasterio.open("c.tif") as dataset:
        assert dataset.tags()["history"] == "a <µ> &amp; b\nsecond"
    assert_array_equal(io.read("c.tif").data, ramp())


def test_an_existing_history_keeps_its_place_and_spelling():
    with h5py.File("a.h5", "w") as file:
        file["cube"] = ramp()
        file.attrs["History"], file["cube"].attrs["history"] = np.array([b"one", b"two"]), "own"
    io.write("b.h5", io.read("a.h5"), history="new")
    with h5py.File("b.h5") as file:
        assert (dict(file.attrs), file["cube"].attrs["history"]) == (
            {"History": "one\ntwo\nnew"},
            "own\nnew",
        )
    with open_tiff("a.tif", ramp()) as dataset:
        dataset.update_tags(HISTORY="old", Wavelengths="[1, 2, 3, 4, 5, 6]")
    io.write("b.tif", io.read("a.tif"), history="new")
    with rasterio.open("b.tif") as dataset:
        assert (
            dataset.tags().items()
            >= {"HISTORY": "old\nnew", "Wavelengths": "[1, 2, 3, 4, 5, 6]"}.items()
        )
    Image.fromarray(ramp((9, 8), "u1")).save("a.jpg", comment=b"caf\xe9")
    io.write("b.jpg", io.read("a.jpg"), history="new")
    with Image.open("b.jpg") as picture:
        assert picture.info["comment"] == b"caf\xe9\nnew"


def test_a_bare_array_takes_no_history_and_no_warning():
    io.write("a.npy", ramp(), history="new")
    zarr.create_array("a.zarr", data=ramp())
    io.write("b.zarr", io.read("a.zarr"), history="new")
    assert dict(zarr.open_array("b.zarr").attrs) == {"history": "new"}


def labelled():
    coords = {
        "x": 15 + 30.0 * np.arange(8),
        "y": 985 - 30.0 * np.arange(9),
        "wavelength": ("radiance_band", 400.0 + np.arange(6), {"units": "nm"}),
        "label": ("radiance_band", np.array(list("abcdef"), object)),
        "lat": (("y", "x"), ramp((9, 8), "f4")),
        "time": np.datetime64("2024-05-01T12:30", "ns"),
        "lag": ("y", np.arange(9).astype("m8[s]")),
    }
    values, dims = ramp(dtype="f4").transpose(2, 1, 0), ("radiance_band", "x", "y")
    return xarray.DataArray(values, coords, dims, "radiance", {"units": "W", "orbit": 7})


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_dataarray_s_labels_reach_the_file(name, chunked):
    array = labelled().chunk(4) if chunked else labelled()
    scene = pickle.loads(pickle.dumps(scene_of_dataarray(array)))
    assert_array_equal(scene.data, ramp().transpose(1, 0, 2))
    with io.create(name, scene, history="new") as target:
        target[...] = 2 * scene.data[...]
    with xarray.open_dataset(name, engine="zarr" if "zarr" in name else "netcdf4") as saved:
        xarray.testing.assert_identical(saved.radiance, array.copy(data=2 * array.data))
        assert saved.history == "new"


def test_a_dataarray_s_wavelengths_and_map_reach_a_raster():
    array = labelled().assign_coords(
        crs=((), 0, {"crs_wkt": rasterio.CRS.from_epsg(32611).to_wkt()})
    )
    array.encoding["grid_mapping"] = "crs"
    for name, dims in (("a.tif", "xy"), ("b.tif", "yx")):
        with pytest.warns(UserWarning, match="cannot hold: lat, time, lag"):
            io.write(name, scene_of_dataarray(array.transpose(*dims, ...), "radiance_band"))
        with rasterio.open(name) as dataset:
            (spectrum,) = dataset.sample([(75, 895)])
            assert_array_equal(spectrum, array.sel(x=75, y=895))
            assert (dataset.crs.to_epsg(), dataset.tags(2)["wavelength"]) == (32611, "401")
    with pytest.warns(UserWarning, match="cannot hold"):
        io.write("a.npy", scene_of_dataarray(array))
    assert_array_equal(np.load("a.npy"), array)


def test_a_packed_dataarray_is_saved_as_it_shows():
    array = xarray.DataArray(
        ramp() / 1e4, dims=("y", "x", "band"), attrs={"valid_min": np.uint16(1)}
    )
    array.rename("r").to_netcdf(
        "a.nc", encoding={"r": {"dtype": "u2", "scale_factor": 1e-4, "_FillValue": 0}}
    )
    with xarray.open_dataarray("a.nc") as opened:
        scene = scene_of_dataarray(opened)
        assert not opened.variable._in_memory
        io.write("b.nc", opened)
        with pytest.raises(ValueError, match="is the input"):
            io.write("a.nc", scene, overwrite=True)
    with netCDF4.Dataset("b.nc") as file:
        assert_allclose(file["r"][:].filled(np.nan), array)


def behind(array):
    return sorted(str(path.resolve().relative_to(Path.cwd())) for path in files_behind(array))


def save_virtual(name, source):
    layout = h5py.VirtualLayout((9, 8, 6), "i2")
    layout[...] = h5py.VirtualSource(source, "cube", (9, 8, 6))
    with h5py.File(name, "w") as file:
        file.create_virtual_dataset("cube", layout)


def test_a_virtual_dataset_leads_to_its_sources_and_their_storage():
    Path("data").mkdir()
    Path("raw.npy").touch()
    with h5py.File("data/a.h5", "w") as file:
        file.create_dataset("cube", data=ramp(), external="raw.npy")
    save_virtual("data/b.h5", "a.h5")
    save_virtual("c.h5", "data/b.h5")
    expected, before = ["c.h5", "data/a.h5", "data/b.h5", "raw.npy"], contents(".")
    with h5py.File("c.h5") as file:
        lazy = dask.array.from_array(file["cube"], chunks=4, inline_array=True)
        for array in (file["cube"], 2 * lazy[1:], xarray.DataArray(lazy), io.read("c.h5")):
            assert behind(array) == expected
        for name, scene in (("data/a.h5", io.read("c.h5")), ("raw.npy", file["cube"])):
            with pytest.raises(ValueError, match="is the input"):
                io.write(name, scene, overwrite=True)
    assert contents(".") == before


def test_stores_netcdf_files_and_memory_maps_are_found_behind_any_wrapper():
    dataset = labelled().drop_vars("label").to_dataset()
    dataset.to_netcdf("a.nc")
    dataset.to_netcdf("b.nc")
    dataset.to_zarr("a.zarr")
    np.save("a.npy", ramp())
    mapped = np.load("a.npy", "r")
    with zarr.storage.ZipStore("a.zip", mode="w") as store, netCDF4.Dataset("a.nc") as file:
        opened, chunked = (xarray.open_dataarray("b.nc", chunks=chunks) for chunks in (None, 4))
        pairs = [
            (zarr.open_group("a.zarr")["radiance"], ["a.zarr"]),
            (zarr.open_array("a.zarr/radiance"), ["a.zarr"]),
            (zarr.open_array(".", path="a.zarr/radiance"), ["a.zarr"]),
            (zarr.create_array(store, data=ramp()), ["a.zip"]),
            (dask.array.from_zarr("a.zarr", "radiance") + 1, ["a.zarr"]),
            (file["radiance"], ["a.nc"]),
            (opened[1:], ["b.nc"]),
            (opened.compute(), ["b.nc"]),
            (2 * chunked + xarray.open_zarr("a.zarr").radiance, ["a.zarr", "b.nc"]),
            (np.asarray(mapped[1:].T), ["a.npy"]),
            (np.ma.masked_less(mapped, 3, copy=False), ["a.npy"]),
            (dask.array.from_delayed(dask.delayed(np.load)("a.npy"), (9, 8, 6), "i2"), ["a.npy"]),
            (dask.array.from_array(io.read("a.npy").data), ["a.npy"]),
            (mapped + 1, []),
            (zarr.create_array({}, data=ramp()), []),
            (labelled().assign_attrs(earlier="a.nc").chunk(), []),
        ]
        assert [behind(array) for array, _ in pairs] == [files for _, files in pairs]
        opened.close()
        chunked.close()


def test_a_mapped_file_is_not_replaced_through_its_header():
    ramp().tofile("a.img")
    with pytest.raises(ValueError, match=r"a\.img is the input"):
        io.write("a.hdr", np.memmap("a.img", "i2", "r", shape=(9, 8, 6)), overwrite=True)


def test_pandas_own_kinds_of_coordinate_are_saved_or_named():
    kinds = {
        "cover": pandas.Categorical(list("aabbcc")),
        "when": pandas.date_range("2024-01-01 01:00", periods=6, tz="Etc/GMT-1"),
        "bins": pandas.interval_range(0, 6),
    }
    array = xarray.DataArray(
        ramp(), {key: ("band", kinds[key]) for key in kinds}, ("y", "x", "band")
    )
    with pytest.warns(UserWarning, match="cannot hold: bins.$"):
        io.write("a.nc", array)
    saved = xarray.load_dataarray("a.nc")
    assert ("".join(saved.cover.values), saved.when[0]) == ("aabbcc", np.datetime64("2024-01-01"))
