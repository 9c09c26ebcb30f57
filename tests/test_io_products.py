"""Missions' products are read with no options, and a window of one lies where it should."""

import os
import re
import warnings
from functools import partial
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat

from gpunoise import io
from gpunoise.io.products import PRODUCTS
from tests import products
from tests.files import names, open_tiff, ramp
from tests.products import COLS, LATITUDE, LONGITUDE, NEON, ROWS, cube

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:.*cannot hold", "ignore:Consolidated"),
]

WINDOW = np.s_[3:9, 5:13]
MOVED = (30, 0, 500150, 0, -30, 4399910)
# For each cube: its bands, its second wavelength, its bad bands and its gain.
PRISMA_2 = [(6, 850, [0], 2**-16), (8, 2350, [0], 2**-16)]
KINDS = {
    "EMIT": (products.emit, [(6, 410, [2], None)]),
    "PRISMA L1": (partial(products.prisma, "L1"), [(6, 850, [0], 0.01), (8, 2350, [0], 0.01)]),
    "PRISMA L2C": (partial(products.prisma, "L2C"), PRISMA_2),
    "PRISMA L2D": (products.prisma, PRISMA_2),
    "NEON": (products.neon, [(6, 900, [2, 4], 1e-4)]),
    "Tanager ortho": (products.tanager, [(6, 405, [1], None)]),
    "Tanager basic": (partial(products.tanager, "SWATH"), [(6, 405, [1], None)]),
    "PACE L1B": (products.pace, [(6, 351, [], None), (7, 601, [], None), (5, 941, [], None)]),
    "PACE L2": (partial(products.pace, "L2"), [(6, 351, [], 2e-6)]),
    "EnMAP L2A": (products.enmap, [(6, 620.5, [], 1e-4)]),
    "EnMAP L1B": (partial(products.enmap, "L1B"), [(4, 620.5, [], 1e-4), (2, 1420.5, [], 5e-4)]),
}
GRIDDED = ["PRISMA L2D", "NEON", "Tanager ortho"]
SWATHS = ["EMIT", "PRISMA L1", "Tanager basic", "PACE L1B", "PACE L2"]


def facts(scene):
    gains, (centres, unit) = (
        scene.metadata.numbers("data gain values"),
        scene.metadata.spectral_axis(),
    )
    assert unit == "nm"
    bad = np.flatnonzero(scene.kept_bands).tolist()
    return scene.shape[2], centres[1], bad, None if gains is None else gains[0]


