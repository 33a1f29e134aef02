"""Choosing the band for [stability], whose runs have no noise. Any choice is sound.

Such runs meet only the inputs that the controller gives at their own states, so the band's lattice
needs few vertices, and its factor is lower than that of a band for noisy runs.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import DOWN, TINY
from gpcert.proof.enclosure.arguments import controller_enclosure
from gpcert.proof.enclosure.band.quantile import MAX_HALVINGS, BandPlan, corrections
from gpcert.proof.enclosure.band.zones import BoxZone, reached_vertices, seen_widths
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.lattice import Lattice
from gpcert.proof.enclosure.uncertainty import UncertaintyPlan
from gpcert.search.equilibrium import Equilibrium
from gpcert.search.uncertainty.band import outermost_box, snapped, stability_risk
from gpcert.search.uncertainty.lattices import affordable_nodes
from gpcert.search.uncertainty.series import plan_series

# Each inner zone's size, as a multiple of the set in which runs end, and its weight in the risk.
_INNER_ZONES, _OUTERMOST_WEIGHT = ((1.9, 2.0), (4.0, 1.0), (9.0, 1.0)), 2.0
# An inner zone is left out if it spans more than this share of the outermost's states.
_LARGEST_SHARE = 0.4
# The share of the risk that is kept for the band of slopes.
SLOPES_SHARE = 0.2
# With more states than this, a box around a tube is too loose, and series are worth their cost.
_FEW_STATES = 3
_EXPECTED_FACTOR = 5.5
# The most cells in a zone, and the most that a look-up may meet for a tube's widest set. That is
# about this multiple of the set in which runs end: with one or two states, and with more.
_MAX_CELLS, _MAX_CELLS_MET, _WIDEST = 2**18, 4096, (0.7, 2.2)
_CORRECTIONS_SHARE = 0.05
# The remainder allowed in the expansions that bound σ, over the typical σ; and the multiplications
# that expanding one GP all over one zone may take.
_PRECISION, _EFFORT = 0.03, 4e9
# Over a cell, the bound on σ rises by about this share of what the slopes' deviations allow.
_CHANGE_SHARE = 0.4
_SAMPLES = 24
_DOUBLINGS = 10


def plan_stability_band(problem: Problem, mean: Enclosure, rest: Equilibrium) -> UncertaintyPlan:
    if not problem.is_about_fixed_plant:
        return UncertaintyPlan()
    whole, plant = outermost_box(problem), len(problem.model.states)
    center, spread = problem.loop.rows(rest.point[None])[0], _end_spread(mean, rest)
    boxes = [(snapped(whole, center, size * spread), weight) for size, weight in _INNER_ZONES]
    largest = _LARGEST_SHARE * whole.widths[:plant].prod()
    boxes = [(box, weight) for box, weight in boxes if 0 < box.widths[:plant].prod() < largest]
    boxes.append((whole, _OUTERMOST_WEIGHT))
    risk = (1 - SLOPES_SHARE) * allowed_risk(problem) / sum(weight for _, weight in boxes) * DOWN
    planner = _ZonePlanner(problem, rest, spread)
    zones = tuple(planner.zone(box, weight * risk) for box, weight in boxes)
    if plant <= _FEW_STATES:
        return UncertaintyPlan(zones=zones)
    posteriors, inner = [gp for _, gp in problem.model.learned], snapped(whole, center, spread)
    series = plan_series(posteriors, [inner, whole], planner.survey(zones[0].box)[0])
    return UncertaintyPlan(zones=zones, series=series)


def allowed_risk(problem: Problem) -> float:
    """All of 1 − confidence, unless another section's certificate must hold together with this."""
    is_shared = problem.reach or problem.invariant
    return stability_risk(problem) if is_shared else (1 - problem.confidence) * DOWN


def argument_slopes(mean: Enclosure, point: Array) -> Array:
    """(variables, states): how the GPs' arguments move with the loop's state."""
    nudges = np.diag(1e-4 * mean.domain.widths)
    changes = mean.loop.rows(point + nudges) - mean.loop.rows(point - nudges)
    return np.nan_to_num(changes.T / (2 * np.diag(nudges)))


def _end_spread(mean: Enclosure, rest: Equilibrium) -> Array:
    """How far the band and any bounded errors move each argument, in the linearised loop."""
    loop, found = mean.loop, mean.at(rest.point[None])
    errors, rows = found.error[0].copy(), loop.rows(rest.point[None])
    for state, posterior in loop.model.learned:
        errors[state] += _EXPECTED_FACTOR * math.sqrt(posterior.predict(rows)[1][0])
    responses, power = np.hstack([np.diag(errors), found.spread[0]])[None], rest.jacobian
    for _ in range(_DOUBLINGS):
        responses, power = np.concatenate([responses, power @ responses]), power @ power
    slopes = argument_slopes(mean, rest.point)
    # A trap is an ellipsoid around those responses, which is wider than they are along the inputs.
    spread = np.linalg.norm(slopes @ responses, axis=2).sum(axis=0)
    spread = np.maximum(
        spread, 0.5 * np.abs(slopes) @ np.linalg.norm(responses, axis=2).sum(axis=0)
    )
    return np.nan_to_num(spread + (found.high - found.low)[0] / 2)


