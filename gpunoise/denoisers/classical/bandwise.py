"""From a cube's bands to stacks of pictures in units of their noise, and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.backend.memory import require_memory
from gpunoise.backend.threads import serial_blas
from gpunoise.denoisers import IN_TILES, Progress
from gpunoise.denoisers.classical.stack import LEAST_SIDE, Report, Stack
from gpunoise.denoisers.inpainting import inpaint
from gpunoise.noise.survey import Survey
from gpunoise.ops.block_energies import SIDE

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
    found: Survey,
    levels: HostArray,
    method: PictureMethod,
    fill: bool,
    progress: Progress,
    contrasts: HostArray | None = None,
) -> Array:
    """The surveyed cube without noise of the (bands,) `levels`. Where one is NaN, none is taken.

    A tile comes with the `contrasts` of the scene's active bands, in units of their noise.
    """
    cube, xp = found.cube, found.cube.xp
    rows, cols, _ = cube.shape
    spans = found.limits[1] - found.limits[0]
    # Less noise than this is rounding, and more makes no difference.
    sigmas = np.minimum(levels[found.active], 1e3 * spans)
    noisy = sigmas > np.abs(found.limits).max(axis=0) * np.finfo(cube.dtype).eps
    sigmas = np.where(noisy, sigmas, spans)
    at_once = max(1, (_CPU_BATCH if xp is np else _GPU_BATCH) // (rows * cols))
    batches = [(part, method.grey) for part in _pieces(np.flatnonzero(noisy), at_once)]
    if method.colour is not None and noisy.sum() == 3:
        batches = [(np.flatnonzero(noisy), method.colour)]
    batches += [(part, _unchanged) for part in _pieces(np.flatnonzero(~noisy & fill), at_once)]
    largest = max((len(part) for part, _ in batches), default=0) * rows * cols
    needed = cube.result_bytes + largest * bytes_per_element(cube.dtype)
    require_memory(xp, needed, IN_TILES)

    output = cube.values.astype(cube.dtype, order="C")
    before, total = 0, sum(len(part) for part, _ in batches)
    with serial_blas():
        for part, denoise in batches:

            def report(share: float, before: int = before, count: int = len(part)) -> None:
                progress("Filtering", int(_STEPS * (before + share * count) / total), _STEPS)

            known = None if contrasts is None else contrasts[part]
            _denoise_batch(found, part, sigmas[part], known, denoise, report, fill, output)
            before += len(part)
    return output


def bytes_per_element(dtype: np.dtype[Any]) -> int:
    """For the bands that are being worked on."""
    return 4 * _FLOATS_PER_ELEMENT + 3 * dtype.itemsize


def _pieces(bands: HostArray, most: int) -> list[HostArray]:
    return [bands[first : first + most] for first in range(0, len(bands), most)]


def _unchanged(stack: Stack, report: Report) -> Array:
    """For bands without noise, whose gaps are still to be filled."""
    return stack.pictures


def _denoise_batch(
    found: Survey,
    part: HostArray,
    sigmas: HostArray,
    contrasts: HostArray | None,
    denoise: Callable[[Stack, Report], Array],
    report: Report,
    fill: bool,
    output: Array,
) -> None:
    """Put the `part` of the active bands into `output`."""
    cube, xp, bands = found.cube, found.cube.xp, found.active[part]
    in_a_run = bands[-1] - bands[0] == len(bands) - 1
    window = np.s_[:, :, slice(bands[0], bands[-1] + 1) if in_a_run else xp.asarray(bands)]
    values = xp.ascontiguousarray(cube.read(window).transpose(2, 0, 1))
    numbers = np.r_[found.limits[:, part], [sigmas]].astype(cube.dtype)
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
    if not fill and not found.occupied.all():
        wanted = maximum_filter(found.occupied, 4 * SIDE + 1)  # patches need sound surroundings
    stack = Stack(pictures, None if complete else present, wanted, contrasts)
    denoised = denoise(stack.padded(LEAST_SIDE), report)[:, : cube.shape[0], : cube.shape[1]]
    # Taking the noise off the original keeps the digits that float32 lacks.
    result = (known - (pictures - denoised) * unit).transpose(1, 2, 0)
    if not (complete or fill):
        result = xp.where(present.transpose(1, 2, 0), result, output[window])
    output[window] = result
