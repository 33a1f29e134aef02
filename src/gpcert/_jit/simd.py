"""SIMD vectors: one quantity at several points, so that one function serves a CPU and a GPU.

A *block* is an array with a row for each quantity and a column (a SIMD lane) for each point. On the
CPU a `Simd` is a whole row of a block, held in vector registers. On a GPU, and in plain Python, a
block has one column and a `Simd` is a float, which is how the functions here are written.

A `Simd` has + − × ÷, `min`, `max` and the functions in `simd_math`. No point affects another. They
are for estimates only: no proof covers their rounding.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

from gpcert._base.values import Array
from gpcert._jit.ranges import goes_to_gpu

Simd = Any

_FEATURES = numba.config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES)
# Six running sums and two operands then just fit the registers, with AVX-512, AVX2 and NEON alike.
WIDTH = 32 if _HAS_AVX512 else 8
_CACHE_LINE = 64


def simd_width(items: int) -> int:
    """The number of columns in a block, on the device that will run this many items."""
    return 1 if goes_to_gpu(items) or numba.config.DISABLE_JIT else WIDTH


def new_block(rows: int, columns: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    space = np.zeros(rows * columns + _CACHE_LINE // 8)
    return space[-space.ctypes.data % _CACHE_LINE // 8 :][: rows * columns].reshape(rows, columns)


def load(block: Array, index: int) -> Simd:
    return block[index, 0]


def store(block: Array, index: int, value: Simd) -> None:
    block[index, 0] = value


def broadcast(number: float) -> Simd:
    """The same number at every point."""
    return number


def where_less(left: Simd, right: Simd, then: Simd, otherwise: Simd) -> Simd:
    return then if left < right else otherwise


def prefetch(array: Array, index: int) -> None:
    """A hint that this entry of a flat array will soon be read. It may lie past the end."""


class SimdType(types.Type):
    """Numba's type for a `Simd` on the CPU."""


SIMD = SimdType("simd")
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def define_for_simd(
    function: Callable[..., Any], count: int
) -> Callable[[Callable[..., Any]], None]:
    """Have `emit(builder, *vectors)` compile `function` if any of `count` arguments is SIMD."""

    def register(emit: Callable[..., Any]) -> None:
        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
            return SIMD if SIMD in (a, b, c, d) else None

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_vector(context, builder, *pair) for pair in pairs))

        type_callable(function)(lambda _: typer)
        for kinds in itertools.product((SimdType, types.Number), repeat=count):
            if SimdType in kinds:
                lower_builtin(function, *kinds)(lower)

    return register


def _vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == SIMD:
        return value
    number, lane = context.cast(builder, value, numba_type, types.float64), ir.IntType(32)
    single = builder.insert_element(VECTOR(None), number, lane(0))
    return builder.shuffle_vector(single, single, ir.VectorType(lane, WIDTH)(None))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # Products may be fused with sums, and a divisor replaced by its reciprocal.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract", "arcp"))


def _select(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _form in (_name, f"i{_name}"):
        define_for_simd(getattr(operator, _form), 2)(_arithmetic(_instruction))
define_for_simd(operator.neg, 1)(lambda builder, a: builder.fneg(a))
define_for_simd(where_less, 4)(_select)
# As in Python, a NaN in the first place is kept.
define_for_simd(min, 2)(lambda builder, a, b: _select(builder, b, a, b, a))
define_for_simd(max, 2)(lambda builder, a, b: _select(builder, a, b, b, a))

_BLOCK = types.Array(types.float64, 2, "C")
type_callable(broadcast)(lambda _: lambda number: SIMD)
type_callable(prefetch)(lambda _: lambda array, index: types.none)
type_callable(load)(lambda _: lambda block, index: SIMD if block == _BLOCK else None)
type_callable(store)(lambda _: lambda block, index, value: types.none if block == _BLOCK else None)


@lower_builtin(broadcast, types.Number)
def _broadcast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _vector(context, builder, values[0], signature.args[0])


@lower_builtin(load, types.Array, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, *values), align=8)


@lower_builtin(store, types.Array, types.Integer, SimdType)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[2], _address(context, builder, *values[:2]), align=8)
    return context.get_dummy_value()


def _address(context: Any, builder: Any, block: Any, index: Any) -> Any:
    data = context.make_array(_BLOCK)(context, builder, block).data
    return builder.gep(builder.bitcast(data, VECTOR.as_pointer()), [index])


@lower_builtin(prefetch, types.Array, types.Integer)
def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    address = builder.bitcast(builder.gep(data, values[1:]), cgutils.voidptr_t)
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    # The flags say: to be read, into the nearest cache, as data.
    builder.call(function, [address, flag(0), flag(3), flag(1)])
    return context.get_dummy_value()
