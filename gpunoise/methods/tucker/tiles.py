"""Cutting a scene into tiles, and batching tiles of one shape.

The row and column modes factorise each tile by itself. Their cost grows with the square of the
rank, and a real scene's spatial ranks are in the hundreds where a small tile's are about five.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace
from gpunoise.engine.bands import Measurements

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Batch(NamedTuple):
    """Tiles of one shape."""

    rows: Array
    """(tiles, height, 1)"""
    cols: Array
    """(tiles, 1, width)"""

    @property
    def window(self) -> tuple[Array, Array]:
        """The index that cuts (tiles, height, width, bands) out of a cube."""
        return self.rows, self.cols

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.rows), self.rows.shape[1], self.cols.shape[2]


def _edges(length: int, side: int) -> HostArray:
    """Cuts into pieces of at most `side` that differ in length by one at most."""
    pieces = -(-length // side)
    return np.arange(pieces + 1) * length // pieces


def cut(occupied: HostArray, side: int) -> HostArray:
    """(tiles, 4): top, left, height and width of each tile that holds data."""
    return _between(occupied, *(_edges(length, side) for length in occupied.shape))


def cut_part(measured: Measurements, shape: tuple[int, ...], side: int) -> HostArray:
    """As `cut`, for those tiles of a scene of this `shape` that reach into a part's core."""
    tile, edges = measured.tile, []
    for lines, core, length in zip(tile.lines, tile.core_lines, shape, strict=False):
        in_scene = _edges(length, side)
        first, last = in_scene.searchsorted(core[[0, -1]], "right")
        edges.append((in_scene[first - 1 : last + 1] - lines[0]).clip(0, len(lines)))
    return _between(measured.occupied, *edges)


def _between(occupied: HostArray, row_edges: HostArray, col_edges: HostArray) -> HostArray:
    strips = np.logical_or.reduceat(occupied[: row_edges[-1], : col_edges[-1]], row_edges[:-1])
    down, across = np.nonzero(np.logical_or.reduceat(strips, col_edges[:-1], axis=1))
    sizes = np.diff(row_edges)[down], np.diff(col_edges)[across]
    return np.stack([row_edges[down], col_edges[across], *sizes], axis=1)


def spread_out(tiles: HostArray, pixels: int) -> HostArray:
    """True for tiles all over the scene that hold about `pixels` pixels together."""
    share = pixels / np.sum(tiles[:, 2] * tiles[:, 3])
    # An irrational step cannot fall into line with the scene's width.
    return np.arange(len(tiles)) * _GOLDEN_RATIO % 1 < share


def batches(xp: Namespace, tiles: HostArray, pixels: int) -> list[Batch]:
    """`tiles` in batches of about `pixels` pixels, with their indices on the device."""
    result = []
    for height, width in np.unique(tiles[:, 2:], axis=0):
        alike = tiles[(tiles[:, 2] == height) & (tiles[:, 3] == width)]
        rows = xp.asarray(alike[:, 0, None, None] + np.arange(height)[:, None])
        cols = xp.asarray(alike[:, 1, None, None] + np.arange(width))
        edges = _edges(len(alike), max(1, pixels // (height * width))).tolist()
        result += [Batch(rows[a:b], cols[a:b]) for a, b in pairwise(edges)]
    return result
