"""What `[propagate]` and `[stationary]` give: estimates, but for the verdict on ergodicity."""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from gpcert.analyses.propagation.distributions import Distribution
from gpcert.analyses.propagation.history import History
from gpcert.analyses.propagation.methods import Plan, question_of
from gpcert.analyses.propagation.moments import Moments
from gpcert.analyses.propagation.monte_carlo import CONFIDENCE
from gpcert.errors import InputError, suggestion
from gpcert.numerics.quadrature import NAMES
from gpcert.problem.reach import Region
from gpcert.results import Estimate, Verdict, named
from gpcert.values import Array, frozen, require, require_shape

# Closer to 1 than this, a rate of convergence rests on tails that are cut off.
UNRESOLVED_RATE = 1 - 1e-7
_SLOW_RATE = 0.999
# The widest confidence intervals that Monte Carlo aims for, in the order of `largest_errors`.
SIMULATION_TARGETS = np.array([0.02, 0.02, 0.007])
_METHOD_NAMES = {
    "quadrature": "quadrature",
    "moment_matching": "moment matching",
    "linearisation": "linearisation",
    "monte_carlo": "Monte Carlo",
}


@frozen
class _DistributionEstimate(Estimate):
    def reading(self) -> str:
        question = getattr(self.problem, self.section)
        uncertainty = (question and question.uncertainty) or self.problem.uncertainty
        if not self.problem.model.learned:
            return super().reading()
        if uncertainty == "fixed":
            return "About one fixed, unknown plant: each run keeps one function drawn from the GP."
        return "About the GP model drawn afresh at each step, not about one fixed plant."

    def _axis(self, state: str | int) -> int:
        states = self.problem.states
        if isinstance(state, str):
            require(state in states, f"unknown state {state!r}; {suggestion(state, states)}")
            return states.index(state)
        require(0 <= state < len(states), f"state must be a name, or 0 to {len(states) - 1}")
        return state

    def _spread(self, mean: Array, std: Array) -> str:
        states = self.problem.states
        return f"Mean: {named(states, mean)}. Standard deviation: {named(states, std)}."

    def _bounded_errors(self) -> list[str]:
        controller = self.problem.controller
        if controller is None or not controller.has_errors:
            return []
        return ["Bounded errors were drawn at one end or the other, which is not their worst case."]


