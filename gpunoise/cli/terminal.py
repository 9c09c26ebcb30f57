"""What the commands show while they work."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TextIO

from rich.console import Console
from rich.progress import Progress

from gpunoise.backend import cuda
from gpunoise.backend.threads import thread_count


def choose_device(device: str, stream: TextIO | None = None) -> str:
    """Settle "auto", and say which device will work."""
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"Unknown device {device!r}. Choose auto, cpu or cuda.")
    if device == "cuda" or (device == "auto" and cuda.why_unavailable() is None):
        print(f"Device: {cuda.device_name()}", file=stream)
        return "cuda"
    print(f"Device: CPU, {thread_count()} threads", file=stream)
    return "cpu"


def describe_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on standard error, if that is a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
