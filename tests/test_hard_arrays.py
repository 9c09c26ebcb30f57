"""Arrays of the kinds that break other tools, whole and in tiles."""

from functools import partial

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

import gpunoise as gn
from gpunoise.api import measuring
from gpunoise.backend import memory
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.io.lazy import LazyArray, window_shape
from gpunoise.methods.auto.method import Auto
from tests.scenes import fields, landscape, noisy_landscape, outside_a_flight_line, psnr
from tests.streaming import force_tiles


@pytest.fixture(params=["whole", "tiled"])
def any_size(request, monkeypatch):
    if request.param == "tiled":
        force_tiles(monkeypatch)
    return partial(gn.denoise, max_memory="4GB")


@pytest.fixture(params=["auto", "bgmm-tucker", "bm3d"])
def denoise(request, any_size):
    return partial(any_size, method=request.param)


@pytest.fixture
def pair(rng):
    clean = fields(rng, (100, 60, 16))
    return clean, clean + 0.05 * rng.normal(size=clean.shape)


def test_pixels_beside_a_turned_border_are_as_clean_as_those_inside(denoise, rng):
    clean, noisy = noisy_landscape(rng, (100, 60, 16))
    outside = outside_a_flight_line(clean.shape)
    beside = binary_dilation(outside, iterations=2) & ~outside
    result = denoise(np.where(outside[:, :, None], -9999, noisy), nodata=-9999)
    assert (result[outside] == -9999).all()
    loss = (
        2 if denoise.keywords["method"] == "bm3d" else 1
    )  # which has only the neighbours to go by
    assert psnr(clean[beside], result[beside]) > psnr(clean[beside], denoise(noisy)[beside]) - loss


def test_undeclared_fill_stays_enters_no_fit_and_is_reported(denoise, pair):
    noisy, outside, found = pair[1], outside_a_flight_line(pair[1].shape), []
    expected = denoise(np.where(outside[:, :, None], np.nan, noisy))
    noisy[outside] = -np.arange(16) / 8
    result = denoise(noisy, on_fit=found.append)
    np.testing.assert_array_equal(result[outside], noisy[outside])
    np.testing.assert_allclose(result[~outside], expected[~outside], atol=1e-6)
    assert found[0].fill_pixels == outside.sum()


@pytest.mark.parametrize("method", ["auto", "em", "mad", "std"])
@pytest.mark.parametrize("bands", [1, 16])
def test_undeclared_fill_enters_no_estimate(xp, pair, method, bands):
    noisy, outside = pair[1][:, :, :bands], outside_a_flight_line(pair[1].shape)
    expected = gn.noise_report(np.where(outside[:, :, None], np.nan, noisy), method)
    noisy[outside] = -9 - np.arange(bands)
    report = gn.noise_report(xp.asarray(noisy), method)
    assert (report.peak, report.fill_pixels) == (expected.peak, outside.sum())
    np.testing.assert_allclose([report.psnr, report.snr], [expected.psnr, expected.snr], rtol=1e-3)
    np.testing.assert_allclose(gn.estimate_sigma(noisy, method), expected.sigma, rtol=1e-6)


@pytest.mark.parametrize("large", [False, True])
def test_absurd_values_set_no_peak(monkeypatch, pair, large):
    monkeypatch.setattr(measuring, "WHOLE_ELEMENTS", 0)
    noisy = pair[1].astype(np.float32)
    expected = gn.noise_report(noisy)
    noisy[40, 30], noisy[20, 20, 3] = np.finfo(np.float32).min, 1e38
    report = gn.noise_report(gn.io.Scene.of_array(noisy) if large else noisy)
    assert report.peak == expected.peak
    np.testing.assert_allclose(report.mean, expected.mean, atol=1e-3)


@pytest.mark.parametrize("line", [np.s_[:, 0], np.s_[:, 23:25], np.s_[48, :]])
def test_a_thin_constant_line_is_repaired_unless_it_is_declared(any_size, pair, line):
    clean, noisy = pair
    noisy[line] = 0
    assert psnr(clean[line], any_size(noisy)[line]) > 22
    assert (any_size(noisy, nodata=0)[line] == 0).all()


