"""Mapping a set, or merging its parts into an ellipsoid, loses no point of it.

Derivation: docs/proofs/tubes.md. A set is a zonotope plus an ellipsoid, with a generator in each
row: center + Σ_{k < boxes} ε_k·generators[k] + Σ_{boxes ≤ k < count} ξ_k·generators[k], over all
|ε_k| ≤ 1 and ‖ξ‖₂ ≤ 1. `axes` is any tuple as long as the dimension, which lets loops be unrolled.
"""

import math

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma

Axes = tuple[int, ...]
# Far above underflow, even when squared and divided by another such size.
_SMALLEST_SIZE = 1e-70


@compiled_inline
def measure_spans(axes: Axes, generators: Array, boxes: int, count: int, spans: Array) -> None:
    """Upper bounds on how far the set reaches from its centre along each axis."""
    for axis in range(len(axes)):
        straight = squares = 0.0
        for k in range(boxes):
            straight += abs(generators[k, axis])
        for k in range(boxes, count):
            squares += generators[k, axis] * generators[k, axis]
        spans[axis] = (straight + math.sqrt(squares)) * UP + TINY


@compiled_inline
def reach_along(axes: Axes, direction: Array, generators: Array, boxes: int, count: int) -> float:
    """The largest direction·(x − center) on the set, as computed.

    Its error is at most γ(count + dimension + 4)·Σ|direction|·spans + TINY.
    """
    straight = squares = 0.0
    for k in range(count):
        along = 0.0
        for axis in range(len(axes)):
            along += direction[axis] * generators[k, axis]
        if k < boxes:
            straight += abs(along)
        else:
            squares += along * along
    return straight + math.sqrt(squares)


@compiled_inline
def map_generators(axes: Axes, matrix: Array, generators: Array, count: int) -> None:
    """Multiply each generator by the square part of `matrix`.

    The set moves by at most γ(dimension)·|matrix|·spans through rounding; see `write_errors`.
    """
    before = scratch(axes)
    for k in range(count):
        for axis in range(len(axes)):
            before[axis] = generators[k, axis]
        for axis in range(len(axes)):
            total = 0.0
            for other in range(len(axes)):
                total += matrix[axis, other] * before[other]
            generators[k, axis] = total


@compiled_inline
def write_errors(
    axes: Axes, columns: Axes, slope: Array, error: Array, spans: Array, generators: Array
) -> None:
    """A step's errors as generators, one for each column of `slope`.

    The first are a box of `error` and the rounding of `map_generators`, on a set of these `spans`.
    The rest are the columns of `slope` beyond its square part.
    """
    size = len(axes)
    for axis in range(size):
        moved = 0.0
        for other in range(size):
            moved += abs(slope[axis, other]) * spans[other]
        for column in range(len(columns)):
            generators[column, axis] = slope[axis, column] if column >= size else 0.0
        generators[axis, axis] = (error[axis] + gamma(size + 1) * moved) * UP + TINY


@compiled_inline
def squared_length(axes: Axes, metric: Array, vector: Array) -> float:
    """‖metric·vector‖², as computed."""
    squares = 0.0
    for line in range(len(axes)):
        total = 0.0
        for axis in range(len(axes)):
            total += metric[line, axis] * vector[axis]
        squares += total * total
    return squares


@compiled_inline
def fold_into_ellipsoid(
    axes: Axes, metric: Array, parts: Array, ellipsoid: Array, group: int = 1
) -> None:
    """Grow an ellipsoid, given by as many generators as axes, to hold its sum with the parts.

    Each part is an ellipsoid of `group` generators: by default, a segment. For any positive sizes s
    with sum S, a sum of sets with matrices Q lies in that of S·Σ Q/s, by Cauchy–Schwarz. Their
    lengths in `metric` are the best sizes. Unlike a box, an ellipsoid loses nothing when it is
    later rotated. A failure leaves NaN.
    """
    size, squares, matrix = len(axes), 0.0, scratch(axes, axes)
    for k in range(size):
        squares += squared_length(axes, metric, ellipsoid[k])
    total = math.sqrt(squares) + _SMALLEST_SIZE
    _shape_of(size, ellipsoid, 1.0 / total, matrix)
    for first in range(0, len(parts), group):
        squares = 0.0
        for k in range(first, first + group):
            squares += squared_length(axes, metric, parts[k])
        length = math.sqrt(squares) + _SMALLEST_SIZE
        total, weight = total + length, 1.0 / length
        for k in range(first, first + group):
            for i in range(size):
                for j in range(i + 1):
                    matrix[i, j] += weight * parts[k, i] * parts[k, j]
    _factorise(size, matrix, total, ellipsoid)


@compiled_inline
def add_variances(axes: Axes, stds: Array, columns: Array, ellipsoid: Array) -> None:
    """Grow an ellipsoid whose matrix is a covariance, by diag(stds²) + columns·columnsᵀ or more."""
    matrix = scratch(axes, axes)
    _shape_of(len(axes), ellipsoid, 1.0, matrix)
    for axis in range(len(axes)):
        matrix[axis, axis] += stds[axis] * stds[axis]
        for other in range(axis + 1):
            for k in range(columns.shape[1]):
                matrix[axis, other] += columns[axis, k] * columns[other, k]
    _factorise(len(axes), matrix, 1.0, ellipsoid)


@compiled_inline
def _shape_of(size: int, ellipsoid: Array, scale: float, matrix: Array) -> None:
    """The lower triangle of the ellipsoid's matrix, times `scale`."""
    for i in range(size):
        for j in range(i + 1):
            entry = 0.0
            for k in range(size):
                entry += ellipsoid[k, i] * ellipsoid[k, j]
            matrix[i, j] = entry * scale


@compiled_inline
def _factorise(size: int, matrix: Array, scale: float, ellipsoid: Array) -> None:
    """Generators of an ellipsoid that holds that of scale·matrix."""
    # Forming and factorising the matrix errs by a few γ·√(Q_ii·Q_jj), which the diagonal covers.
    for j in range(size):
        for i in range(j, size):
            entry = matrix[i, j] * scale
            if i == j:
                entry = entry * UP + _SMALLEST_SIZE**2
            for k in range(j):
                entry -= ellipsoid[k, i] * ellipsoid[k, j]
            ellipsoid[j, i] = math.sqrt(entry) if i == j else entry / ellipsoid[j, j]
        for i in range(j):
            ellipsoid[j, i] = 0.0
