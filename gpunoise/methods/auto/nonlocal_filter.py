"""Denoising a picture of a few channels by groups of similar patches, in two passes.

The first shrinks each group's singular values. The second is a Wiener filter whose covariances
come from the first.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.noise.samples import marchenko_pastur_edge
from gpunoise.ops.aggregation import Sums, aggregate, reference_grid
from gpunoise.ops.block_matching import make_guide, match_blocks, picture_to_match
from gpunoise.ops.group_filter import GroupFilter, PatchNoise
from gpunoise.progress import Progress

BATCH = 14
"""The most channels that are filtered together. More are split, and share their groups."""
_GUIDE_CHANNELS = 3
_LEAST_ENERGY = 0.03
"""No pattern in a patch is taken to have less noise, so that each can be filtered."""
# Fitted by least squares to the optimal shrinker of Gavish and Donoho, in units of the largest
# eigenvalue that noise alone gives.
_SHRINKER_STRENGTH = 0.71
_SHRINKER_STEPS: tuple[float, ...] = (1.08, -1.73, -1.54)


@dataclass(frozen=True)
class Pass:
    patch: int
    step: int
    """Between reference patches. It may exceed their size, as large groups reach those between."""
    members: int
    strength: float = 1.0
    weighted: bool = False


_PASSES = {
    1: (Pass(8, 4, 48, 1.0, True), Pass(9, 4, 64, 0.6, True)),
    2: (Pass(5, 4, 64), Pass(7, 4, 64, 0.6)),
    3: (Pass(4, 4, 96), Pass(6, 4, 64, 0.8)),
    5: (Pass(3, 4, 96), Pass(5, 4, 64, 0.8)),
    8: (Pass(2, 3, 64), Pass(4, 4, 48, 1.1)),
    BATCH: (Pass(2, 4, 128), Pass(3, 4, 64, 1.2)),
}
"""By the most channels that they serve."""
FAINT_PASSES = Pass(9, 4, 64, 1.0, True), Pass(11, 4, 96, 0.5, True)
_FAINT = 3.0
"""A grey picture with less than this many times the noise's variance needs larger patches."""


class ChannelNoise(NamedTuple):
    """A batch's covariance at each pixel is its (rows, cols, terms) `amounts` times `shapes`."""

    amounts: Array
    shapes: HostArray


def batches(channels: int) -> list[slice]:
    """The channels that are filtered together."""
    return [slice(first, min(first + BATCH, channels)) for first in range(0, channels, BATCH)]


def is_faint(variances: HostArray) -> bool:
    """Whether channels with these variances, under noise of 1, are one faint grey picture."""
    return len(variances) == 1 and bool(variances[0] < _FAINT)


