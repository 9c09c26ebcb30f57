"""Where the fit starts: which bounds, stuck values and mixture a pixel sample supports."""

from dataclasses import replace

import numpy as np

from gpunoise.backend.arrays import namespace, to_host
from gpunoise.engine.bands import Measurements
from gpunoise.methods.tucker.search import MAX_ROUNDS, SETTLED, Search, Trial
from gpunoise.methods.tucker.settings import Settings
from gpunoise.methods.tucker.spectral import Start, fit_pixels
from gpunoise.methods.tucker.tails import has_heavy_tails, is_counts_or_speckle
from gpunoise.noise.bounds import find_clipping, find_truncation, given_bounds
from gpunoise.noise.faults.stuck import drop_stuck, fill_regions, find_stuck_values
from gpunoise.noise.mixture import MixturePosterior
from gpunoise.ops.responsibilities import responsibilities

COMPONENTS = 4
_MOST_LOST = 0.02
"""Deviations of the noise by which a mixture may darken the bands without being questioned."""


def find_start(measured: Measurements, settings: Settings) -> Start:
    """The spectral model that the sample supports best."""
    pixels = measured.sample()
    sample = pixels.read()
    search = Search(measured, sample, settings)
    trial = search.first_trial()
    if settings.bounds is None or settings.bounds_are_found:
        # In standard units, an element's posterior variance is its leverage on its own fit.
        from_others = search.restore(replace(trial, fit=trial.fit - trial.variance * trial.data))
        # Even a model without bounds must not take clipped values for stuck ones.
        regions = fill_regions(
            measured.extremes, sample, [each.read() for each in pixels.neighbours()]
        )
        bounds = find_clipping(measured.extremes, sample, from_others, trial.deviations, regions)
    else:
        bounds = given_bounds(settings.bounds, measured, sample)
    stuck = np.full(measured.extremes.shape, np.nan)
    if settings.repair_stuck and search.learns_levels:
        stuck = find_stuck_values(sample, bounds.clipped_at)
    if np.isfinite(stuck).any():
        drop_stuck(sample, measured.cube.xp.asarray(stuck.astype(sample.dtype)))
        search = Search(measured, sample, settings)
        trial = search.first_trial()
    if settings.bounds is not None:
        trial = trial.with_model(bounds=bounds)
    best = search.settle(trial.with_model(stuck=stuck))
    # Speckle ends sharply at zero too, but truncated noise has no long tail on the other side.
    if settings.bounds_are_found and not search.has_long_tail:
        best = _with_truncation(search, best)
    if settings.components is None:
        best = _gaussian_or_mixture(search, best)
    elif settings.components > 1:
        # Spare components let each band find its own scale without sticking on the way.
        best = search.settle(_with_components(best, max(settings.components, COMPONENTS)))
        best = search.settle(
            best.with_model(mixture=best.model.mixture.merged(settings.components))
        )
    return Start(best.model, _passes_needed(best))


def _with_truncation(search: Search, trial: Trial) -> Trial:
    bounds = find_truncation(
        trial.model.bounds,
        search.measured.extremes,
        search.sample,
        search.restore(trial),
        trial.deviations,
    )
    if np.isinf(bounds.truncated_at).all():
        return trial
    return search.settle(trial.with_model(bounds=bounds))


def _gaussian_or_mixture(search: Search, gaussian: Trial) -> Trial:
    if gaussian.model.holds_noise or not has_heavy_tails(search, gaussian):
        return gaussian
    mixed = search.settle(_with_components(gaussian, COMPONENTS), rounds=5)
    # Under speckle, large residuals mark bright pixels and not outliers. A mixture then
    # fits the histogram better and the signal worse.
    if _instability(gaussian) < 0.9 * _instability(mixed):
        return gaussian
    mixed = search.settle(mixed)
    mixture = mixed.model.mixture.merged()
    distinct = mixture.precisions.max() > 4 * mixture.precisions.min()
    if _loses_light(search, gaussian, mixed) and is_counts_or_speckle(search, gaussian):
        return gaussian
    return mixed.with_model(mixture=mixture) if distinct else gaussian


def _loses_light(search: Search, gaussian: Trial, mixed: Trial) -> bool:
    lost = search.band_means(search.restore(gaussian) - search.restore(mixed))
    return bool(np.mean(lost / gaussian.deviations) > _MOST_LOST)


def _with_components(trial: Trial, components: int) -> Trial:
    deviations = np.geomspace(0.3, 3, components)
    mixture = MixturePosterior.even(deviations, trial.model.mixture.concentration.sum(axis=0))
    return trial.with_model(mixture=mixture).with_refined_mixture(8)


def _instability(trial: Trial) -> float:
    """The share of its variance by which a band's fit differs between the even and odd bands'."""
    xp, start = namespace(trial.data), Start(trial.model, 4)
    odd = xp.arange(trial.data.shape[1]) % 2 == 1
    first, second = (start.first_fit(xp.where(half, np.nan, trial.data))[0] for half in (odd, ~odd))
    gaps, sizes = (to_host((part * part).mean(axis=0)) for part in (first - second, first + second))
    return float(np.exp(np.mean(np.log((gaps + 1e-30) / (sizes + 1e-30)))))


def _passes_needed(trial: Trial) -> int:
    """How many reweighting passes settle the sample from scratch. Every pixel gets as many."""
    start = Start(trial.model, 0)
    fitted = start.first_fit(trial.data)
    for passes in range(MAX_ROUNDS):
        before = fitted[0]
        fitted = fit_pixels(trial.model.basis, responsibilities(trial.data, *fitted, start.table))
        if float((start.band_precisions * (fitted[0] - before) ** 2).mean()) < SETTLED / 4:
            return passes
    return MAX_ROUNDS
