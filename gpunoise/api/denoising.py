"""`denoise`, and its two halves: `fit`, and the `Denoiser` that it gives."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gpunoise import methods
from gpunoise.backend.arrays import HostArray
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.io.history import history_line
from gpunoise.methods.interface import Method
from gpunoise.model_file import load_model, save_model
from gpunoise.noise.model import NoiseModel
from gpunoise.pipeline import Findings, Fitted, Pipeline
from gpunoise.pipeline.components import ComponentPipeline
from gpunoise.pipeline.delivery import deliver
from gpunoise.pipeline.fitted import Decomposition
from gpunoise.pipeline.layers import wanted_extras
from gpunoise.pipeline.stream import Stream, Stride, can_stream
from gpunoise.progress import Progress


def denoise(
    cube: Any,
    method: str = "auto",
    *,
    return_std: bool = False,
    return_repairs: bool = False,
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
        return_std: Whether each value's standard error follows the result, in a tuple. It is NaN
            for a value that is missing, or in a band that is only copied.
        return_repairs: Whether uint8 sums of `Repair` come last in the tuple. They tell which
            values were replaced or shifted, and not just denoised.
        out: A path, or a writable array of floats, that takes the result and is returned. A
            scene's file has the scene's type, or floats if rounding would harm the result. For
            several results it may be a tuple, with None for those that stay in memory.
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
        effort: For "auto": how much time is traded for quality. The default is "normal".
        repair: For "auto": whether outliers, stripes and dead lines are repaired.
        keep: For "auto": (bands,) or (n, bands) spectra whose abundance passes unfiltered.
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
        extras=wanted_extras(method, std=return_std, repairs=return_repairs),
    )
    return deliver(pipeline, out, overwrite, on_fit)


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

    @property
    def decomposition(self) -> Decomposition:
        """The `spectra` with their mean, and the projection on them."""
        return self._fitted.decomposition

    @property
    def spectra(self) -> HostArray:
        """(components, bands): the principal spectra, strongest first. Only "auto" finds any."""
        return self.decomposition.spectra

    @property
    def signal_to_noise(self) -> HostArray:
        """The standard deviation of each of the `components`, over that of the input's noise."""
        return self.decomposition.signal_to_noise

    @property
    def stream_delay(self) -> int:
        """By how many rows the output of `stream` lags behind its input."""
        return Stride.for_bands(self._fitted.bands).delay

    def apply(
        self,
        cube: Any,
        *,
        return_std: bool = False,
        return_repairs: bool = False,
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
        pipeline = Pipeline(
            configured,
            Source.of(cube, channel_axis, missing, nodata),
            Placement(device, max_memory, scheduler, progress),
            self._fitted,
            self._history(configured),
            wanted_extras(self.method, std=return_std, repairs=return_repairs),
        )
        return deliver(pipeline, out, overwrite, on_fit)

    def components(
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
        **settings: Any,
    ) -> Any:
        """The cleaned eigen-images: how much of each of the `spectra` every pixel has.

        They take the place of the bands, and are in units of the input's noise. A pixel that
        lacks some bands has all its components, and one without data has NaN. The arguments are
        as for `apply`.
        """
        if not len(self.spectra):
            raise ValueError(
                f"This model ({self.method}) has no spectra. Fit one with the method auto, on a "
                "scene that has noise and several bands."
            )
        if "fill" in settings:
            raise TypeError("Components take no fill=. Pass them the result of apply(fill=True).")
        configured = self.configured(settings | {"fill": True})
        pipeline = ComponentPipeline(
            configured,
            Source.of(cube, channel_axis, missing, nodata),
            Placement(device, max_memory, scheduler, progress),
            self._fitted,
            self._history(configured),
        )
        return deliver(pipeline, out, overwrite, None)

    def stream(
        self,
        blocks: Iterable[Any],
        *,
        return_std: bool = False,
        return_repairs: bool = False,
        channel_axis: int | str = -1,
        nodata: float | None = None,
        device: str | None = None,
        **settings: Any,
    ) -> Iterator[Any]:
        """Clean the rows of a push-broom camera as they come, in constant memory.

        Once n rows have gone in, n − `stream_delay` have come out, and the rest follow when
        `blocks` ends. The stripes and dead columns that were fitted are taken off.

        Args:
            blocks: Arrays of (rows, cols, bands), each of any height. They are copied, so a camera
                may fill the same buffer again. The other arguments are as for `apply`.
        """
        configured = self.configured(settings)
        if not can_stream(type(configured)):
            raise ValueError(
                f"The method {self.method!r} cannot stream. Fit a model with the method auto, or "
                "gather the rows and use apply."
            )
        extras = wanted_extras(self.method, std=return_std, repairs=return_repairs)
        stream = Stream(configured, self._fitted, Placement(device), extras, channel_axis, nodata)
        return stream.clean(blocks)

    def _history(self, configured: Method[Any]) -> str:
        told = {"model": self._origin} | _values(configured, configured.apply_settings)
        return history_line(self.method, told)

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
