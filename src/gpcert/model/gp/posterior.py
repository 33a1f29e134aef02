"""The posterior of one GP, exact or sparse."""

from functools import cached_property

import numpy as np
import scipy.linalg

from gpcert._base.errors import InputError, first_few
from gpcert._base.values import Array, as_array, frozen, require, set_array
from gpcert._jit.threads import one_blas_thread
from gpcert.model.gp.kernels import Kernel
from gpcert.model.gp.predictor import Predictor
from gpcert.model.gp.whitening import CHEAP_RANK, MAX_RANK, low_rank

MAX_ROWS = 10_000
# Up to this many kernel values, NumPy takes less time than loading compiled code would.
_FEW_ENTRIES = 2**18
_VARIANCE_ERROR = 2e-5
# What `reduced_rank` may drop of the trace of K over the noise: for its mean, and for its variance.
_MEAN_LEFTOVER, _VARIANCE_LEFTOVER = 2e-3, 0.3
_REDUCED_VARIANCE_ERROR = 0.03


@frozen
class Posterior:
    """A zero-mean GP given `targets` at `rows`, each seen with its `noise_variance`.

    The mean is Σ_j weights_j·kernel(x, rows_j) *by definition*, so proofs do not depend on how
    well the weights were solved for. The variance is that of the exact posterior.

    A sparse posterior sums up any amount of data as correlated readings at a few inducing `rows`.
    Their noise has the covariance diag(noise_variance) + CCᵀ, where C is `noise_factor`. It has no
    `targets`: they are those for which its weights are exact.
    """

    kernel: Kernel
    rows: Array
    targets: Array | None
    noise_variance: Array
    weights: Array
    noise_factor: Array | None = None

    def __post_init__(self) -> None:
        set_array(self, "rows", (None, self.kernel.variable_count))
        _require_size(self.rows)
        for name in ("noise_variance", "weights"):
            set_array(self, name, (len(self.rows),))
        require((self.noise_variance >= 0).all(), "noise variances must not be negative")
        if self.targets is not None:
            set_array(self, "targets", (len(self.rows),))
            require(self.noise_factor is None, "a sparse posterior has no targets")
        elif self.noise_factor is not None:
            set_array(self, "noise_factor", (len(self.rows), None))

    @property
    def noise_rank(self) -> int:
        return 0 if self.noise_factor is None else self.noise_factor.shape[1]

    def gram(self) -> Array:
        """G: the kernel's matrix at the rows, plus the covariance of their noise."""
        return _gram(self.kernel, self.rows, self.noise_variance, self.noise_factor)

    @cached_property
    def cholesky(self) -> Array:
        """The lower factor of G, as computed."""
        return _factorise(self.gram(), self.rows, self.noise_variance)

    @cached_property
    def precision(self) -> Array:
        """The inverse of G. Too inexact to compute a variance from alone."""
        return scipy.linalg.cho_solve((self.cholesky, True), np.eye(len(self.rows)))

    def mean(self, points: Array) -> Array:
        if len(points) * len(self.rows) <= _FEW_ENTRIES:
            return self.kernel(points, self.rows) @ self.weights
        return self._mean_predictor.mean(points)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean and the variance of the latent function, without the noise."""
        # The fast form costs about as much to set up as solving for this many points.
        if len(points) >= len(self.rows):
            return self.predictor.predict(points)
        with one_blas_thread():
            return self._solve(points)

    @cached_property
    def predictor(self) -> Predictor:
        """The exact mean, and the variance to 4e-5 of itself and the noise."""
        with one_blas_thread():
            return Predictor(self.kernel, self.rows, self.weights, self._whitener())

    @cached_property
    def reduced_rank(self) -> Predictor:
        """A cheaper predictor for simulation, good to about 1% of the standard deviation."""
        if self.noise_rank:
            return self.predictor
        misfit = max(1.0, float(np.mean(self.weights**2 * self.noise_variance)))
        with one_blas_thread():
            form = low_rank(self.kernel, self.rows, self.noise_variance, _MEAN_LEFTOVER / misfit)
            if not form or (short := form.shortened(_VARIANCE_LEFTOVER)).rank > MAX_RANK:
                return self.predictor
            error = _REDUCED_VARIANCE_ERROR if form.rank > CHEAP_RANK else _VARIANCE_ERROR
            whitener = np.pad(short.pivots_whitener(error), [(0, 0), (0, form.rank - short.rank)])
            weights = form.pivots_weights(self.weights)
        return Predictor(self.kernel, self.rows[form.pivots], weights, whitener)

    def _whitener(self) -> Array:
        """The predictor's W: of low rank or, if that is smaller, the inverse Cholesky factor."""
        size = len(self.rows)
        noise = self.noise_variance
        form = None if self.noise_rank else low_rank(self.kernel, self.rows, noise, _VARIANCE_ERROR)
        if form and form.rank <= min(MAX_RANK, 0.9 * size):
            whitener = form.whitener(_VARIANCE_ERROR)
            if np.count_nonzero(whitener) < size**2 / 2:
                return whitener
        # Solving W·L = I, and not L·W = I, is what keeps W·k accurate.
        return scipy.linalg.solve_triangular(
            self.cholesky, np.eye(size), lower=True, trans=1, overwrite_b=True
        ).T

    @cached_property
    def _mean_predictor(self) -> Predictor:
        return Predictor(self.kernel, self.rows, self.weights, np.zeros((0, len(self.rows))))

    def _solve(self, points: Array) -> tuple[Array, Array]:
        covariances = self.kernel(points, self.rows)
        whitened = scipy.linalg.solve_triangular(
            self.cholesky, covariances.T, lower=True, check_finite=False
        )
        variances = self.kernel.variance(points) - np.einsum("ij,ij->j", whitened, whitened)
        return covariances @ self.weights, np.maximum(variances, 0.0)


