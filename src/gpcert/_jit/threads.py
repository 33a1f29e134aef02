"""Running compiled code on all cores, with results that do not depend on how many there are."""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numba

T = TypeVar("T")
U = TypeVar("U")

_thread: ContextVar[int | None] = ContextVar("thread", default=None)


def thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`."""
    return int(numba.config.NUMBA_NUM_THREADS)


def own_thread() -> int:
    """The number of the calling thread inside `for_chunks`, and 0 outside it."""
    return _thread.get() or 0


def for_chunks(work: Callable[[int, int, int], object], count: int, chunk: int) -> None:
    """Call `work(thread, start, stop)` on consecutive chunks that cover `range(count)`.

    `thread` is below `thread_count()`, and no two calls at once share it, so it can pick scratch
    space. Each call must write only its own rows of the output. Inside another loop that already
    has several threads, all the chunks stay on the caller's.
    """
    starts = itertools.count(0, chunk)
    abandoned = False

    def drain(thread: int) -> None:
        while not abandoned and (start := next(starts)) < count:
            work(thread, start, min(start + chunk, count))

    def drain_as(thread: int) -> None:
        nonlocal abandoned
        _thread.set(thread)
        try:
            drain(thread)
        except BaseException:
            abandoned = True
            raise

    threads = min(thread_count(), -(-count // chunk))
    if threads <= 1 or _thread.get() is not None:
        drain(own_thread())
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        # The context also holds the choice of device.
        others = [pool.submit(copy_context().run, drain_as, k) for k in range(1, threads)]
        copy_context().run(drain_as, 0)
    for other in others:
        other.result()


def in_threads(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """`work` on each item, with the answers in order."""
    answers: dict[int, U] = {}

    def answer(thread: int, number: int, stop: int) -> None:
        answers[number] = work(items[number])

    for_chunks(answer, len(items), 1)
    return [answers[k] for k in range(len(items))]


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep BLAS to one thread. More would compete with ours, and would change its rounding."""
    return _blas_libraries().limit(limits=1, user_api="blas")


@functools.cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401 (SciPy's own copy of BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
