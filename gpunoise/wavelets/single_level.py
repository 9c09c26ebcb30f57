"""One level of the transform in one, two or any number of dimensions."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pywt import dwtn as dwtn_on_host

from gpunoise.backend.arrays import (
    Array,
    as_array,
    device_key,
    device_of,
    like,
    namespace,
    on_gpu,
)
from gpunoise.ops.wavelet_cascade import analyse_cascade
from gpunoise.ops.wavelet_level import analyse, synthesise
from gpunoise.wavelets.plan import (
    Transform,
    cascade,
    extrapolates_far,
    levels,
    transform,
    wavelet_of,
)

_TINY = 64
"""A host array of up to so many values fills no vectors. PyWavelets' own loop transforms it, so
that small examples agree to the last bit, even in details that cancel."""


@functools.cache
def _working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """PyWavelets' rule: single precision stays, half rises to it, and all else is double."""
    if dtype.kind not in "biufc":
        raise TypeError(f"Expected an array of numbers, not of {dtype}.")
    if dtype.kind == "c":
        return np.dtype(np.complex64 if dtype == np.complex64 else np.complex128)
    return np.dtype(np.float32 if dtype in (np.float16, np.float32) else np.float64)


@functools.cache
def subband_names(dimensions: int) -> tuple[str, ...]:
    return tuple(map("".join, itertools.product("ad", repeat=dimensions)))


def _as_real(array: Array, dtype: np.dtype[Any]) -> Array:
    """Contiguous values of `dtype`. Real and imaginary parts become one more, last axis."""
    array = namespace(array).ascontiguousarray(array, dtype)
    return array.view(dtype.char.lower()).reshape(*array.shape, 2) if dtype.kind == "c" else array


def _from_real(array: Array, dtype: np.dtype[Any]) -> Array:
    return array.view(dtype)[..., 0] if dtype.kind == "c" else array


def forward(data: Array, steps: Transform) -> list[Array]:
    """All subbands, in the order of `subband_names`."""
    dtype = _working_dtype(data.dtype)
    if dtype.char in "fF" and extrapolates_far(steps, data.shape):
        with device_of(data):
            precise = forward(data.astype(np.promote_types(dtype, np.float64)), steps)
            return [subband.astype(dtype) for subband in precise]
    # PyWavelets never returns from reflecting a single sample.
    if data.size <= _TINY and min(data.shape) > 1 and steps.axes and not on_gpu(data):
        wavelets = [wavelet_of(bank) for bank in steps.banks]
        return list(dwtn_on_host(data.astype(dtype), wavelets, steps.modes, steps.axes).values())
    with device_of(data):
        real = _as_real(data, dtype)
        subbands = [real]
        for level in levels(
            namespace(real), device_key(real), real.dtype, real.shape, steps, False
        ):
            subbands = [part for subband in subbands for part in analyse(subband, level)]
    return [_from_real(subband, dtype) for subband in subbands]


def forward_at_once(
    data: Array, steps: Transform, count: int, most_values: int
) -> list[list[Array]]:
    """`forward` on `count` approximations in turn, or nothing if one launch cannot do that.

    No block of the launch is to read more than `most_values`.
    """
    if count < 2 or not on_gpu(data):
        return []
    dtype = _working_dtype(data.dtype)
    real, shape = np.dtype(dtype.char.lower()), data.shape + (2,) * (dtype.kind == "c")
    with device_of(data):
        plan = cascade(namespace(data), device_key(data), real, shape, steps, count, most_values)
        results = [] if plan is None else analyse_cascade(_as_real(data, dtype), plan)
    return [[_from_real(subband, dtype) for subband in level] for level in results]


def inverse(subbands: Sequence[Array | None], steps: Transform) -> Array:
    """The inverse of `forward`. None stands for zeros."""
    given = [subband for subband in subbands if subband is not None]
    xp, shape, dtype = namespace(given[0]), given[0].shape, _working_dtype(given[0].dtype)
    for subband in given[1:]:
        if subband.shape != shape:
            raise ValueError(
                f"Coefficients of one level differ in shape: {shape}, {subband.shape}."
            )
        if namespace(subband) is not xp:
            raise TypeError("Some coefficients are on the GPU and some on the host.")
        if subband.dtype != dtype and _working_dtype(subband.dtype) != dtype:
            dtype = np.result_type(dtype, _working_dtype(subband.dtype), np.float64)
    with device_of(given[0]):
        parts = [_as_real(xp.zeros(shape, dtype) if s is None else s, dtype) for s in subbands]
        for level in levels(xp, device_key(parts[0]), parts[0].dtype, parts[0].shape, steps, True):
            size = 2 * len(level.axes)
            parts = [synthesise(parts[at : at + size], level) for at in range(0, len(parts), size)]
    return _from_real(parts[0], dtype)


