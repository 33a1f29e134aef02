"""Choosing the cells on which a planned ellipsoid's drift is proved, and then its size."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpcert.analyses.invariance.cells import (
    MAX_DEPTH,
    MAX_SPLITS,
    Cells,
    cells_of,
    children,
    leaves,
)
from gpcert.analyses.invariance.gauge import Gauge
from gpcert.analyses.invariance.levels import drift_of
from gpcert.analyses.invariance.local_bounds import LocalBounds
from gpcert.analyses.invariance.sketch import Plan, ball_samples
from gpcert.analyses.invariance.tails import least_passing
from gpcert.cores.stochastic import Drift
from gpcert.gp.profiles import MATERN
from gpcert.gp.remainders import shortest_scales
from gpcert.problem.problem import Problem
from gpcert.values import Array, IntArray

# The work of one refinement, in operations that take about a nanosecond each.
_WORK = 6e8
_PROBES = 16
# Multiples of the planned 1 − rate that are tried on the finished cells.
_CONTRACTIONS = np.array([1.1, 1.0, 0.95, 0.85, 0.7, 0.5])
LARGEST_FACTOR = 1e4


class Evidence(NamedTuple):
    """Cells, and the drifts at a few rates that they prove in a plan's gauge."""

    mean_splits: IntArray
    noise_splits: IntArray
    drifts: list[Drift]

    def least_factor(self, passes: Callable[[Drift, float], bool]) -> tuple[float, Drift]:
        """The least enlargement of the plan that passes, and the drift in the enlarged gauge."""

        def least(drift: Drift) -> tuple[float, Drift]:
            factor = least_passing(
                lambda factor: passes(_enlarged(drift, factor), factor), 1e-2, LARGEST_FACTOR, 16
            )
            return factor * (1 + 1e-5), _enlarged(drift, factor)

        return min(map(least, self.drifts), key=lambda found: found[0])


def gather(local: LocalBounds, region: Gauge, plan: Plan, slack: float, effort: float) -> Evidence:
    """Split cells until the bounds add about `slack` to the plan's radius, or the work is spent."""
    gauge, size = Gauge(plan.ellipsoid), len(region.center)
    mean_cells, noise_cells = (effort * _WORK / cost for cost in _costs(local.problem))

    def excess(cells: Cells) -> Array:
        return local.images(region, cells, gauge).excess_upper(plan.rate)

    def excess_target(points: Array) -> float:
        found = excess(Cells(np.ones(len(points), dtype=np.int64), points, 0 * points))
        return found.max(initial=0.0) + slack * (1 - plan.rate)

    def noise(cells: Cells) -> Array:
        return local.noise_upper(region, cells, gauge)[0]

    def noise_target(points: Array) -> float:
        std = local.loop.predict(region.center + points @ region.hull.T)[1]
        factors = gauge.frame.metric * np.nan_to_num(std)[:, None, :]
        return np.linalg.norm(factors, 2, axis=(1, 2)).max() * (1 + slack) + 1e-12

    mean_splits = _refine(size, excess, excess_target, mean_cells)
    noise_splits = _refine(size, noise, noise_target, noise_cells)
    images = local.images(region, leaves(mean_splits, size), gauge)
    noises = local.noise_upper(region, leaves(noise_splits, size), gauge)
    rates = np.unique(np.clip(1 - (1 - plan.rate) * _CONTRACTIONS, 0, 1 - 1e-9)).tolist()
    drifts = [drift_of(rate, images.excess_upper(rate), *noises) for rate in rates]
    return Evidence(mean_splits, noise_splits, drifts)


def _refine(
    size: int, bound: Callable[[Cells], Array], target_at: Callable[[Array], float], cap: float
) -> IntArray:
    """Split the worst cells until all are below a target, which rises as worse points turn up."""
    nothing = np.zeros(0, dtype=np.int64)
    splits, (nodes, centers, *_) = nothing, leaves(nothing, size)
    values = whole = bound(leaves(nothing, size))
    target = target_at(ball_samples(size)[::4])
    while True:
        room = min(int(cap) // 2, MAX_SPLITS) - len(splits)
        open_ = np.flatnonzero((values > target) & (nodes < 2**MAX_DEPTH))
        worst = open_[np.argsort(-values[open_], kind="stable")][: max(room // 4, 0)]
        if not len(worst):
            return splits if values.max() < whole[0] else nothing
        probes = centers[worst[:_PROBES]]
        lengths = np.linalg.norm(probes, axis=1, keepdims=True)
        target = max(target, target_at(probes / np.maximum(lengths, 1.0)))
        parts, splits = cells_of(children(nodes[worst]), size), np.append(splits, nodes[worst])
        nodes = np.append(np.delete(nodes, worst), parts.nodes)
        centers = np.vstack([np.delete(centers, worst, axis=0), parts.centers])
        values = np.append(np.delete(values, worst), bound(parts) if len(parts.nodes) else [])


def _costs(problem: Problem) -> tuple[float, float]:
    """The operations for one cell's mean, and for its noise."""
    size = len(problem.states)
    mean = noise = 2000.0 * size + 20 * size**3 + 5 * size * len(problem.loop.graph.graph.edges)
    for _, posterior in problem.model.learned:
        rows = len(posterior.rows)
        for term in posterior.kernel.terms:
            variables = int(np.isfinite(shortest_scales(term)).sum())
            # A Matérn factor with no closed form is an integral.
            kernel = sum(500 if factor.form[0] == MATERN else 10 for factor in term.factors)
            mean += rows * (kernel + math.comb(variables + 3, 3) / 2)
            noise += rows * (kernel + math.comb(variables + 2, 2) * (rows / 10 + 5))
    return mean, mean + noise


def _enlarged(drift: Drift, factor: float) -> Drift:
    return Drift(
        drift.rate, drift.offset / factor, drift.largest / factor**2, drift.total / factor**2
    )
