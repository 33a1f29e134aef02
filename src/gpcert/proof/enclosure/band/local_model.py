"""One linear model, with its error, holds every plant in the band on nested polytopes.

Runs that have settled fill a thin, slanted set about the equilibrium. A box around that set reaches
far from the data, where the band is wide, and one expansion over all of it is poor. So the set is
cut into cells, and each is bounded alone. See docs/proofs/band.md.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, frozen, require, set_array
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.enclosure.arguments import linear_plant_enclosure
from gpcert.proof.enclosure.band.quantile import BandPlan
from gpcert.proof.enclosure.band.zones import band_support
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.table import coarsened

_MAX_CELLS, _MAX_FACETS, _MAX_LEVELS, _MAX_ZONES = 2**17, 256, 256, 8
# Cells are enlarged by this share of their zone. `are_accurate` checks that it covers rounding.
_MARGIN = 1e-6


@frozen
class SlantedZone:
    """The cube ‖metric·(x − center)‖∞ ≤ size, with `across` cells an edge, and its band."""

    size: float
    across: int
    band: BandPlan

    def __post_init__(self) -> None:
        require(1e-6 <= self.size <= 1e6, "size must lie between 1e-6 and 1e6")
        require(2 <= self.across <= _MAX_CELLS, "across is out of range")


@frozen
class LocalModelPlan:
    """The model is center + slope·(x − center), about the frame's centre.

    The polytopes' directions are the rows of the frame's metric, and then `facets`. Each zone is
    divided into so many `levels`, and the zones come in order of size. The tolerance of
    the mean's enclosure is `precision` times the narrowest band, but within `tolerance_range`.
    """

    frame: Frame
    slope: Array
    facets: Array
    levels: int
    precision: float
    tolerance_range: Array
    zones: tuple[SlantedZone, ...]

    def __post_init__(self) -> None:
        size = self.frame.dimension
        set_array(self, "slope", (size, size))
        set_array(self, "facets", (None, size))
        set_array(self, "tolerance_range", (2,))
        require(min(self.precision, *self.tolerance_range) > 0, "tolerances must be positive")
        require(len(self.facets) <= _MAX_FACETS, f"it has over {_MAX_FACETS} facets")
        require(1 <= self.levels <= _MAX_LEVELS, f"levels must be 1 to {_MAX_LEVELS}")
        require(len(self.zones) <= _MAX_ZONES, f"it has over {_MAX_ZONES} zones")
        for zone in self.zones:
            require(zone.across**size <= _MAX_CELLS, f"a zone has over {_MAX_CELLS} cells")


class PackedLocal(NamedTuple):
    """Wherever |directions·(x − center)| ≤ levels[k], the next state but for its noise is
    center + slope·(x − center, η) + semi_axes[k]·z ± radii[k], with ‖z‖₂ ≤ 1. Of the enclosure's η,
    only those of the sensors' noise have a slope.

    The levels rise. If there are none, there are no directions either.
    """

    center: Array
    slope: Array
    directions: Array
    levels: Array
    semi_axes: Array
    radii: Array
    # For choosing among bounds: a level's size is ‖weights·semi_axes‖₂ + Σ weights·radii.
    weights: Array
    sizes: Array


def no_local_model(weights: Array) -> PackedLocal:
    size = len(weights)
    zeros, none, rows = np.zeros(size), np.zeros(0), np.zeros((0, size))
    return PackedLocal(zeros, np.eye(size), rows, none, rows, rows, weights, none)


def tabulate(
    enclosure: Enclosure, deviations: Sequence[Deviation], plan: LocalModelPlan
) -> PackedLocal:
    """Bound the model's error on each level. `deviations` has an entry for each GP."""
    frame, inputs = plan.frame, len(enclosure.loop.model.inputs)
    spread = enclosure.at(frame.center[None]).spread[0]
    spread[:, :inputs] = 0.0
    slope = np.hstack([plan.slope, spread])
    directions = np.vstack([frame.metric, plan.facets])
    levels, largest = [0.0], []
    for zone in plan.zones:
        cells = SlantedCells(frame, directions, zone.size, zone.across)
        if not cells.are_accurate:
            break
        semi_axes, radii = _bands(enclosure, deviations, cells, zone.band)
        shares = semi_axes.min(axis=0) / enclosure.domain.widths
        narrowest = shares[shares > 0].min(initial=np.inf)
        tolerance = np.clip(plan.precision * narrowest, *plan.tolerance_range)
        bounds = np.hstack([semi_axes, radii + _residuals(enclosure, cells, slope, tolerance)])
        order = np.argsort(cells.least_levels)
        bounds = np.maximum.accumulate(bounds[order], axis=0) * UP
        # Levels fall just short of the cells' edges, so that the cells beyond are left out.
        for level in np.linspace(0, zone.size * (1 - 100 * _MARGIN), plan.levels + 1):
            met = bounds[np.searchsorted(cells.least_levels[order], level, side="right") - 1]
            if level > levels[-1] and np.isfinite(met).all():
                levels.append(level)
                largest.append(coarsened(met))
    weights = np.linalg.norm(frame.metric, axis=0)
    if not largest:
        return no_local_model(weights)
    semi_axes, radii = (part.copy() for part in np.hsplit(np.array(largest), 2))
    sizes = np.linalg.norm(weights * semi_axes, axis=1) + radii @ weights
    center, slope, heights = frame.center.copy(), np.array(slope, order="C"), np.array(levels[1:])
    return PackedLocal(center, slope, directions, heights, semi_axes, radii, weights, sizes)


