"""Trying one cell: its tube, and if that is not a full success, how to go on from it.

Only the steps in `tube` accept anything. All else here is a guess that steers the search.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert.analyses.stability.tube import (
    NEVER,
    Goal,
    Tube,
    advance,
    has_landed,
    in_nodes,
    needs_cut,
    start,
)
from gpcert.numerics.compiled import entry, inlined_row
from gpcert.numerics.scratch import scratch
from gpcert.sets.cells import leaf_of
from gpcert.sets.cuts import Planes, add_cut
from gpcert.sets.zonotope import squared_length
from gpcert.system.enclosure import PackedLoop, Workspace, enclose
from gpcert.values import Array, IntArray

FAILED, LOST = -1, -2
# The rank of a node from which no run seems to converge.
HOPELESS = NEVER - 1

# A tube is given up once its errors are this share of the domain, or this many times its own size.
_WIDEST_ERRORS = 0.4
_NOISIEST = 3.0


class Trials(NamedTuple):
    """A batch of cells, and what became of each."""

    low: Array
    high: Array
    steps: IntArray  # at which the tube landed, or FAILED, or LOST if all of it went elsewhere
    planes: Planes  # (cells, most planes + 1, states + 1)
    plane_counts: IntArray
    missed: Array  # a guess at the share of the cell that converges and is not covered
    axes: IntArray  # along which to halve the cell
    work: IntArray  # the number of enclosures taken


def new_trials(low: Array, high: Array) -> Trials:
    count, size = low.shape
    steps, plane_counts, axes, work = np.zeros((4, count), np.int64)
    planes = np.zeros((count, 3 * size + 1, size + 1), np.float32)
    return Trials(low, high, steps, planes, plane_counts, np.zeros(count), axes, work)


@entry
def try_cells(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    rank: int,
    max_steps: int,
    trials: Trials,
    first: int,
    stop: int,
) -> None:
    axes = packed.states
    widest, corner = scratch(axes + (0,), axes), scratch(axes)
    for cell in range(first, stop):
        low, high = trials.low[cell], trials.high[cell]
        tolerance = start(packed, goal, tube, low, high)
        steps, count, loss, taken = _follow(
            packed, work, goal, tube, widest, rank, max_steps, tolerance, trials.planes[cell]
        )
        trials.steps[cell], trials.plane_counts[cell], trials.missed[cell] = steps, count, loss
        if steps == FAILED or count > 0:
            trials.axes[cell] = _best_axis(packed, work, goal, widest, tolerance)
            taken += len(low)
        # The two corners that the flow pulls furthest apart are the likeliest to differ in fate.
        for side in range(2 if steps == FAILED else 0):
            _far_corner(packed, goal, widest, low, high, side, corner)
            converges, probed = _converges(
                packed, work, goal, tube, corner, rank, max_steps, tolerance
            )
            trials.missed[cell] += 0.5 * converges
            taken += probed // 2
        trials.work[cell] = taken


@inlined_row
def _follow(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    widest: Array,
    rank: int,
    max_steps: int,
    tolerance: float,
    planes: Planes,
) -> tuple[int, int, float, int]:
    """The outcome, the number of planes, the share that errors cost, and the steps taken.

    `widest` is left holding the cell's own generators, and then the centre, at their largest.
    """
    size, count, loss, largest = len(packed.states), 0, 0.0, -1.0
    extent = first_extent = _extents(packed, tube)[0]
    for step in range(max_steps):
        if has_landed(packed, goal, tube, rank):
            return step, count, loss, step
        if step % 4 == 3 and in_nodes(goal.nodes, tube, HOPELESS, NEVER):
            return LOST, 0, 0.0, step
        if extent > largest:
            largest = extent
            for axis in range(size):
                widest[size, axis] = min(max(tube.center[axis], tube.low[axis]), tube.high[axis])
                for k in range(size):
                    widest[k, axis] = tube.generators[k, axis]
        if not advance(packed, work, goal, tube, step, tolerance):
            return FAILED, 0, 0.0, step + 1
        for axis in range(size):
            if tube.low[axis] > tube.high[axis]:
                return LOST, 0, 0.0, step + 1
        extent, noise = _extents(packed, tube)
        if noise > _WIDEST_ERRORS or noise > _NOISIEST * max(extent, first_extent):
            return FAILED, 0, 0.0, step + 1
        for face in range(2 * size):
            if needs_cut(packed, tube, face, planes[:count]):
                count = add_cut(planes, count, tube.wall)
                loss = max(loss, _loss(tube.wall, tube.errors[face >> 1]))
                if count == len(planes) or planes[count - 1, size] <= -1:
                    return FAILED, 0, 0.0, step + 1
    return (LOST if extent < 0.1 * first_extent else FAILED), 0, 0.0, max_steps


@inlined_row
def _loss(wall: Array, errors: float) -> float:
    """The share of a cell that lies within `errors` beyond a plane, if a·ε is taken as normal."""
    squares = 1e-300
    for k in range(len(wall) - 1):
        squares += wall[k] ** 2
    scale = math.sqrt(1.5 / squares)
    return 0.5 * (math.erf((wall[-1] + errors) * scale) - math.erf(wall[-1] * scale))


@inlined_row
def _extents(packed: PackedLoop, tube: Tube) -> tuple[float, float]:
    """The reach of the cell's own generators and of the errors, as shares of the domain."""
    own = errors = 0.0
    for axis in range(len(packed.states)):
        scale, reach = 1.0 / (packed.walls[1, axis] - packed.walls[0, axis]), 0.0
        for k in range(len(packed.states)):
            reach += abs(tube.generators[k, axis])
        own, errors = max(own, reach * scale), max(errors, tube.errors[axis] * scale)
    return own, errors


