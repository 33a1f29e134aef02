"""Where a GP's σ is expanded and tabulated: as finely as is of use, and as can be afforded."""

import math

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.rounding import TINY
from gpcert.proof.enclosure.arguments import reachable_arguments
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.deviation.lattice import CellGrid, Lattice
from gpcert.proof.enclosure.mean.remainders import shortest_scales
from gpcert.proof.enclosure.uncertainty import StdGrid

# At a point, a tabulated bound exceeds σ by about this share of the GP's noise.
_PRECISION = 0.1
_LEAST_CELLS_ACROSS, _MAX_CELLS = 5, 2**20
# Multiplications that expanding one GP all over its grid may take. Runs visit a small part of it.
_TABLE_EFFORT = 1e11


def affordable_nodes(posterior: Posterior, monomials: int, effort: float) -> float:
    """About how many expansions with so many monomials take `effort` multiplications."""
    return effort / (monomials * len(posterior.rows) ** 2)


def affordable_lattice(
    deviation: Deviation, widths: Array, tolerance: float, most: float
) -> Lattice:
    """The lattice for `tolerance`, or a coarser one that has at most `most` nodes in such a box."""
    tolerance = max(tolerance, TINY)
    while np.prod(1 + widths * (lattice := deviation.lattice(tolerance)).rates) > max(most, 64):
        tolerance *= 1.5
    return lattice


def plan_std_grids(enclosure: Enclosure) -> tuple[StdGrid, ...]:
    """A grid for each GP, over the arguments that the loop can reach from its domain."""
    whole = reachable_arguments(enclosure)
    model = enclosure.loop.model
    return tuple(
        _std_grid(gp, model.noise_std[state], *_near_the_data(gp, whole.low, whole.high))
        for state, gp in model.learned
    )


def _std_grid(posterior: Posterior, noise_std: float, low: Array, high: Array) -> StdGrid:
    """A cell for each node of the expansions, divided further if that leaves only a few."""
    widths, seen = high - low, posterior.kernel.sees
    noise = max(
        noise_std, math.sqrt(posterior.noise_variance.min()), 1e-4 * posterior.kernel.signal_std
    )
    most = affordable_nodes(posterior, math.comb(len(widths) + 2, 2), _TABLE_EFFORT)
    nodes = affordable_lattice(
        Deviation(posterior), widths, _PRECISION * noise, min(most, _MAX_CELLS / 4)
    )
    coarse = np.minimum(np.where(nodes.steps > 0, nodes.steps, np.inf), 2 * widths)
    for across in np.linspace(_LEAST_CELLS_ACROSS, 0, 25):
        # With an odd number of parts, no cell straddles the border between two nodes.
        steps = np.where(seen, coarse / (1 + 2 * np.floor(0.5 * across * coarse / widths)), np.inf)
        first = np.rint((low - nodes.origin) / steps - 0.01)
        counts = np.rint((high - nodes.origin) / steps + 0.01) - first + 1
        if counts.prod() <= _MAX_CELLS:
            steps = np.where(seen, steps, 0.0)
            corners = Lattice(nodes.origin + (first - 0.5) * steps, steps)
            return StdGrid(CellGrid(corners, counts.astype(np.int64)), nodes)
    return StdGrid(CellGrid(nodes, np.zeros(len(widths), np.int64)), nodes)


def _near_the_data(posterior: Posterior, low: Array, high: Array) -> tuple[Array, Array]:
    """The part of a box that is worth a grid, with some width along every axis."""
    least, most = posterior.rows.min(axis=0), posterior.rows.max(axis=0)
    scales = np.min([*map(shortest_scales, posterior.kernel.terms)], axis=0, initial=np.inf)
    extent = np.where(most > least, most - least, np.where(most != 0, np.abs(most), 1.0))
    margin = np.minimum(4 * scales, 10 * extent)
    low, high = np.clip([low, high], least - margin, most + margin)
    return low, np.maximum(high, low + 1e-3 * extent)
