"""A weighted sum of short rows, held in vector registers.

Numba leaves loops this short unvectorised, which is several times slower, so the loop is written
with LLVM's vector type. As with any sum of products, its rounding is within `gamma(count)`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from gpcert._base.values import Array

LANES = 16


def mix_rows(
    out: Array, at: int, weights: Array, first: int, count: int, rows: Array, start: int, step: int
) -> None:
    """out[at + l] = Σ_{j < count} weights[first + j]·rows[start + j·step + l], for l < LANES.

    The arrays are flat, and on the CPU contiguous. Compiled code does not check the indices.
    """
    for lane in range(LANES):
        total = 0.0
        for j in range(count):
            total += weights[first + j] * rows[start + j * step + lane]
        out[at + lane] = total


@overload(mix_rows, jit_options={"_nrt": False, "forceinline": True})
def _compiled(out, at, weights, first, count, rows, start, step):  # type: ignore[no-untyped-def]
    return lambda out, at, weights, first, count, rows, start, step: _vectorised(
        out, at, weights, first, count, rows, start, step
    )


@intrinsic
def _vectorised(typing, out, at, weights, first, count, rows, start, step):  # type: ignore[no-untyped-def]
    index = types.intp
    return types.void(out, index, weights, index, index, rows, index, index), _generate


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    _, at, _, first, count, _, start, step = arguments
    out, weights, rows = (
        context.make_array(signature.args[k])(context, builder, arguments[k]).data
        for k in (0, 2, 5)
    )
    vector, lane = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)

    def lanes_at(data: Any, offset: Any) -> Any:
        return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

    zeros = ir.Constant(vector, None)
    total = cgutils.alloca_once_value(builder, zeros)
    with cgutils.for_range(builder, count) as loop:
        weight = builder.load(builder.gep(weights, [builder.add(first, loop.index)]))
        single = builder.insert_element(zeros, weight, lane(0))
        spread = builder.shuffle_vector(single, zeros, ir.VectorType(lane, LANES)(None))
        row = builder.load(
            lanes_at(rows, builder.add(start, builder.mul(loop.index, step))), align=8
        )
        product = builder.fmul(spread, row, flags=("contract",))
        builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
    builder.store(builder.load(total), lanes_at(out, at), align=8)
    return context.get_dummy_value()
