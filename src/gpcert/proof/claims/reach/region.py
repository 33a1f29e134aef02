"""What tubes prove about sets of starts, in the form in which it is stored and proved again."""

import numpy as np

from gpcert._base.budget import Budget, Progress
from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, IntArray, frozen, require
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.cells import CellRegion
from gpcert.proof.arithmetic.frame import Frame, bounding_box
from gpcert.proof.claims.core import Core
from gpcert.proof.claims.reach.events import is_target, placement, question_of
from gpcert.proof.claims.reach.tracer import Goal, Style, Tracer, box_starts, success_lower
from gpcert.proof.claims.reach.walls import Cuts, no_cuts

# A search stays this far below a risk, so that another machine's rounding cannot pass it.
SPARE = 0.999
_CELLS_PER_BATCH, _STEPS_PER_BATCH = 2**14, 2**25


@frozen
class TubeRegion:
    """Cells from which the probability of success is at least the question's."""

    hub: Frame | Core | None
    style: Style
    cells: CellRegion

    @property
    def volume(self) -> float:
        return self.cells.volume_lower

    def contains(self, points: Array) -> BoolArray:
        return self.cells.contains(points)

    def verify(self, problem: Problem, progress: Progress | None = None) -> None:
        tracer, wanted = Tracer(problem, self.hub), question_of(problem).probability
        _prove(tracer, self.style, self.cells, self.cells.accepted, wanted, Budget(None, progress))


@frozen
class StartCover:
    """From every start of the question, the probability of success is at least `lower`.

    Each set of starts has a tree, whose leaves are proved wherever they may meet the set.
    """

    hub: Frame | Core | None
    style: Style
    trees: tuple[CellRegion, ...]
    lower: float

    def __post_init__(self) -> None:
        require(0 <= self.lower <= 1, "lower must be a probability")

    def verify(self, problem: Problem, progress: Progress | None = None) -> None:
        if self.lower == 0:
            return
        tracer, budget = Tracer(problem, self.hub), Budget(None, progress)
        if len(self.trees) != len(tracer.question.start):
            raise ProofError("the tubes do not cover every set of starts")
        for start, tree in zip(tracer.question.start, self.trees, strict=True):
            _require_dimension(tree, problem)
            outer = bounding_box(start)
            if len(tree.cuts) or not placement(tree.domain, outer.low, outer.high)[0]:
                raise ProofError("the tubes do not cover a set of starts")
            leaves = (tree.children == 0) & placement(start, tree.layout.low, tree.layout.high)[1]
            settled = is_target(start, problem)
            _prove(tracer, self.style, tree, leaves, self.lower, budget, in_target=settled)


def _require_dimension(tree: CellRegion, problem: Problem) -> None:
    require(tree.domain.dimension == len(problem.states), "the cells must span the states")


def _cuts_of(tree: CellRegion, cells: IntArray) -> Cuts:
    cuts, firsts = no_cuts(len(cells), tree.domain.dimension), tree.cut_starts[cells]
    cuts.counts[:], places = tree.cut_starts[cells + 1] - firsts, np.arange(cuts.planes.shape[1])
    require(cuts.counts.max() < len(places), "a cell has too many cuts")
    used = places < cuts.counts[:, None]
    cuts.planes[used] = tree.cuts[(firsts[:, None] + places)[used]]
    return cuts


def _prove(
    tracer: Tracer,
    style: Style,
    tree: CellRegion,
    chosen: BoolArray,
    probability: float,
    budget: Budget,
    *,
    in_target: bool = False,
) -> None:
    _require_dimension(tree, tracer.problem)
    cells, goal = np.flatnonzero(chosen), Goal(SPARE * (1 - probability), 1 - probability)
    # A false claim is then rejected soon, however long a horizon the file states.
    size = min(_CELLS_PER_BATCH, _STEPS_PER_BATCH // (tracer.horizon + 1))
    for first in range(0, len(cells), size):
        budget.report("Checking tubes", first / len(cells))
        batch = cells[first : first + size]
        low, high = tree.layout.low[batch], tree.layout.high[batch]
        starts = box_starts(low, high, _cuts_of(tree, batch), in_target=in_target)
        proved = success_lower(tracer.follow(starts, style, goal).risks) >= probability
        if not proved.all():
            center = ", ".join(f"{value:.5g}" for value in (low + high)[proved.argmin()] / 2)
            raise ProofError(f"the tube from the cell at ({center}) does not prove its probability")
