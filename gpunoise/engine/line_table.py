"""Values for a few of a scene's rows or columns, in memory that grows only with those few."""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray


class LineTable(NamedTuple):
    """A value in each band for some lines. All other lines are blank."""

    lines: HostArray
    """In rising order."""
    values: HostArray
    """(lines, bands)"""

    @classmethod
    def of(cls, lines: HostArray, values: HostArray | None, blank: float) -> "LineTable":
        """The table of those `lines` whose `values` are not all `blank`."""
        if values is None:
            return cls.joined([])
        used = (~np.isnan(values) if np.isnan(blank) else values != blank).any(axis=1)
        return cls(lines[used], values[used])

    @classmethod
    def joined(cls, tables: list["LineTable"]) -> "LineTable":
        """One table from `tables` that follow each other."""
        if not (tables := [table for table in tables if len(table.lines)]):
            return cls(np.empty(0, np.int64), np.empty((0, 0)))
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def for_bands(self, bands: HostArray, dtype: np.dtype[Any], blank: float) -> "LineTable":
        """With only these `bands`, in this type."""
        if not len(self.lines):
            return self
        return self.of(self.lines, self.values[:, bands].astype(dtype), blank)

    def at(self, lines: HostArray, blank: float) -> HostArray | None:
        """(lines, bands), or None if all would be `blank`."""
        if not (listed := np.isin(lines, self.lines)).any():
            return None
        table = np.full((len(lines), self.values.shape[1]), blank, self.values.dtype)
        table[listed] = self.values[self.lines.searchsorted(lines[listed])]
        return table


NO_LINES = LineTable.joined([]), LineTable.joined([])
"""Blank tables of a scene's rows and columns."""
