"""Scores of an estimate against a clean reference, for cubes or pictures on either backend.

Values that are missing in either array take no part, and neither do the reference's constant
bands. Unless `peak` is given, a band's peak is the range of its reference.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, device_of, move
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.source import Source
from gpunoise.inputs import Cube
from gpunoise.ops.band_statistics import BandStatistics, partial_statistics
from gpunoise.ops.similarity import spectral_angles, structural_similarity

__all__ = ["band_psnr", "ergas", "mpsnr", "mssim", "sam"]

_SSIM_TAPS, _SSIM_DEVIATION = 11, 1.5


class _Pair:
    """A reference and an estimate, read together in strips of rows."""

    def __init__(self, reference: Any, estimate: Any, channel_axis: int | None) -> None:
        self.cubes = [Source.of(each, channel_axis).read().cube for each in (reference, estimate)]
        first, second = self.cubes
        if first.shape != second.shape:
            raise ValueError(f"The shapes differ: {first.shape} and {second.shape}.")
        if first.xp is not second.xp:
            raise TypeError("One array is on the GPU and one on the host. Move one to the other.")
        self.xp, self.shape = first.xp, first.shape
        self.counts, self.sums, self.errors, lows, highs = self.statistics(partial_statistics)
        self.ranges = highs - lows
        self.scored = self.ranges > 0
        if not self.scored.any():
            raise ValueError("There is nothing to score: every band is constant or missing.")

    def send(self, values: HostArray) -> Array:
        with device_of(self.cubes[0].values):
            return self.xp.asarray(values, np.float64)

    def statistics(
        self, function: Callable[[Array, Array], Array], overlap: int = 0
    ) -> BandStatistics:
        """The whole of the partial statistics that `function(reference, estimate)` gives."""
        xp, (rows, cols, bands) = self.xp, self.shape
        step = max(1, 2 * overlap, 4 * chunk_elements(xp) // (cols * bands))
        dtype = np.promote_types(*(cube.dtype for cube in self.cubes))

        def strip_of(cube: Cube, top: int) -> Array:
            with device_of(cube.values):
                strip = cube.floats(slice(top, top + step + overlap))
            return move(strip, self.cubes[0].values)  # the estimate may be on another GPU

        def apply(top: int) -> Array:
            first, second = (strip_of(cube, top) for cube in self.cubes)
            return function(first.astype(dtype, copy=False), second.astype(dtype, copy=False))

        with device_of(self.cubes[0].values):
            return BandStatistics.of(map_chunks(xp, apply, range(0, rows - overlap, step)))

    def peaks(self, peak: float | None) -> HostArray:
        if peak is None:
            return np.where(self.scored, self.ranges, 1.0)
        if not 0 < peak < math.inf:
            raise ValueError(f"peak must be a positive number, not {peak!r}.")
        return np.full(len(self.ranges), float(peak))


def band_psnr(
    reference: Any, estimate: Any, *, peak: float | None = None, channel_axis: int | None = None
) -> HostArray:
    """Each band's peak signal-to-noise ratio in dB, and NaN for bands that take no part."""
    pair = _Pair(reference, estimate, channel_axis)
    with np.errstate(divide="ignore", invalid="ignore"):
        decibels = 10 * np.log10(pair.peaks(peak) ** 2 * pair.counts / pair.errors)
    return np.where(pair.scored, decibels, np.nan)


def mpsnr(
    reference: Any, estimate: Any, *, peak: float | None = None, channel_axis: int | None = None
) -> float:
    """The mean over bands of the peak signal-to-noise ratio, in dB."""
    return float(np.nanmean(band_psnr(reference, estimate, peak=peak, channel_axis=channel_axis)))


def mssim(
    reference: Any, estimate: Any, *, peak: float | None = None, channel_axis: int | None = None
) -> float:
    """The mean over bands of the structural similarity, in 11 × 11 Gaussian windows of σ 1.5.

    Windows that touch a missing value are left out. A smaller picture shortens the window.
    """
    pair = _Pair(reference, estimate, channel_axis)
    taps = [min(_SSIM_TAPS, length) for length in pair.shape[:2]]
    windows, peaks = pair.send(np.stack([*map(_window, taps)])), pair.send(pair.peaks(peak))

    def of_windows(first: Array, second: Array) -> Array:
        return partial_statistics(structural_similarity(first, second, windows, peaks))

    found = pair.statistics(of_windows, overlap=taps[0] - 1)
    scored = pair.scored & (found.counts > 0)
    if not scored.any():
        raise ValueError("MSSIM needs a window without missing values. Score a fuller area.")
    return float(np.mean(found.sums[scored] / found.counts[scored]))


def _window(taps: int) -> HostArray:
    window = np.exp(-0.5 * ((np.arange(_SSIM_TAPS) - (taps - 1) / 2) / _SSIM_DEVIATION) ** 2)
    window[taps:] = 0
    return window / window.sum()


def sam(reference: Any, estimate: Any, *, channel_axis: int | None = None) -> float:
    """The mean angle between each pixel's two spectra, in degrees. Zero spectra are left out."""
    pair = _Pair(reference, estimate, channel_axis)
    scored = pair.send(pair.scored)
    found = pair.statistics(
        lambda first, second: partial_statistics(spectral_angles(first, second, scored)[:, None])
    )
    if not found.counts[0]:
        raise ValueError("SAM needs a pixel whose spectrum is not zero in either array.")
    return math.degrees(found.sums[0] / found.counts[0])


def ergas(reference: Any, estimate: Any, *, channel_axis: int | None = None) -> float:
    """100 × the root mean over bands of squared error / squared mean, where that is not zero."""
    pair = _Pair(reference, estimate, channel_axis)
    scored = pair.scored & (pair.sums != 0)
    if not scored.any():
        raise ValueError("ERGAS divides by each band's mean, and all of them are zero.")
    return 100 * math.sqrt(np.mean((pair.errors * pair.counts)[scored] / pair.sums[scored] ** 2))
