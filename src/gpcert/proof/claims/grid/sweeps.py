"""The backward recursion bounds the probability of success from every start at once.

It may stop after any number of sweeps. See docs/proofs/grid.md.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray
from gpcert._jit.ranges import PerTeam, for_ranges
from gpcert._jit.short_rows import MIX_WIDTH
from gpcert._jit.threads import in_threads, thread_count
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import MAX_HORIZON
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.grid.mesh import NODES, Mesh, around_nodes, cell_corners
from gpcert.proof.claims.grid.moments import GridLoop, planar
from gpcert.proof.claims.grid.step import GridSettings, PackedGridStep, prepare_step
from gpcert.proof.claims.grid.tiles import (
    CAPPED,
    FALL,
    FREE,
    LEAST,
    MOST,
    RAISED,
    RISE,
    WORK,
    GridFunction,
    SweepRules,
    new_scratch,
    step_tiles,
)
from gpcert.proof.claims.reach.events import Events, events, question_of

# The limits on a grid's size, which keep an edited file from running for hours. Work is counted in
# steps of one tile that is not flat. Where the noise spans many cells, a step also costs a unit of
# "wide" work for every so many tiles that it reads.
MAX_WORK, MAX_WIDE_WORK, MAX_WIDE_WORK_PER_SWEEP = 1e6, 3e6, 5e5
_FLAT_WORK, _SWEEP_WORK, _TILES_READ_PER_WORK = 0.03, 10.0, 64
_LEAST_CHUNK, _CHUNKS_PER_THREAD = 16, 10


class TooFineError(ProofError):
    """A single sweep of the grid would take minutes."""


class NodeValues(NamedTuple):
    """The probability from each node, or a bound on it, for runs that step 0 does not settle."""

    values: Array
    sweeps: int


class SweepReport(NamedTuple):
    """How far a recursion has come."""

    done: int  # sweeps
    change: float  # the most that the last one moved a node
    spent: float  # as a share of the limits on work


# Called after each sweep. It returns whether to stop there.
Watcher = Callable[[SweepReport], bool]


def sweep_limit(problem: Problem) -> int:
    return int(min(question_of(problem).horizon, MAX_HORIZON))


class GridRecursion:
    """`report` is called with the fraction of the preparation that is done.

    `lower` and `upper` take at most `count` sweeps, which must not exceed `sweep_limit`.
    """

    def __init__(
        self, loop: GridLoop, mesh: Mesh, settings: GridSettings, report: Callable[[float], None]
    ) -> None:
        self.problem, self.mesh, self.settings = loop.problem, mesh, settings
        self._question, self._plane = question_of(loop.problem), planar(mesh)
        self._sensor_risk = loop.sensor_risk
        self.step, self.blurs, self.excess = prepare_step(loop, self._plane, settings, report)
        read = self.step.tiles["read"]
        self._wide_costs = (read["stop"] - read["start"]).prod(axis=1) // _TILES_READ_PER_WORK
        if self._wide_costs[self.step.tiles["usable"]].sum() > MAX_WIDE_WORK_PER_SWEEP:
            raise TooFineError("the grid is finer, beside the noise, than any search would keep")
        self._scratch = [new_scratch(self.step) for _ in range(thread_count())]
        # What the question's sets do at the last step, and at each earlier one.
        self.events = in_threads(self._events_around_nodes, (True, False))
        self.work = self.wide_work = 0.0

    def lower(self, count: int, watch: Watcher) -> NodeValues:
        last, earlier = (self.roles(each.all_win, each.may_fail) for each in self.events)
        rules = self.rules(0.0, self.settings.lower_flat)
        onward, least = np.zeros(self._plane.shape), np.ones(self._plane.shape)
        done, fall = 0, math.inf
        for done, fall in self.sweeps(self.step, rules, last, earlier, onward, count, watch):  # noqa: B007
            if self._question.success.per_step:
                np.minimum(least, onward, out=least)
        if not self._question.success.wins_on_arrival:
            onward = self._after_the_rest(onward, done, fall, rules.floor)
        return NodeValues(self.on_mesh(np.minimum(least, onward)) - self._leak(done), done)

    def upper(self, count: int, watch: Watcher) -> NodeValues:
        """Found as a lower bound on the probability's negative."""
        last, earlier = (self.roles(each.all_fail, each.may_win) for each in self.events)
        rules = self.rules(-1.0, self.settings.upper_flat)
        # From a probability of 1 everywhere, the sweeps come down to the endless one.
        endless = self._question.horizon == math.inf
        last = earlier if endless else last
        onward, done, fall = np.full(self._plane.shape, -1.0), 0, math.inf
        best = cell_corners(onward).min(axis=0)
        for done, fall in self.sweeps(self.step, rules, last, earlier, onward, count, watch):  # noqa: B007
            if self._question.success.per_step:
                np.maximum(best, cell_corners(onward).min(axis=0), out=best)
        if self._question.success.per_step:
            onward = around_nodes(best, np.minimum, (0, 1))
        elif not self._question.success.fails_outside and not endless:
            onward = self._after_the_rest(onward, done, fall, rules.floor)
        return NodeValues(self._leak(done) - self.on_mesh(onward), done)

    def rules(self, floor: float, flat: float) -> SweepRules:
        tails = 3.1 * self.settings.precision
        return SweepRules(floor, flat + 2 * tails, tails)

    def roles(self, raised: BoolArray, capped: BoolArray) -> np.ndarray:
        """The role of each node of the planar grid, from flags on the nodes of the mesh."""
        roles = np.where(raised, RAISED, np.where(capped, CAPPED, FREE)).astype(np.int8)
        return np.broadcast_to(roles.reshape(len(roles), -1), self._plane.shape).copy()

    def sweeps(
        self,
        step: PackedGridStep,
        rules: SweepRules,
        last: np.ndarray,
        earlier: np.ndarray,
        onward: Array,
        count: int,
        watch: Watcher,
    ) -> Iterator[tuple[int, float]]:
        """Step `onward` back in time, in place, with the roles of the last and the earlier steps.

        After each sweep, yield its number and the most that a node fell.
        """
        old, new = (self._function(rules.floor + (last == RAISED)) for _ in range(2))
        scratch, work, wide_work = PerTeam(self._scratch.__getitem__), 0.0, 0.0
        chunk = max(len(step.tiles) // (_CHUNKS_PER_THREAD * thread_count()), _LEAST_CHUNK)
        for done in range(1, count + 1):
            arguments = step, rules, earlier, old, new, onward, scratch
            unread = step, earlier, old.values, new.values
            for_ranges(step_tiles, arguments, len(step.tiles), chunk, constant=unread)
            old, new = new, old
            fall, rise = (old.summary[..., column].max() for column in (FALL, RISE))
            yield done, (fall if done > 1 else math.inf)

            work += old.summary[..., WORK].sum() + _FLAT_WORK * len(step.tiles) + _SWEEP_WORK
            wide_work += (old.summary[..., WORK].ravel() * self._wide_costs).sum()
            spent = max(work / MAX_WORK, wide_work / MAX_WIDE_WORK)
            if watch(SweepReport(done, max(fall, rise), spent)):
                break
        self.work, self.wide_work = self.work + work, self.wide_work + wide_work

    def on_mesh(self, values: Array) -> Array:
        """Values on the planar grid, less the idle state that a loop with one state was given."""
        return values if len(self.mesh.edges) == 2 else values.min(axis=1)

    def _events_around_nodes(self, last: bool) -> Events:
        """On the open cells around each node, since the noise gives their faces no probability."""
        judged, boxes = self._question.success.fails_outside, self.mesh.cell_boxes()
        cells = events(self.problem, *boxes, judged=judged, last=last, faces=False)
        joins, axes = (np.logical_and, np.logical_or) * 2, range(len(self.mesh.edges))
        return Events(*(around_nodes(x, join, axes) for x, join in zip(cells, joins, strict=True)))

    def _after_the_rest(self, onward: Array, done: int, fall: float, floor: float) -> Array:
        """No sweep that is left could lose more than the last one did."""
        left = self._question.horizon - done
        loss = left * fall * UP + 1e-15 if left else 0.0
        return onward - loss if loss < 1 else np.full_like(onward, floor)

    def _leak(self, done: int) -> float:
        """The risk that the sensors' noise is not confined, at a step that the bounds rest on."""
        horizon = self._question.horizon
        return min(self._sensor_risk * (done if horizon == math.inf else horizon) * UP, 1.0)

    def _function(self, values: Array) -> GridFunction:
        down, across = self._plane.tiles
        summary, by_tile = np.zeros((down, across, 5)), values.reshape(down, NODES, across, NODES)
        summary[..., LEAST], summary[..., MOST] = by_tile.min(axis=(1, 3)), by_tile.max(axis=(1, 3))
        return GridFunction(np.append(values, np.zeros(MIX_WIDTH)), summary)
