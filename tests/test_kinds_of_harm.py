"""Content that could pass for noise or for faults stays, and the noise beside it goes."""

import numpy as np
import pytest
from scipy.ndimage import binary_dilation, gaussian_filter

import gpunoise as gn
from tests.scenes import fields, landscape
from tests.sensors import as_bytes
from tests.ways import chosen_way, error_left, every_way, rms

way = pytest.fixture(chosen_way)
pytestmark = every_way

CUBE = 56, 40, 28
NO_WORSE, DENOISED = 1.05, 0.7
"""Limits on the error left: on content that must stay, and where noise must go."""


def plain(rng, shape):
    """A smooth picture from 0 to 1."""
    return fields(rng, (*shape, 1))[:, :, 0]


def away_from(content, pixels=3):
    return ~binary_dilation(content, np.ones((3, 3), bool), pixels)


def bump(bands, centre, width):
    return np.exp(-0.5 * ((np.arange(bands) - centre) / width) ** 2)


def lettering(rng, shape):
    """True on the ink of lines of seven-segment letters, 5 pixels high and 3 wide."""
    segments = [np.s_[row, :] for row in (0, 2, 4)]
    segments += [np.s_[top : top + 3, col] for top in (0, 2) for col in (0, 2)]
    ink = np.zeros(shape, bool)
    for top in range(2, shape[0] - 5, 9):
        for left in range(2, shape[1] - 3, 5):
            for segment in rng.choice(7, rng.choice([0, 3, 4, 5]), replace=False):
                ink[top : top + 5, left : left + 3][segments[segment]] = True
    return ink


def star_field(rng, shape):
    fluxes = (rng.random(shape) < 0.025) * 40 * (1 + rng.pareto(1, shape)).clip(max=100)
    return gaussian_filter(fluxes, 0.55)


def whitened(cube, signature):
    """The pixels and a signature, less the mean and in units of the cube's own covariance."""
    mean = cube.mean(axis=(0, 1))
    variances, axes = np.linalg.eigh(np.cov(cube.reshape(-1, len(mean)), rowvar=False))
    assert variances[0] > 1e-12 * variances[-1], "detectors cannot invert this covariance"
    return [(spectra - mean) @ axes / np.sqrt(variances) for spectra in (cube, signature)]


def area_under_roc(scores, targets):
    return np.mean(scores[targets][:, None] > scores[~targets])


def test_a_roof_that_absorbs_in_one_band(way, rng):
    clean, roof = 500 + 3000 * landscape(rng, (56, 40, 22)), np.s_[18:29, 12:21]
    clean[roof] = clean[20, 15]
    clean[*roof, 13] *= 0.2
    noisy = rng.normal(clean, 15)
    result = way.denoise(noisy)
    assert error_left(clean, noisy, result, np.s_[*roof, 13]) < NO_WORSE
    assert error_left(clean, noisy, result) < DENOISED


def test_nothing_changes_abruptly_at_sixteen_bands(way, rng):
    clean = landscape(rng, (*way.page, 16), materials=6)
    noisy = rng.normal(clean, 0.02)
    fewer, sixteen = (
        error_left(clean[:, :, :n], noisy[:, :, :n], way.denoise(noisy[:, :, :n])) for n in (15, 16)
    )
    assert max(fewer, sixteen) < DENOISED
    assert sixteen == pytest.approx(fewer, rel=0.1)


def test_speckle_falls_in_every_band(way, rng):
    clean = landscape(rng, CUBE) ** np.linspace(1, 3, CUBE[2])
    noisy = clean * rng.uniform(0.5, 1.5, CUBE)
    result = way.denoise(noisy)
    assert max(error_left(clean, noisy, result, np.s_[..., b]) for b in range(CUBE[2])) < DENOISED


def test_a_band_that_shows_another_scene(way, rng):
    clean = landscape(rng, CUBE)
    clean[:, :, 9] = 0.6 * plain(rng, CUBE[:2]) + 0.4 * lettering(rng, CUBE[:2])
    noisy = rng.normal(clean, 0.005)
    result = way.denoise(noisy)
    assert error_left(clean, noisy, result, np.s_[:, :, 9]) < NO_WORSE
    assert error_left(clean, noisy, result, np.s_[:, :, 10:]) < DENOISED


def test_small_print(way, rng):
    ink = lettering(rng, way.picture)
    ink[:, 40:] = False
    clean = np.where(ink, 0.0, 255)
    noisy = as_bytes(rng.normal(clean, 4))
    result = way.denoise(noisy)
    assert error_left(clean, noisy, result, ink) < NO_WORSE
    assert error_left(clean, noisy, result, away_from(ink)) < DENOISED


def test_a_legend_without_noise_over_a_micrograph(way, rng):
    clean = 70 + 110 * plain(rng, way.picture)
    noisy = as_bytes(rng.normal(clean, 6))
    legend = 255 * lettering(rng, (18, clean.shape[1]))
    legend[-1] = legend[:, 31] = 255
    noisy[:18] = legend
    result = way.denoise(noisy)
    assert np.abs(result[:18] - legend).max() < 64
    assert error_left(clean, noisy, result, np.s_[21:]) < DENOISED


