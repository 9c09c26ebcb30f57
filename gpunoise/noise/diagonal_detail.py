"""Noise estimators on the finest diagonal subband of a wavelet transform: EM, MAD and deviation.

After Lin, Kang and Zhang, "EM Algorithm for Estimating the Noise Deviation of the Image in the
Wavelet Domain".
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.threads import map_chunks
from gpunoise.ops.histogram_em import HistogramFit, histogram_em
from gpunoise.ops.log_histogram import log_histogram
from gpunoise.ops.quantiles import order_statistics
from gpunoise.wavelets import Wavelet, dwt2

COMPONENTS = 3
"""The paper's M. Fewer are used where BIC prefers them, as it does on pure noise."""
TOLERANCE = 1e-4
MAX_ITERATIONS = 5000
ENTROPY_BINS = 256
_LEAST_COEFFICIENTS = 32
_MAD_PER_DEVIATION = 0.6744897501960817


@dataclass(frozen=True, eq=False)
class WaveletMixture:
    """Zero-mean Gaussians fitted to a picture's diagonal detail, narrowest first."""

    weights: HostArray
    deviations: HostArray
    """In the picture's own units."""
    iterations: int
    histogram: HostArray
    """The share of the coefficients in each of 256 equal bins."""
    edges: HostArray

    @property
    def sigma(self) -> float:
        """The noise level: the smallest deviation."""
        return float(self.deviations[0])

    @property
    def probabilities(self) -> HostArray:
        """The mixture's integral over each bin of `histogram`."""
        # By symmetry, from the lower tail, where the distribution function keeps its digits.
        edges = self.edges[: ENTROPY_BINS // 2 + 1, None]
        half = np.diff(ndtr(edges / self.deviations) @ self.weights)
        return np.concatenate([half, half[::-1]])

    @property
    def relative_entropy(self) -> float:
        """ΔH in bits: how far the mixture is from the histogram."""
        seen = self.histogram > 0
        ratios = np.maximum(self.probabilities[seen], 1e-300) / self.histogram[seen]
        return float(-self.histogram[seen] @ np.log2(ratios))


def orthogonal_wavelet(wavelet: Any) -> Wavelet:
    """`wavelet`, if white noise keeps its level in the detail coefficients."""
    wavelet = wavelet if isinstance(wavelet, Wavelet) else Wavelet(wavelet)
    if not math.isclose(np.linalg.norm(wavelet.dec_hi), 1, rel_tol=2e-3):
        raise ValueError(
            f"The wavelet {wavelet.name!r} is not orthogonal, so it changes the noise level. "
            "Choose one such as 'haar', 'db2' or 'sym4'."
        )
    return wavelet


def diagonal_detail(planes: Array, wavelet: Wavelet) -> Array:
    """(planes, coefficients), NaN where the filter touches a masked pixel or the boundary."""
    xp, rim = namespace(planes), wavelet.dec_len // 2 - 1
    detail = dwt2(planes, wavelet, "zero")[1][2]
    for view, length in ((detail, planes.shape[1]), (detail.swapaxes(1, 2), planes.shape[2])):
        xp.copyto(view[:, :rim], np.nan)
        xp.copyto(view[:, length // 2 :], np.nan)
    return detail.reshape(len(planes), -1)


def _fit(histogram: HostArray, components: int | None) -> HistogramFit | None:
    occupied = histogram[0] > 0
    counts, sums = np.ascontiguousarray(histogram[:, occupied])
    if counts.sum() < _LEAST_COEFFICIENTS:
        return None
    squares, total = sums / counts, counts.sum()
    cumulative = counts.cumsum()
    typical = squares[cumulative.searchsorted(total / 2)] / _MAD_PER_DEVIATION**2
    widest = max(4 * sums.sum() / total, 2 * typical)
    best, least = None, math.inf
    for count in range(1, COMPONENTS + 1) if components is None else [components]:
        start = typical / 2 * (2 * widest / typical) ** (np.arange(count) / max(count - 1, 1))
        fit = histogram_em(counts, squares, start, TOLERANCE, MAX_ITERATIONS)
        criterion = (2 * count - 1) * math.log(total) - 2 * fit.log_likelihood
        if criterion >= least:
            break
        best, least = fit, criterion
    return best


def _fit_planes(detail: Array, components: int | None) -> list[HistogramFit | None]:
    squares = detail * detail
    histograms = list(log_histogram(squares, squares).swapaxes(0, 1))
    return map_chunks(np, lambda histogram: _fit(histogram, components), histograms)


def em_levels(detail: Array, components: int | None) -> HostArray:
    fits = _fit_planes(detail, components)
    return np.sqrt([np.nan if fit is None else fit.variances.min() for fit in fits])


def mad_levels(detail: Array) -> HostArray:
    xp, sizes = namespace(detail), namespace(detail).abs(detail)
    usable = ~xp.isnan(sizes)
    medians = order_statistics(sizes.T, usable.T, (0.5,))[0]
    return _if_enough(medians / _MAD_PER_DEVIATION, to_host(usable.sum(axis=1)))


def std_levels(detail: Array) -> HostArray:
    xp, usable = namespace(detail), ~namespace(detail).isnan(detail)
    detail = xp.where(usable, detail, 0)
    moments = [part.sum(axis=1, dtype=np.float64) for part in (usable, detail, detail * detail)]
    counts, sums, squares = to_host(xp.stack(moments))
    means, powers = sums / np.maximum(counts, 1), squares / np.maximum(counts, 1)
    return _if_enough(np.sqrt(np.maximum(powers - means**2, 0)), counts)


def _if_enough(levels: HostArray, counts: HostArray) -> HostArray:
    return np.where(counts >= _LEAST_COEFFICIENTS, levels, np.nan)


def describe_mixture(detail: Array, unit: float, components: int | None) -> WaveletMixture | None:
    """The mixture of one plane's `detail` (1, coefficients), or None if there is too little."""
    (fit,) = _fit_planes(detail, components)
    if fit is None:
        return None
    xp, order = namespace(detail), np.argsort(fit.variances)
    values = detail[~xp.isnan(detail)]
    reach = float(xp.abs(values).max())
    counts = to_host(xp.histogram(values, bins=ENTROPY_BINS, range=(-reach, reach))[0])
    edges = np.linspace(-reach, reach, ENTROPY_BINS + 1) * unit
    deviations = np.sqrt(fit.variances[order]) * unit
    return WaveletMixture(
        fit.weights[order], deviations, fit.iterations, counts / counts.sum(), edges
    )
