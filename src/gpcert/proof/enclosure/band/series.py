"""A smooth GP's mean and σ are within stated remainders of their Taylor polynomials at a node.

See docs/proofs/series.md.
"""

import math

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp.kernels import Kernel
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.polynomials import exponents, places_of
from gpcert.proof.arithmetic.rounding import TINY, UP
from gpcert.proof.enclosure.deviation.coefficients import Coefficients
from gpcert.proof.enclosure.mean.norms import rkhs_norm_upper
from gpcert.proof.enclosure.mean.remainders import remainder, shortest_scales

DEGREE = 4
# A node's record holds these three numbers, the node's coordinates, and then the coefficients of
# three polynomials: mean, slack and variance.
MEAN_ERROR, MEAN_MASS, VARIANCE_MASS, NODE = range(4)


def record_length(size: int) -> int:
    return NODE + size + 2 * math.comb(size + DEGREE, size) + math.comb(size + 2 * DEGREE, size)


def remainder_constant(kernel: Kernel) -> float:
    """At r length scales, the remainder's prior deviation is at most this·r^(DEGREE + 1)."""
    constants = (term.signal_std * remainder(term, DEGREE).constant for term in kernel.terms)
    return math.hypot(*constants) * UP


class Series:
    """For a kernel of smooth terms and a linear part. At t `units` from a node,
    with R = constant·‖scales·t‖^(DEGREE + 1):

        the mean is within norm·R + MEAN_ERROR·max(1, |t|)^DEGREE of mean(t),
        the latent standard deviation is at most √variance(t) + slack(|t|) + R.

    MEAN_MASS and VARIANCE_MASS are each the sum of the magnitudes of a polynomial's coefficients.
    """

    def __init__(self, posterior: Posterior, units: Array) -> None:
        self.coefficients, terms = Coefficients(posterior, DEGREE, units), posterior.kernel.terms
        shortest = np.min([*map(shortest_scales, terms)], axis=0, initial=np.inf)
        # A scale is zero only for a variable that the GP ignores, even in its linear part.
        self.scales = units / shortest * UP + TINY * posterior.kernel.sees
        self.constant = remainder_constant(posterior.kernel)
        self.norm = math.hypot(*(rkhs_norm_upper(posterior, term) for term in terms)) * UP
        own, size = self.coefficients.exponents, len(units)
        self._every, self._count = exponents(size, 2 * DEGREE), len(exponents(size, DEGREE))
        self._places = places_of(self._every, own)
        self._products = places_of(self._every, (own[:, None] + own).reshape(-1, size))

    def record(self, node: Array) -> Array:
        """Each node is worked out alone, so its last bits do not depend on any other."""
        found, (mean, slack) = self.coefficients.at(node[None]), np.zeros((2, self._count))
        mean[self._places], slack[self._places] = found.mean[0], found.rounding[0]
        variance = np.bincount(self._products, found.matrix.ravel(), len(self._every))
        masses = [np.abs(each).sum() * UP for each in (found.mean_error, mean, variance)]
        return np.concatenate([masses, node, mean, slack, variance])
