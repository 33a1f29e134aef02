"""If the mean of a loop contracts, the risk that noise carries a run past a level is bounded.

Derivations: docs/proofs/stochastic-core.md and docs/proofs/invariance.md.

V is the level of a state in a frame. The *region* is the set of states on which the drift holds.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, frozen
from gpcert.proof.arithmetic.rounding import (
    DOWN,
    TINY,
    UP,
    gamma,
    is_positive_definite,
    length_upper,
    norm_upper,
)
from gpcert.proof.arithmetic.tails import (
    chernoff_tail_upper,
    chi_tail_upper,
    tail_upper,
    whole_run_risk_upper,
)

MAX_TILT = 0.95


@frozen
class Drift:
    """At every state of the region, the mean of the next state has V ≤ rate·V + offset.

    In the frame's coordinates, the covariance of the noise has at most `noisy` eigenvalues that are
    not zero. Each is at most `largest`, and they sum to at most `total`.

    With a `tilt`, the inequality holds even when the next mean is first stretched by `stretch_for`.
    Noise along a fast direction then no longer counts against the contraction of a slow one.

    A step may also add any point of an ellipsoid, whose longest semi-axis is at most `band`. With a
    `band_tilt`, the stretch charges that direction by direction too. If `errors_see_noise`, that
    point and the errors within `offset` may depend on the step's own noise.
    """

    rate: float
    offset: float
    largest: float
    total: float
    noisy: int
    tilt: float = 0.0
    band: float = 0.0
    band_tilt: float = 0.0
    errors_see_noise: bool = False

    def enlarged(self, factor: float) -> "Drift":
        """The same drift, in the frame whose set V ≤ 1 is `factor` times as large."""
        # A larger λ asks for a smaller stretch, so the one that was proved still serves.
        scale = UP / factor
        largest, total = self.largest * scale**2, self.total * scale**2
        offset, band = self.offset * scale, self.band * scale
        return replace(self, offset=offset, band=band, largest=largest, total=total)

    @property
    def _band_square(self) -> float:
        """The band adds at most this to the square of the stretched mean's level."""
        if not self.band:
            return 0.0
        return self.band * self.band / self.band_tilt * UP + TINY if self.band_tilt else math.inf

    @np.errstate(all="ignore")
    def exceedance(self, start: float, level: float, steps: int) -> Array:
        """For t = 0 … steps, bounds P(V_t > level, and in the region before t), from V ≤ start."""
        powers = np.cumprod(np.r_[1.0, np.full(steps, self.rate)]) * UP + TINY
        sums = np.cumsum(powers[:-1]) * UP
        margin = (level - (self.offset + self.band) * sums) * DOWN
        gains, remains = np.cumsum(powers[:-1] ** 2), (powers[1:] * start) ** 2
        largest = self.largest + TINY
        variance, freedom = largest * gains * UP, self.total / largest * UP + TINY
        tails = chernoff_tail_upper(margin**2 / variance * DOWN, freedom, remains / variance * UP)
        tails = np.where(margin > 0, tails, 1.0)
        if self.tilt:
            theta, margin = self.tilt / (2 * largest), (level - self.offset * sums) * DOWN
            seen = self.band_tilt if self.errors_see_noise else 0.0
            cost = -0.5 * freedom * math.log1p(-self.tilt / (1 - seen))
            cost += theta * self._band_square
            exponent = (cost * gains + theta * remains) * UP - theta * margin**2 * DOWN
            tails = np.fmin(tails, np.exp(exponent) * UP + TINY)
        later = np.where((margin > 0) & (tails < 1), tails, 1.0)
        return np.r_[0.0 if start <= level else 1.0, later]

    def exit_risk(self, start: float, steps: int) -> Array:
        """For t = 0 … steps, bounds the risk of having left V ≤ 1 by t, if the region holds it."""
        return np.minimum(np.cumsum(self.exceedance(start, 1.0, steps)) * UP, 1.0)

    def run_risk(self, reach: float, steps: int) -> float:
        """Bounds the risk of leaving the region within `steps`, from anywhere in it.

        The region holds V ≤ 1, and lies in V ≤ reach.
        """
        risks = self._outside_risks(reach, reach, steps)
        return min(float(risks.sum() * UP), whole_run_risk_upper(float(risks[0]), steps))

    def long_run_risk(self, start: float, reach: float, followed: int, steps: int) -> float:
        """As `run_risk`, from V ≤ start. A step looks back over at most `followed` others."""
        early = self._outside_risks(start, reach, followed)[:steps].sum()
        late = self._outside_risks(reach, reach, followed)[-1]
        return float((early + max(steps - followed, 0) * late) * UP)

    def nested_risks(self, start: float, reach: float, region_risk: float, steps: int) -> Array:
        """For n = 1 … steps, a bound on P(V_t > 1) for all t ≥ 1, by following runs for n steps.

        Runs begin with V ≤ start. At each step they are outside the region, on which V ≤ reach,
        with a probability of at most `region_risk`.
        """
        left_region = region_risk * np.arange(1, steps + 1)
        late = self._outside_risks(reach, reach, steps) + left_region
        early = np.maximum.accumulate(self._outside_risks(start, reach, steps) + left_region)
        return np.maximum(late, np.append(0.0, early[:-1])) * UP

    def step_risk(self, start: float) -> float:
        """Bounds P(V > 1) one step after V ≤ start, by exact tails, which beat Chernoff's."""
        mean, std = (self.rate * start + self.offset) * UP + TINY, math.sqrt(self.largest) * UP
        if self.band:
            mean = min(mean + self.band, math.sqrt(mean * mean + self._band_square)) * UP
        if not (mean < 1 and 0 < std < 1e100):
            return 1.0
        risk = chi_tail_upper(self.noisy, (1 - mean) / std * DOWN)
        if self.errors_see_noise:
            return risk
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


