import itertools
import pickle
import shutil
import tempfile
import warnings
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.io import loadmat, savemat

from gpunoise import io
from gpunoise.io import unpacking
from gpunoise.io.containers import mat
from gpunoise.io.containers.reader import ContainerArray
from tests.files import UTM, by_gdal, names, ramp, rich_fields, save_envi

pytestmark = pytest.mark.usefixtures("folder")

CONTAINERS = [".mat", ".h5", ".nc", ".zarr", ".npz"]
LATITUDE, WAVELENGTHS = ramp((9, 8), "f8") / 100, 400.0 + 10 * np.arange(6)
PART = np.s_[2:7, 1:5, 1::2]


@pytest.mark.parametrize("first", [".hdr", ".tif", *CONTAINERS, ".mat 7.3"])
def test_metadata_passes_between_every_pair_of_formats(monkeypatch, first):
    if first.endswith("7.3"):
        monkeypatch.setattr(mat, "_MOST_FOR_NEW_5", 0)
    save_envi("a.img", ramp(), "bip", **rich_fields(6))
    source, name = io.read("a.hdr"), "b" + first.split()[0]
    expected = source.select(*PART).metadata
    with warnings.catch_warnings(action="error", category=UserWarning):
        io.write(name, source)
        for second in [".hdr", ".tif", *CONTAINERS]:
            io.write("c" + second, io.read(name).select(*PART))
            scene = pickle.loads(pickle.dumps(io.read("c" + second)))
            assert_array_equal(scene.data, ramp()[PART], strict=True)
            metadata, place = scene.metadata, scene.metadata.place.resolved()
            assert (scene.nodata, metadata.interleave) == (-9999, "bip")
            assert metadata.fields.items() >= expected.fields.items()
            assert metadata.bands["band names"] == ("b1", "b3", "b5")
            for key in expected.bands:
                assert_array_equal(metadata.numbers(key), expected.numbers(key))
            assert rasterio.CRS.from_user_input(place.crs).to_epsg() == 32611
            assert place.transform == (2, 0, 395002, 0, -2, 3777996)


@pytest.mark.parametrize("name", ["b.nc", "b.zarr"])
def test_xarray_and_gdal_understand_a_new_container(name):
    fields = rich_fields(6) | {"data_gain_values": "{2, 2, 2, 2, 2, 2}"}
    del fields["data_offset_values"]
    cube = ramp()
    cube[0, 0] = -9999
    save_envi("a.img", cube, **fields)
    io.write(name, io.read("a.hdr"))
    with xarray.open_dataset(name, engine="zarr" if "zarr" in name else "netcdf4") as dataset:
        values = dataset.cube.transpose("y", "x", "band")
        assert_array_equal(values, np.where(cube == -9999, np.nan, 2 * cube))
        assert (values.x[0], values.y[0], values.wavelength[1]) == (395001, 3777999, 410.5)
    if name == "b.nc":
        assert_array_equal(by_gdal("netcdf:b.nc:cube"), cube)
        with rasterio.open("netcdf:b.nc:cube") as dataset:
            assert (dataset.transform, dataset.nodata) == (UTM["transform"], -9999)
            assert dataset.crs.to_epsg() == 32611


def swath():
    """As a satellite product is laid out, with its axes in an awkward order."""
    attrs = {"units": "W", "actual_range": [0, 1]}
    return xarray.Dataset(
        {
            "radiance": (
                ("time", "x", "wl", "y"),
                ramp(dtype="f4").transpose(1, 2, 0)[None],
                attrs,
            ),
            "qa_flags": (("y", "x", "wl"), ramp(dtype="u1")),
            "label": ("wl", list("abcdef")),
        },
        {"lat": (("y", "x"), LATITUDE), "wl": ("wl", WAVELENGTHS, {"units": "nm"}), "time": [5]},
        {"title": "Swath", "orbit": 7},
    )


