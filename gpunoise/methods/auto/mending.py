"""Replacing the gaps, impulses and clipped values of a picture by what their neighbours tell."""

from dataclasses import replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.inpainting import inpaint
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise
from gpunoise.noise.faults.isolated_impulses import local_medians
from gpunoise.ops.inlier_weights import band_table, inlier_weights

IMPULSE_ROUNDS = 3
_WHOLE = np.s_[:, :]


def impulsive_bands(noise: ElementNoise) -> HostArray:
    """(2, bands): True where impulses have been shown: between the bounds, and on them."""
    between = noise.share > 2 * LEAST_SHARE
    return np.stack([between, between | (noise.share_at_clip > 2 * LEAST_SHARE)])


class MendedPicture:
    """`values` is a tile in standard units, mended as far as is known."""

    def __init__(self, cube: StandardCube) -> None:
        self.cube, self.xp, self._data = cube, cube.xp, cube.read(_WHOLE)
        self.known = ~self.xp.isnan(self._data)
        self.complete = bool(self.known.all())
        self.values = self._data if self.complete else inpaint(self._data, self.known)

    @classmethod
    def under(cls, cube: StandardCube, noise: ElementNoise) -> "MendedPicture":
        """Rid of the impulses that `noise` expects, and then of the stripes that `cube` has."""
        picture, without_stripes = cls(cube), cube.shift(_WHOLE)
        for _ in range(IMPULSE_ROUNDS if impulsive_bands(noise).any() else 0):
            picture.mend(noise, *local_medians(picture.values), None)
        if without_stripes is not None:
            picture.values = picture.values - without_stripes
        return picture

    def mend(
        self, noise: ElementNoise, signal: Array, doubt: Array, shift: Array | None
    ) -> ElementNoise:
        """Put the expected plain values into `values`. Returns `noise` with better shares.

        The `signal` has the variance `doubt`, and lacks the stripes' `shift`.
        """
        cube, xp, (between, any_kind) = self.cube, self.xp, impulsive_bands(noise)
        parameters = noise.parameters(impute=True)
        # Where impulses were not found, what stands out belongs to the picture.
        parameters = parameters._replace(
            odds_in_box=np.where(between, parameters.odds_in_box, 1e-30),
            odds_outside=np.where(between, parameters.odds_outside, 1e-30),
            odds_at_clip=np.where(any_kind, parameters.odds_at_clip, 1e-30),
        )
        weights = inlier_weights(
            self._data, signal, doubt, band_table(xp, cube.dtype, parameters), None, shift
        )
        low, high = cube.send(noise.bounds.clipped_at)
        doubtful = xp.asarray(between) | ~((self._data > low) & (self._data < high))
        spared = ~doubtful | (xp.asarray(~any_kind) & self.known & (weights.weight == 0))
        self.values = xp.where(spared, self.values, weights.gaussianised)
        updated = noise.with_outliers(to_host(weights.sums), 1)
        return replace(
            noise,
            share=np.where(between, np.maximum(updated.share, 3 * LEAST_SHARE), LEAST_SHARE),
            share_at_clip=np.where(
                any_kind, np.maximum(updated.share_at_clip, 3 * LEAST_SHARE), LEAST_SHARE
            ),
        )
