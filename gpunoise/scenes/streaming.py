"""A whole streamed run: plan the tiles, fit once, denoise each tile."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array
from gpunoise.denoisers import Findings, Progress
from gpunoise.inputs import Cube
from gpunoise.scenes.budget import Budget
from gpunoise.scenes.method import Method, Recipe
from gpunoise.scenes.overview import Overview, look_over
from gpunoise.scenes.runner import Runner
from gpunoise.scenes.source import Reading, Source, Tile
from gpunoise.scenes.tiling import Cut, Overlap, cut, relative, whole


class Job(NamedTuple):
    """All that denoising a tile takes."""

    recipe: Recipe | None
    reading: Reading
    """With the scene's undeclared fill."""
    overlap: Overlap
    most_pixels: int
    """A larger tile is cut again, as when the scene has turned out to have many spectra."""
    findings: Findings


@dataclass(frozen=True)
class Plan:
    """What follows from a scene's shape and type, before any of it is read."""

    source: Source
    method: Method
    budget: Budget
    cuts: list[Cut]

    @classmethod
    def of(cls, source: Source, method: Method, budget: Budget) -> "Plan":
        """Refuses a scene that does not fit even in tiles."""
        footprint = method.footprint(source)
        method.excerpts(source)
        budget.excerpt_elements(source)
        pixels = budget.tile_pixels(source, footprint)
        return cls(
            source,
            method,
            budget,
            cut(whole(source.shape), source.shape, pixels, footprint.overlap),
        )

    def look_over(self, runner: Runner) -> Overview:
        source, budget = self.source, self.budget
        pixels = budget.tile_pixels(source, self.method.footprint(source))
        return look_over(
            runner, source, pixels, self.method.excerpts(source), budget.excerpt_elements(source)
        )

    def fit(self, runner: Runner) -> Job:
        overview = self.look_over(runner)
        recipe, noise, footprint = self.method.fit(runner, overview, self.budget)
        footprint = footprint or self.method.footprint(self.source)
        most = self.budget.tile_pixels(self.source, footprint)
        findings = Findings(noise, overview.fill_pixels, len(self.cuts))
        return Job(recipe, overview.source.reading, footprint.overlap, most, findings)


def denoise_tile(tile: Tile, job: Job, progress: Progress) -> Array:
    """The core of `tile`, as (rows, cols, bands)."""
    cube, (rows, cols, bands) = tile.cube, tile.cube.shape
    if job.recipe is None:
        return cube.values[tile.core].astype(cube.dtype, order="C")
    if rows * cols <= job.most_pixels:
        result = job.recipe.denoise(tile, progress)[tile.core]
    else:
        result = cube.xp.empty((*cube.values[tile.core].shape[:2], bands), cube.dtype)
        for part in cut(tile.core, cube.shape, job.most_pixels, job.overlap):
            denoised = job.recipe.denoise(tile.part(part.outer), progress)
            result[relative(part.core, tile.core)] = denoised[part.within]
    honour_metadata(job.reading, cube.part(tile.core), result)
    return result


def honour_metadata(reading: Reading, cube: Cube, result: Array) -> None:
    """Kept bands stay as they are even when gaps are filled, and valid values stay valid."""
    xp = cube.xp
    if reading.rules is not None and reading.rules.metadata.valid_range is not None:
        limited = xp.clip(result, *map(float, reading.rules.metadata.valid_range))
        xp.copyto(result, limited, where=result != cube.values)
    if reading.kept is not None:
        kept = xp.asarray(np.flatnonzero(reading.kept))
        result[:, :, kept] = cube.values[:, :, kept]
