"""Zonotopes, with an optional ellipsoid added, as rows of generators.

A set is center + Σ_{k < boxes} ε_k·generators[k] + Σ_{boxes ≤ k < count} ξ_k·generators[k], over
all |ε_k| ≤ 1 and ‖ξ‖₂ ≤ 1. `axes` is any tuple as long as the dimension, which unrolls the loops.
"""

import math

from gpcert.numerics.compiled import inlined_row, row
from gpcert.numerics.rounding import TINY, UP
from gpcert.values import Array

Axes = tuple[int, ...]


@row
def measure_spans(axes: Axes, generators: Array, boxes: int, count: int, spans: Array) -> None:
    """Upper bounds on how far the set reaches from its centre along each axis."""
    for axis in range(len(axes)):
        straight = squares = 0.0
        for k in range(boxes):
            straight += abs(generators[k, axis])
        for k in range(boxes, count):
            squares += generators[k, axis] * generators[k, axis]
        spans[axis] = (straight + math.sqrt(squares)) * UP + TINY


@inlined_row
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
