"""Predicting at many points: mean = weights·k and variance = k(x, x) − ‖W k‖², k = k(rows, x).

Smooth kernels have Gram matrices of low numerical rank. Then W needs only that many rows, and a
simulation needs only that many of the data's rows. docs/proofs/prediction.md bounds the errors.
"""

from functools import cached_property

import numpy as np
import scipy.linalg

from gpcert.gp.covariances import Covariances
from gpcert.gp.kernels import Kernel
from gpcert.gp.pointwise import Pointwise, pointwise
from gpcert.numerics.products import SquaredNorms
from gpcert.numerics.ranges import goes_to_gpu
from gpcert.values import Array, IntArray

_ENTRIES_PER_BATCH = 80_000
_MAX_RANK = 800
# So many columns cost little, so the factorisation overshoots and they are kept for their accuracy.
CHEAP_RANK, _OVERSHOOT = 32, 1e-4
_LARGE_EIGENVALUE = 1e4
_ROUNDING = 2e-15


class Predictor:
    """`whitener` is W."""

    def __init__(self, kernel: Kernel, rows: Array, weights: Array, whitener: Array) -> None:
        self.covariances = Covariances(kernel, rows)
        self._weights = self.covariances.scale * weights
        self._explained = SquaredNorms(self.covariances.scale * whitener)
        self.rank, self.size = whitener.shape

    def mean(self, points: Array) -> Array:
        if goes_to_gpu(len(points)):
            return self._pointwise.mean(points)
        means = np.empty(len(points))
        for part in batches(len(points), self.size):
            means[part] = self._weights @ self.covariances(points[part])
        return means

    def predict(self, points: Array) -> tuple[Array, Array]:
        means, variances = np.empty(len(points)), self.covariances.kernel.variance(points)
        if goes_to_gpu(len(points)):
            means, explained = self._pointwise.sums(points)
            return means, np.maximum(variances - explained, 0.0)
        for part in batches(len(points), self.size):
            covariances = self.covariances(points[part])
            means[part] = self._weights @ covariances
            variances[part] -= self._explained(covariances)
        return means, np.maximum(variances, 0.0, out=variances)

    @cached_property
    def _pointwise(self) -> Pointwise:
        own, whitener = self.covariances, self._explained.matrix[: self.rank, : self.size]
        return pointwise(own.kernel, own.rows, self._weights / own.scale, whitener / own.scale)


def batches(count: int, width: int) -> list[slice]:
    """Slices of so few points that `width` numbers for each stay in the processor's cache."""
    size = 128 * max(1, round(_ENTRIES_PER_BATCH / width / 128))
    return [slice(start, start + size) for start in range(0, count, size)]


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


def trapezoid(whitener: Array, eigenvalues: Array) -> Array:
    """W rotated so that its rows end in zeros.

    Rows of large eigenvalue stay as they are: their small entries would drown in the rounding of
    the others.
    """
    large = eigenvalues > _LARGE_EIGENVALUE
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
