"""Choosing rules that resolve the noise: Algorithm 3 of Vinogradska et al., repaired.

A cell is split on an axis while its width, over its nodes and the standard deviation of the
narrowest Gaussian that reaches it, exceeds a threshold. Cuts run through the whole box, which keeps
the transition separable.
"""

import math

import numpy as np

from gpcert._base.values import Array, frozen, require
from gpcert.estimate.propagation.distributions import THIN, Mixture, gaussians_in
from gpcert.estimate.propagation.refinement import (
    require_affordable,
)
from gpcert.estimate.quadrature import Rule, nodes_per_side
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.questions.reach import RuleKind
from gpcert.model.sets.box import Box

_MAX_NODES = 2**24
_MAX_CELLS = 2**18
# Nodes may be this far apart, in deviations of the next step, after the dynamics stretch them.
_STRETCH = 1.25
_PROBES = 48
_BOX_PROBES = 2048


@frozen
class Resolution:
    """`spacing` is the mean gap between nodes, and `reach` where Gaussians are cut off, both in
    standard deviations. A node with under `cut` of the mass is dropped.
    """

    kind: RuleKind
    spacing: float
    reach: float = 5.0
    cut: float = 1e-12

    def __post_init__(self) -> None:
        require(self.spacing > 0 and self.reach >= 1 and self.cut >= 0, "not a usable resolution")

    def coarser(self) -> "Resolution":
        """Worse in every respect, so that comparing the two shows every kind of error."""
        return Resolution(self.kind, 1.3 * self.spacing, self.reach - 0.4, 30 * self.cut)

    def finer(self) -> "Resolution":
        return Resolution(self.kind, self.spacing / 1.4, self.reach + 0.4, self.cut / 30)

    def cell_width(self, dimension: int) -> float:
        return self.spacing * nodes_per_side(self.kind, dimension)


def first_spacing(dimension: int) -> float:
    """The spacing to try first. With few states, fine rules are cheap."""
    return {1: 0.35, 2: 0.7}.get(dimension, 1.0)


def adapted_rule(mixture: Mixture, resolution: Resolution, widest: Array) -> Rule:
    """A rule for one mixture, over the part of the domain that it reaches.

    No Gaussian counts as wider than `widest`.
    """
    domain, edges = mixture.domain, []
    for axis in range(domain.dimension):
        means, stds = mixture.means[:, axis], mixture.stds[:, axis]
        lows = np.clip(means - resolution.reach * stds, domain.low[axis], domain.high[axis])
        highs = np.clip(means + resolution.reach * stds, domain.low[axis], domain.high[axis])
        widths = resolution.cell_width(domain.dimension) * np.minimum(stds, widest[axis])
        edges.append(_bisected(lows, highs, widths))
    return _affordable_rule(resolution.kind, edges)


def _bisected(lows: Array, highs: Array, widths: Array) -> Array:
    """Edges such that each range [low, high] meets only cells of at most its width."""
    low, high = lows.min(), highs.max()
    cells = (high - low) / max(widths.min(), 1e-300)
    require_affordable(cells, _MAX_CELLS, "cells along one axis")
    cells = math.ceil(cells)
    if cells <= 1:
        return np.array([low, high])
    finest = (high - low) / cells
    # A range of level k needs cells at most 2ᵏ times the finest. Each level marks the edges of its
    # lattice that its ranges cover, by a running count of the ranges that have opened and closed.
    levels = np.frexp(widths / widths.min())[1] - 1
    firsts = ((lows - low) / finest).astype(np.int64)
    lasts = ((highs - low) / finest).astype(np.int64)
    is_edge = np.zeros(cells + 1, dtype=bool)
    is_edge[[0, -1]] = True
    for level in range(min(int(levels.max()) + 1, cells.bit_length())):
        chosen, lattice = levels == level, is_edge[:: 2**level]
        opened = np.bincount(firsts[chosen] >> level, minlength=len(lattice) + 2)
        closed = np.bincount((lasts[chosen] >> level) + 2, minlength=len(lattice) + 2)
        lattice |= np.cumsum(opened - closed)[: len(lattice)] > 0
    return low + finest * np.flatnonzero(is_edge)


def even_rule(breaks: list[Array], stds: Array, resolution: Resolution) -> Rule:
    """A rule for one standard deviation everywhere, with an edge at each of an axis's `breaks`."""
    widths = resolution.cell_width(len(stds)) * np.maximum(stds, 1e-300)
    counts = [np.ceil(np.diff(cuts) / width) for cuts, width in zip(breaks, widths, strict=True)]
    require_affordable(max(count.sum() for count in counts), _MAX_CELLS, "cells along one axis")
    edges = []
    for cuts, count in zip(breaks, counts, strict=True):
        positions = np.append(0, np.cumsum(count))
        edges.append(np.interp(np.arange(positions[-1] + 1), positions, cuts))
    return _affordable_rule(resolution.kind, edges)


def _affordable_rule(kind: RuleKind, edges: list[Array]) -> Rule:
    rule = Rule(kind, tuple(edges))
    require_affordable(rule.size, _MAX_NODES, "nodes")
    return rule


def widest_stds(simulator: Simulator, mixture: Mixture, step: int) -> Array:
    """On each axis, the scale on which the next step's Gaussians stop overlapping.

    Nodes further apart than this would leave ripples in the next density.
    """
    domain = mixture.domain
    chosen = np.cumsum(mixture.shares).searchsorted((np.arange(_PROBES) + 0.5) / _PROBES)
    centers = np.clip(mixture.means[chosen], domain.low, domain.high)
    shifts = np.maximum(mixture.stds[chosen], THIN * domain.widths)
    moved = centers + shifts * np.eye(domain.dimension + 1, domain.dimension, -1)[:, None]
    with np.errstate(all="ignore"):
        means, stds = simulator.moments(moved.reshape(-1, domain.dimension), step)
        means, stds = means.reshape(moved.shape), stds.reshape(moved.shape)
        stretches = np.linalg.norm((means[1:] - means[0]) / stds[0], axis=2) / shifts.T
        stretch = np.sort(np.where(np.isnan(stretches), 0.0, stretches))[:, 3 * _PROBES // 4]
        return _STRETCH / stretch


def narrowest_stds(simulator: Simulator, box: Box) -> Array:
    """The least standard deviation of a step from anywhere in a box, capped at 1/8 of its width."""
    stds = [probe_mixture(simulator, box).stds, box.widths / 8]
    # The noise is least at the data, which points spread over a large box may all miss.
    if learned := simulator.loop.model.learned:
        logged = learned[0][1].rows[:, : box.dimension]
        stds.append(simulator.moments(logged[box.contains(logged)])[1])
    return np.nanmin(np.vstack(stds), axis=0)


def probe_mixture(simulator: Simulator, box: Box) -> Mixture:
    """The Gaussians that follow from points all over a box."""
    points = box.sample(_BOX_PROBES, np.random.default_rng(0))
    weights = np.full(_BOX_PROBES, 1 / _BOX_PROBES)
    return gaussians_in(simulator.domain, weights, *simulator.moments(points))
