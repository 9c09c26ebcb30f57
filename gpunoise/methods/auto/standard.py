"""A cube as the denoiser sees it: in standard units, with NaN for all that is no measurement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, send_together, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks, thread_count
from gpunoise.engine.bands import Measurements
from gpunoise.engine.line_table import LineTable
from gpunoise.engine.tiling import Cut, Overlap, cut, whole
from gpunoise.noise.bounds import INWARD, Bounds
from gpunoise.noise.levels import BandUnits, standard_bounds
from gpunoise.ops import band_sums
from gpunoise.progress import Progress

Window = tuple[Any, Any]
"""Rows and columns: two slices, or two index arrays that broadcast."""


@dataclass
class KnownFaults:
    """Values that are replaced, not denoised. They are in the data's units and on its device."""

    stuck: Array | None = None
    """(2, bands): values that recur in lone pixels all over a band, or NaN."""
    dead_lines: Sequence[Array | None] = (None, None)
    """(rows, bands) and (cols, bands): what each reads, infinity if that varies, or else NaN."""
    stuck_within: Array | None = None
    """(2, bands): how far from `stuck` a reading may lie, if there is noise on it."""

    @property
    def any(self) -> bool:
        return any(kind is not None for kind in (self.stuck, *self.dead_lines))


@dataclass
class StandardCube:
    """A tile's measurements as (value − offset) / scale, without the values known to be faults."""

    measured: Measurements
    units: BandUnits
    dtype: np.dtype[Any]
    """What the arithmetic is done in."""
    faults: KnownFaults
    progress: Progress
    offsets: list[Array | None] = field(default_factory=lambda: [None, None])
    """The stripes of the rows and of the columns, as (lines, bands)."""

    def __post_init__(self) -> None:
        self.xp, self.bands = self.measured.cube.xp, len(self.measured.active)
        self.rows, self.cols, _ = self.measured.cube.shape
        self.convert = self.units.on(
            self.xp, self.measured.cube.dtype, self.dtype, self.measured.limits
        )
        self.limits = (self.measured.limits - self.units.offset) / self.units.scale
        """(2, bands): the range of the data."""

    def widened_limits(self, share: float) -> HostArray:
        """`limits`, moved outward by this `share` of their span."""
        return self.limits - share * np.ptp(self.limits, axis=0) * INWARD

    def send(self, values: HostArray) -> Array:
        """`values` on the device, in the working type."""
        return self.xp.asarray(np.ascontiguousarray(values, self.dtype))

    def lay_out(self, *rows: HostArray) -> Array:
        """A table of the bands for our kernels, on the device and in the working type."""
        return band_sums.lay_out(self.xp, np.vstack(rows).astype(self.dtype))

    def send_all(self, **tables: HostArray) -> SimpleNamespace:
        """`send` each of the `tables`, in one upload."""
        sent = send_together(self.xp, *tables.values(), dtype=self.dtype)
        return SimpleNamespace(**dict(zip(tables, sent, strict=True)))

    def standard(self, bounds: Bounds) -> Bounds:
        return standard_bounds(bounds, self.units, self.measured.cube.dtype, self.dtype)

    def read(self, window: Window) -> Array:
        return self.screen(self.measured.floats(window), window)

    def screen(self, values: Array, window: Window) -> Array:
        """Standardise what `measured` gave for `window`, and set faulty values to NaN."""
        xp, faults = self.xp, self.faults
        standard = self.convert.standardise(values)
        for side, value in enumerate(() if faults.stuck is None else faults.stuck):
            within = faults.stuck_within
            hit = values == value if within is None else xp.abs(values - value) <= within[side]
            xp.copyto(standard, np.nan, where=hit)
        if any(table is not None for table in faults.dead_lines):
            xp.copyto(standard, np.nan, where=self.on_dead_lines(values, window))
        return standard

    def on_dead_lines(self, values: Array, window: Window) -> Array:
        """True for those of the `values` in `window` that are the readings of a dead line."""
        dead = self.xp.zeros(values.shape, bool)
        for reading in _per_line(self.faults.dead_lines, window):
            dead |= (values == reading) | ((reading == np.inf) & (values == values))
        return dead

    def shift(self, window: Window) -> Array | None:
        """What stripes add to the values in `window`."""
        parts = _per_line(self.offsets, window)
        return sum(parts[1:], parts[0]) if parts else None

    @property
    def stripe_sizes(self) -> HostArray:
        """(bands, 2): the root mean square of `offsets`."""
        tables = (
            np.zeros((1, self.bands)) if part is None else to_host(part) for part in self.offsets
        )
        return np.sqrt(np.stack([np.mean(table**2, axis=0) for table in tables], axis=1))

    def over_strips(
        self, stage: str, function: Callable[[Window], Array | None], depth: int = 0
    ) -> Array:
        """The sum of what `function` returns, if anything, for each run of whole rows.

        It may take `depth` values of memory for each pixel, or else as many as there are bands.
        """
        pixels = max(2 * chunk_elements(self.xp) // max(depth, self.bands), self.bands)
        step = max(1, pixels // self.cols)
        windows = [np.s_[top : min(top + step, self.rows), :] for top in range(0, self.rows, step)]
        # A result may be as large as bands × bands.
        at_once = thread_count() * int(np.clip((1 << 21) // self.bands**2, 1, 32))
        return self._sum_over(stage, function, windows, at_once)

    def over_blocks(
        self, stage: str, function: Callable[[Cut], Array | None], halo: int, size: int = 1
    ) -> Array:
        """The same for blocks that start on even lines, and have `size` chunks of values each."""
        shape = self.rows, self.cols
        pixels = max(2 * size * chunk_elements(self.xp) // self.bands, (8 * halo) ** 2)
        cuts = cut(whole(shape), shape, pixels, Overlap(halo, 2))
        return self._sum_over(stage, function, cuts, 32 * thread_count())

    def _sum_over(
        self, stage: str, function: Callable[[Any], Array | None], parts: list[Any], at_once: int
    ) -> Array:
        total = 0
        for done in range(0, len(parts), at_once):
            self.progress(stage, done, len(parts))
            results = map_chunks(self.xp, function, parts[done : done + at_once])
            while results:
                if (result := results.pop(0)) is not None:
                    total += result
        return total

    def read_spectra(self, window: Window) -> tuple[Array, Array | None]:
        """The values in `window`, and what stripes add to them, each as (pixels, bands)."""
        data, shift = self.read(window), self.shift(window)
        if shift is not None:
            shift = self.xp.broadcast_to(shift, data.shape).reshape(-1, self.bands)
        return data.reshape(-1, self.bands), shift


def on_lines(
    tables: tuple[LineTable, LineTable], measured: Measurements, blank: float
) -> list[Array | None]:
    """A scene's tables of rows and of columns for a tile's own lines, on its device."""
    found = (table.at(at, blank) for table, at in zip(tables, measured.tile.lines, strict=True))
    return [None if table is None else measured.xp.asarray(table) for table in found]


def _per_line(tables: Any, window: Window) -> list[Array]:
    """The entries of a table for rows and one for columns, shaped to broadcast over `window`."""
    rows, cols = window
    where = (rows, None) if isinstance(rows, slice) else rows, cols
    return [table[at] for table, at in zip(tables, where, strict=True) if table is not None]
