"""A box holds no stable equilibrium: each of its cells has no fixed point, or only unstable ones.

Derivation: docs/proofs/stability.md, under "Refutation".
"""

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import (
    Array,
    BoolArray,
    IntArray,
    frozen,
    require,
    require_shape,
    set_array,
)
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.cells import CellTree
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, is_positive_definite, norm_upper
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import scaled_jacobians

MAX_NODES = 2**19
MAX_REPELLING = 1000


@frozen
class Refutation:
    """Cells with no fixed point, except for the leaves `repelling`.

    On each of those, the quadratic form in `forms` grows at each step by the factor in `growths`.
    Forms are in the units of `scaled_jacobians` for the domain's widths.
    """

    tree: CellTree
    repelling: IntArray
    growths: Array
    forms: Array

    def __post_init__(self) -> None:
        count, size = self.repelling.size, self.tree.domain.dimension
        require(len(self.tree.children) <= MAX_NODES, f"there are more than {MAX_NODES} cells")
        require(count <= MAX_REPELLING, f"more than {MAX_REPELLING} cells repel")
        require_shape("repelling", self.repelling, (count,))
        require(np.isin(self.repelling, self.tree.leaves).all(), "only a leaf can repel")
        set_array(self, "growths", (count,))
        set_array(self, "forms", (count, size, size))


def verify_refutation(enclosure: Enclosure, box: Box, refutation: Refutation) -> None:
    """Prove that the box holds no stable equilibrium, or raise ProofError."""
    tree, repelling = refutation.tree, refutation.repelling
    if tree.domain.dimension != box.dimension or not (
        tree.domain.contains(box.low) and tree.domain.contains(box.high)
    ):
        raise ProofError("the refutation's cells do not cover the tolerance round the target")
    centers, radii = neighbourhoods(tree.layout.low, tree.layout.high)
    others = np.setdiff1d(tree.leaves, repelling)
    if not has_no_fixed_point(enclosure, centers[others], radii[others]).all():
        raise ProofError("an equilibrium near the target could not be ruled out")
    for cell, growth, form in zip(repelling, refutation.growths, refutation.forms, strict=True):
        jacobians = scaled_jacobians(enclosure, centers[cell], radii[cell], enclosure.domain.widths)
        if not repels(*jacobians, growth, form):
            raise ProofError("an equilibrium near the target could not be shown to be unstable")


def neighbourhoods(low: Array, high: Array) -> tuple[Array, Array]:
    """The centres and radii of boxes that hold these cells in their interiors."""
    centers = 0.5 * low + 0.5 * high
    radii = np.maximum(high - centers, centers - low)
    return centers, radii * UP + gamma(4) * np.abs(centers) + TINY


def has_no_fixed_point(enclosure: Enclosure, centers: Array, radii: Array) -> BoolArray:
    """Whether, along some direction, f(x) − x keeps one sign all over each box."""
    found, widths = enclosure.over_boxes(centers, radii), enclosure.domain.widths
    size, known = len(widths), np.isfinite(found.error.sum(axis=1))
    residuals, slopes = (found.value - centers)[..., None], found.slope - np.eye(size)
    errors = found.error + np.abs(found.spread).sum(axis=2)
    errors = np.where(known[:, None], errors, 0.0)[..., None]
    errors += gamma(size + 4) * (np.abs(residuals) + np.abs(slopes) @ radii[..., None])
    # The rows of an approximate inverse look along the directions that Newton's method would take.
    inverses = np.linalg.pinv(slopes * widths / widths[:, None]) / widths
    directions = np.concatenate([np.broadcast_to(np.eye(size), slopes.shape), inverses], axis=1)
    variation = np.abs(directions @ slopes) @ radii[..., None] + np.abs(directions) @ errors
    return known & (np.abs(directions @ residuals) > variation * UP + TINY).any(axis=(1, 2))


@np.errstate(all="ignore")
def repels(middles: Array, errors: Array, growth: float, form: Array) -> bool:
    """Whether any fixed point of a box with these Jacobians is unstable, by Chetaev's argument.

    If JᵀHJ − s·H is positive definite for every J on the box, with s > 1, then q(d) = dᵀHd grows
    by s at each step, where d is the offset from the fixed point. So runs with q > 0 move away.
    """
    size, mean, form = len(form), middles.mean(axis=0), 0.5 * form + 0.5 * form.T
    rising = np.linalg.eigh(form)[1][:, -1]
    rounding = gamma(2 * size) * (np.abs(rising) @ np.abs(form) @ np.abs(rising)) + TINY
    has_rise = rising @ form @ rising > rounding
    # One bound about the mean of the matrices covers their whole convex hull.
    gap = norm_upper(np.abs(middles - mean) * UP + errors).max() * UP
    length, weight = norm_upper(np.abs(mean)), norm_upper(np.abs(form))
    loss = weight * (gap * (2 * length + gap) + gamma(4 * size + 12) * (length**2 + growth)) * UP
    gain = mean.T @ form @ mean - growth * form
    grows = is_positive_definite(0.5 * (gain + gain.T) - loss * np.eye(size))
    return bool(growth > 1 and has_rise and grows)
