"""Denoising a cube of many bands: as a few pictures, one for each of its spectra."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import sqrtm

from gpunoise.backend.arrays import Array, HostArray, namespace, send_together
from gpunoise.engine.inpainting import inpaint
from gpunoise.engine.tiling import Cut
from gpunoise.methods.auto import last_check
from gpunoise.methods.auto.errors import error_variance, interpolation_variance
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.nonlocal_filter import (
    BATCH,
    FAINT_PASSES,
    ChannelNoise,
    NonLocalFilter,
    Pass,
    batches,
    is_faint,
)
from gpunoise.methods.auto.pixels import MOST_EXACT_RANK, Fit, PixelModel
from gpunoise.methods.auto.scene_passes import Gaussianised
from gpunoise.methods.auto.standard import Window
from gpunoise.methods.auto.subspace import most_rank
from gpunoise.methods.auto.wavelet_pass import filter_wavelets
from gpunoise.methods.auto.writing import Estimate

_MOST_VARIANCE = 30.0
"""Of a coefficient. A pixel that tells almost nothing must not blur the groups that it joins."""
_PILOT_ERROR = 0.3
"""The variance of the first pass's result, relative to that of its input."""
_HALF_FILTERED = 12.0
"""The strength of a picture from which the filter removes half of the noise."""
_SHARE_LEFT = 0.8
"""Of the error that wavelets would leave, by groups of patches over many pictures."""
_UNEXPLAINED = 0.0008
"""The share of the noise's variance by which the learnt spectra are off."""
_WORTH_GROUPS = 1.0
_THRESHOLDS, _PILOT_THRESHOLDS = (1.0, 2.0), (0.8, 1.6)
"""Of the local energy of wavelet detail over the noise's: in a strong picture, and a faint one."""
_CLEAR = 64.0
"""A signal of this many times the noise's variance is clear enough for a pilot by wavelets."""
_CLEAR_PASS = Pass(2, 4, 96)
_FAINT_NOISE, _KEPT_OF_REAL = (22, 40), 0.18


class _Plan(NamedTuple):
    """How a cube's pictures are filtered. Wavelets take all that groups of patches do not."""

    grouped: int
    """How many of the strongest pictures are worth comparing patches for."""
    shrinks: bool
    """Whether their pilot comes from groups of patches too, and not from wavelets."""
    refines: bool
    """Whether a Wiener filter follows the pilot."""
    passes: tuple[Pass, Pass] | None = None


def _plan(effort: str, model: PixelModel) -> _Plan:
    if effort == "draft":
        # Wavelets take each picture alone, and each pixel's own posterior ties their noises.
        is_tied = model.noise.depends_on_signal and not model.is_linear
        return _Plan(min(model.rank, BATCH) * is_tied, is_tied, False)
    if is_faint(model.strengths + 1):
        return _Plan(1, True, effort != "low", FAINT_PASSES)
    is_clear = model.rank > BATCH and model.strengths.sum() > _CLEAR * len(model.mean)
    if effort == "high" or not is_clear:
        return _Plan(model.rank, True, effort != "low")
    if model.rank <= MOST_EXACT_RANK:
        return _Plan(BATCH, True, effort != "low")
    # A later batch follows the first one's groups, which gains little on pictures below the noise.
    further = int((model.strengths[BATCH::BATCH] > _WORTH_GROUPS).sum()) * (effort != "low")
    return _Plan(batches(model.rank)[further].stop, False, True, (_CLEAR_PASS, _CLEAR_PASS))


def floats_per_pixel(rank: int, weighted: bool) -> int:
    """For the coefficients, their pilot and their noise, and the filter's copies of one batch."""
    batch = min(rank, BATCH)
    return 3 * rank + 6 * batch + weighted * batch * (batch + 1) // 2 + 12


def _kept_share(model: PixelModel) -> float:
    """How much of the residual stays, so that detectors can invert the result's covariance.

    It follows the error that is left anyway. Where the noise is faint and the spectra are many,
    as in a scene from a good sensor, more of the scene lies outside them and pays for its noise.
    """
    left = 1 / (1 + (_HALF_FILTERED / model.strengths) ** 0.6)
    error = np.median((model.basis * model.projector) @ left)
    faint = np.interp(np.median(model.noise.spread), _FAINT_NOISE, (0, 1))
    many = min(1.5 * model.rank / most_rank(model.noise.information), 1) ** 2
    return float(np.clip(0.4 * error + _KEPT_OF_REAL * faint * many, 0.005, 0.23))


