"""A GP as a sum of features with independent standard normal weights, and back to a posterior.

The features are those of inducing rows Z: φ(x) = L⁻¹k(Z, x), where LLᵀ = k(Z, Z). The cost of
learning their weights is linear in the length of the log.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from gpcert._base.values import Array
from gpcert.model.gp.kernels import Kernel
from gpcert.model.gp.posterior import Posterior
from gpcert.model.gp.whitening import pivoted_cholesky

# The variances of the readings at Z are kept within these multiples of the largest prior variance.
# Less would defeat the Cholesky factorisation, and more would only add to the proofs' rounding.
_LEAST_VARIANCE, _MOST_VARIANCE = 1e-12, 100.0
_ALIKE = 1e-3  # Variances within this share of the least are taken as equal to it.


class Features:
    """At the `candidates` for Z they miss a variance of at most `leftover`, if the rank allows."""

    def __init__(self, kernel: Kernel, candidates: Array, leftover: float, max_rank: int) -> None:
        gram = kernel(candidates, candidates)
        self._largest = gram.diagonal().max()
        leftover = np.clip(leftover, 1e-14 * self._largest, 0.1 * self._largest)
        factor, pivots = pivoted_cholesky(gram, leftover)
        pivots = pivots[:max_rank]
        self.kernel, self.rows, self.rank = kernel, candidates[pivots], len(pivots)
        self._lower = factor[pivots, : self.rank]

    def at(self, rows: Array) -> tuple[Array, Array]:
        """The features, (n, rank), and the prior variance that they miss, (n,)."""
        covariances = self.kernel(rows, self.rows).T
        features = self._solve(covariances, transposed=False).T
        missed = self.kernel.variance(rows) - np.einsum("ij,ij->i", features, features)
        return features, np.maximum(missed, 0.0)

    def mean(self, weights: Array) -> Callable[[Array], Array]:
        """The function with these weights."""
        return self._posterior(weights, np.ones(self.rank)).mean

    def posterior(self, weights: Array, information: Array) -> Posterior:
        """Given the weights' posterior mean, and what the data adds to their prior precision."""
        precision = self._solve(self._solve(information, transposed=True).T, transposed=True)
        precisions, directions = np.linalg.eigh(0.5 * (precision + precision.T))
        limits = 1 / (self._largest * np.array([_MOST_VARIANCE, _LEAST_VARIANCE]))
        variances = 1 / np.clip(precisions, *limits)
        least = variances.min() * (1 + _ALIKE)
        larger = variances > least
        factor = directions[:, larger] * np.sqrt(variances[larger] - least)
        return self._posterior(weights, np.full(self.rank, least), factor if larger.any() else None)

    def _posterior(self, weights: Array, noise: Array, factor: Array | None = None) -> Posterior:
        on_rows = self._solve(weights, transposed=True)
        return Posterior(self.kernel, self.rows, None, noise, on_rows, factor)

    def _solve(self, right: Array, *, transposed: bool) -> Array:
        return scipy.linalg.solve_triangular(
            self._lower, right, lower=True, trans=int(transposed), check_finite=False
        )
