"""The work of the last pass on one tile."""

from dataclasses import dataclass, replace

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine import gaps
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.budget import Footprint
from gpunoise.engine.executor import Executor
from gpunoise.engine.fill import put_fill_back
from gpunoise.engine.source import TileReader
from gpunoise.engine.survey import Survey
from gpunoise.engine.tile import Tile
from gpunoise.engine.tiling import cut, relative
from gpunoise.inputs import Cube
from gpunoise.io.lazy import strips
from gpunoise.methods.interface import Extras, Repair, TileDenoiser
from gpunoise.progress import Progress


@dataclass(frozen=True)
class Filling:
    """What inpainting takes beyond the method's own."""

    band_means: HostArray
    """Of all bands."""
    backdrop: gaps.Backdrop | None = None
    spread: HostArray | None = None
    """Each active band's standard deviation, which is the error wherever the backdrop shows."""

    @classmethod
    def find(cls, bands: ActiveBands, survey: Survey, executor: Executor, reach: int) -> "Filling":
        """For a method that sees so many pixels into a hole."""
        if not (survey.has_holes and len(bands.with_data)):
            return cls(survey.means)
        sample = to_host(Measurements(survey.excerpts[0], bands).sample().thinned(2000).read())
        spread = np.ma.array(sample, np.float64, mask=np.isnan(sample)).std(axis=0).filled(0)
        return cls(survey.means, gaps.find_backdrop(executor, bands, reach), spread)

    def span_holes(self, measured: Measurements, output: Array, std: Array | None) -> None:
        """Show the backdrop in the wide holes of a whole tile."""
        if self.backdrop is None:
            return
        self.backdrop.show_through(measured, output)
        if std is not None and self.spread is not None:
            errors = np.broadcast_to(self.spread, self.backdrop.means.shape)
            replace(self.backdrop, means=errors).show_through(measured, std)


@dataclass(frozen=True)
class SceneJob:
    """All that denoising a tile of one scene takes. Calling it gives each layer of its core."""

    denoiser: TileDenoiser | None
    bands: ActiveBands
    reader: TileReader
    footprint: Footprint
    most_pixels: int
    """A larger tile is cut again, as when the scene has turned out to have many spectra."""
    filling: Filling | None
    extras: tuple[str, ...]
    """The fields of `Extras` that follow the denoised values."""

    def __call__(self, tile: Tile, progress: Progress) -> tuple[Array, ...]:
        cube, core = tile.cube, tile.cube.part(tile.core)
        if cube.shape[0] * cube.shape[1] <= self.most_pixels:
            return self._finish(core, [each[tile.core] for each in self._work(tile, progress)])
        tile.buffers.clear()
        layers: list[Array] = []
        for part in cut(tile.core, cube.shape, self.most_pixels, self.footprint.overlap):
            pieces = self._work(tile.part(part), progress)
            layers = layers or [
                cube.xp.empty((*core.shape[:2], each.shape[2]), each.dtype) for each in pieces
            ]
            for at, layer in enumerate(layers):
                layer[relative(part.core, tile.core)] = pieces[at][part.within]
            del pieces
        return self._finish(core, layers)

    def _work(self, tile: Tile, progress: Progress) -> list[Array]:
        """Each layer of the whole tile, with all its bands."""
        measured, cube = Measurements(tile, self.bands), tile.cube
        types, shape = (
            {"std": cube.dtype, "repairs": np.uint8},
            (*cube.shape[:2], len(measured.active)),
        )
        extras = Extras(**{name: cube.xp.zeros(shape, types[name]) for name in self.extras})
        output = self._denoise(measured, progress, extras)
        extras = Extras(
            *(None if each is None else _in_all_bands(each, measured) for each in extras)
        )
        if self.filling is not None:
            self.filling.span_holes(measured, output, extras.std)
        return [output, *(getattr(extras, name) for name in self.extras)]

    def _denoise(self, measured: Measurements, progress: Progress, extras: Extras) -> Array:
        if self.denoiser is not None and measured.occupied.any():
            return self.denoiser.denoise(measured, progress, extras)
        return measured.cube.values.astype(measured.cube.dtype, order="C")

    def _finish(self, core: Cube, layers: list[Array]) -> tuple[Array, ...]:
        """Settle, in place, all that the method has no say in."""
        result, extras = layers[0], Extras(**dict(zip(self.extras, layers[1:], strict=True)))
        if self.filling is not None:
            gaps.fill_idle_bands(core, self.bands.with_data, self.filling.band_means, result)
            put_fill_back(core, result)
        self.reader.honour_metadata(core, result)
        if extras.std is not None:
            self._finish_std(core, extras.std)
        if extras.repairs is not None and self.filling is not None:
            self._finish_repairs(core, result, extras.repairs)
        return tuple(layers)

    def _finish_std(self, core: Cube, std: Array) -> None:
        """NaN is for every value that the method has not estimated."""
        xp, idle = core.xp, np.setdiff1d(self.bands.indices, self.bands.with_data)
        if len(idle):
            std[:, :, xp.asarray(idle)] = 0
        if core.fill is not None:
            xp.copyto(std, 0, where=core.fill[:, :, None])
        xp.copyto(std, np.nan, where=std == 0)

    def _finish_repairs(self, core: Cube, result: Array, repairs: Array) -> None:
        """The method knows neither of the gaps that were filled for it, nor of those put back."""
        xp = core.xp
        for rows in strips(core.shape, result.dtype.itemsize):
            changed = xp.isfinite(result[rows]) & (result[rows] != core.values[rows])
            filled = changed * np.uint8(Repair.FILLED)
            xp.copyto(repairs[rows], filled, where=xp.isnan(core.read(rows)))


def _in_all_bands(values: Array, measured: Measurements) -> Array:
    """The active bands' `values`, with zeros for the others."""
    if values.shape == measured.cube.shape:
        return values
    spread = measured.xp.zeros(measured.cube.shape, values.dtype)
    spread[:, :, measured.xp.asarray(measured.active)] = values
    return spread
