"""Inpainting holes that are wider than a tile can see across."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.denoisers import Progress
from gpunoise.denoisers.inpainting import inpaint
from gpunoise.noise.survey import BandSurvey, Survey
from gpunoise.scenes.overview import Overview
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Tile
from gpunoise.scenes.tiling import cut, whole

_MOST_ELEMENTS = 1 << 20
_LEAST_CELL = 8


@dataclass(frozen=True)
class Backdrop:
    """The scene's active bands as means of square cells, with no gaps."""

    cell: int
    means: HostArray
    reach: int
    """The distance from any data at which nothing but the backdrop shows."""

    def show_through(
        self, found: Survey, lines: tuple[HostArray, HostArray], output: Array
    ) -> None:
        """Blend it into the holes of a tile's `output`, so that tiles agree deep inside them."""
        xp, occupied = found.cube.xp, found.occupied
        distance = (
            distance_transform_edt(~occupied) if occupied.any() else np.full(occupied.shape, np.inf)
        )
        shares = np.clip(2 * distance / self.reach - 1, 0, 1)
        places, active = np.argwhere(shares > 0), xp.asarray(found.active)
        step = max(1, chunk_elements(xp) // len(found.active))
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


def find_backdrop(
    runner: Runner, overview: Overview, bands: BandSurvey, pixels: int, reach: int
) -> Backdrop | None:
    """None if the scene has no holes. Tiles hold so many `pixels`."""
    source, depth = overview.source, len(bands.active)
    if overview.complete:
        return None
    cell = max(_LEAST_CELL, math.ceil(math.sqrt(source.pixels * depth / _MOST_ELEMENTS)))
    totals = np.zeros((2, *(-(-side // cell) for side in source.shape[:2]), depth))
    cuts = cut(whole(source.shape), source.shape, pixels)
    for (core, _), part in runner.map(
        "Spanning the holes", source, _sum_cells, cuts, (bands, cell)
    ):
        top, left = (side.start // cell for side in core)
        totals[:, top : top + part.shape[1], left : left + part.shape[2]] += part
    sums, counts = totals
    return Backdrop(cell, inpaint(sums / np.maximum(counts, 1), counts > 0), reach)


def _sum_cells(tile: Tile, shared: Any, progress: Progress) -> HostArray:
    """(2, cells down, cells across, bands): the sums and the counts."""
    bands, cell = shared
    found, xp = bands.of_part(tile.cube), tile.cube.xp
    down, across = (np.unique(at // cell, return_index=True)[1] for at in tile.lines)
    strips = []
    for top, bottom in zip(down.tolist(), [*down[1:].tolist(), None], strict=True):
        values = found.read(slice(top, bottom))
        present = ~xp.isnan(values)
        sums = [
            part.sum(axis=0, dtype=np.float64) for part in (xp.where(present, values, 0), present)
        ]
        strips.append(np.add.reduceat(to_host(xp.stack(sums)), across, axis=1))
    return np.stack(strips, axis=1)
