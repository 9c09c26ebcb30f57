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
    in_levels = np.broadcast_to(detail_variances(tables) * thresholds, (3, channels))
    in_levels, denoised = xp.asarray(in_levels.astype(noisy.dtype)), xp.empty_like(noisy)

    def filter_block(job: tuple[Cut, slice]) -> None:
        block, part = job
        own = xp.ascontiguousarray(noisy[*block.outer, part])
        variance = variances(block.outer, part)
        # Whole rows of noise levels let NumPy's inner loops run over more than a few channels.
        shares = xp.ascontiguousarray(xp.broadcast_to(in_levels[:, None, part], (3, *own.shape[1:])))
        denoised[*block.core, part] = wavelet_filter(own, variance, 1.0, shares)[block.within]

    pixels = 3 * chunk_elements(xp) // min(channels, _CHANNELS)
    blocks = cut(whole((rows, cols)), (rows, cols), pixels, Overlap(REACH))
    parts = [slice(first, first + _CHANNELS) for first in range(0, channels, _CHANNELS)]
    map_chunks(xp, filter_block, [(block, part) for block in blocks for part in parts])
    return denoised
