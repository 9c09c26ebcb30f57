"""The noise of bands that only their own neighbouring pixels can judge.

Pictures are (rows, cols, bands) arrays with NaN wherever they cannot be used.
"""

from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.inputs import Cube
from gpunoise.noise import grain
from gpunoise.noise.brightness import BlockTable
from gpunoise.noise.counts import arrive_independently, counts_law, lattice_step
from gpunoise.noise.factors import LAGS, lags_of
from gpunoise.noise.finest_detail import within_finest_detail
from gpunoise.noise.gated_dct import gated_dct_levels
from gpunoise.noise.levels import are_colours, regress
from gpunoise.noise.planes import MIN_SIDE, measure_planes
from gpunoise.noise.variance import VarianceLaw
from gpunoise.ops.band_statistics import BandStatistics, partial_statistics

_LAW_PIXELS, _RUN = 1 << 18, 64
_SAME_NOISE = 0.003
"""Bands are copies if their second principal picture has less of the noise's variance."""
_SHARE_ROUNDS, _TRACE = 4, 1e-4
_WHITE_SLACK, _WHITE_ENOUGH, _MOST_OVER_LEVEL = 1.3, 0.06, 6.0
_DETAIL_PIXELS = 1 << 14
_MOST_KURTOSIS = 4.5
_LEAST_GRAIN, _LEAST_GREY_GRAIN = 2.5, 8.0
"""How many times the finest detail's variance the middle frequencies of grain have. Without colours
to vouch for it, texture under white noise would pass at the lower ratio."""
_LEAST_STRUCTURE = 0.1
_PLATEAU = 0.8
_LEVEL_END = 1.7, 1.3
"""The two rings of frequency before the last, over that one."""
_MOST_FALL = 11.0
"""Of a floor, from wavelengths of eight pixels to four. Blurred texture falls faster."""
_LEAST_CHROMA, _MOST_CHROMA = 0.12, 4.0
"""Of the variance of a colour's grain at any frequency, over the most that luminance's has."""
_COMPRESSED_CHROMA = 0.7
"""The most that is left of it, where compression has spared white noise in luminance alone."""
_TRACE_OF_CHROMA, _LOUD_GRAIN = 0.017, 0.02
"""Luminance grain of this share of the range has at least so much beside it in each colour."""
_FAINTEST_COLOUR, _FAINTEST_GREY = 0.004, 0.015
"""Fainter grain, as a share of the picture's range, is what clean photographs have."""


@dataclass(frozen=True)
class PictureNoise:
    """The noise of some bands, in the units of their pictures."""

    law: VarianceLaw
    """NaN in a band that has too little data."""
    variance: HostArray
    """The law's mean over the picture."""
    grain: HostArray
    """Shares of `grain.WIDTHS`: one row for all bands, or one for each opponent colour."""
    lags: HostArray
    """The correlations between bands, as `colouring` takes them."""
    is_counts: bool = False


def picture_levels(picture: Array) -> HostArray:
    """The level of the white noise that each band has everywhere, or NaN for too little data."""
    return measure_planes(Cube(picture, (), None), gated_dct_levels)


