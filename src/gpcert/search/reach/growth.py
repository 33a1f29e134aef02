"""The search for a large region of starts whose tubes prove the question's probability."""

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.reach.following import box_starts
from gpcert.proof.claims.reach.region import TubeRegion, unsheared
from gpcert.proof.claims.reach.tube_bounds import TubeSettings
from gpcert.search.leaves import Leaves, divided_count, refined
from gpcert.search.reach.prover import MAX_TREE_NUMBERS, RISK_MARGIN, TubeProver
from gpcert.search.reach.shear import cell_shear, sheared_box
from gpcert.search.tree import GrowingTree

# The cap on work, in rough nanoseconds of one core.
_MAX_EFFORT = 1.2e10
# A search that has proved no cell, and no single start, gives up after this share of that cap.
_GIVE_UP_SHARE = 0.2
# The search ends when the volume that it seems to miss is this share of what it has proved.
_MISSING = 0.005
# A cell that fails gets this share of its parent's priority.
_UNTESTED_SHARE = 0.6
# Once that is below a half, its centre is tried. If the centre fails too, it gets only this share.
_FAILED_SHARE = 0.15
_MORE_POINTS = 15
# The priority of a cell that is cut through its middle.
_CUT_PRIORITY = 0.15
# A cut that would remove more than this share of a cell's width leaves too little to be worth it.
_DEEPEST_CUT = 0.8
# How often the cell at the equilibrium may be divided before any other, for each state.
_FIRST_DIVISIONS = 5
# The half-sides of the cells that settings are tried on, as shares of the domain's widths.
_TRIAL_CELLS = (0, 0.005, 0.015, 0.03)
# Until the tree has this many nodes, a cell that holds a start proved in that trial stays open.
_SEEDED_NODES = 4096


def grow_region(prover: TubeProver, budget: Budget) -> TubeRegion:
    """Cover as much as the budget allows of the starts that tubes can prove."""
    search = _RegionSearch(prover)
    with budget.interruptible():
        search.run(budget)
    return TubeRegion(prover.plan, search.settings, search.tree.region(), search.shear)


