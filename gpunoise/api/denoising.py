"""`denoise`, and its two halves: `fit`, and the `Denoiser` that it gives."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gpunoise import methods
from gpunoise.engine import cluster, lazy, target
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.engine.stored import is_dask
from gpunoise.io.history import history_line
from gpunoise.methods.interface import Method
from gpunoise.model_file import load_model, save_model
from gpunoise.noise.model import NoiseModel
from gpunoise.pipeline import Findings, Fitted, Pipeline
from gpunoise.progress import Progress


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

    It is `fit(cube).apply(cube)`, with one reading less. The result has the input's kind, shape,
    units and device. It is float64 for float64 and for integers wider than 16 bits, and float32
    otherwise. What does not fit in memory is denoised in tiles.

    Args:
        cube: (rows, cols, bands) or (rows, cols): a NumPy, CuPy or Dask array, a torch tensor, an
            xarray DataArray, a dataset of h5py or Zarr, or a `Scene` from `io.read`.
        method: "auto", or another name from the manual's page on choosing a method.
        out: A path, or a writable array of floats, that takes the result and is returned. A
            scene's file has the scene's type, or floats if rounding would harm the result.
        overwrite: Whether a file at `out` is replaced. The input's own never is.
        max_memory: The most memory to use, in bytes or as text such as "2GB".
        scheduler: A Dask scheduler's address or a Client, to work on its cluster. "local" starts
            a worker for each of this machine's GPUs.
        channel_axis: The axis of the bands, if it is not the last. It makes a 2-D array a table
            of spectra.
        missing: True where data is absent, for each element or each pixel. NaN, infinities and
            a masked array's mask always are. Such values come back as they went in.
        nodata: A value that marks absent data.
        device: "cpu" or "cuda". The result comes back to where `cube` lives.
        progress: Called as progress(stage, done, total) between steps. It may raise to stop.
        on_fit: Called with the `Findings` before the result is written.
        settings: The method's own. `bgmm_tucker` explains those of the Tucker methods, and all
            others take fill, sigma and noise.
        effort: For "auto": "low", "normal" or "high", which trades time for quality.
        fill: Whether missing values are inpainted, instead of coming back as they went in.
        sigma: The noise's standard deviation, if it is known: one, or one for each band.
        noise: A `NoiseModel` from `fit_noise` on another scene of the same sensor.
        prior: For EPLL: a `PatchPrior` from `fit_patch_prior`, in place of that of photographs.
    """
    configured = methods.configure(method, settings)
    pipeline = Pipeline(
        configured,
        Source.of(cube, channel_axis, missing, nodata),
        Placement(device, max_memory, scheduler, progress),
        history=history_line(method, _values(configured, methods.setting_names(method))),
    )
    return _deliver(pipeline, out, overwrite, on_fit)


def fit(
    cube: Any,
    method: str = "auto",
    *,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    channel_axis: int | str | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> "Denoiser":
    """Learn what `denoise` would from `cube`, to apply it to other scenes of the same sensor.

    The arguments are as for `denoise`.
    """
    pipeline = Pipeline(
        methods.configure(method, settings),
        Source.of(cube, channel_axis, missing, nodata),
        Placement(device, max_memory, scheduler, progress),
    )
    with pipeline.executor() as executor:
        fitted = pipeline.fit(pipeline.survey(executor), executor)
    return Denoiser(method, _values(pipeline.method, pipeline.method.apply_settings), fitted)


class Denoiser:
    """All that `fit` learnt from a scene, and none of its data.

    Attributes:
        method: The name of the method.
        settings: The settings that `apply` uses unless it is given others.
    """

    def __init__(self, method: str, settings: dict[str, Any], fitted: Fitted) -> None:
        self.method, self.settings, self._fitted = method, settings, fitted
        self._origin: Path | str = "fitted"

    @property
    def noise(self) -> NoiseModel:
        """The noise that was found. Under all methods but "auto" it holds only the levels."""
        return self._fitted.noise

    def apply(
        self,
        cube: Any,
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
        """Denoise a scene that has the bands and units of the one that was fitted.

        Its own fill, dead lines and stripes are found anew. The arguments are as for `denoise`,
        but for the settings that shape the model.

        Raises:
            ValueError: If the scene has other bands, or values far from those that were fitted.
        """
        configured = self.configured(settings)
        told = {"model": self._origin} | _values(configured, configured.apply_settings)
        pipeline = Pipeline(
            configured,
            Source.of(cube, channel_axis, missing, nodata),
            Placement(device, max_memory, scheduler, progress),
            self._fitted,
            history_line(self.method, told),
        )
        return _deliver(pipeline, out, overwrite, on_fit)

    def configured(self, settings: dict[str, Any]) -> Method[Any]:
        """The method under the model's own settings, overridden by `settings`."""
        shaping = set(methods.setting_names(self.method)) - set(self.settings)
        if fixed := sorted(shaping & set(settings)):
            raise TypeError(
                f"The setting {fixed[0]} shapes the model, and this one is already fitted. Give it "
                "when fitting."
            )
        return methods.configure(self.method, self.settings | settings)

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write a .npz file. One that is already at `path` is replaced only by a complete one."""
        save_model(Path(path), overwrite, self.method, self.settings, self._fitted)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Denoiser":
        """The denoiser that `save` wrote to `path`, in this or any earlier version."""
        denoiser = cls(*load_model(Path(path)))
        denoiser._origin = Path(path)
        return denoiser

    def __repr__(self) -> str:
        return f"<Denoiser: {self.method}, {self.noise.summary()}>"


def _values(method: Method[Any], settings: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(method, name) for name in settings}


def _deliver(
    pipeline: Pipeline, out: Any, overwrite: bool, on_fit: Callable[[Findings], None] | None
) -> Any:
    """Run `pipeline` into `out`, into memory, or for a Dask array lazily."""
    source, placement, filled = pipeline.source, pipeline.placement, pipeline.method.fills_gaps
    if out is not None:
        with target.opened(out, source, overwrite, filled) as destination:
            pipeline.run(destination, on_fit)
        return out
    if not is_dask(source.arrays[0]):
        result = target.InMemory(source)
        pipeline.run(result, on_fit)
        return source.restore(result.cube, filled, result.history, result.needs_floats)
    if any(given is not None for given in (placement.scheduler, placement.progress, on_fit)):
        raise TypeError(
            "A Dask array gives a lazy result, which runs on your own Client. Give out= to "
            "compute it now with scheduler=, progress= or on_fit=."
        )
    budget = placement.remote_budget(source, cluster.default_client())
    device = placement.device_for(source)
    footprint = pipeline.method.footprint(source)
    if pipeline.method.why_whole is not None:
        footprint = footprint._replace(overlap=footprint.overlap._replace(halo=max(source.shape)))
    cube = lazy.lazy_result(source, budget, device, footprint, pipeline.tile_job)
    return source.restore(cube, filled, pipeline.history)
