"""What a command prints: results on standard output, and progress on standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from gpcert._base.signals import uninterrupted
from gpcert.io.logs.cells import csv_text

if TYPE_CHECKING:
    import numpy as np

    from gpcert._base.budget import Progress

_ROWS_PER_WRITE = 2**16
_BATCHES = 100
_SECONDS_BETWEEN_LINES = 5.0
# A stage's speed is estimated only once it has advanced by this fraction.
_LEAST_ADVANCE = 0.02
_COMPILING = (
    "Compiling for this machine and this number of states and inputs. "
    "It takes some seconds, once: the code is kept for later runs."
)


class Printable(Protocol):
    def describe(self) -> str: ...

    def summary(self) -> dict[str, Any]: ...


def print_answer(answer: Printable, as_json: bool = False) -> None:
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
    # A simulated estimate depends on its batch, so the size must not depend on the time taken.
    size, count = max(least_batch, len(points) // _BATCHES), max(len(points), 1)
    for start in range(0, count, size):
        progress("answering the points", start / count)
        columns = answer(points[start : start + size])
        with uninterrupted():
            print_csv(columns, header=start == 0)


@contextmanager
def showing_progress() -> Iterator["Progress"]:
    """Yields a `progress` function: a bar on a terminal, and an occasional line anywhere else."""
    from numba.core import event

    class CompileNotice(event.Listener):
        """Explains the wait, the first time that Numba compiles anything."""

        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                print(_COMPILING, file=sys.stderr)

        def on_end(self, _: Any) -> None:
            """Numba requires this method."""

    display = _bar() if sys.stderr.isatty() else _lines()
    with event.install_listener("numba:compile", CompileNotice()), display as progress:
        yield progress


@contextmanager
def _bar() -> Iterator["Progress"]:
    from rich import progress as rich
    from rich.console import Console

    bar = rich.Progress(
        rich.SpinnerColumn(),
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task, current = bar.add_task("starting", total=1), ""

    def show(stage: str, fraction: float) -> None:
        nonlocal current
        if stage != current:
            current = stage
            bar.reset(task, description=stage)
        bar.update(task, completed=fraction)

    with bar:
        yield show


@contextmanager
def _lines() -> Iterator["Progress"]:
    current, began, done_before = "", 0.0, 0.0
    shown = time.monotonic()

    def show(stage: str, fraction: float) -> None:
        nonlocal current, began, done_before, shown
        now = time.monotonic()
        # The start of a stage may be spent compiling, which says nothing of its speed.
        if stage != current or fraction < done_before or done_before < _LEAST_ADVANCE:
            current, began, done_before = stage, now, fraction
        elif now - shown >= _SECONDS_BETWEEN_LINES and done_before + _LEAST_ADVANCE < fraction < 1:
            shown = now
            left = (now - began) * (1 - fraction) / (fraction - done_before)
            print(f"{stage}: {fraction:.0%}, about {left:.0f} s left", file=sys.stderr)

    yield show
