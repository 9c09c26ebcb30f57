"""Each band's noise level by one of the estimators, from the excerpts of a surveyed scene."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.engine.bands import ActiveBands, Measurements
from gpunoise.engine.excerpts import ExcerptSize
from gpunoise.engine.executor import Executor
from gpunoise.engine.survey import Survey
from gpunoise.engine.tile import Tile
from gpunoise.inputs import Cube
from gpunoise.noise import across_bands, diagonal_detail
from gpunoise.noise.faults.isolated_impulses import find_impulses
from gpunoise.noise.gated_dct import gated_dct_levels
from gpunoise.noise.in_pictures import excerpt, excerpt_lines, picture_noise
from gpunoise.noise.levels import FEW_BANDS, MAX_BANDS, are_colours
from gpunoise.noise.planes import MIN_SIDE, Planes, in_batches, measure_planes
from gpunoise.progress import Progress

ESTIMATORS = ("auto", "em", "mad", "std")
MAX_COMPONENTS = 32
MEASURING = "Measuring the noise"
PICTURE_ELEMENTS = 1 << 22
_SHAPED_PIXELS = 1 << 17
"""From which the noise's growth with the light, and its grain, are measured."""
_CLEARLY_LOWER = 0.9


def picture_excerpt(bands: int, elements: int | None = None) -> ExcerptSize:
    """Pieces of a scene that are large enough to be judged as pictures."""
    run = 64 if bands < FEW_BANDS else 16
    return ExcerptSize(max((elements or PICTURE_ELEMENTS) // bands, 4 * run**2), run)


def has_many_bands(shape: tuple[int, int, int]) -> bool:
    """Whether the other bands of a scene of this `shape` can tell each one's noise."""
    rows, cols, bands = shape
    return FEW_BANDS <= bands <= MAX_BANDS and rows * cols >= across_bands.LEAST_PIXELS


def best_levels(survey: Survey, executor: Executor) -> HostArray:
    """From the other bands where there are enough, else from a band's own picture, else NaN.

    The survey's first excerpt gives the spectra, and its last the pictures.
    """
    bands = survey.bands if has_many_bands(survey.shape) else None
    measure = partial(_best_levels, bands, survey.statistics.lows == survey.statistics.highs)
    return executor.call(MEASURING, measure, survey.excerpts[0], survey.excerpts[-1])


def _best_levels(
    bands: ActiveBands | None, constant: HostArray, grid: Tile, pictures: Tile, progress: Progress
) -> HostArray:
    if bands is None:
        return _whole_levels(pictures.cube)
    levels = np.where(constant, 0.0, np.nan)
    rough = levels.copy()
    if len(bands.indices) >= FEW_BANDS:
        levels[bands.indices], rough[bands.indices] = across_bands.levels_across_bands(
            Measurements(grid, bands), Measurements(pictures, bands)
        )
    if len(left := np.flatnonzero(np.isnan(levels))):
        levels[left] = measure_planes(pictures.cube, gated_dct_levels, left)
    return np.where(np.isnan(levels), rough, levels)


def _whole_levels(cube: Cube) -> HostArray:
    """The root mean square of the noise in each of a few pictures, impulses included."""
    xp, white = cube.xp, measure_planes(cube, gated_dct_levels)
    if not len(noisy := np.flatnonzero(white > 0)):
        return white
    lines = [
        excerpt_lines(length, other, _SHAPED_PIXELS)
        for length, other in (cube.shape[:2], cube.shape[1::-1])
    ]
    part = cube.read((xp.asarray(lines[0])[:, None], xp.asarray(lines[1])))
    planes = Planes(Cube(part, (), None), noisy.tolist())
    units = np.full(3, planes.units.max()) if are_colours(planes.units) else planes.units
    picture = xp.ascontiguousarray(planes.screened(strict=False).transpose(1, 2, 0))
    picture *= xp.asarray((planes.units / units).astype(np.float32))
    plain = white[noisy] / units
    found = np.sqrt(picture_noise(picture, plain).variance)
    # What leaves most pixels alone is scene, unless it behaves as impulses do.
    if (lowered := found < _CLEARLY_LOWER * plain).any():
        picture = excerpt(xp.where(xp.isnan(picture), 0, picture), _SHAPED_PIXELS // 2)
        ends = to_host(xp.stack([picture.min(axis=(0, 1)), picture.max(axis=(0, 1))]))
        found = np.where(lowered & find_impulses(picture, ends)[0].any(axis=0), plain, found)
    white[noisy] = np.where(np.isfinite(found), found, plain) * units
    return white


@dataclass(frozen=True)
class Estimator:
    """One of `ESTIMATORS` with its settings, checked. `estimate_sigma` explains them."""

    name: str
    wavelet: Any
    components: int | None

    def __post_init__(self) -> None:
        if self.name not in ESTIMATORS:
            raise ValueError(
                f"Unknown method {self.name!r}. Choose one of: {', '.join(ESTIMATORS)}."
            )
        count = self.components
        if count is not None and not (
            isinstance(count, Integral) and 1 <= int(count) <= MAX_COMPONENTS
        ):
            raise ValueError(f"components must be from 1 to {MAX_COMPONENTS}, not {count!r}.")

    def check(self, shape: tuple[int, int, int]) -> None:
        """Refuse a scene of this `shape` if it is too small to be judged."""
        if min(shape[:2]) < MIN_SIDE and not (self.name == "auto" and has_many_bands(shape)):
            raise ValueError(
                f"{shape[0]}×{shape[1]} pixels are too few to judge the noise. It takes "
                f"{MIN_SIDE}×{MIN_SIDE}, or for 'auto' {across_bands.LEAST_PIXELS} pixels of "
                f"{FEW_BANDS} bands or more."
            )

    def excerpts(self, executor: Executor) -> tuple[ExcerptSize, ...]:
        """What it judges. The paper's estimators take all of a scene that is in memory."""
        shape = executor.source.shape
        if self.name == "auto":
            return (ExcerptSize.grid(shape[2]),) * has_many_bands(shape) + (
                picture_excerpt(shape[2]),
            )
        if executor.tile is not None:
            return (ExcerptSize(executor.source.pixels),)
        return (picture_excerpt(shape[2], 4 * PICTURE_ELEMENTS)._replace(run=64),)

    def levels(self, survey: Survey, executor: Executor) -> HostArray:
        """Each band's level, or NaN for one with too little data."""
        if self.name == "auto":
            levels = best_levels(survey, executor)
        else:
            levels = executor.call(MEASURING, self._from_detail, survey.excerpts[-1])
        if np.isnan(levels).all():
            raise ValueError(
                f"Too much is missing to judge the noise: it takes about {MIN_SIDE}×{MIN_SIDE} "
                "neighbouring pixels without a gap."
            )
        return levels

    def mixture(self, picture: Tile, progress: Progress) -> diagonal_detail.WaveletMixture:
        """The Gaussians that "em" fits to a `picture` of one band."""
        filters, (planes,) = (
            diagonal_detail.orthogonal_wavelet(self.wavelet),
            in_batches(picture.cube),
        )
        for strict in (True, False) if planes.extremes[1] > planes.extremes[0] else ():
            detail = diagonal_detail.diagonal_detail(planes.screened(strict), filters)
            if mixture := diagonal_detail.describe_mixture(
                detail, planes.units[0], self.components
            ):
                return mixture
        raise ValueError("The picture is constant or mostly missing, so there is no detail to fit.")

    def _from_detail(self, pictures: Tile, progress: Progress) -> HostArray:
        filters = diagonal_detail.orthogonal_wavelet(self.wavelet)

        def estimator(planes: Array) -> HostArray:
            detail = diagonal_detail.diagonal_detail(planes, filters)
            if self.name == "em":
                return diagonal_detail.em_levels(detail, self.components)
            if self.name == "mad":
                return diagonal_detail.mad_levels(detail)
            return diagonal_detail.std_levels(detail)

        return measure_planes(pictures.cube, estimator)
