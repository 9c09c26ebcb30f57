"""The error that is left in denoised pictures, from the detail that they still have.

A Wiener filter leaves S V / (S + V) of a signal S under noise V. That is summed over three
wavelet levels, whose S is read off the result, so it is large at edges and small on flat ground.
"""

from gpunoise.backend.arrays import Array, namespace
from gpunoise.ops.blur import blur
from gpunoise.ops.wavelet_filter import SHARES, STEPS, WHITE_DETAIL

_COARSE = 0.007
"""The share of the noise's variance that stays in any case, in waves broader than the levels."""
_LOST_DETAIL = 0.8
"""Below 1, because the filter removes faint detail, which the result then cannot show."""


def error_variance(denoised: Array, variance: Array | float, share_left: float = 1.0) -> Array:
    """Of the (rows, cols, channels) `denoised`, whose input had noise of this `variance`.

    Its filter leaves `share_left` times the error of a Wiener filter on wavelets.
    """
    total = _COARSE
    for step, noise, share in zip(STEPS, WHITE_DETAIL, SHARES, strict=True):
        coarse = blur(denoised, step)
        energy = blur((denoised - coarse) ** 2, step) / (noise * variance)
        total = total + share_left * share * (energy / (1 + energy)) ** _LOST_DETAIL
        denoised = coarse
    return namespace(denoised).asarray(total * variance)
