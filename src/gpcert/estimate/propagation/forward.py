"""The state's distribution at each step, by each of four methods, with an estimate of its error."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array, frozen, require, require_shape
from gpcert._jit.threads import in_threads, one_blas_thread
from gpcert.estimate.propagation.distributions import Distribution, Mixture, Samples, Survivors
from gpcert.estimate.propagation.gaussians import gaussian_steps, linearise, match_moments
from gpcert.estimate.propagation.mixtures import mixture_steps
from gpcert.estimate.propagation.moments import Moments
from gpcert.estimate.propagation.monte_carlo import draw_starts, half_widths, population_steps
from gpcert.estimate.propagation.refinement import (
    Estimates,
    OnProgress,
    draws_plants,
    refinements,
    require_densities,
    require_markov,
    simulator_of,
)
from gpcert.estimate.propagation.rules import Resolution, first_spacing
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.propagate import MAX_RUNS, PropagateQuestion

MethodName = Literal["quadrature", "moment_matching", "linearisation", "monte_carlo"]

# The multiplications that quadrature may spend on a step: with method = "auto", which can fall back
# on simulation, and when quadrature is asked for by name.
_STEP_WORK_BY_DEFAULT, _STEP_WORK = 1.5e8, 1e10
# The memory that the distributions of one forecast may take.
_MAX_BYTES = 2**27
# The errors that each method aims for, in the order of `Moments.largest_errors`.
_QUADRATURE_TARGETS = np.array([0.01, 0.01, 0.003])
SIMULATION_TARGETS = np.array([0.02, 0.02, 0.007])
_FIRST_RUNS, _FEWEST_RUNS, _MOST_RUNS = 2**16, 2**11, 2**21
# The cap on runs × steps in one simulation, and the default one if each run draws its own plant.
_SIMULATION_WORK, _DRAWN_WORK = 2**26, 2**22
_CHECKING_RUNS = 2**13


@frozen
class PropagationPlan:
    """A method with its settings, from which every step can be computed again exactly."""

    method: MethodName
    resolution: Resolution | None = None
    runs: int = 0

    def __post_init__(self) -> None:
        require((self.method == "quadrature") == bool(self.resolution), "quadrature needs a rule")
        require(self.method != "monte_carlo" or 0 < self.runs <= MAX_RUNS, "runs is out of range")


def question_of(problem: Problem) -> PropagateQuestion:
    return asked(problem.propagate, "propagate")


def steps(problem: Problem, plan: PropagationPlan) -> Iterator[Survivors]:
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


class StepHistory:
    """The moments of every step of one plan, and the latest distributions that fit in memory."""

    def __init__(self, problem: Problem, plan: PropagationPlan, *, keeps: bool = True) -> None:
        self.problem, self.plan, self.horizon = problem, plan, question_of(problem).horizon
        self.moments = Moments.all_escaped(self.horizon + 1, len(problem.states))
        self._kept: dict[int, Distribution] = {}
        self._bytes, self._max_bytes = 0, _MAX_BYTES if keeps else 0
        self._replay: Iterator[tuple[int, Survivors]] = iter(())
        self._replayed = self.horizon

    def record(self, number: int, step: Survivors) -> None:
        self.moments.escaped[number] = min(max(1 - step.survival, 0.0), 1.0)
        if step.distribution is None:
            return
        self.moments.mean[number], self.moments.std[number] = step.distribution.moments
        self._bytes += _size(step.distribution) - _size(self._kept.pop(number, None))
        self._kept[number] = step.distribution
        while self._bytes > self._max_bytes and len(self._kept) > 1:
            self._bytes -= _size(self._kept.pop(next(iter(self._kept))))

    def distribution(self, wanted: int) -> Distribution | None:
        """One that was not kept is computed again, continuing the last recomputation if it can."""
        if wanted not in self._kept:
            if wanted <= self._replayed:
                self._replay = enumerate(steps(self.problem, self.plan))
            with one_blas_thread(), np.errstate(all="ignore"):
                for number, step in self._replay:
                    self._replayed = number
                    self.record(number, step)
                    if number == wanted:
                        break
        return self._kept.get(wanted)


def _size(distribution: Distribution | None) -> int:
    """Roughly its bytes, counting the arrays that it caches."""
    if isinstance(distribution, Mixture):
        return 6 * distribution.means.nbytes
    return 2 * distribution.points.nbytes if isinstance(distribution, Samples) else 0


@frozen
class Forecast:
    """The `moments` at each step, their absolute `error`, and the distributions behind them."""

    history: StepHistory
    moments: Moments
    error: Moments

    @property
    def largest_errors(self) -> Array:
        return self.moments.largest_errors(self.error, self.history.problem.domain)

    def distribution(self, step: int) -> Distribution | None:
        """None if every run has left the domain by then."""
        return None if np.isnan(self.moments.mean[step, 0]) else self.history.distribution(step)


def by_quadrature(problem: Problem, progress: OnProgress) -> Estimates[Forecast]:
    """Use finer and finer rules. The error is the difference from a coarser one."""
    question = question_of(problem)
    resolution = Resolution(question.rule, first_spacing(len(problem.states)))
    for _ in refinements():
        plans = [PropagationPlan("quadrature", each) for each in (resolution, resolution.coarser())]
        fine, coarse = _side_by_side(problem, plans, progress)
        forecast = Forecast(fine, fine.moments, fine.moments.distance_to(coarse.moments))
        if (forecast.largest_errors <= _QUADRATURE_TARGETS).all():
            yield forecast, True
        resolution = resolution.finer()


def by_simulation(
    problem: Problem, progress: OnProgress, *, timed: bool = False
) -> Estimates[Forecast]:
    """Simulate more and more runs, unless the question says how many.

    Drawn plants are dear, so they get fewer, unless a limit on time is what stops the search.
    """
    question = question_of(problem)
    is_dear = not timed and draws_plants(simulator_of(problem, question.uncertainty))
    most = _affordable_runs(problem, _MOST_RUNS, _DRAWN_WORK if is_dear else _SIMULATION_WORK)
    runs = question.runs or min(_FIRST_RUNS, most)
    while True:
        forecast = _simulated(problem, runs, progress)
        shortfall = (forecast.largest_errors / SIMULATION_TARGETS).max()
        yield forecast, shortfall <= 1
        if question.runs or runs == most:
            return
        # A confidence interval narrows as the square root of the number of runs.
        runs = min(math.ceil(runs * max(2.0, 1.3 * min(shortfall, 1e3) ** 2)), most)


def by_one_gaussian(
    problem: Problem, method: MethodName, progress: OnProgress
) -> Estimates[Forecast]:
    """These methods cannot see their own error, so it is their distance from a short simulation."""
    (history,) = _side_by_side(problem, [PropagationPlan(method)], progress)
    check = _simulated(problem, _affordable_runs(problem, _CHECKING_RUNS), progress)
    error = history.moments.distance_to(check.moments) + check.error
    yield Forecast(history, history.moments, error), True


def _affordable_runs(problem: Problem, wanted: int, work: int = _SIMULATION_WORK) -> int:
    question = question_of(problem)
    return min(wanted, max(work // (question.horizon + 1), _FEWEST_RUNS))


def _simulated(problem: Problem, runs: int, progress: OnProgress) -> Forecast:
    """Its errors are the half-widths of confidence intervals."""
    history = StepHistory(problem, PropagationPlan("monte_carlo", runs=runs))
    error = Moments.all_escaped(history.horizon + 1, len(problem.states))
    error.escaped[:] = half_widths(Survivors(0.0, None), runs)[2]
    for number, step in enumerate(steps(problem, history.plan)):
        history.record(number, step)
        error.mean[number], error.std[number], error.escaped[number] = half_widths(step, runs)
        progress(number / (history.horizon + 1))
    return Forecast(history, history.moments, error)


def _side_by_side(
    problem: Problem, plans: list[PropagationPlan], progress: OnProgress
) -> list[StepHistory]:
    """Advance the plans in step, each on its own thread. Only the first keeps distributions."""
    histories = [StepHistory(problem, plan, keeps=plan is plans[0]) for plan in plans]
    sequences = [steps(problem, plan) for plan in plans]
    count = histories[0].horizon + 1

    @np.errstate(all="ignore")
    def advance(index: int) -> bool:
        step = next(sequences[index], None)
        if step is not None:
            histories[index].record(number, step)
        return step is not None

    for number in range(count):
        going = any(in_threads(advance, range(len(plans))))
        progress((number + 1) / count)
        if not going:
            break
    return histories
