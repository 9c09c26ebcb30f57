import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import xarray
from numpy.testing import assert_array_equal

from gpunoise import io
from tests.files import ENDINGS, ORDERS, contents, names, ramp, save_envi

pytestmark = pytest.mark.usefixtures("folder")


def stored(values, dtype, nodata=None, was=None, to=None):
    """What a file of `dtype` holds once `values` have taken the place of `was`."""
    before = np.array(was or [50] * len(values), dtype).reshape(1, -1, 1)
    like = io.Scene.of_array(before, -1, nodata)
    with io.create("a.h5", like, to, overwrite=True) as target:
        target[0, :, 0] = np.array(values)
    scene = io.read("a.h5")
    return scene.data[0, :, 0].tolist(), scene.nodata


def test_integers_are_rounded_and_limited():
    assert stored([-3.2, 0.49, 1.51, 254.6, 1e9], "u1")[0] == [0, 0, 2, 255, 255]
    assert stored(np.float32([-4e4, 32767.4, -0.6]), "i2")[0] == [-32768, 32767, -1]
    assert stored(np.float32([5e9, -1]), "u4")[0] == [2**32 - 1, 0]
    low, high = stored([-1e30, 1e30], "i8")[0]
    assert (low, 2**63 - high < 2000) == (-(2**63), True)


def test_a_valid_pixel_never_becomes_no_data():
    assert stored([0, 0, 0.3, -7], "u1", 0, was=[0, 9, 9, 9])[0] == [0, 1, 1, 1]
    assert stored([255, 300, 254.7], "u1", 255, was=[255, 9, 9])[0] == [255, 254, 254]
    assert stored([-0.3, 0.3, 0], "i2", 0, was=[5, 5, 0])[0] == [-1, 1, 0]
    assert stored([2.0**64, 3], "u8", 2**64 - 1, was=[2**64 - 1, 3])[0] == [2**64 - 1, 3]
    with io.create("a.tif", io.Scene.of_array(np.float32([[-9999, 1]]), nodata=-9999)) as target:
        target[...] = -9999
    with rasterio.open("a.tif") as dataset:
        assert dataset.read_masks(1).tolist() == [[0, 255]]


def test_no_data_moves_to_a_value_that_the_new_type_has():
    assert stored([-9999, 7], "i2", -9999, [-9999, 7], "u2") == ([65535, 7], 65535)
    assert stored([np.nan, 7], "f4", None, [np.nan, 7], "i2") == ([-32768, 7], -32768)
    assert stored([1.0, 7], "f4", None, [1, 7], "i2") == ([1, 7], None)
    least = float(np.finfo("f4").min)
    assert stored([-1e300, 7], "f8", -1e300, [-1e300, 7], "f4") == ([least, 7], least)
    tenth = float(np.float32(0.1))
    assert stored(np.float32([0.1, 7]), "f4", 0.1, [0.1, 7], "f8") == ([tenth, 7], tenth)
    with pytest.raises(ValueError, match="cannot hold NaN"):
        stored([np.nan], "u1")


def test_a_type_that_is_too_narrow_is_warned_of():
    with pytest.warns(UserWarning, match=r"41\.0% of the values"):
        io.write("a.npy", ramp(), dtype="uint8")


@pytest.mark.parametrize(("dtype", "widened"), [("i1", "i2"), ("f2", "f4"), ("?", "u1")])
def test_a_type_that_the_format_lacks_is_widened(dtype, widened):
    io.write("a.hdr", ramp(dtype=dtype))
    assert_array_equal(io.read("a.hdr").data, ramp(dtype=dtype).astype(widened), strict=True)


@pytest.mark.parametrize("ending", ENDINGS)
def test_arrays_and_pictures_come_back(ending):
    for number, array in enumerate([ramp(dtype=">f4")[::-1], ramp((7, 5), "u1"), ramp((1, 9, 7))]):
        io.write(f"{number}{ending}", array)
        assert_array_equal(io.read(f"{number}{ending}").data, np.atleast_3d(array))


def test_a_masked_array_s_mask_becomes_no_data():
    masked = np.ma.masked_less(ramp(), 4)
    io.write("a.tif", masked)
    assert_array_equal(io.read("a.tif").missing, masked.mask)


def test_npy_keeps_its_own_order_of_axes():
    np.save("a.npy", np.asfortranarray(ramp().transpose(2, 0, 1)))
    scene = io.read("a.npy", channel_axis=0)
    assert_array_equal(scene.data, ramp())
    io.write("b.npy", scene)
    assert_array_equal(np.load("b.npy"), np.load("a.npy"))


