"""Scenes that are denoised in tiles come out as they would whole."""

import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from gpunoise.engine import tiling
from gpunoise.engine.budget import Footprint
from gpunoise.methods.auto import method as auto
from gpunoise.methods.auto import scene_passes
from tests.scenes import fields, landscape, noisy_landscape, outside_a_flight_line, psnr
from tests.streaming import force_tiles, in_tiles, step_at


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    force_tiles(monkeypatch)


@pytest.fixture
def clean(rng):
    return landscape(rng, (120, 96, 36)).astype(np.float32)


@given(
    shape=st.tuples(st.integers(1, 3000), st.integers(1, 3000)),
    overlap=st.sampled_from([(0, 1), (1, 1), (12, 12), (48, 24), (0, 8)]),
    extra=st.integers(4000, 10**6),
)
@settings(max_examples=60)
def test_tiles_cover_the_scene_once_and_keep_to_their_size(shape, overlap, extra):
    overlap, covered = tiling.Overlap(*overlap), np.zeros(shape, np.uint8)
    pixels = overlap.least_pixels(shape) + extra
    for core, outer in tiling.cut(tiling.whole(shape), shape, pixels, overlap):
        covered[core] += 1
        assert covered[outer].size <= pixels
        for inner, wider, side in zip(core, outer, shape, strict=True):
            assert wider == slice(
                max(inner.start - overlap.halo, 0), min(inner.stop + overlap.halo, side)
            )
            assert wider.start % overlap.alignment == 0
    assert (covered == 1).all()


@pytest.mark.parametrize("case", ["gaussian", "mixed", "speckle", "clipped", "resampled"])
def test_no_seams(clean, case):
    clean, noisy = gn.simulate.noise_case(clean, case, seed=1)
    whole, (tiled, _) = gn.denoise(noisy), in_tiles(noisy)
    assert psnr(clean, tiled) > psnr(clean, whole) - 0.1
    np.testing.assert_array_equal(np.isnan(tiled), np.isnan(noisy))
    for axes in ((0, 1, 2), (1, 0, 2)):
        steps = [
            step_at([24, 48, 72], *(x.transpose(axes) for x in (clean, y))) for y in (tiled, whole)
        ]
        assert steps[0] < 1.05 * steps[1]


@pytest.mark.parametrize("case", ["non-iid", "mixed"])
def test_a_scene_far_larger_than_its_excerpt(monkeypatch, rng, case):
    force_tiles(monkeypatch, 10**7, 200_000)
    monkeypatch.setattr(scene_passes, "MOMENT_PIXELS", 15_000)
    clean, noisy = gn.simulate.noise_case(landscape(rng, (250, 200, 24)), case, seed=2)
    tiled, found = in_tiles(noisy)
    assert psnr(clean, tiled) > psnr(clean, gn.denoise(noisy)) - 0.1
    model = gn.fit_noise(noisy)
    assert np.median(np.abs(found.noise.sigma / model.sigma - 1)) < 0.03
    np.testing.assert_allclose(found.noise.stripes, model.stripes, atol=0.015)


