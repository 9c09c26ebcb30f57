"""Running a function on each tile of a scene, so that reading, transfer and work overlap."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from gpunoise.backend import cuda
from gpunoise.backend.arrays import on_gpu, to_host, working_on
from gpunoise.backend.threads import serial_blas
from gpunoise.denoisers import Progress
from gpunoise.scenes.source import Source, Tile
from gpunoise.scenes.tiling import Cut

Result = TypeVar("Result")
TileFunction = Callable[[Tile, Any, Progress], Result]
"""Takes a tile on the working device, and what all tiles share."""
ExcerptFunction = Callable[[list[Tile], Any, Progress], Result]

_working = threading.Lock()
"""One tile keeps all cores or a whole GPU busy, so a second would only take memory."""


def _forget_parent_lock() -> None:
    global _working
    _working = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_lock)


def work(
    function: ExcerptFunction[Result],
    tiles: list[Tile],
    shared: Any,
    device: str | None,
    progress: Progress,
) -> Result:
    """`function` on `device`. An array that it returns for tiles from the host goes back there."""
    home = tiles[0].cube.values
    with working_on(home, device) as xp:
        if xp is np or on_gpu(home):
            with _working, serial_blas():
                return function([tile.on(xp) for tile in tiles], shared, progress)
        # On a stream of its own, a tile travels while another is worked on.
        with cuda.own_stream(xp):
            tiles = [tile.on(xp) for tile in tiles]
        with _working, serial_blas():
            result: Any = function(tiles, shared, progress)
            xp.cuda.get_current_stream().synchronize()
        with cuda.own_stream(xp):
            result = to_host(result) if on_gpu(result) else result
    return result


def work_on_tile(
    function: TileFunction[Result], tile: Tile, shared: Any, device: str | None, progress: Progress
) -> Result:
    return work(lambda tiles, *rest: function(tiles[0], *rest), [tile], shared, device, progress)


class Runner:
    """In this process. Nothing runs on once its `with` block is left."""

    lanes = 2
    """Tiles under way."""

    def __init__(self, device: str | None, progress: Progress) -> None:
        self.device, self.progress = device, progress
        self._stopped = threading.Event()
        self._pool = ThreadPoolExecutor(self.lanes, "gpunoise-tiles", self._as_in_this_thread())

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)

    def map(
        self,
        stage: str,
        source: Source,
        function: TileFunction[Result],
        cuts: Sequence[Cut],
        shared: Any,
    ) -> Iterator[tuple[Cut, Result]]:
        """Each of `cuts` with its result, in order."""
        self.progress(stage, 0, len(cuts))
        shared = self._share(source, shared)
        started = (self._start(source, function, cut, shared) for cut in cuts)
        under_way = deque(itertools.islice(started, self.lanes))
        for done, cut in enumerate(cuts, 1):
            result = under_way.popleft()()
            under_way.extend(itertools.islice(started, 1))
            yield cut, result
            del result
            self.progress(stage, done, len(cuts))

    def call(
        self, stage: str, function: ExcerptFunction[Result], excerpts: list[Tile], shared: Any
    ) -> Result:
        """`function` of `excerpts`, once."""
        self.progress(stage, 0, 1)
        return self._pool.submit(
            work, function, excerpts, shared, self.device, self._go_on
        ).result()

    def _as_in_this_thread(self) -> Callable[[], None] | None:
        """Each thread has its own current GPU."""
        return cuda.require_cupy().cuda.Device().use if self.device == "cuda" else None

    def _share(self, source: Source, shared: Any) -> Any:
        return shared

    def _start(
        self, source: Source, function: TileFunction[Result], cut: Cut, shared: Any
    ) -> Callable[[], Result]:
        """Returns what waits for the result."""

        def run() -> Result:
            return work_on_tile(function, source.read(cut), shared, self.device, self._go_on)

        # A GPU's own array has nothing to read, and belongs to the caller's stream.
        return run if on_gpu(source.arrays[0]) else self._pool.submit(run).result

    def _go_on(self, stage: str, done: int, total: int) -> None:
        if self._stopped.is_set():
            raise CancelledError
