"""The volume of a cell that is cut by planes is bounded from below.

Derivation: docs/proofs/stability.md.
"""

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, entry_point
from gpcert._jit.threads import for_chunks
from gpcert.proof.arithmetic.cuts import Planes
from gpcert.proof.arithmetic.rounding import TINY, UNIT

# Volumes are refined until the estimated shortfall is about this share of the region's volume.
_SHORTFALL = 6e-3
_MAX_HALVINGS = 22


def cut_volumes_lower(
    low: Array, high: Array, cuts: Planes, starts: IntArray, cells: IntArray, beside: float
) -> Array:
    """A lower bound on each of these cut cells' volumes. `beside` is the rest of the region's."""
    low, high = low[cells], high[cells]
    middle = 0.5 * low + 0.5 * high
    covering = np.prod(2 * np.maximum(high - middle, middle - low) * (1 + 8 * UNIT), axis=1)
    volumes = np.prod(high - low, axis=1)
    allowed = _SHORTFALL * (beside + 0.5 * volumes.sum()) / len(cells) / (volumes + TINY)
    allowed = np.where(allowed > 0, allowed, np.inf)  # A volume may underflow or overflow.
    shares, ranges = np.zeros(len(cells)), np.column_stack([starts[cells], starts[cells + 1]])

    def measure(_: int, start: int, stop: int) -> None:
        stack = np.zeros((_MAX_HALVINGS + 2, 2, low.shape[1] + 1))
        _kept_shares(cuts, ranges, allowed, stack, shares, start, stop)

    for_chunks(measure, len(cells), 512)
    # What the planes remove is measured on the range of ε, which is a little larger than the cell.
    return np.maximum(volumes - (1 - shares + 1e-9) * covering, 0.0)


@entry_point
def _kept_shares(
    cuts: Planes,
    ranges: IntArray,
    allowed: Array,
    stack: Array,
    shares: Array,
    start: int,
    stop: int,
) -> None:
    """For each cell, halve the pieces whose bound may be loose, and add up their bounds.

    A piece on the stack is its centre and half-widths, with its depth in the last column.
    """
    size = stack.shape[2] - 1
    for cell in range(start, stop):
        planes, top = cuts[ranges[cell, 0] : ranges[cell, 1]], 0
        for axis in range(size):
            stack[0, 0, axis], stack[0, 1, axis] = 0.0, 1.0
        stack[0, 0, size] = 0.0
        while top >= 0:
            center, halves, depth = stack[top, 0, :size], stack[top, 1, :size], stack[top, 0, size]
            share, shortfall, axis = _piece_share(planes, center, halves)
            weight = 0.5**depth
            if shortfall * weight**0.7 <= allowed[cell] or depth == _MAX_HALVINGS or axis < 0:
                shares[cell] += share * weight
                top -= 1
                continue
            halves[axis] *= 0.5
            stack[top, 0, size] += 1
            for column in range(size + 1):
                stack[top + 1, 0, column] = stack[top, 0, column]
                stack[top + 1, 1, column] = stack[top, 1, column]
            center[axis] -= halves[axis]
            stack[top + 1, 0, axis] += halves[axis]
            top += 1


@compiled
def _piece_share(planes: Planes, center: Array, halves: Array) -> tuple[float, float, int]:
    """A lower bound on the share of a piece that is kept, its likely error, and an axis to halve.

    The length that is kept along one main axis, not clamped at zero, is a concave function of the
    other coordinates. So its mean is at least its mean over their corners.
    """
    main, second, most, next_most = -1, -1, 0.0, 0.0
    for axis in range(len(center)):
        influence = 0.0
        for plane in range(len(planes)):
            influence += abs(planes[plane, axis]) * halves[axis]
        if influence > most:
            main, second, most, next_most = axis, main, influence, most
        elif influence > next_most:
            second, next_most = axis, influence
    for plane in range(len(planes)):
        least = 0.0
        for axis in range(len(center)):
            least += planes[plane, axis] * center[axis] - abs(planes[plane, axis]) * halves[axis]
        if least > planes[plane, -1]:
            return 0.0, 0.0, -1
    main, corners = max(main, 0), 1 << (len(center) - 1)
    total = clamped = 0.0
    for corner in range(corners):
        length = _kept_length(planes, center, halves, main, corner, 1.0)
        total, clamped = total + length, clamped + max(length, 0.0)
    share, at_center = max(total / corners, 0.0), _kept_length(planes, center, halves, main, 0, 0.0)
    shortfall = max(at_center, clamped / corners) - share
    return share, max(shortfall, 0.1 if share == 0 else 0.0), second


@compiled
def _kept_length(
    planes: Planes, center: Array, halves: Array, main: int, corner: int, reach: float
) -> float:
    """The share of the main axis that is kept at a corner, `reach` of the way out. At most 1."""
    bottom, top = -1.0, 1.0
    for plane in range(len(planes)):
        margin, size, bits = np.float64(planes[plane, -1]), abs(planes[plane, -1]), corner
        for axis in range(len(center)):
            place = center[axis]
            if axis != main:
                place, bits = place + reach * halves[axis] * (2 * (bits & 1) - 1), bits >> 1
            margin, size = margin - planes[plane, axis] * place, size + abs(planes[plane, axis])
        margin -= 1e-13 * size
        slope = planes[plane, main] * halves[main]
        if slope > 0:
            top = min(top, margin / slope)
        elif slope < 0:
            bottom = max(bottom, margin / slope)
        elif margin < 0:
            return -np.inf
    return 0.5 * (top - bottom)
