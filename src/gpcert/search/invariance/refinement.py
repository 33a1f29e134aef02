"""Choosing the cells on which a proposed ellipsoid's drift is proved, and then its size."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp.profiles import MATERN
from gpcert.model.problem import Problem
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import TINY
from gpcert.proof.arithmetic.tails import least_passing
from gpcert.proof.claims.contraction import Cells, Cover
from gpcert.proof.claims.drift import Drift
from gpcert.proof.claims.invariance.disturbances import Disturbances, SplitStep
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.claims.invariance.nest import Level, cell_stds, drifts, std_upper
from gpcert.proof.enclosure.mean.remainders import shortest_scales
from gpcert.search.covers import lowest_cover
from gpcert.search.invariance.proposals import (
    Proposal,
    ball_samples,
    band_share,
    predicted,
    sampled_disturbances,
)

# The work of one refinement, in operations that take about a nanosecond each.
_WORK = 6e8
# Multiples of the proposed 1 − rate that are tried on the finished cells.
_CONTRACTIONS = np.array([1.1, 1.0, 0.95, 0.85, 0.7, 0.5])
LARGEST_FACTOR = 1e4


class ProvedDrifts(NamedTuple):
    """Cells, and the drifts at a few rates that they prove in a proposal's frame."""

    mean_cover: Cover
    noise_cover: Cover
    disturbances: Disturbances
    drifts: list[Drift]

    def least_factor(self, passes: Callable[[Drift, float], bool]) -> tuple[float, Drift]:
        """The least enlargement of the proposal that passes, and the drift in its frame."""

        def least(drift: Drift) -> tuple[float, Drift]:
            factor = least_passing(
                lambda factor: passes(drift.enlarged(factor), factor), 1e-2, LARGEST_FACTOR, 16
            )
            return factor * (1 + 1e-5), drift.enlarged(factor)

        return min(map(least, self.drifts), key=lambda found: found[0])

    def level(self, ellipsoid: Ellipsoid, drift: Drift, steps: int = 1) -> Level:
        covers, parts = (self.mean_cover, self.noise_cover), self.disturbances
        is_needed = parts.band.any() or parts.sensor_gains.size
        return Level(
            ellipsoid, drift.rate, drift.tilt, steps, *covers, parts if is_needed else None
        )


def prove_drifts(
    local: LocalBounds, region: Frame, proposal: Proposal, slack: float, effort: float
) -> ProvedDrifts:
    """Halve cells until the bounds add about `slack` to the radius, or the work is spent."""
    frame, (_, rate, tilt) = Frame.inside(proposal.ellipsoid), proposal
    mean_cells, noise_cells = (effort * _WORK / cost for cost in _cell_costs(local.problem))
    noise_cover = _noise_cover(local, region, slack, noise_cells)
    std = std_upper(local, region, noise_cover)
    parts = sampled_disturbances(local, region)
    sizes = SplitStep(local, parts).drift(frame, std, tilt, rate, 0.0)
    band_tilt = tilt * float(band_share(np.array(sizes.band), np.sqrt(sizes.largest)))
    step, tilt = SplitStep(local, replace(parts, band_tilt=band_tilt)), tilt - band_tilt
    stretch = step.stretch(frame, std, tilt)

    def excess(cells: Cells) -> Array:
        return step.offsets(region, cells, frame, stretch, [rate])[0]

    def target_at(points: Array) -> float:
        return excess(Cells.of_boxes(points, points)).max(initial=0.0) + slack * (1 - rate)

    cover = lowest_cover(excess, target_at, ball_samples(region.dimension)[::4], mean_cells)
    rates = np.unique(np.clip(1 - (1 - rate) * _CONTRACTIONS, 0, 1 - 1e-9)).tolist()
    proved = drifts(step, region, cover, frame, std, tilt, rates)
    return ProvedDrifts(cover, noise_cover, step.parts, proved)


def _noise_cover(local: LocalBounds, region: Frame, slack: float, max_cells: float) -> Cover:
    """Cells on which the bound on each state's noise is near the most that samples show of it."""

    def sampled(points: Array) -> Array:
        return np.nan_to_num(predicted(local.problem, region.points(points))[1]).max(axis=0)

    samples = ball_samples(region.dimension)
    typical = sampled(samples) + TINY
    return lowest_cover(
        lambda cells: (cell_stds(local, region, cells) / typical).max(axis=1),
        lambda points: (sampled(points) / typical).max(initial=1.0) + slack,
        samples[::4],
        max_cells,
    )


def _cell_costs(problem: Problem) -> tuple[float, float]:
    """The operations that bound one cell's mean, and those that bound its noise."""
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
