"""Tails of χ, the length of a standard normal vector."""

import math
from collections.abc import Callable

from gpcert.proof.arithmetic.normal import tail
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP

# Every tail has underflowed by here.
_FARTHEST = 60.0


def chi_tail(freedom: int, radius: float) -> float:
    """P(χ > radius), to within `TINY` and a factor of `UP`. It is a sum of positive terms."""
    if not radius > 0:
        return 1.0
    radius = min(radius, _FARTHEST)
    half = 0.5 * radius * radius
    powers = [0.5 * lower for lower in range(freedom % 2, freedom, 2)]
    terms = sum(half**power / math.gamma(power + 1) for power in powers)
    return terms * math.exp(-half) + (2 * tail(radius) if freedom % 2 else 0.0)


def chi_tail_upper(freedom: int, radius: float) -> float:
    return chi_tail(freedom, radius) * UP + TINY


def chi_radius(freedom: int, risk: float) -> float:
    """The radius that χ exceeds with probability `risk`."""
    return least_passing(lambda radius: chi_tail(freedom, radius) <= risk, 1e-30, _FARTHEST)


def accumulated_radius(freedom: int, risk: float) -> float:
    """The radius at which `accumulated_risk_upper` is `risk`: the mean of χ's outermost share."""
    return _tail_moment(freedom, chi_radius(freedom, risk)) / risk


def accumulated_risk_upper(freedom: int, radius: float) -> float:
    """Bounds P(R > radius), if no convex function of R has a higher mean than it has of χ.

    For any t below the radius, that is at most E(χ − t)₊/(radius − t).
    """
    radius = min(radius, _FARTHEST)
    t = least_passing(
        lambda t: _tail_moment(freedom, t) >= radius * chi_tail(freedom, t), 1e-30, _FARTHEST
    )
    excess = _tail_moment(freedom, t) * UP - t * chi_tail(freedom, t) * DOWN + 100 * TINY
    return excess / (radius - t) * UP if t < radius else 1.0


def whole_run_risk_upper(step_risk: float, steps: int) -> float:
    """1 − (1 − step_risk)^steps."""
    return -math.expm1(steps * math.log1p(-step_risk)) * UP if step_risk < 1 else 1.0


def least_passing(
    passes: Callable[[float], bool], low: float, high: float, steps: int = 50
) -> float:
    """By bisection of the logarithm, for a test that fails and then passes; else `high`."""
    for _ in range(steps):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high


def _tail_moment(freedom: int, radius: float) -> float:
    """E[χ; χ > radius]."""
    mean = math.sqrt(2) * math.gamma((freedom + 1) / 2) / math.gamma(freedom / 2)
    return mean * chi_tail(freedom + 1, radius)
