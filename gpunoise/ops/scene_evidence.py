"""How much of some residuals is scene, by how far their scores stray beyond chance.

Arrays are float32, with the channels last. A `table` is laid out by `band_sums.lay_out`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpunoise.backend import cuda, simd
from gpunoise.backend.arrays import Array, namespace, on_gpu, read_only
from gpunoise.backend.simd import load, load_first, maximum, minimum, splat, store, where
from gpunoise.ops.residual_scores import FAR_OUT

KERNEL_FILE = "scene_evidence.cu"
KERNEL_NAMES = "pixel_gains", "scene_in_areas"
SURE = 4.0
"""Standard errors from which on an area's statistic counts. At half as many more, it does fully."""
_WEIGHT, _PIXEL_LIMIT, _MEAN_DEVIATION, _ENERGY_LIMIT = 0, 1, 2, 5
"""The rows of a table: weights that sum to 1; the limit of a pixel's mean square under them; for
three sizes of area, the deviation of the mean score; for the larger two, the energy's limit."""
_PIXEL_BOOST, _AREA_BOOST = 2.0, 1.2
"""Times Wiener's gain. A rare material is worth more than its noise costs."""


def pixel_gains(scores: Array, skewness: Array | None, table: Array) -> Array:
    """The share of each pixel's residuals that is scene, by the energy of its `scores`."""
    xp, shape, channels = namespace(scores), scores.shape[:-1], scores.shape[-1]
    gains, arrays = xp.empty(shape, np.float32), _flat([scores], skewness)
    arguments = *arrays, table, gains.reshape(-1), gains.size, channels, skewness is not None
    if on_gpu(scores):
        cuda.launch_threads(xp, KERNEL_FILE, KERNEL_NAMES[0], cuda.WARP * gains.size, *arguments)
    else:
        _pixel_gains(*arguments)
    return gains


def scene_in_areas(sums: Sequence[Array], skewness: Array | None, table: Array) -> Array:
    """(2, ...): for each cell and channel, the mean score that is scene, and its residuals' gain.

    All arrays hold four times a mean. The `sums` are those of the scores at three sizes of area,
    smallest first, and then of their squares at the larger two.
    """
    xp, shape = namespace(sums[0]), sums[0].shape
    scene, cells = xp.zeros((2, *shape), np.float32), sums[0].size // shape[-1]
    arguments = *_flat(sums, skewness), table, scene.reshape(-1), cells, shape[-1]
    if on_gpu(scene):
        arguments = *arguments, skewness is not None
        cuda.launch_threads(xp, KERNEL_FILE, KERNEL_NAMES[1], cuda.WARP * cells, *arguments)
    else:
        rows = np.zeros((3, shape[-1] + simd.LANE_BYTES), np.float32)
        _scene_in_areas(*arguments, skewness is not None, *rows)
    return scene


def _flat(arrays: Sequence[Array], skewness: Array | None) -> list[Array]:
    """Kernels take no None, so another array stands in for an absent `skewness`."""
    xp = namespace(arrays[0])
    flat = [xp.ascontiguousarray(part, np.float32).reshape(-1) for part in arrays]
    flat.append(flat[0] if skewness is None else xp.ascontiguousarray(skewness, np.float32))
    return flat if on_gpu(flat[0]) else [*map(read_only, flat)]


@simd.inlined
def _with_long_tails(limit: Any, skewness: Any) -> Any:
    """Counts and speckle spread their squares by a kurtosis of up to 3 + 1.5 skewness²."""
    return 1.0 + (limit - 1.0) * simd.sqrt(1.0 + 0.75 * skewness * skewness)


@simd.inlined
def _sureness(energy: Any, limit: Any) -> Any:
    return minimum(maximum(4.0 * energy / limit - 4.0, 0.0), 1.0)


@simd.inlined
def _boosted_gain(energy: Any, boost: float) -> Any:
    return minimum(boost - boost / maximum(energy, 1.0), 1.0)


