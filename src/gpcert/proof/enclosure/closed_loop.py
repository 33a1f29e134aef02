"""Over a set of states, the closed loop's mean lies within an error of an affine map.

Derivation: docs/proofs/enclosures.md.

For every x in the set, and every value of the loop's bounded errors, there is an η in [−1, 1]^M
with

    f(x) = value + slope·(x − center) + spread·η ± error,

rounding included. Each η is one input's own error, such as the gap between a clip and its chord.
If the loop confines its sensors' noise, one more η for each reading is its noise over its bound.
A set is a centre and `count` generators, of which the first `boxes` span a zonotope and the others
an ellipsoid (`arithmetic/zonotope.py`).
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline, entry_point
from gpcert._jit.ranges import PerThread, for_ranges
from gpcert._jit.scratch import scratch
from gpcert._jit.threads import thread_count
from gpcert.model.control.controller import Controller
from gpcert.model.loop import Loop, LoopGraph
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.rounding import gamma, midpoint_radius
from gpcert.proof.arithmetic.zonotope import Axes, measure_spans
from gpcert.proof.enclosure.affine import (
    CENTER,
    ERROR,
    FORM_HEAD,
    HIGH,
    LOW,
    SIZE,
    SLOPES,
    PackedGraph,
    add_form,
    begin_form,
    begin_variables,
    enclose_nodes,
    end_form,
    pack_graph,
)
from gpcert.proof.enclosure.mean.expansion import TaylorCache, new_taylor_cache
from gpcert.proof.enclosure.mean.packing import PackedMeans, pack_means
from gpcert.proof.enclosure.mean.planes import SLOPE, ArgumentSet, enclose_term
from gpcert.proof.enclosure.mean.resolution import level_for

# The memory for cached polynomials, which all threads divide.
_CACHE_BYTES = 2**29


class PackedLoop(NamedTuple):
    """A closed loop, flattened to arrays for compiled code."""

    states: Axes  # the graph's node for each state's next value, without its kernel terms
    rows: Axes  # the nodes that are the GPs' arguments: the plant's states, then its inputs
    graph: PackedGraph
    means: PackedMeans
    walls: Array  # (2, states): only the part of a set between these bounds is enclosed


class Workspace(NamedTuple):
    """One thread's scratch space, in which `enclose` also leaves its results."""

    value: Array
    slope: Array  # the slope, then the spread
    error: Array
    low: Array  # bounds on the GPs' arguments
    high: Array
    spans: Array  # how far the set reaches from its centre along each axis
    forms: Array  # the affine form of each node of the graph
    planes: Array  # (terms, 2, variables): each kernel term's slopes, and their errors
    cache: TaylorCache


class Linearisation(NamedTuple):
    """An enclosure for each of n sets. `error` is infinite where there is none."""

    value: Array  # (n, states)
    slope: Array  # (n, states, states)
    spread: Array  # (n, states, inputs and then any readings)
    error: Array  # (n, states)
    low: Array  # (n, variables): bounds on the GPs' arguments
    high: Array


@compiled
def enclose(
    packed: PackedLoop,
    work: Workspace,
    center: Array,
    generators: Array,
    boxes: int,
    count: int,
    tolerance: float,
) -> bool:
    """Fill in `work` for one set. False if no finite enclosure was found.

    A GP's Taylor polynomial is taken at a node of a lattice, which adds an error of about
    `tolerance` times the domain's width. With a tolerance of zero it is taken at the set itself,
    from all the data.
    """
    graph, forms = packed.graph, work.forms
    measure_spans(packed.states, generators, boxes, count, work.spans)
    if not begin_variables(graph, forms, center, work.spans, packed.walls):
        return False
    if not enclose_nodes(graph, forms, generators, boxes, count):
        return False
    axes, rows = packed.states, packed.rows
    has_zonotope = boxes >= len(axes) and len(packed.means.terms) > 0
    arguments = ArgumentSet(
        scratch(rows), scratch(rows), has_zonotope, axes, scratch(axes, rows), scratch(rows)
    )
    _find_arguments(packed, work, generators, boxes, count, arguments)

    # Each state's next value is its node's form, plus a plane for each of its kernel terms.
    level = level_for(tolerance)
    form, term, finite = scratch(graph.columns + FORM_HEAD), 0, True
    for state in range(len(packed.states)):
        begin_form(graph.columns, form, 0.0, 0.0)
        add_form(graph.columns, form, forms[packed.states[state]], 1.0)
        while term < len(packed.means.terms) and packed.means.terms[term]["state"] <= state:
            if packed.means.terms[term]["state"] == state:
                _add_term(packed, work, term, level, arguments, form)
            term += 1
        work.value[state], work.error[state] = form[CENTER], form[ERROR]
        for column in range(len(graph.columns)):
            work.slope[state, column] = form[SLOPES + column]
        finite &= form[SIZE] < np.inf
    return finite


