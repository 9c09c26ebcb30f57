"""All that a report keeps of a run, in memory that does not grow with the scene."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io import Scene
from gpunoise.io.lazy import Window, strips
from gpunoise.noise.model import NoiseModel
from gpunoise.pipeline.fitted import Decomposition
from gpunoise.report.samples import Samples
from gpunoise.report.totals import Means, RepairCounts

_SHOWN_COMPONENTS = 8
_STRIP_BYTES = 1 << 21
"""Small, so that the copies in float64 take little of `max_memory`."""


class Recording:
    """Is told the model, and then for each tile its repairs, its errors and last its result."""

    noise: NoiseModel
    decomposition: Decomposition

    def __init__(self, scene: Scene, filled: bool) -> None:
        self.scene, self.samples = scene, Samples(scene, filled)
        self.cell = self.samples.overview.rows.step
        """The side of the squares that the maps have a point for."""
        self.removed = Means(scene.shape, self.cell)
        self.energy = Means(scene.shape, self.cell)
        """Of what was removed, in units of the noise's variance."""
        self.error_variance: Means | None = None
        self.repairs: RepairCounts | None = None
        self._repaired = deque[HostArray]()
        """The rows of the tile whose flags have come, and whose result is still to come."""

    def begin(self, noise: NoiseModel, decomposition: Decomposition) -> None:
        self.noise, self.decomposition = noise, decomposition
        self._law = noise.law(np.arange(len(noise.sigma)))
        count = min(len(decomposition.spectra), _SHOWN_COMPONENTS)
        self.components = np.full((*self.energy.cells.shape[1:], count), np.nan, np.float32)
        """The first eigen-images, at the overview's pixels."""

    def scores(self, removed: HostArray, after: HostArray) -> HostArray:
        """What was `removed`, in deviations of the noise at its own signal. NaN in idle bands."""
        variance = np.where(self.noise.sigma > 0, self._law.at(after.astype(np.float64)), np.nan)
        # A law may fall to zero in the dark, where any change at all would then seem vast.
        return removed / np.sqrt(np.maximum(variance, (0.05 * self.noise.sigma) ** 2))

    def take_result(self, window: Window, values: HostArray) -> None:
        self.samples.record(window, values)
        stored = np.asarray(self.scene.data[window])
        absent = self.scene.missing_in(window, stored)
        for part, rows in _in_strips(window, values):
            after = np.where(absent[rows], np.nan, values[rows].astype(np.float64))
            removed = stored[rows] - after
            removed[~np.any(abs(removed) > 0, axis=2)] = np.nan  # such as undeclared fill
            self._take_components(part, after, ~np.isnan(removed))
            if self._repaired:  # they have their own map, and would swamp these
                removed[np.stack([self._repaired.popleft() for _ in removed])] = np.nan
            self.removed.add(part, removed)
            self.energy.add(part, self.scores(removed, after) ** 2)

    def _take_components(self, window: Window, after: HostArray, present: HostArray) -> None:
        lines = [np.arange(part.start, part.stop) for part in window[:2]]
        own = np.ix_(*(at % self.cell == 0 for at in lines))
        cells = np.ix_(*(at[at % self.cell == 0] // self.cell for at in lines))
        if present[own].size and (count := self.components.shape[2]):
            spectra = np.where(present[own], after[own], self.decomposition.mean)
            amounts = self.decomposition.project(spectra)[:, :, :count]
            self.components[cells] = np.where(present[own].any(2, keepdims=True), amounts, np.nan)

    def take_std(self, window: Window, std: HostArray) -> None:
        self.error_variance = self.error_variance or Means(self.scene.shape, self.cell)
        for part, rows in _in_strips(window, std):
            self.error_variance.add(part, np.square(std[rows], dtype=np.float64))

    def take_repairs(self, window: Window, flags: HostArray) -> None:
        self.repairs = self.repairs or RepairCounts(self.scene.shape, self.cell)
        self.samples.detail.record_repairs(window, flags)
        self._repaired.extend(flags > 0)
        for part, rows in _in_strips(window, flags):
            self.repairs.add(part, flags[rows])


def _in_strips(window: Window, values: HostArray) -> Iterator[tuple[Window, slice]]:
    """Parts of `window`, each with its rows of the `values`."""
    top = window[0].start
    for rows in strips(values.shape, 8, _STRIP_BYTES):
        yield (slice(top + rows.start, top + rows.stop), window[1], window[2]), rows
