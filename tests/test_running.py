"""How a fit uses threads, memory and the device, and how it stops."""

import multiprocessing
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpunoise as gn
from gpunoise.backend import memory, threads
from gpunoise.engine.budget import Budget
from gpunoise.methods.tucker import learning
from gpunoise.methods.tucker import method as tucker
from gpunoise.ops.matmul import matmul
from tests.emulator.arrays import traffic
from tests.scenes import landscape, noisy_landscape


@pytest.fixture
def noisy(rng):
    return noisy_landscape(rng, (100, 90, 40))[1]


@pytest.mark.parametrize(("count", "chunk"), [("1", 1 << 17), ("5", 1 << 13)])
def test_threads_and_chunks_do_not_change_the_result(denoise, noisy, monkeypatch, count, chunk):
    monkeypatch.setattr(tucker, "LEARNING_ELEMENTS", noisy.size // 2)
    expected = denoise(noisy)
    monkeypatch.setenv("GPUNOISE_THREADS", count)
    monkeypatch.setattr(memory, "CPU_CHUNK_ELEMENTS", chunk)
    np.testing.assert_allclose(denoise(noisy), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_calls_from_threads_and_forked_workers(denoise, noisy):
    expected = denoise(noisy)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(denoise, [noisy] * 3))
    if sys.platform == "linux":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            results.append(pool.apply_async(denoise, [noisy]).get(timeout=120))
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_any_thread_can_hold_blas_and_any_can_let_it_go():
    def counts():
        return {
            pool["num_threads"] for pool in threads._native_pools().select(user_api="blas").info()
        }

    before, first, second = counts(), threads.serial_blas(), threads.serial_blas()
    with threads.serial_blas():
        pass
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert counts() == {1}
        assert counts() == before


def test_no_trip_to_the_host_for_each_chunk(emulated, noisy, monkeypatch):
    monkeypatch.setattr(tucker, "LEARNING_ELEMENTS", noisy.size // 2)
    counts = []
    for chunk in (1 << 20, 1 << 20, 1 << 14):  # the first run fills the caches of indices
        monkeypatch.setattr(memory, "GPU_CHUNK_ELEMENTS", chunk)
        traffic.clear()
        gn.denoise(emulated.asarray(noisy), method="bgmm-tucker")
        counts.append(dict(traffic))
    assert counts[2]["waits"] == counts[1]["waits"] > 0
    assert counts[2]["uploads"] <= counts[1]["uploads"] + 8


@pytest.mark.parametrize("settings", [{}, {"ranks": (30, 30, 10)}])
def test_the_memory_estimate_covers_the_peak(rng, monkeypatch, settings):
    noisy, estimates = noisy_landscape(rng, (150, 140, 60))[1], []
    gn.denoise(noisy, "bgmm-tucker", **settings)

    def record(xp, needed, remedy):
        estimates.append(needed)
        tracemalloc.start()

    monkeypatch.setattr(learning, "require_memory", record)
    try:
        gn.denoise(noisy, "bgmm-tucker", **settings)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < estimates[0] < 2 * peak


def test_progress_is_reported_and_can_stop_the_fit(noisy):
    seen = []

    def interrupt(stage, done, total):
        seen.append(stage)
        if (stage, done) == ("Fitting", 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gn.denoise(noisy, progress=interrupt, method="bgmm-tucker")
    assert seen == ["Reading", "Measuring the noise", "Fitting", "Fitting"]


def test_nothing_runs_on_after_an_interrupt(monkeypatch):
    monkeypatch.setenv("GPUNOISE_THREADS", "2")
    started, finished = [], []

    def work(item):
        if item == 0:
            raise KeyboardInterrupt
        started.append(item)
        threading.Event().wait(0.05)
        finished.append(item)

    with pytest.raises(KeyboardInterrupt):
        threads.map_chunks(np, work, range(200))
    assert sorted(started) == sorted(finished)
    assert len(finished) < 199


def test_an_unsettled_fit_warns(noisy):
    with pytest.warns(gn.ConvergenceWarning, match="max_iterations"):
        assert not gn.bgmm_tucker(noisy, max_iterations=2, tolerance=1e-12).converged


@pytest.mark.parametrize(("rows", "cols"), [(30, 5001), (5001, 30)])
def test_split_matrix_products(rng, rows, cols):
    left, right = rng.random((2, 70, rows)).mT, rng.random((2, 70, cols))
    np.testing.assert_allclose(matmul(left, right), left @ right, rtol=1e-12)


def test_importing_loads_nothing_heavy():
    code = "import sys, gpunoise.cli.app; print({'numba', 'cupy', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("bands", "case"), [(120, "gaussian"), (120, "mixed"), (3, "clipped")])
def test_the_memory_estimate_of_auto_covers_the_peak(rng, monkeypatch, bands, case):
    noisy = gn.simulate.noise_case(landscape(rng, (200, 180, bands)), case, seed=0).noisy
    gn.denoise(noisy[:40, :40])
    estimates, holds_whole = [], Budget.holds_whole

    def record(budget, source, footprint, besides):
        estimates.append(budget.whole_bytes(source, footprint, besides))
        tracemalloc.start()
        return holds_whole(budget, source, footprint, besides)

    monkeypatch.setenv("GPUNOISE_THREADS", "2")
    monkeypatch.setattr(Budget, "holds_whole", record)
    try:
        gn.denoise(noisy)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < estimates[0] < 3 * peak


@pytest.mark.parametrize("stage", ["Measuring the noise", "Filtering", "Writing"])
def test_auto_can_be_stopped_at_any_stage(noisy, stage):
    def interrupt(reached, done, total):
        if reached == stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gn.denoise(noisy, progress=interrupt)
