import numpy as np
import pytest

from gpunoise import metrics
from gpunoise.backend import memory
from gpunoise.ops.band_statistics import BandStatistics, partial_statistics
from tests.scenes import noisy_landscape

SCORES = (metrics.mpsnr, metrics.mssim, metrics.sam, metrics.ergas)


@pytest.fixture
def pair(rng, monkeypatch):
    for name in ("CPU_CHUNK_ELEMENTS", "GPU_CHUNK_ELEMENTS"):
        monkeypatch.setattr(memory, name, 2500)  # several strips
    clean, noisy = noisy_landscape(rng, (95, 50, 6))
    return clean, noisy.astype(float)


@pytest.mark.parametrize("shape", [(95, 50, 6), (11, 13, 37), (14, 700, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_against_scikit_image_and_the_definitions(xp, rng, pair, shape, dtype):
    peer = pytest.importorskip("skimage.metrics")
    clean, noisy = pair = [cube.astype(dtype).astype(float) for cube in noisy_landscape(rng, shape)]
    squared = np.mean((clean - noisy) ** 2, axis=(0, 1))
    cosines = np.sum(clean * noisy, axis=2) / np.prod(np.linalg.norm(pair, axis=3), axis=0)
    expected = [
        np.mean(-10 * np.log10(squared)),
        peer.structural_similarity(
            *pair, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
        ),
        np.degrees(np.arccos(cosines).mean()),
        100 * np.sqrt(np.mean(squared / clean.mean(axis=(0, 1)) ** 2)),
    ]
    got = [score(*(xp.asarray(cube, dtype) for cube in pair)) for score in SCORES]
    np.testing.assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize("score", SCORES)
def test_idle_bands_and_missing_borders_change_nothing(xp, pair, score):
    padded = [np.pad(cube, ((3, 0), (0, 2), (0, 0)), constant_values=np.nan) for cube in pair]
    padded[0][0], padded[1][:2, ::2], padded[1][2] = np.inf, np.inf, 0.5
    padded = [xp.asarray(np.insert(cube, 2, 0, axis=2)) for cube in padded]
    assert score(*padded) == pytest.approx(score(*pair), rel=1e-9)


@pytest.mark.parametrize("score", SCORES)
def test_counts_near_the_limit_do_not_overflow(pair, score):
    counts = [np.rint(65535 * cube.clip(0, 1)).astype(np.uint16) for cube in pair]
    assert score(*counts) == pytest.approx(score(*(cube / 65535 for cube in counts)), rel=1e-9)


def test_perfect_scores_and_a_given_peak(pair):
    clean, noisy = pair
    assert [score(clean, clean) for score in SCORES] == [np.inf, pytest.approx(1), 0, 0]
    assert metrics.mpsnr(*pair, peak=10) == pytest.approx(metrics.mpsnr(*pair) + 20)
    assert 0 < metrics.mssim(clean[:1], noisy[:1]) < 1


def test_bad_pairs(pair):
    with pytest.raises(ValueError, match="shapes differ"):
        metrics.mpsnr(pair[0], pair[1][1:])
    with pytest.raises(ValueError, match="nothing to score"):
        metrics.sam(np.ones((3, 3, 3)), np.ones((3, 3, 3)))


@pytest.mark.parametrize("bands", [1, 3, 8, 67])
def test_band_statistics(xp, rng, bands):
    values, others = rng.normal(size=(2, 333, bands)).astype(np.float32)
    values[rng.random(values.shape) < 0.1], others[rng.random(values.shape) < 0.1] = np.nan, np.inf
    kept = np.where(np.isfinite(others), values, np.nan).astype(float)
    parts = [
        partial_statistics(xp.asarray(values[at]), xp.asarray(others[at]))
        for at in (np.s_[:7], np.s_[7:])
    ]
    expected = [np.nansum(each, axis=0) for each in (np.isfinite(kept), kept, (kept - others) ** 2)]
    expected += [np.nanmin(kept, axis=0), np.nanmax(kept, axis=0)]
    np.testing.assert_allclose(BandStatistics.of(parts), expected, rtol=1e-10)
