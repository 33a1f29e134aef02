"""The tables that turn weighted moments of the data into Taylor coefficients.

With d = (node − row)/ℓ and s = |d|²/2, a row adds its weight times φ(s + d·t + |t|²/2) to the mean
at node + t. Expanding φ, the coefficient of t^α is the sum over 2γ ≤ α of

    moment(α − 2γ, |γ|) / ((α − 2γ)!·γ!·2^|γ|),   moment(δ, b) = Σ weight·φ^(|δ| + b)(s)·d^δ.

A polynomial is stored as a flat array: the value; for each order from 2, a norm of that order's
part; a bound on the remainder, if it was taken row by row; the gradient; and for each pair j ≤ i,
the second derivative followed by its own gradient.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline

MAX_ORDER = 7
# The part of order p ≥ 2 is within polynomial[NORMS + p]·‖t‖^p, and its gradient within p/‖t‖ times
# that. These are Bombieri norms: the root of Σ coefficient²·α!/p!.
VALUE, NORMS = 0, -1
# If polynomial[BY_ROWS] is 1, the remainder is within Σ polynomial[REST + p]·‖t‖^p over 3 ≤ p ≤ 6,
# and its gradient within the derivative of that.
BY_ROWS = NORMS + MAX_ORDER + 1
REST = BY_ROWS - 2
GRADIENT = REST + 7

# In depth-first order, each monomial is the latest one of the order below times `axis`.
_MONOMIAL = np.dtype([("order", "i8"), ("axis", "i8"), ("norm_weight", "f8")])
# target += weight·source, from a moment to a coefficient or from a coefficient to the polynomial.
_SHARE = np.dtype([("order", "i8"), ("source", "i8"), ("target", "i8"), ("weight", "f8")])
# moment(δ, b) is number δ·MOMENTS + b.
MOMENTS = MAX_ORDER // 2 + 1


class MonomialTables(NamedTuple):
    monomials: Any
    shares: Any  # moments to coefficients, in rising order
    places: Any  # coefficients to the polynomial's derivatives


@compiled_inline
def pair_start(size: int, i: int, j: int) -> int:
    """Where the second derivative for j ≤ i stands in a polynomial of `size` variables."""
    return GRADIENT + size + (i * (i + 1) // 2 + j) * (size + 1)


@compiled_inline
def remainder_by_rows(polynomial: Array, distance: float) -> tuple[float, float]:
    """Bounds on the value and the slope of the remainder, this far from the node."""
    value = slope = 0.0
    for power in range(6, 2, -1):
        value = value * distance + polynomial[REST + power]
        slope = slope * distance + power * polynomial[REST + power]
    return value * distance * distance * distance, slope * distance * distance


@functools.cache
def monomial_tables(size: int, active: tuple[int, ...], order: int) -> MonomialTables:
    """The tables for the monomials of the `active` variables, up to this order."""
    combinations = itertools.combinations_with_replacement
    words = sorted(word for length in range(order + 1) for word in combinations(active, length))
    numbers = {word: number for number, word in enumerate(words)}
    monomials = [
        (len(word), word[-1] if word else 0, _factorial(word) / math.factorial(len(word)))
        for word in words
    ]
    shares = [
        (
            len(word) + 2 * pairs,
            numbers[word] * MOMENTS + pairs,
            numbers[tuple(sorted(word + 2 * doubled))],
            1 / (_factorial(word) * _factorial(doubled) * 2**pairs),
        )
        for word in words
        for pairs in range((order - len(word)) // 2 + 1)
        for doubled in combinations(active, pairs)
    ]
    positions = [((), VALUE), *(((i,), GRADIENT + i) for i in active)]
    for j, i in combinations(active, 2):
        positions.append(((j, i), pair_start(size, i, j)))
        positions += [(tuple(sorted((i, j, k))), pair_start(size, i, j) + 1 + k) for k in active]
    places = [
        (len(word), numbers[word], position, _factorial(word))
        for word, position in positions
        if len(word) <= order
    ]
    return MonomialTables(
        np.array(monomials, _MONOMIAL), np.array(sorted(shares), _SHARE), np.array(places, _SHARE)
    )


def _factorial(word: tuple[int, ...]) -> int:
    """α! for the monomial that multiplies these axes."""
    return math.prod(math.factorial(word.count(axis)) for axis in set(word))
