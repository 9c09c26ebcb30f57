"""Learning the noise of a few bands, or of unrelated ones, from each pixel's neighbours."""

from dataclasses import replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace, to_host
from gpunoise.engine.inpainting import neighbour_sums
from gpunoise.methods.auto.first_look import FirstLook, FittedNoise
from gpunoise.methods.auto.mending import IMPULSE_ROUNDS, MendedPicture, impulsive_bands
from gpunoise.methods.auto.model import AutoModel
from gpunoise.methods.auto.pictures import choose_group
from gpunoise.noise.bounds import Bounds
from gpunoise.noise.elements import LEAST_SHARE, ElementNoise
from gpunoise.noise.faults.isolated_impulses import find_impulses, local_medians
from gpunoise.noise.faults.lone_values import fall_independently
from gpunoise.noise.faults.picture_stripes import find_stripes
from gpunoise.noise.in_pictures import PictureNoise, excerpt, moments, picture_levels, picture_noise
from gpunoise.noise.variance import VarianceLaw
from gpunoise.ops.quantiles import order_statistics

_MOST_CLIPPED = 0.15
_MOST_GROWTH = 15
_NO_NOISE = 1e-4
"""Of the least variance that can be worked with."""
_JUDGED_PIXELS = 1 << 16
_CROWDING = 15.0
"""A deviation over the distance of the nearest quarter, under a signal far beyond the bound."""


