"""The error that is left in denoised pictures, from the detail that they still have.

A Wiener filter leaves S V / (S + V) of a signal S under noise V. That is summed over three
wavelet levels, whose S is read off the result, so it is large at edges and small on flat ground.
"""

from gpunoise.backend.arrays import Array, namespace
from gpunoise.engine.inpainting import inpaint
from gpunoise.ops.blur import blur
from gpunoise.ops.wavelet_filter import SHARES, WHITE_DETAIL, levels_of

_COARSE = 0.006
"""The share of the noise's variance that stays in any case, in waves broader than the levels."""
_LOST_DETAIL = 0.8
"""Below 1, because the filter removes faint detail, which the result then cannot show."""
_GAP_DETAIL, _GAP_COARSE = 1.1, 0.15
"""An interpolation's error, over the energy of the detail around it and over that of the rest."""


def error_variance(denoised: Array, variance: Array | float, share_left: float = 1.0) -> Array:
    """Of the (rows, cols, channels) `denoised`, whose input had noise of this `variance`.

    Its filter leaves `share_left` times the error of a Wiener filter on wavelets.
    """
    total = _COARSE
    for level, noise, share in zip(levels_of(denoised), WHITE_DETAIL, SHARES, strict=True):
        energy = level.energy / (noise * variance)
        total = total + share_left * share * (energy / (1 + energy)) ** _LOST_DETAIL
    return namespace(denoised).asarray(total * variance)


def interpolation_variance(denoised: Array, known: Array) -> Array:
    """What `denoised` lacks where it is not `known`: the detail at each level that a gap hides."""
    xp, total = namespace(denoised), 0.0
    hidden = gaps = (~known).astype(denoised.dtype)
    for level in levels_of(denoised):
        step, energy = level.step, level.energy
        total = total + _GAP_DETAIL * hidden * blur(blur(inpaint(energy, known), step), 2 * step)
        hidden = blur(hidden, step)
    return xp.asarray(gaps * (total + _GAP_COARSE * hidden**2 * level.coarse.var(axis=(0, 1))))
