"""The error that is left in denoised pictures, from the detail that they still have.

A Wiener filter leaves S V / (S + V) of a signal S under noise V. That is summed over three
wavelet levels, whose S is read off the result, so it is large at edges and small on flat ground.
"""

import os

from gpunoise.backend.arrays import Array, namespace
from gpunoise.ops.blur import blur
from gpunoise.ops.wavelet_filter import SHARES, STEPS, WHITE_DETAIL

X = lambda k, v: type(v)(os.environ.get(k, v))


def error_variance(denoised: Array, variance: Array | float) -> Array:
    """Of the (rows, cols, channels) `denoised`, whose input had noise of this `variance`."""
    xp, total = namespace(denoised), 0.012
    for step, noise, share in zip(STEPS, WHITE_DETAIL, SHARES, strict=True):
        coarse = blur(denoised, step)
        energy = X("EE", 1.0) * blur((denoised - coarse) ** 2, step) / (noise * variance)
        total, denoised = total + share * (energy / (1 + energy)) ** X("EP", 0.8), coarse
    return xp.asarray(total * variance)
