"""How likely the rig's loop is to be unstable at an equilibrium. No proof rests on it."""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array
from gpcert.model.problem import Problem

_DRAWS = 4000
_DIFFERENCE = 0.005  # of the domain's widths


def unstable_share(problem: Problem, point: Array, jacobian: Array) -> float:
    """The share of Jacobians, drawn about the mean's, with a spectral radius of 1 or more."""
    steps, random = np.diag(_DIFFERENCE * problem.domain.widths), np.random.default_rng(0)
    rows = problem.loop.rows(np.vstack([point + steps, point - steps]))
    differences = np.hstack([np.eye(len(point)), -np.eye(len(point))]) / (
        2 * steps.diagonal()[:, None]
    )
    drawn = np.tile(jacobian, (_DRAWS, 1, 1))
    for state, gp in problem.model.learned:
        cross = scipy.linalg.solve_triangular(gp.cholesky, gp.kernel(gp.rows, rows), lower=True)
        covariance = differences @ (gp.kernel(rows, rows) - cross.T @ cross) @ differences.T
        drawn[:, state] += random.multivariate_normal(0 * point, covariance, _DRAWS, "ignore")
    return float(np.mean(np.abs(np.linalg.eigvals(drawn)).max(axis=1) >= 1))
