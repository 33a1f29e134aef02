"""`@compiled` functions as CUDA device functions.

They are registered with options that only the CPU's compiler takes. So each is compiled again from
its own bytecode, with the names that it uses bound to their counterparts on the device.
"""

import builtins
import dis
import functools
import math
import operator
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.extending import overload

from gpcert._base.values import Array
from gpcert._jit.gpu.memo import claim_shared_line
from gpcert._jit.memo import claim_line
from gpcert._jit.ranges import accumulate, team_barrier, team_position
from gpcert._jit.scratch import scratch


@functools.cache
def device_function(function: Callable[..., Any]) -> Any:
    code, scope = function.__code__, {**vars(builtins), **function.__globals__}
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    bound = {name: _counterpart(scope[name]) for name in names}
    twin = FunctionType(
        code, {"__name__": function.__module__, **bound}, None, function.__defaults__
    )
    return cuda.jit(twin, device=True)


def _counterpart(value: Any) -> Any:
    if value is np:
        return _NUMPY
    if callable(value) and value in _REPLACEMENTS:
        return device_function(_REPLACEMENTS[value])
    is_ours = isinstance(value, FunctionType) and value is not scratch
    return device_function(value) if is_ours else value


# CUDA's min and max ignore a NaN. Proof steps need a NaN in the first argument to be kept.
def _max(first: float, second: float, third: float | None = None) -> float:
    larger = second if second > first else first
    return larger if third is None else third if third > larger else larger


def _min(first: float, second: float, third: float | None = None) -> float:
    smaller = second if second < first else first
    return smaller if third is None else third if third < smaller else smaller


def _accumulate(totals: Array, index: int, amount: float) -> None:
    cuda.atomic.add(totals, index, amount)


def _team_position() -> tuple[np.int64, np.int64]:
    return np.int64(cuda.threadIdx.x), np.int64(cuda.blockDim.x)


def _team_barrier() -> None:
    cuda.syncthreads()


def _rint(value: float) -> float:
    return np.rint(value)


@overload(_rint)
def _compiled_rint(value: Any) -> Callable[..., float]:
    def nearest(value: Any) -> float:
        return cuda.libdevice.rint(value)

    return nearest


_REPLACEMENTS = {
    max: _max,
    min: _min,
    accumulate: _accumulate,
    claim_line: claim_shared_line,
    team_position: _team_position,
    team_barrier: _team_barrier,
}

# NumPy as compiled code uses it, on single numbers. CUDA needs these functions in another form.
_NUMPY = ModuleType("numpy_on_device")
vars(_NUMPY).update(
    {name: getattr(math, name) for name in ("cos", "exp", "log", "log1p", "sin", "sqrt", "tanh")},
    power=operator.pow,
    rint=_rint,
    __getattr__=functools.partial(getattr, np),
)
