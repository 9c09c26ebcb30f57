"""The settings under which rasterio is used."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from gpunoise.io.libraries import require

CACHE_BYTES = 32 << 20
"""GDAL would keep a twentieth of the machine's memory."""

_lock = threading.RLock()


@contextlib.contextmanager
def gdal() -> Iterator[Any]:
    """rasterio, for one thread at a time: its datasets and its cache's limit are shared."""
    rasterio = require("rasterio", "TIFF files and map coordinates")
    settings = {"GDAL_CACHEMAX": CACHE_BYTES, "GDAL_TIFF_INTERNAL_MASK": True}
    with _lock, rasterio.Env(**settings), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio
