"""The three estimates: `[propagate]`, `[stationary]`, and `[reach]` by quadrature."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from gpcert._base.budget import Budget, Progress
from gpcert._base.errors import InputError
from gpcert.estimate.propagation import backward, forward, limit
from gpcert.estimate.propagation.refinement import (
    Estimates,
    OnProgress,
    Unsuited,
    best_of,
    simulator_of,
)
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.propagate import StationaryQuestion
from gpcert.results.propagation import Propagation
from gpcert.results.reach_estimate import ReachEstimate
from gpcert.results.stationary import Stationary, ergodicity_verdict

T = TypeVar("T")


def propagate(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> Propagation:
    """Estimate the state's distribution at each step, from the start in `problem.propagate`."""
    method = forward.question_of(problem).method
    problem = _suited(problem, method, forward.question_of(problem).uncertainty)
    first = partial(forward.by_quadrature, problem)
    if method == "linearisation" or method == "moment_matching":
        first = partial(forward.by_one_gaussian, problem, method)
    simulate = partial(forward.by_simulation, problem, timed=seconds is not None)
    budget = Budget(seconds, progress)
    return Propagation.of(problem, *_or_simulated("propagate", method, first, simulate, budget))


def stationary(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> Stationary:
    """Estimate the distribution in which the runs that stay in the domain end."""
    question, budget = problem.stationary or StationaryQuestion(), Budget(seconds, progress)
    problem = _suited(problem, question.method, question.uncertainty)
    simulator = simulator_of(problem, question.uncertainty)
    verdict = ergodicity_verdict(problem.loop, fixed=simulator.reading == "fixed")
    first = partial(limit.by_quadrature, simulator, question)
    simulate = partial(limit.by_simulation, simulator, question, timed=seconds is not None)
    found, reason = _or_simulated("stationary", question.method, first, simulate, budget)
    return Stationary(problem, found, *verdict, reason)


def reach_by_quadrature(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> ReachEstimate:
    """Estimate every start's probability of success in `problem.reach`."""
    problem = _suited(problem, "quadrature", None)
    method = partial(backward.by_quadrature, problem, asked(problem.reach, "reach"))
    try:
        found = best_of(method, Budget(seconds, progress), "Quadrature")
    except Unsuited as cause:
        raise _refusal("reach", "quadrature", cause, "auto") from None
    return ReachEstimate(problem, **vars(found))


def _suited(problem: Problem, method: str, uncertainty: str | None) -> Problem:
    """Only simulation can follow the rig, so naming another method asks about the best fit."""
    is_default = problem.model.record is not None and "uncertainty" not in problem.typed
    is_other = is_default and uncertainty is None and method not in ("auto", "monte_carlo")
    return problem.best_fit if is_other else problem


def _or_simulated(
    section: str,
    method: str,
    first: Callable[[OnProgress], Estimates[T]],
    simulate: Callable[[OnProgress], Estimates[T]],
    budget: Budget,
) -> tuple[T, str]:
    """The estimate and, if "auto" had to fall back from `first` to simulation, the reason."""
    reason = ""
    if method != "monte_carlo":
        stage = "Quadrature" if method in ("auto", "quadrature") else "Propagating"
        try:
            return best_of(first, budget, stage), ""
        except Unsuited as cause:
            if method != "auto":
                raise _refusal(section, method, cause, "monte_carlo") from None
            reason = str(cause)
    return best_of(simulate, budget, "Simulating"), reason


def _refusal(section: str, method: str, cause: Unsuited, instead: str) -> InputError:
    return InputError(f'[{section}]: method = "{method}" cannot be used: {cause}; use "{instead}"')
