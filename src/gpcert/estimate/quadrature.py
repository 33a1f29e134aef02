"""Composed quadrature rules on a box: one small rule in every cell of a partition."""

import functools
import math

import numpy as np

from gpcert._base.values import Array, IntArray, as_array, frozen, require, set_field
from gpcert.model.questions.reach import RuleKind

MAX_DIMENSION = 4
GAUSS_ORDER = 4

RULE_NAMES = {"gauss": "Gauss product rules", "stroud": "Stroud's CN:3-1 rule"}


def stroud_nodes(dimension: int) -> Array:
    """Stroud's CN:3-1 on [−1, 1]ᴰ: 2D nodes of equal weight, exact to degree 3."""
    k = np.arange(1, 2 * dimension + 1)
    columns = []
    for j in range(1, dimension // 2 + 1):
        angles = (2 * j - 1) * k * math.pi / dimension
        columns += [math.sqrt(2 / 3) * np.cos(angles), math.sqrt(2 / 3) * np.sin(angles)]
    if dimension % 2:
        columns.append((-1.0) ** k / math.sqrt(3))
    return np.column_stack(columns)


def gauss_legendre(edges: Array, order: int) -> tuple[Array, Array]:
    """The nodes and weights of Gauss's rule, in each interval between consecutive edges."""
    return _in_cells(edges, *_unit_gauss(order))


@functools.cache
def _unit_gauss(order: int) -> tuple[Array, Array]:
    return np.polynomial.legendre.leggauss(order)


def _in_cells(edges: Array, nodes: Array, weights: Array) -> tuple[Array, Array]:
    halves = 0.5 * np.diff(edges)[:, None]
    return (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


def nodes_per_side(kind: RuleKind, dimension: int) -> float:
    """A cell's width over the mean distance between its nodes."""
    return GAUSS_ORDER if kind == "gauss" else (2 * dimension) ** (1 / dimension)


@frozen
class Rule:
    """`edges` cuts each axis. Every cell has a Gauss product rule, or Stroud's CN:3-1.

    Either way the nodes form tensor grids, one for Gauss and 2D for Stroud, and a weight is a
    product over the axes. Nodes are numbered by grid, and then as a C array.
    """

    kind: RuleKind
    edges: tuple[Array, ...]

    def __post_init__(self) -> None:
        require(1 <= len(self.edges) <= MAX_DIMENSION, f"a rule has 1 to {MAX_DIMENSION} axes")
        set_field(self, "edges", tuple(as_array("edges", cuts, (None,)) for cuts in self.edges))
        for cuts in self.edges:
            require(len(cuts) > 1 and (np.diff(cuts) >= 0).all(), "edges must be in order")

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of grids, and then their length on each axis."""
        grids, order = (1, GAUSS_ORDER) if self.kind == "gauss" else (2 * len(self.edges), 1)
        return (grids, *(order * (len(cuts) - 1) for cuts in self.edges))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def axes(self) -> tuple[Array, Array]:
        """Coordinates and weights, each by grid, axis and position, and padded with zeros."""
        dimension = len(self.edges)
        table = np.zeros((2, self.shape[0], dimension, max(self.shape[1:])))
        for axis, (cuts, length) in enumerate(zip(self.edges, self.shape[1:], strict=True)):
            if self.kind == "gauss":
                table[:, 0, axis, :length] = gauss_legendre(cuts, GAUSS_ORDER)
                continue
            weight = np.array([2 / nodes_per_side("stroud", dimension)])
            for grid, node in enumerate(stroud_nodes(dimension)):
                table[:, grid, axis, :length] = _in_cells(cuts, node[axis : axis + 1], weight)
        return table[0], table[1]

    def nodes(self, numbers: IntArray | None = None) -> Array:
        """The nodes with these numbers, or all of them: (n, D)."""
        numbers = np.arange(self.size) if numbers is None else numbers
        grid, *positions = np.unravel_index(numbers, self.shape)
        return np.array([self.axes[0][grid, axis, at] for axis, at in enumerate(positions)]).T
