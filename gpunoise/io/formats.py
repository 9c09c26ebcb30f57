"""The table of formats, and reading a file of any of them."""

import contextlib
import importlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpunoise.io import envi_names, product_files, signatures
from gpunoise.io.products import recognise
from gpunoise.io.scene import Scene
from gpunoise.io.writer import Writer
from gpunoise.outputs import is_zarr


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    """Has `read(path, variable, channel_axis)`, `WRITER` and, if a file can hold several cubes,
    `list_cubes(path)`. It is imported on first use."""
    suffixes: tuple[str, ...]

    def load(self) -> Any:
        return importlib.import_module(f"gpunoise.io.{self.module}")

    def writer(self) -> type[Writer]:
        return self.load().WRITER

    @property
    def holds_several(self) -> bool:
        """Whether a file can hold more than one cube."""
        return hasattr(self.load(), "list_cubes")


ENVI = Format("ENVI", "envi", (".hdr", *envi_names.DATA_SUFFIXES))
ZARR = Format("Zarr", "containers.zarr_store", (".zarr",))
FORMATS = (
    ENVI,
    Format("TIFF", "tiff", (".tif", ".tiff", ".gtiff")),
    Format("MAT", "containers.mat", (".mat",)),
    Format("HDF5", "containers.hdf5", (".h5", ".hdf5", ".he5", ".hdf")),
    Format("NetCDF", "containers.netcdf", (".nc", ".nc4")),
    ZARR,
    Format(".npy", "npy", (".npy",)),
    Format(".npz", "containers.npz", (".npz",)),
    Format("PNG", "pictures", (".png",)),
    Format("JPEG", "pictures", (".jpg", ".jpeg")),
)
ENDINGS = ", ".join(format.suffixes[0] for format in FORMATS)


def format_of(path: Path) -> Format | None:
    """The format of an existing file, by its name or by the header beside it."""
    if path.is_dir():
        return ZARR if is_zarr(path) else None
    return format_by_suffix(path) or (ENVI if envi_names.header_beside(path) else None)


def format_to_write(path: Path, like: Scene) -> Format:
    if format := format_by_suffix(path):
        return format
    # ENVI data goes by any name, and often has no ending at all.
    if like.origin and like.origin.format == "ENVI" and path.suffix == like.files[0].suffix:
        return ENVI
    raise ValueError(f"Cannot tell what format {path} is to have. End its name in: {ENDINGS}.")


def format_by_suffix(path: Path) -> Format | None:
    return next((format for format in FORMATS if path.suffix.lower() in format.suffixes), None)


def is_picture(path: Path) -> bool:
    return (format := format_by_suffix(path)) is not None and format.module == "pictures"


def read(
    path: str | os.PathLike[str],
    variable: str | None = None,
    channel_axis: int | None = None,
    nodata: float | None = None,
) -> Scene:
    """The scene in a file. Values are read when they are sliced, where the format allows.

    Args:
        path: For ENVI, the header or the data file.
        variable: Which cube, in a file that holds several.
        channel_axis: The axis of the bands, in an array whose file leaves that open. It makes a
            2-D array a table of spectra, whose scene has one column.
        nodata: The value that marks missing data, in place of the file's own.
    """
    path, *others = product_files.cube_files(Path(path))
    if others:
        names = ", ".join(other.name for other in others)
        warnings.warn(f"Only {path.name} is read. The product also has {names}.", stacklevel=2)
    with _explaining_permissions(path):
        scene = _format_to_read(path).load().read(path, variable, channel_axis)
        scene = product_files.completed(scene)
    if variable is not None and scene.origin and scene.origin.variable is None:
        raise ValueError(f"{path} holds one cube, which has no name. Leave out variable=.")
    if nodata is None:
        return scene
    return replace(scene, metadata=replace(scene.metadata, nodata=nodata))


def read_all(
    path: str | os.PathLike[str], channel_axis: int | None = None, nodata: float | None = None
) -> list[Scene]:
    """A scene for each cube of measurements in a file or product, such as its VNIR and SWIR.

    Masks, uncertainties and previews are not among them. Arguments are as for `read`.
    """
    return [read(file, name, channel_axis, nodata) for file, name in _cubes_in(Path(path))]


def cubes_of_product(path: Path) -> list[tuple[Path, str | None]]:
    """The file and the variable of each cube of a known product. Another file has one, unnamed."""
    cubes = _cubes_in(path)
    name = cubes[0][1]
    return cubes if name is None or recognise(name, ()) else [(path, None)]


def _cubes_in(path: Path) -> list[tuple[Path, str | None]]:
    cubes = []
    for file in product_files.cube_files(path):
        with _explaining_permissions(file):
            format = _format_to_read(file)
            names = format.load().list_cubes(file) if format.holds_several else [None]
        cubes += [(file, name) for name in names]
    return cubes


def _format_to_read(path: Path) -> Format:
    if not path.is_file() and not is_zarr(path):
        raise FileNotFoundError(f"{path} is not a file. Check the name.")
    format = format_of(path)
    # Raw values may begin with any bytes.
    if path.is_file() and not (format == ENVI and envi_names.header_beside(path)):
        signatures.check(path, format.name if format else None)
    if format is None:
        raise ValueError(
            f"Cannot tell what format {path} has. Its name must end in {ENDINGS}, or an ENVI "
            "header must lie beside it."
        )
    return format


@contextlib.contextmanager
def _explaining_permissions(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise PermissionError(f"Cannot read {error.filename or path}: permission denied.") from None
