"""The search for a small ellipsoid that whole runs stay in. It needs local bounds only."""

import math
from collections.abc import Iterator

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.drift import Drift
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Level
from gpcert.proof.claims.invariance.quantiles import RISK_MARGIN
from gpcert.proof.enclosure.band.zones import band_support
from gpcert.search.invariance.global_search import THINNEST
from gpcert.search.invariance.proposals import Proposal, RiskGoal, SampledStep, predicted
from gpcert.search.invariance.refinement import prove_drifts
from gpcert.search.invariance.shapes import (
    ellipsoid_of,
    enlarged,
    log_volume,
    own_reach,
    settling_steps,
)

# The share by which the looseness of the bounds on cells may enlarge a radius.
_SLACK = 0.02
_PROPOSAL_ROUNDS = 8
_RESIZINGS = 6
# A proof is tried if samples ask a proposal to grow by less than the first factor. If it must grow
# by more than the second, it is dropped.
_WORTH_PROVING, _GIVE_UP = 1.15, 3.0
# A near miss is tried once more, with this many times the work.
_LAST_EFFORT = 6
# Multiples of the noise's size at which to start. A rough kernel's mean may contract only on sets
# far wider than the noise.
_FIRST_WIDTHS = (1.0, 10.0, 100.0)
# Shares of the widest ellipsoid. The band flares at the edge of the log, so that may not be best.
_WIDE_SHARES = (0.4, 0.55, 0.7, 0.8, 0.9, 1.0)


def whole_run_levels(
    local: LocalBounds, center: Array, risk: float, horizon: int, effort: float, failed: list[Frame]
) -> Iterator[Level]:
    """Candidates for the proof step, the smallest first. Sets like those `failed` are not tried."""
    goal = RiskGoal(risk, horizon, own_region=True)
    for width in _FIRST_WIDTHS:
        proposal = self_consistent(local, enlarged(noise_ball(local, center), width), goal)
        if proposal is None or any(
            _alike(Frame.around(proposal.ellipsoid), other) for other in failed
        ):
            continue
        if levels := _resized(local, proposal, goal, effort):
            yield from sorted(levels, key=lambda level: log_volume(level.ellipsoid))
            return
        failed.append(Frame.around(proposal.ellipsoid))


def given_level(
    local: LocalBounds, ellipsoid: Ellipsoid, risk: float, horizon: int, effort: float
) -> Level:
    """The best evidence for a given ellipsoid."""
    region, goal = Frame.around(ellipsoid), RiskGoal(risk, horizon)
    sampled, reach = SampledStep(local, region, region.center), own_reach(ellipsoid)
    factor, proposal = sampled.resized(ellipsoid, goal._replace(own_region=True))
    proposal = proposal if factor <= 1.1 else sampled.resized(ellipsoid, goal)[1]
    proved = prove_drifts(local, region, proposal, _SLACK / 4, effort)
    drift = min(proved.drifts, key=lambda drift: _run_risk(drift, reach, horizon))
    return proved.level(ellipsoid, drift, settling_steps(drift.rate, reach))


def widest_ellipsoid(local: LocalBounds) -> Ellipsoid:
    """Just inside the box of states where the rig is known."""
    problem = local.problem
    domain, support, plant = problem.domain, band_support(problem.model), len(problem.model.states)
    low, high = domain.low.copy(), domain.high.copy()
    low[:plant], high[:plant] = np.clip(
        [low[:plant], high[:plant]], support.low[:plant], support.high[:plant]
    )
    if not (low < high).all():
        raise ModelError("the log does not reach into the domain")
    return ellipsoid_of(0.5 * (low + high), np.diag(0.495 * (high - low)))


def needed_factor(local: LocalBounds, ellipsoid: Ellipsoid, risk: float, horizon: int) -> float:
    """Samples suggest that runs which start in the ellipsoid stay in one this much larger."""
    region = Frame.around(ellipsoid)
    sampled, goal = SampledStep(local, region, region.center), RiskGoal(risk, horizon)
    return min(
        sampled.resized(ellipsoid, goal._replace(own_region=own))[0] for own in (False, True)
    )


