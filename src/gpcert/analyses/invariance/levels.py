"""The proof step for an ellipsoid that rests on local bounds."""

import functools
import math

import numpy as np

from gpcert.analyses.invariance.cells import leaves, require_splits
from gpcert.analyses.invariance.gauge import Gauge
from gpcert.analyses.invariance.local_bounds import LocalBounds
from gpcert.analyses.invariance.tails import chi_tail_upper, whole_run_risk_upper
from gpcert.cores.stochastic import Drift
from gpcert.numerics.normal import tail_upper
from gpcert.numerics.rounding import DOWN, TINY, UP
from gpcert.problem.reach import MAX_HORIZON
from gpcert.sets.ellipsoid import Ellipsoid
from gpcert.values import Array, IntArray, frozen, require


@frozen
class Level:
    """An ellipsoid, and the cells on which a drift in its gauge is proved.

    The cells cover a region: the level before, or for a claim about whole runs the ellipsoid
    itself. `steps` is how long a run is followed after it was anywhere in the level before.
    """

    ellipsoid: Ellipsoid
    rate: float
    steps: int
    mean_splits: IntArray
    noise_splits: IntArray

    def __post_init__(self) -> None:
        require(0 <= self.rate <= 1, "a level's rate must lie between 0 and 1")
        require(1 <= self.steps <= MAX_HORIZON, f"a level takes 1 to {MAX_HORIZON} steps")
        require_splits("mean_splits", self.mean_splits)
        require_splits("noise_splits", self.noise_splits)

    def drift(self, local: LocalBounds, region: Gauge) -> Drift:
        """What is proved at every state of the region, in this level's gauge."""
        gauge, size = Gauge(self.ellipsoid), self.ellipsoid.dimension
        images = local.images(region, leaves(self.mean_splits, size), gauge)
        noise = local.noise_upper(region, leaves(self.noise_splits, size), gauge)
        return drift_of(self.rate, images.excess_upper(self.rate), *noise)


def drift_of(rate: float, excess: Array, largest: Array, total: Array) -> Drift:
    with np.errstate(over="ignore"):
        variances = np.square([largest.max(), total.max()]) * UP
    return Drift(rate, float(excess.max(initial=0.0) * UP), *variances.tolist())


def outside_risks(drift: Drift, noisy: int, start: float, reach: float, steps: int) -> Array:
    """For t = 1 … steps, bounds P(V_t > 1, and in the region before t), from V ≤ start.

    V is at most `reach` on the region, and `noisy` states have noise.
    """
    risks = np.minimum(drift.exceedance(start, 1.0, steps)[1:], step_risk(drift, noisy, reach))
    risks[0] = min(risks[0], step_risk(drift, noisy, start))
    return risks


def nested_risks(
    drift: Drift, noisy: int, start: float, reach: float, region_risk: float, steps: int
) -> Array:
    """For n = 1 … steps, a bound on P(V_t > 1) for all t ≥ 1, by following runs for n steps.

    Runs begin with V ≤ start, and at each step are outside the region with at most `region_risk`.
    """
    strayed = region_risk * np.arange(1, steps + 1)
    late = outside_risks(drift, noisy, reach, reach, steps) + strayed
    early = np.maximum.accumulate(outside_risks(drift, noisy, start, reach, steps) + strayed)
    return np.maximum(late, np.append(0.0, early[:-1])) * UP


def run_risk(drift: Drift, noisy: int, reach: float, steps: int) -> float:
    """Bounds the probability of leaving the ellipsoid within `steps`, if it is its own region."""
    risks = outside_risks(drift, noisy, reach, reach, steps)
    return min(float(risks.sum() * UP), whole_run_risk_upper(float(risks[0]), steps))


def step_risk(drift: Drift, noisy: int, start: float) -> float:
    """Bounds P(V > 1) one step after V ≤ start, by exact tails, which beat Chernoff's."""
    mean, std = (drift.rate * start + drift.offset) * UP + TINY, math.sqrt(drift.largest) * UP
    if not (mean < 1 and 0 < std < math.inf):
        return 1.0
    risk = chi_tail_upper(noisy, (1 - mean) / std * DOWN)
    # ‖m + w‖² = ‖m‖² + 2m·w + ‖w‖²: near the edge, only w's one component along m counts much.
    for length, length_risk in _length_risks(noisy):
        along = (DOWN - (mean**2 + (length * std) ** 2) * UP) / (2 * mean * std) * DOWN
        if along > 0:
            risk = min(risk, (tail_upper(along) + length_risk) * UP)
    return risk


@functools.cache
def _length_risks(noisy: int) -> list[tuple[float, float]]:
    return [(length, chi_tail_upper(noisy, length)) for length in np.geomspace(2, 16, 16).tolist()]
