"""Every secant slope of the closed loop over a set lies in the hull of a few interval matrices.

Derivation: docs/proofs/stability.md.

For any two points of the set, f(x) − f(x′) = J·(x − x′), where J follows the chain rule with each
node's secant slope. Those slopes lie in the ranges that an enclosure of the set leaves behind.
"""

import itertools

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.threads import own_thread
from gpcert.model.formula.graph import CLIP, LINEAR, PRODUCT, UNCERTAIN, Graph
from gpcert.proof.arithmetic.elementary import ranges
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma, midpoint_radius
from gpcert.proof.enclosure.affine import HIGH, LOW
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.mean.planes import SLOPE, SLOPE_ERROR

# Past this many, a kink's slope is taken as the interval [0, 1].
_MAX_KINKS = 10


def jacobian_bounds(
    enclosure: Enclosure,
    center: Array,
    generators: Array,
    boxes: int,
    directions: Array,
    *,
    with_arguments: bool = False,
) -> tuple[Array, Array]:
    """Middles and radii, (patterns, states, directions), for J·directions on the set.

    There is a pattern for each way of putting the slopes at kinks at 0 or 1. J is affine in each
    slope, so it lies in the convex hull of the patterns' interval matrices. The radii are infinite
    where there is no bound. `with_arguments` adds a row for each of the GPs' arguments.
    """
    found = enclosure.over(center[None], generators, boxes)
    if not np.isfinite(found.error).all():
        shape = 1, len(directions) + with_arguments * found.low.shape[1], directions.shape[1]
        return np.zeros(shape), np.full(shape, np.inf)
    # A single set is enclosed by the calling thread.
    work, (graph, rows, outputs) = enclosure.workspace(own_thread()), enclosure.graph
    intervals = work.forms[:, [LOW, HIGH]]
    kinks, patterns = _kink_slopes(graph, intervals)
    middles = np.zeros((len(graph.nodes), patterns, directions.shape[1]))
    radii = np.zeros_like(middles)
    middles[: len(directions)] = directions[:, None]

    def combine(sources: list[int], slopes: Array, errors: Array) -> tuple[Array, Array]:
        """Σ (slope ± error)·source. Slopes are one for each source, or for each pattern too."""
        shape = (len(sources), -1, 1) if sources else (0, 1, 1)
        slopes, errors = slopes.reshape(shape), errors.reshape(shape)
        errors = errors + gamma(len(sources) + 4) * np.abs(slopes)
        spread = (np.abs(slopes) + errors) * radii[sources] + errors * np.abs(middles[sources])
        return (slopes * middles[sources]).sum(axis=0), spread.sum(axis=0) * UP + TINY

    with np.errstate(all="ignore"):
        for node in range(graph.variable_count, len(graph.nodes)):
            sources = [source for source, _ in graph.edges_of(node)]
            slopes = kinks[node] if node in kinks else _slopes(graph, node, intervals)
            middles[node], radii[node] = combine(sources, *slopes)
        results = []
        for state, output in enumerate(outputs):
            own = enclosure.packed.means.terms["state"] == state
            scales = enclosure.packed.means.term_scales[own]
            slopes = work.planes[own, SLOPE] * scales
            errors = np.where(scales > 0, work.planes[own, SLOPE_ERROR] * scales * UP, 0.0)
            sources = [output, *rows * len(scales)]
            results.append(combine(sources, np.append(1.0, slopes), np.append(0.0, errors)))
    results += [(middles[row], radii[row]) for row in rows if with_arguments]
    middle, radius = np.moveaxis(np.array(results), 0, 2)
    known = np.isfinite(middle + radius)
    return np.where(known, middle, 0.0), np.where(known, radius, np.inf)


def scaled_jacobians(
    enclosure: Enclosure, center: Array, radii: Array, widths: Array
) -> tuple[Array, Array]:
    """`jacobian_bounds` on the box center ± radii, with each state in units near its width.

    The units are powers of two, so changing to them rounds nothing.
    """
    units = np.exp2(np.round(np.log2(widths)))
    bounds = jacobian_bounds(enclosure, center, np.diag(radii), len(units), np.diag(units))
    return bounds[0] / units[:, None], bounds[1] / units[:, None]


def _slopes(graph: Graph, node: int, intervals: Array) -> tuple[Array, Array]:
    """The middle and radius of the node's slope in each of its sources."""
    op, _, _, a, b = graph.nodes[node]
    edges = graph.edges_of(node)
    if op in (LINEAR, UNCERTAIN):
        return np.array([weight for _, weight in edges]), np.zeros(len(edges))
    low, high = intervals[edges[0][0]]
    if op == PRODUCT:
        bounds = [intervals[edges[1][0]], (low, high)]
    elif op == CLIP:
        bounds = [(float(a <= low and high <= b), float(a < high and low < b))]
    else:
        bounds = [ranges(op, a, low, high)[1]]
    middles, radii = np.array([midpoint_radius(min(pair), max(pair)) for pair in bounds]).T
    return middles, np.where(np.isnan(np.sum(bounds, axis=1)), np.inf, radii)


def _kink_slopes(graph: Graph, intervals: Array) -> tuple[dict[int, tuple[Array, Array]], int]:
    """The slope in each pattern of each clip with a kink in the set; the number of patterns.

    relu(z) and relu(−z) have slopes that add up to one, so they share a choice.
    """
    choices: dict[object, int] = {}
    chosen: dict[int, tuple[int, bool]] = {}
    for node, (op, _, _, a, b) in enumerate(graph.nodes):
        if op != CLIP or _slopes(graph, node, intervals)[1][0] == 0:
            continue
        argument, negated = _argument(graph, graph.edges_of(node)[0][0])
        is_relu = (a, b) == (0, np.inf)
        key = argument if is_relu else node
        if key in choices or len(choices) < _MAX_KINKS:
            chosen[node] = choices.setdefault(key, len(choices)), negated and is_relu
    patterns = np.array(list(itertools.product([0.0, 1.0], repeat=len(choices))))
    slopes = {
        node: (1 - patterns[:, choice] if flipped else patterns[:, choice], np.zeros(1))
        for node, (choice, flipped) in chosen.items()
    }
    return slopes, len(patterns)


def _argument(graph: Graph, node: int) -> tuple[object, bool]:
    """A key that a node shares with its exact negative, and which of the two it is."""
    op, _, _, bias, _ = graph.nodes[node]
    edges, bias = (graph.edges_of(node), bias) if op == LINEAR else ([(node, 1.0)], 0.0)
    sign = -1.0 if edges and edges[0][1] < 0 else 1.0
    return (sign * bias, *((source, sign * weight) for source, weight in edges)), sign < 0


def spectral_radius(jacobian: Array, widths: Array) -> float:
    """As computed, with the states scaled by their ranges. It is a figure, not a bound."""
    return float(np.abs(np.linalg.eigvals(jacobian * widths / widths[:, None])).max())
