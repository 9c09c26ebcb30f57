"""Which variable is the measurement, where its bands are, and what is no data at all."""

import shutil
import time
import tracemalloc
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from gpunoise import io
from gpunoise.io.axes import Axes, find_band_axis
from gpunoise.io.envi_header import Header
from tests.files import envi_header, ramp, save_envi

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("dims", "counts", "axis"),
    [
        ("radiance_band northing easting", (), 0),
        ("number_of_lines wavelength_3d pixels_per_line", (), 1),
        ("blue_bands scans ccd_pixels", (), 0),
        ("Energy height width", (), 0),
        ("XDim time YDim", (), 1),
        ("y x band", (7,), 2),
        ("dim_0 dim_1 dim_2", (8,), 1),
        ("dim_0 dim_1 dim_2", (7, 9), 2),
        ("dim_0 dim_1 dim_2", (99,), None),
    ],
)
def test_names_and_then_wavelengths_settle_the_band_axis(dims, counts, axis):
    assert find_band_axis((7, 8, 9), dims.split(), counts) == axis


@pytest.mark.parametrize(
    ("shape", "dims", "counts"),
    [((8, 8, 9), (), (8,)), ((7, 8, 9), "abx", ()), ((900, 66, 1000), (), ())],
)
def test_bands_that_are_not_last_and_not_settled_are_asked_for(shape, dims, counts):
    with pytest.raises(ValueError, match="channel_axis=1"):
        find_band_axis(shape, dims, counts)


@pytest.mark.parametrize(
    ("shape", "dims", "counts", "scene"),
    [
        ((1, 1, 1, 9, 8), (), (), (9, 8, 1)),
        ((1, 9, 8, 1), (), (1,), (9, 8, 1)),
        ((1, 9, 9), (), (), (9, 9, 1)),
        ((1, 69, 50), (), (), (1, 69, 50)),
        ((1, 1, 69, 50), (), (50,), (1, 69, 50)),
        ((1, 5, 1, 9, 8), "CTZYX", (), (9, 8, 5)),
        ((1, 1, 5, 1, 8), "CTZYX", (), (1, 8, 5)),
        ((9, 1, 5, 8, 1), "YCZXT", (), (9, 8, 5)),
    ],
)
def test_axes_of_length_1_are_set_aside(shape, dims, counts, scene):
    assert Axes.of_shape(shape, None, dims, counts).scene_shape(shape) == scene


def test_a_series_with_two_long_axes_besides_the_picture_is_refused():
    with pytest.raises(ValueError, match=r"\(C, T, Z, Y, X\) has more dimensions"):
        Axes.of_shape((2, 3, 1, 9, 8), None, "CTZYX")
    tifffile.imwrite("a.tif", ramp((2, 5, 9, 8)), metadata={"axes": "CTYX"}, photometric=1)
    with pytest.raises(ValueError, match=r"make no cube.*CTYX"):
        io.read("a.tif")


@pytest.mark.parametrize("axes", ["CTZYX", "YXE"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_labelled_tiff_series(axes, compression):
    values = ramp() if axes == "YXE" else ramp().transpose(2, 0, 1)[None, :, None]
    tifffile.imwrite("a.tif", values, metadata={"axes": axes}, compression=compression)
    io.write("b.tif", io.read("a.tif"))
    assert_array_equal(io.read("b.tif").data, ramp())


@pytest.mark.parametrize("ending", [".h5", ".nc", ".zarr", ".mat", ".npz", ".tif"])
@pytest.mark.filterwarnings("ignore:.*cannot hold", "ignore:Consolidated")
def test_a_microscope_s_image_with_steps_as_scales_is_read_and_saved(ending):
    with h5py.File("a.h5", "w") as file:
        image = file.create_dataset("scan/image", data=ramp((1, 1, 1, 20, 18)))
        for axis, name in ((3, "b"), (4, "a")):
            file[f"scan/{name}"] = 1e-6
            file[f"scan/{name}"].make_scale()
            image.dims[axis].attach_scale(file[f"scan/{name}"])
        image.attrs["CLASS"] = np.bytes_("IMAGE")
        file["small"], file["thumbnails/grey"] = ramp((10, 9, 4), "u1"), ramp((40, 40))
    io.write("b" + ending, io.read("a.h5").select(slice(2, None)))
    assert_array_equal(io.read("b" + ending).data, ramp((20, 18, 1))[2:])
    if ending == ".h5":
        with h5py.File("b.h5") as file:
            image = file["scan/image"]
            assert (image.attrs["CLASS"], image.dims[4][0].name) == (b"IMAGE", "/scan/a")


def test_a_photograph_is_chosen_over_its_labels():
    np.savez("a.npz", photo=ramp((9, 8, 3), "u1"), labels=ramp((9, 8)))
    assert io.read("a.npz").origin.variable == "photo"


@pytest.mark.parametrize("flagged", [0, 1])
@pytest.mark.parametrize("bands", [1, 6])
def test_a_thumbnail_on_a_tiff_s_first_page_is_passed_over(bands, flagged):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(ramp((4, 4, 3), "u1"), metadata=None, subfiletype=flagged)
        for page in ramp((9, 8, bands)).transpose(2, 0, 1):
            writer.write(page, metadata=None)
    io.write("b.tif", io.read("a.tif"))
    assert_array_equal(io.read("b.tif").data, ramp((9, 8, bands)))


def save_with_gaps(dtype, format="NETCDF4", **attrs):
    """The first row is never written."""
    with netCDF4.Dataset("a.nc", "w", format=format) as file:
        for name, size in zip(("y", "x", "band"), (9, 8, 3), strict=True):
            file.createDimension(name, size)
        cube = file.createVariable("cube", dtype, ("y", "x", "band"))
        cube[1:] = ramp((8, 8, 3)) % 99
        cube.setncatts(attrs)


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_netcdf_s_default_fill_is_missing_and_stays_so(dtype):
    save_with_gaps(dtype)
    shutil.copy("a.nc", "a.h5")
    outputs = {"b.nc": None, "c.nc": "float64", "b.zarr": None, "b.hdr": None}
    for name, stored in outputs.items():
        io.write(name, io.read("a.nc"), stored)
    for name in ("a.nc", "a.h5", *outputs):
        assert_array_equal(io.read(name).missing[...].sum(axis=(1, 2)), [24] + [0] * 8, name)
    with netCDF4.Dataset("b.nc") as file:
        assert (file["cube"].ncattrs(), file["cube"][:].mask.sum()) == ([], 24)


@pytest.mark.parametrize("attrs", [{"missing_value": np.int16(5)}, {"_Unsigned": "true"}])
def test_the_default_fill_beside_other_conventions(attrs):
    save_with_gaps("i2", "NETCDF3_CLASSIC", **attrs)
    io.write("b.nc", io.read("a.nc"))
    io.write("b.h5", io.read("a.nc"))
    for name in ("a.nc", "b.nc", "b.h5"):
        assert io.read(name).missing[...].sum() == 24 + 2 * ("missing_value" in attrs)


def test_saturated_values_are_no_default_fill():
    save_with_gaps("u1")
    io.write("b.nc", np.full((9, 8, 3), 65535, "u2"))
    assert (io.read("a.nc").nodata, io.read("b.nc").nodata) == (None, None)


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("a.hdf", b"\x0e\x03\x13\x01", "HDF4, which is not read"),
        ("a.nc", b"\x0e\x03\x13\x01", "HDF4, which is not read"),
        ("a.jp2", b"\0\0\0\x0cjP  \r\n", "JPEG 2000"),
        ("a.img", b"EHFA_HEADER_TAG", "ERDAS"),
        ("a", bytes(128) + b"DICM", "DICOM"),
        ("a.h5", b"CDF\x01", r"classic NetCDF file .* \.nc"),
        ("a.png", b"II*\0", r"TIFF file .* \.tif"),
    ],
)
def test_an_error_names_the_format(name, start, message):
    Path(name).write_bytes(start + bytes(500))
    with pytest.raises(ValueError, match=message):
        io.read(name)