def save_all(name, scenes, **options):
    """Each cube with 1 added."""
    with io.create_all(name, scenes, **options) as targets:
        for scene, target in zip(scenes, targets, strict=True):
            target[...] = scene.data[...] + 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_product_is_read_as_delivered_and_its_bands_reach_other_formats(kind):
    make, expected = KINDS[kind]
    scenes = io.read_all(make())
    assert [facts(scene) for scene in scenes] == expected
    assert {scene.origin.product.split()[0] for scene in scenes} == {kind.split()[0]}
    assert_array_equal(scenes[0].data, cube(6)[:, :, : expected[0][0]])
    for name in ("a.tif", "a.hdr"):
        io.write(name, scenes[-1])
        assert facts(io.read(name)) == expected[-1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:Only")
def test_info_names_the_product(run, kind):
    status, out = run(f"info {KINDS[kind][0]()}")
    assert status == 0
    assert re.search(rf"Format: .*{kind.split()[0]}.*\nWavelengths:", out)


def test_the_manual_has_a_row_for_each_product():
    page = (Path(__file__).parent.parent / "docs" / "files.md").read_text(encoding="utf-8")
    assert [product.name for product in PRODUCTS if f"\n| {product.name}" not in page] == []


@pytest.mark.parametrize("ending", [".tif", ".hdr", ".h5", ".nc", ".zarr", ".mat"])
@pytest.mark.parametrize("kind", GRIDDED)
@pytest.mark.filterwarnings("ignore:.*is a window")
def test_a_window_of_a_grid_lies_where_it_should(kind, ending):
    scene = io.read_all(KINDS[kind][0]())[0]
    io.write("a" + ending, scene.select(slice(1, None), slice(2, None)))
    io.write("b" + ending, io.read_all("a" + ending)[0].select(slice(2, 8), slice(3, 11)))
    part = io.read_all("b" + ending)[0]
    place = part.metadata.place.resolved()
    assert_array_equal(part.data, cube(6)[WINDOW])
    assert (rasterio.CRS.from_user_input(place.crs).to_epsg(), place.transform) == (32632, MOVED)
    assert facts(part) == KINDS[kind][1][0]


@pytest.mark.parametrize("kind", SWATHS)
@pytest.mark.filterwarnings("ignore:.*is a window")
def test_a_swath_gets_control_points_in_a_tiff(kind):
    io.write("a.tif", io.read_all(KINDS[kind][0]())[0].select(*WINDOW))
    with rasterio.open("a.tif") as dataset:
        (points, crs), tags = dataset.gcps, dataset.tags()
        assert (crs.to_epsg(), len(points), dataset.transform.is_identity) == (4326, 100, True)
    for point in points:
        at = int(point.row + 2.5), int(point.col + 4.5)
        assert_allclose([point.x, point.y], [LONGITUDE[at], LATITUDE[at]])
    assert not [key for key in tags if re.search("geotransform|most_|lat_max|corner", key)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_emit_s_lookup_table_and_bounds_follow_a_window():
    def on_the_map(name):
        with netCDF4.Dataset(name) as file:
            rows, cols = (file[f"location/glt_{axis}"][:] for axis in "yx")
            assert_array_equal(rows > 0, cols > 0)
            return np.where(
                rows > 0, file["reflectance"][:][rows - 1, cols - 1, 0], 0
            ), file.__dict__

    io.write("a.nc", io.read(products.emit()).select(*WINDOW, [0, 1]))
    (whole, before), (part, attrs) = on_the_map("emit.nc"), on_the_map("a.nc")
    assert_array_equal(part, np.where(np.isin(whole, cube(6)[WINDOW]), whole, 0))
    assert_array_equal(attrs["geotransform"], before["geotransform"])
    assert attrs["northernmost_latitude"] == LATITUDE[WINDOW].max()
    assert attrs["westernmost_longitude"] == LONGITUDE[WINDOW].min()


@pytest.mark.filterwarnings("error::UserWarning")
def test_neon_s_own_fields_follow_a_window():
    io.write("a.h5", io.read(products.neon()).select(*WINDOW, [0, 2]))
    with h5py.File("a.h5") as file:
        attrs, notes = file[NEON + "Reflectance_Data"].attrs, file[NEON + "Metadata"]
        assert list(attrs["Spatial_Extent_meters"]) == [500150, 500390, 4399730, 4399910]
        assert list(attrs["Dimensions"]) == [6, 8, 2]
        text = notes["Coordinate_System/Map_Info"]
        assert (text.dtype.kind, text[()].split(b",")[3:5]) == ("S", [b" 500150.0", b" 4399910.0"])
        assert_array_equal(notes["Ancillary_Imagery/Weather_Quality_Indicator"], cube(3)[WINDOW])


def test_hdfeos_states_the_new_sizes_and_corners():
    io.write("a.h5", io.read(products.tanager()).select(*WINDOW, slice(4)))
    with h5py.File("a.h5") as file:
        text = file["HDFEOS INFORMATION/StructMetadata.0"]
        assert text.dtype == "S32000"
        text = text[()].decode()
    assert re.findall(r"\b(?:Band|[XY]Dim|Size)=(\d+)", text) == list("486468")
    assert "LowerRightMtrs=(500390.000000,4399730.000000)" in text


@pytest.mark.parametrize("origin", ["UL", "LL"])
def test_any_hdfeos_grid_is_understood(origin):
    """Its axes are named only in the text, and its corners are packed degrees, minutes, seconds."""
    sizes = {"XDim": COLS, "nLevels": 5, "YDim": ROWS}
    more = (
        "UpperLeftPointMtrs=(-10030000.0,46000000.0)\nLowerRightMtrs=(-7000000.0,43000000.0)\n"
        f"Projection=HE5_GCTP_GEO\nGridOrigin=HE5_HDFE_GD_{origin}"
    )
    with h5py.File("a.he5", "w") as file:
        file["HDFEOS/GRIDS/Air/Data Fields/O3"] = cube(5).transpose(1, 2, 0)
        text = products.struct_metadata("GRID", "Air", sizes, {"O3": sizes}, more)
        file["HDFEOS INFORMATION/StructMetadata.0"] = text
    with warnings.catch_warnings(record=True, action="always") as caught:
        io.write("b.he5", io.read("a.he5").select(*WINDOW))
    part = io.read("b.he5")
    assert_array_equal(part.data, cube(5)[WINDOW])
    if origin == "UL":
        assert (part.metadata.place.transform, caught) == ((0.25, 0, -9.25, 0, -0.25, 45.25), [])
    else:
        assert (part.metadata.place, "UpperLeftPointMtrs" in str(caught[0].message)) == (None, True)


@pytest.mark.parametrize(
    "attrs",
    [
        {"GeoTransform": "500000 30 0 4400000 0 -30", "EPSG": 32632},
        {"geotransform": [500000, 30, 0, 4400000, 0, -30], "crs": "EPSG:32632"},
        {"map info": "{UTM, 1, 1, 500000, 4400000, 30, 30, 32, North, WGS-84}"},
    ],
)
def test_a_place_in_anybody_s_attributes_follows_a_window(attrs):
    with h5py.File("a.h5", "w") as file:
        file["site/cube"] = cube(5)
        file["site"].attrs.update(attrs)
    io.write("b.h5", io.read("a.h5").select(*WINDOW))
    io.write("c.tif", io.read("b.h5"))
    with rasterio.open("c.tif") as dataset:
        assert (dataset.crs.to_epsg(), dataset.transform[:6]) == (32632, MOVED)


def test_what_cannot_follow_a_window_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="locates the whole scene: gringpointlatitude.$"):
        io.write("a.nc", io.read(products.pace("L2")).select(*WINDOW))
    with netCDF4.Dataset("a.nc") as file:
        assert file["navigation_data"].ncattrs() == []
        assert file.geospatial_lat_max == np.float32(LATITUDE[WINDOW].max())
    io.write("b.nc", io.read("pace.nc").select(bands=[1]))
    with netCDF4.Dataset("b.nc") as file:
        assert file["navigation_data"].ncattrs() == ["gringpointlatitude"]
    io.write("c.hdr", io.read("pace.nc"))
    with pytest.warns(UserWarning, match="locates the whole scene: geospatial_lat_max"):
        io.write("d.hdr", io.read("c.hdr").select(*WINDOW))
    assert "geospatial_lat_max" not in Path("d.hdr").read_text()


def test_a_variable_that_may_share_an_axis_is_named():
    np.savez("a.npz", cube=cube(5), attitude=np.ones((ROWS, 4)))
    with pytest.warns(UserWarning, match="keeps uncut .*: attitude"):
        io.write("b.npz", io.read("a.npz").select(*WINDOW))


def test_gdal_s_geolocation_arrays_follow_a_window():
    with open_tiff("a.tif", cube(2)) as dataset:
        dataset.update_tags(ns="GEOLOCATION", LINE_OFFSET="0", PIXEL_OFFSET="1")
    io.write("b.tif", io.read("a.tif").select(*WINDOW))
    with rasterio.open("b.tif") as dataset:
        assert dataset.tags(ns="GEOLOCATION") == {"LINE_OFFSET": "-3", "PIXEL_OFFSET": "-4"}


def test_tanager_s_empty_pixels_are_missing_and_its_times_are_cut():
    scene = io.read(products.tanager("SWATH"))
    assert_array_equal(np.argwhere(scene.missing[:, :, 3]), [[0, 0]])
    with pytest.warns(UserWarning, match="Planet_Ortho_Framing"):
        io.write("a.h5", scene.select(*WINDOW))
    with h5py.File("a.h5") as file:
        assert_array_equal(file["HDFEOS/SWATHS/HYP/Geolocation Fields/Time"], range(3, 9))


def test_one_cube_of_several_is_read_with_a_warning_unless_it_is_named():
    with pytest.warns(UserWarning, match="Only .*VNIR_Cube.*variable=.*SWIR_Cube"):
        assert io.read(products.prisma()).shape == (ROWS, COLS, 6)
    assert io.read("prisma.he5", "SWIR_Cube").shape == (ROWS, COLS, 8)
    with pytest.warns(UserWarning, match="Only .*VNIR.TIF is read"):
        assert io.read(products.enmap("L1B")).shape == (ROWS, COLS, 4)


@pytest.mark.filterwarnings("error::UserWarning")
def test_prisma_s_cubes_go_into_one_file_with_all_that_belongs_to_them():
    vnir, swir = io.read_all(products.prisma())
    parts = [vnir.select(*WINDOW, slice(1, 4)), swir.select(*WINDOW, [7, 2, 3])]
    save_all("a.he5", parts, dtype=[None, "float32"], history="cleaned")
    with h5py.File("a.he5") as file:
        fields = file[products.PRISMA.format("L2D") + "Data Fields"]
        for name, part, dtype in zip(("VNIR", "SWIR"), parts, ("u2", "f4"), strict=True):
            values = part.data[...].transpose(0, 2, 1)
            assert_array_equal(fields[f"{name}_Cube"][...], (values + 1).astype(dtype), strict=True)
            assert_array_equal(fields[f"{name}_PIXEL_L2_ERR_MATRIX"], values % 3)
            assert_array_equal(file.attrs[f"List_Cw_{name.title()}"], part.wavelengths)
        pan = file["HDFEOS/SWATHS/PRS_L2D_PCO/Data Fields/Cube"]
        assert_array_equal(pan, ramp((6 * ROWS, 6 * COLS))[18:54, 30:78])
        assert file.attrs["Product_ULcorner_lat"] == np.float32(LATITUDE[3, 5])
        assert (file.attrs["history"], file.attrs["Product_LRcorner_easting"]) == (
            "cleaned",
            500375,
        )
        text = file["HDFEOS INFORMATION/StructMetadata.0"][()]
        assert re.findall(rb"Size=(\d+)", text) == [b"6", b"3", b"8"]


@pytest.mark.parametrize("ending", [".h5", ".nc", ".zarr", ".mat", ".npz"])
@pytest.mark.parametrize("kind", ["PRISMA L2D", "PACE L1B"])
def test_all_cubes_go_into_any_container(kind, ending):
    scenes = io.read_all(KINDS[kind][0]())
    save_all("a" + ending, scenes)
    saved = sorted(io.read_all("a" + ending), key=lambda scene: scene.wavelengths[1])
    assert [facts(scene) for scene in saved] == KINDS[kind][1]
    for before, after in zip(scenes, saved, strict=True):
        assert_array_equal(after.data, before.data[...] + 1)


def test_the_cubes_of_any_file_are_listed_without_masks_errors_and_previews():
    dims = ("y", "x", "band")
    others = dict.fromkeys(("a_uncertainty", "cloud_mask", "quicklook"), (dims, cube(5)))
    xarray.Dataset({"a": (dims, cube(5)), "b": (dims, 2 * cube(5))} | others).to_netcdf("a.nc")
    first, second = io.read_all("a.nc")
    for parts, message in [
        ([first, second.select(bands=[0])], "shares the dimension band"),
        ([first, second.select(*WINDOW)], "the same window"),
        ([first, first], "different cubes of one file"),
        ([first, io.Scene.of_array(cube(5))], "different cubes of one file"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_all("b.nc", parts)
    with pytest.raises(ValueError, match="only one of the 2 cubes"):
        save_all("b.tif", [first, second])
    with (
        pytest.raises(ValueError, match="Only 0 of"),
        io.create_all("b.nc", [first, second]) as both,
    ):
        both[0][...] = 1
    assert names(".") == ["a.nc"]


def test_enmap_s_xml_is_an_input_and_is_missed():
    xml = products.enmap()
    image = xml.replace("METADATA.XML", "SPECTRAL_IMAGE.TIF")
    scene = io.read(image)
    assert (scene.nodata, scene.files[-1].name) == (-32768, xml)
    io.write(image.replace(".TIF", "_COG.tiff"), scene.select(bands=[5, 4, 3, 2, 1, 0]))
    assert io.read(image.replace(".TIF", "_COG.tiff")).wavelengths[0] == 1420.5
    os.truncate(xml, 99)
    with pytest.raises(ValueError, match=r"Cannot read .*XML"):
        io.read(image)
    os.remove(xml)
    with pytest.warns(UserWarning, match="wavelengths .* are unknown"):
        assert io.read(image).wavelengths is None


def test_neon_s_radiance_in_two_parts_is_refused():
    with h5py.File("a.h5", "w") as file:
        for part in ("Integer", "Decimal"):
            file[f"HARV/Radiance/Radiance{part}Part"] = cube(6, "u2")
    with pytest.raises(ValueError, match="an integer and a decimal part"):
        io.read_all("a.h5")


@pytest.mark.parametrize("lines", [ROWS, 500])
def test_a_header_kept_in_a_structure_places_only_a_cube_of_its_size(lines):
    header = {
        "lines": lines,
        "samples": COLS,
        "z": 2j,
        "map_info": "{UTM, 1, 1, 500000, 4400000, 30, 30, 32, North, WGS-84}",
    }
    savemat("a.mat", {"cube": cube(5), "header": header})
    io.write("b.mat", io.read("a.mat").select(*WINDOW))
    place = io.read("b.mat").metadata.place
    assert (place and place.resolved().transform) == (MOVED if lines == ROWS else None)
    assert loadmat("b.mat", simplify_cells=True)["header"]["z"] == 2j
