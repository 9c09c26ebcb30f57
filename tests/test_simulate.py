import numpy as np
import pytest
from scipy import ndimage

from gpunoise.backend.arrays import namespace, to_host
from gpunoise.simulate import CASES, noise_case
from tests.scenes import landscape


@pytest.fixture
def draw(xp, rng):
    cube = xp.asarray(900 * landscape(rng, (60, 80, 30)) + 50)
    return lambda case, **options: tuple(map(to_host, noise_case(cube, case, seed=3, **options)))


@pytest.mark.parametrize("case", CASES)
def test_every_case_is_seeded_and_keeps_type_backend_and_gaps(xp, rng, case):
    cube = landscape(rng, (21, 21, 9)).astype(np.float32)
    cube[:, :, 2] = 4
    cube[10, 10] = np.nan
    first, again, other = (noise_case(xp.asarray(cube), case, seed=seed) for seed in (1, 1, 2))
    assert namespace(first.noisy) is xp
    assert first.noisy.dtype == first.clean.dtype == np.float32
    np.testing.assert_array_equal(to_host(first.noisy), to_host(again.noisy))
    assert not np.array_equal(to_host(first.noisy), to_host(other.noisy), equal_nan=True)
    np.testing.assert_array_equal(np.isnan(to_host(first.noisy)), np.isnan(to_host(first.clean)))
    assert np.isnan(to_host(first.noisy)[10, 10]).all()


def test_gaussian_levels(draw):
    clean, noisy = draw("gaussian")
    np.testing.assert_allclose([clean.min(axis=(0, 1)), 1 - clean.max(axis=(0, 1))], 0)
    assert np.std(noisy - clean) == pytest.approx(0.05, rel=0.02)
    levels = 255 * np.std(np.subtract(*draw("non-iid")), axis=(0, 1))
    assert 9.5 < levels.min() < 25
    assert 55 < levels.max() < 73


@pytest.mark.parametrize(("options", "sigma"), [({}, 0.01), ({"sigma": 0.004}, 0.004)])
def test_faint(draw, options, sigma):
    noise = np.subtract(*draw("faint", **options))
    np.testing.assert_allclose(noise.std(axis=(0, 1)), sigma, rtol=0.05)


def test_correlated(draw):
    noise = np.subtract(*draw("correlated"))
    assert noise.std() == pytest.approx(0.05, rel=0.02)
    assert np.mean(noise[:, :, 1:] * noise[:, :, :-1]) / 0.05**2 == pytest.approx(0.5, abs=0.02)


def test_mixed(draw):
    plain, noisy = draw("non-iid")[1], draw("mixed")[1]
    ones = 2 * (noisy == 1).mean(axis=(0, 1))
    assert np.count_nonzero(ones) == 10
    assert (np.abs(ones[ones > 0, None] - [0.1, 0.3, 0.5, 0.7]).min(axis=1) < 0.04).all()
    stuck = (noisy == 0) | (noisy == 1)
    offsets = np.where(stuck, 0, noisy - plain)
    assert np.abs(offsets).max() <= 0.25 + 1e-9
    for columns in (stuck.all(axis=0).sum(axis=0), offsets.any(axis=0).sum(axis=0)):
        assert np.count_nonzero(columns) == 10
        assert columns.max() <= 0.15 * 80


@pytest.mark.parametrize(("options", "sigma"), [({}, 0.01), ({"sigma": 0.002}, 0.002)])
def test_soft_mixed_has_the_faults_of_mixed_and_repeats_no_value(draw, options, sigma):
    hard, soft = draw("mixed")[1], draw("soft-mixed", **options)[1]
    stuck = (hard == 0) | (hard == 1)
    for where in (stuck, ~stuck):
        assert np.std((soft - hard)[where]) == pytest.approx(sigma, rel=0.03)
    assert np.unique(soft).size == soft.size


@pytest.mark.parametrize(("options", "photons"), [({}, 30), ({"photons": 0.5}, 0.5)])
def test_poisson(draw, options, photons):
    means, counts = (photons * cube for cube in draw("poisson", **options))
    np.testing.assert_allclose(counts, np.rint(counts), atol=1e-9)
    assert counts.min() == 0
    for part in (means < 0.3 * photons, means > 0.6 * photons):
        assert counts[part].mean() == pytest.approx(means[part].mean(), rel=0.05)
        assert np.var((counts - means)[part]) == pytest.approx(means[part].mean(), rel=0.05)


def test_camera_noise_rises_with_brightness_and_is_shared(draw):
    clean, noisy = draw("camera")
    grain = (noisy - clean) / (0.03 * np.sqrt(0.25 + 1.5 * clean))
    for part in (clean < 0.3, clean > 0.6):
        assert grain[part].std() == pytest.approx(1, rel=0.05)
    for axis, correlation in enumerate((2 / 3, 2 / 3, 0.5)):
        lines = np.moveaxis(grain, axis, 0)
        assert np.mean(lines[1:] * lines[:-1]) == pytest.approx(correlation, abs=0.03)


def test_speckle(draw):
    clean, noisy = draw("speckle")
    ratio = noisy[clean > 0] / clean[clean > 0] - 1
    assert ratio.var() == pytest.approx(0.1, rel=0.02)
    assert np.abs(ratio).max() <= 0.3**0.5
    clean, noisy = draw("gaussian-speckle")
    assert np.var(noisy - clean) == pytest.approx((0.05**2 + 0.1 * np.mean(clean**2)) / 2, rel=0.03)


@pytest.mark.parametrize(("case", "piles"), [("clipped", True), ("truncated", False)])
def test_bounded(draw, case, piles):
    clean, noisy = draw(case)
    assert noisy.min() >= 0
    assert noisy.max() <= 1
    assert (np.mean(noisy == 0) > 0.01) == piles
    assert np.std((noisy - clean)[np.abs(clean - 0.5) < 0.05]) == pytest.approx(0.15, rel=0.04)


@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("bilinear", 1)])
def test_resampled(draw, interpolation, order):
    for turned, plain in zip(
        draw("resampled", interpolation=interpolation), draw("gaussian"), strict=True
    ):
        expected = ndimage.rotate(plain, 20, reshape=False, order=order, cval=np.nan)
        np.testing.assert_allclose(turned, expected, atol=1e-9)


def test_bad_requests():
    with pytest.raises(ValueError, match="Choose one of: gaussian"):
        noise_case(np.ones((3, 3)), "pink")
    with pytest.raises(ValueError, match="by 255"):
        noise_case(np.ones((3, 3)), sigma=25)
    for photons in (0, -1, np.nan, np.inf):
        with pytest.raises(ValueError, match="photons must be above 0"):
            noise_case(np.ones((3, 3)), "poisson", photons=photons)
