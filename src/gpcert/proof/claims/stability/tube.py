"""The proof step of growth: push one cell forward until it lands in what is already proved.

A tube is a zonotope plus an ellipsoid. Its first generators are the images of the cell's own axes,
so a start's ε is known throughout. Recent errors follow them, and older ones join the ellipsoid.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.cuts import Planes, implies
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, midpoint_radius
from gpcert.proof.arithmetic.zonotope import (
    Axes,
    fold_into_ellipsoid,
    map_generators,
    measure_spans,
    squared_length,
    write_errors,
)
from gpcert.proof.claims.core import Core
from gpcert.proof.enclosure.band.banded import packed_band
from gpcert.proof.enclosure.closed_loop import Enclosure, PackedLoop, Workspace, enclose
from gpcert.proof.enclosure.deviation.table import PackedDeviations, look_up

# The rank of a node that is not wholly proved.
NEVER = np.iinfo(np.int16).max
# Errors stay apart for this many steps.
_MEMORY = 2
_MAX_VISITS = 64
# The lattice's error, as a share of the cell's narrowest side.
_LATTICE_SHARE = 3e-4


class Goal(NamedTuple):
    """Where a tube may land: in the core, or in nodes of lower rank than its own cell."""

    center: Array
    metric: Array
    radius: float
    tolerance: float  # the coarsest lattice that the core can bear
    nodes: Any
    band: PackedDeviations  # of one fixed plant; for the mean, it is empty


class Tube(NamedTuple):
    center: Array
    generators: Array
    errors: Array  # how far all but the cell's own generators reach along each axis
    low: Array  # the bounding box, within the domain
    high: Array
    wall: Array  # a plane that starts must keep to
    stack: IntArray
    widths: Array  # of the band, at the last step
    cells: IntArray


def lattice_tolerance(enclosure: Enclosure, core: Core) -> float:
    """The coarsest lattice whose error still lets tubes shrink into the core."""
    domain_level = core.frame.box_level_upper(enclosure.domain.widths)
    return float(0.05 * (1 - core.rate) * core.radius / domain_level)


def new_goal(enclosure: Enclosure, core: Core, nodes: Any) -> Goal:
    frame, tolerance = core.frame, lattice_tolerance(enclosure, core)
    return Goal(
        frame.center, frame.metric, float(core.radius), tolerance, nodes, packed_band(enclosure)
    )


def new_tube(packed: PackedLoop) -> Tube:
    size, columns = len(packed.states), len(packed.graph.columns)
    return Tube(
        center=np.zeros(size),
        generators=np.zeros((2 * size + _MEMORY * columns, size)),
        errors=np.zeros(size),
        low=np.zeros(size),
        high=np.zeros(size),
        wall=np.zeros(size + 1),
        stack=np.zeros(2 * _MAX_VISITS + 2, np.int64),
        widths=np.zeros(size),
        cells=np.zeros((3, len(packed.rows)), np.int64),
    )


@compiled_inline
def start(packed: PackedLoop, goal: Goal, tube: Tube, low: Array, high: Array) -> float:
    """Make the tube that cell. Returns the lattice tolerance for it."""
    tolerance = goal.tolerance
    for axis in range(len(packed.states)):
        for k in range(len(tube.generators)):
            tube.generators[k, axis] = 0.0
        tube.center[axis], tube.generators[axis, axis] = midpoint_radius(low[axis], high[axis])
        tube.low[axis], tube.high[axis], tube.errors[axis] = low[axis], high[axis], 0.0
        width = packed.walls[1, axis] - packed.walls[0, axis]
        tolerance = min(tolerance, _LATTICE_SHARE * (high[axis] - low[axis]) / width)
    return tolerance


@compiled_inline
def advance(
    packed: PackedLoop, work: Workspace, goal: Goal, tube: Tube, step: int, tolerance: float
) -> bool:
    """Replace the tube by a set that holds the successors of its points in the domain.

    That is proved only if the band had no gaps: fill them, and follow the tube again.
    """
    axes, generators = packed.states, tube.generators
    size, columns = len(axes), len(packed.graph.columns)
    boxes = size + _MEMORY * columns
    if not enclose(packed, work, tube.center, generators, boxes, boxes + size, tolerance):
        return False
    look_up(goal.band, work.low, work.high, tube.cells, tube.widths)
    map_generators(axes, work.slope, generators, boxes + size, scratch(axes))
    slot = generators[size + step % _MEMORY * columns :][:columns]
    if step >= _MEMORY:
        fold_into_ellipsoid(axes, goal.metric, slot, generators[boxes:], scratch(axes, axes))
    for axis in range(size):
        work.error[axis] += tube.widths[axis]
        tube.center[axis] = work.value[axis]
    write_errors(axes, packed.graph.columns, work.slope, work.error, work.spans, slot)

    measure_spans(axes, generators[size:], boxes - size, boxes, tube.errors)
    finite = True
    for axis in range(size):
        reach = (_own_reach(axes, tube, axis) + tube.errors[axis]) * UP
        reach += gamma(2) * abs(tube.center[axis])
        tube.low[axis] = max(tube.center[axis] - reach, packed.walls[0, axis])
        tube.high[axis] = min(tube.center[axis] + reach, packed.walls[1, axis])
        finite &= reach < np.inf
    return finite


@compiled_inline
def _own_reach(axes: Axes, tube: Tube, axis: int) -> float:
    total = 0.0
    for k in range(len(axes)):
        total += abs(tube.generators[k, axis])
    return total


@compiled_inline
def needs_cut(packed: PackedLoop, tube: Tube, face: int, planes: Planes) -> bool:
    """Whether starts that keep to `planes` might now be past one of the domain's 2·D faces.

    If so, `tube.wall` is a plane within which they are not.
    """
    size, axis, side = len(packed.states), face >> 1, face & 1
    if (
        tube.low[axis] > packed.walls[0, axis]
        if side == 0
        else tube.high[axis] < packed.walls[1, axis]
    ):
        return False
    sign = 2.0 * side - 1.0
    room = sign * (packed.walls[side, axis] - tube.center[axis])
    room -= tube.errors[axis] + gamma(4) * (abs(room) + tube.errors[axis])
    if _own_reach(packed.states, tube, axis) * UP <= room:
        return False
    for k in range(size):
        tube.wall[k] = sign * tube.generators[k, axis]
    tube.wall[size] = room
    for plane in range(len(planes)):  # noqa: SIM110
        if implies(planes[plane], tube.wall):
            return False
    return True


@compiled_inline
def has_landed(packed: PackedLoop, goal: Goal, tube: Tube, rank: int) -> bool:
    """Whether the tube's part in the domain lies in the core, or in nodes of rank below `rank`."""
    return _in_core(packed.states, goal, tube) or in_nodes(goal.nodes, tube, 0, rank)


