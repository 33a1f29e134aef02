"""The Taylor remainder of a Matérn 3/2 or 5/2 mean is within the sum of these bounds over its rows.

Derivation: docs/proofs/enclosures.md.

The RKHS of these kernels holds functions with only ν derivatives. But a mean is a finite sum of
kernels, each with 2ν bounded derivatives at its own data row, and all derivatives away from it. So
a row that is near the node is expanded to order 2ν − 1, and a far one further.
"""

import math
from typing import Any

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline
from gpcert.model.gp import profiles
from gpcert.model.gp.kernels import Term
from gpcert.proof.arithmetic.rounding import DOWN, UP

MAX_ORDER = 5
# With a = √(2ν)·r, the kernel's nth derivative in a along any line is within [2ν][n]/a^(n − 2ν).
DERIVATIVE_BOUNDS: dict[int, dict[int, float]] = {3: {3: 2, 4: 3, 5: 8, 6: 30}, 5: {5: 8 / 3, 6: 6}}
# A row is far if its distance is this many times the polynomial's reach. It must exceed 1.
_FAR = 1.5
# Below this s a row is at the node, and terms with φ's unbounded derivatives are below rounding.
_AT_NODE = 1e-40


def bounded_derivatives(term: Term) -> int:
    """2ν for a term that is one of these kernels, and otherwise 0."""
    codes = [factor.form[0] for factor in term.factors]
    return 3 if codes == [profiles.MATERN32] else 5 if codes == [profiles.MATERN52] else 0


def remainder_constant(two_nu: int, power: int) -> float:
    """The remainder before order `power` is within this times r^power/distance^(power − 2ν)."""
    return DERIVATIVE_BOUNDS[two_nu][power] * two_nu ** (two_nu / 2) / math.factorial(power) * UP


@compiled_inline
def continue_derivatives(nu: float, order: int, s: float, weights: Array, index: int) -> None:
    """Given a multiple of φ⁽ᵏ⁾(s) in weights[k, index] for k < ν, fill in the rest, to `order`.

    The two terms of the recurrence have one sign, so nothing cancels.
    """
    last, inverse = int(nu), 1.0 / s if s > _AT_NODE else 0.0
    weights[last + 1, index] = -weights[last, index] * math.sqrt(nu * inverse)
    for k in range(last + 1, order):
        earlier, latest = weights[k - 1, index], weights[k, index]
        weights[k + 1, index] = (nu * earlier - (k - nu) * latest) * inverse


@compiled_inline
def add_remainder(lattice: Any, weight: float, square: float, reach: float, bound: Array) -> bool:
    """Add a row's remainder within `reach` to Σ bound[n]·rⁿ, and return whether the row is far.

    `square` is its squared distance from the node.
    """
    distance, size = math.sqrt(square) * DOWN, abs(weight) * UP
    if not (distance > _FAR * reach and square > 2 * _AT_NODE):
        bound[lattice["two_nu"]] += size * lattice["near"]
        return False
    for _ in range(lattice["two_nu"], lattice["order"] + 1):
        size /= distance - reach
    bound[lattice["order"] + 1] += size * lattice["far"]
    return True
