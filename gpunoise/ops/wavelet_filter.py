"""A local Wiener filter on three undecimated wavelet levels of pictures with the channels last."""

import numpy as np

from gpunoise.backend.arrays import Array, namespace


def blur(picture: Array, step: int) -> Array:
    """The mean under weights 1, 2, 1 along rows and columns, whose taps lie `step` apart."""
    xp = namespace(picture)
    for axis in (0, 1):
        at = np.arange(picture.shape[axis])
        before, after = (
            np.where((at + s >= 0) & (at + s < len(at)), at + s, at) for s in (-step, step)
        )
        picture = (
            picture.take(xp.asarray(before), axis=axis)
            + picture.take(xp.asarray(after), axis=axis)
            + 2 * picture
        ) / 4
    return picture


def wavelet_filter(picture: Array, noise: Array) -> Array:
    """`picture`, whose noise is white with deviation 1, without most of that."""
    xp, total = namespace(picture), 0
    for step, variance in ((1, 0.6406), (2, 0.0724), (4, 0.0139)):
        coarse = blur(picture, step)
        detail = picture - coarse
        energy = blur(blur(detail * detail, step), step)
        total, picture = (
            total + detail * xp.maximum(1 - 1.5 * variance * noise / (energy + 1e-20), 0),
            coarse,
        )
    return total + picture
