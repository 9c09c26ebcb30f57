"""Writing a scene, whole or a window at a time."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray, as_array, to_host
from gpunoise.backend.memory import require_memory
from gpunoise.inputs import result_dtype
from gpunoise.io.encoding import Encoder, masked_as_nodata, stored_as
from gpunoise.io.formats import Format, format_to_write
from gpunoise.io.labelled import is_dataarray, scene_of_dataarray
from gpunoise.io.lazy import Buffers, Window, split_key, strips, window_shape
from gpunoise.io.raw import RawArray
from gpunoise.io.scene import Scene
from gpunoise.io.writer import Writer
from gpunoise.outputs import check_output, explaining_failure, require_space, staging, try_space

Watcher = Callable[[Window, HostArray, HostArray], None]
"""Is given a window, its values as they were assigned, and as they were stored."""


class Target:
    """Takes `target[rows, cols] = values` from any thread, in any order."""

    def __init__(self, file: "_Unfinished", number: int) -> None:
        self._file, self._number = file, number
        self.path, self.shape = file.writer.path, file.likes[number].shape
        self.watchers: list[Watcher] = []
        self.watching = Buffers()
        """Of a file that the `watchers` write, which is finished after this one."""
        self._written, self._lock = 0, threading.Lock()
        self._values, self._encoder = file.allocate(number)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    @property
    def buffers(self) -> Buffers:
        """`copies` while a window is stored, and `fixed` bytes once the last one has been."""
        own, watching = self._file.writer.buffers, self.watching
        return Buffers(max(own.fixed, watching.fixed), own.copies + watching.copies)

    def revise(
        self, history: str = "", needs_floats: bool = False, sources: Sequence[Path] = ()
    ) -> None:
        """Take in what was not known when the file was begun. The arguments are as in a `Scene`.

        The type can change only until the first window is stored.
        """
        self._file.revise(self._number, history, needs_floats and not self._written, sources)
        if self._file.scenes[self._number].dtype != self.dtype:
            self._values, self._encoder = self._file.allocate(self._number)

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
        # A picture may come without its one band, and a table without its one column.
        flat = [shape[:at] + shape[at + 1 :] for at in (1, 2) if shape[at] == 1]
        if given.shape not in (shape, *flat):
            given = np.broadcast_to(given, seen)
        if not given.size:
            return np.empty(shape, self.dtype)
        stored = self._encoder(window, given := given.reshape(shape))
        with explaining_failure(self.path):
            self._values.write(window, stored)
        with self._lock:
            self._written += stored.size
        for watcher in self.watchers:
            watcher(window, given, stored)
        return stored

    def check_complete(self) -> None:
        if self._written < self._values.size:
            raise ValueError(
                f"Only {self._written:,} of {self._values.size:,} values were assigned, so "
                f"{self.path} was not made. Assign every window."
            )

    def warn_of_limits(self) -> None:
        share = sum(self._encoder.limited) / self._values.size
        if share > 1e-3 and not np.can_cast(self._encoder.like.dtype, self.dtype):
            warnings.warn(
                f"{share:.1%} of the values in {self.path.name} lay outside the range of "
                f"{self.dtype} and were cut to it. Choose a wider type with dtype=.",
                stacklevel=6,
            )


class _Unfinished:
    """A file on its way. Making one does every check that can be made before the work."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        likes: Sequence[Scene],
        dtype: Any,
        overwrite: bool,
        history: str | None,
    ) -> None:
        self.path, self.likes, self.overwrite = Path(path), likes, overwrite
        self.format = format_to_write(self.path, likes[0])
        self.asked = dtype if isinstance(dtype, list) else [dtype] * len(likes)
        self.scenes = [
            _as_stored(like.with_history(history or ""), self.format, asked)
            for like, asked in zip(likes, self.asked, strict=True)
        ]
        self.writer = self._writer()
        self._stand_ins: list[Path] = []

    def _writer(self) -> Writer:
        writer = self.format.writer()(self.path, self.scenes[0])
        if self.scenes[1:]:
            writer.join(self.scenes[1:])
        inputs = [source for scene in self.scenes for source in scene.files]
        for file in writer.files[::-1]:
            check_output(file, self.overwrite, inputs)
        require_memory(np, writer.finishing_bytes(), "Choose a format that is written in parts.")
        return writer

    def revise(self, number: int, history: str, floats: bool, sources: Sequence[Path]) -> None:
        scene = self.scenes[number]
        scene = replace(scene.with_history(history), sources=(*scene.sources, *sources))
        floats &= self.asked[number] is None
        self.scenes[number] = _in_floats(scene, self.format) if floats else scene
        self.writer = self._writer()

    def _arrays(self) -> list[RawArray]:
        """Libraries want whole blocks in their own order, so for them windows are gathered raw."""
        if (in_place := self.writer.place_for_values(self._stand_ins)) is not None:
            return [in_place]
        arrays = []
        for number, scene in enumerate(self.writer.scenes):
            file = self._stand_ins[0].with_suffix(f".values{number}")
            arrays.append(RawArray(file, scene.shape, scene.dtype, self.writer.gathering_order))
            arrays[-1].contiguous = False
        return arrays

    def _final_bytes(self) -> int:
        """What the file takes beside the raw values, if it is made from them."""
        if self.writer.place_for_values(self._stand_ins) is not None:
            return 0
        return sum(values.nbytes for values in self._arrays()) + self.writer.other_bytes

    def allocate(self, number: int) -> tuple[RawArray, Encoder]:
        """Where the values of one cube go, and what turns them into its type."""
        arrays = self._arrays()
        raw = sum(values.offset + values.nbytes for values in arrays)
        require_space(self.path, raw + self._final_bytes())
        with explaining_failure(self.path):
            return arrays[number].allocate(), Encoder(self.likes[number], self.scenes[number])

    @contextlib.contextmanager
    def filling(self) -> Iterator[list[Target]]:
        for caution in self.writer.cautions():
            warnings.warn(caution, stacklevel=5)
        with staging(self.writer.files, self.overwrite) as self._stand_ins:
            yield (targets := [Target(self, number) for number in range(len(self.likes))])
            for target in targets:
                target.check_complete()
            with explaining_failure(self.path):
                # On a full disk HDF5 crashes, and libtiff prints line upon line.
                if final := self._final_bytes():
                    try_space(self._stand_ins[0].with_suffix(".room"), final)
                pairs = zip(self.writer.scenes, self._arrays(), strict=True)
                scenes = [replace(scene, data=values) for scene, values in pairs]
                self.writer.finish_all(self._stand_ins, scenes)
        for target in targets:
            target.warn_of_limits()


