import numpy as np
import pytest
import pywt
from scipy import ndimage, stats

import gpunoise as gn
from gpunoise.backend.arrays import namespace, to_host
from gpunoise.noise import planes
from tests.scenes import landscape

METHODS = ("auto", "em", "mad", "std")


def photograph(rng, side=256):
    """Smooth shading within 60 to 200, with edges, and fine texture on a third of it."""
    shading = ndimage.gaussian_filter(rng.normal(size=(side, side)), 12)
    texture = ndimage.gaussian_filter(rng.normal(size=(side, side)), 0.6)
    texture[:, side // 3 :] = 0
    return 120 + 12 * shading / shading.std() + 20 * (shading > 0) + 12 * texture


@pytest.mark.parametrize("method", METHODS)
def test_pure_noise_reads_within_one_percent(xp, rng, method):
    sigma = gn.estimate_sigma(xp.asarray(rng.normal(5, 3, (768, 768))), method)
    assert isinstance(sigma, float)
    assert sigma == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize("sigma", [1, 2, 4])
def test_the_methods_rank_as_expected_on_texture(xp, rng, sigma):
    noisy = xp.asarray(photograph(rng) + rng.normal(0, sigma, (256, 256)))
    errors = [abs(gn.estimate_sigma(noisy, method) / sigma - 1) for method in METHODS]
    assert errors[0] < 0.03
    assert errors[1] < errors[2] < errors[3]


def test_real_photographs(rng):
    data = pytest.importorskip("skimage.data")
    for clean in (data.astronaut()[:, :, 1], data.moon(), data.brick()):
        for sigma in (5, 25):
            draws = clean + rng.normal(0, sigma, (6, *clean.shape))
            errors = np.abs([gn.estimate_sigma(noisy) / sigma - 1 for noisy in draws])
            assert errors.mean() < 0.025
            assert errors.max() < 0.05


@pytest.mark.parametrize("wavelet", ["haar", "db2", "sym4"])
def test_the_paper_s_estimators_match_their_definitions(xp, rng, wavelet):
    noisy = photograph(rng, 201) + rng.normal(0, 2, (201, 201))
    masked = np.where((noisy == noisy.min()) | (noisy == noisy.max()), np.nan, noisy)
    detail = pywt.dwt2(np.pad(masked, 8, constant_values=np.nan), wavelet)[1][2]
    detail, given = detail[~np.isnan(detail)], xp.asarray(noisy)
    mad = np.median(np.abs(detail)) / 0.6745
    assert gn.estimate_sigma(given, "mad", wavelet=wavelet) == pytest.approx(mad, rel=1e-3)
    assert gn.estimate_sigma(given, "std", wavelet=wavelet) == pytest.approx(detail.std(), rel=1e-5)

    mixture = gn.fit_wavelet_mixture(given, 2, wavelet=wavelet)
    weights, deviations = np.array([0.5, 0.5]), np.array([mad, 3 * mad])
    for _ in range(500):
        shares = weights * stats.norm.pdf(detail[:, None], scale=deviations)
        shares /= shares.sum(axis=1, keepdims=True)
        weights, deviations = shares.mean(axis=0), np.sqrt(detail**2 @ shares / shares.sum(axis=0))
    np.testing.assert_allclose(mixture.weights, weights, atol=0.005)
    np.testing.assert_allclose(mixture.deviations, deviations, rtol=0.005)
    assert mixture.sigma == pytest.approx(
        gn.estimate_sigma(given, "em", wavelet=wavelet, components=2)
    )

    reach = np.abs(detail).max()
    counts, edges = np.histogram(detail, 256, (-reach, reach))
    model = np.diff(stats.norm.cdf(edges[:, None], scale=mixture.deviations) @ mixture.weights)
    seen = counts[counts > 0] / len(detail)
    entropy = -seen @ np.log2(model[counts > 0] / seen)
    assert mixture.relative_entropy == pytest.approx(entropy, rel=0.02)


def test_the_mixture_has_as_many_components_as_it_needs_or_is_given(rng):
    assert len(gn.fit_wavelet_mixture(rng.normal(size=(256, 256))).weights) == 1
    noisy = photograph(rng) + rng.normal(size=(256, 256))
    fits = [gn.fit_wavelet_mixture(noisy, count) for count in (1, 2, 5)]
    assert [len(fit.weights) for fit in fits] == [1, 2, 5]
    assert fits[0].relative_entropy > 10 * fits[1].relative_entropy
    assert 1 < fits[1].iterations < 1000


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fault", ["sky", "border", "grey", "nan", "nodata", "fill", "turned"])
def test_dead_areas_do_not_move_the_estimate(xp, rng, method, fault):
    shading = ndimage.gaussian_filter(rng.normal(size=(300, 300)), 20)
    noisy = (120 + 15 * shading / shading.std() + rng.normal(0, 5, (300, 300))).astype(np.float32)
    rows, cols = np.indices(noisy.shape)
    border = np.minimum(rows, cols) < 61
    spoilt = {
        "sky": np.minimum(noisy + 25 * np.maximum(186 - rows, 0), 255),
        "border": np.where(border, 0, noisy),
        "grey": np.where(border, 120, noisy),
        "nan": np.where(border | (rng.random(noisy.shape) < 0.02), np.nan, noisy),
        "nodata": np.where(rng.random(noisy.shape) < 0.02, 100, noisy),
        "fill": np.where(border, np.finfo(np.float32).min, noisy),
        "turned": np.where(np.abs(rows - cols) > 120, 0, noisy),
    }[fault].astype(np.float32)
    got = gn.estimate_sigma(xp.asarray(spoilt), method, nodata=100 if fault == "nodata" else None)
    assert got == pytest.approx(gn.estimate_sigma(noisy, method), rel=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_the_answer_is_in_the_input_s_units(xp, rng, method):
    counts = np.rint(photograph(rng, 128) + rng.normal(0, 4, (128, 128)))
    expected = gn.estimate_sigma(counts, method)
    for dtype, gain, offset in [
        ("u1", 1, 0),
        ("u2", 250, 0),
        ("i2", 1, -32768),
        ("i4", 1, 2e9),
        ("f2", 1, 0),
        ("f4", 1 / 255, 0),
        ("f4", 1e-30, 0),
        ("f4", 1e25, 0),
        ("f8", 1e-6, 1e3),
    ]:
        got = gn.estimate_sigma(xp.asarray((gain * counts + offset).astype(dtype)), method)
        assert got / gain == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("method", METHODS)
def test_each_band_of_a_colour_picture(xp, rng, monkeypatch, method):
    image = rng.normal(size=(128, 128, 5)) * [1, 2, 4, 0, np.nan]
    sigma = gn.estimate_sigma(xp.asarray(image), method)
    assert namespace(sigma) is xp
    np.testing.assert_allclose(to_host(sigma), [1, 2, 4, 0, np.nan], rtol=0.06)
    monkeypatch.setattr(planes, "_BATCH_ELEMENTS", 2 * 128 * 128)
    batched = gn.estimate_sigma(xp.asarray(image.transpose(2, 0, 1)), method, channel_axis=0)
    np.testing.assert_allclose(to_host(batched), to_host(sigma), rtol=1e-4)


@pytest.mark.parametrize(
    "fault", [None, "gaps", "corner", "saturated", "border", "twins", "idle", "own"]
)
def test_cubes_use_the_other_bands(xp, rng, fault):
    levels = rng.uniform(10, 70, 40) / 255
    cube = 5 * landscape(rng, (90, 90, 40)) + levels * rng.normal(size=(90, 90, 40))
    expected, exact = levels.copy(), np.ones(40, bool)
    if fault == "gaps":
        cube[rng.random(cube.shape) < 0.1] = np.nan
    elif fault == "corner":
        cube[:45, :, :20] = np.nan
    elif fault == "saturated":
        cube[:54] = 9
    elif fault == "border":
        cube[:, :30] = 0
    elif fault == "twins":
        cube[:, :, 6], expected[6], exact[5:7] = cube[:, :, 5], levels[5], False
    elif fault == "idle":
        cube[:, :, 3], cube[:, :, 9], expected[3], expected[9] = -32768, np.nan, 0, np.nan
    elif fault == "own":
        cube[:, :, 7] = np.sin(np.arange(90) / 5) + levels[7] * rng.normal(size=(90, 90))
    sigma = to_host(gn.estimate_sigma(xp.asarray(cube)))
    np.testing.assert_allclose(sigma[exact], expected[exact], rtol=0.12)
    assert np.nanmedian(np.abs(sigma - expected) / levels) < 0.02
    assert (sigma[~exact] > 0.9 * expected[~exact]).all()


@pytest.mark.parametrize("shape", [(1, 69, 50), (7, 7, 200)])
def test_cubes_with_few_pixels(rng, shape):
    clean = landscape(rng, (70, 70, shape[2]))[: shape[0], : shape[1]]
    sigma = gn.estimate_sigma(clean + rng.normal(0, 0.05, shape))
    assert np.isfinite(sigma).all()
    assert np.median(sigma) == pytest.approx(0.05, rel=0.08)


def test_a_noise_free_cube_reads_zero(rng):
    assert gn.estimate_sigma(landscape(rng)).max() < 1e-5


@pytest.mark.parametrize("method", METHODS)
def test_a_constant_picture(xp, method):
    flat = xp.full((20, 20), 7.3)
    assert gn.estimate_sigma(flat, method) == 0
    assert gn.blind_psnr(flat, method) == np.inf


def test_coarse_counts_with_flat_spots_everywhere(rng):
    binary = rng.random((128, 128)) < 0.5
    assert gn.estimate_sigma(binary) == pytest.approx(0.5, rel=0.03)


def test_blind_psnr_and_its_peak(xp, rng):
    counts = np.rint(rng.normal(100, 4, (128, 128)))
    sigma = gn.estimate_sigma(counts)
    for data, options, peak in [
        (counts.astype(np.uint8), {}, 255),
        (counts, {}, np.ptp(counts)),
        (counts, {"peak": 4095}, 4095),
    ]:
        assert gn.noise_report(xp.asarray(data), **options).peak == peak
        decibels = gn.blind_psnr(xp.asarray(data), **options)
        assert decibels == pytest.approx(20 * np.log10(peak / sigma), abs=0.01)


def test_device_and_tensors(xp, rng):
    torch = pytest.importorskip("torch")
    image = rng.normal(size=(64, 64, 3))
    sigma = gn.estimate_sigma(torch.from_numpy(image), device="cpu" if xp is np else "cuda")
    assert isinstance(sigma, torch.Tensor)
    np.testing.assert_allclose(sigma, gn.estimate_sigma(image), rtol=1e-4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.eye(15), {}, "It takes 16×16"),
        (np.eye(15), {"method": "em"}, "It takes 16×16"),
        (np.ones((3, 3, 50)), {}, "32 pixels of 16 bands"),
        (np.full((20, 20), np.nan), {}, "nothing but NaN"),
        (np.where(np.eye(20), np.arange(20), np.nan), {}, "Too much is missing"),
        (np.eye(20), {"method": "guess"}, "Unknown method"),
        (np.eye(20), {"method": "em", "components": 0}, "components must be"),
        (np.eye(20), {"method": "mad", "wavelet": "bior2.2"}, "not orthogonal"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(ValueError, match=message):
        gn.estimate_sigma(data, **options)
