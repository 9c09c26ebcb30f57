"""How one axis is filtered: its taps, its lengths and its boundary, as tables for any device.

In all nine boundary modes, a sample beyond the ends is weight · x[index] + first · x[0] +
last · x[-1]. The kernels look those up and know nothing of the modes.
"""

from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace


class Axis(NamedTuple):
    """Analysis reads samples 2 o + t − shift for output o and tap t. Synthesis yields sample
    i + shift of the full convolution as output i, and reads coefficients periodically."""

    length: int
    """Of the input."""
    outputs: int
    """Its length after the transform."""
    taps: int
    shift: int
    weights: Array
    """Low-pass taps, high-pass taps, then weight, first and last of each border sample."""
    indices: Array
    """Of each border sample: the `shift` before the start, then those after the end."""
    mixes_ends: bool
    """Whether any border sample involves `first` or `last`."""


def _border(mode: str, positions: HostArray, length: int) -> tuple[Any, Any, Any, Any]:
    """index, weight, first and last for `positions` outside range(length)."""
    end, before = length - 1, positions < 0
    nearest = positions.clip(0, end)
    if mode == "zero":
        return nearest, 0, 0, 0
    if mode == "constant" or (mode == "smooth" and length == 1):
        return nearest, 1, 0, 0
    if mode == "smooth":
        distance = np.abs(positions - nearest)
        return (
            np.where(before, 1, end - 1),
            -distance,
            (1 + distance) * before,
            (1 + distance) * ~before,
        )
    if mode == "periodic":
        return positions % length, 1, 0, 0
    if mode == "periodization":  # an odd length first repeats its last sample
        return np.minimum(positions % (length + length % 2), end), 1, 0, 0
    if mode in ("symmetric", "antisymmetric"):
        turns, offset = np.divmod(positions, length)
        sign = 1 - 2 * (turns % 2) if mode == "antisymmetric" else 1
        return np.where(turns % 2, end - offset, offset), sign, 0, 0
    if length == 1:
        raise ValueError(
            f"The mode {mode!r} needs a length greater than 1 along each transformed axis. "
            "Leave that axis out, or choose another mode."
        )
    turns, offset = np.divmod(positions, end)
    mirrored = turns % 2
    index = np.where(mirrored, end - offset, offset)
    if mode == "reflect":
        return index, 1, 0, 0
    # Each point reflection turns the signal over, and each pair lifts it by twice its rise.
    return index, 1 - 2 * mirrored, mirrored - turns, turns + mirrored


def analysis_axis(
    xp: Namespace, dtype: np.dtype[Any], filters: HostArray, mode: str, length: int
) -> Axis:
    """From the (2, taps) decomposition `filters`."""
    taps = filters.shape[1]
    count, shift = (length + taps - 1) // 2, taps - 2
    if mode == "periodization":
        count, shift = (length + 1) // 2, taps // 2 - 1
    positions = np.r_[-shift:0, length : 2 * count + taps - 2 - shift]
    _, index, *terms = np.broadcast_arrays(positions, *_border(mode, positions, length))
    weights = np.concatenate([filters[:, ::-1].ravel(), np.stack(terms, axis=1).ravel()])
    tables = xp.asarray(weights.astype(dtype)), xp.asarray(index.astype(np.int64))
    return Axis(length, count, taps, shift, *tables, bool(np.any(terms[1:])))


def synthesis_axis(
    xp: Namespace, dtype: np.dtype[Any], filters: HostArray, mode: str, length: int
) -> Axis:
    """From the (2, taps) reconstruction `filters`, for `length` coefficients."""
    taps = filters.shape[1]
    count, shift = 2 * length - taps + 2, taps - 2
    if mode == "periodization":
        count, shift = 2 * length, taps // 2 - 1
    if count < 1:
        raise ValueError(
            f"{length} coefficients are too few for a filter of {taps} taps. Use the wavelet and "
            "the mode that made them."
        )
    tables = xp.asarray(filters.ravel().astype(dtype)), xp.empty(0, np.int64)
    return Axis(length, count, taps, shift, *tables, False)
