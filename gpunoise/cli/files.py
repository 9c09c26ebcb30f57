"""Reading an array from a file, and writing a file so that nothing can be lost."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from gpunoise.backend.arrays import HostArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def read_array(path: Path) -> HostArray:
    """The array in a .npy file, mapped read-only, or the pixels of a PNG or JPEG picture."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Check the name.")
    if path.suffix.lower() in (".png", ".jpg", ".jpeg"):
        return _read_picture(path)
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"Cannot read {path} ({error}). It must be a complete .npy file of numbers, "
            "as numpy.save writes, or a PNG or JPEG picture."
        ) from None


def _read_picture(path: Path) -> HostArray:
    from PIL import Image

    try:
        with Image.open(path, formats=("PNG", "JPEG")) as picture:
            if picture.mode in ("P", "PA"):
                raise ValueError("it holds palette indices; convert it to RGB")
            # Pillow would keep only the high byte of each value.
            if picture.mode != "I;16" and ";16" in str(picture.tile[0][3]):
                raise ValueError("it has 16 bits in several channels; save it as .npy")
            return np.asarray(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the picture {path}: {error}.") from None


def check_figure(path: Path, overwrite: bool, source: Path | None = None) -> None:
    check_output(path, overwrite, source)
    if path.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise ValueError(f"Cannot save a picture as {path}. End its name in .png, .pdf or .svg.")


def save_figure(figure: "Figure", path: Path, overwrite: bool) -> None:
    with replacing(path, overwrite) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower())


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