@compiled_inline
def _in_core(axes: Axes, goal: Goal, tube: Tube) -> bool:
    size, generators, offset = len(axes), tube.generators, scratch(axes)
    for axis in range(size):
        offset[axis] = tube.center[axis] - goal.center[axis]
    level = math.sqrt(squared_length(axes, goal.metric, offset))
    if not level < goal.radius:
        return False
    squares = rounding = 0.0
    for k in range(len(generators)):
        if k < len(generators) - size:
            level += math.sqrt(squared_length(axes, goal.metric, generators[k]))
        else:
            squares += squared_length(axes, goal.metric, generators[k])
    for axis in range(size):
        reach = abs(offset[axis]) + _own_reach(axes, tube, axis) + size * tube.errors[axis]
        for line in range(size):
            rounding += abs(goal.metric[line, axis]) * reach
    return (level + math.sqrt(squares) + gamma(size + 2) * rounding) * UP + TINY <= goal.radius


@compiled_inline
def in_nodes(nodes: Any, tube: Tube, least: int, stop: int) -> bool:
    """Whether the bounding box meets only nodes with least ≤ rank < stop. It may give up."""
    number = top = forks = 0
    while True:
        node = nodes[number]
        if least <= node["rank"] < stop:
            if top == 0:
                return True
            top -= 1
            number = tube.stack[top]
        elif node["child"] == 0 or forks == _MAX_VISITS:
            return False
        else:
            axis, split = node["axis"], node["split"]
            # The side of the centre comes first, since a tube that fails usually fails there.
            upper = np.int64(min(max(tube.center[axis], tube.low[axis]), tube.high[axis]) > split)
            number = node["child"] + upper
            if tube.low[axis] < split if upper else tube.high[axis] > split:
                tube.stack[top] = node["child"] + 1 - upper
                top, forks = top + 1, forks + 1
