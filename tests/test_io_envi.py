import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from spectral.io import envi as spectral_envi

from gpunoise import io
from gpunoise.io import raw
from tests.files import (
    ORDERS,
    by_gdal,
    contents,
    envi_header,
    names,
    open_tiff,
    ramp,
    rich_fields,
    save_envi,
)

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("interleave", ORDERS)
@pytest.mark.parametrize("dtype", ["<i2", ">i2", ">f4"])
def test_a_copy_is_the_same_to_other_readers(interleave, dtype):
    save_envi("a.img", ramp(dtype=dtype), interleave, **rich_fields(6))
    io.write("b.hdr", io.read("a.img"))
    assert Path("b.img").read_bytes() == Path("a.img").read_bytes()
    before, after = spectral_envi.open("a.hdr"), spectral_envi.open("b.hdr")
    assert after.metadata == before.metadata | {"file type": "ENVI Standard"}
    with rasterio.open("a.img") as first, rasterio.open("b.img") as second:
        assert (first.profile, first.descriptions) == (second.profile, second.descriptions)
        assert (first.scales, first.offsets) == (second.scales, second.offsets)
    assert_array_equal(io.read("b.hdr").data, ramp())


@settings(max_examples=60)
@given(
    interleave=st.sampled_from(list(ORDERS)),
    key=st.tuples(*(st.slices(size) | st.integers(-size, size - 1) for size in (9, 8, 6))),
    seek=st.sampled_from([1, 1 << 13]),
)
def test_any_window_is_numpy_s(monkeypatch, interleave, key, seek):
    monkeypatch.setattr(raw, "_WORTH_A_SEEK", seek)
    monkeypatch.setattr(raw, "_RUN_BYTES", 40)
    save_envi("a.img", ramp(dtype=">i2"), interleave)
    data = pickle.loads(pickle.dumps(io.read("a.hdr"))).data
    assert_array_equal(data[key], ramp()[key], strict=True)
    assert_array_equal(data[..., [4, 1]], ramp()[..., [4, 1]])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text.replace("byte order = 0\n", "").replace("header offset = 0\n", ""),
        lambda text: text.replace("byte order = 0", "byte order =").replace("fwhm", "sun =\nfwhm"),
        lambda text: text.replace("samples", "; lines = 99\nsamples").replace(", 4", ",\n;c\n4"),
        lambda text: text.replace("lines = 9", "lines = 9 ; rows").replace("}\n", "} ; end\n"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.upper(),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda text: text.replace(" = ", "\t  =   ").replace("\n", "  \n\n"),
        lambda text: text.replace(" = {", " =\n{\n").replace("{\n1, 1, 0", "{1., 1.0, 0."),
        lambda text: text.replace("450.50}", "450.50,}"),
    ],
)
def test_untidy_headers_read_like_a_clean_one(spoil):
    save_envi("a.img", ramp(), **rich_fields(6))
    Path("a.hdr").write_bytes(spoil(Path("a.hdr").read_text()).encode())
    scene = io.read("a.hdr")
    assert_array_equal(scene.data, ramp())
    assert_array_equal(scene.wavelengths, 400.5 + 10 * np.arange(6))
    assert_array_equal(scene.metadata.numbers("fwhm"), 5 + np.arange(6) / 4)
    assert (scene.nodata, list(np.flatnonzero(scene.kept_bands))) == (-9999, [2])
    io.write("b.hdr", scene)
    assert io.read("b.hdr").metadata == scene.metadata
    assert_array_equal(by_gdal("b.img"), ramp())


