"""BM3D and EPLL through `denoise`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

import gpunoise as gn
from gpunoise.backend.arrays import namespace
from gpunoise.engine import budget
from gpunoise.methods import METHODS
from gpunoise.methods.bandwise import batches
from tests.emulator.arrays import traffic
from tests.scenes import fields, psnr
from tests.streaming import in_tiles

BANDWISE = [name for name, home in METHODS.items() if home.startswith("bandwise")]

each_kind = pytest.mark.parametrize("method", ["bm3d", "epll-ggmm"])


def photograph(rng, sigma=0.1):
    """The priors have not seen it."""
    clean = data.camera()[70:198, 170:298] / 255
    return clean, (clean + sigma * rng.normal(size=clean.shape)).astype(np.float32)


def noisy_fields(rng, shape=(36, 33, 4), sigma=0.1):
    clean = fields(rng, shape)
    return clean, (clean + sigma * rng.normal(size=shape)).astype(np.float32)


@pytest.mark.parametrize("method", BANDWISE)
@pytest.mark.parametrize(("sigma", "gain"), [(0.03, 4.5), (0.1, 8.5), (0.3, 12)])
def test_a_photograph_gains_with_or_without_its_sigma(rng, method, sigma, gain):
    clean, noisy = photograph(rng, sigma)
    told, blind = (psnr(clean, gn.denoise(noisy, method, **own)) for own in ({"sigma": sigma}, {}))
    assert told > psnr(clean, noisy) + gain
    assert blind > told - 0.2


@pytest.mark.parametrize(("method", "bands"), [("bm3d", 3), *((name, 2) for name in BANDWISE)])
def test_backends_agree(xp, rng, method, bands):
    clean, noisy = noisy_fields(rng, (28, 31, bands))
    noisy[3:6, 4:9, 1] = np.nan
    denoised, expected = (gn.denoise(own, method) for own in (xp.asarray(noisy), noisy))
    assert namespace(denoised) is xp
    assert psnr(expected, denoised) > psnr(clean, expected) + 25


@each_kind
def test_a_cube_is_its_bands_whatever_the_batches_and_threads(rng, method, monkeypatch):
    sigmas = np.array([0.02, 0.1, 0.3, 0.1, 0.05])
    noisy = noisy_fields(rng, (45, 40, 5), sigmas)[1]
    expected = np.dstack([gn.denoise(noisy[:, :, at], method, sigma=sigmas[at]) for at in range(5)])
    assert psnr(expected, gn.denoise(noisy, method, sigma=sigmas)) > 65
    monkeypatch.setattr(batches, "_CPU_BATCH", 2 * 45 * 40)
    monkeypatch.setenv("GPUNOISE_THREADS", "5")
    assert psnr(expected, gn.denoise(noisy, method, sigma=sigmas)) > 65


def test_a_gpu_takes_the_bands_as_one_batch(emulated, rng):
    counts = []
    for bands in (2, 7):
        noisy = emulated.asarray(noisy_fields(rng, (16, 16, bands))[1])
        traffic.clear()
        gn.denoise(noisy, "bm3d", sigma=0.1)
        counts.append(dict(traffic))
    assert counts[0] == counts[1]


def test_colour_beats_its_channels_apart_and_leaves_alpha_alone(rng):
    clean = data.chelsea()[80:200, 120:260] / 255
    noisy = clean + [0.08, 0.1, 0.12] * rng.normal(size=clean.shape)
    apart = np.dstack([gn.denoise(channel, "bm3d") for channel in noisy.transpose(2, 0, 1)])
    together = gn.denoise(np.dstack([noisy, np.ones(clean.shape[:2])]), "bm3d")
    assert psnr(clean, together[:, :, :3]) > psnr(clean, apart) + 1.2
    assert (together[:, :, 3] == 1).all()


@each_kind
@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [(1e-6, 3e-7, "f4"), (4e4, 1e4, "f4"), (-2, 0, "f4"), (1e30, 0, "f4"), (1, 1e9, "f8")],
)
def test_units_do_not_matter(rng, method, gain, offset, dtype):
    noisy = noisy_fields(rng)[1]
    denoised = gn.denoise(gain * noisy.astype(dtype) + offset, method)
    assert denoised.dtype == dtype
    assert psnr(gn.denoise(noisy, method), (denoised - offset) / gain) > 55


@each_kind
def test_layouts_and_integers(rng, method):
    counts = (20000 + 20000 * noisy_fields(rng)[1]).astype(">u2")
    counts.flags.writeable = False
    denoised = gn.denoise(counts.transpose(2, 0, 1), method, channel_axis=0)
    assert denoised.dtype == np.float32
    np.testing.assert_array_equal(
        denoised.transpose(1, 2, 0), gn.denoise(np.float32(counts), method)
    )


@each_kind
@pytest.mark.parametrize("marker", ["nan", "nodata", "missing", "undeclared"])
def test_missing_values_come_back_and_spread_nowhere(rng, method, marker):
    clean, noisy = noisy_fields(rng, (90, 60, 2))
    absent = np.zeros(clean.shape, bool)
    absent[:45], absent[60, 20, 1] = True, marker != "undeclared"
    options = {"nodata": {"nodata": -7}, "missing": {"missing": absent}}.get(marker, {})
    marked = np.where(absent, np.float32(np.nan if marker == "nan" else -7), noisy)
    denoised = gn.denoise(marked, method, **options)
    np.testing.assert_array_equal(denoised[absent], marked[absent])
    whole, denoised = gn.denoise(noisy, method), np.where(absent, np.nan, denoised)
    assert psnr(clean[48:], denoised[48:]) > psnr(clean[48:], whole[48:]) - 0.3
    cropped = gn.denoise(noisy[45:], method)
    assert psnr(clean[45:48], denoised[45:48]) > psnr(clean[45:48], cropped[:3]) - 1


@each_kind
def test_scattered_gaps_cost_little_and_can_be_filled(rng, method):
    clean, noisy = photograph(rng)
    absent = rng.random(clean.shape) < 0.2
    filled = gn.denoise(np.where(absent, np.nan, noisy), method, sigma=0.1, fill=True)
    assert np.isfinite(filled).all()
    assert psnr(clean, filled) > psnr(clean, gn.denoise(noisy, method, sigma=0.1)) - 1.8


@each_kind
@pytest.mark.parametrize("value", [0, -32768, np.nan])
def test_an_idle_band_passes_through_as_if_absent(rng, method, value):
    noisy = noisy_fields(rng)[1]
    denoised = gn.denoise(np.insert(noisy, 1, value, axis=2), method)
    np.testing.assert_array_equal(denoised, np.insert(gn.denoise(noisy, method), 1, value, axis=2))


@each_kind
def test_sigma_may_be_zero_or_open_for_a_band_or_come_from_a_model(rng, method):
    noisy = noisy_fields(rng, (36, 33, 2))[1]
    denoised = gn.denoise(noisy, method, sigma=[0, np.nan])
    np.testing.assert_array_equal(denoised[:, :, 0], noisy[:, :, 0])
    alone = gn.denoise(noisy[:, :, 1], method, sigma=gn.estimate_sigma(noisy)[1])
    np.testing.assert_allclose(denoised[:, :, 1], alone, atol=1e-3)
    model = gn.fit_noise(noisy)
    np.testing.assert_array_equal(
        gn.denoise(noisy, method, noise=model), gn.denoise(noisy, method, sigma=model.sigma)
    )


@each_kind
@pytest.mark.parametrize("shape", [(1, 69, 50), (69, 1, 3), (7, 7, 200), (1, 2, 9), (12, 65, 1)])
@pytest.mark.parametrize("sigma", [None, 0.1])
def test_odd_shapes_are_no_worse_than_the_input(rng, method, shape, sigma):
    clean, noisy = (part[: shape[0], : shape[1]] for part in noisy_fields(rng, (70, 70, shape[2])))
    denoised = gn.denoise(noisy, method, sigma=sigma)
    assert np.isfinite(denoised).all()
    assert psnr(clean, denoised) > psnr(clean, noisy) - 0.01


@each_kind
@settings(max_examples=40)
@given(
    shape=st.tuples(*map(st.sampled_from, ([1, 3, 17, 30], [2, 11, 33], [1, 3, 20]))),
    sigma=st.sampled_from([None, 1e-30, 1e-6, 0.1, 1e100]),
    faults=st.sets(st.sampled_from(["gaps", "round", "fill", "hot", "inpaint"])),
    seed=st.integers(0, 999),
)
def test_any_mix_of_faults_gives_a_finite_result(method, shape, sigma, faults, seed):
    rng = np.random.default_rng(seed)
    cube = noisy_fields(rng, (33, 33, 20))[1][tuple(map(slice, shape))]
    cube = np.rint(3 * cube) if "round" in faults else cube
    for fault, share, value in [("hot", 0.005, -3.4e38), ("gaps", 0.3, np.nan)]:
        cube[rng.random(shape) < share * (fault in faults)] = value
    cube[: shape[0] // 2 * ("fill" in faults)] = -9999
    cube[-1, -1, -1] = 0.5
    denoised = gn.denoise(cube, method, sigma=sigma, fill="inpaint" in faults)
    np.testing.assert_array_equal(np.isfinite(denoised), np.isfinite(cube) | ("inpaint" in faults))


@each_kind
def test_progress_rises_and_can_stop_the_work(rng, method):
    noisy, seen = noisy_fields(rng, (40, 40, 4), np.array([0.02, 0.3, 0.1, 0.1]))[1], []
    gn.denoise(
        noisy, method, progress=lambda stage, done, total: seen.append((stage, done / total))
    )
    shares = [share for stage, share in seen if stage == "Filtering"]
    assert shares == sorted(shares)
    assert 0.5 <= shares[-1] < 1

    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gn.denoise(noisy, method, progress=interrupt)


@pytest.mark.parametrize(
    ("method", "options", "error", "message"),
    [
        ("bm3d", {"sigma": -1}, ValueError, "sigma must be"),
        ("bm3d", {"sigma": [1, 2]}, ValueError, "4 of them"),
        ("bm3d", {"effort": "high"}, TypeError, "only for 'auto'"),
        ("bm3d", {"prior": None}, TypeError, "only for 'epll-gmm'"),
        (
            "epll-lmm",
            {"ranks": 3},
            TypeError,
            "no setting ranks. Its own are fill, sigma, noise, prior",
        ),
        ("epll-gmm", {"prior": "gmm.npz"}, TypeError, "PatchPrior.load"),
    ],
)
def test_bad_settings(rng, method, options, error, message):
    with pytest.raises(error, match=message):
        gn.denoise(noisy_fields(rng)[1], method, **options)


def test_more_pixels_than_the_kernels_can_name_go_in_tiles(rng, monkeypatch):
    monkeypatch.setattr(budget, "MAX_TILE_PIXELS", 1000)
    monkeypatch.setattr(budget, "TILE_BYTES", 1)
    in_tiles(rng.normal(size=(150, 40)), "bm3d")
