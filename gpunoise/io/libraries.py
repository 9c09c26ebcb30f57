"""The optional libraries that formats need, and their errors."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def require(name: str, purpose: str) -> Any:
    """The module `name`, or an error that says what to install."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{name} is needed for {purpose}, and cannot be imported ({error}). Run "
            f'`pip install {name}`, or `pip install ".[io]"` in gpunoise\'s folder for all formats.'
        ) from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the many things that a library raises over a damaged file into one line."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        reason = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise ValueError(
            f"Cannot read {path} ({reason}). It is cut short, damaged or of another format: copy "
            "the complete file again."
        ) from error
