"""One step of simulated runs, compiled: the controller, the prior mean, the GPs and the noise.

Several runs are stepped at once, one in each column of a SIMD vector.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit import simd_math  # noqa: F401 (it registers NumPy's functions)
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.ragged import joined, span
from gpcert._jit.simd import Simd, broadcast, load, new_block, store, where_less
from gpcert._jit.simd_products import HEIGHT
from gpcert._jit.streams import draw_normals, new_stream, uniform_pair
from gpcert.estimate.simulation.table import NO_TABLE, InterpolationTable, interpolate
from gpcert.model.formula.graph import (
    CLIP,
    COS,
    EXP,
    LINEAR,
    LOG,
    POWER,
    PRODUCT,
    SIN,
    TANH,
    UNCERTAIN,
)
from gpcert.model.gp.predictor import (
    NO_PREDICTOR,
    PackedPredictor,
    PredictionBlocks,
    new_prediction_blocks,
    predict_simd,
    predictor_at,
)
from gpcert.model.loop import LoopGraph

IDLE = -1  # stands for the run's number in a column that holds no run


class SimulatedGp(NamedTuple):
    """One state's GP. With a `basis`, each run keeps a function of its own, drawn from the GP."""

    state: int
    predictor: PackedPredictor
    table: InterpolationTable = NO_TABLE
    basis: PackedPredictor = NO_PREDICTOR


class PackedSimulator(NamedTuple):
    """A loop flattened to arrays. Its graph's variables are the states, then any given inputs."""

    nodes: Any
    edges: Any
    seen: IntArray  # the nodes that are the GPs' arguments
    outputs: IntArray
    uncertain: IntArray  # the nodes that are bounded errors
    noises: IntArray  # the nodes that are the sensors' noise
    taps: Array  # as in `SensorNoise`
    inputs: Array  # a row for each step
    noise_variances: Array  # empty for the mean dynamics
    learned: IntArray  # the states that have a GP
    predictors: Any  # this and the next two hold one field of every `SimulatedGp`, `joined`
    tables: Any
    bases: Any


class ActiveRuns(NamedTuple):
    """The runs that one thread is stepping, one in each column, and its scratch space."""

    runs: IntArray
    steps: IntArray
    streams: Any  # of random numbers
    sensor_keys: Any  # for the streams of the sensors' noise, one a step
    coefficients: Array  # of the runs' drawn functions
    values: Array  # of the graph's nodes, which start with the states
    means: Array
    variances: Array
    normals: Array
    sensor_normals: Array
    found: Array  # the mean and the standard deviation from a table
    space: PredictionBlocks


def pack_simulator(
    loop: LoopGraph,
    gps: Sequence[SimulatedGp],
    noise_std: Array | None,
    inputs: Array,
    taps: Array | None = None,
) -> PackedSimulator:
    """Without `noise_std`, it simulates the mean dynamics."""
    nodes, edges = loop.graph.packed()
    uncertain = np.flatnonzero((nodes["op"] == UNCERTAIN) & (noise_std is not None))
    noises = np.array(loop.graph.noises, np.int64)
    sensors = noises, np.zeros((0, 0, 0)) if taps is None else np.array(taps, order="C")
    variances = np.zeros(0) if noise_std is None else noise_std**2
    learned = np.array([gp.state for gp in gps], np.int64)
    # One more GP, which nothing uses, gives the arrays their types even if there is no other.
    _, *parts = zip(*gps, SimulatedGp(0, NO_PREDICTOR), strict=True)
    graph = (
        nodes,
        edges,
        np.array(loop.rows),
        np.array(loop.outputs),
        np.setdiff1d(uncertain, noises),
    )
    return PackedSimulator(
        *graph,
        *sensors,
        np.array(inputs, float, order="C"),
        variances,
        learned,
        *map(joined, parts),
    )


def new_active_runs(packed: PackedSimulator, count: int) -> ActiveRuns:
    states, coefficients = len(packed.outputs), HEIGHT * len(packed.bases.lengths.values)
    gps = [
        predictor_at(each, number)
        for each in (packed.predictors, packed.bases)
        for number in range(len(packed.learned) + 1)
    ]
    return ActiveRuns(
        runs=np.full(count, IDLE),
        steps=np.zeros(count, np.int64),
        streams=np.zeros(count, np.uint64),
        sensor_keys=np.zeros(count, np.uint64),
        coefficients=new_block(coefficients, count),
        values=new_block(len(packed.nodes), count),
        means=new_block(states, count),
        variances=new_block(states, count),
        normals=new_block(len(packed.noise_variances), count),
        sensor_normals=new_block(len(packed.noises), count),
        found=new_block(2, count),
        space=new_prediction_blocks(gps, len(packed.seen), count),
    )


