"""The search for a small ellipsoid that whole runs stay in. It needs local bounds only."""

import math
from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.gauge import Gauge
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Level
from gpcert.search.invariance.global_search import THINNEST
from gpcert.search.invariance.quantiles import RISK_MARGIN
from gpcert.search.invariance.refinement import gather
from gpcert.search.invariance.shapes import ellipsoid_of, enlarged, log_volume
from gpcert.search.invariance.sketch import Goal, Plan, Sketch

_SLACK = 0.02
_SETTLING_ROUNDS = 8
_RESIZINGS = 6
# A plan that needs to grow by less than the first is worth a proof; by more than the second, lost.
_PROMISING, _FORLORN = 1.15, 3.0
# A near miss is tried once more, with this many times the work.
_LAST_EFFORT = 6
# A rough kernel's mean may contract only on sets far wider than the noise.
_FIRST_WIDTHS = (1.0, 10.0, 100.0)


def staying_levels(
    local: LocalBounds, center: Array, risk: float, horizon: int, effort: float
) -> Iterator[Level]:
    """Candidates for the proof step, the smallest first."""
    goal = Goal(risk, horizon, own_region=True)
    failed: list[Gauge] = []
    for width in _FIRST_WIDTHS:
        plan = settle(local, enlarged(noise_ball(local, center), width), goal)
        if plan is None or any(_alike(Gauge(plan.ellipsoid), other) for other in failed):
            continue
        if levels := _resized(local, plan, goal, effort):
            yield from sorted(levels, key=lambda level: log_volume(level.ellipsoid))
            return
        failed.append(Gauge(plan.ellipsoid))


def given_level(
    local: LocalBounds, ellipsoid: Ellipsoid, risk: float, horizon: int, effort: float
) -> Level:
    """The best evidence for a given ellipsoid."""
    gauge, goal = Gauge(ellipsoid), Goal(risk, horizon)
    sketch = Sketch(local, gauge, gauge.center)
    factor, plan = sketch.resized(ellipsoid, goal._replace(own_region=True))
    plan = plan if factor <= 1.1 else sketch.resized(ellipsoid, goal)[1]
    evidence = gather(local, gauge, plan, _SLACK / 4, effort)
    drift = min(evidence.drifts, key=lambda drift: drift.run_risk(gauge.own_reach, horizon))
    return evidence.level(ellipsoid, drift)


def noise_ball(local: LocalBounds, center: Array) -> Ellipsoid:
    """About where one step from the centre lands. States with no noise get a like share."""
    widths, found = local.problem.domain.widths, local.at(center[None])
    sizes = 3 * local.predict(center[None])[1] + found.error + np.abs(found.spread).sum(axis=2)
    shares = np.nan_to_num(sizes[0] / widths, posinf=0.0) + THINNEST
    return ellipsoid_of(center, np.diag(np.maximum(shares, 0.01 * shares.max()) * widths))


def settle(local: LocalBounds, ellipsoid: Ellipsoid, goal: Goal) -> Plan | None:
    """Plan from samples of the last plan, until the two agree."""
    plan = None
    for number in range(_SETTLING_ROUNDS):
        region = Gauge(ellipsoid)
        following = Sketch(local, region, region.center).best(goal)
        if following is None:
            break
        plan = following
        if _alike(Gauge(plan.ellipsoid), region):
            break
        # Averaging the shapes stops the plans from swinging between two.
        mixed = 0.5 * (plan.ellipsoid.shape + ellipsoid.shape)
        ellipsoid = plan.ellipsoid if number < 2 else Ellipsoid(region.center, mixed)
    return plan


def _alike(one: Gauge, other: Gauge) -> bool:
    return max(one.reach_upper(other), other.reach_upper(one)) < 1.1


def _resized(local: LocalBounds, plan: Plan, goal: Goal, effort: float) -> list[Level]:
    """Resize the plan by what its drift asks for; a new size needs a new proof."""
    ellipsoid, levels, least, nearest = plan.ellipsoid, [], math.inf, plan
    for _ in range(_RESIZINGS):
        gauge = Gauge(ellipsoid)
        factor, plan = Sketch(local, gauge, gauge.center).resized(ellipsoid, goal)
        if factor < _PROMISING:
            factor, level = _least_factor(local, plan, goal, effort)
            if factor <= 1:
                levels.append(level)
            elif factor < least:
                least, nearest = factor, plan
            else:
                break  # The bounds widen as fast as the set.
        if 1 - 2 * _SLACK <= factor <= 1 or factor > _FORLORN:
            break
        ellipsoid = enlarged(ellipsoid, factor * (1 + _SLACK))
    if levels or least > _PROMISING:
        return levels
    factor, level = _least_factor(local, nearest, goal, _LAST_EFFORT * effort)
    return [level] if factor <= 1 else []


def _least_factor(local: LocalBounds, plan: Plan, goal: Goal, effort: float) -> tuple[float, Level]:
    """How much larger the plan must be, if the drift proved on it were to hold there too."""
    gauge, allowed = Gauge(plan.ellipsoid), goal.risk * RISK_MARGIN
    evidence = gather(local, gauge, plan, _SLACK, effort)
    factor, drift = evidence.least_factor(
        lambda drift, _: drift.run_risk(gauge.own_reach, goal.horizon or 1) <= allowed
    )
    return factor, evidence.level(plan.ellipsoid, drift)
