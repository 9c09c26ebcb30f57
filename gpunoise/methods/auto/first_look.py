"""What is settled before any fit: units, bounds, and the values that are no measurements."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.bands import Measurements, PixelSample
from gpunoise.engine.line_table import LineTable
from gpunoise.methods.auto.standard import KnownFaults, StandardCube, on_lines
from gpunoise.noise.bounds import Bounds, are_salt_and_pepper, find_clipping, have_piles
from gpunoise.noise.counts import counts_law, lattice_step
from gpunoise.noise.elements import ElementNoise
from gpunoise.noise.factors import LAGS
from gpunoise.noise.faults.piles import find_piles
from gpunoise.noise.faults.stuck import (
    are_scattered,
    fill_regions,
    find_stuck_values,
    next_bands,
    of_bands,
    strike_blindly,
)
from gpunoise.noise.grain import WHITE
from gpunoise.noise.in_pictures import excerpt, photon_counts
from gpunoise.noise.levels import (
    FLOAT32_RANGE,
    NOISE_FLOOR,
    UNRELATED,
    VERY_FEW_BANDS,
    are_colours,
    first_levels,
    is_noiseless,
)
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.smoothed import smoothed_noise
from gpunoise.noise.variance import VarianceLaw
from gpunoise.progress import Progress

_HOT = 12
_COUNTED_PIXELS = _PILED_ELEMENTS = 1 << 17
_MOST_CLUMPING = 0.2
"""A pile takes in the sound values within its reach too, and those lie side by side."""


@dataclass(frozen=True)
class FittedNoise:
    """The whole noise of a scene, in standard units."""

    elements: ElementNoise
    """What values are weighed by. It also covers any scene that their predictions leave out."""
    law: VarianceLaw
    """Of the noise alone."""
    fault_share: HostArray
    """The share of each band's values that have been shown to be impulses."""
    repairable: HostArray
    """Whether a lone value far from its prediction is an impulse, in each band."""
    lags: HostArray
    stripes: HostArray
    """(bands, 2): the root mean square offset of the rows, and of the columns."""
    pixel_correlation: HostArray = field(default_factory=lambda: np.zeros((2, 2)))
    pixel_freedom: float = np.inf
    grain: HostArray = field(default_factory=lambda: WHITE)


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
    bands_are_related: bool
    """Whether there are enough bands, with enough in common, that they may predict each other."""
    lags: HostArray
    """The noise's correlation between bands, if it is too strong to be learnt in rounds."""

    def without_piles(self) -> "FirstLook":
        """For bands that share no spectra after all. A pile may be the ground of a picture."""
        if self.cube.faults.stuck_within is None:
            return self
        cube = replace(self.cube, faults=KnownFaults(dead_lines=self.cube.faults.dead_lines))
        return replace(self, cube=cube, stuck_share=0 * self.stuck_share)

    def given_law(self, otherwise: VarianceLaw) -> VarianceLaw:
        """The law that the caller gave, in the bands for which there is one."""
        if self.given is None:
            return otherwise
        active, units = self.cube.measured.active, self.cube.units
        law = (
            self.given.law(active).in_units(units.offset, units.scale).at_least(self.least_variance)
        )
        return law.where(self.given.sigma[active] > 0, otherwise)


