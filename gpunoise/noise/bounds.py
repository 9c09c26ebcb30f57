"""The limits of each band's values, given by the caller or found in the data.

A clipped side moves values that would pass it onto it, as a sensor does. On a truncated side
they never occur, and nothing piles up.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.inputs import as_stored
from gpunoise.noise.samples import counts_around
from gpunoise.ops.quantiles import order_statistics

_OPEN = np.array([[-np.inf], [np.inf]])
INWARD = np.array([[1.0], [-1.0]])
_MOST = 0.75
_EDGE_VALUES = 16
"""How many of a band's most extreme values judge whether its histogram ends in a wall."""


@dataclass(frozen=True)
class Bounds:
    """Lower and upper limits as (2, bands), infinite where a side is not of that kind."""

    clipped_at: HostArray
    truncated_at: HostArray

    @classmethod
    def open(cls, bands: int) -> "Bounds":
        """No limit on either side."""
        return cls(np.tile(_OPEN, bands), np.tile(_OPEN, bands))

    @property
    def limits(self) -> HostArray:
        """(2, bands): the limits, of whichever kind."""
        return np.where(np.isfinite(self.clipped_at), self.clipped_at, self.truncated_at)

    @property
    def any(self) -> bool:
        """Whether any band has a limit."""
        return bool(np.isfinite(self.limits).any())

    def without_clipping(self, opened: HostArray) -> "Bounds":
        """With the (2, bands) sides that are `opened` no longer clipped."""
        return Bounds(_at(self.clipped_at, ~opened), self.truncated_at)

    def kept_by(self, measured: Measurements) -> "Bounds":
        """These bounds on another scene, without those that its values pass."""
        extremes, stored = measured.extremes, measured.cube.values.dtype
        clipped, truncated = (
            as_stored(side, stored) for side in (self.clipped_at, self.truncated_at)
        )
        # Another draw of truncated noise may reach a little further than the first did.
        near = INWARD * (extremes - truncated) > -0.01 * np.ptp(extremes, axis=0)
        truncated = INWARD * np.minimum(INWARD * truncated, INWARD * extremes)
        return Bounds(_at(clipped, INWARD * (extremes - clipped) >= 0), _at(truncated, near))


def _at(limits: HostArray, chosen: HostArray) -> HostArray:
    return np.where(chosen, limits, _OPEN)


def _counts_at_edge(sample: Array, edges: HostArray) -> tuple[HostArray, HostArray]:
    """How often each of `edges` (2, bands) occurs, and how often the next value inside it."""
    low, high = namespace(sample).asarray(edges.astype(sample.dtype))
    (_, at_low, above), (below, at_high, _) = (
        counts_around(sample, low),
        counts_around(sample, high),
    )
    return np.stack([at_low, at_high]), np.stack([above, below])


def have_piles(extremes: HostArray, sample: Array) -> HostArray:
    """Whether each band of the `sample` repeats its `extremes` often enough to be clipped."""
    low, high = namespace(sample).asarray(extremes.astype(sample.dtype))
    return to_host(((sample == low) | (sample == high)).sum(axis=0)) >= 5


def find_clipping(
    extremes: HostArray, sample: Array, fits: list[Array], deviations: HostArray, regions: HostArray
) -> Bounds:
    """Clip each side whose extreme value repeats far more often than its neighbour.

    Dead lines and impulses repeat too, but on their own and wherever they like. A clipped value
    has others just inside it, or fills `regions`, or lies where one of the `fits` leans its way,
    such as the next pixel or band.
    """
    if not have_piles(extremes, sample).any():
        return Bounds.open(extremes.shape[1])
    pile, neighbour = _counts_at_edge(sample, extremes)
    piled = (pile >= 3 * neighbour + 2) & (neighbour > 0)
    piled &= ~_falls_like_counts(sample, extremes, neighbour)
    if piled.any():
        count_within = partial(_count_inside, sample, extremes)
        # With coarse counts, the nearest value that can occur may lie further in.
        close = np.maximum(count_within(deviations / 4), neighbour * (count_within(deviations) > 0))
        approached = close >= pile / 20
        attached = count_within(10 * deviations) > 0
        leaning = np.any([_leans_outward(extremes, sample, fit, pile) for fit in fits], axis=0)
        shown = piled & (approached | regions | (attached & leaning))
        # One sensor treats its bands alike, so a band need not show alone what most others have.
        alike = (extremes[:, :, None] == extremes[:, None]) & piled[:, None]
        piled &= shown | ((alike & shown[:, None]).sum(axis=2) > _MOST * alike.sum(axis=2))
    return Bounds(_at(extremes, piled), _at(extremes, np.zeros_like(piled)))


