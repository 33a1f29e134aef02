"""Simulated runs of the mean. They steer the search and estimate its misses, but prove nothing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.model.sets.box import Box
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.step import Step
from gpcert.search.effort import step_cost
from gpcert.search.stability.trial import basin_settings

MAX_STEPS = 20_000
_SAMPLES = 4096
# While fewer starts than this reach the core, more are drawn from a box around it, with this share
# of the last box's volume.
_ENOUGH, _ZOOM = 4, 1 / 64
# For a run that has not arrived: it left the domain or settled elsewhere, or it was still moving.
ELSEWHERE, UNDECIDED = -1, -2
# The work that finding converging starts may take, in rough nanoseconds.
_MAX_EFFORT = 3e9
# Once its steps are spent, a simulation goes on with only a few runs, to find how long they take.
_FEW = 64
# The runs still going may be given up once they are this share of those that have arrived.
_UNFINISHED_SHARE = 0.01
# A run has settled once its range changes by less than this share of its distance, per step.
_SETTLED = 0.1 / MAX_STEPS
# Runs are tested for arrival only every so many steps, since the test costs as much as a step.
_STRIDE = 4


class ConvergingStarts(NamedTuple):
    points: Array
    weights: Array  # the share of the domain that each stands for
    max_steps: int  # well above the time that the slowest took to reach the core


def find_converging_starts(
    step: Step, core: Core | Trap, spectral_radius: float
) -> ConvergingStarts:
    """Starts whose runs reach the core: from the domain, then from smaller boxes until some do."""
    domain, center, random = step.domain, core.frame.center, np.random.default_rng(0)
    patience = int(min(40 + 2 / (1 - spectral_radius), MAX_STEPS))
    box, count, steps = domain, _SAMPLES, _MAX_EFFORT / step_cost(step)
    points, weights, slowest = np.zeros((0, len(center))), np.zeros(0), 0
    reach, least = domain.widths, core.radius * core.frame.half_widths_upper
    while True:
        starts = box.sample(count, random)
        times = arrival_times(step, core, starts, core.contains, steps, patience)
        found, outside = starts[times >= 0], ~box.contains(points)
        weight = np.prod(box.widths / domain.widths) / count
        points = np.vstack([points[outside], found])
        weights = np.append(weights[outside], np.full(len(found), weight))
        slowest = max(slowest, times.max())
        if len(found) >= _ENOUGH or (reach <= least).all():
            return ConvergingStarts(points, weights, _last_step(slowest, patience))
        reach = np.maximum(reach * _ZOOM ** (1 / len(center)), least)
        box = Box(*np.clip([center - reach, center + reach], domain.low, domain.high))
        count, steps = _SAMPLES // 4, steps / 2


def arrival_times(
    step: Step,
    core: Core | Trap,
    starts: Array,
    in_goal: Callable[[Array], BoolArray],
    steps: float,
    patience: int = MAX_STEPS,
) -> IntArray:
    """A time step at which each run is in the goal, or else ELSEWHERE or UNDECIDED.

    A run goes on for as long as it keeps moving, so a small goal or a slow loop hides no arrival.
    Only the last few are given up, `patience` steps or more after the latest arrival.
    `steps` limits the work, summed over the runs.
    """
    domain, tolerance = step.domain, min(basin_settings(step, core).tolerance, 1e-4)
    points, running, times = starts, np.arange(len(starts)), np.full(len(starts), UNDECIDED)
    swept = _SweptBoxes(core, len(starts))
    time, last, spent = 0, MAX_STEPS, 0
    while len(running) and time < MAX_STEPS and spent < 1.5 * steps:
        if time % _STRIDE == 0:
            arrived, settled = in_goal(points), swept.have_settled(time, running, points)
            times[running[settled]], times[running[arrived]] = ELSEWHERE, time
            last = _last_step(time, patience) if arrived.any() else last
            points, running = points[~(arrived | settled)], running[~(arrived | settled)]
            if time >= last and len(running) <= _UNFINISHED_SHARE * (times >= 0).sum():
                break
        successors = step.at(points, tolerance)
        stays = np.isfinite(successors.error[:, 0]) & domain.contains(successors.value)
        times[running[~stays]] = ELSEWHERE
        points, running, time = successors.value[stays], running[stays], time + 1
        if (spent := spent + max(len(running), _FEW)) > steps:
            points, running = points[:_FEW], running[:_FEW]
    return times


def _last_step(arrival: int, patience: int) -> int:
    return int(min(arrival + arrival // 2 + patience, MAX_STEPS))


class _SweptBoxes:
    """The box that each run sweeps, in the core's coordinates, over windows that double in length.

    At rest the box is a point, and on a cycle it is the same as in the window before.
    """

    def __init__(self, core: Core | Trap, count: int) -> None:
        self.frame, self.window_end = core.frame, 4 * _STRIDE
        # A box is its upper corner, followed by the negative of its lower one.
        self.boxes = np.full((count, 2 * core.frame.dimension), -np.inf)
        self.earlier = self.boxes.copy()

    def have_settled(self, time: int, running: IntArray, points: Array) -> BoolArray:
        offsets = (points - self.frame.center) @ self.frame.metric.T
        corners = np.hstack([offsets, -offsets])
        self.boxes[running] = boxes = np.maximum(self.boxes[running], corners)
        if time < self.window_end:
            return np.zeros(len(running), bool)
        sizes = np.add(*np.hsplit(boxes, 2)).max(axis=1)
        changes = np.abs(boxes - self.earlier[running]).max(axis=1)
        self.earlier[running], self.boxes[running], self.window_end = boxes, corners, 2 * time
        return np.minimum(sizes, changes) <= _SETTLED * time / 2 * boxes.max(axis=1)
