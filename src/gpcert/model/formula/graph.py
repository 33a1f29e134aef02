"""A graph of elementary operations.

Formulas, controllers and prior means all become nodes of one graph, so evaluating and enclosing
them is written once. A node is referred to by its number, and depends only on lower numbers.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from gpcert._base.values import Array

VARIABLE = 0
LINEAR = 1  # a + Σ weight·source
PRODUCT = 2  # of two sources
UNCERTAIN = 3  # any value in [−a, a], chosen afresh at each step
CLIP = 4  # the source limited to [a, b]
POWER = 5  # the source to the power a
SIN, COS, TANH, EXP, LOG = 6, 7, 8, 9, 10

FUNCTIONS = {SIN: np.sin, COS: np.cos, TANH: np.tanh, EXP: np.exp, LOG: np.log}

# A node's sources are edges[first:stop].
NODE = np.dtype([("op", "i8"), ("first", "i8"), ("stop", "i8"), ("a", "f8"), ("b", "f8")])
EDGE = np.dtype([("source", "i8"), ("weight", "f8")])

_VALUES_PER_BATCH = 2**20


class Graph:
    """Nodes 0 to `variable_count` − 1 are the variables. Each builder returns a node's number."""

    def __init__(self, variable_count: int) -> None:
        self.variable_count = variable_count
        self.nodes = [(VARIABLE, 0, 0, 0.0, 0.0)] * variable_count
        self.edges: list[tuple[int, float]] = []
        self.noises: list[int] = []  # the uncertain nodes that are sensors' noise

    def copy(self) -> "Graph":
        other = Graph(self.variable_count)
        other.nodes, other.edges = list(self.nodes), list(self.edges)
        other.noises = list(self.noises)
        return other

    def linear(self, sources: Iterable[int], weights: Iterable[float], bias: float = 0.0) -> int:
        edges = [(s, float(w)) for s, w in zip(sources, weights, strict=True) if w != 0]
        if bias == 0 and len(edges) == 1 and edges[0][1] == 1:
            return edges[0][0]
        return self._add(LINEAR, edges, bias)

    def affine(self, sources: Sequence[int], matrix: Array, bias: Array) -> list[int]:
        return [self.linear(sources, weights, b) for weights, b in zip(matrix, bias, strict=True)]

    def constant(self, value: float) -> int:
        return self.linear([], [], value)

    def uncertain(self, radius: float) -> int:
        return self._add(UNCERTAIN, [], radius)

    def noise(self, bound: float) -> int:
        """A sensor's noise. To an enclosure, it is any value within the bound."""
        self.noises.append(self.uncertain(bound))
        return self.noises[-1]

    def product(self, left: int, right: int) -> int:
        return self._add(PRODUCT, [(left, 1.0), (right, 1.0)])

    def clip(self, source: int, low: float, high: float) -> int:
        if low == -math.inf and high == math.inf:
            return source
        return self._add(CLIP, [(source, 1.0)], low, high)

    def power(self, source: int, exponent: float) -> int:
        if exponent == 0:
            return self.constant(1.0)
        return source if exponent == 1 else self._add(POWER, [(source, 1.0)], exponent)

    def apply(self, op: int, source: int) -> int:
        """One of the operations in `FUNCTIONS`."""
        return self._add(op, [(source, 1.0)])

    def relu(self, source: int) -> int:
        return self.clip(source, 0.0, math.inf)

    def sigmoid(self, source: int) -> int:
        return self.linear([self.apply(TANH, self.linear([source], [0.5]))], [0.5], 0.5)

    def _add(self, op: int, edges: list[tuple[int, float]], a: float = 0.0, b: float = 0.0) -> int:
        self.nodes.append((op, len(self.edges), len(self.edges) + len(edges), float(a), float(b)))
        self.edges += edges
        return len(self.nodes) - 1

    def edges_of(self, node: int) -> list[tuple[int, float]]:
        return self.edges[self.nodes[node][1] : self.nodes[node][2]]

    def needed_by(self, wanted: Iterable[int]) -> set[int]:
        """These nodes, and all that they depend on."""
        needed = set(wanted)
        for node in range(len(self.nodes) - 1, self.variable_count - 1, -1):
            if node in needed:
                needed.update(source for source, _ in self.edges_of(node))
        return needed

    @property
    def is_uncertain(self) -> bool:
        return any(node[0] == UNCERTAIN for node in self.nodes)

    def packed(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and edges as record arrays, for compiled code."""
        return np.array(self.nodes, dtype=NODE), np.array(self.edges, dtype=EDGE)

    def evaluate(
        self,
        points: Array,
        wanted: Sequence[int],
        random: np.random.Generator | None = None,
        noise: Array | None = None,
    ) -> Array:
        """The `wanted` nodes at each point: (n, variables) → (n, wanted). NaN where undefined.

        Uncertain nodes are zero or, given `random`, at one end or the other of their range.
        `noise` gives the sensors' nodes a value each instead.
        """
        given = {} if noise is None else dict(zip(self.noises, noise, strict=True))
        edges = np.array(self.edges, dtype=EDGE)
        results = np.empty((len(points), len(wanted)))
        batch = max(256, _VALUES_PER_BATCH // len(self.nodes))
        for start in range(0, len(points), batch):
            part = points[start : start + batch]
            values = np.empty((len(self.nodes), len(part)))
            values[: self.variable_count] = part.T
            with np.errstate(all="ignore"):
                for number in range(self.variable_count, max(wanted, default=0) + 1):
                    op, first, stop, a, b = self.nodes[number]
                    if number in given:
                        op, a = LINEAR, given[number]
                    values[number] = _evaluate(op, edges[first:stop], a, b, values, random)
            results[start : start + batch] = values[list(wanted)].T
        return results


def _evaluate(
    op: int,
    edges: np.ndarray,
    a: float,
    b: float,
    values: Array,
    random: np.random.Generator | None,
) -> Array | float:
    sources = values[edges["source"]]
    if op == LINEAR:
        return edges["weight"] @ sources + a
    if op == PRODUCT:
        return sources[0] * sources[1]
    if op == UNCERTAIN:
        return 0.0 if random is None else random.choice([-a, a], values.shape[1])
    if op == CLIP:
        return np.clip(sources[0], a, b)
    if op == POWER:
        return sources[0] ** a
    return FUNCTIONS[op](sources[0])
