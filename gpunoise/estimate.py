"""The functions that users call to measure noise."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, like, working_on
from gpunoise.backend.threads import serial_blas
from gpunoise.inputs import NOTHING_PRESENT, Cube, as_cube
from gpunoise.noise import across_bands, diagonal_detail
from gpunoise.noise.diagonal_detail import WaveletMixture
from gpunoise.noise.fill import fill_pixels, without_fill
from gpunoise.noise.gated_dct import gated_dct_levels
from gpunoise.noise.levels import FEW_BANDS, MAX_BANDS
from gpunoise.noise.planes import ABSURD, MIN_SIDE, in_batches, measure_planes
from gpunoise.noise.survey import band_statistics, survey

METHODS = ("auto", "em", "mad", "std")
MAX_COMPONENTS = 32


@dataclass(frozen=True, eq=False)
class NoiseReport:
    """NumPy arrays with a value for each band. NaN stands for a band with too little data."""

    sigma: HostArray
    mean: HostArray
    peak: float
    """255 for uint8, else the one given or the range of all valid data."""
    fill_pixels: int = 0
    """How many pixels were taken for undeclared fill, and left out."""

    @property
    def psnr(self) -> HostArray:
        """Blind PSNR in dB: 20 log₁₀(peak / σ), infinite without noise."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.sigma == 0, np.inf, 20 * np.log10(self.peak / self.sigma))

    @property
    def snr(self) -> HostArray:
        """The ratio of each band's mean to its σ, infinite without noise."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.sigma == 0, np.inf, self.mean / self.sigma)


def estimate_sigma(
    image: Any,
    method: str = "auto",
    *,
    wavelet: Any = "db2",
    components: int | None = None,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
) -> Any:
    """The standard deviation of the noise, in the input's own units.

    Returns a float for a picture. For a cube it is an array of the input's kind with a value for
    each band: zero for a constant band, and NaN for one with too little data.

    Args:
        image: (rows, cols) or (rows, cols, bands): a NumPy or CuPy array, or a torch tensor.
        method: "auto" is the most accurate. "em", "mad" and "std" work on the diagonal detail
            of one wavelet level: its narrowest Gaussian, its median size and its deviation.
        wavelet: For those three: any orthogonal wavelet.
        components: For "em": the number of Gaussians. By default BIC chooses up to three.
        channel_axis, missing, nodata, device: As for `denoise`.
    """
    cube = as_cube(image, channel_axis, missing, nodata)
    with working_on(cube.values, device) as xp:
        return _per_band(cube, levels_of(without_fill(cube.on(xp)), method, wavelet, components))


def noise_report(
    image: Any,
    method: str = "auto",
    *,
    peak: float | None = None,
    wavelet: Any = "db2",
    components: int | None = None,
    channel_axis: int | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
) -> NoiseReport:
    """σ, blind PSNR and SNR of each band, and the peak. Arguments are as for `estimate_sigma`."""
    check_settings(method, components, peak)
    cube = as_cube(image, channel_axis, missing, nodata)
    with working_on(cube.values, device) as xp:
        cube = without_fill(cube.on(xp))
        sigma, left_out = levels_of(cube, method, wavelet, components), fill_pixels(cube)
        means, extremes = means_and_extremes(cube)
    peak = peak_of(extremes, cube.values.dtype) if peak is None else peak
    return NoiseReport(sigma, means, float(peak), left_out)


def means_and_extremes(cube: Cube) -> tuple[HostArray, HostArray]:
    """(bands,) and (2, bands), without stray fill such as −3.4e38."""
    found = band_statistics(cube)
    if has_absurd(found.extremes).any():
        sane = cube.xp.abs(cube.values.astype(cube.dtype, copy=False)) < ABSURD
        stray = ~sane & sane.any(axis=(0, 1))
        found = band_statistics(replace(cube, masks=(*cube.masks, stray)))
    with np.errstate(invalid="ignore"):
        return found.sums / found.counts, found.extremes


def has_absurd(extremes: HostArray) -> Any:
    """For each band."""
    return (np.isfinite(extremes) & (np.abs(extremes) >= ABSURD)).any(axis=0)


def peak_of(extremes: HostArray, dtype: np.dtype[Any]) -> float:
    """Of data of this type whose bands have these (2, bands) `extremes`."""
    lows, highs = extremes
    # A dead band at a value such as −32768 is no part of the signal's range.
    varied = highs > lows
    peak = highs[varied].max() - lows[varied].min() if varied.any() else 0
    return 255 if dtype == np.uint8 else float(peak)


def blind_psnr(image: Any, method: str = "auto", **options: Any) -> Any:
    """The PSNR in dB that the estimated noise implies, for a picture or for each band.

    Options, `peak` among them, are those of `noise_report`, which also says what peak was used.
    """
    decibels = noise_report(image, method, **options).psnr
    return _per_band(as_cube(image, options.get("channel_axis")), decibels)


def fit_wavelet_mixture(
    image: Any,
    components: int | None = None,
    *,
    wavelet: Any = "db2",
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
) -> WaveletMixture:
    """The mixture behind `estimate_sigma(image, "em")`, for one picture."""
    _check_components(components)
    cube = as_cube(image, None, missing, nodata)
    if cube.shape[2] != 1:
        raise ValueError(
            f"A mixture is fitted to one picture, not {cube.shape[2]} bands. Pick one."
        )
    _check_size(cube)
    filters = diagonal_detail.orthogonal_wavelet(wavelet)
    with working_on(cube.values, device) as xp:
        (planes,) = in_batches(without_fill(cube.on(xp)))
        for strict in (True, False) if planes.extremes[1] > planes.extremes[0] else ():
            detail = diagonal_detail.diagonal_detail(planes.screened(strict), filters)
            if mixture := diagonal_detail.describe_mixture(detail, planes.units[0], components):
                return mixture
    raise ValueError("The picture is constant or mostly missing, so there is no detail to fit.")


def _per_band(cube: Cube, values: HostArray) -> Any:
    return float(values[0]) if cube.channel_axis is None else like(values, cube.source)


def check_settings(method: str, components: int | None, peak: float | None = None) -> None:
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose one of: {', '.join(METHODS)}.")
    if peak is not None and not 0 < peak < math.inf:
        raise ValueError(f"peak must be a positive number, not {peak!r}.")
    _check_components(components)


def levels_of(
    cube: Cube, method: str, wavelet: Any, components: int | None, spectra: Cube | None = None
) -> HostArray:
    """Each band's level. An excerpt may come with another whose `spectra` are more varied."""
    check_settings(method, components)
    if method == "auto":
        if not _has_many_bands(cube):
            _check_size(cube)
        levels = best_levels(cube, spectra)
    else:
        _check_size(cube)
        filters = diagonal_detail.orthogonal_wavelet(wavelet)

        def estimator(planes: Array) -> HostArray:
            detail = diagonal_detail.diagonal_detail(planes, filters)
            if method == "em":
                return diagonal_detail.em_levels(detail, components)
            if method == "mad":
                return diagonal_detail.mad_levels(detail)
            return diagonal_detail.std_levels(detail)

        levels = measure_planes(cube, estimator)
    if np.isnan(levels).all():
        if not band_statistics(cube).counts.any():
            raise ValueError(NOTHING_PRESENT)
        raise ValueError(
            f"Too much is missing to judge the noise: it takes about {MIN_SIDE}×{MIN_SIDE} "
            "neighbouring pixels without a gap."
        )
    return levels


