"""Verified nodal values bound the probability of success from points, sets and the whole domain.

See docs/proofs/grid.md.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpcert._base.errors import ProofError
from gpcert._base.progress import Progress
from gpcert._base.values import Array, frozen, require, require_shape
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import Region
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.arithmetic.rounding import DOWN
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.proof.claims.grid.moments import GridLoop, has_moves
from gpcert.proof.claims.grid.step import GridSettings
from gpcert.proof.claims.grid.sweeps import GridRecursion, SweepReport, Watcher, sweep_limit
from gpcert.proof.claims.reach.events import is_target, placement, question_of, start_events
from gpcert.proof.enclosure.step import Step
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan

_LARGEST_VALUE = 4.0
_ROUNDING = 1e-13  # of an interpolant
_PARTS = 8  # along each side of a cell that the region's boundary crosses


def obstacle(problem: Problem) -> str | None:
    """Why the grid method cannot serve this problem, if it cannot."""
    if len(problem.states) > 2:
        return "a grid takes at most two states, the controller's included"
    if not problem.loop.noise_std.all():
        return "a grid needs process noise in every state"
    return None


@frozen
class GridBounds:
    """Nodal values whose interpolants bound the probability, wherever step 0 does not settle it.

    The bounds were found in the stated numbers of sweeps. The estimate proves nothing. For one
    fixed plant, they hold for every plant in the band that `plan` describes.
    """

    mesh: Mesh
    lower: NDArray[np.float32]
    estimate: NDArray[np.float32]
    upper: NDArray[np.float32]
    lower_sweeps: int
    upper_sweeps: int
    settings: GridSettings
    plan: UncertaintyPlan = UncertaintyPlan()

    def __post_init__(self) -> None:
        for name in ("lower", "estimate", "upper"):
            require_shape(name, getattr(self, name), self.mesh.shape)
            require(
                (np.abs(getattr(self, name)) <= _LARGEST_VALUE).all(), f"{name} is out of range"
            )

    def at(self, problem: Problem, points: Array) -> tuple[Array, Array, Array]:
        """The lower bound, the estimate and the upper bound at each point.

        A grid with moves has no estimate: it is NaN wherever the bounds differ.
        """
        below, middle, above = (
            self.mesh.pieces_at(values, points).at(points)
            for values in (self.lower, self.estimate, self.upper)
        )
        settled = start_events(problem, points, points)
        lower, upper = settled.lower(below - _ROUNDING), settled.upper(above + _ROUNDING)
        if has_moves(problem):
            middle = np.where(lower == upper, lower, np.nan)
        return lower, np.clip(middle, lower, upper), upper

    def lower_over(self, problem: Problem, region: Region) -> float:
        """A lower bound on the probability from every start in the region."""
        outer = bounding_box(region)
        if not placement(problem.domain, outer.low, outer.high)[0]:
            return 0.0
        pieces = self.mesh.pieces(self.lower)
        pieces = pieces.select(placement(outer, pieces.low, pieces.high)[1])
        low, high = np.maximum(pieces.low, outer.low), np.minimum(pieces.high, outer.high)
        if is_target(region, problem):
            # Every start is in the target, so step 0 goes as if that were the whole domain.
            problem = replace(problem, reach=replace(question_of(problem), target=problem.domain))
        bounds = start_events(problem, low, high).lower(pieces.least(low, high) - _ROUNDING)
        return float(bounds[placement(region, low, high)[1]].min(initial=1.0))

    def highest(self, problem: Problem) -> float:
        """An upper bound on the probability from every start."""
        low, high, corners = self.mesh.pieces(self.upper)
        return float(
            start_events(problem, low, high).upper(corners.max(axis=0).astype(float)).max()
        )

    def volume(self, problem: Problem) -> float:
        """A lower bound on the volume of the starts whose lower bound is high enough."""
        wanted = question_of(problem).probability
        pieces = self.mesh.pieces(self.lower)
        low, high, corners = pieces.low, pieces.high, pieces.corners.astype(float) - 2 * _ROUNDING
        settled = start_events(problem, low, high, faces=False)
        whole = settled.lower(corners.min(axis=0)) >= wanted
        total = (high - low)[whole].prod(axis=1).sum()

        crossed = pieces.select(~whole & (settled.upper(corners.max(axis=0)) >= wanted))
        lines, axes = np.linspace(crossed.low, crossed.high, _PARTS + 1), range(low.shape[1])
        for part in map(np.array, np.ndindex((_PARTS,) * len(axes))):
            low, high = lines[part, :, axes].T, lines[part + 1, :, axes].T
            least = crossed.least(low, high) - 3 * _ROUNDING
            proved = start_events(problem, low, high, faces=False).lower(least) >= wanted
            total += (high - low)[proved].prod(axis=1).sum()
        return float(total) * DOWN

    def verify(self, problem: Problem, progress: Progress | None = None) -> None:
        """Sweep the same grid again, and raise ProofError unless that implies the stored values."""
        if reason := obstacle(problem):
            raise ProofError(reason)
        ends = np.array([side[[0, -1]] for side in self.mesh.edges]).T
        if not np.array_equal(ends, [problem.domain.low, problem.domain.high]):
            raise ProofError("the grid does not span the domain")
        limit = sweep_limit(problem)
        if not (0 <= self.lower_sweeps <= limit and 0 <= self.upper_sweeps <= limit):
            raise ProofError("the grid's numbers of sweeps do not fit the horizon")

        def report(stage: int, fraction: float) -> None:
            if progress is not None:
                progress("Checking grid", (stage + fraction) / 3)

        def watcher(stage: int, count: int) -> Watcher:
            def watch(sweep: SweepReport) -> bool:
                report(stage, sweep.done / count)
                # Searches stop at the limit, and another machine's rounding may add a little work.
                if 1 < sweep.done < count and sweep.spent > 1.25:
                    raise ProofError("the grid's sweeps take more work than the limit")
                return False

            return watch

        loop = GridLoop(problem, Step(problem, self.plan))
        recursion = GridRecursion(loop, self.mesh, self.settings, partial(report, 0))
        lower = recursion.lower(self.lower_sweeps, watcher(1, self.lower_sweeps))
        if not (self.lower <= lower.values).all():
            raise ProofError("the grid's lower bound is higher than can be proved")
        # A search that is cut short stores 1 at every node. That needs no proof, and the sweeps
        # would add the sensors' risk to it. Single nodes must not be excused: cells interpolate.
        if (self.upper >= 1).all():
            return
        upper = recursion.upper(self.upper_sweeps, watcher(2, self.upper_sweeps))
        if not (self.upper >= upper.values).all():
            raise ProofError("the grid's upper bound is lower than can be proved")
