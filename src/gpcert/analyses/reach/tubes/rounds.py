"""What the searches over cells share. They propose; only the tracer's bounds accept."""

import numpy as np

from gpcert.analyses.reach.tubes.following import Outcomes, Starts
from gpcert.analyses.reach.tubes.prover import Prover
from gpcert.analyses.reach.tubes.tracer import Goal, Style
from gpcert.system.effort import step_cost
from gpcert.values import Array, BoolArray

MEMORY = 12
# A search ends when its tree has this many nodes, times the number of states.
MAX_TREE_NUMBERS = 8_000_000

_MAX_ROUND = 2**14
_MAX_ROUND_STEPS = 2**22


class Rounds:
    """Follows tubes a round at a time. `effort` is their work so far, in rough nanoseconds."""

    def __init__(self, prover: Prover) -> None:
        self.prover, self.effort = prover, 0.0
        self._step_cost = step_cost(prover.enclosure)

    def follow(self, starts: Starts, style: Style, goal: Goal) -> Outcomes:
        outcomes = self.prover.follow(starts, style, goal)
        self.effort += self._step_cost * int((outcomes.steps + 1).sum())
        return outcomes

    def choose(self, priorities: Array) -> BoolArray:
        """A round's worth of the leaves that come first."""
        most = min(_MAX_ROUND, 8 + _MAX_ROUND_STEPS // (self.prover.horizon + 1))
        size = min(max(len(priorities) // 4, 32), most)
        chosen = np.zeros(len(priorities), bool)
        chosen[np.argsort(-priorities, kind="stable")[:size]] = True
        return chosen
