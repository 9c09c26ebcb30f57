"""The two Tucker primitives, each checked against its plain array form before it is timed."""

from functools import partial

import numpy as np
import pytest

from gpunoise.noise.bounds import Bounds
from gpunoise.ops.responsibilities import mixture_table, responsibilities
from gpunoise.ops.row_posteriors import row_posteriors

pytestmark = pytest.mark.lineup(peers=["plain"], variants=())

# On the CPU, and on a GPU.
PIXELS = {"cached": (700, 4_400), "medium": (10_000, 44_000), "large": (100_000, 392_960)}


def array_responsibilities(xp, data, fit, variance, anchor, tau, coefficients, coupling):
    """The same outputs in float32, components first, and in place wherever that is possible."""
    square = (data - fit) ** 2 + variance
    z = (-tau / 2)[:, None, None] * square
    z += coefficients[:, None]
    largest = z.max(axis=0)
    z -= largest
    xp.exp(z, out=z)
    total = z.sum(axis=0)
    z /= total
    precision = xp.tensordot(tau, z, 1)
    evidence = largest + xp.log(total) - coupling / 2 * ((anchor - fit) ** 2 + variance)
    counts = z.sum(axis=1)
    z *= square
    sums = xp.concatenate([counts, z.sum(axis=1), evidence.sum(axis=0)[None]])
    return precision + coupling, precision * data + coupling * anchor, sums


@pytest.mark.parametrize("size", PIXELS)
def time_responsibilities(race, context, sized, size):
    """Responsibilities with their sums: 3 components, 191 bands, float32."""
    xp, rng = context.xp, np.random.default_rng(0)
    pixels, bands = sized(PIXELS[size][context.on_gpu], 191)
    tau = np.array([4, 1, 0.1], np.float32)
    coefficients = np.log(rng.dirichlet(np.ones(3), bands).T).astype(np.float32)
    bounds = Bounds.open(bands)
    table = mixture_table(xp, tau.dtype, tau, coefficients, bounds.clipped_at, bounds.truncated_at)
    data, fit, variance, anchor = xp.asarray(rng.random((4, pixels, bands), np.float32))
    mixture = xp.asarray(tau), xp.asarray(coefficients), 0.5
    plain = partial(array_responsibilities, xp, data, fit, variance, anchor, *mixture)
    if race.is_peer:
        race(plain, data=data)
    else:
        ours = partial(responsibilities, data, fit, variance, table, anchor, 0.5)
        race(ours, expected=plain(), data=data, passes=6, per=("element", data.size))


@pytest.mark.parametrize("rank", [2, 4, 8, 12, 16, 24, 32, 64, 128, 256])
def time_row_posteriors(race, context, sized, rank):
    """Row posteriors at each rank against `linalg.inv` and a product, float32."""
    xp, entries = context.xp, 1 << (28 if context.on_gpu else 23)
    rng, (rows,) = xp.random.default_rng(0), sized(entries // max(rank**2, 64))
    design = rng.standard_normal((rows, rank, 2 * rank + 4), dtype=np.float32)
    matrices = design @ design.swapaxes(1, 2)
    del design
    vectors = rng.standard_normal((rows, rank, 1), dtype=np.float32)

    def plain():
        return (xp.linalg.inv(matrices) @ vectors)[..., 0].T[None]

    if race.is_peer:
        race(plain)
    else:
        row, col = map(xp.asarray, np.tril_indices(rank))
        packed = [xp.ascontiguousarray(x.T)[None] for x in (matrices[:, row, col], vectors[..., 0])]
        prior = xp.zeros((1, rank), np.float32)
        race(lambda: row_posteriors(*packed, prior).mean, expected=plain(), per=("row", rows))
