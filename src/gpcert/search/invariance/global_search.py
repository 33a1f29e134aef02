"""The smallest ellipsoid that global bounds allow. For fixed multipliers it has a closed form."""

import math
from collections.abc import Callable

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.proof.claims.invariance.global_proof import GlobalSet, generators
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.search.invariance.shapes import ellipsoid_of

# A state that nothing disturbs still gets this share of the domain's width.
THINNEST = 1e-8
_TOO_NEAR = "the loop's linear part is too near instability for double precision"
_GOLDEN = (math.sqrt(5) - 1) / 2


def tightest(bound: GlobalBound, noise_radius: float, widths: Array) -> GlobalSet:
    """Minimise the volume of S = A·S·Aᵀ/τ + Σ G_k/τ_k, over multipliers that sum to one.

    The G_k are the outer products of the generators, and the noise's covariance times its radius².
    `widths` is the scale of each state.
    """
    center, size = resting_point(bound), len(widths)
    pushes, noise = generators(bound, center), noise_radius * bound.std
    scales = _scales(bound, np.abs(pushes).sum(axis=1) + noise + THINNEST * widths)
    pushes[:, -size:] += np.diag(1e-7 * scales + THINNEST * widths)
    pushes, matrix = pushes / scales[:, None], bound.matrix * scales / scales[:, None]
    sources = np.array([*map(np.outer, pushes.T, pushes.T), np.diag(np.square(noise / scales))])

    def solve(position: float) -> tuple[Array, Array]:
        alpha = alpha_at(bound, position)
        parts = lyapunov_sum(matrix / math.sqrt(1 - alpha), sources)
        shares = _best_shares(parts)
        return np.tensordot(1 / (alpha * shares), parts, 1), np.append(1 - alpha, alpha * shares)

    best = least_on(lambda position: np.linalg.slogdet(solve(position)[0])[1], -6, 14, 20)
    spread, multipliers = solve(best)
    basis = scales[:, None] * basis_of(spread)
    return rescaled(bound, GlobalSet(ellipsoid_of(center, basis), noise_radius, multipliers))


def rescaled(
    bound: GlobalBound, candidate: GlobalSet, passes: Callable[[GlobalSet], bool] = lambda _: True
) -> GlobalSet:
    """The candidate, enlarged until the proof step and `passes` accept it, and a little more."""
    for growth in np.geomspace(1e-8, 1, 17):
        grown = candidate.enlarged(1 + growth)
        if grown.stretch_upper(bound) <= 1 and passes(grown):
            return candidate.enlarged(1 + 2 * growth)
    raise ModelError(_TOO_NEAR)


def basis_of(spread: Array) -> Array:
    """The Cholesky factor of a solution S. Raises ModelError if rounding has left it singular."""
    try:
        return np.linalg.cholesky(spread).astype(float)
    except np.linalg.LinAlgError:
        raise ModelError(_TOO_NEAR) from None


def resting_point(bound: GlobalBound) -> Array:
    """The fixed point of the linear part. Raises ModelError unless that part is stable."""
    if not bound.spectral_radius < 1 - 1e-12:
        raise ModelError(
            "the loop's linear part, in which a clipped input is only a bounded term, is not "
            f"stable (spectral radius {bound.spectral_radius:.6g})"
        )
    return np.linalg.solve(np.eye(len(bound.matrix)) - bound.matrix, bound.offset).astype(float)


def alpha_at(bound: GlobalBound, position: float) -> float:
    """Spreads the real line over the feasible α, from 0 to 1 − (spectral radius)²."""
    return (1 - bound.spectral_radius**2) / (1 + math.exp(-position))


def lyapunov_sum(matrix: Array, sources: Array) -> Array:
    """Σ_j matrixʲ·source·matrixʲᵀ for each source in a stack, by doubling.

    SciPy's Lyapunov solver warns of ill-conditioning near instability, where the search has to go.
    """
    total = sources
    for _ in range(64):
        if not np.abs(matrix).max() > 1e-10:
            break
        total, matrix = total + matrix @ total @ matrix.T, matrix @ matrix
    return total


def least_on(cost: Callable[[float], float], low: float, high: float, steps: int) -> float:
    """Golden-section search. A tie goes to the lower end.

    Importing SciPy's optimisers would add a quarter to the time of a command.
    """
    left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
    at_left, at_right = cost(left), cost(right)
    for _ in range(steps):
        if at_right < at_left:
            low, left, at_left = left, right, at_right
            right = low + _GOLDEN * (high - low)
            at_right = cost(right)
        else:
            high, right, at_right = right, left, at_left
            left = high - _GOLDEN * (high - low)
            at_left = cost(left)
    return right if at_right < at_left else left


def _scales(bound: GlobalBound, sizes: Array) -> Array:
    """Roughly how far disturbances of these sizes carry each state."""
    matrix = bound.matrix * sizes / sizes[:, None]
    return sizes * np.sqrt(np.diag(lyapunov_sum(matrix, np.eye(len(sizes)))))


def _best_shares(parts: Array) -> Array:
    """Shares that minimise log det Σ part/share. By concavity, each step descends."""
    shares = np.full(len(parts), 1 / len(parts))
    for _ in range(12):
        inverse = np.linalg.inv(np.tensordot(1 / shares, parts, 1))
        pulls = np.sqrt(np.maximum(np.einsum("ij,kji->k", inverse, parts), 1e-24))
        shares = pulls / pulls.sum()
    return shares
