"""The three estimates: `[propagate]`, `[stationary]`, and `[reach]` by quadrature."""

from functools import partial
from typing import Literal

from gpcert._base.budget import Budget, Progress
from gpcert._base.errors import ModelError
from gpcert.estimate.propagation import backward, forward, limit
from gpcert.estimate.propagation.methods import question_of
from gpcert.estimate.propagation.refinement import best_of
from gpcert.estimate.propagation.suitability import Unsuited, refusal, simulator_of
from gpcert.model.loop import Loop
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.propagate import StationaryQuestion
from gpcert.proof.claims.ergodicity import prove_ergodic
from gpcert.results.propagation import Propagation
from gpcert.results.reach_estimate import ReachEstimate
from gpcert.results.stationary import Stationary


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


def geometric_ergodicity(loop: Loop, *, fixed: bool) -> tuple[Literal["proved", "unknown"], str]:
    """The verdict and its reason."""
    try:
        proved, bound = prove_ergodic(loop, fixed=fixed)
    except ModelError as error:
        return "unknown", f"The test does not apply: {error}."
    if not proved:
        return "unknown", (
            f"Far from the data the loop's linear part has spectral radius "
            f"{bound.spectral_radius:.6g}, and the test needs it below 1."
        )
    return "proved", (
        f"The mean is a bounded term plus a linear part of spectral radius "
        f"{bound.spectral_radius:.6g}, so the distribution forgets its start. That does not say "
        "where it ends up, and is no evidence that the controller works."
    )
