"""Cutting a scene into overlapping tiles."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

Window = tuple[slice, slice]
"""Rows and columns of the scene. Each slice has a start and a stop."""

SECTION_LINES = 4096
"""Statistics of single lines are settled for so many at a time, which bounds their memory."""
_COST_OF_PART_ROWS = 1.1
"""Files are read and written fastest in whole rows."""


class Cut(NamedTuple):
    """A tile is read in `outer`, and answers for `core`."""

    core: Window
    outer: Window

    @classmethod
    def of(cls, window: Window) -> "Cut":
        """The tile `window`, without overlap."""
        return cls(window, window)

    @property
    def within(self) -> Window:
        """The core's place in the tile."""
        return relative(self.core, self.outer)


class Overlap(NamedTuple):
    """What a method needs of neighbouring tiles to agree along their seam."""

    halo: int = 0
    """How far a tile is read beyond its core."""
    alignment: int = 1
    """Tiles start at multiples of this, so that all lay the same grid over the scene."""

    def least_pixels(self, shape: tuple[int, ...]) -> int:
        """Of the smallest tile that is worth its halo."""
        side = _round_up(max(2 * self.halo, 24), self.alignment) + 2 * self.halo
        return min(side, shape[0]) * min(side, shape[1])


NO_OVERLAP = Overlap()


def whole(shape: tuple[int, ...]) -> Window:
    return slice(0, shape[0]), slice(0, shape[1])


def sides(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def relative(window: Window, frame: Window) -> Window:
    """`window`, counted from the corner of `frame`."""
    rows, cols = (
        slice(part.start - origin.start, part.stop - origin.start)
        for part, origin in zip(window, frame, strict=True)
    )
    return rows, cols


def sections(lines: int) -> Iterator[slice]:
    """Equal runs of `lines`, which depend on nothing but their number."""
    count = -(-lines // SECTION_LINES)
    return (slice(*ends) for ends in pairwise(lines * n // count for n in range(count + 1)))


def cut(
    region: Window, shape: tuple[int, ...], pixels: int, overlap: Overlap = NO_OVERLAP
) -> list[Cut]:
    """Tiles of at most `pixels` that cover `region` of a scene with least work, row by row."""
    (height, width), halo, alignment = sides(region), overlap.halo, overlap.alignment
    best, least = (alignment, alignment), math.inf
    for across in sorted({_piece(width, count, alignment) for count in _counts(width)}):
        read_across = min(across + 2 * halo, shape[1])
        room = pixels // read_across
        down = height if room >= shape[0] else (room - 2 * halo) // alignment * alignment
        if down < 1:
            break
        rows, cols = -(-height // down), -(-width // across)
        work = (height + (2 * halo + 1) * (rows - 1)) * (width + (2 * halo + 1) * (cols - 1))
        if (cost := work * (_COST_OF_PART_ROWS if cols > 1 else 1)) < least:
            best, least = (_piece(height, rows, alignment), across), cost

    def pieces(axis: int) -> Iterator[tuple[slice, slice]]:
        for start in range(region[axis].start, region[axis].stop, best[axis]):
            stop = min(start + best[axis], region[axis].stop)
            yield slice(start, stop), slice(max(start - halo, 0), min(stop + halo, shape[axis]))

    return [Cut(*zip(rows, cols, strict=True)) for rows in pieces(0) for cols in pieces(1)]


def _counts(length: int) -> Iterator[int]:
    """1, 2, 3 and so on up to `length`, in steps that grow."""
    count = 1
    while count <= length:
        yield count
        count += 1 + count // 16


def _piece(length: int, count: int, alignment: int) -> int:
    return _round_up(-(-length // count), alignment)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
