"""Whatever a stored tree of boxes holds, its leaves cover its domain with no gap.

Derivation: docs/proofs/stability.md.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcert._base.values import Array, BoolArray, IntArray, frozen, require, require_shape
from gpcert._jit.compiled import compiled_inline, entry_point
from gpcert._jit.threads import for_chunks
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.cut_volumes import cut_volumes_lower
from gpcert.proof.arithmetic.cuts import within_cuts
from gpcert.proof.arithmetic.rounding import DOWN

MAX_DEPTH = 400
_POINTS_PER_GROUP = 16

# A node is halved at `split` along `axis`, into `child` and `child` + 1. A leaf's `child` is 0.
# `rank` belongs to the tree's user.
NODE = np.dtype([("split", "f8"), ("child", "i4"), ("axis", "i2"), ("rank", "i2")])


class Layout(NamedTuple):
    nodes: Any
    low: Array
    high: Array
    levels: list[IntArray]  # the inner nodes at each depth


@frozen
class CellTree:
    """Closed cells that cover `domain`: the leaves of a binary tree.

    Node 0 is the domain. A node whose `children` entry is not 0 is halved along its entry of
    `axes`, into that node and the next.
    """

    domain: Box
    children: NDArray[np.int32]
    axes: NDArray[np.int8]

    def __post_init__(self) -> None:
        count, dimension = self.children.size, self.domain.dimension
        for name in ("children", "axes"):
            require_shape(name, getattr(self, name), (count,))
        inner = np.flatnonzero(self.children)
        is_tree = count % 2 == 1 and (self.children[inner] > inner).all()
        require(
            is_tree and np.array_equal(np.sort(self.children[inner]), np.arange(1, count, 2)),
            "the cells do not form a tree",
        )
        require(((self.axes >= 0) & (self.axes < dimension)).all(), "a cell has no such axis")
        require(np.isfinite(self.domain.widths).all(), "the cells' domain must be finite")

    @property
    def leaves(self) -> IntArray:
        return np.flatnonzero(self.children == 0)

    @cached_property
    def layout(self) -> Layout:
        nodes = np.zeros(len(self.children), NODE)
        nodes["child"], nodes["axis"] = self.children, self.axes
        low, high = np.empty((2, len(nodes), self.domain.dimension))
        low[0], high[0] = self.domain.low, self.domain.high
        levels: list[IntArray] = []
        level = np.zeros(1, np.int64)
        while len(level := level[self.children[level] != 0]):
            require(len(levels) < MAX_DEPTH, f"the cells are nested more than {MAX_DEPTH} deep")
            levels.append(level)
            level = halve(nodes, low, high, level)
        return Layout(nodes, low, high, levels)


@frozen
class CellRegion(CellTree):
    """The union of a tree's accepted leaves, some of them cut by planes.

    Row i of `cuts` is a plane (a, b) of leaf `cut_cells[i]`, which keeps only a·ε ≤ b, where ε
    runs from −1 to 1 across the cell.
    """

    accepted: BoolArray
    cut_cells: NDArray[np.int32]
    cuts: NDArray[np.float32]

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.children)
        require_shape("accepted", self.accepted, (count,))
        require_shape("cut_cells", self.cut_cells, (None,))
        require_shape("cuts", self.cuts, (len(self.cut_cells), self.domain.dimension + 1))
        require(not self.accepted[self.children != 0].any(), "only a leaf can be accepted")
        gaps = np.diff(self.cut_cells.astype(np.int64), prepend=0, append=count - 1)
        require((gaps >= 0).all() and np.isfinite(self.cuts).all(), "the cuts are not valid")

    @cached_property
    def cut_starts(self) -> IntArray:
        """Node i's planes are cuts[cut_starts[i]:cut_starts[i + 1]]."""
        return np.append(0, np.cumsum(np.bincount(self.cut_cells, minlength=len(self.children))))

    @cached_property
    def volume_lower(self) -> float:
        is_cut = np.diff(self.cut_starts) > 0
        whole, cut = self.accepted & ~is_cut, np.flatnonzero(self.accepted & is_cut)
        _, low, high, _ = self.layout
        volume = np.prod(high[whole] - low[whole], axis=1).sum()
        if len(cut):
            volume += cut_volumes_lower(low, high, self.cuts, self.cut_starts, cut, volume).sum()
        return float(volume * DOWN**8)

    def contains(self, points: Array) -> BoolArray:
        require_shape("points", points, (None, self.domain.dimension))
        points, inside = np.require(points, float, ["C", "W"]), np.zeros(len(points), bool)
        nodes, low, high, _ = self.layout
        stored = (nodes, low, high, self.accepted, self.cuts, self.cut_starts)

        def look_up(_: int, start: int, stop: int) -> None:
            leaves = np.zeros(stop - start, np.int64)
            _contains(*stored, points[start:stop], leaves, inside[start:stop])

        for_chunks(look_up, len(points), 2**15)
        return inside


def halve(nodes: Any, low: Array, high: Array, parents: IntArray) -> IntArray:
    """Fill in the parents' `split` and their children's bounds. Returns the children."""
    first, axes = nodes["child"][parents].astype(np.int64), nodes["axis"][parents]
    splits = 0.5 * low[parents, axes] + 0.5 * high[parents, axes]
    nodes["split"][parents] = splits = np.clip(splits, low[parents, axes], high[parents, axes])
    low[first] = low[first + 1] = low[parents]
    high[first] = high[first + 1] = high[parents]
    high[first, axes] = low[first + 1, axes] = splits
    return np.column_stack([first, first + 1]).ravel()


@compiled_inline
def leaf_of(nodes: Any, point: Array) -> int:
    number = 0
    while nodes[number]["child"]:
        node = nodes[number]
        number = node["child"] + (point[node["axis"]] > node["split"])
    return number


@compiled_inline
def _descend(nodes: Any, points: Array, numbers: IntArray) -> None:
    """`leaf_of` for each point. Points descend together, so that their waits for memory overlap."""
    for first in range(0, len(points), _POINTS_PER_GROUP):
        moved = True
        while moved:
            moved = False
            for index in range(first, min(first + _POINTS_PER_GROUP, len(points))):
                node = nodes[numbers[index]]
                child = node["child"] + (points[index, node["axis"]] > node["split"])
                # A child's number is above its parent's, and a leaf's `child` is 0.
                numbers[index] = max(numbers[index], child * (node["child"] > 0))
                moved |= node["child"] > 0


@entry_point
def _contains(
    nodes: Any,
    low: Array,
    high: Array,
    accepted: BoolArray,
    cuts: NDArray[np.float32],
    cut_starts: IntArray,
    points: Array,
    leaves: IntArray,
    inside: BoolArray,
) -> None:
    _descend(nodes, points, leaves)
    for index in range(len(points)):
        point, leaf, in_domain = points[index], leaves[index], True
        for axis in range(len(point)):
            in_domain &= low[0, axis] <= point[axis] <= high[0, axis]
        if in_domain and accepted[leaf]:
            planes = cuts[cut_starts[leaf] : cut_starts[leaf + 1]]
            inside[index] = within_cuts(planes, low[leaf], high[leaf], point)
