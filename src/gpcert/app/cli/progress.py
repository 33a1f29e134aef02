"""Progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpcert._base.budget import Progress

_SECONDS_BETWEEN_LINES = 5.0
_TELLING_FRACTION = 0.02
_COMPILING = (
    "Compiling for this machine and this number of states and inputs. "
    "It takes some seconds, once: the code is kept for later runs."
)


@contextmanager
def showing_progress() -> Iterator["Progress"]:
    """A `progress` function for the block, which also says why it waits if code is compiled."""
    from numba.core import event

    class CompileNotice(event.Listener):
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                print(_COMPILING, file=sys.stderr)

        def on_end(self, _: Any) -> None:
            """There is nothing to add."""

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
        if stage != current or fraction < done_before or done_before < _TELLING_FRACTION:
            current, began, done_before = stage, now, fraction
        elif (
            now - shown >= _SECONDS_BETWEEN_LINES and done_before + _TELLING_FRACTION < fraction < 1
        ):
            shown = now
            left = (now - began) * (1 - fraction) / (fraction - done_before)
            print(f"{stage}: {fraction:.0%}, about {left:.0f} s left", file=sys.stderr)

    yield show
