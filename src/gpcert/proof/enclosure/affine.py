"""Over a set of states, each node of a formula's graph is enclosed by an affine form.

Derivation: docs/proofs/enclosures.md.

For every x in the set there is one η in [−1, 1]^M such that every node lies within its `error` of
center + slopes·(x − the set's centre, η), and between its `low` and `high`. Each η belongs to one
chosen node and carries that node's error, so that it reaches all later nodes with one sign.

A node's `size` bounds |center| + |slopes|·(spans, 1) + error, and so scales its rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled_inline
from gpcert.model.formula.graph import CLIP, LINEAR, PRODUCT, UNCERTAIN, Graph
from gpcert.proof.arithmetic.elementary import clip_line, interval_product, smooth_line
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, midpoint_radius
from gpcert.proof.arithmetic.zonotope import Axes, reach_along

# A row of `forms` holds these, and then the slopes.
CENTER, ERROR, SIZE, LOW, HIGH, SLOPES = range(6)
FORM_HEAD = (0,) * SLOPES

# `symbol` is the column of the node's own η, or 0. A `ranged` node's interval is made tight.
_NODE = np.dtype(
    [
        *((name, "i8") for name in ("op", "first", "stop", "symbol", "ranged")),
        *((name, "f8") for name in ("a", "b")),
    ]
)


class PackedGraph(NamedTuple):
    axes: Axes
    columns: Axes  # as long as the slopes: the states, then the η
    nodes: Any
    edges: Any


def pack_graph(graph: Graph, symbols: list[int], ranged: list[int]) -> PackedGraph:
    """`symbols` are the nodes that get an η, and `ranged` those whose intervals will be read."""
    plain, edges = graph.packed()
    nodes = np.zeros(len(plain), _NODE)
    for name in ("op", "first", "stop", "a", "b"):
        nodes[name] = plain[name]
    nonlinear = np.repeat(plain["op"] != LINEAR, plain["stop"] - plain["first"])
    nodes["ranged"][[*ranged, *edges["source"][nonlinear]]] = 1
    dimension = graph.variable_count
    nodes["symbol"][symbols] = SLOPES + dimension + np.arange(len(symbols))
    return PackedGraph((0,) * dimension, (0,) * (dimension + len(symbols)), nodes, edges)


@compiled_inline
def begin_form(columns: Axes, form: Array, bias: float, error: float) -> None:
    form[CENTER], form[ERROR], form[SIZE] = bias, error, abs(bias) + error
    for column in range(len(columns)):
        form[SLOPES + column] = 0.0


@compiled_inline
def add_form(columns: Axes, form: Array, source: Array, weight: float) -> None:
    form[CENTER] += weight * source[CENTER]
    form[ERROR] += abs(weight) * source[ERROR]
    form[SIZE] += abs(weight) * source[SIZE]
    for column in range(len(columns)):
        form[SLOPES + column] += weight * source[SLOPES + column]


@compiled_inline
def end_form(form: Array, terms: int) -> None:
    """Cover the rounding of a sum of so many terms, and one rounding of each weight."""
    rounding = gamma(terms + 4) * form[SIZE] + TINY
    form[ERROR] += rounding
    form[SIZE] += rounding


@compiled_inline
def begin_variables(
    graph: PackedGraph, forms: Array, center: Array, spans: Array, walls: Array
) -> bool:
    """The forms of the variables, kept to the box `walls`. False if the set is clear of it."""
    for axis in range(len(graph.axes)):
        form = forms[axis]
        begin_form(graph.columns, form, center[axis], 0.0)
        form[SLOPES + axis] = 1.0
        form[SIZE] += spans[axis]
        reach = spans[axis] + gamma(2) * form[SIZE]
        form[LOW] = max(center[axis] - reach, walls[0, axis])
        form[HIGH] = min(center[axis] + reach, walls[1, axis])
        if not (form[LOW] <= form[HIGH] and form[SIZE] < np.inf):
            return False
    return True


@compiled_inline
def enclose_nodes(
    graph: PackedGraph, forms: Array, generators: Array, boxes: int, count: int
) -> bool:
    """The forms of all nodes after the variables. False if one is not finite."""
    for number in range(len(graph.axes), len(graph.nodes)):
        node, form = graph.nodes[number], forms[number]
        if node["op"] == LINEAR:
            _linear(graph, node, forms, form)
        else:
            _nonlinear(graph, node, forms, form)
        end_form(form, node["stop"] - node["first"])
        if not (form[SIZE] < np.inf and form[LOW] <= form[HIGH]):
            return False
        if node["ranged"] and node["op"] == LINEAR:
            _tighten(graph, form, generators, boxes, count)
        if node["symbol"]:
            form[node["symbol"]], form[ERROR] = form[ERROR], 0.0
    return True


@compiled_inline
def _linear(graph: PackedGraph, node: Any, forms: Array, form: Array) -> None:
    begin_form(graph.columns, form, node["a"], 0.0)
    low = high = node["a"]
    low_size = high_size = abs(node["a"])
    for index in range(node["first"], node["stop"]):
        source, weight = forms[graph.edges[index]["source"]], graph.edges[index]["weight"]
        add_form(graph.columns, form, source, weight)
        least = weight * (source[LOW] if weight > 0 else source[HIGH])
        most = weight * (source[HIGH] if weight > 0 else source[LOW])
        low, low_size = low + least, low_size + abs(least)
        high, high_size = high + most, high_size + abs(most)
    # Each end has its own rounding, so a sum of squares keeps its floor of zero.
    rounding = gamma(node["stop"] - node["first"] + 4)
    form[LOW], form[HIGH] = low - rounding * low_size, high + rounding * high_size


@compiled_inline
def _nonlinear(graph: PackedGraph, node: Any, forms: Array, form: Array) -> None:
    if node["op"] == UNCERTAIN:
        begin_form(graph.columns, form, 0.0, node["a"])
        form[LOW], form[HIGH] = -node["a"], node["a"]
        return
    source = forms[graph.edges[node["first"]]["source"]]
    other = forms[graph.edges[node["stop"] - 1]["source"]]
    low, high, other_slope = source[LOW], source[HIGH], 0.0
    if node["op"] == CLIP:
        line, interval = clip_line(node["a"], node["b"], low, high)
    elif node["op"] == PRODUCT:
        other_slope, radius = midpoint_radius(low, high)
        slope, other_radius = midpoint_radius(other[LOW], other[HIGH])
        line = (slope, -slope * other_slope, radius * other_radius * UP)
        interval = interval_product((low, high), (other[LOW], other[HIGH]))
    else:
        line, interval = smooth_line(node["op"], node["a"], low, high)
    begin_form(graph.columns, form, line[1], line[2])
    add_form(graph.columns, form, source, line[0])
    if other_slope != 0:
        add_form(graph.columns, form, other, other_slope)
    form[LOW], form[HIGH] = interval


@compiled_inline
def _tighten(graph: PackedGraph, form: Array, generators: Array, boxes: int, count: int) -> None:
    reach = reach_along(graph.axes, form[SLOPES:], generators, boxes, count) + form[ERROR]
    for column in range(len(graph.axes), len(graph.columns)):
        reach += abs(form[SLOPES + column])
    # Three more roundings are allowed for each generator, so that callers may rescale them.
    reach += gamma(4 * count + len(graph.columns) + 8) * form[SIZE] + TINY
    form[LOW] = max(form[LOW], form[CENTER] - reach)
    form[HIGH] = min(form[HIGH], form[CENTER] + reach)