class _Variances:
    """Of the `noise` of the pictures, each alone."""

    def __init__(self, noise: list[ChannelNoise] | None) -> None:
        self._amounts = [amounts for amounts, _ in noise or ()]
        self._tables: list[Array] = []
        if noise is not None:
            diagonals = [np.einsum("tcc->tc", shapes).astype(np.float32) for _, shapes in noise]
            if all(amounts is self._amounts[0] for amounts in self._amounts):
                self._amounts, diagonals = self._amounts[:1], [np.hstack(diagonals)]
            self._tables = [*map(namespace(noise[0].amounts).asarray, diagonals)]

    def __call__(
        self, window: Window, pictures: slice = slice(0, None), first: int = 0
    ) -> Array | None:
        """In a `window` of some `pictures`, counted from the `first`. None stands for 1."""
        if not self._tables:
            return None
        xp, parts, start = namespace(self._tables[0]), [], -first
        for amounts, table in zip(self._amounts, self._tables, strict=True):
            stop = None if pictures.stop is None else max(pictures.stop - start, 0)
            chosen, start = table[:, max(pictures.start - start, 0) : stop], start + table.shape[1]
            if chosen.size:
                own = amounts[window]
                product = own * chosen if len(table) == 1 else own.reshape(-1, len(table)) @ chosen
                parts.append(product.reshape(*own.shape[:2], -1))
        return xp.maximum(parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=2), 1e-30)