class SlantedCells:
    """Those of a zone's cells that may meet its polytope. Each is center + offset + ε·sides."""

    def __init__(self, frame: Frame, directions: Array, reach: float, across: int) -> None:
        size = frame.dimension
        self.center, self.edges, self.across = frame.center, 2 * reach * frame.basis.T, across
        places = np.indices((self.across,) * size).reshape(size, -1).T
        offsets = ((places + 0.5) / self.across - 0.5) @ self.edges
        self.sides = self.edges * (0.5 / self.across + _MARGIN)
        least = np.abs(offsets @ directions.T) - np.abs(self.sides @ directions.T).sum(axis=0)
        wanted = least.max(axis=1) <= reach
        self.offsets, self.least_levels = offsets[wanted], least.max(axis=1)[wanted]
        # How far the computed cells, and the points formed from them, may be from the exact ones.
        errors = frame.basis_error.sum(axis=1) * reach
        errors += gamma(2 * size + 8) * (np.abs(self.center) + np.abs(self.edges).sum(axis=0))
        self.are_accurate = (np.abs(directions) @ errors).max() <= 0.1 * _MARGIN * reach
        self.least_levels -= _MARGIN * reach

    def arguments(self, enclosure: Enclosure) -> tuple[Array, Array, Array]:
        """The edges of a parallelotope that holds the GPs' arguments all over the zone, and the low
        and high corners of a box around each cell's part of it.

        The first edges follow the cube's. Each input adds one, for how far it is from affine.
        """
        origin, gain, slack = _affine_arguments(enclosure, self)
        with np.errstate(invalid="ignore"):
            inputs = 2 * np.diag(slack)[len(enclosure.loop.model.states) :]
            edges = np.vstack([self.edges @ gain.T, inputs])
            rounding = gamma(len(edges) + 8) * (np.abs(self.edges) @ np.abs(gain).T).sum(axis=0)
            middles = origin + self.offsets @ gain.T
            reach = np.abs(self.sides @ gain.T).sum(axis=0) + slack
            reach += 4 * rounding + gamma(4) * np.abs(origin)
            return edges, middles - reach, middles + reach

    def counts(self, edges: int) -> Array:
        """Into how many parts the cells divide each edge of that parallelotope."""
        return np.where(np.arange(edges) < len(self.edges), self.across, 1.0)


def _residuals(enclosure: Enclosure, cells: SlantedCells, slope: Array, tolerance: float) -> Array:
    """For each cell, how far the mean is from the linear model. Bounded errors are included."""
    points, (slope, spread) = cells.center + cells.offsets, np.hsplit(slope, [len(slope)])
    found = enclosure.over(points, cells.sides, len(cells.sides), tolerance)
    offsets, reach = points - cells.center, np.abs(cells.sides).sum(axis=0)
    with np.errstate(invalid="ignore"):
        bounds = np.abs(found.value - cells.center - offsets @ slope.T) + found.error
        bounds += np.abs((found.slope - slope) @ cells.sides.T).sum(axis=2)
        bounds += np.abs(found.spread - spread).sum(axis=2)
        sizes = np.abs(found.value) + np.abs(cells.center) + np.abs(offsets) @ np.abs(slope).T
        sizes += np.abs(found.slope - slope) @ reach
    return bounds + gamma(len(slope) + 4) * sizes + TINY


def _bands(
    enclosure: Enclosure, deviations: Sequence[Deviation], cells: SlantedCells, band: BandPlan
) -> tuple[Array, Array]:
    """On each cell, an ellipsoid's semi-axes and a box's radii. Their sum holds g − mean."""
    edges, low, high = cells.arguments(enclosure)
    semi_axes, radii = np.zeros((2, *cells.offsets.shape))
    if not np.isfinite(edges).all():
        return semi_axes, radii + np.inf
    kernels = [deviation.posterior.kernel for deviation in deviations]
    extras = band.extras(kernels, edges, cells.counts(len(edges)))
    for number, (state, _) in enumerate(enclosure.loop.model.learned):
        std = deviations[number].bounds(low, high, band.expansions[number])[1]
        semi_axes[:, state] = band.factor * std
        # The edges are rounded, so the lattice's cells may be a little longer than was assumed.
        radii[:, state] = extras[number] * (1 + 1000 * _MARGIN)
        radii[:, state] += deviations[number].coefficients.weights_error(low, high, std)
    support = band_support(enclosure.loop.model)
    radii[~(support.contains(low) & support.contains(high))] = np.inf
    return semi_axes, radii


def _affine_arguments(enclosure: Enclosure, cells: SlantedCells) -> tuple[Array, Array, Array]:
    """All over the zone, the GPs' arguments are origin + gain·(x − center) ± slack."""
    loop, size = enclosure.loop, len(cells.center)
    plant, count = len(loop.model.states), len(loop.model.variables)
    origin, slack = np.pad(cells.center[:plant], (0, count - plant)), np.zeros(count)
    gain = np.pad(np.eye(plant, size), [(0, count - plant), (0, 0)])
    for variable in range(plant, count):
        matrix = np.zeros((plant, count))
        matrix[0, variable] = 1.0
        copying = linear_plant_enclosure(loop, enclosure.domain, matrix)
        found = copying.over(cells.center[None], cells.edges * (0.5 + _MARGIN), size)
        origin[variable], gain[variable] = found.value[0, 0], found.slope[0, 0]
        slack[variable] = (found.error[0, 0] + np.abs(found.spread[0, 0]).sum()) * UP
    return origin, gain, slack
