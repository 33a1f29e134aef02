"""The proof step: follow a tube, and add up its risks. Proofs: docs/proofs/tubes.md."""

import math
from typing import NamedTuple, get_args

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.scratch import scratch
from gpcert.model.questions.reach import When
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, midpoint_radius
from gpcert.proof.arithmetic.zonotope import reach_along, squared_length
from gpcert.proof.claims.reach.fixed_step import Plants, enclose_plants
from gpcert.proof.claims.reach.risks import (
    FIRST_AVOIDED,
    Sets,
    entering_risk,
    missing_risk,
)
from gpcert.proof.claims.reach.tube import (
    CENTER,
    HIGH,
    LOW,
    NEW_STD,
    SIZE,
    SPARE,
    STD,
    Tube,
    add_band,
    advance,
    confine,
    longest_axis,
    measure,
)
from gpcert.proof.claims.reach.walls import Cuts, wall_risk
from gpcert.proof.enclosure.band.series_step import Room
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace, enclose
from gpcert.proof.enclosure.deviation.table import PackedDeviations, look_up

WHEN = {name: code for code, name in enumerate(get_args(When))}
_END, _WITHIN, _ALWAYS, _EACH = (WHEN[name] for name in ("end", "within", "always", "each"))


class Plant(NamedTuple):
    """The loop. Unless it is one fixed plant, `deviations` add to its noise."""

    loop: PackedLoop
    tolerance: float
    deviations: PackedDeviations
    noise_std: Array


class Hub(NamedTuple):
    """`risks[j, r]` bounds the risk over r steps from wherever ‖metric·(x − center)‖₂ ≤ levels[j].

    The levels fall; there may be none.
    """

    center: Array
    metric: Array
    levels: Array
    risks: Array


class Task(NamedTuple):
    when: int
    horizon: int
    sets: Sets
    radius: float  # of the ellipsoid that confines the noise, in standard deviations
    leak: float  # the risk, at one step, of the noise being outside it
    memory: int  # how many steps' errors keep their own generators
    enough: float  # a bound at which to stop
    limit: float  # a risk at which to give up


class Starts(NamedTuple):
    """Sets of starts, each between its low and high.

    With `generators`, they are ellipsoids about the hub's centre. Without, they are boxes.
    """

    lows: Array
    highs: Array
    generators: Array
    cuts: Cuts
    in_target: bool  # whether the starts that matter are known to lie in the target


class Outcomes(NamedTuple):
    risks: Array
    complete: BoolArray  # if not, the risk is no bound: the noise table had a gap
    steps: IntArray
    growth: Array  # (n, states): how large each of the start's generators became
    curves: Array  # (n, any length): the risk so far plus that of missing the target, at each step


@entry_point
def follow_rows(
    plant: Plant,
    fixed: Plants | None,
    task: Task,
    hub: Hub,
    work: Workspace,
    room: Room,
    tube: Tube,
    starts: Starts,
    out: Outcomes,
    rows: IntArray,
    start: int,
    stop: int,
) -> None:
    for index in rows[start:stop]:
        _begin(tube, starts, hub.center, index, out)
        size, columns = len(tube.axes), len(plant.loop.graph.columns)
        count, step = size, 0
        # `spent` is the risk of having failed by now, and `worst` the least bound that is left.
        spent, worst, best = 0.0, 0.0, 1.0
        while True:
            recorded = step < out.curves.shape[1]
            spent += wall_risk(tube, task.sets, task.radius, starts.cuts, index)
            spent, missed = _judge(task, tube, count, spent, recorded or step == task.horizon)
            if step == 0 and starts.in_target:
                missed = spent
            spent = missed if task.when == _ALWAYS else spent
            worst = max(worst, missed) if task.when == _EACH else spent
            if recorded:
                out.curves[index, step] = missed
            if task.when == _WITHIN or step == task.horizon:
                best = min(best, max(worst, missed))
            confine(tube, count, task.radius)
            level = _lowest_level(hub, tube, count)
            if level >= 0:
                best = min(best, max(worst, (spent + hub.risks[level, task.horizon - step]) * UP))
            _note_growth(tube, out.growth[index])
            if step == task.horizon or worst > task.limit or best <= max(task.enough, 1.02 * worst):
                break

            had_gap, turn = not out.complete[index], step % task.memory
            moved, complete = _move(plant, fixed, task, work, room, tube, count, turn, had_gap)
            out.complete[index] &= complete
            if not moved:
                break
            count, step, spent = (
                max(count, size + (turn + 1) * columns),
                step + 1,
                spent + task.leak,
            )
            measure(tube, count)
        out.risks[index], out.steps[index] = best, step


