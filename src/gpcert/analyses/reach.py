"""`[reach]`: the grid where it can resolve the noise, and tubes for what it leaves."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from gpcert._base.budget import Budget, Progress
from gpcert._base.errors import InputError
from gpcert.model.problem import Problem
from gpcert.proof.claims.grid.bounds import obstacle
from gpcert.proof.claims.reach.events import is_target_excluded, question_of
from gpcert.results.reach import ReachResult
from gpcert.search.reach.covering import cover_starts
from gpcert.search.reach.grid import is_slow, search_grid
from gpcert.search.reach.growth import grow_region
from gpcert.search.reach.points import PointBounds
from gpcert.search.reach.prover import TubeProver
from gpcert.search.reach.witness import worst_start

# Tubes are added to a grid if, on a sample of starts, they prove this share more than it does.
_WORTHWHILE_GAIN = 0.02
# They replace a slow grid if they prove this share of the starts that simulation finds good.
_SUFFICIENT_SHARE = 0.97


def reach(
    problem: Problem,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> ReachResult:
    """The starts whose probability of success is provably high enough."""
    question, budget = question_of(problem), Budget(seconds, progress, executor)
    problem.model.require_fit()
    reason = obstacle(problem)
    if reason and question.method == "grid":
        raise InputError(f'[reach]: method = "grid": {reason}')

    result = ReachResult(problem, "unknown", "", limit="accuracy")
    if is_target_excluded(problem):
        return _concluded(result)
    if reason or question.method == "tubes" or _tubes_suffice(problem):
        result = replace(result, limit="tubes")
    else:
        grid, stop = search_grid(problem, budget)
        result = replace(result, grid=grid, limit=stop)
    result = _concluded(result)
    if question.method != "grid" and result.limit != "time":
        result = _with_tubes(result, budget)
    if not budget.interrupted:
        return result
    # An empty answer must not take the place of an earlier one.
    if result.verdict == "unknown" and not result.volume:
        raise KeyboardInterrupt
    return _concluded(replace(result, limit="interrupt"))


def _with_tubes(result: ReachResult, budget: Budget) -> ReachResult:
    """Add what tubes can prove about the given starts, and about the region, where that helps."""
    cover_wanted = bool(result.question.start) and result.verdict == "unknown"
    # Tubes lose more to a band than a grid does, but less to the sensors' noise.
    has_sensors = result.problem.sensor_upper.is_present
    is_best = result.limit == "band" and result.volume > 0 and not has_sensors
    is_hopeless = (
        highest := result.highest_upper
    ) is not None and highest < result.question.probability
    region_wanted = result.limit != "accuracy" and not (is_best or is_hopeless)
    if not (cover_wanted or region_wanted):
        return result
    try:
        prover = TubeProver(result.problem, budget.executor)
        if cover_wanted:
            result = replace(result, cover=cover_starts(prover, budget))
        if region_wanted and not budget.interrupted and _tubes_gain(result, prover):
            result = replace(result, tubes=grow_region(prover, budget))
    except KeyboardInterrupt:
        budget.interrupted = True
    return _concluded(result)


def _tubes_suffice(problem: Problem) -> bool:
    # Tubes cannot refute, so given starts are left to the grid.
    question = question_of(problem)
    if question.method == "grid" or question.start or not is_slow(problem):
        return False
    points = PointBounds(problem)
    tried = points.prover.trial()
    estimate = points.estimate(tried.points, tried.lower, np.ones_like(tried.lower))
    return tried.share > _SUFFICIENT_SHARE * np.mean(estimate >= question.probability)


def _tubes_gain(result: ReachResult, prover: TubeProver) -> bool:
    if result.grid is None:
        return True
    tried = prover.trial()
    known = result.contains(tried.points)
    gained = (tried.lower >= result.question.probability) & ~known
    return bool(not known.any() or gained.sum() > _WORTHWHILE_GAIN * known.sum())


def _concluded(result: ReachResult) -> ReachResult:
    """With the verdict that its evidence supports."""
    if result.question.start and result.witness is None:
        result = replace(result, witness=worst_start(result.problem, result.grid))
    return replace(result, verdict=result.supported_verdict())
