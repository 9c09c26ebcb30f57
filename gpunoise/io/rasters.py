"""Windows of a file that rasterio reads."""

import weakref
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.gdal import gdal
from gpunoise.io.lazy import LazyArray, Window, as_range, strips, window_shape


class RasterArray(LazyArray):
    """The bands of a TIFF, or with `mask` its mask as one band that is True where it hides."""

    def __init__(self, path: Path, shape: tuple[int, int, int], dtype: Any, mask: bool = False):
        self.path, self.shape, self.dtype, self.mask = path.absolute(), shape, np.dtype(dtype), mask
        self._dataset: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dataset": None}

    def read(self, window: Window) -> HostArray:
        values = np.empty(window_shape(window), self.dtype)
        rows, cols, bands = (as_range(part) for part in window)
        # GDAL would take a step for a call to resample, so it reads the columns between too.
        width = cols[-1] + 1 - cols[0]
        parts = strips((len(rows), width, len(bands)), self.dtype.itemsize, self._block_height())
        for part in parts if rows.step == 1 else (slice(at, at + 1) for at in range(len(rows))):
            box = (rows[part][0], rows[part][-1] + 1), (cols[0], cols[0] + width)
            values[part] = self._read(box, bands)[:, :: cols.step]
        return values

    def _block_height(self) -> int:
        with gdal() as rasterio:
            if self._dataset is None:
                self._dataset = rasterio.open(self.path, driver="GTiff")
                weakref.finalize(self, self._dataset.close)
            return self._dataset.block_shapes[0][0]

    def _read(self, box: Any, bands: range) -> HostArray:
        with gdal() as rasterio:
            try:
                if self.mask:
                    return self._dataset.read_masks(1, window=box)[:, :, None] == 0
                planes = self._dataset.read([band + 1 for band in bands], window=box)
            except rasterio.errors.RasterioError as error:
                raise damaged(self.path, error) from None
        return planes.transpose(1, 2, 0)


def damaged(path: Path, error: BaseException) -> ValueError:
    reason = " ".join(str(error.__cause__ or error).split()).rstrip(".")
    return ValueError(
        f"Cannot read {path} ({reason}). It is cut short, damaged or of another format: copy the "
        "complete file again."
    )
