"""exp, log and erfcx on SIMD lanes, to within a few units in the last place.

Each is a range reduction and a polynomial. The polynomials are interpolated when a kernel is
compiled, to the degree that the element type needs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from gpunoise.backend.simd import maximum, or_bits, shift_bits, splat

_INLINE = {"forceinline": True, "error_model": "numpy"}
_ERFCX_PIVOT = 3.0


def _interpolate(
    function: Callable[[Any], Any], low: float, high: float, degree: int
) -> tuple[float, ...]:
    """Coefficients, highest power first, of the Chebyshev interpolant on [low, high]."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    return tuple(map(float, series.convert(kind=np.polynomial.Polynomial).coef[::-1]))


def _layout(lanes: Any) -> tuple[bool, int, int]:
    """Whether the lanes are float32, their mantissa's bits and their exponent's bias."""
    return (True, 23, 127) if lanes.dtype.bitwidth == 32 else (False, 52, 1023)


def _horner(x: Any, coefficients: tuple[float, ...]) -> Any:
    raise TypeError("_horner() exists only in compiled code.")


@overload(_horner, jit_options=_INLINE)
def _compile_horner(x: Any, coefficients: Any) -> Any:
    def horner(x: Any, coefficients: Any) -> Any:
        total = splat(x, coefficients[0])
        for index in range(1, len(coefficients)):
            total = total * x + coefficients[index]
        return total

    return horner


def exp(x: Any) -> Any:
    """e**x for x ≤ 0. It levels off far below rounding, before slow subnormals begin."""
    raise TypeError("exp() exists only in compiled code.")


@overload(exp, jit_options=_INLINE)
def _compile_exp(x: Any) -> Any:
    single, mantissa, bias = _layout(x)
    coefficients = _interpolate(np.exp2, -0.5, 0.5, 5 if single else 11)
    lowest, log2_e = -bias / 2, math.log2(math.e)
    # Adding this rounds to an integer and leaves it, biased, in the mantissa's low bits.
    rounder = 1.5 * 2.0**mantissa + bias

    def body(x: Any) -> Any:
        power = maximum(x * log2_e, lowest)
        rounded = power + rounder
        return _horner(power - (rounded - rounder), coefficients) * shift_bits(rounded, mantissa)

    return body


def log(x: Any) -> Any:
    """The natural logarithm of normal, positive x, to an absolute error of a few ulps of 1."""
    raise TypeError("log() exists only in compiled code.")


@overload(log, jit_options=_INLINE)
def _compile_log(x: Any) -> Any:
    single, mantissa, bias = _layout(x)
    coefficients = _interpolate(lambda f: np.log(1.5 + f), -0.5, 0.5, 8 if single else 19)
    exponent_bits = x.dtype.bitwidth - mantissa
    drop_mantissa, restore_mantissa = -mantissa, -exponent_bits
    integer_base, ln_2 = 2.0**mantissa, math.log(2)

    def body(x: Any) -> Any:
        exponent = or_bits(shift_bits(x, drop_mantissa), integer_base) - (integer_base + bias)
        fraction = or_bits(shift_bits(shift_bits(x, exponent_bits), restore_mantissa), 1.0)
        return exponent * ln_2 + _horner(fraction - 1.5, coefficients)

    return body


def erfcx(x: Any) -> Any:
    """exp(x²) erfc(x) for x ≥ 0."""
    raise TypeError("erfcx() exists only in compiled code.")


@overload(erfcx, jit_options=_INLINE)
def _compile_erfcx(x: Any) -> Any:
    from scipy import special

    def flattened(mapped: Any) -> Any:
        # (x + pivot) erfcx(x) is smooth and bounded over all of x = 0 … ∞, mapped to −1 … 1.
        x = _ERFCX_PIVOT * (1 + mapped) / (1 - mapped)
        return (x + _ERFCX_PIVOT) * special.erfcx(x)

    coefficients = _interpolate(flattened, -1, 1, 9 if _layout(x)[0] else 22)

    def body(x: Any) -> Any:
        reciprocal = 1.0 / (x + _ERFCX_PIVOT)
        return _horner((x - _ERFCX_PIVOT) * reciprocal, coefficients) * reciprocal

    return body
