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
from gpunoise.backend.arrays import UPLOAD_BYTES, Namespace
from gpunoise.backend.threads import thread_count
from gpunoise.engine.source import Source
from gpunoise.engine.stored import is_stored
from gpunoise.engine.tiling import NO_OVERLAP, Overlap
from gpunoise.io.lazy import NO_BUFFERS, STRIP_BYTES, Buffers

LANES = 2
"""How many tiles are under way in one process."""
TILE_BYTES = 1_300_000_000
"""For all tiles under way. More memory does not make them larger, and so cannot move a seam."""
WHOLE_FILE_BYTES = 4_000_000_000
"""A file that needs more streams as fast on a CPU, so it is not held whole there."""
MAX_TILE_PIXELS = 1 << 30
"""The kernels name a patch with 32 bits."""
_LIBRARY_BYTES = 450_000_000
"""What the interpreter, the compiled kernels and the file libraries hold."""
_USUAL_BUFFERS = 140_000_000
"""The part of that for the caches and strips of ordinary files. Only what exceeds it is counted."""
_SMALL_LIMIT = 200_000_000
"""Arrays get this much of a limit before the libraries get any."""
_SHARE_OF_FREE = 0.85
_TEMPORARIES = 12
"""Floats for each element of the chunks that are being worked on."""
_UPLOADING_BYTES = LANES * 2 * UPLOAD_BYTES
"""A piece on its way to a GPU is made contiguous, and may be staged in pinned memory."""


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


def allowed_bytes(limit: int | None, source: Source) -> float:
    """What a `max_memory` of `limit` bytes leaves for arrays, while `source` is being read."""
    return max(_beside_libraries(limit) - _reading_bytes(source), 0)


def _beside_libraries(limit: int | None) -> float:
    return math.inf if limit is None else max(limit - _LIBRARY_BYTES, min(limit, _SMALL_LIMIT))


def _least_limit(needed: float) -> str:
    """The `max_memory` that leaves so many bytes beside the libraries."""
    return f"{math.ceil((needed + _LIBRARY_BYTES * (needed > _SMALL_LIMIT)) / 1e6)} MB"


def _reading_bytes(source: Source) -> int:
    """A file that is loaded whole stays, and its scratch goes. Any other is read by each lane."""
    return source.buffers.loaded or _unusual(LANES * source.buffers.fixed)


def _unusual(buffers: int) -> int:
    return max(buffers - _USUAL_BUFFERS, 0)


def require_room_for_files(limit: int | None, source: Source, output: Buffers) -> None:
    """Refuse to load the input, or to finish the `output` beside it, if that exceeds `limit`."""
    loaded, scratch = source.buffers.loaded, source.buffers.fixed
    needs = {
        "The input can only be loaded whole": loaded and loaded + _unusual(scratch),
        "The output is finished in memory": loaded + _unusual(output.fixed),
    }
    for reason, needed in needs.items():
        if needed > _beside_libraries(limit):
            raise MemoryError(
                f"{reason}, and max_memory is too small for that. Raise it to "
                f"{_least_limit(needed)} or more, or use ENVI or .npy, which go in parts."
            )


