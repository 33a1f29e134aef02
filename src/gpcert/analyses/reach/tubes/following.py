"""The proof step: follow a tube, and add up its risks. Proofs: docs/proofs/tubes.md."""

import math
from typing import NamedTuple, get_args

from gpcert.analyses.reach.tubes.risks import (
    DOMAIN,
    FIRST_AVOIDED,
    TARGET,
    Sets,
    entering_risk,
    leaving_risk,
)
from gpcert.analyses.reach.tubes.tube import (
    CENTER,
    ERRORS,
    HIGH,
    LOW,
    NEW_ERROR,
    NEW_STD,
    NOISE,
    Tube,
    advance,
    confine,
    measure,
    project,
)
from gpcert.numerics.compiled import entry, inlined_row
from gpcert.numerics.rounding import UP
from gpcert.problem.reach import When
from gpcert.system.enclosure import PackedLoop, Workspace, enclose
from gpcert.system.noise_table import PackedDeviations, look_up
from gpcert.values import Array, BoolArray, IntArray

WHEN = {name: code for code, name in enumerate(get_args(When))}
_END, _WITHIN, _ALWAYS, _EACH = (WHEN[name] for name in ("end", "within", "always", "each"))


class Plant(NamedTuple):
    """The loop. A latent standard deviation σ adds (drawn·σ)² to the variance of the noise, and
    band_factor·σ + band_extra to the bounded error."""

    loop: PackedLoop
    tolerance: float
    deviations: PackedDeviations
    noise_std: Array
    drawn: float
    band_factor: Array
    band_extra: Array


class Hub(NamedTuple):
    """`risks[j, r]` bounds the risk over r steps from wherever ‖metric·(x − center)‖∞ ≤ levels[j].

    The levels fall. There may be none.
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
    """Each set of starts lies in center + Σ ε_k·generators[k], and also between low and high."""

    centers: Array
    generators: Array
    lows: Array
    highs: Array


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
    scratch: Array,
    starts: Starts,
    out: Outcomes,
    rows: IntArray,
) -> None:
    for index in rows:
        _begin(tube, starts, index, out)
        size, columns = len(tube.axes), len(plant.loop.graph.columns)
        count, step = size, 0
        # `spent` is the risk of having failed by now, and `worst` the least bound that is left.
        spent, worst, best = 0.0, 0.0, 1.0
        while True:
            recorded = step < out.curves.shape[1]
            spent, missed = _judge(
                task, tube, count, scratch, spent, recorded or step == task.horizon
            )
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

            confine(tube, count, task.radius)
            center, generators = tube.vectors[CENTER], tube.generators
            if not enclose(
                plant.loop, work, center, generators, count, count + size, plant.tolerance
            ):
                break
            out.complete[index] &= _take_step_sizes(plant, work, tube)
            slot = size + step % task.memory * columns
            advance(tube, count, slot, plant.loop.graph.columns, work.slope, work.spans)
            count, step, spent = max(count, slot + columns), step + 1, spent + task.leak
            measure(tube, count)
        out.risks[index], out.steps[index] = best, step


@inlined_row
def _begin(tube: Tube, starts: Starts, index: int, out: Outcomes) -> None:
    out.complete[index] = True
    for i in range(len(tube.axes)):
        tube.vectors[CENTER, i], out.growth[index, i] = starts.centers[index, i], 0.0
        for j in range(len(tube.axes)):
            tube.generators[i, j] = starts.generators[index, i, j]
            tube.shapes[ERRORS, i, j] = tube.shapes[NOISE, i, j] = 0.0
    measure(tube, len(tube.axes))
    # Exact bounds let a start touch a wall.
    for i in range(len(tube.axes)):
        tube.vectors[LOW, i], tube.vectors[HIGH, i] = starts.lows[index, i], starts.highs[index, i]


@inlined_row
def _judge(
    task: Task, tube: Tube, count: int, scratch: Array, spent: float, needs_target: bool
) -> tuple[float, float]:
    """The risk of having failed by this step, and of that or of being outside the target now."""
    spent += leaving_risk(tube, count, task.sets, DOMAIN, task.radius)
    for number in range(FIRST_AVOIDED, len(task.sets.lows)):
        spent += entering_risk(tube, count, task.sets, number, task.radius, scratch)
    missed = 1.0
    if needs_target or task.when != _END:
        missed = (spent + leaving_risk(tube, count, task.sets, TARGET, task.radius)) * UP
    spent = missed if task.when == _ALWAYS else spent * UP
    # A NaN becomes 1.
    return spent if spent < 1 else 1.0, missed if missed < 1 else 1.0


@inlined_row
def _lowest_level(hub: Hub, tube: Tube, count: int, radius: float) -> int:
    """The last level of the hub that holds the tube with its confined noise, or −1."""
    level = len(hub.levels) - 1
    for i in range(len(tube.axes)):
        if level >= 0:
            middle, reach, std = project(tube, count, hub.metric[i], hub.center)
            while level >= 0 and not (abs(middle) + reach + radius * std) * UP <= hub.levels[level]:
                level -= 1
    return level


@inlined_row
def _note_growth(tube: Tube, growth: Array) -> None:
    for k in range(len(tube.axes)):
        squares = 0.0
        for i in range(len(tube.axes)):
            squares += (tube.generators[k, i] * tube.weights[i]) ** 2
        growth[k] = max(growth[k], squares)


@inlined_row
def _take_step_sizes(plant: Plant, work: Workspace, tube: Tube) -> bool:
    """Set the next centre, error and noise from an enclosure. False if the table had a gap."""
    latent = tube.vectors[NEW_STD]
    for i in range(len(tube.axes)):
        latent[i] = 0.0
    complete = look_up(plant.deviations, work.low, work.high, tube.cells, latent)
    for i in range(len(tube.axes)):
        band = plant.band_factor[i] * latent[i] + plant.band_extra[i]
        tube.vectors[CENTER, i], tube.vectors[NEW_ERROR, i] = work.value[i], work.error[i] + band
        latent[i] = math.sqrt(plant.noise_std[i] ** 2 + plant.drawn * latent[i] ** 2)
    return complete
