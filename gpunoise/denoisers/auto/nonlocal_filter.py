"""Denoising a picture of a few channels by groups of similar patches, in two passes.

The first shrinks each group's singular values. The second is a Wiener filter whose covariances
come from the first.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.denoisers import Progress
from gpunoise.ops.aggregation import Sums, aggregate, reference_grid
from gpunoise.ops.block_matching import make_guide
from gpunoise.ops.group_filter import GroupFilter, PatchNoise

BATCH = 14
"""The most channels that are filtered together. More are split, and share their groups."""
_GUIDE_CHANNELS = 3
# Fitted by least squares to the optimal shrinker of Gavish and Donoho, in units of the largest
# eigenvalue that noise alone gives.
_SHRINKER_STRENGTH, _SHRINKER_STEPS = 0.71, (1.08, -1.73, -1.54)
_NOISE_IN_GUIDE = 0.1
"""The pilot is too smooth to tell fine textures apart, so it is matched with a little added."""


@dataclass(frozen=True)
class Pass:
    patch: int
    step: int
    members: int
    strength: float = 1.0


_PASSES = {
    1: (Pass(8, 4, 48), Pass(9, 4, 64, 0.6)),
    2: (Pass(5, 4, 64), Pass(7, 4, 64, 0.6)),
    3: (Pass(4, 3, 96), Pass(6, 4, 64, 0.7)),
    5: (Pass(3, 3, 96), Pass(4, 3, 48, 1.0)),
    BATCH: (Pass(2, 2, 96), Pass(3, 3, 48, 1.25)),
}
"""By the most channels that they serve."""


class ChannelNoise(NamedTuple):
    """A batch's covariance at each pixel is its (rows, cols, terms) `amounts` times `shapes`."""

    amounts: Array
    shapes: HostArray


def batches(channels: int) -> list[slice]:
    """The channels that are filtered together."""
    return [slice(first, min(first + BATCH, channels)) for first in range(0, channels, BATCH)]


@dataclass
class NonLocalFilter:
    """For pictures whose channels come strongest first, with noise of about 1."""

    pixel_correlation: HostArray
    present: HostArray
    """(rows, cols): False where a pixel is interpolated, and so a poor match for others."""
    wanted: HostArray | None
    """Where a result is needed, if not everywhere."""
    dense: bool
    """Whether to take references more closely, at two to four times the cost."""
    progress: Progress

    def shrink(self, noisy: Array, noise: list[ChannelNoise] | None) -> Array:
        """The first pass."""
        return self._filter(noisy, None, noise)

    def wiener(self, noisy: Array, pilot: Array, noise: list[ChannelNoise] | None) -> Array:
        """The second pass."""
        return self._filter(noisy, pilot, noise)

    def _filter(self, noisy: Array, pilot: Array | None, noise: list[ChannelNoise] | None) -> Array:
        xp, (rows, cols, channels) = namespace(noisy), noisy.shape
        parts = batches(channels)
        plan = _PASSES[min(most for most in _PASSES if most >= min(channels, BATCH))]
        chosen = plan[pilot is not None]
        if self.dense:
            chosen = replace(chosen, step=(chosen.step + 1) // 2, members=chosen.members * 4 // 3)
        patch = max(1, min(chosen.patch, rows // 2, cols // 2))
        matched = noisy[:, :, :_GUIDE_CHANNELS]
        if pilot is not None:
            matched = (
                _NOISE_IN_GUIDE * matched + (1 - _NOISE_IN_GUIDE) * pilot[:, :, :_GUIDE_CHANNELS]
            )
        handicap = None
        if not self.present.all():
            handicap = xp.asarray(~self.present * np.float32(3 * matched.shape[2]))
        guide = make_guide(matched, patch, handicap)
        members = min(chosen.members, guide.candidates)
        taper = np.kaiser(patch, 0 if pilot is None else 2)
        shift = 0 if pilot is None else chosen.step // 2
        references = reference_grid(rows, cols, patch, chosen.step, shift, self.wanted)

        filters = []
        for index, part in enumerate(parts):
            own = xp.ascontiguousarray(noisy[:, :, part], np.float32)
            coloured = self._patch_noise(own, None if noise is None else noise[index], patch)
            if pilot is None:
                edge = (1 + patch * np.sqrt(own.shape[2] / members)) ** 2
                strength = chosen.strength * _SHRINKER_STRENGTH * edge
                filters.append(GroupFilter(own, own, coloured, taper, strength, _SHRINKER_STEPS))
            else:
                filters.append(
                    GroupFilter(own, pilot[:, :, part], coloured, taper, chosen.strength)
                )

        def add_groups(groups: Array, sums: list[Sums]) -> None:
            for each, its_sums in zip(filters, sums, strict=True):
                each(groups, its_sums)

        widths = [part.stop - part.start for part in parts]
        progress = partial(self.progress, "Filtering" if pilot is None else "Filtering again")
        found = aggregate(guide, references, members, widths, taper, add_groups, progress)
        denoised = noisy.copy()
        for part, removed in zip(parts, found, strict=True):
            denoised[:, :, part] -= removed
        return denoised

    def _patch_noise(self, own: Array, noise: ChannelNoise | None, patch: int) -> PatchNoise | None:
        xp = namespace(own)
        if noise is None and not self.pixel_correlation.any():
            return None
        if noise is None:
            noise = ChannelNoise(
                xp.ones((*own.shape[:2], 1), np.float32), np.eye(own.shape[2])[None]
            )
        down, across = (
            toeplitz(np.r_[1, lags, np.zeros(patch)][:patch]) for lags in self.pixel_correlation
        )
        energies, axes = np.linalg.eigh(np.kron(down, across))
        correlation = axes * np.maximum(energies, 0.02) @ axes.T
        return PatchNoise(noise.amounts, xp.asarray(noise.shapes), xp.asarray(correlation))
