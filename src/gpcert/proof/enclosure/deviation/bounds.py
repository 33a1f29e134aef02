"""Bounds a GP's latent standard deviation σ from both sides, all over each of some boxes.

The standard deviation is a norm of the GP's value, so it differs from that of a Taylor polynomial
by at most the remainder's, and the prior bounds that. See docs/proofs/deviation.md.
"""

import math
from functools import cached_property

import numpy as np

from gpcert._base.values import Array, IntArray, require_shape
from gpcert._jit.compiled import compiled, entry_point
from gpcert._jit.threads import for_chunks, one_blas_thread
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UNIT, UP
from gpcert.proof.enclosure.deviation.coefficients import (
    Coefficients,
    Covariances,
    degree_of,
    taylor_exponents,
)
from gpcert.proof.enclosure.deviation.lattice import LONGEST_STEP, Lattice
from gpcert.proof.enclosure.mean.remainders import remainder, shortest_scales

_DEGREE = 2
_ENTRIES_PER_BATCH = 2**18
_BOXES_PER_CHUNK = 2**14


class Deviation:
    """Once it has bounded a box it holds the Gram matrix, so keep one for repeated use."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, kernel = posterior, posterior.kernel
        self.exponents = taylor_exponents(kernel, _DEGREE)
        # With z = (1, offset from the node), monomial α is z[pairs[α, 0]]·z[pairs[α, 1]].
        factors = (np.repeat(1 + np.arange(len(row)), row) for row in self.exponents)
        self._pairs = np.array([[0, 0, *each][-2:] for each in factors], np.int64)
        terms = [term for term in kernel.terms if term.signal_std > 0]
        # A row for each term: its remainder's constant, the exponent, then 1/length scale.
        self._remainders = np.zeros((len(terms), 2 + kernel.variable_count))
        for row, term in zip(self._remainders, terms, strict=True):
            law = remainder(term, degree_of(term, _DEGREE))
            row[:2] = term.signal_std * law.constant, law.exponent
            row[2:] = 1 / shortest_scales(term)

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.posterior, _DEGREE)

    def bounds(
        self, low: Array, high: Array, lattice: Lattice | None = None
    ) -> tuple[Array, Array]:
        """A lower and an upper bound on each box: two (n, variables) → two (n,). Noise is left out.

        Each box uses the expansion about the lattice's nearest node, or with no lattice about its
        own centre. Only the expansions cost more with more data.
        """
        low, high = (np.ascontiguousarray(side, dtype=np.float64) for side in (low, high))
        require_shape("low", low, (None, self.posterior.kernel.variable_count))
        require_shape("high", high, low.shape)
        with np.errstate(all="ignore"):
            centers = 0.5 * (low + high)
        if lattice is None:
            nodes, owners = np.where(np.isfinite(centers), centers, 0.0), np.arange(len(low))
        else:
            nodes, owners = lattice.nearest(centers)
        bounds, order = np.empty((2, len(low))), np.argsort(owners, kind="stable")
        ends = np.concatenate([[0], np.cumsum(np.bincount(owners))])
        size = 1 + _ENTRIES_PER_BATCH // self.coefficients.entries_per_node

        def fill(_: int, first: int, stop: int) -> None:
            boxes = order[ends[first] : ends[stop]]
            with np.errstate(all="ignore"):
                self._fill(nodes[first:stop], boxes, owners[boxes] - first, low, high, bounds)

        with one_blas_thread(), np.errstate(all="ignore"):
            for_chunks(fill, len(nodes), size)
            return bounds[0], np.fmin(bounds[1], self.coefficients.prior_std_upper(low, high))

    def remainders(self, radii: Array) -> Array:
        """About what an expansion leaves out, on boxes with these radii: (n, variables) → (n,)."""
        constants, exponents, rates = np.split(self._remainders, [1, 2], axis=1)
        squares = np.square(rates) @ np.square(radii).T
        return np.sqrt((constants**2 * squares**exponents).sum(axis=0))

    def lattice(self, tolerance: float) -> Lattice:
        """A lattice on which the remainder stays within `tolerance`, in the GP's units."""
        steps = np.full(self.posterior.kernel.variable_count, np.inf)
        for constant, exponent, *rates in self._remainders:
            reach = (tolerance / math.sqrt(len(self._remainders)) / constant) ** (1 / exponent)
            for axis in np.flatnonzero(rates):
                side = 2 * reach / math.sqrt(np.count_nonzero(rates)) / rates[axis]
                steps[axis] = min(steps[axis], side)
        # One node is enough along a variable that leaves no remainder.
        return Lattice(self.posterior.rows[0], np.where(steps < LONGEST_STEP, steps, 0.0))

    def _fill(
        self, nodes: Array, boxes: IntArray, owners: IntArray, low: Array, high: Array, out: Array
    ) -> None:
        pairs, covariances = self._pairs, self.coefficients.at(nodes)
        shared = (pairs, covariances, self._remainders, nodes, low, high)

        def work(_: int, start: int, stop: int) -> None:
            scratch = np.empty((5, max(len(pairs), 1 + low.shape[1])))
            _bound_boxes(*shared, boxes[start:stop], owners[start:stop], scratch, out)

        for_chunks(work, len(boxes), _BOXES_PER_CHUNK)


