"""The quick spatial filter: each channel alone, by its wavelet detail."""

from collections.abc import Callable
from itertools import product

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.tiling import Cut, Overlap, Window, cut, whole
from gpunoise.ops.wavelet_filter import REACH, detail_variances, shrinkage_tables, wavelet_filter

_CHANNELS = 8
"""A CPU filters so many at once, in blocks that stay in its cache."""


def filter_wavelets(
    noisy: Array,
    tables: HostArray,
    thresholds: HostArray | float,
    variances: Callable[[Window, slice], Array | None] = lambda *_: None,
    gentle: bool = True,
) -> Array:
    """The (rows, cols, channels) `noisy`, less the detail below `thresholds` times its noise's.

    That has `tables` of its covariance between pixels, times any `variances` in a window of some
    channels.
    """
    xp, (rows, cols, channels) = namespace(noisy), noisy.shape
    limits = np.vstack(
        [part * np.ones(channels) for part in (thresholds, detail_variances(tables))]
    )
    width, denoised = _CHANNELS if xp is np else channels, xp.empty_like(noisy)
    parts = [slice(first, first + width) for first in range(0, channels, width)]
    shrinkage = [
        shrinkage_tables(xp, noisy.dtype, limits[0, part], limits[1:, part], gentle)
        for part in parts
    ]

    def filter_block(job: tuple[Cut, tuple[slice, Array]]) -> None:
        block, (part, table) = job
        own = xp.ascontiguousarray(noisy[*block.outer, part])
        filtered = wavelet_filter(own, variances(block.outer, part), table)
        denoised[*block.core, part] = filtered[block.within]

    pixels = 3 * chunk_elements(xp) // min(channels, width)
    blocks = cut(whole((rows, cols)), (rows, cols), pixels, Overlap(REACH))
    map_chunks(xp, filter_block, list(product(blocks, zip(parts, shrinkage, strict=True))))
    return denoised