def first_given(subbands: Iterable[Any]) -> Any:
    for subband in subbands:
        if subband is not None:
            return subband
    raise ValueError("All the coefficients are None. Give at least one array.")


def as_arrays(subbands: Iterable[Any]) -> list[Array | None]:
    return [None if subband is None else as_array(subband) for subband in subbands]


def two_axes(axes: Iterable[int]) -> tuple[int, ...]:
    pair = tuple(axes)
    if len(pair) != 2:
        raise ValueError(f"Expected 2 axes, not {pair}.")
    return pair


def in_order(coeffs: Mapping[str, Any], dimensions: int) -> list[Any]:
    """The subbands that a dictionary holds, with None for the others."""
    names = subband_names(dimensions)
    if unknown := coeffs.keys() - names:
        raise ValueError(
            f"Invalid keys {sorted(unknown)}: each must have one 'a' or 'd' for each of "
            f"{dimensions} axes."
        )
    return [coeffs.get(name) for name in names]


def _decompose(data: Any, wavelet: Any, mode: Any, axes: Iterable[int] | None) -> list[Any]:
    array = as_array(data)
    _working_dtype(array.dtype)  # what is no array at all is told so first
    if array.ndim == 0:
        raise ValueError("Cannot transform a single number. Give an array.")
    steps = transform(wavelet, mode, range(array.ndim) if axes is None else axes, array.ndim)
    subbands = forward(array, steps)
    return subbands if array is data else [like(subband, data) for subband in subbands]


def _reconstruct(subbands: Sequence[Any], wavelet: Any, mode: Any, axes: Iterable[int]) -> Any:
    model, arrays = first_given(subbands), as_arrays(subbands)
    return like(inverse(arrays, transform(wavelet, mode, axes, first_given(arrays).ndim)), model)


def dwt(data: Any, wavelet: Any, mode: Any = "symmetric", axis: int = -1) -> tuple[Any, Any]:
    """The approximation and detail coefficients (cA, cD) along `axis`."""
    approximation, detail = _decompose(data, wavelet, mode, (axis,))
    return approximation, detail


def idwt(cA: Any, cD: Any, wavelet: Any, mode: Any = "symmetric", axis: int = -1) -> Any:
    """The inverse of `dwt`. Either array may be None, for zeros."""
    return _reconstruct((cA, cD), wavelet, mode, (axis,))


def dwt2(
    data: Any, wavelet: Any, mode: Any = "symmetric", axes: Iterable[int] = (-2, -1)
) -> tuple[Any, tuple[Any, Any, Any]]:
    """(cA, (cH, cV, cD)) over two `axes`, each of which may have its own wavelet and mode."""
    aa, ad, da, dd = _decompose(data, wavelet, mode, two_axes(axes))
    return aa, (da, ad, dd)


def idwt2(
    coeffs: Any, wavelet: Any, mode: Any = "symmetric", axes: Iterable[int] = (-2, -1)
) -> Any:
    """The inverse of `dwt2`. Any array may be None, for zeros."""
    aa, (da, ad, dd) = coeffs
    return _reconstruct((aa, ad, da, dd), wavelet, mode, two_axes(axes))


def dwtn(
    data: Any, wavelet: Any, mode: Any = "symmetric", axes: Iterable[int] | None = None
) -> dict[str, Any]:
    """Subbands by name, such as "aad", with a letter for each of `axes` (by default, all)."""
    subbands = _decompose(data, wavelet, mode, axes)
    return dict(zip(subband_names(len(subbands).bit_length() - 1), subbands, strict=True))


def idwtn(
    coeffs: Mapping[str, Any],
    wavelet: Any,
    mode: Any = "symmetric",
    axes: Iterable[int] | None = None,
) -> Any:
    """The inverse of `dwtn`. Subbands that are absent or None count as zeros."""
    axes = tuple(range(max(map(len, coeffs), default=0)) if axes is None else axes)
    return _reconstruct(in_order(coeffs, len(axes)), wavelet, mode, axes)
