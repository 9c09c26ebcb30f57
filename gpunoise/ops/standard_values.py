"""Between a band's own units and standard ones, for contiguous floats with the bands last."""

from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, namespace, on_gpu, read_only
from gpunoise.backend.simd import load, load_first, maximum, minimum, store_first, where
from gpunoise.ops.band_sums import period_of

KERNEL_FILE = "standard_values.cu"
OFFSET, SCALE, LOW, HIGH = range(4)
"""The rows of a table, which is laid out by `band_sums.lay_out`."""


def standardise(values: Array, table: Array) -> Array:
    """(values − offset) / scale in the table's type, and NaN for a value that is not finite."""
    return _converted(values, table, False)


def restore(standard: Array, table: Array) -> Array:
    """standard · scale + offset in the table's type, from its low to its high limit."""
    return _converted(standard, table, True)


def _converted(values: Array, table: Array, backward: bool) -> Array:
    xp, bands = namespace(values), values.shape[-1]
    values = xp.ascontiguousarray(values, table.dtype)
    result = xp.empty_like(values)
    if on_gpu(values):
        name = cuda.instance_name("convert_units", table.dtype)
        arguments = values, table, result, values.size, bands, backward
        cuda.launch_threads(xp, KERNEL_FILE, name, values.size, *arguments)
    else:
        _convert(read_only(values), table, result.reshape(-1), period_of(bands), backward)
    return result


@simd.kernel
def _convert(values: Any, table: Any, result: Any, period: int, backward: bool) -> None:
    lanes, size, width, band = simd.lane_count(values), len(values), table.shape[1], 0
    for at in range(0, size, lanes):
        value = load_first(values, at, size - at, 0.0)
        offset, scale = load(table, OFFSET * width + band), load(table, SCALE * width + band)
        if backward:
            value = maximum(load(table, LOW * width + band), value * scale + offset)
            value = minimum(load(table, HIGH * width + band), value)
        else:
            value = where(simd.absolute(value) < np.inf, (value - offset) / scale, np.nan)
        store_first(result, at, size - at, value)
        band += lanes if band + lanes < period else lanes - period
