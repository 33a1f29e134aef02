"""Trying one cell: its tube, and if that is not a full success, how to go on from it.

Only the steps in `tube` accept anything. All else here is a guess that steers the search.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert.analyses.stability.tube import Goal, Tube, advance, has_landed, needs_cut, start
from gpcert.numerics.compiled import entry, row
from gpcert.sets.cuts import Planes, add_cut, within_cuts
from gpcert.sets.zonotope import squared_length
from gpcert.system.enclosure import PackedLoop, Workspace, enclose
from gpcert.values import Array, BoolArray, IntArray

FAILED, LOST = -1, -2

# A tube is given up once its errors are this share of the domain, or this many times its own size.
_WIDEST = 0.2
_NOISIEST = 1.0


class Trials(NamedTuple):
    """A batch of cells, and what became of each."""

    low: Array
    high: Array
    probes: Array  # a point in each cell
    steps: IntArray  # at which the tube landed, or FAILED, or LOST if it left the domain whole
    planes: Planes  # (cells, most planes + 1, states + 1)
    plane_counts: IntArray
    loss: Array  # the share of a cut cell that its errors cost
    missed: BoolArray  # whether the probe converges and is not covered
    axes: IntArray  # along which to halve the cell
    work: IntArray  # the number of enclosures taken


@entry
def try_cells(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    worst: Array,
    rank: int,
    max_steps: int,
    trials: Trials,
    first: int,
    stop: int,
) -> None:
    """`worst` is scratch space: (2, states + 1, states)."""
    for cell in range(first, stop):
        low, high, planes = trials.low[cell], trials.high[cell], trials.planes[cell]
        tolerance = start(packed, goal, tube, low, high)
        steps, count, loss, taken = _follow(
            packed, work, goal, tube, worst[0], rank, max_steps, tolerance, planes
        )
        trials.steps[cell], trials.plane_counts[cell], trials.loss[cell] = steps, count, loss
        trials.work[cell] = taken
        if steps == LOST or (steps >= 0 and count == 0):
            continue
        trials.axes[cell] = _best_axis(packed, work, goal, worst[0], tolerance)
        probe = trials.probes[cell]
        if steps == FAILED or not within_cuts(planes[:count], low, high, probe):
            trials.missed[cell], taken = _converges(
                packed, work, goal, tube, probe, rank, max_steps, tolerance
            )
            trials.work[cell] += taken // 2 + len(packed.states)


@row
def _follow(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    worst: Array,
    rank: int,
    max_steps: int,
    tolerance: float,
    planes: Planes,
) -> tuple[int, int, float, int]:
    """The outcome, the number of planes, their loss, and the steps taken.

    `worst` is left holding the cell's own generators, and then the centre, as they were before the
    step that added the largest error.
    """
    size, count, loss, largest = len(packed.states), 0, 0.0, -1.0
    first_extent = _extents(packed, tube)[0]
    for step in range(max_steps):
        if has_landed(packed, goal, tube, rank):
            return step, count, loss, step
        for axis in range(size):
            tube.matrix[0, axis] = tube.center[axis]
        extent = _extents(packed, tube)[0]
        if extent > largest:
            largest = extent
            for axis in range(size):
                worst[size, axis] = tube.center[axis]
                for k in range(size):
                    worst[k, axis] = tube.generators[k, axis]
        if not advance(packed, work, goal, tube, step, tolerance):
            return FAILED, 0, 0.0, step + 1
        for axis in range(size):
            if tube.low[axis] > tube.high[axis]:
                return LOST, 0, 0.0, step + 1
        extent, noise = _extents(packed, tube)
        if noise > _WIDEST or noise > _NOISIEST * max(extent, first_extent):
            return FAILED, 0, 0.0, step + 1
        for face in range(2 * size):
            if needs_cut(packed, tube, face, planes[:count]):
                count = add_cut(planes, count, tube.wall)
                squares = 0.0
                for k in range(size):
                    squares += tube.wall[k] ** 2
                loss = max(
                    loss, min(1.0, 0.5 * tube.errors[face >> 1] / math.sqrt(squares + 1e-300))
                )
                if count == len(planes) or planes[count - 1, size] <= -1:
                    return FAILED, 0, 0.0, step + 1
    return FAILED, 0, 0.0, max_steps


@row
def _extents(packed: PackedLoop, tube: Tube) -> tuple[float, float]:
    """The reach of the cell's own generators and of the errors, as shares of the domain."""
    own = errors = 0.0
    for axis in range(len(packed.states)):
        scale, reach = 1.0 / (packed.walls[1, axis] - packed.walls[0, axis]), 0.0
        for k in range(len(packed.states)):
            reach += abs(tube.generators[k, axis])
        own, errors = max(own, reach * scale), max(errors, tube.errors[axis] * scale)
    return own, errors


@row
def _best_axis(
    packed: PackedLoop, work: Workspace, goal: Goal, worst: Array, tolerance: float
) -> int:
    """The axis whose halving most lowers the error of the worst step, and then its size."""
    axes = packed.states
    size, best, least = len(axes), 0, np.inf
    for axis in range(size):
        for other in range(size):
            worst[axis, other] *= 0.5
        extent = error = 0.0
        for k in range(size):
            extent += math.sqrt(squared_length(axes, goal.metric, worst[k]))
        if enclose(packed, work, worst[size], worst, size, size, tolerance):
            for state in range(size):
                for column in range(size, len(packed.graph.columns)):
                    work.error[state] += abs(work.slope[state, column])
            error = math.sqrt(squared_length(axes, goal.metric, work.error))
        else:
            error = 1e100
        score = (error + 1e-4 * extent) * extent
        if score < least:
            best, least = axis, score
        for other in range(size):
            worst[axis, other] *= 2.0
    return best


@row
def _converges(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    probe: Array,
    rank: int,
    max_steps: int,
    tolerance: float,
) -> tuple[bool, int]:
    """Whether the run from `probe` seems to land, and the steps taken."""
    start(packed, goal, tube, probe, probe)
    for step in range(max_steps):
        if has_landed(packed, goal, tube, rank):
            return True, step
        if not enclose(packed, work, tube.center, tube.generators, 0, 0, tolerance):
            return False, step
        for axis in range(len(packed.states)):
            tube.center[axis] = tube.low[axis] = tube.high[axis] = work.value[axis]
            if not packed.walls[0, axis] <= work.value[axis] <= packed.walls[1, axis]:
                return False, step
    return False, max_steps
