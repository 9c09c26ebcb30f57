"""What occurs too seldom for a subspace or a non-local filter to keep it.

It shows in the residual in one of three ways: a pixel with too much energy, neighbours whose
residuals point the same way, or a spot that the filter has dimmed within the subspace.
Residuals here are in noise deviations, and NaN where there is no measurement.
"""

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.inpainting import neighbour_sums
from gpunoise.methods.auto.standard import StandardCube, Window
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise

AROUND = np.delete(np.indices((3, 3)).reshape(2, 9).T - 1, 4, axis=0)
_SUSPECT, _RARE_FROM, _RARE = 1.5, 3.8, 5.3
"""Standard scores of an energy. Between the last two, a growing share of it is kept."""
_PEAK = 4.0
_ALIKE = 2.5
"""The standard score of the correlation between two residuals."""
_LEAST_ALIKE = 3
"""Neighbours. A pixel of a broken stripe has two, and so may a resampled one."""
_STANDING_OUT = 1.8
"""A mean square over nine bands."""
_LEAST_BANDS = 12
_MOST_OUTLIERS = 0.04
"""Bands with a greater share of them are no evidence for anything rare."""


Usual = dict[str, tuple[float, float]]
"""For each kind of energy, the middle and the spread of its cube root over a scene."""


