"""The options, fixtures and hooks of the speed benchmarks."""

from functools import cache, lru_cache
from importlib.metadata import version
from platform import python_version

import pytest
from pytest_benchmark.plugin import get_cpu_info

import gpunoise as gn
from bench.context import OPTIONS, Context, existing_folder
from bench.speed import summary
from bench.speed.baseline import Baseline
from bench.speed.floor import Floor
from bench.speed.inputs import Input
from bench.speed.race import BASELINE, Race, entrants
from bench.speed.runner import Runner
from gpunoise.backend.threads import thread_count

_SMOKE_SIDE = 48
_CONTEXT, _ENTRIES = pytest.StashKey(), pytest.StashKey()


def pytest_addoption(parser):
    group = parser.getgroup("gpunoise")
    for flag, meaning in OPTIONS.items():
        group.addoption(flag, **meaning)
    group.addoption("--baseline", type=existing_folder, help="a checkout to time as one more peer")
    group.addoption("--smoke", action="store_true", help="tiny inputs and one round, as a check")


def pytest_configure(config):
    try:
        config.stash[_CONTEXT] = Context.of(config.option)
    except gn.DeviceError as error:
        raise pytest.UsageError(str(error)) from None
    config.stash[_ENTRIES] = []


def _entrants(config, node):
    lineup = node.get_closest_marker("lineup").kwargs
    return entrants(config.stash[_CONTEXT], config.option.baseline is not None, **lineup)


# Last, so that the entrants of a group run one after another.
@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    ours, peers = _entrants(metafunc.config, metafunc.definition)
    metafunc.parametrize("entrant", ours + peers)


@pytest.fixture(scope="session")
def context(pytestconfig):
    return pytestconfig.stash[_CONTEXT]


@pytest.fixture(scope="session")
def sized(pytestconfig):
    """Gives the sides of an array as they are, or cut down under --smoke."""
    smoke = pytestconfig.option.smoke
    return lambda *sides: tuple(min(side, _SMOKE_SIDE) if smoke else side for side in sides)


@pytest.fixture(scope="session")
def inputs(context, sized):
    """Gives an `Input` by name. Only the last is kept, since some are large."""
    return lru_cache(maxsize=1)(lambda name: Input(name, context, sized))


@pytest.fixture
def given(inputs, input_name):
    return inputs(input_name)


@pytest.fixture(scope="session")
def floor(context, sized):
    return Floor(context.xp, sized)


@pytest.fixture(scope="session")
def baseline(pytestconfig, context):
    child = Baseline(pytestconfig.option.baseline, context.xp)
    yield child
    child.close()


# Automatic, so that it has named its timer before pytest-benchmark sets up its own fixture.
@pytest.fixture(autouse=True)
def runner(request, context, entrant):
    in_child = entrant.endswith(f":{BASELINE}")
    chosen = request.getfixturevalue("baseline") if in_child else Runner(context.xp)
    request.applymarker(pytest.mark.benchmark(timer=lambda: chosen.timer()))
    return chosen


@pytest.fixture
def race(request, benchmark, runner, floor, context, entrant):
    config, node = request.config, request.node
    name, _, variant = entrant.partition(":")
    is_peer = entrant in _entrants(config, node)[1]
    case = {key: value for key, value in node.callspec.params.items() if key != "entrant"}
    job = node.originalname.removeprefix("time_")
    benchmark.group = " ".join([job, *map(str, case.values())])
    yield Race(benchmark, runner, floor, config.option, name, variant, is_peer, context.xp)
    if benchmark.stats and not benchmark.has_error:
        about = job, node.function.__doc__, benchmark.group, case, name, variant, is_peer
        entry = summary.Entry(*about, benchmark.stats["min"], benchmark.extra_info)
        config.stash[_ENTRIES].append(entry)


@cache
def _conditions(context):
    return {
        "cpu": get_cpu_info().get("brand_raw"),
        "threads": thread_count(),
        "device": context.hardware,
        "scene": context.base_scene()[0],
        "python": python_version(),
    } | {package: version(package) for package in ("numpy", "numba", "PyWavelets", "scikit-image")}


@pytest.hookimpl(tryfirst=True)
def pytest_benchmark_generate_machine_info(config):
    """In place of the default, which holds the host's name."""
    return _conditions(config.stash[_CONTEXT]) | {"smoke": config.option.smoke}


def pytest_benchmark_update_commit_info(commit_info):
    for private in ("project", "branch", "error"):  # a folder's name, and messages with paths
        commit_info.pop(private, None)


def pytest_terminal_summary(terminalreporter, config):
    if entries := config.stash[_ENTRIES]:
        conditions = pytest_benchmark_generate_machine_info(config)
        terminalreporter.section("ratios within this run")
        terminalreporter.write_line(", ".join(f"{key}: {each}" for key, each in conditions.items()))
        for line in summary.lines(entries, config.option.device):
            terminalreporter.write_line(line)
