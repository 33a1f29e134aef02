"""One round of a search over a tree of cells.

A leaf is *open* while dividing it might prove more. A round divides the open leaves that seem to
hold the most unproved volume.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.search.tree import GrowingTree

# Each chosen cell is halved twice before its parts are tried, since most halves would fail too.
_HALVINGS = 2
# A second halving along the same axis is expected to gain this share of what the first did.
_SECOND_HALVING_GAIN = 0.3
# A round tries this many cells for each open leaf, and at least so many in all.
_ROUND_SHARE, _SMALLEST_ROUND = 1 / 3, 64


class Leaves(NamedTuple):
    """What a search estimates about each cell. Shares are of the cell's own volume."""

    cells: IntArray
    gains: Array  # (cells, axes): how much halving along each axis would help
    kept: Array  # the share that is proved
    missed: Array  # the share that could be proved, and is not
    priority: Array  # `missed`, or a fraction of the parent's priority where none was seen

    def where(self, chosen: BoolArray) -> "Leaves":
        return Leaves._make(column[chosen] for column in self)

    def joined(self, others: "Leaves") -> "Leaves":
        return Leaves._make(map(np.concatenate, zip(self, others, strict=True)))


def divided_count(leaves: Leaves, most: int) -> int:
    """How many leaves a round of at most `most` cells divides."""
    return min(max(int(_ROUND_SHARE * len(leaves.cells)), _SMALLEST_ROUND), most) >> _HALVINGS


def refined(
    tree: GrowingTree, leaves: Leaves, attempt: Callable[[IntArray, Array], Leaves], most: int
) -> Leaves:
    """Divide the leaves of highest priority into at most `most` cells, and return the open leaves.

    `attempt(cells, parents_priority)` tries the new cells, and returns those that stay open.
    """
    count = divided_count(leaves, most)
    chosen = np.zeros(len(leaves.cells), bool)
    chosen[np.argsort(-leaves.priority * tree.shares(leaves.cells), kind="stable")[:count]] = True
    cells, gains = leaves.cells[chosen], leaves.gains[chosen]
    for _ in range(_HALVINGS):
        axes = gains.argmax(axis=1)
        gains[np.arange(len(axes)), axes] *= _SECOND_HALVING_GAIN
        cells, gains = tree.split(cells, axes), np.repeat(gains, 2, axis=0)
    opened = attempt(cells, np.repeat(leaves.priority[chosen], 2**_HALVINGS))
    return leaves.where(~chosen).joined(opened)
