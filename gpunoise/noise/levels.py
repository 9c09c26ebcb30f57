"""First estimates of each band's noise level, and the units that make it about 1."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import (
    Array,
    HostArray,
    Namespace,
    fetch_together,
    namespace,
    send_together,
    to_host,
)
from gpunoise.engine.bands import PixelSample
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.gated_dct import gated_dct_levels
from gpunoise.noise.planes import measure_planes
from gpunoise.noise.samples import floored_inverse
from gpunoise.ops import band_sums, standard_values
from gpunoise.ops.quantiles import order_statistics

MAX_BANDS = 4096
"""Work across bands takes a matrix of bands × bands, and its eigenvectors."""
FEW_BANDS = 16
"""With fewer bands than this, the others cannot tell a band's noise from its own detail."""
VERY_FEW_BANDS = 8
"""With fewer than this, they cannot even improve on a level found in the band's own picture."""
FEW_PIXELS = 12
"""With fewer pixels than this, nothing can, and the data is taken to be free of noise."""
NOISE_FLOOR = 1e-5
"""The least noise that a band is taken to have, as a share of its spread."""
FLOAT32_RANGE = 2e3
"""The largest ratio of a band's spread to its noise that is fitted in float32."""
UNRELATED = 0.3
"""The unexplained share of a band's spread from which on a smooth residual is its own picture."""
_LONG_TAIL = 1.2, 2.02
"""Ratios of distances from the median, 90% over 10% and 99% over 90%, in speckle of ten looks."""
_SMOOTHNESS_PIXELS = 500
_SMOOTH = 0.6
"""Steps between neighbours, relative to white noise's, at a correlation of 0.64."""


@dataclass(frozen=True)
class BandUnits:
    """An offset and a scale for each band: standard = (value − offset) / scale."""

    offset: HostArray
    scale: HostArray

    def on(
        self,
        xp: Namespace,
        stored: np.dtype[Any],
        working: np.dtype[Any],
        limits: HostArray | None = None,
    ) -> "Standardiser":
        """The conversion between data of type `stored` and standard values of type `working`.

        Restored values keep to the (2, bands) `limits`.
        """
        limits = Bounds.open(len(self.scale)).limits if limits is None else limits
        table = np.vstack([self.offset, self.scale, limits])
        return Standardiser(
            band_sums.lay_out(xp, table.astype(np.promote_types(stored, working))),
            len(self.scale),
            working,
        )


class Standardiser:
    """`BandUnits` on a device."""

    def __init__(self, table: Array, bands: int, working: np.dtype[Any]) -> None:
        self._table, self._working = table, working
        self.offset, self.scale, self.low, self.high = table[:, :bands]

    def standardise(self, values: Array) -> Array:
        """A new array, with NaN for values that are not finite."""
        return standard_values.standardise(values, self._table).astype(self._working, copy=False)

    def restore(self, standard: Array) -> Array:
        return standard_values.restore(standard, self._table)


def standard_bounds(
    bounds: Bounds, units: BandUnits, stored: np.dtype[Any], working: np.dtype[Any]
) -> Bounds:
    """`bounds` in standard units, rounded as the data is, so that values on a bound stay on it."""
    with np.errstate(over="ignore"):
        sides = np.stack([bounds.clipped_at, bounds.truncated_at]).astype(stored)
        standard = units.on(np, stored, working).standardise(sides)
        return Bounds(*np.where(np.isfinite(sides), standard, sides.astype(working)))


class FirstLevels(NamedTuple):
    """Per band, in the data's own units."""

    units: BandUnits
    """The mean and the noise level."""
    spread: HostArray
    ceiling: HostArray
    """The most that the noise can be. Finite for a band with a picture of its own."""
    unexplained: HostArray
    """The share of the spread that the other bands cannot predict."""
    has_long_tail: Callable[[], bool]
    """Whether what they cannot predict leans one way and trails off slowly, as speckle does."""
    weight_of_neighbours: float
    """The usual weight of the next band in a band's prediction."""

    @property
    def is_exact(self) -> HostArray:
        """True for a band that the others predict exactly, as when it was copied with its noise."""
        return self.unexplained <= 3 * NOISE_FLOOR