class _RegionSearch:
    def __init__(self, prover: TubeProver) -> None:
        self.prover, self.allowed = prover, RISK_MARGIN * prover.allowed_risk
        self.starts = _possible_starts(prover)
        self.shear = cell_shear(prover.bounds) if self.starts is prover.problem.domain else None
        self.tree = GrowingTree(sheared_box(self.shear, self.starts))
        self.settings, self.seeds = self._best_settings()
        self.closed = 0.0  # The share of the root that is proved by leaves that are no longer open.

    def run(self, budget: Budget) -> None:
        tree, prover, earlier_effort = self.tree, self.prover, self.prover.effort
        # For one fixed plant, steps cost more and the edge of what can be proved is less sharp.
        missing_factor, effort_factor = (2, 3) if prover.problem.is_about_fixed_plant else (1, 1)
        leaves = self._refined_at_equilibrium(self._try(np.zeros(1, np.int64), np.ones(1)))
        while len(leaves.cells) and tree.count * tree.domain.dimension <= MAX_TREE_NUMBERS:
            shares = tree.shares(leaves.cells)
            negligible = (
                missing_factor * _MISSING * float(self.closed + leaves.kept @ shares) + 1e-7
            )
            accuracy = negligible / max(float(leaves.priority @ shares), negligible)
            has_hope = len(self.seeds) or tree.accepted.any()
            cap = _MAX_EFFORT * (effort_factor if has_hope else _GIVE_UP_SHARE)
            done = max((prover.effort - earlier_effort) / cap, accuracy)
            budget.report("Following tubes", budget.fraction(done))
            if budget.stops(satisfied=done >= 1):
                return
            leaves = refined(tree, self._tested(leaves), self._try, prover.largest_round)

    def _tested(self, leaves: Leaves) -> Leaves:
        """Try points in the doubtful cells that are next to be divided. Most cells never are."""
        urgency = leaves.priority * self.tree.shares(leaves.cells)
        count = 2 * divided_count(leaves, self.prover.largest_round)
        next_ = np.argsort(-urgency, kind="stable")[:count]
        doubtful = next_[(leaves.missed[next_] < 0.5) & (leaves.missed[next_] > 0)]
        lowered = _FAILED_SHARE / _UNTESTED_SHARE * leaves.priority[doubtful]
        by_points = self._priority_by_points(leaves.cells[doubtful])
        leaves.priority[doubtful], leaves.missed[doubtful] = np.maximum(lowered, by_points), 0.0
        return leaves

    def _refined_at_equilibrium(self, leaves: Leaves) -> Leaves:
        """Divide the cell there until one is proved, so that even a short search has a region."""
        tree, terminal = self.tree, self.prover.plan.terminal
        for _ in range(_FIRST_DIVISIONS * tree.domain.dimension):
            if terminal is None or tree.accepted.any():
                break
            cell = tree.leaves_below(
                np.zeros(1, np.int64), unsheared(self.shear, terminal.frame.center[None])
            )
            if not (there := leaves.cells == cell).any():
                break
            leaves = leaves.where(~there).joined(refined(tree, leaves.where(there), self._try, 4))
        return leaves

    def _best_settings(self) -> tuple[TubeSettings, Array]:
        """The settings that prove most of a sample of cells, and the centres that they prove."""
        root, terminal = self.tree.domain, self.prover.plan.terminal
        points = self.starts.sample(self.prover.trial_size, np.random.default_rng(0))
        if terminal is not None:
            # A small region may hold none of the even sample.
            center, near = terminal.frame.center, np.geomspace(1e-3, 1, len(points) // 4)[:, None]
            points = np.vstack([points, center + near * (points[: len(near)] - center)])
        points = unsheared(self.shear, points[self.starts.contains(points)])
        radii = np.outer(_TRIAL_CELLS, self.starts.widths)[:, None]
        low, high = (
            np.concatenate(np.clip(points + s * radii, root.low, root.high)) for s in (-1, 1)
        )
        candidates = self.prover.candidate_settings()
        proved = np.array([self._are_proved(low, high, settings) for settings in candidates])
        best = int(proved.sum(axis=1).argmax())
        return candidates[best], points[proved[best, : len(points)]]

    def _try(self, cells: IntArray, inherited: Array) -> Leaves:
        tree, allowed = self.tree, self.allowed
        starts = box_starts(
            tree.low[cells], tree.high[cells], deepest_cut=_DEEPEST_CUT, shear=self.shear
        )
        outcomes = self.prover.follow_cells(starts, self.settings, allowed, allowed)
        proved, gains = outcomes.risks <= allowed, outcomes.growth
        tree.accept(cells[proved], starts.planes[proved], starts.counts[proved])
        # How far across the cell its deepest cut goes, from 0 to 1.
        used = np.arange(starts.planes.shape[1]) < starts.counts[:, None]
        depth = (0.5 - 0.5 * starts.planes[:, :, -1]).max(axis=1, where=used, initial=0.0)
        priority = _CUT_PRIORITY * np.minimum(2 * depth, 1.0) ** 2
        priority[~proved] = _UNTESTED_SHARE * inherited[~proved]
        kept = proved * (1 - depth)
        stays = (priority > 0) & tree.can_split(cells, gains.argmax(axis=1))
        self.closed += kept[~stays] @ tree.shares(cells[~stays])
        # `missed` is kept only for a cell whose priority no point has yet confirmed.
        return Leaves(cells, gains, kept, priority * ~proved, priority).where(stays)

    def _priority_by_points(self, cells: IntArray) -> Array:
        """1 for a cell whose centre is proved, and less for one with another proved point."""
        low, high, priority = self.tree.low[cells], self.tree.high[cells], np.zeros(len(cells))
        # Much of a slanted cell may lie outside the domain, so its centre alone says little.
        count = 0 if self.shear is None else _MORE_POINTS
        others = np.random.default_rng(0).random((count, low.shape[1]))
        for tried, place in enumerate([0.5, *others], 1):
            points = low + place * (high - low)
            inside = self.shear is None or self.starts.contains(points @ self.shear.T)
            open_ = np.flatnonzero((priority == 0) & inside)
            priority[open_] = self._are_proved(points[open_], points[open_], self.settings) / tried
        seeds = self.seeds if self.tree.count <= _SEEDED_NODES else self.seeds[:0]
        holds = np.all((low[:, None] <= seeds) & (seeds <= high[:, None]), axis=2)
        return np.maximum(priority, 0.5 * np.any(holds, axis=1))

    def _are_proved(self, low: Array, high: Array, settings: TubeSettings) -> BoolArray:
        starts, allowed = box_starts(low, high, shear=self.shear), self.allowed
        return self.prover.follow_cells(starts, settings, allowed, allowed).risks <= allowed


def _possible_starts(prover: TubeProver) -> Box:
    """The domain, or its part in the target's box if a run must start in the target."""
    domain, question = prover.problem.domain, prover.question
    if question.target is None or not (
        question.success.needs_start_in_target or question.horizon == 0
    ):
        return domain
    outer = bounding_box(question.target)
    return Box(*np.clip([outer.low, outer.high], domain.low, domain.high))
