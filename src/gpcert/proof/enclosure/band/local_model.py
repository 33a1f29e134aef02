"""One linear model for every plant in the band, on nested polytopes about an equilibrium.

Settled runs fill a thin, slanted set. A box around it reaches far from the data, where the band is
wide, and one expansion over all of it is poor. So here it is cut into cells, each bounded alone.
Proofs: docs/proofs/band.md.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.enclosure.arguments import linear_plant_enclosure
from gpcert.proof.enclosure.band.quantile import narrowest_band, typical_std, weights_error
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.table import coarsened

_MAX_CELLS_ACROSS = 48
_LEVELS_PER_ZONE = 24
# Of the typical standard deviation: what expansions may leave out.
_PRECISION = 0.05
_MAX_EFFORT = 5e9  # multiplications, to expand one GP all over one zone
# Of a zone's size: far more than the rounding of its cells, which is checked.
_BLUR = 1e-6


class PackedLocal(NamedTuple):
    """Wherever |directions·(x − center)| ≤ levels[k], the next state but for its noise is
    center + slope·(x − center) + semi_axes[k]·z ± radii[k], with ‖z‖₂ ≤ 1.

    The levels rise. With none, there are no directions.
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


class Zone(NamedTuple):
    """‖metric·(x − center)‖∞ ≤ size, in at most so many cells, with a band of its own."""

    size: float
    cells: int
    risk: float


def no_local_model(weights: Array) -> PackedLocal:
    size = len(weights)
    zeros, none, rows = np.zeros(size), np.zeros(0), np.zeros((0, size))
    return PackedLocal(zeros, np.eye(size), rows, none, rows, rows, weights, none)


def tabulate(
    enclosure: Enclosure, frame: Frame, slope: Array, facets: Array, zones: Sequence[Zone]
) -> PackedLocal:
    """The directions are the rows of the frame's metric, then `facets`. The zones grow."""
    directions = np.vstack([frame.metric, facets])
    deviations = {state: Deviation(gp) for state, gp in enclosure.loop.model.learned}
    levels, largest = [0.0], []
    for zone in zones:
        cells = _Cells(frame, directions, zone)
        if not cells.are_accurate:
            break
        semi_axes, radii = _bands(enclosure, deviations, cells, zone.risk)
        bounds = np.hstack([semi_axes, radii + _residuals(enclosure, cells, slope, semi_axes)])
        order = np.argsort(cells.least_levels)
        bounds = np.maximum.accumulate(bounds[order], axis=0) * UP
        # Just short of a cell's edge, so as to leave that cell out.
        for level in np.linspace(0, zone.size * (1 - 100 * _BLUR), _LEVELS_PER_ZONE + 1):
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


class _Cells:
    """Those of a zone's cells that may meet its polytope. Each is center + offset + ε·sides."""

    def __init__(self, frame: Frame, directions: Array, zone: Zone) -> None:
        size = frame.dimension
        self.across = min(math.floor(zone.cells ** (1 / size) + 1e-9), _MAX_CELLS_ACROSS)
        self.center, self.edges = frame.center, 2 * zone.size * frame.basis.T
        places = np.indices((self.across,) * size).reshape(size, -1).T
        offsets = ((places + 0.5) / self.across - 0.5) @ self.edges
        self.sides = self.edges * (0.5 / self.across + _BLUR)
        least = np.abs(offsets @ directions.T) - np.abs(self.sides @ directions.T).sum(axis=0)
        wanted = least.max(axis=1) <= zone.size
        self.offsets, self.least_levels = offsets[wanted], least.max(axis=1)[wanted]
        # How far the computed cells, and the points formed from them, may be from the exact ones.
        errors = frame.basis_error.sum(axis=1) * zone.size
        errors += gamma(2 * size + 8) * (np.abs(self.center) + np.abs(self.edges).sum(axis=0))
        blur = (np.abs(directions) @ errors).max()
        self.are_accurate = self.across >= 2 and blur <= 0.1 * _BLUR * zone.size
        self.least_levels -= _BLUR * zone.size