def plan(
    path: str | os.PathLike[str], like: Scene | Sequence[Scene], dtype: Any, overwrite: bool
) -> Writer:
    """The writer for `path`, after every check that can be made before the work."""
    likes = [like] if isinstance(like, Scene) else like
    return _Unfinished(path, likes, dtype, overwrite, None).writer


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
    with _Unfinished(path, [like], dtype, overwrite, history).filling() as (target,):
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
    with _Unfinished(path, likes, dtype, overwrite, history).filling() as targets:
        yield targets


def write(
    path: str | os.PathLike[str],
    scene: Any,
    dtype: Any = None,
    overwrite: bool = False,
    history: str | None = None,
) -> None:
    """Save a `Scene`, a DataArray or an array, in the format that the name's ending stands for.

    Args:
        dtype: The type to store, by default the scene's own, or floats if it `needs_floats`.
            Integers are rounded and limited to their range, and a valid value never becomes the
            no-data value.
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


def _as_stored(like: Scene, format: Format, asked: Any) -> Scene:
    like = _in_floats(like, format) if like.needs_floats and asked is None else like
    return stored_as(like, _dtype(format.writer(), format.name, like, asked))


def _in_floats(scene: Scene, format: Format) -> Scene:
    """`scene` with floats in place of integers, and a history that says so, if `format` has any."""
    floats = result_dtype(scene.dtype)
    if scene.dtype.kind not in "iu" or floats.name not in format.writer().dtypes:
        return scene
    line = f"gpunoise stored {floats}, since rounding to {scene.dtype} would harm the result"
    return stored_as(scene.with_history(line), floats)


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
