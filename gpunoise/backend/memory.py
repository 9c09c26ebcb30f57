"""How much memory a device has left, and how much work to give it at once."""

import numpy as np
import psutil

from gpunoise.backend import cgroups
from gpunoise.backend.arrays import Namespace

# A CPU chunk's temporaries stay in cache; a GPU chunk outlasts the cost of launching it.
CPU_CHUNK_ELEMENTS = 1 << 17
GPU_CHUNK_ELEMENTS = 1 << 23


def chunk_elements(xp: Namespace) -> int:
    """The number of array elements to process in one piece."""
    return CPU_CHUNK_ELEMENTS if xp is np else GPU_CHUNK_ELEMENTS


def free_bytes(xp: Namespace) -> int:
    """Memory that can still be allocated on the device of `xp`."""
    if xp is np:
        limited = cgroups.headroom(psutil.Process().memory_info().rss)
        return int(min(psutil.virtual_memory().available, limited))
    pool = xp.get_default_memory_pool()
    free = int(xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes())
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def require_memory(xp: Namespace, needed: int, remedy: str) -> None:
    """Refuse a job of `needed` bytes before it starts, if it cannot fit."""
    free = free_bytes(xp)
    if needed > free:
        place = "memory" if xp is np else "GPU memory"
        raise MemoryError(
            f"This needs about {needed / 1e6:,.0f} MB of {place}, and {free / 1e6:,.0f} MB is "
            f"free. {remedy}"
        )
