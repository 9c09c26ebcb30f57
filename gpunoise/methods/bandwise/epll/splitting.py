"""Half-quadratic splitting: estimate patches and average them, at a falling level of noise."""

import functools
import math

import numpy as np

from gpunoise.backend.arrays import Array, namespace
from gpunoise.methods.bandwise.epll.prior import PatchPrior
from gpunoise.methods.bandwise.stack import LEAST_RUN, Report, Stack, in_shares
from gpunoise.ops.aggregation import Sums, aggregate
from gpunoise.ops.block_energies import SIDE
from gpunoise.ops.patch_mixture import Mixture, add_estimates, choose_components

BETAS = (1, 4, 8, 16, 32)
"""In units of 1 / σ²."""
_STEP = 4
_SHIFTS = (0, 2, 1, 3, 0)
"""Each round has its own grid of patches, so that none leaves its pattern."""
_TAPER = np.kaiser(SIDE, 2.5)


def denoise(stack: Stack, report: Report, prior: PatchPrior) -> Array:
    """Each picture on its own. Those of like contrast share their tables, and run as a batch."""
    xp = namespace(stack.pictures)
    levels = np.rint(2 * np.log2(stack.contrasts))
    denoised = xp.empty(stack.pictures.shape, np.float32)
    for level in np.unique(levels).tolist():
        before, share = float(np.mean(levels < level)), float(np.mean(levels == level))

        def report_part(done: float, before: float = before, share: float = share) -> None:
            report(before + share * done)

        alike = xp.asarray(np.flatnonzero(levels == level))
        some = Stack(
            stack.pictures[alike],
            None if stack.present is None else stack.present[alike],
            stack.wanted,
            stack.contrasts[levels == level],
        )
        denoised[alike] = _split(some, prior, int(level), report_part)
    return denoised


@functools.lru_cache(maxsize=32)
def _mixture(prior: PatchPrior, level: int) -> Mixture:
    """For a contrast of √2 ** `level` times the noise."""
    return prior.against_noise(2 ** (level / 2))


def _split(stack: Stack, prior: PatchPrior, level: int, report: Report) -> Array:
    xp = namespace(stack.pictures)
    estimate = noisy = stack.pictures.reshape(-1, stack.pictures.shape[2])
    shape = len(noisy), noisy.shape[1], 1
    taper = xp.asarray(np.outer(_TAPER, _TAPER).astype(np.float32))
    # A round's noise is σ / √β, which the kernels want as 1. All rounds have the same axes.
    rounds = [_mixture(prior, level + round(math.log2(beta))) for beta in BETAS]
    axes, columns = xp.asarray(rounds[0].axes), xp.asarray(rounds[0].columns)
    for index, (beta, shift, own) in enumerate(zip(BETAS, _SHIFTS, rounds, strict=True)):
        mixture = Mixture(axes, columns, *map(xp.asarray, (own.ranks, own.terms, own.lines)))
        add = functools.partial(_add_patches, estimate * math.sqrt(beta), mixture, taper)
        patches, progress = stack.references(_STEP, shift), in_shares(report, index, len(BETAS))
        (mean,) = aggregate(xp, shape, patches, _TAPER, add, progress, 1, LEAST_RUN)
        estimate = (noisy + math.sqrt(beta) * mean[:, :, 0]) / (1 + beta)
        if stack.present is not None:  # a gap has no data to return to
            xp.copyto(
                estimate, mean[:, :, 0] / math.sqrt(beta), where=~stack.present.reshape(noisy.shape)
            )
    return estimate.reshape(stack.pictures.shape)


def _add_patches(
    picture: Array, mixture: Mixture, taper: Array, patches: Array, sums: Sums
) -> None:
    chosen = choose_components(picture, patches, mixture)
    add_estimates(picture, patches, chosen, mixture, taper, sums)
