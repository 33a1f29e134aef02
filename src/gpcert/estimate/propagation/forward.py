"""Answering `[propagate]` by each method, with an estimate of its error."""

import math
from collections.abc import Iterator

import numpy as np

from gpcert._jit.threads import in_threads
from gpcert.estimate.propagation.distributions import Step
from gpcert.estimate.propagation.history import History
from gpcert.estimate.propagation.methods import MethodName, Plan, question_of, steps
from gpcert.estimate.propagation.moments import Moments
from gpcert.estimate.propagation.monte_carlo import half_widths
from gpcert.estimate.propagation.refinement import Tick, refinements
from gpcert.estimate.propagation.rules import FIRST_SPACING, Resolution
from gpcert.model.problem import Problem
from gpcert.results.propagation import SIMULATION_TARGETS, Propagation

# The largest errors of the mean and the deviation, in deviations, and of the escaped probability.
_QUADRATURE_TARGETS = np.array([0.01, 0.01, 0.003])
_FIRST_RUNS, _FEWEST_RUNS, _MOST_RUNS = 2**16, 2**11, 2**21
# Steps of single runs, over all the runs of one attempt.
_SIMULATION_WORK = 2**26
_CHECKING_RUNS = 2**13


def by_quadrature(problem: Problem, tick: Tick) -> Iterator[tuple[Propagation, bool]]:
    """Finer and finer rules. The error is the difference from a coarser one."""
    question = question_of(problem)
    resolution = Resolution(question.rule, FIRST_SPACING.get(len(problem.states), 1.0))
    for _ in refinements():
        plans = [Plan("quadrature", each) for each in (resolution, resolution.coarser())]
        fine, coarse = _side_by_side(problem, plans, tick)
        result = _result(problem, fine, fine.moments.distance_to(coarse.moments))
        if (result.largest_errors <= _QUADRATURE_TARGETS).all():
            yield result, True
        resolution = resolution.finer()


def by_simulation(problem: Problem, reason: str, tick: Tick) -> Iterator[tuple[Propagation, bool]]:
    """More and more runs, unless the question says how many."""
    question = question_of(problem)
    most = _affordable_runs(problem, _MOST_RUNS)
    runs = question.runs or min(_FIRST_RUNS, most)
    while True:
        history, error = _simulated(problem, runs, tick)
        result = _result(problem, history, error, reason)
        shortfall = (result.largest_errors / SIMULATION_TARGETS).max()
        yield result, shortfall <= 1
        if question.runs or runs == most:
            return
        runs = min(math.ceil(runs * max(2.0, 1.3 * min(shortfall, 1e3) ** 2)), most)


def by_one_gaussian(
    problem: Problem, method: MethodName, tick: Tick
) -> Iterator[tuple[Propagation, bool]]:
    """These methods cannot see their own error, so it is their distance from a short simulation."""
    (history,) = _side_by_side(problem, [Plan(method)], tick)
    check, margin = _simulated(problem, _affordable_runs(problem, _CHECKING_RUNS), tick)
    distance = history.moments.distance_to(check.moments)
    error = Moments(
        distance.mean + margin.mean, distance.std + margin.std, distance.escaped + margin.escaped
    )
    yield _result(problem, history, error), True


def _affordable_runs(problem: Problem, wanted: int) -> int:
    question = question_of(problem)
    return min(wanted, max(_SIMULATION_WORK // (question.horizon + 1), _FEWEST_RUNS))


def _simulated(problem: Problem, runs: int, tick: Tick) -> tuple[History, Moments]:
    """The steps, and the half-widths of their confidence intervals."""
    history = History(problem, Plan("monte_carlo", runs=runs))
    error = Moments.all_escaped(history.horizon + 1, len(problem.states))
    error.escaped[:] = half_widths(Step(0.0, None), runs)[2]
    for number, step in enumerate(steps(problem, history.plan)):
        history.record(number, step)
        error.mean[number], error.std[number], error.escaped[number] = half_widths(step, runs)
        tick(number / (history.horizon + 1))
    return history, error


def _side_by_side(problem: Problem, plans: list[Plan], tick: Tick) -> list[History]:
    """Each plan on a thread of its own, a step at a time. Only the first keeps distributions."""
    histories = [History(problem, plan, keeps=plan is plans[0]) for plan in plans]
    sequences = [steps(problem, plan) for plan in plans]
    horizon, number, going = histories[0].horizon, 0, True

    @np.errstate(all="ignore")
    def advance(index: int) -> bool:
        step = next(sequences[index], None)
        if step is not None:
            histories[index].record(number, step)
        return step is not None

    while number <= horizon and going:
        going = any(in_threads(advance, range(len(plans))))
        number += 1
        tick(number / (horizon + 1))
    return histories


def _result(problem: Problem, history: History, error: Moments, reason: str = "") -> Propagation:
    result = Propagation(problem, history.plan, history.moments, error, reason)
    result.__dict__["_history"] = history
    return result
