"""A proved region of attraction: a core, and the cells that lead into it."""

import numpy as np
from numpy.typing import NDArray

from gpcert._base.budget import Budget
from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, IntArray, frozen, require, require_shape
from gpcert._jit.compiled import entry_point
from gpcert._jit.threads import for_chunks
from gpcert.proof.arithmetic.cells import CellRegion
from gpcert.proof.arithmetic.cuts import Planes
from gpcert.proof.claims.core import Core, verify_core
from gpcert.proof.claims.stability.tube import (
    NEVER,
    Goal,
    Tube,
    advance,
    has_landed,
    needs_cut,
    new_goal,
    new_tube,
    start,
)
from gpcert.proof.enclosure.band.banded import fill_band
from gpcert.proof.enclosure.closed_loop import Enclosure, PackedLoop, Workspace

# Another machine's rounding may delay a landing.
_SPARE_STEPS = 50
# An edited file may overstate the steps, so a landing is also looked for this often before them.
_EARLY_LOOK = 64
# Cells are proved in batches of about this many steps, and the first that fails ends the check.
_BATCH_STEPS = 2**19


@frozen
class Basin:
    """The accepted cells have, in order, these ranks, and their tubes land after these steps.

    A tube lands in the core or in whole cells of lower rank, so no proof is circular.
    """

    core: Core
    cells: CellRegion
    ranks: NDArray[np.int16]
    steps: NDArray[np.int16]

    def __post_init__(self) -> None:
        for name in ("ranks", "steps"):
            require_shape(name, getattr(self, name), (int(self.cells.accepted.sum()),))
            require((getattr(self, name) >= 0).all(), f"{name} must not be negative")
        same = self.core.frame.dimension == self.cells.domain.dimension
        require(same, "the core and the cells must span the same states")

    @property
    def volume_lower(self) -> float:
        return max(self.cells.volume_lower, self.core.volume_lower)

    def contains(self, points: Array) -> BoolArray:
        inside = self.cells.contains(points)
        reach = 1.01 * self.core.radius * self.core.frame.half_widths_upper

        def add_core(_: int, start: int, stop: int) -> None:
            rest = start + np.flatnonzero(~inside[start:stop])
            for axis, center in enumerate(self.core.frame.center):
                rest = rest[np.abs(points[rest, axis] - center) <= reach[axis]]
            inside[rest] = self.core.contains(points[rest])

        for_chunks(add_core, len(points), 2**16)
        return inside


def verify_basin(enclosure: Enclosure, basin: Basin, budget: Budget) -> None:
    """Prove that every run from the basin stays in the domain and enters its core."""
    cells, domain = basin.cells, enclosure.domain
    if not np.array_equal([cells.domain.low, cells.domain.high], [domain.low, domain.high]):
        raise ProofError("the cells do not tile the problem's domain")
    verify_core(enclosure, basin.core)

    nodes, low, high, levels = cells.layout
    nodes, leaves = nodes.copy(), np.flatnonzero(cells.accepted)
    nodes["rank"] = NEVER
    nodes["rank"][leaves] = basin.ranks
    nodes["rank"][cells.cut_cells] = NEVER
    for parents in reversed(levels):
        children = nodes["child"][parents][:, None] + [0, 1]
        nodes["rank"][parents] = nodes["rank"][children].max(axis=1)

    packed, goal = enclosure.confined, new_goal(enclosure, basin.core, nodes)
    claims = np.column_stack([leaves, basin.ranks, basin.steps]).astype(np.int64)
    proved, stored = np.zeros(len(cells.accepted), bool), (low, high, cells.cuts, cells.cut_starts)

    def prove(part: IntArray) -> None:
        def prove_chunk(thread: int, first: int, stop: int) -> None:
            work, tube = enclosure.workspace(thread), new_tube(packed)
            _prove_cells(packed, work, goal, tube, *stored, part[first:stop], proved)

        while True:
            proved[part[:, 0]] = False
            for_chunks(prove_chunk, len(part), 1 + len(part) // 64)
            if not fill_band(enclosure):
                return

    batches = np.cumsum(claims[:, 2] + 1) // _BATCH_STEPS
    parts = np.split(claims, np.flatnonzero(np.diff(batches)) + 1)
    for done, part in enumerate(parts):
        budget.report("Proving the cells", done / len(parts))
        prove(part)
        if len(failed := part[~proved[part[:, 0]], 0]):
            raise ProofError(
                f"the region's cell from {low[failed[0]].tolist()} to {high[failed[0]].tolist()} "
                "could not be proved"
            )
    budget.report("Proving the cells", 1.0)


@entry_point
def _prove_cells(
    packed: PackedLoop,
    work: Workspace,
    goal: Goal,
    tube: Tube,
    low: Array,
    high: Array,
    cuts: Planes,
    cut_starts: IntArray,
    claims: IntArray,
    proved: BoolArray,
) -> None:
    for index in range(len(claims)):
        cell, rank, steps = claims[index, 0], claims[index, 1], claims[index, 2]
        planes = cuts[cut_starts[cell] : cut_starts[cell + 1]]
        tolerance = start(packed, goal, tube, low[cell], high[cell])
        for step in range(steps + _SPARE_STEPS):
            is_due = step >= steps or (step + 1) % _EARLY_LOOK == 0
            if is_due and has_landed(packed, goal, tube, rank):
                proved[cell] = True
                break
            stays = advance(packed, work, goal, tube, step, tolerance)
            for face in range(2 * len(packed.states)):
                stays = stays and not needs_cut(packed, tube, face, planes)
            if not stays:
                break
