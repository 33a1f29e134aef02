"""The kernel around an entry.

A kernel takes only arrays and numbers. So its few lines are written here, from the layout of the
entry's arguments: they put the tuples together again, and give each thread its items in turn.
"""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numba
import numpy as np
from numba import cuda

from gpcert.gpu.functions import device_function
from gpcert.numerics.cache import CodeCache

# An error on the device ends a thread without a word, so those that finish count themselves.
_SOURCE = """
def {name}(finished, threads, count, {parameters}):
    thread = cuda.grid(1)
    if thread < threads:
        for item in range(thread, count, threads):
            entry({arguments}, item, item + 1)
        cuda.atomic.add(finished, 0, 1)
"""

_VERSION = version("numba-cuda")

THREAD = object()  # stands for a thread's own number


@dataclass(frozen=True)
class Column:
    """Each thread's own array, which is stack[first:stop, ..., thread].

    With the thread last, neighbouring threads touch neighbouring memory.
    """

    stack: Any
    first: int
    stop: int


def kernel_for(entry: Callable[..., None], arguments: tuple) -> tuple[Any, list[Any]]:
    """The kernel, and what it takes after `finished`, `threads` and `count`."""
    values: list[Any] = []
    classes: list[type] = []

    def parameter(value: Any) -> str:
        values.append(value.item() if isinstance(value, np.generic) else value)
        return f"p{len(values) - 1}"

    def expression(value: Any) -> str:
        if value is THREAD:
            return "np.int64(thread)"
        if isinstance(value, Column):
            stack, first, stop = map(parameter, (value.stack, value.first, value.stop))
            return f"{stack}[{first}:{stop}, {':, ' * (value.stack.ndim - 2)}thread]"
        if not isinstance(value, tuple):
            return parameter(value)
        items = "".join(f"{expression(item)}, " for item in value)
        if type(value) is tuple:
            return f"({items})"
        classes.append(type(value))
        return f"Tuple{len(classes) - 1}({items})"

    layout = ", ".join(map(expression, arguments))
    return _kernel(getattr(entry, "py_func", entry), layout, len(values), tuple(classes)), values


@functools.cache
def _kernel(entry: Callable[..., None], layout: str, count: int, classes: tuple[type, ...]) -> Any:
    # The name and the file are what the cache on disk knows the kernel by.
    name = f"{entry.__name__}_{hashlib.sha256(layout.encode()).hexdigest()[:12]}"
    parameters = ", ".join(f"p{number}" for number in range(count))
    source = _SOURCE.format(name=name, parameters=parameters, arguments=layout)
    scope = {"__name__": __name__, "cuda": cuda, "np": np, "entry": device_function(entry)}
    scope |= {f"Tuple{number}": each for number, each in enumerate(classes)}
    exec(compile(source, __file__, "exec"), scope)
    kernel = cuda.jit(scope[name])
    if not numba.config.ENABLE_CUDASIM:
        _KernelCache(scope[name], entry).serve(kernel)
    return kernel


class _KernelCache(CodeCache):
    def pack(self, compiled: Any) -> Any:
        return _VERSION, compiled._reduce_states()

    def unpack(self, packed: Any, context: Any) -> Any:
        made_by, states = packed
        context.refresh()
        return cuda.dispatcher._Kernel._rebuild(**states) if made_by == _VERSION else None
