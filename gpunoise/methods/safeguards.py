"""What the named methods must not do to a tile: lose its light, or darken what is saturated.

Both are judged from the result, which stays exactly as it is where neither has happened.
"""

from dataclasses import dataclass

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.bands import Measurements
from gpunoise.noise.bounds import find_clipping, have_piles
from gpunoise.noise.faults.saturation import saturated
from gpunoise.noise.faults.stuck import fill_regions
from gpunoise.ops.blur import blur

_LEAST_DRIFT = 0.01
"""In deviations of the noise. A band's mean may move this far, however sure the move is."""
_SURE_OF_ONE_BAND, _SURE_OF_ALL = 3.5, 2.0
"""Standard errors. Each band of a cube is one more chance for a false alarm."""
_SPREADING_STEPS = 1, 2, 4, 8
"""They average some 500 pixels, so the light comes back with 4% of the noise's deviation."""
_LEAST_REGION = 9


def saturation_levels(excerpt: Measurements, deviations: HostArray) -> HostArray:
    """(2, active): the values at which a scene with noise of these `deviations` may saturate.

    A region on a band's greatest value is evidence enough. One on its least may be a dark patch of
    photon counts, so that side counts only if it is clipped.
    """
    pixels, extremes = excerpt.sample(), excerpt.extremes
    sample, low = pixels.read(), np.full_like(extremes[0], -np.inf)
    if have_piles(extremes, sample).any():
        neighbours = [each.read() for each in pixels.neighbours()]
        regions = fill_regions(extremes, sample, neighbours)
        low = find_clipping(extremes, sample, neighbours, deviations, regions).clipped_at[0]
    return np.stack([low, extremes[1]])


@dataclass(frozen=True)
class Safeguards:
    """Arrays run over the active bands of one scene."""

    deviations: HostArray
    """Of the noise."""
    unbiased_between: HostArray
    """(2, active): what is removed must average zero wherever the result lies in this range.

    It is empty for a band in which the method has reason to move the mean, such as impulses.
    """
    saturates_at: HostArray
    """(2, active), and not finite for a side that does not."""

    def enforce(self, measured: Measurements, output: Array, repairs: Array | None = None) -> None:
        """Mend the core of a tile's `output` in place, and clear the `repairs` that this undoes."""
        xp, core, table = (
            measured.xp,
            measured.tile.core,
            [self.saturates_at, self.unbiased_between],
        )
        levels, ranges = xp.asarray(np.stack(table).astype(measured.cube.dtype))
        removed, counts, on_levels = _band_totals(measured, output, levels, ranges)
        drifted = drifted_bands(removed, counts, self.deviations)
        may_saturate = on_levels >= _LEAST_REGION
        for band in np.flatnonzero(drifted | may_saturate).tolist():
            window = np.s_[:, :, int(measured.active[band])]
            values, result = measured.cube.read(window), output[window]
            low, high = measured.limits[:, band].astype(values.dtype)
            judged = (values >= low) & (values <= high) & _between(result, ranges[:, band])
            if may_saturate[band]:
                regions = saturated(values[:, :, None], levels[:, band, None])[:, :, 0]
                xp.copyto(result, values, where=regions)
                judged &= ~regions
                if repairs is not None:
                    repairs[:, :, band] *= ~regions
            if drifted[band]:
                _restore_light(values[core], result[core], judged[core])


def drifted_bands(removed: HostArray, counts: HostArray, deviations: HostArray) -> HostArray:
    """True where the mean has moved beyond chance, in each band by itself or in all together.

    `removed` is the sum of so many `counts` of residuals, under noise of these `deviations`.
    """
    judged = (deviations > 0) & (counts > 0)
    scores = np.where(judged, removed, 0) / np.where(judged, deviations, 1)

    def beyond(total: HostArray, count: HostArray, errors: float) -> HostArray:
        return np.abs(total) > np.maximum(errors * np.sqrt(count), _LEAST_DRIFT * count)

    together = beyond(scores.sum(), counts[judged].sum(), _SURE_OF_ALL)
    return judged & (together | beyond(scores, counts, _SURE_OF_ONE_BAND))


def residual_totals(values: Array, result: Array, ranges: Array) -> Array:
    """(2, bands): the sum and the count of the residuals where `result` is within its `ranges`."""
    xp = namespace(values)
    counted = ~xp.isnan(values) & _between(result, ranges)
    removed = xp.where(counted, values, 0) - xp.where(counted, result, 0)
    pixels = tuple(range(values.ndim - 1))
    return xp.stack([part.sum(axis=pixels, dtype=np.float64) for part in (removed, counted)])


def _between(values: Array, limits: Array) -> Array:
    return (values > limits[0]) & (values < limits[1])


def _band_totals(measured: Measurements, output: Array, levels: Array, ranges: Array) -> HostArray:
    """(3, active): the sum and the count of the core's residuals, and the values on `levels`."""
    xp, (rows, cols, bands) = measured.xp, measured.cube.shape
    active, step = xp.asarray(measured.active), max(1, chunk_elements(xp) // (cols * bands))
    in_overlap = xp.ones((rows, cols, 1), bool)
    in_overlap[measured.tile.core] = False

    def totals(top: int) -> Array:
        strip = np.s_[top : top + step]
        values, result = measured.read(strip), output[strip].take(active, axis=2)
        on_levels = ((values == levels[0]) | (values == levels[1])).sum(axis=(0, 1))
        xp.copyto(values, np.nan, where=in_overlap[strip])
        return xp.concatenate([residual_totals(values, result, ranges), on_levels[None]])

    return to_host(sum(map_chunks(xp, totals, range(0, rows, step))))


def _restore_light(values: Array, result: Array, judged: Array) -> None:
    """Add to the `judged` part of a picture's `result` the local mean of what was removed there."""
    xp = namespace(values)
    removed, weights = xp.where(judged, values - result, 0), judged.astype(np.float32)
    for step in _SPREADING_STEPS:
        removed, weights = blur(removed, step), blur(weights, step)
    result += judged * removed / xp.maximum(weights, 1e-12)
