"""When a search stops, whose cores it may use, and how it says where it is."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Literal

from gpcert._base.progress import Progress as Progress
from gpcert._base.signals import CtrlC
from gpcert._base.values import require


class Budget:
    """The limits on one search, with its executor and its `progress` function.

    Without `seconds`, a search stops on its own target or cap on work, so it repeats exactly.
    """

    def __init__(
        self,
        seconds: float | None = None,
        progress: Progress | None = None,
        executor: Executor | None = None,
    ) -> None:
        require(seconds is None or 0 < seconds < math.inf, "seconds must be a positive number")
        require(
            executor is None or isinstance(executor, Executor),
            "executor must be a concurrent.futures.Executor; for Dask, pass client.get_executor()",
        )
        self.seconds, self.executor = seconds, executor
        self.interrupted = False
        self._progress = progress
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def stops(self, *, satisfied: bool) -> bool:
        """Whether to stop now, given whether the search's own rule says that it should."""
        if self.seconds is None:
            return self.interrupted or satisfied
        return self.interrupted or self.elapsed >= self.seconds

    @property
    def cause(self) -> Literal["interrupt", "time"] | None:
        """What stopped the search, if its own rule did not."""
        if self.interrupted:
            return "interrupt"
        return "time" if self.seconds is not None and self.elapsed >= self.seconds else None

    def fraction(self, by_own_rule: float) -> float:
        """How far along a search is."""
        return by_own_rule if self.seconds is None else self.elapsed / self.seconds

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Inside, Ctrl-C makes `stops` true, so a search ends between rounds, not within one.

        A second Ctrl-C is raised as usual.
        """
        usual = signal.getsignal(signal.SIGINT)

        def stop_soon(*_: object) -> None:
            self.interrupted = True
            if isinstance(usual, CtrlC):
                usual.pressed = True
            signal.signal(signal.SIGINT, usual)

        is_main = threading.current_thread() is threading.main_thread()
        takes_over = is_main and (usual is signal.default_int_handler or isinstance(usual, CtrlC))
        if takes_over:
            signal.signal(signal.SIGINT, stop_soon)
        try:
            yield
        finally:
            if takes_over:
                signal.signal(signal.SIGINT, usual)

    def report(self, stage: str, fraction: float) -> None:
        if self._progress is not None:
            self._progress(stage, min(max(fraction, 0.0), 1.0))