def test_comments_foreign_bytes_and_an_embedded_header_survive():
    Path("a.img").write_bytes(b"LABEL" + ramp().tobytes())
    header = envi_header((9, 8, 6), "i2", "bip", header_offset=5).encode()
    Path("a.hdr").write_bytes(header + b"; by hand\nsite = Z\xfcrich\n")
    io.write("b.hdr", io.read("a.hdr"))
    assert Path("b.img").read_bytes() == Path("a.img").read_bytes()
    assert {b"; by hand", b"site = Z\xfcrich"} < set(Path("b.hdr").read_bytes().splitlines())
    for name in ("c.tif", "c.nc", "c.h5"):
        io.write(name, io.read("a.hdr"))
        assert io.read(name).metadata.fields["site"] == "Z\ufffdrich"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lines": 10}, "holds 864 bytes, but a.hdr describes 960"),
        ({"lines": 10**15}, "holds 864 bytes, but a.hdr describes 96,000,000,000,000,000"),
        ({"header_offset": 1}, "describes 865"),
        ({"lines": ""}, "lacks 'lines'"),
        ({"bands": -6}, "an integer from 1"),
        ({"samples": "eight"}, "an integer from 1"),
        ({"data_type": 7}, "data type = 7"),
        ({"data_type": 6, "lines": 2, "samples": 9}, "complex"),
        ({"byte_order": 2}, "0 or 1"),
        ({"bbl": "{1, 0}"}, "2 entries in bbl for 6 bands"),
        ({"data_ignore_value": "-9999,5"}, "one number"),
        ({"wavelength": "{1, 2,"}, "never closes the braces"),
        ({"description": "{never closed", "fwhm": "{1, 1, 1, 1, 1, 1}"}, "braces"),
        ({"file_type": "ENVI Classification"}, "palette"),
        ({"file_compression": 1}, "gdal_translate"),
    ],
)
def test_a_wrong_header_is_named(fields, message):
    save_envi("a.img", ramp(), **fields)
    with pytest.raises(ValueError, match=message):
        io.read("a.hdr")


@pytest.mark.parametrize(
    ("band_names", "kept"),
    [
        ("red, H-alpha, QA_PIXEL, cloud mask, Quality (QA), Aqua", [2, 3, 4]),
        ("Mask (Band 1:a.img), b, c, d, e, Alpha", [5]),
        ("qc_1, qc_2, qc_3, qc_4, qc_5, qc_6", []),
    ],
)
def test_bands_that_are_no_measurements_are_known_by_name(band_names, kept):
    save_envi("a.img", ramp(), band_names=f"{{{band_names}}}")
    assert np.flatnonzero(io.read("a.hdr").kept_bands).tolist() == kept


def test_a_header_that_describes_too_little_is_warned_of():
    save_envi("a.img", ramp((30, 30, 6), "f4"), data_type=2)
    with pytest.warns(UserWarning, match="10,800 bytes more"):
        io.read("a.hdr")


def test_an_offset_and_a_size_beyond_32_bits():
    shape, offset = (70_000, 1_000, 40), 2**31 + 7
    Path("a.hdr").write_text(envi_header(shape, "u1", "bsq", header_offset=offset))
    with open("a.img", "wb") as stream:  # sparse, so it takes no room
        stream.seek(offset + np.prod(shape) - 3)
        stream.write(bytes([7, 8, 9]))
    scene = io.read("a.hdr")
    assert scene.data.size > 2**31
    assert_array_equal(scene.data[-1, -4:, -1], [0, 7, 8, 9])
    scene.data.write(np.s_[69_999:70_000:1, 0:2:1, 39:40:1], np.full((1, 2, 1), 5, "u1"))
    io.write("b.hdr", scene.select(slice(-1, None), bands=[39]))
    assert Path("b.img").read_bytes() == bytes([5, 5, *[0] * 995, 7, 8, 9])


@pytest.mark.parametrize(
    ("data", "header", "output", "written"),
    [
        ("a.raw", "a.hdr", "b.hdr", ["b.hdr", "b.raw"]),
        ("a_img", "a_img.hdr", "b.hdr", ["b", "b.hdr"]),
        ("a_img", "a_img.hdr", "b_img", ["b_img", "b_img.hdr"]),
        ("a.img", "a.img.hdr", "b.img.hdr", ["b.img", "b.img.hdr"]),
        ("a.v2", "a.v2.hdr", "b.v2", ["b.v2", "b.v2.hdr"]),
        ("a.img", "a.img.hdr", "a.dat", ["a.dat", "a.dat.hdr"]),
        ("a.rfl", "a.hdr", "b.rfl", ["b.hdr", "b.rfl"]),
        ("a.IMG", "a.HDR", "b.dat", ["b.dat", "b.hdr"]),
    ],
)
def test_names_of_header_and_data(data, header, output, written):
    save_envi("made.img", ramp())
    Path("made.img").rename(data)
    Path("made.hdr").rename(header)
    assert io.read(header).files == io.read(data).files
    io.write(output, io.read(header))
    assert names(".") == sorted([data, header, *written])
    assert_array_equal(io.read(output).data, ramp())


