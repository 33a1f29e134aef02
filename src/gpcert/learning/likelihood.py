"""The log marginal likelihood of a GP with one stationary kernel, and its derivatives.

The parameters are the logarithms of the length scales, the signal's standard deviation and the
noise's, in that order.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, frozen
from gpcert._jit import lapack
from gpcert.model.gp.covariances import tabulated_matern
from gpcert.model.gp.profiles import MATERN, SQUARED_EXPONENTIAL, closed_profile


class Evaluation(NamedTuple):
    """`curvature` is the average information, which stands in for minus the Hessian."""

    value: float
    gradient: Array
    curvature: Array


@frozen
class Likelihood:
    """The noise variance is noise² + (`jitter`·signal)², which bounds the condition number."""

    form: tuple[int, float]
    rows: Array
    targets: Array
    jitter: float

    def __call__(self, parameters: Array, must_exceed: float = -math.inf) -> Evaluation | None:
        """None, at a third of the cost, unless the value is above `must_exceed`."""
        points = self.rows * np.exp(-parameters[:-2])
        signal_variance, noise_variance = np.exp(2 * parameters[-2:])
        correlations, slopes = self._profile(self._distances(points))
        gram = signal_variance * correlations
        gram[np.diag_indices_from(gram)] += noise_variance + self.jitter**2 * signal_variance
        # The transpose of a symmetric matrix is the layout that LAPACK works on in place.
        factor = gram.T
        if not lapack.factorise_in_place(factor):
            return None
        weights = lapack.solve(factor, self.targets)
        value = -0.5 * (float(self.targets @ weights) + len(weights) * math.log(2 * math.pi))
        value -= np.log(factor.diagonal()).sum()
        if not value > must_exceed:
            return None

        # With G the Gram matrix and G′ its derivative by one parameter, the gradient is
        # (wᵀG′w − tr G⁻¹G′)/2, and the information is (G′w)ᵀG⁻¹(G′w)/2 over pairs of parameters.
        moves = np.column_stack(
            [
                signal_variance * _times_squared_differences(slopes, points, weights),
                2 * (self.targets - noise_variance * weights),
                2 * noise_variance * weights,
            ]
        )
        information = 0.5 * moves.T @ lapack.solve(factor, moves)
        lapack.invert_in_place(factor)
        half_inverse = np.triu(factor.T)
        noise_trace = noise_variance * half_inverse.trace()
        half_inverse *= slopes
        pairs = _times_squared_differences(half_inverse, points, np.ones(len(points))).sum(axis=0)
        half_traces = np.append(signal_variance * pairs, [len(points) - noise_trace, noise_trace])
        return Evaluation(value, 0.5 * weights @ moves - half_traces, information)

    def _profile(self, distances: Array) -> tuple[Array, Array]:
        if self.form[0] == MATERN:
            return tabulated_matern(self.form[1], distances)
        return closed_profile(*self.form, distances)[:2]

    def _distances(self, points: Array) -> Array:
        """Half the squared distances."""
        halves, ones = 0.5 * np.square(points).sum(axis=1), np.ones(len(points))
        total = np.column_stack([points, halves, ones]) @ np.column_stack([-points, ones, halves]).T
        np.fill_diagonal(total, 0.0)
        # Correlations below exp(−50) change nothing, and their subnormal products are slow.
        farthest = 50.0 if self.form[0] == SQUARED_EXPONENTIAL else math.inf
        return np.clip(total, 0.0, farthest, out=total)


def _times_squared_differences(matrix: Array, points: Array, vector: Array) -> Array:
    """Σ_j matrix_ij·(points_ik − points_jk)²·vector_j, for each i and k."""
    powers = np.column_stack([np.ones(len(points)), points, points**2])
    zeroth, first, second = np.split(
        matrix @ (powers * vector[:, None]), [1, 1 + points.shape[1]], axis=1
    )
    return points**2 * zeroth - 2 * points * first + second