class RareFinder:
    def __init__(
        self,
        cube: StandardCube,
        shares_spectra: bool,
        noise: ElementNoise,
        basis: HostArray,
        pixel_correlation: HostArray,
    ) -> None:
        self.usual = dict[str, tuple[float, float]]()
        """What is not given is measured."""
        self.cube = cube
        self.xp, self._in_spectra = cube.xp, shares_spectra
        # A lone value further out than the cap is an outlier, and counts no more. Without other
        # bands to vouch for it, it is either always rare or always an impulse.
        cap = -2 * np.log(noise.odds_in_box * np.sqrt(2 * np.pi * noise.variance))
        cap = np.sqrt(np.maximum(cap, 9 if self._in_spectra else 1e6))
        most = _MOST_OUTLIERS if self._in_spectra else 3 * LEAST_SHARE
        trusted = noise.share + noise.share_at_clip < most
        self._trusted, self._count = cube.send(trusted), max(int(trusted.sum()), 1)
        self._limits = cube.send(np.stack([-cap, cap]) * trusted)
        self._axes = cube.send(
            np.linalg.qr(basis * (trusted / np.sqrt(noise.variance))[:, None])[0]
        )
        contrast = noise.spread**2 / noise.variance
        self._contrast = cube.send(4 * contrast / np.median(contrast))
        nearby = np.abs(np.subtract.outer(*[np.arange(cube.bands)] * 2)) <= 4
        self._nearby = cube.send(nearby / nearby.sum(axis=0))
        self._by_chance = np.prod(pixel_correlation[:, 0] ** np.abs(AROUND), axis=1)
        shape = cube.rows, cube.cols
        self._energies, self._peaks = self.xp.empty((2, *shape), np.float32)
        self._within = self.xp.empty((*shape, basis.shape[1] * self._in_spectra), np.float32)
        self._gains = np.zeros((2, *shape), np.float32)

    def record(self, window: Window, residual: Array) -> None:
        """Take note of a strip's `residual`, which is overwritten."""
        xp, absent = self.xp, self.xp.isnan(residual)
        xp.copyto(residual, 0, where=absent)
        flat, shape = residual.reshape(-1, self.cube.bands), residual.shape[:2]
        peaks = (xp.abs(residual) * self._trusted).max(axis=2)
        self._peaks[window] = xp.where(absent.all(axis=2), np.nan, peaks)
        xp.maximum(residual, self._limits[0], out=residual)
        xp.minimum(residual, self._limits[1], out=residual)
        if self._in_spectra:
            self._within[window] = (flat @ self._axes).reshape(*shape, -1)
        residual *= residual
        xp.copyto(residual, 1, where=absent)
        self._energies[window] = (flat @ self._trusted).reshape(shape)

    def choose(self) -> tuple[HostArray, HostArray]:
        """The (pixels, 2) places to judge alone, and those to compare with their neighbours."""
        xp, present = self.xp, ~self.xp.isnan(self._peaks)
        scores = self._scores("pixels", self._energies, present, self._count)
        suspect = (scores > _SUSPECT) | (self._peaks > _PEAK)
        grouped = suspect & (neighbour_sums(suspect.astype(np.uint8)) >= _LEAST_ALIKE)
        grouped &= self._count >= _LEAST_BANDS
        spots = xp.zeros_like(scores)
        if self._in_spectra:
            rank, energies = self._within.shape[2], xp.zeros_like(scores)
            for first in range(0, rank, 16):  # in parts, to spare memory
                some = self._within[:, :, first : first + 16]
                sums = neighbour_sums(some)
                sums += some
                sums *= sums
                energies += sums @ xp.ones(sums.shape[2], np.float32)
            spots = self._scores("spots", energies, present, rank)
            for _ in range(2):  # all of a window shares its score
                spread = spots.copy()
                xp.maximum(spread[1:], spots[:-1], out=spread[1:])
                xp.maximum(spread[:-1], spots[1:], out=spread[:-1])
                spots = spread.T
        gains = xp.clip((xp.stack([scores, spots]) - _RARE_FROM) / (_RARE - _RARE_FROM), 0, 1)
        self._gains, grouped = to_host(gains * present), to_host(grouped)
        return np.argwhere(self._gains.any(axis=0) & ~grouped), np.argwhere(grouped)

    def _scores(self, kind: str, energies: Array, present: Array, freedom: int) -> Array:
        """Against the scene's own spread. After Wilson and Hilferty, χ²'s cube root is normal."""
        xp, roots = self.xp, self.xp.cbrt(energies)
        if kind not in self.usual:
            sample = xp.where(present, roots, np.nan).reshape(-1)[:: max(1, roots.size >> 15) | 1]
            sample = to_host(sample)
            sample = sample[np.isfinite(sample)]
            if not len(sample):
                return xp.zeros_like(roots)
            middle = float(np.median(sample))
            spread = 1.4826 * float(np.median(np.abs(sample - middle)))
            self.usual[kind] = middle, max(spread, middle * (2 / 9 / freedom) ** 0.5, 1e-10)
        middle, spread = self.usual[kind]
        return xp.where(present, (roots - middle) / spread, 0)

    def part_of(self, at: HostArray, residual: Array, others: Array | None) -> Array:
        """What is rare in the residuals `at` some pixels, given the `others` from `AROUND`."""
        xp, (alone, in_spot) = self.xp, self.cube.send(self._gains[:, at[:, 0], at[:, 1], None])
        residual = xp.where(xp.isnan(residual), 0, residual) * self._trusted
        rare = xp.zeros_like(residual)
        if others is not None:
            rare = self._shared(residual, xp.where(xp.isnan(others), 0, others) * self._trusted)
        rare += in_spot * (xp.clip(residual - rare, *self._limits) @ self._axes @ self._axes.T)
        # One or two values far out are outliers, even in a pixel that is rare.
        usual = xp.sqrt((xp.clip(residual, *self._limits) ** 2).mean(axis=1, keepdims=True))
        beyond = xp.abs(residual) > self._limits[1] + 3 * usual
        beyond &= (beyond & (residual != 0)).sum(axis=1, keepdims=True) <= 2
        rare += alone * xp.where(beyond, 0, residual - rare)
        # Where the scene is mostly noise, so is a rare pixel, unless those very bands stand out.
        standing_out = residual**2 @ self._nearby - _STANDING_OUT
        return rare * xp.clip(xp.maximum(standing_out, self._contrast), 0, 1)

    def _shared(self, own: Array, others: Array) -> Array:
        """What each residual has in common with its neighbours'."""
        xp = self.xp
        sizes = (own * own).sum(axis=1) * (others * others).sum(axis=2)
        cosines = (own * others).sum(axis=2) / xp.sqrt(sizes + 1e-20)
        least = self._by_chance[:, None] + _ALIKE / np.sqrt(self._count)
        alike = (cosines > self.cube.send(least)).astype(own.dtype)
        count = alike.sum(axis=0) + 1
        mean = (own + (alike[:, :, None] * others).sum(axis=0)) / count[:, None]
        # Wiener's gain, raised so that what is clearly there keeps its full strength.
        gain = 1.25 * (1 - self._count / count / ((mean * mean).sum(axis=1) + 1e-20))
        return mean * (xp.clip(gain, 0, 1) * (count > _LEAST_ALIKE))[:, None]
