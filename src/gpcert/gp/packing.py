"""The terms of a model's posterior means, as flat arrays for compiled code."""

from typing import Any, NamedTuple

import numpy as np

from gpcert.gp.kernels import Term
from gpcert.gp.norms import correlation_error, rkhs_norm_upper
from gpcert.gp.posterior import Posterior
from gpcert.gp.remainders import highest_degree, rate_moment, remainder, shortest_scales
from gpcert.numerics.rounding import TINY, UP, gamma
from gpcert.sets.zonotope import Axes
from gpcert.values import Array

# Data is summed in blocks of this many rows.
BLOCK = 256
# Level k of the lattices suits a tolerance of 2^−k. The last has no lattice.
LEVELS = 48
# A finer lattice would never be met twice.
_FINEST_SPACING = 2.0**-20

# Distances are in the term's shortest length scales, and sizes in the state's units.
_TERM = np.dtype(
    [
        *((name, "i8") for name in ("state", "degree", "first", "stop", "factor", "factor_stop")),
        ("exponent", "f8"),
        ("remainder", "f8"),  # times r^exponent
        ("slope_remainder", "f8"),  # times r^(exponent − 1)
        ("roughness", "f8"),  # 2·(1 − correlation) ≤ roughness·r^(2·exponent), if degree is 0
        ("curvature", "f8"),  # a bound on the Hessian everywhere
        ("rounding", "f8"),  # times (1 + rate·‖offset‖₁)^degree
        ("rate", "f8"),
    ]
)
_FACTOR = np.dtype([("code", "i8"), ("shape", "f8")])


class PackedMeans(NamedTuple):
    variables: Axes
    terms: Any  # in order of state
    factors: Any
    term_scales: Array  # (terms, variables): 1/ℓ of the shortest length scales
    factor_scales: Array  # (factors, variables): 1/ℓ
    data: Array  # (variables + 1, rows of all terms): the last line is signal_std²·β
    spacings: Array  # (terms, levels), in length scales; 0 for no lattice
    anchor: Array  # a node of every lattice


def pack_means(learned: list[tuple[int, Posterior]], widths: Array, anchor: Array) -> PackedMeans:
    """`widths` gives the size of each state that tolerances are fractions of."""
    parts = [
        (state, posterior, term)
        for state, posterior in learned
        for term in posterior.kernel.terms
        if term.signal_std > 0
    ]
    terms, spacings = np.zeros(len(parts), _TERM), np.zeros((len(parts), LEVELS))
    factors: list[Any] = []
    data = [np.zeros((len(anchor) + 1, 0))]
    for number, (state, posterior, term) in enumerate(parts):
        record = terms[number]
        record["state"], record["first"] = state, terms[number - 1]["stop"]
        record["stop"] = record["first"] + len(posterior.rows)
        record["factor"], record["factor_stop"] = len(factors), len(factors) + len(term.factors)
        _fill_bounds(record, posterior, term)
        spacings[number] = _spacings(record, term, widths[state])
        factors += term.factors
        data.append(np.vstack([posterior.rows.T, term.signal_std**2 * posterior.weights]))
    return PackedMeans(
        (0,) * len(anchor),
        terms,
        np.array([factor.form for factor in factors], _FACTOR),
        1 / np.array([shortest_scales(term) for _, _, term in parts]).reshape(-1, len(anchor)),
        1 / np.array([factor.lengthscales for factor in factors]).reshape(-1, len(anchor)),
        np.ascontiguousarray(np.hstack(data)),
        spacings,
        anchor,
    )


def _fill_bounds(record: Any, posterior: Posterior, term: Term) -> None:
    bound = remainder(term, highest_degree(term))
    size = rkhs_norm_upper(posterior, term) * term.signal_std * UP + TINY
    mass = term.signal_std**2 * np.abs(posterior.weights).sum() * UP + TINY
    rows, variables = posterior.rows.shape
    operations = min(rows, BLOCK) + rows // BLOCK + variables**2 + 20
    degree = max(bound.degree, 1)
    rate = sum(rate_moment(factor, bound.degree) ** (1 / degree) for factor in term.factors)
    record["degree"], record["exponent"] = bound.degree, bound.exponent
    record["remainder"] = size * bound.constant
    record["slope_remainder"] = size * bound.slope_constant
    record["roughness"] = bound.constant**2 * UP
    record["curvature"] = mass * sum(rate_moment(factor, 1) for factor in term.factors)
    record["rounding"] = mass * (gamma(operations) + 4 * correlation_error(term))
    record["rate"] = np.sqrt(max(rate, 1.0)) * UP


def _spacings(record: Any, term: Term, width: float) -> Array:
    """Powers of two at which the remainder at a cell's corner is about the tolerance."""
    active = max(np.isfinite(shortest_scales(term)).sum(), 1)
    allowed = np.log2(width / record["remainder"]) - np.arange(LEVELS)
    spacings = np.exp2(
        np.minimum(np.round(allowed / record["exponent"] + np.log2(2 / active**0.5)), 0)
    )
    spacings[-1] = 0.0
    return np.where((spacings >= _FINEST_SPACING) & (record["degree"] > 0), spacings, 0.0)
