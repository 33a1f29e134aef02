"""A point is held to keep to a cell's planes, or one plane to imply another, only if it does.

Derivation: docs/proofs/stability.md.

A cell is middle + radius·ε, as `midpoint_radius` gives them, with |ε| ≤ 1. A plane is a row (a, b)
and keeps a·ε ≤ b. Planes are stored in single precision, and are exact as stored.
"""

import numpy as np
from numpy.typing import NDArray

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled
from gpcert.proof.arithmetic.rounding import TINY, gamma, midpoint_radius

Planes = NDArray[np.float32]

# A stored plane is tighter than it need be by this share of its size, so that it still implies
# what another machine's rounding asks for.
_MARGIN = 1e-6


@compiled
def within_cuts(planes: Planes, low: Array, high: Array, point: Array) -> bool:
    """Whether a point of the cell certainly keeps to all the planes."""
    for plane in range(len(planes)):
        total = size = 0.0
        for axis in range(len(point)):
            middle, radius = midpoint_radius(low[axis], high[axis])
            term = planes[plane, axis] * ((point[axis] - middle) / radius)
            total, size = total + term, size + abs(term)
        if not total + gamma(len(point) + 4) * size + TINY <= planes[plane, -1]:
            return False
    return True


@compiled
def implies(known: Planes | Array, wanted: Planes | Array) -> bool:
    """Whether every ε of the cell that keeps to the plane `known` keeps to `wanted`.

    For any t ≥ 0, wanted·ε ≤ t·b + ‖wanted − t·known‖₁, and the best t zeroes one coordinate.
    """
    size = len(known) - 1
    for pivot in range(size):
        scale = np.float64(wanted[pivot]) / np.float64(known[pivot])
        if not 0 <= scale < 1e300:
            continue
        highest = scale * known[size]
        magnitude = abs(highest)
        for axis in range(size):
            highest += abs(wanted[axis] - scale * known[axis])
            magnitude += abs(wanted[axis]) + abs(scale * known[axis])
        if highest + gamma(size + 4) * magnitude + TINY <= wanted[size]:
            return True
    return False


@compiled
def add_cut(planes: Planes, count: int, wanted: Array) -> int:
    """Store a plane that implies `wanted`, in place of any that it makes redundant.

    Returns the new count. The caller leaves one row of `planes` free.
    """
    size, scale = len(wanted) - 1, TINY
    for axis in range(size):
        scale += abs(wanted[axis])
    for axis in range(size):
        planes[count, axis] = wanted[axis] / scale
    planes[count, size] = max(wanted[size] / scale - _MARGIN, -2.0)
    kept = 0
    for plane in range(count + 1):
        if plane == count or not implies(planes[count], planes[plane]):
            for axis in range(size + 1):
                planes[kept, axis] = planes[plane, axis]
            kept += 1
    return kept
