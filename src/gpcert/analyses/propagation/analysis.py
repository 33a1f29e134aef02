"""The three estimates: `[propagate]`, `[stationary]`, and `[reach]` by quadrature."""

from functools import partial

from gpcert.analyses.propagation import backward, forward, limit
from gpcert.analyses.propagation.ergodicity import geometric_ergodicity
from gpcert.analyses.propagation.methods import question_of
from gpcert.analyses.propagation.reach_estimate import ReachEstimate
from gpcert.analyses.propagation.refinement import best_of
from gpcert.analyses.propagation.result import Propagation
from gpcert.analyses.propagation.stationary_result import Stationary
from gpcert.analyses.propagation.suitability import Unsuited, refusal, simulator_of
from gpcert.problem.problem import Problem, asked
from gpcert.problem.propagate import StationaryQuestion
from gpcert.search.budget import Budget, Progress


def propagate(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> Propagation:
    """Estimate the state's distribution at each step, from the start in `problem.propagate`."""
    method, budget, reason = question_of(problem).method, Budget(seconds, progress), ""
    try:
        if method in ("auto", "quadrature"):
            return best_of(partial(forward.by_quadrature, problem), budget, "Quadrature")
        if method != "monte_carlo":
            return best_of(partial(forward.by_one_gaussian, problem, method), budget, "Propagating")
    except Unsuited as cause:
        if method != "auto":
            raise refusal("propagate", method, cause, "monte_carlo") from None
        reason = str(cause)
    return best_of(partial(forward.by_simulation, problem, reason), budget, "Simulating")


def stationary(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> Stationary:
    """Estimate the distribution in which the runs that stay in the domain end."""
    question, budget = problem.stationary or StationaryQuestion(), Budget(seconds, progress)
    simulator, reason = simulator_of(problem, question.uncertainty), ""
    verdict = geometric_ergodicity(problem.loop, fixed=simulator.reading == "fixed")
    if question.method != "monte_carlo":
        try:
            found = best_of(partial(limit.by_quadrature, simulator, question), budget, "Quadrature")
            return Stationary(problem, found, *verdict)
        except Unsuited as cause:
            if question.method != "auto":
                raise refusal("stationary", question.method, cause, "monte_carlo") from None
            reason = str(cause)
    found = best_of(partial(limit.by_simulation, simulator, question), budget, "Simulating")
    return Stationary(problem, found, *verdict, reason)


def reach_by_quadrature(
    problem: Problem, *, seconds: float | None = None, progress: Progress | None = None
) -> ReachEstimate:
    """Estimate every start's probability of success in `problem.reach`."""
    attempts = partial(backward.by_quadrature, problem, asked(problem.reach, "reach"))
    try:
        return best_of(attempts, Budget(seconds, progress), "Quadrature")
    except Unsuited as cause:
        raise refusal("reach", "quadrature", cause, "auto") from None
