"""Denoising a few bands, or unrelated ones, as their principal pictures.

Noise that follows the signal is first made even. Noise that is coarse, or that drowns single
pixels, is also removed from the picture at half its size, and so on down.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.engine.inpainting import halved
from gpunoise.methods.auto.errors import error_variance, interpolation_variance
from gpunoise.methods.auto.mending import MendedPicture, impulsive_bands
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.nonlocal_filter import FAINT_PASSES, NonLocalFilter, Pass, is_faint
from gpunoise.methods.auto.points import with_points_kept
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.methods.auto.wavelet_pass import filter_wavelets
from gpunoise.methods.auto.writing import Estimate
from gpunoise.noise import grain
from gpunoise.noise.factors import colouring
from gpunoise.noise.faults.isolated_impulses import local_medians
from gpunoise.noise.in_pictures import excerpt, moments, stabilised
from gpunoise.noise.variance import VarianceLaw
from gpunoise.ops.blur import blur
from gpunoise.ops.wavelet_filter import SHARES, WHITE_DETAIL, levels_of, wavelet_filter

_DOUBT_AT_EDGES = 0.1
"""The variance of the first pass's error, as a share of the variance among its neighbours."""
_GRAIN_LEVELS, _GRAIN_STRENGTH = 3, 1.8
"""Patches that share their noise seem to agree, so grain is filtered as if it were stronger."""
_COLOUR_DETAIL = 0.3
"""The share of luminance's grain that colour is filtered for as well. Beside edges, where a
camera dares not smooth it, colour has far more noise than its flattest blocks show."""
_GRAIN_PASSES = {
    1: (Pass(5, 3, 64), Pass(7, 4, 64, 0.7)),
    3: (Pass(3, 3, 96), Pass(5, 4, 64, 0.7)),
}
_LEAST_SIDE = 16
"""Of a picture at half its size."""
_NEIGHBOURS = 3
"""How many bands or pages are filtered together if all of them have too little in common."""
_GAIN_ALONE = 0.9
"""A band alone has larger patches, which gain more over wavelets."""
_PULL = 0.5
"""How far values are moved to their pilot before the noise is made even. Short of 1 it keeps more
of their information, and above 0 it shortens their long tail."""
_UNSEEN, _UNSEEN_GRAIN = 0.018, 0.06
"""The error from texture that the filter takes for noise, as a share of the noise's variance."""
_KEPT = 0.01
_CLEAR, _ALL_DETAIL = 1000.0, 0.8
"""A picture's variance over the noise's, and the share of that noise which wavelets must leave."""
_DRAFT_CAUTION, _DRAFT_VARIANCE = 1.6, 8.0
"""How much further than the noise's a faint picture's wavelet detail must stand out, and the
variance of a picture in which half of that is enough."""


