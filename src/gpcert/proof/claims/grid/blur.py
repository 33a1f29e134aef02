"""Weights convolve a grid's function with a Gaussian, or its derivatives, to a stated precision.

A step's noise is split in two: a Gaussian blur that a whole tile shares, and then for each node a
sum over an even lattice of blurred values. See docs/proofs/grid.md, which derives the constants.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray

MIN_PRECISION, MAX_PRECISION = 1e-9, 1e-7
MAX_BLUR = 0.64  # of the step's standard deviation
MAX_CELL = 2.5  # as a multiple of the blur's standard deviation
_LEVELS_PER_OCTAVE = 8
_QUADRATURE_NODES = 10


class BlurWeights(NamedTuple):
    """A row for each lattice point: the weights of `length` nodes from `first`, stored at `at`."""

    first: IntArray
    length: IntArray
    at: IntArray
    weights: Array  # (3, all rows' weights): of the value, and of the first two derivatives


def cutoff(precision: float) -> float:
    """A κ with P(|ξ| > κ) ≤ 2φ(κ)/κ ≤ precision."""
    return math.sqrt(-2 * math.log(6 * precision))


def spacing(precision: float) -> float:
    """The step, in blurs, of a lattice whose sums are integrals to within `precision`."""
    return 2 * math.pi * math.sqrt(1 - MAX_BLUR**2) / math.sqrt(2 * math.log(2 / precision))


def blur_for(least_std: Array, widest_cell: float) -> Array:
    """The widest blur that each standard deviation allows, or NaN if none is wide enough.

    Blurs come from a geometric series, so that many tiles share their weights.
    """
    smallest = widest_cell / MAX_CELL
    # The allowance keeps rounding from choosing a blur that is too wide.
    levels = np.floor(_LEVELS_PER_OCTAVE * np.log2(MAX_BLUR * least_std / smallest) - 1e-6)
    usable = (levels >= 0) & (levels < 32 * _LEVELS_PER_OCTAVE)
    return np.where(usable, smallest * np.exp2(levels / _LEVELS_PER_OCTAVE), np.nan)


def blur_weights(nodes: Array, blur: float, lattice: Array, reach: float) -> BlurWeights:
    """For lattice points measured in blurs from the first node, cut off `reach` blurs away."""
    places = (nodes - nodes[0]) / blur
    first = np.maximum(np.searchsorted(places, lattice - reach, side="right") - 1, 0)
    last = np.minimum(np.searchsorted(places, lattice + reach), len(nodes) - 1)
    count = last - first + 1
    at = np.cumsum(count) - count
    owner = np.repeat(np.arange(len(lattice)), count)
    node = np.arange(len(owner)) + (first - at)[owner]

    # Each weight has a part from the cell after its node, and a part from the cell before.
    begin = places[node] - lattice[owner]
    width = (nodes[np.minimum(node + 1, last[owner])] - nodes[node]) / blur
    weights = np.zeros((3, len(node) + 1))
    for root, mass in zip(*np.polynomial.legendre.leggauss(_QUADRATURE_NODES), strict=True):
        share = 0.5 * (1 + root)
        z = begin + share * width
        density = np.exp(-0.5 * z * z) * width * (0.5 * mass / math.sqrt(2 * math.pi))
        terms = np.array([density, z * density, (z * z - 1) * density])
        weights[:, :-1] += (1 - share) * terms
        weights[:, 1:] += share * terms
    return BlurWeights(first, count, at, weights[:, :-1])


def joined(parts: list[BlurWeights]) -> BlurWeights:
    """The rows of several tables, one after another."""
    offsets = np.cumsum([0] + [part.weights.shape[1] for part in parts[:-1]])
    return BlurWeights(
        np.concatenate([part.first for part in parts]),
        np.concatenate([part.length for part in parts]),
        np.concatenate([part.at + offset for part, offset in zip(parts, offsets, strict=True)]),
        np.hstack([part.weights for part in parts]),
    )
