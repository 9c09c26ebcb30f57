"""`out=`, `max_memory`, and scenes from files."""

import gc
import re
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import psutil
import pytest

import gpunoise as gn
from gpunoise.api import measuring
from gpunoise.backend import arrays, memory
from gpunoise.engine import budget
from gpunoise.engine.source import Source
from gpunoise.engine.tile import Tile
from gpunoise.io.lazy import NO_BUFFERS, Buffers, LazyArray, LoadedWhole
from tests.files import listed, save_envi
from tests.scenes import landscape, noisy_landscape, psnr
from tests.streaming import force_tiles, in_tiles


@pytest.fixture
def noisy(rng):
    return noisy_landscape(rng, (72, 50, 20))[1]


@pytest.fixture(params=["whole", "tiled"])
def either_way(request, monkeypatch):
    if request.param == "tiled":
        force_tiles(monkeypatch)
        monkeypatch.setattr(measuring, "WHOLE_ELEMENTS", 0)


class Unreadable(LazyArray):
    shape, dtype = (10**5, 10**3, 200), np.dtype(np.int16)

    def read(self, window):
        raise AssertionError("read before the refusal")


@pytest.fixture
def flight_line(rng, noisy, tmp_path):
    """Counts with a no-data corner, and a bad band that holds junk."""
    counts = np.rint(2000 * noisy)
    counts[:, :, 5] = rng.integers(-30000, 30000, counts.shape[:2])
    counts[np.add.outer(range(72), range(50)) < 30] = -9999
    bbl = listed(int(band != 5) for band in range(20))
    save_envi(tmp_path / "in.img", counts.astype("<i2"), data_ignore_value=-9999, bbl=bbl)
    return gn.io.read(tmp_path / "in.hdr")


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("method", ["auto", "bgmm-tucker", "bm3d"])
def test_a_scene_s_no_data_and_bad_bands_are_honoured(flight_line, method):
    stored, result = flight_line.data[:], gn.denoise(flight_line, method)
    assert (result.dtype, result.nodata, result.data.dtype) == (np.int16, -9999, np.float32)
    spared = flight_line.missing[:] | flight_line.kept_bands
    np.testing.assert_array_equal(result.data[spared], stored[spared])
    without = gn.denoise(np.delete(stored, 5, 2), method, nodata=-9999, max_memory="4GB")
    assert np.std(np.delete(result.data, 5, 2) - without) < 0.05 * np.std(
        np.delete(stored, 5, 2) - without
    )


@pytest.mark.usefixtures("either_way")
def test_filling_a_scene_spares_its_bad_bands(flight_line):
    result = gn.denoise(flight_line, fill=True).data
    np.testing.assert_array_equal(result[:, :, 5], flight_line.data[:, :, 5])
    assert np.delete(result, 5, 2).min() > -1000


@pytest.mark.usefixtures("either_way")
def test_masks_and_valid_ranges_count_as_missing(noisy):
    noisy[3, 4], noisy[20:24, 30:34] = 9, -5
    hidden = (noisy == -5).all(axis=2, keepdims=True)
    scene = gn.io.Scene.of_array(noisy)
    scene = replace(scene, mask=hidden, metadata=replace(scene.metadata, valid_range=(0.25, 2)))
    result, absent = gn.denoise(scene), scene.missing[:]
    np.testing.assert_array_equal(result.data[absent], noisy[absent])
    np.testing.assert_array_equal(result.missing[:], absent)
    assert (result.data != noisy)[~absent].mean() > 0.99


