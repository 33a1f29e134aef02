"""Cholesky factors and solves that let other threads run meanwhile.

SciPy's Python wrappers hold the interpreter's lock. These call the same routines through ctypes,
which releases it. A factor is lower triangular, and every matrix is worked on by columns.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from numba.extending import get_cython_function_address

from gpcert._base.values import Array


def factorise_in_place(matrix: Array) -> bool:
    """Overwrite the lower triangle with the factor. False if the matrix is not positive."""
    return _call("dpotrf", b"L", len(matrix), _square(matrix), len(matrix)) == 0


def invert_in_place(factor: Array) -> None:
    """Overwrite a factor with the lower triangle of its matrix's inverse."""
    _call("dpotri", b"L", len(factor), _square(factor), len(factor))


def solve(factor: Array, columns: Array) -> Array:
    """The factor's matrix, inverted, times `columns`: a vector or a matrix."""
    factor, answer = np.asfortranarray(factor, float), np.array(columns, float, order="F")
    size = len(answer)
    _call("dpotrs", b"L", size, answer.size // size, _square(factor, size), size, answer, size)
    return answer


def _square(matrix: Array, size: int | None = None) -> Array:
    size = len(matrix) if size is None else size
    if matrix.shape != (size, size) or matrix.dtype != float or not matrix.flags.f_contiguous:
        raise ValueError(f"expected {size} × {size} floats, stored by columns")
    return matrix


def _call(name: str, *arguments: bytes | int | Array) -> int:
    """LAPACK takes everything by reference, and returns its status in a last argument."""
    status = ctypes.c_int()
    _routine(name)(*map(_reference, arguments), ctypes.byref(status))
    return status.value


def _reference(value: bytes | int | Array) -> object:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None)(get_cython_function_address("scipy.linalg.cython_lapack", name))
