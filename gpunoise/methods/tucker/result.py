"""What a Tucker fit returns."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, device_of, move, namespace
from gpunoise.engine.source import Source
from gpunoise.inputs import Cube
from gpunoise.methods.tucker.tucker_form import Projection


@dataclass(frozen=True, eq=False)
class NoiseMixture:
    """Each band's noise in the data's own units, as NumPy arrays with the bands first.

    A constant or wholly missing band has deviations of zero.
    """

    weights: HostArray
    """(bands, components): each component's share of the band."""
    deviations: HostArray
    """(bands, components): standard deviations before any bound acts, narrowest first."""
    clipped_at: HostArray
    """(bands, 2): the lower and upper value at which a band is clipped, or ∓inf."""
    truncated_at: HostArray
    """(bands, 2): the same for truncation."""
    stuck_at: HostArray
    """(bands, 2): values that were taken for dead or stuck readings and repaired, or NaN."""

    @property
    def sigma(self) -> HostArray:
        """(bands,): the whole mixture's standard deviation."""
        return np.sqrt((self.weights * self.deviations**2).sum(axis=1))

    @classmethod
    def none(cls, bands: int, components: int = 1) -> "NoiseMixture":
        """No noise, no bounds and no stuck values."""
        sides = np.tile([-np.inf, np.inf], (bands, 1))
        weights = np.full((bands, components), 1 / components)
        return cls(
            weights, np.zeros_like(weights), sides, sides.copy(), np.full((bands, 2), np.nan)
        )


@dataclass(frozen=True, eq=False)
class TuckerFit:
    """The result of `bgmm_tucker` or `nmog_tucker`."""

    denoised: Any = field(repr=False)
    """The coupled estimate, with the input's shape, units, library and device."""
    noise: NoiseMixture = field(repr=False)
    elbo: HostArray = field(repr=False)
    """The bound after each iteration, on data in units of its noise."""
    columns: HostArray = field(repr=False)
    """Live columns of all factors at each iteration. The ELBO rises while this stands still."""
    converged: bool
    mode_weights: tuple[float, ...]
    """w, for rows, columns and bands."""
    coupling: float
    """ξ, in units of the noise precision."""
    tile: int
    """The longest side of the tiles that the row and column modes worked on."""
    _source: Source = field(repr=False)
    _cube: Cube = field(repr=False)
    _estimate: Array = field(repr=False)
    """`denoised` as (rows, cols, bands)."""
    _projection: Projection = field(repr=False)

    @functools.cached_property
    def _decomposition(self) -> tuple[Array, list[Array]]:
        with device_of(self._projection.pictures):
            return self._projection.decompose()

    @property
    def ranks(self) -> tuple[int, int, int]:
        """The ranks along rows, columns and bands that stand above the noise."""
        return self._decomposition[0].shape

    @functools.cached_property
    def tucker(self) -> Any:
        """A TensorLy `TuckerTensor` at `ranks` that approximates `denoised`, axes in its order."""
        from tensorly.tucker_tensor import TuckerTensor

        (core, (down, across, spectra)), source = self._decomposition, self._source
        factors = source.layout.ordered(down, across, spectra)
        with device_of(core):
            if len(factors) == 2:  # the axis that the input lacks has a factor of one number
                core = core * (across if source.layout.is_table else spectra)[0, 0]
            core, *parts = (
                source.like_input(part.astype(source.result_dtype, order="C"))
                for part in (source.layout.from_cube(core), *factors)
            )
        return TuckerTensor((core, parts))

    @functools.cached_property
    def tucker_error(self) -> float:
        """‖tucker − denoised‖ / ‖denoised‖, over the values that are not missing."""
        core, (down, across, spectra) = self._decomposition
        xp, cube = namespace(core), self._cube
        error = size = 0.0
        with device_of(core):
            for top in range(0, len(down), 64):
                strip = slice(top, top + 64)
                slab = (down[strip] @ core.reshape(len(core), -1)).reshape(-1, *core.shape[1:])
                present = move(~cube.xp.isnan(cube.read(strip)), xp)
                values = xp.where(present, move(self._estimate[strip], xp), 0).astype(np.float64)
                error += ((across @ slab @ spectra.T * present - values) ** 2).sum()
                size += (values**2).sum()
            return math.sqrt(float(error) / float(size)) if float(size) else 0.0
