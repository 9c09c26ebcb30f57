"""Turning denoised coefficients into the output, with what is rare put back.

A subspace and a non-local filter both erase what occurs only once. It shows in the residual:
as a pixel with too much energy, or as neighbours whose residuals point the same way.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.denoisers.auto.opening import Opening
from gpunoise.denoisers.auto.scene import Window
from gpunoise.noise.elements import ElementNoise

_SUSPECT, _RARE_FROM, _RARE = 2.5, 4.0, 6.5
"""Standard scores of a residual's energy. Between the last two, a growing share of it is kept."""
_PEAK = 4.5
_ALIKE = 3.5
"""The standard score of the correlation between two residuals."""
_LEAST_ALIKE = 3
"""Neighbours. A pixel of a broken stripe has two, and so may a resampled one."""
_MOST_OUTLIERS = 0.04
"""Bands with a greater share of them are no evidence for anything rare."""
_AROUND = np.array(
    [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]
)


class Estimate(NamedTuple):
    """signal = mean + coefficients · basisᵀ, in standard units."""

    coefficients: Array
    basis: HostArray
    mean: HostArray
    noise: ElementNoise
    kept: HostArray
    """The share of each band's residual that stays, since the caller calls it signal."""
    pixel_correlation: HostArray


class Writer:
    def __init__(self, opening: Opening, estimate: Estimate, output: Array, fill: bool) -> None:
        self.scene, self.xp, self.estimate = opening.scene, opening.scene.xp, estimate
        self.output, self.fill = output, fill
        scene, noise, send = self.scene, estimate.noise, opening.scene.send
        self._basis, self._mean = send(estimate.basis.T), send(estimate.mean)
        self._kept = send(estimate.kept) if estimate.kept.any() else None
        trusted = noise.share + noise.share_at_clip < _MOST_OUTLIERS
        self._trusted, self._count = send(trusted), max(int(trusted.sum()), 1)
        # A lone value further out than this is an outlier, and counts no more.
        cap = -2 * np.log(noise.odds_in_box * np.sqrt(2 * np.pi * noise.variance))
        if not opening.shares_spectra:
            cap = np.where(noise.share > 1e-3, cap, 1e6)
        self._cap = send(np.maximum(cap, 9))
        self._inverse_deviation = send(trusted / np.sqrt(noise.variance))
        self._limits = None
        if noise.bounds.any:
            truncated = noise.bounds.truncated_at * scene.units.scale + scene.units.offset
            limits = np.where(np.isinf(truncated), opening.bounds.clipped_at, truncated)
            self._limits = self.xp.asarray(limits.astype(scene.convert.offset.dtype))

    def write(self) -> None:
        scene, xp = self.scene, self.xp
        energies, peaks = xp.empty((2, scene.rows, scene.cols), np.float32)

        def write_strip(window: Window) -> None:
            stored = scene.found.read(window)
            signal, residual, absent = self._residual(stored, window)
            squares = self._standardise(residual, signal)
            squares *= squares
            peaks[window] = xp.where(absent.all(axis=2), np.nan, squares.max(axis=2))
            xp.minimum(squares, self._cap, out=squares)
            xp.copyto(squares, 1, where=absent)
            energies[window] = squares @ self._trusted
            if self._kept is not None:
                signal += self._kept * residual
            self._put(window, signal, stored)

        scene.over_strips("Writing", write_strip)
        self._restore_rare(to_host(energies), to_host(peaks))

    def _residual(self, stored: Array, window: Window) -> tuple[Array, Array, Array]:
        """The signal, the residual, and where that is zero for want of data."""
        scene, coefficients = self.scene, self.estimate.coefficients[window]
        signal = coefficients.reshape(-1, len(self._basis)) @ self._basis
        signal = signal.reshape(stored.shape)
        signal += self._mean
        residual, shift = scene.screen(stored, window), scene.shift(window)
        residual -= signal if shift is None else signal + shift
        absent = self.xp.isnan(residual)
        self.xp.copyto(residual, 0, where=absent)
        return signal, residual, absent

    def _standardise(self, residual: Array, signal: Array) -> Array:
        if not self.estimate.noise.depends_on_signal:
            return residual * self._inverse_deviation
        return residual * self._trusted / self.xp.sqrt(self.estimate.noise.variance_at(signal))

    def _put(self, window: Window, signal: Array, stored: Array) -> None:
        xp, values = self.xp, self.scene.convert.restore(signal)
        if self._limits is not None:
            xp.maximum(values, self._limits[0], out=values)
            xp.minimum(values, self._limits[1], out=values)
        absent = xp.zeros(stored.shape, np.bool_) if self.fill else xp.isnan(stored)
        self.scene.found.write(self.output, window, values, absent)

    def _restore_rare(self, energies: HostArray, peaks: HostArray) -> None:
        scene, xp, present = self.scene, self.xp, ~np.isnan(peaks)
        # After Wilson and Hilferty, the cube root of χ² is normal. Real residuals spread further.
        roots = np.cbrt(energies / self._count)
        sample = roots[present][:: max(1, int(present.sum()) >> 15)]
        if not len(sample):
            return
        middle = np.median(sample)
        spread = 1.4826 * np.median(np.abs(sample - middle))
        spread = max(spread, middle * np.sqrt(2 / 9 / self._count), 1e-30)
        scores = np.where(present, (roots - middle) / spread, 0)
        suspect = (scores > _SUSPECT) | (peaks > _PEAK**2)
        # Residuals are compared only where enough neighbours could be alike.
        eligible = suspect | (scores > _SUSPECT / 2)
        grouped = suspect & (
            convolve(eligible.view(np.uint8), np.ones((3, 3), np.uint8), mode="constant")
            > _LEAST_ALIKE
        )
        grouped &= self._count > _ALIKE**2
        gains = np.clip((scores - _RARE_FROM) / (_RARE - _RARE_FROM), 0, 1)

        def restore(job: tuple[HostArray, bool]) -> None:
            at, compare = job
            window = xp.asarray(at[:, 0]), xp.asarray(at[:, 1])
            stored = scene.found.read(window)
            signal, residual, _ = self._residual(stored, window)
            shared = self._shared_residual(at, signal, residual) if compare else 0
            gain = scene.send(gains[at[:, 0], at[:, 1], None])
            restored = (shared + gain * (residual - shared)) * self._trusted
            if self._kept is not None:
                restored += self._kept * (residual - restored)
            self._put(window, signal + restored, stored)

        jobs, step = [], max(1, chunk_elements(xp) // (4 * scene.bands))
        for chosen, compare in ((grouped, True), ((gains > 0) & ~grouped, False)):
            places = np.argwhere(chosen)
            jobs += [(places[at : at + step], compare) for at in range(0, len(places), step)]
        map_chunks(xp, restore, jobs)

    def _shared_residual(self, at: HostArray, signal: Array, residual: Array) -> Array:
        """What each pixel's residual has in common with its neighbours'."""
        scene, xp = self.scene, self.xp
        around = at + _AROUND[:, None]
        inside = ((around >= 0) & (around < (scene.rows, scene.cols))).all(axis=2)
        window = tuple(xp.asarray(np.where(inside, around[:, :, axis], 0)) for axis in (0, 1))
        others = self._residual(scene.found.read(window), (window[0], window[1]))[1]
        own, theirs = self._standardise(residual, signal), self._standardise(others, signal)
        sizes = (own * own).sum(axis=1) * (theirs * theirs).sum(axis=2)
        cosines = (own * theirs).sum(axis=2) / xp.sqrt(sizes + 1e-20)
        by_chance = np.prod(self.estimate.pixel_correlation[:, 0] ** np.abs(_AROUND), axis=1)
        least = by_chance[:, None] + _ALIKE / np.sqrt(self._count)
        alike = (cosines > scene.send(np.where(inside, least, 2))).astype(residual.dtype)
        count = alike.sum(axis=0) + 1
        mean = (residual + (alike[:, :, None] * others).sum(axis=0)) / count[:, None]
        energy = (self._standardise(mean, signal) ** 2).sum(axis=1)
        # Wiener's gain, raised so that what is clearly there keeps its full strength.
        gain = xp.clip(1.25 * (1 - self._count / count / (energy + 1e-20)), 0, 1)
        return mean * (gain * (count > _LEAST_ALIKE))[:, None]
