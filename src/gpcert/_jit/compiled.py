"""How gpcert compiles.

A `compiled` function does the work of one point or one set. It allocates nothing and is plain
Python when called from Python, so the same code serves threads, a GPU, and tests in other
arithmetic. An `entry_point` is what Python calls: it loops over the points or sets, releases the
interpreter's lock, and is cached on disk.

To unroll a loop over a dimension, pass a tuple of that length and take its `len`: the length is
part of the type, so Numba compiles, and caches, one version for each.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from gpcert._jit.cache import CodeCache

F = TypeVar("F", bound=Callable[..., Any])


class _LinkOnlyLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        # With no machine code there is nowhere to put an environment, and none is needed.
        return SimpleNamespace(set_env=lambda name, environment: None)


class _LinkOnlyCompiler(Compiler):
    """Leaves optimisation and machine code to the entry point.

    Numba would do both for each function, and again for each caller up the chain. This saves two
    fifths of the time to compile. It uses Numba's internals, so `pyproject.toml` caps the version.
    """

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


# Division by zero gives infinity or NaN, which proof steps reject. Fast-math would void the
# rounding bounds, and is inherited from the caller unless set.
_STRICT = {"error_model": "numpy", "fastmath": False}
# Without reference counts, passing arrays costs no atomic operations.
_INNER = _STRICT | {"_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": _LinkOnlyCompiler}


def compiled(function: F) -> F:
    return cast(F, register_jitable(**_INNER)(function))


def compiled_inline(function: F) -> F:
    """Like `compiled`, but always inlined. Each call site adds to the time to compile."""
    return cast(F, register_jitable(forceinline=True, **_INNER)(function))


def compiled_sum(function: F) -> F:
    """Like `compiled`, but sums may be reordered and fused, so that they vectorise.

    Only for a plain sum of products, whose rounding bound holds in any order.
    """
    options = _INNER | {"fastmath": {"reassoc", "contract"}}
    return cast(F, register_jitable(forceinline=True, **options)(function))


def entry_point(function: F) -> F:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_STRICT)(function)
    if not numba.config.DISABLE_JIT:
        CodeCache(function).attach(dispatcher)
    return cast(F, dispatcher)
