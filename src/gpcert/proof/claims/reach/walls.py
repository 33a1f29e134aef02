"""The risk at the walls, for a cell that may be cut back to the starts that keep clear of them."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import IntArray
from gpcert._jit.compiled import compiled_inline
from gpcert.proof.arithmetic.cuts import Planes, add_cut, implies
from gpcert.proof.arithmetic.rounding import TINY, gamma
from gpcert.proof.claims.reach.risks import DOMAIN, Sets, crossing_risk
from gpcert.proof.claims.reach.tube import CENTER, HIGH, LOW, SIZE, STD, Tube

# A cut leaves this share of the noise's radius between the tube and the wall.
_CLEARANCE = 0.7


class Cuts(NamedTuple):
    """Only the starts of cell i that keep to its first counts[i] planes are claimed."""

    planes: Planes
    counts: IntArray
    growing: bool  # whether a tube starts with no planes, and adds those that it needs


def no_cuts(cells: int, dimension: int, *, growing: bool = False) -> Cuts:
    """With room for as many planes as a cell may have, and one to spare."""
    planes = np.zeros((cells, 4 * dimension + 1, dimension + 1), np.float32)
    return Cuts(planes, np.zeros(cells, np.int64), growing)


@compiled_inline
def wall_risk(tube: Tube, sets: Sets, radius: float, cuts: Cuts, index: int) -> float:
    """Of leaving the domain at this step."""
    vectors, risk = tube.vectors, 0.0
    for face in range(2 * len(tube.axes)):
        axis, sign = face >> 1, 2.0 * (face & 1) - 1.0
        wall = sets.highs[DOMAIN, axis] if sign > 0 else sets.lows[DOMAIN, axis]
        margin = sign * (wall - vectors[HIGH if sign > 0 else LOW, axis])
        clearance = _CLEARANCE * radius * vectors[STD, axis]
        if margin < clearance and (cuts.growing or cuts.counts[index] > 0):
            _set_plane(tube, axis, sign, wall, clearance)
            margin = clearance if _keeps_to_plane(tube, cuts, index) else margin
        risk += crossing_risk(margin, vectors[STD, axis], radius)
    return risk


@compiled_inline
def _set_plane(tube: Tube, axis: int, sign: float, wall: float, clearance: float) -> None:
    """Starts that keep to `tube.plane` are now `clearance` or more from the wall, less noise."""
    size, own = len(tube.axes), 0.0
    for k in range(size):
        tube.plane[k] = sign * tube.generators[k, axis]
        own += abs(tube.generators[k, axis])
    room, reach = sign * (wall - tube.vectors[CENTER, axis]), tube.vectors[SIZE, axis]
    rounding = gamma(size + 6) * (abs(room) + reach + clearance) + TINY
    tube.plane[size] = room - (reach - own) - clearance - rounding


@compiled_inline
def _keeps_to_plane(tube: Tube, cuts: Cuts, index: int) -> bool:
    planes, count, size = cuts.planes[index], cuts.counts[index], len(tube.axes)
    for plane in range(count):
        if implies(planes[plane], tube.plane):
            return True
    own = 0.0
    for k in range(size):
        own += abs(tube.plane[k])
    # A plane that leaves only a corner of the cell is not worth keeping.
    if not (cuts.growing and count < len(planes) - 1 and tube.plane[size] > -0.6 * own):
        return False
    cuts.counts[index] = add_cut(planes, count, tube.plane)
    return implies(planes[cuts.counts[index] - 1], tube.plane)
