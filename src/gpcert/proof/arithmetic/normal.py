"""Tails of the standard normal distribution, rounded so that they remain bounds.

The library's `erfc` is assumed to be within 2⁻⁴⁰ of the true value, relatively, until it
underflows. Rounding its argument costs a factor of at most 1 + 4u·z², and the tail underflows
before z = 39, so `UP` and `TINY` cover both. A NaN stays a NaN.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled
from gpcert.proof.arithmetic.rounding import TINY, UP

_ROOT_HALF = math.sqrt(0.5)
_PEAK = 1 / math.sqrt(2 * math.pi)


@compiled
def density(z: float) -> float:
    """φ(z), to within `TINY` and a factor of `UP`."""
    return _PEAK * math.exp(-0.5 * z * z)


@compiled
def tail(z: float) -> float:
    """P(ξ > z) = Φ(−z), to within `TINY` and a factor of `UP`."""
    return 0.5 * math.erfc(z * _ROOT_HALF)


@compiled
def tail_upper(z: float) -> float:
    return tail(z) * UP + TINY


def tails_upper(z: ArrayLike) -> Array:
    """`tail_upper` of each entry."""
    return np.vectorize(tail_upper, otypes=[float])(z)
