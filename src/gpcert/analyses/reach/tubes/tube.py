"""One cross-section of a tube, and how it moves. Proofs: docs/proofs/tubes.md.

The state is center + Σ ε_k·generators[k] + e + n. Each |ε_k| ≤ 1, the old errors e lie in the
ellipsoid of `shapes[ERRORS]`, and the noise n has a covariance bound `shapes[NOISE]`. The first
generators are those of the start. The rest hold the errors of the last few steps, in a ring.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert.numerics.compiled import inlined_row, row
from gpcert.numerics.rounding import TINY, UP, gamma
from gpcert.sets.zonotope import Axes, reach_along
from gpcert.values import Array, IntArray

# `shapes` has a third matrix as scratch space.
ERRORS, NOISE, _SCRATCH = range(3)
# Rows of `vectors`. LOW and HIGH bound all but the noise. `SIZE` bounds |state − center|, likewise.
CENTER, LOW, HIGH, SIZE, STD, NEW_ERROR, NEW_STD, _MAPPED = range(8)


class Tube(NamedTuple):
    """One thread's cross-section."""

    axes: Axes
    weights: Array  # how much a unit of each state counts when sets are merged
    vectors: Array
    generators: Array
    shapes: Array
    cells: IntArray  # scratch space for the noise table


def new_tube(weights: Array, inputs: int, variables: int, memory: int) -> Tube:
    """Room for the errors of `memory` steps."""
    size = len(weights)
    generators = np.zeros((2 * size + memory * (size + inputs), size))
    shapes, cells = np.zeros((3, size, size)), np.zeros((3, variables), np.int64)
    return Tube((0,) * size, weights, np.zeros((8, size)), generators, shapes, cells)


@inlined_row
def measure(tube: Tube, count: int) -> None:
    """Fill in the bounds along the axes, given the number of generators."""
    vectors = tube.vectors
    for i in range(len(tube.axes)):
        vectors[SIZE, i] = math.sqrt(tube.shapes[ERRORS, i, i])
    for k in range(count):
        for i in range(len(tube.axes)):
            vectors[SIZE, i] += abs(tube.generators[k, i])
    for i in range(len(tube.axes)):
        reach = vectors[SIZE, i] = vectors[SIZE, i] * UP + gamma(2) * abs(vectors[CENTER, i])
        vectors[LOW, i], vectors[HIGH, i] = vectors[CENTER, i] - reach, vectors[CENTER, i] + reach
        vectors[STD, i] = math.sqrt(tube.shapes[NOISE, i, i]) * UP


@row
def product_upper(axes: Axes, matrix: Array, left: Array, right: Array) -> float:
    """An upper bound on |leftᵀ·matrix·right|."""
    total = size = 0.0
    for i in range(len(axes)):
        for j in range(len(axes)):
            term = left[i] * matrix[i, j] * right[j]
            total, size = total + term, size + abs(term)
    return (abs(total) + gamma(len(axes) ** 2 + 2) * size) * UP + TINY


@row
def project(tube: Tube, count: int, direction: Array, origin: Array) -> tuple[float, float, float]:
    """direction·(x − origin) is within a radius of a middle, but for noise with at most some std."""
    axes, middle, size = tube.axes, 0.0, 0.0
    for i in range(len(axes)):
        offset = tube.vectors[CENTER, i] - origin[i]
        middle += direction[i] * offset
        size += abs(direction[i]) * (abs(offset) + tube.vectors[SIZE, i])
    radius = reach_along(axes, direction, tube.generators, count, count)
    radius += math.sqrt(product_upper(axes, tube.shapes[ERRORS], direction, direction))
    std = math.sqrt(product_upper(axes, tube.shapes[NOISE], direction, direction))
    return middle, (radius + gamma(count + len(axes) + 4) * size) * UP, std * UP


