"""The transition matrix diag(w)·Φ of a rule, applied without being stored.

Its column for a Gaussian is w_n·density(node_n). That is zero beyond a few standard deviations, and
a product over the axes, so a column costs a few look-ups on each axis and one small box of nodes.
Each column is scaled to sum to 1, and callers multiply by the Gaussian's exact mass in the domain.
So the rule's error in that mass cancels, and what escapes is never put back.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled_inline, compiled_sum, entry_point
from gpcert._jit.ranges import PerThread, accumulate, for_ranges
from gpcert.estimate.quadrature import MAX_DIMENSION, Rule

MAX_REACH = 8.0
_PER_STD = 256
# A table of exp(−z²/2), with so many entries to a unit of z that it interpolates to within 2e-6.
_DENSITIES = np.exp(-0.5 * (np.arange(int(MAX_REACH * _PER_STD) + 3) / _PER_STD) ** 2)
_CHUNK = 4096
_WORK_SAMPLE = 512


class _PackedRule(NamedTuple):
    """A rule flattened to arrays, with axes of length 1 put in front so that it always has four."""

    coordinates: Array
    weights: Array
    lengths: IntArray
    densities: Array
    reach: float


class Transition:
    """Links n Gaussians, with (n, D) `means` and `stds`, to the nodes within `reach` deviations."""

    def __init__(self, rule: Rule, means: Array, stds: Array, reach: float) -> None:
        self.rule = rule
        self._means, self._stds = np.ascontiguousarray(means.T), np.ascontiguousarray(stds.T)
        lengths = (1,) * (MAX_DIMENSION - len(rule.edges)) + rule.shape[1:]
        self._packed = _PackedRule(
            *rule.axes, np.array(lengths), _DENSITIES, min(float(reach), MAX_REACH)
        )

    @property
    def work(self) -> float:
        """About how many multiplications one application takes."""
        count = self._means.shape[1]
        sample = slice(None, None, count // _WORK_SAMPLE + 1)
        boxes = np.ones(self._means[0, sample].shape)
        for axis, length in enumerate(self.rule.shape[1:]):
            nodes, means = self.rule.axes[0][0, axis, :length], self._means[axis, sample]
            radii = self._packed.reach * self._stds[axis, sample]
            boxes *= nodes.searchsorted(means + radii) - nodes.searchsorted(means - radii)
        return float(self.rule.shape[0] * np.sum(boxes) * sample.step)

    def spread(self, masses: Array) -> Array:
        """The mass at each node, given each Gaussian's."""
        at_nodes = np.zeros(self.rule.size)
        self._apply(np.ascontiguousarray(masses), at_nodes, True, max(len(masses), 1))
        return at_nodes

    def average(self, at_nodes: Array) -> Array:
        """The mean under each Gaussian of a function given at the nodes."""
        means = np.zeros(self._means.shape[1])
        self._apply(means, at_nodes, False, _CHUNK)
        return means

    def _apply(self, at_sources: Array, at_nodes: Array, forward: bool, chunk: int) -> None:
        shape = self.rule.shape[0], MAX_DIMENSION
        factors = PerThread(lambda _: np.ones((*shape, max(self.rule.shape[1:]))))
        windows = PerThread(lambda _: np.tile(np.array([0, 1]), (*shape, 1)))
        given = self._packed, self._means, self._stds
        arguments = *given, at_sources, at_nodes, forward, factors, windows
        for_ranges(_apply, arguments, len(at_sources), chunk, constant=given)


@entry_point
def _apply(
    rule: _PackedRule,
    means: Array,
    stds: Array,
    at_sources: Array,
    at_nodes: Array,
    forward: bool,
    factors: Array,
    windows: IntArray,
    start: int,
    stop: int,
) -> None:
    for source in range(start, stop):
        total = 0.0
        for grid in range(len(factors)):
            product = 1.0
            for axis in range(len(means)):
                mean, std = means[axis, source], stds[axis, source]
                product *= _fill_axis(rule, grid, axis, mean, std, factors, windows)
            total += product
        if total > 0:
            scale = (at_sources[source] if forward else 1.0) / total
            for grid in range(len(factors)):
                found = _visit_box(rule.lengths, grid, factors, windows, scale, at_nodes, forward)
                at_sources[source] += found


@compiled_inline
def _fill_axis(
    rule: _PackedRule,
    grid: int,
    axis: int,
    mean: float,
    std: float,
    factors: Array,
    windows: IntArray,
) -> float:
    """Find the window of one axis's nodes that a Gaussian reaches, as a first node and a count.

    Store each node's factor, which is its weight times the density there, and return their sum.
    """
    slot = axis + MAX_DIMENSION - rule.coordinates.shape[1]
    nodes, length = rule.coordinates[grid, axis], rule.lengths[slot]
    # Neighbouring sources have neighbouring windows, so the search starts from the last one.
    first, low = windows[grid, slot, 0], mean - rule.reach * std
    while first > 0 and nodes[first - 1] >= low:
        first -= 1
    while first < length and nodes[first] < low:
        first += 1
    count, total, scale = 0, 0.0, _PER_STD / std
    while first + count < length:
        at = np.uint64(first + count)
        position = abs(nodes[at] - mean) * scale
        if not 0 <= position <= rule.reach * _PER_STD + 0.5:
            break
        step = np.uint32(position)
        below, above = rule.densities[step], rule.densities[step + np.uint32(1)]
        factor = (below + (position - step) * (above - below)) * rule.weights[grid, axis, at]
        factors[grid, slot, count] = factor
        total += factor
        count += 1
    windows[grid, slot, 0], windows[grid, slot, 1] = first, count
    return total


@compiled_sum
def _visit_box(
    lengths: IntArray,
    grid: int,
    factors: Array,
    windows: IntArray,
    scale: float,
    at_nodes: Array,
    forward: bool,
) -> float:
    """Add scale × the factors to a box of nodes, or return the sum of their products with it."""
    factor, window, total = factors[grid], windows[grid], 0.0
    last, count = factor[3], np.uint64(window[3, 1])
    for i in range(window[0, 1]):
        at_i = grid * lengths[0] + window[0, 0] + i
        for j in range(window[1, 1]):
            at_j = at_i * lengths[1] + window[1, 0] + j
            outer = scale * factor[0, i] * factor[1, j]
            for k in range(window[2, 1]):
                # With unsigned indices, Numba leaves out its test for negative ones.
                at = np.uint64((at_j * lengths[2] + window[2, 0] + k) * lengths[3] + window[3, 0])
                weight = outer * factor[2, k]
                if forward:
                    for n in range(count):
                        accumulate(at_nodes, at + n, weight * last[n])
                else:
                    line = 0.0
                    for n in range(count):
                        line += at_nodes[at + n] * last[n]
                    total += weight * line
    return total
