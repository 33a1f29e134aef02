"""Whether a log's runs did what a certificate claims. Only runs under its controller count."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from gpcert._base.errors import InputError
from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.model.problem import Problem
from gpcert.proof.claims.certificate import Certificate
from gpcert.proof.claims.invariance.certificate import InvariantCertificate
from gpcert.proof.claims.reach.certificate import ReachCertificate
from gpcert.proof.claims.reach.events import is_start
from gpcert.proof.claims.stability.certificate import StabilityCertificate
from gpcert.proof.enclosure.arguments import controller_enclosure

# Of an input's spread in the log: how far it may be from what the controller gives.
_INPUT_TOLERANCE = 0.02

# Given a trial's first state and its run's last: whether it succeeded, or None if the run ended too
# soon to tell, and the state at which it was decided.
Judge = Callable[[int, int], tuple[bool | None, int]]


class Runs(NamedTuple):
    """The loop's states, run after run, and for each the place of its run's last state."""

    states: Array
    lasts: IntArray

    @property
    def steps(self) -> int:
        return len(self.states) - len(np.unique(self.lasts))


class Tally(NamedTuple):
    """Trials that do not overlap. `p` is None if no outcome could contradict the claim."""

    claim: str
    obeyed: int
    broke: int
    unfinished: int
    p: float | None


def controlled_runs(problem: Problem, rows: Array, successors: Array) -> Runs:
    """The stretches of consecutive steps whose inputs are those of the problem's controller."""
    plant = successors.shape[1]
    follows = np.append(False, (rows[1:, :plant] == successors[:-1]).all(axis=1))
    before, after = _with_memory(problem, rows[:, :plant], successors, follows)
    given = controller_enclosure(problem.loop, problem.domain).at(before)
    slack = _INPUT_TOLERANCE * rows.std(axis=0) + 1e-6 * np.abs(rows)
    kept = ((given.low - slack <= rows) & (rows <= given.high + slack))[:, plant:].all(axis=1)
    closes = kept & ~np.append((kept & follows)[1:], False)
    wanted = np.column_stack([kept, closes]).ravel()
    states = np.stack([before, after], axis=1).reshape(-1, before.shape[1])[wanted]
    lasts = np.flatnonzero(np.tile([False, True], len(rows))[wanted])
    return Runs(states, lasts[np.searchsorted(lasts, np.arange(len(states)))])


def _with_memory(
    problem: Problem, states: Array, successors: Array, follows: BoolArray
) -> tuple[Array, Array]:
    """The loop's states around each step. The controller's own begin each run at trim."""
    before, after = problem.as_points(states).copy(), problem.as_points(successors).copy()
    (graph, _, outputs), plant = problem.loop.graph, states.shape[1]
    if len(outputs) == plant:
        return before, after
    for step in range(len(states)):
        if follows[step]:
            before[step] = after[step - 1]
        after[step, plant:] = graph.evaluate(before[step : step + 1], outputs[plant:])[0]
    return before, after


def tally(result: Certificate, runs: Runs) -> Tally | None:
    """None if the certificate claims nothing about runs."""
    if isinstance(result, ReachCertificate) and (result.volume > 0 or result.verdict == "proved"):
        return _reach(result, runs)
    if isinstance(result, InvariantCertificate) and result.verdict == "proved":
        return _invariant(result, runs)
    if isinstance(result, StabilityCertificate) and result.verdict == "proved":
        return _stability(result, runs)
    return None


def _reach(result: ReachCertificate, runs: Runs) -> Tally:
    problem, question, states = result.problem, result.question, runs.states
    starts = result.contains(states) | (is_start(problem, states) & (result.verdict == "proved"))
    bad = ~problem.domain.contains(states)
    hit = (question.target or problem.domain).contains(states)
    for region in question.avoid:
        bad |= region.contains(states)
    bad |= ~hit & (question.when == "always")
    if question.when == "within":
        starts &= ~hit  # Such trials cannot fail, and would drown those that can.
    judge = _judge(bad, hit, question.horizon, stops_at_hit=question.when == "within")
    return _count("succeed from the proved starts", runs, starts, judge, 1 - question.probability)


def _invariant(result: InvariantCertificate, runs: Runs) -> Tally:
    question, inside = result.question, result.contains(runs.states)
    steps = 1 if question.horizon is None else question.horizon
    claim = f"stay in the ellipsoid for {steps} step{'s' * (steps != 1)}"
    return _count(claim, runs, inside, _judge(~inside, inside, steps), 1 - question.probability)


def _stability(result: StabilityCertificate, runs: Runs) -> Tally:
    if result.basin is None:
        raise InputError("the result says that it is proved, but holds no region")
    problem, model = result.problem, result.problem.model
    left, in_core = ~problem.domain.contains(runs.states), result.basin.core.contains(runs.states)
    leaving = _judge(left, left, math.inf)

    def judge(first: int, last: int) -> tuple[bool | None, int]:
        outcome, place = leaving(first, last)
        return (True if outcome is None and in_core[last] else outcome), place

    # The claim leaves out the noise, and unless the plant is fixed the model's error too.
    is_exact = not model.noise_std.any() and (problem.is_about_fixed_plant or not model.learned)
    claim = "stay in the domain and reach the core, from the proved region"
    return _count(claim, runs, result.contains(runs.states), judge, 0.0 if is_exact else None)


def _judge(bad: BoolArray, hit: BoolArray, horizon: float, *, stops_at_hit: bool = False) -> Judge:
    next_bad, next_hit = _next_true(bad), _next_true(hit & stops_at_hit)

    def judge(first: int, last: int) -> tuple[bool | None, int]:
        end = int(min(first + horizon, last))
        place = int(min(next_bad[first], next_hit[first]))
        if place <= end:
            return not bad[place], place
        return (bool(hit[end]) if end == first + horizon else None), end

    return judge


def _next_true(flags: BoolArray) -> IntArray:
    """For each place, the first true one from there on, or the length."""
    places = np.where(flags, np.arange(len(flags)), len(flags))
    return np.minimum.accumulate(places[::-1])[::-1]


def _count(claim: str, runs: Runs, starts: BoolArray, judge: Judge, risk: float | None) -> Tally:
    """Each trial begins where the last was decided, so each fails with at most `risk`."""
    size = len(starts)
    next_start = np.append(_next_true(starts & (runs.lasts > np.arange(size))), size)
    outcomes, first = [], int(next_start[0])
    while first < size:
        outcome, place = judge(first, int(runs.lasts[first]))
        outcomes.append(outcome)
        first = int(next_start[max(place, first + 1)])
    broke = outcomes.count(False)
    # An unfinished trial counts for the claim, since a log may well stop at a failure.
    p = None if risk is None else 1.0
    if risk is not None and broke:
        p = float(scipy.special.bdtrc(broke - 1, len(outcomes), risk))
    return Tally(claim, outcomes.count(True), broke, outcomes.count(None), p)
