"""The answer to `[reach]`: proved bounds on the probability of success, and an estimate.

Searches and estimates are imported where they are used, so that `check` loads none of them.
"""

import math
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gpcert._base.values import Array, frozen, set_field
from gpcert._base.wording import named, rounded_down, rounded_up
from gpcert.model.points import Points
from gpcert.model.questions.reach import ReachQuestion
from gpcert.proof.claims.grid.bounds import obstacle
from gpcert.proof.claims.grid.moments import has_moves
from gpcert.proof.claims.reach.certificate import ReachCertificate
from gpcert.proof.claims.reach.events import is_target_excluded
from gpcert.proof.enclosure.band.zones import band_support
from gpcert.results.base import CertifiedResult
from gpcert.results.conditions import INTERRUPTED_SEARCH, memory_at_start

if TYPE_CHECKING:
    from gpcert.search.reach.points import PointBounds

Limit = Literal["accuracy", "work", "noise", "time", "interrupt", "tubes", "band"]

# Samples are drawn up to so many times, until enough lie in the region to tell a share of it.
_SAMPLE, _DRAWS, _ENOUGH = 2**15, 16, 100
_LIMITS: dict[Limit, str] = {
    "accuracy": "The search met its own accuracy target. More seconds would tighten the bounds.",
    "work": "The bounds are not close, and a finer grid would cost too much or gain too little.",
    "noise": "The noise is too small for a grid on this domain, so there is no upper bound. A "
    "smaller domain may allow one.",
    "time": "The search was stopped before it had finished.",
    "interrupt": INTERRUPTED_SEARCH,
    "band": "The bounds allow for the worst and the best that the model's error and any sensor "
    "noise can do, so a finer grid would not bring them together.",
    "tubes": "Tubes give no upper bound. Starts outside the stored region may still be proved one "
    "at a time, by a query.",
}


@frozen
class ReachResult(ReachCertificate, CertifiedResult):
    """The starts whose probability of success is provably high enough.

    `ReachCertificate` has the proved figures. `limit` says what stopped the search.
    """

    saved_as = "reach"
    limit: Limit = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        # The claim is worded here, so a saved file cannot state another.
        set_field(self, "reason", self._claim())

    def bounds(self, points: Points) -> tuple[Array, Array, Array]:
        """The lower bound, the estimate and the upper bound on the probability from each start.

        Unlike `stored_bounds`, it tries a new proof for each point that the grid does not settle.
        For the rig, the estimate is NaN at a start beyond the range of the log.

        >>> lower, estimate, upper = result.bounds([[0.1, 0.0]])
        """
        points = self.problem.as_points(points)
        lower, estimate, upper = self.stored_bounds(points)
        wanted = self.question.probability
        unsettled = (lower < wanted) & (wanted <= upper) if self.grid else lower < upper
        if unsettled.any() and not (self.grid and self.question.method == "grid"):
            proved = self._point_bounds.prover.lower_bounds(points[unsettled])
            lower[unsettled] = np.maximum(lower[unsettled], proved)
        # A grid that needed the help of tubes is too coarse to estimate by.
        rough = lower < upper if self.grid and self.tubes else np.isnan(estimate)
        if self.problem.is_about_fixed_plant:
            # Drawn plants follow the prior beyond the log, but the rig may do anything there.
            rows = self.problem.loop.rows(points)
            unknown = ~band_support(self.problem.model).contains(rows) & (lower < upper)
            estimate[unknown], rough = np.nan, rough & ~unknown
        if rough.any():
            estimate[rough] = self._point_bounds.estimate(points[rough], lower[rough], upper[rough])
        return lower, np.clip(estimate, lower, upper), upper

    def query(self, points: Points) -> dict[str, np.ndarray]:
        """The columns that `gpcert query` prints: `inside`, and the three of `bounds`."""
        lower, estimate, upper = self.bounds(points)
        inside = (lower >= self.question.probability).astype(np.int64)
        return {"inside": inside, "lower": lower, "estimate": estimate, "upper": upper}

    def figures(self) -> dict[str, Any]:
        return dict(self._figures)

    @cached_property
    def _figures(self) -> dict[str, Any]:
        from gpcert.estimate.grid import survey_grid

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
                or has_moves(self.problem)
                or survey.likely < 0.9 * self.volume
                or survey.likely == 0 < survey.possible
            )
            figures |= {
                "estimated_volume": None if is_coarse else max(survey.likely, self.volume),
                "mean_gap": survey.mean_gap,
                "highest_upper": self.highest_upper,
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
        if self.volume == 0 and (highest := self.highest_upper) is not None:
            lines.append(f"No start has a probability above {rounded_up(highest)}.")
        return lines

    def details(self) -> list[str]:
        from gpcert.estimate.coverage import has_log, thin_data_sentence

        figures, lines = self.figures(), self.proved_details()
        if self.grid:
            estimate = "The grid is too coarse to estimate the true region's volume."
            if (volume := figures["estimated_volume"]) is not None:
                estimate = f"The true region's volume is estimated at {volume:.2g}."
            elif has_moves(self.problem):
                estimate = ""
            counts = " × ".join(map(str, self.grid.mesh.cell_counts))
            lines.append(
                f"{estimate} On a grid of {counts} cells, the bounds are "
                f"{figures['mean_gap']:.2g} apart on average.".lstrip()
            )
        if has_log(self.problem.model) and figures["thin_data_share"] is not None:
            lines.append(thin_data_sentence(figures["thin_data_share"]))
        if self.limit == "tubes" and (reason := obstacle(self.problem)):
            lines.append(f"Tubes were used because {reason}.")
        return [*lines, _LIMITS[self.limit]]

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
        if is_target_excluded(self.problem):
            return "The target lies outside the domain, or in a set to avoid."
        return f"From every start, the probability of success is below {wanted}."

    def _thin_data_share(self) -> float | None:
        from gpcert.estimate.coverage import thin_data_share

        random, inside = np.random.default_rng(0), np.zeros((0, len(self.problem.states)))
        for _ in range(_DRAWS if self.volume > 0 else 1):
            points = self.problem.domain.sample(_SAMPLE, random)
            inside = np.vstack([inside, points[self.contains(points)]])
            if len(inside) >= _ENOUGH:
                return thin_data_share(self.problem.loop, inside)
        return None

    @cached_property
    def _point_bounds(self) -> "PointBounds":
        from gpcert.search.reach.planning import plan_with_zones
        from gpcert.search.reach.points import PointBounds

        # A new band would spend 1 − confidence a second time, so the stored one is used.
        stored = self.tubes or self.cover
        if stored is None and self.grid and self.grid.plan.zones:
            return PointBounds(self.problem, plan_with_zones(self.problem, self.grid.plan.zones))
        bounds = PointBounds(self.problem, stored.plan if stored else None)
        if self.cover is not None:
            bounds.prover.pieces = max(bounds.prover.pieces, self.cover.settings.pieces)
        return bounds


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
