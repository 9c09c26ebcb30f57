"""A local Wiener filter on the undecimated wavelet levels of pictures with the channels last."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace, on_gpu, read_only
from gpunoise.backend.simd import load, load_first
from gpunoise.ops.band_sums import lay_out, period_of
from gpunoise.ops.blur import blur

KERNEL_FILE = "wavelet_filter.cu"
STEPS = 1, 2, 4
"""How far apart each level's taps lie."""
REACH = 15
"""How far away a pixel can change the filter's result."""
SHARES = 0.75, 0.1875, 0.047
"""How much of white noise lies in each level's octave of frequencies."""


def detail_variances(tables: HostArray) -> HostArray:
    """(levels, channels): under noise with these covariances between pixels, by their distance."""
    impulse = np.zeros(2 * REACH + 1)
    impulse[REACH] = 1
    lowpass = [impulse]
    for step in STEPS:
        lowpass.append(
            (2 * lowpass[-1] + np.roll(lowpass[-1], step) + np.roll(lowpass[-1], -step)) / 4
        )

    def covariance(first: int, second: int) -> HostArray:
        overlap = np.correlate(lowpass[first], lowpass[second], "full")[2 * REACH :]
        overlap[1:] *= 2
        near = tables[:, : len(overlap), : len(overlap)]
        return np.asarray(near @ overlap[: near.shape[2]] @ overlap[: near.shape[1]])

    return np.array(
        [covariance(n, n) - 2 * covariance(n, n + 1) + covariance(n + 1, n + 1) for n in range(3)]
    )


WHITE_DETAIL: tuple[float, ...] = tuple(detail_variances(np.ones((1, 1, 1)))[:, 0].tolist())
"""The variance of each level's detail under white noise of 1."""


class Level(NamedTuple):
    """One level of a picture's undecimated transform."""

    step: int
    coarse: Array
    detail: Array
    energy: Array
    """The detail's mean square over the nearest taps."""


def levels_of(picture: Array) -> Iterator[Level]:
    """From the finest to the coarsest."""
    for step in STEPS:
        coarse = blur(picture, step)
        detail, picture = picture - coarse, coarse
        yield Level(step, coarse, detail, blur(detail * detail, step))


def shrinkage_tables(
    xp: Namespace,
    dtype: np.dtype[Any],
    thresholds: HostArray,
    in_levels: HostArray | tuple[float, ...] = WHITE_DETAIL,
    gentle: bool = False,
) -> Array:
    """What `wavelet_filter` takes, for channels with these `thresholds`.

    Detail is kept where its local energy is over the threshold times that of the noise, which is
    `in_levels` times its variance. If `gentle`, strong detail loses only what Wiener's gain takes.
    """
    rows = [
        row for share in in_levels for row in (thresholds * share, thresholds ** -float(gentle))
    ]
    return lay_out(xp, np.array(rows, dtype)).reshape(len(STEPS), 2, -1)


def wavelet_filter(
    picture: Array, variance: Array | Callable[[Array], Array] | None, tables: Array | float
) -> Array:
    """`picture` without most of its noise, whose `variance` may follow the signal, and is else 1.

    `tables` is from `shrinkage_tables`, or one threshold for white noise.
    """
    xp, dtype, channels = namespace(picture), picture.dtype, picture.shape[2]
    if isinstance(tables, float):
        tables = shrinkage_tables(xp, dtype, np.full(channels, tables))
    result = picture.astype(dtype, order="C")
    for (step, coarse, detail, energy), table in zip(levels_of(picture), tables, strict=True):
        noise = variance(blur(coarse, step)) if callable(variance) else variance
        inputs = detail, blur(energy, step), detail if noise is None else noise
        flat = [xp.ascontiguousarray(xp.broadcast_to(part, result.shape), dtype) for part in inputs]
        if on_gpu(picture):
            name = cuda.instance_name("shrink_detail", dtype)
            arguments = result, *flat, table, result.size, channels, noise is not None
            cuda.launch_threads(xp, KERNEL_FILE, name, result.size, *arguments)
        else:
            period = period_of(channels)
            _shrink(result.reshape(-1), *map(read_only, flat), table, period, noise is not None)
    return result


@simd.kernel
def _shrink(result: Any, details: Any, energies: Any, variances: Any, table: Any, period: int,
            varies: bool) -> None:  # fmt: skip
    lanes, size, channel = simd.lane_count(result), len(result), 0
    for at in range(0, size, lanes):
        count, limit = size - at, load(table, channel)
        limit = (limit * load_first(variances, at, count, 1.0) if varies else limit) + 1e-30
        removed = limit / simd.maximum(load_first(energies, at, count, 0.0), limit)
        removed *= removed + load(table, table.shape[1] + channel) * (1.0 - removed)
        kept = load_first(result, at, count, 0.0) - load_first(details, at, count, 0.0) * removed
        simd.store_first(result, at, count, kept)
        channel += lanes if channel + lanes < period else lanes - period
