"""Visit reference patches all over a picture, and average what their groups say of each pixel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.backend.threads import map_chunks, thread_count
from gpunoise.ops.block_matching import WINDOW, Guide, match_blocks, patch_sums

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
    """int32 patches, `step` apart, that cover the picture or its `wanted` pixels."""
    down, across = (
        np.unique(np.r_[0, np.arange(shift, side - patch, min(step, patch)), side - patch])
        for side in (rows, cols)
    )
    references = (down[:, None] * cols + across).astype(np.int32)
    if wanted is None:
        return references.reshape(-1)
    return references[patch_sums(wanted.astype(np.uint8), patch)[np.ix_(down, across)] > 0]


def aggregate(
    guide: Guide,
    references: HostArray,
    members: int,
    channels: int,
    taper: HostArray,
    add_groups: Callable[[Array, Sums], None],
    progress: Callable[[int, int], None],
) -> Array:
    """(rows, cols, channels): the weighted mean of all that `add_groups(groups, sums)` adds.

    `taper` weighs a patch's rows, and its columns. Pixels that no patch covers are zero.
    """
    xp, rows, cols = namespace(guide.planes), guide.rows, guide.planes.shape[2]

    def empty_sums(top: int, bottom: int) -> Sums:
        pixels = (bottom - top) * cols
        values, weights = xp.zeros((pixels, channels), np.float32), xp.zeros(pixels, np.float32)
        return Sums(values, weights, top * cols)

    total = empty_sums(0, rows)

    def visit(some: HostArray) -> Sums:
        sums = total
        if xp is np:  # threads share no sums, so that they need no locks and keep their order
            top, bottom = some[0] // cols - WINDOW, some[-1] // cols + WINDOW + guide.patch
            sums = empty_sums(max(int(top), 0), min(int(bottom), rows))
        add_groups(match_blocks(guide, xp.asarray(some), members), sums)
        return sums

    length = max(_CPU_REFERENCES, cols) if xp is np else _GPU_REFERENCES
    runs = [references[start : start + length] for start in range(0, len(references), length)]
    at_once = 12 * thread_count() if xp is np else 1
    for done in range(0, len(runs), at_once):
        progress(done, len(runs))
        for sums in map_chunks(xp, visit, runs[done : done + at_once]):
            if sums is not total:
                place = slice(sums.first, sums.first + len(sums.weights))
                total.values[place] += sums.values
                total.weights[place] += sums.weights

    weights = total.weights.reshape(rows, cols)
    for _ in range(2):
        spread = xp.zeros_like(weights)
        for shift, factor in enumerate(taper.tolist()):
            spread[shift:] += factor * weights[: len(weights) - shift]
        weights = spread.T
    mean = total.values.reshape(rows, cols, channels)
    mean /= xp.maximum(weights, 1e-30)[:, :, None]
    return mean
