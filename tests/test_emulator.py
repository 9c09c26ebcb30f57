"""The emulator catches the faults that it is there to catch."""

import numpy as np
import pytest

from tests.emulator import arrays, kernels

FAULTY = """
template <int FAULT> __global__ void shift(float* values, int count) {
    __shared__ float held[64];
    held[threadIdx.x] = values[threadIdx.x];
    if (FAULT != 1) __syncthreads();
    if (FAULT == 2 && threadIdx.x % 2) __syncwarp();
    if (FAULT == 2) __syncthreads();
    values[threadIdx.x + (FAULT == 3)] = held[threadIdx.x ? threadIdx.x - 1 : 0];
}
"""


def run(cupy, fault, count=np.int32(64)):  # noqa: B008
    name, values = f"shift<{fault}>", cupy.asarray(np.random.default_rng().random(64, np.float32))
    expected = values.get()[np.maximum(np.arange(64) - 1, 0)]
    module = cupy.RawModule(code=FAULTY, options=("--std=c++17",), name_expressions=[name])
    module.get_function(name)((1,), (64,), (values, count))
    return np.array_equal(values.get(), expected)


def test_a_missing_barrier_shows_in_one_order(emulated, monkeypatch):
    assert run(emulated, 1)
    monkeypatch.setattr(kernels, "reversed_order", True)
    assert run(emulated, 0)
    assert not run(emulated, 1)


@pytest.mark.parametrize(("fault", "message"), [(2, "different barriers"), (3, "outside an array")])
def test_faulty_kernels(emulated, fault, message):
    with pytest.raises(AssertionError, match=message):
        run(emulated, fault)


def test_a_scalar_of_the_wrong_type(emulated):
    with pytest.raises(AssertionError, match="Passed int64 for i4"):
        run(emulated, 0, np.int64(64))


def test_host_and_device_do_not_mix(emulated):
    device, host = emulated.ones(3), np.ones(3)
    for mistake in (lambda: device + host, lambda: host * device, lambda: np.asarray(device)):
        with pytest.raises(TypeError):
            mistake()


@pytest.mark.skipif(arrays.real_cupy is None, reason="CuPy is not installed")
def test_calls_are_checked_against_the_real_cupy(emulated):
    with pytest.raises(AssertionError, match="does not take"):
        emulated.ones(3).sum(where=True)
    with pytest.raises(AttributeError):
        emulated.busday_count("2020-01-01", "2020-02-01")


@pytest.mark.parametrize(
    ("emulated", "kilobytes"), [("turing", 64), ("ada", 99), ("hopper", 227)], indirect=["emulated"]
)
def test_a_card_has_only_its_own_shared_memory(emulated, kilobytes):
    module = emulated.RawModule(
        code=FAULTY, options=("--std=c++17",), name_expressions=["shift<0>"]
    )
    kernel, arguments = module.get_function("shift<0>"), (emulated.ones(64, "f4"), np.int32(64))
    kernel.max_dynamic_shared_size_bytes = 1024 * kilobytes
    kernel((1,), (64,), arguments, shared_mem=1024 * kilobytes)
    kernel.max_dynamic_shared_size_bytes += 1
    with pytest.raises(AssertionError, match="Too much shared memory"):
        kernel((1,), (64,), arguments, shared_mem=1024 * kilobytes + 1)


def test_work_counts_as_a_launch_and_a_view_does_not(emulated):
    values = emulated.asarray(np.ones((4, 6)))
    arrays.traffic.clear()
    view = emulated.moveaxis(values.reshape(2, 2, 6), 0, 1)[1:].T
    assert arrays.traffic["launches"] == 0
    view += 1
    emulated.sqrt(view).sum()
    assert arrays.traffic["launches"] == 3
    run(emulated, 0)
    assert arrays.traffic["launches"] == 4


def test_a_gpu_does_not_reach_another_s_arrays(emulated):
    with emulated.cuda.Device(1):
        values = emulated.ones(3)
    assert values[1:].device.id == 1
    with pytest.raises(ValueError, match="not the current device"):
        values.sum()
