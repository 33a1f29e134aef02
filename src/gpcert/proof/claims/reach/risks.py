"""Bounds on the probability that one cross-section of a tube leaves or enters a set.

Each is of that event *and* of the noise being within `radius` standard deviations. The tube pays
for the noise's leaving that ellipsoid once a step, so a set that is further away costs nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert.model.questions.reach import ReachQuestion, Region
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import ellipsoid_metric
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, gamma
from gpcert.proof.arithmetic.tails import chernoff_tail_upper, tail_upper
from gpcert.proof.claims.reach.tube import (
    CENTER,
    HIGH,
    LOW,
    OTHER_SPARE,
    SPARE,
    STD,
    Tube,
    longest_axis,
    project,
)

DOMAIN, TARGET, FIRST_AVOIDED = range(3)


class Sets(NamedTuple):
    """The domain, the target, and the sets to avoid.

    A box is low ≤ x ≤ high. An ellipsoid is ‖metric·(x − low)‖ ≤ 1, rounded to the safe side.
    """

    is_box: BoolArray
    lows: Array
    highs: Array
    metrics: Array


def pack_sets(domain: Box, question: ReachQuestion) -> Sets:
    target, free = question.target, np.full(domain.dimension, np.inf)
    if question.when == "always" and isinstance(target, Box):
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
    lows, highs = map(np.array, zip(*corners, strict=True))
    return Sets(np.array([isinstance(region, Box) for region in regions]), lows, highs, metrics)


@compiled
def crossing_risk(margin: float, std: float, radius: float) -> float:
    """Of the noise exceeding `margin` along one direction."""
    if margin >= radius * std * UP:
        return 0.0
    return 2 * tail_upper(margin / std * DOWN) if margin > 0 else 1.0


@compiled_inline
def missing_risk(tube: Tube, count: int, sets: Sets, radius: float) -> float:
    """Of being outside the target."""
    if not sets.is_box[TARGET]:
        return _leaving_ellipsoid(tube, count, sets.metrics[TARGET], sets.lows[TARGET], radius)
    vectors, risk = tube.vectors, 0.0
    for i in range(len(tube.axes)):
        risk += crossing_risk(sets.highs[TARGET, i] - vectors[HIGH, i], vectors[STD, i], radius)
        risk += crossing_risk(vectors[LOW, i] - sets.lows[TARGET, i], vectors[STD, i], radius)
    return risk


@compiled_inline
def _leaving_ellipsoid(
    tube: Tube, count: int, metric: Array, origin: Array, radius: float
) -> float:
    squares = total = 0.0
    for i in range(len(tube.axes)):
        middle, reach, std = project(tube, count, metric[i], origin)
        squares, total = squares + (abs(middle) + reach) ** 2, total + std * std
    room = (1 - math.sqrt(squares) * UP) * DOWN
    if not (room > 0 and total < math.inf):
        return 1.0
    largest = min(longest_axis(tube, metric, tube.noise) ** 2, total) * UP
    if room >= radius * math.sqrt(largest) * UP:
        return 0.0
    return float(chernoff_tail_upper(room * room / largest * DOWN, total / largest * UP, 0.0))


@compiled_inline
def entering_risk(tube: Tube, count: int, sets: Sets, number: int, radius: float) -> float:
    """Of crossing the best of the planes that part the tube from the set. The set is closed."""
    if not sets.is_box[number]:
        margin, std = _parting_plane(tube, count, sets.metrics[number], sets.lows[number])
        return crossing_risk(margin * DOWN - TINY, std, radius)
    vectors, risk = tube.vectors, 1.0
    for i in range(len(tube.axes)):
        margin = max(
            sets.lows[number, i] - vectors[HIGH, i], vectors[LOW, i] - sets.highs[number, i]
        )
        risk = min(risk, crossing_risk(margin * DOWN - TINY, vectors[STD, i], radius))
    return risk


@compiled_inline
def _parting_plane(tube: Tube, count: int, metric: Array, origin: Array) -> tuple[float, float]:
    """The margin to the ellipsoid's tangent plane that faces the centre, and the noise's std."""
    size, normal, errors = len(tube.axes), tube.vectors[SPARE], tube.vectors[OTHER_SPARE]
    for j in range(size):
        normal[j] = errors[j] = 0.0
    squares = 0.0
    for i in range(size):
        along = 0.0
        for j in range(size):
            along += metric[i, j] * (tube.vectors[CENTER, j] - origin[j])
        squares += along * along
        for j in range(size):
            normal[j] += along * metric[i, j]
            errors[j] += gamma(size + 4) * abs(along * metric[i, j])
    middle, reach, std = project(tube, count, normal, origin)
    # On the ellipsoid, normal·(x − origin) ≤ √squares but for the rounding of the normal.
    for j in range(size):
        farthest = max(tube.vectors[HIGH, j] - origin[j], origin[j] - tube.vectors[LOW, j])
        reach += errors[j] * farthest
        std += errors[j] * tube.vectors[STD, j]
    return middle - (reach + math.sqrt(squares)) * UP, std * UP
