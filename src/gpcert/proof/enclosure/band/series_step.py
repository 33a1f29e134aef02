"""Encloses one step of every plant in the band, from an ellipsoid of states.

A box around a thin, slanted set reaches far from the data, and the mean curves far more on it than
on the set. With four states, that decides whether a tube converges. So the mean and the band are
bounded on the ellipsoid itself, from their Taylor polynomials at the nearest node of a lattice.
See docs/proofs/series.md.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.proof.arithmetic.polynomials import (
    Monomials,
    evaluate_monomials,
    shift,
    to_ball,
    weigh_on_box,
)
from gpcert.proof.arithmetic.rounding import TINY, UP, gamma
from gpcert.proof.arithmetic.zonotope import fold_into_ellipsoid
from gpcert.proof.enclosure.affine import CENTER, ERROR, SIZE, SLOPES
from gpcert.proof.enclosure.band.series import DEGREE, MEAN_ERROR, MEAN_MASS, NODE, VARIANCE_MASS
from gpcert.proof.enclosure.closed_loop import PackedLoop, Workspace

BOUNDED, TOO_WIDE, MISSING = range(3)
EMPTY, WANTED = -1, -2
# The variance's terms up to this order are bounded on the ellipsoid, and higher ones on its box.
SHEARED = 6

# The least width of the ellipsoid, in `units`, so that its generators are invertible.
_THINNEST = 1e-12
# The rows of the remainders, which bound what the polynomials leave out, rounding included.
_REMAINDERS = _OF_MEAN, _OF_STD, _OF_VARIANCE = 0, 1, 2

# A GP with no nodes is not expanded: its mean is left to the enclosure, and its σ to a ceiling.
GP = np.dtype(
    [
        *((name, "i8") for name in ("state", "first_node", "nodes")),
        *((name, "f8") for name in ("constant", "norm", "misfit", "reach")),
    ]
)


class PackedZones(NamedTuple):
    """Each is a box with a band. The first that holds a set is used."""

    lows: Array
    highs: Array
    steps: Array  # of the band's lattice
    factors: Array
    extras: Array  # (zones, GPs)


class PackedSeries(NamedTuple):
    gps: Any
    expands_all: bool  # whether every state has an expanded GP
    scales: Array  # (GPs, variables)
    ceilings: Array  # (zones, GPs): bounds on σ all over a zone
    counts: IntArray  # (GPs, variables): of nodes across the last zone
    units: Array
    zones: PackedZones
    of_mean: Monomials
    of_variance: Monomials
    slots: IntArray  # for each node of each GP: the index of its record, EMPTY or WANTED
    records: Array


class SeriesBuffers(NamedTuple):
    """One thread's scratch space. The polynomials have a column for each state."""

    means: Array
    variances: Array
    monomials: Array
    weights: Array
    scales: Array
    slots: IntArray


@compiled
def add_gps(
    series: PackedSeries,
    loop: PackedLoop,
    work: Workspace,
    buffers: SeriesBuffers,
    metric: Array,
    states: Array,
    band: Array,
    only_request: bool,
) -> int:
    """Add the GPs to `work`, an enclosure of the loop without those that are expanded.

    Its set must lie in the ellipsoid with the generators `states`, about the same centre. If the
    answer is BOUNDED, each plant's step lies in the enclosure plus the ellipsoid of `band`.
    With `only_request`, it just marks the nodes that the set needs.
    """
    rows, outputs, zone = loop.rows, loop.states, _first_zone(series.zones, work)
    if zone < 0:
        return TOO_WIDE
    radii, steps, generators = scratch(rows), scratch(rows), scratch(rows, rows)
    _find_box(series, loop, work, zone, radii, steps)
    answer = MISSING if only_request else BOUNDED
    for number in range(len(series.gps)):
        if series.gps[number]["nodes"] == 0:
            continue
        node = _nearest_node(series, loop, work, number, radii)
        if node < 0:
            return TOO_WIDE
        if series.slots[node] < 0:
            series.slots[node], answer = WANTED, MISSING
        buffers.slots[number] = series.slots[node]
    if answer == MISSING:
        return MISSING

    _find_ellipsoid(series, loop, work, states, radii, generators)
    offsets, remainders = scratch(rows, outputs), scratch(_REMAINDERS, outputs)
    _load(series, loop, work, buffers, radii, generators, offsets, remainders)
    shift(outputs, series.of_mean, offsets, buffers.means)
    shift(outputs, series.of_variance, offsets, buffers.variances)
    _add_planes(series, loop, work, buffers.means)

    table, variances = series.of_variance, scratch(outputs)
    weigh_on_box(table, len(buffers.scales), radii, steps, buffers.monomials, buffers.weights)
    for state in range(len(outputs)):
        variances[state] = remainders[_OF_VARIANCE, state]
    for number in range(len(buffers.weights)):
        for state in range(len(outputs)):
            variances[state] += buffers.weights[number] * abs(buffers.variances[number, state])
    for axis in range(len(rows)):
        steps[axis] = generators[axis, axis]
    evaluate_monomials(table, steps, buffers.scales)
    to_ball(outputs, table, generators, buffers.scales, buffers.variances)
    to_ball(outputs, series.of_mean, generators, buffers.scales, buffers.means)

    for k in range(len(outputs)):
        for state in range(len(outputs)):
            band[k, state] = 0.0
    for number, gp in enumerate(series.gps):
        state = gp["state"]
        variance = variances[state] + _largest(table, len(rows), buffers.variances, state)
        std = (math.sqrt(variance) + remainders[_OF_STD, state]) * UP
        ceiling = series.ceilings[zone, number]
        std = min(std, ceiling) if gp["nodes"] else ceiling
        band[state, state] = series.zones.factors[zone] * std
        error = remainders[_OF_MEAN, state] + gp["misfit"] * std + series.zones.extras[zone, number]
        work.error[state] = (work.error[state] + error) * UP
    _add_higher_orders(series.of_mean, loop, work, metric, buffers.means, band)
    return BOUNDED


