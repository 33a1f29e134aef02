"""The CUDA kernel around an entry point.

A kernel takes only arrays and numbers. So its few lines are written here, from the layout of the
entry's arguments: they put the tuples together again, and give each worker its items in turn.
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

from gpcert._jit.cache import CodeCache
from gpcert._jit.gpu.functions import device_function
from gpcert._jit.ranges import MAX_TEAM_SIZE

# An error on the device ends a thread silently, so those that finish count themselves.
_SOURCE = """
def {name}(finished, workers, count, {parameters}):
    worker = np.int64(cuda.grid(1)) // {members}
    if worker < workers:
        for item in range(worker, count, workers):
            entry({arguments}, item, item + 1)
        cuda.atomic.add(finished, 0, 1)
"""

_VERSION = version("numba-cuda")

# A block is a team. Small blocks also spread a small batch over more of the multiprocessors.
BLOCK = MAX_TEAM_SIZE
WORKER = object()  # stands for a worker's own number


@dataclass(frozen=True)
class Own:
    """A worker's own array: rows `first` to `stop` of its copy in the `stack`.

    A team's copy is stack[worker], and a single thread's is stack[..., worker]. Either way,
    neighbouring threads touch neighbouring memory.
    """

    stack: Any
    first: int
    stop: int


def kernel_for(entry: Callable[..., None], arguments: tuple, members: int) -> tuple[Any, list[Any]]:
    """The kernel, and what it takes after `finished`, `workers` and `count`."""
    values: list[Any] = []
    classes: list[type] = []

    def parameter(value: Any) -> str:
        values.append(value.item() if isinstance(value, np.generic) else value)
        return f"p{len(values) - 1}"

    def expression(value: Any) -> str:
        if value is None or value is WORKER:
            return "None" if value is None else "worker"
        if isinstance(value, Own):
            stack, first, stop = map(parameter, (value.stack, value.first, value.stop))
            if members > 1:
                return f"{stack}[worker, {first}:{stop}]"
            return f"{stack}[{first}:{stop}, {':, ' * (value.stack.ndim - 2)}worker]"
        if not isinstance(value, tuple):
            return parameter(value)
        items = "".join(f"{expression(item)}, " for item in value)
        if type(value) is tuple:
            return f"({items})"
        classes.append(type(value))
        return f"Tuple{len(classes) - 1}({items})"

    layout = ", ".join(map(expression, arguments))
    function = getattr(entry, "py_func", entry)
    return _kernel(function, layout, len(values), tuple(classes), members), values


def on_threads(kernel: Any, threads: int) -> Any:
    return kernel[-(-threads // BLOCK), BLOCK]


@functools.cache
def cached_kernel(function: Callable[..., None], *callees: Callable[..., None]) -> Any:
    if numba.config.ENABLE_CUDASIM:
        return cuda.jit(function)
    # With nothing to link, optimising at link time would only compile it all a second time.
    kernel = cuda.jit(function, lto=False)
    _KernelCache(function, *callees).attach(kernel)
    return kernel


@functools.cache
def _kernel(
    entry: Callable[..., None], layout: str, count: int, classes: tuple[type, ...], members: int
) -> Any:
    # The name and the file are what the cache on disk knows the kernel by.
    name = f"{entry.__name__}_{members}_{hashlib.sha256(layout.encode()).hexdigest()[:12]}"
    parameters = ", ".join(f"p{number}" for number in range(count))
    source = _SOURCE.format(name=name, parameters=parameters, arguments=layout, members=members)
    scope = {"__name__": __name__, "cuda": cuda, "np": np, "entry": device_function(entry)}
    scope |= {f"Tuple{number}": each for number, each in enumerate(classes)}
    exec(compile(source, __file__, "exec"), scope)
    return cached_kernel(scope[name], entry)


class _KernelCache(CodeCache):
    def serialise(self, compiled: Any) -> Any:
        return _VERSION, compiled._reduce_states()

    def restore(self, saved: Any, context: Any) -> Any:
        made_by, states = saved
        context.refresh()
        return cuda.dispatcher._Kernel._rebuild(**states) if made_by == _VERSION else None
