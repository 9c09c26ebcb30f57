"""Points of light in a denoised picture whose noise follows the signal."""

import functools

from gpunoise.backend.arrays import Array, namespace
from gpunoise.noise.faults.isolated_impulses import neighbours_of
from gpunoise.noise.variance import DeviceLaw
from gpunoise.ops.inlier_weights import TAIL_STEP

_SURE = 4.2
"""Deviations above the brightest ground around it, from which on a value is a point of light."""
_MOST_DIMMING = 1 / 3


def with_points_kept(values: Array, signal: Array, law: DeviceLaw) -> Array:
    """The (rows, cols, bands) `signal`, with no point far dimmer or brighter than its `values`.

    A filter that takes in a part of a point raises the noise that is expected there, and so hides
    the rest. Points are therefore judged against the ground two pixels away.
    """
    xp = namespace(values)
    if min(values.shape[:2]) < 3:
        return signal
    ground = _brightest_around(signal, 2)
    height, deviation = values - ground, xp.sqrt(law.at(ground))
    variance = deviation * (
        deviation + TAIL_STEP * height.clip(0) * law.skewness(ground, deviation)
    )
    is_dimmed = (height > _SURE * xp.sqrt(variance)) & (values - signal > _MOST_DIMMING * height)
    ceiling = xp.maximum(ground, xp.maximum(values, _brightest_around(values, 1)))
    return xp.where(is_dimmed, values, xp.minimum(signal, ceiling))


def _brightest_around(picture: Array, distance: int) -> Array:
    """Of the eight pixels at this `distance` along the axes and the diagonals."""
    return functools.reduce(namespace(picture).maximum, neighbours_of(picture, distance))
