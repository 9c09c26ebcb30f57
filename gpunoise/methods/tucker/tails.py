"""What the tails of a fit's residuals say: whether there are outliers, or only skewed noise."""

from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.methods.tucker.search import Search, Trial
from gpunoise.noise.counts import counts_law, lattice_step

_CHANCE = 4
"""Standard errors that are taken off a skewness or a kurtosis."""
_MOST_LEVERAGE = 0.95


class _Tails(NamedTuple):
    """Means over the bands of what chance cannot explain. Both are 0 for a Gaussian."""

    skewness: float
    excess_kurtosis: float


_NEARLY_GAUSSIAN = _Tails(0.25, 2.0)
"""Dense impulses give more of the first, and sparse ones more of the second."""


def has_heavy_tails(search: Search, trial: Trial) -> bool:
    """Whether some bands' residuals have clearly more kurtosis than Gaussian noise."""
    return _tails(trial.data - trial.fit, search.observed).excess_kurtosis > 0.02


def is_counts_or_speckle(search: Search, gaussian: Trial) -> bool:
    """Whether the long upper tail under a `gaussian` fit is light from the scene, not impulses."""
    if _is_few_counts(search, gaussian):
        return True
    xp, units = search.xp, gaussian.model.units
    dark = search.per_band((search.measured.extremes[0] - units.offset) / units.scale)
    # In standard units, an element's posterior variance is its leverage on its own fit.
    leverage = xp.minimum(gaussian.variance, _MOST_LEVERAGE)
    from_others = (gaussian.fit - leverage * gaussian.data) / (1 - leverage)
    # After Wilson and Hilferty, the cube root of speckle over its mean is nearly Gaussian. In the
    # dark half of a band, the fit's own error would swamp that ratio.
    bright = search.observed & (from_others > xp.maximum(dark, 0))
    ratios = xp.maximum(gaussian.data - dark, 0) / xp.where(bright, from_others - dark, 1)
    return bool(np.less(_tails(ratios ** (1 / 3), bright), _NEARLY_GAUSSIAN).all())


def _is_few_counts(search: Search, gaussian: Trial) -> bool:
    darkest, means = search.measured.extremes[0], gaussian.model.units.offset
    steps = lattice_step(search.sample)
    # A fit to few bands takes up part of the noise, and steps between pixels add the scene's edges.
    variances = [gaussian.deviations**2]
    for beside in search.measured.sample().neighbours()[:1]:
        squares = (search.sample - beside.read()).astype(np.float64) ** 2
        variances.append(search.band_means(search.xp.where(squares >= 0, squares, 0)) / 2)
    return any(counts_law(steps, darkest, means, each) is not None for each in variances)


def _tails(values: Array, chosen: Array) -> _Tails:
    """Of the `chosen` ones of the (pixels, bands) `values`."""
    xp = namespace(values)
    counts, values = xp.maximum(chosen.sum(axis=0), 1), xp.where(chosen, values, 0)
    values = chosen * (values - (values.sum(axis=0) / counts).astype(values.dtype))
    squares = values * values
    sums = [part.sum(axis=0) for part in (squares, squares * values, squares * squares)]
    counts, *sums = to_host(xp.stack([counts, *sums])).astype(np.float64)
    second, third, fourth = np.array(sums) / counts
    second = np.maximum(second, 1e-15)

    def beyond_chance(statistic: HostArray, variance: float) -> float:
        return float(np.maximum(statistic - _CHANCE * np.sqrt(variance / counts), 0).mean())

    return _Tails(beyond_chance(third / second**1.5, 6), beyond_chance(fourth / second**2 - 3, 24))
