"""One `Memo` for all of a GPU's threads, which are too many to have one each.

During a launch `slots` does not change. A thread that misses computes the line itself, and
notes in `claims` where it has put it. Only after the launch do the claims become the slots, so no
thread ever reads a line that another is writing.
"""

from collections import namedtuple
from typing import Any

import numpy as np
from numba import cuda

from gpcert._jit.memo import Memo

# Each thread has one temporary line at the start, so at most this many threads can use a table.
TEMPORARY_LINES = 2**15

_SharedMemo = namedtuple("_SharedMemo", ("slots", "lines", "temporary", "claims"))


class DeviceMemo:
    """The device's counterpart of a `Memo`, with the same capacity."""

    def __init__(self, table: Memo) -> None:
        self._capacity, width = table.lines.shape
        self._lines = cuda.device_array((TEMPORARY_LINES + self._capacity, width))
        self._slots, self._claims = (cuda.to_device(np.zeros_like(table.slots)) for _ in range(2))

    def open(self, thread: Any) -> Any:
        """The table as the threads of one launch see it."""
        self._claims.copy_to_device(self._slots)
        return _SharedMemo(self._slots, self._lines, thread, self._claims)

    def publish(self) -> None:
        """Let later launches find what this one has added. A full table starts afresh."""
        self._slots, self._claims = self._claims, self._slots
        if self._slots[self._slots.size - 1] >= self._capacity:
            self._slots.copy_to_device(np.zeros(self._slots.size, self._slots.dtype))


def claim_shared_line(table: Any, slot: int) -> int:
    """A new line for the first thread that asks for this slot; for any other, its temporary one."""
    claims, last = table.claims, len(table.claims) - 1
    if cuda.atomic.cas(claims, slot, 0, -1) != 0:
        return table.temporary
    # Past the end the claim stays at −1, but then the table is full, and is never read again.
    line = TEMPORARY_LINES + cuda.atomic.add(claims, last, 1)
    if line >= len(table.lines):
        return table.temporary
    claims[slot] = line
    return line
