"""What `fill=True` needs beyond a method's own inpainting: wide holes, and idle bands."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import distance_transform_edt

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint
from gpunoise.engine.executor import Executor
from gpunoise.engine.inpainting import inpaint
from gpunoise.engine.tile import Tile
from gpunoise.inputs import Cube
from gpunoise.progress import Progress

_MOST_ELEMENTS = 1 << 20
_LEAST_CELL = 8


@dataclass(frozen=True)
class Backdrop:
    """The scene's active bands as means of square cells, with no gaps."""

    cell: int
    means: HostArray
    reach: int
    """The distance from any data at which nothing but the backdrop shows."""

    def show_through(self, measured: Measurements, output: Array) -> None:
        """Blend it into the holes of a tile's `output`, so that tiles agree deep inside them."""
        xp, occupied, lines = measured.xp, measured.occupied, measured.tile.lines
        if occupied.all():
            return
        distance = (
            distance_transform_edt(~occupied) if occupied.any() else np.full(occupied.shape, np.inf)
        )
        shares = np.clip(2 * distance / self.reach - 1, 0, 1)
        places, active = np.argwhere(shares > 0), xp.asarray(measured.active)
        step = max(1, chunk_elements(xp) // len(measured.active))
        for start in range(0, len(places), step):
            rows, cols = places[start : start + step].T
            at = xp.asarray(rows[:, None]), xp.asarray(cols[:, None]), active
            share = shares[rows, cols, None]
            shown = xp.asarray(share * self._at(lines[0][rows], lines[1][cols]))
            own = xp.where(xp.asarray(share < 1), output[at], 0)  # an empty tile holds anything
            output[at] = (xp.asarray(1 - share) * own + shown).astype(output.dtype)

    def _at(self, rows: HostArray, cols: HostArray) -> HostArray:
        """(pixels, bands), interpolated between the middles of the cells."""
        sides = []
        for lines, cells in zip((rows, cols), self.means.shape, strict=False):
            place = np.clip((lines + 0.5) / self.cell - 0.5, 0, cells - 1)
            near, beyond = place.astype(np.int64), (place % 1)[:, None]
            sides.append([(near, 1 - beyond), (np.minimum(near + 1, cells - 1), beyond)])
        return np.sum(
            [a * b * self.means[row, col] for row, a in sides[0] for col, b in sides[1]], axis=0
        )


def find_backdrop(executor: Executor, bands: ActiveBands, reach: int) -> Backdrop:
    """Go over the scene for a coarse picture of it, which shows `reach` pixels inside a hole."""
    source, depth = executor.source, len(bands.indices)
    cell = max(_LEAST_CELL, math.ceil(math.sqrt(source.pixels * depth / _MOST_ELEMENTS)))
    totals = np.zeros((2, *(-(-side // cell) for side in source.shape[:2]), depth))
    sum_cells, cuts = partial(_sum_cells, bands, cell), executor.cuts(Footprint())
    for cut, part in executor.map("Spanning the holes", sum_cells, cuts):
        top, left = (side.start // cell for side in cut.core)
        totals[:, top : top + part.shape[1], left : left + part.shape[2]] += part
    sums, counts = totals
    return Backdrop(cell, inpaint(sums / np.maximum(counts, 1), counts > 0), reach)


def _sum_cells(bands: ActiveBands, cell: int, tile: Tile, progress: Progress) -> HostArray:
    """(2, cells down, cells across, bands): the sums and the counts."""
    measured, xp = Measurements(tile, bands), tile.cube.xp
    down, across = (np.unique(at // cell, return_index=True)[1] for at in tile.lines)
    strips = []
    for top, bottom in zip(down.tolist(), [*down[1:].tolist(), None], strict=True):
        values = measured.read(slice(top, bottom))
        present = ~xp.isnan(values)
        sums = [
            part.sum(axis=0, dtype=np.float64) for part in (xp.where(present, values, 0), present)
        ]
        strips.append(np.add.reduceat(to_host(xp.stack(sums)), across, axis=1))
    return np.stack(strips, axis=1)


def fill_idle_bands(cube: Cube, denoised: HostArray, means: HostArray, output: Array) -> None:
    """Fill the bands that were not `denoised`: gaps with their `means`, empty ones from beside."""
    xp, empty = cube.xp, []
    for band in np.setdiff1d(np.arange(cube.shape[2]), denoised).tolist():
        if np.isnan(means[band]):
            empty.append(band)
        else:
            values = cube.read(np.s_[:, :, band])
            output[:, :, band] = xp.where(xp.isnan(values), float(means[band]), values)
    sources = denoised if len(denoised) else np.setdiff1d(np.arange(cube.shape[2]), empty)
    for band in empty:
        place = float(np.interp(band, sources, np.arange(len(sources))))
        before, after = sources[[int(np.floor(place)), int(np.ceil(place))]].tolist()
        output[:, :, band] = (1 - place % 1) * output[:, :, before] + place % 1 * output[
            :, :, after
        ]
