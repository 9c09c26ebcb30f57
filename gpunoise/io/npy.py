"""NumPy's .npy: one array, and no metadata."""

import io
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpunoise.io.axes import Axes
from gpunoise.io.metadata import Metadata
from gpunoise.io.raw import RawArray, check_length
from gpunoise.io.scene import Scene, check_band_count, scene_of_file
from gpunoise.io.writer import ALL_TYPES, OF_ONE_ARRAY, Writer


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the type."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def header_for(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    stream = io.BytesIO()
    facts = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, facts)
    return stream.getvalue()


def values_at(path: Path, stream: IO[bytes], axes: Axes) -> RawArray:
    """The array whose .npy header comes next in `stream`."""
    shape, fortran, dtype = read_header(stream)
    order = Axes(axes.roles[::-1]).order if fortran else axes.order
    values = RawArray(path, axes.scene_shape(shape), dtype, order, stream.tell())
    return check_length(values, path, "its header")


def read(path: Path, variable: str | None, channel_axis: int | None) -> Scene:
    with path.open("rb") as stream:
        try:
            shape, _, dtype = read_header(stream)
            if dtype.hasobject:
                raise ValueError("it holds Python objects")
        except (ValueError, EOFError, SyntaxError, tokenize.TokenError) as error:
            raise ValueError(
                f"Cannot read {path} ({error}). It must be a complete .npy file of numbers, as "
                "numpy.save writes."
            ) from None
        axes = Axes.of_shape(shape, channel_axis)
        check_band_count(axes.scene_shape(shape)[2], path)
        stream.seek(0)
        values = values_at(path, stream, axes)
    metadata = Metadata(interleave=axes.interleave)
    return scene_of_file(values, metadata, axes, format=".npy", files=(path,))


class NpyWriter(Writer):
    dtypes = ALL_TYPES

    def __init__(self, path: Path, scene: Scene) -> None:
        super().__init__(path, scene)
        self.axes = scene.axes
        if scene.origin and scene.origin.format not in OF_ONE_ARRAY:
            # Nothing in the file could say that the bands are anywhere but last.
            roles = (0, 1, 2) if scene.shape[2] > 1 else (0, 1)
            self.axes = Axes((0, 2) if scene.axes.is_table else roles)
        self.header = header_for(self.axes.stored(scene.shape, 1), scene.dtype)

    def lost(self) -> list[str]:
        return self.lost_without_metadata()

    def place_for_values(self, files: Sequence[Path]) -> RawArray:
        scene = self.scene
        return RawArray(files[0], scene.shape, scene.dtype, self.axes.order, len(self.header))

    def finish(self, files: Sequence[Path], scene: Scene) -> None:
        with files[0].open("r+b") as stream:
            stream.write(self.header)


WRITER = NpyWriter
