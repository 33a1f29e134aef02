"""Upper bounds on the GPs' latent standard deviations, for compiled code to look up.

Each GP has a grid of cells over its arguments, with a bound on each, and a look-up takes the
largest among the cells that its box meets. Cells are filled when they are asked for. A cell's bound
depends on nothing but the loop, the domain and the precision, so a proof can be repeated.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UNIT, UP
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.deviation.bounds import Deviation
from gpcert.proof.enclosure.mean.remainders import shortest_scales

_MAX_CELLS = 2**20
# A box that meets more cells than this gets the bound for the whole domain.
_MAX_CELLS_MET = 4096
# Multiplications that expanding one GP all over its grid may take. Runs visit a small part of it.
_MAX_EFFORT = 2e11
_EMPTY, _WANTED = 0.0, -1.0


class PackedDeviations(NamedTuple):
    """A row for each grid, but for `bounds`, which holds every grid's cells in turn.

    A GP may have several grids, in neighbouring rows. The first that can answer does so.
    """

    states: IntArray
    origins: Array
    rates: Array  # cells per unit; zero along a variable that the GP ignores
    counts: IntArray
    offsets: IntArray  # where the GP's cells begin
    ceilings: Array  # the bound for the whole domain
    bounds: Array


@compiled
def look_up(
    table: PackedDeviations, low: Array, high: Array, scratch: IntArray, latent: Array
) -> bool:
    """Set `latent[state]`, for each state with a GP, to a bound on the part of a box that the loop
    can reach from its domain. `scratch` is (3, variables).

    False if a cell is not filled yet. Then `latent` holds no bound: call `fill`, and ask again.
    """
    complete, answered = True, -1
    for gp in range(len(table.states)):
        if table.states[gp] == answered:
            continue
        bound, met = table.ceilings[gp], 1.0
        for axis in range(len(low)):
            origin, rate = table.origins[gp, axis], table.rates[gp, axis]
            below, above = (low[axis] - origin) * rate * DOWN, (high[axis] - origin) * rate * UP
            if 0 <= below <= above < table.counts[gp, axis]:
                scratch[0, axis], scratch[1, axis] = int(below), int(above)
                met *= int(above) - int(below) + 1
            else:
                met = math.inf
        if met <= _MAX_CELLS_MET:
            largest, filled = _largest_in_range(table, gp, scratch)
            bound, complete = min(bound, largest), complete and filled
            answered = table.states[gp]
        latent[table.states[gp]] = bound
    return complete


@compiled_inline
def _largest_in_range(table: PackedDeviations, gp: int, scratch: IntArray) -> tuple[float, bool]:
    """Over the cells from scratch[0] to scratch[1], and whether all were filled."""
    first, last, place = scratch[0], scratch[1], scratch[2]
    inner, start = len(first) - 1, 0
    for axis in range(len(first)):
        place[axis], start = first[axis], start * table.counts[gp, axis] + first[axis]
    start += table.offsets[gp]
    largest, filled = 0.0, True
    while True:
        for cell in range(start, start + last[inner] - first[inner] + 1):
            largest = max(largest, table.bounds[cell])
            if table.bounds[cell] <= _EMPTY:
                # The caller goes on without it, and so finds the other cells that it will need.
                table.bounds[cell], filled = _WANTED, False
        axis, stride = inner - 1, table.counts[gp, inner]
        while axis >= 0 and place[axis] == last[axis]:
            place[axis], start = first[axis], start - (last[axis] - first[axis]) * stride
            axis, stride = axis - 1, stride * table.counts[gp, axis]
        if axis < 0:
            return largest, filled
        place[axis], start = place[axis] + 1, start + stride


def wanted_cells(table: PackedDeviations) -> list[tuple[Array, IntArray]]:
    """For each grid, a view of its bounds, and the cells that look-ups have missed."""
    parts = (table.bounds[start:stop] for start, stop in itertools.pairwise(table.offsets))
    return [(bounds, np.flatnonzero(bounds == _WANTED)) for bounds in parts]


class NoiseTable:
    """At a point, a bound exceeds the truth by about `precision` times that GP's noise."""

    def __init__(self, enclosure: Enclosure, precision: float) -> None:
        model, domain = enclosure.loop.model, enclosure.domain
        reached = enclosure.over_boxes(domain.center[None], domain.widths * UP / 2)
        low, high = reached.low[0], reached.high[0]
        plant = slice(len(model.states))
        low[plant], high[plant] = domain.low[plant], domain.high[plant]
        self._grids = [_Grid(posterior, low, high, precision) for _, posterior in model.learned]
        shape = len(self._grids), len(model.variables)
        steps = np.reshape([grid.steps for grid in self._grids], shape)
        counts = np.array([grid.counts for grid in self._grids], np.int64).reshape(shape)
        offsets = np.concatenate([[0], np.cumsum(counts.prod(axis=1))])
        self.packed = PackedDeviations(
            states=np.array([state for state, _ in model.learned], np.int64),
            origins=np.reshape([grid.origin for grid in self._grids], shape),
            rates=np.divide(1.0, steps, out=np.zeros(shape), where=steps > 0),
            counts=counts,
            offsets=offsets,
            ceilings=np.array([grid.ceiling for grid in self._grids], float),
            bounds=np.zeros(offsets[-1]),
        )

    def fill(self) -> None:
        """Fill the cells that look-ups have missed."""
        for grid, (bounds, wanted) in zip(self._grids, wanted_cells(self.packed), strict=True):
            bounds[wanted] = grid.bounds(wanted)


