"""The quick spatial filter: each channel alone, by its wavelet detail."""

from collections.abc import Callable

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.tiling import Cut, Overlap, Window, cut, whole
from gpunoise.ops.wavelet_filter import REACH, detail_variances, wavelet_filter

_CHANNELS = 8
"""So many are filtered at once, in blocks that stay in a CPU's cache."""


def filter_wavelets(
    noisy: Array,
    tables: HostArray,
    thresholds: HostArray | float,
    variances: Callable[[Window, slice], Array | float] = lambda *_: 1.0,
) -> Array:
    """The (rows, cols, channels) `noisy`, less the detail below `thresholds` times its noise's.

    That has `tables` of its covariance between pixels, times the `variances` in a window of some
    channels.
    """
    xp, (rows, cols, channels) = namespace(noisy), noisy.shape
    table = np.vstack([part * np.ones(channels) for part in (thresholds, detail_variances(tables))])
    table, denoised = xp.asarray(table.astype(noisy.dtype)), xp.empty_like(noisy)

    def filter_block(job: tuple[Cut, slice]) -> None:
        block, part = job
        own = xp.ascontiguousarray(noisy[*block.outer, part])
        # Whole rows of settings let NumPy's inner loops run over more than a few channels.
        wide = xp.ascontiguousarray(xp.broadcast_to(table[:, None, part], (4, *own.shape[1:])))
        filtered = wavelet_filter(own, variances(block.outer, part), wide[0], wide[1:], gentle=True)
        denoised[*block.core, part] = filtered[block.within]

    pixels = 3 * chunk_elements(xp) // min(channels, _CHANNELS)
    blocks = cut(whole((rows, cols)), (rows, cols), pixels, Overlap(REACH))
    parts = [slice(first, first + _CHANNELS) for first in range(0, channels, _CHANNELS)]
    map_chunks(xp, filter_block, [(block, part) for block in blocks for part in parts])
    return denoised
