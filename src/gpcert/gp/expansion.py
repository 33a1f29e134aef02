"""Taylor polynomials of one term of a posterior mean, and the table that remembers them.

The weights cancel heavily, so the whole sum is expanded at once, as `monomials` sets out.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcert.gp.monomials import GRADIENT, MAX_ORDER, MOMENTS, NORMS, VALUE, pair_start
from gpcert.gp.packing import BLOCK, PackedMeans
from gpcert.gp.profiles import derivative_ratio, profile
from gpcert.numerics.compiled import inlined_row, row, summing_row
from gpcert.numerics.rounding import TINY, UP
from gpcert.numerics.scratch import scratch
from gpcert.values import Array

# A line of the table is a term, a node and its polynomial. All lattices of a term have one order.
TERM, NODE = range(2)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Table(NamedTuple):
    """One thread's polynomials. It is only a cache: a miss computes what a hit would have found."""

    slots: NDArray[np.int32]  # open addressing: a line of `lines`, or 0; the last entry counts them
    lines: Array
    spare: int  # the line for nodes that are not kept
    node: Array
    offsets: Array  # (variables, BLOCK)
    weights: Array  # (orders, BLOCK)
    powers: Array  # (orders, BLOCK)
    moments: Array
    coefficients: Array


def new_table(means: PackedMeans, size_in_bytes: int) -> Table:
    size = len(means.variables)
    width = NODE + size + pair_start(size, size, 0)
    lines = 2 ** max(1, int(math.log2(size_in_bytes / (8 * width)))) if len(means.terms) else 2
    monomials = (means.terms["monomial_stop"] - means.terms["monomial_first"]).max(initial=0)
    return Table(
        slots=np.zeros(2 * lines + 1, np.int32),
        lines=np.zeros((lines, width)),
        spare=0,
        node=np.zeros(size),
        offsets=np.zeros((size, BLOCK)),
        weights=np.zeros((MAX_ORDER + 1, BLOCK)),
        powers=np.zeros((MAX_ORDER + 1, BLOCK)),
        moments=np.zeros(monomials * MOMENTS),
        coefficients=np.zeros(monomials),
    )


@inlined_row
def nearest_line(means: PackedMeans, table: Table, term: int, point: Array, level: int) -> int:
    """The line of the table that holds the term's polynomial at the node nearest to `point`."""
    size, lattice = len(means.variables), means.levels[term, level]
    spacing, order = lattice["spacing"], lattice["order"]
    density = 1.0 / spacing if spacing > 0 else 0.0
    node, key = scratch(means.variables), np.uint64(term + 1)
    for axis in range(size):
        step = means.term_steps[term, axis] * spacing
        place = np.rint(
            (point[axis] - means.anchor[axis]) * means.term_scales[term, axis] * density
        )
        node[axis] = means.anchor[axis] + place * step if spacing > 0 else point[axis]
        whole = np.int64(min(max(place, -1e15), 1e15))
        key = key * _MIXER + np.uint64(whole)
    line, mask = table.spare, len(table.slots) - 2
    if spacing > 0:
        slot = np.int64((key + np.uint64(density)) * _MIXER >> np.uint64(36)) & mask
        while table.slots[slot] != 0:
            line = int(table.slots[slot])
            same = table.lines[line, TERM] == term
            for axis in range(size):
                same &= table.lines[line, NODE + axis] == node[axis]
            if same:
                return line
            slot = (slot + 1) & mask
        line = claim_line(table, slot)
    for axis in range(size):
        table.node[axis] = node[axis]
    _expand(means, table, term, order, table.lines[line])
    return line


@row
def claim_line(table: Table, slot: np.int64) -> int:
    if table.slots[-1] == len(table.lines) - 1:
        for other in range(len(table.slots)):
            table.slots[other] = 0
        return table.spare
    table.slots[-1] += 1
    table.slots[slot] = table.slots[-1]
    return int(table.slots[-1])


@summing_row
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += left[index] * right[index]
    return total


@row
def _expand(means: PackedMeans, table: Table, term: int, order: int, line: Array) -> None:
    size, record = len(means.variables), means.terms[term]
    for index in range(len(line)):
        line[index] = 0.0
    line[TERM] = term
    for axis in range(size):
        line[NODE + axis] = table.node[axis]
    polynomial, is_single = line[NODE + size :], record["factor_stop"] - record["factor_first"] == 1
    for index in range(len(table.moments) if is_single else 0):
        table.moments[index] = 0.0
    for start in range(record["data_first"], record["data_stop"], BLOCK):
        count = min(BLOCK, record["data_stop"] - start)
        if is_single:
            _weigh_rows(means, table, term, order, start, count)
            _add_moments(means, table, term, order, count)
        else:
            _add_product(means, table, term, order, start, count, polynomial)
    if is_single:
        _fill_polynomial(means, table, term, order, polynomial)


