"""A drift that knows along which directions the noise lies, and the risks that follow from it."""

import functools
import math

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen
from gpcert.proof.arithmetic.gauge import Gauge, exceeds
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP
from gpcert.proof.arithmetic.tails import chi_tail_upper, tail_upper, whole_run_risk_upper
from gpcert.proof.claims.drift import Drift, noise_in_metric

MAX_TILT = 0.95


@frozen
class TiltedDrift(Drift):
    """A `Drift` that holds even when the next mean is first stretched by `stretch_for`.

    That stretch follows the noise. So noise along a fast direction no longer counts against the
    contraction of a slow one. `noisy` is the number of states that have noise.
    """

    tilt: float
    noisy: int

    def exceedance(self, start: float, level: float, steps: int) -> Array:
        with np.errstate(all="ignore"):
            powers = np.cumprod(np.r_[1.0, np.full(steps, self.rate)]) * UP + TINY
            room = (level - self.offset * np.cumsum(powers[:-1]) * UP) * DOWN
            theta = self.tilt / (2 * self.largest)
            cost = -0.5 * self.total / self.largest * math.log1p(-self.tilt)
            gain = cost * np.cumsum(powers[:-1] ** 2) + theta * (powers[1:] * start) ** 2
            tails = np.exp(gain * UP - theta * room**2 * DOWN) * UP + TINY
        tilted = np.r_[1.0, np.where(room > 0, tails, 1.0)]
        return np.fmin(super().exceedance(start, level, steps), tilted)

    def run_risk(self, reach: float, steps: int) -> float:
        """Bounds the probability of leaving V ≤ 1 within `steps`, if that lies in the region."""
        risks = self._outside_risks(reach, reach, steps)
        return min(float(risks.sum() * UP), whole_run_risk_upper(float(risks[0]), steps))

    def nested_risks(self, start: float, reach: float, region_risk: float, steps: int) -> Array:
        """For n = 1 … steps, a bound on P(V_t > 1) for all t ≥ 1, by following runs for n steps.

        Runs begin with V ≤ start. At each step they are outside the region, on which V ≤ reach,
        with a probability of at most `region_risk`.
        """
        strayed = region_risk * np.arange(1, steps + 1)
        late = self._outside_risks(reach, reach, steps) + strayed
        early = np.maximum.accumulate(self._outside_risks(start, reach, steps) + strayed)
        return np.maximum(late, np.append(0.0, early[:-1])) * UP

    def step_risk(self, start: float) -> float:
        """Bounds P(V > 1) one step after V ≤ start, by exact tails, which beat Chernoff's."""
        mean, std = (self.rate * start + self.offset) * UP + TINY, math.sqrt(self.largest) * UP
        if not (mean < 1 and std < 1e100):
            return 1.0
        risk = chi_tail_upper(self.noisy, (1 - mean) / std * DOWN)
        # ‖m + w‖² = ‖m‖² + 2m·w + ‖w‖²: near the edge, w's one component along m counts most.
        for length, length_risk in _length_risks(self.noisy):
            along = (DOWN - (mean**2 + (length * std) ** 2) * UP) / (2 * mean * std) * DOWN
            if along > 0:
                risk = min(risk, (tail_upper(along) + length_risk) * UP)
        return risk

    def _outside_risks(self, start: float, reach: float, steps: int) -> Array:
        """For t = 1 … steps, bounds P(V_t > 1, and in the region before t), from V ≤ start."""
        risks = np.minimum(self.exceedance(start, 1.0, steps)[1:], self.step_risk(reach))
        risks[0] = min(risks[0], self.step_risk(start))
        return risks


def noise_bounds(gauge: Gauge, std: Array) -> tuple[float, float]:
    """Positive bounds on the largest eigenvalue and the trace of the noise, in the gauge."""
    largest, total = noise_in_metric(gauge.frame.metric, std)
    if not total < np.inf:
        raise ProofError("the noise has no bound on an ellipsoid")
    return largest + TINY, total + TINY


def stretch_for(gauge: Gauge, std: Array, tilt: float) -> Array:
    """T with TᵀT ⪰ (I − tilt·C/λ)⁻¹, where C is the noise in the gauge and λ its bound."""
    factor, identity = gauge.frame.metric * std, np.eye(len(std))
    # The entries of C/λ are at most one, so 1e-12 covers their rounding.
    room = (1 - 1e-12) * identity - tilt * (factor @ factor.T) / noise_bounds(gauge, std)[0]
    stretch = np.linalg.inv(np.linalg.cholesky(room)) * (1 + 1e-10)
    if not exceeds(stretch.T, room, identity):
        raise ProofError("the noise's directions could not be bounded")
    return stretch


@functools.cache
def _length_risks(noisy: int) -> list[tuple[float, float]]:
    return [(length, chi_tail_upper(noisy, length)) for length in np.geomspace(2, 16, 16).tolist()]