@pytest.mark.usefixtures("either_way")
def test_a_scene_goes_to_a_file_that_is_never_its_own(flight_line, tmp_path):
    assert gn.denoise(flight_line, out=tmp_path / "out.hdr") == tmp_path / "out.hdr"
    written = gn.io.read(tmp_path / "out.hdr")
    np.testing.assert_allclose(written.data[:], gn.denoise(flight_line).data, atol=0.51)
    assert (written.dtype, written.nodata, written.kept_bands[5]) == (np.int16, -9999, True)
    with pytest.raises(FileExistsError):
        gn.denoise(flight_line, out=tmp_path / "out.hdr")
    with pytest.raises((ValueError, OSError), match="input"):
        gn.denoise(flight_line, out=tmp_path / "in.hdr", overwrite=True)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_out_takes_the_result_in_the_input_s_order(noisy, tmp_path, axis):
    cube = np.tile(noisy[:, :, 0], (3, 1)) if axis is None else np.moveaxis(noisy, 2, axis)
    expected = gn.denoise(cube, channel_axis=axis, max_memory="4GB")
    mapped = np.lib.format.open_memmap(tmp_path / "mapped.npy", "w+", np.float64, cube.shape)
    for out in (np.empty_like(cube), mapped):
        assert gn.denoise(cube, channel_axis=axis, out=out) is out
        np.testing.assert_allclose(out, expected, atol=1e-5)
    gn.denoise(cube, channel_axis=axis, out=str(tmp_path / "out.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-5)


@pytest.mark.usefixtures("either_way")
def test_from_one_dataset_into_another(noisy, tmp_path):
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    out = zarr.create_array(
        tmp_path / "out.zarr", shape=noisy.shape, dtype="f4", chunks=(32, 32, 20)
    )
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["cube"] = noisy
        gn.denoise(file["cube"], out=out)
        with pytest.raises(ValueError, match="is the input"):
            gn.denoise(file["cube"], out=file["cube"])
    np.testing.assert_allclose(out[:], gn.denoise(noisy, max_memory="4GB"), atol=1e-5)
    with pytest.raises(ValueError, match="is the input"):
        gn.denoise(zarr.open_array(tmp_path / "out.zarr"), out=out)


def test_bad_outs(noisy, tmp_path):
    read_only = np.broadcast_to(np.float32(0), noisy.shape)
    for out, error, message in [
        (noisy[::-1], ValueError, "is the input"),
        (np.empty((3, 3)), ValueError, r"shape \(3, 3\)"),
        (np.empty(noisy.shape, np.uint16), TypeError, "floats"),
        (read_only, ValueError, "read-only"),
        ([], TypeError, "path or a writable array"),
    ]:
        with pytest.raises(error, match=message):
            gn.denoise(noisy, out=out)
    np.save(tmp_path / "in.npy", noisy)
    mapped = np.load(tmp_path / "in.npy", mmap_mode="r")
    for out in (tmp_path / "in.npy", np.load(tmp_path / "in.npy", mmap_mode="r+")):
        with pytest.raises((ValueError, OSError), match="input"):
            gn.denoise(mapped, out=out, overwrite=True)


def test_an_interrupted_run_leaves_no_file(monkeypatch, noisy, tmp_path):
    force_tiles(monkeypatch)

    def interrupt(stage, done, total):
        if (stage, done) == ("Denoising", total - 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gn.denoise(noisy, out=tmp_path / "out.hdr", progress=interrupt)
    assert not list(tmp_path.iterdir())


def test_what_cannot_fit_is_refused_before_it_is_read(monkeypatch):
    scene = gn.io.Scene.of_array(Unreadable())
    monkeypatch.setattr(memory, "free_bytes", lambda xp: 10**10)
    with pytest.raises(MemoryError, match=r"result needs about 80,000 MB.*out="):
        gn.denoise(scene)
    out = type("Sink", (), {"shape": scene.shape, "__setitem__": print})()
    with pytest.raises(
        MemoryError, match=r"max_memory is too small.*Raise it to (\d+) MB"
    ) as refusal:
        gn.denoise(scene, out=out, max_memory="10MB")
    with pytest.raises(AssertionError, match="read before"):
        gn.denoise(scene, out=out, max_memory=re.search(r"\d+ MB", str(refusal.value))[0])
    with pytest.raises(MemoryError, match="Give tile="):
        gn.denoise(scene, "bgmm-tucker", out=out, ranks=(5, 5, 5))
    with pytest.raises(ValueError, match="Unknown effort"):
        gn.denoise(scene, out=out, effort="all")
    monkeypatch.setattr(memory, "free_bytes", lambda xp: 10**7)
    with pytest.raises(MemoryError, match="Even in tiles"):
        gn.denoise(scene, out=out)


def suggested(refusal):
    return re.search(r"Raise it to (\d+ MB)", str(refusal.value))[1]


def test_a_file_that_loads_whole_is_refused_before_it_is_loaded(monkeypatch, run):
    def load():
        raise AssertionError("loaded")

    scene = gn.io.Scene.of_array(LoadedWhole(load, (2000, 1000, 100), np.dtype("f2"), 0, ""))
    with pytest.raises(MemoryError, match=r"only be loaded whole.*850 MB"):
        gn.denoise(scene, out="a.npy", max_memory="800MB")
    with pytest.raises(MemoryError, match="even for tiles") as refusal:
        gn.denoise(scene, out="a.npy", max_memory="860MB")
    with pytest.raises(AssertionError, match="loaded"):
        gn.denoise(scene, out="a.npy", max_memory=suggested(refusal))
    monkeypatch.setattr(gn.io, "read", lambda *anything: scene)
    np.save("in.npy", np.ones((3, 3)))
    status, _ = run("denoise in.npy a.npy --dtype i2 --report a.html --max-memory 800MB")
    assert "only be loaded whole, and --max-memory" in status


def test_an_output_that_is_finished_in_memory_counts(rng, folder):
    blank = gn.io.Scene.of_array(np.broadcast_to(np.int16(0), (1000, 1000, 100)))
    with pytest.raises(MemoryError, match="finished in memory"):
        gn.denoise(blank, out="a.mat", max_memory="800MB", progress=pytest.fail)
    assert not list(folder.iterdir())


def test_large_chunks_and_uploads_come_out_of_the_limit(emulated):
    class InLargeChunks(Unreadable):
        buffers = Buffers(fixed=300_000_000)

    def tile_bytes(values, xp=np, output=NO_BUFFERS):
        source, work = Source.of(values), budget.Footprint(work=3000)
        return budget.Budget.of(10**9, source, xp, np, 0, output).tile_pixels(source, work) * 5000

    plain = tile_bytes(Unreadable())
    assert tile_bytes(InLargeChunks()) < min(plain - 350e6, 90e6)
    assert tile_bytes(Unreadable(), output=Buffers(copies=3)) < plain - 40e6
    on_each = [budget.Budget.of(10**9, Source.of(Unreadable()), xp, np) for xp in (np, emulated)]
    assert on_each[0].total - on_each[1].total >= 2 * arrays.UPLOAD_BYTES


@pytest.mark.parametrize(
    ("size", "count"),
    [("2GB", 2e9), (" 1.5 gib", 1.5 * 2**30), ("512M", 512e6), (3e9, 3e9), ("800", 800)],
)
def test_sizes(size, count):
    assert budget.parse_bytes(size) == count


@pytest.mark.parametrize("size", ["lots", "2,5GB", "-1GB", 0, float("nan"), True, "2GB 1MB"])
def test_bad_sizes(noisy, size):
    with pytest.raises(ValueError, match="Give a number of bytes"):
        gn.denoise(noisy, max_memory=size)


@pytest.mark.parametrize(
    ("method", "shape", "case"),
    [
        ("auto", (480, 400, 40), "speckle"),
        ("auto", (640, 600, 3), "clipped"),
        ("bgmm-tucker", (400, 400, 60), "gaussian"),
    ],
)
def test_max_memory_covers_the_peak(monkeypatch, rng, method, shape, case):
    monkeypatch.setenv("GPUNOISE_THREADS", "2")
    clean = np.tile(
        landscape(rng, (shape[0] // 4, shape[1] // 4, shape[2])).astype("f4"), (4, 4, 1)
    )
    clean, noisy = gn.simulate.noise_case(clean, case, seed=0)
    out = np.empty_like(noisy)
    gn.denoise(noisy[:40, :40], method)
    tracemalloc.start()
    try:
        in_tiles(noisy, method, out=out, max_memory="120MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 30e6 < peak < 120e6
    assert psnr(clean, out) > psnr(clean, noisy) + 5


@pytest.mark.usefixtures("either_way")
def test_no_tile_waits_for_the_garbage_collector(flight_line, tmp_path):
    gc.collect()
    gc.disable()
    try:
        gn.denoise(flight_line, out=tmp_path / "out.npy")
        tiles = [each for each in gc.get_objects() if type(each) is Tile]
    finally:
        gc.enable()
    assert len(tiles) <= 2  # the excerpts


def test_a_cube_too_large_for_its_gpu_is_tiled_unasked(emulated, monkeypatch, rng):
    clean, noisy = noisy_landscape(rng, (60, 24, 16))
    monkeypatch.setattr(memory, "free_bytes", lambda xp: 10**10 if xp is np else 1_000_000)
    monkeypatch.setattr(memory, "GPU_CHUNK_ELEMENTS", 1 << 12)
    monkeypatch.setattr(budget.Budget, "require", lambda *anything: None)
    stages = []
    result = gn.denoise(
        noisy, device="cuda", effort="low", progress=lambda *step: stages.append(step)
    )
    assert stages[-1] == ("Denoising", 3, 3)
    assert psnr(clean, result) > psnr(clean, gn.denoise(noisy, effort="low")) - 0.1


def test_a_large_file_is_streamed_however_much_is_free(monkeypatch, flight_line):
    monkeypatch.setattr(budget, "TILE_BYTES", 1)
    monkeypatch.setattr(budget, "WHOLE_FILE_BYTES", 10**6)
    assert in_tiles(flight_line)[1].tiles == 6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapped_pages_are_let_go(monkeypatch, noisy, tmp_path):
    force_tiles(monkeypatch)
    np.save(tmp_path / "in.npy", noisy)
    mapped = np.load(tmp_path / "in.npy", mmap_mode="r")
    out = np.memmap(tmp_path / "out.raw", np.float32, "w+", shape=noisy.shape)
    gn.denoise(mapped, out=out)
    held = [each.rss for each in psutil.Process().memory_maps() if str(tmp_path) in each.path]
    assert held == [0, 0]
    np.testing.assert_allclose(out, in_tiles(noisy)[0], atol=1e-5)


def test_changes_to_a_copy_on_write_map_survive(monkeypatch, noisy, tmp_path):
    force_tiles(monkeypatch)
    np.save(tmp_path / "in.npy", noisy)
    mapped = np.load(tmp_path / "in.npy", mmap_mode="c")
    mapped += 10
    assert in_tiles(mapped)[0].min() > 9
    assert mapped.min() > 9


@pytest.mark.usefixtures("either_way")
def test_the_estimators_take_a_scene(flight_line):
    bare = np.delete(flight_line.data[:], 5, 2)
    report, expected = gn.noise_report(flight_line), gn.noise_report(bare, nodata=-9999)
    assert np.isnan(report.sigma[5])
    np.testing.assert_allclose(np.delete(report.sigma, 5), expected.sigma, rtol=0.01)
    np.testing.assert_allclose(np.delete(report.mean, 5), expected.mean, rtol=1e-6)
    assert report.peak == expected.peak
    np.testing.assert_array_equal(gn.blind_psnr(flight_line), report.psnr)
    mad = gn.estimate_sigma(flight_line, "mad")
    np.testing.assert_allclose(np.delete(mad, 5), gn.estimate_sigma(bare, "mad", nodata=-9999))
    model = gn.fit_noise(flight_line)
    assert model.sigma[5] == 0
    np.testing.assert_allclose(
        np.delete(model.sigma, 5), gn.fit_noise(bare, nodata=-9999).sigma, rtol=0.01
    )


@pytest.mark.parametrize("bands", [2, 24])
def test_the_estimators_read_a_large_scene_by_windows(monkeypatch, rng, bands):
    force_tiles(monkeypatch, 10**6, 150_000)
    monkeypatch.setattr(measuring, "WHOLE_ELEMENTS", 0)
    noisy, sizes = noisy_landscape(rng, (400, 300, bands))[1], []
    noisy[:30, :40] = -7

    class Watched(LazyArray):
        shape, dtype = noisy.shape, noisy.dtype

        def read(self, window):
            sizes.append(noisy[window].size)
            return noisy[window]

    scene = gn.io.Scene.of_array(Watched())
    report, expected = gn.noise_report(scene), gn.noise_report(noisy)
    np.testing.assert_allclose(report.sigma, expected.sigma, rtol=0.08)
    assert (report.peak, report.fill_pixels) == (expected.peak, 1200)
    np.testing.assert_allclose(gn.fit_noise(scene).sigma, gn.fit_noise(noisy).sigma, rtol=0.08)
    assert max(sizes) < noisy.size / 3


def test_a_prior_is_learnt_from_a_scene_s_good_values(flight_line):
    bare = np.delete(flight_line.data[:], 5, 2)
    got, expected = (
        gn.fit_patch_prior(each, components=2, nodata=-9999) for each in (flight_line, bare)
    )
    np.testing.assert_allclose(got.scales, expected.scales, rtol=1e-3)
