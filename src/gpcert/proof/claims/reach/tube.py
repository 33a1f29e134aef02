"""One cross-section of a tube, and how it moves. Proofs: docs/proofs/tubes.md.

The state is center + Σ ε_k·generators[k] + e + n, with |ε_k| ≤ 1. The first generators are those of
the start, and the rest hold the errors of the last few steps, in a ring. The errors e lie in a sum
of ellipsoids: one for all older errors and, for one fixed plant, a ring of the recent steps' bands.
The noise n has another, which is its bound of one standard deviation.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.arithmetic.zonotope import (
    Axes,
    add_variances,
    fold_into_ellipsoid,
    map_generators,
    measure_spans,
    reach_along,
    write_errors,
)
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace

# Rows of `vectors`. SIZE bounds the distance from the centre and, like LOW and HIGH, leaves out n.
CENTER, LOW, HIGH, SIZE, STD, NEW_STD, SPARE, OTHER_SPARE = range(8)


class Tube(NamedTuple):
    """One thread's cross-section. `rows` is `noise`, `errors` and `generators`, in turn."""

    axes: Axes
    metric: Array  # how sizes are compared when sets are merged; any would be as sound
    vectors: Array
    rows: Array
    noise: Array
    errors: Array  # each ellipsoid has as many generators as there are axes
    generators: Array
    # Scratch space.
    matrix: Array
    plane: Array
    cells: IntArray


def new_tube(loop: PackedLoop, metric: Array, memory: int, has_bands: bool) -> Tube:
    """For the errors of `memory` steps."""
    size = len(loop.states)
    ellipsoids = 2 + memory * has_bands
    rows = np.zeros(((ellipsoids + 2) * size + memory * len(loop.graph.columns), size))
    noise, errors, generators = np.split(rows, [size, ellipsoids * size])
    matrix, cells = np.zeros((size, size)), np.zeros((3, len(loop.rows)), np.int64)
    axes, vectors, plane = loop.graph.axes, np.zeros((8, size)), np.zeros(size + 1)
    return Tube(axes, metric, vectors, rows, noise, errors, generators, matrix, plane, cells)


@compiled
def measure(tube: Tube, count: int) -> None:
    """Fill in the bounds along the axes, given the number of generators."""
    axes, size, vectors = tube.axes, len(tube.axes), tube.vectors
    measure_spans(axes, tube.noise, 0, size, vectors[STD])
    measure_spans(axes, tube.generators, count, count, vectors[SIZE])
    for first in range(0, len(tube.errors), size):
        measure_spans(axes, tube.errors[first:], 0, size, vectors[SPARE])
        for i in range(size):
            vectors[SIZE, i] += vectors[SPARE, i]
    for i in range(size):
        reach = vectors[SIZE, i] * UP + gamma(2) * abs(vectors[CENTER, i])
        vectors[LOW, i], vectors[HIGH, i] = vectors[CENTER, i] - reach, vectors[CENTER, i] + reach
        vectors[SIZE, i] = reach


@compiled
def project(tube: Tube, count: int, direction: Array, origin: Array) -> tuple[float, float, float]:
    """direction·(x − origin) is a middle ± a reach, plus noise of at most some std."""
    axes, middle, size, noise_size = tube.axes, 0.0, 0.0, 0.0
    for i in range(len(axes)):
        offset = tube.vectors[CENTER, i] - origin[i]
        middle += direction[i] * offset
        size += abs(direction[i]) * (abs(offset) + tube.vectors[SIZE, i])
        noise_size += abs(direction[i]) * tube.vectors[STD, i]
    reach = reach_along(axes, direction, tube.generators, count, count)
    for first in range(0, len(tube.errors), len(axes)):
        reach += reach_along(axes, direction, tube.errors[first:], 0, len(axes))
    std = reach_along(axes, direction, tube.noise, 0, len(axes))
    rounding = gamma(count + len(tube.errors) + len(axes) + 6)
    return middle, (reach + rounding * size) * UP + TINY, (std + rounding * noise_size) * UP + TINY


@compiled
def longest_axis(tube: Tube, metric: Array, ellipsoid: Array) -> float:
    """An upper bound on ‖metric·d‖ over an ellipsoid, by Gershgorin's discs."""
    size, images, rounding, largest = len(tube.axes), tube.matrix, 0.0, 0.0
    for i in range(size):
        for k in range(size):
            images[i, k] = 0.0
            for j in range(size):
                images[i, k] += metric[i, j] * ellipsoid[k, j]
                rounding += abs(metric[i, j] * ellipsoid[k, j])
    for i in range(size):
        line = 0.0
        for j in range(size):
            entry = 0.0
            for k in range(size):
                entry += images[i, k] * images[j, k]
            line += abs(entry)
        largest = max(largest, line)
    # A NaN, which `max` may drop, is kept by the rounding.
    return math.sqrt(largest) * UP + gamma(size) * rounding + TINY


@compiled_inline
def confine(tube: Tube, count: int, radius: float) -> None:
    """After the first `count` generators, put an ellipsoid around e + n, for n within `radius`."""
    size = len(tube.axes)
    for k in range(size):
        for i in range(size):
            tube.generators[count + k, i] = radius * tube.noise[k, i]
    merged = tube.generators[count:]
    fold_into_ellipsoid(tube.axes, tube.metric, tube.errors, merged, tube.matrix, size)


@compiled_inline
def advance(tube: Tube, count: int, first: int, columns: Axes, step: Workspace) -> None:
    """Move the tube by an enclosure of its step, and add noise of `NEW_STD`.

    The step's errors become the generators from `first` on, and displace any that are there.
    """
    axes, size, slot = tube.axes, len(tube.axes), tube.generators[first : first + len(columns)]
    map_generators(
        axes, step.slope, tube.rows, size + len(tube.errors) + count, tube.vectors[SPARE]
    )
    add_variances(axes, tube.vectors[NEW_STD], tube.noise, tube.matrix)
    if first < count:
        fold_into_ellipsoid(axes, tube.metric, slot, tube.errors, tube.matrix)
    write_errors(axes, columns, step.slope, step.error, step.spans, slot)
    for i in range(size):
        tube.vectors[CENTER, i] = step.value[i]


@compiled_inline
def add_band(tube: Tube, turn: int, band: Array) -> None:
    """Put an ellipsoid in that place of the ring. What was there joins the older errors."""
    size = len(tube.axes)
    slot = tube.errors[(1 + turn) * size : (2 + turn) * size]
    fold_into_ellipsoid(tube.axes, tube.metric, slot, tube.errors, tube.matrix, size)
    for k in range(size):
        for i in range(size):
            slot[k, i] = band[k, i]