@compiled_inline
def _first_zone(zones: PackedZones, work: Workspace) -> int:
    for zone in range(len(zones.lows)):
        holds = True
        for axis in range(len(work.low)):
            holds &= zones.lows[zone, axis] <= work.low[axis]
            holds &= work.high[axis] <= zones.highs[zone, axis]
        if holds:
            return zone
    return -1


@compiled_inline
def _find_box(
    series: PackedSeries, loop: PackedLoop, work: Workspace, zone: int, radii: Array, steps: Array
) -> None:
    """Set `radii` to a box that holds each cell of the band's lattice that the arguments meet."""
    for axis in range(len(loop.rows)):
        center, step = work.forms[loop.rows[axis], CENTER], series.zones.steps[zone, axis]
        radius = (max(work.high[axis] - center, center - work.low[axis]) + step) * UP + TINY
        radii[axis] = radius / series.units[axis] + _THINNEST
        steps[axis] = step / series.units[axis]


@compiled_inline
def _find_ellipsoid(
    series: PackedSeries,
    loop: PackedLoop,
    work: Workspace,
    states: Array,
    radii: Array,
    generators: Array,
) -> None:
    """Triangular generators of an ellipsoid that holds the arguments, less their centre."""
    rows, size = loop.rows, len(loop.states)
    images, sides = scratch(loop.states, rows), scratch(rows, rows)
    metric = scratch(rows, rows)
    for axis in range(len(rows)):
        form, rate, magnitude = work.forms[rows[axis]], 1 / series.units[axis], 0.0
        for k in range(len(rows)):
            sides[k, axis] = metric[k, axis] = generators[k, axis] = 0.0
        for k in range(size):
            images[k, axis] = 0.0
            for i in range(size):
                images[k, axis] += form[SLOPES + i] * states[k, i] * rate
                magnitude += abs(form[SLOPES + i] * states[k, i])
        side = form[ERROR] + gamma(size + 1) * magnitude
        for column in range(size, len(loop.graph.columns)):
            side += abs(form[SLOPES + column])
        sides[axis, axis] = side * rate * UP + _THINNEST
        metric[axis, axis] = 1 / radii[axis]
    fold_into_ellipsoid(rows, metric, images, generators, size)
    fold_into_ellipsoid(rows, metric, sides, generators)


@compiled_inline
def _nearest_node(
    series: PackedSeries, loop: PackedLoop, work: Workspace, number: int, radii: Array
) -> int:
    """The index of the node, or −1 if the set is too wide. Any node would be sound."""
    node, squares = 0, 0.0
    for axis in range(len(loop.rows)):
        low, high = series.zones.lows[-1, axis], series.zones.highs[-1, axis]
        count = series.counts[number, axis]
        place = (work.forms[loop.rows[axis], CENTER] - low) / (high - low) * count
        node = node * count + (int(place) if 0 < place < count else count - 1 if place > 0 else 0)
        squares += (radii[axis] * series.scales[number, axis]) ** 2
    gp = series.gps[number]
    return gp["first_node"] + node if math.sqrt(squares) <= gp["reach"] else -1


