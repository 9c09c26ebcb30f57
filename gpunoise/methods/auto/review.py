"""Checking a spectral model of the noise against the pictures that its residuals make.

Other bands cannot tell noise from a part of the scene that they do not share. Neighbouring pixels
can: noise and impulses are much the same everywhere, and the scene is not.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import concurrently, map_chunks
from gpunoise.engine.inpainting import neighbour_sums
from gpunoise.methods.auto.learning import GridFit
from gpunoise.methods.auto.pixels import PixelModel
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.noise import grain
from gpunoise.noise.elements import ElementNoise
from gpunoise.noise.factors import colouring
from gpunoise.noise.faults.lone_values import DENSE, fall_independently
from gpunoise.noise.finest_detail import within_finest_detail
from gpunoise.noise.gated_dct import gated_dct_levels
from gpunoise.noise.levels import BandUnits
from gpunoise.noise.planes import MIN_SIDE
from gpunoise.noise.samples import band_means
from gpunoise.noise.scoring import Scorer
from gpunoise.ops.block_energies import SIDE

_REVIEWED_ELEMENTS = 1 << 20
_FAR_OUT = 4.5
_LEAST_PIXEL_CORRELATION = 0.04
_SCENE_LIKE = 0.1
"""A correlation between pixels that chance and slight resampling do not reach."""
_MANY_BANDS = 48
"""With fewer, little is lost by taking the bands for pictures, so less evidence will do."""
_LEAST_FREEDOM = 12
_MOSTLY_SEEN = 0.85
_CLEARLY_LESS = 0.8
"""A floor this far below a band's level shows that the rest is scene."""
_UNRELATED = 0.3
"""A correlation between the pictures of neighbouring bands."""
_UNUSUAL = 0.25
"""The share of pixels whose spectra count as that."""


class Review(NamedTuple):
    pixel_correlation: HostArray
    noise_share: HostArray
    """How much of what the model leaves unexplained in each band is noise."""
    fault_share: HostArray
    """The share of each band's values that have been shown to be impulses."""
    repairable: HostArray
    """False for a band whose odd values keep to the scene's unusual pixels."""
    pixel_freedom: float
    """How many independent values the energy of a pixel's residuals varies like."""
    holds_scene: bool
    """Whether the residuals of many bands do, so that a few spectra cannot describe the cube."""