def test_raw_values_may_look_like_another_format():
    save_envi("a.img", np.frombuffer(b"GRIB", "u1").reshape(2, 2, 1))
    assert io.read("a.img").shape == (2, 2, 1)


@pytest.mark.parametrize(("dtype", "step"), [("u1", 257), ("u1", 256), ("u2", 1)])
def test_a_tiff_s_grey_palette_is_no_palette(dtype, step):
    greys = np.tile(np.arange(np.iinfo(dtype).max + 1) * step, (3, 1)).astype("u2")
    tifffile.imwrite("a.tif", ramp((9, 8), dtype), colormap=greys)
    io.write("b.tif", io.read("a.tif"))
    assert_array_equal(tifffile.imread("b.tif"), ramp((9, 8)))
    tifffile.imwrite("c.tif", ramp((9, 8), dtype), colormap=greys[:, ::-1])
    with pytest.raises(ValueError, match="palette"):
        io.read("c.tif")


@pytest.mark.parametrize(("entries", "step"), [(256, 1), (16, 17), (100, 1)])
def test_a_png_s_grey_palette_is_no_palette(entries, step):
    picture = Image.fromarray(ramp((9, 8), "u1") % 16)
    picture.putpalette(np.repeat(step * np.arange(entries), 3).tolist())
    picture.save("a.png", transparency=2)
    scene = io.read("a.png")
    assert_array_equal(scene.data, step * (ramp((9, 8, 1)) % 16))
    assert scene.nodata == 2 * step


@pytest.mark.parametrize("name", ["a.hdr", "a.h5", "a.npy"])
def test_a_claim_of_countless_bands_is_refused_at_no_cost(name):
    shape = 1, 1, 10**8
    Path("a.hdr").write_text(envi_header(shape, "u1"))
    np.lib.format.open_memmap("a.npy", "w+", "u1", shape).flush()  # sparse
    Path("a.img").symlink_to("a.npy")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("cube", shape, "u1", chunks=True).attrs["scale_factor"] = 2
    io.formats.format_of(Path(name)).load()
    tracemalloc.start()
    with pytest.raises(ValueError, match="claims 100,000,000 bands"):
        io.read(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 70e6  # a header is read into a buffer of up to 64 MiB


@pytest.mark.parametrize(
    "line",
    [
        "{0}",
        "{0}x",
        "key{0}x = 1",
        "key = {{a}}{0}b}}",
        "key ={0}",
        "key = {{{1}x}}",
        "band names = {{{2}}}",
    ],
)
def test_long_runs_in_a_header_take_no_time(line):
    save_envi("a.img", ramp((2, 2, 1)))
    with open("a.hdr", "a") as header:
        header.write(line.format(" " * 200_000, "\n" * 200_000, "(" * 200_000) + "\nlast = 7\n")
    started = time.process_time()
    assert not io.read("a.hdr").kept_bands.any()
    assert Header.load(Path("a.hdr")).fields["last"] == "7"
    assert time.process_time() - started < 5  # a quadratic search would take minutes