def _residuals(enclosure: Enclosure, cells: _Cells, slope: Array, bands: Array) -> Array:
    """For each cell, how far the mean is from the linear model. Bounded errors are included."""
    widths, least = enclosure.domain.widths, bands.min(axis=0)
    tolerance = max(0.01 * np.min((least / widths)[least > 0], initial=1e-2), 1e-8)
    points = cells.center + cells.offsets
    found = enclosure.over(points, cells.sides, len(cells.sides), tolerance)
    offsets, reach = points - cells.center, np.abs(cells.sides).sum(axis=0)
    with np.errstate(invalid="ignore"):
        bounds = np.abs(found.value - cells.center - offsets @ slope.T) + found.error
        bounds += np.abs((found.slope - slope) @ cells.sides.T).sum(axis=2)
        bounds += np.abs(found.spread).sum(axis=2)
        sizes = np.abs(found.value) + np.abs(cells.center) + np.abs(offsets) @ np.abs(slope).T
        sizes += np.abs(found.slope - slope) @ reach
    return bounds + gamma(len(slope) + 4) * sizes + TINY


def _bands(
    enclosure: Enclosure, deviations: dict[int, Deviation], cells: _Cells, risk: float
) -> tuple[Array, Array]:
    """On each cell, the semi-axes of an ellipsoid and the radii of a box whose sum holds g − mean.

    The band's lattice follows the cells, and the inputs' affine part.
    """
    origin, gain, slack = _affine_arguments(enclosure, cells)
    semi_axes, radii = np.zeros((2, *cells.offsets.shape))
    if not np.isfinite(slack).all():
        return semi_axes, radii + np.inf
    edges = np.vstack([cells.edges @ gain.T, 2 * np.diag(slack)[slack > 0]])
    least = np.where(np.arange(len(edges)) < len(cells.edges), cells.across, 1.0)
    blur = gamma(len(edges) + 8) * (np.abs(cells.edges) @ np.abs(gain).T).sum(axis=0)
    middles = origin + cells.offsets @ gain.T
    reach = np.abs(cells.sides @ gain.T).sum(axis=0) + slack + 4 * blur + gamma(4) * np.abs(origin)
    low, high = middles - reach, middles + reach
    posteriors = [deviation.coefficients.posterior for deviation in deviations.values()]
    typical = np.array([typical_std(gp, middles[:: 1 + len(middles) // 32]) for gp in posteriors])
    band = narrowest_band([gp.kernel for gp in posteriors], edges, least, risk, typical)
    for number, (state, deviation) in enumerate(deviations.items()):
        extent = high.max(axis=0) - low.min(axis=0)
        tolerance = _affordable(deviation, extent, _PRECISION * typical[number])
        std = deviation.bounds(low, high, tolerance)[1]
        semi_axes[:, state] = band.factor * std
        # The edges are rounded, so the lattice's cells may be a little longer than was assumed.
        radii[:, state] = band.extras[number] * (1 + 1000 * _BLUR)
        radii[:, state] += weights_error(deviation.coefficients, low, high, std)
    return semi_axes, radii


def _affine_arguments(enclosure: Enclosure, cells: _Cells) -> tuple[Array, Array, Array]:
    """All over the zone, the GPs' arguments are origin + gain·(x − center) ± slack."""
    loop, size = enclosure.loop, len(cells.center)
    plant, count = len(loop.model.states), len(loop.model.variables)
    origin, slack = np.pad(cells.center[:plant], (0, count - plant)), np.zeros(count)
    gain = np.pad(np.eye(plant, size), [(0, count - plant), (0, 0)])
    for variable in range(plant, count):
        matrix = np.zeros((plant, count))
        matrix[0, variable] = 1.0
        copying = linear_plant_enclosure(loop, enclosure.domain, matrix)
        found = copying.over(cells.center[None], cells.edges * (0.5 + _BLUR), size)
        origin[variable], gain[variable] = found.value[0, 0], found.slope[0, 0]
        slack[variable] = (found.error[0, 0] + np.abs(found.spread[0, 0]).sum()) * UP
    return origin, gain, slack


def _affordable(deviation: Deviation, extent: Array, tolerance: float) -> float:
    coefficients = deviation.coefficients
    most = _MAX_EFFORT / (len(coefficients.exponents) * len(coefficients.posterior.rows) ** 2)
    tolerance = max(tolerance, TINY)
    while np.prod(1 + extent / deviation.steps(tolerance)) > max(most, 64):
        tolerance *= 1.5
    return tolerance
