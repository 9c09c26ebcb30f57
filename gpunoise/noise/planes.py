"""A cube's bands as separate pictures, with the pixels that would hide the noise masked out."""

from collections.abc import Callable, Iterator

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.backend.memory import require_memory
from gpunoise.inputs import Cube
from gpunoise.ops.screen import finite_extremes, screen

MIN_SIDE = 16
"""The fewest rows and columns from which a picture's noise is judged."""
_BATCH_ELEMENTS = 1 << 26
ABSURD = 1e30
"""An extreme this large is fill, and sets no scale."""


class Planes:
    """Some bands of a cube, as one batch."""

    def __init__(self, cube: Cube, bands: slice | list[int]) -> None:
        xp = cube.xp
        window = slice(None), slice(None), bands if isinstance(bands, slice) else xp.asarray(bands)
        values = cube.read(window) if cube.is_marked else cube.values[window]
        self.values = xp.ascontiguousarray(values.transpose(2, 0, 1), cube.dtype)
        self.extremes = finite_extremes(self.values)
        """(2, planes)"""
        sane = np.where(np.abs(self.extremes) < ABSURD, self.extremes, 0)
        span = np.abs(sane[1] - sane[0])
        self._origins = np.clip(0, *sane)
        self.units = np.where(span > 0, span, np.abs(np.nan_to_num(self.extremes)).max(axis=0))
        """What 1 stands for in each screened plane. It spans no more than that."""
        self.units[~(self.extremes[1] > self.extremes[0])] = 1

    def screened(self, strict: bool = True) -> Array:
        """The planes in their `units`, with NaN for missing pixels.

        If `strict`, also for those on the plane's least or greatest value and in flat areas.
        Saturation and fill have no noise, and would pass for the quietest part of the picture.
        """
        limits = self.extremes if strict else np.tile([[-ABSURD], [ABSURD]], len(self.units))
        return screen(self.values, limits, self._origins, 1 / self.units, flat=strict)

    def measure(self, estimator: Callable[[Array], HostArray]) -> HostArray:
        """Each plane's noise level by `estimator`, which gives NaN where it has too little data."""
        levels = estimator(self.screened())
        varied = self.extremes[1] > self.extremes[0]
        if (np.isnan(levels) & varied).any():
            # Coarse or heavily clipped data has extremes and flat spots everywhere.
            levels = np.where(np.isnan(levels), estimator(self.screened(strict=False)), levels)
        return np.where(self.extremes[1] == self.extremes[0], 0, levels * self.units)


def in_batches(cube: Cube, bands: HostArray | None = None) -> Iterator[Planes]:
    """The chosen `bands`, by default all, in as few batches as memory sensibly allows."""
    rows, cols, depth = cube.shape
    step, count = max(1, _BATCH_ELEMENTS // (rows * cols)), depth if bands is None else len(bands)
    needed = min(step, count) * rows * cols * (2 * cube.dtype.itemsize + 8)
    if needed > _BATCH_ELEMENTS * 8:
        require_memory(cube.xp, needed, "Estimate the noise on a part of the picture.")
    for first in range(0, count, step):
        batch = slice(first, first + step)
        yield Planes(cube, batch if bands is None else bands[batch].tolist())


def measure_planes(
    cube: Cube, estimator: Callable[[Array], HostArray], bands: HostArray | None = None
) -> HostArray:
    """The noise level of each of `bands`, judged by its own picture. NaN if it cannot be."""
    if min(cube.shape[:2]) < MIN_SIDE:
        return np.full(cube.shape[2] if bands is None else len(bands), np.nan)
    return np.concatenate([planes.measure(estimator) for planes in in_batches(cube, bands)])