class PictureLearner:
    """Learns from the excerpt that a first `look` was taken at."""

    def __init__(self, look: FirstLook) -> None:
        self.look, self.cube, self.xp = look, look.cube, look.cube.xp
        self.picture = picture = MendedPicture(look.cube)
        self.usable, self.present = picture.known, np.ones(self.cube.bands)
        """With `present`, each band's share of measured values among those that can be used."""
        if not picture.complete:
            # Interpolation keeps the noise of small gaps, but a hole has none.
            near = neighbour_sums(picture.known.astype(np.float32)) > 0
            self.usable = picture.known | (neighbour_sums((~near).astype(np.float32)) == 0)
            counts = [part.sum(axis=(0, 1)) for part in (picture.known, self.usable)]
            known, usable = to_host(self.xp.stack(counts))
            self.present = known / np.maximum(usable, 1)

    def learn(self) -> AutoModel:
        look, cube, picture = self.look, self.cube, self.picture
        noise = self._without_impulses(look.noise)
        if noise.bounds.any:
            self._avoid_clipped_areas(noise)
        levels = self._levels()
        for axis in (0, 1):
            if (
                offsets := find_stripes(
                    picture.values,
                    np.nan_to_num(levels, nan=1) / self._dimming(noise) + 1e-30,
                    axis,
                )
            ) is not None:
                cube.offsets[axis] = cube.send(offsets)
                picture.values = picture.values - self.xp.expand_dims(cube.send(offsets), 1 - axis)
                levels = self._levels()

        found = picture_noise(self._usable_values(), levels, picture.values)
        law = self._plausible(found, noise)
        workable = law.at_least(look.least_variance)
        mean, covariance = moments(picture.values, picture.known)
        signal_variance = np.maximum(np.diag(covariance) - law.at(mean), 0) / (1 + law.terms[2])
        information = np.maximum(self.present, 0.02)
        noise = replace(
            noise,
            law=workable,
            signal_mean=mean,
            signal_variance=signal_variance,
            information=information,
        )
        if found.is_counts:
            noise = replace(noise, bounds=Bounds.open(cube.bands))
        fault_share = noise.share + noise.share_at_clip
        # Without other bands to vouch for it, a lone value is an impulse only where many are.
        repairable = impulsive_bands(noise)[1]
        fitted = FittedNoise(
            noise, law, fault_share, repairable, found.lags, cube.stripe_sizes, grain=found.grain
        )
        if (given := look.given) is not None:
            lags = given.band_correlation[cube.measured.active].T
            fitted = replace(fitted, lags=lags if lags.any() else found.lags)
            if given.sigma[cube.measured.active].all():
                fitted = replace(
                    fitted, pixel_correlation=given.pixel_correlation, grain=given.grain
                )
        group, loadings = choose_group(picture.values, picture.known, look.given_law(workable))
        look = replace(look, bounds=Bounds.open(cube.bands)) if found.is_counts else look
        return AutoModel.of(look, fitted, mean, loadings, group)

    def _without_impulses(self, plain: ElementNoise) -> ElementNoise:
        """Replace impulses by the median around them, in the bands that have any."""
        picture, cube, before = self.picture, self.cube, self.picture.values
        extremes = cube.standard(Bounds(*[cube.measured.extremes] * 2)).clipped_at
        shares, rough = find_impulses(excerpt(before, _JUDGED_PIXELS), extremes)
        while shares.any() and not plain.has_few_counts:
            share, at_ends = np.maximum(shares, LEAST_SHARE)
            clipped_at = np.where(shares[1] > 0, extremes, plain.bounds.clipped_at)
            bounds, levels = replace(plain.bounds, clipped_at=clipped_at), rough
            noise = replace(plain, share=share, share_at_clip=at_ends, bounds=bounds)
            for _ in range(IMPULSE_ROUNDS):
                law = VarianceLaw.constant(np.fmax(levels**2, self.look.least_variance))
                noise = picture.mend(replace(noise, law=law), *local_medians(picture.values), None)
                levels = self._levels() / self._dimming(noise)
            moved = self.xp.abs(picture.values - before) > cube.send(3 * np.sqrt(law.terms[0]))
            # A share far above that of the isolated pixels has grown into thin strokes.
            as_seen = noise.share < _MOST_GROWTH * shares.sum(axis=0)
            sound = fall_independently(moved & picture.known) & as_seen | ~shares.any(axis=0)
            if sound.all():
                return noise
            picture.values, shares = before, shares * sound
        trace = np.full(cube.bands, LEAST_SHARE)
        return replace(plain, share=trace, share_at_clip=trace)

    def _avoid_clipped_areas(self, noise: ElementNoise) -> None:
        """Where many values are clipped, so is the noise."""
        values, (low, high) = self.picture.values, self.cube.send(noise.bounds.clipped_at)
        share = ((values <= low) | (values >= high)).astype(np.float32)
        for _ in range(3):
            share = (share + neighbour_sums(share)) / 9
        usable = self.usable & (share < _MOST_CLIPPED)
        self.usable = self.xp.where(usable.mean(axis=(0, 1)) > 0.1, usable, self.usable)

    def _usable_values(self) -> Array:
        values = self.picture.values
        return values if bool(self.usable.all()) else self.xp.where(self.usable, values, np.nan)

    def _levels(self) -> HostArray:
        """Each band's level by its own picture, or NaN if that is too small."""
        levels = picture_levels(self._usable_values())
        if np.isnan(levels).any() and not bool(self.usable.all()):
            levels = np.where(np.isnan(levels), picture_levels(self.picture.values), levels)
        return levels

    def _dimming(self, noise: ElementNoise) -> HostArray:
        """A mended value lacks its own noise, and cancels fine detail in its neighbours'."""
        sound = np.maximum(1 - noise.share - noise.share_at_clip, 0.1)
        return np.sqrt(sound) * np.maximum(self.present, 0.3) ** 0.85

    def _plausible(self, found: PictureNoise, noise: ElementNoise) -> VarianceLaw:
        # A picture too small to judge has the level that the other bands gave it, if any.
        unjudged = VarianceLaw.constant(np.full(self.cube.bands, float(self.picture.complete)))
        law = found.law.scaled(self._dimming(noise) ** -2).where(
            np.isfinite(found.variance), unjudged
        )
        if noise.bounds.any and not found.is_counts:
            most = _room_beside(self.cube.send(noise.bounds.clipped_at), self.picture.values) ** 2
            law = law.where(
                law.terms[1:].any(axis=0) | (law.terms[0] < most),
                VarianceLaw.constant(np.minimum(most, 1e30)),
            )
        return law.at_least(_NO_NOISE * self.look.least_variance)


def _room_beside(bounds: Array, picture: Array) -> HostArray:
    """The most noise that each band can have, by how close its values come to its two `bounds`.

    Noise that is clipped scatters the other values over a good part of its deviation. The faint
    wings of points of light on a flat ground crowd far closer.
    """
    values = excerpt(picture, _JUDGED_PIXELS).reshape(-1, picture.shape[2])
    distances = namespace(values).minimum(values - bounds[0], bounds[1] - values)
    nearest = order_statistics(distances, distances > 0, (0.25,))[0]
    return np.nan_to_num(_CROWDING * nearest, nan=np.inf)