def test_crowded_stars_keep_their_light(way, rng):
    light = star_field(rng, way.picture)
    clean = 250 + light
    noisy = rng.normal(clean, 4)
    result = way.denoise(noisy)
    assert np.sum(result - 250) == pytest.approx(light.sum(), rel=0.03)
    assert error_left(clean, noisy, result) < 1
    assert error_left(clean, noisy, result, light < 1) < DENOISED


def test_compact_emission_lines(way, rng):
    lines = np.zeros(CUBE)
    lines[tuple(rng.integers(2, side - 2, 8) for side in CUBE)] = 1
    lines = gaussian_filter(lines, (0.9, 0.9, 0.8))
    lines *= 0.5 / lines.max()
    clean = fields(rng, CUBE) + lines
    noisy = rng.normal(clean, 0.02)
    result = way.denoise(noisy)
    assert error_left(clean, noisy, result, lines > 0.1) < 1.2
    assert error_left(clean, noisy, result, lines < 0.002) < DENOISED


def test_texture_beside_a_plain(way, rng):
    texture = gaussian_filter(rng.normal(size=way.picture), (0.7, 1.4))
    clean = 100 + 40 * plain(rng, way.picture)
    clean[:, :40] += 30 * texture[:, :40] / texture.std()
    noisy = rng.normal(clean, 4)
    result = way.denoise(noisy)
    assert error_left(clean, noisy, result, np.s_[:, :40]) < 1.1
    assert error_left(clean, noisy, result, np.s_[:, 44:]) < DENOISED


def test_saturated_cloud_stays_saturated(way, rng):
    cover = plain(rng, CUBE[:2])
    cloud = cover > np.quantile(cover, 0.85)
    clean = 80 + 600 * landscape(rng, CUBE) + cloud[:, :, None] * np.linspace(1400, 300, CUBE[2])
    noisy = np.rint(rng.normal(clean, 8)).clip(0, 1023).astype(np.uint16)
    result = way.denoise(noisy)
    assert result[noisy == 1023].min() > 1023 - 4 * 8
    assert error_left(clean, noisy, result, ~cloud) < DENOISED


def test_a_signal_floored_at_zero(way, rng):
    signal = 900 * landscape(rng, (*way.page, 28)) - 300
    clean, noisy = signal.clip(0), rng.normal(signal, 12).clip(0)
    result = way.denoise(noisy)
    assert np.quantile(result[signal < -60], 0.999) < 12
    assert error_left(clean, noisy, result) < DENOISED


def test_a_band_of_quality_flags(way, rng):
    clean = 2000 * fields(rng, (*way.page, 4))
    noisy = rng.normal(clean, 40)
    flags = 2 ** rng.integers(0, 5, clean.shape[:2]) * (rng.random(clean.shape[:2]) < 0.06)
    result = way.denoise(np.dstack([flags, noisy]))
    np.testing.assert_array_equal(np.rint(result[:, :, 0]), flags)
    assert error_left(clean, noisy, result[:, :, 1:]) < DENOISED


