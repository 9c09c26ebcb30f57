"""The leading eigenvalues and eigenvectors of a symmetric matrix, in time that grows with its area."""

from collections.abc import Callable

import numpy as np

from gpunoise.backend.arrays import HostArray

LARGE = 768
"""Up to this many rows, a whole decomposition is as quick."""
_BLOCK, _STEPS = 64, 7


def leading_eigenpairs(
    times: Callable[[HostArray], HostArray], size: int
) -> tuple[HostArray, HostArray]:
    """64 of them, largest first, by a block Krylov method. `times` multiplies columns by the matrix."""
    basis, images = np.empty((2, _BLOCK * _STEPS, size)).swapaxes(1, 2)
    block = np.random.default_rng(0).standard_normal((size, _BLOCK))
    for first in range(0, _BLOCK * _STEPS, _BLOCK):
        # Once is not enough where the matrix has a low rank, and little is left of the block.
        for _ in range(2):
            block = np.linalg.qr(block - basis[:, :first] @ (basis[:, :first].T @ block))[0]
        basis[:, first : first + _BLOCK] = block
        images[:, first : first + _BLOCK] = block = times(block)
    energies, axes = np.linalg.eigh(basis.T @ images)
    return energies[: -_BLOCK - 1 : -1], basis @ axes[:, : -_BLOCK - 1 : -1]
