"""Where a result goes: into memory, into the caller's own array, or into a file."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, like, namespace, on_gpu, to_host
from gpunoise.io.axes import Axes
from gpunoise.io.lazy import strips
from gpunoise.io.metadata import Metadata
from gpunoise.io.scene import Scene
from gpunoise.io.writing import Target, create
from gpunoise.outputs import check_output
from gpunoise.scenes.source import Source, copy_by_strips, index_of, is_dask, mapping_of
from gpunoise.scenes.tiling import Window, sides

Put = Callable[[Window, Array], None]
"""Stores the (rows, cols, bands) of a window."""


def is_path(out: Any) -> bool:
    return isinstance(out, str | os.PathLike)


def shape_as_given(shape: tuple[int, int, int], band_axis: int | None) -> tuple[int, ...]:
    return shape[:2] if band_axis is None else (*shape[:band_axis], shape[2], *shape[band_axis:2])


def in_given_order(values: Array, band_axis: int | None) -> Array:
    return (
        values[:, :, 0]
        if band_axis is None
        else values.transpose(*shape_as_given((0, 1, 2), band_axis))
    )


@contextlib.contextmanager
def opened(out: Any, source: Source, scene: Scene | None, overwrite: bool) -> Iterator[Put]:
    """Check `out` before any work is done. A file appears only if the block ends well."""
    if not is_path(out):
        yield _into_array(out, source)
        return
    if isinstance(values := source.arrays[0], np.ndarray) and (mapped := _mapped_file(values)):
        check_output(Path(out), overwrite, (mapped,))
    with create(out, scene or _scene_like(source), overwrite=overwrite) as target:
        yield _into_array(target, source)


def _scene_like(source: Source) -> Scene:
    """For the file of a bare array, which holds what the call would have returned."""
    axis, dtype = source.band_axis, source.result_dtype
    axes = Axes.of_shape(shape_as_given(source.shape, axis), axis)
    blank = np.broadcast_to(dtype.type(source.reading.nodata or 0), source.shape)
    return Scene(blank, dtype, Metadata(nodata=source.reading.nodata), axes=axes)


def _mapped_file(array: Any) -> Path | None:
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename is not None:
            return Path(array.filename)
        array = array.base
    return None


def _into_array(out: Any, source: Source) -> Put:
    axis = 2 if isinstance(out, Target) else source.band_axis
    _check_array(out, source, shape_as_given(source.shape, axis))
    mapping = mapping_of(out)

    def put(window: Window, values: Array) -> None:
        if mapping is not None:
            there = out[index_of(window, len(out.shape), axis)]
            there = there[:, :, None] if axis is None else np.moveaxis(there, axis, 2)
            copy_by_strips(to_host(values), there, mapping)
            return
        # In strips, since a target may copy what it is given several times over.
        top, rows = window[0].start, sides(window)[0]
        for strip in (
            [slice(0, rows)]
            if hasattr(out, "chunks")
            else strips(values.shape, values.dtype.itemsize)
        ):
            index = index_of(
                (slice(top + strip.start, top + strip.stop), window[1]), len(out.shape), axis
            )
            out[index] = like(in_given_order(values[strip], axis), out)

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
