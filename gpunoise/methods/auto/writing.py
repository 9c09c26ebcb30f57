"""Turning an estimate into a tile's result: the faults stay out, and all that is scene goes in."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.engine.inpainting import halved
from gpunoise.engine.tiling import Cut
from gpunoise.methods.auto import last_check
from gpunoise.methods.auto.last_check import FAR_OUT, Cells, Chance
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.standard import StandardCube, Window
from gpunoise.methods.interface import Extras, Repair
from gpunoise.noise.faults import saturation
from gpunoise.noise.faults.lone_values import DENSE, Company, has_company
from gpunoise.noise.inward_pull import InwardPull
from gpunoise.noise.variance import DeviceLaw
from gpunoise.ops.inlier_weights import TAIL_STEP

MISSING, AS_IT_WAS, IMPULSE, STUCK = 1, 2, 3, 4
"""What became of a value, if it was not simply denoised."""
_KINDS = np.array([0, Repair.FILLED, 0, Repair.IMPULSE, Repair.STUCK], np.uint8)
_RARE = 3.0
"""The mean square of a pixel's coefficients, over the usual one, from which on it keeps more."""
_LACKING = 0.15
"""The share by which a value's error variance grows when it has no say in its own estimate."""
_LEAST_STRIPE = 0.1
"""In deviations of the noise. A smaller shift is not worth listing as a repair."""


class Estimate(NamedTuple):
    """A tile's signal in standard units: mean + coefficients · basisᵀ, if there is a basis."""

    coefficients: Array
    basis: HostArray | None
    mean: HostArray
    kept: HostArray
    """The share of each band's residual that stays in any case."""
    spreads: HostArray | None = None
    """The standard deviation of each of the `coefficients` over the scene, if there is a basis."""
    errors: Array | None = None
    """The variance of the error in each of the `coefficients`, if it is wanted."""
    unexplained: float = 0.0
    """The share of each band's noise variance that the error has besides."""


def _band_sums(values: Array) -> Array:
    """Over the pixels of (rows, cols, bands) `values`. A product is quicker than `sum`."""
    spectra = values.reshape(-1, values.shape[2])
    return (namespace(values).ones(len(spectra), spectra.dtype) @ spectra).astype(np.float64)


