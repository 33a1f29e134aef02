"""Taking better and better estimates until one is good enough, or the time is up."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from gpcert._base.budget import Budget
from gpcert._jit.threads import one_blas_thread
from gpcert.estimate.propagation.suitability import Unsuited

T = TypeVar("T")
_MAX_REFINEMENTS = 6

# Called with the fraction of one attempt that is done. It raises to abandon the attempt.
Tick = Callable[[float], None]
# Yields each estimate that is fit to be reported, and whether it meets the accuracy target.
Attempts = Callable[[Tick], Iterator[tuple[T, bool]]]


class _OutOfTime(Exception):
    pass


def best_of(attempts: Attempts[T], budget: Budget, stage: str) -> T:
    """The last estimate. Before the first, a refusal or Ctrl-C goes to the caller."""
    found: list[T] = []

    def tick(fraction: float) -> None:
        budget.report(stage, fraction)
        if found and budget.stops(satisfied=False):
            raise _OutOfTime

    try:
        with one_blas_thread(), np.errstate(all="ignore"):
            for estimate, accurate in attempts(tick):
                found[:] = [estimate]
                if budget.stops(satisfied=accurate):
                    break
    except (_OutOfTime, Unsuited, KeyboardInterrupt):
        if not found:
            raise
    return found[0]


def refinements() -> Iterator[int]:
    """The rounds that quadrature gets. A loop that uses them all ends in a refusal."""
    yield from range(_MAX_REFINEMENTS)
    raise Unsuited(f"its answers still differ after {_MAX_REFINEMENTS} refinements")
