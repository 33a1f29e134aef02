"""But for a stated risk, the slopes of one fixed plant lie in a band on a box of its arguments.

It is the band of `quantile`, for the GPs' gradients in place of their values.
Derivation: docs/proofs/convergence.md.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, IntArray, frozen, require
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import Kernel
from gpcert.model.gp.posterior import Posterior
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP
from gpcert.proof.arithmetic.tails import chi_tail_upper
from gpcert.proof.enclosure.band.zones import band_support
from gpcert.proof.enclosure.deviation.coefficients import Coefficients
from gpcert.proof.enclosure.deviation.lattice import set_counts
from gpcert.proof.enclosure.mean.remainders import highest_degree, remainder, shortest_scales

MAX_VERTICES = 2**13
_NODES_PER_BATCH = 64


@frozen
class SlopePlan:
    """A lattice with `counts` cells along each side of the box, and the band's `factor`."""

    box: Box
    counts: IntArray
    risk: float
    factor: float

    def __post_init__(self) -> None:
        require(np.isfinite(self.box.widths).all(), "the band of slopes must be on a finite box")
        set_counts(self, "counts", (self.box.dimension,), 1, MAX_VERTICES)
        vertices = np.prod(self.counts + 1.0)
        require(vertices <= MAX_VERTICES, f"the band of slopes has over {MAX_VERTICES} vertices")
        require(0 < self.risk < 1, "risk must lie strictly between 0 and 1")
        require(0 < self.factor < math.inf, "factor must be positive and finite")


class SlopeBand(NamedTuple):
    """All over the box, the gradient of g_i − mean_i is a convex combination of the vertices' E_i,
    ± extras[i]. At each vertex, and for any direction y,

        E_i·y = z_i·√(yᵀ·covariances[i, vertex]·y),  with ‖z‖₂ ≤ 1.
    """

    box: Box
    covariances: Array  # (GPs, vertices, variables, variables), times the factor squared
    extras: Array  # (GPs, variables)


def slope_band(model: Model, plan: SlopePlan) -> SlopeBand:
    """Raises ProofError unless the plan's risk covers the band."""
    box, posteriors = plan.box, [posterior for _, posterior in model.learned]
    kernels = [posterior.kernel for posterior in posteriors]
    if not band_support(model).contains(np.array([box.low, box.high])).all():
        raise ProofError("the band of slopes reaches too far beyond the log")
    if not all(map(has_slopes, posteriors)):
        raise ProofError("a GP has no band of slopes")
    tail = chi_tail_upper(slope_freedom(kernels), plan.factor)
    left = (plan.risk - np.prod(plan.counts + 1.0) * tail * UP) * DOWN
    if not left > 0:
        raise ProofError("the band of slopes is too narrow for its risk")
    sides = map(np.linspace, box.low, box.high, plan.counts + 1)
    edges = [np.clip(side, *ends) for side, *ends in zip(sides, box.low, box.high, strict=True)]
    vertices = np.stack(np.meshgrid(*edges, indexing="ij"), axis=-1).reshape(-1, box.dimension)
    coefficients = [Coefficients(posterior, 1) for posterior in posteriors]
    # The stored mean's slope is within `misfit` standard deviations of the exact one's.
    factor = (plan.factor + math.hypot(*(each.misfit for each in coefficients))) * UP
    covariances = factor**2 * np.array([_covariances(each, vertices) for each in coefficients])
    steps = np.array([np.abs(np.diff(side)).max() for side in edges]) * UP
    return SlopeBand(box, covariances, slope_extras(kernels, steps, len(vertices), float(left)))


def has_slopes(posterior: Posterior) -> bool:
    laws = (remainder(term, min(2, highest_degree(term))) for term in posterior.kernel.terms)
    is_smooth = all(law.exponent > 1 and law.slope_constant < math.inf for law in laws)
    return is_smooth and bool(posterior.noise_variance.all())


def slope_freedom(kernels: Sequence[Kernel]) -> int:
    """How many slopes the GPs have at one point."""
    return max(1, sum(int(kernel.sees.sum()) for kernel in kernels))


def slope_extras(kernels: Sequence[Kernel], steps: Array, vertices: float, risk: float) -> Array:
    """(GPs, variables): but for the risk, how far each slope is from its interpolant."""
    # The quantile of the k-th correction is the root of first + k·growth.
    first = 2 * math.log(vertices * slope_freedom(kernels) / risk * UP)
    growth, totals = 2 * (len(steps) + 1) * math.log(2), np.zeros((len(kernels), len(steps)))
    for total, kernel in zip(totals, kernels, strict=True):
        for term in kernel.terms:
            law, rates = remainder(term, min(2, highest_degree(term))), 1 / shortest_scales(term)
            power, radius = law.exponent - 1, np.linalg.norm(steps * rates) / 2 * UP
            series = 1 / (1 - 2.0**-power)
            std = term.signal_std * law.slope_constant * radius**power * rates
            total += std * series * math.sqrt(first + growth * series)
    return totals * UP + TINY


def _covariances(coefficients: Coefficients, nodes: Array) -> Array:
    """At each node, a matrix that is at least the posterior covariance of the gradient."""
    size = nodes.shape[1]
    places = np.flatnonzero(coefficients.exponents.sum(axis=1) == 1)
    axes = coefficients.exponents[places].argmax(axis=1)
    matrices = np.zeros((len(nodes), size, size))
    for first in range(0, len(nodes), _NODES_PER_BATCH):
        batch = slice(first, first + _NODES_PER_BATCH)
        found = coefficients.at(nodes[batch])
        matrices[batch, axes[:, None], axes] = found.matrix[:, places[:, None], places]
        # (rounding·|y|)² ≤ size·Σ (rounding·y)². Twice that also covers scaling the matrix.
        matrices[batch, axes, axes] += 2 * size * found.rounding[:, places] ** 2
    return matrices
