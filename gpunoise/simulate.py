"""Standard noise cases, for comparing denoisers on a clean cube.

A seed fixes the draw on one backend. NumPy and CuPy have different generators.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, device_of, namespace
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.engine.source import Source
from gpunoise.engine.survey import band_statistics
from gpunoise.inputs import Cube

__all__ = ["CASES", "Simulation", "noise_case"]


class Simulation(NamedTuple):
    """A denoiser's input and the reference to score it against."""

    clean: Any
    noisy: Any


@dataclass
class _Draw:
    """One draw of noise for the scaled cube `clean`."""

    clean: Array
    sigma: float
    speckle_variance: float
    photons: float
    seed: int | None

    def __post_init__(self) -> None:
        self.xp = namespace(self.clean)
        seeds = np.random.SeedSequence(self.seed).generate_state(2)
        self.per_band = np.random.default_rng(int(seeds[0]))
        self.per_element = self.xp.random.default_rng(int(seeds[1]))

    def normal(self) -> Array:
        return self.per_element.standard_normal(self.clean.shape, dtype=self.clean.dtype)

    def uniform(self, shape: tuple[int, ...]) -> Array:
        return self.per_element.random(shape, dtype=self.clean.dtype)

    def gaussian(self) -> Array:
        noisy = self.normal()
        noisy *= self.sigma
        noisy += self.clean
        return noisy

    def non_iid(self) -> Array:
        levels = self.per_band.uniform(10, 70, self.clean.shape[2]) / 255
        return self.clean + self.xp.asarray(levels, dtype=self.clean.dtype) * self.normal()

    def mixed(self) -> Array:
        xp, rng, noisy = self.xp, self.per_band, self.non_iid()
        _, cols, bands = noisy.shape

        def third_of_bands() -> list[int]:
            return [int(band) for band in rng.choice(bands, round(bands / 3), replace=False)]

        def some_columns() -> Any:
            return rng.choice(cols, max(1, round(rng.uniform(0.05, 0.15) * cols)), replace=False)

        offsets, dead, share = (
            np.zeros((cols, bands)),
            np.zeros((cols, bands), bool),
            np.zeros(bands),
        )
        for band in third_of_bands():
            columns = some_columns()
            offsets[columns, band] = rng.uniform(-0.25, 0.25, len(columns))
        for band in third_of_bands():
            dead[some_columns(), band] = True
        for band in third_of_bands():
            share[band] = rng.choice([0.1, 0.3, 0.5, 0.7])
        noisy += xp.asarray(offsets, dtype=noisy.dtype)
        noisy *= xp.asarray(~dead)
        chance, limit = self.uniform(noisy.shape), xp.asarray(share, dtype=noisy.dtype)
        return xp.where(chance < limit, (chance < limit / 2).astype(noisy.dtype), noisy)

    def soft_mixed(self) -> Array:
        """`mixed` and then read noise, so that no fault repeats an exact value."""
        return self.mixed() + self.sigma * self.normal()

    def poisson(self) -> Array:
        means = self.photons * self.xp.nan_to_num(self.clean)
        return self.per_element.poisson(means).astype(self.clean.dtype) / self.photons

    def speckle(self) -> Array:
        width = math.sqrt(12 * self.speckle_variance)
        return self.clean * (1 + width * (self.uniform(self.clean.shape) - 0.5))

    def clipped(self) -> Array:
        return self.xp.clip(self.gaussian(), 0, 1)

    def truncated(self) -> Array:
        noisy = self.gaussian()
        flat, clean = noisy.reshape(-1), self.clean.reshape(-1)
        outside = self.xp.flatnonzero((flat < 0) | (flat > 1))
        while outside.size:
            noise = self.per_element.standard_normal(outside.size, dtype=flat.dtype)
            flat[outside] = redrawn = clean[outside] + self.sigma * noise
            outside = outside[(redrawn < 0) | (redrawn > 1)]
        return noisy

    def gaussian_speckle(self) -> Array:
        return self.xp.where(self.uniform(self.clean.shape) < 0.5, self.gaussian(), self.speckle())

    def correlated(self) -> Array:
        return self.clean + self.sigma * _share_between_bands(self.normal())

    def camera(self) -> Array:
        """Read and shot noise, which demosaicing has spread over neighbouring pixels and bands."""
        rows, cols, bands = self.clean.shape
        white = self.per_element.standard_normal(
            (rows + 2, cols + 2, bands), dtype=self.clean.dtype
        )
        # Bilinear interpolation's kernel, 1 2 1, along each axis. Its norm is 6.
        down = white[:-2] + 2 * white[1:-1] + white[2:]
        grain = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / 6
        level = self.sigma * self.xp.sqrt(0.25 + 1.5 * self.clean)  # `sigma` at mid-grey
        return self.clean + level * _share_between_bands(grain)


def _share_between_bands(noise: Array, correlation: float = 0.5) -> Array:
    """Make `noise` first-order autoregressive along its bands, in place, at the same variance."""
    for band in range(1, noise.shape[2]):
        noise[:, :, band] *= math.sqrt(1 - correlation**2)
        noise[:, :, band] += correlation * noise[:, :, band - 1]
    return noise