def condition(
    kernel: Kernel, rows: Array, targets: Array, noise_variance: Array | float
) -> Posterior:
    """The posterior of a GP with this kernel, given the data."""
    rows = as_array("rows", rows, (None, kernel.variable_count))
    targets = as_array("targets", targets, (len(rows),))
    _require_size(rows)
    noise = np.broadcast_to(noise_variance, targets.shape).astype(float)
    factor = _factorise(_gram(kernel, rows, noise), rows, noise)
    weights = scipy.linalg.cho_solve((factor, True), targets, check_finite=False)
    posterior = Posterior(kernel, rows, targets, noise, weights)
    posterior.__dict__["cholesky"] = factor
    return posterior


def _require_size(rows: Array) -> None:
    require(1 <= len(rows) <= MAX_ROWS, f"an exact GP takes 1 to {MAX_ROWS} rows, not {len(rows)}")


def _gram(kernel: Kernel, rows: Array, noise_variance: Array, factor: Array | None = None) -> Array:
    gram = kernel(rows, rows)
    gram[np.diag_indices_from(gram)] += noise_variance
    return gram if factor is None else gram + factor @ factor.T


def _factorise(gram: Array, rows: Array, noise_variance: Array) -> Array:
    if not noise_variance.all():
        _refuse_repeats(rows)
    try:
        return scipy.linalg.cholesky(gram.T, lower=True, overwrite_a=True)
    except (np.linalg.LinAlgError, ValueError):
        raise InputError(
            "the kernel matrix is singular to working precision: rows lie too close together for "
            "so little noise; raise noise_std, or leave it out to have it fitted"
        ) from None


def _refuse_repeats(rows: Array) -> None:
    _, groups, sizes = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(groups.ravel() == sizes.argmax()) + 1
    listed = first_few(repeated, 8)
    require(
        len(repeated) == 1,
        f"noise_std is 0, but the data has repeated rows ({listed}), which makes the kernel matrix "
        "singular; give a positive noise_std, or leave it out to have it fitted",
    )
