"""One table of Taylor polynomials for all of a GPU's threads, which could not each afford one.

During a launch `slots` does not change. A thread that misses computes the polynomial itself, and
notes in `claims` where it has put it. Only after the launch do the claims become the slots, so no
thread ever reads a line that another is writing.
"""

from collections import namedtuple
from typing import Any

import numpy as np
from numba import cuda

from gpcert.proof.enclosure.mean.expansion import Table

# The first lines are the threads' spare ones, so no more threads than this can use a table.
SPARE_LINES = 2**15

_SharedTable = namedtuple("_SharedTable", (*Table._fields, "claims"))  # type: ignore[misc]


class Polynomials:
    """The device's counterpart of a `Table`, with room for as many."""

    def __init__(self, table: Table) -> None:
        self._capacity, width = table.lines.shape
        self._lines = cuda.device_array((SPARE_LINES + self._capacity, width))
        self._slots, self._claims = (cuda.to_device(np.zeros_like(table.slots)) for _ in range(2))

    def open(self, table: Table, thread: Any) -> Any:
        """The table for one launch. Its scratch space is still that of `table`."""
        self._claims.copy_to_device(self._slots)
        own = table._replace(slots=self._slots, lines=self._lines, spare=thread)
        return _SharedTable._make((*own, self._claims))

    def publish(self) -> None:
        """Let later launches find what this one has added. A full table starts afresh."""
        self._slots, self._claims = self._claims, self._slots
        if self._slots[self._slots.size - 1] >= self._capacity:
            self._slots.copy_to_device(np.zeros(self._slots.size, self._slots.dtype))


def claim_shared_line(table: Any, slot: int) -> int:
    """A new line for the first thread that asks for this slot; for any other, its spare one."""
    claims, last = table.claims, len(table.claims) - 1
    if cuda.atomic.cas(claims, slot, 0, -1) != 0:
        return table.spare
    # Past the end the claim stays at −1, but then the table is full, and is never read again.
    line = SPARE_LINES + cuda.atomic.add(claims, last, 1)
    if line >= len(table.lines):
        return table.spare
    claims[slot] = line
    return line
