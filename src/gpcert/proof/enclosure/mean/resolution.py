"""A Taylor polynomial's order and lattice follow from the model and the tolerance alone.

Derivation: docs/proofs/enclosures.md.

Nothing here affects soundness, since every remainder is bounded for the order and the node that are
used. But a certificate stores only its tolerances, so these rules are part of the saved format: a
change could loosen an enclosure, and a saved certificate could then fail its check.
"""

import math
from typing import Any

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline
from gpcert.model.gp import profiles
from gpcert.model.gp.kernels import Term
from gpcert.proof.enclosure.mean import matern
from gpcert.proof.enclosure.mean.monomials import MAX_MONOMIALS, MAX_ORDER
from gpcert.proof.enclosure.mean.remainders import highest_degree, remainder

# Level k serves a tolerance of about 2^−k. The last level has no lattice.
LEVELS = 48
# Lengths are in length scales. On a finer lattice than this, no node would be used twice.
_FINEST_SPACING = 2.0**-20
# The distance from the node at which the remainders of different orders are compared.
_COMPARED_AT = 0.25
# A mean's fourth-order part is typically this many times below its bound by the RKHS norm.
_FOURTH_ORDER_GAIN = 16
# Typically this share of a Matérn mean's weights is near a node.
_NEAR_SHARE = 1 / 16
# On a smaller set, the cubic part is bounded by its norm, which is cheaper than its best plane.
SMALL_RADIUS = 1e-4
# A Matérn node keeps the remainder that is smaller at this share of its reach.
TYPICAL_DISTANCE = 0.75
# A Matérn lattice is halved at most so many times for one set. It is fine enough once the remainder
# is a small share of the quadratic part, or once the set is within so many radii of the node.
MAX_HALVINGS, SHARE_OF_QUADRATIC, CLOSE_RADII = 3, 0.5, 1.3


@compiled_inline
def level_for(tolerance: float) -> int:
    return min(max(-math.frexp(tolerance)[1], 0), LEVELS - 1) if tolerance > 0 else LEVELS - 1


def orders(term: Term, variables: int) -> tuple[int, int]:
    """The order on a lattice, and the cheaper order for a polynomial that is used only once.

    Past the third, an order is kept only as a norm. That is still far tighter than the bound by the
    RKHS norm, which is the same for the smoothest and the roughest mean of that norm.
    """
    lowest = highest_degree(term)
    cheap = [n for n in range(3, MAX_ORDER + 1) if math.comb(variables + n, n) <= MAX_MONOMIALS]
    if two_nu := matern.bounded_derivatives(term):
        usable = [n for n in cheap if two_nu - 1 <= n <= matern.MAX_ORDER] or [lowest]
        return usable[-1], usable[0]
    if lowest < 3 or term.factors[0].form[0] == profiles.MATERN:
        return lowest, lowest
    return min([3, *cheap], key=lambda n: remainder(term, n).constant * _COMPARED_AT**n), lowest


def spacings(high: Any, low: Any, weight_sum: float, variables: int, log_errors: Array) -> Array:
    """For each level, the spacing at which the remainder at a cell's corner is about 2^log_error.

    `high` and `low` hold the constants of the two `orders`. A spacing of 0 means no lattice.
    """
    log_distance = (log_errors - np.log2(high["remainder"])) / high["exponent"]
    if high["two_nu"]:
        near = weight_sum * high["near"] * _NEAR_SHARE
        log_distance = np.maximum(log_distance, (log_errors - np.log2(near)) / high["two_nu"])
    elif high["order"] > low["order"]:
        fourth = low["remainder"] / _FOURTH_ORDER_GAIN
        log_distance = np.minimum(log_distance, (log_errors - np.log2(fourth)) / 4)
    # A cell's corner is √variables/2 spacings from its node.
    found = np.exp2(np.minimum(np.round(log_distance + np.log2(2 / max(variables, 1) ** 0.5)), 0))
    found[(found < _FINEST_SPACING) | (low["order"] == 0)] = found[-1] = 0.0
    return found


@compiled_inline
def reach_for(spacing: float, distance: float) -> float:
    """A reach that covers `distance`. On a lattice it takes few values, so that sets share it."""
    needed = 1.01 * distance + 1e-29
    reach = spacing if spacing > 0 else needed
    while reach < needed:
        reach *= 1.5
    return reach
