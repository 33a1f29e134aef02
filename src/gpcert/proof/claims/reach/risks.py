"""Bounds the probability that confined noise carries a tube's state out of a set, or into one.

Derivation: docs/proofs/tubes.md. The tube pays once a step for the noise not being confined, so a
set that confined noise cannot reach costs nothing here.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.model.questions.reach import ReachQuestion, Region
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.cross_section import CrossSection, longest_axis, project
from gpcert.proof.arithmetic.frame import ellipsoid_metric
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, gamma
from gpcert.proof.arithmetic.tails import chernoff_tail_upper, tail_upper
from gpcert.proof.claims.tube import wall_margin

DOMAIN, TARGET, FIRST_AVOIDED = range(3)


class PackedSets(NamedTuple):
    """The domain, the target, and the sets to avoid.

    A box runs from corners[k, 0] to corners[k, 1]. An ellipsoid is
    ‖metrics[k]·(x − corners[k, 0])‖ ≤ 1, rounded to the safe side.
    """

    is_box: BoolArray
    corners: Array
    metrics: Array


def pack_sets(domain: Box, question: ReachQuestion) -> PackedSets:
    target, free = question.target, np.full(domain.dimension, np.inf)
    if question.success.fails_outside and isinstance(target, Box):
        # The target's faces then act as walls, at which cells can be cut.
        low, high = np.maximum(domain.low, target.low), np.minimum(domain.high, target.high)
        if (low <= high).all():
            domain, target = Box(low, high), None
    # Leaving the domain is paid for once, and not again as missing the target.
    regions: list[Region] = [domain, target or Box(-free, free), *question.avoid]
    corners = [(r.low, r.high) if isinstance(r, Box) else (r.center, r.center) for r in regions]
    metrics = np.zeros((len(regions), domain.dimension, domain.dimension))
    for number, region in enumerate(regions):
        if isinstance(region, Ellipsoid):
            metrics[number] = ellipsoid_metric(region, inner=number == TARGET)
    return PackedSets(np.array([isinstance(r, Box) for r in regions]), np.array(corners), metrics)


@compiled
def crossing_risk(margin: float, std: float, radius: float) -> float:
    """The risk that the noise exceeds `margin` along one direction."""
    if margin >= radius * std * UP:
        return 0.0
    return 2 * tail_upper(margin / std * DOWN) if margin > 0 else 1.0


@compiled_inline
def missing_risk(tube: CrossSection, sets: PackedSets) -> float:
    """The risk of being outside the target."""
    if not sets.is_box[TARGET]:
        return _leaving_ellipsoid(tube, sets.metrics[TARGET], sets.corners[TARGET, 0])
    risk = 0.0
    for face in range(2 * len(tube.axes)):
        margin = wall_margin(tube, sets.corners[TARGET], face)
        risk += crossing_risk(margin, tube.std[face >> 1], tube.radius)
    return risk


@compiled_inline
def _leaving_ellipsoid(tube: CrossSection, metric: Array, origin: Array) -> float:
    squares = trace = 0.0
    for i in range(len(tube.axes)):
        middle, reach, std = project(tube, metric[i], origin)
        squares, trace = squares + (abs(middle) + reach) ** 2, trace + std * std
    margin = (1 - math.sqrt(squares) * UP) * DOWN
    if not (margin > 0 and trace < math.inf):
        return 1.0
    largest = min(longest_axis(tube.axes, metric, tube.noise) ** 2, trace) * UP
    if margin >= tube.radius * math.sqrt(largest) * UP:
        return 0.0
    return float(chernoff_tail_upper(margin * margin / largest * DOWN, trace / largest * UP, 0.0))


@compiled_inline
def entering_risk(tube: CrossSection, sets: PackedSets, number: int) -> float:
    """The risk of reaching the best of the planes that separate the tube from a closed set."""
    corners = sets.corners[number]
    if not sets.is_box[number]:
        margin, std = _separating_plane(tube, sets.metrics[number], corners[0])
        return crossing_risk(margin * DOWN - TINY, std, tube.radius)
    risk = 1.0
    for i in range(len(tube.axes)):
        margin = max(corners[0, i] - tube.high[i], tube.low[i] - corners[1, i])
        risk = min(risk, crossing_risk(margin * DOWN - TINY, tube.std[i], tube.radius))
    return risk


@compiled_inline
def _separating_plane(tube: CrossSection, metric: Array, origin: Array) -> tuple[float, float]:
    """The margin to the ellipsoid's tangent plane that faces the centre, and the noise's std."""
    size, normal, errors = len(tube.axes), scratch(tube.axes), scratch(tube.axes)
    for j in range(size):
        normal[j] = errors[j] = 0.0
    squares = 0.0
    for i in range(size):
        along = 0.0
        for j in range(size):
            along += metric[i, j] * (tube.center[j] - origin[j])
        squares += along * along
        for j in range(size):
            normal[j] += along * metric[i, j]
            errors[j] += gamma(size + 4) * abs(along * metric[i, j])
    middle, reach, std = project(tube, normal, origin)
    # On the ellipsoid, normal·(x − origin) ≤ √squares, apart from the rounding of the normal.
    for j in range(size):
        reach += errors[j] * max(tube.high[j] - origin[j], origin[j] - tube.low[j])
        std += errors[j] * tube.std[j]
    return middle - (reach + math.sqrt(squares)) * UP, std * UP
