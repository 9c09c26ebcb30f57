"""Whether a value far from its prediction is an impulse, or a small part of the scene.

An impulse owes nothing to its surroundings. So a value is left alone if the pixels around it lean
its way, or if more values beside it or in its pixel are far out than impulses would be by chance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.noise.samples import band_means

DENSE = 0.02
"""The share of impulses from which on they touch so often that company is no evidence."""
_FALSE_ALARMS = 0.002
"""The share of impulses that each test may take for scene."""
_LEANING = 3.0
"""Standard errors of the mean score of the four nearest pixels."""
_STEPS = np.array(
    [
        (0, 1, 0),
        (0, -1, 0),
        (1, 0, 0),
        (-1, 0, 0),
        (1, 1, 0),
        (1, -1, 0),
        (-1, 1, 0),
        (-1, -1, 0),
        (0, 0, 1),
        (0, 0, -1),
    ]
)
"""To the four nearest pixels, to the four at the corners, and to the bands before and after."""


class Company(NamedTuple):
    """How many other values far out make a value part of the scene."""

    beside: Array
    """(bands,): of the same sign, in the pixels and bands next to it."""
    in_pixel: int

    @classmethod
    def beyond_chance(cls, shares: HostArray) -> "Company":
        """Where each band has this share of impulses."""
        counts, sparse = np.arange(64)[:, None], shares < DENSE
        # The Poisson count that is exceeded seldom enough is the last that chance explains.
        beside = 1 + (pdtrc(counts, len(_STEPS) * shares) < _FALSE_ALARMS).argmax(axis=0)
        in_pixel = 1 + (pdtrc(counts[:, 0], shares[sparse].sum()) < _FALSE_ALARMS).argmax()
        return cls(beside, int(in_pixel))


def fall_independently(odd: Array) -> HostArray:
    """Whether the `odd` values of each band of (rows, cols, bands) touch no more than by chance.

    Strokes and objects make them touch. A fault of a whole line does not count as that.
    """
    rows, cols, _ = odd.shape
    pairs = (
        odd[1:] & odd[:-1],
        odd[:, 1:] & odd[:, :-1],
        odd[1:, 1:] & odd[:-1, :-1],
        odd[1:, :-1] & odd[:-1, 1:],
    )
    odd = odd.astype(np.float32)
    parts = odd, odd.mean(axis=0) ** 2, odd.mean(axis=1) ** 2, *pairs
    rate, *means = band_means(*parts)
    by_chance = np.stack([*means[:2], rate**2, rate**2])
    # Impulses stand out better against some signals than others, so they seem to gather a little.
    limit = 1.6 * by_chance + 0.03 * rate + 3 * np.sqrt(by_chance / (rows * cols))
    return (np.stack(means[2:]) <= limit).all(axis=0)


def has_company(scores: Array, far_out: Array, at: tuple[Array, ...], company: Company) -> Array:
    """For the values `at` some rows, columns and bands of `scores`, which are `far_out` there."""
    xp, steps = namespace(scores), namespace(scores).asarray(_STEPS.T[:, :, None])
    places = [own + step for own, step in zip(at, steps, strict=True)]
    inside = True
    for place, length in zip(places, scores.shape, strict=True):
        inside = inside & (place >= 0) & (place < length)
    around = tuple(place * inside for place in places)
    leaning, also_far = scores[around] * xp.sign(scores[at]) * inside, far_out[around] & inside
    others = far_out[at[0], at[1]].sum(axis=1) - 1
    return (
        ((also_far & (leaning > 0)).sum(axis=0) >= company.beside[at[2]])
        | (xp.where(also_far, 0, leaning)[:4].sum(axis=0) > 2 * _LEANING)
        | (others >= company.in_pixel)
    )
