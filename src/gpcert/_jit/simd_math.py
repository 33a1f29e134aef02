"""NumPy's elementary functions for SIMD vectors. Importing this module registers them.

The C library takes one number at a time, so those that kernels and networks spend their time in are
series here. They are good to a few units in the last place, but `tanh` only absolutely, and numbers
beyond 10^±307 may count as zero or infinite.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from gpcert._jit.compiled import compiled_inline
from gpcert._jit.simd import SIMD, VECTOR, WIDTH, Simd, broadcast, define_for_simd, where_less

_LOG_2 = math.log(2)
# Adding this rounds to an integer, whose biased exponent is then in the sum's last bits.
_ROUNDER = 1.5 * 2**52 + 1023
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_ONE_BITS, _ROOT_HALF_BITS = np.array([1, math.sqrt(0.5)]).view(np.int64).tolist()


def _economised(taylor: list[float], low: float, high: float, count: int) -> tuple[tuple, ...]:
    """A polynomial with `count` coefficients that matches a series at Chebyshev's nodes.

    The coefficients come in groups of four, from the highest power down.
    """
    nodes = low + (high - low) * np.cos(np.pi * (np.arange(count) + 0.5) / (2 * count)) ** 2
    series, nodal = np.array(taylor[::-1]), np.poly(nodes)
    for top in range(len(series) - count):
        series[top : top + count + 1] -= series[top] * nodal
    return tuple(map(tuple, series[-count:].reshape(-1, 4).tolist()))


_EXP_SERIES = _economised([1 / math.factorial(n) for n in range(18)], -0.35, 0.35, 12)
# 2·atanh(t)/t, in powers of t².
_ATANH_SERIES = _economised([2 / (2 * n + 1) for n in range(14)], 0.0, 0.03, 8)


def _by_llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any) -> Any:
        kind, full_name = ir.FunctionType(VECTOR, [VECTOR]), f"llvm.{name}.v{WIDTH}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, full_name)
        return builder.call(function, [vector])

    return emit


for _name in ("sqrt", "sin", "cos"):
    define_for_simd(getattr(np, _name), 1)(_by_llvm(_name))


@intrinsic
def _power_of_two(typing: Any, rounded: Any) -> Any:
    """2ᵏ from k + `_ROUNDER`. That is zero for k = −1023, and infinite for k = 1024."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(values[0], _BITS), _BITS(52)), VECTOR)

    return SIMD(SIMD), emit


@intrinsic
def _split(typing: Any, positive: Any) -> Any:
    """m and k + `_ROUNDER`, where the number is m·2ᵏ and √½ ≤ m < √2."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.add(builder.bitcast(values[0], _BITS), _BITS(_ONE_BITS - _ROOT_HALF_BITS))
        mantissa = builder.add(builder.and_(bits, _BITS(2**52 - 1)), _BITS(_ROOT_HALF_BITS))
        base = builder.bitcast(VECTOR(_ROUNDER - 1023), _BITS)
        rounded = builder.or_(builder.lshr(bits, _BITS(52)), base)
        parts = [builder.bitcast(part, VECTOR) for part in (mantissa, rounded)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(SIMD, 2)(SIMD), emit


def _implements(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}

    def register(ours: Callable[..., Any]) -> None:
        choose = overload(function, jit_options=options, strict=False)
        choose(lambda *arguments: ours if arguments[0] == SIMD else None)

    return register


@compiled_inline
def _series(fours: tuple[tuple[float, ...], ...], x: Simd) -> Simd:
    """By Estrin's scheme, since the longest chain of products sets the time."""
    square, total = x * x, broadcast(0.0)
    for number, (a, b, c, d) in enumerate(fours):
        cubic = (a * x + b) * square + (c * x + d)
        total = total * (square * square) + cubic if number else cubic
    return total


@_implements(np.exp)
def _exp(x: Simd) -> Simd:
    x = min(max(x, -709.0), 710.0)
    rounded = x * (1 / _LOG_2) + _ROUNDER
    return _series(_EXP_SERIES, x - (rounded - _ROUNDER) * _LOG_2) * _power_of_two(rounded)


@_implements(np.log)
def _log(x: Simd) -> Simd:
    mantissa, rounded = _split(x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    value = (rounded - _ROUNDER) * _LOG_2 + ratio * _series(_ATANH_SERIES, ratio * ratio)
    special = where_less(x, 0.0, np.nan, where_less(x, 1.0, -np.inf, x))
    return where_less(x, np.inf, where_less(x, 1e-307, special, value), special)


@_implements(np.log1p)
def _log1p(x: Simd) -> Simd:
    """For x > −1. The second term is what rounding the sum has lost."""
    total = 1.0 + x
    return np.log(total) + where_less(x, 1.0, x - (total - 1.0), 0.0)


@_implements(np.tanh)
def _tanh(x: Simd) -> Simd:
    return 1.0 - 2.0 / (np.exp(2.0 * x) + 1.0)


@_implements(operator.pow)
def _power(x: Simd, exponent: float) -> Simd:
    if exponent == 0.5:
        return np.sqrt(x)
    if exponent != np.floor(exponent):
        return np.exp(exponent * np.log(x))
    result, left = broadcast(1.0), abs(exponent)
    while left > 0:
        half = np.floor(0.5 * left)
        if left > 2 * half:
            result *= x
        x, left = x * x, half
    return result if exponent >= 0 else 1.0 / result
