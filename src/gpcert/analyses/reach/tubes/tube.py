"""One cross-section of a tube, and how it moves. Proofs: docs/proofs/tubes.md.

The state is center + Σ ε_k·generators[k] + e + n, with |ε_k| ≤ 1. The first generators are those of
the start, and the rest hold the errors of the last few steps, in a ring. Older errors e lie in one
ellipsoid. The noise n has another, which is its bound of one standard deviation.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert.numerics.compiled import inlined_row, row
from gpcert.numerics.rounding import TINY, UP, gamma
from gpcert.sets.zonotope import (
    Axes,
    add_variances,
    fold_into_ellipsoid,
    map_generators,
    measure_spans,
    reach_along,
    squared_length,
    write_errors,
)
from gpcert.system.enclosure import PackedLoop, Workspace
from gpcert.values import Array, IntArray

# Rows of `vectors`. SIZE bounds the distance from the centre and, like LOW and HIGH, leaves out n.
CENTER, LOW, HIGH, SIZE, STD, NEW_STD, SPARE, OTHER_SPARE = range(8)
# A step's errors may be round: their ε have a length of at most 1, and not only each of them.
STRAIGHT, ROUND, LAST_ROUND = range(3)


class Tube(NamedTuple):
    """One thread's cross-section. `rows` is `noise`, `errors` and `generators`, in turn."""

    axes: Axes
    metric: Array  # how sizes are compared when sets are merged; any would be as sound
    vectors: Array
    rows: Array
    noise: Array
    errors: Array
    generators: Array
    kinds: IntArray  # of each generator, if the tube may have round errors; otherwise empty
    # Scratch space.
    gathered: Array
    matrix: Array
    plane: Array
    cells: IntArray


def new_tube(loop: PackedLoop, metric: Array, memory: int, *, round_errors: bool = False) -> Tube:
    """Room for the errors of `memory` steps."""
    size = len(loop.states)
    rows = np.zeros((5 * size + memory * len(loop.graph.columns), size))
    noise, errors, generators = np.split(rows, [size, 2 * size])
    matrix, cells = np.zeros((size, size)), np.zeros((3, len(loop.rows)), np.int64)
    axes, vectors, plane = loop.graph.axes, np.zeros((8, size)), np.zeros(size + 1)
    kinds = np.zeros(len(generators) if round_errors else 0, np.int64)
    gathered = np.zeros((len(kinds), size))
    return Tube(
        axes,
        metric,
        vectors,
        rows,
        noise,
        errors,
        generators,
        kinds,
        gathered,
        matrix,
        plane,
        cells,
    )


@row
def _generators_reach(tube: Tube, count: int, direction: Array) -> float:
    if len(tube.kinds) == 0:
        return reach_along(tube.axes, direction, tube.generators, count, count)
    reach = squares = 0.0
    for k in range(count):
        along = 0.0
        for axis in range(len(tube.axes)):
            along += direction[axis] * tube.generators[k, axis]
        if tube.kinds[k] == STRAIGHT:
            reach += abs(along)
        else:
            squares += along * along
        if tube.kinds[k] == LAST_ROUND:
            reach, squares = reach + math.sqrt(squares), 0.0
    return reach


@row
def measure(tube: Tube, count: int) -> None:
    """Fill in the bounds along the axes, given the number of generators."""
    axes, vectors = tube.axes, tube.vectors
    measure_spans(axes, tube.noise, 0, len(axes), vectors[STD])
    measure_spans(axes, tube.errors, 0, len(axes), vectors[SPARE])
    measure_spans(axes, tube.generators, count, count, vectors[SIZE])
    for i in range(len(axes)):
        if len(tube.kinds):
            for j in range(len(axes)):
                vectors[OTHER_SPARE, j] = 1.0 if j == i else 0.0
            vectors[SIZE, i] = _generators_reach(tube, count, vectors[OTHER_SPARE]) * UP + TINY
        reach = (vectors[SIZE, i] + vectors[SPARE, i]) * UP + gamma(2) * abs(vectors[CENTER, i])
        vectors[LOW, i], vectors[HIGH, i] = vectors[CENTER, i] - reach, vectors[CENTER, i] + reach
        vectors[SIZE, i] = reach


@row
def project(tube: Tube, count: int, direction: Array, origin: Array) -> tuple[float, float, float]:
    """direction·(x − origin) is a middle ± a reach, plus noise of at most some std."""
    axes, middle, size, noise_size = tube.axes, 0.0, 0.0, 0.0
    for i in range(len(axes)):
        offset = tube.vectors[CENTER, i] - origin[i]
        middle += direction[i] * offset
        size += abs(direction[i]) * (abs(offset) + tube.vectors[SIZE, i])
        noise_size += abs(direction[i]) * tube.vectors[STD, i]
    reach = _generators_reach(tube, count, direction)
    reach += reach_along(axes, direction, tube.errors, 0, len(axes))
    std = reach_along(axes, direction, tube.noise, 0, len(axes))
    rounding = gamma(count + 2 * len(axes) + 6)
    return middle, (reach + rounding * size) * UP + TINY, (std + rounding * noise_size) * UP + TINY


@inlined_row
def confine(tube: Tube, count: int, radius: float) -> int:
    """Append the generators of an ellipsoid that holds e + n, for n within `radius`.

    Returns the new count.
    """
    size, errors, noise = len(tube.axes), TINY, TINY
    for k in range(size):
        errors += squared_length(tube.axes, tube.metric, tube.errors[k])
        noise += squared_length(tube.axes, tube.metric, tube.noise[k])
    # For any ratio p, a sum of ellipsoids lies in that of (1 + p)·Q + (1 + 1/p)·Q′.
    ratio = radius * math.sqrt(noise / errors)
    of_errors, of_noise = math.sqrt(1 + ratio) * UP, radius * math.sqrt(1 + 1 / ratio) * UP
    for k in range(size):
        for i in range(size):
            tube.generators[count + k, i] = of_errors * tube.errors[k, i]
            tube.generators[count + size + k, i] = of_noise * tube.noise[k, i]
    return count + 2 * size


@inlined_row
def advance(tube: Tube, count: int, first: int, columns: Axes, step: Workspace) -> None:
    """Move the tube by an enclosure of its step, and add noise of `NEW_STD`.

    The step's errors become the generators from `first` on, and displace any that are there.
    """
    axes, size, slot = tube.axes, len(tube.axes), tube.generators[first : first + len(columns)]
    map_generators(axes, step.slope, tube.rows, 2 * size + count, tube.vectors[SPARE])
    add_variances(axes, tube.vectors[NEW_STD], tube.noise, tube.matrix)
    if first < count:
        fold_into_ellipsoid(axes, tube.metric, slot, tube.errors, tube.matrix)
    write_errors(axes, columns, step.slope, step.error, step.spans, slot)
    for i in range(size):
        tube.vectors[CENTER, i] = step.value[i]