def choose_group(picture: Array, known: Array, law: VarianceLaw) -> tuple[int, HostArray]:
    """How many neighbouring bands to filter together, and the loadings of each group of them.

    The choice is that whose principal pictures a wavelet filter would clean best.
    """
    stable, bands = stabilised(picture, law), picture.shape[2]
    covariance, risks, options = moments(stable, known)[1], [], []
    detail = stable = excerpt(stable, (1 << 19) // bands)
    for group in (bands, _NEIGHBOURS, 1)[: 3 if bands > _NEIGHBOURS + 1 else 1]:
        loadings = np.zeros((bands, bands))
        for part in groups_of(bands, group):
            energies, axes = np.linalg.eigh(covariance[part, part])
            loadings[part, part] = (axes * np.sqrt(np.maximum(energies, 1e-12)))[:, ::-1]
        options.append((group, loadings))
        if bands > _NEIGHBOURS + 1:
            axes = (loadings / np.linalg.norm(loadings, axis=0)).astype(stable.dtype)
            risk = _wavelet_risk(detail @ namespace(stable).asarray(axes))
            risks.append(risk * (_GAIN_ALONE if group == 1 else 1))
    return options[int(np.argmin(risks)) if risks else 0]


def _wavelet_risk(pictures: Array) -> float:
    """The error that an oracle's Wiener filter would leave, from the local energy of the detail."""
    xp, risk = namespace(pictures), 0
    for level, variance, share in zip(levels_of(pictures), WHITE_DETAIL, SHARES, strict=True):
        energy = blur(level.energy, 2 * level.step) / variance
        risk = risk + share * xp.maximum(1 - 1.3 / xp.maximum(energy, 1), 0).mean()
    return float(risk)


def groups_of(bands: int, group: int) -> list[slice]:
    return [slice(first, min(first + group, bands)) for first in range(0, bands, group)]


class _Channels(NamedTuple):
    """From some bands with even noise of 1 to the channels that are filtered, and back."""

    to_channels: Array
    to_bands: Array
    variances: HostArray


@dataclass(frozen=True)
class _Level:
    """The noise of a group of bands at one size, and how it is filtered there."""

    law: VarianceLaw
    spatial: NonLocalFilter
    channels: _Channels
    effort: str
    coarser: int
    """How many smaller sizes follow."""
    too_sparse: int
    """At how many sizes, from this one on, pixels hold too few counts to compare patches."""

    def denoise(
        self, values: Array, mend: Callable[[Array], Array] | None = None, rounds: int = 1
    ) -> Array:
        """`mend` gives better `values` from a first estimate, in so many `rounds`."""
        coarse = None
        if self.coarser and min(values.shape[:2]) >= (4 if self.too_sparse else 2 * _LEAST_SIDE):
            coarse = self._halved(values.shape).denoise(_half_size(values))
        if coarse is not None and self.too_sparse:
            signal = _double_size(coarse, values.shape)
            rest, variance = values - signal, self.law.at(signal)
            detail = wavelet_filter(rest, variance, 6.0) - blur(blur(blur(rest, 1), 2), 4)
            return self._with_light_kept(values, signal + detail)

        signal = None
        if self.law.depends_on_signal:
            signal = wavelet_filter(values, self.law.on(values).at, 3.0)
        noisy = self._even(values, signal)
        is_draft = self.effort == "draft" or (self.effort != "high" and self._is_all_detail(noisy))
        for _ in range(rounds):
            if is_draft:
                denoised = filter_wavelets(noisy, self.spatial.tables, self._draft_thresholds)
            else:
                denoised = self.spatial.shrink(noisy, None)
            signal = self._uneven(values, denoised)
            if mend is not None:
                values = mend(signal)
            if mend is not None or self.law.depends_on_signal:
                noisy = self._even(values, signal)
        if not is_draft and self.effort != "low":
            pilot = self._even(signal, signal) if self.law.depends_on_signal else denoised
            signal = self._uneven(values, self.spatial.wiener(noisy, pilot, None))
        if coarse is None:
            return signal
        # Patches cannot see the noise in waves broader than they are.
        change = _double_size(coarse - _half_size(signal), values.shape)
        signal += change if self.spatial.is_correlated else blur(change, 1) / 2
        return self._with_light_kept(values, signal) if self.law.depends_on_signal else signal

    def _is_all_detail(self, channels: Array) -> bool:
        """Whether detail stands so far above the noise that no filter could remove much of it."""
        return self.channels.variances.min() > _CLEAR and _wavelet_risk(channels) > _ALL_DETAIL

    @property
    def _draft_thresholds(self) -> HostArray:
        """A faint picture's detail must stand out further. One of many holds more scene."""
        variances = self.channels.variances
        extra = _DRAFT_CAUTION / (1 + (len(variances) > _NEIGHBOURS))
        return 1 + extra / (1 + variances / _DRAFT_VARIANCE)

    def _halved(self, shape: tuple[int, ...]) -> "_Level":
        spatial, tables = self.spatial, grain.halved_table(self.spatial.tables)
        ratio = float(tables[:, 0, 0].sum() / spatial.tables[:, 0, 0].sum())
        present = halved(spatial.present.astype(np.uint8)) > 0
        wanted = None if spatial.wanted is None else halved(spatial.wanted.astype(np.uint8)) > 0
        passes = spatial.passes if spatial.is_correlated or self.too_sparse else None
        spatial = replace(
            spatial, tables=tables / ratio, present=present, wanted=wanted, passes=passes
        )
        return replace(
            self,
            law=self.law.scaled(ratio),
            spatial=spatial,
            coarser=self.coarser - 1,
            too_sparse=max(self.too_sparse - 1, 0),
        )

    def _even(self, values: Array, pilot: Array | None) -> Array:
        """As channels with noise of 1. Noise that follows the signal needs a `pilot`."""
        law, xp = self.law.on(values), namespace(values)
        if pilot is None or not self.law.depends_on_signal:
            return _times(values, self.channels.to_channels / xp.sqrt(law.a)[:, None])
        # A pilot that is far too dark would make its value's noise seem far too large.
        pilot = (
            xp.maximum(pilot, law.dark + (blur(pilot, 1) - law.dark) / 4)
            if pilot is not values
            else pilot
        )
        centre = law.stabilise(pilot)
        stable = centre + (law.stabilise(pilot + _PULL * (values - pilot)) - centre) / _PULL
        return _times(stable, self.channels.to_channels)

    def _uneven(self, values: Array, channels: Array) -> Array:
        """The signal of `values`, from their denoised `channels`."""
        law, xp = self.law.on(values), namespace(values)
        if not self.law.depends_on_signal:
            return _times(channels, self.channels.to_bands * xp.sqrt(law.a))
        return self._with_light_kept(
            values, law.unstabilise(_times(channels, self.channels.to_bands))
        )

    def _with_light_kept(self, values: Array, signal: Array) -> Array:
        """Patches with a long tail find few matches, and lose light in proportion to the noise."""
        xp, law = namespace(values), self.law.on(values)
        darkest = law.dark - xp.minimum(law.a / xp.maximum(law.b, 1e-30), 5 * xp.sqrt(law.a))
        for _ in range(2):
            deviation = xp.sqrt(law.at(signal := xp.maximum(signal, darkest)))
            signal += deviation * _spread_out(values - signal, deviation)
        return xp.maximum(signal, darkest)


def _times(picture: Array, matrix: Array) -> Array:
    return (picture.reshape(-1, len(matrix)) @ matrix).reshape(*picture.shape[:2], -1)


def _half_size(picture: Array) -> Array:
    """The means of 2×2 pixels."""
    means = halved(picture) / 4
    for along, length in ((means, picture.shape[0]), (means.swapaxes(0, 1), picture.shape[1])):
        along[-1] *= 1 + length % 2
    return means


def _double_size(picture: Array, shape: tuple[int, ...]) -> Array:
    """Interpolated linearly to this `shape`."""
    return blur(picture.repeat(2, axis=0).repeat(2, axis=1), 1)[: shape[0], : shape[1]]


def _spread_out(residual: Array, weights: Array, halvings: int = 3) -> Array:
    """The ratio of the two over some 40 pixels around each."""
    if not halvings:
        return blur(blur(residual, 1), 2) / blur(blur(weights, 1), 2)
    return _double_size(
        _spread_out(halved(residual), halved(weights), halvings - 1), residual.shape
    )


def sparse_levels(model: AutoModel) -> int:
    """How often a picture must be halved until the pixels that hold its light hold a count each."""
    law = model.law
    mean, variance = (
        -law.dark + law.terms[0] / np.maximum(law.terms[1], 1e-30),
        (model.spread / model.scale) ** 2 - 1,
    )
    if not law.terms[1].all() or law.terms[2].any():
        return 0
    counts = np.median((mean + np.maximum(variance, 0) / np.maximum(mean, 1e-30)) / law.terms[1])
    return int(np.clip(np.ceil(-np.log(max(counts, 1e-9)) / np.log(4)), 0, 5))


def denoise_pictures(
    model: AutoModel, cube: StandardCube, effort: str, fill: bool, with_errors: bool = False
) -> Estimate:
    """The signal of a tile whose bands share no spectra."""
    noise, tables = model.element_noise(cube), model.channel_tables
    picture = MendedPicture.under(cube, noise)
    present = to_host(picture.known.any(axis=2))
    wanted = None if fill or present.all() else cube.measured.occupied
    has_grain, has_impulses = model.noise.grain[:, 1:].any(), impulsive_bands(noise).any()
    if len(tables) == 3:
        tables = tables + np.c_[[0, 1, 1]][:, :, None] * _COLOUR_DETAIL * tables[0]
    spatial = NonLocalFilter(tables, present, wanted, cube.progress)
    # Mended values improve with each pass that they take part in.
    damaged = bool(has_impulses or model.information.mean() < 0.99)
    rounds = 1 + damaged * {"draft": 0, "low": 0, "normal": 1, "high": 3}[effort]
    signal, too_sparse = picture.values.copy(), sparse_levels(model)
    needs_mending = has_impulses or noise.bounds.any or not picture.complete
    noiseless = replace(noise, law=model.law).variance < noise.variance * np.where(
        model.noise_share < 0.5, 0.5, 0
    )
    workable = noise.law.where(noiseless, model.law)

    for part in groups_of(cube.bands, model.group):

        def mend(estimate: Array, part: slice = part) -> Array:
            signal[:, :, part] = estimate
            doubt = _DOUBT_AT_EDGES * local_medians(signal)[1]
            picture.mend(noise, signal, doubt, cube.shift(np.s_[:, :]))
            return picture.values[:, :, part]

        if noiseless[part].all() and not needs_mending:
            continue
        law, channels = workable.of_bands(part), _channels(model, cube, part)
        passes, coarser = None, too_sparse
        if has_grain:
            law = law.scaled(_GRAIN_STRENGTH)
            passes, coarser = _GRAIN_PASSES.get(len(channels.variances)), _GRAIN_LEVELS - 1
        elif is_faint(channels.variances / (1 + law.depends_on_signal * 0.6)):
            passes, coarser = FAINT_PASSES, max(too_sparse, 1)
        level = _Level(law, replace(spatial, passes=passes), channels, effort, coarser, too_sparse)
        found = level.denoise(picture.values[:, :, part], mend if needs_mending else None, rounds)
        if law.depends_on_signal:
            found = with_points_kept(picture.values[:, :, part], found, law.on(found))
        signal[:, :, part] = found
    kept = np.where(noiseless, 1, _KEPT * (model.group > _NEIGHBOURS))
    errors = error_variance(signal, workable.at(signal), 0.9) if with_errors else None
    if errors is not None and needs_mending:
        # A value that mending has moved far tells nothing of its own.
        moved = cube.read(np.s_[:, :]) - picture.values
        if (shift := cube.shift(np.s_[:, :])) is not None:
            moved -= shift
        errors += interpolation_variance(signal, moved * moved < 4 * workable.at(signal))
    unexplained = _UNSEEN_GRAIN if has_grain else _UNSEEN
    return Estimate(signal, None, np.zeros(cube.bands), kept, None, errors, unexplained)


def _channels(model: AutoModel, cube: StandardCube, part: slice) -> _Channels:
    loadings = model.spectra[part, part]
    root = colouring(model.lags[:, part]) if model.group == cube.bands else np.eye(len(loadings))
    whitening = np.linalg.inv(root)
    axes, deviations, _ = np.linalg.svd(whitening @ loadings)
    if len(model.noise.grain) == len(loadings) == 3:
        # The grain was measured on bands of one unit, whose deviations its shares explain.
        levels = np.sqrt(model.noise.grain.sum(axis=1) @ grain.OPPONENT**2)
        axes, root, whitening = grain.OPPONENT.T, np.diag(1 / levels), np.diag(levels)
    return _Channels(cube.send(whitening.T @ axes), cube.send((root @ axes).T), deviations**2)
