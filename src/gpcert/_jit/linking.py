"""A Numba pipeline for functions that only compiled code calls.

Numba optimises each function and emits its machine code, together with all that it calls, and then
does both again for each caller up the chain. Here that is left to the outermost function, which
saves two fifths of the time to compile. This leans on Numba's internals, so `pyproject.toml` caps
its version.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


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
        # With no machine code there is nowhere to put an environment, and rows need none.
        return SimpleNamespace(set_env=lambda name, environment: None)


class LinkOnlyCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
