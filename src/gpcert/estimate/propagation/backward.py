"""Answering `[reach]` by quadrature, with an estimate of its error."""

import itertools
from collections.abc import Iterator

import numpy as np

from gpcert._base.values import Array
from gpcert.estimate.propagation.refinement import Tick, refinements
from gpcert.estimate.propagation.rules import FIRST_SPACING, Resolution, narrowest_stds
from gpcert.estimate.propagation.success import success_map
from gpcert.estimate.propagation.suitability import require_densities, simulator_of
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import ReachQuestion, Region
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import sample_ball
from gpcert.results.reach_estimate import ReachEstimate

# On the mean error, over the starts that have some chance. Past the second, a rule is refused.
_TARGET, _TOLERATED = 0.02, 0.05
_SOME_CHANCE = 0.01
# The first rule has about this many nodes, within these spacings.
_CHEAP_NODES = 2**14
_COARSEST = {"gauss": 1.3, "stroud": 1.6}
_DOMAIN_SAMPLES, _START_SAMPLES = 2**16, 2**11


def by_quadrature(
    problem: Problem, question: ReachQuestion, tick: Tick
) -> Iterator[tuple[ReachEstimate, bool]]:
    """Finer and finer rules. The error is the difference from the one before."""
    simulator, domain, random = simulator_of(problem), problem.domain, np.random.default_rng(0)
    require_densities(simulator)
    resolution = _first_resolution(simulator, question)
    points = domain.sample(_DOMAIN_SAMPLES, random)
    starts = [_points_of(region, domain, random) for region in question.start]
    # Small sets matter most, and points spread over the domain may all miss them.
    targets = [_points_of(question.target, domain, random)] if question.target else []
    probes = np.vstack([points, *targets, *starts])
    # The costlier pass goes first, so that a refusal comes at once.
    fine = success_map(simulator, question, resolution, tick)
    coarse = success_map(simulator, question, resolution.coarser(), tick)
    before = coarse.at(simulator, question, probes)
    for _ in refinements():
        now = fine.at(simulator, question, probes)
        errors, judged = np.abs(now - before), np.maximum(now, before) > _SOME_CHANCE
        error = float(errors[judged].mean() if judged.any() else errors.max())
        if error <= _TOLERATED:
            volume = domain.volume * float(np.mean(now[: len(points)] >= question.probability))
            least = float(now[-sum(map(len, starts)) :].min()) if starts else None
            estimate = ReachEstimate(problem, fine, volume, least, error, float(errors.max()))
            yield estimate, error <= _TARGET
        before, resolution = now, resolution.finer()
        fine = success_map(simulator, question, resolution, tick)


def _first_resolution(simulator: Simulator, question: ReachQuestion) -> Resolution:
    domain = simulator.domain
    kind = question.rule or ("stroud" if domain.dimension == 4 else "gauss")
    sides = domain.widths / narrowest_stds(simulator, domain)
    spacing = (sides.prod() / _CHEAP_NODES) ** (1 / domain.dimension)
    # A Gaussian's box of nodes grows as its reach to the power of the dimension.
    reach = {1: 6.0, 2: 5.0, 3: 4.2, 4: 3.6}[domain.dimension]
    finest = FIRST_SPACING.get(domain.dimension, 1.0)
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
