"""NumPy's elementary functions for the CPU's packs. Importing this module registers them.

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
from numba.core import cgutils
from numba.extending import intrinsic, overload

from gpcert.numerics.compiled import inlined_row
from gpcert.numerics.packs import PACK, VECTOR, WIDTH, Pack, on_packs, spread, where_less

_LOG_2 = math.log(2)
# Adding this rounds to an integer, whose biased exponent is then in the sum's last bits.
_ROUNDER = 1.5 * 2**52 + 1023
# Series are in pairs of an even and an odd power, from the highest down.
_EXP_SERIES = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(12, -1, -2))
_ATANH_SERIES = tuple((1 / (2 * n + 1), 1 / (2 * n + 3)) for n in range(8, -1, -2))
_BITS = ir.VectorType(ir.IntType(64), WIDTH)


def _by_llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any) -> Any:
        kind, full_name = ir.FunctionType(VECTOR, [VECTOR]), f"llvm.{name}.v{WIDTH}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, full_name)
        return builder.call(function, [vector])

    return emit


for _name in ("sqrt", "sin", "cos"):
    on_packs(getattr(np, _name), 1)(_by_llvm(_name))


@intrinsic
def _power_of_two(typing: Any, rounded: Any) -> Any:
    """2ᵏ from k + `_ROUNDER`. That is zero for k = −1023, and infinite for k = 1024."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(values[0], _BITS), _BITS(52)), VECTOR)

    return PACK(PACK), emit


@intrinsic
def _biased_exponent(typing: Any, positive: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.lshr(builder.bitcast(values[0], _BITS), _BITS(52))
        return builder.sitofp(builder.trunc(bits, ir.VectorType(ir.IntType(32), WIDTH)), VECTOR)

    return PACK(PACK), emit


def _stands_for(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}

    def register(ours: Callable[..., Any]) -> None:
        choose = overload(function, jit_options=options, strict=False)
        choose(lambda *arguments: ours if arguments[0] == PACK else None)

    return register


@inlined_row
def _series(pairs: tuple[tuple[float, float], ...], x: Pack) -> Pack:
    """Two short chains of products take less time than one long one."""
    even, odd, square = spread(pairs[0][0]), spread(pairs[0][1]), x * x
    for pair in pairs[1:]:
        even, odd = even * square + pair[0], odd * square + pair[1]
    return even + odd * x


@_stands_for(np.exp)
def _exp(x: Pack) -> Pack:
    x = min(max(x, -709.0), 710.0)
    rounded = x * (1 / _LOG_2) + _ROUNDER
    return _series(_EXP_SERIES, x - (rounded - _ROUNDER) * _LOG_2) * _power_of_two(rounded)


@_stands_for(np.log)
def _log(x: Pack) -> Pack:
    tame = min(max(x, 1e-307), 1e307)
    exponent = _biased_exponent(tame * math.sqrt(2)) - 1023.0
    mantissa = tame * _power_of_two(_ROUNDER - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    value = exponent * _LOG_2 + 2.0 * ratio * _series(_ATANH_SERIES, ratio * ratio)
    value = where_less(x, 1e-307, where_less(x, 0.0, np.nan, -np.inf), value)
    return where_less(1e307, x, np.inf, value)


@_stands_for(np.log1p)
def _log1p(x: Pack) -> Pack:
    """For x > −1. The second term is what rounding the sum has lost."""
    total = 1.0 + x
    return np.log(total) + where_less(x, 1.0, x - (total - 1.0), 0.0) / total


@_stands_for(np.tanh)
def _tanh(x: Pack) -> Pack:
    return 1.0 - 2.0 / (np.exp(2.0 * x) + 1.0)


@_stands_for(operator.pow)
def _power(x: Pack, exponent: float) -> Pack:
    if exponent == 0.5:
        return np.sqrt(x)
    if exponent != np.floor(exponent):
        return np.exp(exponent * np.log(x))
    result, left = spread(1.0), abs(exponent)
    while left > 0:
        half = np.floor(0.5 * left)
        if left > 2 * half:
            result *= x
        x, left = x * x, half
    return result if exponent >= 0 else 1.0 / result
