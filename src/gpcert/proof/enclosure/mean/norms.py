"""These bound the RKHS norm of a posterior mean, one kernel term at a time, rounding included.

Derivation: docs/proofs/enclosures.md.
"""

import numpy as np

from gpcert.model.gp import profiles
from gpcert.model.gp.kernels import Term
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma

# Summing in blocks keeps the rounding bound from growing with the number of rows.
_BLOCK = 64


def correlation_error(term: Term) -> float:
    """A bound on the error of a computed kernel value, over signal_std²."""
    variables = len(term.factors[0].lengthscales)
    by_quadrature = sum(factor.form[0] == profiles.MATERN for factor in term.factors)
    return len(term.factors) * gamma(variables + 40) + by_quadrature * profiles.MATERN_ERROR


def rkhs_norm_upper(posterior: Posterior, term: Term) -> float:
    """An upper bound on √(βᵀKβ), the norm of this term's part of the mean in the term's RKHS."""
    rows, weights = posterior.rows, posterior.weights
    products = np.zeros(len(rows))
    starts = range(0, len(rows), _BLOCK)
    for start in starts:
        # K is symmetric, so each block of columns needs only the rows from its own onward.
        block, later = slice(start, start + _BLOCK), slice(start + _BLOCK, None)
        part = term(rows[start:], rows[block]) @ weights[block]
        products[block] += part[:_BLOCK]
        products[later] += 2 * part[_BLOCK:]
    entry_error = gamma(_BLOCK + len(starts) + 2) + correlation_error(term)
    error = entry_error * (term.signal_std * np.abs(weights).sum()) ** 2
    error += gamma(len(rows)) * (np.abs(weights) @ np.abs(products))
    return float(np.sqrt(max(weights @ products, 0.0) + error * UP) * UP + TINY)
