"""The denoising functions that users call, and the table of methods."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray, working_on
from gpunoise.backend.memory import require_memory
from gpunoise.denoisers import IN_TILES, Progress, silently
from gpunoise.denoisers.auto.run import EFFORTS, denoise_cube, fill_the_rest, fit_noise_model
from gpunoise.denoisers.classical.bandwise import denoise_bands
from gpunoise.denoisers.classical.epll.prior import PatchPrior
from gpunoise.denoisers.tucker.fit import fit_tucker
from gpunoise.denoisers.tucker.result import TuckerFit
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.errors import ConvergenceWarning
from gpunoise.estimate import best_levels
from gpunoise.inputs import Cube, as_cube
from gpunoise.noise.fill import without_fill
from gpunoise.noise.levels import MAX_BANDS
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.survey import Survey, survey
from gpunoise.options import BANDWISE, check_options, given_noise, picture_method

MAX_PIXELS = 1 << 30
"""The kernels name a patch with 32 bits."""


def bgmm_tucker(
    cube: Any,
    *,
    bounds: Any = "auto",
    repair_stuck: bool = True,
    ranks: Sequence[int | None] | None = None,
    components: int | None = None,
    mode_weights: Sequence[float] | None = None,
    coupling: float | None = None,
    tile: int | None = None,
    max_iterations: int = Settings.max_iterations,
    tolerance: float = Settings.tolerance,
    precision: str | None = None,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> TuckerFit:
    """Fit a Bayesian Tucker model with bounded Gaussian-mixture noise.

    Every setting that is None is chosen from the data.

    Args:
        cube: (rows, cols, bands) or (rows, cols): a NumPy or CuPy array, or a torch tensor.
        bounds: "auto" finds clipping and truncation, and None ignores both. Or (low, high),
            each side a number, one number per band, or None.
        repair_stuck: Whether dead lines and impulses that repeat one exact value get zero
            weight and are replaced by the fit.
        ranks: The most columns along rows, columns and bands; any of them may be None.
            Pruning starts from these.
        components: The number of Gaussians in the noise mixture, 1 to 6.
        mode_weights: w, the three modes' shares of the estimate, which sum to 1.
        coupling: ξ, how tightly the modes are tied, in units of the noise precision.
        tile: The side of the tiles that the row and column modes factorise. With spatial
            `ranks` and no `tile`, they factorise the whole scene.
        max_iterations: The most sweeps over all factors.
        tolerance: Stop once a sweep moves the estimate by less than this share of the noise
            variance.
        precision: "float32" or "float64" for the arithmetic. The result's type is unaffected.
        channel_axis: The axis of the bands, if it is not the last.
        missing: True where data is absent, for each element or each pixel. NaN, infinities and
            a masked array's mask always are. Such values come back as they went in.
        nodata: A value that marks absent data.
        device: "cpu" or "cuda". The result comes back to where `cube` lives.
        progress: Called as progress(stage, done, total) between steps. It may raise to stop.
    """
    checked = as_cube(cube, channel_axis, missing, nodata)
    settings = Settings(
        bounds=bounds,
        repair_stuck=repair_stuck,
        ranks=ranks,
        components=components,
        mode_weights=mode_weights,
        coupling=coupling,
        tile=tile,
        max_iterations=max_iterations,
        tolerance=tolerance,
        precision=precision,
    )
    settings.check(checked.shape)
    with _on_device(checked, device) as moved:
        fit = fit_tucker(moved, settings, progress or silently)
    if not fit.converged and tolerance > 0:
        warnings.warn(settings.unsettled, ConvergenceWarning, stacklevel=2)
    return fit


def nmog_tucker(cube: Any, **settings: Any) -> TuckerFit:
    """Fit the model of `bgmm_tucker` without bounds. It takes all its other settings."""
    if "bounds" in settings:
        raise TypeError("NMoG-Tucker has no bounds. Use BGMM-Tucker to give them.")
    return bgmm_tucker(cube, bounds=None, **settings)


def fit_noise(
    cube: Any,
    *,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> NoiseModel:
    """The noise that `denoise` would find in `cube`, to inspect, save, or give to `denoise`.

    The arguments are as for `bgmm_tucker`.
    """
    with _on_device(as_cube(cube, channel_axis, missing, nodata), device) as moved:
        return fit_noise_model(moved, progress or silently)


def _auto(
    cube: Any,
    *,
    noise: NoiseModel | None = None,
    sigma: Any = None,
    effort: str = "normal",
    fill: bool = False,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    on_noise: Callable[[NoiseModel], None] | None = None,
    **others: Any,
) -> Any:
    if others:
        raise TypeError(
            f"The method 'auto' has no setting {', '.join(others)}. Its own are noise, sigma, "
            "effort and fill. For the Tucker model's settings, pass method='bgmm-tucker'."
        )
    if effort not in EFFORTS:
        raise ValueError(f"Unknown effort {effort!r}. Choose one of: {', '.join(EFFORTS)}.")
    checked = as_cube(cube, channel_axis, missing, nodata)
    given = given_noise(noise, sigma, checked.shape[2])
    with _on_device(checked, device) as moved:
        denoised = denoise_cube(moved, given, effort, fill, progress or silently, on_noise)
        return checked.restore(denoised, masked=not fill)


def _band_by_band(
    name: str,
    cube: Any,
    *,
    prior: PatchPrior | None = None,
    noise: NoiseModel | None = None,
    sigma: Any = None,
    fill: bool = False,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Any:
    method = picture_method(name, prior)
    checked, progress = as_cube(cube, channel_axis, missing, nodata), progress or silently
    given = given_noise(noise, sigma, checked.shape[2])
    with _on_device(checked, device) as moved:
        progress("Reading", 0, 1)
        found = survey(without_fill(moved))
        levels = band_levels(found, given, progress)
        denoised = denoise_bands(found, levels, method, fill, progress)
        if fill:
            fill_the_rest(found.cube, found.active, denoised)
        return checked.restore(denoised, masked=not fill)


def band_levels(
    found: Survey, given: NoiseModel | None, progress: Progress, pictures: Cube | None = None
) -> HostArray:
    """The `given` levels, and estimates for the rest. An excerpt may have other `pictures`."""
    levels = np.zeros(found.cube.shape[2]) if given is None else given.sigma
    if levels[found.active].all():
        return levels
    progress("Measuring the noise", 0, 1)
    return np.where(levels > 0, levels, best_levels(pictures or found.cube, found.cube))


@contextlib.contextmanager
def _on_device(cube: Cube, device: str | None) -> Iterator[Cube]:
    """`cube` where it is to be worked on, if that has room for a result."""
    if cube.shape[2] > MAX_BANDS:
        raise ValueError(
            f"The cube has {cube.shape[2]} bands, and the limit is {MAX_BANDS}. Check "
            "channel_axis, or denoise it in groups of bands."
        )
    if cube.shape[0] * cube.shape[1] > MAX_PIXELS:
        raise MemoryError(f"At most {MAX_PIXELS:,} pixels are held at once. {IN_TILES}")
    with working_on(cube.values, device) as xp:
        moved_bytes = 0 if xp is cube.xp else cube.values.nbytes
        require_memory(xp, moved_bytes + cube.result_bytes, IN_TILES)
        yield cube.on(xp)


METHODS: dict[str, Callable[..., Any]] = {
    "auto": _auto,
    "bgmm-tucker": lambda cube, **settings: bgmm_tucker(cube, **settings).denoised,
    "nmog-tucker": lambda cube, **settings: nmog_tucker(cube, **settings).denoised,
    **{name: partial(_band_by_band, name) for name in BANDWISE},
}


def denoise(cube: Any, method: str = "auto", **options: Any) -> Any:
    """The method on an array that is held whole. `gpunoise.denoise` explains the options."""
    check_options(method, options)
    return METHODS[method](cube, **options)
