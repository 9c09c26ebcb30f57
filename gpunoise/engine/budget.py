"""How much memory a call may take, and what size of tile follows from that.

Memory decides only how a scene is cut. What is learnt from it never depends on what is free.
"""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import memory
from gpunoise.backend.arrays import Namespace
from gpunoise.backend.threads import thread_count
from gpunoise.engine.source import Source
from gpunoise.engine.stored import is_stored
from gpunoise.engine.tiling import NO_OVERLAP, Overlap

TILE_BYTES = 1_300_000_000
"""For all tiles under way. More memory does not make them larger, and so cannot move a seam."""
WHOLE_FILE_BYTES = 4_000_000_000
"""A file that needs more streams as fast on a CPU, so it is not held whole there."""
MAX_TILE_PIXELS = 1 << 30
"""The kernels name a patch with 32 bits."""
_LIBRARY_BYTES = 450_000_000
"""What the interpreter, the compiled kernels and the file libraries hold."""
_SMALL_LIMIT = 200_000_000
"""Arrays get this much of a limit before the libraries get any."""
_SHARE_OF_FREE = 0.85


def parse_bytes(size: Any) -> int | None:
    """From a number of bytes, or text such as "2GB" or "512 MiB"."""
    if size is None:
        return None
    count: float = math.nan
    if isinstance(size, Real) and not isinstance(size, bool):
        count = float(size)
    elif found := re.fullmatch(
        r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(size).strip().lower()
    ):
        number, prefix, binary = found.groups()
        count = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not 1 <= count < math.inf:
        raise ValueError(
            f'max_memory is {size!r}. Give a number of bytes, or a size such as "2GB".'
        )
    return int(count)


def allowed_bytes(limit: int | None) -> float:
    """What a `max_memory` of `limit` bytes leaves for arrays."""
    return math.inf if limit is None else max(limit - _LIBRARY_BYTES, min(limit, _SMALL_LIMIT))


class Footprint(NamedTuple):
    """What a method asks of its tiles."""

    overlap: Overlap = NO_OVERLAP
    work: int = 0
    """Bytes for each pixel, the result included."""


@dataclass(frozen=True)
class Budget:
    """The bytes that a call's arrays may take."""

    total: int
    chunk: int
    """The elements that the device works on at once."""
    allowed: float
    """What `max_memory` leaves for arrays, or infinity."""
    held: int
    """What the result takes besides, while tiles are gathered into it."""
    on_gpu: bool

    @classmethod
    def of(
        cls,
        limit: int | None,
        xp: Namespace,
        home: Namespace,
        held: int = 0,
        spare: int | None = None,
    ) -> "Budget":
        """For work in `xp` on values that live in `home`, where a result takes `held` bytes.

        `limit` is `max_memory`, and `spare` is what each worker of a cluster has.
        """
        free = {place: int(_SHARE_OF_FREE * memory.free_bytes(place)) for place in {xp, home}}
        allowed = allowed_bytes(limit)
        if held >= (room := min(free[home], allowed)):
            raise MemoryError(
                f"The result needs about {held / 1e6:,.0f} MB of memory, and {room / 1e6:,.0f} MB "
                "can be used. Write it to a file or an array on disk with out=."
            )
        free[home] -= held
        total = int(min(*free.values(), spare or math.inf, allowed - held))
        chunk = memory.chunk_elements(xp) * (thread_count() if xp is np else 1)
        return cls(total, chunk, allowed, held if xp is home else 0, xp is not np)

    def needed(self, source: Source, pixels: int, per_pixel: int) -> int:
        """The bytes for so many `pixels`, with the temporaries of the chunks being worked on."""
        in_chunks = min(2 * self.chunk + (1 << 20), pixels * source.shape[2])
        return pixels * per_pixel + 12 * source.result_dtype.itemsize * in_chunks

    def whole_bytes(self, source: Source, footprint: Footprint) -> int:
        """What the scene takes as one tile."""
        copied = source.is_lazy or self.on_gpu != (source.xp is not np)
        return self.needed(source, source.pixels, footprint.work + source.bytes_per_pixel * copied)

    def holds_whole(self, source: Source, footprint: Footprint, besides: int = 0) -> bool:
        """Whether the scene is best taken as one tile, with room for so many bytes `besides`."""
        room = self.total + self.held
        if is_stored(source.arrays[0]) and not self.on_gpu:
            room = min(room, WHOLE_FILE_BYTES)
        needed = self.whole_bytes(source, footprint) + besides
        return needed <= room and source.pixels <= MAX_TILE_PIXELS

    def require_whole(
        self, source: Source, footprint: Footprint, besides: int, remedy: str
    ) -> None:
        """Refuse work that cannot be cut into tiles, if the scene does not fit as one."""
        needed, room = self.whole_bytes(source, footprint) + besides, self.total + self.held
        if needed > room or source.pixels > MAX_TILE_PIXELS:
            raise MemoryError(
                f"This needs about {needed / 1e6:,.0f} MB of memory, and {room / 1e6:,.0f} MB can "
                f"be used. {remedy}"
            )

    def least_tile_bytes(self, source: Source, footprint: Footprint) -> int:
        """What streaming takes with the smallest tiles that are worth their overlap."""
        least = footprint.overlap.least_pixels(source.shape)
        return self.needed(source, least, _streamed_bytes(source, footprint))

    def tile_pixels(self, source: Source, footprint: Footprint) -> int:
        """The most pixels in a tile of a streamed scene."""
        self.require(self.least_tile_bytes(source, footprint))
        per_pixel, result = _streamed_bytes(source, footprint), source.result_bytes // source.pixels
        # Either term of the minimum in `needed` gives a size that fits.
        fixed = self.needed(source, source.pixels, 0)
        room = max((self.total - fixed) // per_pixel, self.total // (per_pixel + 12 * result))
        return max(footprint.overlap.least_pixels(source.shape), min(room, TILE_BYTES // per_pixel))

    def require(self, needed: int) -> None:
        """Refuse, with the remedy, a step that takes more bytes than there are."""
        if needed <= self.total:
            return
        other = ", or write the result to a file with out=" * (self.held > 0)
        if needed + self.held > self.allowed:
            needed += self.held
            least = math.ceil((needed + _LIBRARY_BYTES * (needed > _SMALL_LIMIT)) / 1e6)
            raise MemoryError(
                f"max_memory is too small, even for tiles. Raise it to {least} MB or more{other}."
            )
        raise MemoryError(
            f"Even in tiles this needs about {needed / 1e6:,.0f} MB of memory, and "
            f"{self.total / 1e6:,.0f} MB is free. Free some, or take fewer bands{other}."
        )


def _streamed_bytes(source: Source, footprint: Footprint) -> int:
    """For each pixel, while the next tile is read and two results wait to be written."""
    return footprint.work + 2 * (source.bytes_per_pixel + source.result_bytes // source.pixels)
