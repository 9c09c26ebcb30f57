"""How the noise's variance grows with the signal: read noise, shot noise and speckle in one law."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpunoise.backend.arrays import Array, HostArray, namespace

_LEAST_COUNT = 0.03


@dataclass(frozen=True)
class VarianceLaw:
    """The variance at a signal x is a + b u + c u², with u = max(x − `dark`, 0) in each band."""

    dark: HostArray
    terms: HostArray
    """(3, bands): a, b and c. None is negative, so the law keeps its digits over many decades."""

    @classmethod
    def constant(cls, variance: HostArray) -> "VarianceLaw":
        return cls(np.zeros(len(variance)), np.outer([1, 0, 0], variance))

    @classmethod
    def of_curve(cls, curve: HostArray, mean: HostArray, dark: HostArray) -> "VarianceLaw":
        """From a (3, bands) polynomial in the distance from `mean`, which holds down to `dark`.

        Where that is NaN, it holds for as long as it falls and keeps 3% of its value at the mean.
        """
        a, b, c = curve[0], np.maximum(curve[1], 0), np.maximum(curve[2], 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = np.fmin(b / (2 * c), 1.94 * a / (b + np.sqrt(b * b - 3.88 * a * c)))
        away = np.where(np.isnan(dark), -np.where(b > 0, reach, 0), dark - mean)
        terms = np.stack([a + away * (b + away * c), b + 2 * away * c, c])
        return cls(mean + away, np.maximum(terms, np.outer([1e-14, 0, 0], a)))

    def curve(self, mean: HostArray) -> HostArray:
        """(3, bands): the law as a polynomial in the distance from `mean`."""
        (a, b, c), away = self.terms, mean - self.dark
        return np.stack([a + away * (b + away * c), b + 2 * away * c, c])

    @property
    def depends_on_signal(self) -> bool:
        return bool(self.terms[1:].any())

    def mean(self, signal_mean: HostArray, signal_variance: HostArray) -> HostArray:
        """The mean variance over a scene whose bands have these moments."""
        return self.at(signal_mean) + self.terms[2] * signal_variance

    def floored(self, least: HostArray) -> "VarianceLaw":
        """With no variance below `least`, nor below that of a small fraction of one count."""
        return self.at_least(np.maximum(least, _LEAST_COUNT * self.terms[1] ** 2))

    def at_least(self, variance: HostArray) -> "VarianceLaw":
        return VarianceLaw(self.dark, np.maximum(self.terms, np.outer([1, 0, 0], variance)))

    def skewness(self, signal: HostArray) -> HostArray:
        """Of the noise, at a `signal` on the host."""
        return self.on(signal).skewness(signal, np.sqrt(self.at(signal)))

    def scaled(self, factor: HostArray | float) -> "VarianceLaw":
        """With `factor` times the variance."""
        return VarianceLaw(self.dark, self.terms * factor)

    def in_units(self, offset: HostArray, scale: HostArray) -> "VarianceLaw":
        """The law of (value − offset) / scale."""
        return VarianceLaw((self.dark - offset) / scale, self.terms * scale ** np.c_[-2:1])

    def of_bands(self, chosen: HostArray | slice) -> "VarianceLaw":
        return VarianceLaw(self.dark[chosen], self.terms[:, chosen])

    def where(self, chosen: HostArray, otherwise: "VarianceLaw") -> "VarianceLaw":
        """This law in the `chosen` bands, and `otherwise` in the rest."""
        dark = np.where(chosen, self.dark, otherwise.dark)
        return VarianceLaw(dark, np.where(chosen, self.terms, otherwise.terms))

    def on(self, like: Array) -> "DeviceLaw":
        """On the device, and in the type, of the array `like`."""
        table = np.vstack([self.dark, self.terms]).astype(like.dtype)
        return DeviceLaw(*namespace(like).asarray(table))

    def at(self, signal: Array) -> Array:
        """The variance where the bands, along the last axis, have this `signal`."""
        return self.on(signal).at(signal)


class DeviceLaw(NamedTuple):
    """A `VarianceLaw` beside the arrays that it is used on."""

    dark: Array
    a: Array
    b: Array
    c: Array

    def at(self, signal: Array) -> Array:
        light = namespace(signal).maximum(signal - self.dark, 0)
        return self.a + light * (self.b + light * self.c)

    def skewness(self, signal: Array, deviation: Array) -> Array:
        """Of the noise, given its `deviation`. Counts and speckle both have V′ / √V."""
        light = namespace(signal).maximum(signal - self.dark, 0)
        return (self.b + 2 * self.c * light) / deviation

    def stabilise(self, values: Array) -> Array:
        """∫ dx / √V from the dark level, under which the noise has a variance of about 1."""
        xp, above = namespace(values), values - self.dark
        light, floor, rate = xp.maximum(above, 0), xp.sqrt(self.a), self._rate
        rise = light * (self.b + light * self.c)
        rise /= xp.sqrt(self.a + rise) + floor
        growth = (rise + rate * light) * (2 * rate / (2 * rate * floor + self.b))
        return xp.log1p(growth) / rate + xp.minimum(above, 0) / floor

    def unstabilise(self, stable: Array) -> Array:
        """The inverse of `stabilise`."""
        xp, rate = namespace(stable), self._rate
        angle = xp.minimum(xp.maximum(stable, 0) * rate, 40)
        linear = xp.sinh(angle) / rate + xp.minimum(stable, 0)
        return self.dark + xp.sqrt(self.a) * linear + self.b * (xp.sinh(angle / 2) / rate) ** 2

    @property
    def _rate(self) -> Array:
        return namespace(self.c).maximum(namespace(self.c).sqrt(self.c), 1e-12)


def fit_terms(powers: HostArray, squares: HostArray) -> tuple[HostArray, HostArray]:
    """The least-squares terms, none negative, and the χ² by which they beat a constant.

    The (5, bands) `powers` are the weighted sums of 1 to u⁴, and the (3, bands) `squares` those of
    the squared residuals times 1 to u². Each weight is one over the variance of such a square.
    """
    size = np.sqrt(np.maximum(powers[::2], 1e-300))
    matrices = powers.T[:, np.add.outer(range(3), range(3))] / (
        size.T[:, :, None] * size.T[:, None]
    )
    targets, best, score = (squares / size).T, np.zeros((len(size.T), 3)), np.zeros(len(size.T))
    for used in np.array(list(itertools.product((1, 0), repeat=3)))[:-1]:
        only = matrices * np.outer(used, used) + np.diag(1 - used + 1e-6)
        terms = np.linalg.solve(only, (targets * used)[:, :, None])[:, :, 0]
        reached = np.where((terms >= 0).all(axis=1), (terms * targets).sum(axis=1), 0)
        best, score = np.where((reached > score)[:, None], terms, best), np.maximum(reached, score)
    return best.T / size, np.maximum(score - targets[:, 0] ** 2, 0)
