"""What is settled before any fit: units, bounds, and the values that are no measurements."""

from dataclasses import dataclass, replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.denoisers import Progress
from gpunoise.denoisers.auto.scene import Faults, Scene
from gpunoise.noise.bounds import INWARD, Bounds, find_clipping, without_salt_and_pepper
from gpunoise.noise.dead_lines import find_dead_lines
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise
from gpunoise.noise.levels import FEW_BANDS, FLOAT32_RANGE, NOISE_FLOOR, first_levels
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.stuck import are_scattered, find_stuck_values
from gpunoise.noise.survey import Survey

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


@dataclass(frozen=True)
class Opening:
    scene: Scene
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
        scene, model = self.scene, self.given
        if model is None:
            return np.full((3, scene.bands), np.nan)
        a, b, c = model.variance_curve[scene.found.active].T
        away = scene.units.offset - model.signal_mean[scene.found.active]
        step = self.noise.spread * scene.units.scale
        curve = np.stack([a + away * (b + away * c), step * (b + 2 * away * c), step**2 * c])
        curve /= scene.units.scale**2
        curve[0] = np.maximum(curve[0], self.least_variance)
        return np.where(model.sigma[scene.found.active] > 0, curve, np.nan)

    def describe(self, fitted: FittedNoise) -> NoiseModel:
        """`fitted` in the data's own units."""
        scene, noise = self.scene, fitted.elements
        offset, scale = scene.units.offset, scene.units.scale
        stripes, stuck = np.zeros((scene.bands, 2)), np.full((2, scene.bands), np.nan)
        for axis, offsets in enumerate(scene.offsets):
            if offsets is not None:
                stripes[:, axis] = np.sqrt(np.mean(to_host(offsets) ** 2, axis=0)) * scale
        for values in (scene.faults.stuck, scene.faults.scattered):
            stuck = stuck if values is None else np.fmin(stuck, to_host(values))
        share = noise.share + noise.share_at_clip
        return NoiseModel.of_bands(
            scene.found.cube.shape[2],
            scene.found.active,
            fitted.subspace_size,
            sigma=np.sqrt(noise.variance) * scale,
            variance_curve=(noise.curve * scale**2 / (noise.spread * scale) ** np.c_[0:3]).T,
            signal_mean=offset,
            outlier_share=np.where(share > 2 * LEAST_SHARE, share, 0),
            outlier_range=(noise.box * scale + offset).T,
            stuck_share=self.stuck_share,
            stuck_at=stuck.T,
            stripes=stripes,
            clipped_at=self.bounds.clipped_at.T,
            truncated_at=(noise.bounds.truncated_at * scale + offset).T,
            band_correlation=fitted.lags.T,
            pixel_correlation=fitted.pixel_correlation,
        )


def open_scene(
    found: Survey,
    given: NoiseModel | None,
    progress: Progress,
    dead_lines: tuple[Array | None, Array | None] | None = None,
) -> Opening:
    """Look at the survey's sample. An excerpt cannot tell its own `dead_lines`."""
    xp, sample = found.cube.xp, found.read(found.sample_at)
    fewer, kept = found.thinned(max(8 * len(found.active), 1024))
    first = first_levels(fewer, sample[kept])
    own_picture = np.isfinite(first.ceiling)
    unrelated = np.mean(own_picture & (first.unexplained > _UNRELATED)) > 0.5
    shares_spectra = len(found.active) >= FEW_BANDS and not unrelated
    units, spread = first.units, first.spread / first.units.scale
    dtype = np.dtype(np.float32 if spread.max() < FLOAT32_RANGE else np.float64)
    faults = Faults(dead_lines=dead_lines or (find_dead_lines(found, 0), find_dead_lines(found, 1)))
    scene = Scene(found, units, dtype, faults, progress)

    def without_faults(at: tuple[Array, Array]) -> Array:
        values = found.read(at)
        if any(lines is not None for lines in faults.dead_lines):
            xp.copyto(values, np.nan, where=xp.isnan(scene.screen(values, at)))
        return values

    alive, neighbours = without_faults(found.sample_at), found.sample_neighbours()
    beside = found.read(neighbours[0])
    beside = xp.where(xp.isnan(beside), xp.asarray(units.offset.astype(beside.dtype)), beside)
    bounds = find_clipping(found.extremes, alive, beside, units.scale)
    if bounds.any:
        others = [without_faults(at) for at in neighbours]
        witness = (
            alive.take(xp.abs(xp.arange(scene.bands) - 1), axis=1) if shares_spectra else others[0]
        )
        scattered = are_scattered(bounds.clipped_at, alive, others) & (not shares_spectra)
        bounds = without_salt_and_pepper(bounds, found.extremes, alive, witness, scattered)
    if given is not None:
        bounds = _with_given_bounds(bounds, given, found)
    stuck = find_stuck_values(alive, bounds.clipped_at)
    if given is not None:
        stuck = np.where(np.isnan(stuck), given.stuck_at[found.active].T, stuck)
    stuck_share = np.zeros(scene.bands)
    if np.isfinite(stuck).any():
        scattered = are_scattered(stuck, alive, [without_faults(at) for at in neighbours])
        clumped = np.isfinite(stuck) & ~scattered & shares_spectra
        faults.scattered, faults.stuck = (
            xp.asarray(np.where(kind, stuck, np.nan).astype(sample.dtype)) if kind.any() else None
            for kind in (scattered, clumped)
        )
    if faults.any:
        left = scene.screen(sample, found.sample_at)
        before, after = to_host(
            xp.stack([(~xp.isnan(each)).sum(axis=0) for each in (sample, left)])
        )
        stuck_share = 1 - np.maximum(after, 1) / np.maximum(before, 1)
        for lines in faults.dead_lines:  # which the sample may have missed
            if lines is not None:
                stuck_share = np.maximum(stuck_share, np.isfinite(to_host(lines)).mean(axis=0))

    box = scene.limits + np.array([[-1e-3], [1e-3]])
    noise = ElementNoise.first(np.ones(scene.bands), spread, box, scene.standard(bounds))
    if given is not None and given.outlier_share.any():
        share = np.clip(given.outlier_share[found.active], noise.share, 0.9)
        seen = (given.outlier_range[found.active].T - units.offset) / units.scale
        noise = replace(noise, share=share, box=np.where(share > 0.01, seen.clip(*box), box))
    # If all bands' residuals are smooth, neighbours share their noise. A hot pixel makes its
    # band's seem so, by shifting the mean.
    own_picture &= (own_picture.mean() <= 0.5) & (np.abs(box).max(axis=0) < _HOT * spread)
    ceiling = np.where(own_picture, first.ceiling / units.scale, np.inf)
    least = (spread * (NOISE_FLOOR if dtype == np.float64 else 0.5 / FLOAT32_RANGE)) ** 2
    return Opening(scene, bounds, noise, least, ceiling**2, stuck_share, given, shares_spectra)


def _with_given_bounds(own: Bounds, given: NoiseModel, found: Survey) -> Bounds:
    """A given bound counts if the scene keeps to it, and shows none of its own there."""
    clipped, truncated = given.clipped_at[found.active].T, given.truncated_at[found.active].T
    free = np.isinf(own.clipped_at)
    # Another draw of truncated noise may reach a little further than the first did.
    near = INWARD * (found.extremes - truncated) > -0.05 * given.sigma[found.active]
    truncated = INWARD * np.minimum(INWARD * truncated, INWARD * found.extremes)
    return Bounds(
        np.where(free & (INWARD * (found.extremes - clipped) >= 0), clipped, own.clipped_at),
        np.where(free & near, truncated, own.truncated_at),
    )
