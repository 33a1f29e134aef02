"""The search that grows a core to nearly the whole basin.

Each round halves the leaves that promise most and tries their children. A round's cells see only
what earlier rounds proved, so the result does not depend on how they are shared among threads.
"""

from typing import NamedTuple

import numpy as np

from gpcert.analyses.stability.trial import FAILED, HOPELESS, LOST, Trials, try_cells
from gpcert.analyses.stability.tube import NEVER, new_goal, new_tube
from gpcert.analyses.stability.witnesses import SAMPLES, find_witnesses
from gpcert.cores.contraction import Core
from gpcert.numerics.threads import for_chunks, thread_count
from gpcert.search.budget import Budget
from gpcert.search.tree import GrowingTree
from gpcert.system.enclosure import Enclosure
from gpcert.values import Array, IntArray

MAX_STEPS = 20_000
MAX_NODES = 4_000_000
_MAX_ROUND = 16_384
# A cell whose probe does not converge inherits this share of its parent's promise.
_FADING = 0.15
_GOALS = {1: 1e-4, 2: 3e-3, 3: 4e-3}
_GOAL = 1e-2
_MAX_WORK = 3e10


class _Open(NamedTuple):
    """The leaves that may be worth halving. Volumes are shares of the domain's."""

    cells: IntArray
    axes: IntArray
    hope: Array  # a guess at the share of the cell that converges and is not covered
    missed: Array  # an unbiased estimate of that volume
    covered: Array


class Growth:
    def __init__(self, enclosure: Enclosure, core: Core, spectral_radius: float) -> None:
        self.enclosure, self.core, self.packed = enclosure, core, enclosure.confined
        self.tree = GrowingTree(enclosure.domain)
        self.tree.nodes["rank"] = NEVER
        self.witnesses, self.max_steps = find_witnesses(enclosure, core, spectral_radius)
        self.homes = np.zeros(len(self.witnesses), np.int64)
        self.rounds = self.work = 0
        self.settled = 0.0
        self.landings: list[tuple[IntArray, IntArray, int]] = []
        size = enclosure.loop.dimension
        self.scratch = [
            (new_tube(self.packed), np.zeros((size + 2, size))) for _ in range(thread_count())
        ]
        self.random = np.random.default_rng(0)
        self.open = self._try(np.zeros(1, np.int64), np.ones(1))

    def run(self, budget: Budget) -> None:
        while len(self.open.cells):
            promise = self.open.hope * self.tree.shares(self.open.cells)
            covered = max(
                self.settled + self.open.covered.sum(),
                self.core.volume_lower / self.tree.domain.volume,
            )
            missing = self.open.missed.sum()
            goal = _GOALS.get(self.tree.domain.dimension, _GOAL) * covered
            self.estimate = covered / (covered + missing)
            done = missing <= goal and promise.max() <= goal / 30
            if budget.stops(satisfied=done or self.work > 3e7) or self.tree.count > MAX_NODES:
                return
            size = min(max(len(promise) // 4, min(len(promise), 32)), _MAX_ROUND)
            chosen = np.zeros(len(promise), bool)
            chosen[np.argsort(-promise, kind="stable")[:size]] = True
            children = self.tree.split(self.open.cells[chosen], self.open.axes[chosen])
            self.tree.nodes["rank"][children] = NEVER
            homes = self.tree.nodes[self.homes]
            above = self.witnesses[np.arange(len(homes)), homes["axis"]] > homes["split"]
            self.homes = np.where(homes["child"] > 0, homes["child"] + above, self.homes)
            opened = self._try(children, np.repeat(self.open.hope[chosen], 2))
            self.open = _Open(
                *(np.concatenate([old[~chosen], new]) for old, new in zip(self.open, opened))
            )

    def _try(self, cells: IntArray, hope: Array) -> _Open:
        tree, count, size = self.tree, len(cells), self.tree.domain.dimension
        low, high = tree.low[cells], tree.high[cells]
        integers = lambda: np.zeros(count, np.int64)
        trials = Trials(low, high, integers(), np.zeros((count, 3 * size + 1, size + 1), np.float32), integers(), np.zeros(count), integers(), integers())
        self.rounds += 1
        goal = new_goal(self.enclosure, self.core, tree.nodes)

        def try_chunk(thread: int, first: int, stop: int) -> None:
            work = self.enclosure.workspace(thread)
            try_cells(
                self.packed,
                work,
                goal,
                *self.scratch[thread],
                self.rounds,
                self.max_steps,
                trials,
                first,
                stop,
            )

        for_chunks(try_chunk, count, 64)
        self.work += int(trials.work.sum())
        landed, is_cut = trials.steps >= 0, trials.plane_counts > 0
        tree.accept(cells[landed], trials.planes[landed], trials.plane_counts[landed])
        self.landings.append((cells[landed], trials.steps[landed], self.rounds))
        whole = cells[landed & ~is_cut]
        self.settled += tree.shares(whole).sum()
        self._rank(whole, self.rounds, 0)
        self._rank(cells[trials.steps == LOST], HOPELESS, HOPELESS)
        shares = tree.shares(cells)
        seen = np.bincount(self.homes[self.homes >= cells[0]] - cells[0], minlength=count) / SAMPLES
        trials.missed[:] = np.where(is_cut | (trials.missed > 0), trials.missed, np.minimum(seen / shares, 0.5))
        hope = np.where(is_cut | (trials.missed > 0), trials.missed, hope * _FADING)
        keep = ((trials.steps == FAILED) | is_cut) & tree.can_split(cells, trials.axes)
        return _Open(*(part[keep] for part in (cells, trials.axes, hope, shares * trials.missed, 0.5 * shares * is_cut)))

    def _rank(self, cells, rank, least):
        nodes = self.tree.nodes
        while len(cells):
            nodes["rank"][cells] = rank
            parents = self.tree.parents[cells[cells > 0]]
            ranks = nodes["rank"][nodes["child"][parents][:, None] + [0, 1]]
            cells = parents[((ranks >= least) & (ranks <= rank)).all(axis=1)]
