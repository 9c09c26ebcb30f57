"""The unit in which a prior measures a picture, so that the picture's own units do not matter."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host


def contrasts(pictures: Array, present: Array | None, noise: float) -> HostArray:
    """For each of (count, rows, cols) `pictures`, its deviation without that of the `noise`.

    It is judged by the mean absolute deviation, which a few bright pixels hardly move.
    """
    xp, flat = namespace(pictures), pictures.reshape(len(pictures), -1)
    counted = xp.ones(flat.shape, bool) if present is None else present.reshape(flat.shape)
    counts = xp.maximum(counted.sum(axis=1), 1)
    means = (flat * counted).sum(axis=1, dtype=np.float64) / counts
    gaps = xp.abs(flat - means.astype(flat.dtype)[:, None]) * counted
    spreads = to_host(gaps.sum(axis=1, dtype=np.float64) / counts)
    return np.sqrt(np.maximum(np.pi / 2 * spreads**2 - noise**2, (noise / 4) ** 2))
