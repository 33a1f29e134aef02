"""How gpcert compiles.

A `row` function does the work of one point or one set. It allocates nothing and is plain Python
when called from Python, so the same code serves threads, a GPU, and replays in other arithmetic.
An `entry` is what Python calls: it loops over rows, releases the interpreter's lock, and is cached
on disk.

To unroll a loop over a dimension, pass a tuple of that length and take its `len`: the length is
part of the type, so Numba compiles, and caches, one version for each.
"""

import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from gpcert.numerics.linking import LinkOnlyCompiler

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from gpcert([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# Division by zero gives infinity or NaN, which proof steps reject. Fast-math would void the
# rounding bounds, and is inherited from the caller unless set.
_STRICT = {"error_model": "numpy", "fastmath": False}
# Without reference counts, passing arrays costs no atomic operations.
_ROW = _STRICT | {"_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": LinkOnlyCompiler}


def row(function: F) -> F:
    return cast(F, register_jitable(**_ROW)(function))


def inlined_row(function: F) -> F:
    """A `row` that is always merged into its caller. Each call site adds to compile time."""
    return cast(F, register_jitable(forceinline=True, **_ROW)(function))


def summing_row(function: F) -> F:
    """A `row` whose sums may be reordered and fused, so that they vectorise.

    Only for a plain sum of products, whose rounding bound holds in any order.
    """
    options = _ROW | {"fastmath": {"reassoc", "contract"}}
    return cast(F, register_jitable(forceinline=True, **options)(function))


def entry(function: F) -> F:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_STRICT)(function)
    if not numba.config.DISABLE_JIT:
        with cached_with(function.__module__):
            dispatcher._cache = _ForgivingCache(function)
    return cast(F, dispatcher)


@contextmanager
def cached_with(*modules: str) -> Iterator[None]:
    """A cache that Numba sets up inside is valid for the present source of these modules."""
    users_choice = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_root() / "-".join(map(_source_key, modules)))
    try:
        yield
    finally:
        numba.config.CACHE_DIR = users_choice


class _ForgivingCache(FunctionCache):
    """A damaged cache or a full disk costs a compilation, never the run."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba would first import all that it can compile, which loading does not need.
            rtsys.initialize(target_context)
            loaded = self._load_overload(sig, target_context)
        except Exception:
            self._forget()
            return None
        # Two processes that save different shapes at once can pick the same file.
        return loaded if loaded is not None and loaded.signature.args == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            self._forget()

    def _forget(self) -> None:
        try:
            self.flush()
        except OSError:
            self.disable()


@functools.cache
def _cache_root() -> Path:
    root = Path(os.environ.get("GPCERT_CACHE_DIR") or platformdirs.user_cache_dir("gpcert"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        return Path(tempfile.mkdtemp(prefix="gpcert-"))
    return root


@functools.cache
def _source_key(module: str) -> str:
    """A hash of the module and all that it imports from the package.

    Numba's own key misses a change to a callee in another file, and would run stale proof steps.
    """
    seen, waiting = set(), [module.removeprefix("gpcert")]
    while waiting:
        name = waiting.pop()
        if name not in seen and _source(name):
            seen.add(name)
            for parent, names in _IMPORT.findall(_source(name)):
                waiting += [parent, *(f"{parent}.{word}" for word in re.findall(r"\w+", names))]
    text = "".join(_source(name) for name in sorted(seen))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@functools.cache
def _source(name: str) -> str:
    stem = _PACKAGE.joinpath(*name.split("."))
    files = [path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]
    return files[0].read_text(encoding="utf-8") if files else ""