@inlined_row
def _best_axis(
    packed: PackedLoop, work: Workspace, goal: Goal, widest: Array, tolerance: float
) -> int:
    """The axis whose halving most lowers the error of the widest step, and the tube's size."""
    axes = packed.states
    size, best, least = len(axes), 0, np.inf
    for axis in range(size):
        for other in range(size):
            widest[axis, other] *= 0.5
        extent, error = 0.0, 1e100
        for k in range(size):
            extent += math.sqrt(squared_length(axes, goal.metric, widest[k]))
        if enclose(packed, work, widest[size], widest, size, size, tolerance):
            for state in range(size):
                for column in range(size, len(packed.graph.columns)):
                    work.error[state] += abs(work.slope[state, column])
            error = math.sqrt(squared_length(axes, goal.metric, work.error))
        score = (error + 0.02 * extent) * extent
        if score < least:
            best, least = axis, score
        for other in range(size):
            widest[axis, other] *= 2.0
    return best


@inlined_row
def _far_corner(
    packed: PackedLoop, goal: Goal, widest: Array, low: Array, high: Array, side: int, corner: Array
) -> None:
    """Find the corner that goes furthest along the longest generator, or on side 0 against it."""
    size, longest, most = len(packed.states), 0, 0.0
    for k in range(size):
        length = squared_length(packed.states, goal.metric, widest[k])
        if length > most:
            longest, most = k, length
    for k in range(size):
        agreement = 0.0
        for axis in range(size):
            width = packed.walls[1, axis] - packed.walls[0, axis]
            agreement += widest[k, axis] * widest[longest, axis] / (width * width)
        inset = 0.02 * (high[k] - low[k])
        corner[k] = high[k] - inset if (agreement > 0) == side else low[k] + inset


@inlined_row
def _converges(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    point: Array,
    rank: int,
    max_steps: int,
    tolerance: float,
) -> tuple[bool, int]:
    """Whether the run from `point` seems to land, and the steps taken."""
    axes = packed.states
    offset = scratch(axes)
    for step in range(max_steps):
        if step % 2 == 1:
            found = goal.nodes[leaf_of(goal.nodes, point)]["rank"]
            for axis in range(len(axes)):
                offset[axis] = point[axis] - goal.center[axis]
            if found < rank or squared_length(axes, goal.metric, offset) < goal.radius**2:
                return True, step
            if found == HOPELESS:
                return False, step
        if not enclose(packed, work, point, tube.generators, 0, 0, tolerance):
            return False, step
        for axis in range(len(axes)):
            point[axis] = work.value[axis]
            if not packed.walls[0, axis] <= point[axis] <= packed.walls[1, axis]:
                return False, step
    return False, max_steps
