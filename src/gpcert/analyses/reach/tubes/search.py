"""The searches that choose cells for tubes. They propose; only the tracer's bounds accept."""

from typing import NamedTuple

import numpy as np

from gpcert.analyses.reach.events import bounding_box, is_target, placement
from gpcert.analyses.reach.tubes.following import Outcomes
from gpcert.analyses.reach.tubes.prover import Prover
from gpcert.analyses.reach.tubes.region import SPARE, StartCover, TubeRegion
from gpcert.analyses.reach.tubes.tracer import Goal, Style, box_starts, success_lower
from gpcert.analyses.reach.tubes.walls import Cuts, no_cuts
from gpcert.problem.reach import Region
from gpcert.search.budget import Budget
from gpcert.search.tree import GrowingTree
from gpcert.sets.box import Box
from gpcert.values import Array, BoolArray, IntArray

_MEMORY = 6
_TRIAL_POINTS = 512
_MAX_NODES = 2_000_000
_MAX_ROUND = 2**14
# Work is counted in steps of a tube, which take about a microsecond with four states.
_REGION_WORK = 1e7
_COVER_WORK = 3e6
# The search stops when the volume that its probes say it misses is this share of what it has.
_MISSING = 0.01
# A share of the allowed risk that is not worth any work.
_NEGLIGIBLE = 1e-3
# A cell whose probe fails inherits this share of its parent's promise.
_FADING = 0.2
_CUT_HOPE = 0.15
_SEEDED_NODES = 4096


class Trial(NamedTuple):
    """Single starts spread over the domain, their lower bounds, and the share that is proved."""

    points: Array
    lower: Array
    share: float


def trial(prover: Prover) -> Trial:
    points = prover.problem.domain.sample(_TRIAL_POINTS, np.random.default_rng(0))
    lower = prover.lower_bounds(points)
    return Trial(points, lower, float(np.mean(lower >= prover.question.probability)))


def grow_region(prover: Prover, budget: Budget) -> TubeRegion:
    """Cover as much as the budget allows of the starts that tubes can prove."""
    growth = _Growth(prover)
    try:
        growth.run(budget)
    except KeyboardInterrupt:
        budget.interrupted = True
    return TubeRegion(prover.frame, growth.style, growth.region)


class _Open(NamedTuple):
    """The leaves that may be worth halving."""

    cells: IntArray
    axes: IntArray
    hope: Array  # a guess at the share of the cell that could be proved
    covered: Array


