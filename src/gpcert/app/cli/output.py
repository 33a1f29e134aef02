"""Results on standard output."""

import csv
import json
import sys
from typing import TYPE_CHECKING, Any, Protocol

from gpcert.io.spreadsheets import inert

if TYPE_CHECKING:
    import numpy as np

_ROWS_PER_WRITE = 2**16


class Answer(Protocol):
    def describe(self) -> str: ...

    def summary(self) -> dict[str, Any]: ...


def print_answer(answer: Answer, as_json: bool = False) -> None:
    print(json.dumps(answer.summary(), indent=1) if as_json else answer.describe(), flush=True)


def print_csv(columns: dict[str, "np.ndarray"]) -> None:
    """Each number is written in the fewest digits that read back as exactly that number."""
    csv.writer(sys.stdout, lineterminator="\n").writerow(map(inert, columns))
    for start in range(0, min(map(len, columns.values())), _ROWS_PER_WRITE):
        parts = (column[start : start + _ROWS_PER_WRITE].tolist() for column in columns.values())
        rows = zip(*(map(repr, part) for part in parts), strict=True)
        print("\n".join(map(",".join, rows)))
    sys.stdout.flush()
