"""The search for nested ellipsoids, from the outermost inward.

Each level is proved by bounds over the one before, which are tighter than those on a wider set. The
risk of being outside a level is inherited by the next, so the outer levels take very little of it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.drift import Drift
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import MAX_LEVELS, Nest
from gpcert.proof.claims.invariance.quantiles import RISK_MARGIN, needed_radius
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.search.invariance.global_search import tightest
from gpcert.search.invariance.proposals import Proposal, RiskGoal, SampledStep
from gpcert.search.invariance.refinement import LARGEST_FACTOR, prove_drifts
from gpcert.search.invariance.shapes import (
    ellipsoid_of,
    enlarged,
    log_volume,
    own_reach,
    settling_steps,
)
from gpcert.search.invariance.whole_runs import noise_ball, self_consistent

# Radii grow only as √log(1/risk), so a tiny outermost risk costs little and allows many levels.
_OUTERMOST_RISK = 1e-30
_OUTER_SHARE = 0.04  # of the risk allowed, for all the levels but the last
# The shares of the remaining risk, on a logarithmic scale, that a level tries in turn.
_RISK_SHARES = (0.0, 0.5, 0.8, 1.0)
# A level is worth adding if its radius is below this share of the last one's.
_LEAST_SHRINKAGE = 0.9
# The share by which the looseness of the bounds on cells may enlarge a radius.
_OUTER_SLACK, _LAST_SLACK = 0.05, 0.01
# The guess of the last level is enlarged by this factor, and revised at most so many times.
_GUESS_MARGIN, _PASSES = 1.25, 3


class _NestWithRisk(NamedTuple):
    """A nest, and the risk at each step of being outside its innermost ellipsoid."""

    nest: Nest
    risk: float

    @property
    def region(self) -> Frame:
        return Frame.around(self.nest.ellipsoid)


class Nesting:
    """Searches for a nest.

    The outer levels must hold the innermost one. That is found last, so they are made to hold a
    guess of it. The nest begins with a global set from `outside` or, for a rig, with that nest.
    """

    def __init__(
        self,
        local: LocalBounds,
        outside: GlobalBound | Nest,
        center: Array,
        risk: float,
        budget: Budget,
    ) -> None:
        self._local, self._outside, self._center = local, outside, center
        self._risk, self._budget = risk * RISK_MARGIN, budget

    def candidates(self, effort: float) -> Iterator[Nest]:
        """Nests for the proof step. Ask for the next only if the last one failed it."""
        ball = noise_ball(self._local, self._center)
        proposal = self_consistent(
            self._local, ball, RiskGoal(self._risk, own_region=True)
        ) or Proposal(ball, 0.0)
        guess = Proposal(enlarged(proposal.ellipsoid, _GUESS_MARGIN), proposal.rate)
        for _ in range(_PASSES):
            chain = self._outer_levels(guess, effort)
            goal = RiskGoal(self._risk * (1 - _OUTER_SHARE))
            last = SampledStep(self._local, chain.region, self._center).best(goal)
            found = last and self._extended(chain, last, RiskGoal(self._risk), effort)
            if not found:
                return
            yield found.nest
            wider = _covering(guess.ellipsoid, enlarged(found.nest.ellipsoid, _GUESS_MARGIN))
            guess = Proposal(wider, max(guess.rate, found.nest.levels[-1].rate))

    def around(self, ellipsoid: Ellipsoid, effort: float) -> Nest:
        """The best evidence for a given ellipsoid."""
        frame, goal = Frame.inside(ellipsoid), RiskGoal(self._risk)
        _, guess = SampledStep(self._local, frame, frame.center).resized(ellipsoid, goal)
        chain = self._outer_levels(Proposal(enlarged(ellipsoid, 1.01), guess.rate), effort)
        _, proposal = SampledStep(self._local, chain.region, frame.center).resized(ellipsoid, goal)
        proved = prove_drifts(self._local, chain.region, proposal, _LAST_SLACK / 2, effort)
        start, reach = own_reach(ellipsoid), frame.reach_upper(chain.region)
        risks = {drift: _risks(chain, drift, start, reach) for drift in proved.drifts}
        drift = min(risks, key=lambda drift: risks[drift].min())
        steps = 1 + int(risks[drift].argmin())
        return chain.nest.with_level(proved.level(ellipsoid, drift, steps))

    def _outer_levels(self, guess: Proposal, effort: float) -> _NestWithRisk:
        """The outermost set, and as many levels as are worth adding, which hold the guess."""
        start = Frame.around(guess.ellipsoid)
        chain = _NestWithRisk(
            self._outermost(start), _OUTERMOST_RISK + self._local.step.sensor_risk
        )
        ceiling = _OUTER_SHARE * self._risk / settling_steps(guess.rate, 10.0)
        while len(chain.nest.levels) < MAX_LEVELS - 1 and not self._budget.stops(satisfied=False):
            self._budget.report("Nesting ellipsoids", 1 - 0.7 ** len(chain.nest.levels))
            deeper = self._deeper(chain, start, ceiling, effort)
            if deeper is None:
                break
            chain = deeper
        return chain

    def _outermost(self, start: Frame) -> Nest:
        bound, widths = self._outside, self._local.problem.domain.widths
        if isinstance(bound, Nest):
            return bound
        outer = tightest(bound, needed_radius(bound, _OUTERMOST_RISK, None), widths)
        factor = 1.01 * Frame.around(outer.ellipsoid).reach_upper(start)
        return Nest(outer.enlarged(max(1.0, factor)), ())

    def _deeper(
        self, chain: _NestWithRisk, start: Frame, ceiling: float, effort: float
    ) -> _NestWithRisk | None:
        """One more outer level, at the least risk with which it is clearly smaller."""
        if not 10 * chain.risk < ceiling:
            return None
        sampled = SampledStep(self._local, chain.region, self._center)
        proposal = sampled.best(RiskGoal(10 * chain.risk, start=start))
        if proposal is None:
            return None
        least = 10 * chain.risk * settling_steps(proposal.rate, 100.0)
        if not least < ceiling:
            return None
        for share in _RISK_SHARES:
            goal = RiskGoal(least * (ceiling / least) ** share, start=start)
            factor, resized = sampled.resized(proposal.ellipsoid, goal)
            resized = resized._replace(ellipsoid=enlarged(proposal.ellipsoid, factor))
            # A level that takes part of the risk leaves less for later ones, so it must gain more.
            wanted = _LEAST_SHRINKAGE if share in (0, 1) else 0.6
            if _shrinkage(chain, resized.ellipsoid) < wanted:
                deeper = self._extended(chain, resized, goal, effort)
                if deeper and _shrinkage(chain, deeper.nest.ellipsoid) < _LEAST_SHRINKAGE**0.5:
                    return deeper
        return None

    def _extended(
        self, chain: _NestWithRisk, proposal: Proposal, goal: RiskGoal, effort: float
    ) -> _NestWithRisk | None:
        """The chain and one more level: the proposal, at the least size that its drift allows."""
        frame, region = Frame.inside(proposal.ellipsoid), chain.region
        slack = _LAST_SLACK if goal.start is None else _OUTER_SLACK
        proved = prove_drifts(self._local, region, proposal, slack, effort)
        reach = frame.reach_upper(region)
        start = frame.reach_upper(goal.start or Frame.around(proposal.ellipsoid))

        def risks(drift: Drift, factor: float) -> Array:
            return _risks(chain, drift, start / factor if goal.start else start, reach / factor)

        def passes(drift: Drift, factor: float) -> bool:
            holds_start = goal.start is None or start <= factor
            return holds_start and risks(drift, factor).min() <= goal.risk

        factor, drift = proved.least_factor(passes)
        if not factor < LARGEST_FACTOR:
            return None
        steps = 1 + int(risks(drift, factor).argmin())
        level = proved.level(enlarged(proposal.ellipsoid, factor), drift, steps)
        return _NestWithRisk(chain.nest.with_level(level), goal.risk)


def _risks(chain: _NestWithRisk, drift: Drift, start: float, reach: float) -> Array:
    return drift.nested_risks(start, reach, chain.risk, settling_steps(drift.rate, reach))


def _covering(one: Ellipsoid, other: Ellipsoid) -> Ellipsoid:
    """The least ellipsoid that holds two with the same centre."""
    hull = Frame.around(one).hull
    values, vectors = np.linalg.eigh(hull.T @ other.shape @ hull)
    return ellipsoid_of(one.center, hull @ vectors / np.sqrt(np.clip(values, 1e-12, 1.0)))


def _shrinkage(chain: _NestWithRisk, ellipsoid: Ellipsoid) -> float:
    """The ellipsoid's mean radius, over that of the chain's innermost one."""
    return math.exp(
        (log_volume(ellipsoid) - log_volume(chain.nest.ellipsoid)) / ellipsoid.dimension
    )
