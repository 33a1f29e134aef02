"""The exact posterior of one GP."""

from functools import cached_property

import numpy as np
import scipy.linalg

from gpcert.errors import InputError
from gpcert.gp.kernels import Kernel
from gpcert.values import Array, as_array, frozen, require, set_array

MAX_ROWS = 10_000
_ENTRIES_PER_BATCH = 2**16


@frozen
class Posterior:
    """A zero-mean GP given `targets` at `rows`, each seen with its `noise_variance`.

    The mean is Σ_j weights_j·kernel(x, rows_j) *by definition*, so proofs do not depend on how
    well the weights were solved for. The variance is that of the exact posterior.
    """

    kernel: Kernel
    rows: Array
    targets: Array
    noise_variance: Array
    weights: Array

    def __post_init__(self) -> None:
        set_array(self, "rows", (None, self.kernel.variable_count))
        _require_size(self.rows)
        for name in ("targets", "noise_variance", "weights"):
            set_array(self, name, (len(self.rows),))
        require((self.noise_variance >= 0).all(), "noise variances must not be negative")

    @cached_property
    def cholesky(self) -> Array:
        """The lower factor of K + diag(noise_variance), as computed."""
        return _factorise(self.kernel, self.rows, self.noise_variance)

    def mean(self, points: Array) -> Array:
        means = np.empty(len(points))
        for part in self._batches(len(points)):
            means[part] = self.kernel(points[part], self.rows) @ self.weights
        return means

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean and the variance of the latent function, without the noise."""
        means, variances = np.empty(len(points)), self.kernel.variance(points)
        for part in self._batches(len(points)):
            covariances = self.kernel(points[part], self.rows)
            means[part] = covariances @ self.weights
            whitened = scipy.linalg.solve_triangular(
                self.cholesky, covariances.T, lower=True, check_finite=False, overwrite_b=True
            )
            variances[part] -= np.einsum("ij,ij->j", whitened, whitened)
        return means, np.maximum(variances, 0.0)

    def _batches(self, count: int) -> list[slice]:
        size = max(256, _ENTRIES_PER_BATCH // len(self.rows))
        return [slice(start, start + size) for start in range(0, count, size)]


def condition(
    kernel: Kernel, rows: Array, targets: Array, noise_variance: Array | float
) -> Posterior:
    """The posterior of a GP with this kernel, given the data."""
    rows = as_array("rows", rows, (None, kernel.variable_count))
    targets = as_array("targets", targets, (len(rows),))
    _require_size(rows)
    noise = np.broadcast_to(noise_variance, targets.shape).astype(float)
    factor = _factorise(kernel, rows, noise)
    weights = scipy.linalg.cho_solve((factor, True), targets, check_finite=False)
    posterior = Posterior(kernel, rows, targets, noise, weights)
    posterior.__dict__["cholesky"] = factor
    return posterior


def _require_size(rows: Array) -> None:
    require(1 <= len(rows) <= MAX_ROWS, f"an exact GP takes 1 to {MAX_ROWS} rows, not {len(rows)}")


def _factorise(kernel: Kernel, rows: Array, noise_variance: Array) -> Array:
    if not noise_variance.all():
        _refuse_repeats(rows)
    gram = kernel(rows, rows)
    gram[np.diag_indices_from(gram)] += noise_variance
    try:
        return scipy.linalg.cholesky(gram, lower=True, overwrite_a=True)
    except (np.linalg.LinAlgError, ValueError):
        raise InputError(
            "the kernel matrix is singular to working precision: rows lie too close together for "
            "so little noise; raise noise_std, or leave it out to have it fitted"
        ) from None


def _refuse_repeats(rows: Array) -> None:
    _, groups, sizes = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(groups.ravel() == sizes.argmax()) + 1
    listed = ", ".join(map(str, repeated[:8])) + (", …" if len(repeated) > 8 else "")
    require(
        len(repeated) == 1,
        f"noise_std is 0, but the data has repeated rows ({listed}), which makes the kernel matrix "
        "singular; give a positive noise_std, or leave it out to have it fitted",
    )