def excerpt_lines(length: int, other: int, pixels: int) -> HostArray:
    """Evenly spaced runs along an axis of this `length`, for an excerpt of about `pixels`."""
    runs = -(-max(int(pixels**0.5), pixels // other) // _RUN)
    if runs * _RUN >= length:
        return np.arange(length)
    return (np.linspace(0, length - _RUN, runs).astype(np.int64)[:, None] + np.arange(_RUN)).ravel()


def excerpt(picture: Array, pixels: int) -> Array:
    """Evenly spaced runs of rows and columns, with about so many `pixels` in all."""
    for axis in (0, 1):
        lines = excerpt_lines(picture.shape[axis], picture.shape[1 - axis], pixels)
        if len(lines) < picture.shape[axis]:
            picture = picture.take(namespace(picture).asarray(lines), axis=axis)
    return picture


def picture_noise(picture: Array, levels: HostArray, values: Array | None = None) -> PictureNoise:
    """The whole noise of a `picture` whose bands have these `picture_levels`.

    `values` is the picture with more of its values, which are good enough to predict others.
    """
    white = PictureNoise(
        VarianceLaw.constant(levels**2), levels**2, grain.WHITE, np.zeros((LAGS, len(levels)))
    )
    pixels = min(_LAW_PIXELS, 4 * _LAW_PIXELS // picture.shape[2])
    picture = excerpt(picture, pixels)
    known = picture if values is None else excerpt(values, pixels)
    if min(picture.shape[:2]) < MIN_SIDE:
        return white
    blocks = BlockTable.of(picture)
    steps, law = photon_counts(picture)
    if law is not None:
        return replace(white, law=law, variance=blocks.mean_of(law), is_counts=True)
    if (law := blocks.rising_law()) is not None:
        law = law.where(np.isfinite(law.terms[0]), white.law)
        white = replace(white, law=law, variance=blocks.mean_of(law))
    # Compression leaves blocks that look white, but for the finest detail that gave the level.
    agree = blocks.white & (blocks.variances < _MOST_OVER_LEVEL * white.law.at(blocks.means))
    looks_white = agree.sum(axis=0) > _WHITE_ENOUGH * np.isfinite(blocks.means).sum(axis=0)
    if law is None:
        levels = within_finest_detail(levels, excerpt(picture, _DETAIL_PIXELS))
        white = replace(white, law=VarianceLaw.constant(levels**2), variance=levels**2)
    # A colour file may have white noise in its luminance, and coarse noise in its colours.
    is_quantised, grainy = bool((steps > 0).all()), None
    if not looks_white.all() or (is_quantised and len(levels) == 3):
        grainy = _with_grain(picture, is_quantised)
    return grainy or _without_texture(white, picture, known, ~looks_white)


def photon_counts(picture: Array) -> tuple[HostArray, VarianceLaw | None]:
    """Each band's step between values, or 0, and Poisson's law if the picture has few counts."""
    xp, values = namespace(picture), picture.reshape(-1, picture.shape[2])
    steps = lattice_step(values[:: max(1, len(values) // 8192) | 1])
    if (steps > 0).mean() < 0.5 or min(picture.shape[:2]) < MIN_SIDE:
        return steps, None
    # Diagonal detail holds least of the scene.
    down = picture[1:] - picture[:-1]
    own, detail = _statistics(picture), _statistics((down[:, 1:] - down[:, :-1]) ** 2 / 4)
    means, variances = (each.sums / np.maximum(each.counts, 1) for each in (own, detail))
    lows = np.where(own.counts > 0, own.lows, 0)
    if (law := counts_law(steps, lows, means, variances)) is None:
        return steps, None
    counts = (picture - xp.asarray(lows)) / xp.asarray(law.terms[1])
    return steps, law if arrive_independently(counts) else None


def _statistics(picture: Array) -> BandStatistics:
    return BandStatistics.of([partial_statistics(namespace(picture).ascontiguousarray(picture))])


def moments(picture: Array, known: Array) -> tuple[HostArray, HostArray]:
    """The bands' means and covariance, over some of the pixels that are `known` in any band."""
    xp, bands = namespace(picture), picture.shape[2]
    values, known = (excerpt(part, _LAW_PIXELS).reshape(-1, bands) for part in (picture, known))
    weights = (known.astype(np.float32) @ xp.ones(bands, np.float32) > 0) + 1e-9
    mean = weights @ values / weights.sum()
    centred = (values - mean) * xp.sqrt(weights / weights.sum())[:, None]
    return to_host(mean), to_host(centred.T @ centred)


def stabilised(picture: Array, law: VarianceLaw) -> Array:
    """`picture` in units in which its noise has a variance of about 1 everywhere."""
    on_device = law.on(picture)
    return (
        on_device.stabilise(picture)
        if law.depends_on_signal
        else picture / namespace(picture).sqrt(on_device.a)
    )


def _without_texture(
    noise: PictureNoise, picture: Array, values: Array, coloured: HostArray
) -> PictureNoise:
    """Texture inflates a band's level, but far less that of what other bands cannot predict.

    Few blocks of the `coloured` bands look like white noise.
    """
    xp, bands = namespace(picture), picture.shape[2]
    coloured = coloured & (not noise.law.depends_on_signal)
    if bands == 1 and not coloured[0]:
        return noise
    # A band without noise is given a trace of it.
    trace = VarianceLaw.constant((_TRACE * _spans(values)) ** 2 + 1e-30)
    stable = stabilised(values, noise.law.where(noise.law.terms[0] > 0, trace))
    whole = xp.isfinite(stable @ xp.ones(bands, stable.dtype))[:, :, None]
    filters, floors = np.eye(bands), np.ones(bands)
    if bands > 1 and (pixels := int(whole.sum())) >= 4 * bands:
        mean, covariance = moments(xp.where(whole, stable, 0), xp.broadcast_to(whole, stable.shape))
        energies, axes = np.linalg.eigh(covariance)
        if energies[-2] < _SAME_NOISE and (np.abs(axes[:, -1]) * bands**0.5 > 0.7).all():
            noise = replace(noise, lags=lags_of(np.sign(np.outer(axes[:, -1], axes[:, -1]))))
        else:
            spread = np.sqrt(np.maximum(np.diag(covariance), 1e-30))
            filters = regress(covariance / np.outer(spread, spread), pixels)[1]
            filters *= spread / spread[:, None]
            centre, to_residuals = (
                xp.asarray(part.astype(stable.dtype)) for part in (mean, filters)
            )
            stable = (stable - centre) @ to_residuals
            usable = stable + 0 * picture
            floors = within_finest_detail(picture_levels(usable), excerpt(usable, _DETAIL_PIXELS))
            floors = np.nan_to_num(floors**2, nan=np.inf)
    for band in np.flatnonzero(coloured).tolist():
        # A spectrum that still falls at the finest detail leaves room for only so much.
        floor = grain.find_floor(stable[:, :, band] + 0 * picture[:, :, band])
        floors[band] = min(floors[band], _WHITE_SLACK * grain.most_white(floor))
    # A residual holds its band's noise, and some of each band's that predicted it.
    share = np.ones(bands)
    for _ in range(_SHARE_ROUNDS):
        share = np.minimum(share * floors.clip(1e-12, 1e12) / (share @ filters**2), 1)
    return replace(noise, law=noise.law.scaled(share), variance=noise.variance * share)


def _spans(picture: Array) -> HostArray:
    lows, highs = _statistics(picture).extremes
    return np.maximum(highs - lows, 0)


def _with_grain(picture: Array, is_quantised: bool) -> PictureNoise | None:
    """The noise, if neighbouring pixels clearly share it."""
    xp, bands = namespace(picture), picture.shape[2]
    is_colour = are_colours(_spans(picture))
    planes = picture @ xp.asarray(grain.OPPONENT.T.astype(picture.dtype)) if is_colour else picture
    first = grain.find_floor(planes[:, :, 0])
    faintest = _FAINTEST_COLOUR if is_colour else _FAINTEST_GREY
    if not _is_like_noise(first) or _is_texture_under_noise(first):
        return None
    if (loudness := np.sqrt(grain.fit_blurs(first.spectrum).sum()) / first.span) < faintest:
        return None
    if not (_is_like_grain(first) or (is_colour and is_quantised)):
        return None
    floors = [first, *(grain.find_floor(planes[:, :, band]) for band in range(1, bands))]
    if not (_is_like_grain(first) or all(map(_is_coarse, floors[1:]))):
        return None
    if is_colour:
        # The colour of a texture hardly varies beside its brightness, whereas a sensor's does.
        chroma = [
            each.spectrum[1:4].sum() / first.spectrum[1:4].sum() for each in floors[1:] if each
        ]
        if min(chroma, default=np.inf) < _TRACE_OF_CHROMA * min(loudness / _LOUD_GRAIN, 1):
            return None
        if not _is_like_grain(first) and max(chroma) > _COMPRESSED_CHROMA:
            return None
        is_mottled = is_quantised and sum(chroma) / 2 > _LEAST_CHROMA
        if not (is_mottled or _is_no_texture(first, is_quantised)):
            return None
    elif not all(
        _is_like_grain(each, _LEAST_GREY_GRAIN) and _is_no_texture(each, is_quantised)
        for each in floors
    ):
        return None
    shares = np.zeros((bands, len(grain.WIDTHS)))
    for band, floor in enumerate(floors):
        if floor is not None and is_colour and band > 0:
            most = _MOST_CHROMA * grain.ring_spectrum(shares[0])[0] / first.rise
            shares[band] = grain.fit_blurs(floor.spectrum, len(grain.WIDTHS), most) * first.rise
        elif floor is not None:
            shares[band] = grain.fit_blurs(floor.spectrum) * floor.rise
    variance = shares.sum(axis=1)
    if is_colour:
        variance, shares = variance @ grain.OPPONENT**2, shares / variance.mean()
    else:
        shares = (shares / variance[:, None]).mean(axis=0, keepdims=True)
    return PictureNoise(VarianceLaw.constant(variance), variance, shares, np.zeros((LAGS, bands)))


def _is_like_noise(floor: grain.Floor | None) -> TypeGuard[grain.Floor]:
    """Whether a `floor` is Gaussian, and alike in all directions."""
    if floor is None:
        return False
    return floor.kurtosis <= _MOST_KURTOSIS and floor.anisotropy <= grain.MOST_ANISOTROPY


def _is_coarse(floor: grain.Floor | None, least: float = _LEAST_GRAIN) -> bool:
    """Whether a `floor` is far from white."""
    if floor is None:
        return False
    fitted = grain.ring_spectrum(grain.fit_blurs(floor.spectrum))
    return bool(fitted[3] > least * fitted[-1])


def _is_like_grain(
    floor: grain.Floor | None, least: float = _LEAST_GRAIN
) -> TypeGuard[grain.Floor]:
    """Whether a `floor` is like noise, and neither white nor very smooth."""
    if not _is_like_noise(floor):
        return False
    return _is_coarse(floor, least) and bool(floor.spectrum[2] <= _MOST_FALL * floor.spectrum[5])


def _is_texture_under_noise(floor: grain.Floor) -> bool:
    """Whatever smears noise leaves none of it white, so a floor that ends level has its own noise.

    What rises above that is all the scene that there is, if nothing else stands out.
    """
    ends_level = (floor.spectrum[-3:-1] / floor.spectrum[-1] < _LEVEL_END).all()
    return bool(ends_level and floor.structured <= _LEAST_STRUCTURE and _is_coarse(floor))


def _is_no_texture(floor: grain.Floor, is_quantised: bool) -> bool:
    """With no scene standing out from it, a Gaussian texture is just like grain.

    Only a sensor's own counts are then taken for noise, if they level off where texture rises.
    """
    fitted = grain.ring_spectrum(grain.fit_blurs(floor.spectrum))
    levels_off = _PLATEAU * floor.spectrum[1] < fitted[1] < 200 * fitted[-1]
    return bool(floor.structured > _LEAST_STRUCTURE or (is_quantised and levels_off))
