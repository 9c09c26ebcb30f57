"""A first look at a cube: which bands carry data, over what range, and a sample of pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.inputs import NOTHING_PRESENT, Cube
from gpunoise.noise.samples import order_statistics
from gpunoise.ops.band_statistics import BandStatistics, partial_statistics

SAMPLE_ELEMENTS = 1 << 19
SAMPLE_PIXELS_PER_BAND = 16
FENCE_SPANS = 100
"""Values this many times a band's usual span outside that span are fill, not measurements."""


@dataclass(frozen=True)
class Survey:
    """What one pass over a cube found. Statistics cover the `active` bands only."""

    cube: Cube
    active: HostArray
    """Indices of the bands that hold more than two values. The others are idle."""
    extremes: HostArray
    """(2, active): each band's least and greatest value."""
    constants: HostArray
    """(bands,): the value of each constant band, and NaN for all others."""
    occupied: HostArray
    """(rows, cols): True where a pixel has a value in an active band."""
    sample_at: tuple[Array, Array]
    """Rows and columns of the sample: a regular grid where no data is missing."""
    fences: Array | None = None
    """(2, active): values beyond these count as missing. None if no value lies that far out."""
    _active_on_device: Array | None = None

    @property
    def is_constant(self) -> HostArray:
        return ~np.isnan(self.constants)

    @property
    def limits(self) -> HostArray:
        """(2, active): the range of the values that count."""
        return self.extremes if self.fences is None else to_host(self.fences).astype(np.float64)

    def thinned(self, pixels: int) -> tuple["Survey", slice]:
        """The survey with a sample of `pixels` to twice that, and which of this sample it keeps."""
        kept = slice(None, None, max(1, len(self.sample_at[0]) // pixels))
        return replace(self, sample_at=(self.sample_at[0][kept], self.sample_at[1][kept])), kept

    def sample_neighbours(self) -> list[tuple[Array, Array]]:
        """The pixels beside the sample's, then those above, where the cube has that extent."""
        xp, (rows, cols), (height, width, _) = self.cube.xp, self.sample_at, self.cube.shape

        def next_to(lines: Array, length: int) -> Array:
            run = length if self.cube.sampling is None else self.cube.sampling.run
            return xp.where((lines % run == 0) & (lines + 1 < length), lines + 1, lines - 1)

        beside = [(rows, next_to(cols, width))] if width > 1 else []
        return beside + ([(next_to(rows, height), cols)] if height > 1 else [])

    def of_bands(self) -> "BandSurvey":
        fences = None if self.fences is None else to_host(self.fences)
        return BandSurvey(self.active, self.extremes, self.constants, fences)

    def read(self, window: Any) -> Array:
        """The active bands of `cube.read(window)`."""
        values = self.cube.read(window)
        if self._active_on_device is not None:
            values = values.take(self._active_on_device, axis=-1)
        if self.fences is not None:
            outside = (values < self.fences[0]) | (values > self.fences[1])
            self.cube.xp.copyto(values, np.nan, where=outside)
        return values

    def write(self, output: Array, window: Any, values: Array, absent: Array) -> None:
        """Put active bands into `output[window]`. All else keeps the cube's own values."""
        xp, merged = self.cube.xp, self.cube.values[window].astype(output.dtype)
        if self._active_on_device is None:
            xp.copyto(merged, values, where=~absent)
        else:
            original = merged.take(self._active_on_device, axis=-1)
            merged[..., self._active_on_device] = xp.where(absent, original, values)
        output[window] = merged


@dataclass(frozen=True)
class BandSurvey:
    """What a survey found that holds for every part of the scene. It can go to any device."""

    active: HostArray
    extremes: HostArray
    constants: HostArray
    fences: HostArray | None

    def of_part(self, cube: Cube) -> Survey:
        """The survey of some of the scene's pixels, without a sample."""
        xp = cube.xp
        subset = None if len(self.active) == cube.shape[2] else xp.asarray(self.active)
        occupied = occupied_pixels(cube, subset)
        fences = None if self.fences is None else xp.asarray(self.fences)
        nowhere = xp.zeros(0, np.int64), xp.zeros(0, np.int64)
        shared = self.active, self.extremes, self.constants
        return Survey(cube, *shared, occupied, nowhere, fences, subset)


def survey(cube: Cube, sample_elements: int = SAMPLE_ELEMENTS) -> Survey:
    """Read the whole cube once, in strips."""
    xp, bands = cube.xp, cube.shape[2]
    statistics = band_statistics(cube)
    extremes = statistics.extremes
    is_whole = statistics.counts == cube.shape[0] * cube.shape[1]
    occupied = np.ones(cube.shape[:2], bool) if is_whole.any() else occupied_pixels(cube)
    if cube.sampling is not None:
        extremes = cube.sampling.extremes
    if np.isinf(extremes[0]).all():
        raise ValueError(NOTHING_PRESENT)
    constants = np.where(extremes[0] == extremes[1], extremes[0], np.nan)
    active = np.flatnonzero(extremes[1] > extremes[0])
    if len(active):
        # A band of two values is a mask or a flag, and has no noise.
        sample = cube.read(_sample_grid(xp, occupied, bands, SAMPLE_ELEMENTS))
        low, high = (xp.asarray(side.astype(sample.dtype)) for side in extremes)
        active = np.flatnonzero(to_host(((sample > low) & (sample < high)).any(axis=0)))
    subset = None if len(active) == bands else xp.asarray(active)
    if subset is not None and len(active) and not is_whole[active].any():
        # An idle band, such as a dead one set to zero, often runs on through a no-data border.
        occupied = occupied_pixels(cube, subset)
    sample_at = _sample_grid(xp, occupied, len(active), sample_elements)
    unfenced = Survey(
        cube, active, extremes[:, active], constants, occupied, sample_at, None, subset
    )
    return replace(unfenced, fences=_fences(unfenced)) if len(active) else unfenced


def band_statistics(cube: Cube) -> BandStatistics:
    """Of the values that are present, from one pass in strips."""
    return BandStatistics.of(_over_strips(cube, partial_statistics))


def occupied_pixels(cube: Cube, bands: Array | None = None) -> HostArray:
    """For each pixel, whether it has a value among `bands`, by default all."""
    xp = cube.xp

    def have_data(strip: Array) -> Array:
        present = xp.isfinite(strip)
        return (present if bands is None else present.take(bands, axis=2)).any(axis=2)

    return to_host(xp.concatenate(_over_strips(cube, have_data)))


def _over_strips(cube: Cube, function: Callable[[Array], Array]) -> list[Array]:
    rows, cols, bands = cube.shape
    step = max(1, 4 * chunk_elements(cube.xp) // (cols * bands))
    return map_chunks(
        cube.xp, lambda top: function(cube.floats(slice(top, top + step))), range(0, rows, step)
    )


def _sample_grid(
    xp: Namespace, occupied: HostArray, bands: int, elements: int
) -> tuple[Array, Array]:
    wanted = max(elements // max(bands, 1), SAMPLE_PIXELS_PER_BAND * bands)
    share = min(1.0, wanted / max(int(occupied.sum()), 1))
    rows = np.flatnonzero(occupied.any(axis=1))
    rows = rows[_evenly(np.arange(len(rows)), math.sqrt(share))]
    grid = occupied[rows]
    if grid.all():  # the same grid as below, without work on the host for each pixel
        kept = _evenly(np.arange(grid.shape[1]), min(1.0, wanted / max(grid.size, 1)))
        down, across = xp.asarray(rows), xp.asarray(np.flatnonzero(kept))
        return down.repeat(len(across)), xp.tile(across, len(down))
    kept = grid & _evenly(grid.cumsum(axis=1) - 1, min(1.0, wanted / max(int(grid.sum()), 1)))
    which_row, cols = np.nonzero(kept)
    return xp.asarray(rows[which_row]), xp.asarray(cols)


def _evenly(positions: HostArray, share: float) -> HostArray:
    """True for an evenly spaced `share` of consecutive positions, the first among them."""
    return np.floor(positions * share) > np.floor((positions - 1) * share)


def _fences(found: Survey) -> Array | None:
    """Limits that shut out undeclared fill such as −3.4e38, which would swamp every sum."""
    xp, sample = found.cube.xp, found.read(found.thinned(2000)[0].sample_at)
    extremes = xp.asarray(found.extremes.astype(sample.dtype))
    low, high = order_statistics(
        sample, (sample > extremes[0]) & (sample < extremes[1]), (0.01, 0.99)
    )
    nearer_extreme = np.minimum(low - found.extremes[0], found.extremes[1] - high)
    reach = FENCE_SPANS * np.where(high > low, high - low, nearer_extreme)
    fences = np.stack([low - reach, high + reach])
    crossed = (reach > 0) & np.stack([found.extremes[0] < fences[0], found.extremes[1] > fences[1]])
    if not crossed.any():
        return None
    return xp.asarray(np.where(crossed, fences, found.extremes).astype(sample.dtype))