class _Residuals(NamedTuple):
    """(rows, cols, bands) arrays, but for the last. `scores` are NaN where there is no value."""

    unbounded: Array
    signal: Array
    deviation: Array
    scores: Array
    own: Array
    """The values themselves, in the units of `scores`."""
    distances: Array
    """Of each pixel from the mean spectrum."""

    @classmethod
    def of(cls, data: Array, model: PixelModel) -> "_Residuals":
        cube, xp, noise, none = model.cube, model.xp, model.noise, np.zeros(data.shape[2])
        score = Scorer(
            noise.law, noise.bounds, none, noise.bounds.limits, none + np.inf, cube.lay_out
        )
        left = np.sqrt(np.maximum(1 - model.leverage, 0.05) * model.exposure)
        sent = cube.send_all(left=left, rarity=1 / (model.strengths + 1))
        spectra, step = data.reshape(-1, cube.bands), max(chunk_elements(xp) // cube.bands, 1)
        arrays = xp.empty((5, *spectra.shape), data.dtype)

        def judge(first: int) -> Array:
            some = spectra[first : first + step]
            model.gaussianise(some, None, 2, values := xp.empty_like(some))
            unbounded, signal, deviation, scores, own = arrays[:, first : first + step]
            unbounded[...] = fit = model.linear_fit(values).signal
            scored, gaps = score(some.copy(), fit), 0 * some
            signal[...], deviation[...] = scored.signal, scored.deviations + gaps
            scores[...], own[...] = scored.scores / sent.left + gaps, some / (deviation * sent.left)
            return model.project(values) ** 2 @ sent.rarity

        distances = xp.concatenate(map_chunks(xp, judge, range(0, len(spectra), step)))
        return cls._make([*arrays.reshape(5, *data.shape), distances])


def review(blocks: StandardCube, fit: GridFit) -> Review:
    """Judge `fit` on an excerpt whose pixels have their true neighbours."""
    xp, noise, bands = blocks.xp, fit.noise, blocks.bands
    data = blocks.read(window := _central_window(blocks))
    if noise.has_few_counts:
        none = np.zeros(bands)
        return Review(np.zeros((2, 2)), none + 1, none, none > 0, bands, _are_unrelated(data))
    root = colouring(fit.lags) if fit.lags.any() else None
    model = PixelModel(blocks, fit.mean, fit.loadings, noise, root)
    residuals, claimed = _Residuals.of(data, model), noise.share + noise.share_at_clip
    odd = xp.abs(residuals.scores) > blocks.send(np.where(claimed < DENSE, _FAR_OUT, 3))
    repairable, faults, unrelated = concurrently(
        xp,
        partial(_strike_usual_pixels, odd, residuals.distances),
        partial(_fault_share, odd, claimed),
        partial(_are_unrelated, data),
    )
    faults, (unbounded, signal, deviation, scores, own, _) = faults * repairable, residuals
    if (dense := faults >= DENSE).any():
        # Impulses pull a band towards their own mean, which leaves a part of its signal behind.
        agreement = _agreement_of_neighbours(_without_part(data, signal))
        faults = np.where(dense & (agreement > np.median(agreement) + 2 * _SCENE_LIKE), 0, faults)

    # Near a bound the noise is cut short, and in the dark the law is least sure.
    clear = scores
    if noise.bounds.any:
        low, high = blocks.send(noise.bounds.limits)
        inside = xp.minimum(unbounded - low, high - unbounded) / deviation
        scores, clear = (xp.where(inside < least, np.nan, scores) for least in (-0.5, 2))
    freedom = _freedom_of_pixels(clear, faults < DENSE)
    if noise.depends_on_signal:
        dark = deviation < blocks.send(
            np.sqrt(noise.variance / 2) * noise.law.terms[1:].any(axis=0)
        )
        scores, clear = (xp.where(dark, np.nan, part) for part in (scores, clear))
    lines = zip(blocks.measured.tile.lines, window, strict=True)
    adjacent = [np.diff(places[at]) == 1 for places, at in lines]
    correlation = _pixel_correlation(clear, adjacent, bands - model.rank)
    if min(data.shape[:2]) < MIN_SIDE:
        return Review(correlation, np.ones(bands), faults, repairable, freedom, False)

    # Interpolation spreads noise over a pixel or two, whereas scene fades slowly with distance.
    near, far = correlation.min(axis=0)
    smooth = far > max(_SCENE_LIKE * min(bands / _MANY_BANDS, 1), min(0.55 * near**2, 0.25))
    correlation = correlation * (not smooth)
    # Where bounds hide much of a pixel's spectrum, its fit errs alike all over the area.
    smooth &= noise.information.mean() > _MOSTLY_SEEN or not noise.bounds.any
    share = _noise_share(scores, own, correlation, faults < DENSE)
    holds_scene = bool(smooth or np.mean(share < 1) > 0.25 or unrelated)
    share = np.minimum(share, _share_of_speckle(noise, blocks.units))
    return Review(correlation, share, faults, repairable, freedom, holds_scene)


def _are_unrelated(data: Array) -> bool:
    """Whether the pictures that stand out from the noise have little in common with the next.

    Pixels are compared with those at their corners, which share neither noise nor stripes.
    """
    xp, bands = namespace(data), data.shape[2]
    if min(data.shape[:2]) < MIN_SIDE:
        return False
    tame = xp.where(absent := xp.isnan(data), 0, data)
    tame -= ~absent * (tame.sum(axis=(0, 1)) / xp.maximum((~absent).sum(axis=(0, 1)), 1))
    here = tame[1:-1, 1:-1].reshape(-1, bands)
    around = (tame[2:, 2:] + tame[2:, :-2] + tame[:-2, 2:] + tame[:-2, :-2]).reshape(-1, bands) / 4
    products = here * here, here * around, here * xp.roll(around, 1, axis=1)
    total, own, shared = band_means(*products)
    seen = own > 4 * total / np.sqrt(len(here))
    if (pairs := (seen & np.roll(seen, 1))).mean() < 0.1:
        return False
    return bool(
        np.median(np.abs(shared[pairs]) / np.sqrt((own * np.roll(own, 1))[pairs])) < _UNRELATED
    )


def _noise_share(scores: Array, own: Array, correlation: HostArray, judged: HostArray) -> HostArray:
    """The level of the flattest blocks of `scores`, squared, in the bands that hold scene too.

    A band's `own` picture, in the same units, may be flatter than what a poor prediction leaves.
    """
    xp, share = namespace(scores), np.ones(scores.shape[2])
    # Where the law is a little off, the floor is low too, but only scene makes neighbours agree.
    agreement = _agreement_of_neighbours(scores) - correlation[:, 0].max()
    if len(suspects := np.flatnonzero((agreement > _SCENE_LIKE) & judged)):
        both = xp.concatenate(
            [part.take(xp.asarray(suspects), 2) for part in (scores, own + 0 * scores)], 2
        )
        planes = xp.ascontiguousarray(both.transpose(2, 0, 1), np.float32)
        floors = within_finest_detail(gated_dct_levels(planes, stride=SIDE // 4), both)
        floors = np.fmin.reduce(floors.reshape(2, -1))
        spectrum = grain.frequency_variances(grain.separable_table(correlation), SIDE)
        floors /= np.sqrt(max(spectrum[0, -2:, -2:].mean(), 0.05))
        share[suspects] = np.where(floors < _CLEARLY_LESS, np.maximum(floors, 1e-3) ** 2, 1)
    return share


def _strike_usual_pixels(odd: Array, distances: Array) -> HostArray:
    """Whether each band's `odd` values do, given each pixel's distance from the mean spectrum.

    Faults know nothing of the scene, whereas a model errs where it has seen least.
    """
    xp, odd = namespace(odd), odd.reshape(len(distances), -1).astype(np.float32)
    unusual = distances > xp.sort(distances)[int((1 - _UNUSUAL) * len(distances))]
    there, count = to_host(xp.stack([unusual.astype(np.float32) @ odd, odd.sum(axis=0)]))
    return np.asarray(there <= (1 + _UNUSUAL) / 2 * count + np.sqrt(count))


def _central_window(blocks: StandardCube) -> tuple[slice, slice]:
    """A part of the excerpt that is quick to review, around the middle of its data."""
    occupied, pixels = blocks.measured.occupied, _REVIEWED_ELEMENTS // blocks.bands
    height = min(blocks.rows, max(int(pixels**0.5), pixels // blocks.cols, 2 * MIN_SIDE))
    sides, window = (height, min(blocks.cols, max(pixels // height, 2 * MIN_SIDE))), []
    for axis, side in enumerate(sides):
        counts = occupied.sum(axis=1 - axis)
        middle = int(np.searchsorted(counts.cumsum(), counts.sum() / 2))
        start = int(np.clip(middle - side // 2, 0, len(counts) - side))
        window.append(slice(start, start + side))
    return window[0], window[1]


def _pixel_correlation(scores: Array, adjacent: list[HostArray], freedom: int) -> HostArray:
    """(2, 2): from the signs of the residuals, which neither outliers nor uneven noise can sway."""
    xp, found = namespace(scores), np.zeros((2, 2))
    signs = xp.sign(xp.where(xp.isnan(scores), 0, scores))
    for axis, lines in enumerate(adjacent):
        along = signs if axis == 0 else signs.swapaxes(0, 1)
        starts = np.flatnonzero(lines[1:] & lines[:-1])
        starts = starts[:: max(1, len(starts) * along[0].size >> 17)]
        if len(starts) * along.shape[1] * freedom < 2000:
            continue
        first, *later = (
            along[xp.asarray(starts + step)].reshape(-1, along.shape[2]) for step in range(3)
        )
        products = xp.stack([first * other for other in later])
        agree, count = to_host(xp.stack([products.sum(axis=1), xp.abs(products).sum(axis=1)]))
        # The median over bands passes over those with stripes, or with pictures of their own.
        found[axis] = np.sin(np.pi / 2 * np.median(agree / np.maximum(count, 1), axis=1))
    return found * (found > _LEAST_PIXEL_CORRELATION)


def _share_of_speckle(noise: ElementNoise, units: BandUnits) -> HostArray:
    """Speckle is the same share of the signal in all bands. What one has beyond that is its own."""
    power = (noise.signal_mean + units.offset / units.scale) ** 2 + noise.signal_variance
    relative = noise.variance / np.maximum(power, 1e-30)
    usual = np.median(relative)
    is_speckle = noise.depends_on_signal and np.mean(np.abs(relative / usual - 1) < 0.2) > 0.7
    return np.where(is_speckle & (relative > 1.5 * usual), usual / relative, 1)


def _without_part(data: Array, signal: Array) -> Array:
    """Each band of `data` less its regression on `signal`, with a mean square of 1."""
    xp, absent = namespace(data), namespace(data).isnan(data)
    count = xp.maximum((~absent).sum(axis=(0, 1)), 1).astype(data.dtype)
    data, signal = (xp.where(absent, 0, part) for part in (data, signal))
    data, signal = ((part - part.sum(axis=(0, 1)) / count) * ~absent for part in (data, signal))
    rest = data - signal * (data * signal).sum(axis=(0, 1)) / (
        (signal * signal).sum(axis=(0, 1)) + 1e-30
    )
    return rest / xp.sqrt((rest * rest).sum(axis=(0, 1)) / count + 1e-30)


def _agreement_of_neighbours(scores: Array) -> HostArray:
    """Each band's correlation between neighbouring pixels, along the axis where it is greater."""
    xp = namespace(scores)
    tame = xp.where(xp.isnan(scores), 0, xp.clip(scores, -_FAR_OUT, _FAR_OUT))
    products = tame * tame, tame[1:] * tame[:-1], tame[:, 1:] * tame[:, :-1]
    own, *shared = band_means(*products)
    return np.max(shared, axis=0) / np.maximum(own, 1e-30)


def _freedom_of_pixels(scores: Array, sparse: HostArray) -> float:
    """Resampling, and light that the law does not follow, make some pixels noisier than others."""
    xp, spectra = namespace(scores), scores.reshape(-1, scores.shape[2])
    spectra, counted = (
        spectra[:: max(1, len(spectra) >> 11) | 1],
        xp.asarray(sparse.astype(scores.dtype)),
    )
    absent = xp.isnan(spectra)
    squares = xp.where(absent, 0, xp.minimum(spectra * spectra, _FAR_OUT**2))
    sums, counts = to_host(xp.stack([squares @ counted, (~absent).astype(scores.dtype) @ counted]))
    roots = np.cbrt(sums / np.maximum(counts, 1))[counts > max(sparse.sum() / 2, 1)]
    if len(roots) < 100 or (middle := np.median(roots)) == 0:
        return float(len(sparse))
    spread = (np.quantile(roots, 0.84) - middle) / middle
    return float(
        np.clip(2 / 9 / max(spread**2, 1e-9), min(_LEAST_FREEDOM, len(sparse)), len(sparse))
    )


def _fault_share(odd: Array, claimed: HostArray) -> HostArray:
    """The `claimed` share of outliers where they fall independently, and else that of lone ones."""
    xp = namespace(odd)
    if min(odd.shape[:2]) < 2:
        return claimed
    in_next_band = odd & xp.roll(odd, 1, axis=2)
    lone = odd & (neighbour_sums(odd.astype(np.uint8)) == 0) & ~in_next_band
    rate, shared, lonely = band_means(odd, in_next_band, lone)
    independent = fall_independently(odd) & (shared <= rate * (1.6 * np.roll(rate, 1) + 0.05))
    return np.where(independent, claimed, np.minimum(lonely, np.minimum(claimed, DENSE / 2)))