@pytest.mark.parametrize(("dtype", "low"), [("u2", 0), ("i2", -32768)])
def test_counts_that_span_their_whole_type(denoise, pair, dtype, low):
    counts = np.rint(65535 * (pair[1] - pair[1].min()) / np.ptp(pair[1]) + low).astype(dtype)
    assert np.ptp(counts.astype(int)) == 65535
    np.testing.assert_allclose(denoise(counts), denoise(counts.astype(np.float32)), atol=1)
    report, expected = gn.noise_report(counts), gn.noise_report(counts.astype(np.float64))
    np.testing.assert_allclose([report.psnr, report.snr], [expected.psnr, expected.snr], rtol=1e-3)


def test_odd_sizes_come_back(denoise, rng):
    clean = fields(rng, (129, 255, 2))
    noisy = clean + 0.05 * rng.normal(size=clean.shape)
    result = denoise(noisy)
    assert result.shape == (129, 255, 2)
    assert psnr(clean[-1], result[-1]) > psnr(clean[-1], noisy[-1])
    assert psnr(clean[:, -1], result[:, -1]) > psnr(clean[:, -1], noisy[:, -1])


@pytest.mark.parametrize("side", [1, 9])
def test_what_is_rare_survives_where_four_tiles_meet(monkeypatch, rng, side):
    force_tiles(monkeypatch, excerpt_elements=100_000)
    clean = fields(rng, (100, 90, 60))
    planted, at = np.zeros(clean.shape), slice(48 - side // 2, 49 + side // 2)
    gas = -np.exp(-0.5 * ((np.arange(60) - 41) / 1.0) ** 2)
    spectrum = gas if side > 1 else rng.normal(size=60)
    planted[at, at] = 0.75 * spectrum / np.linalg.norm(spectrum)
    result = gn.denoise(clean + planted + 0.05 * rng.normal(size=clean.shape), max_memory="4GB")
    assert np.sum((result - clean) * planted) / np.sum(planted**2) > 0.8


@pytest.mark.parametrize("card", [8e9, 7e8])
def test_a_card_takes_a_cube_whole_or_in_tiles_that_cover_it(emulated, monkeypatch, card):
    monkeypatch.setattr(memory, "free_bytes", lambda xp: 64e9 if xp is np else card)
    monkeypatch.setattr(memory, "GPU_CHUNK_ELEMENTS", 1 << 22)
    source = Source.of(np.broadcast_to(np.float32(0), (400, 400, 224)))
    footprint, covered = Auto().footprint(source), np.zeros((400, 400))
    with Placement("cuda").executor(source, footprint) as executor:
        cuts = executor.cuts(footprint)
    assert (len(cuts) == 1) == (card > 2e9)
    for cut in cuts:
        covered[cut.core] += 1
    assert (covered == 1).all()


def test_more_than_two_billion_values(rng):
    """All but the last corner is no-data, which costs little."""
    clean = 200 * landscape(rng, (60, 60, 128)) + 25
    corner = np.rint(clean + 5 * rng.normal(size=clean.shape)).clip(1, 255).astype(np.uint8)
    side, got = 4100, np.zeros(corner.shape)

    def in_corner(window):
        firsts = [max(part.start, side - 60) for part in window[:2]]
        sizes = [max(part.stop - first, 0) for part, first in zip(window, firsts, strict=False)]
        return [
            tuple(
                slice(first - start, first - start + size)
                for first, start, size in zip(firsts, starts, sizes, strict=True)
            )
            for starts in ([part.start for part in window[:2]], [side - 60] * 2)
        ]

    class Sparse(LazyArray):
        shape, dtype = (side, side, 128), corner.dtype

        def read(self, window):
            values, (here, there) = np.zeros(window_shape(window), np.uint8), in_corner(window)
            values[here] = corner[there]
            return values

    class Sink:
        shape, count = Sparse.shape, 0

        def __setitem__(self, window, values):
            here, there = in_corner(window)
            got[there], self.count = values[here], self.count + values.size

    assert (
        gn.denoise(Sparse(), nodata=0, out=Sink(), max_memory="2GB").count == Sparse().size > 2**31
    )
    assert psnr(clean, got) > psnr(clean, gn.denoise(corner)) - 0.1
