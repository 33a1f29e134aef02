"""`for_ranges` on a GPU: take the arguments there, launch, and bring back what may have changed."""

import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.core.errors import NumbaPerformanceWarning

from gpcert.gp.expansion import Table
from gpcert.gpu.kernels import THREAD, Column, kernel_for
from gpcert.gpu.polynomials import MAX_THREADS, Polynomials
from gpcert.numerics.ranges import PerThread

_SCRATCH_BYTES = 2**31
# Small blocks spread a small batch over more of the multiprocessors.
_BLOCK = 32

# What stays on the device, by the identity of a host array, for as long as that array lives.
_residents: dict[int, Any] = {}
_turn = threading.Lock()


def launch(entry: Callable[..., None], arguments: tuple, count: int, constant: Any) -> None:
    with _turn, warnings.catch_warnings():
        # Numba warns of each launch that does not fill the GPU.
        warnings.simplefilter("ignore", NumbaPerformanceWarning)
        transfer = _Transfer(arguments, count, constant)
        kernel, values = kernel_for(entry, transfer.arguments)
        threads, finished = transfer.threads, cuda.to_device(np.zeros(1, np.int64))
        _on_threads(kernel, threads)(finished, threads, count, *values)
        if finished.copy_to_host()[0] != threads:
            raise RuntimeError(f"{entry.__name__} failed on the GPU")
        transfer.finish()


class _Transfer:
    """One launch's `arguments`, as they are on the device."""

    def __init__(self, arguments: tuple, count: int, constant: Any) -> None:
        self._constant = {id(array) for array in _arrays(constant)}
        self._copies: dict[int, tuple[np.ndarray, Any]] = {}
        self._tables: list[Polynomials] = []
        patterns = {
            place: _mapped(self._with_shared_table, argument.make(0))
            for place, argument in enumerate(arguments)
            if isinstance(argument, PerThread)
        }
        size = sum(array.nbytes for array in _arrays(tuple(patterns.values())))
        self.threads = min(count, MAX_THREADS, _SCRATCH_BYTES // (size + 1) + 1)
        self.arguments = tuple(
            self._columns(patterns[place]) if place in patterns else _mapped(self._copy, argument)
            for place, argument in enumerate(arguments)
        )

    def finish(self) -> None:
        for array, copy in self._copies.values():
            if array.flags.writeable:
                array[...] = copy.copy_to_host()
        for table in self._tables:
            table.publish()

    def _copy(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if id(value) in self._constant:
            return _resident(value, lambda: _to_device(value))
        if id(value) not in self._copies:
            self._copies[id(value)] = value, _to_device(value)
        return self._copies[id(value)][1]

    def _with_shared_table(self, value: Any) -> Any:
        if not isinstance(value, Table):
            return value
        self._tables.append(_resident(value.lines, lambda: Polynomials(value)))
        return self._tables[-1].open(value, THREAD)

    def _columns(self, pattern: Any) -> Any:
        """A copy for each thread. An array that is some rows of another in it remains so."""
        arrays = {id(array): array for array in _arrays(pattern)}
        owners = {key: arrays.get(id(array.base), array) for key, array in arrays.items()}
        stacks = {key: self._stack(array) for key, array in arrays.items() if owners[key] is array}

        def column(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return value
            owner = owners[id(value)]
            assert (value.strides, value.shape[1:]) == (owner.strides, owner.shape[1:])
            first = (value.ctypes.data - owner.ctypes.data) // max(owner.strides[0], 1)
            return Column(stacks[id(owner)], first, first + len(value))

        return _mapped(column, pattern)

    def _stack(self, array: np.ndarray) -> Any:
        stack = cuda.device_array((*array.shape, self.threads), array.dtype)
        if array.size:
            flat = stack.reshape(array.size, self.threads)
            _on_threads(_fill_columns, self.threads)(flat, _to_device(array.ravel()))
        return stack


@cuda.jit
def _fill_columns(stack: Any, pattern: Any) -> None:
    thread = cuda.grid(1)
    if thread < stack.shape[1]:
        for index in range(len(pattern)):
            stack[index, thread] = pattern[index]


def _on_threads(kernel: Any, threads: int) -> Any:
    return kernel[-(-threads // _BLOCK), _BLOCK]


def _to_device(array: np.ndarray) -> Any:
    # A fresh copy has plain strides, so one compiled kernel serves every view.
    return cuda.to_device(np.array(array, order="C"))


def _resident(key: np.ndarray, make: Callable[[], Any]) -> Any:
    if id(key) not in _residents:
        _residents[id(key)] = make()
        weakref.finalize(key, _residents.pop, id(key)).atexit = False
    return _residents[id(key)]


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` applied to all that is in it, tuples included, from the inside out."""
    if isinstance(value, tuple):
        items = [_mapped(change, item) for item in value]
        value = tuple(items) if type(value) is tuple else type(value)(*items)
    return change(value)


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _arrays(item)