class _ZonePlanner:
    def __init__(self, problem: Problem, rest: Equilibrium, spread: Array) -> None:
        self.problem, self.plant = problem, len(problem.model.states)
        self.widest = _WIDEST[len(rest.point) > 2] * spread
        self.rest = rest.point
        self.deviations = [Deviation(posterior) for _, posterior in problem.model.learned]
        self.kernels = [deviation.posterior.kernel for deviation in self.deviations]
        self.controller = controller_enclosure(problem.loop, problem.domain)
        self.slopes = np.abs(argument_slopes(self.controller, rest.point))[self.plant :]

    def zone(self, box: Box, risk: float) -> BoxZone:
        import scipy.special

        widths, (stds, growth) = seen_widths(box, self.kernels), self.survey(box)
        counts, halvings = self._lattice(widths, risk, stds, growth)
        vertices = reached_vertices(self.controller, box, widths, counts) * 2.0 ** halvings.sum()
        tail = (1 - _CORRECTIONS_SHARE) * risk / max(vertices, 1.0)
        factor = math.sqrt(scipy.special.chdtri(len(self.kernels), tail))
        expansions = (
            _expansions(deviation, box, widths, counts, std)
            for deviation, std in zip(self.deviations, stds, strict=True)
        )
        band = BandPlan(risk, factor, halvings, tuple(expansions))
        extras = band.extras(self.kernels, np.diag(widths), counts, vertices)
        ratio = np.nan_to_num(np.linalg.norm(extras / (factor * stds + TINY)))
        return BoxZone(box, counts, band, float(np.clip(ratio, 1e-3, 1.0)), only_reached=True)

    def survey(self, box: Box) -> tuple[Array, Array]:
        """Each GP's typical σ in the zone; and by what share σ may change along each side.

        The points lie towards the equilibrium, as runs do.
        """
        problem, random, plant = self.problem, np.random.default_rng(0), self.plant
        rest = problem.loop.rows(self.rest[None])[0]
        points = rest + random.uniform(0.2, 0.7, (_SAMPLES, 1)) * (
            box.sample(_SAMPLES, random) - rest
        )
        if problem.loop.dimension == plant:
            points = np.clip(np.nan_to_num(problem.loop.rows(points[:, :plant])), box.low, box.high)
        stds, changes = [], []
        for own in (deviation.coefficients for deviation in self.deviations):
            found = own.at(points)
            each = np.sqrt(np.abs(np.einsum("naa->na", found.matrix))) + found.rounding
            is_slope = own.exponents.sum(axis=1) == 1
            slopes = each[:, is_slope] @ own.exponents[is_slope]
            stds.append(np.quantile(each[:, 0], 0.25))
            changes.append(np.median(slopes / each[:, :1], axis=0) * box.widths)
        return np.array(stds), _CHANGE_SHARE * np.mean(changes, axis=0)

    def _lattice(
        self, widths: Array, risk: float, stds: Array, growth: Array
    ) -> tuple[IntArray, IntArray]:
        """The cells, and their halvings, that give about the narrowest band.

        More cells bound σ and the GPs between the vertices more closely, but need a higher factor.
        """
        import scipy.special

        axes, doublings = (
            np.eye(len(widths), dtype=np.int64)[widths > 0],
            np.zeros(len(widths), int),
        )
        cells, path = doublings, [(np.inf, doublings, doublings)]
        for _ in range(len(axes) * MAX_HALVINGS // 2):
            tried = doublings + axes
            finer = 2.0 ** (cells + axes)
            met = np.minimum(finer, 2 + 2 * self.widest * finer / (widths + TINY)).prod(axis=1)
            is_split = (finer.prod(axis=1) <= _MAX_CELLS) & (met <= _MAX_CELLS_MET)
            own = cells + axes * is_split[:, None]
            vertices = self._vertices(widths, 2.0**own) * 2.0 ** (tried - own).sum(axis=1)
            factors = np.sqrt(scipy.special.chdtri(len(stds), risk / vertices))
            risks = np.full(len(tried), _CORRECTIONS_SHARE * risk)
            extras = corrections(self.kernels, np.diag(widths), np.ldexp(1.0, tried), risks)
            sizes = factors * (1 + 0.5**own @ growth) + np.linalg.norm(extras / stds, axis=1)
            best = sizes.round(6).argmin()
            if vertices[best] > 1e-3 * risk / TINY or tried[best].max() > MAX_HALVINGS:
                break
            doublings, cells = tried[best], own[best]
            path.append((sizes[best], cells, doublings - cells))
        _, cells, halvings = min(path, key=lambda choice: choice[0])
        return 2**cells, halvings

    def _vertices(self, widths: Array, counts: Array) -> Array:
        """For each row of counts, about how many vertices the controller's inputs pass."""
        along, plant = np.where(widths > 0, counts + 1, 1.0), self.plant
        if self.problem.loop.dimension == plant and widths.all():
            steps = widths / counts
            crossed = steps[:, :plant] @ self.slopes.T / steps[:, plant:]
            along[:, plant:] = np.minimum(along[:, plant:], 2 + 2 * crossed)
        return along.prod(axis=1)


def _expansions(
    deviation: Deviation, box: Box, widths: Array, counts: Sequence[int] | IntArray, std: float
) -> Lattice:
    """Each node serves a block of whole cells, and the blocks are as large as `_PRECISION` lets."""
    most = max(affordable_nodes(deviation.posterior, len(deviation.exponents), _EFFORT), 64)
    blocks = np.ones(len(widths))
    while deviation.remainders(widths[None] / blocks / 2)[0] > _PRECISION * std:
        tried = blocks * (1 + np.eye(len(widths)))[(blocks < counts) & (widths > 0)]
        if not len(tried) or 2 * blocks.prod() > most:
            break
        blocks = tried[np.log(deviation.remainders(widths / tried / 2)).round(9).argmin()]
    return Lattice(box.low + widths / blocks / 2, widths / blocks)
