"""The search for one lower bound over all of the question's starts."""

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array, IntArray
from gpcert.model.questions.reach import Region
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.reach.events import is_target, placement
from gpcert.proof.claims.reach.following import TubeOutcomes, box_starts
from gpcert.proof.claims.reach.region import StartCover
from gpcert.proof.claims.reach.tube_bounds import TubeSettings, success_lower
from gpcert.proof.enclosure.pieces import MAX_PIECES
from gpcert.search.reach.planning import PIECES, suits_pieces
from gpcert.search.reach.prover import MAX_TREE_NUMBERS, RISK_MARGIN, TubeProver
from gpcert.search.tree import GrowingTree

# The caps on work, in rough nanoseconds of one core: before the verdict is known, and after.
_MAX_EFFORT, _POLISHING_EFFORT = 2e10, 1e9
# No work is spent to lower the risk by less than this share of the allowed risk.
_NEGLIGIBLE = 1e-3
_TRIAL_POINTS = 128


def cover_starts(prover: TubeProver, budget: Budget) -> StartCover:
    """Cells that cover the question's starts, with one lower bound on success from all of them.

    Cells are halved until that bound is near the one for the worst single start.
    """
    best = StartCover(prover.plan, prover.candidate_settings()[0], (), 0.0)
    if not all(np.isfinite(bounding_box(start).widths).all() for start in prover.question.start):
        return best
    allowed, earlier_effort = RISK_MARGIN**2 * prover.allowed_risk, prover.effort
    with budget.interruptible():
        settings, floor = _best_settings(prover, prover.pieces)
        for pieces in (PIECES, MAX_PIECES):
            if floor > allowed and pieces > prover.pieces and suits_pieces(prover.bounds):
                finer = _best_settings(prover, pieces)
                settings, floor = finer if finer[1] <= allowed else (settings, floor)
        covers = [_CoverSearch(prover, start, settings) for start in prover.question.start]
        while True:
            worst = max(cover.risks.max(initial=0.0) for cover in covers)
            if (lower := float(success_lower(np.array(worst / RISK_MARGIN)))) > best.lower:
                trees = tuple(cover.tree.region() for cover in covers)
                best = StartCover(prover.plan, settings, trees, lower)
            floor = max(floor, *(cover.floor for cover in covers))
            wanted, cap = 1.1 * floor + _NEGLIGIBLE * allowed, _POLISHING_EFFORT
            if floor <= allowed < worst:  # Smaller cells may yet change the verdict.
                wanted, cap = min(wanted, allowed), _MAX_EFFORT
            spent = (prover.effort - earlier_effort) / cap
            budget.report("Following tubes", spent)
            if budget.stops(satisfied=spent >= 1) or not sum(c.refine(wanted) for c in covers):
                return best


def _best_settings(prover: TubeProver, pieces: int) -> tuple[TubeSettings, float]:
    """The settings that suit a sample of the starts, and the largest risk in that sample.

    Among settings that do about equally well, it takes those that confine the noise most tightly.
    """
    random, parts = np.random.default_rng(0), []
    for start in prover.question.start:
        outer = bounding_box(start)
        points = np.vstack([outer.center, outer.sample(_TRIAL_POINTS // pieces**2, random)])
        parts.append(points[start.contains(points)])
    starts = box_starts(np.vstack(parts), np.vstack(parts))
    candidates = prover.candidate_settings(pieces=pieces)
    enough = _NEGLIGIBLE * prover.allowed_risk
    risks = [prover.follow_cells(starts, each, enough).risks.max(initial=0) for each in candidates]
    best = np.flatnonzero(np.array(risks) <= 1.05 * min(risks) + 10 * enough)[-1]
    return candidates[best], float(risks[best])


class _CoverSearch:
    """The leaves that may meet one set of starts. `floor` is the largest risk of a single start."""

    def __init__(self, prover: TubeProver, start: Region, settings: TubeSettings) -> None:
        self.prover, self.start, self.settings = prover, start, settings
        self.tree, self.floor = GrowingTree(bounding_box(start)), 0.0
        self.cells, self.risks, self.axes = self._try(np.zeros(1, np.int64))

    def refine(self, wanted: float) -> int:
        """Halve the worst of the leaves whose risk is above `wanted`. Returns how many."""
        tree, count = self.tree, min(max(len(self.cells) // 4, 32), self.prover.largest_round // 2)
        chosen = (self.risks > wanted) & tree.can_split(self.cells, self.axes)
        chosen[np.argsort(-self.risks * chosen, kind="stable")[count:]] = False
        if not chosen.any() or tree.count * tree.domain.dimension > MAX_TREE_NUMBERS:
            return 0
        opened = self._try(tree.split(self.cells[chosen], self.axes[chosen]))
        parts = zip((self.cells, self.risks, self.axes), opened, strict=True)
        self.cells, self.risks, self.axes = (np.append(old[~chosen], new) for old, new in parts)
        return int(chosen.sum())

    def _try(self, cells: IntArray) -> tuple[IntArray, Array, IntArray]:
        cells = cells[placement(self.start, self.tree.low[cells], self.tree.high[cells])[1]]
        low, high = self.tree.low[cells], self.tree.high[cells]
        outcomes, centers = self._follow(low, high), 0.5 * (low + high)
        centers = centers[(outcomes.risks > self.floor) & self.start.contains(centers)]
        self.floor = self._follow(centers, centers).risks.max(initial=self.floor)
        return cells, outcomes.risks, outcomes.growth.argmax(axis=1)

    def _follow(self, low: Array, high: Array) -> TubeOutcomes:
        prover = self.prover
        starts = box_starts(low, high, in_target=is_target(self.start, prover.problem))
        return prover.follow_cells(starts, self.settings, _NEGLIGIBLE * prover.allowed_risk)
