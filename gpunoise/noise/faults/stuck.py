"""Values at which a detector sticks, as in dead lines and saturated impulses.

They say nothing of the signal, and they break a mixture: a component can shrink onto the
repeated value without limit and drag the band's fit with it. So they get zero weight.
"""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.noise.samples import counts_around
from gpunoise.ops.quantiles import sorted_bands

_AT_RANDOM, _IN_REGIONS = 0.08, 0.4
_AS_FAR = 0.55
_COMMON, _LEANING = 0.1, 0.65
"""A share of a band, and the next band's mean there, in its own deviations."""
_MOST_STUCK = 0.6
"""A value that fills more of a band is its background."""
_LEAST_DISTINCT = 32
"""Coarser bands repeat their values anyway."""


def find_stuck_values(sample: Array, clipped_at: HostArray) -> HostArray:
    """(2, bands): each band's lowest and highest stuck value, or NaN.

    Such a value fills 1% of the (pixels, bands) `sample` or more, occurs far more often than
    the values beside it, and is not where the band is clipped.
    """
    xp, run = namespace(sample), max(8, len(sample) // 100)
    if len(sample) <= 4 * run:
        return np.full(clipped_at.shape, np.nan)
    ordered = sorted_bands(sample, ~xp.isnan(sample))
    repeats = (ordered[:, run:] == ordered[:, :-run]) & xp.isfinite(ordered[:, run:])
    varied = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) >= _LEAST_DISTINCT
    if not bool((repeats.any(axis=1) & varied).any()):
        return np.full(clipped_at.shape, np.nan)

    found = []
    for value in (
        xp.where(repeats, ordered[:, run:], np.inf).min(axis=1),
        xp.where(repeats, ordered[:, run:], -np.inf).max(axis=1),
    ):
        below, pile, above = counts_around(sample, value)
        piled = pile >= 8 * np.maximum(np.maximum(below, above), 1)
        piled &= pile < _MOST_STUCK * len(sample)
        found.append(np.where(piled, to_host(xp.where(varied, value, np.nan)), np.nan))
    values = np.stack(found).astype(np.float64)
    return np.where((values == clipped_at[0]) | (values == clipped_at[1]), np.nan, values)


def stuck_elements(values: Array, stuck: Array) -> Array:
    """True where `values` are stuck.

    A pixel that holds them in most of its bands is fill or a real, flat object, and is not.
    """
    matches = (values == stuck[0]) | (values == stuck[1])
    matches &= 2 * matches.sum(axis=-1, keepdims=True) <= values.shape[-1]
    return matches


def drop_stuck(values: Array, stuck: Array) -> None:
    """Set stuck values to NaN, in place."""
    namespace(values).copyto(values, np.nan, where=stuck_elements(values, stuck))


def _clumping(values: HostArray, sample: Array, neighbours: list[Array]) -> HostArray:
    """(neighbours, 2, bands): how far each of `values` is more common beside itself than elsewhere.

    It is 0 for one that falls at random, and 1 for one that fills regions. Chance is taken off.
    """
    xp, found = namespace(sample), []
    if not neighbours:
        return np.zeros((1, *values.shape))
    for value in xp.asarray(values.astype(sample.dtype)):
        hit = sample == value
        counts = [
            [
                (part & ~xp.isnan(other)).sum(axis=0)
                for part in (hit & (other == value), hit, ~xp.isnan(sample))
            ]
            for other in neighbours
        ]
        pairs, hits, known = to_host(xp.stack([xp.stack(each) for each in counts])).swapaxes(0, 1)
        share = hits / np.maximum(known, 1)
        excess = pairs - hits * share - 2 * np.sqrt(hits * share * (1 - share) + 1)
        found.append(excess / np.maximum(hits * (1 - share), 1))
    return np.stack(found, axis=1)


