"""Choosing how a call runs: whole or in tiles, here or on a cluster, now or lazily."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpunoise import api
from gpunoise.backend import memory
from gpunoise.backend.arrays import Array, device_of, to_host, working_on
from gpunoise.denoisers import Findings, Progress
from gpunoise.inputs import Cube
from gpunoise.noise.fill import fill_pixels, without_fill
from gpunoise.noise.model import NoiseModel
from gpunoise.scenes import cluster, lazy, target
from gpunoise.scenes.budget import Budget
from gpunoise.scenes.method import Method
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Reading, Source, Tile, is_dask, is_stored
from gpunoise.scenes.streaming import Plan, denoise_tile, honour_metadata
from gpunoise.scenes.tiling import Cut, sides, whole

WHOLE_FILE_BYTES = 4_000_000_000
"""A file that needs more streams as fast on a CPU, so free memory need not matter."""
_DENOISING = "Denoising"


@dataclass(frozen=True)
class Whole:
    """The method on a whole cube in memory."""

    method: str
    settings: dict[str, Any]
    reading: Reading

    def __call__(
        self, cube: Cube, progress: Progress, device: str | None = None
    ) -> tuple[Array, Findings]:
        with device_of(cube.values):
            cube, settings = without_fill(replace(cube, source=cube.values)), self.settings
            models: list[NoiseModel | None] = [None]
            if self.method == "auto":
                models = [NoiseModel.of_bands(cube.shape[2], np.arange(0))]
                settings = settings | {"on_noise": models.append}
            result = api.denoise(cube, self.method, device=device, progress=progress, **settings)
            honour_metadata(self.reading, cube, result)
            return result, Findings(models[-1], fill_pixels(cube), 1)


def _whole_with_findings(tile: Tile, call: Whole, progress: Progress) -> tuple[Array, Findings]:
    result, findings = call(tile.cube, progress)
    return to_host(result), findings


def _whole_alone(tile: Tile, call: Whole, progress: Progress) -> Array:
    return call(tile.cube, progress)[0]


@dataclass(frozen=True)
class Call:
    """The checked arguments of one call."""

    source: Source
    whole: Whole
    method: Method
    limit: int | None
    device: str | None
    progress: Progress
    on_fit: Callable[[Findings], None]
    may_be_whole: bool

    def gather(self, scheduler: Any) -> Array:
        """The result as (rows, cols, bands), in the memory of the input's device."""
        source, results = self.source, list[Array]()

        def put(window: tuple[slice, slice], values: Array) -> None:
            if values.shape == source.shape:
                results.append(values)
                return
            if not results:
                results.append(source.xp.empty(source.shape, source.result_dtype))
            results[0][window] = source.xp.asarray(values)

        self.run(scheduler, put, math.prod(source.shape) * source.result_dtype.itemsize)
        return results[0]

    def run(self, scheduler: Any, put: target.Put, held: int = 0) -> None:
        """`held` bytes are what `put` keeps on the input's device."""
        source = self.source
        if scheduler is None and is_dask(source.arrays[0]):
            scheduler = cluster.default_client()
        with device_of(source.arrays[0]), cluster.connected(scheduler, self.device) as client:
            done = self._whole_here() if client is None else self._whole_on(client, held)
            if done is not None:
                self.on_fit(done[1])
                put(whole(source.shape), done[0])
                return
            plan = Plan.of(source, self.method, self._budget(client, held))
            with self._runner(client, plan, held) as runner:
                job = plan.fit(runner)
                self.on_fit(job.findings)
                source = replace(source, reading=job.reading)
                for cut, values in runner.map(_DENOISING, source, denoise_tile, plan.cuts, job):
                    put(cut.core, values)
                    del values

    def lazily(self) -> Any:
        """A Dask array in the input's axis order and chunks."""
        source, budget = self.source, self._budget(cluster.default_client(), 0, remote=True)
        if self._is_one_task(budget):
            result = lazy.lazy_whole(source, _whole_alone, self.whole, self.device)
        else:
            result = lazy.lazy_tiles(Plan.of(source, self.method, budget), self.device)
        return target.in_given_order(result, source.band_axis).rechunk(
            source.arrays[0].chunks, method="tasks"
        )

    def _whole_here(self) -> tuple[Array, Findings] | None:
        source, budget = self.source, self._budget(None, 0)
        if is_stored(source.arrays[0]) and self.device == "cpu":
            budget = replace(budget, total=min(budget.total, WHOLE_FILE_BYTES))
        if not self.may_be_whole or not budget.holds_whole(source, self.method.footprint(source)):
            return None
        left = budget.total - source.pixels * source.bytes_per_pixel * source.is_lazy
        self.progress("Reading", 0, 1)
        # The method knows what it needs only once it has seen the data.
        with memory.at_most(left), contextlib.suppress(MemoryError):
            return self.whole(source.read_whole(), self.progress, self.device)
        return None

    def _whole_on(self, client: Any, held: int) -> tuple[Array, Findings] | None:
        if not self._is_one_task(self._budget(client, held)):
            return None
        cuts = [Cut(whole(self.source.shape), whole(self.source.shape))]
        with cluster.ClusterRunner(client, self.device, self.progress) as runner:
            ((_, done),) = runner.map(
                _DENOISING, self.source, _whole_with_findings, cuts, self.whole
            )
        return done

    def _is_one_task(self, budget: Budget) -> bool:
        return (
            budget.tile_pixels(self.source, self.method.footprint(self.source))
            >= self.source.pixels
        )

    def _budget(self, client: Any, held: int, remote: bool = False) -> Budget:
        home = self.source.xp
        if client is not None or remote:
            spare = None if client is None else cluster.worker_limit(client)
            return Budget.of(self.limit, np, np, held, spare)
        with working_on(self.source.arrays[0], self.device) as xp:
            return Budget.of(self.limit, xp, home, held)

    def _runner(self, client: Any, plan: Plan, held: int) -> Runner:
        if client is None:
            return Runner(self.device, self.progress)
        # Each tile under way may come to wait in this process.
        source, here = self.source, Budget.of(self.limit, np, np, held).total
        tile = max(math.prod(sides(cut.outer)) for cut in plan.cuts)
        lanes = here // (tile * source.shape[2] * source.result_dtype.itemsize * 3)
        return cluster.ClusterRunner(client, self.device, self.progress, lanes)