class Footprint(NamedTuple):
    """What a method asks of its tiles."""

    overlap: Overlap = NO_OVERLAP
    work: int = 0
    """Bytes for each pixel, the result included."""
    extra: int = 0
    """Bytes for each pixel of further results. With memory to spare, they move no seam."""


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
    reserved: int
    """What the readers and the uploads take, which is no part of `total` or `allowed`."""
    output_copies: int
    """How many copies of a strip are made while it is written."""

    @classmethod
    def of(
        cls,
        limit: int | None,
        source: Source,
        xp: Namespace,
        home: Namespace,
        held: int = 0,
        output: Buffers = NO_BUFFERS,
        spare: int | None = None,
    ) -> "Budget":
        """For work in `xp` on values that live in `home`, where a result takes `held` bytes.

        `limit` is `max_memory`, and `spare` is what each worker of a cluster has.
        """
        free = {place: int(_SHARE_OF_FREE * memory.free_bytes(place)) for place in {xp, home}}
        reserved = _reading_bytes(source) + _UPLOADING_BYTES * (home is np and xp is not np)
        allowed = _beside_libraries(limit) - reserved
        free[home] -= reserved
        if held and held >= (room := max(min(free[home], allowed), 0)):
            raise MemoryError(
                f"The result needs about {held / 1e6:,.0f} MB of memory, and {room / 1e6:,.0f} MB "
                "can be used. Write it to a file or an array on disk with out=."
            )
        free[home] -= held
        total = int(min(*free.values(), (spare or math.inf) - reserved, allowed - held))
        chunk = memory.chunk_elements(xp) * (thread_count() if xp is np else 1)
        held *= xp is home
        return cls(total, chunk, allowed, held, xp is not np, reserved, output.copies)

    def needed(self, source: Source, pixels: int, per_pixel: int) -> int:
        """The bytes for so many `pixels`, with the temporaries of working on and writing them."""
        values, size = pixels * source.shape[2], source.result_dtype.itemsize
        in_chunks = min(2 * self.chunk + (1 << 20), values)
        writing = self.output_copies * min(STRIP_BYTES, size * values)
        return pixels * per_pixel + _TEMPORARIES * size * in_chunks + writing

    def whole_bytes(self, source: Source, footprint: Footprint, fit_bytes: int = 0) -> int:
        """What the scene takes as one tile. The reader's copies are gone before the work begins.

        The fit's temporaries take turns with those of the tile, and only its excerpts stay.
        """
        copied = source.is_lazy or self.on_gpu != (source.xp is not np)
        per_pixel = max(footprint.work + footprint.extra, _read_copies(source))
        per_pixel += source.bytes_per_pixel * copied
        besides = max(fit_bytes - self.needed(source, source.pixels, 0), fit_bytes // 4)
        return self.needed(source, source.pixels, per_pixel) + besides

    def holds_whole(self, source: Source, footprint: Footprint, besides: int = 0) -> bool:
        """Whether the scene is best taken as one tile, with room for so many bytes `besides`."""
        room = self.total + self.held
        if is_stored(source.arrays[0]) and not self.on_gpu:
            room = min(room, WHOLE_FILE_BYTES + source.pixels * footprint.extra)
        needed = self.whole_bytes(source, footprint, besides)
        return needed <= room and source.pixels <= MAX_TILE_PIXELS

    def require_whole(
        self, source: Source, footprint: Footprint, besides: int, remedy: str
    ) -> None:
        """Refuse work that cannot be cut into tiles, if the scene does not fit as one."""
        needed, room = self.whole_bytes(source, footprint, besides), self.total + self.held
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
        # Either term of the minima in `needed` gives a size that fits.
        fixed, scaling = self.needed(source, source.pixels, 0), _TEMPORARIES + self.output_copies
        room = max((self.total - fixed) // per_pixel, self.total // (per_pixel + scaling * result))
        # With memory to spare, the same values are cut alike from any format.
        most = TILE_BYTES // _streamed_bytes(source, footprint._replace(extra=0), copies=False)
        return max(footprint.overlap.least_pixels(source.shape), min(room, most))

    def require(self, needed: int) -> None:
        """Refuse, with the remedy, a step that takes more bytes than there are."""
        if needed <= self.total:
            return
        other = ", or write the result to a file with out=" * (self.held > 0)
        if needed + self.held > self.allowed:
            least = _least_limit(needed + self.held + self.reserved)
            raise MemoryError(
                f"max_memory is too small, even for tiles. Raise it to {least} or more{other}."
            )
        needed, free = (size + self.reserved for size in (needed, self.total))
        raise MemoryError(
            f"Even in tiles this needs about {needed / 1e6:,.0f} MB of memory, and "
            f"{free / 1e6:,.0f} MB is free. Free some, or take fewer bands{other}."
        )


def _read_copies(source: Source) -> int:
    """For each pixel, while it is being read."""
    return source.buffers.copies * source.shape[2] * source.dtype.itemsize


def _streamed_bytes(source: Source, footprint: Footprint, copies: bool = True) -> int:
    """For each pixel, while a result is written, and the next tile is read or its result waits."""
    result = source.result_bytes // source.pixels
    return (
        footprint.work
        + 2 * footprint.extra
        + 2 * source.bytes_per_pixel
        + result
        + max(result, copies * _read_copies(source))
    )
