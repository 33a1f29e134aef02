"""A function on a grid of tiles is multilinear on each cell, so its extremes lie at corners.

Every tile has its own nodes, so a function may jump from one tile to the next. With tiles cut along
the sides of a box, the box's indicator is such a function, however thin the box.
See docs/proofs/grid.md.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray, as_array, frozen, require, set_field

NODES = 16  # along each side of a tile
CELLS = NODES - 1
MAX_TILES = 2**14
MAX_TILES_ALONG = 2**12
MIN_CELL = 2.0**-44  # of the coordinates' size, so that a cell is many floats wide


@frozen
class Mesh:
    """`edges` holds the tiles' boundaries along each axis. There are one or two axes."""

    edges: tuple[Array, ...]

    def __post_init__(self) -> None:
        set_field(self, "edges", tuple(as_array("edges", side, (None,)) for side in self.edges))
        require(len(self.edges) in (1, 2), "a grid has one or two axes")
        require(
            all(1 <= count <= MAX_TILES_ALONG for count in self.tiles)
            and math.prod(self.tiles) <= MAX_TILES,
            f"a grid has 1 to {MAX_TILES} tiles, and at most {MAX_TILES_ALONG} along an axis",
        )
        for side in self.edges:
            apart = np.diff(side) > CELLS * MIN_CELL * np.abs(side).max()
            require(apart.all(), "a grid's lines must increase")

    @property
    def tiles(self) -> tuple[int, ...]:
        return tuple(len(side) - 1 for side in self.edges)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of an array with a value for each node."""
        return tuple(NODES * count for count in self.tiles)

    @cached_property
    def nodes(self) -> tuple[Array, ...]:
        """The nodes along each axis. One that two tiles share appears twice."""
        return tuple(np.linspace(side[:-1], side[1:], NODES, axis=1).ravel() for side in self.edges)

    def points(self) -> Array:
        """All the nodes, row by row: (n, axes)."""
        return _crossings(self.nodes).reshape(-1, len(self.edges))

    @property
    def cell_counts(self) -> tuple[int, ...]:
        return tuple(CELLS * count for count in self.tiles)

    def cell_widths(self, axis: int) -> Array:
        return np.diff(self.nodes[axis].reshape(-1, NODES))

    def cell_boxes(self) -> tuple[Array, Array]:
        """The low and high corners of the cells: two arrays (*cells, axes)."""
        sides = ([line[_first_nodes(len(line)) + up] for line in self.nodes] for up in (0, 1))
        low, high = map(_crossings, sides)
        return low, high

    def pieces(self, values: np.ndarray) -> "CellPieces":
        """A function on every cell."""
        low, high = (side.reshape(-1, values.ndim) for side in self.cell_boxes())
        return CellPieces(low, high, cell_corners(values).reshape(-1, len(low)))

    def pieces_at(self, values: np.ndarray, points: Array) -> "CellPieces":
        """A function on the cell of each point, or the nearest cell."""
        first = np.array(
            [
                np.clip(np.searchsorted(line, column, side="right") - 1, 0, len(line) - 2)
                for line, column in zip(self.nodes, points.T, strict=True)
            ]
        )
        low, high = (
            np.transpose([line[node + up] for line, node in zip(self.nodes, first, strict=True)])
            for up in (0, 1)
        )
        corners = [values[tuple(first + corner[:, None])] for corner in _corners(values.ndim)]
        return CellPieces(low, high, np.array(corners))


class CellPieces(NamedTuple):
    """A multilinear function on each of n boxes."""

    low: Array  # (n, axes)
    high: Array
    corners: np.ndarray  # (corners, n)

    def select(self, wanted: BoolArray) -> "CellPieces":
        low, high = (side.T.compress(wanted, axis=1).T for side in (self.low, self.high))
        return CellPieces(low, high, self.corners.compress(wanted, axis=1))

    def at(self, points: Array) -> Array:
        """At a point of each box, to within 10⁻¹⁴ of the largest corner. A point outside its
        box is first clipped to it.
        """
        share = (np.clip(points, self.low, self.high) - self.low) / (self.high - self.low)
        weights = [np.where(up, share, 1 - share).prod(axis=1) for up in _corners(share.shape[1])]
        return (np.array(weights) * self.corners).sum(axis=0)

    def least(self, low: Array, high: Array) -> Array:
        """The least value on a box inside each box, as accurately."""
        return np.min([self.at(np.where(up, high, low)) for up in _corners(low.shape[1])], axis=0)


def _crossings(lines: Sequence[Array]) -> Array:
    """(*lines, axes). Each coordinate is contiguous, so reducing over the axes is fast."""
    return np.moveaxis(np.array(np.meshgrid(*lines, indexing="ij", copy=False)), 0, -1)


def _corners(axes: int) -> IntArray:
    return np.array(list(np.ndindex((2,) * axes)))


def _first_nodes(count: int) -> IntArray:
    """Of `count` nodes along an axis, those at which a cell begins."""
    return np.flatnonzero(np.arange(count) % NODES < CELLS)


def cell_corners(values: np.ndarray) -> np.ndarray:
    """The values at the corners of each cell: (corners, *cells)."""
    tiles = [count // NODES for count in values.shape]
    by_tile = values.reshape([size for count in tiles for size in (count, NODES)])
    corners = [
        by_tile[tuple(part for k in up for part in (slice(None), slice(k, k + CELLS)))]
        for up in _corners(values.ndim)
    ]
    return np.reshape(corners, [-1, *(CELLS * count for count in tiles)])


def around_nodes(cells: np.ndarray, combine: np.ufunc, axes: Sequence[int]) -> np.ndarray:
    """For each node, the values of the cells of its own tile that touch it, combined."""
    for axis in axes:
        tile, node = np.divmod(np.arange(cells.shape[axis] // CELLS * NODES), NODES)
        before, after = (CELLS * tile + np.clip(node - back, 0, CELLS - 1) for back in (1, 0))
        cells = combine(cells.take(before, axis), cells.take(after, axis))
    return cells
