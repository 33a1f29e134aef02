"""Calls that run on a `concurrent.futures` executor, or here if there is none."""

import dataclasses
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
        self._here: deque[tuple[int, Callable[[], T]]] = deque()
        self._away: dict[Future[bytes], tuple[int, Callable[[], T]]] = {}

    def add(self, label: int, call: Callable[[], T]) -> None:
        self._here.append((label, call))
        if self.executor is None:
            return
        request = _pickled(call)
        try:
            future = self.executor.submit(_serve, __version__, request)
        except Exception as error:
            self._give_up(error)
        else:
            self._away[future] = self._here.pop()

    def answers(self, stops: Callable[[], bool] = lambda: False) -> Iterator[tuple[int, T]]:
        """Each label with its call's value, as they end. Calls may be added meanwhile."""
        try:
            while (self._here or self._away) and not stops():
                if self._here:
                    label, call = self._here.popleft()
                    yield label, call()
                else:
                    yield from self._arrivals()
        finally:
            self._recall()

    def _arrivals(self) -> Iterator[tuple[int, T]]:
        for future in wait(self._away, _POLL_SECONDS, FIRST_COMPLETED).done:
            if future not in self._away:
                return
            try:
                reply = future.result()
            except Exception as error:
                self._give_up(error)
            else:
                yield self._away.pop(future)[0], unpacked(reply)

    def _give_up(self, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        warnings.warn(f"the workers failed, so this machine goes on alone ({cause})", stacklevel=2)
        self.executor = None
        self._recall()

    def _recall(self) -> None:
        for future in self._away:
            future.cancel()
        self._here.extend(self._away.values())
        self._away.clear()


def packed(value: object) -> bytes:
    return zlib.compress(_pickled(value), 1)


def unpacked(message: bytes) -> Any:
    return pickle.loads(zlib.decompress(message))


def _serve(version: str, request: bytes) -> bytes:
    if version != __version__:
        raise RuntimeError(f"a worker has gpcert {__version__}, not {version}")
    return packed(pickle.loads(request)())


def _pickled(value: object) -> bytes:
    # An executor's own pickling may deliver read-only arrays, for which Numba would compile anew.
    stream = io.BytesIO()
    _FieldsOnly(stream, protocol=4).dump(value)
    return stream.getvalue()


class _FieldsOnly(pickle.Pickler):
    """A frozen value travels without what it has cached, which can be far larger than itself."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) or not dataclasses.is_dataclass(value):
            return NotImplemented
        return type(value), tuple(getattr(value, field.name) for field in dataclasses.fields(value))
