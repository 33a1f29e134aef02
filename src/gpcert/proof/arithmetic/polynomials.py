"""These shift and shear the variables of polynomials, exactly but for rounding that callers bound.

Derivation: docs/proofs/series.md.

An array of polynomials has a row for each monomial, in the order of `exponents`, and a column for
each polynomial. The tuple `columns` has that length, so that the compiler knows it.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert._jit.short_rows import add_row

Axes = tuple[int, ...]


@functools.cache
def exponents(size: int, degree: int) -> IntArray:
    """A row for each monomial, by rising order: 1, then the variables in turn, and so on."""
    choose = itertools.combinations_with_replacement
    words = [word for order in range(degree + 1) for word in choose(range(size), order)]
    return np.array([[word.count(axis) for axis in range(size)] for word in words], np.int64)


def factorials(numbers: IntArray) -> Array:
    return np.cumprod(np.append(1.0, np.arange(1, numbers.max() + 1)))[numbers]


def places_of(monomials: IntArray, wanted: IntArray) -> IntArray:
    """Where each of the wanted rows of exponents stands among the monomials."""
    keys, sought = (
        np.ascontiguousarray(rows, np.int8).view(f"V{rows.shape[1]}").ravel()
        for rows in (monomials, wanted)
    )
    order = np.argsort(keys)
    return order[np.searchsorted(keys[order], sought)]


class Substitutions(NamedTuple):
    """Horner's rule for substitutions x_i → x_i + c·x_j, as steps row[target] += c·row[source].

    The steps of substitution k are those from stops[k] to stops[k + 1].
    """

    targets: IntArray
    sources: IntArray
    stops: IntArray


class Monomials(NamedTuple):
    """Monomial α > 0 is monomial parents[α] times variable axes[α]."""

    parents: IntArray
    axes: IntArray
    stops: IntArray  # order n is from stops[n] to stops[n + 1]
    weights: Array  # √(α!/|α|!)
    curvatures: Array  # what that variable adds to Σ α_i·(α_i − 1)/8
    shifts: Substitutions  # x_i → x_i + c, for each variable i
    shears: Substitutions  # x_i → x_i + c·x_j, for each j < i, by rising i


@functools.cache
def monomials(size: int, degree: int, sheared: int) -> Monomials:
    """The table up to `degree` in `size` variables. Shears change only orders up to `sheared`."""
    every, steps = exponents(size, degree), np.eye(size, dtype=np.int64)
    axes, orders = every.argmax(axis=1), every.sum(axis=1)
    weights = factorials(every).prod(axis=1) / factorials(orders)
    pairs = [(i, steps[j] - steps[i]) for i in range(size) for j in range(i)]
    return Monomials(
        parents=np.append(0, places_of(every, (every - steps[axes])[1:])),
        axes=axes,
        stops=np.searchsorted(orders, np.arange(degree + 2)),
        weights=np.sqrt(weights),
        curvatures=(every.max(axis=1) - 1) / 4,
        shifts=_substitutions(every, list(enumerate(-steps))),
        shears=_substitutions(every[orders <= sheared], pairs),
    )


def _substitutions(every: IntArray, changes: list[tuple[int, IntArray]]) -> Substitutions:
    runs, degree = [np.zeros((2, 0), np.int64)], every.max()
    for axis, change in changes:
        sources = np.flatnonzero(every[:, axis])
        steps = np.array([places_of(every, every[sources] + change), sources])
        powers = [power for least in range(degree) for power in range(degree, least, -1)]
        runs.append(np.hstack([steps[:, every[sources, axis] == power] for power in powers]))
    targets, sources = np.hstack(runs).astype(np.uint16)
    return Substitutions(targets, sources, np.cumsum([run.shape[1] for run in runs]))


@compiled_inline
def _substitute(
    columns: Axes, steps: Substitutions, run: int, factors: Array, polynomials: Array
) -> None:
    for step in range(steps.stops[run], steps.stops[run + 1]):
        add_row(columns, polynomials, steps.targets[step], steps.sources[step], factors)


@compiled
def shift(columns: Axes, table: Monomials, offsets: Array, polynomials: Array) -> None:
    """p(t) becomes p(t + offsets[:, column])."""
    factors = scratch(columns)
    for axis in range(len(offsets)):
        for column in range(len(columns)):
            factors[column] = offsets[axis, column]
        _substitute(columns, table.shifts, axis, factors, polynomials)


@compiled
def to_ball(
    columns: Axes, table: Monomials, generators: Array, scales: Array, polynomials: Array
) -> None:
    """Write the sheared orders in ξ, where t = Σ ξ_k·generators[k], and weigh their coefficients.

    On ‖ξ‖₂ ≤ 1, each order's part is then Σ z_α·polynomials[α], for one z with ‖z‖₂ ≤ 1.
    `generators` is upper triangular, and `scales` holds those orders' monomials at its diagonal.
    """
    factors, run = scratch(columns), 0
    for i in range(len(generators)):
        for j in range(i):
            for column in range(len(columns)):
                factors[column] = generators[j, i] / generators[j, j]
            _substitute(columns, table.shears, run, factors, polynomials)
            run += 1
    for number in range(min(len(scales), len(polynomials))):
        for column in range(len(columns)):
            polynomials[number, column] *= scales[number] * table.weights[number]


@compiled
def evaluate_monomials(table: Monomials, point: Array, values: Array) -> None:
    """As many as there are values."""
    values[0] = 1.0
    for number in range(1, len(values)):
        values[number] = values[table.parents[number]] * point[table.axes[number]]


@compiled
def weigh_on_box(
    table: Monomials, first: int, radii: Array, steps: Array, corner: Array, weights: Array
) -> None:
    """Weights for the coefficients' magnitudes, whose sum is then a bound on a box about zero.

    It bounds the terms from number `first` on, plus the error of multilinear interpolation on any
    cell in the box whose sides are `steps`. `corner` is scratch space.
    """
    evaluate_monomials(table, radii, corner)
    weights[0] = 0.0
    for number in range(1, len(corner)):
        share = steps[table.axes[number]] / radii[table.axes[number]]
        weights[number] = weights[table.parents[number]] + table.curvatures[number] * share * share
    for number in range(len(corner)):
        weights[number] = corner[number] * (weights[number] + (number >= first))