@pytest.mark.parametrize("bands", [3, 24])
def test_faulty_lines_that_the_excerpt_misses_are_repaired(monkeypatch, rng, bands):
    force_tiles(monkeypatch, 10**7, 100_000 if bands > 3 else 50_000)
    monkeypatch.setattr(tiling, "SECTION_LINES", 160)
    clean = fields(rng, (300, 200, bands))
    noisy = clean + 0.03 * rng.normal(size=clean.shape)
    cols, rows = (
        2 * np.sort(rng.choice(side // 2, side // 10, replace=False)) for side in (200, 300)
    )
    noisy[:, cols, 0] += 0.3 * (-1) ** np.arange(len(cols))
    noisy[rows, :, 1] += 0.2 * (-1) ** np.arange(len(rows))[:, None]
    dead = np.s_[:, 101, 1], np.s_[[23, 24, 74, 75, 149, 150, 299], :, 2]
    noisy[dead[0]], noisy[dead[1]] = 0.5, 0.25
    error, whole = in_tiles(noisy)[0] - clean, gn.denoise(noisy) - clean
    for line in (np.s_[:, cols, 0], np.s_[rows, :, 1], *dead):
        assert np.sqrt(np.mean(error[line] ** 2)) < 1.15 * np.sqrt(np.mean(whole[line] ** 2))
        assert np.sqrt(np.mean(error[line] ** 2)) < np.sqrt(np.mean((noisy - clean)[line] ** 2)) / 3


def test_a_material_that_the_excerpt_misses_is_kept_and_cleaned(monkeypatch, rng):
    force_tiles(monkeypatch, 10**7, 150_000)
    clean = fields(rng, (260, 260, 30))
    patch = np.s_[4:20, 4:20]
    clean[patch] += 0.15 * np.sin(np.arange(30) * 1.3)
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    assert (
        psnr(clean[patch], in_tiles(noisy)[0][patch])
        > psnr(clean[patch], gn.denoise(noisy)[patch]) - 1
    )


@pytest.mark.parametrize(
    ("bands", "fault"), [(1, None), (3, "impulses"), (4, "gaps"), (20, "unrelated")]
)
def test_pictures(monkeypatch, rng, bands, fault):
    clean = fields(rng, (200, 110, bands))
    if fault == "unrelated":
        clean = np.concatenate([fields(rng, (200, 110, 1)) for _ in range(bands)], axis=2)[:, :30]
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    if fault in ("impulses", "gaps"):
        hit = rng.random(clean.shape) < 0.05
        noisy[hit] = rng.choice([-0.5, 1.5], hit.sum()) if fault == "impulses" else np.nan
    assert psnr(clean, in_tiles(noisy)[0]) > psnr(clean, gn.denoise(noisy)) - 0.1


@pytest.mark.parametrize("method", ["bgmm-tucker", "nmog-tucker"])
def test_the_tucker_methods(monkeypatch, clean, method):
    force_tiles(monkeypatch, excerpt_elements=200_000)
    clean, noisy = gn.simulate.noise_case(clean, "clipped", seed=1)
    noisy[:40, :30] = np.nan
    tiled = in_tiles(noisy, method)[0]
    assert psnr(clean, tiled) > psnr(clean, gn.denoise(noisy, method)) - 0.2
    np.testing.assert_array_equal(np.isnan(tiled), np.isnan(noisy))


@pytest.mark.parametrize(("method", "bands"), [("bm3d", 3), ("bm3d", 17), ("epll-gmm", 2)])
def test_the_methods_that_go_band_by_band(rng, method, bands):
    clean = fields(rng, (110, 60, bands))
    clean[:50] *= 0.2  # so that tiles differ in contrast
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    noisy[60:64, 10:30] = np.nan
    whole, tiled = gn.denoise(noisy, method, fill=True), in_tiles(noisy, method, fill=True)[0]
    assert np.isfinite(tiled).all()
    assert abs(psnr(clean, tiled) - psnr(clean, whole)) < 0.1
    assert step_at([48, 96], clean, tiled) < 1.1 * step_at([48, 96], clean, whole)


@pytest.mark.parametrize("method", ["auto", "bgmm-tucker"])
def test_on_every_device(xp, rng, method):
    run = partial(in_tiles, method=method, **({"effort": "low"} if method == "auto" else {}))
    noisy = noisy_landscape(rng, (52, 12, 16))[1]
    noisy[:8, :8], noisy[30, 5] = 7, np.nan
    expected = run(noisy)[0]
    resident = run(xp.asarray(noisy))[0]
    assert isinstance(resident, xp.ndarray)
    np.testing.assert_allclose(to_host(resident), expected, atol=2e-3)
    visiting = run(noisy, device="cpu" if xp is np else "cuda")[0]
    assert isinstance(visiting, np.ndarray)
    np.testing.assert_allclose(visiting, expected, atol=2e-3)


def test_neither_memory_nor_threads_change_a_streamed_result(monkeypatch, clean):
    force_tiles(monkeypatch, 3 * 10**6)
    noisy = gn.simulate.noise_case(clean, "non-iid", seed=1).noisy
    expected = in_tiles(noisy, max_memory="1GB")[0]
    monkeypatch.setenv("GPUNOISE_THREADS", "3")
    np.testing.assert_allclose(in_tiles(noisy, max_memory="64GB")[0], expected, atol=1e-4)


def test_a_tile_that_turns_out_too_large_is_cut_again(monkeypatch, rng):
    force_tiles(monkeypatch, 6 * 10**6)
    clean, noisy = noisy_landscape(rng, (120, 96, 36))
    expected, sizes, denoise = in_tiles(noisy)[0], [], auto.AutoDenoiser.denoise
    footprint = Footprint(auto.CUBE_OVERLAP, 10**6)
    monkeypatch.setattr(auto.AutoDenoiser, "footprint", lambda *anything: footprint)
    monkeypatch.setattr(
        auto.AutoDenoiser,
        "denoise",
        lambda self, found, *rest: sizes.append(found.cube.shape) or denoise(self, found, *rest),
    )
    lazy = pytest.importorskip("dask.array").from_array(noisy)  # whose tiles are set before the fit
    assert psnr(clean, gn.denoise(lazy).compute()) > psnr(clean, expected) - 0.05
    assert max(rows * cols for rows, cols, _ in sizes) <= 48 * 48


@pytest.mark.parametrize("marker", ["nan", "nodata", "mask", "undeclared"])
def test_a_border_stays_and_costs_nothing(monkeypatch, rng, marker):
    force_tiles(monkeypatch, excerpt_elements=150_000)
    clean, noisy = noisy_landscape(rng, (120, 120, 24))
    outside = outside_a_flight_line(noisy.shape)
    noisy[outside] = {"nan": np.nan, "undeclared": -np.arange(24.0)}.get(marker, -9999)
    options = {"nodata": {"nodata": -9999}, "mask": {"missing": outside}}.get(marker, {})
    tiled, found = in_tiles(noisy, **options)
    np.testing.assert_array_equal(tiled[outside], noisy[outside])
    assert found.fill_pixels == (outside.sum() if marker == "undeclared" else 0)
    whole = gn.denoise(noisy, **options)
    assert psnr(clean[~outside], tiled[~outside]) > psnr(clean[~outside], whole[~outside]) - 0.1


def test_fill_is_traced_from_tile_to_tile_and_no_further(rng):
    noisy = noisy_landscape(rng, (100, 100, 16))[1]
    winding = np.zeros((100, 100), bool)
    winding[:8, :90], winding[:90, 84:90], winding[84:90, 20:90], winding[30:90, 20:26] = (
        True,
    ) * 4
    noisy[winding], noisy[45:55, 45:55] = 0.5, 0.5
    assert in_tiles(noisy)[1].fill_pixels == winding.sum()


def test_wide_holes_are_inpainted_without_steps(rng):
    clean = fields(rng, (120, 120, 20))
    noisy = clean + 0.02 * rng.normal(size=clean.shape)
    noisy[10:110, 10:110], noisy[:, :, 7], noisy[:, :, 12] = np.nan, np.nan, 3.0
    noisy[0, 0, 12] = np.nan
    filled = in_tiles(noisy, fill=True)[0]
    assert (filled[:, :, 12] == 3).all()
    np.testing.assert_allclose(filled[:, :, 7], filled[:, :, [6, 8]].mean(axis=2), atol=1e-6)
    steps = np.abs(np.diff(filled[23:97, 23:97], axis=0)).mean(axis=(1, 2))
    assert steps[::24].max() < 1.5 * np.delete(steps, np.s_[::24]).max()
    assert (
        psnr(np.delete(clean, 12, 2), np.delete(filled, 12, 2))
        > psnr(np.delete(clean, 12, 2), np.delete(gn.denoise(noisy, fill=True), 12, 2)) - 1
    )


@pytest.mark.parametrize("shape", [(1, 300, 20), (300, 1, 20), (2, 400, 1), (129, 55, 17)])
def test_odd_shapes(rng, shape):
    clean = landscape(rng, shape)
    noisy = clean + 0.05 * rng.normal(size=shape)
    assert psnr(clean, in_tiles(noisy, channel_axis=2)[0]) >= psnr(clean, noisy)


def test_the_result_has_the_input_s_kind(rng):
    noisy = (4000 * noisy_landscape(rng, (60, 30, 16))[1]).astype(">i2")
    expected = in_tiles(noisy)[0]
    assert expected.dtype == np.float32
    np.testing.assert_allclose(
        in_tiles(noisy.transpose(2, 0, 1), channel_axis=0)[0], expected.transpose(2, 0, 1), atol=0.5
    )
    masked = np.ma.masked_greater(noisy, 3900)
    np.testing.assert_array_equal(in_tiles(masked)[0].mask, masked.mask)
    assert in_tiles(np.tile(noisy[:, :, 0], (4, 1)))[0].shape == (240, 30)


def test_constant_and_empty_scenes():
    np.testing.assert_array_equal(in_tiles(np.full((80, 60, 20), 3, np.uint8))[0], 3)
    with pytest.raises(ValueError, match="nothing but NaN"):
        in_tiles(np.full((80, 60, 20), np.nan))


def test_given_noise_and_effort_reach_the_tiles(rng):
    noisy = noisy_landscape(rng, (72, 48, 20))[1]
    for options in ({"sigma": 0.01}, {"effort": "low"}):
        tiled = in_tiles(noisy, **options)[0]
        assert psnr(gn.denoise(noisy, **options), tiled) > psnr(gn.denoise(noisy), tiled) + 6


@pytest.mark.parametrize("stage", ["Reading", "Seeking stripes", "Denoising"])
def test_progress_counts_tiles_and_can_stop_the_run(rng, stage):
    seen = []

    def interrupt(reached, done, total):
        seen.append((reached, done))
        if (reached, done) == (stage, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_tiles(noisy_landscape(rng, (96, 96, 16))[1], progress=interrupt)
    assert seen[-3:] == [(stage, 0), (stage, 1), (stage, 2)]
    assert not [thread for thread in threading.enumerate() if "tiles" in thread.name]


def test_reading_and_writing_overlap_the_work(rng, monkeypatch):
    noisy, denoise = noisy_landscape(rng, (120, 24, 16))[1], auto.AutoDenoiser.denoise
    first_began, third_read, written = (threading.Event() for _ in range(3))
    fitted, patience = [], 300  # it is waited for only if the threads are stuck

    class Stored:
        shape, dtype, chunks = noisy.shape, noisy.dtype, None

        def __getitem__(self, window):
            if fitted and window[0].start == 12:  # or the second tile might overtake the first
                assert first_began.wait(patience)
            if fitted and window[0].start == 36:
                third_read.set()
            return noisy[window]

        def __setitem__(self, window, values):
            written.set()

    def second_waits(denoiser, measured, *rest):
        first_began.set()
        if measured.tile.lines[0][0] == 12:
            # Neither can happen unless another thread goes on while this tile is worked on.
            assert written.wait(patience)
            assert third_read.wait(patience)
        return denoise(denoiser, measured, *rest)

    monkeypatch.setattr(auto.AutoDenoiser, "denoise", second_waits)
    gn.denoise(Stored(), out=Stored(), on_fit=fitted.append)
    assert third_read.is_set()