@frozen
class Propagation(_DistributionEstimate):
    """The state at steps 0 to the horizon, among the runs that have not left the domain.

    `error` is absolute. `reason` says why the default method is not quadrature.
    """

    section: ClassVar[str] = "propagate"
    plan: Plan
    moments: Moments
    error: Moments
    reason: str = ""

    def __post_init__(self) -> None:
        shape = (question_of(self.problem).horizon + 1, len(self.problem.states))
        require_shape("mean", self.moments.mean, shape)
        require_shape("error", self.error.mean, shape)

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
        """Over all steps: of the mean and the deviation, in deviations, and of `escaped`."""
        return self.moments.largest(self.error, self.problem.domain)

    @cached_property
    def _history(self) -> History:
        return History(self.problem, self.plan)

    def distribution(self, step: int = -1) -> Distribution:
        """Given that the run has not left the domain. A negative step counts from the end."""
        count = len(self.escaped)
        require(step in range(-count, count), f"step must be a whole number from 0 to {count - 1}")
        step = int(step) % count
        if np.isnan(self.mean[step, 0]) or not (found := self._history.distribution(step)):
            raise InputError(f"every run has left the domain by step {step}")
        return found

    def density(self, points: ArrayLike, step: int = -1) -> Array:
        """(n, states) → (n,), among the runs that have not left."""
        return self.distribution(step).density(self.problem.as_points(points))

    def marginal(self, state: str | int, values: ArrayLike, step: int = -1) -> Array:
        """The density of one state, among the runs that have not left."""
        return self.distribution(step).marginal(self._axis(state), values)

    def sample(self, count: int, step: int = -1, random: np.random.Generator | int = 0) -> Array:
        """States of runs that have not left."""
        return self.distribution(step).sample(count, random)

    def probability(self, region: Region, step: int = -1) -> float:
        """Of being in the set at that step. A run that has left the domain is in no set."""
        require(region.dimension == len(self.problem.states), "the set must span the states")
        if step in range(-len(self.escaped), len(self.escaped)) and self.escaped[step] == 1:
            return 0.0
        return self.distribution(step).probability(region) * float(1 - self.escaped[step])

    def headline(self) -> str:
        return (
            f"estimated by {_METHOD_NAMES[self.method]}, not proved. By step "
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
        if self.reason:
            lines.append(f"Quadrature was not used: {self.reason}.")
        return lines + self._bounded_errors()

    def _error_source(self) -> str:
        if self.plan.resolution is not None:
            return f"from {NAMES[self.plan.resolution.kind]} at two resolutions"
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


@frozen
class Limit:
    """Each of `moments` and `error` has one row, in which `escaped` is the rate for one step."""

    method: Literal["quadrature", "monte_carlo"]
    moments: Moments
    error: Moments
    convergence_rate: float
    distribution: Distribution | None


@frozen
class Stationary(_DistributionEstimate):
    """Where the runs that stay in the domain end up.

    `ergodic` is about the loop on the whole state space, with no walls. It says that the
    distribution forgets its start, and nothing of whether the loop is stable or safe.
    """

    section: ClassVar[str] = "stationary"
    estimate: Limit
    ergodic: Verdict
    ergodic_reason: str
    reason: str = ""

    def __post_init__(self) -> None:
        for part in (self.estimate.moments, self.estimate.error):
            require_shape("mean", part.mean, (1, len(self.problem.states)))

    @property
    def method(self) -> str:
        return self.estimate.method

    @property
    def mean(self) -> Array:
        return self.estimate.moments.mean[0]

    @property
    def std(self) -> Array:
        return self.estimate.moments.std[0]

    @property
    def escape_rate(self) -> float:
        """The probability of leaving the domain in one step, from the limit."""
        return float(self.estimate.moments.escaped[0])

    @property
    def convergence_rate(self) -> float:
        """The factor by which the distance to the limit shrinks at each step."""
        return self.estimate.convergence_rate

    @property
    def limit(self) -> Distribution | None:
        """None if every run leaves."""
        return self.estimate.distribution

    def distribution(self) -> Distribution:
        if self.limit is None:
            raise InputError("every run leaves the domain, so there is no limit")
        return self.limit

    def density(self, points: ArrayLike) -> Array:
        return self.distribution().density(self.problem.as_points(points))

    def marginal(self, state: str | int, values: ArrayLike) -> Array:
        return self.distribution().marginal(self._axis(state), values)

    def sample(self, count: int, random: np.random.Generator | int = 0) -> Array:
        return self.distribution().sample(count, random)

    def probability(self, region: Region) -> float:
        require(region.dimension == len(self.problem.states), "the set must span the states")
        return self.distribution().probability(region)

    def headline(self) -> str:
        opening = f"estimated by {_METHOD_NAMES[self.method]}, not proved."
        if self.limit is None:
            return f"{opening} Every run left the domain, so no limit was found."
        return f"{opening} {self._spread(self.mean, self.std)}"

    def details(self) -> list[str]:
        lines = [] if self.limit is None else [self._escape(), *self._approach(), self._error()]
        if self.reason:
            lines.append(f"Quadrature was not used: {self.reason}.")
        verdict = (
            f"Geometric ergodicity, on the whole state space: {self.ergodic}. {self.ergodic_reason}"
        )
        return [*lines, *self._bounded_errors(), verdict]

    def _escape(self) -> str:
        rate = f"{self.escape_rate:.3g}" if self.escape_rate > 1e-9 else "too small to measure"
        return (
            f"That is among runs that stay in the domain. The chance of leaving at a step: {rate}."
        )

    def _approach(self) -> list[str]:
        rate = self.convergence_rate
        if math.isnan(rate):
            return []
        if rate > (UNRESOLVED_RATE if self.method == "quadrature" else _SLOW_RATE):
            return [
                "The limit is approached too slowly to measure. In practice where a run ends "
                "depends on its start, and these figures are for starts all over the domain."
            ]
        halving = math.log(0.5) / math.log(max(rate, 1e-300))
        factor = f"{rate:.6g}" if self.method == "quadrature" else f"roughly {rate:.3g}"
        return [f"The distance to it shrinks by {factor} a step, so halves in {halving:.3g} steps."]

    def _error(self) -> str:
        mean, std, _ = self.estimate.moments.largest(self.estimate.error, self.problem.domain)
        source = "two resolutions" if self.method == "quadrature" else "two stretches of time"
        return (
            f"Error, from {source}: {mean:.2g} standard deviations in the mean, "
            f"{100 * std:.2g}% in the standard deviation."
        )

    def figures(self) -> dict[str, Any]:
        error = self.estimate.error
        return {
            "kind": "estimate",
            "method": self.method,
            "reason": self.reason,
            "mean": self.mean,
            "std": self.std,
            "escape_rate": self.escape_rate,
            "convergence_rate": self.convergence_rate,
            "error": {"mean": error.mean[0], "std": error.std[0], "escape_rate": error.escaped[0]},
            "ergodic": self.ergodic,
            "ergodic_reason": self.ergodic_reason,
        }
