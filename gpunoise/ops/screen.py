"""Finding the pixels that can tell of noise, in a stack of pictures (planes, rows, cols)."""

from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu, to_host
from gpunoise.backend.simd import load_first, maximum, minimum, splat, where
from gpunoise.backend.threads import map_ranges

KERNEL_FILE = "screen.cu"
THREADS = 256
_GRAIN = 1 << 18


def finite_extremes(planes: Array) -> HostArray:
    """(2, planes): the least and greatest finite value of each, or (inf, −inf) if it has none."""
    xp, count, size = namespace(planes), len(planes), planes[0].size
    if on_gpu(planes):
        workers = max(1, min(size // 64, (1 << 17) // count))
        partial = xp.empty((2, count, workers), planes.dtype)
        cuda.launch(
            xp,
            KERNEL_FILE,
            cuda.instance_name("finite_extremes", planes.dtype),
            blocks=-(-count * workers // THREADS),
            threads=THREADS,
            arguments=[planes, partial, np.int64(count), np.int64(size), np.int64(workers)],
        )
        lowest = to_host(partial.min(axis=2))
    else:

        def scan(start: int, stop: int) -> HostArray:
            partial = np.empty((2, count, simd.LANE_BYTES // planes.itemsize), planes.dtype)
            _scan(planes, partial, start, stop)
            return partial

        lowest = np.min(map_ranges(scan, size, _GRAIN // count), axis=(0, 3))
    return lowest.astype(np.float64) * [[1], [-1]]


def screen(
    planes: Array, limits: HostArray, origins: HostArray, gains: HostArray, flat: bool
) -> Array:
    """(planes − origins) · gains in float32, and NaN where a pixel is not strictly within its
    plane's `limits` (2, planes) or, if `flat`, equals all eight of its neighbours."""
    xp, (count, rows, cols) = namespace(planes), planes.shape
    parameters = xp.asarray(np.column_stack([*limits, origins, gains]).astype(planes.dtype))
    screened = xp.empty(planes.shape, np.float32)
    if on_gpu(planes):
        pieces = -(-cols // THREADS)
        sizes = np.int64(rows), np.int64(cols), np.int32(pieces), np.bool_(flat)
        cuda.launch(
            xp,
            KERNEL_FILE,
            cuda.instance_name("screen", planes.dtype),
            blocks=count * rows * pieces,
            threads=THREADS,
            arguments=[planes, parameters, screened, *sizes],
        )
    else:
        map_ranges(
            lambda start, stop: _screen(planes, parameters, screened, flat, start, stop),
            count * rows,
            _GRAIN // cols,
        )
    return screened


@simd.kernel
def _scan(planes: Any, partial: Any, start: int, stop: int) -> None:
    """Each lane's least value, and least negated value, over [start, stop) of every plane."""
    lanes, size = simd.lane_count(planes), planes.shape[1] * planes.shape[2]
    for plane in range(len(planes)):
        low, high = splat(planes, np.inf), splat(planes, -np.inf)
        for at in range(start, stop, lanes):
            value = load_first(planes, plane * size + at, stop - at, np.nan)
            value = where(simd.absolute(value) < np.inf, value, np.nan)
            low, high = minimum(value, low), maximum(value, high)
        simd.store(partial, plane * lanes, low)
        simd.store(partial, (len(planes) + plane) * lanes, 0.0 - high)


@simd.kernel
def _screen(planes: Any, parameters: Any, screened: Any, flat: bool, start: int, stop: int) -> None:
    lanes, (_, rows, cols) = simd.lane_count(planes), planes.shape
    for line in range(start, stop):
        plane, row = line // rows, line % rows
        low, high = parameters[plane, 0], parameters[plane, 1]
        origin, gain = parameters[plane, 2], parameters[plane, 3]
        for col in range(cols):
            value = planes[plane, row, col]
            usable = (value > low) & (value < high)
            screened[plane, row, col] = (value - origin) * gain if usable else np.nan
        if not (flat and 0 < row < rows - 1):
            continue
        for col in range(1, cols - 1, lanes):
            at, count = line * cols + col, cols - 1 - col
            centre = load_first(planes, at, count, np.nan)
            same = centre == centre
            for down in range(-1, 2):
                for across in range(-1, 2):
                    same = same & (
                        load_first(planes, at + down * cols + across, count, 0.0) == centre
                    )
            bits = simd.mask_bits(same)
            for lane in range(lanes if bits else 0):
                if bits >> lane & 1:
                    screened[plane, row, col + lane] = np.nan
