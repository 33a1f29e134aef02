"""A short matrix W with which the variance is k(x, x) − ‖W k‖², where k = k(rows, x).

Smooth kernels have Gram matrices of low numerical rank. Then W needs only that many rows, and a
simulation needs only that many of the data's rows. docs/proofs/prediction.md bounds the errors.
"""

import numpy as np
import scipy.linalg

from gpcert.gp.kernels import Kernel
from gpcert.values import Array, IntArray

_MAX_RANK = 800
# So many columns cost little, so the factorisation overshoots and they are kept for their accuracy.
CHEAP_RANK, _OVERSHOOT = 32, 1e-4
_ROUNDING = 2e-15
_LARGE_EIGENVALUE = 2.5e13  # for a relative error of 1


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


def low_rank(
    kernel: Kernel, rows: Array, noise_variance: Array, leftover: float
) -> tuple[Array, IntArray] | None:
    """F with K ≈ FFᵀ, and its pivots. None if the rank is too high to gain by.

    The diagonal of K − FFᵀ, over the noise variances, sums to at most about `leftover`.
    """
    if not noise_variance.all():
        return None
    noise = np.sqrt(noise_variance)[:, None]
    gram = kernel(rows, rows)
    gram /= noise
    gram /= noise.T
    factor, pivots = pivoted_cholesky(gram, _OVERSHOOT * leftover / len(rows))
    tails = np.cumsum(np.einsum("ij,ij->j", factor, factor)[::-1])
    rank = min(max(int(np.count_nonzero(tails > leftover)), CHEAP_RANK), len(pivots))
    return (factor[:, :rank] * noise, pivots[:rank]) if 0 < rank <= _MAX_RANK else None


def short_whitener(factor: Array, noise_variance: Array, error: float) -> tuple[Array, Array]:
    """The rows of W that matter to this relative `error` of the variance, and their eigenvalues."""
    noise = np.sqrt(noise_variance)[:, None]
    basis, singular, _ = np.linalg.svd(factor / noise, full_matrices=False)
    eigenvalues = singular[singular**2 > error] ** 2
    return (basis[:, : len(eigenvalues)] / noise / np.sqrt(1 + eigenvalues)).T, eigenvalues


def trapezoid(whitener: Array, eigenvalues: Array, error: float) -> Array:
    """W rotated so that its rows end in zeros.

    Rows of large eigenvalue stay as they are: their small entries would drown in the rounding of
    the others, by more than this relative `error` of the variance.
    """
    large = eigenvalues > _LARGE_EIGENVALUE * error**2
    return np.vstack([whitener[large], _rotated(whitener[~large])])


def through_pivots(
    weights: Array, whitener: Array, factor: Array, pivots: IntArray
) -> tuple[Array, Array]:
    """The weights and W for k(rows[pivots], x) alone, from k ≈ F·F[pivots]⁻¹·k[pivots]."""
    # F[pivots]⁻¹ is lower triangular, so it keeps the zeros at the ends of the rows.
    stacked = np.vstack([weights @ factor, _rotated(whitener @ factor)])
    solved = scipy.linalg.solve_triangular(factor[pivots], stacked.T, lower=True, trans=1).T
    return solved[0], solved[1:]


def _rotated(matrix: Array) -> Array:
    return np.linalg.qr(matrix[:, ::-1])[1][:, ::-1]