@compiled_inline
def _find_arguments(
    packed: PackedLoop,
    work: Workspace,
    generators: Array,
    boxes: int,
    count: int,
    arguments: ArgumentSet,
) -> None:
    """Fill in `arguments`, and `work.low` and `work.high`, from the forms of the GPs' arguments.

    The zonotope is the image of the set's first generators. All else goes into its `rest`.
    """
    axes, size = packed.states, len(packed.states)
    other_spans = scratch(axes)
    if arguments.has_zonotope:
        measure_spans(axes, generators[size:], boxes - size, count - size, other_spans)
    for variable in range(len(packed.rows)):
        form = work.forms[packed.rows[variable]]
        work.low[variable], work.high[variable] = form[LOW], form[HIGH]
        middle, arguments.radius[variable] = midpoint_radius(form[LOW], form[HIGH])
        arguments.middle[variable] = middle
        if not arguments.has_zonotope:
            continue
        rest = abs(form[CENTER] - middle) + form[ERROR] + gamma(size + 2) * form[SIZE]
        for column in range(len(packed.graph.columns)):
            rest += abs(form[SLOPES + column]) * (other_spans[column] if column < size else 1.0)
        arguments.rest[variable] = rest
        for k in range(size):
            along = 0.0
            for axis in range(size):
                along += form[SLOPES + axis] * generators[k, axis]
            arguments.generators[k, variable] = along


@compiled_inline
def _add_term(
    packed: PackedLoop, work: Workspace, term: int, level: int, arguments: ArgumentSet, form: Array
) -> None:
    """Add the plane that encloses one kernel term to a state's form."""
    plane, whole = work.planes[term], packed.means.levels[term, level]["whole"]
    if whole > 0:
        form[ERROR] += whole
        form[SIZE] += whole
        end_form(form, 1)
        return
    value, error = enclose_term(packed.means, work.cache, term, level, arguments, plane)
    size = abs(value)
    for axis in range(len(packed.rows)):
        slope = plane[SLOPE, axis] * packed.means.term_scales[term, axis]
        add_form(packed.graph.columns, form, work.forms[packed.rows[axis]], slope)
        value -= slope * arguments.middle[axis]
        size += abs(slope * arguments.middle[axis])
    error += gamma(len(packed.rows) + 4) * size
    form[CENTER] += value
    form[ERROR] += error
    form[SIZE] += size + error
    end_form(form, len(packed.rows) + 2)


@entry_point
def _enclose_sets(
    packed: PackedLoop,
    work: Workspace,
    centers: Array,
    generators: Array,
    boxes: int,
    tolerances: Array,
    out: Linearisation,
    start: int,
    stop: int,
) -> None:
    dimension, count = len(packed.states), generators.shape[1]
    for i in range(start, stop):
        own = generators[i if len(generators) > 1 else 0]
        if not enclose(packed, work, centers[i], own, boxes, count, tolerances[i]):
            continue
        for state in range(dimension):
            out.value[i, state], out.error[i, state] = work.value[state], work.error[state]
            for column in range(dimension):
                out.slope[i, state, column] = work.slope[state, column]
            for column in range(dimension, len(packed.graph.columns)):
                out.spread[i, state, column - dimension] = work.slope[state, column]
        for axis in range(len(packed.rows)):
            out.low[i, axis], out.high[i, axis] = work.low[axis], work.high[axis]