@compiled
def advance(packed: PackedSimulator, active: ActiveRuns) -> None:
    """Move the states, which are the first rows of `active.values`, on by one step."""
    values = active.values
    for column in range(len(active.runs)):
        if active.runs[column] != IDLE:
            _draw(packed, active, column)
            active.steps[column] += 1
    evaluate_simd(packed.nodes, packed.edges, values)
    for variable in range(len(packed.seen)):
        store(active.space.points, variable, load(values, packed.seen[variable]))
    for state in range(len(packed.outputs)):
        store(active.means, state, load(values, packed.outputs[state]))
        store(active.variances, state, broadcast(0.0))
    for number in range(len(packed.learned)):
        state, (mean, variance) = (
            packed.learned[number],
            _drawn_function_moments(packed, active, number),
        )
        store(active.means, state, load(active.means, state) + mean)
        store(active.variances, state, max(variance, 0.0))
    for state in range(len(packed.outputs)):
        after = load(active.means, state)
        if len(packed.noise_variances):
            std = np.sqrt(load(active.variances, state) + packed.noise_variances[state])
            after += std * load(active.normals, state)
        store(values, state, after)


@compiled_inline
def _draw(packed: PackedSimulator, active: ActiveRuns, column: int) -> None:
    """Set what comes into one run from outside: given inputs, bounded errors and noise."""
    for number in range(packed.inputs.shape[1]):
        active.values[len(packed.outputs) + number, column] = packed.inputs[
            active.steps[column], number
        ]
    stream = active.streams[column]
    for node in packed.uncertain:
        stream, side, _ = uniform_pair(stream)
        active.values[node, column] = packed.nodes[node]["a"] * (1.0 if side > 0 else -1.0)
    active.streams[column] = draw_normals(stream, active.normals, column)
    for node in packed.noises:
        active.values[node, column] = 0.0
    # Each step's sensor noise has a stream of its own, so a lag or a rate can draw it again.
    for age, tap in enumerate(packed.taps):
        time = active.steps[column] + len(packed.taps) - age
        draw_normals(new_stream(active.sensor_keys[column], time), active.sensor_normals, column)
        for reading, node in enumerate(packed.noises):
            for k in range(len(packed.noises)):
                active.values[node, column] += tap[reading, k] * active.sensor_normals[k, column]


@compiled_inline
def _drawn_function_moments(
    packed: PackedSimulator, active: ActiveRuns, number: int
) -> tuple[Simd, Simd]:
    """The value of each run's drawn function, or else the GP's mean, and the variance left over."""
    mean, variance = _moments(packed, active, number)
    basis = predictor_at(packed.bases, number)
    if not len(basis.lengths):
        return mean, variance
    coefficients = active.coefficients[HEIGHT * packed.bases.lengths.starts[number] :]
    _, _, explained, own = predict_simd(basis, active.space, coefficients)
    return mean + own, variance - explained


@compiled_inline
def _moments(packed: PackedSimulator, active: ActiveRuns, number: int) -> tuple[Simd, Simd]:
    """A GP's mean and variance: from its table where that covers the point, else its predictor."""
    axes, nodes = packed.tables
    table = InterpolationTable(axes.values[span(axes, number)], nodes.values[span(nodes, number)])
    found, covers_all = active.found, len(table.axes) > 0
    mean, variance = broadcast(np.nan), broadcast(np.nan)
    if covers_all:
        for column in range(len(active.runs)):
            if active.runs[column] != IDLE:
                found[0, column], found[1, column] = interpolate(table, active.space.points, column)
                covers_all &= not math.isnan(found[0, column])
        mean, std = load(found, 0), load(found, 1)
        variance = std * std - packed.noise_variances[packed.learned[number]]
    if covers_all:
        return mean, variance
    predictor = predictor_at(packed.predictors, number)
    exact, prior, explained, _ = predict_simd(predictor, active.space, found[:0])
    # Only NaN is not less than infinity, so this keeps whatever the table did give.
    variance = where_less(variance, np.inf, variance, prior - explained)
    return where_less(mean, np.inf, mean, exact), variance


@compiled
def evaluate_simd(nodes: Any, edges: Any, values: Array) -> None:
    """Evaluate a graph into `values`, a row a node. Variables and bounded errors are set before."""
    for number in range(len(nodes)):
        node = nodes[number]
        sources = edges[node["first"] : node["stop"]]
        if node["op"] == LINEAR:
            total = broadcast(node["a"])
            for edge in sources:
                total += edge["weight"] * load(values, edge["source"])
            store(values, number, total)
        elif node["op"] == PRODUCT:
            left, right = load(values, sources[0]["source"]), load(values, sources[1]["source"])
            store(values, number, left * right)
        elif len(sources):
            store(values, number, _applied(node, load(values, sources[0]["source"])))


@compiled_inline
def _applied(node: Any, x: Simd) -> Simd:
    op = node["op"]
    if op == CLIP:
        return min(max(x, node["a"]), node["b"])
    if op == POWER:
        return x ** node["a"]
    if op == SIN:
        return np.sin(x)
    if op == COS:
        return np.cos(x)
    if op == TANH:
        return np.tanh(x)
    if op == EXP:
        return np.exp(x)
    return np.log(x) if op == LOG else broadcast(np.nan)
