"""One command cleans all the cubes of a product."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpunoise as gn
from tests import products
from tests.files import contents, counts, names

BM3D = "--method bm3d --sigma 2 --device cpu"


@pytest.fixture
def prisma(rng, folder):
    """Its SWIR has faint counts."""
    with h5py.File(products.prisma("L1"), "r+") as file:
        fields = file[products.PRISMA.format("L1") + "Data Fields"]
        fields["VNIR_Cube"][...] = counts(rng, (12, 14, 6))[1].transpose(0, 2, 1)
        fields["SWIR_Cube"][...] = rng.poisson(3, fields["SWIR_Cube"].shape)
    return [gn.denoise(scene, "bm3d", sigma=2).data for scene in gn.io.read_all("prisma.he5")]


@pytest.mark.filterwarnings("error:Only")
def test_a_container_takes_every_cube_in_its_own_type(run, prisma):
    status, out = run(f"denoise prisma.he5 clean.he5 --residual r.tif --report r.html {BM3D}")
    assert (status, out.count("Cube:"), out.count("Type:")) == (0, 2, 1)
    extras = [f"r_{part}.{ending}" for part in ("SWIR", "VNIR") for ending in ("html", "tif")]
    assert names(".") == ["clean.he5", "prisma.he5", *extras]
    vnir, swir = gn.io.read_all("clean.he5")
    assert (vnir.dtype, swir.dtype) == (np.uint16, np.float32)
    assert_allclose(vnir.data, prisma[0], atol=0.5)
    assert_allclose(swir.data, prisma[1])
    before = gn.io.read_all("prisma.he5")[1].data[...]
    assert_allclose(gn.io.read("r_SWIR.tif").data, before - prisma[1], atol=1e-5)
    history = vnir.metadata.fields["history"]
    assert (history.count("method bm3d"), history.count("stored float32")) == (1, 1)


def test_a_raster_format_gets_a_file_for_each_cube(run, prisma):
    assert run(f"denoise prisma.he5 clean.hdr --dtype f4 {BM3D}")[0] == 0
    for part, expected in zip(("VNIR", "SWIR"), prisma, strict=True):
        assert_allclose(gn.io.read(f"clean_{part}.hdr").data, expected)
    assert run("denoise prisma.he5 one.tif --variable SWIR_Cube --device cpu")[0] == 0
    assert gn.io.read("one.tif").shape[2] == 8


def test_what_suits_only_one_cube_is_refused_before_the_work(run, prisma):
    assert run("fit prisma.he5 m.npz --variable VNIR_Cube --device cpu")[0] == 0
    Path("a_SWIR.tif").write_text("precious")
    np.savez("two.npz", noisy=prisma[0], clean=prisma[0])
    before = contents(".")
    for line, message in {
        "prisma.he5 a.h5 --model m.npz": "one cube, and prisma.he5 has VNIR, SWIR",
        "prisma.he5 a.h5 --wavelengths 400:900": "apply to each of VNIR_Cube, SWIR_Cube",
        "prisma.he5 a.tif": "a_SWIR.tif exists",
        "two.npz a.npz": "Pick one with --variable",
    }.items():
        assert message in run(f"denoise {line}")[0]
    assert contents(".") == before


def test_pace_s_three_cubes_and_enmap_s_two_files(run):
    assert run(f"denoise {products.pace()} clean.nc --window 2:,1: --device cpu")[0] == 0
    assert [scene.shape for scene in gn.io.read_all("clean.nc")] == [(10, 13, n) for n in (6, 7, 5)]
    described = products.enmap("L1B")
    assert run(f"denoise {described} e.nc --device cpu")[0] == 0
    assert [gn.io.read(f"e_{part}.nc").wavelengths[0] for part in ("VNIR", "SWIR")] == [
        420.5,
        1220.5,
    ]
    assert run(f"denoise {described} out/ --device cpu")[0] == 0
    assert [name[-8:] for name in names("out")] == ["SWIR.TIF", "VNIR.TIF"]
