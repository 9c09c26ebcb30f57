"""Values at which a detector sticks, as in dead lines and saturated impulses.

They say nothing of the signal, and they break a mixture: a component can shrink onto the
repeated value without limit and drag the band's fit with it. So they get zero weight.
"""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.noise.samples import counts_around
from gpunoise.ops.quantiles import sorted_bands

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


def are_scattered(stuck: HostArray, sample: Array, neighbours: list[Array], or_in_lines: bool = False) -> HostArray:
    """Which of `stuck` are hardly more common beside themselves than anywhere else.

    With `or_in_lines`, that need hold along only one axis, as it does among dead lines.
    """
    xp, scattered = namespace(sample), []
    for value in xp.asarray(stuck.astype(sample.dtype)):
        hit = sample == value
        pairs = [(hit & (other == value)).sum(axis=0) for other in neighbours]
        count, *pairs = to_host(xp.stack([hit.sum(axis=0), *pairs]))
        usual = count * (1.5 * count / len(sample) + 0.05)
        scattered.append((np.min if or_in_lines else np.max)(pairs, axis=0) < usual + 2 * np.sqrt(usual))
    return np.stack(scattered) & np.isfinite(stuck)