def _count_inside(sample: Array, extremes: HostArray, distance: HostArray) -> HostArray:
    """(2, bands): how many values lie within this `distance` of each edge, and not on it."""
    xp = namespace(sample)
    edges = np.stack([extremes.astype(sample.dtype), extremes + INWARD * distance])
    (low, high), (above, below) = xp.asarray(edges)
    sides = (sample > low) & (sample < above), (sample < high) & (sample > below)
    return to_host(xp.stack(sides).sum(axis=1))


def _falls_like_counts(sample: Array, extremes: HostArray, neighbour: HostArray) -> HostArray:
    """Whether the values inside each edge thin out from one step to the next.

    The noise is then finer than a step, and what lies on the edge has not been moved there.
    """
    xp = namespace(sample)
    low, high = xp.asarray(extremes.astype(sample.dtype))
    inner = [
        xp.where(sample > low, sample, np.inf).min(axis=0),
        xp.where(sample < high, sample, -np.inf).max(axis=0),
    ]
    second = np.stack([counts_around(sample, inner[0])[2], counts_around(sample, inner[1])[0]])
    return neighbour > 1.5 * second + 3 * np.sqrt(second + 1)


def _leans_outward(edges: HostArray, sample: Array, fit: Array, pile: HostArray) -> HostArray:
    """Whether `fit` is nearer to each edge where the sample is on it, by more than chance."""
    xp, observed = namespace(sample), ~namespace(sample).isnan(sample + fit)

    def mean_over(values: Array, chosen: Array) -> Array:
        return xp.where(chosen, values, 0).sum(axis=0) / xp.maximum(chosen.sum(axis=0), 1)

    signal = fit.astype(np.float64)
    signal -= mean_over(signal, observed)
    spread = np.sqrt(to_host(mean_over(signal * signal, observed)))
    leans = [
        mean_over(signal, (sample == edge) & observed)
        for edge in xp.asarray(edges.astype(sample.dtype))
    ]
    least = spread * np.maximum(0.3, 3 / np.sqrt(np.maximum(pile, 1)))
    return -INWARD * to_host(xp.stack(leans)) > least


def are_salt_and_pepper(
    extremes: HostArray, sample: Array, witness: Array, scattered: HostArray | bool, near: HostArray
) -> HostArray:
    """(2, bands): True for the `extremes` on which dense impulses, and not clipped values, pile up.

    Clipping strikes dark or bright pixels. A `witness` that follows the `sample`, such as the next
    band or pixel, shows whether it does. Clipped noise also leaves many values `near` the bound.
    Thinner impulses are later told apart one by one.
    """
    xp = namespace(sample)
    low, high = xp.asarray(extremes.astype(sample.dtype))
    pile = to_host(xp.stack([sample == low, sample == high]).sum(axis=1))
    if not (dense := pile > 0.1 * len(sample)).any():
        return dense
    pairs = xp.stack([sample, witness]).astype(np.float64)
    absent = xp.isnan(pairs)
    ends = xp.where(absent, np.inf, pairs).min(axis=1), xp.where(absent, -np.inf, pairs).max(axis=1)
    inside = (pairs > ends[0][:, None]) & (pairs < ends[1][:, None])
    pairs = xp.where(inside, pairs, 0)
    centres = pairs.sum(axis=1) / xp.maximum(inside.sum(axis=1), 1)
    pairs -= centres[:, None]
    both = pairs * inside.all(axis=0)
    products, *squares = to_host(xp.stack([both[0] * both[1], *both**2]).sum(axis=1))
    fit = xp.where(absent[1], 0, witness - centres[1])
    follows = products > 0.6 * np.sqrt(squares[0] * squares[1])
    blind = scattered | ~_leans_outward(extremes, sample, fit, pile)
    # Flat ground on a bound has nothing to lean by, but all its other values lie close.
    middle = order_statistics(sample, inside[0], (0.5,))
    apart = np.abs(middle - extremes) > 0.1 * np.ptp(extremes, axis=0)
    return dense & follows & blind & apart & (_count_inside(sample, extremes, near) < pile / 10)


