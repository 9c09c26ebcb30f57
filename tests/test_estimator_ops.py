"""The estimators' primitives against their plain definitions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn

from gpunoise.backend.arrays import to_host
from gpunoise.ops.block_energies import block_energies, energy_table
from gpunoise.ops.log_histogram import BINS, log_histogram
from gpunoise.ops.screen import finite_extremes, screen
from tests.emulator import kernels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 19, 37), (3, 400, 531)])
def test_extremes_and_screening(xp, rng, dtype, shape):
    planes = rng.choice([1, 1, 1, 1, 1, 1, 1, 2, 3], shape).astype(dtype)
    odd = rng.random(shape) < 0.05
    planes[odd] = rng.choice([np.nan, np.inf, -np.inf, -5, 9], odd.sum())
    planes[2] = np.nan
    finite, pixels = np.isfinite(planes), (1, 2)
    extremes = finite_extremes(xp.asarray(planes))
    np.testing.assert_array_equal(extremes[0], planes.min(pixels, where=finite, initial=np.inf))
    np.testing.assert_array_equal(extremes[1], planes.max(pixels, where=finite, initial=-np.inf))

    origins, gains = np.array([1.0, 0, 0]), np.array([2.0, 0.5, 1])
    expected = (planes - origins[:, None, None]) * gains[:, None, None]
    expected[~((planes > extremes[0, :, None, None]) & (planes < extremes[1, :, None, None]))] = (
        np.nan
    )
    for flat in (False, True):
        if flat:
            padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
            windows = sliding_window_view(padded, (3, 3), pixels)
            expected[(windows == planes[..., None, None]).all(axis=(3, 4))] = np.nan
        got = screen(xp.asarray(planes), extremes, origins, gains, flat)
        np.testing.assert_array_equal(to_host(got), expected.astype(np.float32), strict=True)


@pytest.mark.parametrize(("shape", "stride"), [((1, 8, 8), 1), ((2, 77, 91), 1), ((3, 50, 61), 11)])
def test_block_energies(xp, rng, shape, stride):
    planes, weights = rng.normal(size=shape).astype(np.float32), rng.random((5, 8, 8))
    planes[-1, 20:21, 30:31] = np.nan
    blocks = sliding_window_view(planes.astype(float), (8, 8), (1, 2))[:, ::stride, ::stride]
    squares = dctn(blocks - blocks[..., :1, :1], axes=(3, 4), norm="ortho") ** 2
    expected = np.einsum("suv,pijuv->spij", weights, squares).reshape(5, len(planes), -1)
    got = block_energies(xp.asarray(planes), xp.asarray(energy_table(weights)), stride)
    np.testing.assert_allclose(to_host(got), expected, rtol=1e-5)


@pytest.mark.parametrize(("length", "reverse"), [(1, False), (20_001, True), (300_007, False)])
def test_log_histogram(xp, rng, monkeypatch, length, reverse):
    monkeypatch.setattr(kernels, "reversed_order", reverse)
    keys = np.exp2(rng.uniform(-110, 12, (2, length))).astype(np.float32)
    keys[0, ::5], keys[1, 1::7], keys[1, 2::7] = np.nan, 0, -1
    values = rng.random(keys.shape, np.float32)
    steps = np.arange(BINS + 1)
    edges = np.exp2(steps // 8 - 104.0) * (1 + steps % 8 / 8)
    counts, sums = log_histogram(xp.asarray(keys), xp.asarray(values))
    for series in range(2):
        bins = np.searchsorted(edges, keys[series], side="right")
        np.testing.assert_array_equal(counts[series], np.bincount(bins, None, BINS + 2)[1:-1])
        expected = np.bincount(bins, values[series], BINS + 2)[1:-1]
        np.testing.assert_allclose(sums[series], expected, rtol=1e-5)
