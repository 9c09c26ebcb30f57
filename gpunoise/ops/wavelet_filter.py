"""Undecimated wavelet levels of pictures with the channels last, and a local Wiener filter on them."""

from collections.abc import Callable

from gpunoise.backend.arrays import Array, namespace

LEVELS = (1, 0.6406), (2, 0.0724), (4, 0.0139)
"""How far apart each level's taps lie, and the variance of its detail under white noise of 1."""


def blur(picture: Array, step: int, repeat_edge: bool = True) -> Array:
    """The mean under weights 1, 2, 1 along rows and columns, whose taps lie `step` apart.

    A tap beyond the edge takes the central value if `repeat_edge`, and else counts as zero.
    """
    for _ in range(2):
        reach, total = min(step, len(picture)), picture + picture
        rest = len(picture) - reach
        total[reach:] += picture[:rest]
        total[:rest] += picture[reach:]
        if repeat_edge:
            total[:reach] += picture[:reach]
            total[rest:] += picture[rest:]
        picture = total.swapaxes(0, 1)
    picture *= 1 / 16
    return picture


def wavelet_filter(picture: Array, variance: Callable[[Array], Array], strength: float) -> Array:
    """`picture` without most of its white noise, whose `variance` is a function of the signal.

    Detail is kept where its local energy is over `strength` times that of the noise.
    """
    xp, total = namespace(picture), 0
    for step, share in LEVELS:
        coarse = blur(picture, step)
        detail = picture - coarse
        energy = blur(blur(detail * detail, step), step) + 1e-30
        noise = strength * share * variance(blur(coarse, step))
        total, picture = total + detail * xp.maximum(1 - noise / energy, 0), coarse
    return total + picture
