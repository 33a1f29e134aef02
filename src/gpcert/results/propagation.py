"""The answer to `[propagate]`."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.errors import InputError
from gpcert._base.values import Array, frozen, require, require_shape, set_field
from gpcert.estimate.propagation.distributions import Distribution
from gpcert.estimate.propagation.forward import (
    SIMULATION_TARGETS,
    Forecast,
    PropagationPlan,
    StepHistory,
    question_of,
)
from gpcert.estimate.propagation.moments import Moments
from gpcert.estimate.propagation.monte_carlo import CONFIDENCE
from gpcert.estimate.quadrature import RULE_NAMES
from gpcert.model.points import Points
from gpcert.model.problem import Problem
from gpcert.model.questions.reach import Region
from gpcert.results.conditions import memory_conditions_of_propagation
from gpcert.results.estimate import METHOD_NAMES, DistributionEstimate


@frozen
class Propagation(DistributionEstimate):
    """The state at steps 0 to the horizon, among the runs that have not left the domain.

    `mean` and `std` have a row for each step and a column for each state, in the states' own units.
    `error` holds their absolute errors. `reason` says why the default method is not quadrature.
    A method's `step` runs from 0 to the horizon, and a negative one counts from the end.

    Example:
        future = gpcert.propagate(problem)
        future.mean[-1], future.std[-1], future.escaped[-1]
    """

    saved_as = "propagate"
    section: ClassVar[str] = "propagate"
    plan: PropagationPlan
    moments: Moments
    error: Moments
    reason: str = ""

    def __post_init__(self) -> None:
        shape = (question_of(self.problem).horizon + 1, len(self.problem.states))
        require_shape("mean", self.moments.mean, shape)
        require_shape("error", self.error.mean, shape)

    @classmethod
    def of(cls, problem: Problem, forecast: Forecast, reason: str) -> "Propagation":
        result = cls(problem, forecast.history.plan, forecast.moments, forecast.error, reason)
        # Filling the cached property keeps the distributions that have just been computed.
        set_field(result, "forecast", forecast)
        return result

    @cached_property
    def forecast(self) -> Forecast:
        """Distributions are not saved, so an opened result computes them again when asked."""
        return Forecast(StepHistory(self.problem, self.plan), self.moments, self.error)

    @property
    def method(self) -> str:
        return self.plan.method

    @property
    def mean(self) -> Array:
        return self.moments.mean

    @property
    def std(self) -> Array:
        return self.moments.std

    @property
    def escaped(self) -> Array:
        """The probability of having left the domain by each step."""
        return self.moments.escaped

    @property
    def largest_errors(self) -> Array:
        """The worst at any step: of `mean` and `std`, in standard deviations, and of `escaped`."""
        return self.forecast.largest_errors

    def distribution(self, step: int = -1) -> Distribution:
        """The distribution among the runs that have not left. InputError if there are none."""
        count = len(self.escaped)
        require(step in range(-count, count), f"step must be a whole number from 0 to {count - 1}")
        step = int(step) % count
        if not (found := self.forecast.distribution(step)):
            raise InputError(f"every run has left the domain by step {step}")
        return found

    def density(self, points: Points, step: int = -1) -> Array:
        """The joint density at each of n `points`, per unit of volume of the states: (n,).

        Example: `future.density([[0.0, 0.1], [0.5, 0.0]], step=10)`.
        """
        return self.distribution(step).density(self.problem.as_points(points))

    def marginal(self, state: str | int, values: ArrayLike, step: int = -1) -> Array:
        """The density of one `state`, by name or position, at each of `values`, per unit of it.

        Example: `future.marginal("angle", np.linspace(-1, 1, 101), step=10)`.
        """
        return self.distribution(step).marginal(self._axis(state), values)

    def sample(self, count: int, step: int = -1, random: np.random.Generator | int = 0) -> Array:
        """Draw `count` states of runs that have not left, with a generator or a seed as `random`.

        Example: `future.sample(1000, step=10, random=1)` has the shape (1000, states).
        """
        return self.distribution(step).sample(count, random)

    def probability(self, region: Region, step: int = -1) -> float:
        """The probability of being in a `Box` or an `Ellipsoid`. A run that has left is in no set.

        Example: `future.probability(Box([-0.1, -1], [0.1, 1]), step=10)`.
        """
        require(region.dimension == len(self.problem.states), "the set must span the states")
        if step in range(-len(self.escaped), len(self.escaped)) and self.escaped[step] == 1:
            return 0.0
        return self.distribution(step).probability(region) * float(1 - self.escaped[step])

    def headline(self) -> str:
        return (
            f"estimated by {METHOD_NAMES[self.method]}, not proved. By step "
            f"{len(self.escaped) - 1}, {self.escaped[-1]:.2%} of runs have left the domain."
        )

    def details(self) -> list[str]:
        mean, std, escaped = self.largest_errors
        lines = [
            "No run is left at the last step."
            if np.isnan(self.mean[-1, 0])
            else f"The runs that remain. {self._spread(self.mean[-1], self.std[-1])}",
            f"Largest error at any step, {self._error_source()}: {mean:.2g} standard deviations "
            f"in the mean, {100 * std:.2g}% in the standard deviation, {escaped:.2g} in escaped.",
        ]
        if self.plan.resolution is None and not self.plan.runs and max(mean, std) > 0.1:
            lines.append("One Gaussian describes this loop poorly. Leave method out.")
        if self.plan.runs and (self.largest_errors > SIMULATION_TARGETS).any():
            lines.append("These intervals are wide. Raise runs to narrow them.")
        return lines + self._caveats(self.reason)

    def _includes_sensor_noise(self) -> bool:
        return self.problem.propagate is None or self.problem.propagate.inputs is None

    def _start_conditions(self) -> list[str]:
        return memory_conditions_of_propagation(self.problem)

    def _error_source(self) -> str:
        if self.plan.resolution is not None:
            return f"from {RULE_NAMES[self.plan.resolution.kind]} at two resolutions"
        if self.plan.runs:
            return f"from {CONFIDENCE:.0%} confidence intervals on {self.plan.runs:,} runs"
        return "against a short simulation"

    def figures(self) -> dict[str, Any]:
        return _as_table(self.moments) | {
            "kind": "estimate",
            "method": self.method,
            "runs": self.plan.runs or None,
            "reason": self.reason,
            "error": _as_table(self.error),
        }


def _as_table(moments: Moments) -> dict[str, Array]:
    return {"mean": moments.mean, "std": moments.std, "escaped": moments.escaped}
