"""The answer to `[stationary]`: an estimate, but for the verdict on ergodicity."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.errors import InputError, ModelError
from gpcert._base.values import Array, frozen, require, require_shape
from gpcert.estimate.propagation.distributions import Distribution
from gpcert.estimate.propagation.limit import UNRESOLVED_RATE, LimitEstimate
from gpcert.model.loop import Loop
from gpcert.model.points import Points
from gpcert.model.questions.reach import Region
from gpcert.proof.claims.certificate import Verdict
from gpcert.proof.claims.ergodicity import prove_ergodic
from gpcert.results.estimate import METHOD_NAMES, DistributionEstimate

# Simulation cannot measure a rate of convergence that is closer to 1 than this.
_SLOW_RATE = 0.999


@frozen
class Stationary(DistributionEstimate):
    """Where the runs that stay in the domain end up.

    `ergodic` is about the loop on the whole state space, with no walls. It says that the
    distribution forgets its start, and nothing of whether the loop is stable or safe.
    `mean` and `std` have an entry for each state, in its own unit.

    Example:
        settled = gpcert.stationary(problem)
        settled.mean, settled.std, settled.escape_rate
    """

    saved_as = "stationary"
    section: ClassVar[str] = "stationary"
    estimate: LimitEstimate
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
        """The same as `limit`, but it raises InputError if every run leaves."""
        if self.limit is None:
            raise InputError("every run leaves the domain, so there is no limit")
        return self.limit

    def density(self, points: Points) -> Array:
        """The joint density at each of n `points`, per unit of volume of the states: (n,).

        Example: `settled.density([[0.0, 0.1], [0.5, 0.0]])`.
        """
        return self.distribution().density(self.problem.as_points(points))

    def marginal(self, state: str | int, values: ArrayLike) -> Array:
        """The density of one `state`, by name or position, at each of `values`, per unit of it.

        Example: `settled.marginal("angle", np.linspace(-1, 1, 101))`.
        """
        return self.distribution().marginal(self._axis(state), values)

    def sample(self, count: int, random: np.random.Generator | int = 0) -> Array:
        """Draw `count` states from the limit, with a generator or a seed as `random`.

        Example: `settled.sample(1000, random=1)` has the shape (1000, states).
        """
        return self.distribution().sample(count, random)

    def probability(self, region: Region) -> float:
        """The probability of being in a `Box` or an `Ellipsoid`, among the runs that stay.

        Example: `settled.probability(Box([-0.1, -1], [0.1, 1]))`.
        """
        require(region.dimension == len(self.problem.states), "the set must span the states")
        return self.distribution().probability(region)

    def headline(self) -> str:
        opening = f"estimated by {METHOD_NAMES[self.method]}, not proved."
        if self.limit is None:
            return f"{opening} Every run left the domain, so no limit was found."
        return f"{opening} {self._spread(self.mean, self.std)}"

    def details(self) -> list[str]:
        lines = [] if self.limit is None else [self._escape(), *self._approach(), self._error()]
        verdict = (
            f"Geometric ergodicity, on the whole state space: {self.ergodic}. {self.ergodic_reason}"
        )
        return [*lines, *self._caveats(self.reason), verdict]

    def _start_conditions(self) -> list[str]:
        return []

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
        mean, std, _ = self.estimate.moments.largest_errors(
            self.estimate.error, self.problem.domain
        )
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


def ergodicity_verdict(loop: Loop, *, fixed: bool) -> tuple[Verdict, str]:
    """The verdict on geometric ergodicity, and its reason in words."""
    try:
        proved, bound = prove_ergodic(loop, fixed=fixed)
    except ModelError as error:
        return "unknown", f"The test does not apply: {error}."
    if not proved:
        return "unknown", (
            f"Far from the data the loop's linear part has spectral radius "
            f"{bound.spectral_radius:.6g}, and the test needs it below 1."
        )
    return "proved", (
        f"The mean is a bounded term plus a linear part of spectral radius "
        f"{bound.spectral_radius:.6g}, so the distribution forgets its start. That does not say "
        "where it ends up, and is no evidence that the controller works."
    )
