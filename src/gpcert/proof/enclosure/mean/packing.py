"""Each kernel term of a mean gets constants that bound its Taylor remainder and its rounding.

Derivation: docs/proofs/enclosures.md.

Distances are in the term's shortest length scales, and errors in the state's units. All of it is
flattened to arrays for compiled code.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp.kernels import Term
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.arithmetic.zonotope import Axes
from gpcert.proof.enclosure.mean import matern, resolution
from gpcert.proof.enclosure.mean.monomials import MAX_MONOMIALS, monomial_tables
from gpcert.proof.enclosure.mean.norms import correlation_error, rkhs_norm_upper
from gpcert.proof.enclosure.mean.remainders import (
    highest_degree,
    rate_moment,
    remainder,
    shortest_scales,
)

# Data is summed in blocks of this many rows, so that the rounding bound grows slowly with the rows.
BLOCK = 256

# These arrays hold all terms end to end. A term's own part is from `name_first` to `name_stop`.
_JOINED = "data", "factor", "monomial", "contribution", "derivative"
_TERM = np.dtype(
    [
        ("state", "i8"),
        ("roughness", "f8"),  # 2·(1 − correlation) ≤ roughness·r^(2·exponent), if the order is 0
        ("curvature", "f8"),  # a bound on the Hessian everywhere
        *((f"{name}_{end}", "i8") for name in _JOINED for end in ("first", "stop")),
    ]
)
# How a term is expanded at one level of tolerance. The offset from the node is t, and r = ‖t‖₂.
_LATTICE = np.dtype(
    [
        ("whole", "f8"),  # a bound on the whole term if it is too small to expand, or else 0
        ("spacing", "f8"),  # 0 to expand about the set's own middle
        ("acceptable", "f8"),  # with a larger remainder than this, a finer lattice is tried
        ("order", "i8"),
        ("exponent", "f8"),
        ("remainder", "f8"),  # the remainder is within this times r^exponent
        ("slope_remainder", "f8"),  # and its gradient within this times r^(exponent − 1)
        ("rounding", "f8"),  # the rounding is within this times (1 + rate·‖t‖₁)^order
        ("rate", "f8"),
        ("two_nu", "i8"),  # 2ν if `matern` may bound the remainder row by row, or else 0
        ("near", "f8"),  # its constants, for rows near the node and far from it
        ("far", "f8"),
    ]
)
_FACTOR = np.dtype([("code", "i8"), ("shape", "f8")])


class PackedMeans(NamedTuple):
    """The kernel terms of all the GPs' means, in order of state."""

    variables: Axes
    terms: Any
    levels: Any  # (terms, LEVELS) lattices
    term_scales: Array  # (terms, variables): 1/ℓ of the shortest length scales
    term_steps: Array  # those length scales, with 0 for an infinite one
    anchor: Array  # a node of every lattice
    factor_scales: Array  # (factors, variables): 1/ℓ
    data: Array  # (variables + 1, data rows): each row's variables, and its signal_std²·weight
    factors: Any
    monomials: Any  # these three are the terms' `MonomialTables`
    contributions: Any
    derivatives: Any


