"""Statistics of each band in a (pixels, bands) sample."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host


def counts_around(sample: Array, value: Array) -> HostArray:
    """(3, bands): counts of the next value below `value`, of it, and of the next above."""
    xp = namespace(sample)
    below = xp.where(sample < value, sample, -np.inf).max(axis=0)
    above = xp.where(sample > value, sample, np.inf).min(axis=0)
    return to_host(xp.stack([(sample == each).sum(axis=0) for each in (below, value, above)]))


def band_means(*arrays: Array) -> HostArray:
    """(arrays, bands): the float32 mean of each band, along the last axis, after one wait."""
    xp, means = namespace(arrays[0]), []
    for array in arrays:
        # A product is several times quicker than a sum down the columns.
        values = array.reshape(-1, array.shape[-1]).astype(np.float32, copy=False)
        means.append(xp.ones(len(values), np.float32) @ values / max(len(values), 1))
    return to_host(xp.stack(means))


def marchenko_pastur_edge(bands: int, pixels: float) -> float:
    """The largest eigenvalue that the covariance of unit white noise has by chance."""
    return (1 + (bands / pixels) ** 0.5) ** 2


def floored_inverse(correlations: HostArray, least: float) -> HostArray:
    """The inverse of each, once no eigenvalue is below `least`. Gaps can make some negative."""
    try:
        np.linalg.cholesky(correlations - least * np.eye(correlations.shape[-1]))
    except np.linalg.LinAlgError:
        energies, directions = np.linalg.eigh(correlations)
        return directions / np.maximum(energies, least)[..., None, :] @ directions.mT
    return np.linalg.inv(correlations)
