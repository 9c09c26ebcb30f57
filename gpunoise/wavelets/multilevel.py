"""Repeated transforms of the approximation. Results list the coarsest level first."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import pywt

from gpunoise.backend.arrays import Array, as_array, like
from gpunoise.wavelets.plan import Transform, transform
from gpunoise.wavelets.single_level import (
    as_arrays,
    first_given,
    forward,
    forward_at_once,
    in_order,
    inverse,
    subband_names,
    two_axes,
)

_FINE_LEVELS, _FEW_VALUES, _MOST_VALUES = 3, 1 << 14, 1 << 20
"""On a GPU, one block does all of a picture's remaining levels once it has few values. It does
so after the fine levels in any case, unless the rest of the card would then wait long for it."""


def _distinct_steps(wavelet: Any, mode: Any, axes: Any, ndim: int) -> Transform:
    axes = range(ndim) if axes is None else (axes,) if isinstance(axes, Integral) else axes
    steps = transform(wavelet, mode, axes, ndim)
    if len(set(steps.axes)) != len(steps.axes) or not steps.axes:
        raise ValueError(f"A multilevel transform needs distinct axes, not {steps.axes}.")
    return steps


def _decompose(
    data: Any, wavelet: Any, mode: Any, level: int | None, axes: Any
) -> tuple[Any, list[list[Any]]]:
    """The last approximation, and each level's other subbands."""
    approximation = as_array(data)
    converted = approximation is not data
    steps = _distinct_steps(wavelet, mode, axes, approximation.ndim)
    deepest = min(
        pywt.dwt_max_level(approximation.shape[axis], len(bank[0]))
        for axis, bank in zip(steps.axes, steps.banks, strict=True)
    )
    if level is not None and level < 0:
        raise ValueError(f"Level value of {level} is too low. The least is 0.")
    if level is not None and level > deepest:
        message = f"Level value of {level} is too high: past {deepest}, the boundary reaches all."
        warnings.warn(message, stacklevel=3)
    details: list[list[Any]] = []
    while left := (deepest if level is None else level) - len(details):
        most_values = _FEW_VALUES if len(details) < _FINE_LEVELS else _MOST_VALUES
        results = forward_at_once(approximation, steps, left, most_values)
        results = results or [forward(approximation, steps)]
        approximation = results[-1][0]
        for _, *rest in results:
            details.append([like(subband, data) for subband in rest] if converted else rest)
    return like(approximation, data), details[::-1]


def _reconstruct(
    start: Any, details: Sequence[Sequence[Any]], wavelet: Any, mode: Any, axes: Any
) -> Any:
    if not details:
        return start
    model = first_given([start, *(subband for level in details for subband in level)])
    steps = _distinct_steps(wavelet, mode, axes, as_array(model).ndim)
    (approximation,) = as_arrays([start])
    for level in map(as_arrays, details):
        shapes = [subband.shape for subband in level if subband is not None]
        if approximation is not None and shapes:
            approximation = _trimmed(approximation, shapes[0])
        if approximation is not None or shapes:
            approximation = inverse([approximation, *level], steps)
    return like(approximation, model)


def _trimmed(approximation: Array, shape: tuple[int, ...]) -> Array:
    """Reconstruction yields even lengths, so it is one too long where the original was odd."""
    if approximation.shape == shape:
        return approximation
    excess = {held - wanted for held, wanted in zip(approximation.shape, shape, strict=False)}
    if approximation.ndim != len(shape) or not excess <= {0, 1}:
        raise ValueError(
            f"Details of shape {shape} do not fit an approximation of {approximation.shape}. "
            "Use the wavelet, mode and axes that made them."
        )
    return approximation[tuple(map(slice, shape))]


def _levels_of(coeffs: Any, kind: Any, maker: str, length: int | None = None) -> Sequence[Any]:
    """The detail levels in `coeffs`, checked against the form that `maker` returns."""
    if not isinstance(coeffs, list | tuple) or not coeffs:
        raise ValueError(f"Expected a list of coefficients, as {maker} returns.")
    for level in coeffs[1:]:
        is_array = level is None or hasattr(level, "shape")
        if not (isinstance(level, kind) if kind else is_array) or (length and len(level) != length):
            raise ValueError(f"Unexpected details of type {type(level)}: use those of {maker}.")
    return coeffs[1:]


def wavedec(
    data: Any, wavelet: Any, mode: Any = "symmetric", level: int | None = None, axis: int = -1
) -> list[Any]:
    """[cA_n, cD_n, …, cD_1] along `axis`. `level` defaults to `dwt_max_level`."""
    approximation, details = _decompose(data, wavelet, mode, level, (axis,))
    return [approximation, *(detail for (detail,) in details)]


def waverec(coeffs: Sequence[Any], wavelet: Any, mode: Any = "symmetric", axis: int = -1) -> Any:
    """The inverse of `wavedec`."""
    details = [(detail,) for detail in _levels_of(coeffs, None, "wavedec")]
    return _reconstruct(coeffs[0], details, wavelet, mode, (axis,))


def wavedec2(
    data: Any,
    wavelet: Any,
    mode: Any = "symmetric",
    level: int | None = None,
    axes: Iterable[int] = (-2, -1),
) -> list[Any]:
    """[cA_n, (cH_n, cV_n, cD_n), …, (cH_1, cV_1, cD_1)] over two `axes`."""
    approximation, details = _decompose(data, wavelet, mode, level, two_axes(axes))
    return [approximation, *((da, ad, dd) for ad, da, dd in details)]


def waverec2(
    coeffs: Sequence[Any], wavelet: Any, mode: Any = "symmetric", axes: Iterable[int] = (-2, -1)
) -> Any:
    """The inverse of `wavedec2`."""
    details = [(ad, da, dd) for da, ad, dd in _levels_of(coeffs, (list, tuple), "wavedec2", 3)]
    return _reconstruct(coeffs[0], details, wavelet, mode, two_axes(axes))


def wavedecn(
    data: Any, wavelet: Any, mode: Any = "symmetric", level: int | None = None, axes: Any = None
) -> list[Any]:
    """[cA_n, details_n, …, details_1] over `axes`, with details named as by `dwtn`."""
    approximation, details = _decompose(data, wavelet, mode, level, axes)
    names = subband_names(len(details[0]).bit_length())[1:] if details else ()
    return [approximation, *(dict(zip(names, rest, strict=True)) for rest in details)]


def waverecn(coeffs: Sequence[Any], wavelet: Any, mode: Any = "symmetric", axes: Any = None) -> Any:
    """The inverse of `wavedecn`."""
    levels = _levels_of(coeffs, Mapping, "wavedecn")
    if absent := [name for level in levels for name in level if level[name] is None]:
        raise ValueError(f"The details {absent} are None. Leave them out, or give zeros.")
    model = first_given([coeffs[0], *(subband for level in levels for subband in level.values())])
    axes = _distinct_steps(wavelet, mode, axes, as_array(model).ndim).axes
    details = [in_order(level, len(axes))[1:] for level in levels]
    return _reconstruct(coeffs[0], details, wavelet, mode, axes)