class _Grid:
    """One GP's cells: those that share an expansion in `Deviation`, divided where they are wide."""

    def __init__(self, posterior: Posterior, low: Array, high: Array, precision: float) -> None:
        self._deviation = Deviation(posterior)
        self.ceiling = coarsened(self._deviation.bounds(low[None], high[None])[1])[0]
        low, high = _near_the_data(posterior, low, high)
        anchor, widths, seen = posterior.rows[0], high - low, posterior.kernel.sees
        self._tolerance = self._affordable_tolerance(posterior, widths, precision)
        coarse = np.minimum(self._deviation.steps(self._tolerance), 2 * widths)
        for across in np.linspace(min(0.5 / precision, 12), 0, 25):
            # An odd number of parts keeps each cell within one expansion's reach.
            steps = coarse / (1 + 2 * np.floor(0.5 * across * coarse / widths))
            first = np.rint((low - anchor) / steps - 0.01)
            counts = np.where(seen, np.rint((high - anchor) / steps + 0.01) - first + 1, 1)
            if counts.prod() <= _MAX_CELLS:
                break
        if not counts.prod() <= _MAX_CELLS:
            counts = np.zeros_like(counts)
        self.counts = counts.astype(np.int64)
        self.steps = np.where(seen, steps, 0.0)
        self.origin = anchor + (first - 0.5) * self.steps

    def _affordable_tolerance(self, posterior: Posterior, widths: Array, precision: float) -> float:
        signal = posterior.kernel.signal_std
        tolerance = precision * max(math.sqrt(posterior.noise_variance.min()), 1e-4 * signal)
        monomials = math.comb(len(widths) + 2, 2)
        most = min(_MAX_CELLS / 4, _MAX_EFFORT / (2 * monomials * len(posterior.rows) ** 2))
        while tolerance < signal and np.prod(1 + widths / self._deviation.steps(tolerance)) > most:
            tolerance *= 1.5
        return tolerance

    def bounds(self, cells: IntArray) -> Array:
        if not len(cells):
            return np.zeros(0)
        places = np.stack(np.unravel_index(cells, self.counts), axis=-1)
        below, above = places * self.steps, (places + 1) * self.steps
        slack = 8 * UNIT * (np.abs(self.origin) + above)
        low, high = self.origin + below - slack, self.origin + above + slack
        return coarsened(self._deviation.bounds(low, high, self._tolerance)[1])


def coarsened(bounds: Array) -> Array:
    """Rounded up to ten bits, which hides the last ones: they depend on the rest of the batch."""
    fraction, exponent = np.frexp(bounds + TINY)
    return np.ldexp(np.ceil(fraction * 1024) / 1024, exponent)


def _near_the_data(posterior: Posterior, low: Array, high: Array) -> tuple[Array, Array]:
    """The part of a box that is worth a grid, with some width along every axis."""
    least, most = posterior.rows.min(axis=0), posterior.rows.max(axis=0)
    scales = np.min([*map(shortest_scales, posterior.kernel.terms)], axis=0, initial=np.inf)
    extent = np.where(most > least, most - least, np.where(most != 0, np.abs(most), 1.0))
    margin = np.minimum(4 * scales, 10 * extent)
    low, high = np.clip([low, high], least - margin, most + margin)
    return low, np.maximum(high, low + 1e-3 * extent)
