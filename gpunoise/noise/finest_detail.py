"""The most white noise that a picture can have, from the diagonal detail of its 2×2 squares.

Noise is in every pixel. Strokes and edges may be in every block, but leave most squares alone.
"""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.ops.block_energies import SIDE
from gpunoise.ops.quantiles import order_statistics

_THIRD_OF_NORMAL, _HALF_OF_NORMAL = 0.431, 0.674
"""A third and half of a unit normal's values are smaller in size."""
_SLACK = 1.3
_DARKEST = 0.15, 0.03
"""In a scene of many decades, these shares of it may have far less noise than the rest."""
_STILL_FALLING = 2.5, 1.5
"""The ratios of the detail in the whole to that in each darker share, if it has no plateau."""


def within_finest_detail(levels: HostArray, picture: Array) -> HostArray:
    """`levels`, lowered where a (rows, cols, bands) `picture` has no room for them."""
    xp, bands = namespace(picture), picture.shape[2]
    rows, cols = (side // SIDE for side in picture.shape[:2])
    if rows * cols < 4:
        return levels
    part = picture[: rows * SIDE, : cols * SIDE]
    steps, sums = part[1::2] - part[::2], part[1::2] + part[::2]
    detail = xp.abs(steps[:, 1::2] - steps[:, ::2]).reshape(rows, SIDE // 2, cols, -1, bands) / 2
    # Blocks without any detail are saturated, or fill.
    judged = ((detail > 0).any(axis=(1, 3), keepdims=True) & ~xp.isnan(detail)).reshape(-1, bands)
    detail, light = detail.reshape(-1, bands), (sums[:, 1::2] + sums[:, ::2]).reshape(-1, bands)
    darkest = xp.asarray(order_statistics(light, detail > 0, _DARKEST))
    shares = [judged, *((detail > 0) & (light <= edge) for edge in darkest)]
    third, half = np.stack([order_statistics(detail, each, (1 / 3, 1 / 2)) for each in shares], 1)
    # Noise of a few coarse steps cancels exactly in more than a third of the squares.
    found = np.where(third == 0, half / _HALF_OF_NORMAL, third / _THIRD_OF_NORMAL)
    slack = 1 + 6 / np.sqrt(to_host(xp.stack(shares).sum(axis=1)) + 1)
    found = np.where(slack < 2, found, np.nan)
    most = np.fmin.reduce(found * np.maximum(slack, _SLACK))
    levels = np.where(levels > most, most, levels)

    # Detail that fades with the light to the very end shows no noise of one level.
    if (known := (found > 0).all(axis=0)).any():
        falls = np.median(found[:-1, known] / found[1:, known], axis=1)
        levels = levels / falls[1] ** 3 if (falls > _STILL_FALLING).all() else levels
    return levels
