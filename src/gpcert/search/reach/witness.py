"""Looking for a start that refutes the claim about the question's sets of starts."""

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import Region
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.reach.events import is_start, question_of, start_events

_SAMPLE = 4096


def worst_start(problem: Problem, grid: GridBounds | None) -> Array | None:
    """Of many starts, the one with the least upper bound, if that is below the probability."""
    question = question_of(problem)
    parts = [_candidates(problem, region) for region in question.start]
    points = np.vstack([*parts, grid.mesh.points()] if grid else parts)
    points = points[is_start(problem, points)]
    upper = grid.at(problem, points)[2] if grid else start_events(problem, points, points).upper(1)
    return points[upper.argmin()] if (upper < question.probability).any() else None


def _candidates(problem: Problem, region: Region) -> Array:
    """Points in and on the region, and those nearest to the middles of the sets to avoid."""
    domain, random = problem.domain, np.random.default_rng(0)
    box = _finite(region, domain)
    points = np.vstack(
        [
            # Many of these end up on the faces, edges and corners.
            box.center + box.widths * random.uniform(-1, 1, (_SAMPLE, domain.dimension)),
            *(_finite(other, domain).center for other in question_of(problem).avoid),
        ]
    )
    if isinstance(region, Box):
        return np.clip(points, box.low, box.high)
    axes = region.bounded_axes
    # These directions lead to the ellipsoid's furthest point along each axis.
    directions = np.linalg.inv(region.shape + np.diag(~axes))[axes]
    far = 2 * directions / np.sqrt(np.diag(directions[:, axes]))[:, None]
    offsets = np.vstack([points - region.center, far, -far])
    lengths = np.sqrt((offsets @ region.shape * offsets).sum(axis=1, keepdims=True))
    return region.center + offsets / np.maximum(lengths * (1 + 1e-9), 1)


def _finite(region: Region, domain: Box) -> Box:
    """The region's box, with infinite sides brought in to somewhere outside the domain."""
    box = bounding_box(region)
    low = np.where(np.isfinite(box.low), box.low, np.minimum(domain.low, box.high) - domain.widths)
    high = np.where(np.isfinite(box.high), box.high, np.maximum(domain.high, low) + domain.widths)
    return Box(low, high)
