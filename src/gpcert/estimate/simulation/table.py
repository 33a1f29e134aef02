"""A posterior's mean and standard deviation on a grid, with cubic interpolation between the nodes.

For long simulations: the cost of a point no longer depends on the data or on the kernel.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_sum, entry_point
from gpcert._jit.scratch import scratch
from gpcert.model.gp.predictor import Predictor

MAX_VARIABLES = 4
# The error allowed along one axis, and in all, in standard deviations of the next state.
_AXIS_TOLERANCE, _TOLERANCE = 0.004, 0.01
_MAX_NODES = 2**19
_MAX_CELLS = 2**12
_AXIS_PROBES = 256
_MARGIN = 0.02
# The cost of interpolating, in the unit of a predictor's `cost`: for a point, and for each node.
_POINT_COST, _NODE_COST = 1500, 40
_FOUR = (0, 0, 0, 0)  # `scratch` takes each length as a tuple that long

# A point's position among an axis's nodes is (x[variable] − origin)·scale.
_AXIS = np.dtype([("variable", "i8"), ("length", "i8"), ("origin", "f8"), ("scale", "f8")])


class InterpolationTable(NamedTuple):
    axes: Any
    values: Array  # the mean and the standard deviation, noise included, at each node in turn

    def at(self, points: Array) -> Array:
        """A row for each point: the mean and the standard deviation, or NaN outside the table."""
        found = np.empty((len(points), 2))
        _interpolate_points(self, np.array(points.T, order="C"), found)
        return found


NO_TABLE = InterpolationTable(np.zeros(0, _AXIS), np.zeros(0))


def tabulate(
    predictor: Predictor, noise_variance: float, probes: Array, evaluations: float
) -> InterpolationTable | None:
    """A table over the box of the `probes`, within 1% of a standard deviation at each of them.

    None if there is none that would speed up so many `evaluations`.
    """
    if not noise_variance > 0:
        return None
    low, high = probes.min(axis=0), probes.max(axis=0)
    margins = _MARGIN * (high - low) + 1e-9 * np.abs(low) + 1e-100
    low, high = low - margins, high + margins
    axes = np.flatnonzero(predictor.kernel.sees)
    cost = _POINT_COST + _NODE_COST * 4 ** len(axes)
    if not 0 < len(axes) <= MAX_VARIABLES or predictor.packed.cost < cost:
        return None
    cells = np.zeros(len(low), dtype=np.int64)
    for axis in axes:
        side = np.eye(len(low))[axis] * (high - low)
        cells[axis] = _cells_along(predictor, noise_variance, probes[:_AXIS_PROBES], side)
        if math.prod(cells[cells > 0] + 3.0) > min(_MAX_NODES, evaluations / 4):
            return None
    table = _table_over(predictor, noise_variance, low, high, cells)
    exact = _mean_and_std(predictor, noise_variance, probes)
    return table if (np.abs(table.at(probes) - exact) <= _TOLERANCE * exact[:, 1:]).all() else None


def _table_over(
    predictor: Predictor, noise_variance: float, low: Array, high: Array, cells: IntArray
) -> InterpolationTable:
    variables = np.flatnonzero(cells)
    steps, lengths = (high - low)[variables] / cells[variables], cells[variables] + 3
    origin, nodes = low[variables] - steps, np.tile(low, (math.prod(lengths), 1))
    nodes[:, variables] = origin + steps * np.indices(tuple(lengths)).reshape(len(lengths), -1).T
    axes = np.array(list(zip(variables, lengths, origin, 1 / steps, strict=True)), _AXIS)
    return InterpolationTable(axes, _mean_and_std(predictor, noise_variance, nodes).ravel())


def _mean_and_std(predictor: Predictor, noise_variance: float, points: Array) -> Array:
    means, variances = predictor.predict(points)
    return np.column_stack([means, np.sqrt(variances + noise_variance)])


def _cells_along(predictor: Predictor, noise_variance: float, probes: Array, side: Array) -> int:
    """How many cells a side needs for each probe to be interpolated well at a cell's middle."""
    exact, cells = _mean_and_std(predictor, noise_variance, probes), 2
    offsets, weights = np.array([-1.5, -0.5, 0.5, 1.5]), np.array([-1, 9, 9, -1]) / 16
    while cells < _MAX_CELLS:
        around = probes + offsets[:, None, None] * side / cells
        values = _mean_and_std(predictor, noise_variance, around.reshape(-1, len(side)))
        found = np.tensordot(weights, values.reshape(4, -1, 2), 1)
        excess = (np.abs(found - exact) / exact[:, 1:]).max() / _AXIS_TOLERANCE
        if not excess > 1:
            break
        # A cubic's error falls as the fourth power of the cell's width.
        cells = math.ceil(cells * min(max(excess**0.25, 1.15), 3.0))
    return cells


@entry_point
def _interpolate_points(table: InterpolationTable, points: Array, found: Array) -> None:
    for point in range(len(found)):
        found[point, 0], found[point, 1] = interpolate(table, points, point)


@compiled
def interpolate(table: InterpolationTable, points: Array, column: int) -> tuple[float, float]:
    """Lagrange's cubic through four nodes on each axis, at one column of `points`."""
    axes, count, corner = table.axes, len(table.axes), 0
    # Axes that the table lacks come first, and have one node of weight 1.
    weights = scratch(_FOUR, _FOUR)
    weights[0, 0] = weights[1, 0] = weights[2, 0] = 1.0
    for number in range(count):
        axis = axes[number]
        position = (points[axis["variable"], column] - axis["origin"]) * axis["scale"]
        if not 1 <= position < axis["length"] - 2:
            return np.nan, np.nan
        cell = int(position)
        corner = corner * axis["length"] + cell - 1
        t, slot = position - cell, number + MAX_VARIABLES - count
        inner, outer = t * (t - 1) * (1 / 6), (t + 1) * (t - 2) * 0.5
        weights[slot, 0], weights[slot, 1] = inner * (2 - t), outer * (t - 1)
        weights[slot, 2], weights[slot, 3] = -outer * t, inner * (t + 1)
    taps = (4 if count > 3 else 1, 4 if count > 2 else 1, 4 if count > 1 else 1)
    third = 2 * axes[count - 1]["length"]
    second = third * axes[max(count - 2, 0)]["length"]
    strides = (second * axes[max(count - 3, 0)]["length"], second, third)
    return _weighted_sums(table.values, 2 * corner, strides, taps, weights)


@compiled_sum
def _weighted_sums(
    values: Array, corner: int, strides: tuple[int, ...], taps: tuple[int, ...], weights: Array
) -> tuple[float, float]:
    mean = std = 0.0
    for i in range(taps[0]):
        for j in range(taps[1]):
            for k in range(taps[2]):
                at = np.uint64(corner + i * strides[0] + j * strides[1] + k * strides[2])
                line_mean = line_std = 0.0
                for n in range(4):
                    line_mean += weights[3, n] * values[at + np.uint64(2 * n)]
                    line_std += weights[3, n] * values[at + np.uint64(2 * n + 1)]
                outer = weights[0, i] * weights[1, j] * weights[2, k]
                mean += outer * line_mean
                std += outer * line_std
    return mean, std
