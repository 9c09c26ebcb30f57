"""The whole run, from a checked cube to its noise model or its denoised values."""

from collections.abc import Callable

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.backend.memory import chunk_elements, require_memory
from gpunoise.backend.threads import serial_blas, thread_count
from gpunoise.denoisers import IN_TILES, Progress
from gpunoise.denoisers.auto.mending import MendedPicture
from gpunoise.denoisers.auto.opening import Opening, open_scene
from gpunoise.denoisers.auto.pictures import PictureDenoiser
from gpunoise.denoisers.auto.scene import Scene
from gpunoise.denoisers.auto.spectral import SpectralDenoiser
from gpunoise.denoisers.auto.writing import Writer
from gpunoise.inputs import Cube
from gpunoise.noise.fill import put_fill_back, without_fill
from gpunoise.noise.levels import FEW_PIXELS
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.survey import Survey, survey

EFFORTS = ("low", "normal", "high")


def fit_noise_model(cube: Cube, progress: Progress) -> NoiseModel:
    """The noise of `cube`, found on the device that holds it."""
    with serial_blas():
        found = _survey(cube, progress)
        if not can_be_judged(found):
            return NoiseModel.of_bands(cube.shape[2], np.arange(0))
        opening = _open(found, None, progress)
        return opening.describe(_denoiser(opening, None).noise)


def denoise_cube(
    cube: Cube,
    given: NoiseModel | None,
    effort: str,
    fill: bool,
    progress: Progress,
    on_noise: Callable[[NoiseModel], None] | None = None,
) -> Array:
    """`cube` without its noise, as (rows, cols, bands) on the device that holds it."""
    with serial_blas():
        found = _survey(cube, progress)
        if can_be_judged(found):
            opening = _open(found, given, progress)
            output = cube.xp.empty(cube.shape, cube.dtype)
            denoiser = _denoiser(opening, output)
            if on_noise is not None:
                on_noise(opening.describe(denoiser.noise))
            estimate = denoiser.denoise(effort, fill)
            del denoiser
            Writer(opening, estimate, output, fill).write()
        else:
            output = cube.values.astype(cube.dtype, order="C")
        if fill:
            fill_the_rest(
                found.cube, found.active if can_be_judged(found) else np.arange(0), output
            )
    return output


def fill_the_rest(cube: Cube, denoised: HostArray, output: Array) -> None:
    """Finish an `output` whose `denoised` bands have been inpainted."""
    fill_idle_bands(cube, denoised, _idle_means(cube, denoised), output)
    put_fill_back(cube, output)


def _survey(cube: Cube, progress: Progress) -> Survey:
    progress("Reading", 0, 1)
    return survey(without_fill(cube))


def can_be_judged(found: Survey) -> bool:
    return len(found.active) > 0 and found.occupied.sum() >= FEW_PIXELS


def _open(found: Survey, given: NoiseModel | None, progress: Progress) -> Opening:
    opening = open_scene(found, given, progress)
    scene = opening.scene
    elements, size = scene.rows * scene.cols * scene.bands, scene.dtype.itemsize
    at_once = 2 * chunk_elements(scene.xp) * (thread_count() if scene.xp is np else 1)
    if opening.shares_spectra:
        # The scene shares the output's memory where their types allow.
        floats = elements * (size > found.cube.dtype.itemsize) + min(
            elements, scene.rows * scene.cols * 150
        )
    else:
        floats = 12 * elements
    needed = found.cube.result_bytes + size * (floats + 12 * min(at_once + (1 << 20), elements))
    require_memory(scene.xp, needed, IN_TILES)
    return opening


def _denoiser(opening: Opening, output: Array | None) -> SpectralDenoiser | PictureDenoiser:
    if not opening.shares_spectra:
        return PictureDenoiser(MendedPicture(opening))
    return SpectralDenoiser(opening, scratch_space(opening.scene, output))


def scratch_space(scene: Scene, output: Array | None) -> Array:
    """Room for a gaussianised scene. The `output` is written last, so it serves until then."""
    shape = scene.rows, scene.cols, scene.bands
    if output is None or output.dtype.itemsize < scene.dtype.itemsize:
        return scene.xp.empty(shape, scene.dtype)
    return output.reshape(-1).view(scene.dtype)[: int(np.prod(shape))].reshape(shape)


def _idle_means(cube: Cube, denoised: HostArray) -> HostArray:
    """(bands,): the mean of each band that is not `denoised` and not empty, else NaN."""
    xp, means = cube.xp, np.full(cube.shape[2], np.nan)
    for band in np.setdiff1d(np.arange(cube.shape[2]), denoised).tolist():
        values = cube.read(np.s_[:, :, band])
        if len(known := values[~xp.isnan(values)]):
            means[band] = float(xp.clip(known.mean(), known.min(), known.max()))
    return means


def fill_idle_bands(cube: Cube, denoised: HostArray, means: HostArray, output: Array) -> None:
    """An idle band's gaps take its mean, and an empty band lies between its neighbours."""
    xp, empty = cube.xp, []
    for band in np.setdiff1d(np.arange(cube.shape[2]), denoised).tolist():
        if np.isnan(means[band]):
            empty.append(band)
        else:
            values = cube.read(np.s_[:, :, band])
            output[:, :, band] = xp.where(xp.isnan(values), float(means[band]), values)
    sources = denoised if len(denoised) else np.setdiff1d(np.arange(cube.shape[2]), empty)
    for band in empty:
        place = float(np.interp(band, sources, np.arange(len(sources))))
        before, after = sources[[int(np.floor(place)), int(np.ceil(place))]].tolist()
        output[:, :, band] = (1 - place % 1) * output[:, :, before] + place % 1 * output[
            :, :, after
        ]