@compiled_inline
def _begin(tube: Tube, starts: Starts, center: Array, index: int, out: Outcomes) -> None:
    out.complete[index] = True
    if starts.cuts.growing:
        starts.cuts.counts[index] = 0
    for i in range(len(tube.axes)):
        middle, radius = midpoint_radius(starts.lows[index, i], starts.highs[index, i])
        for k in range(len(tube.axes) + len(tube.errors)):
            tube.rows[k, i] = 0.0
        for k in range(len(tube.axes)):
            tube.generators[k, i] = out.growth[index, k] = 0.0
        if len(starts.generators):
            tube.vectors[CENTER, i] = center[i]
            for k in range(len(tube.axes)):
                tube.errors[k, i] = starts.generators[index, k, i]
        else:
            tube.vectors[CENTER, i], tube.generators[i, i] = middle, radius
    measure(tube, len(tube.axes))
    # Exact bounds let a start touch a wall.
    for i in range(len(tube.axes)):
        tube.vectors[LOW, i], tube.vectors[HIGH, i] = starts.lows[index, i], starts.highs[index, i]
        tube.vectors[STD, i] = 0.0


@compiled_inline
def _judge(
    task: Task, tube: Tube, count: int, spent: float, needs_target: bool
) -> tuple[float, float]:
    """The risk of having failed by this step, and of that or of being outside the target now."""
    for number in range(FIRST_AVOIDED, len(task.sets.lows)):
        spent += entering_risk(tube, count, task.sets, number, task.radius)
    missed = 1.0
    if needs_target or task.when != _END:
        missed = (spent + missing_risk(tube, count, task.sets, task.radius)) * UP
    spent *= UP
    # A NaN becomes 1.
    return spent if spent < 1 else 1.0, missed if missed < 1 else 1.0


@compiled_inline
def _lowest_level(hub: Hub, tube: Tube, count: int) -> int:
    """The last level of the hub that holds a confined tube, or −1."""
    size, level, vectors = len(tube.axes), len(hub.levels) - 1, tube.vectors
    offset, rounding = vectors[SPARE], 0.0
    for i in range(size):
        offset[i] = vectors[CENTER, i] - hub.center[i]
        for line in range(size):
            rounding += abs(hub.metric[line, i]) * (abs(offset[i]) + vectors[SIZE, i])
    height = math.sqrt(squared_length(tube.axes, hub.metric, offset))
    if level < 0 or not height < hub.levels[0]:
        return -1
    # The start's generators reach no further than their lengths in all, or than their box.
    lengths = squares = 0.0
    for k in range(size):
        lengths += math.sqrt(squared_length(tube.axes, hub.metric, tube.generators[k]))
        squares += reach_along(tube.axes, hub.metric[k], tube.generators, size, size) ** 2
    height += min(lengths, math.sqrt(squares)) + gamma(size + 2) * rounding + TINY
    for k in range(size, count):
        height += math.sqrt(squared_length(tube.axes, hub.metric, tube.generators[k]))
    height += longest_axis(tube, hub.metric, tube.generators[count:])
    while level >= 0 and not height * UP <= hub.levels[level]:
        level -= 1
    return level


@compiled_inline
def _note_growth(tube: Tube, growth: Array) -> None:
    for k in range(len(tube.axes)):
        growth[k] = max(growth[k], squared_length(tube.axes, tube.metric, tube.generators[k]))


@compiled_inline
def _move(
    plant: Plant,
    fixed: Plants | None,
    task: Task,
    work: Workspace,
    room: Room,
    tube: Tube,
    count: int,
    turn: int,
    had_gap: bool,
) -> tuple[bool, bool]:
    """Take a confined tube one step on. Whether that worked, and whether no table had a gap."""
    loop, tolerance, size, stds = plant.loop, plant.tolerance, len(tube.axes), tube.vectors[NEW_STD]
    band, center = scratch(tube.axes, tube.axes), tube.vectors[CENTER]
    for i in range(size):
        stds[i] = 0.0
    if fixed is None:
        found = enclose(loop, work, center, tube.generators, count, count + size, tolerance)
        complete = not found or look_up(plant.deviations, work.low, work.high, tube.cells, stds)
    else:
        found, complete = enclose_plants(
            fixed, loop, tolerance, work, room, tube, count, task.radius, band, had_gap
        )
    if found:
        for i in range(size):
            stds[i] = math.sqrt(plant.noise_std[i] ** 2 + stds[i] ** 2)
        advance(tube, count, size + turn * len(loop.graph.columns), loop.graph.columns, work)
        if fixed is not None:
            add_band(tube, turn, band)
    return found, complete
