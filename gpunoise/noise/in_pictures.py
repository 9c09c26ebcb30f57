"""Faults and uneven noise in bands that only their own neighbouring pixels can judge.

Pictures are finite (rows, cols, bands) arrays.
"""

import numpy as np
from scipy.ndimage import median_filter

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.inputs import as_cube
from gpunoise.noise import stripes
from gpunoise.noise.gated_dct import gated_dct_levels
from gpunoise.noise.planes import measure_planes

_LEAST_ISOLATED = 0.008
"""Photographs have up to about half this share of pixels that differ from all around them."""
_BRIGHTNESS_BINS = 4
_LEAST_RISE = 1.3
"""Of the level from the darkest bin to the brightest. Texture alone gives less."""
_LEAST_STRIPES = 5


def picture_levels(picture: Array, usable: Array | None = None) -> HostArray:
    """Each band's noise level where it is `usable`, or NaN if that is too little."""
    if usable is not None:
        picture = namespace(picture).where(usable, picture, np.nan)
    return measure_planes(as_cube(picture, channel_axis=2), gated_dct_levels)


def excerpt(picture: Array, pixels: int) -> Array:
    """Evenly spaced runs of rows and columns, with about so many `pixels` in all."""
    xp, run = namespace(picture), 64
    for axis in (0, 1):
        length, other = picture.shape[axis], picture.shape[1 - axis]
        runs = -(-max(int(pixels**0.5), pixels // other) // run)
        if runs * run < length:
            starts = np.linspace(0, length - run, runs).astype(np.int64)
            picture = picture.take(
                xp.asarray((starts[:, None] + np.arange(run)).ravel()), axis=axis
            )
    return picture


def _neighbours(picture: Array) -> list[Array]:
    """The picture moved by one pixel in each of the eight directions."""
    rows, cols, _ = picture.shape
    padded = namespace(picture).pad(picture, ((1, 1), (1, 1), (0, 0)), mode="reflect")
    shifts = [shift for shift in np.ndindex(3, 3) if shift != (1, 1)]
    return [padded[down : down + rows, across : across + cols] for down, across in shifts]


def local_medians(picture: Array) -> tuple[Array, Array]:
    """The median of each pixel's eight neighbours, and a robust variance of them."""
    xp, (rows, cols, bands) = namespace(picture), picture.shape
    neighbours = _neighbours(picture)
    medians, variances = xp.empty((2, *picture.shape), picture.dtype)
    step = max(1, chunk_elements(xp) // (4 * cols * bands))

    def fill(top: int) -> None:
        bottom = top + step
        around = [neighbour[top:bottom] for neighbour in neighbours]
        for first, second in _SORTING_NETWORK:
            pair = around[first], around[second]
            around[first], around[second] = xp.minimum(*pair), xp.maximum(*pair)
        medians[top:bottom] = (around[3] + around[4]) / 2
        variances[top:bottom] = (around[5] - around[2]) ** 2

    map_chunks(xp, fill, range(0, rows, step))
    return medians, variances


_SORTING_NETWORK = (
    (0, 1), (2, 3), (4, 5), (6, 7), (0, 2), (1, 3), (4, 6), (5, 7), (1, 2), (5, 6),
    (0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6),
)  # fmt: skip
"""Batcher's, for eight values."""


def find_impulses(picture: Array, extremes: HostArray) -> tuple[HostArray, HostArray]:
    """Each band's shares of plain impulses, between its `extremes` and on them, and its noise."""
    xp, picture = namespace(picture), excerpt(picture, 1 << 16)
    medians, variances = local_medians(picture)
    squares = ((picture - medians) ** 2).reshape(-1, picture.shape[2])
    typical = xp.sort(xp.ascontiguousarray(squares[::3].T), axis=1)[:, len(squares) // 6] / 0.53
    floor = xp.maximum(typical, xp.asarray((np.ptp(extremes, axis=0) / 30) ** 2, picture.dtype))
    isolated = squares > 16 * xp.maximum(variances.reshape(squares.shape), floor)
    for neighbour in _neighbours(picture):  # a pixel of a thin line has its like beside it
        isolated &= ((picture - neighbour) ** 2 > 4 * floor).reshape(squares.shape)
    low, high = xp.asarray(extremes.astype(picture.dtype))
    at_ends = [isolated & side.reshape(squares.shape) for side in (picture <= low, picture >= high)]
    count, *ends = to_host(xp.stack([kind.sum(axis=0) for kind in (isolated, *at_ends)]))
    # Stars and glints are isolated too, but do not lie on both ends of the range.
    at_ends = np.sum(ends, axis=0)
    on_both = (np.min(ends, axis=0) >= 3) & (at_ends > count / 4)
    between, many = np.stack([count - at_ends, at_ends]) > max(_LEAST_ISOLATED * len(squares), 20)
    counts = np.stack([between * (count - at_ends), (on_both | between | many) * at_ends])
    return counts / len(squares), np.sqrt(to_host(typical))


def variance_curves(picture: Array, usable: Array, spread: HostArray) -> HostArray:
    """(3, bands): coefficients of 1, t and t², for t = signal / `spread`. NaN if it is flat."""
    xp, curves = namespace(picture), np.full((3, len(spread)), np.nan)
    picture, usable = excerpt(picture, 1 << 18), excerpt(usable, 1 << 18)
    rows, cols = (side // 8 for side in picture.shape[:2])
    if rows * cols < 16 * _BRIGHTNESS_BINS:
        return curves
    for band in range(len(spread)):
        values = xp.where(usable[:, :, band], picture[:, :, band], np.nan)[: 8 * rows, : 8 * cols]
        blocks = values.reshape(rows, 8, cols, 8).swapaxes(1, 2).reshape(-1, 8, 8)
        means = to_host(blocks.mean(axis=(1, 2)))
        count = int(np.isfinite(means).sum()) // _BRIGHTNESS_BINS // 2 * 2
        if count < 16:
            continue
        bins = np.argsort(means)[: count * _BRIGHTNESS_BINS].reshape(_BRIGHTNESS_BINS, -1, 2)
        details = (blocks - blocks.mean(axis=(1, 2), keepdims=True))[xp.asarray(bins)]
        darkest = np.nanmin(means) / spread[band]
        powers = (means[bins, None] / spread[band] - darkest) ** np.arange(3)
        guess = np.ones(bins.shape)
        # The quietest blocks set a bin's level, so all must first be made equally noisy.
        for step in range(4):
            scales = xp.asarray(guess[..., None, None] ** -0.5, picture.dtype)
            # Each bin's blocks, laid out as a picture.
            mosaics = (details * scales).transpose(1, 3, 2, 4, 0)
            levels = picture_levels(mosaics.reshape(4 * count, 16, _BRIGHTNESS_BINS))
            if np.isnan(levels).any() or not levels.any():
                break
            rising = (
                levels[-1] > _LEAST_RISE * levels[0] and (levels[1:] > 0.95 * levels[:-1]).all()
            )
            if step == 0 and not rising:
                break
            measured = guess.mean(axis=(1, 2)) * levels**2
            trust = 1 / (measured + 0.1 * measured.mean())
            from scipy.optimize import nnls  # slow to load, and seldom needed

            a, b, c = fitted = nnls(powers.mean(axis=(1, 2)) * trust[:, None], measured * trust)[0]
            guess = powers @ fitted + 0.003 * measured.mean()
            curves[:, band] = a - darkest * (b - darkest * c), b - 2 * darkest * c, c
    return curves


def find_stripes(picture: Array, levels: HostArray, axis: int) -> HostArray | None:
    """(lines, bands): the offsets of rows (`axis` 0) or columns (1), if there are any."""
    if not can_have_stripes(picture.shape):
        return None
    everywhere = np.ones(picture.shape[:2], bool)
    nothing = namespace(picture).zeros(len(levels), picture.dtype)
    return stripes_in(stripes.line_means(picture, everywhere, nothing, axis), levels)


def can_have_stripes(shape: tuple[int, ...]) -> bool:
    return min(shape[:2]) >= 2 * stripes.LEAST_LINES


def stripes_in(seen: stripes.LineMeans, levels: HostArray) -> HostArray | None:
    """(lines, bands): the offsets that line means show, if any.

    One straight line may be a road, and many of one sign a fence. Only many of both signs count.
    """
    counts, lines = seen.counts, seen.counts.shape[1]
    profiles = to_host(seen.means) / levels
    profiles -= median_filter(profiles, (1, 9, 1), mode="mirror")
    evidence = stripes.weigh_lines(stripes.LineMeans(profiles, counts))
    scores = evidence.offsets / np.sqrt(evidence.errors)
    runs = [((side[1:] > 6) & (side[:-1] <= 6)).sum(axis=0) for side in (scores, -scores)]
    striped = (np.sum(runs, axis=0) >= max(_LEAST_STRIPES, 0.02 * lines)) & (
        np.min(runs, axis=0) >= np.maximum(np.max(runs, axis=0) / 4, 2)
    )
    return stripes.shrink_offsets(evidence) * striped * levels if striped.any() else None
