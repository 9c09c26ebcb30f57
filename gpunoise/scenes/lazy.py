"""A lazy Dask array of the result. Building it reads nothing."""

import contextlib
import sys
import uuid
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpunoise.denoisers import silently
from gpunoise.scenes.cluster import ClusterRunner, Opaque, sendable, tile_task
from gpunoise.scenes.runner import Runner, TileFunction
from gpunoise.scenes.source import Source, is_dask
from gpunoise.scenes.streaming import Plan, denoise_tile
from gpunoise.scenes.tiling import Cut, whole


def lazy_tiles(plan: Plan, device: str | None) -> Any:
    """(rows, cols, bands). One task fits the scene, and one for each tile waits for that."""
    import dask
    from dask.graph_manipulation import bind

    fit = dask.delayed(_fit)(Opaque(plan), device, dask_key_name=_name("fit"))
    # Unless they wait too, all chunks would be read and held while the fit runs.
    arrays = tuple(bind(array, fit) if is_dask(array) else array for array in plan.source.arrays)
    return _assembled(replace(plan.source, arrays=arrays), plan.cuts, denoise_tile, device, fit)


def lazy_whole(source: Source, function: TileFunction[Any], shared: Any, device: str | None) -> Any:
    """(rows, cols, bands), from one task that calls `function` on the whole cube."""
    import dask

    held = dask.delayed(Opaque((source.reading, shared)), name=_name("settings"))
    everything = whole(source.shape)
    return _assembled(source, [Cut(everything, everything)], function, device, held)


def _assembled(
    source: Source, cuts: list[Cut], function: TileFunction[Any], device: str | None, held: Any
) -> Any:
    """An array with a chunk for each cut.

    The graph is written out because `delayed` copies all that an array among its arguments
    depends on, which would repeat the fit for every tile.
    """
    import dask.array
    from dask.highlevelgraph import HighLevelGraph

    name, layer, needed = _name("denoise"), {}, [held]
    starts = [sorted({cut.core[axis].start for cut in cuts}) for axis in (0, 1)]
    for cut, (down, across) in zip(cuts, np.ndindex(*map(len, starts)), strict=True):
        arguments = []
        for piece in sendable(source, cut):
            if is_dask(piece):
                needed.append(piece := piece.rechunk(-1, method="tasks"))
                piece = (piece.name, *[0] * piece.ndim)
            arguments.append(piece)
        task = partial(tile_task, function, cut, device)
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


def _fit(held: Opaque, device: str | None) -> Opaque:
    """How many passes a fit takes shows only on the way, so this task starts further ones."""
    with contextlib.ExitStack() as stack:
        runner = Runner(device, silently)
        if (distributed := sys.modules.get("distributed")) is not None:
            with contextlib.suppress(ValueError):  # not on a worker
                client = stack.enter_context(distributed.worker_client())
                runner = ClusterRunner(client, device, silently)
        job = held.content.fit(stack.enter_context(runner))
    return Opaque((job.reading, job))
