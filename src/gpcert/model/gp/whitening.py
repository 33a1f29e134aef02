"""A short matrix W with which the variance is k(x, x) − ‖W k‖², where k = k(rows, x).

Smooth kernels have Gram matrices of low numerical rank. Then W needs only that many rows, and a
simulation needs only that many of the data's rows. docs/proofs/prediction.md bounds the errors.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpcert._base.values import Array, IntArray
from gpcert.model.gp.kernels import Kernel

# Past this, the decomposition takes longer than it saves.
MAX_RANK = 800
# Up to this rank columns cost little, so they are kept even where less accuracy was asked for. To
# have them, the factorisation runs to this fraction of the error asked for.
CHEAP_RANK, _OVERSHOOT = 32, 1e-4
# Dropping one large column does more harm than many small ones, so each counts this many times.
_LEAST_SPREAD = 16
# Below this fraction of the largest diagonal entry, a pivot is only rounding.
_ROUNDING = 2e-15
_LARGE_EIGENVALUE = 1e4


class LowRank(NamedTuple):
    """K ≈ FFᵀ, where F is `factor` with each row times its `noise`, a standard deviation."""

    factor: Array
    pivots: IntArray
    noise: Array

    @property
    def rank(self) -> int:
        return len(self.pivots)

    def shortened(self, leftover: float) -> "LowRank":
        """Without the last columns, which add up to at most this much of the noise-scaled trace."""
        backwards = np.einsum("ij,ij->j", self.factor, self.factor)[::-1]
        needed = np.maximum(backwards.cumsum(), _LEAST_SPREAD * np.maximum.accumulate(backwards))
        rank = max(int(np.count_nonzero(needed > leftover)), CHEAP_RANK)
        return LowRank(self.factor[:, :rank], self.pivots[:rank], self.noise)

    def whitener(self, error: float) -> Array:
        """The rows of W that matter to this relative error of the variance, ending in zeros.

        Those of large eigenvalue are not rotated: their small entries would drown in the rounding
        of the others.
        """
        rows, eigenvalues = self._eigenrows(error)
        large = eigenvalues > _LARGE_EIGENVALUE
        return np.vstack([_trapezoid(rows[~large]), rows[large]])

    def pivots_whitener(self, error: float) -> Array:
        """The same for k(rows[pivots], x) alone, from k ≈ F·F[pivots]⁻¹·k[pivots]."""
        # F[pivots]⁻¹ is lower triangular, so it keeps the zeros at the ends of the rows.
        return self._on_pivots(_trapezoid(self._eigenrows(error)[0] * self.noise @ self.factor))

    def pivots_weights(self, weights: Array) -> Array:
        """Weights on the pivots' rows alone that give nearly the same mean."""
        return self._on_pivots(weights * self.noise @ self.factor)

    def _eigenrows(self, error: float) -> tuple[Array, Array]:
        basis, singular, _ = np.linalg.svd(self.factor, full_matrices=False)
        eigenvalues = singular[singular**2 > error] ** 2
        return (basis[:, : len(eigenvalues)] / np.sqrt(1 + eigenvalues)).T / self.noise, eigenvalues

    def _on_pivots(self, rows: Array) -> Array:
        triangle = self.factor[self.pivots] * self.noise[self.pivots, None]
        return scipy.linalg.solve_triangular(triangle, rows.T, lower=True, trans=1).T


def low_rank(kernel: Kernel, rows: Array, noise_variance: Array, leftover: float) -> LowRank | None:
    """The diagonal of K − FFᵀ, over the noise variances, sums to at most about `leftover`.

    None if a row has no noise, or the kernel is negligible beside it.
    """
    if not noise_variance.all():
        return None
    noise, gram = np.sqrt(noise_variance), kernel(rows, rows)
    gram /= noise
    gram /= noise[:, None]
    form = LowRank(*pivoted_cholesky(gram, _OVERSHOOT * leftover / len(rows)), noise)
    return form.shortened(leftover) if form.rank else None


def pivoted_cholesky(matrix: Array, leftover: float) -> tuple[Array, IntArray]:
    """F and its pivots, such that no diagonal entry of matrix − FFᵀ exceeds `leftover`.

    F[pivots] is lower triangular. The matrix is overwritten.
    """
    leftover = max(leftover, _ROUNDING * matrix.diagonal().max())
    packed, order, rank, _ = scipy.linalg.lapack.dpstrf(
        matrix.T, tol=leftover, lower=True, overwrite_a=True
    )
    factor = np.empty((len(order), rank))
    factor[order - 1] = np.tril(packed[:, :rank])
    return factor, order[:rank].astype(np.int64) - 1


def _trapezoid(matrix: Array) -> Array:
    """The matrix rotated so that its rows end in zeros, the first in most."""
    return np.linalg.qr(matrix[:, ::-1])[1][::-1, ::-1]
