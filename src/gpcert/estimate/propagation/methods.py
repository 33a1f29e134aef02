"""The four ways to propagate a distribution, behind one sequence of steps."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, frozen, require, require_shape
from gpcert.estimate.propagation.distributions import Mixture, Step
from gpcert.estimate.propagation.gaussians import gaussian_steps, linearise, match_moments
from gpcert.estimate.propagation.mixtures import mixture_steps
from gpcert.estimate.propagation.monte_carlo import draw_starts, population_steps
from gpcert.estimate.propagation.rules import Resolution
from gpcert.estimate.propagation.suitability import require_densities, require_markov, simulator_of
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.propagate import MAX_RUNS, PropagateQuestion

MethodName = Literal["quadrature", "moment_matching", "linearisation", "monte_carlo"]

# Multiplications that quadrature may spend on a step: where simulation is an option, and where not.
_STEP_WORK_BY_DEFAULT, _STEP_WORK = 1.5e8, 1e10


@frozen
class Plan:
    """A method with its settings, from which every step can be computed again exactly."""

    method: MethodName
    resolution: Resolution | None = None
    runs: int = 0

    def __post_init__(self) -> None:
        require((self.method == "quadrature") == bool(self.resolution), "quadrature needs a rule")
        require(self.method != "monte_carlo" or 0 < self.runs <= MAX_RUNS, "runs is out of range")


def question_of(problem: Problem) -> PropagateQuestion:
    return asked(problem.propagate, "propagate")


def steps(problem: Problem, plan: Plan) -> Iterator[Step]:
    """Steps 0 to the horizon. They end early if no run is left."""
    question = question_of(problem)
    simulator = simulator_of(problem, question.uncertainty, _inputs(problem, question))
    start, horizon = _start(problem, question), question.horizon
    if plan.resolution is not None:
        require_densities(simulator)
        work = _STEP_WORK_BY_DEFAULT if question.method == "auto" else _STEP_WORK
        return mixture_steps(simulator, start, horizon, plan.resolution, work)
    if plan.method == "monte_carlo":
        starts = draw_starts(start, plan.runs, question.seed)
        return population_steps(simulator, starts, horizon, question.seed)
    require_markov(simulator)
    advance = linearise if plan.method == "linearisation" else match_moments
    return gaussian_steps(simulator, start, horizon, advance)


def _start(problem: Problem, question: PropagateQuestion) -> Mixture:
    means = np.atleast_2d(question.mean)
    weights = np.ones(len(means)) if question.weights is None else question.weights
    stds = np.broadcast_to(question.std, means.shape)
    return Mixture(problem.domain, weights / weights.sum(), means, stds)


def _inputs(problem: Problem, question: PropagateQuestion) -> Array | None:
    if question.inputs is None:
        return None
    model = problem.model
    with located("[propagate]"):
        require_shape(
            "inputs (a column for each input)", question.inputs, (None, len(model.inputs))
        )
        require(
            problem.states == model.states,
            "inputs replace the controller, so it must have no states of its own; leave it out",
        )
    if not question.horizon:
        return np.zeros((1, len(model.inputs)))
    return np.broadcast_to(question.inputs, (question.horizon, len(model.inputs)))
