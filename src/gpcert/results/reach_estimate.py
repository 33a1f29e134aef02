"""The estimate that `[reach]` gives by quadrature. It proves nothing."""

from typing import Any, ClassVar

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require
from gpcert.estimate.propagation.backward import SuccessMap
from gpcert.estimate.propagation.refinement import simulator_of
from gpcert.estimate.quadrature import RULE_NAMES
from gpcert.model.points import Points
from gpcert.model.problem import asked
from gpcert.model.questions.reach import ReachQuestion
from gpcert.results.base import Estimate
from gpcert.results.conditions import memory_at_start


@frozen
class ReachEstimate(Estimate):
    """Estimated probabilities of success, for all starts.

    `volume` is that of the starts that reach the wanted probability, and `start_estimate` the least
    probability found in the question's `start`. The errors are the mean, over the starts that have
    some chance, and the largest.
    """

    saved_as = "reach_estimate"
    section: ClassVar[str] = "reach"
    success: SuccessMap
    volume: float
    start_estimate: float | None
    error: float
    largest_error: float

    def __post_init__(self) -> None:
        asked(self.problem.reach, "reach")
        require(len(self.success.rule.edges) == len(self.problem.states), "the rule does not fit")

    @property
    def question(self) -> ReachQuestion:
        return asked(self.problem.reach, "reach")

    def probability(self, points: Points) -> Array:
        """The estimated probability of success from each of n starts, in the states' units: (n,).

        Example: `estimate.probability([[0.0, 0.1], [0.5, 0.0]])`.
        """
        starts = self.problem.as_points(points)
        with np.errstate(all="ignore"):
            return self.success.at(simulator_of(self.problem), self.question, starts)

    def contains(self, points: Points) -> BoolArray:
        """Whether each start's estimate reaches the wanted probability."""
        return self.probability(points) >= self.question.probability

    def query(self, points: Points) -> dict[str, np.ndarray]:
        """The columns that `gpcert query` prints: `contains` as "inside", and "estimate"."""
        estimate = self.probability(points)
        inside = estimate >= self.question.probability
        return {"inside": inside.astype(np.int64), "estimate": estimate}

    def headline(self) -> str:
        share = self.volume / self.problem.domain.volume
        return (
            f"estimated by quadrature, not proved. About {share:.1%} of the domain succeeds with "
            f"probability {self.question.probability:g} or more."
        )

    def details(self) -> list[str]:
        rule = self.success.rule
        lines = [
            f"Error, from {RULE_NAMES[rule.kind]} at two resolutions (the finer has {rule.size:,} "
            f"nodes): {self.error:.2g} on average and {self.largest_error:.2g} at most."
        ]
        if self.start_estimate is not None:
            memory = memory_at_start(self.problem)
            starts = f"starts (with the controller starting at {memory})" if memory else "starts"
            lines.append(
                f"The least probability found among the {starts}: {self.start_estimate:.4g}."
            )
        return lines

    def figures(self) -> dict[str, Any]:
        return {
            "kind": "estimate",
            "verdict": "unknown",
            "reason": "An estimate by quadrature proves nothing.",
            "method": "quadrature",
            "rule": self.success.rule.kind,
            "volume": self.volume,
            "start_estimate": self.start_estimate,
            "error": {"mean": self.error, "largest": self.largest_error},
        }
