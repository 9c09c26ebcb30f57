"""`denoise`, for every kind and size of input."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpunoise import api
from gpunoise.backend import memory
from gpunoise.backend.arrays import Array, check_device, device_of, to_host, working_on
from gpunoise.denoisers import Findings, Progress, silently
from gpunoise.inputs import Cube, as_cube
from gpunoise.io.scene import Scene
from gpunoise.noise.fill import fill_pixels, without_fill
from gpunoise.noise.model import NoiseModel
from gpunoise.scenes import cluster, labelled, lazy, target
from gpunoise.scenes.budget import Budget, parse_bytes
from gpunoise.scenes.method import Method
from gpunoise.scenes.methods import streamed
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Reading, Source, Tile, is_dask, is_stored
from gpunoise.scenes.streaming import Plan, denoise_tile, honour_metadata
from gpunoise.scenes.tiling import Cut, sides, whole

_DENOISING = "Denoising"


def denoise(
    cube: Any,
    method: str = "auto",
    *,
    out: Any = None,
    overwrite: bool = False,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    channel_axis: int | str | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    on_fit: Callable[[Findings], None] | None = None,
    **settings: Any,
) -> Any:
    """Remove the noise from a cube or a picture of any size, with nothing to tune.

    The result has the input's kind, shape, units and device. It is float64 for float64 and for
    integers wider than 16 bits, and float32 otherwise. What does not fit in memory is fitted
    once and then denoised in tiles.

    Args:
        cube: (rows, cols, bands) or (rows, cols): a NumPy, CuPy or Dask array, a torch tensor, an
            xarray DataArray, a dataset of h5py or Zarr, or a `Scene` from `io.read`.
        method: "auto", "bgmm-tucker", "nmog-tucker", "bm3d", "epll-gmm", "epll-lmm" or "epll-ggmm".
        out: A path, or a writable array of floats, that takes the result and is returned.
        overwrite: Whether a file at `out` is replaced. The input's own never is.
        max_memory: The most memory to use, in bytes or as text such as "2GB".
        scheduler: A Dask scheduler's address or a Client, to work on its cluster. "local" starts
            a worker for each of this machine's GPUs.
        channel_axis, missing, nodata, device, progress: As for `bgmm_tucker`.
        on_fit: Called with the `Findings` before the result is written.
        settings: The method's own. All but the Tucker methods take fill, sigma and noise.
        effort: For "auto": "low", "normal" or "high", which trades time for quality.
        fill: Whether missing values are inpainted, instead of coming back as they went in.
        sigma: The noise's standard deviation, if it is known: one, or one for each band.
        noise: A `NoiseModel` from `fit_noise` on another scene of the same sensor.
        prior: For EPLL: a `PatchPrior` from `fit_patch_prior`, in place of that of photographs.
    """
    data, axis, missing, nodata = labelled.unlabel(cube, channel_axis, missing, nodata)
    extras = out, max_memory, scheduler, on_fit
    is_plain = not (isinstance(data, Scene) or is_stored(data) or is_stored(missing))
    tried = is_plain and all(extra is None for extra in extras)
    if tried:
        reading = {"channel_axis": axis, "missing": missing, "nodata": nodata}
        with contextlib.suppress(MemoryError):  # which is raised before the work begins
            result = api.denoise(
                data, method, device=device, progress=progress, **reading, **settings
            )
            return labelled.relabel(result, cube)

    source = Source.of(data, axis, missing, nodata)
    check_device(device)
    call = _Call(
        source,
        _Whole(method, settings, source.reading),
        streamed(method, settings, source),
        parse_bytes(max_memory),
        source.device(device),
        progress or silently,
        on_fit or (lambda findings: None),
        may_be_whole=not tried,
    )
    scene = data if isinstance(data, Scene) else None
    if scene is not None and settings.get("fill"):
        scene = replace(scene, mask=None)
    if out is not None:
        with target.opened(out, source, scene, overwrite) as put:
            call.run(scheduler, put)
        return out

    if is_dask(source.arrays[0]):
        if scheduler is not None or on_fit is not None or progress is not None:
            raise TypeError(
                "A Dask array gives a lazy result, which runs on your own Client. Give out= to "
                "compute it now with scheduler=, progress= or on_fit=."
            )
        result = call.lazily()
    elif is_plain:
        result = as_cube(data, axis).restore(
            call.gather(scheduler), masked=not settings.get("fill")
        )
    else:
        result = target.in_given_order(call.gather(scheduler), source.band_axis)
    return labelled.relabel(result, cube) if scene is None else scene.with_data(result)


@dataclass(frozen=True)
class _Whole:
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


def _whole_with_findings(tile: Tile, call: _Whole, progress: Progress) -> tuple[Array, Findings]:
    result, findings = call(tile.cube, progress)
    return to_host(result), findings


def _whole_alone(tile: Tile, call: _Whole, progress: Progress) -> Array:
    return call(tile.cube, progress)[0]


@dataclass(frozen=True)
class _Call:
    source: Source
    whole: _Whole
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
        source, everything = self.source, whole(self.source.shape)
        if scheduler is None and is_dask(source.arrays[0]):
            scheduler = cluster.default_client()
        with device_of(source.arrays[0]), self._client(scheduler) as client:
            if client is None and (done := self._try_whole()) is not None:
                self.on_fit(done[1])
                put(everything, done[0])
                return
            budget = self._budget(client, held)
            if client is not None and self._is_one_task(budget):
                with cluster.ClusterRunner(client, self.device, self.progress, 1) as runner:
                    cuts = [Cut(everything, everything)]
                    ((_, done),) = runner.map(
                        _DENOISING, source, _whole_with_findings, cuts, self.whole
                    )
                self.on_fit(done[1])
                put(everything, done[0])
                return
            plan = Plan.of(source, self.method, budget)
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

    def _try_whole(self) -> tuple[Array, Findings] | None:
        source, budget = self.source, self._budget(None, 0)
        if not self.may_be_whole or not budget.holds_whole(source, self.method.footprint(source)):
            return None
        left = budget.total - source.pixels * source.bytes_per_pixel * source.is_lazy
        self.progress("Reading", 0, 1)
        # The method knows what it needs only once it has seen the data.
        with memory.at_most(left), contextlib.suppress(MemoryError):
            return self.whole(source.read_whole(), self.progress, self.device)
        return None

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

    def _client(self, scheduler: Any) -> contextlib.AbstractContextManager[Any]:
        return (
            contextlib.nullcontext()
            if scheduler is None
            else cluster.connected(scheduler, self.device)
        )

    def _runner(self, client: Any, plan: Plan, held: int) -> Runner:
        if client is None:
            return Runner(self.device, self.progress)
        # Each tile under way may come to wait in this process.
        source, here = self.source, Budget.of(self.limit, np, np, held).total
        tile = max(math.prod(sides(cut.outer)) for cut in plan.cuts)
        lanes = here // (tile * source.shape[2] * source.result_dtype.itemsize * 3)
        return cluster.ClusterRunner(client, self.device, self.progress, lanes)
