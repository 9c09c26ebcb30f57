"""Undeclared fill: a solid region of one spectrum, as around a rotated flight line.

Squares at the scene's corners and the middles of its edges are probed. From each solid one the
region is traced, one tile at a time.
"""

import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpunoise.backend.arrays import Array, HostArray, Namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.tile import Lines, Tile
from gpunoise.engine.tiling import Window, relative, sides
from gpunoise.inputs import Cube

SIDE = 5
"""Of a probed square. A thinner region is a dead line."""
_MOST_SPECKS = 0.001
"""How many islands of other values fill may enclose, for each of its pixels."""


class Seeds(NamedTuple):
    """Where regions of fill start."""

    places: HostArray
    """(seeds, 2): the row and column of each."""
    spectra: HostArray
    """Each of their spectra, once."""


def probed_lines(shape: tuple[int, int, int]) -> Lines | None:
    """The rows and columns of the probed squares, if the scene is large enough to have fill."""
    if min(shape[:2]) < 2 * SIDE:
        return None
    rows, cols = (np.unique(_square_starts(side)[:, None] + np.arange(SIDE)) for side in shape[:2])
    return rows, cols


def _square_starts(side: int) -> HostArray:
    return np.array([0, (side - SIDE) // 2, side - SIDE])


def find_seeds(probes: Tile) -> Seeds | None:
    """The squares that hold one spectrum, if any do. `probes` has the `probed_lines`."""
    down, across = (_square_starts(lines[-1] + 1) for lines in probes.lines)
    corners = np.delete(np.stack(np.meshgrid(down, across)).reshape(2, 9), 4, axis=1)
    pixels = corners[:, :, None] + np.indices((SIDE, SIDE)).reshape(2, 1, -1)
    squares = to_host(probes.cube.read())[*map(np.searchsorted, probes.lines, pixels)]
    solid = np.all((squares == squares[:, :1]) | np.isnan(squares), axis=(1, 2))
    solid &= np.isfinite(squares).max(axis=2).min(axis=1)
    if not solid.any():
        return None
    return Seeds(corners.T[solid], np.unique(np.nan_to_num(squares[solid, 0]), axis=0))


def like_fill(cube: Cube, spectra: HostArray) -> HostArray:
    """(rows, cols): True where all that a pixel holds agrees with one of `spectra`."""
    xp, (rows, cols, bands) = cube.xp, cube.shape
    step, wanted = max(1, chunk_elements(xp) // (cols * bands)), xp.asarray(spectra)

    def compare(top: int) -> Array:
        strip = cube.read(slice(top, top + step))[:, :, None]
        return ((strip == wanted) | xp.isnan(strip)).all(axis=3).any(axis=2)

    return to_host(xp.concatenate(map_chunks(xp, compare, range(0, rows, step))))


def put_fill_back(cube: Cube, output: Array) -> None:
    """Undo what inpainting did to the undeclared fill in `output`."""
    if cube.fill is not None:
        present = ~cube.xp.isnan(replace(cube, fill=None).read())
        cube.xp.copyto(output, cube.values, where=present & cube.fill[:, :, None])


class PackedMask(NamedTuple):
    """Solid regions shrink to almost nothing, so a whole scene's mask can be held and sent."""

    window: Window
    bits: bytes

    @classmethod
    def of(cls, window: Window, mask: HostArray) -> "PackedMask":
        return cls(window, zlib.compress(np.packbits(mask).tobytes()))

    def unpack(self) -> HostArray:
        rows, cols = sides(self.window)
        bits = np.frombuffer(zlib.decompress(self.bits), np.uint8)
        return np.unpackbits(bits, count=rows * cols).reshape(rows, cols).view(bool)


@dataclass(frozen=True)
class FillMask:
    """The undeclared fill of a whole scene."""

    masks: list[PackedMask]

    @classmethod
    def grown(cls, candidates: list[PackedMask], seeds: HostArray) -> "FillMask | None":
        """The regions of `candidates`, tiles in raster order, that hold one of the `seeds`.

        None if they are the whole scene, or the dark ground between single photons or stars.
        """
        rows, cols = (part.stop for part in candidates[-1].window)
        # Region 0 is all that is no candidate, and the others are numbered through all tiles.
        above, before = np.zeros(cols, np.int64), np.zeros(rows, np.int64)
        firsts, links, seeded = [0], [], []
        for packed in candidates:
            (labels, count), (down, across) = ndimage.label(packed.unpack()), packed.window
            labels = np.where(labels > 0, labels + np.int64(firsts[-1]), 0)
            firsts.append(firsts[-1] + count)
            pairs = np.hstack([[above[across], labels[0]], [before[down], labels[:, 0]]])
            links.append(np.unique(pairs[:, pairs.all(axis=0)], axis=1))
            above[across], before[down] = labels[-1], labels[:, -1]
            places = seeds - (down.start, across.start)
            seeded.append(labels[*places[((places >= 0) & (places < labels.shape)).all(axis=1)].T])
        pairs = np.hstack(links)
        from scipy.sparse import coo_array, csgraph  # slow to load, and seldom needed

        graph = coo_array((np.ones(pairs.shape[1]), pairs), shape=(firsts[-1] + 1,) * 2)
        regions = csgraph.connected_components(graph, directed=False)[1]
        is_fill = np.isin(regions, regions[np.concatenate(seeded)])

        masks, pixels, specks = [], 0, 0
        for packed, first in zip(candidates, firsts, strict=False):
            labels = ndimage.label(packed.unpack())[0]
            if (fill := is_fill[first:][labels] & (labels > 0)).any():
                masks.append(PackedMask.of(packed.window, fill))
                pixels += int(fill.sum())
                # Whatever reaches the tile's edge may go on, and joins the frame around it.
                specks += ndimage.label(np.pad(~fill, 1, constant_values=True))[1] - 1
        is_background = pixels == rows * cols or specks > 3 + _MOST_SPECKS * pixels
        return None if is_background else cls(masks)

    def within(self, window: Window, xp: Namespace) -> Array | None:
        """True at the fill in `window`, if it has any."""
        fill = np.zeros(sides(window), bool)
        for packed in self.masks:
            down, across = (
                slice(max(one.start, other.start), min(one.stop, other.stop))
                for one, other in zip(window, packed.window, strict=True)
            )
            if min(sides(shared := (down, across))) > 0:
                fill[relative(shared, window)] = packed.unpack()[relative(shared, packed.window)]
        return xp.asarray(fill) if fill.any() else None