@compiled_inline
def _load(
    series: PackedSeries,
    loop: PackedLoop,
    work: Workspace,
    buffers: SeriesBuffers,
    radii: Array,
    generators: Array,
    offsets: Array,
    remainders: Array,
) -> None:
    """Load each GP's polynomials, the centre's offsets from their node, and the remainders."""
    rows, farthest = loop.rows, scratch(loop.rows)
    count, first = len(buffers.means), NODE + len(rows)
    for state in range(len(loop.states)):
        for axis in range(len(rows)):
            offsets[axis, state] = 0.0
        for rest in range(len(remainders)):
            remainders[rest, state] = 0.0
    # A column that is not loaded below may still hold a NaN from an earlier set.
    for place in range(0 if series.expands_all else len(buffers.variances)):
        for state in range(len(loop.states)):
            buffers.variances[place, state] = buffers.means[min(place, count - 1), state] = 0.0
    for number, gp in enumerate(series.gps):
        if gp["nodes"] == 0:
            continue
        state, record, squares, growth = (
            gp["state"],
            series.records[buffers.slots[number]],
            0.0,
            1.0,
        )
        for axis in range(len(rows)):
            offset = (work.forms[rows[axis], CENTER] - record[NODE + axis]) / series.units[axis]
            offsets[axis, state] = offset if series.scales[number, axis] > 0 else 0.0
            farthest[axis] = extent = (abs(offsets[axis, state]) + radii[axis]) * UP
            for k in range(len(rows)):
                extent += abs(generators[k, axis])
            squares += (farthest[axis] * series.scales[number, axis]) ** 2
            growth = max(growth, extent * UP)
        rest = slack = gp["constant"] * math.sqrt(squares) ** (DEGREE + 1) * UP
        evaluate_monomials(series.of_mean, farthest, buffers.monomials[:count])
        for place in range(count):
            buffers.means[place, state] = record[first + place]
            slack += record[first + count + place] * buffers.monomials[place]
        for place in range(len(buffers.variances)):
            buffers.variances[place, state] = record[first + 2 * count + place]
        rounding, growth = gamma(8 * DEGREE * (len(rows) + 2) ** 2), growth**DEGREE
        rest = gp["norm"] * rest + (record[MEAN_ERROR] + rounding * record[MEAN_MASS]) * growth
        remainders[_OF_MEAN, state], remainders[_OF_STD, state] = rest + TINY, slack
        remainders[_OF_VARIANCE, state] = (
            rounding * record[VARIANCE_MASS] * growth * growth + TINY**2
        )


@compiled_inline
def _add_planes(series: PackedSeries, loop: PackedLoop, work: Workspace, means: Array) -> None:
    """Add each mean's tangent plane to the enclosure."""
    for state in range(len(loop.states)):
        size = work.forms[loop.states[state], SIZE] + abs(means[0, state])
        work.value[state] += means[0, state]
        for axis in range(len(loop.rows)):
            form, slope = work.forms[loop.rows[axis]], means[1 + axis, state] / series.units[axis]
            for column in range(len(loop.graph.columns)):
                work.slope[state, column] += slope * form[SLOPES + column]
            work.error[state] += abs(slope) * form[ERROR]
            size += abs(slope) * form[SIZE]
        work.error[state] += gamma(len(loop.rows) + 4) * size


@compiled_inline
def _largest(table: Monomials, size: int, polynomials: Array, state: int) -> float:
    """An upper bound, on the unit ball, on a polynomial's terms up to the order SHEARED."""
    largest = 0.0
    for order in range(SHEARED + 1):
        squares = trace = 0.0
        for number in range(table.stops[order], table.stops[order + 1]):
            squares += polynomials[number, state] ** 2
            trace += polynomials[number, state] if table.weights[number] == 1 else 0.0
        bound = math.sqrt(squares)
        if order == 2:
            # The eigenvalues' mean and spread bound the largest.
            bound = trace / size + math.sqrt((squares * UP - trace**2 / size) * (1 - 1 / size))
        largest += 0.0 if bound < 0 else bound
    return largest * UP


@compiled_inline
def _add_higher_orders(
    table: Monomials, loop: PackedLoop, work: Workspace, metric: Array, means: Array, band: Array
) -> None:
    """Grow `band` to hold the means' higher orders, which move all states together."""
    outputs, middle = loop.states, 1 / max(len(loop.rows), 2)
    # ξξᵀ is within √(1 − middle) of middle·I.
    for number in range(table.stops[2], table.stops[3]):
        for state in range(len(outputs)):
            work.value[state] += middle * means[number, state] if table.weights[number] == 1 else 0
            means[number, state] *= math.sqrt(1 - middle) * UP
    for order in range(2, DEGREE + 1):
        part = means[table.stops[order] : table.stops[order + 1]]
        fold_into_ellipsoid(outputs, metric, part, band, len(part))
