"""The denoising functions that users call, and the table of methods."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpunoise.backend.arrays import as_array, to_host, working_on
from gpunoise.backend.memory import require_memory
from gpunoise.denoisers import Progress
from gpunoise.denoisers.auto.run import EFFORTS, denoise_cube, fill_the_rest, fit_noise_model
from gpunoise.denoisers.classical import bm3d
from gpunoise.denoisers.classical.bandwise import PictureMethod, denoise_bands
from gpunoise.denoisers.classical.epll import splitting
from gpunoise.denoisers.classical.epll.prior import KINDS, PatchPrior, shipped_prior
from gpunoise.denoisers.tucker.fit import fit_tucker
from gpunoise.denoisers.tucker.result import TuckerFit
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.errors import ConvergenceWarning
from gpunoise.estimate import best_levels
from gpunoise.inputs import Cube, as_cube
from gpunoise.noise.fill import without_fill
from gpunoise.noise.levels import MAX_BANDS
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.survey import survey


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
        fit = fit_tucker(moved, settings, progress or _silently)
    if not fit.converged and tolerance > 0:
        warnings.warn(
            f"The fit was still moving after {max_iterations} iterations. Raise max_iterations "
            "to let it settle.",
            ConvergenceWarning,
            stacklevel=2,
        )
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
        return fit_noise_model(moved, progress or _silently)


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
    given = _given_noise(noise, sigma, checked.shape[2])
    with _on_device(checked, device) as moved:
        denoised = denoise_cube(moved, given, effort, fill, progress or _silently)
        return checked.restore(denoised, masked=not fill)


def _band_by_band(
    method: PictureMethod,
    cube: Any,
    *,
    noise: NoiseModel | None = None,
    sigma: Any = None,
    fill: bool = False,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Any:
    checked, progress = as_cube(cube, channel_axis, missing, nodata), progress or _silently
    given = _given_noise(noise, sigma, checked.shape[2])
    with _on_device(checked, device) as moved:
        progress("Reading", 0, 1)
        found = survey(without_fill(moved))
        levels = np.zeros(checked.shape[2]) if given is None else given.sigma
        if not levels[found.active].all():
            progress("Measuring the noise", 0, 1)
            levels = np.where(levels > 0, levels, best_levels(found.cube))
        denoised = denoise_bands(found, levels, method, fill, progress)
        if fill:
            fill_the_rest(found.cube, found.active, denoised)
        return checked.restore(denoised, masked=not fill)


def _epll(kind: str, cube: Any, *, prior: PatchPrior | None = None, **options: Any) -> Any:
    prior = shipped_prior(kind) if prior is None else prior
    if not isinstance(prior, PatchPrior):
        raise TypeError(
            f"prior= takes a PatchPrior, not a {type(prior).__name__}. Get one from "
            "fit_patch_prior or PatchPrior.load."
        )
    if prior.kind != kind:
        raise ValueError(
            f"The prior is a {prior.kind.upper()}, and the method is epll-{kind}. Choose the "
            f"method epll-{prior.kind}, or fit a prior of the kind {kind!r}."
        )
    return _band_by_band(PictureMethod(partial(splitting.denoise, prior=prior)), cube, **options)


def _given_noise(noise: Any, sigma: Any, bands: int) -> NoiseModel | None:
    if noise is not None and sigma is not None:
        raise TypeError("Give either noise= or sigma=, not both.")
    if sigma is not None:
        return NoiseModel.of_sigma(to_host(as_array(sigma)), bands)
    if noise is not None and not isinstance(noise, NoiseModel):
        raise TypeError(
            f"noise= takes a NoiseModel, not a {type(noise).__name__}. Get one from fit_noise or "
            "NoiseModel.load, or give a level as sigma=."
        )
    if noise is not None and len(noise.sigma) != bands:
        raise ValueError(
            f"The noise model has {len(noise.sigma)} bands, and the data has {bands}. Fit it on a "
            "scene with the same bands, or check channel_axis."
        )
    return noise


@contextlib.contextmanager
def _on_device(cube: Cube, device: str | None) -> Iterator[Cube]:
    """`cube` where it is to be worked on, if that has room for a result."""
    if cube.shape[2] > MAX_BANDS:
        raise ValueError(
            f"The cube has {cube.shape[2]} bands, and the limit is {MAX_BANDS}. Check "
            "channel_axis, or denoise it in groups of bands."
        )
    with working_on(cube.values, device) as xp:
        moved_bytes = 0 if xp is cube.xp else cube.values.nbytes
        require_memory(xp, moved_bytes + cube.result_bytes, "Denoise the cube in parts.")
        yield cube.on(xp)


def _silently(stage: str, done: int, total: int) -> None:
    """The default for `progress`."""


METHODS: dict[str, Callable[..., Any]] = {
    "auto": _auto,
    "bgmm-tucker": lambda cube, **settings: bgmm_tucker(cube, **settings).denoised,
    "nmog-tucker": lambda cube, **settings: nmog_tucker(cube, **settings).denoised,
    "bm3d": partial(_band_by_band, PictureMethod(bm3d.denoise_grey, bm3d.denoise_colour)),
    **{f"epll-{kind}": partial(_epll, kind) for kind in KINDS},
}
BANDWISE = ("bm3d", *(f"epll-{kind}" for kind in KINDS))
"""The methods that see one band at a time."""
_WHO_TAKES = {
    "effort": ("auto",),
    **dict.fromkeys(("fill", "noise", "sigma"), ("auto", *BANDWISE)),
    "prior": BANDWISE[1:],
}
_COMMON_OPTIONS = ("channel_axis", "missing", "nodata", "device", "progress")


def check_options(method: str, options: Iterable[str]) -> None:
    """Refuse an unknown method, and the settings that belong to other methods."""
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose one of: {', '.join(METHODS)}.")
    for name in sorted(options):
        if name in _WHO_TAKES and method not in _WHO_TAKES[name]:
            takers = ", ".join(map(repr, _WHO_TAKES[name]))
            raise TypeError(f"Cannot set {name} for {method}: that is only for {takers}.")
        if method in BANDWISE and name not in (*_WHO_TAKES, *_COMMON_OPTIONS):
            own = ", ".join(each for each, takers in _WHO_TAKES.items() if method in takers)
            raise TypeError(f"The method {method!r} has no setting {name}. Its own are {own}.")


def denoise(cube: Any, method: str = "auto", **options: Any) -> Any:
    """Remove the noise from a cube or a picture, with nothing to tune.

    The result has the input's shape, units, library and device. It is float64 for float64 and
    for integers wider than 16 bits, and float32 otherwise.

    Args:
        cube: (rows, cols, bands) or (rows, cols): a NumPy or CuPy array, or a torch tensor.
        method: "auto", "bgmm-tucker", "nmog-tucker", "bm3d", "epll-gmm", "epll-lmm" or "epll-ggmm".
        options: channel_axis, missing, nodata, device and progress, as for `bgmm_tucker`, and
            the method's own settings. All but the Tucker methods take fill, sigma and noise.
        effort: For "auto": "low", "normal" or "high", which trades time for quality.
        fill: Whether missing values are inpainted, instead of coming back as they went in.
        sigma: The noise's standard deviation, if it is known: one, or one for each band.
        noise: A `NoiseModel` from `fit_noise` on another scene of the same sensor.
        prior: For EPLL: a `PatchPrior` from `fit_patch_prior`, in place of that of photographs.
    """
    check_options(method, options)
    return METHODS[method](cube, **options)
