"""The search that grows a core to nearly the whole basin.

Each round divides the leaves of highest priority and tries their parts. A round's cells see only
what earlier rounds proved, so the result does not depend on how they are divided among workers.
"""

from functools import partial
from typing import Literal

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.stability.basin import Basin
from gpcert.proof.claims.stability.demands import Demands, plain_demands, rank_limit
from gpcert.proof.claims.stability.landing import NEVER
from gpcert.proof.claims.stability.trap import Trap
from gpcert.proof.enclosure.step import Step
from gpcert.search.effort import step_cost
from gpcert.search.leaves import Leaves, refined
from gpcert.search.stability.pilot_runs import MAX_STEPS, find_converging_starts
from gpcert.search.stability.share import Share, estimate_share
from gpcert.search.stability.trial import DIVERGES, FAILED, LOST, Trials, basin_settings, try_cells
from gpcert.search.tree import GrowingTree
from gpcert.search.workers import WorkerPool

# The search stops once the share of the basin that it misses is small enough. That allowance grows
# with the steps taken, from 0.01% to at most 1.7%.
_LEAST_MISS, _MISS_PER_STEP, _MOST_MISS = 1e-4, 5e-9, 0.017
# The cap on work, in rough nanoseconds of one core.
_MAX_EFFORT = 6e10
# Steps by series are dear, and a tube is followed again for each node that it lacked.
_MAX_SERIES_STEPS = 1.2e6
# A search that has proved no cell gives up after this share of that cap.
_GIVE_UP_SHARE = 0.2
_MAX_TREE_NUMBERS = 24_000_000
# With bounded errors or a band, the search also stops once doubling the work has enlarged the
# region by less than `_LEAST_GAIN`. It first takes `_LEAST_STEPS` × states² steps: the first number
# once an uncut cell is proved, and the second until then.
_LEAST_GAIN, _LEAST_STEPS = 0.03, (6e4, 3e5)
_LEAST_ROUND, _LARGEST_ROUND = 64, 2**15
# The priority of a failed cell with no proved neighbour is multiplied by this.
_INTERIOR_PRIORITY = 0.03
# With more states, most cells border the region, and refining them all at once does better.
_FEW_STATES = 3


