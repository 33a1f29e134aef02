"""Choosing the cells on which a planned ellipsoid's drift is proved, and then its size."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert.model.gp.profiles import MATERN
from gpcert.model.problem import Problem
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.gauge import Gauge
from gpcert.proof.arithmetic.rounding import TINY
from gpcert.proof.arithmetic.tails import least_passing
from gpcert.proof.claims.invariance.cells import (
    MAX_DEPTH,
    MAX_SPLITS,
    Cells,
    cells_of,
    children,
    leaves,
)
from gpcert.proof.claims.invariance.drift import TiltedDrift, noise_bounds, stretch_for
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Level
from gpcert.proof.enclosure.mean.remainders import shortest_scales
from gpcert.search.invariance.sketch import Plan, ball_samples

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
    drifts: list[TiltedDrift]

    def least_factor(
        self, passes: Callable[[TiltedDrift, float], bool]
    ) -> tuple[float, TiltedDrift]:
        """The least enlargement of the plan that passes, and the drift in the enlarged gauge."""

        def least(drift: TiltedDrift) -> tuple[float, TiltedDrift]:
            factor = least_passing(
                lambda factor: passes(_enlarged(drift, factor), factor), 1e-2, LARGEST_FACTOR, 16
            )
            return factor * (1 + 1e-5), _enlarged(drift, factor)

        return min(map(least, self.drifts), key=lambda found: found[0])

    def level(self, ellipsoid: Ellipsoid, drift: TiltedDrift, steps: int = 1) -> Level:
        return Level(ellipsoid, drift.rate, drift.tilt, steps, self.mean_splits, self.noise_splits)


def gather(local: LocalBounds, region: Gauge, plan: Plan, slack: float, effort: float) -> Evidence:
    """Split cells until the bounds add about `slack` to the plan's radius, or the work is spent."""
    gauge, size = Gauge(plan.ellipsoid), len(region.center)
    mean_cells, noise_cells = (effort * _WORK / cost for cost in _costs(local.problem))
    noise_splits = _noise_splits(local, region, slack, noise_cells)
    std = local.std_upper(region, leaves(noise_splits, size)).max(axis=0)
    stretch = stretch_for(gauge, std, plan.tilt)

    def excess(cells: Cells) -> Array:
        return local.images(region, cells, gauge, stretch).excess_upper(plan.rate)

    def target_at(points: Array) -> float:
        found = excess(Cells(np.ones(len(points), dtype=np.int64), points, 0 * points))
        return found.max(initial=0.0) + slack * (1 - plan.rate)

    mean_splits = _refine(size, excess, target_at, mean_cells)
    images = local.images(region, leaves(mean_splits, size), gauge, stretch)
    rates = np.unique(np.clip(1 - (1 - plan.rate) * _CONTRACTIONS, 0, 1 - 1e-9)).tolist()
    common = (*noise_bounds(gauge, std), plan.tilt, local.noisy_states)
    drifts = [TiltedDrift(rate, images.offset_upper(rate), *common) for rate in rates]
    return Evidence(mean_splits, noise_splits, drifts)


def _noise_splits(local: LocalBounds, region: Gauge, slack: float, cap: float) -> IntArray:
    """Each state's noise is compared with the most that samples show of it."""

    def sampled(points: Array) -> Array:
        return np.nan_to_num(local.predict(region.center + points @ region.hull.T)[1]).max(axis=0)

    size = len(region.center)
    typical = sampled(ball_samples(size)) + TINY
    return _refine(
        size,
        lambda cells: (local.std_upper(region, cells) / typical).max(axis=1),
        lambda points: (sampled(points) / typical).max(initial=1.0) + slack,
        cap,
    )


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


def _enlarged(drift: TiltedDrift, factor: float) -> TiltedDrift:
    largest, total = drift.largest / factor**2, drift.total / factor**2
    return replace(drift, offset=drift.offset / factor, largest=largest, total=total)
