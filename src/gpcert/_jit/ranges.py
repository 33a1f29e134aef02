"""Running an entry over a range of items: on all cores, or on a GPU if one has been chosen."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_sum
from gpcert._jit.threads import for_chunks

# Fewer items would leave most of a GPU idle, and each of its threads is far slower than a core.
SMALLEST_GPU_BATCH = 1024

# What takes (entry, arguments, count, constant) to a GPU. `gpu.devices.using_device` sets it.
gpu_launcher: ContextVar[Callable[..., None] | None] = ContextVar("gpu_launcher", default=None)


@dataclass(frozen=True)
class PerThread:
    """Stands for scratch space, which `make(thread)` gives. A GPU's threads copy thread 0's."""

    make: Callable[[int], Any]


def read_only(array: Array) -> Array:
    """An argument that an entry only reads, so that it is not brought back from a GPU."""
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
