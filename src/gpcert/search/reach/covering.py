"""The search for one lower bound over all of the question's starts."""

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array, IntArray
from gpcert.model.questions.reach import Region
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.reach.events import is_target, placement
from gpcert.proof.claims.reach.region import SPARE, StartCover
from gpcert.proof.claims.reach.tracer import Goal, Style, box_starts, success_lower
from gpcert.search.reach.prover import Prover
from gpcert.search.reach.rounds import MAX_TREE_NUMBERS, MEMORY, Rounds
from gpcert.search.tree import GrowingTree

# The caps on work, in rough nanoseconds of one core: before the verdict is known, and after.
_MAX_EFFORT, _POLISHING_EFFORT = 2e10, 1e9
# A share of the allowed risk that is not worth any work.
_NEGLIGIBLE = 1e-3
_TRIAL_POINTS = 128


def cover_starts(prover: Prover, budget: Budget) -> StartCover:
    """A bound near the least that the starts' own tubes would give, one by one."""
    best = StartCover(prover.hub, prover.styles(MEMORY)[0], (), 0.0)
    if not all(np.isfinite(bounding_box(start).widths).all() for start in prover.question.start):
        return best
    rounds, allowed = Rounds(prover, budget.executor), SPARE**2 * prover.allowed_risk
    with budget.interruptible():
        style, floor = _best_style(rounds)
        covers = [_Cover(rounds, start, style) for start in prover.question.start]
        while True:
            worst = max(cover.risks.max(initial=0.0) for cover in covers)
            if (lower := float(success_lower(np.array(worst / SPARE)))) > best.lower:
                trees = tuple(cover.tree.region() for cover in covers)
                best = StartCover(prover.hub, style, trees, lower)
            floor = max(floor, *(cover.floor for cover in covers))
            wanted = 1.1 * floor + _NEGLIGIBLE * allowed
            in_doubt = floor <= allowed < worst
            spent = rounds.effort / (_MAX_EFFORT if in_doubt else _POLISHING_EFFORT)
            budget.report("Following tubes", spent)
            if budget.stops(satisfied=spent >= 1):
                return best
            if not sum(c.refine(min(wanted, allowed) if in_doubt else wanted) for c in covers):
                return best


def _best_style(rounds: Rounds) -> tuple[Style, float]:
    """The tightest style that does about as well as any on a sample of starts, and its risk."""
    prover, random, parts = rounds.prover, np.random.default_rng(0), []
    for start in prover.question.start:
        outer = bounding_box(start)
        points = np.vstack([outer.center, outer.sample(_TRIAL_POINTS, random)])
        parts.append(points[start.contains(points)])
    starts, styles = box_starts(np.vstack(parts), np.vstack(parts)), prover.styles(MEMORY)
    goal = Goal(_NEGLIGIBLE * prover.allowed_risk)
    risks = np.array([rounds.follow(starts, style, goal).risks.max(initial=0) for style in styles])
    best = np.flatnonzero(risks <= 1.05 * risks.min() + 10 * goal.enough)[-1]
    return styles[best], float(risks[best])


class _Cover:
    """The leaves that may meet one set of starts. `floor` is the largest risk of a single start."""

    def __init__(self, rounds: Rounds, start: Region, style: Style) -> None:
        self.rounds, self.start, self.style = rounds, start, style
        self.tree, self.floor = GrowingTree(bounding_box(start)), 0.0
        self.cells, self.risks, self.axes = self._try(np.zeros(1, np.int64))

    def refine(self, wanted: float) -> int:
        """Halve some of the leaves whose risk is above `wanted`. Returns how many."""
        tree = self.tree
        worth = (self.risks > wanted) & tree.can_split(self.cells, self.axes)
        chosen = worth & self.rounds.choose(self.risks * worth)
        if not chosen.any() or tree.count * tree.domain.dimension > MAX_TREE_NUMBERS:
            return 0
        opened = self._try(tree.split(self.cells[chosen], self.axes[chosen]))
        parts = zip((self.cells, self.risks, self.axes), opened, strict=True)
        self.cells, self.risks, self.axes = (np.append(old[~chosen], new) for old, new in parts)
        return int(chosen.sum())

    def _try(self, cells: IntArray) -> tuple[IntArray, Array, IntArray]:
        cells = cells[placement(self.start, self.tree.low[cells], self.tree.high[cells])[1]]
        low, high, prover = self.tree.low[cells], self.tree.high[cells], self.rounds.prover
        goal = Goal(_NEGLIGIBLE * prover.allowed_risk)
        in_target = is_target(self.start, prover.problem)
        outcomes = self.rounds.follow(box_starts(low, high, in_target=in_target), self.style, goal)
        probes = 0.5 * (low + high)
        probes = probes[(outcomes.risks > self.floor) & self.start.contains(probes)]
        probed = self.rounds.follow(
            box_starts(probes, probes, in_target=in_target), self.style, goal
        )
        self.floor = probed.risks.max(initial=self.floor)
        return cells, outcomes.risks, outcomes.growth.argmax(axis=1)