class SubspaceFilter:
    """Denoises the coefficients of a gaussianised tile under a `learnt` model."""

    def __init__(self, learnt: AutoModel, seen: Gaussianised) -> None:
        self.cube, self.xp, self.values, self.present = (
            seen.cube,
            seen.cube.xp,
            seen.values,
            seen.present,
        )
        self.learnt, self.model = learnt, learnt.pixel_model(seen.cube)
        self.tables = learnt.channel_tables

    def denoise(self, effort: str, fill: bool, with_errors: bool = False) -> Estimate:
        model, noise, xp = self.model, self.model.noise, self.xp
        ratio = replace(noise, law=self.learnt.law).variance / noise.variance
        noisy, covariances = self._coefficients(ratio, None)
        absent = None if self.present.all() else xp.asarray(~self.present[:, :, None])
        if absent is not None:
            noisy = inpaint(noisy, ~absent)
        plan = _plan(effort, model)
        spatial = NonLocalFilter(
            self.tables,
            self.present,
            None if fill or self.present.all() else self.cube.measured.occupied,
            self.cube.progress,
            plan.passes,
        )
        leading, parts = np.s_[:, :, : plan.grouped], []
        if plan.grouped and plan.shrinks:
            parts.append(spatial.shrink(noisy[leading], covariances))
        if (first := plan.grouped * plan.shrinks) < model.rank:
            # A faint picture's detail must stand out further. A pilot may keep more of its noise.
            low, high = _PILOT_THRESHOLDS if plan.grouped else _THRESHOLDS
            thresholds = low + (high - low) / (1 + model.strengths[first:])
            parts.append(
                filter_wavelets(
                    noisy[:, :, first:],
                    self.tables,
                    thresholds,
                    partial(_Variances(covariances), first=first),
                )
            )
        denoised = parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=2)
        del parts
        if plan.grouped and plan.refines:
            if not model.is_linear and (noise.depends_on_signal or noise.bounds.any):
                del noisy, covariances
                noisy, covariances = self._coefficients(ratio, denoised)
            if absent is not None:
                xp.copyto(noisy, denoised, where=absent)
            denoised[leading] = spatial.wiener(
                noisy[leading].copy(), denoised[leading], covariances
            )
        variances = _Variances(covariances)
        if not noise.has_few_counts:
            denoised = self._checked(noisy, denoised, variances)
        scale = self.learnt.scale[:, None]
        kept = np.clip(1.2 - 2.4 * ratio, _kept_share(model), 1)
        # Another machine's decomposition may give the basis other signs.
        mixing = np.linalg.lstsq(self.learnt.spectra / scale, model.basis)[0]
        basis = self.learnt.refined_spectra / scale @ mixing
        estimate = Estimate(denoised, basis, model.mean, kept, np.sqrt(model.strengths + 1))
        if not with_errors:
            return estimate
        errors = error_variance(
            denoised,
            1.0 if covariances is None else variances(np.s_[:, :]),
            _SHARE_LEFT if plan.grouped else 1.0,
        )
        if absent is not None and fill:
            errors += interpolation_variance(denoised, ~absent)
        return estimate._replace(errors=errors, unexplained=_UNEXPLAINED)

    def _checked(self, noisy: Array, filtered: Array, variances: _Variances) -> Array:
        """With what the filter dimmed, which may be too faint to show in single bands."""
        denoised, rank = self.xp.empty_like(filtered), self.model.rank
        chance = last_check.limits_of_chance(self.xp, self.tables, np.full(rank, 1 / rank), rank)

        def check(cut: Cut) -> None:
            deviation = 1.0 if (own := variances(cut.outer)) is None else self.xp.sqrt(own)
            block = last_check.give_back(noisy[cut.outer], filtered[cut.outer], deviation, chance)
            denoised[cut.core] = block[cut.within]

        self.cube.over_blocks("Checking", check, 2 * last_check.CELL_REACH, 4)
        return denoised

    def _coefficients(
        self, ratio: HostArray, pilot: Array | None
    ) -> tuple[Array, list[ChannelNoise] | None]:
        """Each pixel's coefficients as its own spectrum tells them, and their noise."""
        cube, xp, model = self.cube, self.xp, self.model
        shape, parts = (cube.rows, cube.cols), batches(model.rank)
        coefficients = xp.empty((*shape, model.rank), cube.dtype)
        usual = model.coefficient_noise(ratio)
        if model.is_linear:

            def project_strip(window: Window) -> None:
                values = self.values[window].reshape(-1, cube.bands)
                coefficients[window] = model.project(values).reshape(-1, cube.cols, model.rank)

            cube.over_strips("Projecting", project_strip)
            amounts = xp.ones((*shape, 1), np.float32)
            if model.noise.depends_on_signal:
                relative = model.relative_variance(coefficients.reshape(-1, model.rank))
                amounts[:, :, 0] = relative.reshape(shape)
            elif np.allclose(usual, np.eye(model.rank), atol=1e-3):
                return coefficients, None
            return coefficients, [ChannelNoise(amounts, usual[None, part, part]) for part in parts]

        # The faint batches keep only their variances, so that memory stays below the cube's.
        entries: list[tuple[HostArray, ...]] = [np.tril_indices(parts[0].stop)]
        entries += [np.diag_indices(part.stop - part.start) for part in parts[1:]]
        noise, places = [], []
        for part, (first, second) in zip(parts, entries, strict=True):
            root = sqrtm(usual[part, part]).real
            shapes = root[first, :, None] * root[second, None, :]
            shapes = (shapes + shapes.mT) * np.where(first == second, 0.5, 1)[:, None, None]
            noise.append(ChannelNoise(xp.empty((*shape, len(first)), np.float32), shapes))
            row, col = first + part.start, second + part.start
            places.append(row * (row + 1) // 2 + col)
        diagonal, *places = send_together(xp, np.cumsum(np.arange(1, model.rank + 1)) - 1, *places)
        doubt = cube.send(_PILOT_ERROR * model.leverage * model.noise.variance)

        def solve_strip(window: Window) -> None:
            data, shift = cube.read_spectra(window)
            if pilot is None:
                values = self.values[window].reshape(-1, cube.bands)
                around, fit = model.project(values), model.linear_fit(values)
            else:
                around = pilot[window].reshape(-1, model.rank)
                fit = Fit(model.signal(around), doubt, None)
            weights = model.weigh(data, shift, fit)
            posterior = model.solve(weights.weight, weights.target, around)
            mean = xp.where(posterior.failed[0][:, None], around, posterior.mean[0].T)
            coefficients[window] = mean.reshape(-1, cube.cols, model.rank)
            covariance = posterior.covariance[0]
            scale = _MOST_VARIANCE / xp.maximum(covariance[diagonal].max(axis=0), _MOST_VARIANCE)
            for (amounts, _), place in zip(noise, places, strict=True):
                amounts[window] = (covariance[place] * scale).T.reshape(-1, cube.cols, len(place))

        cube.over_strips("Projecting", solve_strip, model.packed)
        if not self.present.all():
            absent = xp.asarray(~self.present[:, :, None])
            for (amounts, _), (first, second) in zip(noise, entries, strict=True):
                xp.copyto(amounts, xp.asarray((first == second).astype(np.float32)), where=absent)
        return coefficients, noise
