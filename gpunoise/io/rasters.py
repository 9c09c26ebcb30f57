"""Windows of a file that rasterio reads."""

import itertools
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from gpunoise.backend.arrays import HostArray
from gpunoise.io.gdal import CACHE_BYTES, gdal
from gpunoise.io.lazy import (
    STRIP_BYTES,
    Buffers,
    LazyArray,
    Window,
    as_range,
    copy_in_blocks,
    window_shape,
)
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
        self.block_bytes = 0
        """Of a tile or strip, which GDAL reads whole even if it is not compressed."""
        self._dataset: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dataset": None}

    @property
    def buffers(self) -> Buffers:
        return gdal_buffers(self.block_bytes)

    def read(self, window: Window) -> HostArray:
        values = np.empty(window_shape(window), self.dtype)
        rows, cols, bands = (as_range(part) for part in window)
        with gdal() as rasterio, reading(self.path):
            if self._dataset is None:
                name = f"GTIFF_DIR:off:{self.page}:{self.path}" if self.page else self.path
                self._dataset = rasterio.open(name, driver="GTiff")
                weakref.finalize(self, self._dataset.close)
            # Each block is decoded once, since no two boxes share one. GDAL would take a step for
            # a call to resample, so a box has the rows and columns between too.
            height, width = self._dataset.block_shapes[0]
            blocks = max(1, STRIP_BYTES // (height * width * len(bands) * self.dtype.itemsize))
            tall = 1 if rows.step > height else max(1, blocks * width // self.shape[1])
            for down, across in itertools.product(
                _runs(rows, height * tall), _runs(cols, width * blocks)
            ):
                box = tuple((lines[0], lines[-1] + 1) for lines in (rows[down], cols[across]))
                planes = self._planes(box, bands)[:, :: rows.step, :: cols.step]
                copy_in_blocks(values[down, across], planes.transpose(1, 2, 0))
        return values

    def _planes(self, box: Any, bands: range) -> HostArray:
        if self.mask:
            return self._dataset.read_masks([1], window=box) == 0
        return self._dataset.read([band + 1 for band in bands], window=box)


def gdal_buffers(block_bytes: int) -> Buffers:
    """A block is held compressed, decoded and in the cache, and a window before it is turned."""
    return Buffers(CACHE_BYTES + STRIP_BYTES + 3 * block_bytes, 1)


def _runs(lines: range, side: int) -> list[slice]:
    """`lines` in parts that each lie between two multiples of `side`."""
    starts = np.flatnonzero(np.diff(np.asarray(lines) // side, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise([*starts, len(lines)])]
