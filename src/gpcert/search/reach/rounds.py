"""What the searches over cells share. They propose; only the tracer's bounds accept."""

from concurrent.futures import Executor
from functools import partial

import numpy as np

from gpcert._base.values import Array, BoolArray
from gpcert.proof.claims.reach.following import Outcomes, Starts
from gpcert.proof.claims.reach.tracer import Goal, Style, Tracer, box_starts
from gpcert.proof.claims.reach.walls import Cuts
from gpcert.search.reach.prover import Prover
from gpcert.search.workers import Arrays, WorkerPool

MEMORY = 12
# A search ends when its tree has this many nodes, times the number of states.
MAX_TREE_NUMBERS = 8_000_000

_MAX_ROUND = 2**15
_MAX_ROUND_EFFORT = 6e9


class Rounds:
    """Follows tubes a round at a time. `effort` is their work so far, in rough nanoseconds."""

    def __init__(self, prover: Prover, executor: Executor | None) -> None:
        self.prover, self.effort = prover, 0.0
        self._pool = WorkerPool(executor, prover, partial(Tracer, prover.problem, prover.hub))

    def follow(self, starts: Starts, style: Style, goal: Goal) -> Outcomes:
        """As `Tracer.follow`, for boxes."""
        cuts = starts.cuts
        work = partial(_follow_boxes, style, goal, cuts.growing, starts.in_target)
        rows = starts.lows, starts.highs, cuts.planes, cuts.counts
        cuts.planes[:], cuts.counts[:], *columns = self._pool.run(work, rows)
        outcomes = Outcomes(*columns)
        self.effort += self.prover.step_cost * int((outcomes.steps + 1).sum())
        return outcomes

    @property
    def largest(self) -> int:
        """The most cells that a round should try."""
        return min(
            _MAX_ROUND,
            16 + int(_MAX_ROUND_EFFORT / self.prover.step_cost / (self.prover.horizon + 1)),
        )

    def choose(self, priorities: Array) -> BoolArray:
        """A round's worth of the leaves that come first."""
        size = min(max(len(priorities) // 4, 32), self.largest // 2)
        chosen = np.zeros(len(priorities), bool)
        chosen[np.argsort(-priorities, kind="stable")[:size]] = True
        return chosen


def _follow_boxes(
    style: Style, goal: Goal, growing: bool, in_target: bool, tracer: Tracer, *rows: np.ndarray
) -> Arrays:
    low, high, planes, counts = rows
    starts = box_starts(low, high, Cuts(planes, counts, growing), in_target=in_target)
    return planes, counts, *tracer.follow(starts, style, goal)
