"""How the variance of white noise grows with a picture's brightness, from its 8×8 blocks.

A block counts if it looks white: its middle frequencies hold no more than its high ones. That
says nothing of its level, so noise with long tails is measured without bias.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, device_key, namespace, to_host
from gpunoise.noise.variance import VarianceLaw, fit_terms
from gpunoise.ops.block_energies import SIDE, block_energies, energy_table
from gpunoise.ops.quantiles import order_statistics

_U, _V = np.indices((SIDE, SIDE))
_HIGH = _U + _V >= 6
_SETS = np.stack([(_U + _V >= 2) & ~_HIGH, _HIGH & (_U % 2 == 0), _HIGH & (_U % 2 == 1)])
"""The middle frequencies, the high ones that they are compared with, and the measured ones."""
_WHITE = 1.4
"""Three quarters of the blocks of pure noise have a lower ratio than this."""
_EVEN = 0.14
"""Of the squared median detail over the variance. Gaussian noise has 0.5, and speckle 0.4."""
_LEAST_WHITE = 0.03
"""The share of the brightest blocks that must look white for their noise to be known."""
_LEAST_BLOCKS = 24
_LEAST_RISE, _LOUDNESS = (6.5, 1.5), (0.03, 0.08)
"""Of the variance from dark to bright, for noise of these shares of a picture's range. Texture
can pass for faint noise that rises, but not for loud."""
_QUIET, _QUIET_OF_NOISE, _LEAST_QUIET_RISE = 0.25, 0.72, 1.45
"""A share of the blocks, and the most that they have of pure noise's variance, with some slack."""
_MOST_RELATIVE = 1.3
"""No sensor's variance is much above the square of its light, as that of one-look speckle is."""
_SHOWS_CURVE = 5.0
_SURE = 25.0
"""The gain in log-likelihood over a constant."""
_TRIMMED = 5.0
_BLOCKS = 4096


@functools.cache
def _table(xp: Namespace, device: int | None) -> Array:
    return xp.asarray(energy_table(_SETS / _SETS.sum(axis=(1, 2), keepdims=True)))


