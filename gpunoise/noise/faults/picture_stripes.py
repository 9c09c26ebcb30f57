"""Stripes in bands that only their own neighbouring lines can judge."""

import numpy as np
from scipy.ndimage import median_filter

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.noise.faults import stripes

_LEAST_STRIPES = 5
_MOST_SCATTER, _ALIKE = 5, 0.6
_STEADY, _UNSTEADY = 0.15, 0.3
"""How much a stripe seems to vary along its length, usually and at most, as a share of its size."""


def find_stripes(picture: Array, levels: HostArray, axis: int) -> HostArray | None:
    """(lines, bands): the offsets of rows (`axis` 0) or columns (1), if there are any."""
    if not can_have_stripes(picture.shape):
        return None
    everywhere = np.ones(picture.shape[:2], bool)
    nothing = namespace(picture).zeros(len(levels), picture.dtype)
    return stripes_in(stripes.line_means(picture, everywhere, nothing, axis), levels)


def can_have_stripes(shape: tuple[int, ...]) -> bool:
    return min(shape[:2]) >= 2 * stripes.LEAST_LINES


def stripes_in(seen: stripes.LineMeans, levels: HostArray) -> HostArray | None:
    """(lines, bands): the offsets that line means show, if any.

    One straight line may be a road, and many of one sign a fence. Only many of both signs count.
    """
    counts, lines = seen.counts, seen.counts.shape[1]
    profiles = to_host(seen.means) / levels
    profiles -= median_filter(profiles, (1, 9, 1), mode="mirror")
    evidence = stripes.weigh_lines(stripes.LineMeans(profiles, counts))
    scores = evidence.offsets / np.sqrt(evidence.errors)
    runs = [((side[1:] > 6) & (side[:-1] <= 6)).sum(axis=0) for side in (scores, -scores)]
    striped = (np.sum(runs, axis=0) >= max(_LEAST_STRIPES, 0.02 * lines)) & (
        np.min(runs, axis=0) >= np.maximum(np.max(runs, axis=0) / 4, 2)
    )
    # A stripe is the same all along. Lines that stand out and vary a lot are scene.
    order = np.argsort(np.abs(evidence.offsets), axis=0)
    scatter = np.take_along_axis(profiles.var(axis=0), order, axis=0)
    strongest = max(lines // 20, _LEAST_STRIPES)
    sizes = np.median(np.sort(np.abs(evidence.offsets), axis=0)[-strongest:], axis=0)
    allowed = _MOST_SCATTER * np.median(scatter[: lines // 2], axis=0)
    allowed += np.minimum((_STEADY * sizes) ** 2, 3 * allowed)
    allowed = np.minimum(allowed, (_UNSTEADY * sizes) ** 2)
    striped &= np.median(scatter[-strongest:], axis=0) < allowed
    # Detectors fail apart, so lines that many bands have alike are scene.
    if len(levels) > 3 and striped.any():
        shapes = evidence.offsets / (np.linalg.norm(evidence.offsets, axis=0) + 1e-30)
        striped &= (shapes * np.roll(shapes, 1, axis=1)).sum(axis=0) < _ALIKE
    return stripes.shrink_offsets(evidence) * striped * levels if striped.any() else None
