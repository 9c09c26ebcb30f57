"""The finished estimate as one Tucker tensor.

X is a sum of terms that are each of low rank in one mode, and in one tile, so it is not a
Tucker tensor itself. Its projection on the spectral basis is a short stack of pictures. With
the band offsets put back, their higher-order SVD is cut where only noise is left.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.methods.tucker.factors import noise_edge, pruning_threshold
from gpunoise.noise.levels import BandUnits


@dataclass(frozen=True)
class Projection:
    """X ≈ (pictures · spanᵀ) · scale + offset, over all the cube's bands."""

    pictures: Array
    """(rows, cols, R), with noise of about unit variance before it was removed."""
    span: HostArray
    """(bands, R), orthonormal"""
    units: BandUnits
    most: Sequence[int | None] | None = None
    """The ranks that the caller allowed."""
    whole_scene: bool = False
    """Whether the row and column modes factorised the scene in one piece."""

    def decompose(self) -> tuple[Array, list[Array]]:
        """The core and three factors with orthonormal columns, in float64."""
        xp, (rows, cols, _) = namespace(self.pictures), self.pictures.shape
        limits = (None, None, None) if self.most is None else self.most
        offset = self.units.offset / self.units.scale
        span, mixing = np.linalg.qr(np.column_stack([self.span, offset]))
        stack = self.pictures @ xp.asarray(mixing[:, :-1].T) + xp.asarray(mixing[:, -1])

        threshold = pruning_threshold(len(span), rows * cols)
        spectral = _leading(stack.reshape(rows * cols, -1).T, threshold, limits[2])
        stack = stack @ spectral
        unfoldings = stack.reshape(rows, -1), stack.swapaxes(0, 1).reshape(cols, -1)
        down, across = (
            _leading(matrix, self._spatial_threshold(*matrix.shape), most)
            for matrix, most in zip(unfoldings, limits, strict=False)
        )
        core = across.T @ (down.T @ unfoldings[0]).reshape(-1, *stack.shape[1:])
        spectra, mixing = np.linalg.qr(self.units.scale[:, None] * span @ to_host(spectral))
        return core @ xp.asarray(mixing.T), [down, across, xp.asarray(spectra)]

    def _spatial_threshold(self, n: int, m: int) -> float:
        # A mode prunes up to about this energy, which the band means must not bring back.
        pruned = 4 * math.sqrt(self.pictures.shape[0] * self.pictures.shape[1] * len(self.span))
        return max(noise_edge(n, m), pruned if self.whole_scene else 0)


def _leading(matrix: Array, threshold: float, most: int | None) -> Array:
    """The left singular vectors, at least one, whose energy exceeds `threshold`."""
    xp, wide = namespace(matrix), matrix.shape[0] <= matrix.shape[1]
    energies, vectors = xp.linalg.eigh(matrix @ matrix.T if wide else matrix.T @ matrix)
    energies = to_host(energies)
    count = max(1, int((energies > max(threshold, 1e-14 * energies[-1])).sum()))
    vectors = xp.ascontiguousarray(vectors[:, ::-1][:, : min(count, most or count)])
    return vectors if wide else xp.linalg.qr(matrix @ vectors)[0]