_NOISES: dict[str, Callable[[_Draw], Array]] = {
    "gaussian": _Draw.gaussian,
    "faint": _Draw.gaussian,
    "non-iid": _Draw.non_iid,
    "mixed": _Draw.mixed,
    "speckle": _Draw.speckle,
    "clipped": _Draw.clipped,
    "truncated": _Draw.truncated,
    "gaussian-speckle": _Draw.gaussian_speckle,
    "correlated": _Draw.correlated,
    "resampled": _Draw.gaussian,
    "poisson": _Draw.poisson,
    "camera": _Draw.camera,
    "soft-mixed": _Draw.soft_mixed,
}
_SIGMAS = {"faint": 0.01, "clipped": 0.15, "truncated": 0.15, "camera": 0.03, "soft-mixed": 0.01}
CASES = tuple(_NOISES)
"""The names that `noise_case` takes."""


def noise_case(
    cube: Any,
    case: str = "gaussian",
    *,
    seed: int | None = None,
    sigma: float | None = None,
    speckle_variance: float = 0.1,
    photons: float = 30,
    interpolation: str = "nearest",
    channel_axis: int | None = None,
) -> Simulation:
    """Scale each band of `cube` to [0, 1], add the noise named `case`, and return both cubes.

    `sigma` is the Gaussian deviation: by default 0.01 for "faint", 0.15 for "clipped" and
    "truncated", 0.03 at mid-grey for "camera", else 0.05. "non-iid" and "mixed" draw their own for
    each band, and "soft-mixed" adds `sigma`, by default 0.01, after the faults of "mixed".
    `photons` is the mean count at a band's brightest value for "poisson", whose counts are divided
    by it. `interpolation`, "nearest" or "bilinear", is how "resampled" turns both cubes by 20°.
    """
    if case not in _NOISES:
        raise ValueError(f"Unknown noise case {case!r}. Choose one of: {', '.join(CASES)}.")
    if interpolation not in ("nearest", "bilinear"):
        raise ValueError(f"Unknown interpolation {interpolation!r}. Choose nearest or bilinear.")
    if sigma is None:
        sigma = _SIGMAS.get(case, 0.05)
    if not (0 <= sigma <= 10 and 0 <= speckle_variance <= 10):
        raise ValueError(
            "sigma and speckle_variance must lie between 0 and 10, as the bands are scaled to "
            "[0, 1]. Divide a deviation in 8-bit counts by 255."
        )
    if not 0 < photons <= 1e12:
        raise ValueError(
            f"photons must be above 0 and at most 1e12, not {photons!r}. It is the mean count at a "
            "band's brightest value."
        )
    source = Source.of(cube, channel_axis)
    checked = source.read().cube
    with device_of(checked.values):
        clean, has_gaps = _scale_bands(checked)
        draw = _Draw(clean, float(sigma), float(speckle_variance), float(photons), seed)
        noisy = _NOISES[case](draw)
        if has_gaps:
            noisy += 0 * clean  # impulses and counts must not land where data is missing
        if case == "resampled":
            clean, noisy = (_rotate(part, 20, interpolation) for part in (clean, noisy))
        return Simulation(source.restore(clean), source.restore(noisy))


def _scale_bands(cube: Cube) -> tuple[Array, bool]:
    """The cube with each band from 0 to 1, and whether any value is missing."""
    xp, found = cube.xp, band_statistics(cube)
    with np.errstate(invalid="ignore"):
        span = found.highs - found.lows
    # Repeated along a row, since NumPy is slow over a short last axis.
    table = np.tile([found.lows, np.where(span > 0, span, 1)], cube.shape[1]).astype(cube.dtype)
    (low, span), scaled = xp.asarray(table), xp.empty(cube.shape, cube.dtype)
    step = max(1, chunk_elements(xp) // len(low))

    def scale(top: int) -> None:
        strip = cube.read(slice(top, top + step)).reshape(-1, len(low))
        strip -= low
        xp.divide(strip, span, out=scaled[top : top + step].reshape(strip.shape))

    map_chunks(xp, scale, range(0, len(scaled), step))
    return scaled, bool(found.counts.sum() < scaled.size)


def _rotate(cube: Array, degrees: float, interpolation: str) -> Array:
    """Turn `cube` about its centre within its own frame, with NaN outside."""
    xp, (rows, cols, _) = namespace(cube), cube.shape
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down, across = xp.arange(rows)[:, None] - (rows - 1) / 2, xp.arange(cols) - (cols - 1) / 2
    row = cos * down + sin * across + (rows - 1) / 2
    col = cos * across - sin * down + (cols - 1) / 2
    inside = (row >= 0) & (row <= rows - 1) & (col >= 0) & (col <= cols - 1)

    def at(row: Array, col: Array) -> Array:
        return cube[xp.clip(row, 0, rows - 1).astype(int), xp.clip(col, 0, cols - 1).astype(int)]

    if interpolation == "nearest":
        turned = at(xp.rint(row), xp.rint(col))
    else:
        top, left = xp.floor(row), xp.floor(col)
        below, right = (part[:, :, None].astype(cube.dtype) for part in (row - top, col - left))
        upper, lower = ((1 - right) * at(r, left) + right * at(r, left + 1) for r in (top, top + 1))
        turned = (1 - below) * upper + below * lower
    return xp.where(inside[:, :, None], turned, np.nan)
