"""One operation on a short row, as a single vector instruction. LLVM does not find it unaided."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from gpcert._base.values import Array

_ROWS, _ROW = (types.Array(types.float64, dimensions, "C") for dimensions in (2, 1))


def add_row(lanes: tuple[int, ...], rows: Array, target: int, source: int, factors: Array) -> None:
    """rows[target] += factors·rows[source]. The rows must be as long as `lanes`."""
    for lane in range(len(lanes)):
        rows[target, lane] += factors[lane] * rows[source, lane]


@type_callable(add_row)
def _type(context: Any) -> Callable[..., Any]:
    def typer(lanes: Any, rows: Any, target: Any, source: Any, factors: Any) -> Any:
        return types.none if (rows, factors) == (_ROWS, _ROW) else None

    return typer


@lower_builtin(add_row, types.BaseTuple, types.Array, types.uint16, types.uint16, types.Array)
def _lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count, index = len(signature.args[0]), ir.IntType(64)
    pointer = ir.VectorType(ir.DoubleType(), count).as_pointer()
    rows = context.make_array(_ROWS)(context, builder, values[1]).data
    starts = (builder.mul(builder.zext(value, index), index(count)) for value in values[2:4])
    addresses = [builder.gep(rows, [start]) for start in starts]
    addresses.append(context.make_array(_ROW)(context, builder, values[4]).data)
    addresses = [builder.bitcast(address, pointer) for address in addresses]
    target, source, factors = (builder.load(address, align=8) for address in addresses)
    product = builder.fmul(factors, source, flags=("contract",))
    builder.store(builder.fadd(target, product, flags=("contract",)), addresses[0], align=8)
    return context.get_dummy_value()
