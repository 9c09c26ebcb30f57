"""A lazy Dask array of the result. Building it reads nothing."""

import contextlib
import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array
from gpunoise.engine.budget import Budget, Footprint
from gpunoise.engine.cluster import ClusterExecutor, Opaque, TileJob, sendable, tile_task
from gpunoise.engine.executor import Executor, ThreadExecutor, TileFunction
from gpunoise.engine.source import Source
from gpunoise.engine.stored import is_dask
from gpunoise.engine.tiling import Cut, cut, whole
from gpunoise.progress import silently

Preparation = Callable[[Executor], TileFunction[Array]]
"""Goes over the scene as often as it must, and gives the function for its tiles."""


def lazy_result(
    source: Source, budget: Budget, device: str, footprint: Footprint, prepare: Preparation
) -> Any:
    """(rows, cols, bands) in the input's chunks. One task prepares, and one a tile waits for it."""
    import dask
    from dask.graph_manipulation import bind

    pixels = budget.tile_pixels(source, footprint)
    cuts = cut(whole(source.shape), source.shape, pixels, footprint.overlap)
    task = Opaque(partial(_prepare, source, budget, device, prepare))
    fit = dask.delayed(_run)(task, dask_key_name=_name("fit"))
    # Unless they wait too, all chunks would be read and held while the fit runs.
    arrays = tuple(bind(array, fit) if is_dask(array) else array for array in source.arrays)
    chunks = dict(zip(source.layout.ordered(0, 1, 2), source.arrays[0].chunks, strict=True))
    result = _assembled(replace(source, arrays=arrays), cuts, device, fit)
    return result.rechunk(chunks, method="tasks")


def _assembled(source: Source, cuts: list[Cut], device: str, held: Any) -> Any:
    """An array with a chunk for each cut.

    The graph is written out because `delayed` copies all that an array among its arguments
    depends on, which would repeat the fit for every tile.
    """
    import dask.array
    from dask.highlevelgraph import HighLevelGraph

    name, layer, needed = _name("denoise"), {}, [held]
    starts = [sorted({each.core[axis].start for each in cuts}) for axis in (0, 1)]
    for each, (down, across) in zip(cuts, np.ndindex(*map(len, starts)), strict=True):
        arguments = []
        for piece in sendable(source, each):
            if is_dask(piece):
                needed.append(piece := piece.rechunk(-1, method="tasks"))
                piece = (piece.name, *[0] * piece.ndim)
            arguments.append(piece)
        task = partial(tile_task, each, device)
        layer[name, down, across, 0] = (task, held.key, *arguments)
    chunks = [
        np.diff([*firsts, side]).tolist()
        for firsts, side in zip(starts, source.shape, strict=False)
    ]
    meta = (np if device == "cpu" else source.xp).empty((0, 0, 0), source.result_dtype)
    graph = HighLevelGraph.from_collections(name, layer, needed)
    return dask.array.Array(
        graph, name, (*map(tuple, chunks), source.shape[2]), meta=meta, shape=source.shape
    )


def _name(task: str) -> str:
    return f"gpunoise-{task}-{uuid.uuid4().hex}"


def _run(task: Opaque) -> Opaque:
    return task.content()


def _prepare(source: Source, budget: Budget, device: str, prepare: Preparation) -> Opaque:
    """How many passes a fit takes shows only on the way, so this task starts further ones."""
    with contextlib.ExitStack() as stack:
        client = None
        if (distributed := sys.modules.get("distributed")) is not None:
            with contextlib.suppress(ValueError):  # not on a worker
                client = stack.enter_context(distributed.worker_client())
        executor: Executor = stack.enter_context(
            ThreadExecutor(source, budget, device, silently)
            if client is None
            else ClusterExecutor(source, budget, device, silently, client)
        )
        function = prepare(executor)
    return Opaque(TileJob(executor.source.reader, function))
