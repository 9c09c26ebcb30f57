"""A local Wiener filter on the undecimated wavelet levels of pictures with the channels last."""

from collections.abc import Callable

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.ops.blur import blur

STEPS = 1, 2, 4
"""How far apart each level's taps lie."""
REACH = 15
"""How far away a pixel can change the filter's result."""
SHARES = 0.75, 0.1875, 0.047
"""How much of white noise lies in each level's octave of frequencies."""


def detail_variances(tables: HostArray) -> HostArray:
    """(levels, channels): under noise with these covariances between pixels, by their distance."""
    impulse = np.zeros(2 * REACH + 1)
    impulse[REACH] = 1
    lowpass = [impulse]
    for step in STEPS:
        lowpass.append(
            (2 * lowpass[-1] + np.roll(lowpass[-1], step) + np.roll(lowpass[-1], -step)) / 4
        )

    def covariance(first: int, second: int) -> HostArray:
        overlap = np.correlate(lowpass[first], lowpass[second], "full")[2 * REACH :]
        overlap[1:] *= 2
        near = tables[:, : len(overlap), : len(overlap)]
        return np.asarray(near @ overlap[: near.shape[2]] @ overlap[: near.shape[1]])

    return np.array(
        [covariance(n, n) - 2 * covariance(n, n + 1) + covariance(n + 1, n + 1) for n in range(3)]
    )


WHITE_DETAIL: tuple[float, ...] = tuple(detail_variances(np.ones((1, 1, 1)))[:, 0].tolist())
"""The variance of each level's detail under white noise of 1."""


def wavelet_filter(
    picture: Array,
    variance: Array | float | Callable[[Array], Array],
    threshold: Array | float,
    in_levels: Array | tuple[float, ...] = WHITE_DETAIL,
    gentle: bool = False,
) -> Array:
    """`picture` without most of its noise, whose `variance` may be a function of the signal.

    Detail is kept where its local energy is over `threshold` times that of the noise, which is
    `in_levels` times its variance. If `gentle`, strong detail loses only what Wiener's gain takes.
    """
    xp, result = namespace(picture), picture.copy()
    for step, share in zip(STEPS, in_levels, strict=True):
        coarse = blur(picture, step)
        detail = picture - coarse
        energy = blur(blur(detail * detail, step), step)
        noise = variance(blur(coarse, step)) if callable(variance) else variance
        limit = threshold * share * noise + 1e-30
        removed = xp.divide(limit, xp.maximum(energy, limit, out=energy), out=energy)
        detail *= removed
        if gentle:
            detail *= removed * (1 - 1 / threshold) + 1 / threshold
        result -= detail
        picture = coarse
    return result
