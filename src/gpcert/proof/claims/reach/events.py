"""What a state settles by itself: whether the run has failed there, or has succeeded."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.model.problem import Problem, asked
from gpcert.model.questions.reach import ReachQuestion, Region
from gpcert.model.sets.box import Box
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.arithmetic.rounding import TINY, UNIT, gamma


class Events(NamedTuple):
    """For each box, what certainly holds at all of its points, and what may hold at some."""

    all_fail: BoolArray
    may_fail: BoolArray
    all_win: BoolArray
    may_win: BoolArray

    def lower(self, onward: Array | float) -> Array:
        """A lower bound on each box, given one for the runs that go on from it."""
        return np.where(self.may_fail, 0.0, np.where(self.all_win, 1.0, np.clip(onward, 0, 1)))

    def upper(self, onward: Array | float) -> Array:
        return np.where(self.all_fail, 0.0, np.where(self.may_win, 1.0, np.clip(onward, 0, 1)))


def question_of(problem: Problem) -> ReachQuestion:
    return asked(problem.reach, "reach")


def events(
    problem: Problem, low: Array, high: Array, *, judged: bool, last: bool, faces: bool = True
) -> Events:
    """At one step, on the boxes [low, high], with or without their faces.

    `judged` is whether being outside the target is failure at that step, and `last` whether the
    run ends there.
    """
    question = question_of(problem)
    inside, meets = placement(problem.domain, low, high, faces=faces)
    all_fail, may_fail = ~meets, ~inside
    for region in question.avoid:
        inside, meets = placement(region, low, high, faces=faces)
        all_fail, may_fail = all_fail | inside, may_fail | meets
    inside, meets = placement(question.target or problem.domain, low, high, faces=faces)
    if judged or last:
        all_fail, may_fail = all_fail | ~meets, may_fail | ~inside
    wins = last or question.success.wins_on_arrival
    return Events(all_fail, may_fail, wins & inside & ~may_fail, wins & meets & ~all_fail)


def start_events(problem: Problem, low: Array, high: Array, *, faces: bool = True) -> Events:
    """`events` at step 0."""
    question = question_of(problem)
    judged = question.success.needs_start_in_target
    return events(problem, low, high, judged=judged, last=question.horizon == 0, faces=faces)


def is_start(problem: Problem, points: Array) -> BoolArray:
    """Whether each point certainly lies in one of the question's sets of starts."""
    found = np.zeros(points.shape[:-1], dtype=bool)
    for region in question_of(problem).start:
        found |= placement(region, points, points)[0]
    return found


def is_target(start: Region, problem: Problem) -> bool:
    """Whether the starts are the target's own ellipsoid. Cells that cover it stick out of it."""
    target = question_of(problem).target
    return (
        isinstance(start, Ellipsoid)
        and isinstance(target, Ellipsoid)
        and np.array_equal(start.center, target.center)
        and np.array_equal(start.shape, target.shape)
    )


def is_target_excluded(problem: Problem) -> bool:
    """Whether the target has no point at which a run could be without having failed."""
    domain, outer = problem.domain, bounding_box(question_of(problem).target or problem.domain)
    low, high = np.maximum(outer.low, domain.low), np.minimum(outer.high, domain.high)
    return bool((low > high).any() or events(problem, low, high, judged=True, last=True).all_fail)


def placement(
    region: Region, low: Array, high: Array, *, faces: bool = True
) -> tuple[BoolArray, BoolArray]:
    """Whether each box certainly lies inside the region, and whether it may meet it."""
    if isinstance(region, Box):
        inside = ((low >= region.low) & (high <= region.high)).all(axis=-1)
        before = np.less_equal if faces else np.less
        meets = (before(region.low, high) & before(low, region.high)).all(axis=-1)
        return np.asarray(inside), np.asarray(meets)
    axes = region.bounded_axes
    shape, low, high = region.shape[np.ix_(axes, axes)], low[..., axes], high[..., axes]
    with np.errstate(all="ignore"):
        offset = 0.5 * (low + high) - region.center[axes]
        slack = 8 * UNIT * (np.abs(low) + np.abs(high) + np.abs(region.center[axes])) + TINY
        radius = 0.5 * np.abs(high - low) + slack
        # q(offset + d) = q(offset) + 2·dᵀ·shape·offset + q(d), and 0 ≤ q(d) ≤ rᵀ|shape|r.
        pull, size = offset @ shape, np.abs(offset) + radius
        middle, change = (pull * offset).sum(axis=-1), 2 * (np.abs(pull) * radius).sum(axis=-1)
        bend = (radius @ np.abs(shape) * radius).sum(axis=-1)
        rounding = gamma(2 * len(shape) + 8) * (size @ np.abs(shape) * size).sum(axis=-1)
        return middle + change + bend + rounding <= 1, ~(middle - change - rounding > 1)
