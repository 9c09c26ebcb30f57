"""Readings of failed elements that repeat no exact value, because the electronics add their noise.

They pile up within a range that is much narrower than the band's noise, which no scene can do.
"""

from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.threads import map_ranges
from gpunoise.ops.quantiles import sorted_bands

_WIDTHS = 2 ** np.arange(-7, -1.9, 0.5)
"""Half the widths that are tried, in deviations of the noise."""
_LIKELY, _SURE, _LEAST_CONTRAST = 3.8, 6.5, 1.3
"""Among hundreds of bands, chance makes a likely pile. So those count only beside a sure one."""
_CROWDED = 4.6
_CONTRAST_AT_EDGE = 5.0
_REACH = 1.35
"""Of the width at which a pile stands out. Its tails stay in, and make up for the sound values that
are lost with it."""
_LEAST_PIXELS, _MOST_PIXELS = 400, 4096


class _Pile(NamedTuple):
    centre: float
    reach: float
    evidence: float
    """In standard errors, over the fuller of its two sides."""


def find_piles(sample: Array, levels: HostArray) -> tuple[HostArray, HostArray]:
    """(2, bands): the centre of a low and of a high pile, or NaN, and how far each reaches.

    The (pixels, bands) `sample` has noise of these `levels`.
    """
    xp, some = namespace(sample), sample[:: -(-len(sample) // _MOST_PIXELS)]
    found = np.zeros((3, 2, len(levels)))
    ordered = to_host(sorted_bands(some, ~xp.isnan(some)))

    def search(first: int, last: int) -> None:
        for band in range(first, last):
            values, piles = ordered[band, : ordered[band].searchsorted(np.inf)], list[_Pile]()
            while len(piles) < 3 and (pile := _best_pile(values, levels[band], piles)):
                piles.append(pile)
            # More than two alike are the steps of a coarse converter.
            if len(piles) < 3 or piles[2].evidence <= piles[0].evidence / 3:
                for side, pile in enumerate(sorted(piles[:2])):
                    found[:, side, band] = pile

    if _any_crowd(ordered, levels):
        map_ranges(search, len(levels), 16)
    centres, reaches, evidence = found
    reaches *= evidence.max() > _SURE
    return np.where(reaches > 0, centres, np.nan), reaches


def _any_crowd(ordered: HostArray, levels: HostArray) -> bool:
    """Whether a run of some band's `ordered` values lies far closer than the runs on either side.

    Every sure pile does, and this is far quicker to tell.
    """
    run = max(ordered.shape[1] // 200, 4)
    while (run := run * 3 // 2) < ordered.shape[1]:
        marks = ordered[:, :: run // 3]
        with np.errstate(invalid="ignore"):  # missing values are infinite
            widths = marks[:, 3:] - marks[:, :-3]
            sides = np.pad(widths, ((0, 0), (3, 3)), constant_values=np.inf)
            beside = np.fmin(sides[:, 6:], sides[:, :-6])
            crowded = beside > widths * np.exp(_CROWDED / np.sqrt(run / 2))
            if (crowded & (widths < 2 * _WIDTHS[-1] * levels[:, None])).any():
                return True
    return False


def _best_pile(ordered: HostArray, level: float, besides: list[_Pile]) -> _Pile | None:
    """The pile that stands out most among the `ordered` values, away from those `besides`."""
    if len(ordered) < _LEAST_PIXELS:
        return None
    tried, widths = ordered[:: len(ordered) // 100], level * _WIDTHS
    if np.diff(tried).min() > widths[-1] / 4:  # no hundredth of the values lies close enough
        return None
    steps = np.diff(ordered)
    # On a lattice of values, every one of them is a narrow pile.
    widths = widths[widths >= 2 * steps.min(where=steps > 0, initial=np.inf)]
    for pile in besides:
        tried = tried[np.abs(tried - pile.centre) > 3 * pile.reach]
    if not (len(widths) and len(tried)):
        return None
    # Searching is quickest for values in ascending order and of the array's own type.
    edges = (np.outer([-3, -1, 1, 3], widths)[:, :, None] + tried).astype(ordered.dtype)
    below, inside, above = np.diff(ordered.searchsorted(edges), axis=0).mT
    beside = np.maximum(below, above)  # the edge of a bounded band stands out from one side only
    # Speckle is densest at zero, but fades slowly from there.
    at_edge = (np.minimum(below, above) < beside / 8) | (ordered[0] > edges[0].T)
    contrast = np.where(at_edge, _CONTRAST_AT_EDGE, _LEAST_CONTRAST)
    scores = (inside - beside) / np.sqrt(inside + beside + 1) * (inside > contrast * beside)
    # A pile far from all else stands out equally at any width that holds it.
    best = scores.max(axis=1)
    narrowest = np.argmax(scores > 0.88 * best[:, None], axis=1)
    # One that is seen only at the greatest width is a part of the scene.
    at = np.argmax(np.where(narrowest < len(widths) - 1, best * (1 - narrowest / 20), 0))
    if best[at] < _LIKELY or (width := narrowest[at]) == len(widths) - 1:
        return None
    members = ordered[slice(*ordered.searchsorted(edges[1:3, width, at]))]
    return _Pile(float(np.median(members)), _REACH * widths[width], best[at])
