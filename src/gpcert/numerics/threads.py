"""Running compiled code on all cores, with results that do not depend on how many there are."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numba


def thread_count() -> int:
    """The cores that this process may use, or `NUMBA_NUM_THREADS`."""
    return int(numba.config.NUMBA_NUM_THREADS)


def for_chunks(work: Callable[[int, int, int], object], count: int, chunk: int) -> None:
    """Call `work(thread, start, stop)` on consecutive chunks that cover `range(count)`.

    `thread` is below `thread_count()`, and no two calls at once share it, so it can pick scratch
    space. Each call must write only its own rows of the output.
    """
    starts = itertools.count(0, chunk)
    abandoned = False

    def drain(thread: int) -> None:
        while not abandoned and (start := next(starts)) < count:
            work(thread, start, min(start + chunk, count))

    threads = min(thread_count(), -(-count // chunk))
    if threads <= 1:
        drain(0)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        # The context holds the choice of device.
        others = [pool.submit(copy_context().run, drain, thread) for thread in range(1, threads)]
        try:
            drain(0)
        except BaseException:
            abandoned = True
            raise
    for other in others:
        other.result()
