"""The Tucker methods' error bars and lists of repairs."""

import numpy as np
import pytest

import gpunoise as gn
from gpunoise import methods
from gpunoise.backend.arrays import to_host
from gpunoise.engine.bands import Measurements
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.methods.interface import Extras, Repair
from gpunoise.methods.tucker import calibration
from gpunoise.pipeline import Pipeline
from tests.scenes import landscape, noisy_landscape, planted_tucker

SHAPE = (48, 48, 48)


def with_extras(noisy, method="bgmm-tucker"):
    """The result, its errors and its repairs, for a cube whose bands are all active."""
    pipeline = Pipeline(methods.configure(method, {}), Source.of(noisy), Placement())
    with pipeline.executor() as executor:
        job = pipeline.tile_job(executor)
        measured = Measurements(executor.tile, job.bands)
        extras = Extras(*(measured.xp.zeros(noisy.shape, kind) for kind in ("f4", "u1")))
        result = job.denoiser.denoise(measured, lambda *anything: None, extras)
    return tuple(map(to_host, (result, *extras)))


def covered(clean, result, std, where=...):
    return np.mean((np.abs(result - clean) < 2 * std)[where])


def assert_cautious(clean, result, std):
    """The errors may be overstated, but by less than two thirds."""
    assert covered(clean, result, std) > 0.91
    assert np.sqrt(np.mean(((result - clean) / std) ** 2)) > 0.6


@pytest.mark.parametrize("case", [case for case in gn.simulate.CASES if case != "soft-mixed"])
def test_two_errors_cover_the_truth(rng, case):
    clean, noisy = gn.simulate.noise_case(np.float32(landscape(rng, SHAPE)), case, seed=1)
    result, std, _ = with_extras(noisy)
    assert covered(clean, result, std, ~np.isnan(noisy)) == pytest.approx(0.95, abs=0.04)
    np.testing.assert_array_equal(std > 0, ~np.isnan(noisy))


def test_bright_pixels_are_covered_where_a_mixture_fits_the_dark_ones(rng):
    scene = np.float32(landscape(rng, SHAPE))
    scene[:20] *= 0.05
    clean, noisy = gn.simulate.noise_case(scene, "gaussian-speckle", seed=1)
    result, std, _ = with_extras(noisy)
    assert covered(clean, result, std, np.s_[20:]) > 0.91
    assert std[20:].mean() > 1.5 * std[:20].mean()


def test_a_cube_of_low_spatial_ranks_is_covered_in_its_own_units(rng):
    clean = 3000 + 1000 * planted_tucker(rng)
    result, std, _ = with_extras(clean + 50 * rng.normal(size=clean.shape), "nmog-tucker")
    assert_cautious(clean, result, std)


def test_backends_agree_and_the_result_is_the_same(xp, rng):
    noisy = noisy_landscape(rng, (24, 24, 20))[1]
    noisy[:, 5, 3] = 0
    result, std, repairs = with_extras(xp.asarray(noisy))
    np.testing.assert_array_equal(result, to_host(gn.denoise(xp.asarray(noisy), "bgmm-tucker")))
    _, expected_std, expected_repairs = with_extras(noisy)
    np.testing.assert_allclose(std, expected_std, rtol=0.05)
    np.testing.assert_array_equal(repairs, expected_repairs)


def test_stuck_values_are_listed_and_less_certain(rng):
    clean, noisy = noisy_landscape(rng, (48, 48, 24))
    dead = np.zeros(clean.shape, bool)
    dead[:, [5, 30], 6:12] = True
    result, std, repairs = with_extras(np.where(dead, np.float32(-1), noisy))
    np.testing.assert_array_equal(repairs, dead * Repair.STUCK)
    assert std[dead].mean() > 1.1 * std[np.roll(dead, 2, axis=1)].mean()
    assert_cautious(clean[dead], result[dead], std[dead])


def test_impulses_are_listed(rng):
    clean, noisy = noisy_landscape(rng, SHAPE)
    struck = rng.random(SHAPE) < 0.02
    result, std, repairs = with_extras(noisy + struck * rng.uniform(0.5, 3, SHAPE))
    listed = repairs == Repair.IMPULSE
    assert listed[struck].mean() > 0.99
    assert listed[~struck].mean() < 1e-4
    assert covered(clean, result, std, struck) == pytest.approx(0.95, abs=0.04)


def test_nothing_is_calibrated_unless_asked_for(rng, monkeypatch):
    monkeypatch.delattr(calibration, "_variance_factors")
    gn.denoise(noisy_landscape(rng, (24, 24, 20))[1], "bgmm-tucker")
