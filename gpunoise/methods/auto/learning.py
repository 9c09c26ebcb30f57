"""The noise of a cube of many bands, learnt on a grid of its pixels.

Each round replaces the data by values with plain Gaussian noise of the same information. Factor
analysis of those gives the subspace, and the residuals against it give the noise.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import HostArray, to_host
from gpunoise.engine.constant_lines import LEAST_LENGTH
from gpunoise.methods.auto.destriping import remove_stripes
from gpunoise.methods.auto.first_look import FirstLook
from gpunoise.methods.auto.pixels import MOST_EXACT_RANK, PixelModel
from gpunoise.methods.auto.sample import GridMoments, GridSample
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.methods.auto.subspace import most_rank
from gpunoise.noise.bounds import find_truncation
from gpunoise.noise.elements import ElementNoise, uneven_bands
from gpunoise.noise.factors import Factors, colouring, settle_factors
from gpunoise.noise.faults.dense_impulses import Impulses, find_impulses
from gpunoise.noise.faults.stripes import LEAST_LINES
from gpunoise.noise.levels import unexplained_levels

MAX_ROUNDS = 20
_SETTLED, _IMPATIENCE = 0.006, 1.2
"""A step, in noise deviations, that ends the rounds. Real scenes never settle, so it grows."""
_ROUGHLY_SETTLED = 0.03
"""For the usual band under faint noise, where a better law would hardly change the result."""
_STRIPES_SETTLED = 0.02
_PROBES = 12
_ROUNDS_SEEKING_DARK = 4


class GridFit(NamedTuple):
    """The noise of a grid of pixels, and the spectra that it was judged against."""

    mean: HostArray
    loadings: HostArray
    noise: ElementNoise
    lags: HostArray
    stripes: HostArray
    """(bands, 2): the root mean square offset of the rows, and of the columns."""


class NoiseLearner:
    """Learns from a `grid` of pixels, given the first `look` at blocks of the same scene."""

    def __init__(self, look: FirstLook, grid: StandardCube) -> None:
        self.look, self.cube, self.xp = look, grid, grid.xp
        self.sample = GridSample(self.cube, look.noise.spread)
        self.noise = replace(look.noise, information=np.maximum(self.sample.observed, 0.02))
        self._lags, self._lower = look.lags, np.ones(self.cube.bands)
        self._floors = self.noise.law.terms[0]
        self._seek_impulses_in = 0 if self.sample.complete else 1
        """The round, once gaps no longer pass for them."""
        self._has_impulses = np.zeros(self.cube.bands, bool)

    def learn(self) -> GridFit:
        cube, sample, given, before = self.cube, self.sample, self.look.given, None
        jumped, moved, step = False, 0.0, np.inf
        if self.noise.has_few_counts or self._lags.any():
            return self._under_known_law()
        for done in range(MAX_ROUNDS):
            cube.progress("Measuring the noise", done, MAX_ROUNDS)
            destripe = done < 2 or jumped or moved > _STRIPES_SETTLED
            factors, moments, moved = self._update_subspace(destripe)
            model, jumped = self._update_noise(done, factors, moments)
            deviation = np.sqrt(self.noise.variance)
            state = np.stack([moments.mean, np.sqrt(np.maximum(moments.variance, 0)), deviation])
            if before is None:
                agreed = np.abs(np.log(deviation / factors.levels)).max() < 0.15
                settled = sample.complete and self.noise.is_plain and agreed and moved < 0.05
            else:
                steps = np.abs(state - before).max(axis=0) / deviation
                last, step = (
                    step,
                    max(np.quantile(steps, 0.9), steps.max() / 5, moved - _STRIPES_SETTLED),
                )
                settled = step < _SETTLED * _IMPATIENCE**done
                # Steps that no longer halve have reached what the scene keeps them at.
                is_faint = model.rank > MOST_EXACT_RANK or (self.noise.is_faint and step > last / 2)
                if is_faint and self.noise.information.mean() > 0.9:
                    settled |= max(np.median(steps), moved) < _ROUGHLY_SETTLED * _IMPATIENCE**done
            if settled and not jumped and (before is None or done >= self._seek_impulses_in):
                break
            before = state
            del factors, moments  # each holds a matrix of bands × bands

        if given is not None and given.band_correlation.any():
            self._lags = given.band_correlation[cube.measured.active].T
        return GridFit(model.mean, model.loadings, self.noise, self._lags, cube.stripe_sizes)

    def _under_known_law(self) -> GridFit:
        """For counts and smoothed noise, which leave only the spectra to be found."""
        mean, variance, _, covariance = self.sample.moments()
        noise = replace(self.noise, signal_mean=mean, signal_variance=variance)
        levels, most = np.sqrt(noise.variance), most_rank(self.sample.observed)
        loadings = Factors.of(covariance, self.sample.pixels, levels, self._lags, most).loadings
        return GridFit(mean, loadings, noise, self._lags, self.cube.stripe_sizes)

    def _update_subspace(self, destripe: bool) -> tuple[Factors, GridMoments, float]:
        """The factors, the moments that they are of, and how far the stripes have moved."""
        sample, shape, start, moved = self.sample, self.sample.shape, None, 0.0
        axes = [n for n in (0, 1) if shape[n] >= LEAST_LINES and shape[1 - n] >= LEAST_LENGTH]
        if axes and destripe:
            # Strong stripes would pass for spectra, so they are sought without the lines' means.
            start = self._factorise(sample.covariance_within_lines(axes), None)
            grid = sample.values.reshape(shape), sample.present, sample.centre
            moved = remove_stripes(self.cube, *grid, start.loadings, start.levels)
        moments = sample.moments()
        factors = self._factorise(moments.covariance, start if moved < 0.2 else None)
        self._lags = factors.lags
        return factors, moments, moved

    def _factorise(self, covariance: HostArray, start: Factors | None) -> Factors:
        look, pixels, rank = self.look, self.sample.pixels, most_rank(self.sample.observed)
        limits = look.least_variance, look.most_variance / self.noise.information
        if start is not None:
            return settle_factors(covariance, pixels, start.levels, start.lags, rank, limits)
        alone = _first_levels(covariance, pixels, self._lags)
        factors = settle_factors(covariance, pixels, alone * self._lower, self._lags, rank, limits)
        # The next round starts as far below the regression as this one ended.
        if self._lags.any() == factors.lags.any():
            self._lower = np.clip(factors.levels / alone, 0.5, 1)
        return factors

    def _update_noise(
        self, done: int, factors: Factors, moments: GridMoments
    ) -> tuple[PixelModel, bool]:
        """Weigh the sample once. Returns its model, and whether impulses have just been found."""
        look, sample, noise, loadings = self.look, self.sample, self.noise, factors.loadings
        if done == 0:
            loadings = loadings / np.maximum(sample.observed, 0.1)[:, None]
            noise = replace(noise, law=noise.law.scaled(factors.levels**2))
        signal_variance = (moments.variance - noise.variance / noise.information).clip(0)
        noise = replace(noise, signal_mean=moments.mean, signal_variance=signal_variance)
        # Where noisy pixels count less, the factors show less of signal and noise alike.
        weighted = noise.weighted_share(moments.weighted_mean, moments.covariance)
        root = factors.root
        model = PixelModel(
            self.cube, moments.weighted_mean, loadings / np.median(weighted) ** 0.5, noise, root
        )
        if done < _ROUNDS_SEEKING_DARK:
            dark, self._dim = sample.signal_quantiles(model, (0.002, 0.1))
            if not noise.depends_on_signal:
                noise = replace(noise, law=replace(noise.law, dark=dark))
                model = PixelModel(self.cube, model.mean, model.loadings, noise, root)
        # Weights from a very different law would misstate how sure each prediction is.
        floors, self._floors = self._floors, noise.law.terms[0]
        if np.median(floors / self._floors) > 3:
            sample.weigh(model, afresh=True)
        sums = sample.weigh(model)
        if done == 0 and sample.complete and not noise.depends_on_signal:
            noise = self._with_truncation(noise, model)
        found = self._dense_impulses(model, noise, sums) if done == self._seek_impulses_in else None
        if found is not None:
            # Once these are out of the way, the predictions may show more.
            again = not self._has_impulses.any() and model.rank <= MOST_EXACT_RANK
            self._seek_impulses_in += 3 * again
            self._has_impulses[found.bands] = True
            model, sums = self._with_impulses(model, noise, found)
            noise = model.noise

        noise = noise.with_outliers(sums, sample.pixels)
        # The more a band's fit rests on the band itself, the less its residuals can tell.
        floor = (
            factors.levels**2 / weighted * noise.information * np.clip(2 * model.leverage, 0.2, 1)
        )
        scale = sample.pixels / max(sample.pixels - 1 - model.rank, 1) / model.exposure
        least = np.maximum(look.least_variance, floor)
        noise = noise.with_fitted_law(sums, self._dim, scale, least, look.most_variance)
        self.noise = self._with_given(noise)
        if self.noise.depends_on_signal:
            sample.emphasise(model)
        return model, found is not None

    def _dense_impulses(
        self, model: PixelModel, noise: ElementNoise, sums: HostArray
    ) -> Impulses | None:
        cube, sample, suspect = self.cube, self.sample, uneven_bands(sums)
        if self._has_impulses.any():
            suspect |= noise.variance > 2 * np.median(noise.variance[self._has_impulses])
        suspect &= ~self._has_impulses & np.isinf(noise.bounds.limits).all(axis=0)
        suspect &= np.isinf(self.look.most_variance)  # a band with a picture of its own
        # Impulses that leave a band fairly clean stand out, and EM finds them.
        suspects = np.flatnonzero(suspect & (noise.spread**2 < 25 * noise.variance))
        if not len(suspects) or sample.pixels < 500 or model.rank > cube.bands // 3:
            return None
        coefficients = model.project(sample.values)

        def search(bands: HostArray) -> Impulses:
            chosen, leverage = self.xp.asarray(bands), model.leverage[bands]
            own = sample.values.take(chosen, axis=1) - cube.send(model.mean[bands])
            fit = coefficients @ cube.send((model.basis * model.shrinkage)[bands].T)
            from_others = (fit - cube.send(leverage) * own) / cube.send(1.001 - leverage)
            found = find_impulses(sample.data.take(chosen, axis=1), from_others)
            return found._replace(bands=bands[found.bands])

        # Photon noise and speckle make every band suspect, so a few are tried first.
        probes = suspects[:: max(1, len(suspects) // _PROBES)]
        found = search(probes)
        if len(found.bands) and len(probes) < len(suspects):
            found = search(suspects)
        return found if len(found.bands) else None

    def _with_impulses(
        self, model: PixelModel, noise: ElementNoise, found: Impulses
    ) -> tuple[PixelModel, HostArray]:
        """`model` set right for the bands whose contrast the impulses had lowered, and its sums."""
        cube, sample, mean, loadings = self.cube, self.sample, model.mean.copy(), model.loadings
        loadings[found.bands] *= found.gain[:, None]
        mean[found.bands] = found.offset
        noise = noise.with_impulses(found.bands, found.share, found.box, found.variance)
        # The first weighing tells how much information is left, which the second needs.
        sums = sample.weigh(PixelModel(cube, mean, loadings, noise, model.root), afresh=True)
        noise = noise.with_outliers(sums, sample.pixels)
        model = PixelModel(cube, mean, loadings, noise, model.root)
        return model, sample.weigh(model)

    def _with_given(self, noise: ElementNoise) -> ElementNoise:
        """The caller's law, in the bands where weights could be trusted to it."""
        if self.look.given is None:
            return noise
        given = replace(noise, law=self.look.given_law(noise.law))
        credible = np.abs(np.log(given.variance / noise.variance)) < np.log(2)
        return replace(noise, law=given.law.where(credible, noise.law))

    def _with_truncation(self, noise: ElementNoise, model: PixelModel) -> ElementNoise:
        xp, data = self.xp, self.sample.data[:: max(1, len(self.sample.data) // 2500)]
        data = data[xp.flatnonzero(~xp.isnan(data[:, 0]))]
        if not len(data):
            return noise
        box, fit = self.look.noise.box, model.signal(model.project(data))
        cut = find_truncation(noise.bounds, box, data, fit, np.sqrt(noise.variance)).truncated_at
        # Counts end sharply too, but on a value that recurs.
        ends = xp.stack([(data == end).sum(axis=0) for end in (data.min(axis=0), data.max(axis=0))])
        cut = np.where(to_host(ends) > 2, noise.bounds.truncated_at, cut)
        return replace(noise, bounds=replace(noise.bounds, truncated_at=cut))


def _first_levels(covariance: HostArray, pixels: float, lags: HostArray) -> HostArray:
    """Levels from regression err upward, from where factor analysis converges safely."""
    levels = unexplained_levels(covariance, int(pixels))
    if lags.any():
        levels *= np.linalg.norm(np.linalg.inv(colouring(lags)), axis=0)
    return np.maximum(levels, 1e-30)
