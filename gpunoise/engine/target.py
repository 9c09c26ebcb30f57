"""Where a result goes: into memory, into the caller's own array, or into a file."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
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
from gpunoise.engine.layer import Layer
from gpunoise.engine.source import Source
from gpunoise.engine.stored import buffers_of, copy_by_strips, is_dask, mapping_of
from gpunoise.engine.tiling import Window
from gpunoise.inputs import BANDS_LAST
from gpunoise.io.backing import files_behind, reads_from
from gpunoise.io.labelled import is_dataarray
from gpunoise.io.lazy import Buffers, strips
from gpunoise.io.metadata import appended, history_key
from gpunoise.io.writing import Target, create, plan

Put = Callable[[Window, Array], None]
"""Stores the (rows, cols, bands) of a window."""


class Destination:
    """Takes the windows of a result."""

    held = 0
    """The bytes of them that it keeps in memory."""
    history, needs_floats = "", False

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    @property
    def buffers(self) -> Buffers:
        """As of a `Target`."""
        return Buffers()

    def describe(self, history: str, needs_floats: bool) -> None:
        """Is told, before the first window, how the result is made and if integers can hold it."""
        self.history = self.layer.history(history)
        self.needs_floats = needs_floats and not self.layer.is_derived

    def put(self, window: Window, values: Array) -> None:
        raise NotImplementedError

    def result(self) -> Any:
        """What the call returns for it, once it is complete."""
        raise NotImplementedError


class InMemory(Destination):
    """Gathers the windows of a result on the input's device. A single window is not copied."""

    def __init__(self, source: Source, layer: Layer | None = None) -> None:
        super().__init__(layer or Layer(source))
        self.held = source.pixels * self.layer.bytes_per_pixel
        self.cube: Array = None

    def put(self, window: Window, values: Array) -> None:
        layer = self.layer
        if values.shape == layer.shape:
            self.cube = values
            return
        with device_of(layer.source.arrays[0]):
            if self.cube is None:
                self.cube = layer.source.xp.empty(layer.shape, layer.dtype)
            self.cube[window] = move(values, self.cube)

    def result(self) -> Any:
        return self.layer.restore(self.cube, self.history, self.needs_floats)


class _IntoArray(Destination):
    """The caller's array or dataset, or a file's `Target`. The call returns it, or its `path`."""

    def __init__(self, out: Any, layer: Layer, path: Any = None) -> None:
        super().__init__(layer)
        self._out, self._mapping, self._path = out, mapping_of(out), path
        self._layout = BANDS_LAST if isinstance(out, Target) else layer.source.layout
        _check_array(out, layer, self._layout.ordered(*layer.shape))

    @property
    def buffers(self) -> Buffers:
        return self._out.buffers if isinstance(self._out, Target) else buffers_of(self._out)

    def describe(self, history: str, needs_floats: bool) -> None:
        super().describe(history, needs_floats)
        if isinstance(self._out, Target):
            self._out.revise(self.history, self.needs_floats)

    def result(self) -> Any:
        return self._out if self._path is None else self._path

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


def buffers_of_all(destinations: Sequence[Destination]) -> Buffers:
    """They are written, and then finished, one after another."""
    return Buffers(*map(max, Buffers(), *(each.buffers for each in destinations)))


@contextlib.contextmanager
def opened(
    outs: Sequence[Any], layers: Sequence[Layer], overwrite: bool
) -> Iterator[list[Destination]]:
    """A destination for each layer, in memory if its `out` is None. All is checked before the work.

    Files appear only if the block ends well.
    """
    pairs = list(zip(outs, layers, strict=True))
    if len(given := [(out, layer) for out, layer in pairs if out is not None]) > 1:
        _check_apart(given, overwrite)
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(_opened(out, layer, overwrite)) for out, layer in pairs]


@contextlib.contextmanager
def _opened(out: Any, layer: Layer, overwrite: bool) -> Iterator[Destination]:
    if out is None:
        yield InMemory(layer.source, layer)
    elif isinstance(out, str | os.PathLike):
        with create(out, layer.file_at(Path(out)), overwrite=overwrite) as target:
            yield _IntoArray(target, layer, out)
    else:
        if isinstance(out, Target):
            out.revise(sources=layer.source.files)
        yield (destination := _IntoArray(out, layer))
        if (attrs := getattr(out, "attrs", None)) is not None:  # of h5py, Zarr or xarray
            key = history_key(map(str, attrs))
            attrs[key] = appended(attrs.get(key), destination.history)
            for key, value in layer.attributes.items():
                attrs[key] = np.asarray(value).tolist()


def _check_apart(pairs: list[tuple[Any, Layer]], overwrite: bool) -> None:
    """Refuse outputs of which one would replace another."""
    files, arrays = list[Path](), []
    for out, layer in pairs:
        if isinstance(out, str | os.PathLike):
            writer = plan(out, layer.file_at(Path(out)), None, overwrite)
            files += {file.resolve() for file in writer.files}
        else:
            arrays.append(bare(out) if is_dataarray(out) else out)
    if len(set(files)) < len(files) or any(_overlap(*two) for two in combinations(arrays, 2)):
        raise ValueError("Two entries of out= share a file or an array. Give each its own.")


def _overlap(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return bool(np.shares_memory(one, other))
    return one is other


def _check_array(out: Any, layer: Layer, shape: tuple[int, ...]) -> None:
    if not hasattr(out, "shape") or not hasattr(out, "__setitem__") or is_dask(out):
        raise TypeError(f"out= takes a path or a writable array, not a {type(out).__name__}.")
    if tuple(out.shape) != shape:
        raise ValueError(f"out= has shape {tuple(out.shape)}, and the result has {shape}.")
    dtype = getattr(out, "dtype", None)
    if isinstance(dtype, np.dtype):
        holds_floats = dtype.kind == "f" or isinstance(out, Target)
    else:
        holds_floats = getattr(dtype, "is_floating_point", True)
    if layer.dtype.kind == "f" and not holds_floats:
        raise TypeError(
            f"out= holds {dtype}, which would cut the result's fractions off. Give an array of "
            "floats, or a file from io.create, which rounds."
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out= is read-only. Open it for writing.")
    if _shares_values(out, layer.source):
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
