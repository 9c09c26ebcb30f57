"""Files of spectra, as libraries, programs and people write them."""

from pathlib import Path

import numpy as np
import pandas
import pytest
import spectral
from numpy.testing import assert_allclose, assert_array_equal

import gpunoise as gn
from gpunoise.io import read_spectra
from tests.files import contents, counts, listed, save_envi

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::UserWarning")]

CENTRES = 400.0 + 10 * np.arange(12)
SPECTRA = np.round(0.3 + 0.2 * np.sin(np.arange(24) * 1.7), 4).reshape(2, 12)


def scene_with(level=0.3, bands=12, **fields):
    save_envi("in.img", np.full((4, 4, bands), level, "f4"), **fields)
    return gn.io.read("in.hdr")


def saved(text):
    Path("s.csv").write_bytes(text.encode())
    return "s.csv"


def lines(pattern, *columns):
    return "".join(pattern.format(*row) + "\n" for row in zip(*columns, strict=True))


def row(values, pattern="{}"):
    return ",".join(map(pattern.format, values)) + "\n"


FRAME = pandas.DataFrame(SPECTRA, ["grass", "dry soil"], CENTRES)
BY_COLUMNS = lines("{},{},{}", CENTRES, *SPECTRA)
WITH_WAVELENGTHS = {
    "bare": BY_COLUMNS,
    "pairs": "nm,ID 1,nm,ID 2\n" + lines("{},{},{},{}", CENTRES, SPECTRA[0], CENTRES, SPECTRA[1]),
    "bare rows": row(CENTRES) + row(SPECTRA[0]) + row(SPECTRA[1]),
    "frame": FRAME.to_csv() + "Total," + row(SPECTRA.sum(axis=0)),
    "turned frame": FRAME.T.rename_axis("Wavelength (nm)").reset_index().to_csv(),
    "frame with notes": FRAME.assign(id=[7, 3], lat=[48.1, 48.2])
    .iloc[:, np.r_[12, 13, :12]]
    .to_csv(),
    "R's names": row(CENTRES, '"X{:g}"') + row(SPECTRA[0]) + row(SPECTRA[1]),
    "German spreadsheet": "\ufeffsep=;\r\nMessung 3;;\r\n;;\r\nWellenlänge;Gras;Boden\r\n"
    + lines("{};{};{}", CENTRES / 1e3, *SPECTRA).replace(".", ",")
    + "Mittel;0,3;0,3\n",
    "falling, aligned": "# from 2024\n"
    + lines("  {:8.1f} {:9.4f}\t{:e}", CENTRES[::-1], *SPECTRA[:, ::-1]),
    "numbered, with widths": "band\tnm\tFWHM\ta\tb\tnote\n"
    + lines("{}\t{}\t9\t{:.2%}\t{:.2%}\tok", range(1, 13), CENTRES, *SPECTRA),
    "ENVI plot": "ENVI ASCII Plot File [Thu Apr 13 22:39:42 2017]\nColumn 1: X Axis\n"
    "Column 2: X:5 Y:7~~2\nColumn 3: Calcite 2 WS272~~3\n" + BY_COLUMNS.replace(",", "  "),
    "percent": "Y Units: Reflectance (percent)\nNumber of X Values: 12\n\n"
    + lines("{}\t{}\t{}", CENTRES / 1e3, *100 * SPECTRA),
}


