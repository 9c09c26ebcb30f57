"""The undecimated wavelet levels behind the draft effort, the pilots and the error bars."""

import numpy as np
import pytest
from scipy.ndimage import correlate1d, gaussian_filter

from gpunoise.backend.arrays import to_host
from gpunoise.methods.auto import wavelet_pass
from gpunoise.noise import grain
from gpunoise.ops.blur import blur
from gpunoise.ops.wavelet_filter import STEPS, detail_variances, shrinkage_tables, wavelet_filter


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("repeat_edge", [False, True])
@pytest.mark.parametrize(("shape", "step"), [((9, 70, 5), 1), ((7, 6, 1), 4), ((2, 3, 3), 4)])
def test_blur_is_a_separable_tent(xp, rng, shape, step, repeat_edge, dtype):
    expected = picture = rng.normal(size=shape).astype(dtype)
    taps = np.zeros(2 * step + 1)
    taps[::step] = 0.25, 0.5, 0.25
    for axis in (0, 1):
        lost = 1 - correlate1d(np.ones(shape), taps, axis, mode="constant")
        expected = (
            correlate1d(expected, taps, axis, mode="constant") + repeat_edge * lost * expected
        )
    blurred = blur(xp.asarray(picture), step, repeat_edge)
    assert blurred.dtype == dtype
    np.testing.assert_allclose(to_host(blurred), expected, atol=1e-6)


@pytest.mark.parametrize("width", [0, 1])
def test_the_variance_of_each_level_follows_from_the_correlation(rng, width):
    noise = gaussian_filter(rng.normal(size=(500, 500, 1)), (width, width, 0), mode="wrap")
    noise /= noise.std()
    shares = np.array([grain.WIDTHS]) == width
    expected = detail_variances(grain.correlation_table(shares * 1.0))[:, 0]
    for step, variance in zip(STEPS, expected, strict=True):
        coarse = blur(noise, step)
        assert (noise - coarse)[10:-10, 10:-10].var() == pytest.approx(variance, rel=0.06)
        noise = coarse


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("gentle", "varies"), [(False, True), (True, False), (True, True)])
def test_detail_is_shrunk_by_its_local_energy(xp, rng, gentle, varies, dtype):
    picture = expected = rng.normal(size=(13, 22, 3)).cumsum(axis=1).astype(dtype)
    thresholds, in_levels = 1 + rng.random(3), 0.1 + rng.random((3, 3))
    variance = 0.5 + rng.random((13, 22, 1)) if varies else 1
    tables = shrinkage_tables(xp, picture.dtype, thresholds, in_levels, gentle)
    found = wavelet_filter(xp.asarray(picture), xp.asarray(variance) if varies else None, tables)
    for step, share in zip(STEPS, in_levels, strict=True):
        detail, picture = picture - blur(picture, step), blur(picture, step)
        removed = np.minimum(thresholds * share * variance / blur(blur(detail**2, step), step), 1)
        expected = expected - detail * removed * (removed + (1 - removed) / thresholds**gentle)
    np.testing.assert_allclose(to_host(found), expected, atol=1e-5)


def test_blocks_leave_no_seams(rng, monkeypatch):
    noisy, white = rng.normal(size=(150, 140, 11)).cumsum(axis=0), np.ones((1, 1, 1))
    whole = wavelet_pass.filter_wavelets(noisy, white, 1.5)
    monkeypatch.setattr(wavelet_pass, "chunk_elements", lambda _: 20_000)
    np.testing.assert_allclose(wavelet_pass.filter_wavelets(noisy, white, 1.5), whole, atol=1e-9)
    assert np.std(whole - noisy) > 0.2
