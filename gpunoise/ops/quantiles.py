"""Quantiles of each band in a (pixels, bands) sample."""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host


def sorted_bands(values: Array, included: Array) -> Array:
    """(bands, pixels): each band's `included` values in ascending order, then infinities."""
    xp = namespace(values)
    return xp.sort(xp.ascontiguousarray(xp.where(included, values, np.inf).T), axis=1)


def order_statistics(values: Array, included: Array, shares: tuple[float, ...]) -> HostArray:
    """(shares, bands): quantiles of the `included` (pixels, bands) `values`, or NaN if none is."""
    xp, ordered = namespace(values), sorted_bands(values, included)
    last = xp.maximum(included.sum(axis=0) - 1, 0)
    positions = xp.rint(xp.stack([last * float(share) for share in shares], axis=1)).astype(
        np.int64
    )
    found = to_host(xp.take_along_axis(ordered, positions, axis=1)).T.astype(np.float64)
    return np.where(np.isfinite(found), found, np.nan)
