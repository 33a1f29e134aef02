"""From each start, the probability of success lies between the certificate's bounds."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.progress import Progress
from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.model.points import Points
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.certificate import Certificate, Verdict
from gpcert.proof.claims.comparison import are_identical
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.reach.events import is_start, is_target_excluded, question_of, start_events
from gpcert.proof.claims.reach.region import StartCover, TubeRegion


@frozen
class ReachCertificate(Certificate):
    """The stored region is the starts whose probability of success is provably high enough.

    It is the union of what `grid` and `tubes` prove. `cover` bounds the question's own sets of
    starts by tubes, and `witness` is one of those starts that refutes the claim. Every figure is
    computed from these four.
    """

    section: ClassVar[str] = "reach"
    grid: GridBounds | None = None
    tubes: TubeRegion | None = None
    cover: StartCover | None = None
    witness: Array | None = None

    def __post_init__(self) -> None:
        question_of(self.problem)
        count = len(self.problem.states)
        require(not self.grid or len(self.grid.mesh.edges) == count, "grid must span the states")
        require(
            not self.tubes or self.tubes.cells.domain.dimension == count,
            "tubes must span the states",
        )
        if self.witness is not None:
            set_array(self, "witness", (count,))

    @property
    def question(self) -> ReachQuestion:
        """What `[reach]` asks."""
        return question_of(self.problem)

    @property
    def methods(self) -> list[str]:
        """Which of "grid" and "tubes" gave evidence."""
        used = {"grid": self.grid, "tubes": self.tubes or self.cover}
        return [name for name, evidence in used.items() if evidence]

    @cached_property
    def volume(self) -> float:
        """A lower bound on the stored region's volume, in the states' units."""
        by_grid = self.grid.volume(self.problem) if self.grid else 0.0
        return max(by_grid, self.tubes.volume if self.tubes else 0.0)

    @cached_property
    def start_lower(self) -> float | None:
        """A lower bound on the probability from all of the question's starts, if it has any."""
        if not self.question.start:
            return None
        bounds = []
        for region in self.question.start:
            box = bounding_box(region)
            at_once = float(start_events(self.problem, box.low, box.high).lower(0.0))
            by_grid = self.grid.lower_over(self.problem, region) if self.grid else 0.0
            bounds.append(max(at_once, by_grid))
        return max(min(bounds), self.cover.lower if self.cover else 0.0)

    @property
    def highest_upper(self) -> float | None:
        """An upper bound on the probability from every start. Only a grid gives one."""
        return self.grid.highest(self.problem) if self.grid else None

    def contains(self, points: Points) -> BoolArray:
        return self.stored_bounds(points)[0] >= self.question.probability

    def stored_bounds(self, points: Points) -> tuple[Array, Array, Array]:
        """The lower bound, the estimate and the upper bound at each point, with no new proof.

        Without a grid, or for one with moves, the estimate is NaN wherever the bounds differ.
        """
        problem, points = self.problem, self.problem.as_points(points)
        if self.grid:
            lower, estimate, upper = self.grid.at(problem, points)
        else:
            settled = start_events(problem, points, points)
            lower, upper = (
                settled.lower(0.0),
                settled.upper(0.0 if is_target_excluded(problem) else 1.0),
            )
            estimate = np.where(lower == upper, lower, np.nan)
        if self.tubes:
            lower = np.maximum(lower, self.question.probability * self.tubes.contains(points))
        return lower, np.clip(estimate, lower, upper), upper

    def supported_verdict(self) -> Verdict:
        """The verdict that the evidence supports, if the evidence itself is right."""
        wanted = self.question.probability
        is_proved = self.volume > 0 if self.start_lower is None else self.start_lower >= wanted
        if is_proved:
            return "proved"
        refuted = (
            (self.witness is not None and self.is_refuted_at(self.witness))
            or is_target_excluded(self.problem)
            or ((highest := self.highest_upper) is not None and highest < wanted)
        )
        return "refuted" if refuted else "unknown"

    def is_refuted_at(self, point: Array) -> bool:
        """Whether this is a given start whose probability is provably too low."""
        upper = self.stored_bounds(point[None])[2][0]
        return bool(is_start(self.problem, point) and upper < self.question.probability)

    def verify(self, progress: Progress | None = None) -> None:
        """Raise ProofError unless every bound and the verdict can be proved."""
        if self.problem.is_about_fixed_plant and self.tubes and self.cover:
            # Each band may spend all of 1 − confidence, so two of them would not hold together.
            plans = self.tubes.plan.uncertainty, self.cover.plan.uncertainty
            if not are_identical(*plans):
                raise ProofError("the region and the given starts rest on different bands")
        if self.grid and (others := self.tubes or self.cover):
            zones = self.grid.plan.zones, others.plan.uncertainty.zones
            if not are_identical(*zones):
                raise ProofError("the grid and the tubes rest on different bands")
        for evidence in (self.grid, self.tubes, self.cover):
            if evidence is not None:
                evidence.verify(self.problem, progress)
        if (verdict := self.supported_verdict()) != self.verdict:
            raise ProofError(f"the stored bounds support another verdict: {verdict}")
        if self.witness is not None and not self.is_refuted_at(self.witness):
            raise ProofError("the stored start refutes nothing")
