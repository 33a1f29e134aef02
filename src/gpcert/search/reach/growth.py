"""The search for a large region of starts whose tubes prove the question's probability."""

from typing import NamedTuple

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array, IntArray
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.reach.region import SPARE, TubeRegion
from gpcert.proof.claims.reach.tracer import Goal, Style, box_starts
from gpcert.proof.claims.reach.walls import no_cuts
from gpcert.search.leaves import Leaves, refined
from gpcert.search.reach.prover import Prover
from gpcert.search.reach.rounds import MAX_TREE_NUMBERS, MEMORY, Rounds
from gpcert.search.tree import GrowingTree

# The cap on work, in rough nanoseconds of one core.
_MAX_EFFORT = 1.2e10
# The search ends when the volume that it seems to miss is this share of what it has.
_MISSING = 0.005
# A cell whose centre is not proved inherits this share of its parent's hope.
_FADING = 0.15
# One that is taken on trust inherits this share. Below one half, its centre is tried.
_TRUST = 0.6
# The hope of a cell that is cut through its middle.
_CUT_HOPE = 0.15
_DIVES_PER_STATE = 5
_TRIAL_POINTS, _TRIAL_STEPS = 512, 2**18
# The half-sides of the cells that styles are tried on, as shares of the domain's widths.
_TRIAL_CELLS = (0, 0.005, 0.015, 0.03)
# Until the tree has this many nodes, a cell has hope if it holds a point of the trial's.
_SEEDED_NODES = 4096


class Trial(NamedTuple):
    """Single starts spread over the domain, their lower bounds, and the share that is proved."""

    points: Array
    lower: Array
    share: float


def trial(prover: Prover) -> Trial:
    points = prover.problem.domain.sample(_trial_size(prover), np.random.default_rng(0))
    lower = prover.lower_bounds(points)
    return Trial(points, lower, float(np.mean(lower >= prover.question.probability)))


