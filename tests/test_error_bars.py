"""Standard errors and flags of repairs reach the caller by every way that a result does."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from gpunoise.methods.auto import method as auto
from tests.files import ENDINGS, contents, counts, names, rich_fields, save_envi
from tests.scenes import fields, noisy_landscape
from tests.streaming import force_tiles

BOTH = {"return_std": True, "return_repairs": True}


@pytest.fixture
def noisy(rng):
    """With a spike, a dead column and a gap."""
    cube = noisy_landscape(rng, (60, 36, 20))[1]
    cube[30, 9, 4] += 3
    cube[:, 20, 7], cube[5, 5, 2] = 0.5, np.nan
    return cube


@pytest.mark.parametrize("bands", [1, 3, 24])
def test_error_bars_have_the_size_of_the_error(rng, bands):
    clean = 100 * fields(rng, (64, 60, bands)) + 1000
    noisy = clean + 5 * rng.normal(size=clean.shape)
    result, std = gn.denoise(noisy, return_std=True)
    np.testing.assert_array_equal(result, gn.denoise(noisy))
    assert (std.shape, std.dtype) == (noisy.shape, np.float64)
    assert 0.5 < np.sqrt(np.mean(((result - clean) / std) ** 2)) < 2


def test_each_repair_is_named_and_nothing_else(noisy):
    noisy[:, 30, 11] += 0.3
    _, repairs = gn.denoise(noisy, return_repairs=True)
    assert repairs.dtype == np.uint8
    assert repairs[30, 9, 4] == gn.Repair.IMPULSE
    assert (repairs[:, 20, 7] == gn.Repair.DEAD_LINE).all()
    assert (repairs[:, 30, 11] == gn.Repair.STRIPE).mean() > 0.9
    assert repairs[5, 5, 2] == 0
    assert np.count_nonzero(repairs) < 0.01 * repairs.size
    assert not gn.denoise(noisy, return_repairs=True, repair=False)[1].any()


def test_what_is_not_estimated_has_no_error_bar(noisy):
    noisy[:8, :8], noisy[:, :, 15], noisy[40, 30] = 7, 2, -9999
    _, std, repairs = gn.denoise(noisy, nodata=-9999, **BOTH)
    untouched = np.isnan(noisy) | (noisy == -9999)
    untouched[:8, :8] = untouched[:, :, 15] = True
    np.testing.assert_array_equal(np.isnan(std), untouched)
    assert not repairs[untouched].any()


@pytest.mark.parametrize("tiled", [False, True])
def test_filled_values_are_flagged_and_less_certain(rng, monkeypatch, tiled):
    if tiled:
        force_tiles(monkeypatch)
    noisy = noisy_landscape(rng, (100, 90, 16))[1]
    noisy[10:90, 10:80], noisy[:, :, 7] = np.nan, np.nan
    _, std, repairs = gn.denoise(noisy, fill=True, **BOTH)
    np.testing.assert_array_equal(repairs == gn.Repair.FILLED, np.isnan(noisy))
    assert np.isfinite(np.delete(std, 7, axis=2)).all()
    assert std[50, 45, 0] == pytest.approx(np.nanstd(noisy[:, :, 0]), rel=0.1)
    assert std[50, 45, 0] > 3 * np.median(std[:10, :, 0])


def test_tiles_and_devices_agree_with_the_whole(xp, noisy, monkeypatch):
    noisy[:, :, 15] = 2
    expected = gn.denoise(noisy, effort="low", **BOTH)
    resident = gn.denoise(xp.asarray(noisy), effort="low", **BOTH)
    force_tiles(monkeypatch)
    visiting = gn.denoise(noisy, effort="low", device="cpu" if xp is np else "cuda", **BOTH)
    for (_, std, repairs), kind in ((resident, xp.ndarray), (visiting, np.ndarray)):
        assert {type(std), type(repairs)} == {kind}
        assert np.nanmean(abs(to_host(std) / expected[1] - 1)) < 0.02
        np.testing.assert_array_equal(np.isnan(to_host(std)), np.isnan(expected[1]))
        np.testing.assert_array_equal(to_host(repairs), expected[2])


def test_asking_moves_no_seam(noisy, monkeypatch):
    force_tiles(monkeypatch, 3 * 10**6)
    cube, found = np.tile(noisy, (3, 2, 1)), []
    plain = gn.denoise(cube, on_fit=found.append)
    np.testing.assert_array_equal(gn.denoise(cube, **BOTH)[0], plain)
    assert found[0].tiles > 1


def test_nothing_is_made_unless_it_is_asked_for(noisy, monkeypatch):
    given, denoise = [], auto.AutoDenoiser.denoise
    monkeypatch.setattr(
        auto.AutoDenoiser, "denoise", lambda *all_of: given.append(all_of[3]) or denoise(*all_of)
    )
    gn.denoise(noisy)
    gn.denoise(noisy, return_repairs=True)
    assert [[each is None for each in extras] for extras in given] == [[True, True], [True, False]]


def test_they_keep_within_max_memory(rng, folder):
    noisy = noisy_landscape(rng, (400, 200, 40))[1]
    noisy[:, :, 3] = 1
    model, outs = gn.fit(noisy[:60], effort="low"), ("a.npy", "b.npy", "c.npy")
    model.apply(noisy[:60], **BOTH)
    tracemalloc.start()
    try:
        model.apply(noisy, out=outs, max_memory="60MB", **BOTH)
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()
    with pytest.raises(MemoryError, match="The result needs about 29 MB"):
        model.apply(noisy, max_memory="25MB", **BOTH)


def test_they_have_the_input_s_kind_and_axes(noisy):
    _, std, repairs = gn.denoise(noisy, **BOTH)
    masked = np.ma.masked_invalid(noisy.transpose(2, 0, 1))
    _, masked_std, masked_repairs = gn.denoise(masked, channel_axis=0, **BOTH)
    np.testing.assert_allclose(masked_std.filled().transpose(1, 2, 0), std, atol=1e-4)
    np.testing.assert_array_equal(masked_repairs.filled().transpose(1, 2, 0), repairs)
    np.testing.assert_array_equal(masked_std.mask, masked.mask)
    for flat, axis in ((noisy[:, :, 0], None), (noisy.reshape(-1, 20), 1)):
        assert {each.shape for each in gn.denoise(flat, channel_axis=axis, **BOTH)} == {flat.shape}
    _, std, repairs = gn.denoise(np.ones((20, 20, 4)), **BOTH)
    assert np.isnan(std).all()
    assert not repairs.any()


def test_out_takes_the_first_result_or_each(noisy, folder):
    model = gn.fit(noisy)
    expected, room, flags = (
        model.apply(noisy, **BOTH),
        np.empty_like(noisy),
        np.empty((60, 36, 20), "u1"),
    )
    first, std = model.apply(noisy, out=room, return_std=True)
    assert first is room
    np.testing.assert_array_equal(std, expected[1])
    results = model.apply(noisy, out=(None, "std.npy", flags), **BOTH)
    assert results[1] == "std.npy"
    for result, wanted in zip((results[0], np.load("std.npy"), flags), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_bad_outputs_are_refused_and_nothing_is_written(noisy, folder):
    np.save("in.npy", noisy)
    np.save("old.npy", noisy)
    source, before, room = np.load("in.npy", mmap_mode="r"), contents(folder), np.empty_like(noisy)
    for out, error, words in [
        (("a.npy",), TypeError, "tuple of 1, and the call gives the result and standard errors"),
        (("a.npy", "./a.npy"), ValueError, "share a file"),
        (("a.img", "a.dat"), ValueError, "share a file"),
        ((room, room[::-1]), ValueError, "share a file or an array"),
        (("a.npy", "old.npy"), FileExistsError, "old.npy"),
        (("a.npy", "in.npy"), ValueError, "is the input"),
        (("a.npy", "std.png"), ValueError, "picture cannot hold standard errors"),
        (("a.npy", np.empty(noisy.shape, int)), TypeError, "array of floats"),
    ]:
        with pytest.raises(error, match=words):
            gn.denoise(source, out=out, return_std=True)
    assert contents(folder) == before


@pytest.mark.parametrize("asked", ["std", "repairs"])
def test_a_method_without_them_names_those_that_have_them(noisy, run, asked):
    with pytest.raises(ValueError, match=f"'bm3d' gives no .*return_{asked}.*auto"):
        gn.denoise(noisy, "bm3d", **{f"return_{asked}": True})
    np.save("in.npy", noisy)
    assert f"--{asked}" in run(f"denoise in.npy out/ --method bm3d --{asked} more")[0]
    assert names(".") == ["in.npy"]


@pytest.mark.filterwarnings("ignore:.*cannot hold")
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_command_saves_them_in_any_format(run, rng, ending):
    noisy = counts(rng)[1]
    noisy[0], noisy[20, 9, 4] = -9999, 30000
    save_envi("in.img", noisy, **rich_fields(20))
    gn.io.write(f"copy{ending}", gn.io.read("in.hdr"))
    line = f"denoise copy{ending} out{ending} --std std{ending} --repairs flags{ending}"
    status, said = run(f"{line} --nodata -9999 --effort low --device cpu")
    assert status == 0
    assert f"std{ending}, standard errors" in said
    scene = gn.io.read(f"copy{ending}", nodata=-9999)
    expected = gn.denoise(scene, effort="low", **BOTH)[1:]
    for name, wanted, dtype in zip(("std", "flags"), expected, ("f4", "u1"), strict=True):
        stored = gn.io.read(name + ending)
        np.testing.assert_array_equal(stored.data, wanted.data)
        assert (stored.dtype, wanted.dtype) == (dtype, dtype)
        assert stored.nodata != -9999
        np.testing.assert_array_equal(stored.wavelengths, scene.wavelengths)
        assert not any(map(float, stored.metadata.bands.get("data offset values", ())))
        has_gains = name == "std" and ending != ".npy"
        assert ("data gain values" in stored.metadata.bands) == has_gains
    assert np.asarray(stored.data)[20, 9, 4] == gn.Repair.IMPULSE
    assert ending == ".npy" or "dead_line" in stored.metadata.fields["flag_meanings"]


def test_the_command_takes_folders_and_spares_every_file(run, noisy):
    Path("scenes").mkdir()
    np.save("scenes/a.npy", noisy)
    gn.io.write("scenes/b.png", (100 * noisy[:, :, 0].clip(0, 2)).astype("u1"))
    assert run("denoise scenes out --std std --repairs flags --device cpu")[0] == 0
    assert names("std") == names("flags") == ["a.npy", "b.tif"]
    before = contents(".")
    for options, words in {
        "scenes new --std same --repairs same": "another folder than --std",
        "scenes/a.npy new.npy --std new.npy": "also another input or output",
        "scenes/a.npy new.npy --std std/a.npy": "--overwrite",
        "scenes/a.npy new.npy --repairs scenes/a.npy --overwrite": "is the input",
        "scenes/b.png new.png --std s.png": "End s.png in .tif",
    }.items():
        assert words in run(f"denoise {options}")[0]
    assert contents(".") == before
