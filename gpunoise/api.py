"""The denoising functions that users call, and the table of methods."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from gpunoise.backend.arrays import working_on
from gpunoise.backend.memory import require_memory
from gpunoise.denoisers.tucker.fit import Progress, fit_tucker
from gpunoise.denoisers.tucker.result import TuckerFit
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.errors import ConvergenceWarning
from gpunoise.inputs import as_cube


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
    with working_on(checked.values, device) as xp:
        moved_bytes = 0 if xp is checked.xp else checked.values.nbytes
        require_memory(xp, moved_bytes + checked.result_bytes, "Denoise the cube in parts.")
        fit = fit_tucker(checked.on(xp), settings, progress or (lambda stage, done, total: None))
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


METHODS: dict[str, Callable[..., TuckerFit]] = {
    "auto": bgmm_tucker,
    "bgmm-tucker": bgmm_tucker,
    "nmog-tucker": nmog_tucker,
}


def denoise(cube: Any, method: str = "auto", **options: Any) -> Any:
    """Remove the noise from a cube or a picture, with nothing to tune.

    The result has the input's shape, units, library and device. It is float64 for float64 and
    for integers wider than 16 bits, and float32 otherwise.

    Args:
        cube: (rows, cols, bands) or (rows, cols): a NumPy or CuPy array, or a torch tensor.
        method: "bgmm-tucker", "nmog-tucker", or "auto" for the best that this version has.
        options: channel_axis, missing, nodata, device and progress, as for `bgmm_tucker`. A
            method that is named also takes its own settings.
    """
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[method](cube, **options).denoised