@pytest.mark.parametrize("interleave", ORDERS)
@pytest.mark.parametrize("ending", [".hdr", ".tif"])
def test_windows_come_in_any_order_from_any_thread(rng, interleave, ending):
    cube = ramp((30, 31, 7))
    save_envi("a.img", cube, interleave)
    tiles = [np.s_[r : r + 7, c : c + 9] for r in range(0, 30, 7) for c in range(0, 31, 9)]
    with io.create("b" + ending, io.read("a.hdr")) as target, ThreadPoolExecutor(4) as pool:
        order = [tiles[at] for at in rng.permutation(len(tiles))]
        list(pool.map(lambda tile: target.__setitem__(tile, cube[tile] + 0.2), order))
        assert not Path("b" + ending).exists()
    assert_array_equal(io.read("b" + ending).data, cube)


def test_a_file_with_a_gap_is_not_made():
    like = io.Scene.of_array(ramp())
    with pytest.raises(ValueError, match="Only 384 of 432"), io.create("a.hdr", like) as target:
        target[:8] = 1
    assert names(".") == []


def test_a_file_that_appears_meanwhile_is_not_replaced():
    def write():
        with io.create("a.npy", io.Scene.of_array(ramp())) as target:
            target[...] = 1
            Path("a.npy").write_text("precious")

    with pytest.raises(FileExistsError):
        write()
    assert contents(".") == {Path("a.npy"): b"precious"}


@pytest.mark.parametrize("step", range(4))
def test_an_interrupted_swap_brings_the_old_pair_back(monkeypatch, step):
    save_envi("a.img", ramp((2, 2, 2)))
    before, calls, rename = contents("."), iter(range(99)), Path.rename

    def interrupted(source, target):
        rename(source, target)
        if next(calls) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        io.write("a.hdr", ramp(), overwrite=True)
    assert contents(".") == before


def test_too_little_room_is_found_before_the_work(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OSError, match=r"takes 0\.4 MB, and the disk has 0\.1 MB"):
        io.write("a.hdr", np.zeros((100, 100, 10), "f4"))
    assert names(".") == []


@pytest.mark.parametrize("kind", [*ENDINGS, ".png", "stack.tif", "classic.nc", "73.mat"])
def test_a_cut_file_is_never_read_as_zeros(rng, monkeypatch, kind):
    cube, name = rng.integers(1, 100, (40, 40, 3 if kind == ".png" else 8), "u1"), "a" + kind
    if kind == "stack.tif":
        tifffile.imwrite(name, cube.T, metadata=None, compression="zlib")
    elif kind == "classic.nc":
        xarray.DataArray(cube.astype("i2")).to_netcdf(name, format="NETCDF3_CLASSIC")
    else:
        if kind == "73.mat":
            monkeypatch.setattr("gpunoise.io.containers.mat._MOST_FOR_NEW_5", 0)
        io.write(name, cube)
    largest = max(contents(".").items(), key=lambda item: len(item[1]))
    for size in (len(largest[1]) - 40, len(largest[1]) // 2, 20, 0):
        os.truncate(largest[0], size)
        with pytest.raises(
            ValueError, match=r"cut short|complete|Cannot read the picture"
        ) as error:
            np.asarray(io.read(name).data)
        assert "\n" not in str(error.value)


def test_a_file_that_shrinks_while_in_use():
    save_envi("a.img", ramp())
    scene = io.read("a.hdr")
    os.truncate("a.img", 100)
    with pytest.raises(ValueError, match="became shorter"):
        scene.data[5]


@pytest.mark.parametrize(
    ("ending", "library", "module"),
    [(".tif", "rasterio", ""), (".nc", "netCDF4", "netcdf"), (".h5", "h5py", "hdf5")],
)
def test_a_missing_library_is_named(monkeypatch, ending, library, module):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"gpunoise.io.containers.{module}", raising=False)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        io.write("a" + ending, ramp())
    assert names(".") == []


def test_selections_compose_and_are_checked():
    scene = io.Scene.of_array(ramp())
    part = scene.select(slice(1, None), bands=[5, 0, 3]).select(
        slice(2, 4), slice(-2, None), [2, 0]
    )
    assert_array_equal(part.data, ramp()[3:5, -2:][..., [3, 5]])
    assert part.band_numbers == (3, 5)
    with pytest.raises(ValueError, match="holds nothing"):
        scene.select(slice(20, 30))
    with pytest.raises(ValueError, match=r"has shape \(9, 8, 5\)"):
        scene.with_data(ramp((9, 8, 5)))