class _Growth:
    def __init__(self, prover: Prover) -> None:
        self.prover, self.tree = prover, GrowingTree(_possible_starts(prover))
        self.goal = Goal(SPARE * prover.allowed_risk, SPARE * prover.allowed_risk)
        self.random, self.work = np.random.default_rng(0), 0
        self.style, self.region = prover.styles(_MEMORY)[0], self.tree.region()

    def run(self, budget: Budget) -> None:
        tree = self.tree
        self.style, self.seeds = self._best_style()
        leaves, covered = self._try(np.zeros(1, np.int64), np.ones(1))
        while True:
            self.region = tree.region()
            promise = leaves.hope * tree.shares(leaves.cells)
            missing = promise.sum()
            budget.report("Following tubes", self.work / _REGION_WORK)
            satisfied = self.work > _REGION_WORK or missing < _MISSING * covered + 1e-9
            if budget.stops(satisfied=satisfied) or missing == 0 or tree.count > _MAX_NODES:
                return
            chosen = _first_of(-promise, self.prover)
            children = tree.split(leaves.cells[chosen], leaves.axes[chosen])
            opened, gained = self._try(children, np.repeat(leaves.hope[chosen], 2))
            covered -= leaves.covered[chosen].sum()
            parts = zip(leaves, opened, strict=True)
            leaves = _Open(*(np.concatenate([old[~chosen], new]) for old, new in parts))
            covered += gained

    def _best_style(self) -> tuple[Style, Array]:
        """The style that proves most of a sample of small cells, and the points that it proves."""
        root, frame = self.tree.domain, self.prover.frame
        points = root.sample(_TRIAL_POINTS, self.random)
        if frame is not None:
            # A small region may hold none of the even sample.
            near = np.geomspace(1e-3, 1, _TRIAL_POINTS // 4)[:, None]
            points = np.vstack([points, frame.center + near * (points[: len(near)] - frame.center)])
        points = points[root.contains(points)]
        radii = np.outer([0, 0.005, 0.015, 0.03], root.widths)[:, None]
        low, high = (np.clip(points + sign * radii, root.low, root.high) for sign in (-1, 1))
        starts = box_starts(np.vstack(low), np.vstack(high))
        styles = self.prover.styles(_MEMORY)
        proved = [
            self.prover.follow(starts, s, self.goal).risks <= self.goal.enough for s in styles
        ]
        best = int(np.argmax(np.sum(proved, axis=1)))
        return styles[best], points[proved[best][: len(points)]]

    def _try(self, cells: IntArray, hope: Array) -> tuple[_Open, float]:
        tree = self.tree
        cuts = no_cuts(len(cells), tree.domain.dimension, growing=True)
        proved, growth = self._proves(tree.low[cells], tree.high[cells], cuts)
        tree.accept(cells[proved], cuts.planes[proved], cuts.counts[proved])
        # How far across the cell the deepest cut goes, from 0 to 1.
        used = np.arange(cuts.planes.shape[1]) < cuts.counts[:, None]
        depth = (0.5 - 0.5 * cuts.planes[:, :, -1]).max(axis=1, where=used, initial=0.0)
        gained = tree.shares(cells) @ (proved * (1 - depth))
        hope = np.where(proved, _CUT_HOPE * np.minimum(2 * depth, 1.0) ** 2, _FADING * hope)
        hope[~proved] = np.maximum(hope[~proved], self._signs_of_life(cells[~proved]))
        axes = growth.argmax(axis=1)
        keep = (hope > 0) & tree.can_split(cells, axes)
        return _Open(
            cells[keep], axes[keep], hope[keep], (tree.shares(cells) * proved * (1 - depth))[keep]
        ), gained

    def _signs_of_life(self, cells: IntArray) -> Array:
        """1 for a cell whose centre is proved, and ½ for one that holds another proved point."""
        low, high = self.tree.low[cells], self.tree.high[cells]
        signs = 1.0 * self._proves(0.5 * (low + high), 0.5 * (low + high))[0]
        if self.tree.count > _SEEDED_NODES:
            return signs
        seeded = ((low[:, None] <= self.seeds) & (self.seeds <= high[:, None])).all(2).any(1)
        return np.maximum(signs, 0.5 * seeded)

    def _proves(self, low: Array, high: Array, cuts: Cuts | None = None) -> tuple[BoolArray, Array]:
        outcomes = self.prover.follow(box_starts(low, high, cuts), self.style, self.goal)
        self.work += int(outcomes.steps.sum()) + len(low)
        return outcomes.risks <= self.goal.enough, outcomes.growth


def cover_starts(prover: Prover, budget: Budget) -> StartCover:
    """A lower bound over all the question's starts, near the least that their points' tubes give."""
    best = StartCover(prover.frame, prover.styles(_MEMORY)[0], (), 0.0)
    starts = prover.question.start
    if not all(np.isfinite(bounding_box(start).widths).all() for start in starts):
        return best
    try:
        style, floor = _style_for_starts(prover)
        covers = [_Cover(prover, start, style) for start in starts]
        while True:
            worst = max(cover.risks.max(initial=0.0) for cover in covers)
            lower = float(success_lower(np.minimum(worst / SPARE, 1.0)))
            if lower > best.lower:
                best = StartCover(
                    prover.frame, style, tuple(c.tree.region() for c in covers), lower
                )
            floor = max(floor, *(cover.floor for cover in covers))
            work = sum(cover.work for cover in covers) / _COVER_WORK
            budget.report("Following tubes", work)
            wanted = 1.1 * floor + _NEGLIGIBLE * prover.allowed_risk
            decided = lower >= prover.question.probability or floor >= SPARE * prover.allowed_risk
            if not decided:
                wanted = min(wanted, SPARE * prover.allowed_risk)
            if budget.stops(satisfied=work > (0.05 if decided else 1.0)):
                return best
            if not sum(cover.refine(wanted) for cover in covers):
                return best
    except KeyboardInterrupt:
        budget.interrupted = True
        return best


def _style_for_starts(prover: Prover) -> tuple[Style, float]:
    """The tightest style that does about as well as any on a sample of starts, and its risk."""
    random, parts = np.random.default_rng(0), []
    for start in prover.question.start:
        outer = bounding_box(start)
        points = np.vstack([outer.center, outer.sample(_TRIAL_POINTS // 4, random)])
        parts.append(points[start.contains(points)])
    starts, styles = box_starts(np.vstack(parts), np.vstack(parts)), prover.styles(_MEMORY)
    negligible = _NEGLIGIBLE * prover.allowed_risk
    risks = [
        prover.follow(starts, style, Goal(negligible)).risks.max(initial=0) for style in styles
    ]
    best = np.flatnonzero(risks <= 1.05 * np.min(risks) + negligible)[-1]
    return styles[best], float(risks[best])


class _Cover:
    """The leaves that may meet one set of starts. `floor` is the largest risk of any one point."""

    def __init__(self, prover: Prover, start: Region, style: Style) -> None:
        self.prover, self.start, self.style = prover, start, style
        self.tree, self.work, self.floor = GrowingTree(bounding_box(start)), 0, 0.0
        self.cells, self.risks, self.axes = self._try(np.zeros(1, np.int64))

    def refine(self, wanted: float) -> int:
        """Halve some of the leaves whose risk is above `wanted`. Returns how many."""
        worth = (self.risks > wanted) & self.tree.can_split(self.cells, self.axes)
        chosen = worth & _first_of(-self.risks * worth, self.prover)
        if not chosen.any() or self.tree.count > _MAX_NODES:
            return 0
        opened = self._try(self.tree.split(self.cells[chosen], self.axes[chosen]))
        parts = zip((self.cells, self.risks, self.axes), opened, strict=True)
        self.cells, self.risks, self.axes = (np.append(old[~chosen], new) for old, new in parts)
        return int(chosen.sum())

    def _try(self, cells: IntArray) -> tuple[IntArray, Array, IntArray]:
        cells = cells[placement(self.start, self.tree.low[cells], self.tree.high[cells])[1]]
        low, high = self.tree.low[cells], self.tree.high[cells]
        outcomes, probes = self._follow(low, high), 0.5 * (low + high)
        probes = probes[(outcomes.risks > self.floor) & self.start.contains(probes)]
        self.floor = self._follow(probes, probes).risks.max(initial=self.floor)
        return cells, outcomes.risks, outcomes.growth.argmax(axis=1)

    def _follow(self, low: Array, high: Array) -> Outcomes:
        starts = box_starts(low, high, in_target=is_target(self.start, self.prover.problem))
        goal = Goal(_NEGLIGIBLE * self.prover.allowed_risk)
        outcomes = self.prover.follow(starts, self.style, goal)
        self.work += int(outcomes.steps.sum()) + len(low)
        return outcomes


def _possible_starts(prover: Prover) -> Box:
    """The domain, or its part in the target's box if a run must start in the target."""
    domain, question = prover.problem.domain, prover.question
    if question.target is None or (question.when in ("end", "within") and question.horizon > 0):
        return domain
    outer = bounding_box(question.target)
    return Box(*np.clip([outer.low, outer.high], domain.low, domain.high))


def _first_of(keys: Array, prover: Prover) -> BoolArray:
    """A round's worth of the leaves with the least keys."""
    size = min(max(len(keys) // 4, 32), _MAX_ROUND, 8 + 2**22 // (prover.horizon + 1))
    chosen = np.zeros(len(keys), bool)
    chosen[np.argsort(keys, kind="stable")[:size]] = True
    return chosen