# Rows of the scratch space. The first three are over z = (1, offset); the others over monomials.
_MIDDLE, _RADIUS, _GRADIENT, _VALUE, _CHANGE = range(5)


@entry_point
def _bound_boxes(
    pairs: IntArray,
    covariances: Covariances,
    remainders: Array,
    nodes: Array,
    low: Array,
    high: Array,
    boxes: IntArray,
    owners: IntArray,
    scratch: Array,
    out: Array,
) -> None:
    for number in range(len(boxes)):
        box, node = boxes[number], owners[number]
        scratch[_MIDDLE, 0], scratch[_RADIUS, 0], scratch[_GRADIENT, 0] = 1.0, 0.0, 0.0
        for axis in range(low.shape[1]):
            below, above = low[box, axis] - nodes[node, axis], high[box, axis] - nodes[node, axis]
            scratch[_MIDDLE, 1 + axis] = 0.5 * (below + above)
            slack = 4 * UNIT * (abs(below) + abs(above))
            scratch[_RADIUS, 1 + axis] = 0.5 * abs(above - below) + slack
            scratch[_GRADIENT, 1 + axis] = 0.0
        least, most = _variance_range(pairs, covariances, node, low.shape[1], scratch)
        rest = _remainder(remainders, scratch)
        lower = (math.sqrt(least) * DOWN - rest) * DOWN if least > 0 else 0.0
        out[0, box] = lower if lower > 0 else 0.0
        out[1, box] = (math.sqrt(most) + rest) * UP if most >= 0 else math.inf


@compiled
def _variance_range(
    pairs: IntArray, covariances: Covariances, node: int, variables: int, scratch: Array
) -> tuple[float, float]:
    """Bounds on the Taylor polynomial's variance on the box in `scratch`.

    They are its value at the middle, plus or minus what it can change over the box.
    """
    rounding = residual = 0.0
    for a in range(len(pairs)):
        left, right = scratch[_MIDDLE, pairs[a, 0]], scratch[_MIDDLE, pairs[a, 1]]
        across, along = scratch[_RADIUS, pairs[a, 0]], scratch[_RADIUS, pairs[a, 1]]
        scratch[_VALUE, a] = left * right
        scratch[_CHANGE, a] = abs(left) * along + across * (abs(right) + along)
        size = abs(left * right) + scratch[_CHANGE, a]
        rounding += covariances.rounding[node, a] * size
        residual += covariances.residual[node, a] * size

    middle = drift = spread = 0.0
    for a in range(len(pairs)):
        product = bound = 0.0
        for b in range(len(pairs)):
            product += covariances.matrix[node, a, b] * scratch[_VALUE, b]
            bound += abs(covariances.matrix[node, a, b]) * scratch[_CHANGE, b]
        middle += product * scratch[_VALUE, a]
        spread += bound * scratch[_CHANGE, a]
        i, j = pairs[a, 0], pairs[a, 1]
        scratch[_GRADIENT, i] += product * scratch[_MIDDLE, j]
        scratch[_GRADIENT, j] += product * scratch[_MIDDLE, i]
        drift += abs(product) * scratch[_RADIUS, i] * scratch[_RADIUS, j]
    for i in range(1, 1 + variables):
        if scratch[_GRADIENT, i] != 0:
            drift += abs(scratch[_GRADIENT, i]) * scratch[_RADIUS, i]
    slack = rounding * rounding
    least = middle - (2 * drift + 2 * slack + residual * residual) * UP
    return least, middle + (2 * drift + spread + slack) * UP


@compiled
def _remainder(remainders: Array, scratch: Array) -> float:
    """The prior standard deviation of what the polynomial leaves out. Terms are independent."""
    variance = 0.0
    for term in range(len(remainders)):
        squared = 0.0
        for i in range(1, remainders.shape[1] - 1):
            if remainders[term, 1 + i] > 0:
                reach = (abs(scratch[_MIDDLE, i]) + scratch[_RADIUS, i]) * remainders[term, 1 + i]
                squared += reach * reach
        variance += remainders[term, 0] ** 2 * squared ** remainders[term, 1]
    return math.sqrt(variance) * UP + TINY
