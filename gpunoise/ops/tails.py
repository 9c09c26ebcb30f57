"""Moments of a Gaussian that is clipped or truncated, on SIMD lanes."""

import math
from typing import Any

import numpy as np

from gpunoise.backend import simd
from gpunoise.backend.arrays import HostArray
from gpunoise.backend.simd import maximum, where
from gpunoise.backend.simd_math import erfcx, exp

OPEN, CLIPPED, TRUNCATED = range(3)
"""The costliest kind of bound in any band, which picks the code path."""
SQRT_2PI = math.sqrt(2 * math.pi)
FAR = 1e9
"""An open side is this many deviations away: far enough to vanish, near enough to square."""
_SQRT_HALF = math.sqrt(0.5)


def bounds_kind(clipped_at: HostArray, truncated_at: HostArray) -> int:
    """The code path for these limits, which are infinite on open sides."""
    if np.isfinite(truncated_at).any():
        return TRUNCATED
    return CLIPPED if np.isfinite(clipped_at).any() else OPEN


@simd.inlined
def _scaled_tail(z: Any) -> Any:
    """(1 − Φ(|z|)) exp(z² / 2)"""
    return 0.5 * erfcx(simd.absolute(z) * _SQRT_HALF)


@simd.inlined
def censor(z: Any) -> Any:
    """For a unit normal known only to lie below z: Φ(z) as (exponent, factor), and φ(z) / Φ(z)."""
    density, tail = exp(-0.5 * z * z), _scaled_tail(z)
    inside = z > 0.0
    factor = where(inside, 1.0 - tail * density, tail)
    return (
        where(inside, 0.0, -0.5 * z * z),
        factor,
        where(inside, density, 1.0) / (factor * SQRT_2PI),
    )


@simd.inlined
def truncate(alpha: Any, beta: Any) -> Any:
    """For a unit normal on [alpha, beta]: 1 / mass as (exponent, factor), E[z] and E[z²] − 1."""
    outside = maximum(maximum(alpha, 0.0 - beta), 0.0)
    low = exp(-0.5 * (alpha - outside) * (alpha + outside))
    high = exp(-0.5 * (beta - outside) * (beta + outside))
    mass = (
        where(outside > 0.0, 0.0, 1.0)
        + where(alpha > 0.0, low, 0.0 - low) * _scaled_tail(alpha)
        + where(beta < 0.0, high, 0.0 - high) * _scaled_tail(beta)
    )
    factor = 1.0 / maximum(mass, 1e-12)
    scale = factor * (1 / SQRT_2PI)
    return (
        0.5 * outside * outside,
        factor,
        (low - high) * scale,
        (alpha * low - beta * high) * scale,
    )
