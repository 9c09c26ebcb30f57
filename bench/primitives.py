"""The two Tucker primitives against their plain array forms, each checked before it is timed."""

from functools import partial

import numpy as np

from bench.harness import assert_close
from gpunoise.noise.bounds import Bounds
from gpunoise.ops.responsibilities import mixture_table, responsibilities
from gpunoise.ops.row_posteriors import row_posteriors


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


def responsibility_speed(context):
    """Responsibilities with their sums: 3 components, 191 bands, float32."""
    xp, bands, rng = context.xp, 191, np.random.default_rng(0)
    tau = np.array([4, 1, 0.1], np.float32)
    coefficients = np.log(rng.dirichlet(np.ones(3), bands).T).astype(np.float32)
    bounds, bandwidth = Bounds.open(bands), context.copy_bandwidth()
    table = mixture_table(xp, tau.dtype, tau, coefficients, bounds.clipped_at, bounds.truncated_at)
    for pixels in (44_000, 392_960) if context.on_gpu else (700, 10_000, 100_000):
        data, fit, variance, anchor = xp.asarray(rng.random((4, pixels, bands), np.float32))
        ours = partial(responsibilities, data, fit, variance, table, anchor, 0.5)
        mixture = xp.asarray(tau), xp.asarray(coefficients), 0.5
        plain = partial(array_responsibilities, xp, data, fit, variance, anchor, *mixture)
        for got, expected in zip(ours(), plain(), strict=True):
            assert_close(got, expected)
        our_time, plain_time = context.seconds(ours), context.seconds(plain)
        yield {
            "Elements": data.size,
            "ns per element": 1e9 * our_time / data.size,
            f"{xp.__name__}, ns": 1e9 * plain_time / data.size,
            "Times faster": plain_time / our_time,
            "Share of copy bandwidth": 6 * data.nbytes / our_time / bandwidth,
        }


def row_posterior_speed(context):
    """Row posteriors against `linalg.inv` and a product, float32."""
    xp = context.xp
    rng, entries = xp.random.default_rng(0), 1 << (28 if context.on_gpu else 23)
    for rank in (2, 4, 8, 12, 16, 24, 32, 64, 128, 256):
        rows = min(entries // rank**2, entries // 64)
        design = rng.standard_normal((rows, rank, 2 * rank + 4), dtype=np.float32)
        matrices = design @ design.swapaxes(1, 2)
        del design
        vectors = rng.standard_normal((rows, rank, 1), dtype=np.float32)
        row, col = map(xp.asarray, np.tril_indices(rank))
        inputs = [xp.ascontiguousarray(x.T)[None] for x in (matrices[:, row, col], vectors[..., 0])]
        ours = partial(row_posteriors, *inputs, xp.zeros((1, rank), np.float32))

        def plain(matrices=matrices, vectors=vectors):
            return xp.linalg.inv(matrices) @ vectors

        assert_close(ours().mean[0].T, plain()[..., 0])
        our_time, plain_time = context.seconds(ours, 0.5), context.seconds(plain, 0.5)
        yield {
            "Rank": rank,
            "Rows": rows,
            "ns per row": 1e9 * our_time / rows,
            f"{xp.__name__}, ns": 1e9 * plain_time / rows,
            "Times faster": plain_time / our_time,
        }


TABLES = (responsibility_speed, row_posterior_speed)
