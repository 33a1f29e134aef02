"""The search for nested ellipsoids: from the global one inward, each by bounds on the last."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.gauge import Gauge
from gpcert.proof.claims.invariance.drift import TiltedDrift
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import MAX_LEVELS, Nest
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.search.invariance.global_search import tightest
from gpcert.search.invariance.quantiles import RISK_MARGIN, needed_radius
from gpcert.search.invariance.refinement import LARGEST_FACTOR, gather
from gpcert.search.invariance.shapes import ellipsoid_of, enlarged, log_volume
from gpcert.search.invariance.sketch import Goal, Plan, Sketch
from gpcert.search.invariance.staying import noise_ball, settle

# Radii grow only as √log(1/risk), so the outermost risk can leave room for many levels.
_OUTERMOST_RISK = 1e-30
_OUTER_SHARE = 0.04  # of the risk allowed, for all the levels but the last
# How much of the remaining room, in decades of risk, a level may use to make headway.
_BOLDNESS = (0.0, 0.5, 0.8, 1.0)
_HEADWAY = 0.9
_OUTER_SLACK, _LAST_SLACK = 0.05, 0.01
_PASSES = 3
_GUESS_MARGIN = 1.25


class _Chain(NamedTuple):
    """A nest, and the risk at each step of being outside its innermost ellipsoid."""

    nest: Nest
    risk: float

    @property
    def region(self) -> Gauge:
        return Gauge(self.nest.ellipsoid)


class Nesting:
    """The outer levels must hold the last, which is not yet known, so they hold a guess of it."""

    def __init__(
        self, local: LocalBounds, bound: GlobalBound, center: Array, risk: float, budget: Budget
    ) -> None:
        self._local, self._bound, self._center = local, bound, center
        self._risk, self._budget = risk * RISK_MARGIN, budget

    def candidates(self, effort: float) -> Iterator[Nest]:
        """Nests for the proof step. Ask for the next only if the last one failed it."""
        ball = noise_ball(self._local, self._center)
        plan = settle(self._local, ball, Goal(self._risk, own_region=True)) or Plan(ball, 0.0)
        guess = Plan(enlarged(plan.ellipsoid, _GUESS_MARGIN), plan.rate)
        for _ in range(_PASSES):
            chain = self._outer_levels(guess, effort)
            goal = Goal(self._risk * (1 - _OUTER_SHARE))
            last = Sketch(self._local, chain.region, self._center).best(goal)
            found = last and self._extended(chain, last, Goal(self._risk), effort)
            if not found:
                return
            yield found.nest
            wider = _covering(guess.ellipsoid, enlarged(found.nest.ellipsoid, _GUESS_MARGIN))
            guess = Plan(wider, max(guess.rate, found.nest.levels[-1].rate))

    def around(self, ellipsoid: Ellipsoid, effort: float) -> Nest:
        """The best evidence for a given ellipsoid."""
        gauge, goal = Gauge(ellipsoid), Goal(self._risk)
        _, guess = Sketch(self._local, gauge, gauge.center).resized(ellipsoid, goal)
        chain = self._outer_levels(Plan(enlarged(ellipsoid, 1.01), guess.rate), effort)
        _, plan = Sketch(self._local, chain.region, gauge.center).resized(ellipsoid, goal)
        evidence = gather(self._local, chain.region, plan, _LAST_SLACK / 2, effort)
        reach = gauge.reach_upper(chain.region)
        risks = {drift: _risks(chain, drift, gauge.own_reach, reach) for drift in evidence.drifts}
        drift = min(risks, key=lambda drift: risks[drift].min())
        steps = 1 + int(risks[drift].argmin())
        return chain.nest.with_level(evidence.level(ellipsoid, drift, steps))

    def _outer_levels(self, guess: Plan, effort: float) -> _Chain:
        start, widths = Gauge(guess.ellipsoid), self._local.problem.domain.widths
        outer = tightest(self._bound, needed_radius(self._bound, _OUTERMOST_RISK, None), widths)
        outer = outer.enlarged(max(1.0, 1.01 * Gauge(outer.ellipsoid).reach_upper(start)))
        chain = _Chain(Nest(outer, ()), _OUTERMOST_RISK)
        ceiling = _OUTER_SHARE * self._risk / _steps(guess.rate, 10.0)
        while len(chain.nest.levels) < MAX_LEVELS - 1 and not self._budget.stops(satisfied=False):
            self._budget.report("Nesting ellipsoids", 1 - 0.7 ** len(chain.nest.levels))
            deeper = self._deeper(chain, start, ceiling, effort)
            if deeper is None:
                break
            chain = deeper
        return chain

    def _deeper(self, chain: _Chain, start: Gauge, ceiling: float, effort: float) -> _Chain | None:
        """One more outer level, at the least risk with which it is clearly smaller."""
        if not 10 * chain.risk < ceiling:
            return None
        sketch = Sketch(self._local, chain.region, self._center)
        plan = sketch.best(Goal(10 * chain.risk, start=start))
        if plan is None:
            return None
        least = 10 * chain.risk * _steps(plan.rate, 100.0)
        if not least < ceiling:
            return None
        for boldness in _BOLDNESS:
            goal = Goal(least * (ceiling / least) ** boldness, start=start)
            factor, planned = sketch.resized(plan.ellipsoid, goal)
            planned = planned._replace(ellipsoid=enlarged(plan.ellipsoid, factor))
            # An early level that spends much risk must gain much.
            wanted = _HEADWAY if boldness in (0, 1) else 0.6
            if _shrinkage(chain, planned.ellipsoid) < wanted:
                deeper = self._extended(chain, planned, goal, effort)
                if deeper and _shrinkage(chain, deeper.nest.ellipsoid) < _HEADWAY**0.5:
                    return deeper
        return None

    def _extended(self, chain: _Chain, plan: Plan, goal: Goal, effort: float) -> _Chain | None:
        """The chain and one more level: the plan, at the least size that its drift allows."""
        gauge, region = Gauge(plan.ellipsoid), chain.region
        slack = _LAST_SLACK if goal.start is None else _OUTER_SLACK
        evidence = gather(self._local, region, plan, slack, effort)
        reach = gauge.reach_upper(region)
        start = gauge.reach_upper(goal.start or gauge)

        def risks(drift: TiltedDrift, factor: float) -> Array:
            return _risks(chain, drift, start / factor if goal.start else start, reach / factor)

        def passes(drift: TiltedDrift, factor: float) -> bool:
            holds_start = goal.start is None or start <= factor
            return holds_start and risks(drift, factor).min() <= goal.risk

        factor, drift = evidence.least_factor(passes)
        if not factor < LARGEST_FACTOR:
            return None
        steps = 1 + int(risks(drift, factor).argmin())
        level = evidence.level(enlarged(plan.ellipsoid, factor), drift, steps)
        return _Chain(chain.nest.with_level(level), goal.risk)


def _risks(chain: _Chain, drift: TiltedDrift, start: float, reach: float) -> Array:
    return drift.nested_risks(start, reach, chain.risk, _steps(drift.rate, reach))


def _steps(rate: float, reach: float) -> int:
    """Enough steps at this rate to forget a start with V ≤ reach."""
    steps = math.log(300 * max(reach, 1.0)) / -math.log(max(rate, 1e-300))
    return min(math.ceil(steps), MAX_HORIZON)


def _covering(one: Ellipsoid, other: Ellipsoid) -> Ellipsoid:
    """The least ellipsoid that holds two with the same centre."""
    hull = Gauge(one).hull
    values, vectors = np.linalg.eigh(hull.T @ other.shape @ hull)
    return ellipsoid_of(one.center, hull @ vectors / np.sqrt(np.clip(values, 1e-12, 1.0)))


def _shrinkage(chain: _Chain, ellipsoid: Ellipsoid) -> float:
    """The ratio of the mean radii."""
    return math.exp(
        (log_volume(ellipsoid) - log_volume(chain.nest.ellipsoid)) / ellipsoid.dimension
    )
