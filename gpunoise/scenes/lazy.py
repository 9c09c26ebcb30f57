"""A lazy Dask array of the result. Building it reads nothing."""

import contextlib
import sys
import uuid
from dataclasses import replace
from functools import partial
from typing import Any

from gpunoise.denoisers import silently
from gpunoise.scenes.cluster import ClusterRunner, Opaque, sendable, tile_task
from gpunoise.scenes.runner import Runner, TileFunction
from gpunoise.scenes.source import Source, is_dask
from gpunoise.scenes.streaming import Plan, denoise_tile
from gpunoise.scenes.tiling import Cut, sides, whole


def lazy_tiles(plan: Plan, device: str | None) -> Any:
    """(rows, cols, bands). One task fits the scene, and one for each tile waits for that."""
    import dask
    from dask.graph_manipulation import bind

    source, token = plan.source, uuid.uuid4().hex
    fit = dask.delayed(_fit)(Opaque(plan), device, dask_key_name=f"gpunoise-fit-{token}")
    # Unless they wait too, all chunks would be read and held while the fit runs.
    arrays = tuple(bind(array, fit) if is_dask(array) else array for array in source.arrays)
    source, blocks = replace(source, arrays=arrays), dict[int, list[Any]]()
    for index, cut in enumerate(plan.cuts):
        task = dask.delayed(partial(_denoise, cut, device))(
            fit, *sendable(source, cut), dask_key_name=(f"gpunoise-denoise-{token}", index)
        )
        blocks.setdefault(cut.core[0].start, []).append([_block(task, source, sides(cut.core))])
    return dask.array.block(list(blocks.values()))


def lazy_whole(source: Source, function: TileFunction[Any], shared: Any, device: str | None) -> Any:
    """(rows, cols, bands), from one task that calls `function` on the whole cube."""
    import dask

    cut, held = Cut(whole(source.shape), whole(source.shape)), Opaque((source.reading, shared))
    task = dask.delayed(partial(tile_task, function, cut, device))(
        held, *sendable(source, cut), dask_key_name=f"gpunoise-denoise-{uuid.uuid4().hex}"
    )
    return _block(task, source, source.shape[:2])


def _block(task: Any, source: Source, size: tuple[int, ...]) -> Any:
    meta = source.xp.empty((0, 0, 0), source.result_dtype)
    return sys.modules["dask.array"].from_delayed(task, (*size, source.shape[2]), meta=meta)


def _fit(held: Opaque, device: str | None) -> Opaque:
    """How many passes a fit takes shows only on the way, so this task starts further ones."""
    with contextlib.ExitStack() as stack:
        runner = Runner(device, silently)
        if (distributed := sys.modules.get("distributed")) is not None:
            with contextlib.suppress(ValueError):  # not on a worker
                client = stack.enter_context(distributed.worker_client())
                runner = ClusterRunner(client, device, silently)
        return Opaque(held.content.fit(stack.enter_context(runner)))


def _denoise(cut: Cut, device: str | None, fit: Opaque, *pieces: Any) -> Any:
    return tile_task(denoise_tile, cut, device, Opaque((fit.content.reading, fit.content)), *pieces)
