"""What the Tucker methods learn: the posterior that all tiles share, and where a tile starts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gpunoise.backend.arrays import HostArray, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.methods.interface import Model, stored_array
from gpunoise.methods.safeguards import (
    Safeguards,
    drifted_bands,
    residual_totals,
    saturation_levels,
)
from gpunoise.methods.tucker.block import Shared
from gpunoise.methods.tucker.factors import SPECTRAL, Basis
from gpunoise.methods.tucker.inference import Inference
from gpunoise.methods.tucker.spectral import SpectralModel, Start
from gpunoise.methods.tucker.standard import SpatialModes, TuckerCube
from gpunoise.noise.bounds import INWARD, Bounds
from gpunoise.noise.levels import BandUnits
from gpunoise.noise.mixture import MixturePosterior
from gpunoise.noise.model import NoiseModel

_BOUND_REACH = 3
"""In deviations of the noise."""


class History(NamedTuple):
    """How the fit went. `TuckerFit` explains the fields."""

    elbo: HostArray
    columns: HostArray
    converged: bool


@dataclass(frozen=True, eq=False)
class TuckerModel(Model):
    """Arrays are in standard units, (value − `offset`) / `scale`. The bounds are in `noise`."""

    offset: HostArray = stored_array("bands")
    scale: HostArray = stored_array("bands")
    start_spectra: HostArray = stored_array("start rank", "bands")
    """What each pixel is first fitted to, with `start_passes` rounds of reweighting."""
    start_passes: int = stored_array(kinds="i")
    spectra: HostArray = stored_array("rank", "bands")
    """The mean of the spectral factor U₃."""
    spectra_covariance: HostArray = stored_array("pairs of spectra", "bands")
    """Of each band's row of U₃, as a packed lower triangle."""
    column_precisions: HostArray = stored_array("rank")
    live_columns: HostArray = stored_array("rank", kinds="b")
    mixture_shapes: HostArray = stored_array(4, "components")
    """With the next two, the noise of the row, column and spectral modes, then of the start."""
    mixture_rates: HostArray = stored_array(4, "components")
    mixture_concentrations: HostArray = stored_array(4, "components", "bands")
    mode_weights: HostArray = stored_array(3)
    coupling: float = stored_array()
    tile: int = stored_array(kinds="i")
    spatial_ranks: HostArray = stored_array(2, kinds="i")
    prunes_at_start: bool = stored_array(kinds="b")
    drifting_bands: HostArray = stored_array("bands", kinds="b")
    """Those whose mean the fit moves. One part of a scene is too small to tell that from chance."""
    history: History | None = None
    """It is not saved."""

    @classmethod
    def of(
        cls, cube: TuckerCube, inference: Inference, spatial: SpatialModes, history: History
    ) -> Self:
        start, basis = cube.start.model, inference.shared.spectral_basis
        mixtures, spectral = [*inference.mixtures, start.mixture], inference.mixtures[SPECTRAL.axis]
        noise = NoiseModel.white(
            cube.measured.cube.shape[2],
            cube.measured.active,
            start.units.scale * np.sqrt((1 / spectral.precisions) @ spectral.weights),
            subspace_size=int(basis.alive.sum()),
            clipped_at=start.bounds.clipped_at.T,
            truncated_at=start.bounds.truncated_at.T,
            stuck_at=start.stuck.T,
        )
        return cls(
            noise=noise,
            drifting_bands=_drifting_bands(inference, noise, cube.measured.active),
            offset=start.units.offset,
            scale=start.units.scale,
            start_spectra=to_host(start.basis.mean[0]),
            start_passes=cube.start.passes,
            spectra=to_host(basis.mean[0]),
            spectra_covariance=to_host(basis.covariance[0]),
            column_precisions=to_host(basis.column_precisions[0]),
            live_columns=to_host(basis.alive[0]),
            mixture_shapes=np.stack([mixture.shape for mixture in mixtures]),
            mixture_rates=np.stack([mixture.rate for mixture in mixtures]),
            mixture_concentrations=np.stack([mixture.concentration for mixture in mixtures]),
            mode_weights=np.array(inference.shared.weights),
            coupling=inference.shared.coupling,
            tile=spatial.side,
            spatial_ranks=np.array(spatial.ranks),
            prunes_at_start=spatial.prunes_at_start,
            history=history,
        )

    @property
    def mixtures(self) -> list[MixturePosterior]:
        parts = self.mixture_shapes, self.mixture_rates, self.mixture_concentrations
        return list(map(MixturePosterior, *parts))

    @property
    def spatial(self) -> SpatialModes:
        down, across = self.spatial_ranks.tolist()
        return SpatialModes(self.tile, (down, across), self.prunes_at_start)

    @property
    def span(self) -> HostArray:
        """(bands, live columns): orthonormal spectra that span the fitted ones."""
        return np.linalg.qr(self.spectra[self.live_columns].T.astype(np.float64))[0]

    def safeguards(self, grid: Measurements) -> Safeguards:
        """For the scene of which this `grid` of pixels is an excerpt."""
        noise, active = self.noise, grid.active
        levels, stuck = saturation_levels(grid, noise.sigma[active]), noise.stuck_at[active].T
        levels[(levels == stuck[0]) | (levels == stuck[1])] = np.nan
        ranges = np.where(self.drifting_bands, _clear_of_bounds(noise, active), 0)
        return Safeguards(noise.sigma[active], ranges, levels)

    def posterior(self, measured: Measurements, precision: Any) -> tuple[Start, Shared]:
        """On the device of `measured`, in this `precision` or else in that of the fit."""
        xp, dtype, active = measured.xp, precision or self.spectra.dtype, measured.active
        *mixtures, start_mixture = self.mixtures
        start = SpectralModel(
            Basis.certain(xp.asarray(self.start_spectra[None].astype(dtype))),
            start_mixture,
            BandUnits(self.offset, self.scale),
            Bounds(self.noise.clipped_at[active].T, self.noise.truncated_at[active].T).kept_by(
                measured
            ),
            self.noise.stuck_at[active].T,
            measured.cube.dtype,
        )
        floats = self.spectra, self.spectra_covariance, self.column_precisions
        mean, covariance, precisions = (xp.asarray(part[None].astype(dtype)) for part in floats)
        shared = Shared(
            Basis(mean, covariance, precisions, xp.asarray(self.live_columns[None])),
            tuple(map(start.table, mixtures)),
            tuple(self.mode_weights.tolist()),
            self.coupling,
            tuple(mixture.typical_precision for mixture in mixtures),
        )
        return Start(start, self.start_passes), shared


def _clear_of_bounds(noise: NoiseModel, active: HostArray) -> HostArray:
    """(2, active): the range of signals whose noise no bound cuts, so that it averages zero."""
    limits = Bounds(noise.clipped_at[active].T, noise.truncated_at[active].T).limits
    return limits + INWARD * _BOUND_REACH * noise.sigma[active]


def _drifting_bands(inference: Inference, noise: NoiseModel, active: HostArray) -> HostArray:
    """The bands whose mean has moved, although no outlier or stuck value was taken out of them."""
    if inference.model.has_outliers:
        return np.zeros(len(active), bool)
    units = inference.model.units
    ranges = inference.xp.asarray((_clear_of_bounds(noise, active) - units.offset) / units.scale)
    totals = sum(residual_totals(block.data, block.estimate, ranges) for block in inference.blocks)
    removed, counts = to_host(totals) * np.isnan(noise.stuck_at[active]).all(axis=1)
    return drifted_bands(removed, counts, noise.sigma[active] / units.scale)
