"""First estimates of each band's noise level, and the units that make it about 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, Namespace, namespace, to_host
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.survey import Survey, order_statistics

FEW_BANDS = 16
"""With fewer bands than this, the others cannot tell a band's noise from its own detail."""
FEW_PIXELS = 12
"""With fewer pixels than this, nothing can, and the data is taken to be free of noise."""
NOISE_FLOOR = 1e-6
"""The least noise that a band is taken to have, as a share of its spread."""
_MAD_PER_DEVIATION = 0.6744897501960817


@dataclass(frozen=True)
class BandUnits:
    """An offset and a scale for each band: standard = (value − offset) / scale."""

    offset: HostArray
    scale: HostArray

    def on(self, xp: Namespace, stored: np.dtype[Any], working: np.dtype[Any]) -> "Standardiser":
        """The conversion between data of type `stored` and standard values of type `working`."""
        exact = np.promote_types(stored, working)
        offset, scale = (xp.asarray(part.astype(exact)) for part in (self.offset, self.scale))
        return Standardiser(offset, scale, working)


@dataclass(frozen=True)
class Standardiser:
    """`BandUnits` on a device."""

    offset: Array
    scale: Array
    working: np.dtype[Any]

    def standardise(self, values: Array) -> Array:
        shifted = values - self.offset
        shifted /= self.scale
        return shifted.astype(self.working, copy=False)

    def restore(self, standard: Array) -> Array:
        values = standard * self.scale
        values += self.offset
        return values


def standard_bounds(
    bounds: Bounds, units: BandUnits, stored: np.dtype[Any], working: np.dtype[Any]
) -> Bounds:
    """`bounds` in standard units, rounded as the data is, so that values on a bound stay on it."""
    convert = units.on(np, stored, working).standardise
    with np.errstate(over="ignore"):
        return Bounds(
            *(convert(side.astype(stored)) for side in (bounds.clipped_at, bounds.truncated_at))
        )


def first_units(found: Survey, sample: Array) -> tuple[BandUnits, HostArray]:
    """Each band's mean and noise level, and its spread, from the (pixels, bands) `sample`."""
    xp, observed = namespace(sample), ~namespace(sample).isnan(sample)
    # Divided by its range first, so that no square can overflow or vanish.
    low, span = found.extremes[0], np.diff(found.extremes, axis=0)[0]
    if found.fences is not None:
        fences = to_host(found.fences).astype(np.float64)
        low, span = fences.mean(axis=0), fences[1] - fences[0]
    values = xp.where(observed, (sample - xp.asarray(low)) / xp.asarray(span), 0)
    counts = xp.maximum(observed.sum(axis=0), 1)
    means = values.sum(axis=0) / counts
    values = (values - means) * observed
    covariance = to_host(values.T @ values / xp.sqrt(counts[:, None] * counts))
    spread = np.sqrt(np.diag(covariance))
    spread = np.where(spread > 1e-12, spread, 1.0)

    noise = spread * _unexplained(covariance / np.outer(spread, spread), len(sample))
    noise, spread = noise * span, spread * span
    if len(noise) < FEW_BANDS:
        noise = np.fmin(noise, _neighbour_noise(found, sample))
    units = BandUnits(low + to_host(means) * span, np.maximum(noise, NOISE_FLOOR * spread))
    return units, spread


def _unexplained(correlation: HostArray, pixels: int) -> HostArray:
    """Each band's residual deviation when regressed on others, as many as the pixels support."""
    bands = len(correlation)
    residual = np.zeros(bands)
    if pixels >= FEW_PIXELS:
        for group in np.array_split(np.arange(bands), -(-bands // (pixels // 3))):
            block = correlation[np.ix_(group, group)] + NOISE_FLOOR**2 * np.eye(len(group))
            energies, directions = np.linalg.eigh(block)
            inverse_diagonal = directions**2 @ (1 / np.maximum(energies, NOISE_FLOOR**2))
            residual[group] = pixels / (pixels - len(group)) / inverse_diagonal
    return np.sqrt(residual)


def _neighbour_noise(found: Survey, sample: Array) -> HostArray:
    """The noise level from the median of 2 × 2 diagonal differences. NaN where there are none."""
    xp, (rows, cols), (height, width, _) = namespace(sample), found.sample_at, found.cube.shape
    below, right = xp.abs(rows - 1), xp.abs(cols - 1)
    if min(height, width) == 1:
        other = (below, cols) if width == 1 else (rows, right)
        detail = (sample - found.read(other)) / 2**0.5
    else:
        across = sample - found.read((rows, right))
        detail = (across - found.read((below, cols)) + found.read((below, right))) / 2
    size = xp.abs(detail)
    # Saturated and filled areas have no detail at all, and say nothing of the noise.
    return order_statistics(size, size > 0, (0.5,))[0] / _MAD_PER_DEVIATION
