"""Candidate ellipsoids for a contracting loop, by a barrier method. Nothing here is a proof."""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array

_NEWTON_STEPS = 40


def largest_contracting(jacobians: Array, rate: float, walls: Array) -> tuple[Array, float]:
    """The basis W of a large ellipsoid {W·y : ‖y‖ ≤ 1}, and a rate at which it contracts.

    It maximises the volume such that |wall·x| ≤ 1 for each row of `walls`, and each matrix in the
    stack `jacobians` shrinks the ellipsoid by `rate`. If no ellipsoid serves them all at that
    rate, the rate returned is the best that was reached.
    """
    size = jacobians.shape[1]
    typical = jacobians[0] / max(rate, 1.001 * np.abs(np.linalg.eigvals(jacobians[0])).max())
    basis = np.linalg.cholesky(scipy.linalg.solve_discrete_lyapunov(typical, np.eye(size)))
    basis *= 0.7 / np.linalg.norm(walls @ basis, axis=1).max()
    # The method of centres: lower the rate towards what the centred ellipsoid achieves.
    allowed = max(rate, 1.001 * contraction(jacobians, basis)) if len(jacobians) > 1 else rate
    for _ in range(_NEWTON_STEPS):
        if allowed <= rate:
            break
        basis = _centre(jacobians / allowed, walls, basis, 0.0)
        allowed = max(rate, 0.7 * contraction(jacobians, basis) + 0.3 * allowed)
    for weight in (4.0, 40.0):
        basis = _centre(jacobians / allowed, walls, basis, weight)
    return basis / np.linalg.norm(walls @ basis, axis=1).max(), allowed


def contraction(jacobians: Array, basis: Array) -> float:
    return float(np.linalg.norm(np.linalg.solve(basis, jacobians @ basis), 2, axis=(1, 2)).max())


def _centre(jacobians: Array, walls: Array, basis: Array, weight: float) -> Array:
    """Maximise weight·log det S + Σ log det(S − J·S·Jᵀ) + Σ log(1 − wallᵀ·S·wall) by damped Newton.

    Each step is taken in the coordinates in which S = basis·basisᵀ is the identity.
    """
    size = len(basis)
    identity, pairs = np.eye(size), np.triu_indices(size)
    units = identity[pairs[0], :, None] * identity[pairs[1], None, :]
    units = units + np.swapaxes(units, 1, 2)
    for _ in range(_NEWTON_STEPS):
        maps, normals = np.linalg.solve(basis, jacobians @ basis), walls @ basis
        # Each barrier is −log det(I + Σ step·change), once its own matrix is made the identity.
        changes = [units]
        for matrix in maps:
            try:
                whitening = np.linalg.inv(np.linalg.cholesky(identity - matrix @ matrix.T))
            except np.linalg.LinAlgError:
                return basis
            changes.append(whitening @ (units - matrix @ units @ matrix.T) @ whitening.T)
        weights = np.array([weight + 1.0] + [1.0] * len(maps))
        pushes = np.einsum("wi,kij,wj->kw", normals, units, normals) / (
            np.square(normals).sum(axis=1) - 1
        )
        gradient = np.einsum("b,bkii->k", weights, changes) + pushes.sum(axis=1)
        flat = np.reshape(changes, (len(weights), len(units), -1))
        hessian = np.tensordot(weights, flat @ np.swapaxes(flat, 1, 2), 1) + pushes @ pushes.T
        step = np.linalg.lstsq(hessian, gradient, rcond=None)[0]
        decrement = np.sqrt(max(gradient @ step, 0.0))
        if decrement < 0.2:
            break
        basis = basis @ np.linalg.cholesky(
            identity + np.tensordot(step, units, 1) / (1 + decrement)
        )
    return basis
