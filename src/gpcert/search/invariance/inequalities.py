"""Candidates from linear matrix inequalities: Theorems 1 and 2, and the test of a given set."""

import math

import numpy as np

from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.invariance import theorems
from gpcert.proof.claims.invariance.global_proof import GlobalSet, generators, spread_out
from gpcert.proof.claims.invariance.quantiles import needed_radius
from gpcert.proof.enclosure.global_bounds import GlobalBound
from gpcert.search.invariance.global_search import (
    THINNEST,
    alpha_at,
    basis_of,
    least_on,
    lyapunov_sum,
    rescaled,
    resting_point,
)
from gpcert.search.invariance.shapes import ellipsoid_of
from gpcert.search.semidefinite import minimise

_LEAST_MULTIPLIER = 1e-12
# The solver's answer may contract too little, which enlarging it cannot mend. So a little more
# contraction is asked for.
_EXTRA_CONTRACTION = 1e-5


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
    count = blocks[1].shape[1] + 2
    diagonals = [np.diag(spread_out(unit, size)) for unit in np.eye(count)]
    found = minimise(np.ones(count), [np.array([-columns.T @ columns, *diagonals])])
    if found is None:
        return None
    # Spending part of what is left over covers the solver's tolerance.
    found = np.maximum(found, _LEAST_MULTIPLIER)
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
    for them. By Schur's complement the inequality is then S ⪰ A·S·Aᵀ/(1 − α) + diag(disturbance)/α
    in S = P⁻¹, and its least solution is that of the Lyapunov equation.
    """
    margin = 1 - _EXTRA_CONTRACTION * min(1.0, 1e3 * alpha_at(bound, 0.0))

    def solve(position: float) -> Array:
        alpha = alpha_at(bound, position)
        kept = max((1 - alpha) * margin, (1 - alpha + bound.spectral_radius**2) / 2)
        return lyapunov_sum(bound.matrix / math.sqrt(kept), np.diag(disturbance / alpha))

    best = least_on(lambda position: np.linalg.slogdet(solve(position))[1], -3, 9, 16)
    return basis_of(solve(best)), alpha_at(bound, best)
