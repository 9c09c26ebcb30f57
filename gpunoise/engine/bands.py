"""Which bands of a scene carry measurements, and reading just those from a tile."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import (
    Array,
    HostArray,
    fetch_together,
    namespace,
    send_together,
    to_host,
)
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.tile import Tile
from gpunoise.inputs import Cube
from gpunoise.ops.quantiles import order_statistics

SAMPLE_ELEMENTS = 1 << 19
_SAMPLE_PIXELS_PER_BAND = 16
_SPARSE = 0.15
FENCE_SPANS = 100
"""Values this many times a band's usual span outside that span are fill, not measurements."""


@dataclass(frozen=True)
class ActiveBands:
    """The bands that are neither constant nor flags. The others are idle, and pass through."""

    indices: HostArray
    extremes: HostArray
    """(2, active): each one's least and greatest value in the whole scene."""
    fences: HostArray | None = None
    """(2, active): values beyond these count as missing. None if no value lies that far out."""

    @classmethod
    def find(cls, excerpt: Tile, extremes: HostArray) -> "ActiveBands":
        """From an `excerpt` of a scene, and the (2, bands) `extremes` of all of it."""
        varied = np.flatnonzero(extremes[1] > extremes[0])
        if not len(varied):
            return cls(varied, extremes[:, varied])
        sample = Measurements(excerpt, cls(varied, extremes[:, varied])).sample().read()
        low, high = namespace(sample).asarray(extremes[:, varied].astype(sample.dtype))
        inside = (above := sample > low) & (sample < high)
        # A band of two values is a mask or a flag, and has no noise.
        active, lit = fetch_together(inside.any(axis=0), above.mean(axis=0))
        active, some = active > 0, slice(None, None, max(1, len(sample) // 2000))
        # Unless most bands are as sparse, as those of a few photons are.
        if np.median(lit) < _SPARSE:
            active |= lit < _SPARSE
        usual = order_statistics(sample[some], inside[some], (0.01, 0.99))
        extremes = extremes[:, varied[active]]
        return cls(varied[active], extremes, _fences(extremes, *usual[:, active]))

    @property
    def limits(self) -> HostArray:
        """(2, active): the range of the values that count."""
        return self.extremes if self.fences is None else self.fences

    @property
    def with_data(self) -> HostArray:
        """The `indices`, but for those that `among` has shut out."""
        return self.indices[self.limits[0] < self.limits[1]]

    def among(self, indices: HostArray, otherwise: HostArray) -> "ActiveBands":
        """The bands `indices`. One that is idle here has the range `otherwise`, and no data."""
        found, places = np.isin(indices, self.indices), np.isin(self.indices, indices)
        extremes, fences = otherwise.copy(), np.tile([[np.inf], [-np.inf]], len(indices))
        extremes[:, found], fences[:, found] = self.extremes[:, places], self.limits[:, places]
        return ActiveBands(indices, extremes, None if (fences == extremes).all() else fences)


def _fences(extremes: HostArray, low: HostArray, high: HostArray) -> HostArray | None:
    """Limits that shut out undeclared fill such as −3.4e38, which would swamp every sum."""
    nearer_extreme = np.minimum(low - extremes[0], extremes[1] - high)
    reach = FENCE_SPANS * np.where(high > low, high - low, nearer_extreme)
    fences = np.stack([low - reach, high + reach])
    crossed = (reach > 0) & np.stack([extremes[0] < fences[0], extremes[1] > fences[1]])
    return np.where(crossed, fences, extremes) if crossed.any() else None


class Measurements:
    """The active `bands` of a `tile`, read as floats with NaN for all that is missing."""

    def __init__(self, tile: Tile, bands: ActiveBands) -> None:
        self.tile, self.cube, self.xp, self.bands = tile, tile.cube, tile.cube.xp, bands
        self.active, self.extremes = bands.indices, bands.extremes
        self.limits = np.where(np.isfinite(bands.limits), bands.limits, bands.extremes)
        """(2, active): the range of the values that count."""
        xp, all_active = self.xp, len(self.active) == self.cube.shape[2]
        self._subset = None if all_active else xp.asarray(self.active)
        self._fences = bands.fences
        if bands.fences is not None:
            self._fences = xp.asarray(bands.fences.astype(self.cube.dtype))

    @functools.cached_property
    def occupied(self) -> HostArray:
        """(rows, cols): True where a pixel has a value in an active band."""
        xp, cube = self.xp, self.cube
        if len(self.active) and not bool(xp.isnan(cube.read(np.s_[:, :, self.active[0]])).any()):
            return np.ones(cube.shape[:2], bool)

        def have_data(strip: Array) -> Array:
            present = xp.isfinite(strip)
            return (present if self._subset is None else present.take(self._subset, axis=2)).any(
                axis=2
            )

        return to_host(xp.concatenate(over_strips(cube, have_data)))

    def read(self, window: Any) -> Array:
        """A new, contiguous array of the pixels in `window`, with the active bands last."""
        return self._within_fences(self.cube.read(window))

    def floats(self, window: Any) -> Array:
        """Like `read`, but not to be written to, and infinities may stand for missing data too."""
        return self._within_fences(self.cube.floats(window))

    def _within_fences(self, values: Array) -> Array:
        if self._subset is not None:
            values = values.take(self._subset, axis=-1)
        if self._fences is not None:
            outside = (values < self._fences[0]) | (values > self._fences[1])
            values = self.xp.where(outside, np.nan, values)
        return values

    def write(self, output: Array, window: Any, values: Array, absent: Array) -> None:
        """Put the active bands' `values` into `output[window]`. All else keeps the input's.

        `values` may be overwritten.
        """
        xp, given = self.xp, self.cube.values[window]
        if self._subset is None:
            merged = values.astype(output.dtype, copy=False)
            xp.copyto(merged, given, casting="unsafe", where=absent)
        else:
            merged = given.astype(output.dtype)
            merged[..., self._subset] = xp.where(absent, merged.take(self._subset, axis=-1), values)
        output[window] = merged

    def sample(self, elements: int = SAMPLE_ELEMENTS) -> "PixelSample":
        """Evenly spaced pixels with data, which hold about so many `elements`."""
        xp, occupied, bands = self.xp, self.occupied, len(self.active)
        wanted = max(elements // bands, _SAMPLE_PIXELS_PER_BAND * bands)
        share = min(1.0, wanted / max(int(occupied.sum()), 1))
        rows = np.flatnonzero(occupied.any(axis=1))
        rows = rows[_evenly(np.arange(len(rows)), math.sqrt(share))]
        grid = occupied[rows]
        share = min(1.0, wanted / max(int(grid.sum()), 1))
        which_row, cols = np.nonzero(grid & _evenly(grid.cumsum(axis=1) - 1, share))
        return PixelSample(self, *send_together(xp, rows[which_row], cols))


def _evenly(positions: HostArray, share: float) -> HostArray:
    """True for an evenly spaced `share` of consecutive positions, the first among them."""
    return np.floor(positions * share) > np.floor((positions - 1) * share)


@dataclass(frozen=True)
class PixelSample:
    """Single pixels of a tile, named by their rows and columns on its device."""

    measurements: Measurements
    rows: Array
    cols: Array

    @property
    def window(self) -> tuple[Array, Array]:
        return self.rows, self.cols

    def read(self) -> Array:
        """(pixels, active bands)"""
        return self.measurements.read(self.window)

    def thinned(self, pixels: int) -> "PixelSample":
        """Evenly spaced ones of its pixels: from `pixels` to twice as many, if it has them."""
        step = max(1, len(self.rows) // pixels)
        return replace(self, rows=self.rows[::step], cols=self.cols[::step])

    def neighbours(self) -> list["PixelSample"]:
        """The pixels beside these, then those above or below, where the tile has that extent."""
        xp, (rows, cols) = self.measurements.xp, self.measurements.tile.lines

        def next_to(places: Array, lines: HostArray) -> Array:
            # An excerpt's line may have its true neighbour only after it.
            steps = np.where(np.diff(lines, prepend=-2) == 1, -1, 1)
            steps[-1] = -1
            return xp.asarray(np.arange(len(lines)) + steps)[places]

        beside = [replace(self, cols=next_to(self.cols, cols))] if len(cols) > 1 else []
        return beside + ([replace(self, rows=next_to(self.rows, rows))] if len(rows) > 1 else [])


def over_strips(cube: Cube, function: Callable[[Array], Array]) -> list[Array]:
    """`function` of each run of rows, as floats that are not finite where data is missing."""
    rows, cols, bands = cube.shape
    step = max(1, 4 * chunk_elements(cube.xp) // (cols * bands))
    return map_chunks(
        cube.xp, lambda top: function(cube.floats(slice(top, top + step))), range(0, rows, step)
    )
