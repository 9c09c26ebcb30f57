"""The first call: in a read-only install, in other processes, and after a fork."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend import cuda
from tests.scenes import noisy_landscape

# Permissions do not bind root, so numba's own check of a folder is made to fail.
READ_ONLY = """
from numba.core import caching
def refuse(locator):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import gpunoise, numpy
from gpunoise.ops import band_statistics
print(gpunoise.metrics.mpsnr(numpy.eye(4), numpy.eye(4) + 0.1))
print(band_statistics._accumulate.stats.cache_path)
"""


def test_an_install_with_nowhere_to_cache_works():
    decibels, cache = subprocess.check_output([sys.executable, "-c", READ_ONLY], text=True).split()
    assert (float(decibels), cache) == (pytest.approx(20), "None")


def test_the_command_line_says_when_it_compiles(rng, tmp_path):
    np.save(tmp_path / "in.npy", rng.random((40, 40)))
    command = [sys.executable, "-m", "gpunoise", "estimate", tmp_path / "in.npy", "--device", "cpu"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert (first.stderr.count("Compiling"), second.stderr) == (1, "")
    assert first.stdout == second.stdout


def test_spawned_workers_give_the_same_results(rng):
    calls = [
        (noisy_landscape(rng)[1], method) for method in ("auto", "bgmm-tucker", "bm3d", "epll-lmm")
    ]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.starmap_async(gn.denoise, calls).get(timeout=240)
    for call, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result, gn.denoise(*call))


def refusal(on_device):
    """In a worker: what a call that needs the GPU says."""
    picture = np.random.default_rng(0).random((20, 20))
    try:
        gn.estimate_sigma(
            sys.modules["cupy"].asarray(picture) if on_device else picture, device="cuda"
        )
    except gn.DeviceError as error:
        return str(error)
    return "no error"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("on_device", [False, True])
def test_cuda_after_a_fork_is_refused_in_words(emulated, on_device):
    assert refusal(on_device) == "no error"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        message = pool.apply_async(refusal, [on_device]).get(timeout=60)
    assert "cannot survive a fork" in message
    assert "spawn" in message


def test_cuda_that_another_library_started_before_the_fork(emulated, monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInitializationError: initialization error")

    monkeypatch.setattr(emulated.cuda.runtime, "getDeviceCount", fail)
    assert "cannot survive a fork" in cuda.why_unavailable()
