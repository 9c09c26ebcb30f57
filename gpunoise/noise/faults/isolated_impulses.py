"""Impulses in bands that only their own neighbouring pixels can judge.

One odd pixel may as well be a star or the dot of an i. So impulses are sought as a population,
which must behave as faults do: they strike flat ground too, leave the pixels beside them alone,
strike bands independently, and take values that owe nothing to the scene.
"""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks

_LEAST_ISOLATED = 0.008
"""Photographs have up to about half this share of pixels that differ from all around them."""
_SURE = 4.0
"""Standard errors"""


def neighbours_of(picture: Array, distance: int = 1) -> list[Array]:
    """The picture moved by so many pixels in each of the eight directions."""
    rows, cols, _ = picture.shape
    margins = (distance, distance), (distance, distance), (0, 0)
    padded = namespace(picture).pad(picture, margins, mode="reflect")
    shifts = [distance * np.array(shift) for shift in np.ndindex(3, 3) if shift != (1, 1)]
    return [padded[down : down + rows, across : across + cols] for down, across in shifts]


def local_medians(picture: Array) -> tuple[Array, Array]:
    """The median of each pixel's eight neighbours, and a robust variance of them."""
    xp, (rows, cols, bands) = namespace(picture), picture.shape
    neighbours = neighbours_of(picture)
    medians, variances = xp.empty((2, *picture.shape), picture.dtype)
    step = max(1, chunk_elements(xp) // (4 * cols * bands))

    def fill(top: int) -> None:
        bottom = top + step
        around = [neighbour[top:bottom] for neighbour in neighbours]
        for first, second in _SORTING_NETWORK:
            pair = around[first], around[second]
            around[first], around[second] = xp.minimum(*pair), xp.maximum(*pair)
        medians[top:bottom] = (around[3] + around[4]) / 2
        variances[top:bottom] = (around[5] - around[2]) ** 2

    map_chunks(xp, fill, range(0, rows, step))
    return medians, variances


_SORTING_NETWORK = (
    (0, 1), (2, 3), (4, 5), (6, 7), (0, 2), (1, 3), (4, 6), (5, 7), (1, 2), (5, 6),
    (0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6),
)  # fmt: skip
"""Batcher's, for eight values."""


def find_impulses(picture: Array, extremes: HostArray) -> tuple[HostArray, HostArray]:
    """Each band's shares of impulses between its `extremes` and on them, and its rough noise level.

    `picture` is finite, and (rows, cols, bands).
    """
    xp, bands = namespace(picture), picture.shape[2]
    values, medians, variances, *around = (
        part.reshape(-1, bands)
        for part in (picture, *local_medians(picture), *neighbours_of(picture))
    )
    away = values - medians
    typical = xp.sort(xp.ascontiguousarray(away[::3].T ** 2), axis=1)[:, len(away) // 6] / 0.53
    floor = xp.maximum(typical, xp.asarray((np.ptp(extremes, axis=0) / 30) ** 2, picture.dtype))
    odd = away**2 > 16 * xp.maximum(variances, floor)
    isolated = odd.copy()
    for neighbour in around:  # a pixel of a thin line has its like beside it
        isolated &= (values - neighbour) ** 2 > 4 * floor
    rough, counts = np.sqrt(to_host(typical)), to_host(isolated.sum(axis=0))
    if counts.max() < 6:
        return np.zeros((2, bands)), rough

    def count(chosen: Array) -> Array:
        return (isolated & chosen).sum(axis=0)

    low, high = xp.asarray(extremes.astype(picture.dtype))
    darkest, brightest = medians.min(axis=0), medians.max(axis=0)
    margin = (brightest - darkest) / 4
    # A point of light spills more into the four pixels beside it than into the four at its corners.
    spill = xp.sign(away) * xp.sign(
        sum(around[n] - around[m] for n, m in ((1, 0), (3, 2), (4, 5), (6, 7)))
    )
    others = (odd.astype(np.float32) @ xp.ones(bands, np.float32))[:, None] - odd
    kinds = (
        values <= low,
        values >= high,
        away > 0,
        (values > darkest - margin) & (values < brightest + margin),
    )
    on_low, on_high, brighter, within, spilling, shared, odds = to_host(
        xp.stack(
            [*map(count, (*kinds, spill > 0)), (isolated * others).sum(axis=0), odd.sum(axis=0)]
        )
    )
    at_ends = on_low + on_high
    by_chance = counts * (odds.sum() - odds) / len(values)
    lonely = 2 * spilling - counts < np.maximum(_SURE * np.sqrt(counts), 0.3 * counts)
    independent = shared <= 2 * by_chance + 0.25 * counts
    both_ways = np.minimum(brighter, counts - brighter) > counts / 10
    on_both = (np.minimum(on_low, on_high) >= 3) & (at_ends > counts / 2) & (counts > odds / 3)
    between, on_ends = np.stack([counts - at_ends, at_ends]) > max(
        _LEAST_ISOLATED * len(values), 20
    )
    # Bright pixels that are in one band alone are hot pixels, where the bands show one scene.
    between &= (both_ways & (within > 0.7 * counts)) | (_show_one_scene(medians) & independent)
    found = np.stack(
        [between * (counts - at_ends), (on_both | between | (on_ends & both_ways)) * at_ends]
    )
    # Salt and pepper often strike all colours at once.
    # A band without noise, such as one of flags, has no faults either.
    return found * (lonely & (independent | on_both) & (rough > 0)) / len(values), rough


def _show_one_scene(medians: Array) -> bool:
    """Whether there are several (pixels, bands) `medians`, and most follow the next."""
    centred = to_host(medians[:: max(1, len(medians) // 4096)]).astype(np.float64)
    centred -= centred.mean(axis=0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    alike = np.abs((centred[:, 1:] * centred[:, :-1]).sum(axis=0))
    return bool(len(alike) and np.median(alike) > 0.7)
