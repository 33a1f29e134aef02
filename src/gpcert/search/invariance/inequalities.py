"""The linear matrix inequalities that go to a solver: Theorems 1 and 2, and a given set's test."""

import functools
import math
import warnings
from typing import Any

import cvxpy
import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.invariance import theorems
from gpcert.proof.claims.invariance.global_proof import GlobalSet, generators, spread_out
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.search.invariance.global_search import (
    THINNEST,
    alpha_at,
    least_on,
    lyapunov_sum,
    rescaled,
    resting_point,
)
from gpcert.search.invariance.quantiles import needed_radius
from gpcert.search.invariance.shapes import ellipsoid_of

_LEAST_MULTIPLIER = 1e-12
# Enlarging an answer cannot mend an error in its contraction, so the solver is asked for more.
_SOLVER_ERROR = 1e-5


def multipliers_for(bound: GlobalBound, ellipsoid: Ellipsoid, radius: float) -> GlobalSet | None:
    """The multipliers of least sum for a given ellipsoid. They prove it if that is at most one."""
    frame, size = Frame.around(ellipsoid), ellipsoid.dimension
    blocks = [
        bound.matrix @ frame.hull,
        generators(bound, frame.center),
        np.diag(radius * bound.std),
    ]
    columns = frame.metric @ np.hstack(blocks)
    if not np.linalg.norm(columns, 2) <= 1:
        return None
    multipliers = cvxpy.Variable(blocks[1].shape[1] + 2)
    diagonal = multipliers[spread_out(np.arange(multipliers.size), size)]
    constraint = cvxpy.diag(diagonal) >> columns.T @ columns
    if not _solved(cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(multipliers)), [constraint])):
        return None
    # Spending part of what is left over covers the solver's tolerance.
    found = np.maximum(np.asarray(multipliers.value), _LEAST_MULTIPLIER)
    return GlobalSet(ellipsoid, radius, found + min(1e-7, abs(1 - found.sum()) / (2 * len(found))))


def theorem_set(method: str, bound: GlobalBound, risk: float, widths: Array) -> GlobalSet:
    """Inequality (20) of Griffioen et al. for "theorem1", and (23) for "theorem2".

    Both give a third of α each to the mean's ball, the GPs and the process noise. Raises ModelError
    where the theorem is not proved.
    """
    center = resting_point(bound)
    floor = 3 * (THINNEST * widths) ** 2 / (risk if method == "theorem2" else 1.0)
    basis, alpha = _least_volume(bound, theorems.disturbance(method, bound, center, risk) + floor)
    # These multipliers show the theorem's answer to be a case of the tighter inequality.
    parts = theorems.ball_parts(bound, center)
    multipliers = np.r_[1 - alpha, alpha / 3 * parts / parts.sum(), 2 * alpha / 3]
    ellipsoid, radius = ellipsoid_of(center, basis), needed_radius(bound, risk, None)
    candidate = GlobalSet(ellipsoid, radius, multipliers + _LEAST_MULTIPLIER)
    return rescaled(bound, candidate, lambda found: theorems.solves(method, bound, found, risk))


def _least_volume(bound: GlobalBound, disturbance: Array) -> tuple[Array, float]:
    """Problem (27): the basis of the ellipsoid with the largest log det P over α, and that α.

    The paper's three disturbances enter only through 𝓘·R⁻¹·𝓘ᵀ = diag(disturbance), so one stands
    for them. The solver works in coordinates in which the answer is nearly a ball.
    """
    size, middle = len(disturbance), alpha_at(bound, 0.0)
    guess = lyapunov_sum(bound.matrix / math.sqrt(1 - middle), np.diag(disturbance / middle))
    basis = np.linalg.cholesky(guess)
    pushes = np.diag(np.sqrt(disturbance))
    step = np.linalg.solve(basis, np.hstack([bound.matrix @ basis, pushes]))
    shape, alpha = cvxpy.Variable((size, size), symmetric=True), cvxpy.Parameter()
    zeros = np.zeros((size, size))
    kept = (1 - alpha) * (1 - _SOLVER_ERROR * min(1.0, 1e3 * middle))
    room = cvxpy.bmat([[kept * shape, zeros], [zeros, alpha * np.eye(size)]])
    problem = cvxpy.Problem(cvxpy.Maximize(cvxpy.log_det(shape)), [room >> step.T @ shape @ step])

    @functools.cache
    def solve(position: float) -> tuple[float, Any]:
        alpha.value = alpha_at(bound, position)
        if not _solved(problem):
            return math.inf, None
        return -float(np.asarray(problem.value)), shape.value

    best = least_on(lambda position: solve(position)[0], -3, 9, 12)
    cost, found = solve(best)
    if not math.isfinite(cost):
        raise ModelError("the solver found no solution of the theorem's inequality")
    return basis @ np.linalg.inv(np.linalg.cholesky(found).T), alpha_at(bound, best)


def _solved(problem: cvxpy.Problem) -> bool:
    """An inaccurate answer will do, since it is only a candidate."""
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve(solver=cvxpy.CLARABEL)
        except cvxpy.SolverError:
            return False
    return problem.status in cvxpy.settings.SOLUTION_PRESENT
