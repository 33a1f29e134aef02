"""Compiled code on disk.

Numba's own cache would run damaged machine code, code whose callees have since changed, and code
that another user put there. Here each compiled version is one file, named by a hash of all that it
depends on, and starting with a checksum. There is no index for two processes to disagree about.
Any fault costs a compilation, never the run.
"""

import functools
import hashlib
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from gpcert._base.signals import uninterrupted

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from gpcert([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_USER = None if sys.platform == "win32" else os.geteuid()
_TOOLS = sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class CodeCache(NullCache):
    """The versions of a function that is compiled from `functions` and all that they import."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self._identity = [_identity(function) for function in functions]

    def attach(self, dispatcher: Any) -> None:
        """Have a Numba function use this cache."""
        dispatcher._cache = self
        # Ctrl-C inside the compiler is swallowed by its callbacks, or leaves it half set up.
        dispatcher.compile = uninterrupted()(dispatcher.compile)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):
            signature, saved = pickle.loads(_read(self._name(sig, target_context.codegen())))
            # Two types can print alike.
            if signature == sig:
                return self.restore(saved, target_context)
        return None

    def save_overload(self, sig: Any, compiled: Any) -> None:
        with suppress(Exception):
            _write(self._name(sig, compiled.codegen), dumps((sig, self.serialise(compiled))))

    def serialise(self, compiled: Any) -> Any:
        if compiled.library.has_dynamic_globals:
            raise ValueError("the code holds addresses of this process")
        return compiled._reduce()

    def restore(self, saved: Any, context: Any) -> Any:
        # Numba would also import all that it can compile, which loading does not need.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *saved)

    def _name(self, sig: Any, codegen: Any) -> str:
        facts = self._identity, [*map(str, sig)], codegen.magic_tuple(), _TOOLS, _USER
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _read(name: str) -> bytes:
    path = cache_folder() / name
    status = path.lstat()
    if not _is_private(status):
        raise PermissionError(path)
    with path.open("rb") as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        same_file = os.path.samestat(status, os.fstat(file.fileno()))
    if not same_file or checksum != _checksum(name, content):
        raise ValueError(f"{path} is damaged")
    return content


def _write(name: str, content: bytes) -> None:
    handle, draft = tempfile.mkstemp(dir=cache_folder(), suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(_checksum(name, content) + content)
        Path(draft).replace(cache_folder() / name)
    finally:
        Path(draft).unlink(missing_ok=True)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Whether it is a plain file that only this user can have written."""
    others_may_write = status.st_uid != _USER or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and (_USER is None or not others_may_write)


@functools.cache
def cache_folder() -> Path:
    try:
        chosen = os.environ.get("GPCERT_CACHE_DIR") or platformdirs.user_cache_dir("gpcert")
        return _writable(Path(chosen))
    except (OSError, RuntimeError):
        return _writable(Path(tempfile.gettempdir(), f"gpcert-cache-{_USER}"))


def _writable(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return folder.absolute()


def _identity(function: Callable[..., Any]) -> tuple[object, ...]:
    code, captured = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
    sources = _sources_hash(Path(code.co_filename))
    return function.__qualname__, code.co_firstlineno, dumps(captured), sources


@functools.cache
def _sources_hash(path: Path) -> str:
    """A hash of a file and of all that it imports from the package, however indirectly."""
    seen, waiting = set(), [path]
    while waiting:
        # This file only stores code, so an edit to it need not recompile anything.
        if (path := waiting.pop()) not in seen and path != Path(__file__):
            seen.add(path)
            waiting += _imported_files(path)
    return hashlib.sha256("".join(sorted(map(_text, seen))).encode()).hexdigest()


@functools.cache
def _imported_files(path: Path) -> list[Path]:
    stems = []
    for module, names in _IMPORT.findall(_text(path)):
        stem = _PACKAGE.joinpath(*module.split("."))
        stems += [stem, *(stem / name for name in re.findall(r"\w+", names) if stem.is_dir())]
    files = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
    return [file for file in files if file.is_file()]


@functools.cache
def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
