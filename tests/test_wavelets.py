"""Coefficients, shapes, types and structure are those of PyWavelets."""

import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st

from gpunoise import wavelets
from gpunoise.backend.arrays import namespace, to_host
from gpunoise.wavelets import single_level
from tests.emulator.arrays import traffic

MODES = pywt.Modes.modes
INVERSES = {
    "dwt2": "idwt2",
    "dwtn": "idwtn",
    "wavedec": "waverec",
    "wavedec2": "waverec2",
    "wavedecn": "waverecn",
}
pytestmark = pytest.mark.filterwarnings("ignore:Level value")


@pytest.fixture(autouse=True)
def _own_kernels(monkeypatch):
    """Tiny arrays would be handed to PyWavelets, and compared with themselves."""
    monkeypatch.setattr(single_level, "_TINY", 0)


def each(function, tree):
    if isinstance(tree, dict):
        return {name: each(function, branch) for name, branch in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(each(function, branch) for branch in tree)
    return None if tree is None else function(tree)


def assert_same(xp, got, expected, scale=1.0):
    if isinstance(expected, np.ndarray):
        assert namespace(got) is xp
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        size = scale * max(1, np.nanmax(np.abs(expected), initial=0))
        tolerance = 100 * np.finfo(expected.dtype).eps * size
        np.testing.assert_allclose(to_host(got), expected, rtol=0, atol=tolerance)
        return
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        got, expected = got.values(), expected.values()
    for pair in zip(got, expected, strict=True):
        assert_same(xp, *pair, scale)


def check(xp, name, data, wavelet, mode="symmetric", scale=1.0, level=None, **where):
    """The transform `name` of `data`, and the inverse of PyWavelets' own coefficients."""
    depth = {} if level is None else {"level": level}
    expected = getattr(pywt, name)(data, wavelet, mode, **depth, **where)
    got = getattr(wavelets, name)(xp.asarray(data), wavelet, mode, **depth, **where)
    assert_same(xp, got, expected, scale)

    def invert(module, coeffs):
        if name == "dwt":
            return module.idwt(*coeffs, wavelet, mode, **where)
        return getattr(module, INVERSES[name])(coeffs, wavelet, mode, **where)

    assert_same(xp, invert(wavelets, each(xp.asarray, expected)), invert(pywt, expected), scale)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wavelet", ["haar", "db2", "db3", "sym9"])
@pytest.mark.parametrize("mode", MODES)
def test_every_length_in_every_mode(xp, rng, mode, wavelet, dtype):
    # Extrapolating modes multiply the data, and its rounding, by the filter's length.
    scale = pywt.Wavelet(wavelet).dec_len ** 2 if mode in ("smooth", "antireflect") else 1
    for length in range(2 if "reflect" in mode else 1, 40):
        check(xp, "dwt", rng.normal(size=length).astype(dtype), wavelet, mode, scale)
        shape = length, 41 - length if "reflect" in mode else 40 - length
        check(xp, "dwt2", rng.normal(size=shape).astype(dtype), wavelet, mode, scale)


@pytest.mark.parametrize("mode", ["reflect", "antireflect"])
def test_one_sample_cannot_be_reflected(xp, mode):
    with pytest.raises(ValueError, match="greater than 1"):
        wavelets.dwt2(xp.ones((1, 5)), "db2", mode)


def test_every_discrete_wavelet(xp, rng):
    custom = pywt.Wavelet("odd", rng.normal(size=(4, 5)).tolist())
    for wavelet in [*pywt.wavelist(kind="discrete"), custom]:
        check(xp, "dwt2", rng.normal(size=(9, 13)), wavelet, "periodization")


@given(
    shape=st.lists(st.sampled_from([2, 3, 5, 16, 17, 35]), min_size=2, max_size=3),
    mode=st.sampled_from(MODES),
    data=st.data(),
)
@pytest.mark.parametrize("name", ["dwt", *INVERSES])
def test_any_axes(xp, name, shape, mode, data):
    order = data.draw(st.permutations(range(-len(shape), 0)))
    count = 2 if name.endswith("2") else data.draw(st.integers(1, len(shape)))
    where = {"axis": order[0]} if name in ("dwt", "wavedec") else {"axes": order[:count]}
    level = 2 if name.startswith("wavedec") and "reflect" not in mode else None
    values = np.random.default_rng(0).normal(size=shape)
    check(xp, name, values, "db2", mode, scale=100, level=level, **where)


@pytest.mark.parametrize("mode", ["symmetric", "periodization", "smooth"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300_001,), (0,)),
        ((35, 9001), (0, 1)),
        ((35, 9001), (0,)),
        ((129, 255, 3), (0, 1)),
        ((23, 171, 70), (0, 1)),
        ((5, 129, 255), (1, 2)),
        ((5001, 7), (0,)),
        ((6, 7, 8, 9), (0, 1, 2, 3)),
    ],
)
def test_sizes_that_take_several_segments_and_threads(xp, rng, shape, axes, mode):
    data = rng.normal(size=shape).astype(np.float32)
    check(xp, "wavedecn", data, "db4", mode, scale=100, level=2, axes=axes)