def given_bounds(bounds: Any, measured: Measurements, sample: Array) -> Bounds:
    """The caller's (low, high): clipped on a side where values pile on it, else truncated."""
    limits = as_stored(
        _parse(bounds, measured.cube.shape[2])[:, measured.active], measured.cube.values.dtype
    )
    outside = np.argwhere(INWARD * (measured.extremes - limits) < 0)
    if len(outside):
        side, band = outside[0]
        raise ValueError(
            f"The data lies outside the given bounds: band {measured.active[band]} holds "
            f"{measured.extremes[side, band]:g}, {('below', 'above')[side]} "
            f"{limits[side, band]:g}. Widen the bounds, mark such values with nodata=, or leave "
            "bounds out."
        )
    pile, neighbour = _counts_at_edge(sample, limits)
    # One sensor treats all its bands alike, even those that seldom reach the limit.
    piled = (pile > neighbour + 1 + 3 * np.sqrt(neighbour)).any(axis=1, keepdims=True)
    return Bounds(_at(limits, piled), _at(limits, ~piled))


def _parse(bounds: Any, bands: int) -> HostArray:
    try:
        low, high = bounds
        sides = [-np.inf if low is None else low, np.inf if high is None else high]
        limits = np.stack([np.broadcast_to(to_host(side).astype(float), bands) for side in sides])
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds is {bounds!r}. Give 'auto', None or (low, high), where each side is a "
            f"number, None, or one number for each of the {bands} bands."
        ) from None
    if not (limits[0] < limits[1]).all():
        raise ValueError(f"bounds is {bounds!r}, but the lower bound must be below the upper one.")
    return limits


def find_truncation(
    known: Bounds, extremes: HostArray, sample: Array, fit: Array, deviations: HostArray
) -> Bounds:
    """Add to `known` the sides where the noise is cut off, judged by an unbounded `fit`.

    Gaussian noise blurs every histogram by its deviation, so a sharper end is suspect. Speckle
    and uniform noise end sharply too. Only truncation also has many fits near the edge, with
    residuals like a half-normal's: about 0.75 of the band's deviation, and a skew of about 0.8.
    """
    xp, truncated = namespace(sample), np.zeros(extremes.shape, bool)
    share = min(0.05, _EDGE_VALUES / len(sample))
    inner = order_statistics(sample, ~xp.isnan(sample), (share, 1 - share))
    gap = INWARD * (inner - extremes) / deviations
    sharp = (gap > 0) & (gap < 0.2) & ~np.isfinite(known.limits)
    for side in np.flatnonzero(sharp.mean(axis=1) >= 0.25):
        edge, scale = xp.asarray(extremes[side]), xp.asarray(INWARD[side] / deviations)
        near = xp.asarray(sharp[side]) & ((fit - edge) * scale < 1.4) & ~xp.isnan(sample)
        residual = xp.where(near, (sample - fit) * scale, 0)
        square = residual * residual
        count, second, third = to_host(
            xp.stack([near.sum(), square.sum(), (square * residual).sum()])
        )
        if count >= max(500, 0.06 * len(sample) * sharp[side].sum()) and second > 0:
            strength, skew = np.sqrt(second / count), third / count / (second / count) ** 1.5
            truncated[side] = sharp[side] & (0.55 < strength < 0.85 and 0.4 < skew < 1.4)
    return Bounds(known.clipped_at, np.where(truncated, extremes, known.truncated_at))
