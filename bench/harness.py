"""Timing and scenes for all suites."""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpunoise.backend.arrays import to_host

SCENES = ("jasper_ridge", "reno", "samson", "cave")
_L2_FLUSH_BYTES = 256 << 20


def assert_close(got, expected):
    """Fails on NaN too."""
    got, expected = to_host(got), to_host(expected)
    assert np.abs(got - expected).max() <= 2e-3 * np.abs(expected).max()


@dataclass(frozen=True)
class Context:
    xp: Any
    data: Path | None
    only: str = ""
    """In the overview, a pattern that the names of functions and commands must hold."""
    inputs: str = ""
    """The same for the names of its inputs."""

    def is_chosen(self, name):
        return re.search(self.only, name) is not None

    def chosen(self, inputs):
        return [name for name in inputs if re.search(self.inputs, name)]

    @property
    def on_gpu(self):
        return self.xp is not np

    def seconds(self, function, budget=1.0, warm_up=True, rest=0.2):
        """The best time of as many calls as fit in `budget` seconds, and at least one."""
        if warm_up:
            function()
        time.sleep(rest)  # lets the previous contender's BLAS threads stop spinning
        times, deadline = [], time.perf_counter() + budget
        while not times or time.perf_counter() < deadline:
            times.append(self._once(function))
        return min(times)

    def _once(self, function):
        if not self.on_gpu:
            started = time.perf_counter()
            function()
            return time.perf_counter() - started
        cuda = self.xp.cuda
        self.xp.zeros(_L2_FLUSH_BYTES, np.uint8)
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        function()
        stop.record()
        stop.synchronize()
        return cuda.get_elapsed_time(start, stop) / 1e3

    def copy_bandwidth(self):
        """Bytes read plus written per second, in a copy that is larger than any cache."""
        source = self.xp.ones(1 << 27, np.float32)
        target = source.copy()
        return 2 * source.nbytes / self.seconds(lambda: self.xp.copyto(target, source), 0.3)

    def cubes(self, *names):
        """Those of the named real scenes that the data folder holds."""
        for name in names:
            if self.data is not None and (path := self.data / "cubes" / f"{name}.npz").exists():
                yield name, np.load(path)["cube"]

    def pictures(self):
        """Set12 as float arrays, if the data folder holds it."""
        paths = sorted((self.data / "set12").glob("*.png")) if self.data else []
        return [np.asarray(Image.open(path).convert("L"), float) for path in paths]
