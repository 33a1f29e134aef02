"""A kernel term's Taylor remainder is within its RKHS norm times these powers of the distance.

Derivation: docs/proofs/enclosures.md.

Along a line, a stationary process with unit variance is a mixture of waves exp(iωr). Its remainder
after degree q has the variance E|exp(iωr) − T_q(iωr)|², which `_wave_constant` bounds by a moment
of ω. By Cauchy–Schwarz, a function of RKHS norm N has a remainder within N standard deviations.
The random rate λ is that of `model/gp/profiles.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp import profiles
from gpcert.model.gp.kernels import Factor, Term
from gpcert.proof.arithmetic.rounding import UP

MAX_DEGREE = 3
# Covers `lgamma`, whose absolute error is below 1e-12 for the arguments used here.
_SAFETY = 1.0 + 1e-9


class Remainder(NamedTuple):
    """Bounds on prior standard deviations, over signal_std, at distance r in `shortest_scales`.

    The remainder is within constant·r^exponent, and that of its derivative along a
    unit direction within slope_constant·r^(exponent − 1).
    """

    exponent: float
    constant: float
    slope_constant: float


def shortest_scales(term: Term) -> Array:
    """For each variable, the shortest length scale among the factors."""
    return np.min([factor.lengthscales for factor in term.factors], axis=0)


def highest_degree(term: Term) -> int:
    """The highest degree of Taylor polynomial that gpcert takes of this term."""
    limit = MAX_DEGREE if len(term.factors) == 1 else 1
    smoothness = min(map(_smoothness, term.factors))
    return max(0, math.floor(min(limit, smoothness - profiles.MATERN_MARGIN)))


def remainder(term: Term, degree: int) -> Remainder:
    """The remainder after `degree`: at most `highest_degree(term)`, or any for a smooth term."""
    smoothness = min(map(_smoothness, term.factors))
    # A moment grows without bound as its power nears the smoothness, so 0.2 is kept clear of that.
    if smoothness > degree + 1 + 0.2:
        return _by_moments(term, degree, degree + 1.0)
    if len(term.factors) == 1 and term.factors[0].family == "gamma_exponential":
        # The variance is 2(1 − exp(−r^γ)) ≤ 2r^γ.
        return Remainder(smoothness, math.sqrt(2.0) * UP, math.inf)
    if len(term.factors) == 1 and smoothness <= degree + 0.85:
        return _matern_tail(smoothness, degree)
    return _by_moments(term, degree, smoothness - min(0.2, smoothness / 2))


def rate_moment(factor: Factor, power: float) -> float:
    """An upper bound on E λ^power; infinite if the moment is."""
    shape = factor.shape
    if power == 0 or factor.family == "squared_exponential":
        return 1.0
    if factor.family == "rational_quadratic":
        # λ is Gamma(α)/α. A fractional moment is bounded by the next whole one.
        whole = math.ceil(power)
        return math.prod(1 + k / shape for k in range(whole)) ** (power / whole) * _SAFETY
    if factor.family == "gamma_exponential" and shape == 2:
        return 2.0**power * _SAFETY
    if power >= _smoothness(factor):
        return math.inf
    if factor.family == "matern":
        return shape**power * math.exp(math.lgamma(shape - power) - math.lgamma(shape)) * _SAFETY
    # λ/2 is a positive stable variable of index γ/2.
    return 2.0**power * math.gamma(1 - 2 * power / shape) / math.gamma(1 - power) * _SAFETY


def _smoothness(factor: Factor) -> float:
    """The moments of λ are finite below this power."""
    if factor.family == "matern":
        return factor.shape
    if factor.family == "gamma_exponential" and factor.shape < 2:
        return factor.shape / 2
    return math.inf


def _wave_constant(degree: int, exponent: float) -> float:
    """c with |exp(ix) − T_degree(ix)| ≤ c·|x|^exponent, for degree ≤ exponent ≤ degree + 1.

    It is the geometric mean of the bounds 2|x|^q/q! and |x|^(q+1)/(q+1)!.
    """
    if degree < 0:
        return math.inf
    share = exponent - degree
    return (2 / math.factorial(degree)) ** (1 - share) / math.factorial(degree + 1) ** share


def _by_moments(term: Term, degree: int, exponent: float) -> Remainder:
    # Given the rates, ω is normal with a variance of at most their sum. That sum's moment follows
    # from Minkowski's inequality, or from subadditivity for a power below one.
    root = max(exponent, 1.0)
    rates = sum(rate_moment(factor, exponent) ** (1 / root) for factor in term.factors) ** root
    normal = 2**exponent * math.gamma(exponent + 0.5) / math.sqrt(math.pi)
    root_moment = math.sqrt(rates * normal) * _SAFETY
    slope_constant = _wave_constant(degree - 1, exponent - 1) * root_moment
    return Remainder(exponent, _wave_constant(degree, exponent) * root_moment, slope_constant)


def _matern_tail(nu: float, degree: int) -> Remainder:
    """For degree < ν < degree + 1. The spectral density lies below its own power-law tail.

    That tail's process has the generalised covariance ±b·r^(2ν), whose remainder after degree q
    has the variance 2b·C(2ν − 1, q)·r^(2ν). Its derivative has the same form with ν − 1.
    """
    b = abs(math.gamma(1 - nu)) / math.gamma(1 + nu) * (nu / 2) ** nu

    def variance(power: float, kept: int) -> float:
        return 2 * math.prod((power - 1 - k) / (k + 1) for k in range(kept))

    constant = math.sqrt(b * variance(2 * nu, degree)) * _SAFETY
    if degree == 0:
        return Remainder(nu, constant, math.inf)
    slope_variance = b * 2 * nu * (2 * nu - 1) * variance(2 * nu - 2, degree - 1)
    return Remainder(nu, constant, math.sqrt(slope_variance) * _SAFETY)
