"""Cells that cover the unit ball, stored as the nodes of a binary tree that were split.

Node 1 is the cube [−1, 1]ⁿ. Splitting node k, at depth d, halves axis d mod n into nodes 2k and
2k + 1. Whatever the list of splits, its leaves cover the cube, so no edit can leave a gap.
"""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray, require
from gpcert.proof.arithmetic.rounding import length_lower

MAX_DEPTH = 50
MAX_SPLITS = 200_000


class Cells(NamedTuple):
    """The boxes centers ± halves. `whole` stands for the ball itself, as the only cell."""

    nodes: IntArray
    centers: Array
    halves: Array
    whole: bool = False


def require_splits(name: str, splits: IntArray) -> None:
    # In a narrower type, children would wrap round and leave gaps.
    require(splits.dtype == np.int64, f"{name} must hold 64-bit integers")
    require(splits.ndim == 1 and len(splits) <= MAX_SPLITS, f"{name} is not a list of nodes")
    require(((splits >= 1) & (splits < 2**MAX_DEPTH)).all(), f"{name} has a node out of range")


def leaves(splits: IntArray, dimension: int) -> Cells:
    if 1 not in splits:
        return cells_of(np.ones(1, dtype=np.int64), dimension)._replace(whole=True)
    return cells_of(np.setdiff1d(children(splits), splits), dimension)


def children(nodes: IntArray) -> IntArray:
    return np.concatenate([2 * nodes, 2 * nodes + 1])


def cells_of(nodes: IntArray, dimension: int) -> Cells:
    """Those of the nodes that may meet the ball. The arithmetic is exact."""
    depths = np.frexp(nodes)[1] - 1
    centers, halves = np.zeros((len(nodes), dimension)), np.ones((len(nodes), dimension))
    for depth in range(depths.max(initial=0)):
        deeper, axis = depths > depth, depth % dimension
        upper = (nodes[deeper] >> (depths[deeper] - depth - 1)) & 1
        halves[deeper, axis] *= 0.5
        centers[deeper, axis] += (2 * upper - 1) * halves[deeper, axis]
    near = length_lower(np.maximum(np.abs(centers) - halves, 0.0)) <= 1
    return Cells(nodes[near], centers[near], halves[near])