def _usual_detail(planes: Array, stride: int) -> HostArray:
    """(blocks, bands): the median size of the diagonal detail of each block's 2×2 squares."""
    xp, (bands, rows, cols), half = namespace(planes), planes.shape, SIDE // 2
    steps = planes[:, 1::2] - planes[:, : rows - 1 : 2]
    detail = xp.abs(steps[:, :, 1::2] - steps[:, :, : cols - 1 : 2]) / 2
    down, across = (
        xp.asarray(np.arange(0, side - SIDE + 1, stride)[:, None] // 2 + np.arange(half))
        for side in (rows, cols)
    )
    blocks = detail.take(down, axis=1).take(across, axis=3).swapaxes(2, 3)
    return to_host(xp.sort(blocks.reshape(bands, -1, half * half))[:, :, half * half // 2]).T


def _without_unseen_curve(terms: HostArray, brightest: HostArray) -> HostArray:
    """A slight rise up to the `brightest` blocks cannot show that the variance goes on to soar.

    Points of light would then pass for speckle. So the law goes on straight, but for the curve that
    its slope implies if the noise is a share of the light.
    """
    a, b, c = terms
    is_slight = brightest * (b + brightest * c) < _SHOWS_CURVE * a
    unseen = is_slight * np.maximum(c - b * b / (4 * a + 1e-300), 0)
    return np.stack([a, b + 0.8 * unseen * brightest, c - unseen])


@dataclass(frozen=True)
class BlockTable:
    """(blocks, bands) arrays on the host."""

    means: HostArray
    """NaN for a block with a gap."""
    variances: HostArray
    white: HostArray
    even: HostArray
    """Whether a block's energy is in most of its pixels, and not in a few points or strokes."""
    overlap: float
    """How many blocks each pixel is in."""

    @classmethod
    def of(cls, picture: Array) -> Self:
        """Of a (rows, cols, bands) `picture` with NaN where it cannot be used."""
        xp, (rows, cols, bands) = namespace(picture), picture.shape
        stride, half = SIDE // (1 + (rows * cols < _BLOCKS * SIDE**2 / 2)), SIDE // 2
        planes = xp.ascontiguousarray(picture.transpose(2, 0, 1))
        unit = (
            np.abs(np.nan_to_num(to_host(planes[:, ::SIDE, ::SIDE]))).max(axis=(1, 2)).astype(float)
        )
        unit = np.where(unit > 0, unit, 1)
        planes = (planes / xp.asarray(unit.astype(planes.dtype))[:, None, None]).astype(np.float32)
        middle, high, measured = to_host(
            block_energies(planes, _table(xp, device_key(planes)), stride)
        ).mT
        cells = planes[:, : rows // half * half, : cols // half * half]
        cells = cells.reshape(bands, rows // half, half, -1).sum(axis=2)
        cells = to_host(sum(cells[:, :, at::half] for at in range(half))) / SIDE**2
        means = cells[:, 1:] + cells[:, :-1]
        means = (means[:, :, 1:] + means[:, :, :-1])[:, :: stride // half, :: stride // half]
        white = (middle <= _WHITE * high) & (high <= _WHITE**2 * middle)
        even = _usual_detail(planes, stride) ** 2 > _EVEN * high
        means = means.reshape(bands, -1).T * unit
        return cls(means, measured * unit**2, white, even, (SIDE / stride) ** 2)

    def mean_of(self, law: VarianceLaw) -> HostArray:
        """The mean of `law` over each band."""
        known = np.isfinite(self.means)
        return law.at(self.means).sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)

    def rising_law(self) -> VarianceLaw | None:
        """The variance against brightness, if it clearly rises in most bands."""
        known, white = np.isfinite(self.means), self.white & self.even & (self.variances > 0)
        if not (judged := white.sum(axis=0) >= _LEAST_BLOCKS * self.overlap**0.5).any():
            return None
        ranked, last = np.sort(self.means, axis=0), np.maximum(known.sum(axis=0) - 1, 0)
        dark, dim, bright, top = np.nan_to_num(
            np.take_along_axis(ranked, (np.c_[[0.002, 0.1, 0.8, 0.99]] * last).astype(int), 0)
        )

        def quiet(values: HostArray, chosen: HostArray) -> HostArray:
            return order_statistics(values, chosen, (_QUIET,))[0]

        # Texture raises some bright blocks, and noise the quietest of them too.
        brighter = white & (self.means >= order_statistics(self.means, white, (0.7,)))
        low, high = (
            quiet(self.variances, each) for each in (self.white & (self.means <= dim), brighter)
        )
        if (judged := judged & ~(high < _LEAST_QUIET_RISE * low)).mean() < 0.5:
            return None
        unit = np.where(top > dark, top - dark, 1)
        light = np.where(white, np.maximum(self.means - dark, 0) / unit, 0)
        variances = np.where(white, self.variances, 0)
        # Weights start in relative error, which holds however many decades the light spans.
        expected = np.where(white, variances + 1e-3 * variances.mean(axis=0), 1)
        for _ in range(5):
            weights = white * (variances <= _TRIMMED * expected) / (expected * expected + 1e-300)
            sums = [weights * light**power for power in range(5)]
            terms, gain = fit_terms(np.sum(sums, axis=1), np.sum(sums[:3] * variances, axis=1))
            expected = terms[0] + light * (terms[1] + light * terms[2])
            expected = np.where(white, np.maximum(expected, 1e-9 * terms.sum(axis=0)), 1)
        # Points of light make a block the rougher the brighter it is, beyond what any noise does.
        sound = terms.sum(axis=0) < _MOST_RELATIVE * (unit + 3 * np.sqrt(terms[0])) ** 2
        terms[2] = np.minimum(terms[2], _MOST_RELATIVE * unit**2)
        bulk = np.nan_to_num(order_statistics(light, white, (0.9,))[0])
        terms = _without_unseen_curve(terms, bulk)
        law = VarianceLaw(dark, terms / unit ** np.c_[0:3]).floored(1e-9 * terms.sum(axis=0))
        brightest = known & (self.means >= bright)
        seen = (brightest & self.white).sum(axis=0) / np.maximum(brightest.sum(axis=0), 1)
        least_rise = np.interp(np.sqrt(law.at(top)) / unit, _LOUDNESS, _LEAST_RISE)
        sound &= seen > _LEAST_WHITE
        rises = judged & sound & (law.at(top) > least_rise * law.at(dim))
        evidence = gain * _SETS[2].sum() / 2 / self.overlap
        if rises.mean() < 0.5 or (evidence * rises).sum() < _SURE * len(rises) ** 0.5:
            return None

        law = law.where(law.terms.sum(axis=0) > 0, VarianceLaw.constant(np.ones(len(dark))))
        skewness = np.minimum(law.skewness(bright), 1)
        share = (
            quiet(self.variances / law.at(self.means), brighter) * (1 + skewness) / _QUIET_OF_NOISE
        )
        law = law.scaled(np.fmin(share, 1))
        unknown = VarianceLaw.constant(np.full(len(dark), np.nan))
        # A band need not show alone what most others have shown.
        sound &= ~(high < _LEAST_QUIET_RISE * low)
        return law.where(sound & (white.sum(axis=0) >= _LEAST_BLOCKS / 2), unknown)
