"""What was removed must look like the noise. Whatever does not is scene, and is given back.

Residuals are judged as scores: in deviations of the noise law. Scene shows in them as a value far
out, a pixel with too much energy over its bands, an area with too much in one band, or an area
whose residuals point one way. Areas are judged on cells of 2×2 pixels, at three sizes.
"""

from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, on_gpu
from gpunoise.engine.inpainting import halved
from gpunoise.ops.blur import blur

FAR_OUT = 4.8
"""Noise scores this high once in 600,000 values."""
CELL_REACH = 3
"""How many cells away the widest window ends."""
_SURE = 4.0
"""Standard errors from which on an area's statistic counts. At half as many more, it does fully."""
_SURE_OF_DRIFT, _LEAST_DRIFT = 2.0, 0.02
_LEAST_EXCESS = 1.4
"""A lower mean square is not worth the noise that would come back with it."""
_WINDOWS = np.array(
    [
        [0] * 6 + [1, 1] + [0] * 6,
        [0] * 4 + [1, 1, 2, 2, 1, 1] + [0] * 4,
        np.repeat([1, 2, 3, 4, 3, 2, 1], 2),
    ],
    float,
)
"""The three sizes of area, as weights along one axis."""


class Chance(NamedTuple):
    """How far the statistics of pure noise stray. Arrays are (sizes of area, channels)."""

    mean_deviations: Array
    """Of the mean score."""
    energy_limits: Array
    """Of the mean square."""
    pixel_limit: float
    """Of the mean square over all channels."""

    @classmethod
    def of(cls, table: HostArray, freedom: float, like: Array) -> "Chance":
        """For noise with a (channels or 1, ...) `table` of correlations between pixels.

        Its channels are worth `freedom` independent ones.
        """
        windows = _WINDOWS / _WINDOWS.sum(axis=1, keepdims=True)
        overlaps = np.array([np.correlate(each, each, "full")[len(each) - 1 :] for each in windows])
        overlaps[:, 1:] *= 2
        near = table[:, : overlaps.shape[1], : overlaps.shape[1]] / table[:, :1, :1]
        means, squares = (
            np.einsum("si,cij,sj->sc", overlaps, part, overlaps) for part in (near, near**2)
        )
        limits = np.stack([np.sqrt(means), _energy_limit(1 / squares)])
        deviations, energies = namespace(like).asarray(limits.astype(np.float32))
        return cls(deviations, energies, float(_energy_limit(freedom)))


def _energy_limit(freedom: HostArray | float) -> HostArray:
    """After Wilson and Hilferty, the cube root of a mean of squares is normal."""
    error = np.sqrt(2 / 9 / freedom)
    return np.maximum((1 - error**2 + _SURE * error) ** 3, _LEAST_EXCESS)


def energy_gain(energy: Array, limit: Array | float, boost: float, spread: bool = False) -> Array:
    """`boost` times Wiener's gain for this mean square, faded in from the `limit` of chance.

    If evidence may `spread`, that of one channel also counts for those on either side.
    """
    xp = namespace(energy)
    if not on_gpu(energy) and not (energy > limit).any():
        return xp.zeros_like(energy)
    sure = xp.clip(energy * (4 / limit) - 4, 0, 1)
    if spread:
        own = sure.copy()
        xp.maximum(sure[..., 1:], own[..., :-1], out=sure[..., 1:])
        xp.maximum(sure[..., :-1], own[..., 1:], out=sure[..., :-1])
    return sure * xp.minimum(boost - boost / xp.maximum(energy, 1), 1)


def pixel_gain(squares: Array, weights: Array, chance: Chance, skewness: Array | None) -> Array:
    """(rows, cols, 1): how much of each pixel's whole residual is scene, by its `squares`.

    A rare material is worth more than its noise costs, so it comes back beyond Wiener's gain.
    """
    limit = chance.pixel_limit
    if skewness is not None:
        limit = _with_long_tails(limit, skewness @ weights)
    return energy_gain(squares @ weights, limit, 2.0)[:, :, None]


def _with_long_tails(limit: Array | float, skewness: Array) -> Array:
    """Counts and speckle spread their squares by a kurtosis of up to 3 + 1.5 skewness²."""
    return 1 + (limit - 1) * namespace(skewness).sqrt(1 + 0.75 * skewness * skewness)


class Cells(NamedTuple):
    """float32 sums over 2×2 pixels of scores that are no further out than `FAR_OUT`."""

    scores: Array
    squares: Array
    skewness: Array | None


def scene_in(cells: Cells, weights: Array, chance: Chance) -> tuple[Array, Array]:
    """For each cell and channel, the mean score that is scene, and the gain for its residuals.

    The `weights` of the channels sum to 1.
    """
    xp = namespace(cells.scores)
    means, energies = [cells.scores / 4], [blur(cells.squares, 1, repeat_edge=False) / 4]
    means += [blur(means[0], 1, repeat_edge=False)]
    means += [blur(means[1], 2, repeat_edge=False)]
    energies += [blur(energies[0], 2, repeat_edge=False)]
    skewness = None if cells.skewness is None else cells.skewness / 4

    gain = 0
    for energy, limit in zip(energies, chance.energy_limits[1:], strict=True):
        limit = limit if skewness is None else _with_long_tails(limit, skewness)
        gain = xp.maximum(gain, energy_gain(energy, limit, 1.2, True))
    found = 0
    for mean, deviation in zip(means[::-1], chance.mean_deviations[::-1], strict=True):
        rest = mean - found
        scores, sure = xp.abs(rest) / deviation, _SURE
        if skewness is not None:  # the first term of Cornish and Fisher's expansion
            sure = _SURE + (_SURE**2 - 1) / 5 * skewness * deviation * (rest > 0)
        alone = xp.clip(2 * (scores / sure - 1), 0, 1)
        # Resampling copies pixels, so a single cell's agreement in all its bands shows nothing.
        if len(weights) > 1 and mean is not means[0]:
            squares = xp.minimum(scores, FAR_OUT) ** 2
            alone = xp.maximum(alone, pixel_gain(squares, weights, chance, None) / 2)
        found = found + rest * alone
    return found, gain


def drift(removed: HostArray, deviations: HostArray, variances: HostArray) -> HostArray:
    """How many deviations each band has lost beyond chance, from these sums over all its values."""
    mean, error = np.stack([removed, np.sqrt(variances)]) / np.maximum(deviations, 1e-300)
    allowed = np.maximum(_SURE_OF_DRIFT * error, _LEAST_DRIFT)
    return np.asarray(mean * np.clip(2 * np.abs(mean) / allowed - 2, 0, 1))


def give_back(noisy: Array, denoised: Array, deviation: Array, table: HostArray) -> None:
    """Add to the (rows, cols, channels) `denoised` what its residual holds of the scene."""
    xp, (rows, cols, channels) = namespace(noisy), noisy.shape
    chance, weights = Chance.of(table, channels, noisy), xp.full(channels, 1 / channels, np.float32)
    residual = noisy - denoised
    scores = (residual / deviation).astype(np.float32, copy=False)
    far_out = xp.abs(scores) > FAR_OUT
    xp.clip(scores, -FAR_OUT, FAR_OUT, out=scores)
    squares = scores * scores
    found, gain = (
        part.repeat(2, axis=0).repeat(2, axis=1)[:rows, :cols]
        for part in scene_in(Cells(halved(scores), halved(squares), None), weights, chance)
    )
    gain = xp.maximum(xp.maximum(gain, far_out), pixel_gain(squares, weights, chance, None))
    denoised += gain * residual + (1 - gain) * found * deviation