@inlined_row
def _weigh_rows(
    means: PackedMeans, table: Table, term: int, order: int, start: int, count: int
) -> None:
    """Fill in each row's d, and its weight times each derivative of φ."""
    size, weights, squares = len(means.variables), table.weights, table.powers[1]
    factor = means.factors[means.terms[term]["factor_first"]]
    code, shape = factor["code"], factor["shape"]
    for index in range(count):
        squares[index], table.powers[0, index] = 0.0, 1.0
    for axis in range(size):
        column, place, scale = (
            means.data[axis, start:],
            table.node[axis],
            means.term_scales[term, axis],
        )
        for index in range(count):
            offset = (place - column[index]) * scale
            table.offsets[axis, index] = offset
            squares[index] += offset * offset
    for index in range(count):
        value, first, second, third = profile(code, shape, 0.5 * squares[index])
        weight = means.data[size, start + index]
        weights[0, index], weights[1, index] = weight * value, -weight * first
        weights[2, index], weights[3, index] = weight * second, -weight * third
    for known in range(3, order):
        for index in range(count):
            ratio = derivative_ratio(code, shape, 0.5 * squares[index], known)
            weights[known + 1, index] = -ratio * weights[known, index]


@inlined_row
def _add_moments(means: PackedMeans, table: Table, term: int, order: int, count: int) -> None:
    record = means.terms[term]
    for number, monomial in enumerate(
        means.monomials[record["monomial_first"] : record["monomial_stop"]]
    ):
        length = monomial["order"]
        if length > order:
            continue
        power = table.powers[length]
        if length > 0:
            shorter, offsets = table.powers[length - 1], table.offsets[monomial["axis"]]
            for index in range(count):
                power[index] = shorter[index] * offsets[index]
        for pairs in range((order - length) // 2 + 1):
            table.moments[number * MOMENTS + pairs] += _dot(
                table.weights[length + pairs], power, count
            )


@inlined_row
def _fill_polynomial(
    means: PackedMeans, table: Table, term: int, order: int, polynomial: Array
) -> None:
    record, coefficients = means.terms[term], table.coefficients
    monomials = means.monomials[record["monomial_first"] : record["monomial_stop"]]
    for number in range(len(monomials)):
        coefficients[number] = 0.0
    for share in means.shares[record["share_first"] : record["share_stop"]]:
        if share["order"] > order:
            break
        coefficients[share["target"]] += share["weight"] * table.moments[share["source"]]
    for place in means.places[record["place_first"] : record["place_stop"]]:
        polynomial[place["target"]] = place["weight"] * coefficients[place["source"]]
    for number, monomial in enumerate(monomials):
        if monomial["order"] >= 3:
            polynomial[NORMS + monomial["order"]] += (
                monomial["norm_weight"] * coefficients[number] ** 2
            )
    for length in range(3, order + 1):
        polynomial[NORMS + length] = math.sqrt(polynomial[NORMS + length]) * UP + TINY


@row
def _add_product(
    means: PackedMeans,
    table: Table,
    term: int,
    order: int,
    start: int,
    count: int,
    polynomial: Array,
) -> None:
    """Add one block's value and gradient, for a term of several factors, by the product rule."""
    size, record = len(means.variables), means.terms[term]
    slopes, sums = table.weights[0], table.weights[1]
    total = 0.0
    for axis in range(size):
        sums[axis] = 0.0
    for index in range(start, start + count):
        product = means.data[size, index]
        for axis in range(size):
            slopes[axis] = 0.0
        for number in range(record["factor_first"], record["factor_stop"]):
            scales, factor = means.factor_scales[number], means.factors[number]
            squares = 0.0
            for axis in range(size):
                squares += ((table.node[axis] - means.data[axis, index]) * scales[axis]) ** 2
            value, first, _, _ = profile(factor["code"], factor["shape"], 0.5 * squares)
            for axis in range(size):
                inner = (table.node[axis] - means.data[axis, index]) * scales[axis] * scales[axis]
                slopes[axis] = slopes[axis] * value - product * first * inner
            product *= value
        total += product
        for axis in range(size):
            sums[axis] += slopes[axis]
    polynomial[VALUE] += total
    for axis in range(size if order == 1 else 0):
        if means.term_scales[term, axis] > 0:
            polynomial[GRADIENT + axis] += sums[axis] / means.term_scales[term, axis]
