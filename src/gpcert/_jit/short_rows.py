"""Two operations on short rows of numbers, written out as SIMD instructions.

LLVM leaves loops this short unvectorised. Each function here is the definition, which Python and a
GPU run; the CPU runs the instructions below it. They may fuse a product with a sum, which the usual
rounding bound on a sum of products allows.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from gpcert._base.values import Array

MIX_WIDTH = 16

_VECTOR, _MATRIX = (types.Array(types.float64, dimensions, "C") for dimensions in (1, 2))


def mix_rows(
    out: Array, at: int, weights: Array, first: int, count: int, rows: Array, start: int, step: int
) -> None:
    """out[at + k] = Σ_{j < count} weights[first + j]·rows[start + j·step + k], for k < MIX_WIDTH.

    The arrays are flat, and on the CPU contiguous. Compiled code does not check the indices.
    """
    for k in range(MIX_WIDTH):
        total = 0.0
        for j in range(count):
            total += weights[first + j] * rows[start + j * step + k]
        out[at + k] = total


@overload(mix_rows, jit_options={"_nrt": False, "forceinline": True})
def _mix_on_cpu(out, at, weights, first, count, rows, start, step):  # type: ignore[no-untyped-def]
    return lambda out, at, weights, first, count, rows, start, step: _mix_intrinsic(
        out, at, weights, first, count, rows, start, step
    )


@intrinsic
def _mix_intrinsic(typing, out, at, weights, first, count, rows, start, step):  # type: ignore[no-untyped-def]
    index = types.intp
    return types.void(out, index, weights, index, index, rows, index, index), _emit_mix


def _emit_mix(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    _, at, _, first, count, _, start, step = arguments
    out, weights, rows = (
        context.make_array(signature.args[k])(context, builder, arguments[k]).data
        for k in (0, 2, 5)
    )
    vector, int32 = ir.VectorType(ir.DoubleType(), MIX_WIDTH), ir.IntType(32)

    def vector_at(data: Any, offset: Any) -> Any:
        return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

    zeros = ir.Constant(vector, None)
    total = cgutils.alloca_once_value(builder, zeros)
    with cgutils.for_range(builder, count) as loop:
        weight = builder.load(builder.gep(weights, [builder.add(first, loop.index)]))
        single = builder.insert_element(zeros, weight, int32(0))
        repeated = builder.shuffle_vector(single, zeros, ir.VectorType(int32, MIX_WIDTH)(None))
        row = builder.load(
            vector_at(rows, builder.add(start, builder.mul(loop.index, step))), align=8
        )
        product = builder.fmul(repeated, row, flags=("contract",))
        builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
    builder.store(builder.load(total), vector_at(out, at), align=8)
    return context.get_dummy_value()


def add_row(
    columns: tuple[int, ...], rows: Array, target: int, source: int, factors: Array
) -> None:
    """rows[target] += factors·rows[source]. The rows must be as long as `columns`."""
    for k in range(len(columns)):
        rows[target, k] += factors[k] * rows[source, k]


@type_callable(add_row)
def _add_row_type(context: Any) -> Any:
    def typer(columns: Any, rows: Any, target: Any, source: Any, factors: Any) -> Any:
        return types.none if (rows, factors) == (_MATRIX, _VECTOR) else None

    return typer


@lower_builtin(add_row, types.BaseTuple, types.Array, types.uint16, types.uint16, types.Array)
def _emit_add_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count, index = len(signature.args[0]), ir.IntType(64)
    pointer = ir.VectorType(ir.DoubleType(), count).as_pointer()
    rows = context.make_array(_MATRIX)(context, builder, values[1]).data
    starts = (builder.mul(builder.zext(value, index), index(count)) for value in values[2:4])
    addresses = [builder.gep(rows, [start]) for start in starts]
    addresses.append(context.make_array(_VECTOR)(context, builder, values[4]).data)
    addresses = [builder.bitcast(address, pointer) for address in addresses]
    target, source, factors = (builder.load(address, align=8) for address in addresses)
    product = builder.fmul(factors, source, flags=("contract",))
    builder.store(builder.fadd(target, product, flags=("contract",)), addresses[0], align=8)
    return context.get_dummy_value()
