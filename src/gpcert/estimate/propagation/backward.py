"""Estimated success probabilities for all starts: Algorithm 2 of Vinogradska et al.

The recursion runs backward, v_{t+1}(x) = E v_t(x⁺) with v zero outside the domain, so one pass
serves every start. The last step is taken from the start itself, so nothing is interpolated.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.estimate.propagation.distributions import gaussians_in
from gpcert.estimate.propagation.refinement import (
    Estimates,
    OnProgress,
    Unsuited,
    refinements,
    require_affordable,
    require_densities,
    simulator_of,
)
from gpcert.estimate.propagation.rules import Resolution, even_rule, first_spacing, narrowest_stds
from gpcert.estimate.propagation.transition import Transition
from gpcert.estimate.quadrature import Rule
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import MAX_HORIZON, ReachQuestion, Region
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import sample_ball

# The mean error that is aimed for, and the largest at which an estimate is still reported. The mean
# is over the starts whose probability of success exceeds `_SOME_CHANCE`.
_TARGET, _TOLERATED = 0.02, 0.05
_SOME_CHANCE = 0.01
# The first rule has about this many nodes, unless they would be further apart than `_COARSEST`.
_CHEAP_NODES = 2**14
_COARSEST = {"gauss": 1.3, "stroud": 1.6}
_DOMAIN_SAMPLES, _START_SAMPLES = 2**16, 2**11
_MAX_NODES = 2**22
_MAX_WORK = 1e11
# The recursion ends once the remaining steps cannot change a probability by this much.
_TOLERANCE = 1e-4
_MAX_SNAPSHOTS = 32
# Cells cannot follow a curved boundary, so an ellipsoid gets this many across it, by dimension.
_CELLS_ACROSS = {1: 1, 2: 12, 3: 3, 4: 1}
# The work of a long horizon is judged from so many steps at a time.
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
            step = _BackwardStep(simulator, self.rule, points[going], self.reach)
            probabilities[going] = np.min([step(row) for row in self.values], axis=0)
        return np.clip(probabilities, 0.0, 1.0)


@frozen
class SuccessEstimate:
    """The map, and what was read from it.

    `volume` is that of the starts that reach the wanted probability, and `start_estimate` the least
    probability found in the question's `start`. `error` is the mean over the starts.
    """

    success: SuccessMap
    volume: float
    start_estimate: float | None
    error: float
    largest_error: float


def by_quadrature(
    problem: Problem, question: ReachQuestion, progress: OnProgress
) -> Estimates[SuccessEstimate]:
    """Use finer and finer rules. The error is the difference from the one before."""
    simulator, domain, random = simulator_of(problem), problem.domain, np.random.default_rng(0)
    require_densities(simulator)
    resolution = _first_resolution(simulator, question)
    points = domain.sample(_DOMAIN_SAMPLES, random)
    starts = [_points_of(region, domain, random) for region in question.start]
    # Small sets matter most, and points spread over the domain may all miss them.
    targets = [_points_of(question.target, domain, random)] if question.target else []
    probes = np.vstack([points, *targets, *starts])
    # The costlier pass goes first, so that a refusal comes at once.
    fine = _success_map(simulator, question, resolution, progress)
    coarse = _success_map(simulator, question, resolution.coarser(), progress)
    before = coarse.at(simulator, question, probes)
    for _ in refinements():
        now = fine.at(simulator, question, probes)
        errors, judged = np.abs(now - before), np.maximum(now, before) > _SOME_CHANCE
        error = float(errors[judged].mean() if judged.any() else errors.max())
        if error <= _TOLERATED:
            volume = domain.volume * float(np.mean(now[: len(points)] >= question.probability))
            least = float(now[-sum(map(len, starts)) :].min()) if starts else None
            estimate = SuccessEstimate(fine, volume, least, error, float(errors.max()))
            yield estimate, error <= _TARGET
        before, resolution = now, resolution.finer()
        fine = _success_map(simulator, question, resolution, progress)


def _first_resolution(simulator: Simulator, question: ReachQuestion) -> Resolution:
    domain = simulator.domain
    kind = question.rule or ("stroud" if domain.dimension == 4 else "gauss")
    sides = domain.widths / narrowest_stds(simulator, domain)
    spacing = (sides.prod() / _CHEAP_NODES) ** (1 / domain.dimension)
    # The nodes under one Gaussian grow as reachᴰ, so its tails are cut sooner in more dimensions.
    reach = {1: 6.0, 2: 5.0, 3: 4.2, 4: 3.6}[domain.dimension]
    finest = first_spacing(domain.dimension)
    return Resolution(kind, float(min(max(spacing, finest), _COARSEST[kind])), reach)


def _points_of(region: Region, domain: Box, random: np.random.Generator) -> Array:
    """Points in a set and on its boundary. Where it is unbounded, the domain bounds it."""
    if isinstance(region, Box):
        low = np.where(np.isfinite(region.low), region.low, np.minimum(domain.low, region.high))
        high = np.where(np.isfinite(region.high), region.high, np.maximum(domain.high, low))
        corners = list(itertools.product(*zip(low, high, strict=True)))
        return np.vstack([Box(low, high).sample(_START_SAMPLES, random), corners])
    bounded = region.bounded_axes
    ball = sample_ball(_START_SAMPLES, int(bounded.sum()), random)
    ball[::2] /= np.linalg.norm(ball[::2], axis=1, keepdims=True)
    root = np.linalg.cholesky(np.linalg.inv(region.shape[np.ix_(bounded, bounded)]))
    points = domain.sample(_START_SAMPLES, random)
    points[:, bounded] = region.center[bounded] + ball @ root.T
    return points


class _BackwardStep:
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


def _domain_rule(simulator: Simulator, question: ReachQuestion, resolution: Resolution) -> Rule:
    """Over the whole domain, with the faces of the question's boxes among its edges."""
    domain = simulator.domain
    regions = [region for region in (question.target, *question.avoid) if region is not None]
    faces = np.vstack([domain.low, domain.high, *(_faces(region) for region in regions)])
    breaks = [np.unique(column) for column in np.clip(faces, domain.low, domain.high).T]
    rule = even_rule(breaks, narrowest_stds(simulator, domain), resolution)
    require_affordable(rule.size, _MAX_NODES, "nodes")
    return rule


