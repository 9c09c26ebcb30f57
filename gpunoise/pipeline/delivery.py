"""Running a pipeline into the caller's outputs, into memory, or for a Dask array lazily."""

from collections.abc import Callable
from typing import Any

from gpunoise.engine import cluster, lazy, target
from gpunoise.engine.stored import is_dask
from gpunoise.pipeline.fitted import Findings
from gpunoise.pipeline.passes import Pipeline


def deliver(
    pipeline: Pipeline, out: Any, overwrite: bool, on_fit: Callable[[Findings], None] | None
) -> Any:
    """Its one layer, or a tuple of several. `out` takes the first, or as a tuple each."""
    layers = pipeline.layers
    outs = out if isinstance(out, tuple) else (out, *[None] * len(layers[1:]))
    if len(outs) != len(layers):
        raise TypeError(
            f"out= is a tuple of {len(outs)}, and the call gives "
            f"{' and '.join(layer.contents for layer in layers)}. Give a path, a writable array "
            "or None for each."
        )
    if is_dask(pipeline.source.arrays[0]) and all(each is None for each in outs):
        results = _lazily(pipeline, on_fit)
    else:
        with target.opened(outs, layers, overwrite) as destinations:
            pipeline.run(destinations, on_fit)
        results = [each.result() for each in destinations]
    return results[0] if len(results) == 1 else tuple(results)


def _lazily(pipeline: Pipeline, on_fit: Callable[[Findings], None] | None) -> list[Any]:
    source, placement, layers = pipeline.source, pipeline.placement, pipeline.layers
    if any(given is not None for given in (placement.scheduler, placement.progress, on_fit)):
        raise TypeError(
            "A Dask array gives a lazy result, which runs on your own Client. Give out= to "
            "compute it now with scheduler=, progress= or on_fit=."
        )
    budget = placement.remote_budget(source, cluster.default_client())
    device, footprint = placement.device_for(source), pipeline.footprint()
    if pipeline.method.why_whole is not None:
        footprint = footprint._replace(overlap=footprint.overlap._replace(halo=max(source.shape)))
    cubes = lazy.lazy_layers(layers, budget, device, footprint, pipeline.tile_job)
    return [
        layer.restore(cube, layer.history(pipeline.history))
        for layer, cube in zip(layers, cubes, strict=True)
    ]
