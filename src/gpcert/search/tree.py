"""A tree of cells that a search grows, by halving leaves. Every search for cells uses it."""

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.cells import MAX_DEPTH, NODE, CellRegion, CellTree, halve
from gpcert.proof.arithmetic.cuts import Planes

_FINEST = 2.0**-36  # of the domain's width


class GrowingTree:
    """The arrays are allocated ahead, so only their first `count` rows are nodes."""

    _PER_NODE = ("nodes", "low", "high", "parents", "depths", "accepted")

    def __init__(self, domain: Box, first_rank: int = 0) -> None:
        self.domain, self.count, self._first_rank = domain, 1, first_rank
        self.nodes = np.zeros(1, NODE)
        self.nodes["rank"] = first_rank
        self.low, self.high = domain.low[None].copy(), domain.high[None].copy()
        self.parents, self.depths = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self.accepted = np.zeros(1, bool)
        self._cut_cells = [np.zeros(0, np.int32)]
        self._cuts = [np.zeros((0, domain.dimension + 1), np.float32)]

    def shares(self, cells: IntArray) -> Array:
        """The volume of each cell, over the domain's."""
        return np.exp2(-self.depths[cells])

    def can_split(self, cells: IntArray, axes: IntArray) -> BoolArray:
        widths = self.high[cells, axes] - self.low[cells, axes]
        return (widths > _FINEST * self.domain.widths[axes]) & self.can_deepen(cells)

    def can_deepen(self, cells: IntArray) -> BoolArray:
        return self.depths[cells] < MAX_DEPTH - 1

    def leaves_below(self, cells: IntArray, points: Array) -> IntArray:
        """For each cell, the leaf within it that holds its point."""
        while (nodes := self.nodes[cells])["child"].any():
            above = points[np.arange(len(cells)), nodes["axis"]] > nodes["split"]
            cells = np.where(nodes["child"] > 0, nodes["child"] + above, cells)
        return cells

    def split(self, cells: IntArray, axes: IntArray) -> IntArray:
        """Halve these leaves, which are no longer accepted. Returns their children, in pairs."""
        first, self.count = self.count, self.count + 2 * len(cells)
        if self.count > len(self.nodes):
            for name in self._PER_NODE:
                old = getattr(self, name)
                new = np.zeros((2 * self.count, *old.shape[1:]), old.dtype)
                new[:first] = old[:first]
                setattr(self, name, new)
        self.accepted[cells] = False
        self.nodes["child"][cells] = np.arange(first, self.count, 2)
        self.nodes["axis"][cells] = axes
        self.nodes["rank"][first : self.count] = self._first_rank
        children = halve(self.nodes, self.low, self.high, cells)
        self.parents[children] = np.repeat(cells, 2)
        self.depths[children] = np.repeat(self.depths[cells] + 1, 2)
        return children

    def halve_widest(self, cells: IntArray, scales: Array | float = 1.0) -> IntArray:
        """`split` each cell across the axis along which it is widest, in units of `scales`."""
        return self.split(cells, ((self.high[cells] - self.low[cells]) / scales).argmax(axis=1))

    def cell_tree(self) -> CellTree:
        nodes = self.nodes[: self.count]
        return CellTree(self.domain, nodes["child"].copy(), nodes["axis"].astype(np.int8))

    def accept(self, cells: IntArray, planes: Planes, counts: IntArray) -> None:
        """Accept these leaves, each with its first `counts` planes."""
        self.accepted[cells] = True
        self._cut_cells.append(np.repeat(cells, counts).astype(np.int32))
        self._cuts.append(planes[np.arange(planes.shape[1]) < counts[:, None]])

    def region(self) -> CellRegion:
        nodes, cut_cells = self.nodes[: self.count], np.concatenate(self._cut_cells)
        current = np.flatnonzero(self.accepted[cut_cells])
        current = current[np.argsort(cut_cells[current], kind="stable")]
        return CellRegion(
            self.domain,
            nodes["child"].copy(),
            nodes["axis"].astype(np.int8),
            self.accepted[: self.count].copy(),
            cut_cells[current],
            np.concatenate(self._cuts)[current],
        )
