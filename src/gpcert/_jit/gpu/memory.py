"""Arrays on the device."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from gpcert._jit.gpu.kernels import cached_kernel, on_threads

_FILLING_THREADS = 2**16

# What stays on the device, by the identity of a host array, for as long as that array lives.
_residents: dict[int, Any] = {}


def to_device(array: np.ndarray) -> Any:
    # With plain strides, one compiled kernel serves every view.
    flat = np.ascontiguousarray(array, _aligned(array.dtype)).ravel()
    return cuda.to_device(flat.view(_aligned(array.dtype)).reshape(array.shape))


def resident(key: np.ndarray, make: Callable[[], Any]) -> Any:
    if id(key) not in _residents:
        _residents[id(key)] = make()
        weakref.finalize(key, _residents.pop, id(key)).atexit = False
    return _residents[id(key)]


def copies(array: np.ndarray, count: int, *, interleaved: bool) -> Any:
    """So many copies, along a new last axis if `interleaved` and otherwise a new first one."""
    shape = (*array.shape, count) if interleaved else (count, *array.shape)
    stack = cuda.device_array(shape, _aligned(array.dtype))
    if array.size:
        fill = on_threads(cached_kernel(_fill), min(stack.size, _FILLING_THREADS))
        fill(stack.reshape(stack.size), to_device(array.ravel()), count if interleaved else 1)
    return stack


def _fill(flat: Any, pattern: Any, repeats: int) -> None:
    for index in range(cuda.grid(1), len(flat), cuda.gridsize(1)):
        flat[index] = pattern[index // repeats % len(pattern)]


def _aligned(dtype: np.dtype) -> np.dtype:
    """Unless a record is declared aligned, a GPU reads it a byte at a time."""
    if dtype.subdtype:
        return np.dtype((_aligned(dtype.base), dtype.shape))
    if dtype.names:
        return np.dtype([(name, _aligned(dtype[name])) for name in dtype.names], align=True)
    return dtype
