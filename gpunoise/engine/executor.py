"""Running a function over the tiles of a scene: inline on one tile, or on threads over many."""

import contextlib
import itertools
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from gpunoise.backend import cuda
from gpunoise.backend.arrays import Namespace, on_gpu, to_host, working_on
from gpunoise.backend.threads import serial_blas
from gpunoise.engine.budget import LANES, Budget, Footprint
from gpunoise.engine.fill import FillMask
from gpunoise.engine.source import Source
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import Cut, cut, whole
from gpunoise.progress import Progress

Result = TypeVar("Result")
TileFunction = Callable[[Tile, Progress], Result]
"""Takes a tile on the working device. A cluster must be able to pickle it."""


class Executor(ABC):
    """Goes over one `source`, on one `device`. Nothing runs on once its `with` block is left."""

    tile: Tile | None = None
    """The whole scene, if it stays in the working device's memory from pass to pass."""

    def __init__(self, source: Source, budget: Budget, device: str, progress: Progress) -> None:
        self.source, self.budget, self.device, self.progress = source, budget, device, progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.tile is not None:
            self.tile.buffers.clear()
        self.tile = None

    def cuts(self, footprint: Footprint) -> list[Cut]:
        """Tiles that cover the scene, row by row, and leave room for this work on each."""
        shape = self.source.shape
        return cut(whole(shape), shape, self.most_pixels(footprint), footprint.overlap)

    def most_pixels(self, footprint: Footprint) -> int:
        """How many pixels this work can take at once."""
        return self.budget.tile_pixels(self.source, footprint)

    def mark_fill(self, fill: FillMask) -> None:
        """From now on, read this undeclared `fill` as missing."""
        self.source = replace(self.source, reader=replace(self.source.reader, fill=fill))

    @abstractmethod
    def map(
        self, stage: str, function: TileFunction[Result], cuts: Sequence[Cut]
    ) -> Iterator[tuple[Cut, Result]]:
        """Each of `cuts` with what `function` gives for its tile, in order."""

    def call(self, stage: str, function: Callable[..., Result], *excerpts: Tile) -> Result:
        """`function(*excerpts, progress)` on the working device."""
        self.progress(stage, 0, 1)
        with working_on(excerpts[0].cube.values, self.device) as xp, serial_blas():
            return function(*(excerpt.on(xp) for excerpt in excerpts), self.progress)


class InlineExecutor(Executor):
    """For a scene that fits in memory. It is read once, and is then the only tile."""

    tile: Tile

    def __init__(
        self, source: Source, budget: Budget, device: str, progress: Progress, xp: Namespace
    ) -> None:
        super().__init__(source, budget, device, progress)
        self.tile = source.read().on(xp)

    def cuts(self, footprint: Footprint) -> list[Cut]:
        return [Cut.of(whole(self.source.shape))]

    def most_pixels(self, footprint: Footprint) -> int:
        source, budget = self.source, self.budget
        if budget.whole_bytes(source, footprint) <= budget.total + budget.held:
            return source.pixels
        # The parts of the one tile are gathered in a result of its full size.
        left = budget.total + budget.held - source.result_bytes - source.pixels * footprint.extra
        left -= budget.whole_bytes(source, Footprint()) - budget.needed(source, source.pixels, 0)
        return replace(budget, total=left).tile_pixels(source, footprint)

    def mark_fill(self, fill: FillMask) -> None:
        super().mark_fill(fill)
        cube = self.tile.cube
        marked = replace(cube, fill=fill.within(whole(cube.shape), cube.xp))
        self.tile = Tile(marked, self.tile.lines)

    def map(
        self, stage: str, function: TileFunction[Result], cuts: Sequence[Cut]
    ) -> Iterator[tuple[Cut, Result]]:
        for done, each in enumerate(cuts):
            self.progress(stage, done, len(cuts))
            tile = self.tile if each.core == whole(self.source.shape) else self.tile.part(each)
            with serial_blas():
                result = function(tile, self.progress)
            if tile is not self.tile:
                tile.buffers.clear()
            yield each, result


class PipelinedExecutor(Executor):
    """Keeps a few tiles under way, so that reading, transfer, work and writing overlap."""

    lanes = LANES
    """How many tiles are under way."""

    def map(
        self, stage: str, function: TileFunction[Result], cuts: Sequence[Cut]
    ) -> Iterator[tuple[Cut, Result]]:
        self.progress(stage, 0, len(cuts))
        started = map(self._starter(function), cuts)
        under_way = deque(itertools.islice(started, self.lanes))
        for done, each in enumerate(cuts, 1):
            result = under_way.popleft()()
            under_way.extend(itertools.islice(started, 1))
            yield each, result
            del result
            self.progress(stage, done, len(cuts))

    @abstractmethod
    def _starter(self, function: TileFunction[Result]) -> Callable[[Cut], Callable[[], Result]]:
        """What starts `function` on a tile, and returns what waits for its result."""


class ThreadExecutor(PipelinedExecutor):
    """For a scene that is streamed through this process."""

    def __init__(self, source: Source, budget: Budget, device: str, progress: Progress) -> None:
        super().__init__(source, budget, device, progress)
        self._stopped = threading.Event()
        # Each thread has its own current GPU.
        same_gpu = cuda.require_cupy().cuda.Device().use if device == "cuda" else None
        self._pool = ThreadPoolExecutor(self.lanes, "gpunoise-tiles", same_gpu)

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)

    def _starter(self, function: TileFunction[Result]) -> Callable[[Cut], Callable[[], Result]]:
        def start(each: Cut) -> Callable[[], Result]:
            def run() -> Result:
                return work_on_tile(function, self.source.read(each), self.device, self._go_on)

            # A GPU's own array has nothing to read, and belongs to the caller's stream.
            return run if on_gpu(self.source.arrays[0]) else self._pool.submit(run).result

        return start

    def _go_on(self, stage: str, done: int, total: int) -> None:
        if self._stopped.is_set():
            raise CancelledError


_working = threading.Lock()
"""One tile keeps all cores or a whole GPU busy, so a second would only take memory."""


def _forget_parent_lock() -> None:
    global _working
    _working = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_lock)


def work_on_tile(
    function: TileFunction[Result], tile: Tile, device: str, progress: Progress
) -> Result:
    """`function` on `device`. Arrays that it returns for a tile from the host go back there."""
    home = tile.cube.values
    with working_on(home, device) as xp, contextlib.ExitStack() as stack:
        # Buffers may refer to their tile, which would then wait for the garbage collector.
        stack.callback(tile.buffers.clear)
        if xp is np or on_gpu(home):
            with _working, serial_blas():
                return function(tile.on(xp), progress)
        # On a stream of its own, a tile travels while another is worked on.
        with cuda.own_stream(xp):
            tile = tile.on(xp)
        with _working, serial_blas():
            result: Any = function(tile, progress)
            xp.cuda.get_current_stream().synchronize()
        with cuda.own_stream(xp):
            result = for_each_layer(lambda each: to_host(each) if on_gpu(each) else each, result)
    return result


def for_each_layer(function: Callable[[Any], Any], result: Any) -> Any:
    """`function` of a tile's `result`, or of each of its layers if it is a plain tuple."""
    return tuple(map(function, result)) if type(result) is tuple else function(result)
