"""This computes the Taylor polynomial of one term of a posterior mean, at a node of a lattice.

Derivation: docs/proofs/enclosures.md.

The weights cancel heavily, so the whole sum over the data is expanded at once, as `monomials` sets
out. Polynomials are cached, so a step's cost does not grow with the data. The cache changes no
result: a miss computes exactly what a hit would have found.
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
    REMAINDER,
    VALUE,
    pair_start,
    remainder_by_rows,
)
from gpcert.proof.enclosure.mean.packing import BLOCK, PackedMeans
from gpcert.proof.enclosure.mean.resolution import TYPICAL_DISTANCE, reach_for

# A line of the cache holds a term's number, a reach, a node and the polynomial. A remainder by
# rows holds within the reach of the node. The order is not in the key: a term has one on a lattice.
TERM, REACH, NODE = range(3)
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class TaylorCache(NamedTuple):
    """One thread's polynomials, and the scratch space in which it computes new ones."""

    memo: Memo
    node: Array
    offsets: Array  # (variables, BLOCK): d = (node − row)/ℓ for a block of data rows
    weights: Array  # (orders, BLOCK): each row's weight times each derivative of φ
    powers: Array  # (orders, BLOCK): the latest monomial of d of each order
    moments: Array
    coefficients: Array


def new_taylor_cache(means: PackedMeans, size_in_bytes: int) -> TaylorCache:
    size = len(means.variables)
    width = NODE + size + pair_start(size, size, 0)
    monomials = (means.terms["monomial_stop"] - means.terms["monomial_first"]).max(initial=0)
    return TaylorCache(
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
    cache: TaylorCache,
    term: int,
    lattice: Any,
    spacing: float,
    point: Array,
    radius: float,
) -> int:
    """The line of the cache with the term's polynomial for a set of this radius around `point`."""
    size, density = len(means.variables), 1.0 / spacing if spacing > 0 else 0.0
    node, key, squares = scratch(means.variables), np.uint64(term + 1), 0.0
    for axis in range(size):
        step, scale = means.term_steps[term, axis] * spacing, means.term_scales[term, axis]
        place = np.rint((point[axis] - means.anchor[axis]) * scale * density)
        node[axis] = means.anchor[axis] + place * step if spacing > 0 else point[axis]
        squares += ((point[axis] - node[axis]) * scale) ** 2
        key = key * _HASH_FACTOR + np.uint64(np.int64(min(max(place, -1e15), 1e15)))
    reach = reach_for(spacing, radius + math.sqrt(squares)) if lattice["two_nu"] else spacing
    memo = cache.memo
    line, mask = memo.temporary, len(memo.slots) - 2
    if spacing > 0:
        slot = np.int64((key + np.uint64(density)) * _HASH_FACTOR >> np.uint64(36)) & mask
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
        cache.node[axis] = node[axis]
    _fill_line(means, cache, term, lattice, reach, memo.lines[line])
    return line