def pack_means(learned: list[tuple[int, Posterior]], widths: Array, anchor: Array) -> PackedMeans:
    """`learned` pairs states with their GPs. Tolerances are fractions of the states' `widths`."""
    size = len(anchor)
    parts = [(state, gp, t) for state, gp in learned for t in gp.kernel.terms if t.signal_std > 0]
    shortest = np.reshape([shortest_scales(term) for _, _, term in parts], (-1, size))
    terms = np.zeros(len(parts), _TERM)
    levels = np.zeros((len(parts), resolution.LEVELS), _LATTICE)
    # An empty first piece gives the arrays their types even if there is no term.
    no_tables = (table[:0] for table in monomial_tables(size, (), 0))
    pieces = [(np.zeros((0, size + 1)), np.zeros(0, _FACTOR), *no_tables)]
    for number, (state, gp, term) in enumerate(parts):
        active = tuple(np.flatnonzero(np.isfinite(shortest[number])).tolist())
        weight_sum = term.signal_std**2 * np.abs(gp.weights).sum() * UP + TINY
        terms["state"][number] = state
        terms["roughness"][number] = remainder(term, 0).constant ** 2 * UP
        terms["curvature"][number] = weight_sum * sum(rate_moment(f, 1) for f in term.factors)
        levels[number] = _lattices(gp, term, weight_sum, len(active), widths[state])
        data = np.column_stack([gp.rows, term.signal_std**2 * gp.weights])
        factors = np.array([factor.form for factor in term.factors], _FACTOR)
        tables = monomial_tables(size, active, int(levels["order"][number].max()))
        pieces.append((data, factors, *tables))
    joined = []
    for name, arrays in zip(_JOINED, zip(*pieces, strict=True), strict=True):
        ends = np.cumsum([len(array) for array in arrays])
        terms[f"{name}_first"], terms[f"{name}_stop"] = ends[:-1], ends[1:]
        joined.append(np.concatenate(arrays))
    lengthscales = [factor.lengthscales for _, _, term in parts for factor in term.factors]
    return PackedMeans(
        (0,) * size,
        terms,
        levels,
        1 / shortest,
        np.where(np.isfinite(shortest), shortest, 0.0),
        anchor,
        1 / np.reshape(lengthscales, (-1, size)),
        joined[0].T.copy(),
        *joined[1:],
    )


def _lattices(gp: Posterior, term: Term, weight_sum: float, active: int, width: float) -> Any:
    """A term's lattice at each level. The term depends on `active` of the variables."""
    norm = rkhs_norm_upper(gp, term) * term.signal_std * UP + TINY
    high, low = (_constants(term, order, norm) for order in resolution.orders(term, active))
    log_errors = np.log2(width) - np.arange(resolution.LEVELS)
    lattices = np.full(resolution.LEVELS, high)
    lattices["spacing"] = resolution.spacings(high, low, weight_sum, active, log_errors)
    lattices[lattices["spacing"] == 0] = low
    lattices["whole"][:-1] = np.where(np.log2(norm) < log_errors[:-1] - 2, norm, 0.0)
    rows, variables = gp.rows.shape
    operations = min(rows, BLOCK) + 2 * (rows // BLOCK) + variables**2 + MAX_MONOMIALS // 4
    lattices["rounding"] = weight_sum * (gamma(operations) + 4 * correlation_error(term))
    can_halve = (lattices["two_nu"] > 0) & (lattices["spacing"] > 0)
    acceptable = 2 * (lattices["rounding"] + np.exp2(log_errors))
    lattices["acceptable"] = np.where(can_halve, acceptable, np.inf)
    return lattices


def _constants(term: Term, order: int, norm: float) -> Any:
    """The fields of a lattice that follow from its order. `norm` is signal_std·‖mean‖_RKHS."""
    lattice, two_nu = np.zeros((), _LATTICE), matern.bounded_derivatives(term)
    # The RKHS norm bounds no remainder past `highest_degree`, so those are bounded row by row.
    if two_nu and order > highest_degree(term):
        bound, rates = remainder(term, highest_degree(term)), float(two_nu)
        lattice["two_nu"], lattice["near"] = two_nu, matern.remainder_constant(two_nu, two_nu)
        lattice["far"] = matern.remainder_constant(two_nu, order + 1)
    else:
        bound = remainder(term, order)
        rates = sum(rate_moment(factor, order) ** (1 / max(order, 1)) for factor in term.factors)
    lattice["order"], lattice["exponent"] = order, bound.exponent
    lattice["remainder"] = norm * bound.constant
    lattice["slope_remainder"] = norm * bound.slope_constant
    lattice["rate"] = math.sqrt(max(rates, 1.0)) * UP
    return lattice
