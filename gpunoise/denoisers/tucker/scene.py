"""Carries tiles between the caller's cube and the model, and decides how large they are."""

import math
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.threads import thread_count
from gpunoise.denoisers.tucker.block import Block
from gpunoise.denoisers.tucker.factors import Basis, noise_edge
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.denoisers.tucker.spectral import Start
from gpunoise.denoisers.tucker.tiles import Batch
from gpunoise.noise.stuck import drop_stuck
from gpunoise.noise.survey import Survey
from gpunoise.ops.row_posteriors import packed_size

TILE = 8
MAX_WHOLE_SCENE_RANK = 32
LEARNING_ELEMENTS = 6 << 20
LEARNING_PIXELS_PER_BAND = 32
LOOSE_COUPLING, TIGHT_COUPLING = 0.2, 10.0
"""ξ over the noise precision. A tight tie pays only if every mode can hold all of the signal."""
_LEAST_START_ENERGY = 0.5


def orthonormal_span(basis: Basis) -> HostArray:
    """(bands, live columns) for a spectral basis."""
    columns = to_host(basis.mean[0])[to_host(basis.alive[0])]
    return np.linalg.qr(columns.T.astype(np.float64))[0]


class Scene:
    """A surveyed cube, seen in the standard units of `start`."""

    def __init__(self, found: Survey, start: Start, settings: Settings) -> None:
        self.found, self.start, self.xp = found, start, found.cube.xp
        model, bands = start.model, len(found.active)
        self.learning_pixels = max(LEARNING_ELEMENTS // bands, LEARNING_PIXELS_PER_BAND * bands)
        """How many pixels the parameters that all tiles share are learnt from."""
        self._units = model.units.on(self.xp, model.stored, model.dtype)
        self._limits = self._stuck = None
        if model.bounds.any:
            self._limits = self.xp.asarray(model.bounds.limits.astype(self._units.offset.dtype))
        if np.isfinite(model.stuck).any():
            self._stuck = self.xp.asarray(model.stuck.astype(model.stored))

        given = settings.spatial_ranks
        low_rank = settings.tile is None and self._has_low_spatial_ranks()
        chosen = TIGHT_COUPLING if low_rank else LOOSE_COUPLING
        self.coupling = float(chosen if settings.coupling is None else settings.coupling)
        whole = low_rank or (settings.tile is None and given != (None, None))
        self.side = max(found.cube.shape[:2]) if whole else int(settings.tile or TILE)
        # Taking out the band means adds a constant picture, and so one spatial column.
        most = MAX_WHOLE_SCENE_RANK + 1 if low_rank else self.side
        rows, cols = (most if rank is None else int(rank) + 1 for rank in given)
        self.ranks = rows, cols
        """The most columns that a tile's row and column bases start with."""
        self._least_energy = _LEAST_START_ENERGY if None in given else -math.inf

    def read(self, window: Any) -> Array:
        values = self.found.read(window)
        if self._stuck is not None:
            drop_stuck(values, self._stuck)
        return self._units.standardise(values)

    def block(self, batch: Batch) -> Block:
        """The tiles of `batch`, ready for their first sweep."""
        data = self.read(batch.window)
        block = Block(data, *self.start.first_fit(data))
        block.start_bases(self.ranks, self._least_energy)
        return block

    def write(self, output: Array, batch: Batch, block: Block) -> Array:
        """Put the block's estimate, cut at the bounds, into `output`. Returns it, standardised."""
        values, standard = self._units.restore(block.estimate), block.estimate
        if self._limits is not None:
            self.xp.maximum(values, self._limits[0], out=values)
            self.xp.minimum(values, self._limits[1], out=values)
            standard = self._units.standardise(values)
        # Stuck values were left out of the fit too, but are replaced by it.
        data = block.data if self._stuck is None else self.found.read(batch.window)
        self.found.write(output, batch.window, values, self.xp.isnan(data))
        return standard

    def bytes_needed(self, learning: list[Batch]) -> int:
        """An upper estimate of the fit's peak memory, the output included."""
        model, cube, bands = self.start.model, self.found.cube, len(self.found.active)
        sizes = [math.prod(batch.shape) * bands for batch in learning]

        def posterior_floats(rank: int, rows_per_posterior: int) -> float:
            return 3 * packed_size(rank + 1) / rows_per_posterior

        spectral = posterior_floats(model.basis.rank, bands)
        spatial = max(
            posterior_floats(min(rank, side), side)
            for rank, side in zip(self.ranks, learning[0].shape[1:], strict=True)
        )
        at_once = min(thread_count(), len(sizes)) if self.xp is np else 1
        floats = (10 + spectral) * sum(sizes) + (10 + spatial) * at_once * max(sizes)
        pictures = cube.shape[0] * cube.shape[1] * model.basis.rank
        return int((floats + pictures) * model.dtype.itemsize + cube.result_bytes)

    def _has_low_spatial_ranks(self) -> bool:
        """Whether the scene is small, and noise is all that lies beyond a few spatial columns."""
        xp, model, (rows, cols, _) = self.xp, self.start.model, self.found.cube.shape
        if rows * cols > self.learning_pixels or min(rows, cols) > 16 * MAX_WHOLE_SCENE_RANK:
            return False
        data = self.read(...).reshape(rows * cols, -1)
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