def test_a_wavelet_and_a_mode_for_each_axis(xp, rng):
    modes = ("antireflect", pywt.Modes.periodization, "zero")
    data, banks = rng.normal(size=(21, 18, 11)), ("db3", pywt.Wavelet("haar"), "bior2.2")
    check(xp, "wavedecn", data, banks, modes, scale=100)
    check(xp, "dwt2", data, banks[:2], modes[:2], scale=100, axes=(1, 1))


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "c8", "c16"])
def test_other_types(xp, rng, dtype):
    real, imaginary = 5 * rng.random((2, 12, 15))
    check(xp, "wavedec2", (real + 1j * imaginary if "c" in dtype else real).astype(dtype), "db2")


def test_strided_views_and_read_only_input(xp, rng):
    data = rng.normal(size=(40, 50))
    data.flags.writeable = False
    for view in (lambda a: a.T, lambda a: a[::-2, 3::3], lambda a: a):
        assert_same(xp, wavelets.dwt2(view(xp.asarray(data)), "db2"), pywt.dwt2(view(data), "db2"))
    assert_same(np, wavelets.dwt(data.astype(">f4"), "db2"), pywt.dwt(data.astype(">f4"), "db2"))
    assert_same(np, wavelets.dwt([1, 2, 3], "haar"), pywt.dwt([1, 2, 3], "haar"))


@pytest.mark.parametrize("mode", MODES)
def test_nan_spreads_no_further(xp, rng, mode):
    data = rng.normal(size=(20, 21))
    data[0, 5] = data[11, -1] = np.nan
    check(xp, "dwt2", data, "db2", mode, scale=100)


def test_absent_and_mixed_coefficients(xp, rng):
    single, double = rng.normal(size=(8, 8)).astype("f4"), rng.normal(size=(8, 8))
    for name, coeffs in [
        ("idwt2", (single, (None, single, None))),
        ("idwt2", (None, (single, double, single))),
        ("idwtn", {"ad": single, "dd": single.astype("c8")}),
        ("waverec", [single, None, rng.normal(size=(8, 14))]),
        ("waverec2", [double, (None, None, None)]),
        ("waverecn", [None, {"da": double}, {}]),
    ]:
        got = getattr(wavelets, name)(each(xp.asarray, coeffs), "db2")
        assert_same(xp, got, getattr(pywt, name)(coeffs, "db2"), scale=1e9)


def test_tensors_come_back_as_tensors(rng):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(rng.normal(size=(16, 16)))
    coeffs = wavelets.wavedec2(tensor, "db2")
    assert isinstance(coeffs[1][0], torch.Tensor)
    torch.testing.assert_close(wavelets.waverec2(coeffs, "db2"), tensor)


@pytest.mark.parametrize(
    ("shape", "axes", "launches"),
    [((64, 64), (0, 1), 1), ((3, 200, 300), (1, 2), 2), ((1100, 1030), (0, 1), 4)],
)
def test_a_decomposition_takes_few_launches_and_no_transfers(emulated, rng, shape, axes, launches):
    data = rng.normal(size=shape).astype(np.float32)
    on_device = emulated.asarray(data)
    wavelets.wavedec2(on_device, "db2", axes=axes)
    traffic.clear()
    coeffs = wavelets.wavedec2(on_device, "db2", axes=axes)
    assert (traffic["launches"], traffic["waits"], traffic["uploads"]) == (launches, 0, 0)
    assert_same(emulated, coeffs, pywt.wavedec2(data, "db2", axes=axes))


