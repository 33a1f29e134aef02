"""Taylor polynomials of one term of a posterior mean, and the table that remembers them.

The weights cancel heavily, so the whole sum is expanded at once, as `monomials` sets out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline, compiled_sum
from gpcert._jit.memo import Memo, claim_line, new_memo
from gpcert._jit.scratch import scratch
from gpcert.model.gp.profiles import derivative_ratio, profile
from gpcert.proof.arithmetic.rounding import TINY, UP
from gpcert.proof.enclosure.mean.matern import add_remainder, continue_derivatives
from gpcert.proof.enclosure.mean.monomials import (
    BY_ROWS,
    GRADIENT,
    MAX_ORDER,
    MOMENTS,
    NORMS,
    REST,
    VALUE,
    pair_start,
    remainder_by_rows,
)
from gpcert.proof.enclosure.mean.packing import BLOCK, PackedMeans

# A line of the table is a term, the distance within which a remainder by rows holds, a node and its
# polynomial. All lattices of a term have one order.
TERM, REACH, NODE = range(3)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Table(NamedTuple):
    """One thread's polynomials. It is only a cache: a miss computes what a hit would have found."""

    memo: Memo
    node: Array
    offsets: Array  # (variables, BLOCK)
    weights: Array  # (orders, BLOCK)
    powers: Array  # (orders, BLOCK)
    moments: Array
    coefficients: Array


def new_table(means: PackedMeans, size_in_bytes: int) -> Table:
    size = len(means.variables)
    width = NODE + size + pair_start(size, size, 0)
    monomials = (means.terms["monomial_stop"] - means.terms["monomial_first"]).max(initial=0)
    return Table(
        memo=new_memo(width, size_in_bytes if len(means.terms) else 0),
        node=np.zeros(size),
        offsets=np.zeros((size, BLOCK)),
        weights=np.zeros((MAX_ORDER + 1, BLOCK)),
        powers=np.zeros((MAX_ORDER + 1, BLOCK)),
        moments=np.zeros(monomials * MOMENTS),
        coefficients=np.zeros(monomials),
    )


@compiled_inline
def nearest_line(
    means: PackedMeans,
    table: Table,
    term: int,
    lattice: Any,
    spacing: float,
    point: Array,
    radius: float,
) -> int:
    """The line of the table with the term's polynomial for a set of this radius around `point`."""
    size, density = len(means.variables), 1.0 / spacing if spacing > 0 else 0.0
    node, key = scratch(means.variables), np.uint64(term + 1)
    for axis in range(size):
        step = means.term_steps[term, axis] * spacing
        place = np.rint(
            (point[axis] - means.anchor[axis]) * means.term_scales[term, axis] * density
        )
        node[axis] = means.anchor[axis] + place * step if spacing > 0 else point[axis]
        whole = np.int64(min(max(place, -1e15), 1e15))
        key = key * _MIXER + np.uint64(whole)
    reach = _reach(means, term, node, point, radius, spacing) if lattice["bounded"] else spacing
    memo = table.memo
    line, mask = memo.temporary, len(memo.slots) - 2
    if spacing > 0:
        slot = np.int64((key + np.uint64(density)) * _MIXER >> np.uint64(36)) & mask
        while memo.slots[slot] != 0:
            line = int(memo.slots[slot])
            same = (memo.lines[line, TERM] == term) & (memo.lines[line, REACH] == reach)
            for axis in range(size):
                same &= memo.lines[line, NODE + axis] == node[axis]
            if same:
                return line
            slot = (slot + 1) & mask
        line = claim_line(memo, slot)
    for axis in range(size):
        table.node[axis] = node[axis]
    _fill_line(means, table, term, lattice, reach, memo.lines[line])
    return line


@compiled_inline
def _reach(
    means: PackedMeans, term: int, node: Array, point: Array, radius: float, spacing: float
) -> float:
    """A distance from the node that covers the set. On a lattice, few values are used."""
    squares = 0.0
    for axis in range(len(means.variables)):
        squares += ((point[axis] - node[axis]) * means.term_scales[term, axis]) ** 2
    needed = 1.01 * (radius + math.sqrt(squares)) + 1e-29
    reach = spacing if spacing > 0 else needed
    while reach < needed:
        reach *= 1.5
    return reach


