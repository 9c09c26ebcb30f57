"""Readings of failed elements that repeat no exact value, because the electronics add their noise.

They pile up within a range that is much narrower than the band's noise, which no scene can do.
"""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.ops.quantiles import sorted_bands

_WIDTHS = 2 ** np.arange(-7, -1.9, 0.5)
"""Half the widths that are tried, in deviations of the noise."""
_SURE, _LEAST_CONTRAST = 4.8, 1.3
_REACH = 1.5
"""Of the width at which a pile stands out. Its tails stay in, and make up for the sound values that
are lost with it."""
_MOST_PIXELS = 4096


def find_piles(sample: Array, levels: HostArray) -> tuple[HostArray, HostArray]:
    """(2, bands): the centre of a low and of a high pile, or NaN, and how far each reaches.

    The (pixels, bands) `sample` has noise of these `levels`.
    """
    xp, some = namespace(sample), sample[:: -(-len(sample) // _MOST_PIXELS)]
    centres, reaches = np.full((2, len(levels)), np.nan), np.zeros((2, len(levels)))
    if len(some) < 400:
        return centres, reaches
    for band, values in enumerate(to_host(sorted_bands(some, ~xp.isnan(some)))):
        values = values[: values.searchsorted(np.inf)]
        found = _best_pile(values, levels[band])
        if found is not None:
            other = _best_pile(values, levels[band], found)
            for side, pile in enumerate(sorted(filter(None, (found, other)))):
                centres[side, band], reaches[side, band] = pile
    return centres, reaches


def _best_pile(
    ordered: HostArray, level: float, besides: tuple[float, float] | None = None
) -> tuple[float, float] | None:
    """The centre and the reach of the pile that stands out most, away from that `besides`."""
    if len(ordered) < 400:
        return None
    steps = np.diff(ordered)
    # On a lattice of values, every one of them is a narrow pile.
    widths = (level * _WIDTHS)[level * _WIDTHS >= 2 * steps.min(where=steps > 0, initial=np.inf)]
    tried = ordered[:: len(ordered) // 100]
    if besides is not None:
        tried = tried[np.abs(tried - besides[0]) > 3 * besides[1]]
    if not (len(widths) and len(tried)):
        return None
    edges = tried[:, None, None] + widths[:, None] * [-3, -1, 1, 3]
    below, inside, above = np.moveaxis(np.diff(ordered.searchsorted(edges)), 2, 0)
    scores = (inside - (below + above) / 2) / np.sqrt(inside + (below + above) / 4 + 1)
    scores *= inside > _LEAST_CONTRAST * np.maximum(below, above)
    # A pile far from all else stands out equally at any width that holds it.
    best = scores.max(axis=1)
    narrowest = np.argmax(scores > 0.88 * best[:, None], axis=1)
    # One that is seen only at the greatest width is a part of the scene.
    at = np.argmax(np.where(narrowest < len(widths) - 1, best - narrowest * best / 20, 0))
    if best[at] < _SURE or (width := narrowest[at]) == len(widths) - 1:
        return None
    members = ordered[slice(*ordered.searchsorted(edges[at, width, 1:3]))]
    return float(np.median(members)), float(_REACH * widths[width])
