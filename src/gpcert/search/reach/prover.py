"""Following tubes for a search: for single starts, and for rounds of cells on a worker pool."""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.proof.claims.reach.following import Starts, StoppingRule, TubeOutcomes, box_starts
from gpcert.proof.claims.reach.tube_bounds import (
    TerminalTubes,
    TubeBounds,
    TubePlan,
    TubeSettings,
    success_lower,
)
from gpcert.search.effort import step_cost
from gpcert.search.reach.planning import long_memory, planned_bounds, settings_for
from gpcert.search.workers import Arrays, WorkerPool

# How many steps' errors keep their own generators, in the tubes of cells. Errors by series are
# mostly ellipsoids, and gain little from that.
CELL_MEMORY, _SERIES_MEMORY = 12, 4
# A search ends when its tree's nodes, times the number of states, exceed this.
MAX_TREE_NUMBERS = 8_000_000
# A search aims at this share of the allowed risk, so that the proof also passes with another
# machine's rounding.
RISK_MARGIN = 0.999
# The leaks that are tried, as shares of the allowed risk. A leak is the risk, at one step, that the
# noise lies outside the tube. A smaller one needs a wider tube.
_LEAK_SHARES = (1e-8, 1e-5, 2e-4, 1.5e-3, 6e-3, 3e-2)
# For one fixed plant, wider tubes seldom stay bounded, and the band's risk would dwarf their gain.
_FIXED_LEAK_SHARES = (1e-4, 1.5e-3, 6e-3)
# A single start's tube ends once its risk is below this many times the smallest leak.
_ENOUGH_LEAKS = 300
# A tube also ends once going on could lower its bound by no more than this factor.
_CLOSE_ENOUGH = 1.02
_POINTS_PER_BATCH = 2**14
_TRIAL_POINTS, _TRIAL_STEPS, _TRIAL_EFFORT = 512, 2**18, 2e8
_MAX_ROUND, _MAX_ROUND_EFFORT = 2**15, 6e9


class TubeTrial(NamedTuple):
    """Single starts spread over the domain, their lower bounds, and the share that is proved."""

    points: Array
    lower: Array
    share: float


class TubeProver:
    """Bounds the probability of success from points and cells, by following their tubes.

    Without a `plan`, it chooses one. `effort` is the work that `follow_cells` has done so far, in
    rough nanoseconds, and `pieces` is the setting that its tubes take by default.
    """

    def __init__(
        self, problem: Problem, executor: Executor | None = None, plan: TubePlan | None = None
    ) -> None:
        self.bounds = bounds = TubeBounds(problem, plan) if plan else planned_bounds(problem)
        self.problem, self.question, self.plan = problem, bounds.question, bounds.plan
        self.allowed_risk, self.effort = 1 - self.question.probability, 0.0
        self._shares = _FIXED_LEAK_SHARES if bounds.step.has_band else _LEAK_SHARES
        terminal = self.plan.terminal
        settings = terminal.settings if isinstance(terminal, TerminalTubes) else ()
        self.pieces = max((each.pieces for each in settings), default=1)
        self._pool = WorkerPool(executor, bounds, partial(TubeBounds, problem, self.plan))

    @property
    def largest_round(self) -> int:
        """The most cells that one round should try."""
        return min(
            _MAX_ROUND,
            16 + int(_MAX_ROUND_EFFORT / self._step_cost(self.pieces) / (self.plan.steps + 1)),
        )

    @property
    def trial_size(self) -> int:
        steps = min(_TRIAL_STEPS, int(_TRIAL_EFFORT / self._step_cost(self.pieces)))
        return min(_TRIAL_POINTS, 16 + steps // (self.plan.steps + 1))

    def candidate_settings(
        self, memory: int | None = None, pieces: int | None = None
    ) -> list[TubeSettings]:
        """From the widest ellipsoid of noise to the tightest. By default, they suit cells."""
        memory = memory or (_SERIES_MEMORY if self.plan.uncertainty.series else CELL_MEMORY)
        return [
            settings_for(self.problem, share, memory, pieces or self.pieces)
            for share in self._shares
        ]

    def lower_bounds(self, points: Array) -> Array:
        """A proved lower bound on the probability of success from each point."""
        risks = np.ones(len(points))
        inside = np.flatnonzero(self.problem.domain.contains(points))
        for first in range(0, len(inside), _POINTS_PER_BATCH):
            batch = inside[first : first + _POINTS_PER_BATCH]
            risks[batch] = self._least_risks(points[batch])
        return success_lower(risks)

    def trial(self) -> TubeTrial:
        points = self.problem.domain.sample(self.trial_size, np.random.default_rng(0))
        lower = self.lower_bounds(points)
        return TubeTrial(points, lower, float(np.mean(lower >= self.question.probability)))

    def follow_cells(
        self, starts: Starts, settings: TubeSettings, enough: float, limit: float = 1.0
    ) -> TubeOutcomes:
        """`TubeBounds.follow` for boxes, on the pool. Any new cuts are written to `starts`."""
        rule = StoppingRule(enough, limit, _CLOSE_ENOUGH)
        work = partial(
            _follow_boxes, settings, rule, starts.deepest_cut, starts.in_target, starts.shear
        )
        starts.planes[:], starts.counts[:], *columns = self._pool.run(work, starts[:2])
        outcomes = TubeOutcomes(*columns)
        self.effort += self._step_cost(settings.pieces) * int((outcomes.steps + 1).sum())
        return outcomes

    def _step_cost(self, pieces: int) -> float:
        return step_cost(self.bounds.step) * pieces ** min(self.problem.domain.dimension, 3)

    def _least_risks(self, points: Array) -> Array:
        risks, leaks = np.ones(len(points)), np.multiply(self._shares, self.allowed_risk)
        rule = StoppingRule(_ENOUGH_LEAKS * leaks[0], ratio=_CLOSE_ENOUGH)
        candidates = self.candidate_settings(long_memory(self.bounds.step, self.plan.steps))
        for leak, settings in zip(leaks, candidates, strict=True):
            # A tighter setting can help only where its own leaks are below the bound so far.
            open_ = np.flatnonzero(risks > leak * min(self.plan.steps, 10))
            found = self.bounds.follow(box_starts(points[open_], points[open_]), settings, rule)
            risks[open_] = np.minimum(risks[open_], found.risks)
        return risks


def _follow_boxes(
    settings: TubeSettings,
    rule: StoppingRule,
    deepest_cut: float,
    in_target: bool,
    shear: Array,
    bounds: TubeBounds,
    low: Array,
    high: Array,
) -> Arrays:
    starts = box_starts(low, high, deepest_cut=deepest_cut, in_target=in_target, shear=shear)
    return starts.planes, starts.counts, *bounds.follow(starts, settings, rule)
