"""Trying one cell: its tube, and if that is not a full success, how to go on from it.

Only the steps in `tube` accept anything. All else here is a guess that steers the search.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.cells import leaf_of
from gpcert.proof.arithmetic.cuts import Planes, add_cut
from gpcert.proof.arithmetic.zonotope import squared_length
from gpcert.proof.claims.stability.tube import (
    NEVER,
    Goal,
    Tube,
    advance,
    has_landed,
    in_nodes,
    needs_cut,
    start,
)
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace, enclose

FAILED, LOST = -1, -2
# The rank of a node from which no run seems to converge.
HOPELESS = NEVER - 1

# A tube is given up once its errors are this share of the domain, or this many times its own size.
_WIDEST_ERRORS = 0.4
_NOISIEST = 3.0
# An early error has more steps in which to grow, so it counts for more than the next by this ratio.
_LATER = 0.8
# A tube's errors reach a little further than runs seem to need, and other losses go unseen.
_CAUTION = 1.25


class Trials(NamedTuple):
    """A batch of cells, and what became of each. `kept` and `missed` are guesses."""

    low: Array
    high: Array
    steps: IntArray  # at which the tube landed, or FAILED, or LOST if all of it went elsewhere
    planes: Planes  # (cells, most planes + 1, states + 1)
    plane_counts: IntArray
    kept: Array  # the share of the cell that is covered
    missed: Array  # the share that converges and is not covered
    gains: Array  # (cells, states): how much halving along each axis would help
    work: IntArray  # the number of enclosures taken


def new_trials(low: Array, high: Array) -> Trials:
    count, size = low.shape
    (steps, plane_counts, work), shares = np.zeros((3, count), np.int64), np.zeros((2, count))
    planes = np.zeros((count, 3 * size + 1, size + 1), np.float32)
    kept, missed = shares
    return Trials(low, high, steps, planes, plane_counts, kept, missed, np.zeros_like(low), work)


class _Notes(NamedTuple):
    """What is noted while a tube is followed."""

    worst: Array  # the cell's own generators, and then the centre, at the step with the worst error
    kept: Array  # for each face of the domain, the share of the cell that its planes keep
    inside: Array  # the same, if the tube had no errors


@entry_point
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
    notes = _Notes(scratch(axes + (0,), axes), scratch(axes + axes), scratch(axes + axes))
    corner = scratch(axes)
    for cell in range(first, stop):
        low, high = trials.low[cell], trials.high[cell]
        tolerance = start(packed, goal, tube, low, high)
        steps, count, taken = _follow(
            packed, work, goal, tube, notes, rank, max_steps, tolerance, trials.planes[cell]
        )
        kept = inside = 1.0 if steps >= 0 else 0.0
        for face in range(2 * len(axes)):
            kept, inside = kept * notes.kept[face], inside * notes.inside[face]
        trials.steps[cell], trials.plane_counts[cell] = steps, count
        trials.kept[cell], trials.missed[cell] = kept, inside - kept
        if steps == FAILED or count > 0:
            _rate_axes(packed, work, goal, notes.worst, tolerance, trials.gains[cell])
            taken += len(axes)
        # The two corners that the flow pulls furthest apart are the likeliest to differ in fate.
        for side in range(2 if steps == FAILED else 0):
            _far_corner(packed, goal, notes.worst, low, high, side, corner)
            converges, probed = _converges(
                packed, work, goal, tube, corner, rank, max_steps, tolerance
            )
            trials.missed[cell] += 0.5 * converges
            taken += probed // 2
        trials.work[cell] = taken


@compiled_inline
def _follow(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    notes: _Notes,
    rank: int,
    max_steps: int,
    tolerance: float,
    planes: Planes,
) -> tuple[int, int, int]:
    """The outcome, the number of planes, and the steps taken."""
    axes = packed.states
    size, count, was_cut, worst_error = len(axes), 0, False, 0.0
    before = scratch(axes + (0,), axes)
    extent = first_extent = _extents(packed, tube)[0]
    for face in range(2 * size):
        notes.kept[face] = notes.inside[face] = 1.0
    for step in range(max_steps):
        if not was_cut and has_landed(packed, goal, tube, rank):
            return step, count, step
        if step % 4 == 3 and in_nodes(goal.nodes, tube, HOPELESS, NEVER):
            return LOST, 0, step
        for axis in range(size):
            before[size, axis] = min(max(tube.center[axis], tube.low[axis]), tube.high[axis])
            for k in range(size):
                before[k, axis] = tube.generators[k, axis]
        advanced = advance(packed, work, goal, tube, step, tolerance)
        error, worst_error = _step_error(packed, work, goal, advanced), worst_error / _LATER
        if error >= worst_error or step == 0:
            worst_error = error
            for k in range(size + 1):
                for axis in range(size):
                    notes.worst[k, axis] = before[k, axis]
        if not advanced:
            return FAILED, 0, step + 1
        for axis in range(size):
            if tube.low[axis] > tube.high[axis]:
                return LOST, 0, step + 1
        extent, noise = _extents(packed, tube)
        if noise > _WIDEST_ERRORS or noise > _NOISIEST * max(extent, first_extent):
            return FAILED, 0, step + 1
        was_cut = False
        for face in range(2 * size):
            if needs_cut(packed, tube, face, planes[:count]):
                count, was_cut = add_cut(planes, count, tube.wall), True
                if count == len(planes) or planes[count - 1, size] <= -1:
                    return FAILED, 0, step + 1
                _note_cut(notes, face, tube.wall, tube.errors[face >> 1])
    # A tube that shrank around the equilibrium is not lost: its errors kept it out of the core.
    is_elsewhere = False
    for axis in range(size):
        is_elsewhere |= not tube.low[axis] <= goal.center[axis] <= tube.high[axis]
    return (LOST if is_elsewhere and extent < 0.1 * first_extent else FAILED), 0, max_steps


@compiled_inline
def _note_cut(notes: _Notes, face: int, wall: Array, errors: float) -> None:
    """The shares are those of a normal a·ε."""
    squares = 1e-300
    for k in range(len(wall) - 1):
        squares += wall[k] ** 2
    scale, beyond = math.sqrt(1.5 / squares), wall[-1] + _CAUTION * errors
    notes.kept[face] = min(notes.kept[face], 0.5 + 0.5 * math.erf(wall[-1] * scale))
    notes.inside[face] = min(notes.inside[face], 0.5 + 0.5 * math.erf(beyond * scale))


@compiled_inline
def _step_error(packed: PackedLoop, work: Workspace, goal: Goal, enclosed: bool) -> float:
    """The size of all that the latest enclosure adds to a tube."""
    axes = packed.states
    total = math.sqrt(squared_length(axes, goal.metric, work.error))
    for column in range(len(axes), len(packed.graph.columns)):
        total += math.sqrt(squared_length(axes, goal.metric, work.slope[:, column]))
    return total if enclosed else 1e100


@compiled_inline
def _extents(packed: PackedLoop, tube: Tube) -> tuple[float, float]:
    """The reach of the cell's own generators and of the errors, as shares of the domain."""
    own = errors = 0.0
    for axis in range(len(packed.states)):
        scale, reach = 1.0 / (packed.walls[1, axis] - packed.walls[0, axis]), 0.0
        for k in range(len(packed.states)):
            reach += abs(tube.generators[k, axis])
        own, errors = max(own, reach * scale), max(errors, tube.errors[axis] * scale)
    return own, errors