@pytest.mark.parametrize("kind", WITH_WAVELENGTHS)
def test_tables_with_wavelengths(kind):
    scene = scene_with(wavelength=listed(CENTRES / 1e3))
    name = saved(WITH_WAVELENGTHS[kind])
    assert_allclose(read_spectra(name, scene), SPECTRA)
    assert_allclose(read_spectra(name, scene.select(bands=[7, 2])), SPECTRA[:, [7, 2]])
    assert read_spectra(name).shape == SPECTRA.shape


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (row(SPECTRA[0]), 1),
        (lines("{}", SPECTRA[0]), 1),
        ("grass\n" + lines("{}", SPECTRA[0]), 1),
        (lines("{} {}", *SPECTRA), 2),
        ("a;b\n" + lines("{};{}", *SPECTRA).replace(".", ","), 2),
        (pandas.DataFrame(SPECTRA).to_csv(), 2),
        (pandas.DataFrame(SPECTRA.T).to_csv(index=False), 2),
        (FRAME.set_axis([f"Band {n}" for n in range(12)], axis=1).to_csv(), 2),
    ],
)
def test_tables_without_wavelengths_have_the_file_s_bands_or_the_selection_s(text, count):
    assert_array_equal(read_spectra(saved(text)), SPECTRA[:count])
    assert_array_equal(
        read_spectra("s.csv", scene_with().select(bands=[1, 5, 6])), SPECTRA[:count, [1, 5, 6]]
    )
    assert_array_equal(
        read_spectra("s.csv", scene_with(bands=30).select(bands=slice(12))), SPECTRA[:count]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nm,a,nm,b\n" + lines("{0},0.2,{0}1,0.3", range(400, 412)), "several lists"),
        (f"dry soil {row(SPECTRA[0])}grass {row(SPECTRA[1])}".replace(",", " "), "in quotes"),
        ("no numbers here", "no table of numbers"),
        (BY_COLUMNS.replace("450.0", "45o"), "Line 6 of s.csv has '45o'"),
        (row(SPECTRA[0]) + row(SPECTRA[1]).replace(",0.", ",O.", 1), "Line 2 of s.csv has 'O."),
        (row(SPECTRA[0]) + row(SPECTRA[1][1:]), "cells"),
        (lines("{}", SPECTRA[0]).replace(".", ","), "may or may not be a decimal mark"),
        (lines("{}\t{:,}", CENTRES.astype(int), range(1200, 1212)), "'1,200'"),
        (row(SPECTRA[0]) * 12, "its rows or its columns"),
        (lines("{},{}", 0.2 * 1.2 ** np.arange(12), SPECTRA[0]), "wavelengths or a spectrum"),
        (row(SPECTRA[0, :9]), "9 values, and the scene has 12 bands"),
        (
            lines("{},{}", CENTRES + 50, SPECTRA[0]),
            "runs from 450 to 560 nm, and the scene has a band at 400",
        ),
        ("wavenumber,a\n" + lines("{},{}", 1e7 / CENTRES, SPECTRA[0]), "against wavenumber"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        read_spectra(saved(text), scene_with(wavelength=listed(CENTRES)))


def test_a_fine_spectrum_is_seen_through_each_band_s_response():
    fine = np.arange(350.0, 560, 0.5)
    name = saved(lines("{},{}", fine / 1e3, 0.5 - 0.3 * np.exp(-0.5 * ((fine - 452) / 3) ** 2)))
    scene = scene_with(wavelength=listed(CENTRES), fwhm=listed([10] * 12))
    width = np.hypot(3, 10 / 2.355)
    expected = 0.5 - 0.3 * 3 / width * np.exp(-0.5 * ((CENTRES - 452) / width) ** 2)
    assert_allclose(read_spectra(name, scene)[0], expected, atol=2e-3)


def test_gaps_are_bridged_and_bad_bands_need_no_value():
    name = saved("nm,a\n410,0.1\n420,\n430,-1.23e34\n440,0.4\n510,0.4\n")
    scene = scene_with(wavelength=listed([300, *CENTRES[1:]]), bbl=listed([0] + [1] * 11))
    assert_allclose(read_spectra(name, scene)[0, :6], [np.nan, 0.1, 0.2, 0.3, 0.4, 0.4])


def test_an_envi_library_by_either_of_its_files():
    header = {"wavelength": CENTRES / 1e3, "wavelength units": "Micrometers"}
    header |= {"reflectance scale factor": 1000, "band names": ["Spectral Library"]}
    spectral.envi.SpectralLibrary(1000 * SPECTRA, header).save("lib")
    assert_allclose(read_spectra("lib.sli"), 1000 * SPECTRA, 1e-6)
    scene = scene_with(3000, wavelength=listed(CENTRES), reflectance_scale_factor=10000)
    assert_allclose(read_spectra("lib.hdr", scene), 10000 * SPECTRA, 1e-6)
    with pytest.raises(FileNotFoundError, match=r"a \.sli with its \.hdr"):
        read_spectra("in.hdr")


def test_values_come_in_the_scene_s_stored_units():
    gains = 1e-4 * (1 + np.arange(12) / 10)
    scene = scene_with(3000, data_gain_values=listed(gains), data_offset_values=listed([-0.1] * 12))
    stored = (SPECTRA[:1] + 0.1) / gains
    assert_allclose(read_spectra(saved(row(SPECTRA[0])), scene), stored)
    assert_allclose(read_spectra(saved(row(stored[0])), scene), stored)
    with pytest.warns(UserWarning, match="taken for values after the scene's gains, but could be"):
        read_spectra("s.csv", scene_with(6000, data_gain_values=listed([0.5] * 12)))
    with pytest.warns(UserWarning, match="times as bright as the scene"):
        assert_allclose(read_spectra("s.csv", scene_with(0.3)), stored)


def test_each_scene_of_a_batch_gets_the_spectra_on_its_own_bands(run, rng):
    Path("in").mkdir()
    fine = np.arange(390.0, 700)
    spectral.envi.SpectralLibrary(0.3 + np.sin(fine[None] / 9) / 9, {"wavelength": fine}).save(
        "in/lib"
    )
    for name, bands in (("a", 20), ("b", 17)):
        wavelengths = listed(400 + 11 * np.arange(bands))
        cube = counts(rng, (30, 26, bands))[1]
        cube[9, 9, 5] = 30000
        save_envi(f"in/{name}.img", cube, wavelength=wavelengths, reflectance_scale_factor=1e4)
    options = "--keep in/lib.sli --no-repair --bands 1: --device cpu"
    assert run(f"denoise in out --dtype f4 {options}")[0] == 0
    for name in "ab":
        scene = gn.io.read(f"in/{name}.hdr").select(bands=slice(1, None))
        keep = 3000 + np.sin(scene.wavelengths / 9) / 9e-4
        expected = gn.denoise(scene, keep=keep, repair=False).data
        assert_allclose(gn.io.read(f"out/{name}.hdr").data, expected, atol=0.1)
    assert np.abs(expected - gn.denoise(scene, repair=False).data).max() > 10
    assert run(f"fit in/b.hdr m.npz {options}")[0] == 0
    assert run("denoise in/b.hdr c.hdr --model m.npz --bands 1: --dtype f4 --device cpu")[0] == 0
    assert_allclose(gn.io.read("c.hdr").data, expected, atol=0.1)
    assert "no setting keep" in run("denoise in again --keep in/lib.sli --method bm3d")[0]


def test_no_output_replaces_a_file_that_an_option_names(run, rng):
    np.save("in.npy", cube := counts(rng, (30, 26, 12))[1])
    gn.fit(cube).save("model.npz")
    gn.fit_noise(cube).save("noise.npz")
    gn.fit_patch_prior(cube, components=1).save("prior.npz")
    spectral.envi.SpectralLibrary(1e4 * SPECTRA).save("lib")
    Path("keep.html").write_text(row(1e4 * SPECTRA[0]))
    Path("keep.npz").write_text(row(1e4 * SPECTRA[0]))
    before = contents(".")
    for line in (
        "denoise in.npy model.npz --model model.npz",
        "denoise in.npy out.npy --residual noise.npz --noise noise.npz",
        "denoise in.npy prior.npz --method epll-gmm --prior prior.npz",
        "denoise in.npy lib.hdr --keep lib.sli",
        "denoise in.npy lib.img --keep lib.sli",
        "denoise in.npy out.npy --report keep.html --keep keep.html",
        "fit in.npy keep.npz --keep keep.npz",
        "fit in.npy noise.npz --noise noise.npz",
    ):
        assert "never replaced" in run(line + " --overwrite")[0]
    assert contents(".") == before
