"""Taylor polynomials of one term of a posterior mean, and the table that remembers them.

The weights cancel heavily, so the whole sum is expanded at once. With d = (node − row)/ℓ and
s = |d|²/2, each row adds its weight times φ, φ′d_i, φ″d_id_j + φ′δ_ij and
φ‴d_id_jd_k + φ″(δ_ijd_k + δ_ikd_j + δ_jkd_i) to the derivatives.

A polynomial is a flat array: the value; a bound on the third derivative's norm; the gradient; and
then, for each pair j ≤ i, the second derivative followed by its own gradient.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpcert.gp.packing import BLOCK, PackedMeans
from gpcert.gp.profiles import profile
from gpcert.numerics.compiled import inlined_row, row, summing_row
from gpcert.numerics.rounding import UP
from gpcert.values import Array

VALUE, THIRD_NORM, GRADIENT = 0, 1, 2


class Table(NamedTuple):
    """One thread's polynomials. It is only a cache: a miss computes what a hit would have found."""

    slots: NDArray[np.int32]  # open addressing: a line of `lines`, or 0; the last entry counts them
    lines: Array  # the term, the node, its polynomial; line 0 is for nodes off the lattice
    node: Array
    offsets: Array  # (variables, BLOCK)
    weights: Array  # (5, BLOCK)


def new_table(means: PackedMeans, size_in_bytes: int) -> Table:
    size = len(means.variables)
    width = 1 + size + GRADIENT + size + size * (size + 1) ** 2 // 2
    lines = 2 ** max(1, int(math.log2(size_in_bytes / (8 * width)))) if len(means.terms) else 2
    slots = np.zeros(2 * lines + 1, np.int32)
    scratch = np.zeros(size), np.zeros((size, BLOCK)), np.zeros((5, BLOCK))
    return Table(slots, np.zeros((lines, width)), *scratch)


