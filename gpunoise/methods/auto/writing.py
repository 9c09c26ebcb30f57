"""Turning an estimate into a tile's result: the faults stay out, and all that is scene goes in."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.inpainting import halved
from gpunoise.engine.tiling import Cut
from gpunoise.methods.auto import last_check
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.standard import StandardCube, Window
from gpunoise.methods.interface import Extras, Repair
from gpunoise.noise.faults import saturation
from gpunoise.noise.faults.lone_values import DENSE, Company, has_company
from gpunoise.noise.scoring import Scorer
from gpunoise.noise.variance import DeviceLaw
from gpunoise.ops.blend import blend
from gpunoise.ops.residual_scores import FAR_OUT, OUTLYING, UNKNOWN, Scored
from gpunoise.ops.scene_evidence import pixel_gains

MISSING, AS_IT_WAS, IMPULSE, STUCK = UNKNOWN, OUTLYING, 3, 4
"""What became of a value, if it was not simply denoised."""
_ODD_AMONG_IMPULSES = 3.0
"""Among dense impulses, a value with this score is more likely one than not."""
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
        xp, noise, law = cube.xp, model.element_noise(cube), model.law
        self._keeps_totals = noise.has_few_counts and model.shares_spectra
        shares, spreads = model.noise.outlier_share[model.active], estimate.spreads
        self._checked = checked = shares < DENSE
        tables = {
            "mean": estimate.mean,
            "kept": estimate.kept,
            "law": np.vstack([law.dark, law.terms]),
            "darkest": cube.limits[0],
            "checked": checked,
            "may_be_impulse": model.repairable & model.is_predicted,
            "company": (company := Company.beyond_chance(shares)).beside,
        }
        if estimate.basis is not None and spreads is not None:
            tables["basis"] = estimate.basis.T
            tables["rarity"] = estimate.kept.min() / (_RARE * len(spreads) * spreads**2)
        self._sent = cube.send_all(**tables)
        self._law, self._company = (
            DeviceLaw(*self._sent.law),
            company._replace(beside=self._sent.company),
        )
        far_out = np.where(checked, FAR_OUT, _ODD_AMONG_IMPULSES)
        self._score = Scorer(law, noise.bounds, estimate.mean, cube.limits, far_out, cube.lay_out)
        self._blending = cube.lay_out(estimate.kept, cube.limits)
        self._chance = last_check.limits_of_chance(
            xp,
            model.band_tables,
            checked / max(checked.sum(), 1),
            model.band_freedom * checked.mean() + 1e-9,
        )
        clipped_at, self._clipped_at = model.bounds(cube.measured).clipped_at, None
        if np.isfinite(clipped_at).any():
            self._clipped_at = xp.asarray(clipped_at.astype(cube.measured.cube.dtype))

        self.states = xp.empty((cube.rows, cube.cols, cube.bands), np.uint8)
        """What became of each value of the active bands."""
        cells = (cube.rows + 1) // 2, (cube.cols + 1) // 2, cube.bands
        self._cells = xp.empty((2 + law.depends_on_signal, *cells), np.float32)
        """Over 2×2 pixels: the sums of the scores, of their squares, and of any skewness."""

    def write(self) -> None:
        cube = self.cube
        sums = cube.over_blocks("Writing", self._write_block, saturation.REACH)
        sums[0] -= cube.over_blocks("Checking", self._check_block, 2 * last_check.CELL_REACH, 4)
        sums = to_host(sums)
        drift = last_check.drift(*sums) * self._checked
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
        errors, signal = estimate.errors[window], self._centred_signal(window) + self._sent.mean
        variance = self._law.at(signal)
        if estimate.basis is not None:
            errors = errors.reshape(-1, errors.shape[2]) @ self._sent.basis**2
        errors = errors.reshape(signal.shape) + variance * estimate.unexplained
        if estimate.basis is not None:  # other bands cannot tell a band's own part of the scene
            replaced = (states != 0) & (states != AS_IT_WAS)
            errors += replaced * (_LACKING * errors + self._sent.kept**2 * variance)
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
        stored, shift = cube.measured.floats(window), cube.shift(window)
        values = cube.screen(stored, window)
        if shift is not None:
            values -= shift
        scored = self._score(values, self._centred_signal(window))
        if shift is not None and not self.repair:
            xp.add(scored.signal, shift, out=scored.signal)
        self._judge(scored, stored)

        scene = pixel_gains(scored.scores, scored.skewness, self._chance)[own]
        gains = xp.stack([scene, self._kept_for_rarity(cut.core).astype(scene.dtype)])
        result, cells, totals = blend(scored, own, gains, self._blending)
        at = tuple(slice(part.start // 2, (part.stop + 1) // 2) for part in cut.core)
        self._cells[:2, *at] = cells
        if scored.skewness is not None:
            self._cells[2, *at] = halved(scored.skewness[own])
        self.states[cut.core] = states = scored.states[own]
        if self._keeps_totals:
            lost = self._surplus(result, (scored.signal + scored.residuals * self._sent.kept)[own])
            result -= lost
            totals[0] += (lost * (states == 0)).sum(axis=(0, 1), dtype=np.float64)
        untouched = states == AS_IT_WAS if self.repair else states >= AS_IT_WAS
        if not self.fill:
            untouched |= states == MISSING
        cube.measured.write(self.output, cut.core, cube.convert.restore(result), untouched)
        return totals

    def _judge(self, scored: Scored, stored: Array) -> None:
        """Sort the values that noise cannot explain into faults and scene, in place."""
        xp, scores, states = self.xp, scored.scores, scored.states
        if self.cube.faults.any:
            xp.copyto(states, STUCK, where=(states == UNKNOWN) & xp.isfinite(stored))
        far_out = states == OUTLYING
        if not self._checked.all():
            xp.copyto(states, IMPULSE, where=(impulses := far_out & (self._sent.checked == 0)))
            scores *= self._sent.checked
            far_out &= ~impulses
        if len((at := xp.unravel_index(xp.flatnonzero(far_out), scores.shape))[0]):
            is_impulse = ~has_company(scores, far_out, at, self._company)
            is_impulse &= self._sent.may_be_impulse[at[2]] > 0
            states[at] = xp.where(is_impulse, IMPULSE, AS_IT_WAS).astype(np.uint8)
            scores[at] *= ~is_impulse
        if self._clipped_at is not None:
            saturated = saturation.saturated(stored, self._clipped_at)
            xp.copyto(states, AS_IT_WAS, where=saturated)
            xp.copyto(scored.deviations, 0, where=saturated)

    def _kept_for_rarity(self, window: Window) -> Array:
        """The rarer a pixel's spectrum, the more of it lies outside the learnt spectra."""
        coefficients = self.estimate.coefficients[window]
        if self.estimate.basis is None or self._keeps_totals:
            return self.xp.zeros(coefficients.shape[:2], np.float32)
        squares = (coefficients * coefficients).reshape(-1, coefficients.shape[2])
        return self.xp.minimum(squares @ self._sent.rarity, 1).reshape(coefficients.shape[:2])

    def _surplus(self, result: Array, unlimited: Array) -> Array:
        """Counts cannot be negative, and raising those that were must add no light to a pixel."""
        xp, darkest = self.xp, self._sent.darkest
        scale, light = self.cube.convert.scale.astype(result.dtype), result - darkest
        raised = xp.maximum(darkest - unlimited, 0) @ scale
        return light * xp.minimum(raised / (light @ scale + 1e-30), 1)[:, :, None]

    def _restore_light(self, drift: HostArray, window: Window) -> None:
        """Add so many deviations to each band's plain values."""
        cube, xp, bands = self.cube, self.xp, self.xp.asarray(np.flatnonzero(drift))
        at = xp.asarray(cube.measured.active)[bands]
        before = self.output[window][:, :, at]
        step = self._deviation_at(before, bands) * xp.asarray(drift)[bands]
        after = self._within_limits(before + step, bands)
        self.output[window][:, :, at] = xp.where(
            self.states[window][:, :, bands] == 0, after, before
        )

    def _deviation_at(self, values: Array, bands: Array) -> Array:
        """Of the noise, in the data's own units as are the `values` of these `bands`."""
        offset, scale = self.cube.convert.offset[bands], self.cube.convert.scale[bands]
        law = DeviceLaw(*(part[bands] for part in self._law))
        return self.xp.sqrt(law.at((values - offset) / scale)) * scale

    def _within_limits(self, values: Array, bands: Array) -> Array:
        convert = self.cube.convert
        return self.xp.minimum(self.xp.maximum(values, convert.low[bands]), convert.high[bands])

    def _centred_signal(self, window: Window) -> Array:
        """A new array, which lacks the estimate's mean."""
        coefficients = self.estimate.coefficients[window]
        if self.estimate.basis is None:
            return coefficients.astype(self.cube.dtype, order="C")
        signal = coefficients.reshape(-1, coefficients.shape[2]) @ self._sent.basis
        return signal.reshape(*coefficients.shape[:2], -1)

    def _check_block(self, cut: Cut) -> Array | None:
        """Returns how much each band has gained."""
        cube, xp = self.cube, self.xp
        outer, own = (
            tuple(slice(part.start // 2, (part.stop + 1) // 2) for part in each)
            for each in (cut.outer, cut.within)
        )
        found, gain = last_check.scene_in(self._chance, *self._cells[:, *outer])[:, *own]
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
        after = self._within_limits(after, band)
        self.output[at] = xp.where(plain, after, before)
        gained = xp.where(plain, after - before, 0).sum(axis=0) / scale
        return xp.bincount(band, gained.astype(np.float64), cube.bands)
