"""Every stored cell has the stated probability of success, and the cells cover the given starts.

Derivation: docs/proofs/tubes.md.
"""

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.progress import Progress
from gpcert._base.values import Array, BoolArray, IntArray, frozen, require, set_array
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.cells import CellRegion
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.arithmetic.rounding import UNIT
from gpcert.proof.claims.reach.events import is_target, placement, question_of
from gpcert.proof.claims.reach.following import Starts, StoppingRule, box_starts
from gpcert.proof.claims.reach.tube_bounds import TubeBounds, TubePlan, TubeSettings, success_lower

# Cells are checked in batches, so that a false claim is rejected soon, however long its horizon.
_CELLS_PER_BATCH, _STEPS_PER_BATCH = 2**14, 2**25


@frozen
class TubeRegion:
    """Cells from which the probability of success is at least the question's.

    With a `shear`, they are cells of y, and the states are shear·y. It is upper triangular with
    ones on its diagonal, so it changes no volume.
    """

    plan: TubePlan
    settings: TubeSettings
    cells: CellRegion
    shear: Array | None = None

    def __post_init__(self) -> None:
        if self.shear is not None:
            size = self.cells.domain.dimension
            set_array(self, "shear", (size, size))
            is_shear = np.array_equal(np.tril(self.shear), np.eye(size))
            require(is_shear, "shear must be upper triangular, with ones on its diagonal")

    @property
    def volume(self) -> float:
        return self.cells.volume_lower

    def contains(self, points: Array) -> BoolArray:
        return self.cells.contains(unsheared(self.shear, points))

    def verify(self, problem: Problem, progress: Progress | None = None) -> None:
        _require_dimension(self.cells, problem)
        bounds, wanted = TubeBounds(problem, self.plan), question_of(problem).probability
        _prove(
            bounds,
            self.settings,
            self.cells,
            self.cells.accepted,
            wanted,
            progress,
            shear=self.shear,
        )


@frozen
class StartCover:
    """From every start of the question, the probability of success is at least `lower`.

    Each set of starts has a tree, whose leaves are proved wherever they may meet the set.
    """

    plan: TubePlan
    settings: TubeSettings
    trees: tuple[CellRegion, ...]
    lower: float

    def __post_init__(self) -> None:
        require(0 <= self.lower <= 1, "lower must be a probability")

    def verify(self, problem: Problem, progress: Progress | None = None) -> None:
        if self.lower == 0:
            return
        bounds = TubeBounds(problem, self.plan)
        if len(self.trees) != len(bounds.question.start):
            raise ProofError("the tubes do not cover every set of starts")
        for start, tree in zip(bounds.question.start, self.trees, strict=True):
            _require_dimension(tree, problem)
            outer = bounding_box(start)
            if len(tree.cuts) or not placement(tree.domain, outer.low, outer.high)[0]:
                raise ProofError("the tubes do not cover a set of starts")
            leaves = (tree.children == 0) & placement(start, tree.layout.low, tree.layout.high)[1]
            in_target = is_target(start, problem)
            _prove(bounds, self.settings, tree, leaves, self.lower, progress, in_target=in_target)


@np.errstate(all="ignore")
def unsheared(shear: Array | None, points: Array) -> Array:
    """Each point's y, by back substitution, so that shear·y is the point but for rounding."""
    if shear is None:
        return points
    coordinates = np.array(points, float)
    for axis in reversed(range(len(shear))):
        coordinates[:, axis] -= coordinates[:, axis + 1 :] @ shear[axis, axis + 1 :]
    return coordinates


def _require_dimension(tree: CellRegion, problem: Problem) -> None:
    require(tree.domain.dimension == len(problem.states), "the cells must span the states")


def _prove(
    bounds: TubeBounds,
    settings: TubeSettings,
    tree: CellRegion,
    chosen: BoolArray,
    probability: float,
    progress: Progress | None,
    *,
    in_target: bool = False,
    shear: Array | None = None,
) -> None:
    cells, allowed = np.flatnonzero(chosen), 1 - probability
    rule = StoppingRule(enough=max(allowed - 4 * UNIT, 0.0), limit=allowed)
    size = min(
        _CELLS_PER_BATCH, 1 + _STEPS_PER_BATCH // ((bounds.plan.steps + 1) * settings.pieces**3)
    )
    for first in range(0, len(cells), size):
        if progress is not None:
            progress("Checking tubes", first / len(cells))
        starts = _starts_of(tree, cells[first : first + size], in_target, shear)
        proved = success_lower(bounds.follow(starts, settings, rule).risks) >= probability
        if not proved.all():
            center = (starts.lows + starts.highs)[proved.argmin()] / 2
            center = center if shear is None else shear @ center
            place = ", ".join(f"{value:.5g}" for value in center)
            raise ProofError(f"the tube from the cell at ({place}) does not prove its probability")


def _starts_of(tree: CellRegion, cells: IntArray, in_target: bool, shear: Array | None) -> Starts:
    starts = box_starts(
        tree.layout.low[cells], tree.layout.high[cells], in_target=in_target, shear=shear
    )
    firsts, places = tree.cut_starts[cells], np.arange(starts.planes.shape[1])
    starts.counts[:] = tree.cut_starts[cells + 1] - firsts
    require(starts.counts.max() < len(places), "a cell has too many cuts")
    used = places < starts.counts[:, None]
    starts.planes[used] = tree.cuts[(firsts[:, None] + places)[used]]
    return starts
