"""Keeping the linear algebra library to one thread."""

import functools
from contextlib import AbstractContextManager

import scipy.linalg  # noqa: F401 (SciPy's own copy of the library must be loaded to be found)
from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[object]:
    """Its threads would compete with ours, and its rounding depends on how many it has."""
    return _libraries().limit(limits=1, user_api="blas")


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
