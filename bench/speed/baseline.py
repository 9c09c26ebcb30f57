"""Another checkout's gpunoise, in a child process that stays warm for the whole run."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from bench.speed.runner import Runner

_child = {}


def _start(checkout, library):
    sys.path.insert(0, str(checkout))
    package = importlib.import_module("gpunoise")
    if Path(package.__file__).parent.parent != checkout:
        raise ImportError(f"--baseline must name a checkout of gpunoise, and {checkout} is none.")
    _child.update(package=package, runner=Runner(importlib.import_module(library)))


def _load(function, keywords, arrays):
    runner, call = _child["runner"], partial(getattr(_child["package"], function), **keywords)
    runner.load(call, [runner.xp.asarray(array) for array in arrays])


def _forward(method):
    return getattr(_child["runner"], method)()


class Baseline:
    """Stands in for the `Runner` in the child."""

    def __init__(self, checkout, xp):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._spent = 0.0
        self._ask(_start, checkout, xp.__name__)

    def _ask(self, function, *arguments):
        return self._pool.submit(function, *arguments).result()

    def __getattr__(self, method):
        return partial(self._ask, _forward, method)

    def load(self, call, arrays):
        """`call` is a partial of a public function. It goes by name, since modules move."""
        self._ask(_load, call.func.__name__, call.keywords, arrays)

    def run(self):
        self._spent += self.seconds()

    def timer(self):
        """Advances only by what the child has measured, so that messages cost the call nothing."""
        return self._spent

    def close(self):
        self._pool.shutdown()
