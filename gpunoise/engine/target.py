"""Where a result goes: into memory, into the caller's own array, or into a file."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, like, move, namespace, on_gpu, to_host
from gpunoise.engine.source import Source
from gpunoise.engine.stored import copy_by_strips, is_dask, mapping_of
from gpunoise.engine.tiling import Window
from gpunoise.inputs import BANDS_LAST
from gpunoise.io.axes import Axes
from gpunoise.io.lazy import strips
from gpunoise.io.metadata import Metadata
from gpunoise.io.scene import Scene
from gpunoise.io.writing import Target, create
from gpunoise.outputs import check_output

Put = Callable[[Window, Array], None]
"""Stores the (rows, cols, bands) of a window."""


def is_path(out: Any) -> bool:
    return isinstance(out, str | os.PathLike)


class InMemory:
    """Gathers the windows of a result on the input's device. A single window is not copied."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.cube: Array = None

    def put(self, window: Window, values: Array) -> None:
        source = self._source
        if values.shape == source.shape:
            self.cube = values
            return
        if self.cube is None:
            self.cube = source.xp.empty(source.shape, source.result_dtype)
        self.cube[window] = move(values, source.xp)


@contextlib.contextmanager
def opened(out: Any, source: Source, overwrite: bool, filled: bool) -> Iterator[Put]:
    """Check `out` before any work is done. A file appears only if the block ends well."""
    if not is_path(out):
        yield _into_array(out, source)
        return
    if isinstance(values := source.arrays[0], np.ndarray) and (mapped := _mapped_file(values)):
        check_output(Path(out), overwrite, (mapped,))
    with create(out, _scene_like(source, filled), overwrite=overwrite) as target:
        yield _into_array(target, source)


def _scene_like(source: Source, filled: bool) -> Scene:
    """What the file is to be like. That of a bare array holds what the call would have returned."""
    if isinstance(scene := source.given, Scene):
        return replace(scene, mask=None) if filled else scene
    layout, dtype = source.layout, source.result_dtype
    axes = Axes.of_shape(layout.ordered(*source.shape), layout.channel_axis)
    blank = np.broadcast_to(dtype.type(source.reader.nodata or 0), source.shape)
    return Scene(blank, dtype, Metadata(nodata=source.reader.nodata), axes=axes)


def _mapped_file(array: Any) -> Path | None:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename is not None:
            return Path(array.filename)
        array = array.base
    return None


def _into_array(out: Any, source: Source) -> Put:
    layout = BANDS_LAST if isinstance(out, Target) else source.layout
    _check_array(out, source, layout.ordered(*source.shape))
    mapping = mapping_of(out)

    def put(window: Window, values: Array) -> None:
        if mapping is not None:
            there = layout.to_cube(out[layout.ordered(*window, slice(None))])
            copy_by_strips(to_host(values), there, mapping)
            return
        # In strips, since a target may copy what it is given several times over.
        top, parts = window[0].start, strips(values.shape, values.dtype.itemsize)
        for strip in [slice(0, len(values))] if hasattr(out, "chunks") else parts:
            rows = slice(top + strip.start, top + strip.stop)
            index = layout.ordered(rows, window[1], slice(None))
            out[index] = like(layout.from_cube(values[strip]), out)

    return put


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
    if _shares_values(out, source.arrays[0]):
        raise ValueError("out= is the input, which is never modified. Give another array.")


def _shares_values(out: Any, values: Any) -> bool:
    if on_gpu(out) and on_gpu(values):
        return bool(namespace(out).may_share_memory(out, values))
    if not isinstance(out, np.ndarray) or not isinstance(values, np.ndarray):
        return type(out) is type(values) and (out == values) is True
    files = _mapped_file(out), _mapped_file(values)
    same_file = files[0] is not None and files[0] == files[1]
    return same_file or np.may_share_memory(out, values)