def wide_ellipsoids(local: LocalBounds) -> list[Ellipsoid]:
    """For a loop that is far from linear about its equilibrium. The smallest comes first."""
    widest = widest_ellipsoid(local)
    return [enlarged(widest, share) for share in _WIDE_SHARES]


def wide_levels(local: LocalBounds, risk: float, horizon: int, effort: float) -> Iterator[Level]:
    """Candidates among those."""
    for ellipsoid in wide_ellipsoids(local):
        if needed_factor(local, ellipsoid, risk, horizon) < _WORTH_PROVING:
            yield given_level(local, ellipsoid, risk, horizon, effort)


def _run_risk(drift: Drift, reach: float, horizon: int) -> float:
    if horizon <= MAX_HORIZON:
        return drift.run_risk(reach, horizon)
    return drift.long_run_risk(reach, reach, settling_steps(drift.rate, reach), horizon)


def noise_ball(local: LocalBounds, center: Array) -> Ellipsoid:
    """About where one step from the centre lands. Each state gets at least a little width."""
    widths, found = local.problem.domain.widths, local.step.at(center[None])
    sizes = (
        3 * predicted(local.problem, center[None])[1]
        + found.error
        + np.abs(found.spread).sum(axis=2)
    )
    shares = np.nan_to_num(sizes[0] / widths, posinf=0.0) + THINNEST
    return ellipsoid_of(center, np.diag(np.maximum(shares, 0.01 * shares.max()) * widths))


def self_consistent(local: LocalBounds, ellipsoid: Ellipsoid, goal: RiskGoal) -> Proposal | None:
    """Propose from samples of the last proposal, until two in a row agree."""
    proposal = None
    for number in range(_PROPOSAL_ROUNDS):
        region = Frame.around(ellipsoid)
        following = SampledStep(local, region, region.center).best(goal)
        if following is None:
            break
        proposal = following
        if _alike(Frame.around(proposal.ellipsoid), region):
            break
        # Averaging the shapes stops the proposals from swinging between two.
        mixed = 0.5 * (proposal.ellipsoid.shape + ellipsoid.shape)
        ellipsoid = proposal.ellipsoid if number < 2 else Ellipsoid(region.center, mixed)
    return proposal


def _alike(one: Frame, other: Frame) -> bool:
    return max(one.reach_upper(other), other.reach_upper(one)) < 1.1


def _resized(local: LocalBounds, proposal: Proposal, goal: RiskGoal, effort: float) -> list[Level]:
    """The levels that pass as the proposal is resized. Each size needs a proof of its own."""
    ellipsoid, levels, least, nearest = proposal.ellipsoid, [], math.inf, proposal
    for _ in range(_RESIZINGS):
        frame = Frame.around(ellipsoid)
        factor, proposal = SampledStep(local, frame, frame.center).resized(ellipsoid, goal)
        if factor < _WORTH_PROVING:
            factor, level = _least_factor(local, proposal, goal, effort)
            if factor <= 1:
                levels.append(level)
            elif factor < least:
                least, nearest = factor, proposal
            else:
                break  # The bounds widen as fast as the set does, so no larger size will pass.
        if 1 - 2 * _SLACK <= factor <= 1 or factor > _GIVE_UP:
            break
        ellipsoid = enlarged(ellipsoid, factor * (1 + _SLACK))
    if levels or least > _WORTH_PROVING:
        return levels
    factor, level = _least_factor(local, nearest, goal, _LAST_EFFORT * effort)
    return [level] if factor <= 1 else []


def _least_factor(
    local: LocalBounds, proposal: Proposal, goal: RiskGoal, effort: float
) -> tuple[float, Level]:
    """How much larger the proposal must be, if the drift proved on it were to hold there too."""
    reach, allowed = own_reach(proposal.ellipsoid), goal.risk * RISK_MARGIN
    proved = prove_drifts(local, Frame.around(proposal.ellipsoid), proposal, _SLACK, effort)
    factor, drift = proved.least_factor(
        lambda drift, _: _run_risk(drift, reach, goal.horizon or 1) <= allowed
    )
    return factor, proved.level(proposal.ellipsoid, drift, settling_steps(drift.rate, reach))
