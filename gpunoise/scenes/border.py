"""The undeclared fill of a scene that is seen one tile at a time."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpunoise.backend.arrays import HostArray
from gpunoise.scenes.tiling import Window, relative, sides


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
class Border:
    masks: list[PackedMask]

    @classmethod
    def grown(cls, candidates: list[PackedMask], seeds: HostArray) -> "Border | None":
        """The regions of `candidates`, tiles in raster order, that hold one of the `seeds`.

        None if they are the whole scene.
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

        masks, pixels = [], 0
        for packed, first in zip(candidates, firsts, strict=False):
            labels = ndimage.label(packed.unpack())[0]
            if (fill := is_fill[first:][labels] & (labels > 0)).any():
                masks.append(PackedMask.of(packed.window, fill))
                pixels += int(fill.sum())
        return None if pixels == rows * cols else cls(masks)

    def within(self, window: Window) -> HostArray | None:
        """True at the fill in `window`, if it has any."""
        fill = np.zeros(sides(window), bool)
        for packed in self.masks:
            down, across = (
                slice(max(one.start, other.start), min(one.stop, other.stop))
                for one, other in zip(window, packed.window, strict=True)
            )
            if min(sides(shared := (down, across))) > 0:
                fill[relative(shared, window)] = packed.unpack()[relative(shared, packed.window)]
        return fill if fill.any() else None
