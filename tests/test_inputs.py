"""Awkward arrays just work, and bad ones get an error that names the cause."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpunoise as gn
from gpunoise.backend import cuda, memory
from gpunoise.backend.arrays import namespace, to_host
from tests.scenes import landscape, noisy_landscape, planted_tucker, psnr


@pytest.fixture
def noisy(rng):
    return noisy_landscape(rng)[1]


@pytest.mark.parametrize(
    ("stored", "returned"),
    [
        ("u1", "f4"),
        ("i2", "f4"),
        ("u2", "f4"),
        ("f2", "f4"),
        ("f4", "f4"),
        ("i4", "f8"),
        ("f8", "f8"),
    ],
)
def test_result_types(denoise, xp, noisy, stored, returned):
    data = (100 * noisy + 50).astype(stored)
    denoised = denoise(xp.asarray(data))
    assert namespace(denoised) is xp
    assert denoised.dtype == returned
    np.testing.assert_allclose(to_host(denoised), denoise(data.astype(float)), atol=0.05)


@pytest.mark.parametrize(
    ("gain", "offset"), [(1e-6, 3e-7), (4e4, 1e4), (-2, 0), (1e-30, 0), (1e30, 0)]
)
def test_units_do_not_matter(denoise, xp, noisy, gain, offset):
    denoised = to_host(denoise(xp.asarray(gain * noisy + offset)))
    np.testing.assert_allclose((denoised - offset) / gain, denoise(noisy), atol=1e-3)


def test_layouts_do_not_matter_and_inputs_are_untouched(denoise, noisy, tmp_path):
    expected = denoise(noisy)
    np.save(tmp_path / "cube.npy", noisy)
    padded = np.repeat(noisy, 2, axis=1)
    mapped = np.load(tmp_path / "cube.npy", mmap_mode="r")
    for data in (np.asfortranarray(noisy), padded[:, ::2], noisy.astype(">f4"), mapped):
        data.flags.writeable = False
        np.testing.assert_allclose(denoise(data), expected, atol=1e-5)
    for axis in (0, 1, -1):
        moved = denoise(np.moveaxis(noisy, 2, axis).copy(), channel_axis=axis)
        np.testing.assert_allclose(np.moveaxis(moved, axis, 2), expected, atol=1e-5)


@pytest.mark.parametrize("value", [0, -32768, np.nan])
def test_an_idle_band_passes_through_as_if_absent(denoise, xp, noisy, value):
    denoised = denoise(xp.asarray(np.insert(noisy, 5, value, axis=2)))
    expected = np.insert(denoise(noisy), 5, value, axis=2)
    np.testing.assert_allclose(to_host(denoised), expected, atol=1e-3)


@pytest.mark.parametrize("value", [0, -32768, np.nan])
def test_an_idle_band_has_no_noise_in_the_tucker_fit(xp, noisy, value):
    fit = gn.bgmm_tucker(xp.asarray(np.insert(noisy, 5, value, axis=2)))
    assert fit.noise.sigma[5] == 0
    assert fit.tucker_error < 0.1


def test_a_constant_cube_passes_through(xp):
    cube = np.broadcast_to(np.arange(5.0), (4, 3, 5))
    fit = gn.bgmm_tucker(xp.asarray(cube))
    np.testing.assert_array_equal(to_host(fit.denoised), cube)
    assert fit.ranks == (1, 1, 1)
    assert fit.tucker_error < 1e-12


@pytest.mark.parametrize("marker", ["nan", "inf", "nodata", "missing", "pixels", "undeclared"])
def test_missing_values_come_back_and_spread_nowhere(denoise, xp, rng, marker):
    clean, noisy = noisy_landscape(rng)
    absent = np.zeros(clean.shape, bool)
    absent[:9], absent[20, 20], absent[:, :3] = True, True, True
    absent[25, 7, 3] = marker != "pixels"
    lowest = np.finfo(np.float32).min
    value = {"nan": np.nan, "inf": -np.inf, "undeclared": lowest, "nodata": lowest}.get(marker, 0.5)
    options = {
        "nodata": {"nodata": -3.40282346639e38},
        "missing": {"missing": xp.asarray(absent)},
        "pixels": {"missing": absent[:, :, 0]},
    }.get(marker, {})
    data = np.where(absent, np.float32(value), noisy)
    denoised = to_host(denoise(xp.asarray(data), **options))
    np.testing.assert_array_equal(denoised[absent], data[absent])
    expected = denoise(np.where(absent, np.nan, noisy))
    assert np.isfinite(denoised[~absent]).all()
    assert psnr(expected[~absent], denoised[~absent]) > 55
    beside = np.s_[9:11, 3:]
    assert psnr(clean[beside], denoised[beside]) > psnr(clean, denoise(noisy)) - 1


def test_a_masked_array_stays_one(denoise, noisy):
    masked = np.ma.masked_greater(noisy, 0.9)
    denoised = denoise(masked)
    np.testing.assert_array_equal(denoised.mask, masked.mask)
    np.testing.assert_array_equal(denoised.data, denoise(noisy, missing=masked.mask))


@pytest.mark.parametrize(
    "shape",
    [
        (1, 69, 50),
        (69, 1, 50),
        (7, 7, 200),
        (3, 3, 40),
        (1, 2, 9),
        (33, 47, 3),
        (65, 31, 1),
        (9, 9, 2),
    ],
)
def test_odd_shapes_are_no_worse_than_the_input(denoise, xp, rng, shape):
    clean = landscape(rng, (70, 70, shape[2]))[: shape[0], : shape[1]]
    noisy = clean + 0.1 * rng.normal(size=shape)
    denoised = denoise(xp.asarray(noisy))
    assert denoised.shape == shape
    assert np.isfinite(to_host(denoised)).all()
    assert psnr(clean, denoised) > psnr(clean, noisy) - 0.01


def test_a_picture_is_one_band(xp, rng):
    picture = noisy_landscape(rng, (40, 50, 1), 0.2)[1]
    fit = gn.bgmm_tucker(xp.asarray(picture[:, :, 0]))
    np.testing.assert_allclose(
        to_host(fit.denoised), gn.denoise(picture, method="bgmm-tucker")[:, :, 0], atol=1e-2
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_noise_free_cube_is_left_alone(rng, dtype):
    clean = planted_tucker(rng).astype(dtype)
    fit = gn.bgmm_tucker(clean)
    np.testing.assert_allclose(fit.denoised, clean, atol=1e-5)
    assert fit.ranks == (5, 6, 4)


def test_degenerate_bands_do_not_harm_the_others(denoise, rng):
    clean, noisy = noisy_landscape(rng)
    extra = np.zeros((*clean.shape[:2], 4), np.float32)
    extra[:, :, 0] = noisy[:, :, 0]
    extra[3, 4, 1] = 7
    extra[:, :20, 2] = 1
    extra[:, :, 3] = np.nan
    extra[[1, 2], 1, 3] = 0.2, 0.4
    denoised = denoise(np.concatenate([noisy, extra], axis=2))
    assert psnr(clean[:, :, 1:], denoised[:, :, 1:32]) > psnr(clean, denoise(noisy)) - 1.5
    np.testing.assert_array_equal(denoised[:, :, 33:], extra[:, :, 1:])


@pytest.mark.parametrize("kind", ["ramp", "spikes", "classes"])
def test_a_band_with_a_picture_of_its_own_keeps_it(denoise, xp, rng, kind):
    clean, noisy = noisy_landscape(rng)
    rows, cols = np.indices(clean.shape[:2])
    band = {
        "ramp": np.sin(rows / 6 + cols / 9) + 0.02 * rng.normal(size=rows.shape),
        "spikes": 7.0 * (rows * cols == 323) - 3.0 * (rows * cols == 31),
        "classes": 1.0 * (rows // 15 + cols // 20),
    }[kind]
    denoised = to_host(denoise(xp.asarray(np.dstack([noisy, band]))))
    assert psnr(clean, denoised[:, :, :-1]) > psnr(clean, denoise(noisy)) - 1.5
    assert np.median(np.abs(denoised[:, :, -1] - band)) < 0.08


def test_torch_tensors_come_back_as_tensors(denoise, xp, noisy):
    torch = pytest.importorskip("torch")
    really_cuda = xp is not np and hasattr(xp, "__version__")
    tensor = torch.from_numpy(noisy).to("cuda" if really_cuda else "cpu").requires_grad_()
    device = "cpu" if xp is np else "cuda"
    denoised = denoise(tensor.permute(2, 0, 1), channel_axis=0, device=device)
    assert isinstance(denoised, torch.Tensor)
    assert denoised.device == tensor.device
    np.testing.assert_allclose(denoised.permute(1, 2, 0).cpu(), denoise(noisy), atol=1e-3)
    assert denoise(tensor.bfloat16()).dtype == torch.float32


def test_device_moves_the_work_and_the_result_comes_home(denoise, xp, noisy):
    expected, device = denoise(noisy), "cpu" if xp is np else "cuda"
    from_host = denoise(noisy.astype(">f4"), device=device)
    assert isinstance(from_host, np.ndarray)
    np.testing.assert_allclose(from_host, expected, atol=1e-3)
    on_cpu = denoise(xp.asarray(noisy), device="cpu")
    assert namespace(on_cpu) is xp
    np.testing.assert_array_equal(to_host(on_cpu), expected)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (np.ones(5), ValueError, "1 dimensions"),
        (np.ones((2, 3, 4, 5)), ValueError, "4 dimensions"),
        (np.ones((0, 3, 4)), ValueError, "empty"),
        (np.ones((3, 3, 4), complex), TypeError, "complex"),
        (np.full((3, 3, 4), np.nan), ValueError, "nothing but NaN"),
        (np.ones((3, 512, 512), "u1"), ValueError, "channel_axis=0"),
        (np.ones((31, 256, 256), "u1"), ValueError, "channel_axis=0"),
        (np.ones((2, 2, 5000)), ValueError, "limit is 4096"),
    ],
)
def test_bad_arrays(denoise, xp, data, error, message):
    with pytest.raises(error, match=message):
        denoise(xp.asarray(data))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": (41, 3, 3)}, "rank along rows must be an integer from 1 to 40"),
        ({"ranks": (3, 3, 0)}, "rank along bands"),
        ({"ranks": 3}, "three values"),
        ({"bounds": (0, 1)}, "outside the given bounds: band 0"),
        ({"bounds": (2, -2)}, "lower bound must be below"),
        ({"bounds": "clip"}, "Give 'auto', None or"),
        ({"components": 9}, "from 1 to 6"),
        ({"mode_weights": (1, 1, 1)}, "sum to 1"),
        ({"coupling": -1}, "coupling must be"),
        ({"tile": 1}, "tile must be"),
        ({"max_iterations": 0}, "max_iterations must be"),
        ({"precision": "half"}, "float32"),
        ({"channel_axis": 3}, "axes 0, 1 and 2"),
        ({"missing": np.zeros((3, 3), bool)}, "missing= has shape"),
        ({"device": "tpu"}, "Unknown device"),
        ({"method": "magic"}, "Unknown method"),
    ],
)
def test_bad_settings(noisy, options, message):
    with pytest.raises(ValueError, match=message):
        gn.denoise(noisy, **{"method": "bgmm-tucker"} | options)


def test_things_that_are_not_arrays():
    with pytest.raises(TypeError, match="array of numbers"):
        gn.denoise("cube.npy")


@pytest.mark.skipif(cuda.why_unavailable() is None, reason="there is a GPU")
def test_cuda_without_a_gpu(noisy):
    with pytest.raises(gn.DeviceError, match="Install"):
        gn.denoise(noisy, device="cuda")


@pytest.mark.parametrize("free", [1000, 1_000_000])
def test_too_little_memory(denoise, xp, noisy, monkeypatch, free):
    monkeypatch.setattr(memory, "free_bytes", lambda xp: free)
    with pytest.raises(MemoryError, match=r"needs about .* MB"):
        denoise(xp.asarray(noisy))


@settings(max_examples=60)
@given(
    shape=st.tuples(*map(st.sampled_from, ([1, 3, 17, 30], [2, 5, 33], [1, 3, 8, 20, 70]))),
    sigma=st.sampled_from([0, 1e-5, 0.01, 3]),
    faults=st.sets(st.sampled_from(["gaps", "clip", "round", "impulses", "fill", "hot", "twins"])),
    seed=st.integers(0, 999),
)
@pytest.mark.filterwarnings("ignore::gpunoise.errors.ConvergenceWarning")
def test_any_mix_of_faults_gives_a_finite_result(denoise, shape, sigma, faults, seed):
    rng = np.random.default_rng(seed)
    cube = landscape(rng, (33, 33, 70))[tuple(map(slice, shape))] + sigma * rng.normal(size=shape)
    cube = np.repeat(cube[:, :, :1], shape[2], axis=2) if "twins" in faults else cube
    cube = cube.clip(0.3, 0.9) if "clip" in faults else cube
    cube = np.rint(10 * cube) if "round" in faults else cube
    for fault, share, value in [("impulses", 0.3, 1), ("hot", 0.001, 1e6), ("gaps", 0.3, np.nan)]:
        cube[rng.random(shape) < share * (fault in faults)] = value
    cube[: shape[0] // 2 * ("fill" in faults)] = -9999
    cube[-1, -1, -1] = 0.5
    np.testing.assert_array_equal(np.isfinite(denoise(cube)), np.isfinite(cube))
