"""Reading an array from a file, and writing a file so that nothing can be lost."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpunoise.backend.arrays import HostArray


def read_array(path: Path) -> HostArray:
    """The array in a .npy file, mapped read-only."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Check the name.")
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). It must be a complete .npy file of numbers, "
            "as numpy.save writes."
        ) from None


def check_output(path: Path, overwrite: bool, source: Path | None = None) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if source is not None and path.exists() and path.samefile(source):
        raise ValueError(f"{path} is the input, which is never replaced. Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"The folder {path.parent} is not writable. Choose another.")


@contextlib.contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """A stream whose contents appear at `path` only once they are complete."""
    partial = path.with_name(f".gpunoise-{secrets.token_hex(4)}.partial")
    try:
        try:
            with partial.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise OSError(f"Cannot write {path} ({error}). Check the disk's free space.") from None
        check_output(path, overwrite)  # a file may have appeared during a long run
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
