import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from gpunoise import io
from gpunoise.io import rasters
from tests.files import by_gdal, envi_header, names, open_tiff, ramp, rich_fields

pytestmark = pytest.mark.usefixtures("folder")

TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


@pytest.mark.parametrize(
    "layout", [{}, {"interleave": "band"}, TILES | {"compress": "zstd", "predictor": 2}]
)
def test_all_but_statistics_and_overviews_carries_over(layout):
    cube = ramp((40, 36, 4))
    with open_tiff("a.tif", cube, nodata=-1, **layout) as dataset:
        dataset.update_tags(AREA_OR_POINT="Point", mission="x")
        dataset.update_tags(ns="IMD", satid="WV03")
        dataset.update_tags(2, wavelength="550", STATISTICS_MEAN="3")
        dataset.descriptions, dataset.units = list("abcd"), ["W"] * 4
        dataset.scales, dataset.offsets = [1, 2, 3, 4], [0, 0, 0.5, 0]
        dataset.build_overviews([2])
    io.write("b.tif", io.read("a.tif"))
    assert_array_equal(by_gdal("b.tif"), cube)
    with rasterio.open("a.tif") as first, rasterio.open("b.tif") as second:
        for name in ("profile", "descriptions", "units", "scales", "offsets", "colorinterp"):
            assert getattr(first, name) == getattr(second, name)
        for domain in (None, "IMD", "IMAGE_STRUCTURE"):
            assert first.tags(ns=domain).items() <= second.tags(ns=domain).items()
        assert (second.tags(2), second.overviews(1)) == ({"wavelength": "550"}, [])
    io.write("c.tif", io.read("a.tif").select(bands=[1]))
    with rasterio.open("c.tif") as third:
        assert (third.tags(ns="IMD"), third.tags(1)["wavelength"]) == ({"satid": "WV03"}, "550")
    assert names(".") == ["a.IMD", "a.tif", "b.tif", "c.tif"]


def test_windows_from_many_threads(monkeypatch):
    monkeypatch.setattr(rasters, "STRIP_BYTES", 3000)
    cube = ramp((70, 50, 4))
    open_tiff("a.tif", cube, compress="lzw", **TILES).close()
    data = io.read("a.tif").data
    keys = [np.s_[top::step, 7::step, ::-2] for top in (0, 15, 69) for step in (1, 3, 20)]
    with ThreadPoolExecutor(4) as pool:
        for key, values in zip(keys, pool.map(data.__getitem__, keys), strict=True):
            assert_array_equal(values, cube[key])
    assert_array_equal(pickle.loads(pickle.dumps(data)), cube)


def test_lossy_compression_does_not_carry_over(rng):
    cube = rng.integers(0, 255, (32, 32, 3), "u1")
    open_tiff("a.tif", cube, compress="jpeg", photometric="ycbcr", **TILES).close()
    io.write("b.tif", io.read("a.tif").with_data(cube))
    assert_array_equal(by_gdal("b.tif"), cube)


def test_a_mask_hides_pixels_and_follows_a_window():
    hidden = np.tri(9, 8, -3, bool)
    with open_tiff("a.tif", ramp()) as dataset:
        dataset.write_mask(~hidden)
    scene = io.read("a.tif")
    assert_array_equal(scene.missing[:, :, 4], hidden)
    io.write("b.tif", scene.select(slice(2, None)))
    with rasterio.open("b.tif") as dataset:
        assert_array_equal(dataset.dataset_mask() == 0, hidden[2:])
    with pytest.warns(UserWarning, match="cannot hold: mask"):
        io.write("b.hdr", scene)


def test_a_scan_keeps_its_xmp_and_its_sense_of_white():
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">a=1</x:xmpmeta>'
    extra = [("XMP", "B", None, xmp, True)]
    tifffile.imwrite("a.tif", ramp((9, 8), "u1"), photometric="miniswhite", extratags=extra)
    io.write("b.tif", io.read("a.tif").select(slice(4)))
    with tifffile.TiffFile("b.tif") as file:
        page = file.pages.first
        assert (page.tags["XMP"].value, page.photometric.name) == (xmp, "MINISWHITE")
        assert not file.is_shaped
        assert_array_equal(file.asarray(), ramp((4, 8)))


@pytest.mark.parametrize("name", ["a.tif", "a.hdr"])
def test_a_header_that_envi_put_beside_a_tiff_is_honoured(name):
    open_tiff("a.tif", ramp()).close()
    Path("a.hdr").write_text(envi_header((9, 8, 6), "i2", file_type="TIFF", **rich_fields(6)))
    io.write("b.tif", io.read(name))
    scene = io.read("b.tif")
    assert (scene.wavelengths[0], scene.kept_bands.sum(), scene.nodata) == (400.5, 1, -9999)
    with pytest.raises(ValueError, match="would share"):
        io.write("a.img", io.read(name), overwrite=True)


def test_a_fourth_band_of_bytes_does_not_become_alpha():
    io.write("a.tif", ramp((5, 5, 4), "u1"))
    assert not io.read("a.tif").kept_bands.any()