@compiled_inline
def _rate_axes(
    packed: PackedLoop, work: Workspace, goal: Goal, worst: Array, tolerance: float, gains: Array
) -> None:
    """How much halving along each axis lowers the error of the worst step, and the tube's size."""
    axes = packed.states
    size, highest = len(axes), 0.0
    for axis in range(size):
        for other in range(size):
            worst[axis, other] *= 0.5
        extent = 0.0
        for k in range(size):
            extent += math.sqrt(squared_length(axes, goal.metric, worst[k]))
        enclosed = enclose(packed, work, worst[size], worst, size, size, tolerance)
        gains[axis] = (_step_error(packed, work, goal, enclosed) + 0.02 * extent) * extent
        highest = max(highest, gains[axis])
        for other in range(size):
            worst[axis, other] *= 2.0
    # The least useful axis stands for not halving at all.
    for axis in range(size):
        gains[axis] = 1.02 * highest - gains[axis]


@compiled_inline
def _far_corner(
    packed: PackedLoop, goal: Goal, worst: Array, low: Array, high: Array, side: int, corner: Array
) -> None:
    """Find the corner that goes furthest along the longest generator, or on side 0 against it."""
    size, longest, most = len(packed.states), 0, 0.0
    for k in range(size):
        length = squared_length(packed.states, goal.metric, worst[k])
        if length > most:
            longest, most = k, length
    for k in range(size):
        agreement = 0.0
        for axis in range(size):
            width = packed.walls[1, axis] - packed.walls[0, axis]
            agreement += worst[k, axis] * worst[longest, axis] / (width * width)
        inset = 0.02 * (high[k] - low[k])
        corner[k] = high[k] - inset if (agreement > 0) == side else low[k] + inset


@compiled_inline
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
