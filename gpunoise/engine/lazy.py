"""Lazy Dask arrays of the results. Building them reads nothing."""

import contextlib
import operator
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array
from gpunoise.engine.budget import Budget, Footprint
from gpunoise.engine.cluster import ClusterExecutor, Opaque, TileJob, sendable, tile_task
from gpunoise.engine.executor import Executor, ThreadExecutor, TileFunction
from gpunoise.engine.layer import Layer
from gpunoise.engine.source import Source
from gpunoise.engine.stored import is_dask
from gpunoise.engine.tiling import Cut, cut, whole
from gpunoise.progress import silently

Preparation = Callable[[Executor], TileFunction[tuple[Array, ...]]]
"""Goes over the scene as often as it must, and gives the function for each tile's layers."""


def lazy_layers(
    layers: list[Layer], budget: Budget, device: str, footprint: Footprint, prepare: Preparation
) -> list[Any]:
    """Each as (rows, cols, depth) in the input's chunks. One task prepares, and all tiles wait."""
    import dask
    from dask.graph_manipulation import bind

    source = layers[0].source
    pixels = budget.tile_pixels(source, footprint)
    cuts = cut(whole(source.shape), source.shape, pixels, footprint.overlap)
    task = Opaque(partial(_prepare, source, budget, device, prepare))
    fit = dask.delayed(_run)(task, dask_key_name=_name("fit"))
    # Unless they wait too, all chunks would be read and held while the fit runs.
    arrays = tuple(bind(array, fit) if is_dask(array) else array for array in source.arrays)
    chunks = dict(zip(source.layout.ordered(0, 1, 2), source.arrays[0].chunks, strict=True))
    results = _assembled(replace(source, arrays=arrays), layers, cuts, device, fit)
    return [
        each.rechunk(chunks if each.shape == source.shape else chunks | {2: -1}, method="tasks")
        for each in results
    ]


def _assembled(
    source: Source, layers: list[Layer], cuts: list[Cut], device: str, held: Any
) -> Iterator[Any]:
    """For each layer, an array with a chunk for each cut. They share the tasks of the tiles.

    The graph is written out because `delayed` copies all that an array among its arguments
    depends on, which would repeat the fit for every tile.
    """
    import dask.array
    from dask.highlevelgraph import HighLevelGraph

    shared, tasks, needed = _name("denoise"), {}, [held]
    starts = [sorted({each.core[axis].start for each in cuts}) for axis in (0, 1)]
    for each, (down, across) in zip(cuts, np.ndindex(*map(len, starts)), strict=True):
        arguments = []
        for piece in sendable(source, each):
            if is_dask(piece):
                needed.append(piece := piece.rechunk(-1, method="tasks"))
                piece = (piece.name, *[0] * piece.ndim)
            arguments.append(piece)
        tasks[shared, down, across, 0] = (partial(tile_task, each, device), held.key, *arguments)
    chunks = [
        tuple(np.diff([*firsts, side]).tolist())
        for firsts, side in zip(starts, source.shape, strict=False)
    ]
    tiles = HighLevelGraph.from_collections(shared, tasks, needed)
    for at, layer in enumerate(layers):
        name = _name("result")
        picks = {(name, *key[1:]): (operator.getitem, key, at) for key in tasks}
        graph = HighLevelGraph(
            {**tiles.layers, name: picks}, {**tiles.dependencies, name: {shared}}
        )
        meta = (np if device == "cpu" else source.xp).empty((0, 0, 0), layer.dtype)
        yield dask.array.Array(graph, name, (*chunks, layer.shape[2]), meta=meta, shape=layer.shape)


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
