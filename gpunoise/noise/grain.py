"""Noise that neighbouring pixels share, as after demosaicing, JPEG or resampling.

It is taken to be a sum of white noise and of white noise blurred by Gaussians of a few widths.
Its spectrum is the floor under the spectra of a picture's flattest blocks. Texture has such a floor
too, so that is fitted beside it, as power laws and as wider blurs, and left to the scene.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.ops.block_energies import dct_matrix

WIDTHS = np.array([0, 0.35, 0.5, 0.7, 1.0, 1.5, 2.2])
"""The blurs' standard deviations, in pixels."""
_STEEP = 9.0
MOST_ANISOTROPY = 4.0
WHITE = np.eye(1, len(WIDTHS))
"""The shares of the widths in noise that neighbours do not share."""
OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
"""Luminance and two chrominances. It is orthonormal, so white noise stays white."""
REACH = 48
"""The distance up to which a correlation is tabled: enough for patches at a quarter of the size."""
SIDE = 16
_FINE = 5
"""How many of the `WIDTHS` a sensor leaves in luminance. Cameras smear only colour further."""
_FLATTEST, _LEAST_BLOCKS, _MOST_BLOCKS = 0.08, 16, 2500
_BRIGHTNESS_BINS, _MOST_RISE = 6, 4.0
_U, _V = np.indices((SIDE, SIDE)).reshape(2, -1)
_RADIUS = np.hypot(_U, _V)
_RINGS = np.digitize(_RADIUS, [0.5, 2.5, 3.5, 4.5, 6, 7.5, 9.5, 11.5, 13.5, 15.5, 17.5]) - 1
_RING_COUNT = _RINGS.max() + 1
_TO_RINGS = (np.arange(_RING_COUNT)[:, None] == _RINGS) / np.bincount(_RINGS + 1)[1:, None]
_TO_HALF_RINGS = np.array(
    [(2 * _TO_RINGS * (half == (_U + _V) % 2)).T for half in (0, 1)], np.float32
)
_TEXTURE_SLOPES = 2.4, 3.0, 4.0
"""Of the power spectra of natural textures, against frequency, on logarithmic axes."""


def correlation_table(shares: HostArray) -> HostArray:
    """(channels, REACH, REACH): the covariance at each distance down and across.

    `shares` are the (channels, widths) variances of the blurs.
    """
    squares = np.add.outer(*[np.arange(REACH) ** 2] * 2)
    return np.tensordot(shares, np.exp(-squares / (4 * WIDTHS[:, None, None] ** 2 + 1e-9)), 1)


def separable_table(lags: HostArray) -> HostArray:
    """The same for one channel, from its (2, 2) correlations 1 and 2 pixels below, then beside."""
    down, across = (np.r_[1, along, np.zeros(REACH - 3)] for along in lags)
    return np.outer(down, across)[None]


def halved_table(table: HostArray) -> HostArray:
    """The table of the means of 2×2 pixels."""
    for axis in (1, 2):
        table = convolve1d(table, [0.25, 0.5, 0.25], axis=axis, mode="mirror")
    return table[:, ::2, ::2]


def frequency_variances(table: HostArray, side: int) -> HostArray:
    """(channels, side, side): the variances of a block's DCT coefficients under a `table`."""
    basis, distance = dct_matrix(side), np.abs(np.subtract.outer(*[np.arange(side)] * 2))
    weights = np.einsum("ui,uj,ijd->ud", basis, basis, distance[:, :, None] == np.arange(side))
    return weights @ table[:, :side, :side] @ weights.T


@functools.cache
def _ring_spectra() -> tuple[HostArray, HostArray]:
    """(rings, widths) for the blurs, and (rings, slopes) for texture."""
    blurs = frequency_variances(correlation_table(np.eye(len(WIDTHS))), SIDE).reshape(-1, SIDE**2)
    textures = np.maximum(_RADIUS[:, None], 1) ** -np.array(_TEXTURE_SLOPES)
    return _TO_RINGS @ blurs.T, _TO_RINGS @ textures


class Floor(NamedTuple):
    """The flattest blocks of one picture."""

    spectrum: HostArray
    """The mean square of the DCT coefficients in each ring of frequencies."""
    kurtosis: float
    """Of their pixels' fine detail. Noise has about 3, and stars and strokes far more."""
    structured: float
    """The share of all blocks that hold several times more at middle frequencies."""
    rise: float
    """The mean of the floors at each brightness, over the floor of the whole picture."""
    span: float
    """From the darkest value to the brightest."""
    anisotropy: float
    """How many times the fine detail along one axis exceeds that along the other."""


