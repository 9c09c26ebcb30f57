"""Windows of a file that rasterio reads."""

import weakref
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.gdal import gdal
from gpunoise.io.lazy import LazyArray, Window, as_range, reordered, strips, window_shape
from gpunoise.io.libraries import reading


class RasterArray(LazyArray):
    """The bands of a TIFF, or with `mask` its mask as one band that is True where it hides.

    `page` is the position in the file of a page other than the first.
    """

    def __init__(
        self, path: Path, shape: tuple[int, int, int], dtype: Any, mask: bool = False, page: int = 0
    ) -> None:
        self.path, self.shape, self.dtype = path.absolute(), shape, np.dtype(dtype)
        self.mask, self.page = mask, page
        self._dataset: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dataset": None}

    def read(self, window: Window) -> HostArray:
        values = np.empty(window_shape(window), self.dtype)
        rows, cols, bands = (as_range(part) for part in window)
        # GDAL would take a step for a call to resample, so it reads the columns between too.
        width = cols[-1] + 1 - cols[0]
        with gdal() as rasterio, reading(self.path):
            if self._dataset is None:
                name = f"GTIFF_DIR:off:{self.page}:{self.path}" if self.page else self.path
                self._dataset = rasterio.open(name, driver="GTiff")
                weakref.finalize(self, self._dataset.close)
            height = self._dataset.block_shapes[0][0]
            parts = strips((len(rows), width, len(bands)), self.dtype.itemsize, height)
            for part in parts if rows.step == 1 else (slice(at, at + 1) for at in range(len(rows))):
                box = (rows[part][0], rows[part][-1] + 1), (cols[0], cols[0] + width)
                planes = self._planes(box, bands)[:, :, :: cols.step]
                values[part] = reordered(planes.transpose(1, 2, 0), (0, 1, 2), self.dtype)
        return values

    def _planes(self, box: Any, bands: range) -> HostArray:
        if self.mask:
            return self._dataset.read_masks([1], window=box) == 0
        return self._dataset.read([band + 1 for band in bands], window=box)