@pytest.mark.parametrize("via", ["b.tif", "b.hdr", "b.nc"])
def test_control_points_and_rpcs_follow_a_window(via):
    points = [GroundControlPoint(r, c, 10 + c / 8, 50 - r / 8) for r, c in [(0, 0), (8, 0), (8, 7)]]
    terms = [1.0] + [0.0] * 19
    rpcs = RPC(1, 2, 3, 4, terms, terms, 100, 5, 6, 7, terms, terms, 200, 8)
    open_tiff("a.tif", ramp(), transform=None, crs="EPSG:4326", gcps=points, rpcs=rpcs).close()
    io.write(via, io.read("a.tif").select(slice(1, None)))
    io.write("c.tif", io.read(via).select(slice(1, None), slice(3, None)))
    with rasterio.open("c.tif") as dataset:
        last = dataset.gcps[0][-1]
        assert_allclose([last.row, last.col, last.x, last.y], [6, 4, 10.875, 49])
        assert (dataset.rpcs.line_off, dataset.rpcs.samp_off) == (98, 197)


def test_wavelengths_in_descriptions():
    with open_tiff("a.tif", ramp((4, 4, 2))) as dataset:
        dataset.descriptions = ["Blue (0.47 Micrometers)", "0.55 Micrometers"]
    assert_allclose(io.read("a.tif").metadata.spectral_axis()[0], [470, 550])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zlib", "metadata": None, "description": "stack"},
        {"byteorder": ">", "bigtiff": True},
        {"imagej": True, "metadata": {"axes": "ZYX", "Labels": list("abcdef"), "unit": "um"}},
        {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": list("abcdef")}}},
    ],
)
def test_a_stack_stays_a_stack(options):
    pages = ramp(dtype="u2").transpose(2, 0, 1)
    tifffile.imwrite("a.tif", pages, resolution=(4, 4), **options)
    scene = io.read("a.tif")
    assert_array_equal(scene.data[1:, ::2], ramp()[1:, ::2])
    io.write("b.tif", scene)
    io.write("c.tif", scene.select(slice(1, 8), bands=slice(1, 4)))
    with tifffile.TiffFile("a.tif") as first, tifffile.TiffFile("b.tif") as second:
        assert_array_equal(second.asarray(), pages)
        for name in ("resolution", "compression"):
            assert getattr(first.pages.first, name) == getattr(second.pages.first, name)
        assert first.series[0].kind == second.series[0].kind or "description" in options
    assert io.read("b.tif").metadata == scene.metadata
    assert_array_equal(io.read("c.tif").data, ramp()[1:8, :, 1:4])
    if options.keys() & {"imagej", "ome"}:
        assert io.read("c.tif").metadata.bands["band names"] == ("b", "c", "d")


def test_a_stack_with_a_page_for_each_row_asks_for_the_axis():
    tifffile.imwrite("a.tif", ramp())
    with pytest.raises(ValueError, match="channel_axis=-1"):
        io.read("a.tif")
    io.write("b.tif", io.read("a.tif", channel_axis=-1))
    assert_array_equal(tifffile.imread("b.tif"), ramp())


def test_a_thumbnail_page_is_no_band():
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(ramp((20, 20, 3), "u1"), metadata=None)
        writer.write(ramp((5, 5, 3), "u1"), metadata=None)
    assert_array_equal(io.read("a.tif").data, ramp((20, 20, 3), "u1"))


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_png_keeps_its_notes_and_its_world_file(bands):
    notes, exif = PngImagePlugin.PngInfo(), Image.Exif()
    notes.add_text("Author", "Zoë")
    exif[274] = 6
    pixels = ramp((6, 5, bands), "u1").squeeze()
    Image.fromarray(pixels).save("a.png", pnginfo=notes, exif=exif, dpi=(254, 254))
    Path("a.pgw").write_text("2\n0\n0\n-2\n101\n899\n")
    scene = io.read("a.png")
    assert scene.kept_bands.sum() == (bands in (2, 4))
    io.write("b.png", scene)
    with Image.open("b.png") as picture:
        assert_array_equal(picture, pixels)
        assert (picture.text, picture.getexif()[274]) == ({"Author": "Zoë"}, 6)
        assert picture.info["dpi"] == (254, 254)
    with rasterio.open("b.png") as dataset:
        assert dataset.transform == rasterio.Affine(2, 0, 100, 0, -2, 900)


@pytest.mark.parametrize("bands", [1, 3])
def test_no_data_becomes_a_png_s_transparent_colour(bands):
    pixels = ramp((6, 5, bands), "u1")
    pixels[2] = 0
    io.write("a.png", io.Scene.of_array(pixels, nodata=0))
    assert_array_equal(io.read("a.png").missing, pixels == 0)


def test_jpeg_is_written_at_its_best_and_with_a_warning(rng):
    pixels = rng.integers(0, 255, (32, 32, 3), "u1")
    with pytest.warns(UserWarning, match="lossy"):
        io.write("a.jpg", pixels)
    assert np.abs(io.read("a.jpg").data - pixels.astype(int)).mean() < 1