class Writer:
    """Judges each value by those beside it and writes it, then adds what only larger areas show."""

    def __init__(
        self,
        cube: StandardCube,
        model: AutoModel,
        estimate: Estimate,
        output: Array,
        fill: bool,
        repair: bool,
    ) -> None:
        self.cube, self.xp, self.estimate, self.output = cube, cube.xp, estimate, output
        self.fill, self.repair = fill, repair
        xp, send, noise = cube.xp, cube.send, model.element_noise(cube)
        self._basis = None if estimate.basis is None else send(estimate.basis.T)
        self._mean, self._kept = send(estimate.mean), send(estimate.kept)
        self._rarity, spreads = None, estimate.spreads
        if spreads is not None:
            self._rarity = send(estimate.kept.min() / (_RARE * len(spreads) * spreads**2))
        law = model.law
        self._law, self._is_skewed = law.on(self._mean), law.depends_on_signal
        self._keeps_totals = noise.has_few_counts and model.shares_spectra
        self._deviation = send(np.sqrt(law.terms[0]))

        shares = model.noise.outlier_share[model.active]
        checked = shares < DENSE
        self._checked = None if checked.all() else xp.asarray(checked)
        self._weights = xp.asarray((checked / max(checked.sum(), 1)).astype(np.float32))
        self._chance = Chance.of(
            model.band_tables, model.band_freedom * checked.mean() + 1e-9, self._mean
        )
        self._company = Company.beyond_chance(shares, self._mean)
        self._may_be_impulse = xp.asarray(model.repairable & model.is_predicted)

        bounds = model.bounds(cube.measured)
        self._clipped_at = None
        if np.isfinite(bounds.clipped_at).any():
            self._clipped_at = xp.asarray(bounds.clipped_at.astype(cube.measured.cube.dtype))
        self._is_bounded, self._pull = noise.bounds.any, InwardPull(noise.bounds, law, send)
        self._standard_limits = send(cube.limits)
        self._limits = xp.asarray(cube.measured.limits.astype(output.dtype))

        self.states = xp.zeros((cube.rows, cube.cols, cube.bands), np.uint8)
        """What became of each value of the active bands."""
        sums = xp.empty(
            (2 + self._is_skewed, (cube.rows + 1) // 2, (cube.cols + 1) // 2, cube.bands),
            np.float32,
        )
        self._cells = Cells(sums[0], sums[1], sums[2] if self._is_skewed else None)

    def write(self) -> None:
        cube = self.cube
        sums = cube.over_blocks("Writing", self._write_block, saturation.REACH)
        sums[0] -= cube.over_blocks("Checking", self._check_block, 2 * last_check.CELL_REACH, 4)
        sums = to_host(sums)
        drift = last_check.drift(*sums) * to_host(self._weights > 0)
        if self._keeps_totals:  # no band alone has the counts to show what all have lost
            removed, deviations = sums[:2] * cube.units.scale
            drift += (removed - drift * deviations).sum() / max(deviations.sum(), 1e-300)
        if drift.any():
            cube.over_strips("Checking", partial(self._restore_light, drift))

    def report(self, extras: Extras) -> None:
        """Fill in what is wanted, once the result is written."""
        if extras.std is not None or extras.repairs is not None:
            self.cube.over_strips("Reporting", partial(self._report_strip, extras))

    def _report_strip(self, extras: Extras, window: Window) -> None:
        cube, xp, states, estimate = self.cube, self.xp, self.states[window], self.estimate
        stored, shift = cube.measured.read(window), cube.shift(window)
        if extras.repairs is not None:
            kinds = xp.asarray(
                _KINDS * np.array([1, self.fill, 1, self.repair, self.repair], np.uint8)
            )[states]
            if self.repair:
                xp.copyto(
                    kinds, np.uint8(Repair.DEAD_LINE), where=cube.on_dead_lines(stored, window)
                )
                if shift is not None:
                    shifted = (xp.abs(shift) > _LEAST_STRIPE) & (states == 0)
                    kinds |= shifted * np.uint8(Repair.STRIPE)
            extras.repairs[window] = kinds
        if extras.std is None or estimate.errors is None:
            return
        errors, signal = estimate.errors[window], self._signal(window)
        variance = self._law.at(signal)
        if self._basis is not None:
            errors = errors.reshape(-1, len(self._basis)) @ (self._basis * self._basis)
        errors = errors.reshape(signal.shape) + variance * estimate.unexplained
        if self._basis is not None:  # other bands cannot tell a band's own part of the scene
            replaced = (states != 0) & (states != AS_IT_WAS)
            errors += replaced * (_LACKING * errors + self._kept**2 * variance)
        # What was given back brings its noise, and takes the place of the estimate's error.
        result = self.output[window].take(xp.asarray(cube.measured.active), axis=2)
        residual = cube.convert.standardise(stored) - signal - (0 if shift is None else shift)
        returned = cube.convert.standardise(result) - signal
        gain = xp.where(
            states == 0, (returned * residual).clip(0) / (residual**2 + 1e-12), states == AS_IT_WAS
        )
        gain = xp.minimum(gain, 1)
        errors += gain * gain * (variance - errors).clip(0)
        shown = (states != MISSING) | self.fill
        extras.std[window] = xp.where(shown, xp.sqrt(errors) * cube.convert.scale, 0)

    def _write_block(self, cut: Cut) -> Array:
        """Returns the sums that `last_check.drift` takes."""
        cube, xp, window, own = self.cube, self.xp, cut.outer, cut.within
        stored, unbounded = cube.measured.read(window), self._signal(window)
        signal = xp.clip(unbounded, *self._standard_limits) if self._is_bounded else unbounded
        residual, shift = cube.screen(stored, window), cube.shift(window)
        if shift is not None and not self.repair:
            signal += shift
        elif shift is not None:
            residual -= shift
        residual -= signal
        missing, unknown = xp.isnan(stored), xp.isnan(residual)
        xp.copyto(residual, 0, where=unknown)
        states = unknown.astype(np.uint8)
        if cube.faults.any:
            xp.copyto(states, STUCK, where=unknown & ~missing)

        deviation = xp.sqrt(self._law.at(signal)) if self._is_skewed else self._deviation
        scores = self._pull.remove(residual / deviation, unbounded).astype(np.float32, copy=False)
        lean = residual - scores * deviation if self._is_bounded else None
        self._judge_far_out(scores, signal, residual, states)
        if self._clipped_at is not None:
            xp.copyto(states, AS_IT_WAS, where=saturation.saturated(stored, self._clipped_at))

        deviation = xp.broadcast_to(deviation, signal.shape)
        signal, residual, scores, deviation, states = (
            part[own] for part in (signal, residual, scores, deviation, states)
        )
        skewness = None
        if self._is_skewed:
            skewness = self._law.skewness(signal, deviation).astype(np.float32, copy=False)
        # `_judge_far_out` has dealt with long tails, so they must not sway a mean.
        squares = xp.minimum(scores * scores, FAR_OUT**2)
        gain = last_check.pixel_gain(squares, self._weights, self._chance, skewness)
        if bool(gain.any()):
            scores, squares = scores * (1 - gain), squares * (1 - gain) ** 2
        cells = tuple(slice(part.start // 2, (part.stop + 1) // 2) for part in cut.core)
        for sums, part in zip(self._cells, (scores, squares, skewness), strict=True):
            if sums is not None:
                sums[cells] = halved(part)

        gain = xp.maximum(gain, self._kept_in(cut.core))
        result = xp.clip(signal + residual * gain, *self._standard_limits)
        if self._keeps_totals:
            result = self._with_total_of(result, signal + residual * self._kept)
        plain = states == 0
        removed = signal + residual
        removed -= result if lean is None else result + lean[own]
        counted = deviation * plain
        totals = xp.stack([*map(_band_sums, (removed * plain, counted, counted * counted))])
        values = cube.convert.restore(result)
        xp.maximum(values, self._limits[0], out=values)
        xp.minimum(values, self._limits[1], out=values)
        self.states[cut.core] = states
        untouched = states == AS_IT_WAS if self.repair else states >= AS_IT_WAS
        cube.measured.write(
            self.output, cut.core, values, untouched if self.fill else untouched | missing[own]
        )
        return totals

    def _kept_in(self, window: tuple[slice, slice]) -> Array:
        """The rarer a pixel's spectrum, the more of it lies outside the learnt spectra."""
        if self._rarity is None or self._keeps_totals:
            return self._kept
        rarity = self.estimate.coefficients[window] ** 2 @ self._rarity
        return self.xp.maximum(self._kept, self.xp.minimum(rarity, 1)[:, :, None])

    def _with_total_of(self, result: Array, unlimited: Array) -> Array:
        """Counts cannot be negative, and raising those that were must add no light to a pixel."""
        xp, (darkest, _) = self.xp, self._standard_limits
        scale = self.cube.convert.scale.astype(result.dtype)
        raised = xp.maximum(darkest - unlimited, 0) @ scale
        result -= darkest
        result *= xp.maximum(1 - raised / (result @ scale + 1e-30), 0)[:, :, None]
        return result + darkest

    def _restore_light(self, drift: HostArray, window: Window) -> None:
        """Add so many deviations to each band's plain values."""
        cube, xp, bands = self.cube, self.xp, self.xp.asarray(np.flatnonzero(drift))
        at = xp.asarray(cube.measured.active)[bands]
        before = self.output[window][:, :, at]
        step = self._deviation_at(before, bands) * xp.asarray(drift)[bands]
        after = xp.clip(before + step, *self._limits[:, bands])
        self.output[window][:, :, at] = xp.where(
            self.states[window][:, :, bands] == 0, after, before
        )

    def _deviation_at(self, values: Array, bands: Array) -> Array:
        """Of the noise, in the data's own units as are the `values` of these `bands`."""
        offset, scale = self.cube.convert.offset[bands], self.cube.convert.scale[bands]
        law = DeviceLaw(*(part[bands] for part in self._law))
        return self.xp.sqrt(law.at((values - offset) / scale)) * scale

    def _signal(self, window: tuple[slice, slice]) -> Array:
        """A new array. That of a clipped band may lie beyond its bound."""
        coefficients = self.estimate.coefficients[window]
        if self._basis is None:
            signal = coefficients + self._mean
        else:
            signal = (coefficients.reshape(-1, len(self._basis)) @ self._basis).reshape(
                *coefficients.shape[:2], -1
            )
            signal += self._mean
        return signal

    def _judge_far_out(self, scores: Array, signal: Array, residual: Array, states: Array) -> None:
        """Sort the values that noise cannot explain into impulses and scene, in place."""
        xp, far_out = self.xp, self.xp.abs(scores) > FAR_OUT
        if self._checked is not None:
            # Among dense impulses, any value that is at all odd is more likely one than not.
            impulses = (xp.abs(scores) > 3) & ~self._checked
            xp.copyto(states, IMPULSE, where=impulses)
            residual *= ~impulses
            scores *= self._checked
            far_out &= self._checked
        at = xp.unravel_index(xp.flatnonzero(far_out), scores.shape)
        if not len(at[0]):
            return
        if self._is_skewed:
            law, away = DeviceLaw(*(part[at[2]] for part in self._law)), residual[at]
            beyond = away * away > FAR_OUT**2 * law.at(signal[at] + TAIL_STEP * xp.maximum(away, 0))
            far_out[at] = beyond
            at = tuple(place[beyond] for place in at)
        is_impulse = self._may_be_impulse[at[2]] & ~has_company(scores, far_out, at, self._company)
        states[at] = xp.where(is_impulse, IMPULSE, AS_IT_WAS).astype(np.uint8)
        scores[at] = xp.clip(scores[at], -FAR_OUT, FAR_OUT) * ~is_impulse
        residual[at] = 0

    def _check_block(self, cut: Cut) -> Array | None:
        """Returns how much each band has gained."""
        cube, xp = self.cube, self.xp
        outer, own = (
            tuple(slice(part.start // 2, (part.stop + 1) // 2) for part in each)
            for each in (cut.outer, cut.within)
        )
        cells = Cells(*(None if sums is None else sums[outer] for sums in self._cells))
        found, gain = (
            part[own] for part in last_check.scene_in(cells, self._weights, self._chance)
        )
        chosen = xp.flatnonzero((found != 0) | (gain > 0))
        if not len(chosen):
            return None
        down, across, band = xp.unravel_index(chosen, found.shape)
        steps = xp.asarray(np.indices((2, 2)).reshape(2, 4, 1))
        rows = xp.minimum(cut.core[0].start + 2 * down + steps[0], cube.rows - 1)
        cols = xp.minimum(cut.core[1].start + 2 * across + steps[1], cube.cols - 1)
        at = rows, cols, xp.asarray(cube.measured.active)[band]
        before, scale = self.output[at], cube.convert.scale[band]
        left = cube.measured.cube.values[at] - before
        if self.repair:
            for table, lines in zip(cube.offsets, at, strict=False):
                left -= 0 if table is None else table[lines, band] * scale
        deviation = self._deviation_at(before, band)
        found, gain = found[down, across, band], gain[down, across, band]
        plain = self.states[rows, cols, band] == 0
        after = before + gain * xp.where(plain, left, 0) + (1 - gain) * found * deviation
        after = xp.minimum(xp.maximum(after, self._limits[0][band]), self._limits[1][band])
        self.output[at] = xp.where(plain, after, before)
        gained = xp.where(plain, after - before, 0).sum(axis=0) / scale
        return xp.bincount(band, gained.astype(np.float64), cube.bands)
