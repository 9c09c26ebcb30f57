"""How a command ends when it cannot finish."""

import contextlib
import re
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from gpunoise.errors import DeviceError

EXPECTED = (
    ValueError,
    TypeError,
    OSError,
    MemoryError,
    FloatingPointError,
    ImportError,
    DeviceError,
)
"""What bad input or a failing machine raises. All else is a bug, and keeps its traceback."""

_KEYWORD = re.compile(
    r"(?<![^ ])(?:(channel_axis|max_memory|nodata)(?![\w/\\-]|\.\w)"
    r"|(variable|dtype|overwrite|scheduler|sigma|noise|method|device|effort|fill)(?==))"
    r"(=True\b|=(?![\w'\"-]))?"
)


def in_words(error: BaseException | str) -> str:
    """One line, which names options where the library names its keywords."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}."
    return printable(_KEYWORD.sub(lambda m: "--" + (m[1] or m[2]).replace("_", "-"), message))


def printable(text: str) -> str:
    """Text from a file on one line, without the codes that would steer a terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Unwind on a request to terminate as on Ctrl-C, so that unfinished files are removed."""

    def stop(number: int, frame: Any) -> None:
        sys.exit(128 + number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    ours = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    ours = ours if threading.current_thread() is threading.main_thread() else []
    for number in ours:
        signal.signal(number, stop)
    try:
        yield
    except SystemExit as ended:
        if ended.code in [128 + number for number in (signal.SIGINT, *numbers)]:
            print("Stopped. No unfinished output was kept.", file=sys.stderr)
        raise
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
