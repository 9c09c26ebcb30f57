"""Choosing where a call runs: whole or in tiles, here or on a cluster."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpunoise.backend.arrays import check_device, working_on
from gpunoise.engine import cluster
from gpunoise.engine.budget import Budget, Footprint, parse_bytes, require_room_for_files
from gpunoise.engine.executor import Executor, InlineExecutor, ThreadExecutor
from gpunoise.engine.source import Source
from gpunoise.engine.stored import is_dask
from gpunoise.io.lazy import NO_BUFFERS, Buffers
from gpunoise.progress import Progress, silently


@dataclass(frozen=True)
class Placement:
    """The caller's arguments that say where and within what memory the work is done."""

    device: str | None = None
    max_memory: int | str | None = None
    scheduler: Any = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        check_device(self.device)
        parse_bytes(self.max_memory)

    @property
    def limit(self) -> int | None:
        """`max_memory` in bytes."""
        return parse_bytes(self.max_memory)

    def device_for(self, source: Source) -> str:
        return self.device or ("cpu" if source.xp is np else "cuda")

    def check_files(self, source: Source, output: Buffers = NO_BUFFERS) -> None:
        """Refuse an input that `max_memory` has no room to load, or an `output` none to finish."""
        require_room_for_files(self.limit, source, output)

    def remote_budget(
        self, source: Source, client: Any, held: int = 0, output: Buffers = NO_BUFFERS
    ) -> Budget:
        """For tiles that Dask works on, which may be on any of `client`'s workers."""
        spare = None if client is None else cluster.worker_limit(client)
        return Budget.of(self.limit, source, np, np, held, output, spare)

    @contextlib.contextmanager
    def executor(
        self,
        source: Source,
        footprint: Footprint,
        fit_bytes: int = 0,
        held: int = 0,
        why_whole: str | None = None,
        streamed: bool = False,
        output: Buffers = NO_BUFFERS,
    ) -> Iterator[Executor]:
        """An executor for work of this `footprint`, or a refusal before anything is read.

        Learning from excerpts takes `fit_bytes`, and a result in memory takes `held` bytes.
        Work that cannot be cut into tiles says `why_whole`, with the remedy. A scene is
        `streamed` if asked, even if it would fit. `output` is what writing the result takes.
        """
        self.check_files(source, output)
        device, progress, scheduler = (
            self.device_for(source),
            self.progress or silently,
            self.scheduler,
        )
        if why_whole is not None:
            scheduler = None
        elif scheduler is None and is_dask(source.arrays[0]):
            scheduler = cluster.default_client()
        with contextlib.ExitStack() as stack:
            if (client := stack.enter_context(cluster.connected(scheduler, device))) is None:
                xp = stack.enter_context(working_on(source.arrays[0], device))
                budget = Budget.of(self.limit, source, xp, source.xp, held, output)
                if why_whole is not None:
                    budget.require_whole(source, footprint, fit_bytes, why_whole)
                fits = not streamed and budget.holds_whole(source, footprint, fit_bytes)
                if why_whole is not None or fits:
                    yield stack.enter_context(InlineExecutor(source, budget, device, progress, xp))
                    return
            else:
                budget = self.remote_budget(source, client, held, output)
            budget.require(max(fit_bytes, budget.least_tile_bytes(source, footprint)))
            if client is None:
                yield stack.enter_context(ThreadExecutor(source, budget, device, progress))
                return
            # Each tile under way may come to wait in this process.
            per_pixel = source.result_bytes // source.pixels + footprint.extra
            tile_bytes = budget.tile_pixels(source, footprint) * per_pixel
            lanes = Budget.of(self.limit, source, np, np, held).total // (3 * tile_bytes)
            yield stack.enter_context(
                cluster.ClusterExecutor(source, budget, device, progress, client, lanes)
            )
