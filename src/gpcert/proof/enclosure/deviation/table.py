"""A look-up gives upper bounds over a box: the largest of those on the cells that the box meets.

Each GP has one or more grids of cells over its arguments. A cell is filled when it is first asked
for, and its bound does not depend on the order of the look-ups. See docs/proofs/deviation.md.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.compiled import compiled, compiled_inline, entry_point
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP
from gpcert.proof.enclosure.deviation.lattice import CellGrid

# A box that meets more cells than this gets the bound for the whole domain.
_MAX_CELLS_MET = 4096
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
    support: Array  # (2, variables): there is no bound on a box that reaches beyond this one


@compiled
def look_up(
    table: PackedDeviations, low: Array, high: Array, scratch: IntArray, latent: Array
) -> bool:
    """Set `latent[state]`, for each state with a GP, to a bound on the part of a box that the loop
    can reach from its domain. `scratch` is (3, variables).

    False if a cell is not filled yet. Then `latent` holds no bound: call `fill`, and ask again.
    """
    complete, answered, is_beyond = True, -1, False
    for axis in range(len(low)):
        is_beyond |= low[axis] < table.support[0, axis] or high[axis] > table.support[1, axis]
    for gp in range(len(table.states)):
        if is_beyond:
            latent[table.states[gp]] = math.inf
        if is_beyond or table.states[gp] == answered:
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


@entry_point
def _look_up_each(
    table: PackedDeviations, low: Array, high: Array, scratch: IntArray, out: Array, done: BoolArray
) -> None:
    for i in range(len(low)):
        if not done[i]:
            done[i] = look_up(table, low[i], high[i], scratch, out[i])


class TablePart(NamedTuple):
    """One grid of one state's GP. A step may be zero only if the GP ignores that variable."""

    state: int
    cells: CellGrid
    ceiling: float  # the bound for a box that no grid of this GP can answer
    bound: Callable[[Array, Array], Array]  # over boxes, given their low and high corners


class DeviationTable:
    """Holds `packed`, for `look_up`, and fills its cells."""

    def __init__(self, parts: Sequence[TablePart], support: Box) -> None:
        self._parts, shape = parts, (len(parts), support.dimension)
        counts = np.array([part.cells.counts for part in parts], np.int64).reshape(shape)
        offsets = np.concatenate([[0], np.cumsum(counts.prod(axis=1))])
        self.packed = PackedDeviations(
            states=np.array([part.state for part in parts], np.int64),
            origins=np.reshape([part.cells.corners.origin for part in parts], shape),
            rates=np.reshape([part.cells.corners.rates for part in parts], shape),
            counts=counts,
            offsets=offsets,
            ceilings=coarsened(np.array([part.ceiling for part in parts], float)),
            bounds=np.zeros(offsets[-1]),
            support=np.array([support.low, support.high]),
        )

    def fill(self) -> bool:
        """Fill the cells that look-ups have missed, and say whether there were any."""
        views, missed = np.split(self.packed.bounds, self.packed.offsets[1:])[:-1], False
        for part, bounds in zip(self._parts, views, strict=True):
            if len(wanted := np.flatnonzero(bounds == _WANTED)):
                bounds[wanted], missed = coarsened(part.bound(*part.cells.boxes(wanted))), True
        return missed

    def over(self, low: Array, high: Array, states: int) -> Array:
        """`look_up` for many boxes: two (n, variables) → (n, states), zero where there is no GP."""
        low, high = (np.array(side, float, order="C") for side in (low, high))
        bounds, done = np.zeros((len(low), states)), np.zeros(len(low), bool)
        scratch = np.zeros((3, low.shape[1]), np.int64)
        _look_up_each(self.packed, low, high, scratch, bounds, done)
        while not done.all():
            self.fill()
            _look_up_each(self.packed, low, high, scratch, bounds, done)
        return bounds


def coarsened(bounds: Array) -> Array:
    """Rounded up to ten bits, since the last bits depend on what else was in the batch.

    The result is positive, and a NaN becomes infinite.
    """
    fraction, exponent = np.frexp(np.where(np.isnan(bounds), np.inf, bounds) + TINY)
    return np.ldexp(np.ceil(fraction * 1024) / 1024, exponent)
