"""Private tags, EXIF and colours are kept where the output can hold them, and else named."""

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, PngImagePlugin

from gpunoise import io
from tests.files import by_gdal, open_tiff, ramp

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("error:.*cannot hold", "ignore:JPEG is lossy"),
]

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PRIVATE = [
    (65001, "d", 2, (0.125, 7.0)),
    (65002, "s", 0, "stage 4"),
    (65003, "2I", 1, (3, 8)),
    (65004, "h", 1, -5),
]


def private_tags(name, page=0):
    with tifffile.TiffFile(name) as file:
        return {tag.code: tag.value for tag in file.pages[page].tags if tag.code > 65000}


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"bigtiff": True, "tile": (16, 16)}])
def test_private_tags_reach_a_tiff_whatever_its_form(options):
    tifffile.imwrite(
        "a.tif", ramp((20, 18)), extratags=[(*tag, True) for tag in PRIVATE], **options
    )
    io.write("b.tif", io.read("a.tif").select(slice(2, None)), "float32")
    assert private_tags("b.tif") == private_tags("a.tif") != {}
    assert_array_equal(by_gdal("b.tif"), ramp((20, 18, 1))[2:])
    for name in ("b.hdr", "b.h5", "b.npy"):
        with pytest.warns(UserWarning, match="cannot hold: .*private tags 65001 65002 65003 65004"):
            io.write(name, io.read("a.tif"))


def test_each_page_of_a_stack_keeps_its_own_tags():
    with tifffile.TiffWriter("a.tif") as writer:
        for number, page in enumerate(ramp().transpose(2, 0, 1)):
            tags = [(65010, "H", 1, number, True)] + [(*PRIVATE[1], True)] * (number == 0)
            writer.write(page, metadata=None, extratags=tags)
    io.write("b.tif", io.read("a.tif").select(bands=[4, 2]))
    assert [private_tags("b.tif", page) for page in (0, 1)] == [
        {65002: "stage 4", 65010: 4},
        {65010: 2},
    ]
    assert_array_equal(io.read("b.tif").data, ramp()[:, :, [4, 2]])


def test_added_tags_leave_a_geotiff_and_its_mask_whole():
    with open_tiff("a.tif", ramp((9, 8, 3), "u1"), photometric="rgb") as dataset:
        dataset.write_mask(np.tri(9, 8, dtype=bool))
    io.tiff_directory.add_to_pages(
        io.read("a.tif").files[0], [{65001: io.tiff_directory.Tag(7, b"abcde")}]
    )
    io.write("b.tif", io.read("a.tif"))
    with rasterio.open("b.tif") as dataset:
        assert_array_equal(dataset.dataset_mask() > 0, np.tri(9, 8))
        assert (dataset.crs.to_epsg(), private_tags("b.tif")) == (32611, {65001: b"abcde"})


def test_a_tag_that_points_into_its_own_file_is_named():
    tifffile.imwrite("a.tif", ramp((9, 8)), extratags=[(33560, "I", 1, 8, True)])
    with pytest.warns(UserWarning, match="cannot hold: the private tags 33560"):
        io.write("b.tif", io.read("a.tif"))


def photograph(name):
    exif = Image.Exif()
    exif.update({274: 6, 271: "Maker", 34665: {34855: 3200}, 34853: {1: "N"}})
    picture = Image.fromarray(ramp((6, 9, 3), "u1"))
    picture.save(name, exif=exif, icc_profile=PROFILE, dpi=(254, 254))


@pytest.mark.parametrize("last", [".tif", ".png", ".jpg"])
@pytest.mark.parametrize("between", [".tif", ".png", ".jpg"])
def test_exif_and_the_profile_pass_between_pictures_and_tiffs(between, last):
    photograph("a.jpg")
    io.write("b" + between, io.read("a.jpg"))
    io.write("c" + last, io.read("b" + between))
    with Image.open("c" + last) as picture:
        exif = picture.getexif()
        assert (exif[274], exif[271], exif.get_ifd(34665)[34855], exif.get_ifd(34853)[1]) == (
            6,
            "Maker",
            3200,
            "N",
        )
        assert (picture.info["icc_profile"], picture.info["dpi"]) == (PROFILE, (254, 254))


def test_what_is_lost_is_named():
    photograph("a.png")
    with pytest.warns(UserWarning, match="orientation, EXIF, the GPS position, the colour profile"):
        io.write("b.hdr", io.read("a.png"))
    with pytest.warns(UserWarning, match="cannot hold: the colour profile.$"):
        io.write("b.tif", io.read("a.png").select(bands=[0]))
    tifffile.imwrite(
        "c.tif",
        ramp((9, 8), "u1"),
        extratags=[(65001, "B", 70000, bytes(70000), True), (274, "H", 1, 3, True)],
    )
    with pytest.warns(UserWarning, match="cannot hold: .*the private tags 65001.$"):
        io.write("c.jpg", io.read("c.tif"))
    with Image.open("c.jpg") as picture:
        assert picture.getexif()[274] == 3


@pytest.mark.parametrize("between", [".png", ".tif", ".jpg"])
def test_gamma_and_chromaticities_come_back_to_a_png(between):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (55556).to_bytes(4))
    chunks.add(b"cHRM", np.arange(30000, 38000, 1000, ">u4").tobytes())
    Image.fromarray(ramp((6, 9, 3), "u1")).save("a.png", pnginfo=chunks)
    with pytest.warns(UserWarning, match="the chromaticities, gamma"):
        io.write("b.nc", io.read("a.png"))
    io.write("b" + between, io.read("a.png"))
    io.write("c.png", io.read("b" + between))
    with Image.open("a.png") as before, Image.open("c.png") as after:
        assert before.info.items() <= after.info.items()


def test_a_png_s_text_after_its_pixels_is_kept():
    Image.fromarray(ramp((6, 9), "u1")).save("a.png")
    with open("a.png", "r+b") as file:
        file.seek(-12, 2)
        PngImagePlugin.putchunk(file, b"tEXt", b"gamma\0not a number")
        PngImagePlugin.putchunk(file, b"IEND", b"")
    assert io.read("a.png").metadata.fields == {"gamma": "not a number"}


def test_damaged_exif_leaves_a_picture_readable():
    Image.fromarray(ramp((6, 9), "u1")).save("a.png", exif=b"II*\0\xff\xff\0\0")
    assert_array_equal(io.read("a.png").data, ramp((6, 9, 1)))
