"""Whole functions drawn from a posterior."""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array
from gpcert.model.gp.posterior import Posterior
from gpcert.model.gp.predictor import Predictor
from gpcert.model.gp.whitening import low_rank, pivoted_cholesky

_ROUNDING = 1e-12
_ROWS_LEFTOVER = 2e-5


class FunctionBasis:
    """g(x) = mean(x) + ξ·features(x), with ξ standard normal, is a draw from the posterior.

    The features are a pivoted Cholesky factor of the posterior covariance at the `anchors`, a few
    thousand points that should cover where g will be evaluated. At each anchor they leave out a
    variance of at most `leftover` times the noise variance plus `share` of the posterior's, unless
    `max_rank` cuts them short. Between anchors, what they leave out is the posterior variance less
    ‖features‖².
    """

    def __init__(
        self,
        posterior: Posterior,
        anchors: Array,
        leftover: float = 1e-4,
        share: float = 0.0,
        max_rank: int = 1000,
    ) -> None:
        kernel, rows, cholesky = posterior.kernel, posterior.rows, posterior.cholesky
        whitened = scipy.linalg.solve_triangular(cholesky, kernel(rows, anchors), lower=True)
        covariance = kernel(anchors, anchors) - whitened.T @ whitened
        floor = _ROUNDING * kernel.variance(anchors).max() + np.finfo(float).tiny
        least = max(leftover * posterior.noise_variance.mean(), floor)
        allowed = np.sqrt(least + share * np.abs(covariance.diagonal()))[:, None]
        factor, pivots = pivoted_cholesky(covariance / allowed / allowed.T, 1.0)
        factor *= allowed
        pivots = pivots[:max_rank]
        explained = scipy.linalg.solve_triangular(
            cholesky, whitened[:, pivots], lower=True, trans=1
        )
        self.posterior, self.rank = posterior, len(pivots)
        self._centers = np.vstack([rows, anchors[pivots]])
        self._mixing = scipy.linalg.solve_triangular(
            factor[pivots, : self.rank], np.hstack([-explained.T, np.eye(self.rank)]), lower=True
        )

    def features(self, points: Array) -> Array:
        """(n, variables) → (rank, n)."""
        return self._mixing @ self.posterior.kernel(self._centers, points)

    def as_predictor(self) -> Predictor:
        """A predictor with zero mean whose product W·k gives the features, for compiled code."""
        gp, centers, mixing = self.posterior, self._centers, self._mixing
        if form := low_rank(gp.kernel, gp.rows, gp.noise_variance, _ROWS_LEFTOVER):
            of_rows, of_anchors = np.hsplit(mixing, [len(gp.rows)])
            centers = np.vstack([gp.rows[form.pivots], centers[len(gp.rows) :]])
            mixing = np.hstack([form.pivots_weights(of_rows), of_anchors])
        return Predictor(gp.kernel, centers, np.zeros(len(centers)), mixing)

    def errors(self, count: int, points: Array, random: np.random.Generator) -> Array:
        """g − mean for so many drawn functions, at each point: (count, n)."""
        return random.standard_normal((count, self.rank)) @ self.features(points)
