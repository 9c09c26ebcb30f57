"""Photon counts, known by a lattice of values and a variance equal to their mean."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.engine.inpainting import neighbour_sums
from gpunoise.noise.variance import VarianceLaw

FEW_COUNTS = 8.0
"""Below this mean a band reaches zero, and its noise is far from Gaussian."""
_LEAST_LIGHT = 0.1
"""As a share of a count, or of a mean below one. No signal is known to be darker than this."""
_AGREEMENT = 0.75, 1.35


def lattice_step(sample: Array) -> HostArray:
    """The step between each band's values in a (pixels, bands) `sample`, or 0 if there is none."""
    xp = namespace(sample)
    ordered = xp.sort(xp.ascontiguousarray(sample.T), axis=1)
    gaps = ordered[:, 1:] - ordered[:, :-1]
    steps = xp.where(gaps > 0, gaps, np.inf).min(axis=1)
    places = gaps / steps[:, None]
    off = (xp.abs(places - xp.rint(places)) > 0.02).sum(axis=1)
    repeats, known = (gaps == 0).sum(axis=1), (gaps >= 0).sum(axis=1)
    steps, off, repeats, known = to_host(xp.stack([steps, off, repeats, known]))
    return np.where(np.isfinite(steps) & (off <= 0.001 * known) & (repeats > known / 4), steps, 0)


def arrive_independently(counts: Array) -> bool:
    """Whether (rows, cols, bands) `counts` fall into one pixel as readily as into two that touch.

    The strokes of a drawing in two tones do not.
    """
    xp = namespace(counts)
    counts = xp.where(xp.isnan(counts), 0, counts)
    pairs = counts * (counts - 1), counts * neighbour_sums(counts) / 8
    in_one, in_two = to_host(xp.stack([part.sum(dtype=np.float64) for part in pairs]))
    return bool(in_one > in_two / 2 - 2 * np.sqrt(in_two) - 2)


def counts_law(
    steps: HostArray, lows: HostArray, means: HostArray, variances: HostArray
) -> VarianceLaw | None:
    """Poisson's law, if most bands hold few counts of these `steps` and have noise to match."""
    if (steps > 0).mean() < 0.5:
        return None
    # A sparse band may show no step of its own in the sample.
    steps = np.where(steps > 0, steps, np.median(steps[steps > 0]))
    counts = np.maximum((means - lows) / steps, 1e-9)
    if not (few := counts < FEW_COUNTS).any():
        return None
    ratio = np.sum(variances[few] / steps[few] ** 2) / np.sum(counts[few])
    if not (few.mean() > 0.5 and _AGREEMENT[0] < ratio < _AGREEMENT[1]):
        return None
    floor = _LEAST_LIGHT * np.clip(counts, 1e-4, 1) * steps
    return VarianceLaw(lows + floor, np.stack([steps * floor, steps, 0 * steps]))
