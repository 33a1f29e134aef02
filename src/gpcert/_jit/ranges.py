"""Running an entry point over a range of items, on all cores or on a GPU if one was chosen."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline, compiled_sum
from gpcert._jit.threads import for_chunks

# Fewer items would leave most of a GPU idle, and each of its threads is far slower than a core.
SMALLEST_GPU_BATCH = 1024
# The threads that share one item on a GPU: see `PerTeam`.
MAX_TEAM_SIZE = 32

# The function that does `for_ranges` on a GPU, if `gpu.devices.using_device` has chosen one.
gpu_launcher: ContextVar[Callable[..., None] | None] = ContextVar("gpu_launcher", default=None)


@dataclass(frozen=True)
class PerThread:
    """Stands for scratch space, which `make(thread)` gives. A GPU's threads copy thread 0's."""

    make: Callable[[int], Any]


class PerTeam(PerThread):
    """Scratch space for items that are too few and too large for a GPU thread to take one each.

    An entry point that takes it is run by a team of threads (a CUDA block) on the same item, and
    shares out its loops with `team_position` and `team_barrier`. On the CPU a team is one thread.
    """


def read_only(array: Array) -> Array:
    """An argument that an entry point only reads, so that it is not brought back from a GPU."""
    view = np.ascontiguousarray(array, dtype=float).view()
    view.flags.writeable = False
    return view


def goes_to_gpu(count: int) -> bool:
    return gpu_launcher.get() is not None and count >= SMALLEST_GPU_BATCH


def for_ranges(
    entry: Callable[..., None], arguments: tuple, count: int, chunk: int, constant: Any = ()
) -> None:
    """Call `entry(*arguments, start, stop)` on ranges that cover `range(count)`, in any order.

    A core takes `chunk` items at a time. Arguments are numbers, arrays that do not overlap, and
    tuples of these. A GPU keeps its copies of the arrays in `constant`, and never brings them back:
    the caller must not change them, nor read what the entry writes to them.
    """
    if (launch := gpu_launcher.get()) and goes_to_gpu(count):
        launch(entry, arguments, count, constant)
        return

    def work(thread: int, start: int, stop: int) -> None:
        own = (each.make(thread) if isinstance(each, PerThread) else each for each in arguments)
        entry(*own, start, stop)

    for_chunks(work, count, chunk)


@compiled_sum
def accumulate(totals: Array, index: Any, amount: float) -> None:
    """Add to a sum that other items add to as well. On the CPU, they must all be in one chunk."""
    totals[index] += amount


@compiled_inline
def team_position() -> tuple[int, int]:
    """This thread's number in its team, and the team's size."""
    return 0, 1


@compiled_inline
def team_barrier() -> None:
    """Wait for the whole team, whose writes are then visible. Every thread must make this call."""
