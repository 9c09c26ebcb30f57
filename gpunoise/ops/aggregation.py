"""Visit reference patches all over a picture, and average what is said of each pixel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace
from gpunoise.backend.threads import map_chunks, thread_count
from gpunoise.ops.block_matching import WINDOW, patch_sums

_CPU_REFERENCES = 128
_GPU_REFERENCES = 1 << 18


class Sums(NamedTuple):
    """float32 totals for a run of whole rows of the picture, which starts at pixel `first`."""

    values: Array
    """(pixels, channels): the patches' values, times the taper and their group's weight."""
    weights: Array
    """(pixels,): the groups' weights, at each patch's top left pixel."""
    first: int


def reference_grid(
    rows: int, cols: int, patch: int, step: int, shift: int = 0, wanted: HostArray | None = None
) -> HostArray:
    """int32 patches, `step` apart, all over the picture or where they meet `wanted` pixels."""
    down, across = (
        np.unique(np.r_[0, np.arange(shift, side - patch, step), side - patch])
        for side in (rows, cols)
    )
    references = (down[:, None] * cols + across).astype(np.int32)
    if wanted is None:
        return references.reshape(-1)
    return references[patch_sums(wanted.astype(np.uint8), patch)[np.ix_(down, across)] > 0]


def aggregate(
    xp: Namespace,
    shape: tuple[int, int, int],
    references: HostArray,
    taper: HostArray,
    add_patches: Callable[..., None],
    progress: Callable[[int, int], None],
    pictures: int = 1,
    least_run: int = _CPU_REFERENCES,
) -> list[Array]:
    """For each of `pictures`, the weighted mean of all that `add_patches(some, *sums)` adds.

    It gets a run of the ascending `references` and a `Sums` for each picture, and may add patches
    that lie within `WINDOW` rows of them. `taper` weighs a patch's rows, and its columns. A mean
    has the `shape` (rows, cols, channels), and is zero where no patch covers it.
    """
    rows, cols, channels = shape

    def empty_sums(top: int, bottom: int) -> list[Sums]:
        pixels = (bottom - top) * cols
        return [
            Sums(xp.zeros((pixels, channels), np.float32), xp.zeros(pixels, np.float32), top * cols)
            for _ in range(pictures)
        ]

    totals = empty_sums(0, rows)

    def visit(some: HostArray) -> list[Sums]:
        own = totals
        if xp is np:  # threads share no sums, so that they need no locks and keep their order
            top, bottom = some[0] // cols - WINDOW, some[-1] // cols + WINDOW + len(taper)
            own = empty_sums(max(int(top), 0), min(int(bottom), rows))
        add_patches(xp.asarray(some), *own)
        return [] if own is totals else own

    length = max(least_run, cols) if xp is np else _GPU_REFERENCES
    runs = [references[start : start + length] for start in range(0, len(references), length)]
    at_once = 12 * thread_count() if xp is np else 1
    for done in range(0, len(runs), at_once):
        progress(done, len(runs))
        for own in map_chunks(xp, visit, runs[done : done + at_once]):
            for total, sums in zip(totals, own, strict=False):
                place = slice(sums.first, sums.first + len(sums.weights))
                total.values[place] += sums.values
                total.weights[place] += sums.weights
    return [_mean(xp, total, shape, taper) for total in totals]


def _mean(xp: Namespace, total: Sums, shape: tuple[int, int, int], taper: HostArray) -> Array:
    # Flat shifts will do, since no patch starts near enough to a row's end to wrap around.
    weights = total.weights
    for stride in (shape[1], 1):
        spread = xp.zeros_like(weights)
        for shift, factor in enumerate(taper.tolist()):
            spread[shift * stride :] += factor * weights[: len(weights) - shift * stride]
        weights = spread
    mean = total.values
    mean /= xp.maximum(weights, 1e-30)[:, None]
    return mean.reshape(shape)