@simd.kernel
def _pixel_gains(scores: Any, skewness: Any, table: Any, gains: Any, pixels: int, channels: int,
                 is_skewed: bool) -> None:  # fmt: skip
    lanes, usual = simd.lane_count(scores), table[_PIXEL_LIMIT, 0]
    for pixel in range(pixels):
        squares, skew = splat(scores, 0.0), splat(scores, 0.0)
        for channel in range(0, channels, lanes):
            at, count = pixel * channels + channel, channels - channel
            score, weight = load_first(scores, at, count, 0.0), load(table, channel)
            squares += minimum(score * score, FAR_OUT**2) * weight
            if is_skewed:
                skew += load_first(skewness, at, count, 0.0) * weight
        gains[pixel], total = 0, simd.total(squares)
        if total > usual:
            energy = splat(scores, total)
            limit = _with_long_tails(splat(scores, usual), splat(scores, simd.total(skew)))
            gains[pixel] = simd.greatest(
                _sureness(energy, limit) * _boosted_gain(energy, _PIXEL_BOOST)
            )


@simd.kernel
def _scene_in_areas(small: Any, middle: Any, large: Any, middle_squares: Any, large_squares: Any,
                    skewness: Any, table: Any, scene: Any, cells: int, channels: int,
                    is_skewed: bool, sureness: Any, rests: Any, shares: Any) -> None:  # fmt: skip
    lanes, width, to_gains = simd.lane_count(small), table.shape[1], cells * channels
    for first in range(0, cells * channels, channels):
        for size, squares in enumerate((middle_squares, large_squares)):
            beyond = 0
            for channel in range(0, channels, lanes):
                at, count = first + channel, channels - channel
                limit = load(table, (_ENERGY_LIMIT + size) * width + channel)
                if is_skewed:
                    limit = _with_long_tails(limit, 0.25 * load_first(skewness, at, count, 0.0))
                sure = _sureness(0.25 * load_first(squares, at, count, 0.0), limit)
                beyond |= simd.mask_bits(sure > 0.0)
                store(sureness, 1 + channel, sure)
            # The evidence of one channel also counts for those on either side.
            for channel in range(0, channels if beyond else 0, lanes):
                at, count = first + channel, channels - channel
                sure = maximum(load(sureness, channel), load(sureness, channel + 2))
                sure = maximum(sure, load(sureness, channel + 1))
                gain = sure * _boosted_gain(0.25 * load_first(squares, at, count, 0.0), _AREA_BOOST)
                gain = maximum(gain, load_first(scene, to_gains + at, count, 0.0))
                simd.store_first(scene, to_gains + at, count, gain)

        for size, sums in ((2, large), (1, middle), (0, small)):
            beyond, energy = 0, splat(small, 0.0)
            for channel in range(0, channels, lanes):
                at, count = first + channel, channels - channel
                rest = 0.25 * load_first(sums, at, count, 0.0) - load_first(scene, at, count, 0.0)
                deviation, sure = (
                    load(table, (_MEAN_DEVIATION + size) * width + channel),
                    splat(small, SURE),
                )
                if is_skewed:  # the first term of Cornish and Fisher's expansion
                    lean = (SURE**2 - 1) / 20 * load_first(skewness, at, count, 0.0) * deviation
                    sure += where(rest > 0.0, lean, 0.0)
                score = simd.absolute(rest) / deviation
                energy += minimum(score * score, FAR_OUT**2) * load(table, channel)
                share = minimum(2.0 * (score / sure - 1.0), 1.0)
                beyond |= simd.mask_bits(share > 0.0)
                store(rests, channel, rest)
                store(shares, channel, share)
            whole, total, usual = splat(small, 0.0), simd.total(energy), table[_PIXEL_LIMIT, 0]
            # Resampling copies pixels, so one cell's agreement in all channels shows nothing.
            if channels > 1 and size > 0 and total > usual:
                energy, beyond = splat(small, total), 1
                whole = (
                    _sureness(energy, splat(small, usual))
                    * _boosted_gain(energy, _PIXEL_BOOST)
                    / 2.0
                )
            for channel in range(0, channels if beyond else 0, lanes):
                at, count = first + channel, channels - channel
                found = load(rests, channel) * maximum(load(shares, channel), whole)
                simd.store_first(scene, at, count, load_first(scene, at, count, 0.0) + found)