def are_scattered(values: HostArray, sample: Array, neighbours: list[Array]) -> HostArray:
    """Which of the (2, bands) `values` strike lone pixels."""
    return (_clumping(values, sample, neighbours).max(axis=0) < _AT_RANDOM) & np.isfinite(values)


def strike_blindly(
    values: HostArray,
    sample: Array,
    neighbours: list[Array],
    related: bool,
    most_clumping: float = _AT_RANDOM,
) -> HostArray:
    """Which of the (2, bands) `values` strike lone pixels, whatever the scene there is.

    If the bands are `related`, they may strike thin lines too, and the next band is a witness.
    """
    at = np.flatnonzero(np.isfinite(values).any(axis=0))
    own, *beside = of_bands(at, sample, *neighbours)
    clumps = _clumping(some := values[:, at], own, beside)
    found = (clumps.min(axis=0) if related else clumps.max(axis=0)) < most_clumping
    found &= _ignore_the_scene(some, own, beside)
    if related:
        found &= ~_follow_witness(some, own, next_bands(sample, at))
    blind = np.zeros(values.shape, bool)
    blind[:, at] = found
    return blind & np.isfinite(values)


def of_bands(bands: HostArray, *samples: Array) -> list[Array]:
    """These `bands` of each of the (pixels, bands) `samples`."""
    at = namespace(samples[0]).asarray(bands)
    return [sample.take(at, axis=1) for sample in samples]


def _ignore_the_scene(values: HostArray, sample: Array, neighbours: list[Array]) -> HostArray:
    """Which of the (2, bands) `values` are as far from the pixels beside them as from any others.

    The common values of a coarsely digitised band occur only where the scene is near them.
    """
    xp, found = namespace(sample), []
    for value in xp.asarray(values.astype(sample.dtype)):
        distances = []
        for other, chosen in [(sample, True), *((each, sample == value) for each in neighbours)]:
            away = xp.abs(other - value)
            counted = chosen & (away > 0)
            distances.append(xp.where(counted, away, 0).sum(axis=0) / xp.maximum(counted.sum(0), 1))
        found.append(xp.stack(distances))
    anywhere, *beside = to_host(xp.stack(found, axis=1))
    return np.asarray(np.max(beside or [anywhere], axis=0) > _AS_FAR * anywhere)


def _follow_witness(values: HostArray, sample: Array, witness: Array) -> HostArray:
    """Which of the (2, bands) `values` are common, and lie where the `witness` leans their way.

    Such a value is the scene's own ground. The few pixels of a dead line may lean by chance.
    """
    xp = namespace(sample)
    seen = ~xp.isnan(sample + witness)
    count, centred = xp.maximum(seen.sum(axis=0), 1), []
    for part in (sample, witness):
        part = xp.where(seen, part, 0).astype(np.float64)
        part = (part - part.sum(axis=0) / count) * seen
        centred.append(part / xp.sqrt((part * part).sum(axis=0) / count + 1e-300))
    hits = (sample == xp.asarray(values.astype(sample.dtype))[:, None]) & seen
    sums = [(hits * part).sum(axis=1) / count for part in (1.0, *centred)]
    share, own, other = to_host(xp.stack(sums))
    return np.asarray((share > _COMMON) & (other * np.sign(own) > _LEANING * share))


def next_bands(sample: Array, bands: HostArray) -> Array:
    """For each of these `bands` of a `sample`, the one before it, or after the first."""
    return of_bands(np.abs(bands - 1) % sample.shape[1], sample)[0]


def fill_regions(values: HostArray, sample: Array, neighbours: list[Array]) -> HostArray:
    """Which of the (2, bands) `values` lie side by side along both axes, as in saturation."""
    xp = namespace(sample)
    piles = to_host((sample == xp.asarray(values.astype(sample.dtype))[:, None]).mean(axis=1))
    return (_clumping(values, sample, neighbours).min(axis=0) > _IN_REGIONS) | (piles > _MOST_STUCK)
