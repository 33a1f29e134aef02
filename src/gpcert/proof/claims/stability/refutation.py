"""The proof that a box holds no stable equilibrium."""

import numpy as np
import scipy.linalg

from gpcert._base.values import Array, BoolArray
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, is_positive_definite, norm_upper
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import jacobian_bounds

_MAX_CELLS = 100_000
_MAX_REPULSION_TESTS = 600
# Cells are tested for repulsion only when so few are left that they must hug the equilibria.
_FEW = 48


def has_no_stable_equilibrium(enclosure: Enclosure, box: Box) -> bool:
    """True if proved: halving the box leaves only cells that hold no fixed point, or that repel."""
    low, high = box.low[None], box.high[None]
    cells, tests = _MAX_CELLS, _MAX_REPULSION_TESTS
    for depth in range(40 * box.dimension):
        centers = 0.5 * low + 0.5 * high
        # A little larger than the cell, so as to hold a neighbourhood of each of its points.
        radii = (
            np.maximum(high - centers, centers - low) * 1.001 + gamma(4) * np.abs(centers) + TINY
        )
        remains = ~_has_no_fixed_point(enclosure, centers, radii)
        if remains.sum() <= _FEW and depth % box.dimension == 0:
            for cell in np.flatnonzero(remains)[: max(tests, 0)]:
                remains[cell], tests = not _repels(enclosure, centers[cell], radii[cell]), tests - 1
        cells -= len(low)
        if not remains.any() or cells < 0:
            return not remains.any()
        low, high, centers = low[remains], high[remains], centers[remains]
        halved = np.arange(box.dimension) == ((high[0] - low[0]) / enclosure.domain.widths).argmax()
        low = np.vstack([low, np.where(halved, centers, low)])
        high = np.vstack([np.where(halved, centers, high), high])
    return False


def _has_no_fixed_point(enclosure: Enclosure, centers: Array, radii: Array) -> BoolArray:
    """Whether, along some direction, f(x) − x keeps one sign all over each cell."""
    found, widths = enclosure.over_boxes(centers, radii), enclosure.domain.widths
    size, known = len(widths), np.isfinite(found.error.sum(axis=1))
    residuals, slopes = (found.value - centers)[..., None], found.slope - np.eye(size)
    errors = found.error + np.abs(found.spread).sum(axis=2)
    errors = np.where(known[:, None], errors, 0.0)[..., None]
    # The rows of an approximate inverse look along the directions that Newton's method would take.
    inverses = np.linalg.pinv(slopes * widths / widths[:, None]) / widths
    directions = np.concatenate([np.broadcast_to(np.eye(size), slopes.shape), inverses], axis=1)
    rounding = gamma(size + 4) * (np.abs(residuals) + np.abs(slopes) @ radii[..., None])
    doubt = np.abs(directions @ slopes) @ radii[..., None] + np.abs(directions) @ (
        errors + rounding
    )
    return known & (np.abs(directions @ residuals) > doubt * UP + TINY).any(axis=(1, 2))


def _repels(enclosure: Enclosure, center: Array, radii: Array) -> bool:
    """Whether any fixed point in the box is unstable, by Chetaev's argument.

    If JᵀHJ − s·H is positive definite for every J on the box, with s > 1, then q(d) = dᵀHd grows
    by s at each step, where d is the offset from the fixed point. So runs with q > 0 move away.
    """
    size = len(center)
    scales = np.exp2(np.round(np.log2(enclosure.domain.widths)))
    middles, errors = jacobian_bounds(enclosure, center, np.diag(radii), size, np.diag(scales))
    middles, errors = middles / scales[:, None], errors / scales[:, None]
    typical = middles.mean(axis=0)
    moduli = np.abs(np.linalg.eigvals(typical))
    if not np.isfinite(errors).all() or moduli.max() <= 1:
        return False
    # An irrational share of the way to the spectral radius avoids resonance with other eigenvalues.
    growth = 1 + (moduli.max() ** 2 - 1) / np.pi
    try:
        form = -scipy.linalg.solve_discrete_lyapunov(
            typical.T / np.sqrt(growth), np.eye(size), "direct"
        )
    except np.linalg.LinAlgError:
        return False
    form = 0.5 * (form + form.T)
    rising = np.linalg.eigh(form)[1][:, -1]
    has_rise = rising @ form @ rising > gamma(2 * size) * (
        np.abs(rising) @ np.abs(form) @ np.abs(rising)
    )
    # One bound about the patterns' mean covers their whole convex hull.
    gap = norm_upper(np.abs(middles - typical) * UP + errors).max() * UP
    length, weight = norm_upper(np.abs(typical)), norm_upper(np.abs(form))
    loss = weight * (gap * (2 * length + gap) + gamma(4 * size + 8) * (length**2 + growth)) * UP
    gain = typical.T @ form @ typical - growth * form
    return bool(
        growth > 1
        and has_rise
        and is_positive_definite(0.5 * (gain + gain.T) - 1.001 * loss * np.eye(size))
    )
