"""Smooth values for pixels that have none."""

from gpunoise.backend.arrays import Array, namespace

_RELAXATIONS = 3


def neighbour_sums(picture: Array) -> Array:
    """For each pixel, the sum over the up to eight around it."""
    down = picture.copy()
    down[1:] += picture[:-1]
    down[:-1] += picture[1:]
    sums = down - picture
    sums[:, 1:] += down[:, :-1]
    sums[:, :-1] += down[:, 1:]
    return sums


def inpaint(picture: Array, known: Array) -> Array:
    """(rows, cols, channels) `picture`, interpolated wherever it is not `known`.

    `known` has one channel or as many. A hole takes its values from the picture at half the size,
    and then relaxes towards its neighbours, so the work is linear in the pixels whatever its size.
    """
    xp, (rows, cols, _) = namespace(picture), picture.shape
    filled = xp.where(known, picture, 0)
    if rows * cols == 1:
        return filled
    counts = halved(known.astype(picture.dtype))
    coarse = halved(filled) / xp.maximum(counts, 1)
    if not bool((counts > 0).all()):
        coarse = inpaint(coarse, counts > 0)
    xp.copyto(filled, coarse.repeat(2, axis=0).repeat(2, axis=1)[:rows, :cols], where=~known)
    neighbours = neighbour_sums(xp.ones((rows, cols, 1), picture.dtype))
    for _ in range(_RELAXATIONS):
        xp.copyto(filled, neighbour_sums(filled) / neighbours, where=~known)
    return filled


def halved(picture: Array) -> Array:
    """Sums of 2×2 pixels."""
    for _ in range(2):
        sums = picture[::2].copy()
        sums[: len(picture) // 2] += picture[1::2]
        picture = sums.swapaxes(0, 1)
    return picture
