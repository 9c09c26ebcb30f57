"""What is settled before any fit: units, bounds, and the values that are no measurements."""

from dataclasses import dataclass, replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.engine.line_table import LineTable
from gpunoise.methods.auto.standard import KnownFaults, StandardCube, on_lines
from gpunoise.noise.bounds import Bounds, find_clipping, without_salt_and_pepper
from gpunoise.noise.elements import ElementNoise
from gpunoise.noise.levels import FEW_BANDS, FLOAT32_RANGE, NOISE_FLOOR, first_levels
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.stuck import are_scattered, find_stuck_values
from gpunoise.progress import Progress

_HOT = 12
_UNRELATED = 0.3
"""The unexplained share of a band's spread from which on it is a picture of its own."""


@dataclass(frozen=True)
class FittedNoise:
    """The whole noise of a scene, in standard units."""

    elements: ElementNoise
    lags: HostArray
    pixel_correlation: HostArray
    subspace_size: int
    stripes: HostArray
    """(bands, 2): the root mean square offset of the rows, and of the columns."""


@dataclass(frozen=True)
class FirstLook:
    """What an excerpt shows of its noise and faults before any model is fitted."""

    cube: StandardCube
    bounds: Bounds
    """In the data's own units."""
    noise: ElementNoise
    """A first guess, in standard units as are the next."""
    least_variance: HostArray
    most_variance: HostArray
    stuck_share: HostArray
    given: NoiseModel | None
    shares_spectra: bool
    """Whether the other bands can predict each band. If not, its neighbours must."""

    def given_curve(self) -> HostArray:
        """(3, bands): the variance curve that the caller gave, or NaN."""
        cube, model = self.cube, self.given
        if model is None:
            return np.full((3, cube.bands), np.nan)
        a, b, c = model.variance_curve[cube.measured.active].T
        away = cube.units.offset - model.signal_mean[cube.measured.active]
        step = self.noise.spread * cube.units.scale
        curve = np.stack([a + away * (b + away * c), step * (b + 2 * away * c), step**2 * c])
        curve /= cube.units.scale**2
        curve[0] = np.maximum(curve[0], self.least_variance)
        return np.where(model.sigma[cube.measured.active] > 0, curve, np.nan)


def first_look(
    measured: Measurements,
    given: NoiseModel | None,
    dead_lines: tuple[LineTable, LineTable],
    progress: Progress,
) -> FirstLook:
    """Look at a sample of an excerpt whose pixels have their true neighbours."""
    xp, pixels = measured.xp, measured.sample()
    sample = pixels.read()
    first = first_levels(
        sample[:: max(1, len(sample) // max(8 * len(measured.active), 1024))], pixels
    )
    own_picture = np.isfinite(first.ceiling)
    unrelated = np.mean(own_picture & (first.unexplained > _UNRELATED)) > 0.5
    shares_spectra = len(measured.active) >= FEW_BANDS and not unrelated
    units, spread = first.units, first.spread / first.units.scale
    dtype = np.dtype(np.float32 if spread.max() < FLOAT32_RANGE else np.float64)
    faults = KnownFaults(dead_lines=on_lines(dead_lines, measured, np.nan))
    cube = StandardCube(measured, units, dtype, faults, progress)

    def without_faults(at: tuple[Array, Array]) -> Array:
        values = measured.read(at)
        if any(lines is not None for lines in faults.dead_lines):
            xp.copyto(values, np.nan, where=xp.isnan(cube.screen(values, at)))
        return values

    alive, neighbours = without_faults(pixels.window), [each.window for each in pixels.neighbours()]
    beside = measured.read(neighbours[0])
    beside = xp.where(xp.isnan(beside), xp.asarray(units.offset.astype(beside.dtype)), beside)
    bounds = find_clipping(measured.extremes, alive, beside, units.scale)
    if bounds.any:
        others = [without_faults(at) for at in neighbours]
        witness = (
            alive.take(xp.abs(xp.arange(cube.bands) - 1), axis=1) if shares_spectra else others[0]
        )
        scattered = are_scattered(bounds.clipped_at, alive, others) & (not shares_spectra)
        bounds = without_salt_and_pepper(bounds, measured.extremes, alive, witness, scattered)
    if given is not None:
        bounds = _with_given_bounds(bounds, given, measured)
    stuck = find_stuck_values(alive, bounds.clipped_at)
    if given is not None:
        stuck = np.where(np.isnan(stuck), given.stuck_at[measured.active].T, stuck)
    stuck_share = np.zeros(cube.bands)
    if np.isfinite(stuck).any():
        scattered = are_scattered(stuck, alive, [without_faults(at) for at in neighbours])
        clumped = np.isfinite(stuck) & ~scattered & shares_spectra
        faults.scattered, faults.stuck = (
            xp.asarray(np.where(kind, stuck, np.nan).astype(sample.dtype)) if kind.any() else None
            for kind in (scattered, clumped)
        )
    if faults.any:
        left = cube.screen(sample, pixels.window)
        before, after = to_host(
            xp.stack([(~xp.isnan(each)).sum(axis=0) for each in (sample, left)])
        )
        stuck_share = 1 - np.maximum(after, 1) / np.maximum(before, 1)
        for lines in faults.dead_lines:  # which the sample may have missed
            if lines is not None:
                stuck_share = np.maximum(stuck_share, np.isfinite(to_host(lines)).mean(axis=0))

    box = cube.limits + np.array([[-1e-3], [1e-3]])
    noise = ElementNoise.first(np.ones(cube.bands), spread, box, cube.standard(bounds))
    if given is not None and given.outlier_share.any():
        share = np.clip(given.outlier_share[measured.active], noise.share, 0.9)
        seen = (given.outlier_range[measured.active].T - units.offset) / units.scale
        noise = replace(noise, share=share, box=np.where(share > 0.01, seen.clip(*box), box))
    # If all bands' residuals are smooth, neighbours share their noise. A hot pixel makes its
    # band's seem so, by shifting the mean.
    own_picture &= (own_picture.mean() <= 0.5) & (np.abs(box).max(axis=0) < _HOT * spread)
    ceiling = np.where(own_picture, first.ceiling / units.scale, np.inf)
    least = (spread * (NOISE_FLOOR if dtype == np.float64 else 0.5 / FLOAT32_RANGE)) ** 2
    return FirstLook(cube, bounds, noise, least, ceiling**2, stuck_share, given, shares_spectra)


def _with_given_bounds(own: Bounds, given: NoiseModel, measured: Measurements) -> Bounds:
    """A given bound counts if the scene keeps to it, and shows none of its own there."""
    active, free = measured.active, np.isinf(own.clipped_at)
    kept = Bounds(given.clipped_at[active].T, given.truncated_at[active].T).kept_by(measured)
    return Bounds(
        np.where(free, kept.clipped_at, own.clipped_at),
        np.where(free, kept.truncated_at, own.truncated_at),
    )