@compiled_sum
def _dot(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for index in range(count):
        total += left[index] * right[index]
    return total


@compiled
def _fill_line(
    means: PackedMeans, cache: TaylorCache, term: int, lattice: Any, reach: float, line: Array
) -> None:
    """Compute a line. A Matérn node keeps the smaller remainder: by rows, or by the RKHS norm."""
    size, two_nu = len(means.variables), lattice["two_nu"]
    line[TERM], line[REACH] = term, reach
    for axis in range(size):
        line[NODE + axis] = cache.node[axis]
    polynomial, typical = line[NODE + size :], TYPICAL_DISTANCE * reach
    order, by_rows = lattice["order"], two_nu > 0
    while True:
        _expand(means, cache, term, lattice, order, by_rows, reach, polynomial)
        by_norm = lattice["remainder"] * np.power(typical, lattice["exponent"])
        if not by_rows or remainder_by_rows(polynomial, typical)[0] < by_norm:
            return
        order, by_rows = two_nu // 2, False


@compiled_inline
def _expand(
    means: PackedMeans,
    cache: TaylorCache,
    term: int,
    lattice: Any,
    order: int,
    by_rows: bool,
    reach: float,
    polynomial: Array,
) -> None:
    """Fill in the polynomial about `cache.node`, a block of data rows at a time."""
    record = means.terms[term]
    is_single = record["factor_stop"] - record["factor_first"] == 1
    for index in range(len(polynomial)):
        polynomial[index] = 0.0
    polynomial[BY_ROWS] = 1.0 if by_rows else 0.0
    for index in range(len(cache.moments) if is_single else 0):
        cache.moments[index] = 0.0
    for start in range(record["data_first"], record["data_stop"], BLOCK):
        count = min(BLOCK, record["data_stop"] - start)
        if not is_single:
            _add_product(means, cache, term, order, start, count, polynomial)
            continue
        _weigh_rows(means, cache, term, order, by_rows, start, count)
        # Far rows are summed to the full order, and then near ones to order 2ν − 1. A row is left
        # out of a pass by setting its constant monomial to 0.
        included, squares, has_near = cache.powers[0], cache.powers[1], False
        for index in range(count if by_rows else 0):
            weight = means.data[len(means.variables), start + index]
            if not add_remainder(lattice, weight, squares[index], reach, polynomial[REMAINDER:]):
                included[index], has_near = 0.0, True
        for is_near in range(2 if has_near else 1):
            _add_moments(means, cache, term, lattice["two_nu"] - 1 if is_near else order, count)
            for index in range(count if has_near else 0):
                included[index] = 1.0 - included[index]
    if is_single:
        _fill_polynomial(means, cache, term, order, polynomial)


@compiled_inline
def _weigh_rows(
    means: PackedMeans,
    cache: TaylorCache,
    term: int,
    order: int,
    by_rows: bool,
    start: int,
    count: int,
) -> None:
    """Fill in each row's d and |d|², and its weight times each derivative of φ."""
    size, weights, squares = len(means.variables), cache.weights, cache.powers[1]
    factor = means.factors[means.terms[term]["factor_first"]]
    code, shape = factor["code"], factor["shape"]
    for index in range(count):
        squares[index], cache.powers[0, index] = 0.0, 1.0
    for axis in range(size):
        column = means.data[axis, start:]
        place = cache.node[axis]
        scale = means.term_scales[term, axis]
        for index in range(count):
            offset = (place - column[index]) * scale
            cache.offsets[axis, index] = offset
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
def _add_moments(means: PackedMeans, cache: TaylorCache, term: int, order: int, count: int) -> None:
    """Add one block of data rows to the moments."""
    record = means.terms[term]
    for number, monomial in enumerate(
        means.monomials[record["monomial_first"] : record["monomial_stop"]]
    ):
        length = monomial["order"]
        if length > order:
            continue
        power = cache.powers[length]
        if length > 0:
            shorter, offsets = cache.powers[length - 1], cache.offsets[monomial["axis"]]
            for index in range(count):
                power[index] = shorter[index] * offsets[index]
        for pairs in range((order - length) // 2 + 1):
            cache.moments[number * MOMENTS + pairs] += _dot(
                cache.weights[length + pairs], power, count
            )


@compiled_inline
def _fill_polynomial(
    means: PackedMeans, cache: TaylorCache, term: int, order: int, polynomial: Array
) -> None:
    """Turn the moments into derivatives up to the third, and a norm for each order."""
    record, coefficients = means.terms[term], cache.coefficients
    monomials = means.monomials[record["monomial_first"] : record["monomial_stop"]]
    for number in range(len(monomials)):
        coefficients[number] = 0.0
    for entry in means.contributions[record["contribution_first"] : record["contribution_stop"]]:
        if entry["order"] > order:
            break
        coefficients[entry["target"]] += entry["weight"] * cache.moments[entry["source"]]
    for entry in means.derivatives[record["derivative_first"] : record["derivative_stop"]]:
        polynomial[entry["target"]] = entry["weight"] * coefficients[entry["source"]]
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
    cache: TaylorCache,
    term: int,
    order: int,
    start: int,
    count: int,
    polynomial: Array,
) -> None:
    """Add one block's value and gradient, for a term of several factors, by the product rule."""
    size, record = len(means.variables), means.terms[term]
    slopes, sums = cache.weights[0], cache.weights[1]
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
                squares += ((cache.node[axis] - means.data[axis, index]) * scales[axis]) ** 2
            value, first, _, _ = profile(factor["code"], factor["shape"], 0.5 * squares)
            for axis in range(size):
                inner = (cache.node[axis] - means.data[axis, index]) * scales[axis] * scales[axis]
                slopes[axis] = slopes[axis] * value - product * first * inner
            product *= value
        total += product
        for axis in range(size):
            sums[axis] += slopes[axis]
    polynomial[VALUE] += total
    for axis in range(size if order == 1 else 0):
        if means.term_scales[term, axis] > 0:
            polynomial[GRADIENT + axis] += sums[axis] / means.term_scales[term, axis]
