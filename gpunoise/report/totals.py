"""Sums over a whole scene, by band and by place, that grow while its results stream by."""

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.lazy import Window
from gpunoise.methods.interface import Repair


class Means:
    """Of values that arrive by windows: for each band, and for each square of `cell` pixels."""

    def __init__(self, shape: tuple[int, int, int], cell: int) -> None:
        self._cell = cell
        self._bands = np.zeros((2, shape[2]))
        self.cells = np.zeros((2, *(-(-side // cell) for side in shape[:2])))
        """The sums, then the counts."""

    def add(self, window: Window, values: HostArray) -> None:
        """NaN does not count."""
        present = ~np.isnan(values)
        down, across = (np.arange(part.start, part.stop) // self._cell for part in window[:2])
        for at, part in enumerate((np.where(present, values, 0), present)):
            self._bands[at] += part.sum(axis=(0, 1), dtype=np.float64)
            np.add.at(self.cells[at], np.ix_(down, across), part.sum(axis=2, dtype=np.float64))

    @property
    def by_band(self) -> HostArray:
        return ratio(*self._bands)

    @property
    def by_cell(self) -> HostArray:
        return ratio(*self.cells)


class RepairCounts:
    """How many values had each kind of repair."""

    def __init__(self, shape: tuple[int, int, int], cell: int) -> None:
        self.by_kind = {kind: np.zeros(shape[2], np.int64) for kind in Repair}
        """For each band."""
        self.shares = Means(shape, cell)
        """Of the values that had any."""

    def add(self, window: Window, flags: HostArray) -> None:
        self.shares.add(window, (flags > 0).astype(np.float32))
        for kind, counts in self.by_kind.items() if flags.any() else ():
            counts += np.count_nonzero(flags & int(kind), axis=(0, 1))


def ratio(sums: HostArray, counts: HostArray) -> HostArray:
    """NaN where nothing was counted."""
    return np.divide(sums, counts, out=np.full(np.shape(sums), np.nan), where=counts > 0)
