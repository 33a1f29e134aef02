"""The terms of a model's posterior means, as flat arrays for compiled code."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp import profiles
from gpcert.model.gp.kernels import Term
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.arithmetic.zonotope import Axes
from gpcert.proof.enclosure.mean import matern
from gpcert.proof.enclosure.mean.monomials import MAX_ORDER, monomial_tables
from gpcert.proof.enclosure.mean.norms import correlation_error, rkhs_norm_upper
from gpcert.proof.enclosure.mean.remainders import (
    highest_degree,
    rate_moment,
    remainder,
    shortest_scales,
)

# Data is summed in blocks of this many rows.
BLOCK = 256
# Level k of the lattices suits a tolerance of 2^−k. The last has no lattice.
LEVELS = 48
# A finer lattice would never be met twice.
_FINEST_SPACING = 2.0**-20
_MAX_MONOMIALS = 500
# Orders past the third are for sets about this wide, in length scales.
_WIDE = 0.25
# A guess at how far below its bound by the RKHS norm a mean's fourth-order part is.
_FOURTH_ORDER_GAIN = 16
# A guess at the share of a Matérn mean's weights that is near a node.
_NEAR_SHARE = 1 / 16

# Distances are in the term's shortest length scales, and sizes in the state's units. Each pair of
# numbers is a range of rows in one of the arrays below.
_TERM = np.dtype(
    [
        ("state", "i8"),
        *(
            (f"{name}_{end}", "i8")
            for name in ("data", "factor", "monomial", "share", "place")
            for end in ("first", "stop")
        ),
        ("roughness", "f8"),  # 2·(1 − correlation) ≤ roughness·r^(2·exponent), if the order is 0
        ("curvature", "f8"),  # a bound on the Hessian everywhere
    ]
)
_LEVEL = np.dtype(
    [
        ("height", "f8"),  # a bound on the whole term if that is within the tolerance, or 0
        ("spacing", "f8"),  # 0 for no lattice
        ("enough", "f8"),  # with a larger remainder, a finer lattice is worth trying
        ("order", "i8"),
        ("exponent", "f8"),
        ("remainder", "f8"),  # times r^exponent
        ("slope_remainder", "f8"),  # times r^(exponent − 1)
        ("rounding", "f8"),  # times (1 + rate·‖t‖₁)^order
        ("rate", "f8"),
        ("bounded", "i8"),  # 2ν if the remainder may be taken by rows, as `matern` does, or 0
        ("near", "f8"),  # the constants of that remainder
        ("far", "f8"),
    ]
)
_FACTOR = np.dtype([("code", "i8"), ("shape", "f8")])


class PackedMeans(NamedTuple):
    variables: Axes
    terms: Any  # in order of state
    levels: Any  # (terms, LEVELS)
    term_scales: Array  # (terms, variables): 1/ℓ of the shortest length scales
    term_steps: Array  # those length scales, with 0 for an infinite one
    anchor: Array  # a node of every lattice
    data: Array  # (variables + 1, rows of all terms): the last line is signal_std²·β
    factors: Any
    factor_scales: Array  # (factors, variables): 1/ℓ
    monomials: Any
    shares: Any
    places: Any


def pack_means(learned: list[tuple[int, Posterior]], widths: Array, anchor: Array) -> PackedMeans:
    """`widths` gives the size of each state that tolerances are fractions of."""
    size = len(anchor)
    parts = [
        (state, gp, term)
        for state, gp in learned
        for term in gp.kernel.terms
        if term.signal_std > 0
    ]
    terms, levels = np.zeros(len(parts), _TERM), np.zeros((len(parts), LEVELS), _LEVEL)
    pieces = []
    for number, (state, posterior, term) in enumerate(parts):
        active = tuple(np.flatnonzero(np.isfinite(shortest_scales(term))).tolist())
        mass = term.signal_std**2 * np.abs(posterior.weights).sum() * UP + TINY
        curvature = mass * sum(rate_moment(factor, 1) for factor in term.factors)
        terms[["state", "roughness", "curvature"]][number] = (
            state,
            remainder(term, 0).constant ** 2 * UP,
            curvature,
        )
        levels[number] = _levels(posterior, term, mass, len(active), widths[state])
        pieces.append(
            (
                np.column_stack([posterior.rows, term.signal_std**2 * posterior.weights]),
                np.array([factor.form for factor in term.factors], _FACTOR),
                *monomial_tables(size, active, int(levels["order"][number].max())),
            )
        )
    empty = (
        np.zeros((0, size + 1)),
        np.zeros(0, _FACTOR),
        *(table[:0] for table in monomial_tables(size, (), 0)),
    )
    joined = []
    for name, arrays in zip(
        ("data", "factor", "monomial", "share", "place"),
        zip(empty, *pieces, strict=True),
        strict=True,
    ):
        ends = np.cumsum([len(array) for array in arrays])
        terms[f"{name}_first"], terms[f"{name}_stop"] = ends[:-1], ends[1:]
        joined.append(np.concatenate(arrays))
    data, factors, *tables = joined
    shortest = np.reshape([shortest_scales(term) for _, _, term in parts], (-1, size))
    factor_scales = [factor.lengthscales for _, _, term in parts for factor in term.factors]
    return PackedMeans(
        (0,) * size,
        terms,
        levels,
        1 / shortest,
        np.where(np.isfinite(shortest), shortest, 0.0),
        anchor,
        data.T.copy(),
        factors,
        1 / np.reshape(factor_scales, (-1, size)),
        *tables,
    )


def _levels(posterior: Posterior, term: Term, mass: float, active: int, width: float) -> Any:
    """For each tolerance, a lattice on which the remainder at a cell's corner is about that."""
    norm = rkhs_norm_upper(posterior, term) * term.signal_std * UP + TINY
    best, plain = (_level(term, order, norm) for order in _orders(term, active))
    allowed = np.log2(width) - np.arange(LEVELS)
    reach = (allowed - np.log2(best["remainder"])) / best["exponent"]
    if best["bounded"]:
        near = mass * best["near"] * _NEAR_SHARE
        reach = np.maximum(reach, (allowed - np.log2(near)) / best["bounded"])
    elif best["order"] > plain["order"]:
        reach = np.minimum(reach, (allowed - np.log2(plain["remainder"] / _FOURTH_ORDER_GAIN)) / 4)
    spacings = np.exp2(np.minimum(np.round(reach + np.log2(2 / max(active, 1) ** 0.5)), 0))
    levels = np.full(LEVELS, best)
    levels["spacing"] = spacings
    levels[(spacings < _FINEST_SPACING) | (plain["order"] == 0)] = levels[-1] = plain
    levels["height"][:-1] = np.where(np.log2(norm) < allowed[:-1] - 2, norm, 0.0)
    rows, variables = posterior.rows.shape
    operations = min(rows, BLOCK) + 2 * (rows // BLOCK) + variables**2 + _MAX_MONOMIALS // 4
    levels["rounding"] = mass * (gamma(operations) + 4 * correlation_error(term))
    refinable = (levels["bounded"] > 0) & (levels["spacing"] > 0)
    levels["enough"] = np.where(refinable, 2 * (levels["rounding"] + np.exp2(allowed)), np.inf)
    return levels


def _level(term: Term, order: int, norm: float) -> Any:
    """What a level owes to its order. An order past the RKHS's own needs remainders by rows."""
    level, bounded = np.zeros((), _LEVEL), matern.bounded_derivatives(term)
    if bounded and order > highest_degree(term):
        bound, rates = remainder(term, highest_degree(term)), float(bounded)
        level["bounded"], level["near"] = bounded, matern.remainder_constant(bounded, bounded)
        level["far"] = matern.remainder_constant(bounded, order + 1)
    else:
        bound = remainder(term, order)
        rates = sum(rate_moment(factor, order) ** (1 / max(order, 1)) for factor in term.factors)
    level["order"], level["exponent"] = order, bound.exponent
    level["remainder"] = norm * bound.constant
    level["slope_remainder"] = norm * bound.slope_constant
    level["rate"] = math.sqrt(max(rates, 1.0)) * UP
    return level


def _orders(term: Term, active: int) -> tuple[int, int]:
    """The order on a lattice, and the cheaper one for a polynomial that is used only once.

    Past the third, an order is kept only as a norm. That is still far tighter than the bound by the
    RKHS norm, which is the same for the smoothest and the roughest mean of that norm.
    """
    lowest = highest_degree(term)
    cheap = [n for n in range(3, MAX_ORDER + 1) if math.comb(active + n, n) <= _MAX_MONOMIALS]
    if bounded := matern.bounded_derivatives(term):
        usable = [n for n in cheap if bounded - 1 <= n <= matern.MAX_ORDER] or [lowest]
        return usable[-1], usable[0]
    if lowest < 3 or term.factors[0].form[0] == profiles.MATERN:
        return lowest, lowest
    return min([3, *cheap], key=lambda n: remainder(term, n).constant * _WIDE**n), lowest
