"""Turning denoised coefficients into the output."""

from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.rare import AROUND, RareFinder
from gpunoise.methods.auto.standard import StandardCube, Window
from gpunoise.noise.bounds import INWARD
from gpunoise.noise.elements import ElementNoise

_BEYOND_RANGE = 0.1
_PULLS = np.array([(0.399, 2.45), (0.798, 3.45)])
"""The height and reach of clipping, then of truncation. A bound that is d deviations away moves the
mean inward by about height · (1 − d / reach)³."""
_MOST_PULL = 1.1


class Estimate(NamedTuple):
    """signal = mean + coefficients · basisᵀ, in standard units."""

    coefficients: Array
    basis: HostArray
    mean: HostArray
    noise: ElementNoise
    kept: HostArray
    """The share of each band's residual that stays, because it may well be signal."""
    pixel_correlation: HostArray


class Writer:
    """Writes every pixel, then again those whose residual turns out to hold something rare."""

    def __init__(
        self,
        cube: StandardCube,
        model: AutoModel,
        estimate: Estimate,
        output: Array,
        fill: bool,
    ) -> None:
        self.cube, self.xp, self.estimate = cube, cube.xp, estimate
        self.output, self.fill = output, fill
        cube, noise, send = self.cube, estimate.noise, cube.send
        self._basis, self._mean = send(estimate.basis.T), send(estimate.mean)
        self._kept = send(estimate.kept) if estimate.kept.any() else None
        self._rare = RareFinder(
            cube, model.shares_spectra, noise, estimate.basis, estimate.pixel_correlation
        )
        self._deviation = send(np.sqrt(noise.variance))
        self._pulls = self._pulls_of_bounds() if model.shares_spectra else []
        truncated = noise.bounds.truncated_at * cube.units.scale + cube.units.offset
        limits = np.where(np.isinf(truncated), model.bounds(cube.measured).clipped_at, truncated)
        # No value, however little is known of it, strays far from the data's range.
        reach = cube.widened_limits(_BEYOND_RANGE)
        limits = np.where(np.isinf(limits), reach * cube.units.scale + cube.units.offset, limits)
        stored = cube.convert.offset.dtype
        self._limits = self.xp.asarray(
            limits.clip(np.finfo(stored).min, np.finfo(stored).max).astype(stored)
        )

    def write(self) -> None:
        cube = self.cube

        def write_strip(window: Window) -> None:
            stored = cube.measured.read(window)
            signal, residual = self._split(stored, window)
            self._rare.record(window, self._surprise(signal, residual, self._deviation_at(signal)))
            self._put(window, stored, signal, residual)

        cube.over_strips("Writing", write_strip)
        jobs, step = [], max(1, chunk_elements(self.xp) // (4 * cube.bands))
        for places, compare in zip(self._rare.choose(), (False, True), strict=True):
            jobs += [(places[at : at + step], compare) for at in range(0, len(places), step)]
        map_chunks(self.xp, lambda job: self._rewrite(*job), jobs)

    def _rewrite(self, at: HostArray, compare: bool) -> None:
        cube, xp = self.cube, self.xp
        window = xp.asarray(at[:, 0]), xp.asarray(at[:, 1])
        stored = cube.measured.read(window)
        signal, residual = self._split(stored, window)
        deviation, others = self._deviation_at(signal), None
        if compare:
            around = at + AROUND[:, None]
            inside = ((around >= 0) & (around < (cube.rows, cube.cols))).all(axis=2, keepdims=True)
            rows, cols = xp.asarray(np.ascontiguousarray((around * inside).transpose(2, 0, 1)))
            beside = self._split(cube.measured.read((rows, cols)), (rows, cols))
            others = self._surprise(*beside, deviation) * cube.send(np.asarray(inside))
        rare = self._rare.part_of(at, self._surprise(signal, residual, deviation), others)
        rare *= deviation
        self._put(window, stored, signal + rare, residual - rare)

    def _split(self, stored: Array, window: Window) -> tuple[Array, Array]:
        """The signal, and the residual, which is NaN where there is no measurement."""
        cube, coefficients = self.cube, self.estimate.coefficients[window]
        signal = (coefficients.reshape(-1, len(self._basis)) @ self._basis).reshape(stored.shape)
        signal += self._mean
        residual, shift = cube.screen(stored, window), cube.shift(window)
        residual -= signal if shift is None else signal + shift
        return signal, residual

    def _pulls_of_bounds(self) -> list[tuple[Array, Array, float]]:
        """For each side with a bound: where its pull ends, its rate, and its sign."""
        noise, pulls = self.estimate.noise, []
        bounds = noise.bounds
        for inward, limit, clipped in zip(INWARD, bounds.limits, bounds.clipped_at, strict=True):
            if (bounded := np.isfinite(limit)).any():
                limit = np.where(bounded, limit, 0)
                deviation = np.sqrt(
                    np.maximum(noise.variance_at(limit) - noise.margin, 1e-6 * noise.variance)
                )
                height, reach = np.where(np.isfinite(clipped), *_PULLS[:, :, None])
                end = limit + inward * reach * deviation
                rate = bounded * np.cbrt(height) / (reach * deviation)
                pulls.append((self.cube.send(end), self.cube.send(rate), float(inward[0])))
        return pulls

    def _surprise(self, signal: Array, residual: Array, deviation: Array) -> Array:
        """`residual` in deviations, without the lean that would make all near a bound seem rare."""
        xp, surprise = self.xp, residual / deviation
        for end, rate, inward in self._pulls:
            root = end - signal
            root *= rate
            xp.clip(root, *sorted((0, _MOST_PULL * inward)), out=root)
            surprise -= root * root * root
        return surprise

    def _deviation_at(self, signal: Array) -> Array:
        noise = self.estimate.noise
        return (
            self.xp.sqrt(noise.variance_at(signal)) if noise.depends_on_signal else self._deviation
        )

    def _put(self, window: Window, stored: Array, signal: Array, residual: Array) -> None:
        xp = self.xp
        if self._kept is not None:
            signal += xp.where(xp.isnan(residual), 0, self._kept * residual)
        values = self.cube.convert.restore(signal)
        xp.maximum(values, self._limits[0], out=values)
        xp.minimum(values, self._limits[1], out=values)
        absent = xp.zeros(stored.shape, np.bool_) if self.fill else xp.isnan(stored)
        self.cube.measured.write(self.output, window, values, absent)
