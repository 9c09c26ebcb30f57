"""The little of a scene that is kept, before and after, while it streams by."""

import math
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from gpunoise.backend.arrays import HostArray
from gpunoise.inputs import result_dtype
from gpunoise.io import Scene
from gpunoise.io.lazy import Window, as_slice
from gpunoise.io.metadata import DEFAULT_BANDS, as_number, split_list
from gpunoise.io.scene import equals

_OVERVIEW_SIDE, _OVERVIEW_PIXELS, _PROBE_SIDE = 2400, 600_000, 24
_DETAIL_SIDE, _DETAIL_ELEMENTS = 300, 1 << 22
_TRUE_COLOUR = (640, 550, 470)


class Sample:
    """Some rows, columns and bands of a scene. Missing values are NaN."""

    def __init__(
        self, scene: Scene, rows: range, cols: range, bands: HostArray, filled: bool = False
    ) -> None:
        self.rows, self.cols, self.bands = rows, cols, bands
        self.filled, self.nodata = filled, scene.nodata
        top, left = (scene.cut[0][0], scene.cut[1][0]) if scene.cut else (0, 0)
        self.corner = top + rows[0], left + cols[0]
        """Where it begins in the input file."""
        self.before = np.empty((len(rows), len(cols), len(bands)), result_dtype(scene.dtype))
        every = np.array_equal(bands, np.arange(scene.shape[2]))
        for at, first in enumerate([0] if every else bands.tolist()):
            count = len(bands) if every else 1
            window = as_slice(rows), as_slice(cols), slice(first, first + count)
            values = np.asarray(scene.data[window])
            self.before[:, :, at : at + count] = values
            self.before[:, :, at : at + count][scene.missing_in(window, values)] = np.nan
        self.after = self.before.copy()
        self.repaired = np.zeros(self.before.shape, bool)

    def _part_of(self, window: Window, values: HostArray) -> tuple[Any, HostArray]:
        """Where `window` meets the sample, and its `values` there."""
        inside, places = [], []
        for own, part in zip((self.rows, self.cols, self.bands), window, strict=True):
            indices = np.asarray(own)
            inside.append(np.flatnonzero(np.isin(indices, range(part.start, part.stop))))
            places.append(indices[inside[-1]] - part.start)
        return np.ix_(*inside), values[np.ix_(*places)]

    def record_repairs(self, window: Window, flags: HostArray) -> None:
        at, picked = self._part_of(window, flags)
        self.repaired[at] = picked > 0

    def record(self, window: Window, values: HostArray) -> None:
        at, picked = self._part_of(window, values)
        absent = np.isnan(self.before[at])
        if self.filled:
            absent &= ~np.isfinite(picked) | (
                self.nodata is not None and equals(picked, self.nodata)
            )
        self.after[at] = np.where(absent, np.nan, picked)

    @property
    def removed(self) -> HostArray:
        return self.before - self.after

    @property
    def place(self) -> str:
        """In words, for a sample that is not thinned."""
        (top, left), (rows, cols, _) = self.corner, self.before.shape
        return f"rows {top} to {top + rows - 1} and columns {left} to {left + cols - 1}"


class Samples:
    """For a report: a `detail` with every band, and an `overview` in three bands or one."""

    def __init__(self, scene: Scene, filled: bool) -> None:
        rows, cols, bands = scene.shape
        side = min(_DETAIL_SIDE, math.isqrt(_DETAIL_ELEMENTS // bands))
        step = math.ceil(
            max(max(rows, cols) / _OVERVIEW_SIDE, math.sqrt(rows * cols / _OVERVIEW_PIXELS))
        )
        grid = range(0, rows, step), range(0, cols, step)
        down, across = (axis[:: -(-len(axis) // _PROBE_SIDE)] for axis in grid)
        probe = Sample(scene, down, across, np.arange(bands))
        self.overview = Sample(scene, *grid, _shown_bands(scene, probe.before), filled)
        centre = [step * at for at in _fullest(self.overview.before, max(1, side // step))]
        top, left = (
            max(0, min(middle - side // 2, size - side))
            for middle, size in zip(centre, (rows, cols), strict=True)
        )
        window = range(top, min(top + side, rows)), range(left, min(left + side, cols))
        self.detail = Sample(scene, *window, np.arange(bands), filled)

    def record(self, window: Window, values: HostArray) -> None:
        for sample in (self.detail, self.overview):
            sample.record(window, values)


def _shown_bands(scene: Scene, probe: HostArray) -> HostArray:
    """Red, green and blue: the header's choice, else true colour, else spread over the bands."""
    flat = probe.reshape(-1, scene.shape[2])
    varied = np.fmax.reduce(flat) > np.fmin.reduce(flat)
    usable = np.flatnonzero(varied & ~scene.kept_bands)
    if len(usable) < 3:
        return usable[:1] if len(usable) else np.arange(1)
    named = split_list(scene.metadata.fields.get(DEFAULT_BANDS, ""))
    chosen = np.array([as_number(entry) - 1 for entry in named])
    if len(chosen) == 3 and np.isin(chosen, usable).all():
        return chosen.astype(int)
    centres, unit = scene.metadata.spectral_axis()
    if centres is not None and unit == "nm":
        distances = np.nan_to_num(abs(centres[usable, None] - _TRUE_COLOUR), nan=np.inf)
        if distances.min(axis=0).max() < 70 and len(set(distances.argmin(axis=0))) == 3:
            return usable[distances.argmin(axis=0)]
    return usable[:3] if len(usable) <= 4 else usable[np.array([3, 2, 1]) * len(usable) // 4]


def _fullest(overview: HostArray, side: int) -> tuple[int, int]:
    """The middle of the square with the most real pixels, and of those the most central."""
    first = overview[:, :, 0]
    real = np.isfinite(first) & (first != first[0, 0])  # a corner's value may be undeclared fill
    share = uniform_filter(real.astype(float), side, mode="constant")
    rows, cols = np.nonzero(share >= share.max() - 0.05)
    nearest = np.argmin(np.hypot(rows - len(first) / 2, cols - first.shape[1] / 2))
    return int(rows[nearest]), int(cols[nearest])