@inlined_row
def nearest_line(means: PackedMeans, table: Table, term: int, point: Array, level: int) -> int:
    """The line of the table that holds the term's polynomial at the node nearest to `point`."""
    size, spacing = len(means.variables), means.spacings[term, level]
    key = np.uint64(term + 1)
    for axis in range(size):
        scale = means.term_scales[term, axis]
        if spacing == 0:
            table.node[axis] = point[axis]
        elif scale == 0:
            table.node[axis] = means.anchor[axis]
        else:
            place = np.rint((point[axis] - means.anchor[axis]) * scale / spacing) * spacing
            table.node[axis] = means.anchor[axis] + place / scale
            whole = np.uint64(np.int64(min(max(place, -1e12), 1e12) * 2.0**20))
            key = (key ^ (key >> np.uint64(29)) ^ whole) * np.uint64(0x9E3779B97F4A7C15)
    line, mask = 0, len(table.slots) - 2
    if spacing > 0:
        slot = (
            np.int64(
                (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(36)
            )
            & mask
        )
        while table.slots[slot] != 0:
            line = np.int64(table.slots[slot])
            same = table.lines[line, 0] == term
            for axis in range(size):
                same &= table.lines[line, 1 + axis] == table.node[axis]
            if same:
                return line
            slot = (slot + 1) & mask
        line = _claim_line(table, slot)
    _expand(means, table, term, table.lines[line])
    return line


@row
def _claim_line(table: Table, slot: int) -> int:
    if table.slots[-1] == len(table.lines) - 1:
        for other in range(len(table.slots)):
            table.slots[other] = 0
        return 0
    table.slots[-1] += 1
    table.slots[slot] = table.slots[-1]
    return np.int64(table.slots[-1])


@summing_row
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += left[index] * right[index]
    return total


@row
def _expand(means: PackedMeans, table: Table, term: int, line: Array) -> None:
    size, record = len(means.variables), means.terms[term]
    for index in range(len(line)):
        line[index] = 0.0
    line[0] = term
    for axis in range(size):
        line[1 + axis] = table.node[axis]
    polynomial = line[1 + size :]
    for start in range(record["first"], record["stop"], BLOCK):
        count = min(BLOCK, record["stop"] - start)
        if record["factor_stop"] - record["factor"] == 1:
            polynomial[VALUE] += _weigh_rows(means, table, term, start, count)
            _add_moments(size, record["degree"], table, count, polynomial)
        else:
            _add_product(means, table, term, start, count, polynomial)
    _mirror_third(size, polynomial)


@inlined_row
def _weigh_rows(means: PackedMeans, table: Table, term: int, start: int, count: int) -> float:
    """Fill in each row's d, and its weight times φ′, φ″ and φ‴. Returns the sum of weight·φ."""
    size, weights = len(means.variables), table.weights
    factor = means.factors[means.terms[term]["factor"]]
    for index in range(count):
        weights[0, index] = 0.0
    for axis in range(size):
        column, place, scale = (
            means.data[axis, start:],
            table.node[axis],
            means.term_scales[term, axis],
        )
        for index in range(count):
            offset = (place - column[index]) * scale
            table.offsets[axis, index] = offset
            weights[0, index] += offset * offset
    total = 0.0
    for index in range(count):
        value, first, second, third = profile(
            factor["code"], factor["shape"], 0.5 * weights[0, index]
        )
        weight = means.data[size, start + index]
        total += weight * value
        weights[0, index] = 1.0
        weights[1, index], weights[2, index] = -weight * first, weight * second
        weights[3, index] = -weight * third
    return total


@inlined_row
def pair_start(size: int, i: int, j: int) -> int:
    """Where the second derivative for j ≤ i stands in a polynomial."""
    return GRADIENT + size + (i * (i + 1) // 2 + j) * (size + 1)


@row
def _add_moments(size: int, degree: int, table: Table, count: int, polynomial: Array) -> None:
    """Add one block's derivatives. Of the third, only those with k ≤ j ≤ i."""
    offsets, weights = table.offsets, table.weights
    product = weights[4]
    for i in range(size if degree >= 1 else 0):
        polynomial[GRADIENT + i] += _dot(weights[1], offsets[i], count)
    for i in range(size if degree >= 2 else 0):
        polynomial[pair_start(size, i, i)] += _dot(weights[1], weights[0], count)
        for j in range(i + 1):
            for index in range(count):
                product[index] = offsets[i, index] * offsets[j, index]
            polynomial[pair_start(size, i, j)] += _dot(weights[2], product, count)
            for index in range(count if degree == 3 else 0):
                product[index] *= weights[3, index]
            for k in range(j + 1 if degree == 3 else 0):
                polynomial[pair_start(size, i, j) + 1 + k] += _dot(product, offsets[k], count)
    for single in range(size if degree == 3 else 0):
        total = _dot(weights[2], offsets[single], count)
        for twice in range(size):
            place = pair_start(size, max(single, twice), twice) + 1 + min(single, twice)
            polynomial[place] += 3.0 * total if single == twice else total


@row
def _mirror_third(size: int, polynomial: Array) -> None:
    """Copy each third derivative to the other orders of its axes, and bound their norm."""
    squares = 0.0
    for i in range(size):
        for j in range(i + 1):
            for k in range(size):
                value = polynomial[pair_start(size, max(i, k), max(j, min(i, k))) + 1 + min(j, k)]
                polynomial[pair_start(size, i, j) + 1 + k] = value
                squares += value * value * (1.0 if i == j else 2.0)
    polynomial[THIRD_NORM] = math.sqrt(squares) * UP


@row
def _add_product(
    means: PackedMeans, table: Table, term: int, start: int, count: int, polynomial: Array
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
        for number in range(record["factor"], record["factor_stop"]):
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
    for axis in range(size if record["degree"] == 1 else 0):
        if means.term_scales[term, axis] > 0:
            polynomial[GRADIENT + axis] += sums[axis] / means.term_scales[term, axis]
