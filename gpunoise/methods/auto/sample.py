"""A grid of a cube's pixels, and their values as they would be under plain Gaussian noise."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, to_host
from gpunoise.backend.memory import chunk_elements
from gpunoise.backend.threads import map_chunks
from gpunoise.methods.auto.pixels import PixelModel
from gpunoise.methods.auto.standard import StandardCube
from gpunoise.methods.auto.subspace import Moments
from gpunoise.ops.quantiles import order_statistics

_WHOLE = np.s_[:, :]


class GridMoments(NamedTuple):
    """The bands' plain means and variances, then their moments when noisy pixels count less."""

    mean: HostArray
    variance: HostArray
    weighted_mean: HostArray
    covariance: HostArray


class GridSample:
    """`data` and the gaussianised `values` are (pixels, bands). Empty pixels hold `centre`."""

    def __init__(self, cube: StandardCube, spread: HostArray) -> None:
        self.cube, self.xp, self._spread = cube, cube.xp, spread
        xp, data = cube.xp, cube.read(_WHOLE)
        self.shape, self.data = data.shape, data.reshape(-1, cube.bands)
        absent = xp.isnan(self.data)
        self.present = to_host(~absent.all(axis=1)).reshape(self.shape[:2])
        self.pixels = max(int(self.present.sum()), 1)
        gaps = to_host(absent.sum(axis=0)) if bool(absent.any()) else np.zeros(cube.bands)
        self.observed = (len(absent) - gaps) / self.pixels
        """Each band's share of the pixels that have any data."""
        self.complete = bool(self.observed.min() == 1)

        self.values = xp.where(absent, 0, self.data) if gaps.any() else self.data.copy()
        totals = to_host(xp.ones(len(absent), cube.dtype) @ self.values)
        self.centre = totals / np.maximum(len(absent) - gaps, 1)
        if gaps.any():
            xp.copyto(self.values, cube.send(self.centre), where=absent)
        step = 2 * chunk_elements(xp) // cube.bands
        self._chunks = [slice(start, start + step) for start in range(0, len(absent), step)]
        self._sources: dict[int, tuple[Array, Array]] = {}
        self._emphasis: Array | None = None

    def moments(self) -> GridMoments:
        weighted_mean, covariance = self._weighted_moments(self.values)
        if self._emphasis is None:
            return GridMoments(weighted_mean, np.diag(covariance), weighted_mean, covariance)
        shares = self.cube.send(self.present.reshape(-1) / self.pixels)
        mean, square = to_host(self.xp.stack([shares @ self.values, shares @ self.values**2]))
        return GridMoments(mean.astype(np.float64), square - mean**2, weighted_mean, covariance)

    def covariance_within_lines(self, axes: list[int]) -> HostArray:
        """With the means of the rows (axis 0) or columns (1) taken out, and so any stripes."""
        cube, xp, centre = self.cube, self.xp, self.cube.send(self.centre)
        within, present = self.values.reshape(self.shape) - centre, cube.send(self.present)
        for axis in axes:
            ones = xp.ones(self.shape[1 - axis], cube.dtype)
            sums = ones @ (within if axis == 0 else within.reshape(len(ones), -1))
            counts = xp.maximum(present.sum(axis=1 - axis), 1)[:, None]
            means = xp.expand_dims(sums.reshape(-1, cube.bands) / counts, 1 - axis)
            within -= means if self.present.all() else means * present[:, :, None]
        within += centre
        covariance = self._weighted_moments(within.reshape(self.values.shape))[1]
        return covariance / np.prod([1 - 1 / self.shape[1 - axis] for axis in axes])

    def _weighted_moments(self, values: Array) -> tuple[HostArray, HostArray]:
        moments = Moments(self.cube, self.centre, self._spread)
        weights = self.cube.send(self.present.reshape(-1))
        weights = weights if self._emphasis is None else weights * self._emphasis
        # Each part's sums are bands × bands, so many bands take long parts.
        step = max(self._chunks[0].stop, self.cube.bands**2 // 256)
        chunks = [slice(start, start + step) for start in range(0, len(values), step)]
        parts = map_chunks(self.xp, lambda at: moments.of(values[at], weights[at]), chunks)
        return moments.finish(functools.reduce(operator.iadd, parts))

    def emphasise(self, model: PixelModel) -> None:
        """From now on, let noisy pixels count less."""
        parts = map_chunks(self.xp, lambda at: model.emphasis(self.values[at]), self._chunks)
        self._emphasis = self.xp.concatenate(parts)

    def signal_quantiles(self, model: PixelModel, shares: tuple[float, ...]) -> HostArray:
        """(shares, bands): of the signal that `model` sees in some of the pixels."""
        some = np.flatnonzero(self.present)[:: max(1, self.pixels // 1500) | 1]
        signal = model.signal(model.project(self.values[self.xp.asarray(some)]))
        return order_statistics(signal, signal == signal, shares)

    def weigh(self, model: PixelModel, afresh: bool = False) -> HostArray:
        """Take one more step with every pixel, and return the sums of `inlier_weights`."""
        shift = self.cube.shift(_WHOLE)
        if shift is not None:
            shift = self.xp.broadcast_to(shift, self.shape).reshape(self.data.shape)
        if afresh:
            self._sources.clear()
        self.centre = model.mean
        return to_host(
            sum(map_chunks(self.xp, functools.partial(self._weigh, model, shift), self._chunks))
        )

    def _weigh(self, model: PixelModel, shift: Array | None, at: slice) -> Array:
        data, shift = self.data[at], None if shift is None else shift[at]
        if model.is_linear:
            model.gaussianise(data, shift, 2, self.values[at])
            fit = model.linear_fit(self.values[at])
        elif at.start in self._sources:
            fit = model.fit(*self._sources[at.start])
        else:
            fit = model.first_fit(data, shift)
        weights = model.weigh(data, shift, fit)
        if not model.is_linear:
            self.values[at] = model.within_reach(weights.gaussianised)
        self._sources[at.start] = weights.weight, weights.target
        return weights.sums
