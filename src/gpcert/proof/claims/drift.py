"""How far noise carries a loop whose mean contracts. Proofs: docs/proofs/stochastic-core.md.

V(x) = ‖W⁻¹(x − x̂)‖ is the distance from a centre, and the core is the ellipsoid V ≤ 1.
"""

import numpy as np

from gpcert._base.values import Array, frozen
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, length_upper, norm_upper
from gpcert.proof.arithmetic.tails import chernoff_tail_upper


def noise_in_metric(inverse: Array, std: Array) -> tuple[float, float]:
    """Upper bounds on the largest eigenvalue and the trace of inverse·diag(std²)·inverseᵀ."""
    factor = inverse * std
    length = length_upper(factor.ravel())
    # Rounding the factor moves its norm by less than UP − 1 of itself.
    norm = np.minimum(norm_upper(factor) * UP, length)
    return float(norm**2 * UP), float(length**2 * UP)


@frozen
class Drift:
    """What holds at every state of the core.

    The mean of the next state has V ≤ rate·V + offset. In the core's coordinates, the covariance
    of the noise has eigenvalues of at most `largest`, which sum to at most `total`.
    """

    rate: float
    offset: float
    largest: float
    total: float

    def exceedance(self, start: float, level: float, steps: int) -> Array:
        """For t = 0 … steps, an upper bound on P(V_t > level, and V ≤ 1 before t).

        It holds from every state with V ≤ start.
        """
        with np.errstate(all="ignore"):
            powers = np.cumprod(np.r_[1.0, np.full(steps, self.rate)]) * UP + TINY
            room = (level - self.offset * np.cumsum(powers[:-1]) * UP) * DOWN
            variance = (self.largest + TINY) * np.cumsum(powers[:-1] ** 2) * UP
            tails = chernoff_tail_upper(
                room**2 / variance * DOWN,
                self.total / (self.largest + TINY) * UP + TINY,
                (powers[1:] * start) ** 2 / variance * UP,
            )
        later = np.where((room > 0) & (tails < 1), tails, 1.0)
        return np.r_[0.0 if start <= level else 1.0, later]

    def exit_risk(self, start: float, steps: int) -> Array:
        """For t = 0 … steps, an upper bound on the probability of having left the core by t."""
        return np.minimum(np.cumsum(self.exceedance(start, 1.0, steps)) * UP, 1.0)
