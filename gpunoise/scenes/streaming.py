"""A whole streamed run: plan the tiles, fit once, denoise each tile."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray
from gpunoise.denoisers import Findings, Progress
from gpunoise.denoisers.auto.run import fill_idle_bands
from gpunoise.inputs import Cube
from gpunoise.noise.fill import put_fill_back
from gpunoise.scenes.budget import Budget
from gpunoise.scenes.holes import Backdrop, find_backdrop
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
    means: HostArray | None
    """Of the bands, if gaps are to be filled."""
    backdrop: Backdrop | None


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
        return look_over(runner, source, pixels, self.method.excerpts(source), budget)

    def fit(self, runner: Runner) -> Job:
        overview = self.look_over(runner)
        recipe, noise, footprint = self.method.fit(runner, overview, self.budget)
        footprint = footprint or self.method.footprint(self.source)
        most = self.budget.tile_pixels(self.source, footprint)
        findings = Findings(noise, overview.fill_pixels, len(self.cuts))
        means, backdrop = overview.means if self.method.fill else None, None
        if self.method.fill and recipe is not None:
            backdrop = find_backdrop(runner, overview, recipe.bands, most, footprint.overlap.halo)
        reading = overview.source.reading
        return Job(recipe, reading, footprint.overlap, most, findings, means, backdrop)


def denoise_tile(tile: Tile, job: Job, progress: Progress) -> Array:
    """The core of `tile`, as (rows, cols, bands)."""
    cube, core = tile.cube, tile.cube.part(tile.core)
    if cube.shape[0] * cube.shape[1] <= job.most_pixels:
        result = _denoise(tile, job, progress)[tile.core]
    else:
        result = cube.xp.empty(core.shape, cube.dtype)
        for part in cut(tile.core, cube.shape, job.most_pixels, job.overlap):
            place = relative(part.core, tile.core)
            result[place] = _denoise(tile.part(part.outer), job, progress)[part.within]
    if job.means is not None:
        active = np.arange(0) if job.recipe is None else job.recipe.bands.active
        fill_idle_bands(core, active, job.means, result)
        put_fill_back(core, result)
    honour_metadata(job.reading, core, result)
    return result


def _denoise(tile: Tile, job: Job, progress: Progress) -> Array:
    found = None if job.recipe is None else job.recipe.bands.of_part(tile.cube)
    if job.recipe is None or found is None or not found.occupied.any():
        output = tile.cube.values.astype(tile.cube.dtype, order="C")
    else:
        output = job.recipe.denoise(found, tile.lines, progress)
    if job.backdrop is not None and found is not None:
        job.backdrop.show_through(found, tile.lines, output)
    return output


def honour_metadata(reading: Reading, cube: Cube, result: Array) -> None:
    """Kept bands stay as they are even when gaps are filled, and valid values stay valid."""
    xp = cube.xp
    if reading.rules is not None and reading.rules.metadata.valid_range is not None:
        limited = xp.clip(result, *map(float, reading.rules.metadata.valid_range))
        xp.copyto(result, limited, where=result != cube.values)
    if reading.kept is not None:
        kept = xp.asarray(np.flatnonzero(reading.kept))
        result[:, :, kept] = cube.values[:, :, kept]