@dataclass
class NonLocalFilter:
    """For pictures whose channels come strongest first, with noise of about 1."""

    tables: HostArray
    """The noise's correlation between pixels, by their distance: for all channels, or for each."""
    present: HostArray
    """(rows, cols): False where a pixel is interpolated, and so a poor match for others."""
    wanted: HostArray | None
    """Where a result is needed, if not everywhere."""
    progress: Progress
    passes: tuple[Pass, Pass] | None = None
    """In place of those for so many channels."""

    @property
    def is_correlated(self) -> bool:
        return bool(self.tables.reshape(len(self.tables), -1)[:, 1:].any())

    def shrink(self, noisy: Array, noise: list[ChannelNoise] | None) -> Array:
        """The first pass."""
        return self._filter(noisy, None, noise)

    def wiener(self, noisy: Array, pilot: Array, noise: list[ChannelNoise] | None) -> Array:
        """The second pass, which overwrites `noisy`."""
        copies = _copies(noisy)
        denoised = self._filter(noisy, pilot, noise)
        return denoised if copies is None else _average_copies(denoised, *copies)

    def _filter(self, noisy: Array, pilot: Array | None, noise: list[ChannelNoise] | None) -> Array:
        channels = min(noisy.shape[2], BATCH)
        plan = _PASSES[min(most for most in _PASSES if most >= channels)]
        plan = self.passes or plan
        chosen = plan[pilot is not None]
        if pilot is not None and self.is_correlated and self.passes is None:
            chosen = replace(chosen, members=max(chosen.members, 80))  # each tells less
        return self._pass(chosen, noisy, pilot, noise)

    def _pass(
        self, chosen: Pass, noisy: Array, pilot: Array | None, noise: list[ChannelNoise] | None
    ) -> Array:
        xp, (rows, cols, channels) = namespace(noisy), noisy.shape
        parts, in_place = batches(channels), pilot is not None
        patch = max(1, min(chosen.patch, rows // 2, cols // 2))
        leading = np.s_[:, :, :_GUIDE_CHANNELS]
        matched = picture_to_match(noisy[leading], None if pilot is None else pilot[leading])
        handicap = None
        if not self.present.all():
            handicap = xp.asarray(~self.present * np.float32(3 * matched.shape[2]))
        guide = make_guide(matched, patch, handicap)
        members = min(chosen.members, guide.candidates)
        taper = np.kaiser(patch, 2)
        step = chosen.step if patch == chosen.patch else min(chosen.step, patch)
        shift = 0 if pilot is None else chosen.step // 2
        references = reference_grid(rows, cols, patch, step, shift, self.wanted)

        stage = "Filtering" if pilot is None else "Filtering again"
        denoised = noisy if in_place else noisy.copy()
        # Matching again for each batch costs little, and only one batch is ever held in copy.
        for index, part in enumerate(parts):
            own = xp.ascontiguousarray(noisy[:, :, part], np.float32)
            coloured = self._patch_noise(own, None if noise is None else noise[index], patch)
            if pilot is None:
                edge = marchenko_pastur_edge(patch**2 * own.shape[2], members)
                guess, strength, steps = own, _SHRINKER_STRENGTH * edge, _SHRINKER_STEPS
            else:
                guess, strength, steps = pilot[:, :, part], chosen.strength, ()
            add_groups = GroupFilter(own, guess, coloured, taper, strength, steps, chosen.weighted)

            def report(done: int, total: int, before: int = index) -> None:
                self.progress(stage, before * total + done, len(parts) * total)

            def add(some: Array, sums: Sums, add_groups: GroupFilter = add_groups) -> None:
                add_groups(match_blocks(guide, some, members).patches, sums)

            (found,) = aggregate(xp, own.shape, references, taper, add, report)
            if pilot is not None and step > patch:  # a pixel that no group took keeps its pilot
                xp.copyto(found, own - guess, where=found == 0)
            denoised[:, :, part] -= found
        return denoised

    def _patch_noise(self, own: Array, noise: ChannelNoise | None, patch: int) -> PatchNoise | None:
        xp = namespace(own)
        if noise is None and not self.is_correlated:
            return None
        if noise is None:
            noise = ChannelNoise(
                xp.ones((*own.shape[:2], 1), np.float32), np.eye(own.shape[2])[None]
            )
        places = np.indices((patch, patch)).reshape(2, -1)
        energies, axes = np.linalg.eigh(
            self.tables[:, *np.abs(places[:, :, None] - places[:, None])]
        )
        roots = axes * np.sqrt(np.maximum(energies, _LEAST_ENERGY))[:, None] @ axes.mT
        roots = (
            np.broadcast_to(roots, (own.shape[2], *roots.shape[1:]))
            .swapaxes(0, 1)
            .reshape(-1, patch**2)
        )
        correlation = roots @ roots.T
        return PatchNoise(noise.amounts, xp.asarray(noise.shapes), xp.asarray(correlation))


def _copies(noisy: Array) -> tuple[Array, Array] | None:
    """Where a pixel repeats the one below, and the one beside, as resampling makes it do."""
    if noisy.shape[2] < _GUIDE_CHANNELS + 2:  # fewer could agree by chance
        return None
    xp, some = namespace(noisy), noisy[:, :, : _GUIDE_CHANNELS + 2]
    gaps = xp.abs(some[1:] - some[:-1]), xp.abs(some[:, 1:] - some[:, :-1])
    below, beside = (gap @ xp.ones(some.shape[2], gap.dtype) < 0.01 for gap in gaps)
    return (below[:, :, None], beside[:, :, None]) if bool(below.any() | beside.any()) else None


def _average_copies(denoised: Array, below: Array, beside: Array) -> Array:
    """Copies have one signal, but different neighbours have told of it."""
    for picture, same in ((denoised, below), (denoised.swapaxes(0, 1), beside.swapaxes(0, 1))):
        for first in (0, 1):
            upper, lower = picture[first:-1:2], picture[first + 1 :: 2]
            half = (lower - upper) * same[first::2] / 2
            upper += half
            lower -= half
    return denoised
