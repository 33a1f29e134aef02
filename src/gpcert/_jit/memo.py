"""A hash table in which compiled code remembers lines of numbers that are costly to compute.

The caller probes `slots` linearly from its own hash, and compares the key that it keeps in each
line. At an empty slot it calls `claim_line` and fills that line in. A GPU's threads share one table
(`gpu/memo.py`).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled


class Memo(NamedTuple):
    """One thread's table."""

    slots: NDArray[np.int32]  # 2ᵏ line numbers, with 0 for empty, and then the count of used lines
    lines: Array
    temporary: int  # the line for values that are not kept


def new_memo(width: int, size_in_bytes: int) -> Memo:
    lines = 2 ** int(math.log2(max(2, size_in_bytes / (8 * width))))
    return Memo(np.zeros(2 * lines + 1, np.int32), np.zeros((lines, width)), 0)


@compiled
def claim_line(memo: Memo, slot: np.int64) -> int:
    """The line to fill for an empty slot. A full table is emptied."""
    if memo.slots[-1] == len(memo.lines) - 1:
        for other in range(len(memo.slots)):
            memo.slots[other] = 0
        return memo.temporary
    memo.slots[-1] += 1
    memo.slots[slot] = memo.slots[-1]
    return int(memo.slots[-1])
