"""Timing one entrant of a group. A group is one job on one input, done by us and by each peer.

The marker `lineup` names the entrants: `ours`, the `peers` on the CPU, the `gpu_peers` if they
differ, and the `variants` of ours. A benchmark runs once for each, and hands `race` its call.
"""

import inspect
import platform
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench.speed.floor import Floor
from gpunoise.backend.arrays import on_gpu, to_host

BASELINE = "baseline"
"""The variant that makes the same call in the checkout of --baseline."""
GPU_VARIANTS = TRANSFERS, CPU = "transfers", "cpu"
"""Beside a call on a GPU: the same from host arrays to host arrays, and the same on the CPU."""
WITH_BASELINE = (BASELINE, *GPU_VARIANTS)


def entrants(context, has_baseline, ours=("ours",), peers=(), gpu_peers=None, variants=None):
    """Their names for a `lineup`. A variant is named as in "auto:baseline"."""
    possible = (BASELINE,) * has_baseline + GPU_VARIANTS * context.on_gpu
    variants = GPU_VARIANTS if variants is None else variants
    endings = ["", *(f":{variant}" for variant in variants if variant in possible)]
    peers = gpu_peers if context.on_gpu and gpu_peers is not None else peers
    return [name + ending for name in ours for ending in endings], list(peers)


def moved(nested, move):
    """`nested` with `move` applied to each array in it."""
    if isinstance(nested, dict):
        return {name: moved(value, move) for name, value in sorted(nested.items())}
    if isinstance(nested, list | tuple):
        return [moved(value, move) for value in nested]
    return move(nested) if isinstance(nested, np.ndarray) or on_gpu(nested) else nested


def assert_close(got, expected):
    """For arrays that may be nested. Fails on NaN too."""
    ours, theirs = [], []
    moved(got, ours.append)
    moved(expected, theirs.append)
    assert theirs, "there is nothing to compare with"
    for mine, other in zip(map(to_host, ours), map(to_host, theirs), strict=True):
        assert mine.shape == other.shape
        assert np.abs(mine - other).max() <= 2e-3 * np.abs(other).max()


def _middle(cube):
    rows, cols = (slice(max(0, side // 2 - 32), side // 2 + 32) for side in cube.shape[:2])
    return cube[rows, cols]


@dataclass
class Race:
    benchmark: Any
    runner: Any
    floor: Floor
    options: Any
    name: str
    variant: str
    is_peer: bool
    xp: Any

    def __call__(
        self,
        call,
        *arrays,
        expected=None,
        once=False,
        data=None,
        passes=0,
        multiply_adds=0,
        per=None,
        score=None,
    ):
        """Time `call(*arrays)` after a warm-up. Ours gets its arrays on the device.

        Args:
            expected: What the call must give, or else it is not timed.
            once: For a slow call: warm up on the middle of the arrays, and time one round.
            data: The array that memory and the floor refer to, if it is not the first.
            passes, multiply_adds: The least work; see `Floor.seconds`.
            per: A unit of work and its count, such as ("pixel", 4096).
            score: Gives the result's quality in dB.
        """
        runner, info = self.runner, self.benchmark.extra_info
        if data is None and arrays:
            data = arrays[0]
        rounds = 1
        if once and arrays:
            self._load(call, [_middle(array) for array in arrays])
            runner.run()
        self._load(call, arrays)
        if not once:
            runner.run()
            if expected is not None:
                assert_close(runner.result(), expected)
            rounds = self._rounds()

        watched = data is not None and self.xp is np and platform.libc_ver()[0] == "glibc"
        if watched:
            runner.reset_peak()
        time.sleep(0.1)  # lets the BLAS threads of earlier calls stop spinning
        self.benchmark.pedantic(runner.run, setup=runner.prepare, rounds=rounds)
        if watched:
            info["Memory"] = runner.growth() / data.nbytes
        if score is not None:
            info["dB"] = float(score(to_host(runner.result())))
        runner.clear()

        if self.benchmark.enabled and not (self.is_peer or self.variant):
            seconds = self.benchmark.stats["min"]
            if passes:
                least = self.floor.seconds(data, passes, multiply_adds)
                info.update({"Floor, ms": 1e3 * least, "Floor / time": least / seconds})
            if per is not None:
                info[f"ns per {per[0]}"] = 1e9 * seconds / per[1]

    def note(self, **figures):
        """Add to what is saved and shown with this entrant's time."""
        self.benchmark.extra_info.update(figures)

    def _load(self, call, arrays):
        if self.variant == TRANSFERS:
            call = self._from_the_host(call)
        elif not (self.is_peer or self.variant):
            arrays = moved(arrays, self.xp.asarray)
        self.runner.load(call, arrays)

    def _from_the_host(self, call):
        if "device" in inspect.signature(call).parameters:
            return partial(call, device="cuda")
        return lambda *arrays: moved(call(*moved(arrays, self.xp.asarray)), to_host)

    def _rounds(self):
        """As pytest-benchmark would choose them. Its own calibration has no step before a round."""
        if self.options.smoke:
            return 1
        fitting = float(self.options.benchmark_max_time) / self.runner.seconds()
        return max(self.options.benchmark_min_rounds, min(int(fitting), 1000))
