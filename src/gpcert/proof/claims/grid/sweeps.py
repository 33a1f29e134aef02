"""The backward recursion: bounds for every start at once, after all the steps."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array
from gpcert._jit.ranges import PerTeam, for_ranges
from gpcert._jit.short_rows import MIX_WIDTH
from gpcert._jit.threads import in_threads, thread_count
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import MAX_HORIZON, ReachQuestion
from gpcert.proof.arithmetic.rounding import UP
from gpcert.proof.claims.grid.blur import MAX_PRECISION, MIN_PRECISION
from gpcert.proof.claims.grid.mesh import NODES, Mesh, around_nodes, cell_corners
from gpcert.proof.claims.grid.motion import Dynamics, planar
from gpcert.proof.claims.grid.plan import Plan, make_plan
from gpcert.proof.claims.grid.roles import node_roles
from gpcert.proof.claims.grid.tiles import (
    FALL,
    LEAST,
    MOST,
    RAISED,
    RISE,
    WORK,
    Function,
    Rules,
    new_scratch,
    step_tiles,
)
from gpcert.proof.claims.reach.events import question_of

# Work is counted in steps of one resolved tile. A recursion that has had this much stops early.
MAX_WORK = 1e6
_FLAT_WORK, _SWEEP_WORK = 0.03, 10.0
# Where the noise spans many cells, a step costs that much again for every so many tiles it reads.
_TILES_READ_PER_WORK = 64
MAX_WIDE_WORK, MAX_WIDE_WORK_PER_SWEEP = 3e6, 5e5
# With no horizon, errors are budgeted as if runs were this long.
_ENDLESS_STEPS = 300
_LONG_HORIZON = 200
_LEAST_CHUNK, _CHUNKS_PER_THREAD = 16, 10
_PLANNING_SHARE = 0.16  # of the time, roughly

# Called with the fraction of the work that is done. It may raise, to give up.
Monitor = Callable[[float], None]


class TooFineError(ProofError):
    """A single sweep of the grid would take minutes."""


class Side(NamedTuple):
    """The probability from each node, or a bound on it, for runs that step 0 does not settle."""

    values: Array
    sweeps: int


def error_scale(problem: Problem) -> float:
    """Shortcuts may cost a small part of this, in probability. On a line, accuracy is cheap."""
    wanted = question_of(problem).probability
    scale = min(wanted, 1 - wanted, 0.05) * (0.01 if len(problem.states) == 1 else 1.0)
    return max(scale, 1e-6)


def sweep_limit(question: ReachQuestion) -> int:
    return int(min(question.horizon, MAX_HORIZON))


class Recursion:
    """The proof step of the grid method."""

    def __init__(self, dynamics: Dynamics, mesh: Mesh, monitor: Monitor) -> None:
        problem = dynamics.problem
        self._question, self._scale = question_of(problem), error_scale(problem)
        self._mesh, self._plane, self._monitor = mesh, planar(mesh), monitor
        self._endless = self._question.horizon == math.inf
        steps = _ENDLESS_STEPS if self._endless else max(self._question.horizon, 20)
        self._step_error = self._scale / steps
        self._precision = min(max(self._step_error / 5000, MIN_PRECISION), MAX_PRECISION)
        self._plan, self._unbiased_plan = make_plan(
            dynamics, self._plane, self._precision, lambda done: monitor(_PLANNING_SHARE * done)
        )
        read = self._plan.tiles["read"]
        self._wide_costs = (read["stop"] - read["start"]).prod(axis=1) // _TILES_READ_PER_WORK
        if self._wide_costs[self._plan.tiles["usable"]].sum() > MAX_WIDE_WORK_PER_SWEEP:
            raise TooFineError("the grid is finer, beside the noise, than any search would keep")
        self._scratch = [new_scratch(self._plan) for _ in range(thread_count())]
        self._last, self._earlier = in_threads(
            lambda last: node_roles(problem, mesh, last=last), (True, False)
        )
        self._finished = 0
        self.work = self.wide_work = 0.0

    def lower(self, sweeps: int | None = None) -> Side:
        """After so many sweeps, or by default when more would change little."""
        rules, roles = self._rules(0.0, 0.03), (self._last.lower, self._earlier.lower)
        onward, fall, done = np.zeros(self._plane.shape), math.inf, 0
        least = np.ones_like(onward)
        for done, fall in self._sweeps(self._plan, rules, *roles, onward, sweeps):  # noqa: B007
            if self._question.success.per_step:
                np.minimum(least, onward, out=least)
        if not self._question.success.wins_on_arrival:
            onward = self._after_the_rest(onward, done, fall, rules)
        return Side(self._on_mesh(np.minimum(least, onward)), done)

    def upper(self, sweeps: int | None = None) -> Side:
        """Found as a lower bound on the probability's negative."""
        rules, earlier = self._rules(-1.0, 0.1), self._earlier.upper
        # From a probability of 1 everywhere, the sweeps come down to the endless one.
        last = earlier if self._endless else self._last.upper
        onward, fall, done = np.full(self._plane.shape, -1.0), math.inf, 0
        best = cell_corners(onward).min(axis=0)
        for done, fall in self._sweeps(self._plan, rules, last, earlier, onward, sweeps):  # noqa: B007
            if self._question.success.per_step:
                np.maximum(best, cell_corners(onward).min(axis=0), out=best)
        if self._question.success.per_step:
            onward = around_nodes(best, np.minimum, (0, 1))
        elif not self._question.success.fails_outside and not self._endless:
            onward = self._after_the_rest(onward, done, fall, rules)
        return Side(-self._on_mesh(onward), done)

    def estimate(self) -> Side:
        """The same recursion with its bias removed instead of bounded. It proves nothing."""
        rules, roles = self._rules(0.0, 0.1), (self._last.estimate, self._earlier.estimate)
        onward, done = np.zeros(self._plane.shape), 0
        least = np.ones_like(onward)
        for done, _ in self._sweeps(self._unbiased_plan, rules, *roles, onward, None):  # noqa: B007
            if self._question.success.per_step:
                np.minimum(least, onward, out=least)
        return Side(self._on_mesh(np.minimum(least, onward)), done)

    def _rules(self, floor: float, flat_share: float) -> Rules:
        tails = 3.1 * self._precision
        if _LONG_HORIZON < self._question.horizon < math.inf:
            # The flat tiles' jitter must be small enough for the sweeps to settle.
            flat_share = 0.01
        return Rules(floor, flat_share * self._step_error + 2 * tails, tails)

    def _sweeps(
        self,
        plan: Plan,
        rules: Rules,
        last: np.ndarray,
        earlier: np.ndarray,
        onward: Array,
        count: int | None,
    ) -> Iterator[tuple[int, float]]:
        """Step `onward` back. After each sweep, yield its number and the most that a node fell."""
        old, new = (self._function(rules.floor + (last == RAISED)) for _ in range(2))
        limit, work, wide_work = sweep_limit(self._question), 0.0, 0.0
        scratch = PerTeam(self._scratch.__getitem__)
        chunk = max(len(plan.tiles) // (_CHUNKS_PER_THREAD * thread_count()), _LEAST_CHUNK)
        for done in range(1, 1 + (limit if count is None else count)):
            arguments = plan, rules, earlier, old, new, onward, scratch
            unread = plan, earlier, old.values, new.values
            for_ranges(step_tiles, arguments, len(plan.tiles), chunk, constant=unread)
            old, new = new, old
            fall, rise = (old.summary[..., column].max() for column in (FALL, RISE))
            yield done, (fall if done > 1 else math.inf)

            left = _ENDLESS_STEPS if self._endless else limit - done
            work += old.summary[..., WORK].sum() + _FLAT_WORK * len(plan.tiles) + _SWEEP_WORK
            wide_work += (old.summary[..., WORK].ravel() * self._wide_costs).sum()
            spent = max(work / MAX_WORK, wide_work / MAX_WIDE_WORK)
            self._report(done / count if count else max(done / (done + left), spent))
            # Tiles that turn flat and back keep the values moving by a few times `flat`.
            allowed = 2.5 * rules.flat * left if self._endless else 0.03 * self._scale
            settled = max(fall, rise) * left <= allowed
            if count is None and done > 1 and (settled or spent > 1):
                break
            if count and 1 < done < count and spent > 1.25:
                raise ProofError("the grid's sweeps take more work than any search would give them")
        self.work, self.wide_work = self.work + work, self.wide_work + wide_work
        self._finished += count != 0

    def _after_the_rest(self, onward: Array, done: int, fall: float, rules: Rules) -> Array:
        """No later sweep can lose more than the last one did."""
        left = self._question.horizon - done
        loss = left * fall * UP + 1e-15 if left else 0.0
        return onward - loss if loss < 1 else np.full_like(onward, rules.floor)

    def _on_mesh(self, values: Array) -> Array:
        return values if len(self._mesh.edges) == 2 else values.min(axis=1)

    def _function(self, values: Array) -> Function:
        down, across = self._plane.tiles
        summary, by_tile = np.zeros((down, across, 5)), values.reshape(down, NODES, across, NODES)
        summary[..., LEAST], summary[..., MOST] = by_tile.min(axis=(1, 3)), by_tile.max(axis=(1, 3))
        return Function(np.append(values, np.zeros(MIX_WIDTH)), summary)

    def _report(self, fraction: float) -> None:
        sweeping = (self._finished + min(fraction, 1.0)) / 3
        self._monitor(_PLANNING_SHARE + (1 - _PLANNING_SHARE) * sweeping)
