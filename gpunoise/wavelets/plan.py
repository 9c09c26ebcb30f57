"""Turns a call's wavelets, modes and axes into levels for the kernels, once for each shape."""

import functools
import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pywt
from numpy.exceptions import AxisError

from gpunoise.backend.arrays import Namespace
from gpunoise.ops.wavelet_axis import analysis_axis, synthesis_axis
from gpunoise.ops.wavelet_cascade import Cascade, values_per_block
from gpunoise.ops.wavelet_level import Level

FilterBank = tuple[tuple[float, ...], ...]
_MODE_NAMES = {pywt.Modes.from_object(name): name for name in pywt.Modes.modes}


class Transform(NamedTuple):
    """A filter bank, a mode and an axis for each step. It is hashable."""

    banks: tuple[FilterBank, ...]
    modes: tuple[str, ...]
    axes: tuple[int, ...]


def transform(wavelet: Any, mode: Any, axes: Iterable[int], ndim: int) -> Transform:
    """Check and complete a call's arguments for an array of `ndim` dimensions."""
    if isinstance(wavelet, str) and isinstance(mode, str):
        return _named_transform(wavelet, mode, tuple(axes), ndim)
    return _transform(wavelet, mode, tuple(axes), ndim)


def _transform(wavelet: Any, mode: Any, axes: tuple[int, ...], ndim: int) -> Transform:
    for axis in axes:
        if not -ndim <= axis < ndim:
            raise AxisError(axis, ndim)
    modes = _per_axis("modes", mode, len(axes))
    return Transform(
        tuple(map(_filter_bank, _per_axis("wavelets", wavelet, len(axes)))),
        tuple(_MODE_NAMES[pywt.Modes.from_object(each)] for each in modes),
        tuple(int(axis) % ndim for axis in axes),
    )


_named_transform = functools.lru_cache(maxsize=256)(_transform)


def _per_axis(name: str, given: Any, count: int) -> list[Any]:
    single = isinstance(given, str | Integral) or not isinstance(given, Iterable)
    values = [given] if single else list(given)
    if len(values) not in (1, count):
        raise ValueError(f"Got {len(values)} {name} for {count} axes. Give one, or one for each.")
    return values * (count // len(values))


def _filter_bank(wavelet: Any) -> FilterBank:
    if isinstance(wavelet, str):
        wavelet = pywt.Wavelet(wavelet)
    if not isinstance(wavelet, pywt.Wavelet):
        raise ValueError(
            f"{wavelet!r} is not a discrete wavelet. Give a Wavelet, or a name from "
            "wavelist(kind='discrete')."
        )
    return tuple(map(tuple, wavelet.filter_bank))


@functools.lru_cache(maxsize=256)
def wavelet_of(bank: FilterBank) -> Any:
    """PyWavelets' object for these filters."""
    return pywt.Wavelet(filter_bank=bank)


def extrapolates_far(steps: Transform, shape: tuple[int, ...]) -> bool:
    """Whether a straight line is drawn further than the axis that it continues is long.

    Its samples then dwarf the data, and single precision would lose the data in their sum.
    """
    return "smooth" in steps.modes and any(
        mode == "smooth" and shape[axis] < len(bank[0])
        for bank, mode, axis in zip(*steps, strict=True)
    )


@functools.lru_cache(maxsize=512)
def levels(
    xp: Namespace,
    device: int | None,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    steps: Transform,
    inverse: bool,
) -> tuple[Level, ...]:
    """The kernel calls in the order they run. Neighbouring axes are fused, last ones first."""
    groups, stop = [], len(steps.axes)
    while stop:
        fused = stop > 1 and steps.axes[stop - 2] + 1 == steps.axes[stop - 1]
        groups.append(range(stop - 1 - fused, stop))
        stop = groups[-1].start
    make_axis, filters = (synthesis_axis, slice(2, 4)) if inverse else (analysis_axis, slice(2))
    result = []
    for group in groups if inverse else reversed(groups):
        first, last = steps.axes[group[0]], steps.axes[group[-1]] + 1
        if 0 in shape[first:last]:
            raise ValueError(f"Cannot transform an empty axis, as in the shape {shape}.")
        axes = tuple(
            make_axis(xp, dtype, np.array(steps.banks[step][filters]), steps.modes[step], length)
            for step, length in zip(group, shape[first:last], strict=True)
        )
        shape = (*shape[:first], *(axis.outputs for axis in axes), *shape[last:])
        result.append(Level(axes, math.prod(shape[:first]), math.prod(shape[last:]), shape))
    return tuple(result)


@functools.lru_cache(maxsize=512)
def cascade(
    xp: Namespace,
    device: int | None,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    steps: Transform,
    count: int,
    most_values: int,
) -> Cascade | None:
    """The next `count` levels as one launch, if they fuse two axes and have so few values."""
    planned: list[Level] = []
    for _ in range(count):
        level, *others = levels(np, None, dtype, shape, steps, False)
        if others or len(level.axes) != 2 or 0 in shape or values_per_block(level) > most_values:
            return None
        if dtype == np.float32 and extrapolates_far(steps, shape):
            return None
        planned.append(level)
        shape = level.shape
    return Cascade.of(xp, planned)
