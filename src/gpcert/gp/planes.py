"""The plane that encloses one term of a posterior mean over a box.

The box is `box[MIDDLE]` ± `box[RADIUS]`. On it, the term lies within the returned error of
value + plane[SLOPE]·(z − middle), and each partial derivative within plane[SLOPE_ERROR] of
plane[SLOPE]. Slopes are per length scale.
"""

import math

import numpy as np

from gpcert.gp.expansion import GRADIENT, THIRD_NORM, VALUE, Table, nearest_line, pair_start
from gpcert.gp.packing import PackedMeans
from gpcert.gp.profiles import profile
from gpcert.numerics.compiled import inlined_row, row
from gpcert.numerics.rounding import DOWN, UP, gamma
from gpcert.values import Array

# The last two lines of `box` are scratch space, in length scales.
MIDDLE, RADIUS, _OFFSET, _REACH = range(4)
SLOPE, SLOPE_ERROR = range(2)


@inlined_row
def enclose_term(
    means: PackedMeans, table: Table, term: int, level: int, box: Array, plane: Array
) -> tuple[float, float]:
    """Fill in `plane`, and return the value and the error."""
    record, squares = means.terms[term], 0.0
    for axis in range(len(means.variables)):
        box[_REACH, axis] = box[RADIUS, axis] * means.term_scales[term, axis] * UP
        squares += box[_REACH, axis] * box[_REACH, axis]
    radius = math.sqrt(squares) * UP
    if record["degree"] == 0 and record["factor_stop"] - record["factor"] == 1:
        return _row_by_row(means, term, box, radius, plane)
    line = table.lines[nearest_line(means, table, term, box[MIDDLE], level)]
    return _recentre(means, term, line, box, radius, plane)


@inlined_row
def _power(base: float, exponent: float) -> float:
    if exponent == 4.0:
        return (base * base) * (base * base)
    if exponent == 2.5:
        return base * base * math.sqrt(base)
    return np.power(base, exponent)


@inlined_row
def _recentre(
    means: PackedMeans, term: int, line: Array, box: Array, radius: float, plane: Array
) -> tuple[float, float]:
    """Move a node's polynomial to the box's middle. All beyond its linear part becomes error."""
    size, record = len(means.variables), means.terms[term]
    polynomial, offsets, reaches = line[1 + size :], box[_OFFSET], box[_REACH]
    value, total, squares = polynomial[VALUE], 0.0, 1e-200
    for i in range(size):
        offsets[i] = (box[MIDDLE, i] - line[1 + i]) * means.term_scales[term, i]
        farthest = abs(offsets[i]) + reaches[i]
        total, squares = total + farthest, squares + farthest * farthest
        value += polynomial[GRADIENT + i] * offsets[i]
    distance = math.sqrt(squares) * UP
    remainder = _power(distance, record["exponent"])
    growth = 1.0 + record["rate"] * total
    rounding = record["rounding"] * growth * growth
    error = record["remainder"] * remainder + rounding * growth
    slope_error = record["slope_remainder"] * remainder / distance
    if record["degree"] == 1:
        slope_error = min(slope_error, record["curvature"] * distance)
    third = polynomial[THIRD_NORM] * radius * radius
    slope_error += 0.5 * third + 3.0 * record["rate"] * rounding

    for i in range(size):
        plane[SLOPE, i], plane[SLOPE_ERROR, i] = polynomial[GRADIENT + i], slope_error
    for i in range(size):
        for j in range(i + 1):
            start, change = pair_start(size, i, j), 0.0
            for k in range(size):
                change += polynomial[start + 1 + k] * offsets[k]
            second = polynomial[start]
            bend, turn = second + change, second + 0.5 * change
            rise = (second + change * (1 / 3)) * offsets[i] * offsets[j]
            plane[SLOPE, i] += turn * offsets[j]
            plane[SLOPE_ERROR, i] += abs(bend) * reaches[j]
            if i == j:
                # A square has one sign, so half of its range is a shift and not an error.
                bow = 0.25 * bend * reaches[i] * reaches[i]
                value, error = value + 0.5 * rise + bow, error + abs(bow)
            else:
                plane[SLOPE, j] += turn * offsets[i]
                plane[SLOPE_ERROR, j] += abs(bend) * reaches[i]
                value, error = value + rise, error + abs(bend) * reaches[i] * reaches[j]
    return value, (error + _straighten_cubic(size, polynomial, reaches, plane[SLOPE])) * UP


