"""Packs: the same number for several points at once, so that one row function serves two machines.

A *block* is an array with a row for each quantity and a column, or *lane*, for each point. On the
CPU a pack is a whole row of a block, held in vector registers. On a GPU, and in plain Python, a
block has one lane and a pack is a float, as the functions here are written.

Packs have + − × ÷, `min` and `max`, and the functions in `pack_functions`. No lane affects another.
They are for estimates only: no proof covers their rounding.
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

Pack = Any

_FEATURES = numba.config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES)
# Six running sums and two operands then just fit the registers, with AVX-512, AVX2 and NEON alike.
WIDTH = 32 if _HAS_AVX512 else 8
_CACHE_LINE = 64


def lane_count(items: int) -> int:
    """The lanes that blocks need, on the device to which so many items go."""
    return 1 if goes_to_gpu(items) or numba.config.DISABLE_JIT else WIDTH


def new_block(rows: int, lanes: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    space = np.zeros(rows * lanes + _CACHE_LINE // 8)
    return space[-space.ctypes.data % _CACHE_LINE // 8 :][: rows * lanes].reshape(rows, lanes)


def load(block: Array, index: int) -> Pack:
    return block[index, 0]


def store(block: Array, index: int, pack: Pack) -> None:
    block[index, 0] = pack


def spread(number: float) -> Pack:
    """The pack with this number in every lane."""
    return number


def where_less(left: Pack, right: Pack, then: Pack, otherwise: Pack) -> Pack:
    return then if left < right else otherwise


def prefetch(array: Array, index: int) -> None:
    """A hint that this entry of a flat array will soon be read. It may lie past the end."""


class PackType(types.Type):
    """What Numba knows a pack by on the CPU."""


PACK = PackType("pack")
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


@register_model(PackType)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def on_packs(function: Callable[..., Any], count: int) -> Callable[[Callable[..., Any]], None]:
    """Have `emit(builder, *vectors)` compile `function` if one of `count` arguments is a pack."""

    def register(emit: Callable[..., Any]) -> None:
        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
            return PACK if PACK in (a, b, c, d) else None

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_vector(context, builder, *pair) for pair in pairs))

        type_callable(function)(lambda _: typer)
        for kinds in itertools.product((PackType, types.Number), repeat=count):
            if PackType in kinds:
                lower_builtin(function, *kinds)(lower)

    return register


def _vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == PACK:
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
        on_packs(getattr(operator, _form), 2)(_arithmetic(_instruction))
on_packs(operator.neg, 1)(lambda builder, a: builder.fneg(a))
on_packs(where_less, 4)(_select)
# As in Python, a NaN in the first place is kept.
on_packs(min, 2)(lambda builder, a, b: _select(builder, b, a, b, a))
on_packs(max, 2)(lambda builder, a, b: _select(builder, a, b, b, a))

_BLOCK = types.Array(types.float64, 2, "C")
type_callable(spread)(lambda _: lambda number: PACK)
type_callable(prefetch)(lambda _: lambda array, index: types.none)
type_callable(load)(lambda _: lambda block, index: PACK if block == _BLOCK else None)
type_callable(store)(lambda _: lambda block, index, pack: types.none if block == _BLOCK else None)


@lower_builtin(spread, types.Number)
def _spread(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _vector(context, builder, values[0], signature.args[0])


@lower_builtin(load, types.Array, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, *values), align=8)


@lower_builtin(store, types.Array, types.Integer, PackType)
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
