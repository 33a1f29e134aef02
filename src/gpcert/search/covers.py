"""Choosing the cells on which a drift inequality is proved. Any choice is sound."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import DOWN
from gpcert.proof.claims.contraction import MAX_NODES, Cells, Cover, cell_images
from gpcert.proof.claims.core import Core
from gpcert.proof.enclosure.step import Step
from gpcert.search.tree import GrowingTree

# The outer radii of the shells that a core tries: each is a few per cent above the last.
_SHELLS = np.concatenate([np.geomspace(1e-12, 1e-2, 100)[:-1], np.geomspace(1e-2, 1, 100)])
# The most cells that one round tries, and the fewest that it counts towards the cap on work.
_MOST_PER_ROUND, _LEAST_PER_ROUND = 512, 64
_SMALLEST_CELL = 2.0**-45
# In each round, the centres of this many of the cells that are next in line are tried as points.
_PROBES = 16


class CubeTree(GrowingTree):
    """A growing tree over the cube that holds the unit ball."""

    def __init__(self, dimension: int) -> None:
        super().__init__(Box(-np.ones(dimension), np.ones(dimension)))

    def cells(self, leaves: IntArray, inner: float = 0.0) -> Cells:
        return Cells.of_boxes(self.low[leaves], self.high[leaves], inner)

    def can_halve(self, leaves: IntArray) -> BoolArray:
        widest = (self.high[leaves] - self.low[leaves]).max(axis=1)
        return (widest > 2 * _SMALLEST_CELL) & self.can_deepen(leaves)


def covered_core(
    step: Step, core: Core, max_cells: int, *, share: float = 0.02, margin: float = 1e-4
) -> Core | None:
    """The core with cells that prove it, at the largest radius up to its own that they reach.

    It takes V ≤ inner as proved. None if that radius does not hold the floor.

    The GPs' lattices may use this `share` of the contraction. Each cell must pass by this `margin`
    of it, so that it also passes with another machine's rounding.
    """
    frame = core.frame
    if core.radius <= core.inner:
        return core
    tolerance = float(share * (1 - core.rate) / frame.box_level_upper(step.domain.widths))
    rate, offset = max(core.rate - margin * (1 - core.rate), 0.0), core.offset * (1 - margin)

    def passes(cells: Cells) -> BoolArray:
        nonlocal max_cells
        max_cells -= 0 if cells.are_shells else max(len(cells.centers) - _PROBES, _LEAST_PER_ROUND)
        images = cell_images(step, frame, cells, frame, tolerance=tolerance)
        return images.excess_upper(rate, offset) <= offset

    edges = np.append(core.cells_start, _SHELLS[core.cells_start < _SHELLS])
    cover, radius = widest_cover(
        passes, lambda: max_cells <= 0, frame.dimension, edges, core.radius, gap=5 * margin
    )
    cover = replace(cover, tolerance=tolerance)
    return replace(core, radius=radius, cover=cover) if radius > core.floor else None


def widest_cover(
    passes: Callable[[Cells], BoolArray],
    is_spent: Callable[[], bool],
    dimension: int,
    edges: Array,
    radius: float,
    least: float = 0.0,
    gap: float = 0.02,
) -> tuple[Cover, float]:
    """Cells that pass, from the first of `edges` out to a radius of at most `radius`; and that one.

    The shells between the edges come first, since they cost the same in any dimension. Where the
    loop is too far from linear for them, boxes are halved until they pass, nearest first, so that
    stopping early still leaves a radius. It keeps this share, `gap`, clear of a point that fails.
    The search ends once the radius must be below `least`.
    """
    tree = CubeTree(dimension)
    count = np.append(passes(Cells.of_shells(edges, dimension)), False).argmin()
    covered, unproved = float(edges[count]), np.zeros(1, np.int64)
    while covered < radius >= least:
        cells = tree.cells(unproved, covered)
        needed = np.flatnonzero(cells.meet(covered, radius))
        unproved = unproved[needed[np.argsort(cells.nearest[needed], kind="stable")]]
        if not len(unproved):
            break
        now, later = unproved[:_MOST_PER_ROUND], unproved[_MOST_PER_ROUND:]
        if is_spent() or not tree.can_halve(now).all():
            radius = max(covered, float(cells.nearest[needed].min() * DOWN))
            break
        # If a single point fails, so does any cell around it. Trying a few centres finds that
        # early.
        centers = tree.cells(now[:_PROBES]).centers
        low, high = np.vstack([tree.low[now], centers]), np.vstack([tree.high[now], centers])
        cells = Cells.of_boxes(low, high, covered)
        failed, levels = ~passes(cells), cells.farthest[len(now) :]
        nearest_failure = levels[failed[len(now) :] & (levels > covered)].min(initial=np.inf)
        radius = min(radius, max(covered, float(nearest_failure * (1 - gap))))
        unproved = np.append(later, tree.halve_widest(now[failed[: len(now)]]))
    return Cover(edges[1 : count + 1], tree.cell_tree()), radius


def lowest_cover(
    bound: Callable[[Cells], Array],
    target_at: Callable[[Array], float],
    samples: Array,
    max_cells: float,
) -> Cover:
    """Cells on which `bound` is at most a target, by halving the worst until the work is spent.

    `target_at(points)` is a value that the bound could reach if those points were the worst. The
    target starts at that of the samples, and rises as the worst cells show worse points.
    """
    size = samples.shape[1]
    tree, leaves, target = CubeTree(size), np.zeros(1, np.int64), target_at(samples)
    whole = Cover(np.ones(1), tree.cell_tree())
    values = on_whole = bound(next(whole.batches()))
    while True:
        halvings_left = (min(int(max_cells), MAX_NODES // 2) - tree.count + 1) // 2
        too_high = np.flatnonzero((values > target) & tree.can_halve(leaves))
        worst = too_high[np.argsort(-values[too_high], kind="stable")][: max(halvings_left // 4, 0)]
        if not len(worst):
            return Cover(np.zeros(0), tree.cell_tree()) if values.max() < on_whole[0] else whole
        probes = tree.cells(leaves[worst[:_PROBES]]).centers
        lengths = np.linalg.norm(probes, axis=1, keepdims=True)
        target = max(target, target_at(probes / np.maximum(lengths, 1.0)))
        halves = tree.halve_widest(leaves[worst])
        cells = tree.cells(halves)
        in_ball = cells.meet(0.0, 1.0)
        leaves = np.append(np.delete(leaves, worst), halves[in_ball])
        values = np.append(np.delete(values, worst), bound(cells.where(in_ball)))
