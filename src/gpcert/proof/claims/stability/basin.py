"""Every run from a basin's cells stays in the domain and enters its core.

Derivation: docs/proofs/stability.md.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpcert._base.errors import ProofError
from gpcert._base.progress import Progress
from gpcert._base.values import Array, BoolArray, IntArray, frozen, require, require_shape
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.threads import for_chunks
from gpcert.proof.arithmetic.cells import CellRegion
from gpcert.proof.arithmetic.cross_section import INCOMPLETE, CrossSection, new_cross_section
from gpcert.proof.arithmetic.cuts import Planes
from gpcert.proof.claims.core import Core, verify_core
from gpcert.proof.claims.stability.demands import (
    Demands,
    may_land,
    phase_at,
    rank_limit,
    row_at,
)
from gpcert.proof.claims.stability.landing import (
    NEVER,
    LandingSet,
    has_landed,
    landing_set,
    new_stack,
)
from gpcert.proof.claims.stability.trap import Trap, verify_trap
from gpcert.proof.claims.tube import MAX_MEMORY, advance, disturb, is_in_walls, start_in_box
from gpcert.proof.enclosure.band.tight_step import StepWorkspace, TightBand
from gpcert.proof.enclosure.step import PackedStep, Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan

# Another machine's rounding may delay a landing, so a tube may take this many steps more.
_EXTRA_STEPS = 50
# An edited file may overstate the steps, so a landing is also tested for at this interval.
_LANDING_TEST_PERIOD = 64
# Cells are proved in batches of about this many steps, and the first that fails ends the check.
_BATCH_STEPS = 2**19


@frozen
class BasinSettings:
    """A tube keeps the errors of `memory` steps as generators of their own.

    The tolerance of its enclosures is `cell_tolerance` times its cell's narrowest side, as a share
    of the domain's, and at most `tolerance`. With `has_bands` it takes a band as an ellipsoid, and
    otherwise as a box.
    """

    memory: int
    tolerance: float
    cell_tolerance: float
    has_bands: bool = False

    def __post_init__(self) -> None:
        require(1 <= self.memory <= MAX_MEMORY, f"memory must be 1 to {MAX_MEMORY} steps")
        require(self.tolerance >= 0 and self.cell_tolerance >= 0, "a tolerance is negative")

    @property
    def tolerances(self) -> tuple[float, float]:
        return float(self.tolerance), float(self.cell_tolerance)

    def new_tube(self, step: Step, metric: Array) -> CrossSection:
        has_bands = step.has_band and (self.has_bands or step.plan.series is not None)
        return new_cross_section(step.columns, metric, self.memory, has_bands=has_bands)


@frozen
class Basin:
    """The accepted cells have, in order, these ranks, and their tubes land after these steps.

    A tube lands in the core or in whole cells of lower rank, so no proof is circular.
    """

    core: Core | Trap
    cells: CellRegion
    ranks: NDArray[np.int16]
    steps: NDArray[np.int16]
    settings: BasinSettings
    uncertainty: UncertaintyPlan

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

    def verify(self, step: Step, demands: Demands, progress: Progress | None = None) -> None:
        cells, domain = self.cells, step.domain
        if not np.array_equal([cells.domain.low, cells.domain.high], [domain.low, domain.high]):
            raise ProofError("the cells do not tile the problem's domain")
        if isinstance(self.core, Trap):
            verify_trap(step, self.core)
        else:
            verify_core(step, self.core)
        landing = landing_set(self.core, self._ranked_nodes())
        claims = np.column_stack([np.flatnonzero(cells.accepted), self.ranks, self.steps])
        batches = np.cumsum(claims[:, 2] + 1) // _BATCH_STEPS
        parts = np.split(claims, np.flatnonzero(np.diff(batches)) + 1)
        for done, part in enumerate(parts):
            if progress is not None:
                progress("Proving the cells", done / len(parts))
            proved = self._prove(step, demands, landing, part)
            while step.fill():
                proved = self._prove(step, demands, landing, part)
            if not proved.all():
                _, low, high, _ = cells.layout
                cell = part[proved.argmin(), 0]
                raise ProofError(
                    f"the region's cell from {low[cell].tolist()} to {high[cell].tolist()} "
                    "could not be proved"
                )

    def _ranked_nodes(self) -> Any:
        """Only part of a cut cell is proved, so nothing may land in it."""
        nodes = self.cells.layout.nodes.copy()
        nodes["rank"] = NEVER
        nodes["rank"][self.cells.accepted] = self.ranks
        nodes["rank"][self.cells.cut_cells] = NEVER
        for parents in reversed(self.cells.layout.levels):
            children = nodes["child"][parents][:, None] + [0, 1]
            nodes["rank"][parents] = nodes["rank"][children].max(axis=1)
        return nodes

    def _prove(
        self, step: Step, demands: Demands, landing: LandingSet, claims: IntArray
    ) -> BoolArray:
        cells, settings, proved = self.cells, self.settings, np.zeros(len(claims), bool)
        stored = cells.layout.low, cells.layout.high, cells.cuts, cells.cut_starts

        def prove(thread: int, first: int, stop: int) -> None:
            given = step.noise_free, step.series_band(), settings.tolerances, demands, landing
            own = step.workspace(thread), settings.new_tube(step, landing.metric), new_stack()
            _prove_cells(*(given + own + stored), claims[first:stop], proved[first:stop])

        for_chunks(prove, len(claims), 1 + len(claims) // 64)
        return proved


@compiled_inline
def tolerance_for(tolerances: tuple[float, float], walls: Array, low: Array, high: Array) -> float:
    """A cell's tolerance, as `BasinSettings` defines it."""
    tolerance, share = tolerances
    for axis in range(len(low)):
        width = walls[1, axis] - walls[0, axis]
        tolerance = min(tolerance, share * (high[axis] - low[axis]) / width)
    return tolerance


@entry_point
def _prove_cells(
    step: PackedStep,
    tight: TightBand | None,
    tolerances: tuple[float, float],
    demands: Demands,
    landing: LandingSet,
    work: StepWorkspace,
    tube: CrossSection,
    stack: IntArray,
    low: Array,
    high: Array,
    cuts: Planes,
    cut_starts: IntArray,
    claims: IntArray,
    proved: BoolArray,
) -> None:
    walls = step.loop.walls
    for index in range(len(claims)):
        cell, rank, steps = (
            claims[index, 0],
            rank_limit(demands, claims[index, 1]),
            claims[index, 2],
        )
        planes = cuts[cut_starts[cell] : cut_starts[cell + 1]]
        tolerance = tolerance_for(tolerances, walls, low[cell], high[cell])
        start_in_box(tube, low[cell], high[cell])
        for time in range(steps + _EXTRA_STEPS):
            is_due = time >= steps or (time + 1) % _LANDING_TEST_PERIOD == 0
            if is_due and may_land(demands, time) and has_landed(landing, tube, rank, stack):
                proved[index] = not tube.status[INCOMPLETE]
                break
            if not (
                advance(step, tight, work, tube, tolerance)
                and disturb(tube, demands.disturbance[row_at(demands, time)])
                and is_in_walls(tube, demands.walls[phase_at(demands, time + 1)], planes)
            ):
                break
