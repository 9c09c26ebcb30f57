"""BM3D and EPLL, one tile at a time, with each band's level and contrast found once."""

from dataclasses import dataclass

import numpy as np

from gpunoise.api import band_levels
from gpunoise.backend.arrays import Array, HostArray
from gpunoise.denoisers import Progress
from gpunoise.denoisers.classical.bandwise import bytes_per_element, denoise_bands
from gpunoise.denoisers.classical.epll.contrast import contrasts
from gpunoise.denoisers.classical.epll.prior import PatchPrior
from gpunoise.noise.model import NoiseModel
from gpunoise.noise.survey import BandSurvey, Survey, survey
from gpunoise.options import picture_method
from gpunoise.scenes.budget import Budget, Footprint
from gpunoise.scenes.excerpts import Lines, Wanted
from gpunoise.scenes.method import Fitted
from gpunoise.scenes.overview import Overview
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Source, Tile
from gpunoise.scenes.tiling import Overlap

OVERLAP = Overlap(24, 12)
"""Patches lie 3 or 4 apart."""
_COLOURS = 3


@dataclass(frozen=True)
class Bandwise:
    name: str
    prior: PatchPrior | None
    given: NoiseModel | None
    fill: bool

    def footprint(self, source: Source) -> Footprint:
        bands, dtype = source.shape[2], source.result_dtype
        at_once = min(bands, _COLOURS) * bytes_per_element(dtype)
        return Footprint(OVERLAP, bands * dtype.itemsize + at_once)

    def excerpts(self, source: Source) -> list[Wanted]:
        return Wanted.for_levels(source.shape[2])

    def fit(self, runner: Runner, overview: Overview, budget: Budget) -> Fitted:
        return Fitted(runner.call("Measuring the noise", _learn, overview.excerpts, self))


@dataclass(frozen=True)
class BandwiseRecipe:
    method: Bandwise
    bands: BandSurvey
    levels: HostArray
    contrasts: HostArray

    def denoise(self, found: Survey, lines: Lines, progress: Progress) -> Array:
        method = picture_method(self.method.name, self.method.prior)
        return denoise_bands(found, self.levels, method, self.method.fill, progress, self.contrasts)


def _learn(excerpts: list[Tile], method: Bandwise, progress: Progress) -> BandwiseRecipe | None:
    found, xp = survey(excerpts[0].cube), excerpts[0].cube.xp
    if not len(found.active):
        return None
    levels = band_levels(found, method.given, progress, excerpts[-1].cube)
    sample, noise = found.read(found.sample_at), levels[found.active]
    # A band without noise is not filtered, so its unit does not matter.
    units = np.where(noise > 0, noise, np.ptp(found.limits, axis=0))
    standard = ((sample - xp.asarray(found.limits[0])) / xp.asarray(units)).T
    present = ~xp.isnan(standard)
    measured = contrasts(xp.where(present, standard, 0), present, noise=1)
    return BandwiseRecipe(method, found.of_bands(), levels, measured)
