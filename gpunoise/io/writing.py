"""Writing a scene, whole or a window at a time."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray, as_array, to_host
from gpunoise.io.encoding import Encoder, masked_as_nodata, stored_as
from gpunoise.io.formats import format_to_write
from gpunoise.io.lazy import split_key, strips, window_shape
from gpunoise.io.raw import RawArray
from gpunoise.io.scene import Scene
from gpunoise.io.writer import Writer
from gpunoise.outputs import check_output, explaining_failure, require_space, staging, try_space


class Target:
    """Takes `target[rows, cols] = values` from any thread, in any order."""

    def __init__(self, path: Path, values: RawArray, encoder: Encoder) -> None:
        self.path, self.shape, self.dtype = path, values.shape, values.dtype
        self._values, self._encoder = values, encoder
        self._written, self._lock = 0, threading.Lock()

    def __setitem__(self, key: Any, values: Any) -> None:
        self.store(key, values)

    def store(self, key: Any, values: Any) -> HostArray:
        """Assign to a window, and return its (rows, cols, bands) values as they were stored."""
        window, within = split_key(key, self.shape)
        if any(np.ndim(part) or part == slice(None, None, -1) for part in within):
            raise IndexError("A file is written by windows. Use integers and rising slices.")
        shape = window_shape(window)
        seen = [size for size, part in zip(shape, within, strict=True) if isinstance(part, slice)]
        given = to_host(as_array(values))
        if given.shape != shape and not (shape[2] == 1 and given.shape == shape[:2]):
            given = np.broadcast_to(given, seen)
        if not given.size:
            return np.empty(shape, self.dtype)
        stored = self._encoder(window, given.reshape(shape))
        with explaining_failure(self.path):
            self._values.write(window, stored)
        with self._lock:
            self._written += stored.size
        return stored

    def check_complete(self) -> None:
        if self._written < self._values.size:
            raise ValueError(
                f"Only {self._written:,} of {self._values.size:,} values were assigned, so "
                f"{self.path} was not made. Assign every window."
            )


def plan(path: str | os.PathLike[str], like: Scene, dtype: Any, overwrite: bool) -> Writer:
    """The writer for `path`, after every check that can be made before the work."""
    path = Path(path)
    format = format_to_write(path, like)
    kind = format.writer()
    writer = kind(path, stored_as(like, _dtype(kind, format.name, like, dtype)))
    for file in writer.files[::-1]:
        check_output(file, overwrite, like.files)
    return writer


@contextlib.contextmanager
def create(
    path: str | os.PathLike[str], like: Scene, dtype: Any = None, overwrite: bool = False
) -> Iterator[Target]:
    """A file with the shape and metadata of `like`, to be filled a window at a time.

    It appears when the block is left without an error. Arguments are as for `write`.
    """
    writer = plan(path, like, dtype, overwrite)
    scene, name = writer.scene, writer.path.name
    encoder = Encoder(like, scene)
    if lost := writer.lost():
        more = f" and {len(lost) - 8} more" * (len(lost) > 8)
        warnings.warn(f"{name} cannot hold: {', '.join(lost[:8])}{more}.", stacklevel=3)
    with staging(writer.files, overwrite) as files:
        values = writer.place_for_values(files)
        in_place = values is not None
        if values is None:
            # Libraries want whole blocks in their own order, so the windows are gathered first.
            gathered = files[0].with_suffix(".values")
            values = RawArray(gathered, scene.shape, scene.dtype, writer.gathering_order)
            values.contiguous = False
        final = 0 if in_place else values.nbytes + writer.other_bytes
        require_space(writer.path, values.offset + values.nbytes + final)
        with explaining_failure(writer.path):
            target = Target(writer.path, values.allocate(), encoder)
        yield target
        target.check_complete()
        with explaining_failure(writer.path):
            if not in_place:  # on a full disk HDF5 crashes, and libtiff prints line upon line
                try_space(files[0].with_suffix(".room"), final)
            writer.finish(files, replace(scene, data=values))
    share = sum(encoder.limited) / values.size
    if share > 1e-3 and not np.can_cast(like.dtype, scene.dtype):
        warnings.warn(
            f"{share:.1%} of the values in {name} lay outside the range of {scene.dtype} and "
            "were cut to it. Choose a wider type with dtype=.",
            stacklevel=3,
        )


def write(
    path: str | os.PathLike[str], scene: Any, dtype: Any = None, overwrite: bool = False
) -> None:
    """Save a `Scene` or an array, in the format that the name's ending stands for.

    Args:
        dtype: The type to store, by default the scene's own. Integers are rounded and limited
            to their range, and a valid value never becomes the no-data value.
        overwrite: Whether an existing file is replaced. The scene's own file never is.
    """
    like = scene if isinstance(scene, Scene) else Scene.of_array(scene)
    if isinstance(scene, np.ma.MaskedArray):
        like = masked_as_nodata(like, scene.fill_value.item())
    with create(path, like, dtype, overwrite) as target:
        for strip in strips(like.shape, like.data.dtype.itemsize):
            target[strip] = np.asarray(like.data[strip])


def as_dtype(name: Any) -> np.dtype[Any]:
    try:
        return np.dtype(name).newbyteorder("=")
    except (TypeError, SyntaxError):
        raise ValueError(
            f"Unknown data type {name!r}. Give one such as float32 or uint16."
        ) from None


def _dtype(writer: type[Writer], format: str, like: Scene, asked: Any) -> np.dtype[Any]:
    """The type asked for, else the scene's, else the narrowest that holds all its values."""
    choices = f"dtype= one of: {', '.join(writer.dtypes)}."
    if asked is not None:
        dtype = as_dtype(asked)
        if dtype.name not in writer.dtypes:
            raise ValueError(f"{format} cannot hold {dtype}. Give {choices}")
        return dtype
    for name in (like.dtype.name, *writer.dtypes):
        if name in writer.dtypes and np.can_cast(like.dtype, name):
            return np.dtype(name)
    raise ValueError(f"{format} cannot hold {like.dtype}. Choose another format, or give {choices}")
