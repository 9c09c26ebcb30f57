"""Tiles as tasks of `dask.distributed`."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import numpy as np

from gpunoise.backend import cuda
from gpunoise.backend.arrays import working_on
from gpunoise.backend.threads import serial_blas
from gpunoise.engine.budget import LANES, Budget
from gpunoise.engine.executor import (
    PipelinedExecutor,
    Result,
    TileFunction,
    for_each_layer,
    work_on_tile,
)
from gpunoise.engine.source import Source, TileReader
from gpunoise.engine.stored import is_dask
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import Cut
from gpunoise.progress import Progress, silently

LOCAL = "local"
_SHARE_OF_WORKER = 0.6
"""Of its memory limit. Beyond that, a worker starts to spill."""


def require(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"scheduler= needs {name}, which cannot be imported ({error}). Run "
            '`pip install "dask[array,distributed]" cryptography`.'
        ) from None


def default_client() -> Any:
    """The client that Dask would compute on, if there is one."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


@contextlib.contextmanager
def connected(scheduler: Any, device: str | None) -> Iterator[Any]:
    """A client: the one given, one for an address, or one for workers that are started here."""
    if scheduler is None:
        yield None
        return
    distributed = require("distributed")
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    if not isinstance(scheduler, str):
        raise TypeError(
            f'scheduler= takes an address, a Client or "{LOCAL}", not a {type(scheduler).__name__}.'
        )
    with contextlib.ExitStack() as stack:
        place = stack.enter_context(_local_cluster(device)) if scheduler == LOCAL else scheduler
        try:
            client = distributed.Client(place, set_as_default=False)
        except OSError as error:
            raise ConnectionError(
                f"No Dask scheduler answers at {scheduler} ({error}). Check the address, which "
                "`dask scheduler` prints as it starts."
            ) from None
        yield stack.enter_context(client)


def _local_cluster(device: str | None) -> Any:
    """A worker for each GPU. Any user can reach loopback, so only this call has the credentials."""
    require("cryptography")
    # Dask always opens its HTTP ports. Without routes, nothing is served there.
    no_pages = {f"distributed.{role}.http.routes": () for role in ("scheduler", "worker")}
    with require("dask").config.set(no_pages):
        return require("distributed").LocalCluster(
            n_workers=cuda.require_cupy().cuda.runtime.getDeviceCount() if device == "cuda" else 1,
            threads_per_worker=LANES,
            host="127.0.0.1",
            security=True,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )


def worker_limit(client: Any) -> int | None:
    """What the smallest worker can spare, if it has a limit."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
    return int(_SHARE_OF_WORKER * min(limits)) if limits else None


@contextlib.contextmanager
def own_gpu(device: str | None) -> Iterator[None]:
    """On a worker that sees several GPUs, make current the one that it has to itself."""
    distributed = sys.modules.get("distributed")
    cupy = cuda.require_cupy() if device == "cuda" else None
    if distributed is None or cupy is None or (count := cupy.cuda.runtime.getDeviceCount()) == 1:
        yield
        return
    try:
        worker = distributed.get_worker()
    except ValueError:
        yield
        return
    if not hasattr(worker, "gpunoise_gpu"):
        # Numbers differ from worker to worker: dask-cuda rotates CUDA_VISIBLE_DEVICES.
        cards = [cupy.cuda.runtime.deviceGetPCIBusId(number) for number in range(count)]
        claimed = distributed.get_client().run_on_scheduler(_claim_gpu, worker.address, cards)
        worker.gpunoise_gpu = cards.index(claimed)
    with cupy.cuda.Device(worker.gpunoise_gpu):
        yield


def _claim_gpu(address: str, cards: list[str], dask_scheduler: Any) -> str:
    """The first of these PCI addresses that has fewest of the living workers on its machine."""
    own = dask_scheduler.workers[address]
    taken = [
        each.extra.get("gpunoise_gpu")
        for each in dask_scheduler.workers.values()
        if each.host == own.host
    ]
    return own.extra.setdefault("gpunoise_gpu", min(cards, key=taken.count))


class Opaque:
    """Hides `content` from Dask, which would search it for collections and take it apart."""

    def __init__(self, content: Any) -> None:
        self.content = content


def sendable(source: Source, cut: Cut) -> list[Any]:
    """The pieces of a tile as arguments of a task."""
    return [piece if is_dask(piece) else Opaque(piece) for piece in source.pieces(cut.outer)]


@dataclass(frozen=True)
class TileJob(Generic[Result]):
    """What all tasks of one pass share. It is sent to the cluster once."""

    reader: TileReader
    function: TileFunction[Result]


def tile_task(cut: Cut, device: str, shared: Opaque, *pieces: Any) -> Any:
    """The result for the tile `cut`, of the `TileJob` that is `shared`."""
    job: TileJob[Any] = shared.content
    with own_gpu(device):
        tile = job.reader.tile(cut, [p.content if isinstance(p, Opaque) else p for p in pieces])
        result = work_on_tile(job.function, tile, device, silently)
    return for_each_layer(_without_halo, result)


def _without_halo(result: Any) -> Any:
    """A view would keep its halo alive, unknown to Dask."""
    is_view = isinstance(result, np.ndarray) and result.base is not None
    return result.copy() if is_view else result


def _excerpt_task(device: str, function: Opaque, excerpts: Opaque) -> Any:
    with own_gpu(device), working_on(None, device) as xp, serial_blas():
        return function.content(*(tile.on(xp) for tile in excerpts.content), silently)


def _keep(shared: Opaque) -> Opaque:
    return shared


class ClusterExecutor(PipelinedExecutor):
    """Every task can be run again from the scheduler's copy of it, so a worker may die."""

    def __init__(
        self,
        source: Source,
        budget: Budget,
        device: str,
        progress: Progress,
        client: Any,
        most_lanes: int = 64,
    ) -> None:
        super().__init__(source, budget, device, progress)
        self._client, self._delayed, self._futures = client, require("dask").delayed, set[Any]()
        self.lanes = max(2, min(2 * len(client.nthreads()), most_lanes))

    def __exit__(self, *error: object) -> None:
        self._client.cancel(list(self._futures))

    def call(self, stage: str, function: Callable[..., Result], *excerpts: Tile) -> Result:
        self.progress(stage, 0, 1)
        task = self._delayed(partial(_excerpt_task, self.device))
        return self._submit(task(Opaque(function), Opaque(excerpts)))()

    def _starter(self, function: TileFunction[Result]) -> Callable[[Cut], Callable[[], Result]]:
        job = Opaque(TileJob(self.source.reader, function))
        shared = self._client.submit(_keep, job, pure=False)

        def start(cut: Cut) -> Callable[[], Result]:
            task = self._delayed(partial(tile_task, cut, self.device))
            return self._submit(task(shared, *sendable(self.source, cut)))

        return start

    def _submit(self, task: Any) -> Callable[[], Any]:
        with warnings.catch_warnings():
            # Values travel in the graph on purpose: scattered ones would die with their worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._futures.add(future := self._client.compute(task))

        def result() -> Any:
            value = future.result()
            self._futures.remove(future)
            return value

        return result
