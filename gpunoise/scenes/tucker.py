"""The Tucker methods, one tile at a time. Their own small tiles share nothing but the model."""

import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, Namespace, move
from gpunoise.backend.memory import chunk_elements
from gpunoise.denoisers import Progress
from gpunoise.denoisers.tucker import tiles
from gpunoise.denoisers.tucker.block import Shared
from gpunoise.denoisers.tucker.factors import Basis
from gpunoise.denoisers.tucker.fit import learn, precisely_enough, stream
from gpunoise.denoisers.tucker.scene import LEARNING_ELEMENTS, TILE, Scene
from gpunoise.denoisers.tucker.settings import Settings
from gpunoise.denoisers.tucker.spectral import SpectralModel, Start
from gpunoise.denoisers.tucker.start import find_start
from gpunoise.errors import ConvergenceWarning
from gpunoise.noise.levels import FEW_BANDS
from gpunoise.noise.mixture import MixturePosterior
from gpunoise.noise.survey import BandSurvey, Survey, survey
from gpunoise.scenes.budget import Budget, Footprint
from gpunoise.scenes.excerpts import Lines, Wanted
from gpunoise.scenes.method import Fitted
from gpunoise.scenes.overview import Overview
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Source, Tile
from gpunoise.scenes.tiling import Overlap

_FLOATS_WHILE_LEARNING = 16
"""For each element of the tiles that are learnt from."""


def _moved(basis: Basis, xp: Namespace, dtype: Any) -> Basis:
    arrays = (move(getattr(basis, field.name), xp) for field in fields(basis))
    return Basis(*(each.astype(dtype) if each.dtype.kind == "f" else each for each in arrays))


@dataclass(frozen=True)
class TuckerRecipe:
    bands: BandSurvey
    settings: Settings
    model: SpectralModel
    passes: int
    shared: Shared
    """Without its tables, which `mixtures` give."""
    mixtures: list[MixturePosterior]
    ranks: tuple[int, int]

    def denoise(self, found: Survey, lines: Lines, progress: Progress) -> Array:
        return precisely_enough(
            lambda chosen: self._denoise(found, chosen, progress), self.settings
        )

    def _denoise(self, found: Survey, settings: Settings, progress: Progress) -> Array:
        cube, xp, dtype = found.cube, found.cube.xp, settings.precision or self.model.dtype
        model = replace(self.model, basis=_moved(self.model.basis, xp, dtype))
        scene = Scene(found, Start(model, self.passes), settings)
        scene.ranks = self.ranks
        shared = self.shared._replace(
            spectral_basis=_moved(self.shared.spectral_basis, xp, dtype),
            tables=tuple(map(model.table, self.mixtures)),
        )
        output = cube.values.astype(cube.dtype, order="C")
        cuts, chunk = tiles.cut(found.occupied, scene.side), chunk_elements(xp) // len(found.active)
        batches = tiles.batches(xp, cuts, chunk)
        stream(scene, shared, batches, lambda *done: scene.write(output, *done), progress)
        return output


@dataclass(frozen=True)
class Tucker:
    settings: Settings
    fill = False

    @property
    def side(self) -> int:
        return int(self.settings.tile or TILE)

    def footprint(self, source: Source) -> Footprint:
        bands, size = source.shape[2], source.result_dtype.itemsize
        return Footprint(Overlap(0, self.side), (bands + min(bands, 48)) * size + 16)

    def excerpts(self, source: Source) -> list[Wanted]:
        if self.settings.tile is None and self.settings.spatial_ranks != (None, None):
            raise MemoryError(
                "Ranks along rows or columns apply to the whole scene, and this one is denoised in "
                "parts. Give tile= as well, or leave those ranks as None."
            )
        bands = source.shape[2]
        # With few bands the first levels come from pictures, which need larger pieces.
        first = Wanted.spectra(bands) if bands >= FEW_BANDS else Wanted.blocks(bands)
        return [first, Wanted.blocks(bands, self.side)]

    def fit(self, runner: Runner, overview: Overview, budget: Budget) -> Fitted:
        size = _FLOATS_WHILE_LEARNING * overview.source.result_dtype.itemsize
        held = sum(excerpt.cube.values.nbytes for excerpt in overview.excerpts)
        elements = min(LEARNING_ELEMENTS, (budget.total - held) // size)
        shared = replace(self.settings, tile=self.side), elements
        recipe, converged = runner.call("Fitting", _learn, overview.excerpts, shared)
        if not converged and self.settings.tolerance > 0:
            warnings.warn(self.settings.unsettled, ConvergenceWarning, stacklevel=2)
        return Fitted(recipe)


def _learn(
    excerpts: list[Tile], shared: Any, progress: Progress
) -> tuple[TuckerRecipe | None, bool]:
    (settings, elements), found = shared, survey(excerpts[0].cube)
    if not len(found.active):
        return None, True
    bands = found.of_bands()

    def attempt(settings: Settings) -> tuple[TuckerRecipe, bool]:
        start = find_start(found, settings)
        scene = Scene(bands.of_part(excerpts[1].cube), start, settings)
        if elements < LEARNING_ELEMENTS:
            scene.learning_pixels = elements // len(found.active)
        inference, converged, *_ = learn(scene, settings, progress)
        dtype, learnt = start.model.dtype, inference.shared
        model = replace(start.model, basis=_moved(start.model.basis, np, dtype))
        learnt = learnt._replace(spectral_basis=_moved(learnt.spectral_basis, np, dtype), tables=())
        return TuckerRecipe(
            bands, settings, model, start.passes, learnt, inference.mixtures, scene.ranks
        ), converged

    return precisely_enough(attempt, settings)
