"""Which GPs of one fixed plant get Taylor series, and how many nodes."""

from collections.abc import Sequence

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp.posterior import Posterior
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import TINY
from gpcert.proof.enclosure.band import series_nodes
from gpcert.proof.enclosure.band.series import DEGREE, remainder_constant
from gpcert.proof.enclosure.band.series_nodes import SeriesPlan, suits_series
from gpcert.proof.enclosure.deviation.coefficients import taylor_exponents
from gpcert.proof.enclosure.mean.remainders import shortest_scales
from gpcert.search.uncertainty.lattices import affordable_nodes

# A set is too wide for a series if its remainder exceeds this multiple of the typical σ.
_PRECISION = 2.0
# Multiplications that expanding one GP at all of its nodes may take. Runs visit a part of them.
_EFFORT, _DENSER_EFFORT = 1e11, 3e10
_DENSER = 3.0
_NODES_ACROSS = 40
# As multiples of the radius of the widest set that a series takes: the distance to the nearest
# node, and the most that the innermost zone may measure across.
_NODE_DISTANCE, _INNERMOST_WIDTH = 0.27, 1.4
# A GP needs no series if its prior's standard deviation is at most this multiple of its typical σ.
# The second is for a GP with a linear part, whose σ is bounded on each zone, and not by that prior.
_WEAK = 3.0, 12.0


def plan_series(
    posteriors: Sequence[Posterior], boxes: Sequence[Box], stds: Array
) -> SeriesPlan | None:
    """None unless each GP is smooth with long length scales, or is hardly known from the data."""
    if boxes[0].dimension > series_nodes.MAX_VARIABLES:
        return None
    counts, reaches = np.zeros((len(stds), boxes[0].dimension), np.int64), np.zeros(len(stds))
    for number, (posterior, std) in enumerate(zip(posteriors, stds, strict=True)):
        if suits_series(posterior, expanded=True):
            reach = _PRECISION * std / (remainder_constant(posterior.kernel) + TINY)
            reaches[number] = reach ** (1 / (DEGREE + 1))
            counts[number] = _count_nodes(posterior, boxes, reaches[number])
        is_weak = posterior.kernel.signal_std <= _WEAK[posterior.kernel.linear is not None] * std
        if not (counts[number].all() or (is_weak and suits_series(posterior, expanded=False))):
            return None
    return SeriesPlan(counts, reaches) if counts.any() else None


def with_denser_nodes(plan: SeriesPlan, posteriors: Sequence[Posterior], box: Box) -> SeriesPlan:
    """More nodes along the variables in which tubes, shaped like `box`, span most length scales.

    A node's offset adds to the tube's radius there, and the remainder grows as its fifth power.
    """
    counts = plan.counts.copy()
    for own, posterior in zip(counts, posteriors, strict=True):
        spans = box.widths * _rates(posterior) * own.all()
        factors = np.maximum(_DENSER * spans / (spans.max() + TINY), 1.0)
        denser = np.where(own > 1, np.rint(own * factors), own)
        if denser.prod() <= _most_nodes(posterior, _DENSER_EFFORT):
            own[:] = denser
    return SeriesPlan(counts, plan.reaches)


def _rates(posterior: Posterior) -> Array:
    return 1 / np.min([*map(shortest_scales, posterior.kernel.terms)], axis=0, initial=np.inf)


def _most_nodes(posterior: Posterior, effort: float) -> float:
    monomials = len(taylor_exponents(posterior.kernel, DEGREE))
    return min(affordable_nodes(posterior, monomials, effort), series_nodes.MAX_NODES)


def _count_nodes(posterior: Posterior, boxes: Sequence[Box], reach: float) -> Array | int:
    """How many nodes lie along each side of the outermost box; 0 if series would not pay."""
    rates = _rates(posterior)
    innermost = np.linalg.norm(boxes[0].widths * rates) if len(boxes) > 1 else 0.0
    if not 0 <= innermost < min(_INNERMOST_WIDTH * reach, 1.0):
        return 0
    sides, diagonal = boxes[-1].widths * rates, 2 * _NODE_DISTANCE * reach
    spacing = diagonal
    while np.linalg.norm(sides / (counts := np.maximum(np.ceil(sides / spacing), 1))) > diagonal:
        spacing *= 0.95
    most = _most_nodes(posterior, _EFFORT)
    return counts if counts.prod() <= most and counts.max() <= _NODES_ACROSS else 0
