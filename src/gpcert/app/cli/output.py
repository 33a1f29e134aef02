"""Results on standard output."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from gpcert._base.signals import uninterrupted
from gpcert.io.logs.cells import csv_text

if TYPE_CHECKING:
    import numpy as np

    from gpcert._base.budget import Progress

_ROWS_PER_WRITE = 2**16
_BATCHES = 100


class Answer(Protocol):
    def describe(self) -> str: ...

    def summary(self) -> dict[str, Any]: ...


def print_answer(answer: Answer, as_json: bool = False) -> None:
    print(json.dumps(answer.summary(), indent=1) if as_json else answer.describe(), flush=True)


def print_csv(columns: dict[str, "np.ndarray"], *, header: bool = True) -> None:
    """Each number is written in the fewest digits that read back as exactly that number."""
    if header:
        print(csv_text([columns]))
    for start in range(0, min(map(len, columns.values())), _ROWS_PER_WRITE):
        parts = (column[start : start + _ROWS_PER_WRITE].tolist() for column in columns.values())
        rows = zip(*(map(repr, part) for part in parts), strict=True)
        print("\n".join(map(",".join, rows)))
    sys.stdout.flush()


def print_in_batches(
    answer: Callable[["np.ndarray"], dict[str, "np.ndarray"]],
    points: "np.ndarray",
    progress: "Progress",
    least_batch: int,
) -> None:
    """A row of CSV for each point. Ctrl-C leaves the rows that were done, each of them whole."""
    # The clock plays no part in the size, since a simulated estimate depends on its batch.
    size, count = max(least_batch, len(points) // _BATCHES), max(len(points), 1)
    for start in range(0, count, size):
        progress("answering the points", start / count)
        columns = answer(points[start : start + size])
        with uninterrupted():
            print_csv(columns, header=start == 0)
