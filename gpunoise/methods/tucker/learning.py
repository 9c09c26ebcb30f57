"""Learning what all of the model's tiles share, from a bounded number of them."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpunoise.backend.arrays import to_host
from gpunoise.backend.memory import chunk_elements, require_memory
from gpunoise.backend.threads import map_chunks, thread_count
from gpunoise.engine.bands import Measurements
from gpunoise.methods.tucker import tiles
from gpunoise.methods.tucker.factors import noise_edge
from gpunoise.methods.tucker.inference import Inference
from gpunoise.methods.tucker.model import History, TuckerModel
from gpunoise.methods.tucker.settings import Settings
from gpunoise.methods.tucker.standard import SpatialModes, TuckerCube, orthonormal_span
from gpunoise.methods.tucker.start import find_start
from gpunoise.ops.row_posteriors import packed_size
from gpunoise.progress import Progress

TILE = 8
MAX_WHOLE_SCENE_RANK = 32
LOOSE_COUPLING, TIGHT_COUPLING = 0.2, 10.0
"""ξ over the noise precision. A tight tie pays only if every mode can hold all of the signal."""

Result = TypeVar("Result")


def precisely_enough(attempt: Callable[[Any], Result], precision: Any) -> Result:
    """`attempt(precision)`, and if its arithmetic fails with none chosen, again in float64."""
    try:
        return attempt(precision)
    except FloatingPointError:
        if precision is not None:
            raise
    return attempt("float64")


def learn(
    measured: Measurements, settings: Settings, pixels: int, is_whole: bool, progress: Progress
) -> TuckerModel:
    """The model of an excerpt, from tiles with about so many `pixels` in all."""
    cube = TuckerCube(measured, find_start(measured, settings))
    xp, (rows, cols, _) = cube.xp, measured.cube.shape
    small = is_whole and rows * cols <= pixels
    low_rank = settings.tile is None and small and _has_low_spatial_ranks(cube)
    side = max(rows, cols) if low_rank or settings.spans_scene else int(settings.tile or TILE)
    # Taking out the band means adds a constant picture, and so one spatial column.
    most, given = MAX_WHOLE_SCENE_RANK + 1 if low_rank else side, settings.spatial_ranks
    down, across = (most if rank is None else int(rank) + 1 for rank in given)
    spatial = SpatialModes(side, (down, across), None in given)

    cuts = tiles.cut(measured.occupied, side)
    chunk = chunk_elements(xp) // len(measured.active)
    batches = tiles.batches(xp, cuts[tiles.spread_out(cuts, pixels)], chunk)
    require_memory(xp, _bytes_needed(cube, spatial, batches), "Give lower ranks or a smaller tile.")
    blocks = map_chunks(xp, lambda batch: cube.block(batch, spatial), batches)
    coupling = settings.coupling
    if coupling is None:
        coupling = TIGHT_COUPLING if low_rank else LOOSE_COUPLING
    inference = Inference(blocks, cube.start.model, settings.mode_weights, coupling)
    converged = False
    while not converged and len(inference.elbo) < settings.max_iterations:
        progress("Fitting", len(inference.elbo), settings.max_iterations)
        converged = inference.step() < settings.tolerance and len(inference.elbo) > 1
    history = History(np.array(inference.elbo), np.array(inference.columns), converged)
    spatial = spatial._replace(ranks=inference.spatial_ranks())
    return TuckerModel.of(cube, inference, spatial, history)


def _bytes_needed(cube: TuckerCube, spatial: SpatialModes, learning: list[tiles.Batch]) -> int:
    """An upper estimate of the peak memory while learning from these batches."""
    model, bands = cube.start.model, len(cube.measured.active)
    sizes = [math.prod(batch.shape) * bands for batch in learning]

    def posterior_floats(rank: int, rows_per_posterior: int) -> float:
        return 3 * packed_size(rank + 1) / rows_per_posterior

    spectral = posterior_floats(model.basis.rank, bands)
    in_tiles = max(
        posterior_floats(min(rank, side), side)
        for rank, side in zip(spatial.ranks, learning[0].shape[1:], strict=True)
    )
    at_once = min(thread_count(), len(sizes)) if cube.xp is np else 1
    floats = (10 + spectral) * sum(sizes) + (10 + in_tiles) * at_once * max(sizes)
    return int(floats * model.dtype.itemsize)


def _has_low_spatial_ranks(cube: TuckerCube) -> bool:
    """Whether noise is all that lies beyond a few spatial columns."""
    xp, model, (rows, cols, _) = cube.xp, cube.start.model, cube.measured.cube.shape
    if min(rows, cols) > 16 * MAX_WHOLE_SCENE_RANK:
        return False
    data = cube.read(...).reshape(rows * cols, -1)
    xp.copyto(data, 0, where=xp.isnan(data))
    span = orthonormal_span(model.basis)
    levels = np.sqrt((1 / model.mixture.precisions) @ model.mixture.weights @ span**2)
    pictures = (data @ xp.asarray((span / levels).astype(data.dtype))).astype(np.float64)
    pictures = pictures.reshape(rows, cols, -1)
    pictures = pictures if rows <= cols else pictures.swapaxes(0, 1)
    for matrix in (pictures, pictures.swapaxes(0, 1)):
        matrix = matrix.reshape(len(matrix), -1)
        short = matrix if len(matrix) <= matrix.shape[1] else matrix.T
        energies = to_host(xp.linalg.eigvalsh(short @ short.T)) / noise_edge(*short.shape)
        rank, clear = int(np.sum(energies > 1)), int(np.sum(energies > 4))
        # A real scene's spectrum fades into the noise and has no gap above it.
        if rank > min(MAX_WHOLE_SCENE_RANK, len(short) // 2, clear + 1):
            return False
    return True
