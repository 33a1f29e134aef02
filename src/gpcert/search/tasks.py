"""Calls that run on a `concurrent.futures` executor, or here if there is none."""

import dataclasses
import functools
import io
import pickle
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any, Generic, TypeVar

from gpcert._base.version import __version__

T = TypeVar("T")

_POLL_SECONDS = 0.2


class Tasks(Generic[T]):
    """A call must be picklable, and safe to repeat.

    If the executor fails, the calls that are left run here, with a warning. An error in a call
    itself is then raised here too.
    """

    def __init__(self, executor: Executor | None) -> None:
        self.executor = executor
        self._local: deque[tuple[int, Callable[[], T]]] = deque()
        self._remote: dict[Future[bytes], tuple[int, Callable[[], T]]] = {}

    def add(self, label: int, call: Callable[[], T]) -> None:
        self._local.append((label, call))
        if self.executor is None:
            return
        request = _pickled(call)
        try:
            future = self.executor.submit(_serve, __version__, request)
        except Exception as error:
            self._give_up(error)
        else:
            self._remote[future] = self._local.pop()

    def answers(self, stops: Callable[[], bool] = lambda: False) -> Iterator[tuple[int, T]]:
        """Each label with its call's value, as they end. Calls may be added meanwhile."""
        try:
            while (self._local or self._remote) and not stops():
                if self._local:
                    label, call = self._local.popleft()
                    yield label, call()
                else:
                    yield from self._arrivals()
        finally:
            self._cancel_remote()

    def _arrivals(self) -> Iterator[tuple[int, T]]:
        for future in wait(self._remote, _POLL_SECONDS, FIRST_COMPLETED).done:
            if future not in self._remote:
                return
            try:
                reply = future.result()
            except Exception as error:
                self._give_up(error)
            else:
                yield self._remote.pop(future)[0], decoded(reply)

    def _give_up(self, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        warnings.warn(f"the workers failed, so this machine goes on alone ({cause})", stacklevel=2)
        self.executor = None
        self._cancel_remote()

    def _cancel_remote(self) -> None:
        for future in self._remote:
            future.cancel()
        self._local.extend(self._remote.values())
        self._remote.clear()


def encoded(value: object) -> bytes:
    return zlib.compress(_pickled(value), 1)


def decoded(message: bytes) -> Any:
    return pickle.loads(zlib.decompress(message))


def _serve(version: str, request: bytes) -> bytes:
    if version != __version__:
        raise RuntimeError(f"a worker has gpcert {__version__}, not {version}")
    return encoded(pickle.loads(request)())


def _pickled(value: object) -> bytes:
    # An executor's own pickling may deliver read-only arrays, for which Numba would compile anew.
    stream = io.BytesIO()
    _FieldsOnly(stream, protocol=4).dump(value)
    return stream.getvalue()


class _FieldsOnly(pickle.Pickler):
    """Pickles a dataclass without its cached properties, which can be far larger than it is."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) or not dataclasses.is_dataclass(value):
            return NotImplemented
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        kind: Any = type(value)
        return functools.partial(kind, **fields), ()
