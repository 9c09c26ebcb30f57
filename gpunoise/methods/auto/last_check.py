"""What was removed must look like the noise. Whatever does not is scene, and is given back.

Residuals are judged as scores: in deviations of the noise law. Scene shows in them as a value far
out, a pixel with too much energy over its bands, an area with too much in one band, or an area
whose residuals point one way. Areas are judged on cells of 2×2 pixels, at three sizes.
"""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace
from gpunoise.engine.inpainting import halved
from gpunoise.ops import band_sums
from gpunoise.ops.blur import blur
from gpunoise.ops.residual_scores import FAR_OUT
from gpunoise.ops.scene_evidence import SURE, pixel_gains, scene_in_areas

CELL_REACH = 3
"""How many cells away the widest window ends."""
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


def limits_of_chance(xp: Namespace, table: HostArray, weights: HostArray, freedom: float) -> Array:
    """How far the statistics of pure noise stray, as the table of `ops.scene_evidence`.

    The noise has a (channels or 1, ...) `table` of correlations between pixels. Under their
    `weights`, its channels are worth `freedom` independent ones.
    """
    windows = _WINDOWS / _WINDOWS.sum(axis=1, keepdims=True)
    overlaps = np.array([np.correlate(each, each, "full")[len(each) - 1 :] for each in windows])
    overlaps[:, 1:] *= 2
    near = table[:, : overlaps.shape[1], : overlaps.shape[1]] / table[:, :1, :1]
    means, squares = (
        np.einsum("si,cij,sj->sc", overlaps, part, overlaps) for part in (near, near**2)
    )
    rows = weights, _energy_limit(freedom), *np.sqrt(means), *_energy_limit(1 / squares[1:])
    return band_sums.lay_out(xp, np.array(np.broadcast_arrays(*rows), np.float32))


def _energy_limit(freedom: HostArray | float) -> HostArray:
    """After Wilson and Hilferty, the cube root of a mean of squares is normal."""
    error = np.sqrt(2 / 9 / freedom)
    return np.maximum((1 - error**2 + SURE * error) ** 3, _LEAST_EXCESS)


def scene_in(chance: Array, scores: Array, squares: Array, skewness: Array | None = None) -> Array:
    """(2, ...): for each cell and channel, the mean score that is scene, and its residuals' gain.

    The arrays hold sums over 2×2 pixels, and `chance` is from `limits_of_chance`.
    """
    scores = namespace(scores).ascontiguousarray(scores)
    means, energies = (blur(part, 1, repeat_edge=False) for part in (scores, squares))
    wider, wider_energies = (blur(part, 2, repeat_edge=False) for part in (means, energies))
    return scene_in_areas((scores, means, wider, energies, wider_energies), skewness, chance)


def drift(removed: HostArray, deviations: HostArray, variances: HostArray) -> HostArray:
    """How many deviations each band has lost beyond chance, from these sums over all its values."""
    mean, error = np.stack([removed, np.sqrt(variances)]) / np.maximum(deviations, 1e-300)
    allowed = np.maximum(_SURE_OF_DRIFT * error, _LEAST_DRIFT)
    return np.asarray(mean * np.clip(2 * np.abs(mean) / allowed - 2, 0, 1))


def give_back(noisy: Array, denoised: Array, deviation: Array | float, chance: Array) -> Array:
    """The (rows, cols, channels) `denoised`, plus what its residual holds of the scene."""
    xp, (rows, cols, _) = namespace(noisy), noisy.shape
    residual = noisy - denoised
    scores = (residual / deviation).astype(np.float32, copy=False)
    far_out = xp.abs(scores) > FAR_OUT
    xp.copyto(scores, xp.sign(scores) * FAR_OUT, where=far_out)
    scene = scene_in(chance, halved(scores), halved(scores * scores))
    found, gain = scene.repeat(2, axis=2).repeat(2, axis=1)[:, :rows, :cols]
    xp.maximum(gain, pixel_gains(scores, None, chance)[:, :, None], out=gain)
    xp.copyto(gain, 1, where=far_out)
    return denoised + residual * gain + found * (1 - gain) * deviation
