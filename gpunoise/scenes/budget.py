"""How much memory a call may take, and what sizes of tile and excerpt follow from that."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import memory
from gpunoise.backend.arrays import Namespace
from gpunoise.backend.threads import thread_count
from gpunoise.scenes.source import Source
from gpunoise.scenes.tiling import Overlap

TILE_BYTES = 1_300_000_000
"""For all tiles under way. More memory does not make them larger, and so cannot change a result."""
EXCERPT_ELEMENTS = 40_000_000
LEAST_EXCERPT_ELEMENTS = 1 << 21
_LIBRARY_BYTES = 400_000_000
"""What the interpreter, the compiled kernels and the file libraries hold."""
_SMALL_LIMIT = 200_000_000
"""Arrays get this much of a limit before the libraries get any."""
_SHARE_OF_FREE = 0.85
_SHARE_FOR_EXCERPT = 0.6
_FLOATS_PER_EXCERPT_ELEMENT = 3
_FLOATS_PER_SAMPLE_ELEMENT = 8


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


class Footprint(NamedTuple):
    """What a method asks of its tiles."""

    overlap: Overlap
    work: int
    """Bytes for each pixel, the result included."""


@dataclass(frozen=True)
class Budget:
    """The bytes that a call's arrays may take."""

    total: int
    chunk: int
    """The elements that the device works on at once."""
    limited: bool
    """Whether `max_memory` sets the total, and not what is free."""
    held: int
    """What the result takes besides."""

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

        `spare` is what the workers of a cluster have.
        """
        free = {place: int(_SHARE_OF_FREE * memory.free_bytes(place)) for place in (xp, home)}
        allowed = math.inf if limit is None else arrays_share(limit)
        if held >= (room := min(free[home], allowed)):
            raise MemoryError(
                f"The result needs about {held / 1e6:,.0f} MB of memory, and {room / 1e6:,.0f} MB "
                "can be used. Write it to a file or an array on disk with out=."
            )
        free[home] -= held
        least, allowed = min(*free.values(), spare or math.inf), allowed - held
        chunk = memory.chunk_elements(xp) * (thread_count() if xp is np else 1)
        return cls(int(min(least, allowed)), chunk, allowed < least, held)

    def needed(self, source: Source, pixels: int, per_pixel: int) -> int:
        """With the temporaries of the chunks that are being worked on."""
        in_chunks = min(2 * self.chunk + (1 << 20), pixels * source.shape[2])
        return pixels * per_pixel + 12 * source.result_dtype.itemsize * in_chunks

    def holds_whole(self, source: Source, footprint: Footprint) -> bool:
        per_pixel = footprint.work + source.bytes_per_pixel * source.is_lazy
        return self.needed(source, source.pixels, per_pixel) <= self.total

    def tile_pixels(self, source: Source, footprint: Footprint) -> int:
        """While one tile is worked on, the next is read, and two results wait to be written."""
        result = source.shape[2] * source.result_dtype.itemsize
        per_pixel = footprint.work + 2 * source.bytes_per_pixel + 2 * result
        least = footprint.overlap.least_pixels(source.shape)
        self.require(self.needed(source, least, per_pixel))
        # Either term of the minimum in `needed` gives a size that fits.
        fixed = self.needed(source, source.pixels, 0)
        room = max((self.total - fixed) // per_pixel, self.total // (per_pixel + 12 * result))
        return max(least, min(room, TILE_BYTES // per_pixel))

    def excerpt_elements(self, source: Source, floats: int = 1) -> int:
        """The most values that an excerpt may hold, if working on each takes so many `floats`.

        A fit takes a sample of 24 pixels for each band.
        """
        size, bands = source.result_dtype.itemsize, source.shape[2]
        least = min(max(LEAST_EXCERPT_ELEMENTS, 24 * bands**2), source.pixels * bands)
        sample = least * size * _FLOATS_PER_SAMPLE_ELEMENT
        per_element = size * _FLOATS_PER_EXCERPT_ELEMENT
        self.require(sample + least * per_element)
        held = max(least, min((self.total - sample) // per_element, EXCERPT_ELEMENTS))
        return min(held, int(_SHARE_FOR_EXCERPT * self.total) // (floats * size))

    def require(self, needed: int) -> None:
        if needed <= self.total:
            return
        other = ", or write the result to a file with out=" * (self.held > 0)
        if self.limited:
            needed += self.held
            least = math.ceil((needed + _LIBRARY_BYTES * (needed > _SMALL_LIMIT)) / 1e6)
            raise MemoryError(
                f"max_memory is too small, even for tiles. Raise it to {least} MB or more{other}."
            )
        raise MemoryError(
            f"Even in tiles this needs about {needed / 1e6:,.0f} MB of memory, and "
            f"{self.total / 1e6:,.0f} MB is free. Free some, or take fewer bands{other}."
        )


def arrays_share(limit: int) -> int:
    """What `max_memory` leaves for arrays."""
    return max(limit - _LIBRARY_BYTES, min(limit, _SMALL_LIMIT))