def _faces(region: Region) -> Array:
    """Where a set needs the cells to be cut: a row for each cut, and a column for each axis."""
    if isinstance(region, Box):
        return np.array([region.low, region.high])
    bounded, radii = region.bounded_axes, np.full(region.dimension, 1e300)
    radii[bounded] = np.sqrt(np.linalg.inv(region.shape[np.ix_(bounded, bounded)]).diagonal())
    cuts = np.linspace(-1, 1, _CELLS_ACROSS[region.dimension] + 1)[:, None]
    return region.center + np.where(bounded, cuts, 1.0) * radii


def _success_map(
    simulator: Simulator, question: ReachQuestion, resolution: Resolution, progress: OnProgress
) -> SuccessMap:
    rule = _domain_rule(simulator, question, resolution)
    nodes = rule.nodes()
    safe, hit = question.standing(simulator.domain, nodes)
    success = question.success
    going = safe & ~(hit & success.wins_on_arrival)
    step = _BackwardStep(simulator, rule, nodes[going], resolution.reach)
    work = step.transition.work + 1

    def back(values: Array, if_won: float) -> Array:
        """The values one step earlier. A node where the run has already won gets `if_won`."""
        earlier = np.where(hit, if_won, 0.0)
        earlier[going] = step(values)
        return earlier

    values = hit.astype(float)
    if question.horizon == math.inf:
        most = int(min(_MAX_WORK / work / 2, MAX_HORIZON))
        return SuccessMap(
            rule, resolution.reach, _for_ever(back, values, going, most, progress)[None]
        )
    worst = _WorstSteps(hit)
    # Runs may settle long before the horizon, so a long one is not refused at once.
    require_affordable(work * min(question.horizon, _FORECAST_STEPS), _MAX_WORK, "operations")
    for done in range(int(question.horizon) - (not success.per_step)):
        require_affordable(work * done, _MAX_WORK, "operations and more")
        later, values = values, back(values, float(success.wins_on_arrival))
        if success.per_step:
            worst.add(later, values)
        progress(done / question.horizon)
        # A step back never enlarges the largest change, so this bounds all that are to come.
        if np.abs(values - later).max() * (question.horizon - done) < _TOLERANCE:
            break
    return SuccessMap(rule, resolution.reach, np.array(worst.rows() or [values]))


def _for_ever(
    back: Callable[[Array, float], Array],
    won: Array,
    going: BoolArray,
    most: int,
    progress: OnProgress,
) -> Array:
    """For an infinite horizon: step back until nearly every run has either won or lost."""
    undecided, before = going.astype(float), 1.0
    for done in range(1, most + 1):
        won, undecided = back(won, 1.0), back(undecided, 0.0)
        left = undecided.max()
        if left < _TOLERANCE:
            return won
        progress(math.log(left) / math.log(_TOLERANCE))
        # Give up early if, at its recent rate of decay, `left` would not get there in time.
        if done % _FORECAST_STEPS == 0:
            if done > 4 * _FORECAST_STEPS and (
                left * min(left / before, 1.0) ** ((most - done) / _FORECAST_STEPS) > _TOLERANCE
            ):
                break
            before = left
    raise Unsuited(f"some runs would still be undecided after {most} steps")


class _WorstSteps:
    """For when = "each", where a start's probability is that of its worst step.

    It finds each node's worst step, and keeps the values for the steps that are most often worst.
    These are the values before the last step back, which `SuccessMap.at` takes from the start.
    """

    def __init__(self, in_target: BoolArray) -> None:
        self._in_target = in_target
        self._least = np.full(in_target.sum(), np.inf)
        self._worst_steps = np.zeros(in_target.sum(), dtype=np.int64)
        self._rows: dict[int, Array] = {}
        self._count = 0

    def add(self, later: Array, values: Array) -> None:
        lower = values[self._in_target] < self._least
        self._least[lower], self._worst_steps[lower] = values[self._in_target][lower], self._count
        self._rows[self._count] = later
        self._count += 1
        steps, sizes = np.unique(self._worst_steps, return_counts=True)
        commonest = steps[np.argsort(-sizes, kind="stable")[:_MAX_SNAPSHOTS]]
        self._rows = {step: self._rows[step] for step in commonest if step in self._rows}

    def rows(self) -> list[Array]:
        return list(self._rows.values())