def _trial_size(prover: Prover) -> int:
    return min(_TRIAL_POINTS, 16 + _TRIAL_STEPS // (prover.horizon + 1))


def grow_region(prover: Prover, budget: Budget) -> TubeRegion:
    """Cover as much as the budget allows of the starts that tubes can prove."""
    growth = _Growth(prover, Rounds(prover, budget.executor))
    with budget.interruptible():
        growth.run(budget)
    return TubeRegion(prover.hub, growth.style, growth.tree.region())


class _Growth:
    def __init__(self, prover: Prover, rounds: Rounds) -> None:
        self.prover, self.rounds = prover, rounds
        self.tree = GrowingTree(_possible_starts(prover))
        self.goal = Goal(SPARE * prover.allowed_risk, SPARE * prover.allowed_risk)
        self.style, self.seeds = self._best_style()
        self.settled = 0.0  # the share of the root that closed leaves prove

    def run(self, budget: Budget) -> None:
        tree, rounds = self.tree, self.rounds
        # For one fixed plant, steps cost more and the edge of what can be proved is less sharp.
        laxity, patience = (2, 3) if self.prover.problem.is_about_fixed_plant else (1, 1)
        leaves = self._dive(self._try(np.zeros(1, np.int64), np.ones(1)))
        while len(leaves.cells) and tree.count * tree.domain.dimension <= MAX_TREE_NUMBERS:
            shares = tree.shares(leaves.cells)
            negligible = laxity * _MISSING * float(self.settled + leaves.kept @ shares) + 1e-7
            accuracy = negligible / max(float(leaves.hope @ shares), negligible)
            done = max(rounds.effort / (patience * _MAX_EFFORT), accuracy)
            budget.report("Following tubes", budget.fraction(done))
            if budget.stops(satisfied=done >= 1):
                return
            leaves = refined(tree, leaves, self._try, rounds.largest)

    def _dive(self, leaves: Leaves) -> Leaves:
        """Divide the cell at the hub until one is proved, so that the region is soon not empty."""
        tree, frame = self.tree, self.prover.frame
        for _ in range(_DIVES_PER_STATE * tree.domain.dimension):
            if frame is None or tree.accepted.any():
                break
            at_hub = leaves.cells == tree.leaves_below(np.zeros(1, np.int64), frame.center[None])
            if not at_hub.any():
                break
            leaves = leaves.where(~at_hub).joined(refined(tree, leaves.where(at_hub), self._try, 4))
        return leaves

    def _best_style(self) -> tuple[Style, Array]:
        """The style that proves most of a sample of cells, and the centres that it proves."""
        root, frame = self.tree.domain, self.prover.frame
        points = root.sample(_trial_size(self.prover), np.random.default_rng(0))
        if frame is not None:
            # A small region may hold none of the even sample.
            near = np.geomspace(1e-3, 1, len(points) // 4)[:, None]
            points = np.vstack([points, frame.center + near * (points[: len(near)] - frame.center)])
        points = points[root.contains(points)]
        radii = np.outer(_TRIAL_CELLS, root.widths)[:, None]
        low, high = (np.clip(points + sign * radii, root.low, root.high) for sign in (-1, 1))
        starts = box_starts(np.concatenate(low), np.concatenate(high))
        styles = self.prover.styles(MEMORY)
        risks = [self.prover.follow(starts, style, self.goal).risks for style in styles]
        proved = np.array(risks) <= self.goal.enough
        best = int(proved.sum(axis=1).argmax())
        return styles[best], points[proved[best, : len(points)]]

    def _try(self, cells: IntArray, inherited: Array) -> Leaves:
        tree, cuts = self.tree, no_cuts(len(cells), self.tree.domain.dimension, growing=True)
        starts = box_starts(tree.low[cells], tree.high[cells], cuts)
        outcomes = self.rounds.follow(starts, self.style, self.goal)
        proved, gains = outcomes.risks <= self.goal.enough, outcomes.growth
        tree.accept(cells[proved], cuts.planes[proved], cuts.counts[proved])

        # How far across the cell its deepest cut goes, from 0 to 1.
        used = np.arange(cuts.planes.shape[1]) < cuts.counts[:, None]
        depth = (0.5 - 0.5 * cuts.planes[:, :, -1]).max(axis=1, where=used, initial=0.0)
        hope = _CUT_HOPE * np.minimum(2 * depth, 1.0) ** 2
        hope[~proved] = _TRUST * inherited[~proved]
        doubtful = ~proved & (hope < 0.5)
        hope[doubtful] = np.maximum(
            _FADING * inherited[doubtful], self._signs_of_life(cells[doubtful])
        )
        kept, stays = proved * (1 - depth), (hope > 0) & tree.can_split(cells, gains.argmax(axis=1))
        self.settled += kept[~stays] @ tree.shares(cells[~stays])
        return Leaves(cells, gains, kept, hope, hope).where(stays)

    def _signs_of_life(self, cells: IntArray) -> Array:
        """1 for a cell whose centre is proved, and ½ for one that holds another proved point."""
        low, high = self.tree.low[cells], self.tree.high[cells]
        centers = box_starts(0.5 * (low + high), 0.5 * (low + high))
        is_proved = self.rounds.follow(centers, self.style, self.goal).risks <= self.goal.enough
        seeds = self.seeds if self.tree.count <= _SEEDED_NODES else self.seeds[:0]
        holds = np.all((low[:, None] <= seeds) & (seeds <= high[:, None]), axis=2)
        return np.where(is_proved, 1.0, 0.5 * np.any(holds, axis=1))


def _possible_starts(prover: Prover) -> Box:
    """The domain, or its part in the target's box if a run must start in the target."""
    domain, question = prover.problem.domain, prover.question
    if question.target is None or (question.when in ("end", "within") and question.horizon > 0):
        return domain
    outer = bounding_box(question.target)
    return Box(*np.clip([outer.low, outer.high], domain.low, domain.high))