@pytest.mark.parametrize("output", ["a.hdr", "a.img", "a.dat", "a.img.hdr", "link.img", "c.dat"])
def test_nobody_s_header_or_data_is_replaced(output):
    save_envi("a.img", ramp())
    save_envi("c.img", ramp())
    Path("link.img").hardlink_to("a.img")
    before = contents(".")
    with pytest.raises(ValueError, match=r"is the input|would share"):
        io.write(output, io.read("a.img"), overwrite=True)
    assert contents(".") == before


def test_two_data_files_for_one_header():
    save_envi("a.img", ramp())
    shutil.copy("a.img", "a.dat")
    with pytest.raises(ValueError, match=r"fits a\.dat and a\.img"):
        io.read("a.hdr")
    assert io.read("a.dat").shape == (9, 8, 6)


def test_overwriting_leaves_nothing_of_the_old_output():
    save_envi("a.img", ramp())
    save_envi("b.bil", ramp((3, 3, 3)))
    Path("b.img.aux.xml").write_text("<PAMDataset/>")
    io.write("b.hdr", io.read("a.hdr"), overwrite=True)
    assert names(".") == ["a.hdr", "a.img", "b.hdr", "b.img"]


def test_the_ending_chooses_an_interleave():
    save_envi("a.img", ramp(), "bil")
    io.write("b.bip", io.read("a.hdr"))
    assert Path("b.bip").read_bytes() == ramp().tobytes()
    assert_array_equal(by_gdal("b.bip"), ramp())


@pytest.mark.parametrize("output", ["b.img", "b.tif"])
def test_a_window_of_a_rotated_map_stays_in_place(output):
    fields = rich_fields(6) | {"default_bands": "{6, 4, 2}", "x_start": 11}
    fields["map_info"] = fields["map_info"].replace("}", ", rotation=30}")
    save_envi("a.img", ramp(), **fields)
    io.write(output, io.read("a.hdr").select(slice(2, 7), slice(3, None), [1, 3, 5]))
    with rasterio.open("a.img") as whole, rasterio.open(output) as part:
        assert_allclose(part.xy(4, 1), whole.xy(6, 4), rtol=1e-12)
        assert part.crs.to_epsg() == 32611
        assert part.scales == whole.scales[1::2]
    metadata = io.read(output).metadata
    assert metadata.bands["wavelength"] == ("410.50", "430.50", "450.50")
    assert (metadata.fields["default bands"], metadata.fields["x start"]) == ("{3, 2, 1}", "14")


def test_text_from_another_format_cannot_become_a_field():
    with open_tiff("a.tif", ramp()) as dataset:
        dataset.update_tags(note="x}\nlines = 2\n{", bands="99")
        dataset.descriptions = ["a, b}", *"cdefg"]
    io.write("b.hdr", io.read("a.tif"))
    assert_array_equal(by_gdal("b.img"), ramp())
    assert spectral_envi.open("b.hdr").shape == io.read("b.hdr").shape == (9, 8, 6)
    assert io.read("b.hdr").metadata.bands["band names"] == ("a; b)", *"cdefg")


def test_a_grid_that_envi_cannot_hold_is_never_written_wrong():
    open_tiff("a.tif", ramp(), transform=rasterio.Affine(2, 1, 100, 0, -2, 900)).close()
    with pytest.warns(UserWarning, match="sheared"):
        io.write("b.hdr", io.read("a.tif"))
    assert "map info" not in Path("b.hdr").read_text()