@inlined_row
def confine(tube: Tube, count: int, radius: float) -> None:
    """After the generators, write those of an ellipsoid that holds e + n, for n within `radius`."""
    size, shapes, factor = len(tube.axes), tube.shapes, tube.generators[count:]
    errors, noise = _extent(tube, ERRORS), radius * _extent(tube, NOISE) + TINY
    total = (errors + noise) * UP
    of_errors, of_noise = total / errors, total / noise * radius * radius
    for j in range(size):
        scale = 0.0
        for i in range(size):
            rest = of_errors * shapes[ERRORS, i, j] + of_noise * shapes[NOISE, i, j]
            if i == j:
                # Raising the diagonal covers the rounding of the sum and of Cholesky's method.
                rest = rest * UP + TINY
            for k in range(j):
                rest -= factor[k, i] * factor[k, j]
            if i == j:
                scale = 1 / math.sqrt(rest)
            factor[j, i] = rest * scale if i >= j else 0.0


@inlined_row
def advance(tube: Tube, count: int, slot: int, columns: Axes, slope: Array, spans: Array) -> None:
    """Map all but the centre by `slope`, and add the step's error and noise.

    The new generators go from `slot` on. If that is below `count`, they displace the oldest.
    """
    size, vectors, generators = len(tube.axes), tube.vectors, tube.generators
    for k in range(count):
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += slope[i, j] * generators[k, j]
            vectors[_MAPPED, i] = total
        for i in range(size):
            generators[k, i] = vectors[_MAPPED, i]
    for which in (ERRORS, NOISE):
        _map_shape(tube, which, slope)
    if slot < count:
        _absorb(tube, slot, slot + len(columns))
    for i in range(size):
        tube.shapes[NOISE, i, i] = (tube.shapes[NOISE, i, i] + vectors[NEW_STD, i] ** 2) * UP
        magnitude = 0.0
        for j in range(size):
            magnitude += abs(slope[i, j]) * spans[j]
            generators[slot + j, i] = 0.0
        generators[slot + i, i] = (vectors[NEW_ERROR, i] + gamma(size) * magnitude) * UP + TINY
        for j in range(size, len(columns)):
            generators[slot + j, i] = slope[i, j]


@inlined_row
def _extent(tube: Tube, which: int) -> float:
    """A positive measure of an ellipsoid's size. Any other would be as sound."""
    total = TINY
    for i in range(len(tube.axes)):
        total += tube.shapes[which, i, i] * tube.weights[i] ** 2
    return math.sqrt(total)


@inlined_row
def _map_shape(tube: Tube, which: int, slope: Array) -> None:
    """Replace the shape Q by a matrix that is at least slope·Q·slopeᵀ."""
    size, shapes = len(tube.axes), tube.shapes
    for i in range(size):
        squares = 0.0
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += slope[i, k] * shapes[which, k, j]
            shapes[_SCRATCH, i, j] = total
            squares += slope[i, j] ** 2 * shapes[which, j, j]
        tube.vectors[_MAPPED, i] = size * size * gamma(2 * size + 2) * squares + TINY
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += shapes[_SCRATCH, i, k] * slope[j, k]
            shapes[which, i, j] = shapes[which, j, i] = total
        shapes[which, i, i] += tube.vectors[_MAPPED, i]


@inlined_row
def _absorb(tube: Tube, first: int, stop: int) -> None:
    """Widen the ellipsoid of old errors to hold these generators too."""
    size, shape, generators = len(tube.axes), tube.shapes[ERRORS], tube.generators
    total = _extent(tube, ERRORS)
    share = 1 / total
    for i in range(size):
        for j in range(i + 1):
            shape[i, j] *= share
    for k in range(first, stop):
        squares = TINY
        for i in range(size):
            squares += (generators[k, i] * tube.weights[i]) ** 2
        length = math.sqrt(squares)
        total, share = total + length, 1 / length
        for i in range(size):
            for j in range(i + 1):
                shape[i, j] += generators[k, i] * share * generators[k, j]
    total *= UP
    for i in range(size):
        for j in range(i + 1):
            shape[i, j] = shape[j, i] = shape[i, j] * total
        shape[i, i] = shape[i, i] * UP + TINY
