"""The proof step: follow a tube, and add up its risks. Proofs: docs/proofs/tubes.md."""

import math
from typing import NamedTuple, get_args

from gpcert.analyses.reach.tubes.fixed_step import add_band, gather, narrow_arguments
from gpcert.analyses.reach.tubes.risks import (
    FIRST_AVOIDED,
    Sets,
    entering_risk,
    missing_risk,
)
from gpcert.analyses.reach.tubes.tube import (
    CENTER,
    HIGH,
    LOW,
    NEW_STD,
    STD,
    Tube,
    advance,
    confine,
    measure,
    project,
)
from gpcert.analyses.reach.tubes.walls import Cuts, wall_risk
from gpcert.numerics.compiled import entry, inlined_row
from gpcert.numerics.rounding import UP, midpoint_radius
from gpcert.problem.reach import When
from gpcert.sets.zonotope import squared_length
from gpcert.system.enclosure import PackedLoop, Workspace, enclose
from gpcert.system.local_model import PackedLocal
from gpcert.system.noise_table import PackedDeviations, look_up
from gpcert.values import Array, BoolArray, IntArray

WHEN = {name: code for code, name in enumerate(get_args(When))}
_END, _WITHIN, _ALWAYS, _EACH = (WHEN[name] for name in ("end", "within", "always", "each"))


class Plant(NamedTuple):
    """The loop. `deviations` bound the latent standard deviations, which add to the noise; or, for
    one fixed plant, the band, which adds to the bounded error. `local` may have no levels."""

    loop: PackedLoop
    tolerance: float
    deviations: PackedDeviations
    noise_std: Array
    is_fixed: bool
    local: PackedLocal


class Hub(NamedTuple):
    """`risks[j, r]` bounds the risk over r steps from wherever ‖metric·(x − center)‖ ≤ levels[j].

    The norm is Euclidean if `is_round`, or else the maximum. The levels fall; there may be none.
    """

    center: Array
    metric: Array
    levels: Array
    risks: Array
    is_round: bool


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

    With `generators`, they are the hub's centre plus Σ ε_k·generators[k]. Without, they are boxes.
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


@entry
def follow_rows(
    plant: Plant,
    task: Task,
    hub: Hub,
    work: Workspace,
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
            level = _lowest_level(hub, tube, count, task.radius)
            if level >= 0:
                best = min(best, max(worst, (spent + hub.risks[level, task.horizon - step]) * UP))
            _note_growth(tube, out.growth[index])
            if step == task.horizon or worst > task.limit or best <= max(task.enough, 1.02 * worst):
                break

            generators, boxes, total = tube.generators, count, confine(tube, count, task.radius)
            if plant.is_fixed:
                generators, boxes = tube.gathered, gather(tube, count)
            center = tube.vectors[CENTER]
            if not enclose(plant.loop, work, center, generators, boxes, total, plant.tolerance):
                break
            slot = size + step % task.memory * columns
            out.complete[index] &= _add_uncertainty(plant, work, tube, count, slot, task.radius)
            advance(tube, count, slot, plant.loop.graph.columns, work)
            count, step, spent = max(count, slot + columns), step + 1, spent + task.leak
            measure(tube, count)
        out.risks[index], out.steps[index] = best, step


@inlined_row
def _begin(tube: Tube, starts: Starts, center: Array, index: int, out: Outcomes) -> None:
    out.complete[index] = True
    if starts.cuts.growing:
        starts.cuts.counts[index] = 0
    for i in range(len(tube.axes)):
        middle, radius = midpoint_radius(starts.lows[index, i], starts.highs[index, i])
        tube.vectors[CENTER, i] = center[i] if len(starts.generators) else middle
        for k in range(len(tube.axes)):
            side = radius if k == i else 0.0
            tube.generators[k, i] = (
                starts.generators[index, k, i] if len(starts.generators) else side
            )
            tube.errors[k, i] = tube.noise[k, i] = out.growth[index, k] = 0.0
    measure(tube, len(tube.axes))
    # Exact bounds let a start touch a wall.
    for i in range(len(tube.axes)):
        tube.vectors[LOW, i], tube.vectors[HIGH, i] = starts.lows[index, i], starts.highs[index, i]
        tube.vectors[STD, i] = 0.0


@inlined_row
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


@inlined_row
def _lowest_level(hub: Hub, tube: Tube, count: int, radius: float) -> int:
    """The last level of the hub that holds the tube with its confined noise, or −1."""
    level, squares = len(hub.levels) - 1, 0.0
    for i in range(len(tube.axes)):
        if level >= 0:
            middle, reach, std = project(tube, count, hub.metric[i], hub.center)
            squares = (abs(middle) + reach + radius * std) ** 2 + (squares if hub.is_round else 0.0)
            while level >= 0 and not math.sqrt(squares) * UP <= hub.levels[level]:
                level -= 1
    return level


@inlined_row
def _note_growth(tube: Tube, growth: Array) -> None:
    for k in range(len(tube.axes)):
        growth[k] = max(growth[k], squared_length(tube.axes, tube.metric, tube.generators[k]))


@inlined_row
def _add_uncertainty(
    plant: Plant, work: Workspace, tube: Tube, count: int, slot: int, radius: float
) -> bool:
    """Widen the step's error by the band, and set its noise. False if the table had a gap."""
    latent = tube.vectors[NEW_STD]
    for i in range(len(tube.axes)):
        latent[i] = 0.0
    if plant.is_fixed:
        narrow_arguments(work, tube, radius)
    complete = look_up(plant.deviations, work.low, work.high, tube.cells, latent)
    if plant.is_fixed:
        add_band(plant.local, work, tube, latent, count, slot, radius)
    for i in range(len(tube.axes)):
        drawn = 0.0 if plant.is_fixed else latent[i]
        latent[i] = math.sqrt(plant.noise_std[i] ** 2 + drawn**2)
    return complete
