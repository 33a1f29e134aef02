"""One step of a pack of simulated runs: the controller, the prior mean, the GPs and the noise."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.ragged import joined, span
from gpcert._jit.simd import Simd, broadcast, load, new_block, store, where_less
from gpcert._jit.simd_products import HEIGHT
from gpcert._jit.streams import draw_normals, uniform_pair
from gpcert.estimate.simulation.on_packs import evaluate_pack
from gpcert.estimate.simulation.table import NO_TABLE, Table, interpolate
from gpcert.model.formula.graph import UNCERTAIN
from gpcert.model.gp.predictor import (
    NO_PREDICTOR,
    PackedPredictor,
    PredictionBlocks,
    new_prediction_blocks,
    predict_simd,
    predictor_at,
)
from gpcert.model.loop import LoopGraph

IDLE = -1  # in the place of a run's number


class SimulatedGp(NamedTuple):
    """One state's GP. With a `basis`, each run has a function of its own."""

    state: int
    sketch: PackedPredictor
    table: Table = NO_TABLE
    basis: PackedPredictor = NO_PREDICTOR


class Plant(NamedTuple):
    """A loop, packed. The graph's variables are its states, and then any given inputs."""

    nodes: Any
    edges: Any
    seen: IntArray  # the nodes that the GPs see
    outputs: IntArray
    uncertain: IntArray  # the nodes that are drawn
    inputs: Array  # a row for each step
    noise_variances: Array  # empty for the mean dynamics
    learned: IntArray  # the states that have a GP
    sketches: Any  # the GPs' fields, each `joined`
    tables: Any
    bases: Any


class Lanes(NamedTuple):
    """The runs that a thread has in hand, one in each lane, and its scratch space."""

    runs: IntArray
    steps: IntArray
    streams: Any
    coefficients: Array  # of the runs' own functions
    values: Array  # of the graph's nodes, which start with the states
    means: Array
    variances: Array
    normals: Array
    found: Array  # in a table
    space: PredictionBlocks


def pack_plant(
    loop: LoopGraph, gps: Sequence[SimulatedGp], noise_std: Array | None, inputs: Array
) -> Plant:
    """With no `noise_std`, the mean dynamics."""
    nodes, edges = loop.graph.packed()
    uncertain = np.flatnonzero((nodes["op"] == UNCERTAIN) & (noise_std is not None))
    variances = np.zeros(0) if noise_std is None else noise_std**2
    learned = np.array([gp.state for gp in gps], np.int64)
    # One more GP, which nothing uses, gives the arrays their types even if there is no other.
    _, *parts = zip(*gps, SimulatedGp(0, NO_PREDICTOR), strict=True)
    graph = nodes, edges, np.array(loop.rows), np.array(loop.outputs), uncertain
    return Plant(
        *graph, np.array(inputs, float, order="C"), variances, learned, *map(joined, parts)
    )


def new_lanes(plant: Plant, count: int) -> Lanes:
    states, strips = len(plant.outputs), len(plant.bases.lengths.values)
    gps = [
        predictor_at(each, number)
        for each in (plant.sketches, plant.bases)
        for number in range(len(plant.learned) + 1)
    ]
    return Lanes(
        runs=np.full(count, IDLE),
        steps=np.zeros(count, np.int64),
        streams=np.zeros(count, np.uint64),
        coefficients=new_block(HEIGHT * strips, count),
        values=new_block(len(plant.nodes), count),
        means=new_block(states, count),
        variances=new_block(states, count),
        normals=new_block(len(plant.noise_variances), count),
        found=new_block(2, count),
        space=new_prediction_blocks(gps, len(plant.seen), count),
    )


@compiled
def advance(plant: Plant, lanes: Lanes) -> None:
    """Move the states, at the head of `lanes.values`, on by one step."""
    values = lanes.values
    for lane in range(len(lanes.runs)):
        if lanes.runs[lane] != IDLE:
            _draw(plant, lanes, lane)
            lanes.steps[lane] += 1
    evaluate_pack(plant.nodes, plant.edges, values)
    for variable in range(len(plant.seen)):
        store(lanes.space.points, variable, load(values, plant.seen[variable]))
    for state in range(len(plant.outputs)):
        store(lanes.means, state, load(values, plant.outputs[state]))
        store(lanes.variances, state, broadcast(0.0))
    for number in range(len(plant.learned)):
        state, (mean, variance) = plant.learned[number], _own_moments(plant, lanes, number)
        store(lanes.means, state, load(lanes.means, state) + mean)
        store(lanes.variances, state, max(variance, 0.0))
    for state in range(len(plant.outputs)):
        after = load(lanes.means, state)
        if len(plant.noise_variances):
            std = np.sqrt(load(lanes.variances, state) + plant.noise_variances[state])
            after += std * load(lanes.normals, state)
        store(values, state, after)


@compiled_inline
def _draw(plant: Plant, lanes: Lanes, lane: int) -> None:
    """Set what comes into one run from outside: given inputs, bounded errors and noise."""
    for number in range(plant.inputs.shape[1]):
        lanes.values[len(plant.outputs) + number, lane] = plant.inputs[lanes.steps[lane], number]
    stream = lanes.streams[lane]
    for node in plant.uncertain:
        stream, side, _ = uniform_pair(stream)
        lanes.values[node, lane] = plant.nodes[node]["a"] * (1.0 if side > 0 else -1.0)
    lanes.streams[lane] = draw_normals(stream, lanes.normals, lane)


@compiled_inline
def _own_moments(plant: Plant, lanes: Lanes, number: int) -> tuple[Simd, Simd]:
    """A GP's mean for each run, and the variance that is left to draw afresh."""
    mean, variance = _moments(plant, lanes, number)
    basis = predictor_at(plant.bases, number)
    if not len(basis.lengths):
        return mean, variance
    coefficients = lanes.coefficients[HEIGHT * plant.bases.lengths.starts[number] :]
    _, _, explained, own = predict_simd(basis, lanes.space, coefficients)
    return mean + own, variance - explained


@compiled_inline
def _moments(plant: Plant, lanes: Lanes, number: int) -> tuple[Simd, Simd]:
    """From the GP's table where that reaches, and otherwise from its sketch."""
    axes, nodes = plant.tables
    table = Table(axes.values[span(axes, number)], nodes.values[span(nodes, number)])
    found, reaches_all = lanes.found, len(table.axes) > 0
    mean, variance = broadcast(np.nan), broadcast(np.nan)
    if reaches_all:
        for lane in range(len(lanes.runs)):
            if lanes.runs[lane] != IDLE:
                found[0, lane], found[1, lane] = interpolate(table, lanes.space.points, lane)
                reaches_all &= not math.isnan(found[0, lane])
        mean, std = load(found, 0), load(found, 1)
        variance = std * std - plant.noise_variances[plant.learned[number]]
    if reaches_all:
        return mean, variance
    sketch = predictor_at(plant.sketches, number)
    exact, prior, explained, _ = predict_simd(sketch, lanes.space, found[:0])
    # The comparison fails only for a NaN.
    variance = where_less(variance, np.inf, variance, prior - explained)
    return where_less(mean, np.inf, mean, exact), variance