@pytest.mark.filterwarnings("ignore:Consolidated", "ignore:The data type")
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", 2, 3])
def test_what_xarray_wrote_comes_back_identical(kind):
    dataset, engine, end = swath(), "netcdf4", ".nc"
    packing = {"radiance": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    dataset.radiance[0, 0, 0, 0] = np.nan
    if isinstance(kind, int):
        engine, end = "zarr", ".zarr"
        dataset.to_zarr("a.zarr", zarr_format=kind, encoding=packing)
    else:
        dataset["qa_flags"] = dataset.qa_flags.astype("i2")
        dataset.to_netcdf("a.nc", format=kind, encoding=packing, unlimited_dims="time")
    scene = io.read("a" + end)
    assert_array_equal(scene.data[1:], 2 * ramp()[1:])
    assert_array_equal(scene.wavelengths, WAVELENGTHS)
    assert scene.missing[...].sum() == 1
    io.write("b" + end, scene)
    io.write("c" + end, scene.select(*PART), dtype="float32")
    del dataset.radiance.attrs["actual_range"]
    part = dataset.isel(dict(zip(("y", "x", "wl"), PART, strict=True)))
    for name, expected in (("b", dataset), ("c", part)):
        with xarray.open_dataset(name + end, engine=engine) as output:
            xarray.testing.assert_identical(output, expected)


def test_other_variables_pass_between_containers():
    swath().to_netcdf("a.nc")
    with netCDF4.Dataset("a.nc", "a") as file:
        file.createGroup("nav").createVariable("lon", "f8", ("y", "x"))[:] = -LATITUDE
    chain = ["a.nc", "b.h5", "c.zarr", "d.mat", "e.npz", "f.nc"]
    for source, output in itertools.pairwise(chain):
        io.write(output, io.read(source))
    io.write("g.nc", io.read("e.npz").select(*PART))
    with netCDF4.Dataset("f.nc") as whole, netCDF4.Dataset("g.nc") as part:
        assert (whole.title, whole.orbit, whole["wl"].units) == ("Swath", 7, "nm")
        assert whole["radiance"].dimensions == ("time", "x", "wl", "y")
        assert_array_equal(whole["lat"], LATITUDE)
        assert_array_equal(part["nav/lon"], -LATITUDE[PART[:2]])
        assert_array_equal(part["qa_flags"], ramp(dtype="u1")[PART])
        assert list(part["label"][:]) == ["b", "d", "f"]
    with pytest.warns(UserWarning, match=r"b\.tif cannot hold: .*lat"):
        io.write("b.tif", io.read("a.nc"))


def test_netcdf_s_limits_unsigned_bytes_and_rounding():
    with netCDF4.Dataset("a.nc", "w") as file:
        for name, size in zip(("y", "x", "band"), (9, 8, 3), strict=True):
            file.createDimension(name, size)
        cube = file.createVariable("cube", "i1", ("y", "x", "band"), fill_value=-1)
        cube[:] = ramp((9, 8, 3), "i1")
        cube.setncatts({"_Unsigned": "true", "valid_range": np.int8([3, -56])})
    scene, values = io.read("a.nc"), ramp((9, 8, 3), "u1")
    assert (scene.dtype, scene.nodata) == (np.uint8, 255)
    assert_array_equal(scene.missing, (values < 3) | (values > 200))
    with io.create("b.nc", scene) as target:
        target[...] = np.where(scene.missing, values, values + 5.0)
    expected = np.where(scene.missing, values, np.minimum(values + 5, 200))
    assert_array_equal(io.read("b.nc").data, expected)


@pytest.mark.parametrize("part", [np.s_[:, :, :], PART, np.s_[:, :, [5, 0, 1]]])
def test_chunks_of_whole_bands_are_not_decoded_for_every_window(monkeypatch, folder, part):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("cube", data=ramp(), chunks=(9, 8, 1), compression="gzip")
    reads, read = [], ContainerArray.read
    monkeypatch.setattr(ContainerArray, "read", lambda *call: reads.append(1) or read(*call))
    monkeypatch.setattr(unpacking, "_LEAST_ELEMENTS", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    data = io.read("a.h5").select(*part).data
    for row, col in np.ndindex(data.shape[:2]):
        assert_array_equal(data[row, col], ramp()[part][row, col])
    assert (len(reads), len(names(folder))) == (4, 2)
    assert_array_equal(pickle.loads(pickle.dumps(data)), ramp()[part])
    del data
    assert names(folder) == ["a.h5"]


def test_a_second_mark_of_missing_data_counts_too():
    with h5py.File("a.h5", "w") as file:
        file["cube"] = ramp()
        file["cube"].attrs.update({"_FillValue": 1, "missing_value": [7, 9]})
    io.write("b.nc", io.read("a.h5"))
    assert_array_equal(io.read("b.nc").missing, np.isin(ramp(), [1, 7, 9]))


def test_hdf5_keeps_links_references_scales_and_odd_types():
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        cube = file.create_dataset("site/cube", data=ramp(dtype="f4"), scaleoffset=1, shuffle=True)
        cube.attrs.update(
            {"Data_Ignore_Value": 1.0, "note": np.bytes_("fixed"), "none": h5py.Empty("f")}
        )
        file["site/spectral/Wavelength"], file["lat"] = WAVELENGTHS, LATITUDE
        file["site/spectral/Wavelength"].make_scale("nm")
        cube.dims[2].attach_scale(file["site/spectral/Wavelength"])
        file["table"] = np.array([(1, 2.5)], [("id", "i4"), ("value", "f8")])
        file["soft"], file["a_twin"] = h5py.SoftLink("/site/cube"), file["site/spectral"]
        file["outside"] = h5py.ExternalLink("absent.h5", "/x")
        file["pointers"] = np.array([file["lat"].ref], h5py.ref_dtype)
        file.attrs["main"] = cube.ref
    scene = io.read("a.h5")
    assert (scene.nodata, list(scene.wavelengths)) == (1, list(WAVELENGTHS))
    io.write("b.h5", scene.with_data(ramp() + 0.125).select(*PART))
    with h5py.File("b.h5") as file:
        cube = file[file.attrs["main"]]
        assert_array_equal(file["soft"], ramp()[PART] + 0.125)
        assert (cube.name, cube.attrs["note"], file.userblock_size) == ("/site/cube", b"fixed", 512)
        assert_array_equal(cube.dims[2][0], WAVELENGTHS[1::2])
        assert_array_equal(file[file["pointers"][0]], LATITUDE[PART[:2]])
        assert file["table"][0]["value"] == 2.5
        assert file["a_twin"] == file["site/spectral"]
        assert file.get("outside", getlink=True).filename == "absent.h5"
    with pytest.warns(UserWarning, match="cannot hold: pointers, table"):
        io.write("b.nc", scene)


def test_netcdf_named_as_hdf5_is_still_netcdf():
    swath().to_netcdf("a.nc")
    shutil.copy("a.nc", "a.h5")
    io.write("b.h5", io.read("a.h5").select(*PART))
    with xarray.open_dataset("b.h5", engine="netcdf4") as output:
        assert output.radiance.sizes == {"time": 1, "x": 4, "wl": 3, "y": 5}
        assert_array_equal(output.lat, LATITUDE[PART[:2]])


@pytest.mark.parametrize("compressed", [False, True])
def test_mat_5_keeps_structures_cells_and_the_rest(compressed):
    others = {"cell": np.array(["a", 2], object), "z": [[1 + 2j]], "thin": sparse.eye(3).tocsc()}
    hsi = {"Data": ramp(), "wl": WAVELENGTHS[:, None], "site": "Pavia"}
    savemat("a.mat", {"hsi": hsi, "lat": LATITUDE, **others}, do_compression=compressed)
    scene = io.read("a.mat", "hsi.Data")
    io.write("b.mat", scene.with_data(2 * ramp()).select(*PART))
    output = loadmat("b.mat")
    assert_array_equal(output["hsi"]["Data"][0, 0], 2 * ramp()[PART], strict=True)
    assert_array_equal(output["hsi"]["wl"][0, 0], WAVELENGTHS[1::2, None], strict=True)
    assert_array_equal(output["lat"], LATITUDE[PART[:2]])
    assert (output["hsi"]["site"][0, 0], output["cell"][0, 0], output["z"]) == (
        "Pavia",
        "a",
        1 + 2j,
    )
    assert output["thin"].nnz == 3


def test_mat_73_is_transposed_and_keeps_its_cells():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["image"], file["wl"] = ramp(dtype="f8").T, WAVELENGTHS[None]
        file["#refs#/a"] = ramp((3, 3, 3), "f8")
        file["cell"] = np.array([[file["#refs#/a"].ref]], h5py.ref_dtype)
        for name, kind in {"image": "double", "wl": "double", "cell": "cell"}.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with open("a.mat", "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    scene = io.read("a.mat")
    assert_array_equal(scene.data[PART], ramp()[PART])
    io.write("b.mat", scene.select(*PART), dtype="float32")
    assert Path("b.mat").read_bytes()[:128] == Path("a.mat").read_bytes()[:128]
    with h5py.File("b.mat") as file:
        assert_array_equal(file["image"], ramp()[PART].T)
        assert_array_equal(file["wl"][...], WAVELENGTHS[None, 1::2], strict=True)
        assert file["image"].attrs["MATLAB_class"] == b"single"
        assert_array_equal(file[file["cell"][0, 0]], ramp((3, 3, 3)))
    io.write("c.mat", io.read("a.mat", nodata=7))
    io.write("d.mat", io.read("c.mat", nodata=-12345))
    assert (io.read("c.mat").nodata, io.read("d.mat").nodata) == (7, -12345)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_finds_the_band_axis_and_never_unpickles(save):
    cube = np.asfortranarray(ramp().transpose(2, 0, 1))
    save("a.npz", cube=cube, wavelengths=WAVELENGTHS, notes=np.array([{"a": 1}]))
    scene = io.read("a.npz")
    assert_array_equal(scene.data[PART], ramp()[PART])
    io.write("b.npz", scene)
    with np.load("b.npz", allow_pickle=True) as output:
        assert (output.files, output["notes"][0]) == (["cube", "wavelengths", "notes"], {"a": 1})
        assert_array_equal(output["cube"], cube)


@pytest.mark.parametrize("version", [2, 3])
def test_a_lone_zarr_array_stays_one(version):
    array = zarr.create_array("a.zarr", data=ramp(), chunks=(4, 4, 6), zarr_format=version)
    array.attrs["wavelength"] = list(WAVELENGTHS)
    scene = io.read("a.zarr")
    assert scene.nodata is None
    for _ in range(2):
        io.write("b.zarr", scene.select(*PART), overwrite=True)
    output = zarr.open_array("b.zarr")
    assert_array_equal(output, ramp()[PART])
    assert (output.chunks, output.attrs["wavelength"]) == ((4, 4, 3), [410, 430, 450])
    io.write("b.npz", scene)
    assert_array_equal(np.load("b.npz")["cube"], ramp())


def test_a_folder_is_replaced_only_if_it_is_another_store():
    zarr.create_array("a.zarr", data=ramp())
    Path("b.zarr").mkdir()
    with pytest.raises(IsADirectoryError):
        io.write("b.zarr", ramp(), overwrite=True)
    with pytest.raises(ValueError, match="overlaps the input"):
        io.write("a.zarr/inner.zarr", io.read("a.zarr"))


def test_several_cubes_are_listed_and_a_quick_look_is_not_one():
    np.savez("a.npz", hs=ramp(), rgb=ramp((9, 8, 3), "u1"), mask=ramp() > 3, lat=LATITUDE)
    assert io.read("a.npz").origin.variable == "hs"
    assert io.read("a.npz", "rgb").shape == (9, 8, 3)
    np.savez("b.npz", hs=ramp(), ms=ramp((9, 8, 4)), n=3)
    with pytest.raises(ValueError, match=r"hs \(9 x 8 x 6\), ms \(9 x 8 x 4\)\. Pick"):
        io.read("b.npz")
    with pytest.raises(ValueError, match=r"no one cube named 'HS'\. It has: hs"):
        io.read("b.npz", "HS")
    np.savez("c.npz", n=3)
    with pytest.raises(ValueError, match="holds no cube"):
        io.read("c.npz")


@pytest.mark.parametrize("axis", [0, 1])
def test_a_file_that_leaves_the_band_axis_open_asks_for_it(axis):
    with h5py.File("a.h5", "w") as file:
        file["cube"] = np.moveaxis(np.zeros((130, 130, 20), "u1"), 2, axis)
    with pytest.raises(ValueError, match=f"channel_axis={axis}"):
        io.read("a.h5")
    with h5py.File("a.h5", "a") as file:
        file.attrs["wavelengths"] = np.arange(20.0)
    assert io.read("a.h5").shape == (130, 130, 20)


def test_a_regular_grid_of_degrees_becomes_a_map():
    coords = {"lat": 50 - np.arange(9) / 10, "lon": 7 + np.arange(8) / 10}
    xarray.DataArray(ramp(), coords, ("lat", "lon", "t"), "cube").to_netcdf("a.nc")
    io.write("b.tif", io.read("a.nc"))
    with rasterio.open("b.tif") as dataset:
        assert dataset.crs.to_epsg() == 4326
        assert_allclose(dataset.xy(8, 7), (7.7, 49.2))