def first_look(
    measured: Measurements,
    given: NoiseModel | None,
    dead_lines: tuple[LineTable, LineTable],
    progress: Progress,
) -> FirstLook:
    """Look at a sample of an excerpt whose pixels have their true neighbours."""
    pixels = measured.sample()
    sample = pixels.read()
    few = sample[:: max(1, len(sample) // max(8 * len(measured.active), 1024))]
    first = first_levels(few, pixels)
    own_picture = np.isfinite(first.ceiling)
    unrelated = np.mean(own_picture & (first.unexplained > UNRELATED)) > 0.5
    related = bool(len(measured.active) >= VERY_FEW_BANDS and not unrelated)
    units, lags = first.units, np.zeros((LAGS, len(measured.active)))
    if related and (smoothed := smoothed_noise(first, few, pixels)) is not None:
        units, lags = (
            replace(units, scale=np.maximum(smoothed.levels, NOISE_FLOOR * first.spread)),
            smoothed.lags,
        )
    elif related:
        related = not is_noiseless(first, few)
    if are_colours(np.ptp(measured.limits, axis=0)):
        units = replace(units, scale=np.full(3, units.scale.mean()))
    spread = first.spread / units.scale
    dtype = np.dtype(np.float32 if spread.max() < FLOAT32_RANGE else np.float64)
    faults = KnownFaults(dead_lines=on_lines(dead_lines, measured, np.nan))
    cube = StandardCube(measured, units, dtype, faults, progress)

    law, lows = VarianceLaw.constant(np.ones(cube.bands)), measured.extremes[0]
    if related:
        counts = counts_law(lattice_step(few), lows, units.offset, units.scale**2)
    else:
        counts = photon_counts(excerpt(measured.read(np.s_[:, :]), _COUNTED_PIXELS))[1]
    if counts is None:
        bounds, stuck = _repeated_values(cube, pixels, given, related)
        if related and not bounds.any and first.has_long_tail():
            law = _speckle(cube.limits[0], spread)
    else:
        bounds, stuck = Bounds.open(cube.bands), np.full((2, cube.bands), np.nan)
        law = counts.in_units(units.offset, units.scale)
    if (
        related
        and counts is None
        and not (bounds.any or first.has_long_tail() or np.isfinite(stuck).any())
    ):
        stuck, within = _noisy_stuck_values(cube, pixels, sample)
        faults.stuck_within = cube.xp.asarray(within.astype(sample.dtype)) if within.any() else None
    if np.isfinite(stuck).any():
        faults.stuck = cube.xp.asarray(stuck.astype(sample.dtype))

    box = cube.limits + np.array([[-1e-3], [1e-3]])
    noise = ElementNoise.first(law, spread, box, cube.standard(bounds))
    if given is not None and given.outlier_share.any():
        share = np.clip(given.outlier_share[measured.active], noise.share, 0.9)
        seen = (given.outlier_range[measured.active].T - units.offset) / units.scale
        noise = replace(noise, share=share, box=np.where(share > 0.01, seen.clip(*box), box))
    # If all bands' residuals are smooth, neighbours share their noise. A hot pixel makes its
    # band's seem so, by shifting the mean.
    own_picture &= (own_picture.mean() <= 0.5) & (np.abs(box).max(axis=0) < _HOT * spread)
    ceiling = np.where(own_picture, first.ceiling / units.scale, np.inf)
    least = (spread * (NOISE_FLOOR if dtype == np.float64 else 0.5 / FLOAT32_RANGE)) ** 2
    stuck_share = _share_of_known_faults(cube, pixels, sample)
    return FirstLook(cube, bounds, noise, least, ceiling**2, stuck_share, given, related, lags)


def _speckle(darkest: HostArray, spread: HostArray) -> VarianceLaw:
    """With a mean variance of 1 over centred bands. Its long tail must not pass for impulses."""
    relative = 1 / (darkest**2 + np.maximum(spread**2 - 1, 0) + 1e-30)
    return VarianceLaw(darkest, np.stack([np.full_like(spread, 0.01), 0 * spread, relative]))


def _repeated_values(
    cube: StandardCube, pixels: PixelSample, given: NoiseModel | None, related: bool
) -> tuple[Bounds, HostArray]:
    """The bounds at which values are clipped, and the (2, bands) values at which they stick.

    A value that recurs is stuck only if it strikes lone pixels. One that fills regions is the
    scene's own, or saturation.
    """
    xp, measured, units = cube.xp, cube.measured, cube.units

    def alive(some: PixelSample) -> Array:
        values = some.read()
        if cube.faults.any:
            xp.copyto(values, np.nan, where=xp.isnan(cube.screen(values, some.window)))
        return values

    sample, neighbours = alive(pixels), functools.cache(lambda: [*map(alive, pixels.neighbours())])
    bounds = Bounds.open(cube.bands)
    if len(at := np.flatnonzero(have_piles(measured.extremes, sample))):
        # Many bands with piles vouch for each other, so fewer pixels will do.
        some = slice(None, None, max(1, len(sample) // max(_PILED_ELEMENTS // len(at), 1500)))
        own, *around = of_bands(at, *(each[some] for each in (sample, *neighbours())))
        extremes, beside, next_band = (
            measured.extremes[:, at],
            around[0],
            next_bands(sample[some], at),
        )
        filled = xp.where(xp.isnan(beside), xp.asarray(units.offset[at].astype(own.dtype)), beside)
        regions, fits = fill_regions(extremes, own, around), [filled, next_band][: cube.bands]
        if (found := find_clipping(extremes, own, fits, units.scale[at], regions)).any:
            scattered = not related and are_scattered(found.clipped_at, own, around)
            # Dense impulses inflate the level of a band that no others predict.
            witness, near = next_band if related else beside, related * units.scale[at] / 2
            impulses = are_salt_and_pepper(extremes, own, witness, scattered, near)
            bounds.clipped_at[:, at] = found.without_clipping(impulses & ~regions).clipped_at
    if given is not None:
        bounds = _with_given_bounds(bounds, given, measured)
    stuck = find_stuck_values(sample, bounds.clipped_at)
    if given is not None:
        stuck = np.where(np.isnan(stuck), given.stuck_at[measured.active].T, stuck)
    if np.isfinite(stuck).any():
        stuck = np.where(strike_blindly(stuck, sample, neighbours(), related), stuck, np.nan)
    return bounds, stuck


def _noisy_stuck_values(
    cube: StandardCube, pixels: PixelSample, sample: Array
) -> tuple[HostArray, HostArray]:
    """(2, bands): the piles that strike lone pixels or thin lines, and their reach."""
    xp, (centres, reaches) = cube.xp, find_piles(sample, cube.units.scale)
    if not reaches.any():
        return centres, reaches

    def gathered(values: Array) -> Array:
        for centre, reach in xp.asarray(np.stack([centres, reaches], 1).astype(values.dtype)):
            values = xp.where(xp.abs(values - centre) <= reach, centre, values)
        return values

    own, *beside = (gathered(each.read()) for each in (pixels, *pixels.neighbours()))
    # Scattered shadows under noise that follows the light pile up too, but in all bands at once.
    hit = (own == xp.asarray(centres.astype(own.dtype))[:, None]).any(axis=0).astype(np.float32)
    shares, counts = hit.mean(axis=0), hit.sum(axis=1)
    others = (counts @ hit) / xp.maximum(hit.sum(axis=0), 1) - 1
    independent = to_host(others < 1.5 * (shares.sum() - shares) + 1)
    faulty = strike_blindly(centres, own, beside, True, _MOST_CLUMPING) & independent
    return np.where(faulty, centres, np.nan), reaches * faulty


def _share_of_known_faults(cube: StandardCube, pixels: PixelSample, sample: Array) -> HostArray:
    if not cube.faults.any:
        return np.zeros(cube.bands)
    xp, left = cube.xp, cube.screen(sample, pixels.window)
    before, after = to_host(xp.stack([(~xp.isnan(each)).sum(axis=0) for each in (sample, left)]))
    share = 1 - np.maximum(after, 1) / np.maximum(before, 1)
    for lines in cube.faults.dead_lines:  # which the sample may have missed
        if lines is not None:
            share = np.maximum(share, np.isfinite(to_host(lines)).mean(axis=0))
    return share


def _with_given_bounds(own: Bounds, given: NoiseModel, measured: Measurements) -> Bounds:
    """A given bound counts if the scene keeps to it, and shows none of its own there."""
    active, free = measured.active, np.isinf(own.clipped_at)
    kept = Bounds(given.clipped_at[active].T, given.truncated_at[active].T).kept_by(measured)
    return Bounds(
        np.where(free, kept.clipped_at, own.clipped_at),
        np.where(free, kept.truncated_at, own.truncated_at),
    )
