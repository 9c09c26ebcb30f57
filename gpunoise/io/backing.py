"""The files that an array reads its values from, which no output may replace.

No library is imported: an array of one that is not yet loaded cannot exist.
"""

import functools
import gc
import glob
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.outputs import is_zarr

_WRAPPERS = ("dask", "xarray", "rioxarray", "h5netcdf", "netCDF4", "zarr", "gpunoise")
"""The packages whose objects are searched for the arrays and names of files that they hold."""
_HOLDERS = (tuple, list, set, frozenset, dict, functools.partial, types.CellType, types.MethodType)


def files_behind(array: Any) -> tuple[Path, ...]:
    """The existing files and Zarr stores behind a `Scene`, a memory map, a dataset of h5py, Zarr
    or netCDF4, or a DataArray or Dask array that is built on any of them.

    A virtual dataset's sources and external storage count. An array in memory has none.
    """
    names = (os.fsdecode(item) for item in _behind(array) if isinstance(item, str | os.PathLike))
    found = (name for name in dict.fromkeys(names) if os.path.isfile(name) or _is_store(name))
    return tuple(dict.fromkeys(Path(name).absolute() for name in found))


def reads_from(array: Any, dataset: Any) -> bool:
    """Whether `array` is `dataset`, of h5py or Zarr, or is built on it."""
    return any(type(item) is type(dataset) and (item == dataset) is True for item in _behind(array))


def _behind(array: Any) -> Iterator[Any]:
    """`array`, and each object or name that it leads to."""
    # A nested list of numbers would only be walked in vain.
    seen, waiting = {}, [] if isinstance(array, list) else [array]
    while waiting:
        if id(item := waiting.pop()) not in seen:
            seen[id(item)] = item  # which keeps its id from being used again
            yield item
            waiting += _held_by(item)


def _is_store(name: str) -> bool:
    return os.path.isdir(name) and is_zarr(Path(name))


def _is(item: Any, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(item, getattr(sys.modules[module], kind, ()))


def _held_by(item: Any) -> list[Any]:
    """Names of files, and the objects that may lead to more."""
    if _is(item, "gpunoise.io.scene", "Scene"):
        return [*item.files, item.data, item.mask]
    if isinstance(item, np.ndarray):
        return [item.base, getattr(item, "filename", None)]
    if _is(item, "h5py", "Dataset"):
        return list(files_of_dataset(item))
    if _is(item, "netCDF4", "Variable"):
        return [item.group().filepath()]
    if _is(item, "zarr", "Array"):
        return [_store_of(item)]
    if _is(item, "xarray", "DataArray"):
        # No public name gives a variable's lazy array without loading it.
        return [item.encoding.get("source"), item.variable._data]
    if isinstance(item, types.FunctionType):
        return list(item.__closure__ or ())
    # Dask's graphs and xarray's wrappers change between releases, so their layout is not assumed.
    if isinstance(item, _HOLDERS) or type(item).__module__.partition(".")[0] in _WRAPPERS:
        return [held for held in gc.get_referents(item) if not isinstance(held, type)]
    return []


def _store_of(array: Any) -> Path | None:
    """The outermost folder of the store that holds `array`, or the zip file."""
    store = array.store
    while hasattr(store, "_store"):  # a wrapper, such as a cache
        store = store._store
    if not (root := str(getattr(store, "root", "") or getattr(store, "path", ""))):
        return None
    folder = Path(root if os.path.isfile(root) else Path(root, array.path)).absolute()
    while folder != folder.parent and is_zarr(folder.parent):
        folder = folder.parent
    return folder


def files_of_dataset(dataset: Any, visited: set[tuple[Path, str]] | None = None) -> Iterator[Path]:
    """The file of an h5py dataset, and all that it draws its values from."""
    own, visited = Path(dataset.file.filename), set() if visited is None else visited
    yield own
    access = dataset.id.get_access_plist()
    for name, _, _ in dataset.external or ():
        yield from places_of(name, own, access.get_efile_prefix())
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        name = str(own.absolute()) if source.file_name == "." else source.file_name
        for path in places_of(name, own, access.get_virtual_prefix()):
            if (key := (path.resolve(), source.dset_name)) not in visited:
                visited.add(key)
                yield path
                with sys.modules["h5py"].File(path, "r") as file:
                    if (inner := file.get(source.dset_name)) is not None:
                        yield from files_of_dataset(inner, visited)


def places_of(name: str, referrer: Path, prefix: bytes = b"") -> list[Path]:
    """Each file that HDF5 may mean by `name` in the file `referrer`. In it, %b is any number."""
    folders: list[Any] = [*os.fsdecode(prefix).split(os.pathsep), referrer.parent]
    paths = (Path(folder, part) for folder in folders for part in (name, Path(name).name))
    patterns = (glob.escape(str(path)).replace("%b", "[0-9]*") for path in paths)
    return [Path(found) for pattern in patterns for found in glob.glob(pattern)]
