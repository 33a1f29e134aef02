"""Every tail probability that a proof uses is bounded here, from `erfc` and `exp` alone.

Derivations: docs/proofs/stochastic-core.md and docs/proofs/invariance.md.

χ is the length of a standard normal vector with `freedom` entries. The library's `erfc` is assumed
to be within 2⁻⁴⁰ of the true value, relatively, until it underflows. Rounding its argument z costs
a factor of at most 1 + 4u·z², and the tail underflows before z = 39, so `UP` and `TINY` cover both.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP

_ROOT_HALF = math.sqrt(0.5)
_PEAK = 1 / math.sqrt(2 * math.pi)
# Every tail has underflowed by this radius.
_FARTHEST = 60.0


@compiled
def density(z: float) -> float:
    """The standard normal density φ(z), to within `TINY` and a factor of `UP`."""
    return _PEAK * math.exp(-0.5 * z * z)


@compiled
def tail(z: float) -> float:
    """The standard normal tail Φ(−z), to within `TINY` and a factor of `UP`. NaN gives NaN."""
    return 0.5 * math.erfc(z * _ROOT_HALF)


@compiled
def tail_upper(z: float) -> float:
    return tail(z) * UP + TINY


def tails_upper(z: ArrayLike) -> Array:
    """`tail_upper` of each entry."""
    return np.vectorize(tail_upper, otypes=[float])(z)


def chi_tail(freedom: int, radius: float) -> float:
    """P(χ > radius), to within `TINY` and a factor of `UP`. It is a sum of positive terms."""
    if not radius > 0:
        return 1.0
    radius = min(radius, _FARTHEST)
    half = 0.5 * radius * radius
    powers = [0.5 * lower for lower in range(freedom % 2, freedom, 2)]
    terms = sum(half**power / math.gamma(power + 1) for power in powers)
    return terms * math.exp(-half) + (math.erfc(radius * _ROOT_HALF) if freedom % 2 else 0.0)


def chi_tail_upper(freedom: int, radius: float) -> float:
    return chi_tail(freedom, radius) * UP + TINY


def chi_tail_moment(freedom: int, radius: float) -> float:
    """E[χ; χ > radius], as accurate as `chi_tail`."""
    mean = math.sqrt(2) * math.gamma((freedom + 1) / 2) / math.gamma(freedom / 2)
    return mean * chi_tail(freedom + 1, radius)


def chi_radius(freedom: int, risk: float) -> float:
    """The least radius found at which `chi_tail_upper` is at most `risk`; infinite if none is."""
    radius = least_passing(lambda r: chi_tail_upper(freedom, r) <= risk, 1e-30, _FARTHEST)
    return radius if radius < _FARTHEST else math.inf


@compiled
def chernoff_tail_upper(threshold: Any, freedom: Any, shift: Any) -> Any:
    """Chernoff's upper bound on P(X > threshold), for X non-central χ²; on numbers or arrays.

    It holds for any X whose moment generating function is at most that of χ² with `freedom`
    degrees and non-centrality `shift`. NaN gives NaN.
    """
    best = 2 * threshold / (freedom + np.sqrt(freedom * freedom + 4 * shift * threshold))
    tilt = np.maximum(best, 1.0)  # 1/(1 − 2θ); any value from 1 up is valid
    gain = freedom * np.log(tilt) + (tilt - 1) * shift
    loss = (tilt - 1) / tilt * threshold
    return np.exp(0.5 * (gain * UP - loss * DOWN)) * UP + TINY


def confinement_risk(radius: float, freedom: int) -> float:
    """Bounds P(R > radius), if no convex function of R² has a higher mean than it has of χ².

    For any t below the radius, that is at most E(χ² − t²)₊/(radius² − t²). Far out, χ² exceeds a
    threshold by 2 on average, so t² = radius² − 2 is the best choice there.
    """
    t = math.sqrt(max(radius * radius - 2.0, 0.0))
    excess = freedom * chi_tail(freedom + 2, t) * UP - t * t * chi_tail(freedom, t) * DOWN
    gap = radius * radius * DOWN - t * t
    return excess / gap * UP + TINY if gap > 0 else 1.0


def accumulated_risk_upper(freedom: int, radius: float) -> float:
    """Bounds P(R > radius), if no convex function of R has a higher mean than it has of χ.

    For any t below the radius, that is at most E(χ − t)₊/(radius − t). The best t is the one
    beyond which the mean of χ is the radius.
    """
    radius = min(radius, _FARTHEST)
    t = least_passing(
        lambda t: chi_tail_moment(freedom, t) >= radius * chi_tail(freedom, t), 1e-30, _FARTHEST
    )
    excess = chi_tail_moment(freedom, t) * UP - t * chi_tail(freedom, t) * DOWN + 100 * TINY
    return excess / (radius - t) * UP if t < radius else 1.0


def whole_run_risk_upper(step_risk: float, steps: int) -> float:
    """1 − (1 − step_risk)^steps."""
    return -math.expm1(steps * math.log1p(-step_risk)) * UP if step_risk < 1 else 1.0


def least_passing(
    passes: Callable[[float], bool], low: float, high: float, steps: int = 50
) -> float:
    """A value that passes, by bisection of its logarithm; or `high`, if none that is tried does."""
    for _ in range(steps):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high
