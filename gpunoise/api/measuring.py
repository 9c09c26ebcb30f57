"""The functions that users call to measure noise."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.api.denoising import fit
from gpunoise.backend.arrays import HostArray, device_of
from gpunoise.engine.budget import Footprint
from gpunoise.engine.executor import Executor
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey, band_statistics, survey_scene
from gpunoise.noise.diagonal_detail import WaveletMixture
from gpunoise.noise.estimators import MEASURING, Estimator
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.planes import ABSURD
from gpunoise.ops.band_statistics import BandStatistics
from gpunoise.progress import Progress

WHOLE_ELEMENTS = 1 << 25
"""A file with more values is read by windows, however much memory is free."""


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
    channel_axis: int | str | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
) -> Any:
    """The standard deviation of the noise, in the input's own units.

    Returns a float for a picture. For a cube it is an array of the input's kind with a value for
    each band: zero for a constant band, and NaN for one with too little data.

    Args:
        image: (rows, cols) or (rows, cols, bands): anything that `denoise` takes.
        method: "auto" is the most accurate. "em", "mad" and "std" work on the diagonal detail
            of one wavelet level: its narrowest Gaussian, its median size and its deviation.
        wavelet: For those three: any orthogonal wavelet.
        components: For "em": the number of Gaussians. By default BIC chooses up to three.
        channel_axis, missing, nodata, device: As for `denoise`.
    """
    source = Source.of(image, channel_axis, missing, nodata)
    return _per_band(source, _measure(source, Estimator(method, wavelet, components), device).sigma)


def noise_report(
    image: Any,
    method: str = "auto",
    *,
    peak: float | None = None,
    wavelet: Any = "db2",
    components: int | None = None,
    channel_axis: int | str | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
) -> NoiseReport:
    """σ, blind PSNR and SNR of each band, and the peak. Arguments are as for `estimate_sigma`."""
    if peak is not None and not 0 < peak < math.inf:
        raise ValueError(f"peak must be a positive number, not {peak!r}.")
    source = Source.of(image, channel_axis, missing, nodata)
    sigma, survey = _measure(source, Estimator(method, wavelet, components), device)
    statistics = _without_stray_fill(survey)
    if peak is None:
        # A dead band at a value such as −32768 is no part of the signal's range.
        ends = statistics.extremes[:, statistics.highs > statistics.lows]
        peak = 255 if source.dtype == np.uint8 else np.ptp(ends) if ends.size else 0
    means = replace(survey, statistics=statistics).means
    return NoiseReport(sigma, means, float(peak), survey.fill_pixels)


def blind_psnr(image: Any, method: str = "auto", **options: Any) -> Any:
    """The PSNR in dB that the estimated noise implies, for a picture or for each band.

    Options, `peak` among them, are those of `noise_report`, which also says what peak was used.
    """
    decibels = noise_report(image, method, **options).psnr
    return _per_band(Source.of(image, options.get("channel_axis")), decibels)


def fit_noise(
    cube: Any,
    *,
    channel_axis: int | str | None = None,
    missing: Any = None,
    nodata: float | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> NoiseModel:
    """The noise that `denoise` would find in `cube`, to inspect, save, or give to `denoise`.

    The arguments are as for `denoise`.
    """
    reading: dict[str, Any] = {"channel_axis": channel_axis, "missing": missing, "nodata": nodata}
    return fit(cube, device=device, progress=progress, **reading).noise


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
    estimator, source = (
        Estimator("em", wavelet, components),
        Source.of(image, None, missing, nodata),
    )
    if source.shape[2] != 1:
        raise ValueError(
            f"A mixture is fitted to one picture, not {source.shape[2]} bands. Pick one."
        )
    with _surveyed(source, estimator, device) as (survey, executor):
        return executor.call(MEASURING, estimator.mixture, survey.excerpts[-1])


class _Levels(NamedTuple):
    sigma: HostArray
    survey: Survey


def _measure(source: Source, estimator: Estimator, device: str | None) -> _Levels:
    with _surveyed(source, estimator, device) as (survey, executor):
        return _Levels(estimator.levels(survey, executor), survey)


@contextlib.contextmanager
def _surveyed(
    source: Source, estimator: Estimator, device: str | None
) -> Iterator[tuple[Survey, Executor]]:
    estimator.check(source.shape)
    is_large = source.is_lazy and math.prod(source.shape) > WHOLE_ELEMENTS
    with Placement(device).executor(source, Footprint(), streamed=is_large) as executor:
        yield survey_scene(executor, estimator.excerpts(executor)), executor


def _without_stray_fill(survey: Survey) -> BandStatistics:
    """The scene's statistics, but for bands with values such as −3.4e38 those of an excerpt."""
    whole, cube = survey.statistics, survey.excerpts[-1].cube
    spoilt = (np.isfinite(whole.extremes) & (np.abs(whole.extremes) >= ABSURD)).any(axis=0)
    if not spoilt.any():
        return whole
    with device_of(cube.values):
        sane = cube.xp.abs(cube.values.astype(cube.dtype, copy=False)) < ABSURD
        stray = ~sane & sane.any(axis=(0, 1))
        sampled = band_statistics(replace(cube, masks=(*cube.masks, stray)))
    return BandStatistics(*np.where(spoilt, sampled, whole))


def _per_band(source: Source, values: HostArray) -> Any:
    return float(values[0]) if source.layout.channel_axis is None else source.like_input(values)