class Enclosure:
    """A closed loop, prepared for enclosing. Tolerances are fractions of the domain's widths."""

    def __init__(self, loop: Loop, domain: Box) -> None:
        self.domain = domain
        anchor = np.pad(domain.center[: len(loop.model.states)], (0, len(loop.model.inputs)))
        self._pack(loop, pack_means(loop.model.learned, domain.widths, anchor))

    def _pack(self, loop: Loop, means: PackedMeans) -> None:
        self.loop = loop
        self.graph = graph, rows, outputs = _with_linear_kernels(loop)
        self.packed = PackedLoop(
            tuple(outputs),
            tuple(rows),
            pack_graph(graph, symbols=rows[len(loop.model.states) :] + graph.noises, ranged=rows),
            means,
            np.outer([-np.inf, np.inf], np.ones(loop.dimension)),
        )
        self._workspaces: dict[int, Workspace] = {}

    def with_controller(self, controller: Controller) -> "Enclosure":
        """The same plant under another controller, without preparing the GPs again."""
        return self._around(replace(self.loop, controller=controller))

    def with_sensor_bounds(self, bounds: Array | None) -> "Enclosure":
        """The same loop, with its sensors' noise within these bounds."""
        return self._around(replace(self.loop, sensor_bounds=bounds))

    def _around(self, loop: Loop) -> "Enclosure":
        other = copy.copy(self)
        other._pack(loop, self.packed.means)
        return other

    @property
    def is_uncertain(self) -> bool:
        """Whether bounded errors keep runs from converging to a point."""
        return self.graph.graph.is_uncertain

    @property
    def confined(self) -> PackedLoop:
        """`packed`, but enclosing only the part of each set that lies in the domain."""
        return self.packed._replace(walls=np.array([self.domain.low, self.domain.high]))

    def confined_without(self, states: IntArray) -> PackedLoop:
        """`confined`, with these states' GPs left out."""
        terms = self.packed.means.terms.copy()
        terms["state"][np.isin(terms["state"], states)] = -1
        pairs = enumerate(zip(self.loop.graph.outputs, self.packed.states, strict=True))
        outputs = tuple(known if state in states else whole for state, (known, whole) in pairs)
        return self.confined._replace(states=outputs, means=self.packed.means._replace(terms=terms))

    def workspace(self, thread: int) -> Workspace:
        if thread not in self._workspaces:
            packed = self.packed
            states, rows, columns = len(packed.states), len(packed.rows), len(packed.graph.columns)
            self._workspaces[thread] = Workspace(
                value=np.zeros(states),
                slope=np.zeros((states, columns)),
                error=np.zeros(states),
                low=np.zeros(rows),
                high=np.zeros(rows),
                spans=np.zeros(states),
                forms=np.zeros((len(packed.graph.nodes), SLOPES + columns)),
                planes=np.zeros((len(packed.means.terms), 2, rows)),
                cache=new_taylor_cache(packed.means, _CACHE_BYTES // max(thread_count(), 2)),
            )
        return self._workspaces[thread]

    def over(
        self, centers: Array, generators: Array, boxes: int, tolerance: Array | float = 0.0
    ) -> Linearisation:
        """Enclose n sets. `generators` is (n, k, states), or (k, states) if all sets share them."""
        count, states = centers.shape
        rows, symbols = len(self.packed.rows), len(self.packed.graph.columns) - states
        out = Linearisation(
            value=np.zeros((count, states)),
            slope=np.zeros((count, states, states)),
            spread=np.zeros((count, states, symbols)),
            error=np.full((count, states), np.inf),
            low=np.full((count, rows), -np.inf),
            high=np.full((count, rows), np.inf),
        )
        tolerances = np.full(count, tolerance, float)
        centers = np.require(centers, float, ["C", "W"])
        generators = generators if generators.ndim == 3 else generators[None]
        generators = np.require(generators, float, ["C", "W"])
        shapes = (count, states), (1, states)
        if generators.shape[::2] not in shapes or states != self.loop.dimension:
            raise ValueError("the centres and generators do not match the loop")

        packed, work = self.packed, PerThread(self.workspace)
        arguments = packed, work, centers, generators, int(boxes), tolerances, out
        # With no tolerance each set reads all the data, so threads take fewer sets at a time.
        chunk = 512 if tolerances.any() or not len(packed.means.terms) else 32
        for_ranges(_enclose_sets, arguments, count, chunk, constant=packed)
        return out

    def over_boxes(self, centers: Array, radii: Array, tolerance: float = 0.0) -> Linearisation:
        """Enclose the boxes centers ± radii. `radii` is (n, states) or (states,)."""
        dimension = self.loop.dimension
        return self.over(centers, radii[..., None] * np.eye(dimension), dimension, tolerance)

    def at(self, points: Array, tolerance: Array | float = 0.0) -> Linearisation:
        """Values and Jacobians at points."""
        return self.over(points, np.zeros((0, self.loop.dimension)), 0, tolerance)


def _with_linear_kernels(loop: Loop) -> LoopGraph:
    """The loop's graph, with the linear part of each GP's mean added to its outputs."""
    graph, rows, outputs = loop.graph.graph.copy(), loop.graph.rows, list(loop.graph.outputs)
    for state, posterior in loop.model.learned:
        if (linear := posterior.kernel.linear) is not None:
            offsets = graph.affine(rows, np.eye(len(rows)), -linear.origin)
            plane = graph.linear(offsets, *linear.plane(posterior.rows, posterior.weights))
            outputs[state] = graph.linear([outputs[state], plane], [1.0, 1.0])
    return LoopGraph(graph, rows, outputs)
