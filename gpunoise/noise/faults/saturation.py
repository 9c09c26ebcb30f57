"""Regions whose signal, and not just their noise, lies beyond a clipping bound."""

from gpunoise.backend.arrays import Array, namespace

REACH = 2
"""How far from a value the pixels lie that decide whether it is saturated."""


def saturated(values: Array, clipped_at: Array) -> Array:
    """True for the (rows, cols, bands) `values` in 3×3 squares on one of the (2, bands) bounds."""
    xp, found = namespace(values), namespace(values).zeros(values.shape, bool)
    for bound in clipped_at:
        region = values == bound
        for combine in (xp.logical_and, xp.logical_or):
            for _ in range(2):
                before = region.copy()
                combine(region[1:], before[:-1], out=region[1:])
                combine(region[:-1], before[1:], out=region[:-1])
                region = region.swapaxes(0, 1)
        found |= region
    return found
