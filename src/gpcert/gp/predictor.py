"""Predicting at many points: mean = weights·k and variance = k(x, x) − ‖W k‖², k = k(rows, x).

Smooth kernels have Gram matrices of low numerical rank. Then W needs only that many rows, and a
simulation needs only that many of the data's rows. docs/proofs/prediction.md bounds the errors.
"""

import numpy as np
import scipy.linalg

from gpcert.gp.covariances import Covariances
from gpcert.gp.kernels import Kernel
from gpcert.values import Array, IntArray

_ENTRIES_PER_BATCH = 2**16
_ROWS_PER_BLOCK = 64
_ROUNDING = 2e-15


class Predictor:
    """`whitener` is W. If it is square, it must be lower triangular."""

    def __init__(self, kernel: Kernel, rows: Array, weights: Array, whitener: Array) -> None:
        self.covariances = Covariances(kernel, rows)
        self._weights = self.covariances.scale * weights
        whitener = self.covariances.scale * whitener
        if len(whitener) < len(rows):
            self._blocks = [np.ascontiguousarray(whitener)]
        else:
            # Blocks of rows, each cut at the diagonal, skip the triangle of zeros.
            height = max(_ROWS_PER_BLOCK, len(rows) // 16)
            tops = range(0, len(rows), height)
            self._blocks = [whitener[top : top + height, : top + height].copy() for top in tops]
        self.size = len(rows)

    def mean(self, points: Array) -> Array:
        means = np.empty(len(points))
        for part in batches(len(points), self.size):
            means[part] = self._weights @ self.covariances(points[part])
        return means

    def predict(self, points: Array) -> tuple[Array, Array]:
        means, variances = np.empty(len(points)), self.covariances.kernel.variance(points)
        for part in batches(len(points), self.size):
            covariances = self.covariances(points[part])
            means[part] = self._weights @ covariances
            for block in self._blocks:
                whitened = block @ covariances[: block.shape[1]]
                variances[part] -= np.einsum("ij,ij->j", whitened, whitened)
        return means, np.maximum(variances, 0.0, out=variances)


def batches(count: int, width: int) -> list[slice]:
    """Slices of so few points that `width` numbers for each stay in the processor's cache."""
    size = max(256, _ENTRIES_PER_BATCH // width)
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
) -> tuple[Array, IntArray, Array] | None:
    """F with K ≈ FFᵀ, its pivots, and a short W. None if the rank is too high to gain by.

    The diagonal of K − FFᵀ, over the noise variances, sums to at most `leftover`.
    """
    if not noise_variance.all():
        return None
    noise = np.sqrt(noise_variance)[:, None]
    gram = kernel(rows, rows)
    gram /= noise
    gram /= noise.T
    factor, pivots = pivoted_cholesky(gram, leftover / len(rows))
    if not 0 < len(pivots) <= 0.55 * len(rows):
        return None
    basis, triangle = np.linalg.qr(factor)
    root = np.linalg.qr(np.vstack([triangle.T, np.eye(len(pivots))]), mode="r")
    whitener = scipy.linalg.solve_triangular(root, (basis / noise).T, trans="T")
    return factor * noise, pivots, whitener


def on_pivots(
    kernel: Kernel, rows: Array, weights: Array, form: tuple[Array, IntArray, Array]
) -> Predictor:
    """A predictor from the pivots alone, by k(rows, x) ≈ F·F[pivots]⁻¹·k(rows[pivots], x)."""
    factor, pivots, whitener = form
    # A rotation makes W·F lower triangular, and the product with F[pivots]⁻¹ stays so.
    lower = np.linalg.qr((whitener @ factor)[:, ::-1], mode="r")[::-1, ::-1]
    stacked = np.vstack([weights @ factor, lower])
    solved = scipy.linalg.solve_triangular(factor[pivots], stacked.T, lower=True, trans="T").T
    return Predictor(kernel, rows[pivots], solved[0], solved[1:])
