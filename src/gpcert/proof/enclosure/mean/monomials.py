"""These tables turn weighted moments of the data into the Taylor coefficients of a mean.

Derivation: docs/proofs/enclosures.md.

With d = (node − row)/ℓ and s = |d|²/2, a data row adds its weight times φ(s + d·t + |t|²/2) to the
mean at node + t. Expanding φ, the coefficient of t^α is the sum over 2γ ≤ α of

    moment(α − 2γ, |γ|) / ((α − 2γ)!·γ!·2^|γ|),   moment(δ, b) = Σ weight·φ^(|δ| + b)(s)·d^δ.

A polynomial is stored as a flat array, in this order: the value; for each order from 2, a norm of
that order's part; a bound on the remainder, if it was taken row by row; the gradient; and for each
pair j ≤ i, the second derivative followed by its own gradient.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline

MAX_ORDER = 7
# The limit for orders past the third. The rounding bound in `packing` relies on it.
MAX_MONOMIALS = 500
# The part of order p ≥ 2 is within polynomial[NORMS + p]·‖t‖^p, and its gradient within p/‖t‖ times
# that. These are Bombieri norms: the root of Σ coefficient²·α!/p!.
VALUE, NORMS = 0, -1
# If polynomial[BY_ROWS] is 1, the remainder is within Σ polynomial[REMAINDER + p]·‖t‖^p over
# 3 ≤ p ≤ 6, and its gradient within the derivative of that.
BY_ROWS = NORMS + MAX_ORDER + 1
REMAINDER = BY_ROWS - 2
GRADIENT = REMAINDER + 7

# Monomials are listed depth first, so each is the latest one of the order below, times `axis`.
_MONOMIAL = np.dtype([("order", "i8"), ("axis", "i8"), ("norm_weight", "f8")])
# An entry of a sparse matrix: target += weight·source.
_ENTRY = np.dtype([("order", "i8"), ("source", "i8"), ("target", "i8"), ("weight", "f8")])
# moment(δ, b) is number δ·MOMENTS + b.
MOMENTS = MAX_ORDER // 2 + 1


class MonomialTables(NamedTuple):
    monomials: Any
    contributions: Any  # from moments to coefficients, by rising order
    derivatives: Any  # from coefficients to the stored polynomial


@compiled_inline
def pair_start(size: int, i: int, j: int) -> int:
    """Where the second derivative for j ≤ i stands in a polynomial of `size` variables."""
    return GRADIENT + size + (i * (i + 1) // 2 + j) * (size + 1)


@compiled_inline
def remainder_by_rows(polynomial: Array, distance: float) -> tuple[float, float]:
    """Bounds on the value and the slope of the remainder, this far from the node."""
    value = slope = 0.0
    for power in range(6, 2, -1):
        value = value * distance + polynomial[REMAINDER + power]
        slope = slope * distance + power * polynomial[REMAINDER + power]
    return value * distance * distance * distance, slope * distance * distance


@functools.cache
def monomial_tables(size: int, active: tuple[int, ...], order: int) -> MonomialTables:
    """The tables for the monomials of the `active` variables, up to this order."""
    # A word lists the variables that a monomial multiplies: x₀²·x₂ is (0, 0, 2).
    combinations = itertools.combinations_with_replacement
    words = sorted(word for length in range(order + 1) for word in combinations(active, length))
    numbers = {word: number for number, word in enumerate(words)}
    monomials = [
        (len(word), word[-1] if word else 0, _factorial(word) / math.factorial(len(word)))
        for word in words
    ]
    contributions = [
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
    derivatives = [
        (len(word), numbers[word], position, _factorial(word))
        for word, position in positions
        if len(word) <= order
    ]
    return MonomialTables(
        np.array(monomials, _MONOMIAL),
        np.array(sorted(contributions), _ENTRY),
        np.array(derivatives, _ENTRY),
    )


def _factorial(word: tuple[int, ...]) -> int:
    """α! for the monomial that multiplies these axes."""
    return math.prod(math.factorial(word.count(axis)) for axis in set(word))
