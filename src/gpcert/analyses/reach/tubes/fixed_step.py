"""A tube's step for one fixed plant. Proofs: docs/proofs/band.md."""

import math

from gpcert.analyses.reach.tubes.tube import (
    CENTER,
    LAST_ROUND,
    ROUND,
    SIZE,
    STD,
    STRAIGHT,
    Tube,
    project,
)
from gpcert.numerics.compiled import inlined_row, row
from gpcert.numerics.rounding import TINY, UP, gamma
from gpcert.sets.zonotope import squared_length
from gpcert.system.enclosure import Workspace
from gpcert.system.local_model import ROUNDNESS, PackedLocal
from gpcert.values import Array

# In up to 16 dimensions, an ellipsoid plus a box lies in the ellipsoid whose semi-axes are these
# multiples of the first's semi-axes plus the second's radii.
_OF_ELLIPSOID, _OF_BOX = 1 + 1e-6, 4100.0


@row
def gather(tube: Tube, count: int) -> int:
    """Write a confined tube as its straight generators, and one ellipsoid that holds the rest.

    Returns the number of straight ones. Ellipsoids Q_k of sizes s_k add up within ΣQ_k·(Σs)/s_k.
    The result is only for `enclose`, whose ranges allow for the rounding of the scaled entries.
    """
    size, boxes, total = len(tube.axes), 0, 0.0
    stop = place = count + 2 * size
    first = 0
    while first < stop:
        if first < count and tube.kinds[first] == STRAIGHT:
            for i in range(size):
                tube.gathered[boxes, i] = tube.generators[first, i]
            boxes, first = boxes + 1, first + 1
            continue
        length, squares = size if first < count else 2 * size, 1e-140
        for k in range(first, first + length):
            squares += squared_length(tube.axes, tube.metric, tube.generators[k])
        scale, total = squares**-0.25, total + math.sqrt(squares)
        for k in range(first, first + length):
            place -= 1
            for i in range(size):
                tube.gathered[place, i] = scale * tube.generators[k, i]
        first += length
    for k in range(boxes, stop):
        for i in range(size):
            tube.gathered[k, i] *= math.sqrt(total) * UP
    return boxes


@row
def narrow_arguments(work: Workspace, tube: Tube, radius: float) -> None:
    """The enclosure merges ellipsoids, so the tube itself bounds the plant's states better."""
    inputs, vectors = work.slope.shape[1] - len(tube.axes), tube.vectors
    for i in range(len(work.low) - inputs):
        reach = (vectors[SIZE, i] + radius * vectors[STD, i]) * UP
        reach += gamma(2) * abs(vectors[CENTER, i])
        low, high = vectors[CENTER, i] - reach, vectors[CENTER, i] + reach
        if low <= work.high[i] and work.low[i] <= high:
            work.low[i], work.high[i] = max(work.low[i], low), min(work.high[i], high)


@row
def add_band(
    local: PackedLocal,
    work: Workspace,
    tube: Tube,
    widths: Array,
    count: int,
    slot: int,
    radius: float,
) -> None:
    """Add the band's ellipsoid to the step's error, or take the local model if that errs less.

    Also sets the kinds of the generators from `slot` on, which will hold that error.
    """
    size, level = len(tube.axes), _level(local, tube, count, radius)
    usual, is_round = _merge(tube, local.weights, widths, work)
    for i in range(size):
        for column in range(size, work.slope.shape[1]):
            usual += local.weights[i] * abs(work.slope[i, column])
    if level < len(local.levels) and local.sizes[level] < usual:
        is_round = local.is_round[level]
        _take_local_model(local, work, tube, level)
    for i in range(size):
        tube.kinds[slot + i] = STRAIGHT if not is_round else ROUND if i < size - 1 else LAST_ROUND


@inlined_row
def _merge(tube: Tube, weights: Array, widths: Array, work: Workspace) -> tuple[float, bool]:
    """Make the error hold its own box plus the ellipsoid. Returns its size, and if it is round."""
    size, squares, straight, box = len(tube.axes), 0.0, 0.0, 0.0
    for i in range(size):
        # The rounding with which the generators will be mapped.
        for j in range(size):
            work.error[i] += gamma(size + 2) * abs(work.slope[i, j]) * work.spans[j]
        squares += (weights[i] * widths[i]) ** 2
        straight, box = straight + weights[i] * widths[i], box + weights[i] * work.error[i]
    ball = math.sqrt(squares) + TINY
    is_round = ROUNDNESS * (ball + box) < straight + box
    for i in range(size):
        if is_round:
            squared = (ball + box) * (widths[i] ** 2 / ball + work.error[i] / weights[i])
            work.error[i] = math.sqrt(squared) * UP + TINY
        else:
            work.error[i] = (work.error[i] + widths[i]) * UP
    return (ROUNDNESS * (ball + box) if is_round else straight + box), is_round


@inlined_row
def _take_local_model(local: PackedLocal, work: Workspace, tube: Tube, level: int) -> None:
    size = len(tube.axes)
    for i in range(size):
        value, magnitude = local.center[i], abs(local.center[i])
        for j in range(work.slope.shape[1]):
            work.slope[i, j] = local.slope[i, j] if j < size else 0.0
        for j in range(size):
            term = local.slope[i, j] * (tube.vectors[CENTER, j] - local.center[j])
            value += term
            # The spans cover the rounding with which the generators will be mapped.
            magnitude += abs(term) + abs(local.slope[i, j]) * work.spans[j]
        rounding = gamma(size + 2) * magnitude + TINY
        work.value[i] = value
        work.error[i] = (_OF_ELLIPSOID * local.errors[level, i] + _OF_BOX * rounding) * UP


@inlined_row
def _level(local: PackedLocal, tube: Tube, count: int, radius: float) -> int:
    """The first level that holds the tube with its confined noise, or the number of levels."""
    level, stop = 0, len(local.levels)
    for direction in range(len(local.directions)):
        if level < stop:
            middle, reach, std = project(tube, count, local.directions[direction], local.center)
            height = (abs(middle) + reach + radius * std) * UP
            while level < stop and not height <= local.levels[level]:
                level += 1
    return level