class Growth:
    """Grows a region of attraction outward from a core.

    After `run`, `share` estimates how much of the basin is proved, and `limit` says what stopped
    the search.
    """

    def __init__(
        self,
        step: Step,
        core: Core | Trap,
        spectral_radius: float,
        pool: WorkerPool,
        demands: Demands | None = None,
    ) -> None:
        self.step, self.core, self.pool = step, core, pool
        self.demands = demands or plain_demands(step.domain)
        self.tree = GrowingTree(step.domain, NEVER)
        self.starts, self.weights, self.max_steps = find_converging_starts(
            step, core, spectral_radius
        )
        self.max_steps = min(self.max_steps + len(self.demands.disturbance) - 1, MAX_STEPS)
        self.start_leaves = np.zeros(len(self.starts), np.int64)
        # A cell in which no converging start is seen inherits this share of its parent's priority.
        # In more dimensions such starts are more easily missed, so the share is larger.
        self.inherited_share = 0.2 if step.loop.dimension <= 2 else 0.55
        self.rounds = self.steps = 0
        self.whole = 0.0  # the share of the domain in uncut cells
        self.share = Share(None, None)
        self.limit: Literal["accuracy", "work", "memory", "time", "interrupt"] = "accuracy"
        self.history: list[tuple[int, float]] = []  # the steps taken, and the share covered
        self.landings: list[IntArray] = []  # rows of a cell, its rank and its steps
        # Errors widen a tube until it fails, but the cells that it passes may be proved later.
        has_errors = step.is_uncertain or self.demands.disturbance.any()
        may_chain, is_small = rank_limit(self.demands, 1) > 0, step.loop.dimension <= _FEW_STATES
        self.retries = has_errors and may_chain and is_small
        self.open = self._try(np.zeros(1, np.int64), np.ones(1))

    def run(self, budget: Budget) -> Basin:
        max_steps = _MAX_EFFORT / step_cost(self.step)
        max_steps = min(max_steps, _MAX_SERIES_STEPS) if self.step.plan.series else max_steps
        max_nodes = _MAX_TREE_NUMBERS // (self.step.loop.dimension + 4)
        with budget.interruptible():
            while True:
                accuracy = self._accuracy()
                spent = self.steps / max_steps / (1 if self.tree.accepted.any() else _GIVE_UP_SHARE)
                if not len(self.open.cells) or budget.stops(satisfied=max(accuracy, spent) >= 1):
                    self.limit = budget.cause or ("work" if spent >= 1 else "accuracy")
                    break
                if self.tree.count > max_nodes or self.rounds >= DIVERGES - 1:
                    self.limit = "memory"
                    break
                budget.report("Growing the region", budget.fraction(max(accuracy, spent)))
                if self.retries:
                    self._refine_frontier()
                    self._retry_frontier(budget)
                else:
                    self.open = refined(self.tree, self.open, self._try, _LARGEST_ROUND)
            basin = self._basin()
            if self.demands.are_plain:
                self.share = self._estimate(basin)
        budget.report("Growing the region", 1.0)
        return basin

    def _refine_frontier(self) -> None:
        """Far from the region, even a point's tube may fail, so finer cells help little there."""
        cells = self.open.cells
        is_near = self._border_the_region(cells) | self.tree.accepted[cells]
        most = min(_LEAST_ROUND + int(is_near.sum()), _LARGEST_ROUND)
        urgency = np.where(is_near, 1.0, _INTERIOR_PRIORITY)
        self.open = refined(self.tree, self.open, self._try, most, urgency)

    def _retry_frontier(self, budget: Budget) -> None:
        """Try the failed leaves beside the region again, then those beside any that landed."""
        tree, wanted = self.tree, self._border_the_region(self.open.cells)
        while not budget.stops(satisfied=False) and self.rounds < DIVERGES - 2:
            leaves = self.open
            wanted &= ~tree.accepted[leaves.cells]
            if not len(cells := leaves.cells[wanted]):
                return
            again = self._try(cells, leaves.priority[wanted] / self.inherited_share)
            self.open = leaves.where(~wanted).joined(again)
            is_beside = np.zeros(tree.count, bool)
            is_beside[self._neighbours(cells[tree.accepted[cells]])[1]] = True
            wanted = is_beside[self.open.cells]

    def _border_the_region(self, cells: IntArray) -> BoolArray:
        """Whether each meets the core, or has a neighbour in the region."""
        tree, (points, neighbours) = self.tree, self._neighbours(cells)
        beside = (tree.accepted[neighbours] | self.core.contains(points)).any(axis=1)
        nearest = np.clip(self.core.frame.center, tree.low[cells], tree.high[cells])
        return beside | self.core.contains(nearest)

    def _neighbours(self, cells: IntArray) -> tuple[Array, IntArray]:
        """For each cell, a point just beyond each face, and the leaf that holds it."""
        tree, axes = self.tree, np.eye(self.step.loop.dimension)
        low, high = tree.low[cells, None], tree.high[cells, None]
        points = 0.5 * (low + high) + 0.505 * (high - low) * np.vstack([axes, -axes])
        flat = points.reshape(-1, len(axes))
        leaves = tree.leaves_below(np.zeros(len(flat), np.int64), flat)
        return points, leaves.reshape(points.shape[:2])

    def _estimate(self, basin: Basin) -> Share:
        priority = np.zeros(self.tree.count)
        priority[self.open.cells] = self.open.priority
        is_lost = self.tree.nodes["rank"][: self.tree.count] == DIVERGES
        return estimate_share(self.step, basin, is_lost, priority, self.steps)

    def _accuracy(self) -> float:
        """Progress towards the target accuracy, by the search's own estimates: 1 once met."""
        leaves, shares = self.open, self.tree.shares(self.open.cells)
        covered = self.whole + float((shares * leaves.kept).sum())
        covered = max(covered, self.core.volume_lower / self.tree.domain.volume)
        share = covered / (covered + float((shares * leaves.missed).sum()))
        # With more states, accuracy takes more steps and each costs more, so a larger miss is
        # accepted.
        tolerated = _MISS_PER_STEP * self.step.loop.dimension * self.steps
        allowed = min(max(_LEAST_MISS, tolerated), _MOST_MISS)
        # That estimate is unreliable while any one large cell is still undecided.
        largest_open = 30 * (shares * leaves.priority).max(initial=0.0) / covered
        return max(allowed / max(1 - share, largest_open, 1e-12), self._stalling(covered))

    def _stalling(self, covered: float) -> float:
        """Progress towards stopping for lack of gain: 1 once it is time to stop.

        With bounded errors or a band, part of the mean's basin can never be proved, so the target
        accuracy may be out of reach.
        """
        self.history.append((self.steps, covered))
        earlier = [before for steps, before in self.history if 2 * steps <= self.steps]
        if not earlier or (self.demands.are_plain and not self.step.is_uncertain):
            return 0.0
        least_steps = _LEAST_STEPS[0 if self.whole else 1] * self.step.loop.dimension**2
        return min(self.steps / least_steps, _LEAST_GAIN / max(1 - earlier[-1] / covered, 1e-12))

    def _try(self, cells: IntArray, parents_priority: Array) -> Leaves:
        """Try unproved leaves, accept those that land, and return those that stay open."""
        tree, trials = self.tree, self._run_trials(cells)
        landed, is_cut, shares = trials.steps >= 0, trials.plane_counts > 0, tree.shares(cells)
        tree.accept(cells[landed], trials.planes[landed], trials.plane_counts[landed])
        claims = np.column_stack([cells, np.full(len(cells), self.rounds), trials.steps])
        self.landings.append(claims[landed])
        self.whole += shares[landed & ~is_cut].sum()
        self._rank(cells[landed & ~is_cut], self.rounds, least=0)
        self._rank(cells[trials.steps == LOST], DIVERGES, least=DIVERGES)

        self.start_leaves = tree.leaves_below(self.start_leaves, self.starts)
        seen = np.bincount(self.start_leaves, self.weights, tree.count)[cells]
        by_starts = np.minimum(seen / shares, 0.5)
        missed = np.where(is_cut | (trials.missed > 0), trials.missed, by_starts)
        priority = np.where(is_cut | (missed > 0), missed, parents_priority * self.inherited_share)
        stays = ((trials.steps == FAILED) | is_cut) & tree.can_split(cells, trials.gains.argmax(1))
        return Leaves(cells, trials.gains, trials.kept, missed, priority).where(stays)

    def _run_trials(self, cells: IntArray) -> Trials:
        self.rounds += 1
        tree, work = (
            self.tree,
            partial(try_cells, self.core, self.demands, self.rounds, self.max_steps),
        )
        rows = tree.low[cells], tree.high[cells]
        trials = Trials(*self.pool.run(work, rows, tree.nodes[: tree.count]))
        self.steps += int(trials.work.sum())
        return trials

    def _rank(self, cells: IntArray, rank: int, least: int) -> None:
        """Rank these nodes, and each parent whose children's ranks lie from `least` to `rank`."""
        nodes = self.tree.nodes
        while len(cells):
            nodes["rank"][cells] = rank
            parents = self.tree.parents[cells[cells > 0]]
            ranks = nodes["rank"][nodes["child"][parents][:, None] + [0, 1]]
            cells = parents[((ranks >= least) & (ranks <= rank)).all(axis=1)]

    def _basin(self) -> Basin:
        cells, claims = self.tree.region(), np.concatenate(self.landings)
        claims = claims[np.argsort(claims[:, 0], kind="stable")]
        ranks, steps = claims[cells.accepted[claims[:, 0]], 1:].T.astype(np.int16)
        settings = basin_settings(self.step, self.core)
        return Basin(self.core, cells, ranks, steps, settings, self.step.plan)
