"""Noise as sensors and their software leave it is measured and removed, and detail is not."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from skimage import data

import gpunoise as gn
from gpunoise.backend.arrays import to_host
from tests.scenes import fields, landscape
from tests.sensors import as_bytes, as_jpeg, demosaiced, enlarged
from tests.ways import chosen_way, error_left, every_way, rms

way = pytest.fixture(chosen_way)

CUBE = 56, 40, 40


def still_life(rng, shape):
    """Shaded objects with sharp outlines, from 40 to 215."""
    shading, relief = np.moveaxis(
        gaussian_filter(rng.normal(size=(*shape[:2], 2)), (12, 12, 0)), 2, 0
    )
    objects = np.digitize(relief, np.quantile(relief, [0.25, 0.5, 0.75]))
    colours = rng.permutation([0, 0.3, 0.6, 0.9])[:, None] + 0.3 * rng.random((4, shape[2]))
    scene = (
        gaussian_filter(colours[objects], (0.8, 0.8, 0))
        + 0.05 * shading[:, :, None] / shading.std()
    )
    return 40 + 175 * (scene - scene.min()) / np.ptp(scene)


def demosaiced_grain(rng, picture):
    clean = still_life(rng, (*picture, 3))
    return demosaiced(clean), as_bytes(demosaiced(rng.normal(clean, 10)))


def enlarged_grain(rng, picture):
    clean = still_life(rng, (*picture, 1))
    return clean, clean + enlarged(rng.normal(0, 8, (picture[0] // 2, picture[1] // 2, 1)), 2)


def jpeg(rng, picture):
    clean = still_life(rng, (*picture, 3))
    return clean, as_jpeg(rng.normal(clean, 12), quality=80)


def camera_colours(rng, picture):
    return gn.simulate.noise_case(still_life(rng, (*picture, 3)), "camera", seed=5)


def camera_cube(rng, picture):
    return gn.simulate.noise_case(fields(rng, (picture[0], 32, 20)), "camera", seed=5)


def shot_noise(rng, photons):
    """From a detector with a gain of 3.7 and a bias of 400."""
    return 400 + 3.7 * photons, rng.normal(400 + 3.7 * rng.poisson(photons), 2)


def shot_noise_picture(rng, picture):
    return shot_noise(rng, still_life(rng, (*picture, 1)) / 2 - 17)


def shot_noise_cube(rng, picture):
    return shot_noise(rng, 3 + 90 * landscape(rng, CUBE))


def speckle(rng, picture):
    clean = still_life(rng, (*picture, 1)) ** 2
    return clean, rng.exponential(clean)


def smoothed_spectra(rng, picture):
    clean = gaussian_filter1d(landscape(rng, (56, 40, 90)), 3, axis=2)
    return clean, clean + gaussian_filter1d(rng.normal(0, 0.06, clean.shape), 1.2, axis=2)


NOISES = [
    demosaiced_grain,
    enlarged_grain,
    jpeg,
    camera_colours,
    camera_cube,
    shot_noise_picture,
    shot_noise_cube,
    speckle,
    smoothed_spectra,
]


@every_way
@pytest.mark.parametrize("make", NOISES)
def test_the_noise_is_removed(way, rng, make):
    clean, noisy = make(rng, way.picture)
    assert error_left(clean, noisy, way.denoise(noisy)) < 0.8


@pytest.mark.parametrize("make", NOISES)
def test_sigma_is_the_whole_root_mean_square_and_that_of_the_model(xp, rng, make):
    clean, noisy = make(rng, (160, 128))
    sigma = to_host(gn.estimate_sigma(xp.asarray(noisy)))
    assert rms(sigma) == pytest.approx(rms(noisy - clean), rel=0.3)
    assert rms(sigma) == pytest.approx(rms(gn.fit_noise(xp.asarray(noisy)).sigma), rel=0.1)


@pytest.mark.parametrize("make", [shot_noise_picture, shot_noise_cube])
def test_the_gain_and_the_bias_are_found(rng, make):
    model = gn.fit_noise(make(rng, (160, 128))[1])
    for signal in (480, 680):
        powers = (signal - model.signal_mean[:, None]) ** np.arange(3)
        variances = np.sum(model.variance_curve * powers, axis=1)
        assert np.median(variances) == pytest.approx(3.7 * (signal - 400) + 2**2, rel=0.2)


def sparse_counts(rng, shape, mean):
    clean = 0.05 + fields(rng, shape) ** 2
    clean *= mean / clean.mean()
    return clean, rng.poisson(clean)


@every_way
@pytest.mark.parametrize(
    ("bands", "mean"), [(1, 0.01), (1, 0.3), (64, 0.01), (64, 0.05), (64, 0.3)]
)
def test_sparse_counts_keep_their_sum_and_stay_above_the_bias(way, rng, bands, mean):
    clean, counts = sparse_counts(rng, (*way.picture, 1) if bands == 1 else (56, 40, bands), mean)
    result = (way.denoise((100 + 6 * counts).astype(np.uint16)) - 100) / 6
    assert result.min() > -1e-4
    assert result.sum() == pytest.approx(counts.sum(), rel=0.02)
    assert error_left(clean, counts, result) < 0.5


@every_way
@pytest.mark.parametrize("bands", [1, 32])
def test_shifting_counts_shifts_the_result(way, rng, bands):
    counts = sparse_counts(rng, (*way.picture, 1) if bands == 1 else (56, 40, bands), 0.3)[1]
    result = way.denoise(counts)
    assert rms(way.denoise(counts - 37.5) + 37.5 - result) < 0.01 * rms(result - counts)


def photograph(rng, picture):
    return data.chelsea()[60 : 60 + picture[0], 140 : 140 + picture[1]]


def gravel(rng, picture):
    return data.gravel()[300 : 300 + picture[0], 300 : 300 + picture[1]]


def weave(rng, picture):
    """Threads of uneven brightness that cross over and under each other."""
    rows, cols = np.indices(picture)
    warp, weft = (rng.uniform(60, 220, side // 4 + 1) for side in picture)
    cloth = np.where((rows // 4 + cols // 4) % 2, warp[rows // 4], weft[cols // 4])
    return as_bytes(gaussian_filter(cloth, 0.7))


@every_way
@pytest.mark.parametrize("make", [photograph, gravel, weave])
def test_a_clean_picture_is_not_taken_for_noise(way, rng, make):
    clean = make(rng, way.picture)
    assert rms(way.denoise(clean) - clean) < 3
    assert rms(gn.estimate_sigma(clean)) < 4


@pytest.mark.parametrize("photons", [3, 30])
def test_sigma_of_a_cube_of_counts_includes_its_zeros(xp, rng, photons):
    clean = photons * landscape(rng, CUBE) ** 3
    counts = rng.poisson(clean)
    ratios = to_host(gn.estimate_sigma(xp.asarray(counts))) / np.std(counts - clean, axis=(0, 1))
    assert np.median(ratios) == pytest.approx(1, abs=0.05)
