"""Faults that repeat no exact value, and the scenes that must not be taken for them."""

import numpy as np
import pytest

import gpunoise as gn
from tests.scenes import fields, landscape, psnr
from tests.ways import chosen_way, error_left, every_way, rms

way = pytest.fixture(chosen_way)

SHAPE = 56, 40, 36


@every_way
def test_a_dead_column_that_reads_noise(way, rng):
    clean, line = 0.3 + landscape(rng, SHAPE), np.s_[:, 17, 20]
    noisy = rng.normal(clean, 0.005)
    noisy[line] = rng.normal(0.02, 0.005, len(clean))
    assert rms((way.denoise(noisy) - clean)[line]) < 0.005


def test_soft_faults_cost_little_more_than_exact_ones(rng):
    clean, noisy = gn.simulate.noise_case(fields(rng, (70, 64, 48)), "mixed", seed=2)
    soft = rng.normal(noisy, 0.01)
    assert psnr(clean, gn.denoise(soft)) > psnr(clean, gn.denoise(noisy)) - 2


def test_a_uniform_road_is_no_dead_line(rng):
    clean, road = 0.3 + landscape(rng, SHAPE), np.s_[:, 17]
    clean[road] = 0.1 + 0.05 * np.sin(np.arange(SHAPE[2]) / 5)
    noisy = rng.normal(clean, 0.005)
    assert error_left(clean, noisy, gn.denoise(noisy), road) < 1


@pytest.mark.parametrize("jitter", [0, 0.002])
def test_the_steps_of_a_coarse_converter_are_no_faults(rng, jitter):
    noisy = rng.normal(landscape(rng, (80, 70, 36)), 0.01)
    coarse = np.rint(noisy[:, :, 5:9] / 0.12) * 0.12
    noisy[:, :, 5:9] = np.where(rng.random(coarse.shape) < 0.9, coarse, noisy[:, :, 5:9])
    assert not gn.fit_noise(rng.normal(noisy, jitter)).stuck_share.any()


@pytest.mark.parametrize("seed", range(3))
def test_the_edge_of_truncated_noise_is_no_pile(rng, seed):
    noisy = gn.simulate.noise_case(fields(rng, (60, 60, 120)) ** 3, "truncated", seed=seed).noisy
    assert not gn.fit_noise(noisy).stuck_share.any()
