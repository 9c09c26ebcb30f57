"""From a cube's bands to stacks of pictures in units of their noise, and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.engine.bands import Measurements
from gpunoise.engine.inpainting import inpaint
from gpunoise.methods.bandwise.stack import LEAST_SIDE, Report, Stack
from gpunoise.ops.block_energies import SIDE
from gpunoise.progress import Progress

_CPU_BATCH, _GPU_BATCH = 1 << 20, 1 << 24
_FLOATS_PER_ELEMENT = 14
_BRIGHTEST = 2.0**17
"""In units of the noise. Float32 would lose the noise of brighter pixels, so they keep it."""
_STEPS = 1000


class PictureMethod(NamedTuple):
    grey: Callable[[Stack, Report], Array]
    colour: Callable[[Stack, Report], Array] | None = None
    """For exactly three bands, if the method treats them together."""


def denoise_bands(
    measured: Measurements,
    levels: HostArray,
    method: PictureMethod,
    fill: bool,
    progress: Progress,
    contrasts: HostArray,
) -> Array:
    """A tile without noise of the (bands,) `levels`. Where one is 0, none is taken.

    `contrasts` are those of the whole scene's active bands, in units of their noise.
    """
    cube, xp = measured.cube, measured.cube.xp
    rows, cols, _ = cube.shape
    spans = measured.limits[1] - measured.limits[0]
    # Less noise than this is rounding, and more makes no difference.
    sigmas = np.minimum(levels[measured.active], 1e3 * spans)
    noisy = sigmas > np.abs(measured.limits).max(axis=0) * np.finfo(cube.dtype).eps
    has_data = np.isin(measured.active, measured.bands.with_data)
    noisy &= has_data
    sigmas = np.where(noisy, sigmas, spans)
    at_once = max(1, (_CPU_BATCH if xp is np else _GPU_BATCH) // (rows * cols))
    batches = [(part, method.grey) for part in _pieces(np.flatnonzero(noisy), at_once)]
    if method.colour is not None and noisy.sum() == 3:
        batches = [(np.flatnonzero(noisy), method.colour)]
    batches += [
        (part, _unchanged) for part in _pieces(np.flatnonzero(has_data & ~noisy & fill), at_once)
    ]

    output = cube.values.astype(cube.dtype, order="C")
    before, total = 0, sum(len(part) for part, _ in batches)
    for part, denoise in batches:

        def report(share: float, before: int = before, count: int = len(part)) -> None:
            progress("Filtering", int(_STEPS * (before + share * count) / total), _STEPS)

        _denoise_batch(measured, part, sigmas[part], contrasts[part], denoise, report, fill, output)
        before += len(part)
    return output


def bytes_per_element(dtype: np.dtype[Any]) -> int:
    """The memory for each value of the bands that are being worked on."""
    return 4 * _FLOATS_PER_ELEMENT + 3 * dtype.itemsize


def _pieces(bands: HostArray, most: int) -> list[HostArray]:
    return [bands[first : first + most] for first in range(0, len(bands), most)]


def _unchanged(stack: Stack, report: Report) -> Array:
    """For bands without noise, whose gaps are still to be filled."""
    return stack.pictures


def _denoise_batch(
    measured: Measurements,
    part: HostArray,
    sigmas: HostArray,
    contrasts: HostArray,
    denoise: Callable[[Stack, Report], Array],
    report: Report,
    fill: bool,
    output: Array,
) -> None:
    """Put the `part` of the active bands into `output`."""
    cube, xp, bands = measured.cube, measured.cube.xp, measured.active[part]
    in_a_run = bands[-1] - bands[0] == len(bands) - 1
    window = np.s_[:, :, slice(bands[0], bands[-1] + 1) if in_a_run else xp.asarray(bands)]
    values = xp.ascontiguousarray(cube.read(window).transpose(2, 0, 1))
    numbers = np.r_[measured.limits[:, part], [sigmas]].astype(cube.dtype)
    low, high, unit = xp.asarray(numbers[:, :, None, None])
    present = (values >= low) & (values <= high)
    complete = bool(present.all())  # waits for the device
    known = values if complete else xp.where(present, values, 0)
    means = known.sum(axis=(1, 2), dtype=np.float64) / xp.maximum(present.sum(axis=(1, 2)), 1)
    centres = means.astype(cube.dtype)[:, None, None]
    standard = (known - centres) / unit
    if not complete:
        gapped = standard.transpose(1, 2, 0), present.transpose(1, 2, 0)
        standard = inpaint(*gapped).transpose(2, 0, 1)
        known = xp.where(present, values, standard * unit + centres)
    pictures = xp.ascontiguousarray(xp.clip(standard, -_BRIGHTEST, _BRIGHTEST), np.float32)
    del standard

    wanted = None
    if not fill and not measured.occupied.all():
        wanted = maximum_filter(measured.occupied, 4 * SIDE + 1)  # patches need sound surroundings
    stack = Stack(pictures, None if complete else present, wanted, contrasts)
    denoised = denoise(stack.padded(LEAST_SIDE), report)[:, : cube.shape[0], : cube.shape[1]]
    # Taking the noise off the original keeps the digits that float32 lacks.
    result = (known - (pictures - denoised) * unit).transpose(1, 2, 0)
    if not (complete or fill):
        result = xp.where(present.transpose(1, 2, 0), result, output[window])
    output[window] = result
