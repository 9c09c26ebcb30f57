"""Scores of an estimate against a clean reference, for cubes or pictures on either backend.

Values that are missing in either array take no part, and neither do the reference's constant
bands. Unless `peak` is given, a band's peak is the range of its reference.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, device_of, namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.inputs import as_cube

__all__ = ["band_psnr", "ergas", "mpsnr", "mssim", "sam"]

_SSIM_TAPS, _SSIM_DEVIATION = 11, 1.5
_BLUR_BLOCK = 32


class _Pair:
    """A reference and an estimate, read together in strips of rows."""

    def __init__(self, reference: Any, estimate: Any, channel_axis: int | None) -> None:
        self.cubes = as_cube(reference, channel_axis), as_cube(estimate, channel_axis)
        first, second = self.cubes
        if first.shape != second.shape:
            raise ValueError(f"The shapes differ: {first.shape} and {second.shape}.")
        if first.xp is not second.xp:
            raise TypeError("One array is on the GPU and one on the host. Move one to the other.")
        self.xp, self.shape = first.xp, first.shape
        parts = self.over_strips(self._band_sums)
        self.counts, self.sums, self.errors = parts[:, :3].sum(axis=0)
        self.ranges = parts[:, 4].max(axis=0) - parts[:, 3].min(axis=0)
        self.scored = self.ranges > 0
        if not self.scored.any():
            raise ValueError("There is nothing to score: every band is constant or missing.")

    def over_strips(
        self, function: Callable[[Array, Array, Array], Array], overlap: int = 0
    ) -> HostArray:
        """`function(reference, estimate, present)` of each strip, with absent data as zero."""
        xp, (rows, cols, bands) = self.xp, self.shape
        step = max(1, 4 * overlap, chunk_elements(xp) // (cols * bands))

        def apply(top: int) -> Array:
            first, second = (cube.read(slice(top, top + step + overlap)) for cube in self.cubes)
            present = ~(xp.isnan(first) | xp.isnan(second))
            filled = (xp.where(present, part, 0).astype(np.float64) for part in (first, second))
            return function(*filled, present)  # type: ignore[call-arg]

        with device_of(self.cubes[0].values):
            return to_host(xp.stack(map_chunks(xp, apply, range(0, rows - overlap, step))))

    def _band_sums(self, reference: Array, estimate: Array, present: Array) -> Array:
        xp, pixels = self.xp, (0, 1)
        sums = [part.sum(axis=pixels) for part in (present, reference, (reference - estimate) ** 2)]
        low = xp.where(present, reference, np.inf).min(axis=pixels)
        return xp.stack([*sums, low, xp.where(present, reference, -np.inf).max(axis=pixels)])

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
    xp, taps = pair.xp, [min(_SSIM_TAPS, length) for length in pair.shape[:2]]
    with device_of(pair.cubes[0].values):
        down, across = (xp.asarray(_blur_matrix(count)) for count in taps)
        peaks = xp.asarray(pair.peaks(peak))

    def blur(values: Array) -> Array:
        return _blur_rows(_blur_rows(values, down).swapaxes(0, 1), across)

    def similarity(first: Array, second: Array, present: Array) -> Array:
        first, second = first / peaks, second / peaks
        mean_first, mean_second = blur(first), blur(second)
        product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
        covariance, variances = blur(first * second) - product, blur(first**2 + second**2) - squares
        index = (2 * product + 0.01**2) * (2 * covariance + 0.03**2)
        index /= (squares + 0.01**2) * (variances + 0.03**2)
        whole = blur((~present).astype(np.float64)) == 0
        return xp.stack([(index * whole).sum(axis=(0, 1)), whole.sum(axis=(0, 1))])

    totals, windows = pair.over_strips(similarity, overlap=taps[0] - 1).sum(axis=0)
    scored = pair.scored & (windows > 0)
    if not scored.any():
        raise ValueError("MSSIM needs a window without missing values. Score a fuller area.")
    return float(np.mean(totals[scored] / windows[scored]))


def _blur_matrix(taps: int) -> HostArray:
    """A block of the banded matrix that applies the window. BLAS beats a loop over the taps."""
    window = np.exp(-0.5 * ((np.arange(taps) - (taps - 1) / 2) / _SSIM_DEVIATION) ** 2)
    window /= window.sum()
    return np.stack([np.pad(window, (row, _BLUR_BLOCK - 1 - row)) for row in range(_BLUR_BLOCK)])


def _blur_rows(values: Array, matrix: Array) -> Array:
    lost, flat = matrix.shape[1] - _BLUR_BLOCK, values.reshape(len(values), -1)
    pieces = [
        flat[top : top + _BLUR_BLOCK + lost] for top in range(0, len(flat) - lost, _BLUR_BLOCK)
    ]
    blurred = [matrix[: len(piece) - lost, : len(piece)] @ piece for piece in pieces]
    return namespace(values).concatenate(blurred).reshape(-1, *values.shape[1:])


def sam(reference: Any, estimate: Any, *, channel_axis: int | None = None) -> float:
    """The mean angle between each pixel's two spectra, in degrees. Zero spectra are left out."""
    pair = _Pair(reference, estimate, channel_axis)
    xp = pair.xp
    with device_of(pair.cubes[0].values):
        scored = xp.asarray(pair.scored)

    def length(spectra: Array) -> Array:
        return xp.sqrt((spectra * spectra).sum(axis=2, keepdims=True))

    def angles(first: Array, second: Array, present: Array) -> Array:
        first, second = first * scored, second * scored
        first, second = first * length(second), second * length(first)
        # The arccosine of a dot product loses small angles to rounding.
        angle = 2 * xp.arctan2(length(first - second), length(first + second))
        return xp.stack([angle.sum(), (length(first) > 0).sum()])

    total, count = pair.over_strips(angles).sum(axis=0)
    if not count:
        raise ValueError("SAM needs a pixel whose spectrum is not zero in either array.")
    return math.degrees(total / count)


def ergas(reference: Any, estimate: Any, *, channel_axis: int | None = None) -> float:
    """100 × the root mean over bands of squared error / squared mean, where that is not zero."""
    pair = _Pair(reference, estimate, channel_axis)
    scored = pair.scored & (pair.sums != 0)
    if not scored.any():
        raise ValueError("ERGAS divides by each band's mean, and all of them are zero.")
    return 100 * math.sqrt(np.mean((pair.errors * pair.counts)[scored] / pair.sums[scored] ** 2))
