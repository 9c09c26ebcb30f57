"""The whole fit: start, learn on a bounded number of tiles, then stream the rest."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.backend.memory import chunk_elements, require_memory
from gpunoise.backend.threads import map_chunks, serial_blas, thread_count
from gpunoise.denoisers import IN_TILES, Progress
from gpunoise.denoisers.tucker import tiles
from gpunoise.denoisers.tucker.block import Block, Shared
from gpunoise.denoisers.tucker.inference import UNSOLVABLE, Inference
from gpunoise.denoisers.tucker.result import NoiseMixture, TuckerFit
from gpunoise.denoisers.tucker.scene import Scene, orthonormal_span
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.denoisers.tucker.spectral import SpectralModel
from gpunoise.denoisers.tucker.start import find_start
from gpunoise.denoisers.tucker.tucker_form import Projection
from gpunoise.inputs import Cube
from gpunoise.noise.fill import without_fill
from gpunoise.noise.levels import BandUnits
from gpunoise.noise.mixture import MixturePosterior
from gpunoise.noise.planes import ABSURD
from gpunoise.noise.survey import Survey, survey

Result = TypeVar("Result")


def fit_tucker(cube: Cube, settings: Settings, progress: Progress) -> TuckerFit:
    """Fit the model to `cube` on the device that holds it."""
    progress("Reading", 0, 1)
    with serial_blas():
        found = survey(without_fill(cube))
        if not len(found.active):
            return _unchanged(found)
        return precisely_enough(lambda chosen: _fit(found, chosen, progress), settings)


def precisely_enough(attempt: Callable[[Settings], Result], settings: Settings) -> Result:
    """Try again in float64 if the arithmetic fails, unless the caller chose the precision."""
    try:
        return attempt(settings)
    except FloatingPointError:
        if settings.precision is not None:
            raise
    return attempt(replace(settings, precision="float64"))


class Learnt(NamedTuple):
    inference: Inference
    converged: bool
    first: list[tiles.Batch]
    blocks: list[Block]
    """Of the `first` batches, which it was learnt from."""
    rest: list[tiles.Batch]


def learn(scene: Scene, settings: Settings, progress: Progress) -> Learnt:
    """Fit what all tiles share."""
    xp, found = scene.xp, scene.found
    cuts = tiles.cut(found.occupied, scene.side)
    learning = tiles.spread_out(cuts, scene.learning_pixels)
    chunk = chunk_elements(xp) // len(found.active)
    first, rest = (tiles.batches(xp, cuts[part], chunk) for part in (learning, ~learning))
    remedy = f"Give lower ranks or a smaller tile. {IN_TILES}"
    require_memory(xp, scene.bytes_needed(first), remedy)

    blocks = map_chunks(xp, scene.block, first)
    inference = Inference(blocks, scene.start.model, settings.mode_weights, scene.coupling)
    converged = False
    while not converged and len(inference.elbo) < settings.max_iterations:
        progress("Fitting", len(inference.elbo), settings.max_iterations)
        converged = inference.step() < settings.tolerance and len(inference.elbo) > 1
    scene.ranks = inference.spatial_ranks()
    return Learnt(inference, converged, first, blocks, rest)


def _fit(found: Survey, settings: Settings, progress: Progress) -> TuckerFit:
    progress("Measuring the noise", 0, 1)
    scene = Scene(found, find_start(found, settings), settings)
    inference, converged, first, blocks, rest = learn(scene, settings, progress)
    xp, model, shared = scene.xp, scene.start.model, inference.shared
    whole_scene = sum(batch.shape[0] for batch in first + rest) == 1
    output = _Output(scene, orthonormal_span(shared.spectral_basis))
    map_chunks(xp, lambda pair: output.put(*pair), list(zip(first, blocks, strict=True)))
    blocks.clear()
    stream(scene, shared, rest, output.put, progress)
    projection = _projection(found, model.units, output.pictures, output.span)
    return TuckerFit(
        found.cube.restore(output.cube),
        _describe_noise(found, model, inference.mixtures[2]),
        np.array(inference.elbo),
        np.array(inference.columns),
        converged,
        shared.weights,
        shared.coupling,
        scene.side,
        found.cube,
        replace(projection, most=settings.ranks, whole_scene=whole_scene),
    )


class _Output:
    """The denoised cube and its pictures in the spectral basis, filled in tile by tile."""

    def __init__(self, scene: Scene, span: HostArray) -> None:
        cube, dtype = scene.found.cube, scene.start.model.dtype
        self.scene, self.span = scene, span
        self.cube = cube.values.astype(cube.dtype, order="C")
        self.pictures = scene.xp.zeros((*cube.shape[:2], span.shape[1]), dtype)
        self._span_on_device = scene.xp.asarray(span.astype(dtype))

    def put(self, batch: tiles.Batch, block: Block) -> None:
        written = self.scene.write(self.cube, batch, block)
        pictures = written.reshape(-1, len(self.span)) @ self._span_on_device
        self.pictures[batch.window] = pictures.reshape(*batch.shape, self.span.shape[1])


def stream(
    scene: Scene,
    shared: Shared,
    batches: list[tiles.Batch],
    put: Callable[[tiles.Batch, Block], object],
    progress: Progress,
) -> None:
    """Fit each batch by itself under the `shared` parameters. Nothing returns to the host."""
    xp = scene.xp
    # The more the modes pull on each other, the more sweeps they need before the last.
    tie = shared.coupling * (1 - max(shared.weights))
    sweeps = 0 if tie < 0.05 else 1 + min(int(2 * tie), 8)

    def finish(batch: tiles.Batch) -> Array:
        block = scene.block(batch)
        for _ in range(sweeps):
            block.sweep(shared)
        check = block.finish(shared)
        put(batch, block)
        return check

    step, checks = (32 * thread_count() if xp is np else 1), []
    for done in range(0, len(batches), step):
        progress("Denoising", done, len(batches))
        checks += map_chunks(xp, finish, batches[done : done + step])
    if checks and not bool(xp.isfinite(xp.stack(checks)).all()):
        raise FloatingPointError(UNSOLVABLE)


def _describe_noise(found: Survey, model: SpectralModel, mixture: MixturePosterior) -> NoiseMixture:
    order = np.argsort(-mixture.precisions)
    noise = NoiseMixture.none(found.cube.shape[2], len(order))
    noise.weights[found.active] = mixture.weights[order].T
    noise.deviations[found.active] = model.units.scale[:, None] / np.sqrt(mixture.precisions[order])
    noise.clipped_at[found.active] = model.bounds.clipped_at.T
    noise.truncated_at[found.active] = model.bounds.truncated_at.T
    noise.stuck_at[found.active] = model.stuck.T
    return noise


def _projection(found: Survey, units: BandUnits, pictures: Array, span: HostArray) -> Projection:
    """The projection with the constant bands put back."""
    bands = found.cube.shape[2]
    offset, whole_span = (
        np.where(np.abs(found.constants) < ABSURD, found.constants, 0),
        np.zeros((bands, span.shape[1])),
    )
    # A constant band has no noise of its own, so it borrows a scale that keeps it accurate.
    scale = np.where(offset != 0, np.abs(offset) / 1e3, 1.0)
    offset[found.active], scale[found.active] = units.offset, units.scale
    whole_span[found.active] = span
    return Projection(pictures, whole_span, BandUnits(offset, scale))


def _unchanged(found: Survey) -> TuckerFit:
    """The fit of a cube whose every band is constant."""
    cube, nothing = found.cube, np.empty(0)
    pictures = cube.xp.zeros((*cube.shape[:2], 0))
    return TuckerFit(
        cube.restore(cube.values.astype(cube.dtype)),
        NoiseMixture.none(cube.shape[2]),
        nothing,
        nothing,
        True,
        (0.0, 0.0, 1.0),
        0.0,
        max(cube.shape[:2]),
        cube,
        _projection(found, BandUnits(nothing, nothing), pictures, np.empty((0, 0))),
    )