@compiled_sum
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += left[index] * right[index]
    return total


@compiled
def _fill_line(
    means: PackedMeans, table: Table, term: int, lattice: Any, reach: float, line: Array
) -> None:
    """The remainder is taken by rows if it can be, unless the bound by the norm is the smaller."""
    size, bounded = len(means.variables), lattice["bounded"]
    line[TERM], line[REACH] = term, reach
    for axis in range(size):
        line[NODE + axis] = table.node[axis]
    polynomial, typical = line[NODE + size :], 0.75 * reach
    order, by_rows = lattice["order"], bounded > 0
    while True:
        _expand(means, table, term, lattice, order, by_rows, reach, polynomial)
        by_norm = lattice["remainder"] * np.power(typical, lattice["exponent"])
        if not by_rows or remainder_by_rows(polynomial, typical)[0] < by_norm:
            return
        order, by_rows = bounded // 2, False


@compiled_inline
def _expand(
    means: PackedMeans,
    table: Table,
    term: int,
    lattice: Any,
    order: int,
    by_rows: bool,
    reach: float,
    polynomial: Array,
) -> None:
    record = means.terms[term]
    is_single = record["factor_stop"] - record["factor_first"] == 1
    for index in range(len(polynomial)):
        polynomial[index] = 0.0
    polynomial[BY_ROWS] = 1.0 if by_rows else 0.0
    for index in range(len(table.moments) if is_single else 0):
        table.moments[index] = 0.0
    for start in range(record["data_first"], record["data_stop"], BLOCK):
        count = min(BLOCK, record["data_stop"] - start)
        if not is_single:
            _add_product(means, table, term, order, start, count, polynomial)
            continue
        _weigh_rows(means, table, term, order, by_rows, start, count)
        # Only the rows whose constant monomial is 1 are summed: first the far, and then the near.
        included, squares, has_near = table.powers[0], table.powers[1], False
        for index in range(count if by_rows else 0):
            weight = means.data[len(means.variables), start + index]
            if not add_remainder(lattice, weight, squares[index], reach, polynomial[REST:]):
                included[index], has_near = 0.0, True
        for is_near in range(2 if has_near else 1):
            _add_moments(means, table, term, lattice["bounded"] - 1 if is_near else order, count)
            for index in range(count if has_near else 0):
                included[index] = 1.0 - included[index]
    if is_single:
        _fill_polynomial(means, table, term, order, polynomial)


@compiled_inline
def _weigh_rows(
    means: PackedMeans, table: Table, term: int, order: int, by_rows: bool, start: int, count: int
) -> None:
    """Fill in each row's d and |d|², and its weight times each derivative of φ."""
    size, weights, squares = len(means.variables), table.weights, table.powers[1]
    factor = means.factors[means.terms[term]["factor_first"]]
    code, shape = factor["code"], factor["shape"]
    for index in range(count):
        squares[index], table.powers[0, index] = 0.0, 1.0
    for axis in range(size):
        column = means.data[axis, start:]
        place = table.node[axis]
        scale = means.term_scales[term, axis]
        for index in range(count):
            offset = (place - column[index]) * scale
            table.offsets[axis, index] = offset
            squares[index] += offset * offset
    for index in range(count):
        value, first, second, third = profile(code, shape, 0.5 * squares[index])
        weight = means.data[size, start + index]
        weights[0, index], weights[1, index] = weight * value, -weight * first
        weights[2, index], weights[3, index] = weight * second, -weight * third
        if by_rows:
            continue_derivatives(shape, order, 0.5 * squares[index], weights, index)
    for known in range(3, 0 if by_rows else order):
        for index in range(count):
            ratio = derivative_ratio(code, shape, 0.5 * squares[index], known)
            weights[known + 1, index] = -ratio * weights[known, index]


@compiled_inline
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


@compiled_inline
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
        if monomial["order"] >= 2:
            polynomial[NORMS + monomial["order"]] += (
                monomial["norm_weight"] * coefficients[number] ** 2
            )
    for length in range(2, order + 1):
        polynomial[NORMS + length] = math.sqrt(polynomial[NORMS + length]) * UP + TINY


@compiled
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
