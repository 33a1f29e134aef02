"""Whole functions drawn from a posterior."""

import numpy as np
import scipy.linalg

from gpcert.gp.covariances import Covariances
from gpcert.gp.posterior import Posterior
from gpcert.gp.predictor import batches, pivoted_cholesky
from gpcert.values import Array

_ROUNDING = 1e-12


class FunctionBasis:
    """g(x) = mean(x) + ξ·features(x), with ξ standard normal, is a draw from the posterior.

    The features are a pivoted Cholesky factor of the posterior covariance at the `anchors`, a few
    thousand points that should cover where g will be evaluated. At each anchor they leave out a
    variance of at most `leftover` times the noise variance, unless `max_rank` cuts them short.
    Between anchors, what they leave out is the posterior variance less ‖features‖².
    """

    def __init__(
        self, posterior: Posterior, anchors: Array, leftover: float = 1e-4, max_rank: int = 1000
    ) -> None:
        kernel, rows, cholesky = posterior.kernel, posterior.rows, posterior.cholesky
        whitened = scipy.linalg.solve_triangular(cholesky, kernel(rows, anchors), lower=True)
        floor = _ROUNDING * kernel.variance(anchors).max()
        factor, pivots = pivoted_cholesky(
            kernel(anchors, anchors) - whitened.T @ whitened,
            max(leftover * posterior.noise_variance.mean(), floor),
        )
        pivots = pivots[:max_rank]
        explained = scipy.linalg.solve_triangular(
            cholesky, whitened[:, pivots], lower=True, trans=1
        )
        self.posterior, self.rank = posterior, len(pivots)
        self._covariances = Covariances(kernel, np.vstack([anchors[pivots], rows]))
        self._mixing = self._covariances.scale * scipy.linalg.solve_triangular(
            factor[pivots, : self.rank], np.hstack([np.eye(self.rank), -explained.T]), lower=True
        )

    def features(self, points: Array) -> Array:
        """(n, variables) → (rank, n)."""
        features = np.empty((self.rank, len(points)))
        for part in batches(len(points), self._mixing.shape[1]):
            features[:, part] = self._mixing @ self._covariances(points[part])
        return features

    def coefficients(self, count: int, random: np.random.Generator) -> Array:
        """`count` functions, a row each."""
        return random.standard_normal((count, self.rank))

    def values(self, coefficients: Array, points: Array) -> Array:
        """Each function at each point: (count, n)."""
        return self.posterior.mean(points) + coefficients @ self.features(points)
