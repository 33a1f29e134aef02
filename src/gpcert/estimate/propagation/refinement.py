"""Refining an estimate until it is accurate enough, and refusing a method that cannot get there.

Each method is a generator of better and better estimates. It raises `Unsuited` if the problem
breaks one of its assumptions, or would take too much work.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.errors import InputError
from gpcert._base.values import Array
from gpcert._jit.threads import one_blas_thread
from gpcert.estimate.quadrature import MAX_DIMENSION
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem

T = TypeVar("T")
_MAX_REFINEMENTS = 6

# Called with the fraction of one estimate that is done. It raises to abandon that estimate.
OnProgress = Callable[[float], None]
# Each estimate that is fit to be reported, and whether it meets the method's target of accuracy.
Estimates = Iterator[tuple[T, bool]]


class _OutOfTime(Exception):
    pass


def best_of(method: Callable[[OnProgress], Estimates[T]], budget: Budget, stage: str) -> T:
    """The method's last estimate. A refusal or Ctrl-C is raised only if there is none yet."""
    found: list[T] = []

    def progress(fraction: float) -> None:
        budget.report(stage, fraction)
        if found and budget.stops(satisfied=False):
            raise _OutOfTime

    try:
        with one_blas_thread(), np.errstate(all="ignore"):
            for estimate, accurate in method(progress):
                found[:] = [estimate]
                if budget.stops(satisfied=accurate):
                    break
    except (_OutOfTime, Unsuited, KeyboardInterrupt):
        if not found:
            raise
    return found[0]


def refinements() -> Iterator[int]:
    """Count quadrature's rounds of refinement, and refuse the method once they run out."""
    yield from range(_MAX_REFINEMENTS)
    raise Unsuited(f"its answers still differ after {_MAX_REFINEMENTS} refinements")


class Unsuited(InputError):
    """A method cannot answer this problem. The message says why, and not which method."""


def draws_plants(simulator: Simulator) -> bool:
    """Whether each run draws a whole function from the posterior."""
    return simulator.reading == "fixed" and bool(simulator.loop.model.learned)


def require_markov(simulator: Simulator) -> None:
    """Only simulation can follow a loop whose next state is not a Gaussian given this one."""
    loop = simulator.loop_at(0)
    if draws_plants(simulator):
        raise Unsuited('it draws the GP afresh at each step, but uncertainty is "fixed"')
    if loop.graph.graph.is_uncertain:
        raise Unsuited("the loop has bounded errors, which are not Gaussian")
    if loop.sensor_noise.is_present:
        raise Unsuited("the controller sees sensor noise, so the next state is not Gaussian")


def require_densities(simulator: Simulator) -> None:
    """Quadrature needs the next state to have a density, in few dimensions."""
    require_markov(simulator)
    loop = simulator.loop
    learned = dict(loop.model.learned)
    for state, (name, noise) in enumerate(zip(loop.states, loop.noise_std, strict=True)):
        if noise == 0 and state not in learned:
            raise Unsuited(f"the state {name!r} has no noise, so it has no density")
    if loop.dimension > MAX_DIMENSION:
        raise Unsuited(f"it takes up to {MAX_DIMENSION} states, not {loop.dimension}")


def require_affordable(cost: float, limit: float, what: str) -> None:
    if not cost <= limit:
        raise Unsuited(
            f"the noise is too small to resolve: that takes {cost:.2g} {what}, "
            f"and the limit is {limit:.2g}"
        )


def simulator_of(
    problem: Problem, uncertainty: str | None = None, inputs: Array | None = None
) -> Simulator:
    problem.model.require_fit()
    fixed = (uncertainty or problem.uncertainty) == "fixed"
    loop = replace(problem.loop, model=problem.model.with_planes(exact=not fixed))
    return Simulator(loop, problem.domain, "fixed" if fixed else "redrawn", inputs)
