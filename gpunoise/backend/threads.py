"""CPU parallelism: one pool of threads for code that releases the GIL.

Numba's own threading layers are unsafe either across threads or across a fork. This pool is
safe across both, and work that already runs inside it is not split again.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from gpunoise.backend.arrays import Namespace

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """GPUNOISE_THREADS if it is set, else the number of cores this process may use."""
    setting = os.environ.get("GPUNOISE_THREADS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"GPUNOISE_THREADS is {setting!r}. Set it to a positive integer.")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _SerialBlas:
    """Holds BLAS to one thread while any caller uses the pool, so that the two do not fight."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit: Any = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                self._limit = _native_pools().limit(limits=1, user_api="blas")
                _give_up_control()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._limit.restore_original_limits()
                    _give_up_control()


def _give_up_control() -> None:
    """Let any thread change the limits next.

    From threadpoolctl 3.8 on, the thread that sets a limit shuts all others out until it leaves a
    limiter's `with` block. The last holder here need not be the first.
    """
    with _native_pools().limit(limits=None):
        pass


_inside = threading.local()
_serial_blas = _SerialBlas()


@functools.cache
def _native_pools() -> Any:
    return ThreadpoolController()


@functools.cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "gpunoise", lambda: setattr(_inside, "pool", True))


def _forget_parent_threads() -> None:
    global _serial_blas
    _pool.cache_clear()
    _serial_blas = _SerialBlas()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_threads)


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """Keep BLAS on one thread across many short uses of the pool. Idle BLAS threads spin."""
    return _serial_blas.held()


def _free_threads() -> int:
    return 1 if getattr(_inside, "pool", False) else thread_count()


def map_chunks(
    xp: Namespace, function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`function` of each item, in order: on the pool for NumPy, in turn for a GPU's queue."""
    threads = _free_threads() if xp is np and len(items) > 1 else 1
    if threads == 1:
        return [function(item) for item in items]
    with serial_blas():
        futures = []
        try:
            for item in items:
                futures.append(_pool(threads).submit(function, item))
            return [future.result() for future in futures]
        except BaseException:
            # After Ctrl-C or an error, nothing may go on running behind the caller's back.
            wait([future for future in futures if not future.cancel()])
            raise


def concurrently(xp: Namespace, *tasks: Callable[[], Any]) -> list[Any]:
    """The results of `tasks` that do not depend on each other, run as `map_chunks` runs them."""
    return map_chunks(xp, lambda task: task(), tasks)


def map_ranges(function: Callable[[int, int], Result], count: int, grain: int) -> list[Result]:
    """`function(start, stop)` over range(count), in one piece per thread of at least `grain`."""
    pieces = max(1, min(_free_threads(), count // max(grain, 1)))
    return map_chunks(
        np,
        lambda piece: function(count * piece // pieces, count * (piece + 1) // pieces),
        range(pieces),
    )
