"""A posterior's mean and standard deviation on a grid, with cubic interpolation between the nodes.

For long simulations: the cost of a point no longer depends on the data or on the kernel.
"""

import math

import numpy as np

from gpcert.gp.predictor import Predictor
from gpcert.numerics.compiled import entry, summing_row
from gpcert.numerics.threads import for_chunks
from gpcert.values import Array, IntArray

MAX_VARIABLES = 4
# In standard deviations, noise included: along each axis, and in all.
_AXIS_TOLERANCE, _TOLERANCE = 0.004, 0.01
_MAX_NODES = 2**19
_MAX_CELLS = 2**12
_AXIS_PROBES = 256
_MARGIN = 0.02


class Table:
    """Has the `predict` of its predictor, which still answers for points outside the box."""

    def __init__(
        self, predictor: Predictor, noise_variance: float, low: Array, high: Array, cells: IntArray
    ) -> None:
        self._predictor, self._noise_variance = predictor, noise_variance
        self._axes = np.flatnonzero(cells)
        steps = (high - low)[self._axes] / cells[self._axes]
        self._origin, self._scales = low[self._axes] - steps, 1 / steps
        self._lengths = cells[self._axes] + 3
        self._values = np.empty((math.prod(self._lengths), 2))

        def fill(_: int, start: int, stop: int) -> None:
            nodes = np.tile(low, (stop - start, 1))
            positions = np.column_stack(np.unravel_index(np.arange(start, stop), self._lengths))
            nodes[:, self._axes] = self._origin + steps * positions
            self._values[start:stop] = _mean_and_std(predictor, noise_variance, nodes)

        for_chunks(fill, len(self._values), 4096)

    def predict(self, points: Array) -> tuple[Array, Array]:
        positions = np.ascontiguousarray(points.T[self._axes])
        positions -= self._origin[:, None]
        positions *= self._scales[:, None]
        means, stds = found = np.empty((2, len(points)))
        weights = np.ones((MAX_VARIABLES, 4))
        _interpolate(self._values.ravel(), self._lengths, positions, weights, found)
        variances = np.maximum(stds * stds - self._noise_variance, 0.0)
        if (outside := np.isnan(means)).any():
            means[outside], variances[outside] = self._predictor.predict(points[outside])
        return means, variances


def tabulate(
    predictor: Predictor, noise_variance: float, probes: Array, evaluations: float
) -> Table | None:
    """A table over the box of the `probes`, within 1% of a standard deviation at each of them.

    None if there is none that would speed up so many `evaluations`.
    """
    if not noise_variance > 0:
        return None
    low, high = probes.min(axis=0), probes.max(axis=0)
    margins = _MARGIN * (high - low) + 1e-9 * np.abs(low) + 1e-100
    low, high = low - margins, high + margins
    axes = np.flatnonzero(predictor.covariances.kernel.sees)
    # A point costs the predictor about as much for each row as the table for two nodes.
    if not 0 < len(axes) <= MAX_VARIABLES or predictor.size < max(4 ** len(axes) / 2, 48):
        return None
    cells = np.zeros(len(low), dtype=np.int64)
    for axis in axes:
        side = np.eye(len(low))[axis] * (high - low)
        cells[axis] = _cells_along(predictor, noise_variance, probes[:_AXIS_PROBES], side)
        if math.prod(cells[cells > 0] + 3.0) > min(_MAX_NODES, evaluations / 4):
            return None
    table = Table(predictor, noise_variance, low, high, cells)
    exact, found = (_mean_and_std(each, noise_variance, probes) for each in (predictor, table))
    return table if (np.abs(found - exact) <= _TOLERANCE * exact[:, 1:]).all() else None


def _mean_and_std(predictor: Predictor | Table, noise_variance: float, points: Array) -> Array:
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
        cells = math.ceil(cells * min(max(excess**0.25, 1.15), 3.0))
    return cells


@entry
def _interpolate(
    values: Array, lengths: IntArray, positions: Array, weights: Array, found: Array
) -> None:
    """Lagrange's cubic through four nodes on each axis. NaN outside the box."""
    count = len(lengths)
    # Axes that the table lacks come first, and have one node of weight 1.
    taps = (4 if count > 3 else 1, 4 if count > 2 else 1, 4 if count > 1 else 1)
    third = 2 * lengths[count - 1]
    second = third * lengths[max(count - 2, 0)]
    strides = (second * lengths[max(count - 3, 0)], second, third)
    for point in range(positions.shape[1]):
        corner, inside = 0, True
        for axis in range(count):
            position = positions[axis, point]
            inside = inside and 1 <= position < lengths[axis] - 2
            cell = int(position) if inside else 1
            corner = corner * lengths[axis] + cell - 1
            t, slot = position - cell, axis + MAX_VARIABLES - count
            inner, outer = t * (t - 1) * (1 / 6), (t + 1) * (t - 2) * 0.5
            weights[slot, 0], weights[slot, 1] = inner * (2 - t), outer * (t - 1)
            weights[slot, 2], weights[slot, 3] = -outer * t, inner * (t + 1)
        mean, std = _weighted_sums(values, 2 * corner, strides, taps, weights)
        found[0, point], found[1, point] = mean if inside else np.nan, std


@summing_row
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
