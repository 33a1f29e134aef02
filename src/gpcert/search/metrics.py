"""Candidate ellipsoids for a contracting loop. Nothing here is a proof.

An ellipsoid is {W·y : ‖y‖ ≤ 1}, for a basis W. With S = W·Wᵀ, a matrix J shrinks it by a rate r if
r²·S − J·S·Jᵀ is positive semidefinite. Each problem is solved in the coordinates of the ellipsoid
found before, in which it is well scaled.
"""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array
from gpcert.search.semidefinite import minimise

_MAX_ROUNDS = 20
# The solver stops this near to the largest log det S.
_VOLUME_GAP = 1e-2
# If an axis grows by more than this factor, the solver may have stopped short, so it runs again.
_WELL_SCALED = 10.0
# Few ellipsoids reach the best possible rate, so this share of its distance from 1 is given up.
_RATE_MARGIN = 0.02


def largest_contracting(jacobians: Array, rate: float, walls: Array) -> tuple[Array, float]:
    """The basis of a large ellipsoid, and a rate at which it contracts.

    It maximises the volume such that |wall·x| ≤ 1 for each row of `walls`, and each matrix in the
    stack `jacobians` shrinks the ellipsoid by `rate`. If no ellipsoid serves them all at that
    rate, the rate returned is the best that was reached.
    """
    radius = np.abs(np.linalg.eigvals(jacobians[0])).max()
    typical = jacobians[0] / (rate if radius < rate else 1.001 * radius)
    basis = np.linalg.cholesky(scipy.linalg.solve_discrete_lyapunov(typical, np.eye(len(typical))))
    if len(jacobians) > 1:
        basis, rate = _common_basis(jacobians, rate, basis)
    basis /= np.linalg.norm(walls @ basis, axis=1).max()
    for _ in range(_MAX_ROUNDS):
        maps = np.linalg.solve(basis, jacobians @ basis).astype(float)
        change = _largest(maps, rate, walls @ basis)
        basis = basis @ change
        if np.linalg.norm(change, 2) < _WELL_SCALED:
            break
    return basis / np.linalg.norm(walls @ basis, axis=1).max(), rate


def contraction(jacobians: Array, basis: Array) -> float:
    return float(np.linalg.norm(np.linalg.solve(basis, jacobians @ basis), 2, axis=(1, 2)).max())


def _common_basis(jacobians: Array, rate: float, basis: Array) -> tuple[Array, float]:
    """An ellipsoid that all the matrices shrink by `rate`, or else by nearly the best rate.

    Each round maximises the slack t in r²·S − J·S·Jᵀ ⪰ t·I, at the rate r reached so far.
    """
    shape = symmetric_unknown(len(basis), others=1)
    one, slack = np.zeros((2, *shape.shape))
    one[0] = slack[-1] = np.eye(len(basis))
    reached = contraction(jacobians, basis)
    for _ in range(_MAX_ROUNDS):
        if reached < rate:
            break
        maps = np.linalg.solve(basis, jacobians @ basis)
        matrices = [reached**2 * shape - each @ shape @ each.T - slack for each in maps]
        found = minimise(-slack[1:, 0, 0], [*matrices, one - shape, shape - 0.01 * one])
        if found is None:
            break
        basis = basis @ np.linalg.cholesky(np.tensordot(found, shape[1:], 1))
        before, reached = reached, contraction(jacobians, basis)
        if before - reached < 1e-3 * abs(1 - reached):
            break
    return basis, rate if reached < rate else reached + _RATE_MARGIN * abs(1 - reached)


def _largest(jacobians: Array, rate: float, walls: Array) -> Array:
    """The basis with the largest log det S, or the identity if the solver fails.

    log det S is the largest Σ log Z_ii over triangular Z with [[S, Z], [Zᵀ, diag Z]] ⪰ 0. The
    unknowns are the entries of S, those of Z, and a lower bound on each log Z_ii.
    """
    size = len(jacobians[0])
    entries = size * (size + 1) // 2
    shape = symmetric_unknown(size, others=entries + size)
    triangle, unit = np.tril(np.roll(shape, entries, axis=0)), np.eye(len(shape))
    matrices = [rate**2 * shape - each @ shape @ each.T for each in jacobians]
    matrices += [(unit[0] - shape @ wall @ wall)[:, None, None] for wall in walls]
    matrices += [np.block([[shape, triangle], [triangle.swapaxes(1, 2), triangle * np.eye(size)]])]
    logs = [np.column_stack([unit[i - size], unit[0], triangle[:, i, i]]) for i in range(size)]
    found = minimise(-unit[-size:, 1:].sum(axis=0), matrices, logs, _VOLUME_GAP)
    best = np.eye(size) if found is None else np.tensordot(found, shape[1:], 1)
    return np.linalg.cholesky(best).astype(float)


def symmetric_unknown(size: int, others: int) -> Array:
    """A symmetric matrix whose entries are the first unknowns, with so many `others` after them."""
    i, j = np.triu_indices(size)
    matrix, numbers = np.zeros((1 + len(i) + others, size, size)), 1 + np.arange(len(i))
    matrix[numbers, i, j] = matrix[numbers, j, i] = 1.0
    return matrix
