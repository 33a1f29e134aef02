"""When a search stops, and how it says where it is."""

import math
import time
from collections.abc import Callable

from gpcert.values import require

# Called with the name of a stage and the fraction of it that is done.
Progress = Callable[[str, float], None]


class Budget:
    """Without `seconds`, a search stops on its own target or cap on work, so it repeats exactly."""

    def __init__(self, seconds: float | None = None, progress: Progress | None = None) -> None:
        require(seconds is None or 0 < seconds < math.inf, "seconds must be a positive number")
        self.seconds = seconds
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

    def report(self, stage: str, fraction: float) -> None:
        if self._progress is not None:
            self._progress(stage, min(max(fraction, 0.0), 1.0))
