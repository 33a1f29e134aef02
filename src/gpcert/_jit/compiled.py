"""How gpcert compiles.

A `compiled` function does the work of one point or one set. It allocates nothing and is plain
Python when called from Python, so the same code serves threads, a GPU, and tests in other
arithmetic. An `entry_point` is what Python calls: it loops over the points or sets, releases the
interpreter's lock, and is cached on disk.

To unroll a loop over a dimension, pass a tuple of that length and take its `len`: the length is
part of the type, so Numba compiles, and caches, one version for each.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from gpcert._jit.cache import CodeCache
from gpcert._jit.linking import LinkOnlyCompiler

F = TypeVar("F", bound=Callable[..., Any])

# Division by zero gives infinity or NaN, which proof steps reject. Fast-math would void the
# rounding bounds, and is inherited from the caller unless set.
_STRICT = {"error_model": "numpy", "fastmath": False}
# Without reference counts, passing arrays costs no atomic operations.
_ROW = _STRICT | {"_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": LinkOnlyCompiler}


def compiled(function: F) -> F:
    return cast(F, register_jitable(**_ROW)(function))


def compiled_inline(function: F) -> F:
    """A `compiled` that is always merged into its caller. Each call site adds to compile time."""
    return cast(F, register_jitable(forceinline=True, **_ROW)(function))


def compiled_sum(function: F) -> F:
    """A `compiled` whose sums may be reordered and fused, so that they vectorise.

    Only for a plain sum of products, whose rounding bound holds in any order.
    """
    options = _ROW | {"fastmath": {"reassoc", "contract"}}
    return cast(F, register_jitable(forceinline=True, **options)(function))


def entry_point(function: F) -> F:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_STRICT)(function)
    if not numba.config.DISABLE_JIT:
        CodeCache(function).serve(dispatcher)
    return cast(F, dispatcher)
