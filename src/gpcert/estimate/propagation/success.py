"""Estimated success probabilities for all starts: Algorithm 2 of Vinogradska et al.

It runs backward, v_{t+1}(x) = E v_t(x⁺) with nothing outside the domain, so one pass serves every
start. The last of the steps is taken from the start itself, so nothing is interpolated.
"""

import math
from collections.abc import Callable

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.estimate.propagation.distributions import gaussians_in
from gpcert.estimate.propagation.refinement import Tick
from gpcert.estimate.propagation.rules import Resolution, even_rule, narrowest_stds
from gpcert.estimate.propagation.suitability import Unsuited, require_affordable
from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.quadrature import Rule
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.questions.reach import MAX_HORIZON, ReachQuestion, Region
from gpcert.model.sets.box import Box

MAX_NODES = 2**22
MAX_WORK = 1e11
_TOLERANCE = 1e-4
_MAX_SNAPSHOTS = 32
# A curved face is not an edge of cells, so an ellipsoid gets this many cells across, by dimension.
_CELLS_ACROSS = {1: 1, 2: 12, 3: 3, 4: 1}
_FORECAST_STEPS = 256


@frozen
class SuccessMap:
    """The probability of success at the rule's nodes, with one step already taken.

    `values` has one row or, for "each", a row for every step that is the worst for some start.
    """

    rule: Rule
    reach: float
    values: Array

    def __post_init__(self) -> None:
        set_array(self, "values", (None, self.rule.size))
        require(len(self.values) and self.reach >= 1, "a success map needs values and a reach")

    def at(self, simulator: Simulator, question: ReachQuestion, points: Array) -> Array:
        safe, hit = question.standing(simulator.domain, points)
        won = hit & (question.success.wins_on_arrival or question.horizon == 0)
        going = (hit if question.success.needs_start_in_target else safe) & ~won
        probabilities = won.astype(float)
        if question.horizon > 0 and going.any():
            step = _Step(simulator, self.rule, points[going], self.reach)
            probabilities[going] = np.min([step(row) for row in self.values], axis=0)
        return np.clip(probabilities, 0.0, 1.0)


class _Step:
    """E v(x⁺) at some points, for v given at the nodes."""

    def __init__(self, simulator: Simulator, rule: Rule, points: Array, reach: float) -> None:
        gaussians = gaussians_in(simulator.domain, np.ones(len(points)), *simulator.moments(points))
        self._landing = gaussians.inside > 1e-9
        self._inside = gaussians.inside[self._landing]
        means, stds = gaussians.means[self._landing], gaussians.stds[self._landing]
        self.transition = Transition(rule, means, stds, reach)

    def __call__(self, values: Array) -> Array:
        onward = np.zeros(len(self._landing))
        onward[self._landing] = self._inside * self.transition.average(values)
        return onward


def domain_rule(simulator: Simulator, question: ReachQuestion, resolution: Resolution) -> Rule:
    """Over the whole domain, with the faces of the question's boxes among its edges."""
    domain = simulator.domain
    regions = [region for region in (question.target, *question.avoid) if region is not None]
    faces = np.vstack([domain.low, domain.high, *(_faces(region) for region in regions)])
    breaks = [np.unique(column) for column in np.clip(faces, domain.low, domain.high).T]
    rule = even_rule(breaks, narrowest_stds(simulator, domain), resolution)
    require_affordable(rule.size, MAX_NODES, "nodes")
    return rule


def _faces(region: Region) -> Array:
    if isinstance(region, Box):
        return np.array([region.low, region.high])
    bounded, radii = region.bounded_axes, np.full(region.dimension, 1e300)
    radii[bounded] = np.sqrt(np.linalg.inv(region.shape[np.ix_(bounded, bounded)]).diagonal())
    cuts = np.linspace(-1, 1, _CELLS_ACROSS[region.dimension] + 1)[:, None]
    return region.center + np.where(bounded, cuts, 1.0) * radii


def success_map(
    simulator: Simulator, question: ReachQuestion, resolution: Resolution, tick: Tick
) -> SuccessMap:
    rule = domain_rule(simulator, question, resolution)
    nodes = rule.nodes()
    safe, hit = question.standing(simulator.domain, nodes)
    success = question.success
    going = safe & ~(hit & success.wins_on_arrival)
    step = _Step(simulator, rule, nodes[going], resolution.reach)
    work = step.transition.work + 1

    def back(values: Array, if_won: float) -> Array:
        earlier = np.where(hit, if_won, 0.0)
        earlier[going] = step(values)
        return earlier

    values = hit.astype(float)
    if question.horizon == math.inf:
        most = int(min(MAX_WORK / work / 2, MAX_HORIZON))
        return SuccessMap(rule, resolution.reach, _for_ever(back, values, going, most, tick)[None])
    worst = _WorstSteps(hit)
    # Runs may settle long before the horizon, so a long one is not refused at once.
    require_affordable(work * min(question.horizon, _FORECAST_STEPS), MAX_WORK, "operations")
    for done in range(int(question.horizon) - (not success.per_step)):
        require_affordable(work * done, MAX_WORK, "operations and more")
        later, values = values, back(values, float(success.wins_on_arrival))
        if success.per_step:
            worst.add(later, values)
        tick(done / question.horizon)
        # A step back never enlarges the largest change, so this bounds all that are to come.
        if np.abs(values - later).max() * (question.horizon - done) < _TOLERANCE:
            break
    return SuccessMap(rule, resolution.reach, np.array(worst.rows() or [values]))


def _for_ever(
    back: Callable[[Array, float], Array], won: Array, going: BoolArray, most: int, tick: Tick
) -> Array:
    """Until hardly any run has neither won nor lost."""
    undecided, before = going.astype(float), 1.0
    for done in range(1, most + 1):
        won, undecided = back(won, 1.0), back(undecided, 0.0)
        left = undecided.max()
        if left < _TOLERANCE:
            return won
        tick(math.log(left) / math.log(_TOLERANCE))
        if done % _FORECAST_STEPS == 0:
            if done > 4 * _FORECAST_STEPS and (
                left * min(left / before, 1.0) ** ((most - done) / _FORECAST_STEPS) > _TOLERANCE
            ):
                break
            before = left
    raise Unsuited(f"some runs would still be undecided after {most} steps")


class _WorstSteps:
    """For "each": the values one step on from those that are the least so far at some node."""

    def __init__(self, in_target: BoolArray) -> None:
        self._in_target = in_target
        self._least = np.full(in_target.sum(), np.inf)
        self._owners = np.zeros(in_target.sum(), dtype=np.int64)
        self._rows: dict[int, Array] = {}
        self._count = 0

    def add(self, later: Array, values: Array) -> None:
        lower = values[self._in_target] < self._least
        self._least[lower], self._owners[lower] = values[self._in_target][lower], self._count
        self._rows[self._count] = later
        self._count += 1
        owners, sizes = np.unique(self._owners, return_counts=True)
        commonest = owners[np.argsort(-sizes, kind="stable")[:_MAX_SNAPSHOTS]]
        self._rows = {owner: self._rows[owner] for owner in commonest if owner in self._rows}

    def rows(self) -> list[Array]:
        return list(self._rows.values())
