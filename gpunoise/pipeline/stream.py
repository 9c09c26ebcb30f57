"""Denoising rows as they arrive, in a window that moves along them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, device_of, move, namespace
from gpunoise.engine.bands import ActiveBands
from gpunoise.engine.executor import Executor
from gpunoise.engine.placement import Placement
from gpunoise.engine.source import Source
from gpunoise.engine.survey import Survey, band_statistics
from gpunoise.engine.target import InMemory
from gpunoise.methods.interface import Method, Model, TileDenoiser
from gpunoise.noise.levels import FEW_BANDS
from gpunoise.pipeline.fitted import Fitted
from gpunoise.pipeline.passes import Pipeline


class Stride(NamedTuple):
    """The window cleans `step` rows at a time, with so many rows `behind` and `ahead` in view."""

    behind: int
    step: int
    ahead: int

    @classmethod
    def for_bands(cls, bands: int) -> "Stride":
        """With few bands, the other pixels must tell what the other bands do not."""
        return cls(24, 72, 24) if bands < FEW_BANDS else cls(12, 24, 8)

    @property
    def delay(self) -> int:
        return self.step + self.ahead


def can_stream(method: type[Method[Any]]) -> bool:
    return hasattr(method, "prepare_for_stream")


@dataclass(frozen=True)
class _WindowPipeline(Pipeline):
    """Its rows are too few to show faulty columns, so it takes those that were fitted."""

    fitted: Fitted
    checks_values: bool = True

    @property
    def _seeks_dead_lines(self) -> bool:
        return False

    def fit(self, survey: Survey, executor: Executor) -> Fitted:
        return super().fit(survey, executor) if self.checks_values else self.fitted

    def _denoiser(
        self, model: Model, bands: ActiveBands, survey: Survey, executor: Executor
    ) -> TileDenoiser:
        method: Any = self.method
        return method.prepare_for_stream(model, bands, survey.excerpts[0])


@dataclass(frozen=True)
class Stream:
    """A `fitted` model, and how the blocks of rows that it is to clean are read."""

    method: Method[Any]
    fitted: Fitted
    placement: Placement
    extras: tuple[str, ...]
    channel_axis: int | str
    nodata: float | None

    def clean(self, blocks: Iterable[Any]) -> Iterator[Any]:
        """After each block, the rows whose delay is over. After the last, all the others."""
        window = None
        for block in blocks:
            if np.shape(block)[:1] == (0,):  # a camera that was polled too early
                continue
            source = self._source_of(block)
            window = window or _Window(self, source)
            window.take(source)
            if (due := window.taken - window.stride.delay - window.given) > 0:
                yield window.give(due, source)
        if window is not None:
            window.finish()
            yield window.give(window.taken - window.given, source)

    def _source_of(self, block: Any) -> Source:
        is_picture = np.ndim(block) == 2 and self.fitted.bands == 1
        if np.ndim(block) != 3 and not is_picture:
            raise ValueError(
                f"A block has shape {np.shape(block)}. Give blocks of (rows, cols, bands), and a "
                "single line as line[None]."
            )
        source = Source.of(block, None if is_picture else self.channel_axis, None, self.nodata)
        if len(source.arrays) > 1:
            raise TypeError("A stream takes no masks. Mark missing values by NaN, or by nodata=.")
        self.fitted.coverage.check_bands(source)
        return source


class _Window:
    """The rows in view, and the cleaned ones that wait for their turn."""

    def __init__(self, stream: Stream, first: Source) -> None:
        self._stream, self.stride = stream, Stride.for_bands(first.shape[2])
        self._nodata, values = first.reader.nodata, first.read().cube.values
        with device_of(values):
            self._rows = namespace(values).empty((sum(self.stride), *first.shape[1:]), first.dtype)
        self._start = self._stop = 0
        """Where the rows that have yet to be cleaned lie in `_rows`."""
        self._waiting = deque[list[Array]]()
        self._is_checked = False
        self.taken = self.given = 0

    def take(self, block: Source) -> None:
        """Copy it, since a camera may fill the same buffer again."""
        if (block.shape[1], block.dtype) != (self._rows.shape[1], self._rows.dtype):
            raise ValueError(
                f"The block at row {self.taken} has {block.shape[1]} columns of {block.dtype}, and "
                f"those before had {self._rows.shape[1]} of {self._rows.dtype}. Start a new stream."
            )
        values, (behind, step, ahead) = move(block.read().cube.values, self._rows), self.stride
        self.taken += len(values)
        with device_of(self._rows):
            while len(values):
                full = self._start + step + ahead
                piece, values = values[: full - self._stop], values[full - self._stop :]
                self._rows[self._stop : self._stop + len(piece)] = piece
                self._stop += len(piece)
                if self._stop == full:
                    self._clean(step)
                    self._rows[: behind + ahead] = self._rows[full - behind - ahead : full].copy()
                    self._start, self._stop = behind, behind + ahead

    def finish(self) -> None:
        with device_of(self._rows):
            self._clean(self._stop - self._start)

    def give(self, count: int, like: Source) -> Any:
        """The next so many cleaned rows, in the kind of array and the axes of the block `like`."""
        pieces, self.given = [], self.given + count
        while count:
            layers = self._waiting.popleft()
            pieces.append([layer[:count] for layer in layers])
            if len(layers[0]) > count:
                self._waiting.appendleft([layer[count:] for layer in layers])
            count -= len(pieces[-1][0])
        with device_of(self._rows):
            joined = map(namespace(self._rows).concatenate, zip(*pieces, strict=True))
            results = tuple(like.like_input(like.layout.from_cube(each)) for each in joined)
        return results if self._stream.extras else results[0]

    def _clean(self, count: int) -> None:
        stream, source = self._stream, Source.of(self._rows[: self._stop], 2, None, self._nodata)
        pipeline = _WindowPipeline(
            stream.method,
            source,
            stream.placement,
            stream.fitted,
            extras=stream.extras,
            checks_values=not self._is_checked,
        )
        tile = source.read()
        statistics = band_statistics(tile.cube)
        if (statistics.highs > statistics.lows).any():
            results = [InMemory(source, layer) for layer in pipeline.layers]
            pipeline.run(results)
            # Only the first rows are judged: a glint or a shadow must not stop a running camera.
            layers, self._is_checked = [move(each.cube, self._rows) for each in results], True
        else:  # the camera has dropped these rows, or sends a constant
            layers = [layer.unchanged(tile.cube) for layer in pipeline.layers]
        self._waiting.append([layer[self._start : self._start + count] for layer in layers])