def _has_many_bands(cube: Cube) -> bool:
    rows, cols, bands = cube.shape
    return FEW_BANDS <= bands <= MAX_BANDS and rows * cols >= across_bands.LEAST_PIXELS


def best_levels(cube: Cube, spectra: Cube | None = None) -> HostArray:
    """From the other bands where there are enough, else from a band's own picture, else NaN."""
    if not _has_many_bands(cube):
        return measure_planes(cube, gated_dct_levels)
    with serial_blas():
        found = survey(spectra or cube, across_bands.SAMPLE_ELEMENTS)
        levels = np.where(found.is_constant, 0.0, np.nan)
        rough = levels.copy()
        if len(found.active) >= FEW_BANDS:
            levels[found.active], rough[found.active] = across_bands.levels_across_bands(found)
    left = np.flatnonzero(np.isnan(levels))
    if len(left):
        levels[left] = measure_planes(cube, gated_dct_levels, left)
    return np.where(np.isnan(levels), rough, levels)


def _check_size(cube: Cube) -> None:
    rows, cols, _ = cube.shape
    if min(rows, cols) < MIN_SIDE:
        raise ValueError(
            f"{rows}×{cols} pixels are too few to judge the noise. It takes {MIN_SIDE}×{MIN_SIDE}, "
            f"or for 'auto' {across_bands.LEAST_PIXELS} pixels of {FEW_BANDS} bands or more."
        )


def _check_components(components: Any) -> None:
    if components is not None and not (
        isinstance(components, Integral) and 1 <= int(components) <= MAX_COMPONENTS
    ):
        raise ValueError(f"components must be from 1 to {MAX_COMPONENTS}, not {components!r}.")
