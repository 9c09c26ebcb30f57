"""BM3D (Dabov, Foi, Katkovnik and Egiazarian, 2007): hard thresholds, then a Wiener filter."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pywt

from gpunoise.backend.arrays import Array, HostArray, namespace
from gpunoise.methods.bandwise.stack import LEAST_RUN, Report, Stack, in_shares
from gpunoise.noise.grain import OPPONENT
from gpunoise.ops.aggregation import Sums, aggregate
from gpunoise.ops.block_energies import SIDE, dct_matrix
from gpunoise.ops.block_matching import make_guide, match_blocks, picture_to_match
from gpunoise.ops.collaborative_filter import MEMBERS, CollaborativeFilter

_TAPER = np.kaiser(SIDE, 2)
_HANDICAP = 3
"""What an interpolated pixel adds to a distance. It lacks noise, and would match all too well."""


def wavelet_matrix() -> HostArray:
    """The full periodic bior1.5 transform of eight values, with rows of length 1."""
    coarse, details = np.eye(SIDE), []
    while len(coarse) > 1:
        coarse, detail = pywt.dwt(coarse, "bior1.5", "periodization", axis=0)
        details.append(detail)
    matrix = np.concatenate([coarse, *reversed(details)])
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


class Stage(NamedTuple):
    transform: HostArray
    strength: float
    shift: int
    """The second stage's references lie between the first's."""


HARD_THRESHOLD = Stage(wavelet_matrix(), strength=2.8, shift=0)
WIENER = Stage(dct_matrix(), strength=0.85, shift=1)
_STEP = 3


def denoise_grey(stack: Stack, report: Report) -> Array:
    """Each picture on its own."""
    layers = stack.pictures.reshape(1, -1, stack.pictures.shape[2])
    absent = None if stack.present is None else ~stack.present.reshape(layers.shape[1:])
    return _both_stages(stack, layers, absent, report).reshape(stack.pictures.shape)


def denoise_colour(stack: Stack, report: Report) -> Array:
    """Three pictures in the opponent space, all with the groups of their luminance."""
    xp, shape = namespace(stack.pictures), stack.pictures.shape
    opponent = xp.asarray(OPPONENT.astype(np.float32))
    layers = (opponent @ stack.pictures.reshape(3, -1)).reshape(shape)
    absent = None if stack.present is None else ~stack.present.any(axis=0)
    return (opponent.T @ _both_stages(stack, layers, absent, report).reshape(3, -1)).reshape(shape)


def _both_stages(stack: Stack, noisy: Array, absent: Array | None, report: Report) -> Array:
    """`noisy` is (layers, stacked rows, cols), and groups are found in its first layer."""
    handicap = None if absent is None else absent * np.float32(_HANDICAP)
    pilot = _run(HARD_THRESHOLD, stack, noisy, None, handicap, in_shares(report, 0, 2))
    if absent is not None:  # the pilot knows a gap better than its neighbours did
        noisy = namespace(noisy).where(absent, pilot, noisy)
    return _run(WIENER, stack, noisy, pilot, handicap, in_shares(report, 1, 2))


def _run(
    stage: Stage,
    stack: Stack,
    noisy: Array,
    pilot: Array | None,
    handicap: Array | None,
    progress: Callable[[int, int], None],
) -> Array:
    xp, (layers, rows, cols) = namespace(noisy), noisy.shape
    stacked = len(stack.pictures) // layers
    matched = picture_to_match(noisy[0], None if pilot is None else pilot[0])
    guide = make_guide(matched[:, :, None], SIDE, handicap, stacked)
    settings = stage.transform, _TAPER, stage.strength
    filters = [
        CollaborativeFilter(noisy[layer], None if pilot is None else pilot[layer], *settings)
        for layer in range(layers)
    ]

    def add_groups(some: Array, *sums: Sums) -> None:
        groups = match_blocks(guide, some, MEMBERS)
        for add_layer, own in zip(filters, sums, strict=True):
            add_layer(groups, own)

    references = stack.references(_STEP, stage.shift, stacked)
    means = aggregate(
        xp, (rows, cols, 1), references, _TAPER, add_groups, progress, layers, LEAST_RUN
    )
    return xp.stack(means)[:, :, :, 0]
