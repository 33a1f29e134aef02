"""The risks along a tube add up to a bound on the probability of failure from each of its starts.

Derivation: docs/proofs/tubes.md.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.scratch import scratch
from gpcert.model.questions.reach import Success
from gpcert.proof.arithmetic.cross_section import INCOMPLETE, CrossSection, level_upper
from gpcert.proof.arithmetic.cuts import Planes, add_cut, implies
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.arithmetic.zonotope import squared_length
from gpcert.proof.claims.reach.risks import (
    DOMAIN,
    FIRST_AVOIDED,
    PackedSets,
    crossing_risk,
    entering_risk,
    missing_risk,
)
from gpcert.proof.claims.tube import (
    advance,
    keeps_clear,
    shear_start,
    start_in_box,
    start_in_ellipsoid,
    wall_margin,
)
from gpcert.proof.enclosure.band.tight_step import StepWorkspace, TightBand
from gpcert.proof.enclosure.step import PackedStep


class TerminalRisks(NamedTuple):
    """`risks[j, r]` bounds the risk over r steps from wherever ‖metric·(x − center)‖₂ ≤ levels[j].

    The levels fall. There may be none.
    """

    center: Array
    metric: Array
    levels: Array
    risks: Array


class StoppingRule(NamedTuple):
    """When a tube ends before the horizon. The bound found so far holds whenever that is."""

    enough: float  # Its bound is down to this.
    limit: float = 1.0  # The risk that it has already run is above this.
    ratio: float = 1.0  # Its bound is within this factor of the risk that it has already run.


class PackedQuestion(NamedTuple):
    success: Success
    horizon: int
    sets: PackedSets
    leak: float  # The risk, at one step, that the noise is not confined.
    clearance: float  # Cuts keep this many standard deviations between the tube and a wall.
    tolerance: float
    stopping: StoppingRule


class Starts(NamedTuple):
    """Boxes of starts, or else ellipsoids about the terminal set's centre.

    Only the starts of box i that keep to its first counts[i] planes are claimed. With a positive
    `deepest_cut`, a box begins whole, and gets the planes that it needs to keep clear of the walls,
    unless one would cut off more than that share of its width. If there is a `shear`, the boxes
    are of y, and the starts are shear·y.
    """

    lows: Array
    highs: Array
    planes: Planes
    counts: IntArray
    ellipsoids: Array
    deepest_cut: float
    in_target: bool  # Whether the starts that matter are known to lie in the target.
    shear: Array


class TubeOutcomes(NamedTuple):
    risks: Array
    complete: BoolArray  # If not, the risk is no bound, since a table lacked a cell.
    steps: IntArray
    growth: Array  # (n, states): how large each of the start's generators became.
    curves: Array  # (n, any length): at each step, the risk if that step were the horizon.


def box_starts(
    low: Array,
    high: Array,
    *,
    deepest_cut: float = 0.0,
    in_target: bool = False,
    shear: Array | None = None,
) -> Starts:
    """Whole boxes, with space for four planes a state and for one that is being added."""
    low, high = np.array(low, float, order="C"), np.array(high, float, order="C")
    count, size = low.shape
    planes, counts = (
        np.zeros((count, 4 * size + 1, size + 1), np.float32),
        np.zeros(count, np.int64),
    )
    shear = np.zeros((0, 0)) if shear is None else np.array(shear, float, order="C")
    return Starts(
        low, high, planes, counts, np.zeros((0, 0, 0)), float(deepest_cut), in_target, shear
    )


@entry_point
def follow_tubes(
    step: PackedStep,
    tight: TightBand | None,
    question: PackedQuestion,
    terminal: TerminalRisks,
    work: StepWorkspace,
    tube: CrossSection,
    starts: Starts,
    out: TubeOutcomes,
    chosen: IntArray,
    first: int,
    stop: int,
) -> None:
    success, horizon, (enough, limit, ratio) = question.success, question.horizon, question.stopping
    is_only_at_end = not (success.wins_on_arrival or success.fails_outside or success.per_step)
    for index in chosen[first:stop]:
        _begin(tube, starts, terminal.center, index, out)
        # `failed` is the risk of having failed by now, and `missed` adds that of being outside the
        # target. No later bound can be below `least`, and `best` is the least so far.
        failed, least, best = 0.0, 0.0, 1.0
        for time in range(horizon + 1):
            is_recorded = time < out.curves.shape[1]
            failed = _capped(failed + _failing_risk(question, tube, starts, index))
            if time == 0 and starts.in_target:
                missed = failed
            elif is_recorded or time == horizon or not is_only_at_end:
                missed = _capped(failed + missing_risk(tube, question.sets))
            else:
                missed = 1.0
            failed = missed if success.fails_outside else failed
            least = max(least, missed) if success.per_step else failed
            if is_recorded:
                out.curves[index, time] = missed
            if success.wins_on_arrival or time == horizon:
                best = min(best, max(least, missed))
            level = _lowest_level(terminal, tube)
            if level >= 0:
                best = min(best, max(least, (failed + terminal.risks[level, horizon - time]) * UP))

            _note_growth(tube, out.growth[index])
            out.steps[index] = time
            if time == horizon or least > limit or best <= max(enough, ratio * least):
                break
            if not advance(step, tight, work, tube, question.tolerance):
                break
            failed += question.leak
        out.risks[index], out.complete[index] = best, not tube.status[INCOMPLETE]


@compiled_inline
def _begin(
    tube: CrossSection, starts: Starts, center: Array, index: int, out: TubeOutcomes
) -> None:
    if len(starts.ellipsoids):
        start_in_ellipsoid(tube, center, starts.ellipsoids[index])
    else:
        start_in_box(tube, starts.lows[index], starts.highs[index])
    if len(starts.shear):
        shear_start(tube, starts.shear)
    if starts.deepest_cut > 0:
        starts.counts[index] = 0
    for k in range(len(tube.axes)):
        out.growth[index, k] = 0.0


@compiled_inline
def _capped(risk: float) -> float:
    """Rounded up, and at most 1. A NaN becomes 1."""
    return risk * UP if risk * UP < 1 else 1.0


@compiled_inline
def _failing_risk(
    question: PackedQuestion, tube: CrossSection, starts: Starts, index: int
) -> float:
    """The risk of leaving the domain, or of entering a set to avoid, at this step."""
    sets, walls, risk = question.sets, question.sets.corners[DOMAIN], 0.0
    for face in range(2 * len(tube.axes)):
        margin, std = wall_margin(tube, walls, face), tube.std[face >> 1]
        clearance = question.clearance * std
        if margin < clearance and _is_cut_clear(tube, walls, face, clearance, starts, index):
            margin = clearance
        risk += crossing_risk(margin, std, tube.radius)
    for number in range(FIRST_AVOIDED, len(sets.is_box)):
        risk += entering_risk(tube, sets, number)
    return risk


@compiled_inline
def _is_cut_clear(
    tube: CrossSection, walls: Array, face: int, clearance: float, starts: Starts, index: int
) -> bool:
    planes, count, size = starts.planes[index], starts.counts[index], len(tube.axes)
    needed, half_width = scratch(tube.axes + (0,)), 0.0
    if keeps_clear(tube, walls, face, clearance, planes[:count], needed):
        return True
    for k in range(size):
        half_width += abs(needed[k])
    may_cut = starts.deepest_cut > 0 and count < len(planes) - 1
    if not (may_cut and needed[size] > (1 - 2 * starts.deepest_cut) * half_width):
        return False
    starts.counts[index] = add_cut(planes, count, needed)
    return implies(planes[starts.counts[index] - 1], needed)


@compiled_inline
def _lowest_level(terminal: TerminalRisks, tube: CrossSection) -> int:
    """The last level of the terminal set that holds the tube with its confined noise, or −1."""
    level = len(terminal.levels) - 1
    if level >= 0:
        height = level_upper(tube, terminal.center, terminal.metric, terminal.levels[0])
        level = level if height <= terminal.levels[0] else -1
        while level >= 0 and not height <= terminal.levels[level]:
            level -= 1
    return level


@compiled_inline
def _note_growth(tube: CrossSection, growth: Array) -> None:
    for k in range(len(tube.axes)):
        growth[k] = max(growth[k], squared_length(tube.axes, tube.metric, tube.generators[k]))