def noise_in_metric(metric: Array, std: Array) -> tuple[float, float]:
    """Positive bounds on the largest eigenvalue and the trace of metric·diag(std²)·metricᵀ."""
    factor = metric * std
    length = length_upper(factor.ravel())
    # Rounding the factor moves its norm by less than UP − 1 of itself.
    norm = np.minimum(norm_upper(factor) * UP, length)
    return float(norm**2 * UP + TINY), float(length**2 * UP + TINY)


def tilted(metric: Array, std: Array, tilt: float) -> Array:
    """tilt·C/λ, where λ is `noise_in_metric`'s bound on the covariance C."""
    largest, total = noise_in_metric(metric, std)
    if not total < np.inf:
        raise ProofError("the noise has no bound on an ellipsoid")
    factor = metric * std
    return tilt * (factor @ factor.T) / largest


def stretch_for(metric: Array, std: Array, tilt: float, band: Array | float = 0.0) -> Array:
    """T with TᵀT ⪰ (I − tilt·C/λ − band)⁻¹. `band` is `tilted` of the band's widths."""
    identity = np.eye(len(metric))
    # The entries of both terms are at most one, so 1e-12 covers their rounding.
    inverse = (1 - 1e-12) * identity - tilted(metric, std, tilt) - band
    stretch = np.linalg.inv(np.linalg.cholesky(inverse)) * (1 + 1e-10)
    sizes = np.abs(stretch) @ np.abs(inverse) @ np.abs(stretch).T + identity
    rounding = np.diag(gamma(2 * len(metric) + 6) * sizes.sum(axis=1))
    if not is_positive_definite(stretch @ inverse @ stretch.T - identity - rounding):
        raise ProofError("the noise's directions could not be bounded")
    return stretch


@functools.cache
def _length_risks(noisy: int) -> list[tuple[float, float]]:
    """Lengths of the noise, in standard deviations, and the risk of exceeding each."""
    return [(length, chi_tail_upper(noisy, length)) for length in np.geomspace(2, 16, 16).tolist()]