def test_a_reconstruction_is_one_launch_a_level_and_no_transfers(emulated, rng):
    coeffs = wavelets.wavedec2(emulated.asarray(rng.normal(size=(3, 64, 64))), "haar", level=3)
    wavelets.waverec2(coeffs, "haar")
    traffic.clear()
    wavelets.waverec2(coeffs, "haar")
    assert (traffic["launches"], traffic["waits"], traffic["uploads"]) == (3, 0, 0)


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("mode", MODES)
def test_levels_that_share_a_launch(xp, rng, mode):
    data = rng.normal(size=(2, 37, 26, 11))
    check(xp, "wavedec2", data, "db2", mode, level=3, axes=(1, 2))
    check(xp, "wavedec2", data[0, :, :, :2] * (1 + 2j), ("haar", "db3"), mode, level=2, axes=(0, 1))


@pytest.mark.parametrize(
    "call",
    [
        lambda w: w.dwt(np.ones(4), "db99"),
        lambda w: w.dwt(np.ones(4), "morl"),
        lambda w: w.dwt(np.ones(4), "db2", "mirror"),
        lambda w: w.dwt(np.ones(4), "db2", axis=1),
        lambda w: w.dwt(np.ones(0), "db2"),
        lambda w: w.dwt2(np.ones(4), "db2"),
        lambda w: w.dwt2(np.ones((4, 4)), ["db2"] * 3),
        lambda w: w.idwt(None, None, "db2"),
        lambda w: w.idwt(np.ones(3), np.ones(4), "db2"),
        lambda w: w.idwt(np.ones(2), np.ones(2), "db4"),
        lambda w: w.idwtn({"ax": np.ones((4, 4))}, "db2"),
        lambda w: w.wavedec(np.ones(9), "db2", level=-1),
        lambda w: w.wavedec2(np.ones((9, 9)), "db2", axes=(0, 0)),
        lambda w: w.waverec([], "db2"),
        lambda w: w.waverecn([np.ones(2), {"d": None}], "haar"),
        lambda w: w.waverec([np.ones(9), np.ones(4)], "db2"),
        lambda w: w.waverec2([np.ones((4, 4)), np.ones((4, 4))], "db2"),
    ],
)
@pytest.mark.parametrize("module", [wavelets, pywt])
def test_both_refuse_the_same_mistakes(module, call):
    with pytest.raises(ValueError, match=r"\w"):
        call(module)


@pytest.mark.filterwarnings("default")
def test_too_deep_a_level_warns():
    with pytest.warns(UserWarning, match="too high"):
        wavelets.wavedec(np.ones(8), "db2", level=3)


def test_what_is_no_array_is_a_type_error():
    with pytest.raises(TypeError, match="array of numbers"):
        wavelets.dwtn({}, "haar")


@pytest.mark.parametrize("dtype", [np.float16, np.int16, np.complex64, np.float64])
def test_a_tiny_array_has_pywavelets_very_bits(monkeypatch, rng, dtype):
    """Details that cancel at a symmetric border are rounding alone, so their order matters."""
    monkeypatch.undo()
    with pytest.raises(ValueError, match="greater than 1"):
        wavelets.dwt(np.ones((3, 1), dtype), "db2", "reflect")
    signal = (9 * rng.normal(size=(2, 16))).astype(dtype)
    found, expected = (module.wavedec(signal, "rbio3.1") for module in (wavelets, pywt))
    for pair in zip(found, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_a_line_drawn_far_beyond_a_short_axis_keeps_single_precision(xp, rng):
    data = (1000 + rng.random((50, 2))).astype(np.float32)
    smooth = to_host(wavelets.dwt(xp.asarray(data), "db26", "smooth")[0])
    assert smooth.dtype == np.float32
    np.testing.assert_allclose(smooth, pywt.dwt(data.astype(float), "db26", "smooth")[0], 1e-7)