def first_levels(sample: Array, in_pictures: PixelSample) -> FirstLevels:
    """Noise as what the other bands cannot explain, in the (pixels, bands) `sample`.

    The pixels `in_pictures` have their true neighbours, and show what is smooth.
    """
    pictures = in_pictures.measurements
    xp, observed = namespace(sample), ~namespace(sample).isnan(sample)
    # Divided by its range first, so that no square can overflow or vanish.
    limits = pictures.limits
    low, span = limits[0], limits[1] - limits[0]
    counts = xp.maximum(observed.sum(axis=0), 1)
    origin, unit = send_together(xp, low, span)
    means = xp.where(observed, sample - origin, 0).sum(axis=0) / counts + origin

    def centred(values: Array) -> Array:
        return xp.where(xp.isnan(values), 0, (values - means) / unit)

    values = centred(sample)
    covariance = to_host(values.T @ values / xp.sqrt(counts[:, None] * counts))
    spread = np.sqrt(np.diag(covariance))
    spread = np.where(spread > 1e-12, spread, 1.0)
    residual, filters = regress(covariance / np.outer(spread, spread), len(sample))

    to_residuals = xp.asarray(filters * spread / spread[:, None])
    has_long_tail = functools.cache(
        functools.partial(_has_long_tail, values, to_residuals, observed)
    )

    # What the others cannot explain is still signal if it is smooth along rows and columns.
    few = in_pictures.thinned(_SMOOTHNESS_PIXELS)
    observed = ~xp.isnan(values := few.read())
    values = centred(values)
    steps = [(values - centred(other.read())) * 0.5**0.5 for other in few.neighbours()]
    parts = [values, *steps]
    parts += [part @ to_residuals for part in parts]
    squares = xp.stack([((part * observed) ** 2).sum(axis=0) for part in parts])
    squares, seen, means = fetch_together(squares, observed.sum(axis=0), means)
    in_bands, in_residuals = np.split(np.sqrt(squares / np.maximum(seen, 1)), 2)

    noise = residual * spread
    of_residual = in_residuals[1:].max(axis=0) * noise / np.maximum(in_residuals[0], 1e-150)
    of_band = in_bands[1:].max(axis=0)
    # Scaled to the whole sample, whose rare outliers these few pixels may lack.
    of_band *= np.maximum(spread / np.maximum(in_bands[0], 1e-150), 1)
    rough = np.where(seen >= FEW_PIXELS, np.minimum(of_residual, of_band), np.inf)
    ceiling = np.where(rough < _SMOOTH * noise, np.maximum(rough, NOISE_FLOOR * spread), np.inf)
    noise, spread, ceiling = noise * span, spread * span, ceiling * span
    noise = np.minimum(noise, ceiling)
    if len(noise) < FEW_BANDS:
        own = measure_planes(pictures.cube, gated_dct_levels, pictures.active)
        noise = np.fmin(noise, own if len(noise) >= VERY_FEW_BANDS else np.nan_to_num(own))
    units = BandUnits(means, np.maximum(noise, NOISE_FLOOR * spread))
    weights = -np.diag(filters, 1) * np.sqrt(
        np.abs(np.diag(filters, -1) / (np.diag(filters, 1) + 1e-300))
    )
    usual = float(np.median(weights)) if len(weights) else 0.0
    return FirstLevels(units, spread, ceiling, residual, has_long_tail, usual)


def is_noiseless(
    first: FirstLevels, sample: Array, judged: HostArray | slice = slice(None)
) -> bool:
    """Whether most of the `judged` bands follow exactly from others, and are no mere copies."""
    if first.is_exact[judged].mean() <= 0.5:
        return False
    xp = namespace(sample)
    standard = (sample - xp.asarray(first.units.offset)) / xp.asarray(first.spread)
    gaps = xp.abs(standard[:, 1:] - standard[:, :-1])
    return bool(to_host((gaps > 1e-5).any(axis=0)).mean() > 0.6)


def are_colours(spans: HostArray) -> bool:
    """Whether bands with these ranges may be a camera's red, green and blue, in one unit."""
    return len(spans) == 3 and bool(spans.max() < 4 * spans.min())


def _has_long_tail(values: Array, to_residuals: Array, observed: Array) -> bool:
    residuals = (values @ to_residuals).astype(np.float32)
    low, middle, high, top = order_statistics(residuals, observed, (0.1, 0.5, 0.9, 0.99))
    ratios = np.stack([high - middle, top - middle]) / (
        np.stack([middle - low, high - middle]) + 1e-150
    )
    return bool((np.median(np.nan_to_num(ratios), axis=1) > _LONG_TAIL).all())


def unexplained_levels(covariance: HostArray, pixels: int) -> HostArray:
    """What the other bands cannot predict of each: more than its noise, if that is its own."""
    spread = np.sqrt(np.maximum(np.diag(covariance), 1e-30))
    return regress(covariance / np.outer(spread, spread), pixels)[0] * spread


def regress(correlation: HostArray, pixels: int) -> tuple[HostArray, HostArray]:
    """Regress each band on as many others as the pixels support.

    Returns the residuals' deviations, and the matrix that turns spectra into residuals.
    """
    bands = len(correlation)
    variance, filters = np.zeros(bands), np.zeros((bands, bands))
    if pixels >= FEW_PIXELS:
        for group in np.array_split(np.arange(bands), -(-bands // (pixels // 3))):
            inverse = floored_inverse(correlation[np.ix_(group, group)], NOISE_FLOOR**2)
            variance[group] = pixels / (pixels - len(group)) / np.diag(inverse)
            filters[np.ix_(group, group)] = inverse / np.diag(inverse)
    return np.sqrt(variance), filters
