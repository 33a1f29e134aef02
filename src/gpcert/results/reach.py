"""The answer to `[reach]`: proved bounds on the probability of success, and an estimate."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array, set_field
from gpcert._base.wording import named, rounded_down, rounded_up
from gpcert.estimate.coverage import has_log, thin_data_sentence, thin_data_share
from gpcert.estimate.grid import survey_grid
from gpcert.model.points import Points
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.arithmetic.frame import bounding_box
from gpcert.proof.claims.grid.bounds import GridBounds, obstacle
from gpcert.proof.claims.reach.events import is_hopeless, is_start, question_of, start_events
from gpcert.proof.claims.reach.region import StartCover, TubeRegion
from gpcert.results.base import Certificate, Verdict
from gpcert.results.conditions import memory_at_start

if TYPE_CHECKING:
    from gpcert.search.reach.points import PointBounds

Limit = Literal["accuracy", "work", "noise", "time", "tubes"]

# Samples are drawn up to so many times, until enough lie in the region to tell a share of it.
_SAMPLE, _DRAWS, _ENOUGH = 2**15, 16, 100
_LIMITS: dict[Limit, str] = {
    "accuracy": "The search met its own accuracy target. More seconds would tighten the bounds.",
    "work": "The bounds are not close, and a finer grid would cost too much or gain too little.",
    "noise": "The noise is too small for a grid on this domain, so there is no upper bound. A "
    "smaller domain may allow one.",
    "time": "The search was stopped before it had finished.",
    "tubes": "Tubes give no upper bound. Starts outside the stored region may still be proved one "
    "at a time, by a query.",
}


@frozen
class ReachResult(Certificate):
    """The stored region is the starts whose probability of success is provably high enough.

    It is the union of what `grid` and `tubes` prove. `cover` bounds the question's own sets of
    starts by tubes, and `witness` is one of those starts that refutes the claim. Every figure is
    computed from these four.
    """

    saved_as = "reach"
    section: ClassVar[str] = "reach"
    limit: Limit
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
        # The claim is worded here, so a saved file cannot state another.
        set_field(self, "reason", self._claim())

    @property
    def question(self) -> ReachQuestion:
        return question_of(self.problem)

    @property
    def methods(self) -> list[str]:
        used = {"grid": self.grid, "tubes": self.tubes or self.cover}
        return [name for name, evidence in used.items() if evidence]

    @cached_property
    def volume(self) -> float:
        """A lower bound on the stored region's volume."""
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

    def contains(self, points: Points) -> BoolArray:
        return self.stored_bounds(points)[0] >= self.question.probability

    def stored_bounds(self, points: Points) -> tuple[Array, Array, Array]:
        """The lower bound, the estimate and the upper bound at each point, with no new proof.

        Without a grid, the estimate is NaN wherever the bounds differ.
        """
        problem, points = self.problem, self.problem.as_points(points)
        if self.grid:
            lower, estimate, upper = self.grid.at(problem, points)
        else:
            settled = start_events(problem, points, points)
            lower, upper = settled.lower(0.0), settled.upper(0.0 if is_hopeless(problem) else 1.0)
            estimate = np.where(lower == upper, lower, np.nan)
        if self.tubes:
            lower = np.maximum(lower, self.question.probability * self.tubes.contains(points))
        return lower, np.clip(estimate, lower, upper), upper

    def bounds(self, points: Points) -> tuple[Array, Array, Array]:
        """`stored_bounds`, with a new proof for each point that the grid does not settle."""
        points = self.problem.as_points(points)
        lower, estimate, upper = self.stored_bounds(points)
        if self.question.method == "grid" and self.grid:
            return lower, estimate, upper
        wanted = self.question.probability
        unsettled = (lower < wanted) & (wanted <= upper) if self.grid else lower < upper
        if unsettled.any():
            proved = self._point_bounds.prover.lower_bounds(points[unsettled])
            lower[unsettled] = np.maximum(lower[unsettled], proved)
        # A grid that needed the help of tubes is too coarse to estimate by.
        rough = lower < upper if self.grid and self.tubes else np.isnan(estimate)
        if rough.any():
            estimate[rough] = self._point_bounds.estimate(points[rough], lower[rough], upper[rough])
        return lower, np.clip(estimate, lower, upper), upper

    def query(self, points: Points) -> dict[str, np.ndarray]:
        lower, estimate, upper = self.bounds(points)
        inside = (lower >= self.question.probability).astype(np.int64)
        return {"inside": inside, "lower": lower, "estimate": estimate, "upper": upper}

    def supported_verdict(self) -> Verdict:
        """The verdict that the evidence supports, if the evidence itself is right."""
        wanted = self.question.probability
        is_proved = self.volume > 0 if self.start_lower is None else self.start_lower >= wanted
        if is_proved:
            return "proved"
        refuted = (
            (self.witness is not None and self.is_refuted_at(self.witness))
            or is_hopeless(self.problem)
            or (self.grid is not None and self.grid.highest(self.problem) < wanted)
        )
        return "refuted" if refuted else "unknown"

    def figures(self) -> dict[str, Any]:
        return dict(self._figures)

    @cached_property
    def _figures(self) -> dict[str, Any]:
        question, domain = self.question, self.problem.domain
        figures: dict[str, Any] = {
            "volume": self.volume,
            "domain_share": self.volume / domain.volume,
            "probability": question.probability,
            "when": question.when,
            "horizon": question.horizon,
            "methods": self.methods,
            "limited_by": self.limit,
            "thin_data_share": self._thin_data_share(),
        }
        if question.start:
            figures |= {"start_lower": self.start_lower, "witness": self.witness}
        if self.grid:
            survey = survey_grid(self.problem, self.grid)
            # A grid is too coarse to estimate by if it needed tubes, or misses what may be there.
            is_coarse = (
                self.tubes
                or survey.likely < 0.9 * self.volume
                or survey.likely == 0 < survey.possible
            )
            figures |= {
                "estimated_volume": None if is_coarse else max(survey.likely, self.volume),
                "mean_gap": survey.mean_gap,
                "highest_upper": self.grid.highest(self.problem),
            }
        return figures

    def proved_details(self) -> list[str]:
        lines, share = [], 100 * (self.volume / self.problem.domain.volume)
        if self.start_lower is not None:
            bound = rounded_down(self.start_lower, 7)
            lines.append(f"From the given starts the probability is at least {bound}.")
        lines.append(
            f"The region of proved starts has volume at least {rounded_down(self.volume)}, "
            f"which is {rounded_down(share, 3)}% of the domain."
        )
        if self.grid and self.volume == 0:
            highest = rounded_up(self.grid.highest(self.problem))
            lines.append(f"No start has a probability above {highest}.")
        return lines

    def details(self) -> list[str]:
        figures, lines = self.figures(), self.proved_details()
        if self.grid:
            estimate = "The grid is too coarse to estimate the true region's volume."
            if (volume := figures["estimated_volume"]) is not None:
                estimate = f"The true region's volume is estimated at {volume:.2g}."
            lines.append(
                f"{estimate} On a grid of {self.grid.mesh.describe()} cells, the bounds are "
                f"{figures['mean_gap']:.2g} apart on average."
            )
        if has_log(self.problem.model) and figures["thin_data_share"] is not None:
            lines.append(thin_data_sentence(figures["thin_data_share"]))
        if self.limit == "tubes" and (reason := obstacle(self.problem)):
            lines.append(f"Tubes were used because {reason}.")
        return [*lines, _LIMITS[self.limit]]

    def is_refuted_at(self, point: Array) -> bool:
        upper = self.stored_bounds(point[None])[2][0]
        return bool(is_start(self.problem, point) and upper < self.question.probability)

    def _claim(self) -> str:
        question = self.question
        wanted = np.format_float_positional(question.probability, trim="-")
        enough = f"a run {_success(question)} with probability at least {wanted}"
        given = "every given start"
        if memory := memory_at_start(self.problem):
            given += f" (with the controller starting at {memory})"
        if self.verdict == "proved":
            starts = given if question.start else "every start in the region"
            return f"From {starts}, {enough}."
        if self.verdict == "unknown":
            starts = given if question.start else "any start"
            return f"It is neither proved nor refuted that from {starts} {enough}."
        if self.witness is not None:
            place = named(self.problem.states, self.witness)
            return f"From a given start near {place}, the probability of success is below {wanted}."
        if is_hopeless(self.problem):
            return "The target lies outside the domain, or in a set to avoid."
        return f"From every start, the probability of success is below {wanted}."

    def _thin_data_share(self) -> float | None:
        random, inside = np.random.default_rng(0), np.zeros((0, len(self.problem.states)))
        for _ in range(_DRAWS if self.volume > 0 else 1):
            points = self.problem.domain.sample(_SAMPLE, random)
            inside = np.vstack([inside, points[self.contains(points)]])
            if len(inside) >= _ENOUGH:
                return thin_data_share(self.problem.loop, inside)
        return None

    @cached_property
    def _point_bounds(self) -> "PointBounds":
        from gpcert.search.reach.points import PointBounds

        return PointBounds(self.problem)


def _success(question: ReachQuestion) -> str:
    """What a successful run does, in words."""
    steps, place = f"{question.horizon:g}", "target" if question.target else "domain"
    if question.horizon == math.inf:
        return "reaches the target at some step, without failing first,"
    return {
        "end": f"is in the {place} at step {steps}, without failing first,",
        "within": f"reaches the target by step {steps}, without failing first,",
        "always": f"stays in the {place} up to step {steps}, without failing,",
        "each": f"is in the {place} at any one step up to {steps}, without failing first,",
    }[question.when]
