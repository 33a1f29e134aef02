"""Taking better and better estimates until one is good enough, or the time is up."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from gpcert.analyses.propagation.rules import Unsuited
from gpcert.errors import InputError
from gpcert.numerics.blas import one_blas_thread
from gpcert.problem.problem import Problem
from gpcert.search.budget import Budget
from gpcert.system.simulation import Simulator
from gpcert.values import Array

T = TypeVar("T")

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


def refusal(section: str, method: str, cause: Unsuited, instead: str) -> InputError:
    return InputError(f'[{section}]: method = "{method}" cannot be used: {cause}; use "{instead}"')


def simulator_of(
    problem: Problem, uncertainty: str | None = None, inputs: Array | None = None
) -> Simulator:
    problem.model.require_fit()
    fixed = (uncertainty or problem.uncertainty) == "fixed"
    return Simulator(problem.loop, problem.domain, "fixed" if fixed else "redrawn", inputs)
