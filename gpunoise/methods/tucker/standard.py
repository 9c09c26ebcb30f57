"""Carrying the model's small tiles between a caller's cube and the model's standard units."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.methods.interface import Repair
from gpunoise.methods.tucker.block import Block, Shared
from gpunoise.methods.tucker.factors import Basis
from gpunoise.methods.tucker.spectral import Start
from gpunoise.methods.tucker.tiles import Batch
from gpunoise.noise.faults.stuck import drop_stuck

_LEAST_START_ENERGY = 0.5
_FAR_OUT, _OUTLIER_WEIGHT = 4.8, 0.25
"""A value is listed as an impulse if it lies so many deviations from the fit, in which it had
less than this share of its band's usual weight."""


class SpatialModes(NamedTuple):
    """How the row and the column mode see a scene."""

    side: int
    """Of the tiles that they factorise."""
    ranks: tuple[int, int]
    """The most columns that a tile's row and column bases start with."""
    prunes_at_start: bool
    """Whether columns that hold only noise start out pruned."""


def orthonormal_span(basis: Basis) -> HostArray:
    """(bands, live columns) for a spectral basis."""
    columns = to_host(basis.mean[0])[to_host(basis.alive[0])]
    return np.linalg.qr(columns.T.astype(np.float64))[0]


class TuckerCube:
    """Measurements in the standard units of `start`, with NaN for stuck values."""

    def __init__(self, measured: Measurements, start: Start) -> None:
        self.measured, self.start, self.xp, model = measured, start, measured.xp, start.model
        self._units = model.units.on(self.xp, model.stored, model.dtype, model.bounds.limits)
        self._stuck = None
        if np.isfinite(model.stuck).any():
            self._stuck = self.xp.asarray(model.stuck.astype(model.stored))

    def read(self, window: Any) -> Array:
        return self.standardise(self.measured.read(window))

    def standardise(self, values: Array) -> Array:
        """A new array. Those of the `values` that are stuck become NaN in both."""
        if self._stuck is not None:
            drop_stuck(values, self._stuck)
        return self._units.standardise(values)

    def block(self, batch: Batch, spatial: SpatialModes) -> Block:
        """The tiles of `batch`, ready for their first sweep."""
        data = self.read(batch.window)
        block = Block(data, *self.start.first_fit(data))
        block.start_bases(
            spatial.ranks, _LEAST_START_ENERGY if spatial.prunes_at_start else -math.inf
        )
        return block

    def write(self, output: Array, batch: Batch, block: Block) -> Array:
        """Put the block's estimate, cut at the bounds, into `output`. Returns it, standardised."""
        values, standard = self._units.restore(block.estimate), block.estimate
        if self.start.model.bounds.any:
            standard = self._units.standardise(values)
        # Stuck values were left out of the fit too, but are replaced by it.
        data = block.data if self._stuck is None else self.measured.read(batch.window)
        self.measured.write(output, batch.window, values, self.xp.isnan(data))
        return standard

    def standard_errors(self, batch: Batch, deviations: Array) -> Array:
        """A batch's standard `deviations` in the data's units, and 0 for missing values."""
        missing = self.xp.isnan(self.measured.read(batch.window))
        return self.xp.where(missing, 0, deviations * self._units.scale)

    def repairs(self, batch: Batch, block: Block, shared: Shared) -> Array:
        """The `Repair` of each of a finished block's values."""
        xp = self.xp
        stuck = xp.isnan(block.data) & ~xp.isnan(self.measured.read(batch.window))
        kinds = stuck * np.uint8(Repair.STUCK)
        if self.start.model.has_outliers:
            weight, usual = block.data_weights(shared), self.start.band_precisions
            far_out = (block.data - block.estimate) ** 2 * usual > _FAR_OUT**2
            kinds |= (far_out & (weight < _OUTLIER_WEIGHT * usual)) * np.uint8(Repair.IMPULSE)
        return kinds