@inlined_row
def _straighten_cubic(size: int, polynomial: Array, reaches: Array, slopes: Array) -> float:
    """Add each cubic monomial's best line to the slopes, and return a bound on what is left.

    For |d| ≤ r, d_i²·d_k is r_i²·d_k/2 ± r_i²·r_k/2, and d³ is 3r²·d/4 ± r³/4. Taking those lines
    out widens the range of no partial derivative.
    """
    error = 0.0
    for i in range(size):
        start, square = pair_start(size, i, i) + 1, reaches[i] * reaches[i]
        for k in range(size):
            shift = polynomial[start + k] * square * (0.125 if k == i else 0.25)
            slopes[k] += shift
            error += abs(shift) * reaches[k] * (1 / 3 if k == i else 1.0)
        for j in range(i):
            start = pair_start(size, i, j) + 1
            for k in range(j):
                error += abs(polynomial[start + k]) * reaches[i] * reaches[j] * reaches[k]
    return error


@row
def _row_by_row(
    means: PackedMeans, term: int, box: Array, radius: float, plane: Array
) -> tuple[float, float]:
    """For a kernel with no derivative at zero, whose mean is still smooth away from the data.

    With w(r) = roughness·r^(2·exponent) ≥ 2·(1 − correlation), a row at distance r has a slope
    within w(r)/r and a Hessian within w(r)/r². A row that is too near gets no slope.
    """
    size, record = len(means.variables), means.terms[term]
    factor, power = means.factors[record["factor"]], 2.0 * record["exponent"]
    value = error = slope_error = mass = 0.0
    for axis in range(size):
        plane[SLOPE, axis] = 0.0
    for index in range(record["first"], record["stop"]):
        weight, squares = means.data[size, index], 0.0
        for axis in range(size):
            offset = (box[MIDDLE, axis] - means.data[axis, index]) * means.term_scales[term, axis]
            box[_OFFSET, axis], squares = offset, squares + offset * offset
        correlation, first, _, _ = profile(factor["code"], factor["shape"], 0.5 * squares)
        value, mass = value + weight * correlation, mass + abs(weight)
        distance, scale = math.sqrt(squares), abs(weight) * record["roughness"]
        if distance > 1.5 * radius + 1e-50:
            nearest = distance * DOWN - radius
            bend = scale / nearest if power == 1 else scale * np.power(nearest, power - 2.0)
            error += 0.5 * bend * radius * radius
            slope_error += bend * radius + abs(weight) * first * distance * (
                gamma(record["stop"]) + 1e-11
            )
            for axis in range(size):
                plane[SLOPE, axis] -= weight * first * box[_OFFSET, axis]
        else:
            farthest = distance * UP + radius + 1e-50
            error += 0.5 * scale * np.power(farthest, power)
            slope_error += scale * np.power(farthest, power - 1.0) if power >= 1 else np.inf
    tilt = 0.0
    for axis in range(size):
        plane[SLOPE_ERROR, axis] = slope_error
        tilt += abs(plane[SLOPE, axis]) * box[_REACH, axis]
    by_norm = record["remainder"] * np.power(radius + 1e-150, record["exponent"]) + tilt
    rounding = record["rounding"] + gamma(record["stop"] - record["first"]) * mass
    return value, (min(error, by_norm) + 2.0 * rounding) * UP
