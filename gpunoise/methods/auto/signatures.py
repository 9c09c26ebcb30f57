"""Passing the abundance of named signatures through the denoiser unfiltered."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, as_array, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.standard import StandardCube, Window


def as_signatures(keep: Any) -> HostArray:
    """(signatures, bands) float64, from what the caller gave as `keep`."""
    signatures = to_host(as_array(keep))
    if signatures.dtype.kind not in "iuf" or signatures.ndim not in (1, 2) or not signatures.size:
        raise ValueError(
            "keep= takes one spectrum, or an array of shape (signatures, bands), in the data's own "
            "units. For a file of spectra, pass gpunoise.io.read_spectra(path, scene)."
        )
    return np.atleast_2d(signatures).astype(np.float64)


class MatchedFilters(NamedTuple):
    """(active bands, signatures), in standard units."""

    targets: HostArray
    """Each signature less the scene's mean."""
    filters: HostArray
    """What takes a spectrum less the `mean` to the abundance of each."""
    mean: HostArray

    @classmethod
    def of(cls, signatures: HostArray, model: AutoModel, grid: StandardCube) -> "MatchedFilters":
        """Under the covariance of a `grid` of the scene's pixels."""
        if not np.isfinite(signatures[:, model.active]).all():
            band = model.active[np.argmin(np.isfinite(signatures[:, model.active]).all(axis=0))]
            raise ValueError(
                f"A signature to keep has no value in band {band}, which holds data. Give it one."
            )
        pixels = to_host(grid.read(np.s_[:, :])).reshape(-1, grid.bands).astype(np.float64)
        present = ~np.isnan(pixels)
        mean = pixels.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
        centred = np.where(present, pixels - mean, 0)
        # A little of the noise alone keeps the covariance of a small or smooth scene invertible.
        covariance = centred.T @ centred + 0.1 * grid.bands * np.eye(grid.bands)
        targets = ((signatures[:, model.active] - model.offset) / model.scale - mean).T
        whitened = np.linalg.solve(covariance, targets)
        return cls(targets, whitened @ np.linalg.pinv(targets.T @ whitened, hermitian=True), mean)

    def without(self, cube: StandardCube) -> Measurements:
        """A copy of the tile that holds none of the signatures, so that no filter can bend them."""
        xp, measured = cube.xp, cube.measured
        filters, targets = cube.send(self.filters), cube.send(self.targets.T * cube.units.scale)
        values, mean = xp.empty(measured.cube.shape, measured.cube.dtype), cube.send(self.mean)
        low, high = xp.asarray(measured.limits.astype(values.dtype))

        def subtract_strip(window: Window) -> None:
            stored = measured.read(window)
            centred = cube.screen(stored, window) - mean
            # Faults and saturation are known by their exact values.
            spared = xp.isnan(centred) | (stored <= low) | (stored >= high)
            rest = stored - xp.where(xp.isnan(centred), 0, centred) @ filters @ targets
            measured.write(values, window, rest.astype(values.dtype), spared)

        cube.over_strips("Keeping the signatures", subtract_strip)
        tile = replace(measured.tile, cube=replace(measured.cube, values=values), buffers={})
        return Measurements(tile, measured.bands)

    def restore(self, cube: StandardCube, output: Array) -> None:
        """Give the denoised `output` the abundances that its input has."""
        xp, measured, active = cube.xp, cube.measured, cube.xp.asarray(cube.measured.active)
        filters, targets = cube.send(self.filters), cube.send(self.targets.T * cube.units.scale)

        def restore_strip(window: Window) -> None:
            stored, result = measured.read(window), output[window].take(active, axis=2)
            removed = cube.screen(stored, window) - cube.convert.standardise(result)
            xp.copyto(removed, 0, where=~xp.isfinite(removed))
            restored = xp.where(xp.isnan(stored), result, result + removed @ filters @ targets)
            output[window][:, :, active] = restored

        cube.over_strips("Keeping the signatures", restore_strip)
