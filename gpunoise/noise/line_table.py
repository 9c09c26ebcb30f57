"""Values for a few of a scene's rows or columns, in memory that grows only with those few."""

from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray


class LineTable(NamedTuple):
    lines: HostArray
    """In rising order."""
    values: HostArray
    """(lines, bands)"""

    @classmethod
    def of(cls, lines: HostArray, values: HostArray | None, blank: float) -> "LineTable":
        """Of those `lines` whose `values` are not all `blank`."""
        if values is None:
            return cls.joined([])
        used = (~np.isnan(values) if np.isnan(blank) else values != blank).any(axis=1)
        return cls(lines[used], values[used])

    @classmethod
    def joined(cls, tables: list["LineTable"]) -> "LineTable":
        """Of `tables` that follow each other."""
        if not (tables := [table for table in tables if len(table.lines)]):
            return cls(np.empty(0, np.int64), np.empty((0, 0)))
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def at(self, lines: HostArray, blank: float) -> HostArray | None:
        """(lines, bands), or None if all would be `blank`."""
        if not (listed := np.isin(lines, self.lines)).any():
            return None
        table = np.full((len(lines), self.values.shape[1]), blank, self.values.dtype)
        table[listed] = self.values[self.lines.searchsorted(lines[listed])]
        return table
