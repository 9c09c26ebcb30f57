"""The noise of a cube of many bands, learnt on a grid of its pixels.

Each round replaces the data by values with plain Gaussian noise of the same information. Factor
analysis of those gives the subspace, and the residuals against it give the noise.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.denoisers.auto.destriping import remove_stripes
from gpunoise.denoisers.auto.opening import FittedNoise, Opening
from gpunoise.denoisers.auto.pixels import PixelModel
from gpunoise.denoisers.auto.scene import Scene, Window
from gpunoise.denoisers.auto.subspace import Moments, most_rank
from gpunoise.noise.bounds import find_truncation
from gpunoise.noise.elements import ElementNoise, uneven_bands
from gpunoise.noise.factors import LAGS, Factors, colouring, settle_factors
from gpunoise.noise.impulses import Impulses, find_impulses
from gpunoise.noise.levels import regress
from gpunoise.noise.stripes import LEAST_LINES
from gpunoise.ops.inlier_weights import Weights

SAMPLE_ELEMENTS = 1 << 21
SAMPLE_PIXELS = 1 << 15
MAX_ROUNDS = 20
_SETTLED, _IMPATIENCE = 0.012, 1.2
"""A step, in noise deviations, that ends the rounds. Real scenes never quite settle, so it grows."""
_PAIRS = 400
_PROBES = 12
_LEAST_PIXEL_CORRELATION = 0.06


class Learner:
    def __init__(self, opening: Opening) -> None:
        self.opening, self.scene, self.xp = opening, opening.scene, opening.scene.xp
        scene, xp = self.scene, self.xp
        self.lines = _grid(scene)
        rows, cols = self.lines
        self.window: Window = rows[:, None], cols[None, :]
        self.is_partial = len(rows) * len(cols) < scene.rows * scene.cols
        if not self.is_partial:
            self.window = np.s_[:, :]
        data = scene.read(self.window)
        self.shape, self.data = data.shape, data.reshape(-1, scene.bands)
        absent = xp.isnan(self.data)
        self.present = to_host(~absent.all(axis=1)).reshape(self.shape[:2])
        self.pixels = max(int(self.present.sum()), 1)
        ones, self.values = xp.ones(len(absent), scene.dtype), self.data.copy()
        gaps = to_host(absent.sum(axis=0)) if bool(absent.any()) else np.zeros(scene.bands)
        self.observed = (len(absent) - gaps) / self.pixels
        self.most_rank = most_rank(self.observed)
        self.complete = bool(self.observed.min() == 1)
        xp.copyto(self.values, 0, where=absent)
        self.centre = to_host(ones @ self.values) / np.maximum(len(absent) - gaps, 1)
        xp.copyto(self.values, scene.send(self.centre), where=absent)
        step = 2 * chunk_elements(xp) // scene.bands
        self.chunks = [slice(start, start + step) for start in range(0, len(self.data), step)]
        self.weights: list[Weights | None] = [None] * len(self.chunks)
        self.emphasis: Array | None = None
        self._lower = np.ones(scene.bands)

    def learn(self) -> tuple[PixelModel, FittedNoise, HostArray]:
        """A first subspace, the noise, and the noise levels of gaussianised values."""
        opening, scene = self.opening, self.scene
        noise = replace(opening.noise, information=np.maximum(self.observed, 0.02))
        lags, before = np.zeros((LAGS, scene.bands)), None
        for done in range(MAX_ROUNDS):
            scene.progress("Measuring the noise", done, MAX_ROUNDS)
            limits = least, _ = opening.least_variance, opening.most_variance / noise.information
            factors, moved = None, 0.0
            if done < 2 or any(offsets is not None for offsets in scene.offsets):
                factors, moved = self._destripe(lags, limits)
            mean, variance, covariance = self._moments(self.values)
            if factors is None or moved > 0.2:
                factors = self._factorise(covariance, lags, limits)
            else:
                start = factors.levels, factors.lags
                factors = settle_factors(covariance, self.pixels, *start, self.most_rank, limits)
            loadings, lags = factors.loadings, factors.lags
            if done == 0:
                loadings = loadings / np.maximum(self.observed, 0.1)[:, None]
                noise = replace(noise, curve=noise.curve * factors.levels**2)
            noise = noise.with_signal(
                mean, np.maximum(variance - noise.variance / noise.information, 0)
            )
            root = factors.root if lags.any() else None
            model = PixelModel(scene, mean, loadings, noise, root)
            sums = self._weigh(model)
            freedom = self.pixels / max(self.pixels - 1 - model.rank, 1)
            if done == 0 and self.complete:
                noise = self._with_truncation(noise, model)
            if done == (0 if self.complete else 1) and (
                sorted_out := self._with_impulses(model, noise, sums)
            ):
                model, sums = sorted_out
                noise, moved = model.noise, 1.0
            noise = noise.with_outliers(sums, self.pixels)
            # The more a band's fit rests on the band itself, the less its residuals can tell.
            floor = factors.levels**2 * noise.information * np.clip(2 * model.leverage, 0.2, 1)
            least = np.maximum(least, floor)
            noise = noise.with_curve(sums, freedom / model.exposure, least, opening.most_variance)
            noise = self._with_given(noise)
            if noise.depends_on_signal:
                self._emphasise(model)

            deviation = np.sqrt(noise.variance)
            state = np.stack([mean, np.sqrt(np.maximum(variance, 0)), deviation])
            if before is None:
                agreed = np.abs(np.log(deviation / factors.levels)).max() < 0.15
                settled = self.complete and noise.is_plain and agreed and moved < 0.05
            else:
                steps = np.abs(state - before).max(axis=0) / deviation
                settled = (
                    max(np.quantile(steps, 0.9), steps.max() / 5, moved)
                    < _SETTLED * _IMPATIENCE**done
                )
            if settled:
                break
            before = state

        given = opening.given
        if given is not None and given.band_correlation.any():
            lags = given.band_correlation[scene.found.active].T
        model = PixelModel(scene, mean, loadings, noise, colouring(lags) if lags.any() else None)
        known = given is not None and given.pixel_correlation.any()
        between_pixels = (
            given.pixel_correlation if given and known else self._pixel_correlation(model)
        )
        return model, FittedNoise(noise, lags, between_pixels, factors.rank), factors.levels

    def _moments(self, values: Array) -> tuple[HostArray, HostArray, HostArray]:
        """The bands' means and variances, and their covariance under the pixels' emphasis."""
        moments = Moments(self.scene, self.centre, self.opening.noise.spread)
        emphasis = self.scene.send(self.present.reshape(-1))
        emphasis = emphasis if self.emphasis is None else emphasis * self.emphasis
        parts = map_chunks(
            self.xp, lambda chunk: moments.of(values[chunk], emphasis[chunk]), self.chunks
        )
        mean, covariance = moments.finish(sum(parts))
        if self.emphasis is None:
            return mean, np.diag(covariance), covariance
        shares = self.scene.send(self.present.reshape(-1) / self.pixels)
        mean, square = to_host(self.xp.stack([shares @ values, shares @ values**2]))
        return mean.astype(np.float64), square - mean**2, covariance

    def _factorise(
        self, covariance: HostArray, lags: HostArray, limits: tuple[HostArray, HostArray]
    ) -> Factors:
        alone = _first_levels(covariance, self.pixels, lags)
        factors = settle_factors(
            covariance, self.pixels, alone * self._lower, lags, self.most_rank, limits
        )
        # The next round starts as far below the regression as this one ended.
        if lags.any() == factors.lags.any():
            self._lower = np.clip(factors.levels / alone, 0.5, 1)
        return factors

    def _destripe(
        self, lags: HostArray, limits: tuple[HostArray, HostArray]
    ) -> tuple[Factors | None, float]:
        """Strong stripes pass for spectra, so these are found with all line means taken out."""
        scene, xp, values = self.scene, self.xp, self.values.reshape(self.shape)
        axes = [
            axis
            for axis in (0, 1)
            if self.shape[axis] >= LEAST_LINES and self.shape[1 - axis] >= 12
        ]
        if not axes:
            return None, 0.0
        within, present = values - scene.send(self.centre), scene.send(self.present[:, :, None])
        for axis in axes:
            ones = xp.ones(self.shape[1 - axis], scene.dtype)
            sums = (
                ones @ within
                if axis == 0
                else (ones @ within.reshape(len(ones), -1)).reshape(self.shape[1:])
            )
            means = xp.expand_dims(
                sums / scene.send(np.maximum(self.present.sum(axis=1 - axis), 1)[:, None]), 1 - axis
            )
            within -= means if self.present.all() else means * present
        within += scene.send(self.centre)
        covariance = self._moments(within.reshape(self.values.shape))[2]
        covariance /= np.prod([1 - 1 / self.shape[1 - axis] for axis in axes])
        factors = self._factorise(covariance, lags, limits)
        spectra = self.centre, factors.loadings, factors.levels
        return factors, remove_stripes(scene, values, self.present, *spectra, self.lines)

    def _weigh(self, model: PixelModel) -> HostArray:
        shift = self.scene.shift(self.window)
        if shift is not None:
            shift = self.xp.broadcast_to(shift, self.shape).reshape(self.data.shape)
        self.weights = map_chunks(
            self.xp, partial(self._weigh_chunk, model, shift), range(len(self.chunks))
        )
        self.centre = model.mean
        return to_host(sum(weights.sums for weights in self.weights if weights is not None))

    def _weigh_chunk(self, model: PixelModel, shift: Array | None, index: int) -> Weights | None:
        chunk, old = self.chunks[index], self.weights[index]
        data, shift = self.data[chunk], None if shift is None else shift[chunk]
        if model.is_linear:
            self.values[chunk] = model.gaussianise(data, shift, 2)
            return model.weigh(data, shift, model.linear_fit(self.values[chunk]))
        if old is not None:
            fit = model.fit(old.weight, old.target)
        elif self.complete and model.noise.share.max() < 0.01:
            fit = model.linear_fit(self.values[chunk])
        else:
            fit = model.first_fit(data, shift)
        weights = model.weigh(data, shift, fit)
        self.values[chunk] = model.within_reach(weights.gaussianised)
        return weights._replace(gaussianised=None)

    def _with_impulses(
        self, model: PixelModel, noise: ElementNoise, sums: HostArray
    ) -> tuple[PixelModel, HostArray] | None:
        """If any bands have dense impulses: `model` set right for them, and its new sums."""
        scene, xp = self.scene, self.xp
        suspects = np.flatnonzero(uneven_bands(sums) & np.isinf(noise.bounds.limits).all(axis=0))
        if not len(suspects) or self.pixels < 500 or model.rank > scene.bands // 3:
            return None
        coefficients = model.project(self.values)

        def search(bands: HostArray) -> Impulses:
            chosen, basis = xp.asarray(bands), (model.basis * model.shrinkage)[bands]
            own = self.values.take(chosen, axis=1) - scene.send(model.mean[bands])
            from_others = (
                coefficients @ scene.send(basis.T) - scene.send(model.leverage[bands]) * own
            )
            return find_impulses(self.data.take(chosen, axis=1), from_others)

        # Photon noise and speckle make every band suspect, so a few are tried first.
        if len(suspects) >= 2 * _PROBES and not len(
            search(suspects[:: len(suspects) // _PROBES]).bands
        ):
            return None
        found = search(suspects)
        if not len(found.bands):
            return None
        bands, mean = suspects[found.bands], model.mean.copy()
        loadings = model.basis * np.sqrt(model.strengths)
        loadings[bands] *= (found.gain * (1 - model.leverage[bands]))[:, None]
        mean[bands] = found.offset
        noise = noise.with_impulses(bands, found.share, found.box, found.variance)
        self.weights = [None] * len(self.chunks)
        # The first weighing tells how much information is left, which the second needs.
        sums = self._weigh(PixelModel(scene, mean, loadings, noise, model.root))
        model = PixelModel(
            scene, mean, loadings, noise.with_outliers(sums, self.pixels), model.root
        )
        return model, self._weigh(model)

    def _emphasise(self, model: PixelModel) -> None:
        self.emphasis = self.xp.concatenate(
            map_chunks(self.xp, lambda chunk: model.emphasis(self.values[chunk]), self.chunks)
        )

    def _with_given(self, noise: ElementNoise) -> ElementNoise:
        """The caller's curves, in the bands where weights could be trusted to them."""
        if self.opening.given is None:
            return noise
        given = replace(noise, curve=self.opening.given_curve())
        credible = np.abs(np.log(given.variance / noise.variance)) < np.log(2)
        return replace(noise, curve=np.where(credible, given.curve, noise.curve))

    def _with_truncation(self, noise: ElementNoise, model: PixelModel) -> ElementNoise:
        sample = self.data[:: max(1, len(self.data) // 2500)]
        sample = sample[self.xp.flatnonzero(~self.xp.isnan(sample[:, 0]))]
        if not len(sample):
            return noise
        box, fit = self.opening.noise.box, model.signal(model.project(sample))
        bounds = find_truncation(noise.bounds, box, sample, fit, np.sqrt(noise.variance))
        # Counts end sharply too, but on a value that recurs.
        ends = self.xp.stack(
            [(sample == end).sum(axis=0) for end in (sample.min(axis=0), sample.max(axis=0))]
        )
        truncated = np.where(to_host(ends) > 2, noise.bounds.truncated_at, bounds.truncated_at)
        return replace(noise, bounds=replace(bounds, truncated_at=truncated))

    def _pixel_correlation(self, model: PixelModel) -> HostArray:
        """From the signs of the residuals, which neither outliers nor uneven noise can sway."""
        scene, xp, correlation = self.scene, self.xp, np.zeros((2, 2))
        inside = np.argwhere(self.present)
        count = max(_PAIRS, (1 << 16) // scene.bands)
        inside = inside[:: max(1, len(inside) // count)]
        rows, cols = (to_host(lines)[at] for lines, at in zip(self.lines, inside.T, strict=True))
        kept = (rows + 2 < scene.rows) & (cols + 2 < scene.cols)
        if kept.sum() * (scene.bands - model.rank) < 2000:
            return correlation
        steps = np.array([[0, 1, 2, 0, 0], [0, 0, 0, 1, 2]])[:, :, None]
        window = xp.asarray(rows[kept] + steps[0]), xp.asarray(cols[kept] + steps[1])
        data, shift = scene.read_spectra(window)
        absent = xp.isnan(data)
        values = model.gaussianise(data, shift, 2)
        signs = xp.where(absent, 0, xp.sign(values - model.signal(model.project(values))))
        signs = signs.reshape(5, -1, scene.bands)
        products = signs[1:] * signs[0]
        agree, count = to_host(xp.stack([products.sum(axis=1), xp.abs(products).sum(axis=1)]))
        # The median over bands passes over those with stripes, or with pictures of their own.
        correlation = np.sin(np.pi / 2 * np.median(agree / np.maximum(count, 1), axis=1))
        return (correlation * (correlation > _LEAST_PIXEL_CORRELATION)).reshape(2, 2).astype(float)


def _grid(scene: Scene) -> tuple[Array, Array]:
    """Evenly spaced rows and columns that cross enough pixels with data."""
    occupied = scene.found.occupied
    wanted = max(min(SAMPLE_ELEMENTS // scene.bands, SAMPLE_PIXELS), 24 * scene.bands)
    share = wanted / int(occupied.sum())
    share = 1.0 if share > 0.7 else share
    rows, cols = np.flatnonzero(occupied.any(axis=1)), np.flatnonzero(occupied.any(axis=0))
    # Stripes need enough of both, however narrow the scene.
    down = int(np.clip(np.sqrt(share * len(rows) * len(cols)), share * len(rows), len(rows)))
    across = int(np.clip(share * len(rows) * len(cols) / max(down, 1), 1, len(cols)))
    rows, cols = (
        lines[np.linspace(0, len(lines) - 1, max(count, 1)).round().astype(np.int64)]
        for lines, count in ((rows, down), (cols, across))
    )
    return scene.xp.asarray(rows), scene.xp.asarray(cols)


def _first_levels(covariance: HostArray, pixels: float, lags: HostArray) -> HostArray:
    """Levels from regression err upward, from where factor analysis converges safely."""
    spread = np.sqrt(np.maximum(np.diag(covariance), 1e-30))
    levels = regress(covariance / np.outer(spread, spread), int(pixels))[0] * spread
    if lags.any():
        levels *= np.linalg.norm(np.linalg.inv(colouring(lags)), axis=0)
    return np.maximum(levels, 1e-30)
