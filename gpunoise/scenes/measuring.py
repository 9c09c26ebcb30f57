"""The estimators, for every kind and size of input. A large scene is judged by excerpts."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from gpunoise import api, estimate
from gpunoise.backend.arrays import HostArray, working_on
from gpunoise.denoisers import Progress, silently
from gpunoise.estimate import NoiseReport
from gpunoise.io.scene import Scene
from gpunoise.noise.model import NoiseModel
from gpunoise.scenes import cluster, labelled
from gpunoise.scenes.auto import Auto
from gpunoise.scenes.budget import Budget, Footprint
from gpunoise.scenes.excerpts import Wanted
from gpunoise.scenes.overview import look_over
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Source, Tile, is_dask, is_stored
from gpunoise.scenes.streaming import Plan
from gpunoise.scenes.tiling import NO_OVERLAP

WHOLE_ELEMENTS = 1 << 25
"""A scene with more is never read at once, so that free memory does not change an estimate."""

Function = TypeVar("Function", bound=Callable[..., Any])


def _for_any_input(in_memory: Function, large: Callable[..., Any]) -> Function:
    """`in_memory` with its own signature. `large` takes a `Source` and the other arguments."""
    first = in_memory.__code__.co_varnames[0]

    @functools.wraps(in_memory)
    def measure(*given: Any, **options: Any) -> Any:
        if not given and first not in options:
            return in_memory(*given, **options)
        array, *rest = given or (options.pop(first),)
        reading = (options.pop(name, None) for name in ("channel_axis", "missing", "nodata"))
        data, axis, missing, nodata = labelled.unlabel(array, *reading)
        if not (isinstance(data, Scene) or is_stored(data) or is_stored(missing)):
            return in_memory(
                data, *rest, channel_axis=axis, missing=missing, nodata=nodata, **options
            )
        source = Source.of(data, axis, missing, nodata)
        if math.prod(source.shape) > WHOLE_ELEMENTS or not _holds_whole(source):
            return large(source, *rest, **options)
        cube = replace(source.read_whole(), channel_axis=source.band_axis)
        return in_memory(cube, *rest, **options)

    measure.__module__ = __name__  # for pickle
    return cast(Function, measure)


def _holds_whole(source: Source) -> bool:
    return Budget.of(None, np, np).holds_whole(source, Auto().footprint(source))


@contextlib.contextmanager
def _running(
    source: Source, device: str | None, progress: Progress | None
) -> Iterator[tuple[Runner, Budget]]:
    client, progress = (
        cluster.default_client() if is_dask(source.arrays[0]) else None,
        progress or silently,
    )
    device = source.device(device)
    if client is None:
        with working_on(None, device) as xp:
            runner, budget = Runner(device, progress), Budget.of(None, xp, np)
    else:
        runner = cluster.ClusterRunner(client, device, progress)
        budget = Budget.of(None, np, np, 0, cluster.worker_limit(client))
    with runner:
        yield runner, budget


def _excerpt_levels(excerpts: list[Tile], shared: Any, progress: Progress) -> HostArray:
    method, wavelet, components = shared
    return estimate.levels_of(excerpts[-1].cube, method, wavelet, components, excerpts[0].cube)


def _large_report(
    source: Source,
    method: str = "auto",
    *,
    peak: float | None = None,
    wavelet: Any = "db2",
    components: int | None = None,
    device: str | None = None,
) -> NoiseReport:
    estimate.check_settings(method, components, peak)
    with _running(source, device, None) as (runner, budget):
        pixels = budget.tile_pixels(source, Footprint(NO_OVERLAP, 0))
        overview = look_over(runner, source, pixels, Wanted.for_levels(source.shape[2]), budget)
        sigma = runner.call("", _excerpt_levels, overview.excerpts, (method, wavelet, components))
    means, extremes = overview.means, overview.extremes
    if (spoilt := estimate.has_absurd(extremes)).any():
        sampled = estimate.means_and_extremes(overview.excerpts[-1].cube)
        means, extremes = (
            np.where(spoilt, sampled[0], means),
            np.where(spoilt, sampled[1], extremes),
        )
    peak = estimate.peak_of(extremes, source.dtype) if peak is None else peak
    return NoiseReport(sigma, means, float(peak), overview.fill_pixels)


def _per_band(source: Source, values: HostArray) -> Any:
    return float(values[0]) if source.band_axis is None else values


def _large_sigma(source: Source, *method: str, **options: Any) -> Any:
    return _per_band(source, _large_report(source, *method, **options).sigma)


def _large_psnr(source: Source, *method: str, **options: Any) -> Any:
    return _per_band(source, _large_report(source, *method, **options).psnr)


def _large_model(
    source: Source, *, device: str | None = None, progress: Progress | None = None
) -> NoiseModel:
    api.fit_noise(np.zeros((1, 1, source.shape[2])), channel_axis=2)  # which limits the bands
    with _running(source, device, progress) as (runner, budget):
        return Auto().fit_noise(runner, Plan.of(source, Auto(), budget).look_over(runner), budget)


estimate_sigma = _for_any_input(estimate.estimate_sigma, _large_sigma)
noise_report = _for_any_input(estimate.noise_report, _large_report)
blind_psnr = _for_any_input(estimate.blind_psnr, _large_psnr)
fit_noise = _for_any_input(api.fit_noise, _large_model)