def test_the_dark_end_of_three_decades(way, rng):
    shape = 56, 40, 24
    clean = (1 + fields(rng, shape)) * np.geomspace(2000, 2, shape[0])[:, None, None]
    noisy = clean * rng.normal(1, 0.03, shape)
    relative = 1, noisy / clean, way.denoise(noisy) / clean
    assert error_left(*relative, np.s_[-shape[0] // 5 :]) < 1
    assert error_left(*relative) < 0.8


@pytest.mark.parametrize(("bands", "mean"), [(1, 0.1), (1, 0.7), (32, 0.1)])
def test_few_photons_are_all_kept(way, rng, bands, mean):
    clean = 0.2 + fields(rng, (*way.picture, 1) if bands == 1 else (56, 40, bands))
    clean *= mean / clean.mean()
    counts = rng.poisson(clean).astype(np.uint8)
    result = way.denoise(counts)
    assert result.sum() == pytest.approx(counts.sum(), rel=0.01)
    assert error_left(clean, counts, result) < 0.5


def test_radar_speckle_keeps_its_mean(way, rng):
    clean = 10 ** (2 * plain(rng, way.picture))
    noisy = clean * rng.gamma(2, 1 / 2, clean.shape)
    result = way.denoise(noisy)
    assert result.mean() == pytest.approx(noisy.mean(), rel=0.02)
    assert error_left(clean, noisy, result) < DENOISED


def moving_spots(rng, shape):
    spots, frames = np.zeros(shape), np.arange(shape[2])
    for _ in range(shape[0] // 10):
        path = rng.uniform(0, shape[:2]) + rng.normal(0, 2, (shape[2], 2)).cumsum(axis=0)
        spots[*(path.astype(int) % shape[:2]).T, frames] = 1
    return 16 * gaussian_filter(spots, (1.6, 1.6, 0))


def porous_volume(rng, shape):
    return gaussian_filter(1.0 * (gaussian_filter(rng.normal(size=shape), 1.8) > 0), 0.7)


@pytest.mark.parametrize("make_stack", [moving_spots, porous_volume])
def test_a_stack_is_no_worse_than_its_pages_one_by_one(way, rng, make_stack):
    if way.name == "emulated" and make_stack is moving_spots:
        pytest.skip("the emulator's small pages hold too few spots to be told from a spectrum")
    clean = make_stack(rng, (*way.page, 18))
    noisy = rng.normal(clean, 0.15)
    by_page = gn.denoise(noisy, "bm3d", sigma=0.15)
    assert rms(way.denoise(noisy) - clean) < NO_WORSE * rms(by_page - clean)


def test_a_table_of_spectra(way, rng):
    clean = rng.dirichlet(np.ones(4), 700) @ gaussian_filter(rng.random((4, 60)), (0, 2))
    noisy = rng.normal(clean, 0.01)
    assert error_left(clean, noisy, way.denoise(noisy, channel_axis=1)) < 0.4


def test_a_table_of_spectra_taken_for_a_picture(way, rng):
    rows, bands = way.picture
    clean = rng.dirichlet(np.ones(4), rows) @ gaussian_filter(rng.random((4, bands)), (0, 2))
    noisy = rng.normal(clean, 0.01)
    assert error_left(clean, noisy, way.denoise(noisy)) < NO_WORSE


def test_bands_that_come_first_unannounced(way, rng):
    clean = np.moveaxis(landscape(rng, (way.page[1], 20, way.page[0])), 2, 0)
    noisy = rng.normal(clean, 0.01)
    assert error_left(clean, noisy, way.denoise(noisy)) < 1


def test_detectors_still_find_their_targets(way, rng):
    clean, targets = landscape(rng, CUBE), np.zeros(CUBE[:2], bool)
    targets[9:11, 7:10] = targets[23:26, 29:31] = targets[44:46, 17:19] = True
    clean[targets] += 0.15 * (rng.random(CUBE[2]) - clean[targets])
    noisy = rng.normal(clean, 0.02)
    result = way.denoise(noisy)

    def detectors(cube):
        """The matched filter, ACE and RX."""
        pixels, signature = whitened(cube, noisy[targets].mean(axis=0))
        distances = np.linalg.norm(pixels, axis=2)
        return pixels @ signature, pixels @ signature / distances, distances

    before, after = detectors(noisy), detectors(result)
    for old, new in zip(before, after, strict=True):
        assert area_under_roc(new, targets) > area_under_roc(old, targets) - 0.01
    old, new = (np.sum(rx[targets] >= np.sort(rx, None)[-20]) for rx in (before[2], after[2]))
    assert new >= old / 2
    assert error_left(clean, noisy, result) < DENOISED


def test_a_faint_absorption_keeps_its_depth(way, rng):
    clean, patch, dip = landscape(rng, CUBE), np.s_[21:28, 8:15], 0.08 * bump(CUBE[2], 19, 1.2)
    without = clean[patch].copy()
    clean[patch] -= dip
    noisy = rng.normal(clean, 0.02)
    result = way.denoise(noisy, effort="normal")
    found, given = (np.mean((without - each[patch]) @ dip) for each in (result, noisy))
    assert found > 0.85 * given
    assert error_left(clean, noisy, result) < DENOISED


def test_the_noise_that_is_reported_is_removed(way, rng):
    clean = landscape(rng, CUBE)
    noisy = rng.normal(clean, np.geomspace(0.004, 0.04, CUBE[2]))
    result = way.denoise(noisy)
    assert np.median(np.std(noisy - result, axis=(0, 1)) / gn.fit_noise(noisy).sigma) > 0.8
    assert error_left(clean, noisy, result) < 0.5


def test_a_named_signature_is_found_in_lone_pixels(way, rng):
    clean, targets = landscape(rng, CUBE), np.zeros(CUBE[:2], bool)
    targets[3::10, 5::10] = True
    signature = clean.mean(axis=(0, 1)) - 0.4 * (bump(CUBE[2], 7, 0.7) + bump(CUBE[2], 20, 1))
    clean[targets] += 0.18 * (signature - clean[targets])
    noisy = rng.normal(clean, 0.02)
    result = way.denoise(noisy, keep=signature)

    def share_found(cube):
        scores = np.matmul(*whitened(cube, signature))
        return np.mean(scores[targets] > np.quantile(scores[~targets], 0.998))

    assert share_found(noisy) > 0.7
    assert share_found(result) > share_found(noisy) - 0.06
    assert error_left(clean, noisy, result) < DENOISED


@pytest.mark.parametrize(("repair", "share_left"), [(True, 0), (False, 1)])
def test_spikes_stay_only_without_repairs(way, rng, repair, share_left):
    clean, hot = landscape(rng, CUBE), rng.random(CUBE) < 0.002
    noisy = rng.normal(clean, 0.015) + 2 * hot
    result = way.denoise(noisy, repair=repair)
    assert np.mean((result - clean)[hot]) / 2 == pytest.approx(share_left, abs=0.03)
    assert error_left(clean, noisy, result, ~hot) < DENOISED
