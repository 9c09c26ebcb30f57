import shutil
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import gpunoise as gn
from gpunoise.backend import cuda
from gpunoise.cli.app import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-memory-pool", action="store_true", help="for compute-sanitizer")


def pytest_configure(config):
    if config.getoption("--no-memory-pool"):
        cuda.require_cupy().cuda.set_allocator(None)


@pytest.fixture
def emulated(monkeypatch, request):
    """Put the emulator in CuPy's place. An indirect parameter names the card, by default Turing."""
    if sys.platform != "linux" or shutil.which("g++") is None:
        pytest.skip("the emulator needs Linux and g++")
    from tests.emulator.module import CARDS, cupy_for

    cupy = cupy_for(CARDS[getattr(request, "param", "turing")])
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(cuda, "_started_in", cuda._started_in)  # the emulator's start is forgotten
    return cupy


@pytest.fixture(params=["numpy", "emulated", pytest.param("cuda", marks=pytest.mark.cuda)])
def xp(request):
    """Each backend's array namespace in turn."""
    if request.param == "numpy":
        return np
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    if (reason := cuda.why_unavailable()) is not None:
        pytest.skip(reason)
    return cuda.require_cupy()


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.fixture(params=["auto", "bgmm-tucker"])
def denoise(request):
    """`gn.denoise` with each kind of method in turn."""
    return partial(gn.denoise, method=request.param)


@pytest.fixture(params=[False, True], ids=["forward", "reversed"])
def _either_order(request, monkeypatch, xp):
    """The emulator runs its threads first to last, then last to first."""
    from tests.emulator import kernels

    if request.param and not hasattr(xp, "_source"):
        pytest.skip("only the emulator has an order")
    monkeypatch.setattr(kernels, "reversed_order", request.param)


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(monkeypatch, capsys, folder):
    """Run a command line. Returns its exit status or message, and its output.

    `run.errors` is what it wrote to standard error.
    """

    def run(line):
        monkeypatch.setattr(sys, "argv", ["gpunoise", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, run.errors = capsys.readouterr()
        return stopped.value.code, out

    return run
