"""Small arrays on the stack, for compiled functions.

Their shapes are the lengths of tuples, so they are known when compiling, and the optimiser can keep
them in registers. They start unset, and must not outlive the function that made them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array

from gpcert._base.values import Array


def scratch(*axes: tuple[int, ...]) -> Array:
    return np.empty([len(axis) for axis in axes])


@type_callable(scratch)
def _type(context: Any) -> Callable[..., Any]:
    def typer(rows: Any, columns: Any = None) -> Any:
        return types.Array(types.float64, 1 if columns is None else 2, "C")

    return typer


@lower_builtin(scratch, types.BaseTuple)
@lower_builtin(scratch, types.BaseTuple, types.BaseTuple)
def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    shape = [len(axis) for axis in signature.args]
    strides = [8 * math.prod(shape[after + 1 :]) for after in range(len(shape))]
    data = cgutils.alloca_once(builder, context.get_data_type(types.float64), size=math.prod(shape))
    array = context.make_array(signature.return_type)(context, builder)
    sizes = [[context.get_constant(types.intp, n) for n in numbers] for numbers in (shape, strides)]
    populate_array(array, data, *sizes, context.get_constant(types.intp, 8), None)
    return array._getvalue()
