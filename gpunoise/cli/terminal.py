"""What the commands show while they work."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import TextIO

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from gpunoise.backend import compiling, cuda
from gpunoise.backend.threads import thread_count


def choose_device(device: str, stream: TextIO | None = None, scheduler: str | None = None) -> str:
    """Settle "auto", and say which device will work, and when its kernels are being compiled."""
    compiling.notice = _say_compiling
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"Unknown device {device!r}. Choose auto, cpu or cuda.")
    if scheduler not in (None, "local"):  # what this machine has says nothing of the workers
        kind = "GPUs" if device == "cuda" else "CPUs (--device cuda takes their GPUs)"
        print(f"Device: the workers of {scheduler}, on {kind}", file=stream)
        return "cuda" if device == "cuda" else "cpu"
    if device == "cuda" or (device == "auto" and cuda.why_unavailable() is None):
        print(f"Device: {cuda.device_name()}", file=stream)
        return "cuda"
    print(f"Device: CPU, {thread_count()} threads", file=stream)
    return "cpu"


@functools.cache
def _say_compiling() -> None:
    print("Compiling for this machine. That takes a few seconds, once.", file=sys.stderr)


def describe_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


class _TimeLeft(TimeRemainingColumn):
    def render(self, task: Task) -> Text:
        return super().render(task).append(" left") if task.time_remaining else Text()


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar with the time remaining on standard error, if that is a terminal."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        _TimeLeft(),
    )
    # Tiles can be minutes apart, and the default would forget all but the last half minute.
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=3600,
    ) as bar:
        current = {"Starting": bar.add_task("Starting", total=None)}

        def show(stage: str, done: int, total: int) -> None:
            if stage not in current:  # each stage has a pace of its own
                bar.remove_task(current.popitem()[1])
                current[stage] = bar.add_task(stage, total=None)
            bar.update(current[stage], completed=done, total=total or None)

        yield show