def find_floor(plane: Array) -> Floor | None:
    """Of a (rows, cols) `plane` with NaN where it cannot be used, if enough of it can be."""
    xp, (rows, cols) = namespace(plane), plane.shape
    if min(rows, cols) < 2 * SIDE:
        return None
    step = max(SIDE // (2 if rows * cols > 128**2 else 4), int((rows * cols / _MOST_BLOCKS) ** 0.5))
    down, across = (
        xp.asarray(np.arange(0, side - SIDE + 1, step)[:, None] + np.arange(SIDE))
        for side in plane.shape
    )
    blocks = to_host(plane.take(down, axis=0).take(across, axis=2).swapaxes(1, 2)).reshape(
        -1, SIDE, SIDE
    )
    span = float(np.fmax.reduce(blocks, None) - np.fmin.reduce(blocks, None))
    means, blocks = blocks.mean(axis=(1, 2)), (blocks - blocks[:, :1, :1]).astype(np.float32)
    basis = dct_matrix(SIDE).astype(np.float32)
    squares = (basis @ blocks @ basis.T).reshape(len(blocks), -1) ** 2
    usable = squares[:, 1:].sum(axis=1) > 0
    if usable.sum() < 3 * _LEAST_BLOCKS:
        return None
    means, blocks, squares = means[usable], blocks[usable], squares[usable]
    # One half of the frequencies chooses the blocks on which the other half is measured.
    halves = (squares @ _TO_HALF_RINGS).astype(np.float64)
    count, spectrum = max(int(_FLATTEST * len(blocks)), _LEAST_BLOCKS), np.median(halves[0], axis=0)
    for _ in range(3):
        gates = [(half / np.maximum(spectrum, 1e-30))[:, :7].mean(axis=1) for half in halves]
        chosen = [np.argpartition(gate, count)[:count] for gate in gates]
        spectrum = (halves[0][chosen[1]].mean(axis=0) + halves[1][chosen[0]].mean(axis=0)) / 2
    detail = np.diff(blocks[chosen[0]], axis=2).reshape(count, -1).astype(np.float64) ** 2
    kurtosis = np.mean((detail / np.maximum(detail.mean(axis=1, keepdims=True), 1e-300)) ** 2)
    down, across = (
        squares[chosen[0]][:, (along >= 5) & (other <= 2)].mean()
        for along, other in ((_U, _V), (_V, _U))
    )
    middle = (halves[1] / np.maximum(spectrum, 1e-30))[:, 3:7].mean(axis=1)
    floors = [
        middle[alike[np.argsort(gates[0][alike])[: max(len(alike) // 4, 4)]]].mean()
        for alike in np.array_split(np.argsort(means), _BRIGHTNESS_BINS)
    ]
    rise = np.mean(np.clip(floors, 1, _MOST_RISE))
    return Floor(
        spectrum,
        float(kurtosis),
        float(np.mean(gates[0] + gates[1] > 8)),
        float(rise),
        span,
        float(max(down, across) / max(min(down, across), 1e-30)),
    )


def fit_blurs(spectrum: HostArray, widths: int = _FINE, most: float = np.inf) -> HostArray:
    """The variance of each of the `WIDTHS` in a floor's `spectrum`, if only so many are noise.

    No frequency of the noise has more than the variance `most`.
    """
    from scipy.optimize import nnls  # slow to load, and seldom needed

    blurs, textures = _ring_spectra()
    spectrum = np.clip(spectrum, 1e-6 * spectrum.max(), most)
    # The lowest ring has few frequencies, and most of the scene.
    trust = np.r_[0.5, np.ones(_RING_COUNT - 1)]
    columns = np.hstack([blurs, textures[:, : len(_TEXTURE_SLOPES) * (widths <= _FINE)]])
    columns = columns * (trust / spectrum)[:, None]
    # Under a steep spectrum the columns differ by many decades, and the solver would not end.
    sizes = np.linalg.norm(columns, axis=0)
    shares = (nnls(columns / sizes, trust, maxiter=1000)[0] / sizes)[: len(WIDTHS)]
    shares[widths:] = 0
    return shares


def most_white(floor: Floor | None) -> float:
    """The variance of the white noise that a `floor` has room for."""
    if floor is None:
        return np.inf
    spectrum = floor.spectrum
    finest, middle = spectrum[-2:].mean(), spectrum[5:8].mean()
    if middle < 1.5 * finest:
        return np.inf
    # Blurs are alike in all directions, so they say nothing of what lies under a fence.
    if floor.anisotropy > MOST_ANISOTROPY:
        return float(finest)
    # Under a steep fall, any noise is too faint to be seen, or to be worth removing.
    return 0.0 if middle > _STEEP * finest else float(max(fit_blurs(spectrum)[0], finest / 3))


def ring_spectrum(shares: HostArray) -> HostArray:
    """The spectrum, by rings of frequency, of blurs with these variances."""
    return _ring_spectra()[0] @ shares
