"""`denoise`, for every kind and size of input."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpunoise import api
from gpunoise.backend.arrays import check_device
from gpunoise.denoisers import Findings, Progress, silently
from gpunoise.inputs import as_cube
from gpunoise.io.scene import Scene
from gpunoise.scenes import labelled, target
from gpunoise.scenes.budget import parse_bytes
from gpunoise.scenes.call import Call, Whole
from gpunoise.scenes.methods import streamed
from gpunoise.scenes.source import Source, is_dask, is_stored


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
    call = Call(
        source,
        Whole(method, settings, source.reading),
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
