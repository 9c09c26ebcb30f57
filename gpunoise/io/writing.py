"""Writing a scene, whole or a window at a time."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray, as_array, to_host
from gpunoise.backend.memory import require_memory
from gpunoise.io.encoding import Encoder, masked_as_nodata, stored_as
from gpunoise.io.formats import format_to_write
from gpunoise.io.labelled import is_dataarray, scene_of_dataarray
from gpunoise.io.lazy import Buffers, split_key, strips, window_shape
from gpunoise.io.raw import RawArray
from gpunoise.io.scene import Scene
from gpunoise.io.writer import Writer
from gpunoise.outputs import check_output, explaining_failure, require_space, staging, try_space


class Target:
    """Takes `target[rows, cols] = values` from any thread, in any order."""

    def __init__(self, path: Path, values: RawArray, encoder: Encoder, buffers: Buffers) -> None:
        self.path, self.shape, self.dtype = path, values.shape, values.dtype
        self.buffers = buffers
        """`copies` while a window is stored, and `fixed` bytes once the last one has been."""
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


def plan(
    path: str | os.PathLike[str],
    like: Scene | Sequence[Scene],
    dtype: Any,
    overwrite: bool,
    history: str | None = None,
) -> Writer:
    """The writer for `path`, after every check that can be made before the work."""
    path, likes = Path(path), [like] if isinstance(like, Scene) else like
    format = format_to_write(path, likes[0])
    kind, scenes = format.writer(), []
    dtypes = dtype if isinstance(dtype, list) else [dtype] * len(likes)
    for scene, asked in zip(likes, dtypes, strict=True):
        scene = scene.with_history(history) if history else scene
        scenes.append(stored_as(scene, _dtype(kind, format.name, scene, asked)))
    writer = kind(path, scenes[0])
    if scenes[1:]:
        writer.join(scenes[1:])
    for file in writer.files[::-1]:
        check_output(file, overwrite, [source for scene in likes for source in scene.files])
    require_memory(np, writer.finishing_bytes(), "Choose a format that is written in parts.")
    return writer


@contextlib.contextmanager
def create(
    path: str | os.PathLike[str],
    like: Scene,
    dtype: Any = None,
    overwrite: bool = False,
    history: str | None = None,
) -> Iterator[Target]:
    """A file with the shape and metadata of `like`, to be filled a window at a time.

    It appears when the block is left without an error. Arguments are as for `write`.
    """
    with _filling(plan(path, like, dtype, overwrite, history), [like], overwrite) as (target,):
        yield target


@contextlib.contextmanager
def create_all(
    path: str | os.PathLike[str],
    likes: Sequence[Scene],
    dtype: Any = None,
    overwrite: bool = False,
    history: str | None = None,
) -> Iterator[list[Target]]:
    """`create` for several cubes of one file, as `read_all` gives them: a target for each.

    They must have the same window, and may have different bands. `dtype` may be a list with a
    type for each.
    """
    with _filling(plan(path, likes, dtype, overwrite, history), likes, overwrite) as targets:
        yield targets


@contextlib.contextmanager
def _filling(writer: Writer, likes: Sequence[Scene], overwrite: bool) -> Iterator[list[Target]]:
    path, encoders = writer.path, list(map(Encoder, likes, writer.scenes))
    for caution in writer.cautions():
        warnings.warn(caution, stacklevel=5)
    with staging(writer.files, overwrite) as files:
        in_place = writer.place_for_values(files)
        arrays = [in_place] if in_place is not None else _gathering(writer, files[0])
        size = sum(values.offset + values.nbytes for values in arrays)
        final = size + writer.other_bytes if in_place is None else 0
        require_space(path, size + final)
        with explaining_failure(path):
            targets = [
                Target(path, values.allocate(), encoder, writer.buffers)
                for values, encoder in zip(arrays, encoders, strict=True)
            ]
        yield targets
        for target in targets:
            target.check_complete()
        with explaining_failure(path):
            if final:  # on a full disk HDF5 crashes, and libtiff prints line upon line
                try_space(files[0].with_suffix(".room"), final)
            pairs = zip(writer.scenes, arrays, strict=True)
            writer.finish_all(files, [replace(scene, data=values) for scene, values in pairs])
    for encoder, values in zip(encoders, arrays, strict=True):
        share = sum(encoder.limited) / values.size
        if share > 1e-3 and not np.can_cast(encoder.like.dtype, values.dtype):
            warnings.warn(
                f"{share:.1%} of the values in {path.name} lay outside the range of "
                f"{values.dtype} and were cut to it. Choose a wider type with dtype=.",
                stacklevel=5,
            )


def _gathering(writer: Writer, beside: Path) -> list[RawArray]:
    """Libraries want whole blocks in their own order, so the windows are gathered raw first."""
    arrays = []
    for number, scene in enumerate(writer.scenes):
        file = beside.with_suffix(f".values{number}")
        arrays.append(RawArray(file, scene.shape, scene.dtype, writer.gathering_order))
        arrays[-1].contiguous = False
    return arrays


def write(
    path: str | os.PathLike[str],
    scene: Any,
    dtype: Any = None,
    overwrite: bool = False,
    history: str | None = None,
) -> None:
    """Save a `Scene`, a DataArray or an array, in the format that the name's ending stands for.

    Args:
        dtype: The type to store, by default the scene's own. Integers are rounded and limited
            to their range, and a valid value never becomes the no-data value.
        overwrite: Whether an existing file is replaced. The scene's own file never is.
        history: A line for the file's record of what was done, after those that it has.
    """
    if is_dataarray(scene):
        scene = scene_of_dataarray(scene)
    like = scene if isinstance(scene, Scene) else Scene.of_array(scene)
    if isinstance(scene, np.ma.MaskedArray):
        like = masked_as_nodata(like, scene.fill_value.item())
    with create(path, like, dtype, overwrite, history) as target:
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
