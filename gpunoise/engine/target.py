"""Where a result goes: into memory, into the caller's own array, or into a file."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import (
    Array,
    as_array,
    device_of,
    is_tensor,
    like,
    move,
    namespace,
    on_gpu,
    to_host,
)
from gpunoise.engine.labelled import bare
from gpunoise.engine.source import Source
from gpunoise.engine.stored import buffers_of, copy_by_strips, is_dask, mapping_of
from gpunoise.engine.tiling import Window
from gpunoise.inputs import BANDS_LAST
from gpunoise.io.axes import Axes
from gpunoise.io.backing import files_behind, reads_from
from gpunoise.io.labelled import is_dataarray, scene_of_dataarray
from gpunoise.io.lazy import Buffers, strips
from gpunoise.io.metadata import Metadata, appended, history_key
from gpunoise.io.scene import Scene
from gpunoise.io.writing import Target, create

Put = Callable[[Window, Array], None]
"""Stores the (rows, cols, bands) of a window."""


class Destination:
    """Takes the windows of a result."""

    held = 0
    """The bytes of them that it keeps in memory."""
    history, needs_floats = "", False

    @property
    def buffers(self) -> Buffers:
        """As of a `Target`."""
        return Buffers()

    def describe(self, history: str, needs_floats: bool) -> None:
        """Is told, before the first window, how the result is made and if integers can hold it."""
        self.history, self.needs_floats = history, needs_floats

    def put(self, window: Window, values: Array) -> None:
        raise NotImplementedError


class InMemory(Destination):
    """Gathers the windows of a result on the input's device. A single window is not copied."""

    def __init__(self, source: Source) -> None:
        self._source, self.held = source, source.result_bytes
        self.cube: Array = None

    def put(self, window: Window, values: Array) -> None:
        source = self._source
        if values.shape == source.shape:
            self.cube = values
            return
        with device_of(source.arrays[0]):
            if self.cube is None:
                self.cube = source.xp.empty(source.shape, source.result_dtype)
            self.cube[window] = move(values, self.cube)


class _IntoArray(Destination):
    """The caller's array or dataset, or a file's `Target`."""

    def __init__(self, out: Any, source: Source) -> None:
        self._out, self._mapping = out, mapping_of(out)
        self._layout = BANDS_LAST if isinstance(out, Target) else source.layout
        _check_array(out, source, self._layout.ordered(*source.shape))

    @property
    def buffers(self) -> Buffers:
        return self._out.buffers if isinstance(self._out, Target) else buffers_of(self._out)

    def describe(self, history: str, needs_floats: bool) -> None:
        super().describe(history, needs_floats)
        if isinstance(self._out, Target):
            self._out.revise(history, needs_floats)

    def put(self, window: Window, values: Array) -> None:
        out, layout = self._out, self._layout
        if self._mapping is not None:
            there = layout.to_cube(out[layout.ordered(*window, slice(None))])
            copy_by_strips(to_host(values), there, self._mapping)
            return
        # In strips, since a target may copy what it is given several times over.
        top, parts = window[0].start, strips(values.shape, values.dtype.itemsize)
        for strip in [slice(0, len(values))] if hasattr(out, "chunks") else parts:
            rows = slice(top + strip.start, top + strip.stop)
            index = layout.ordered(rows, window[1], slice(None))
            with device_of(out):
                out[index] = like(layout.from_cube(values[strip]), out)


@contextlib.contextmanager
def opened(out: Any, source: Source, overwrite: bool, filled: bool) -> Iterator[Destination]:
    """Check `out` before any work is done. A file appears only if the block ends well."""
    if isinstance(out, str | os.PathLike):
        like = replace(_scene_like(source, filled), sources=source.files)
        with create(out, like, overwrite=overwrite) as target:
            yield _IntoArray(target, source)
        return
    if isinstance(out, Target):
        out.revise(sources=source.files)
    yield (destination := _IntoArray(out, source))
    if (attrs := getattr(out, "attrs", None)) is not None:  # of h5py, Zarr or xarray
        key = history_key(map(str, attrs))
        attrs[key] = appended(attrs.get(key), destination.history)


def _scene_like(source: Source, filled: bool) -> Scene:
    """What the file is to be like. That of an array holds what the call would have returned."""
    scene, layout = source.given, source.layout
    dtype, nodata = source.result_dtype, source.reader.nodata
    if is_dataarray(scene):
        scene = scene_of_dataarray(scene, layout.channel_axis)
        metadata = scene.metadata if nodata is None else replace(scene.metadata, nodata=nodata)
        scene = replace(scene, dtype=dtype, metadata=metadata)
    elif not isinstance(scene, Scene):
        blank = np.broadcast_to(dtype.type(nodata or 0), source.shape)
        scene = Scene(blank, dtype, Metadata(nodata=nodata), axes=Axes(layout.ordered(0, 1, 2)))
    return replace(scene, mask=None) if filled else scene


def _check_array(out: Any, source: Source, shape: tuple[int, ...]) -> None:
    if not hasattr(out, "shape") or not hasattr(out, "__setitem__") or is_dask(out):
        raise TypeError(f"out= takes a path or a writable array, not a {type(out).__name__}.")
    if tuple(out.shape) != shape:
        raise ValueError(f"out= has shape {tuple(out.shape)}, and the result has {shape}.")
    dtype = getattr(out, "dtype", None)
    if isinstance(dtype, np.dtype):
        holds_floats = dtype.kind == "f" or isinstance(out, Target)
    else:
        holds_floats = getattr(dtype, "is_floating_point", True)
    if not holds_floats:
        raise TypeError(
            f"out= holds {dtype}, which would cut the result's fractions off. Give an array of "
            "floats, or a file from io.create, which rounds."
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out= is read-only. Open it for writing.")
    if _shares_values(out, source):
        raise ValueError("out= is the input, which is never modified. Give another array.")


def _shares_values(out: Any, source: Source) -> bool:
    values, out = source.arrays[0], bare(out) if is_dataarray(out) else out
    out = as_array(out) if is_tensor(out) else out
    if on_gpu(out):
        return on_gpu(values) and bool(namespace(out).may_share_memory(out, values))
    if not isinstance(out, np.ndarray):
        return reads_from(source.given, out)
    mapped = files_behind(out)
    if any(file.samefile(own) for file in mapped for own in source.files):
        return True
    return isinstance(values, np.ndarray) and np.may_share_memory(out, values)
