"""Over a set of its arguments, one term of a posterior mean lies within an error of a plane.

Derivation: docs/proofs/enclosures.md.

The plane is value + plane[SLOPE]·(z − middle). On the set's bounding box, each partial derivative
also lies within plane[SLOPE_ERROR] of plane[SLOPE]. Distances and slopes are in length scales.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.scratch import scratch
from gpcert.model.gp.profiles import profile
from gpcert.proof.arithmetic.rounding import DOWN, UP, gamma
from gpcert.proof.arithmetic.zonotope import Axes
from gpcert.proof.enclosure.mean.expansion import NODE, REACH, TaylorCache, nearest_line
from gpcert.proof.enclosure.mean.monomials import (
    BY_ROWS,
    GRADIENT,
    NORMS,
    VALUE,
    pair_start,
    remainder_by_rows,
)
from gpcert.proof.enclosure.mean.packing import PackedMeans
from gpcert.proof.enclosure.mean.resolution import (
    CLOSE_RADII,
    MAX_HALVINGS,
    SHARE_OF_QUADRATIC,
    SMALL_RADIUS,
)

SLOPE, SLOPE_ERROR = range(2)


class ArgumentSet(NamedTuple):
    """Where the GPs' arguments lie: in the box middle ± radius, and perhaps also in a zonotope.

    That is middle + Σ ε_k·generators[k] ± rest, for |ε_k| ≤ 1, with a generator for each of `axes`.
    """

    middle: Array
    radius: Array
    has_zonotope: bool
    axes: Axes
    generators: Array
    rest: Array


@compiled_inline
def enclose_term(
    means: PackedMeans,
    cache: TaylorCache,
    term: int,
    level: int,
    arguments: ArgumentSet,
    plane: Array,
) -> tuple[float, float]:
    """Fill in `plane`, and return the value and the error."""
    variables, record, lattice = means.variables, means.terms[term], means.levels[term, level]
    size, scales, radii, squares = len(variables), scratch(variables), scratch(variables), 0.0
    for axis in range(size):
        scales[axis] = means.term_scales[term, axis]
        radii[axis] = arguments.radius[axis] * scales[axis] * UP
        squares += radii[axis] * radii[axis]
    radius = math.sqrt(squares) * UP
    if lattice["order"] == 0 and record["factor_stop"] - record["factor_first"] == 1:
        # Passing on a copy lets the compiler keep `arguments` in registers.
        middle = cache.node
        for axis in range(size):
            middle[axis] = arguments.middle[axis]
        return _row_by_row(means, term, lattice, middle, radius, plane)

    # Move the polynomial to the box's middle, and bound its cubic and quadratic parts there.
    offsets = scratch(variables)
    line, error, slope_error = _find_polynomial(
        means, cache, term, lattice, arguments.middle, radii, radius, offsets
    )
    polynomial = cache.memo.lines[line, NODE + size :]
    slopes, hessian = scratch(variables), scratch(variables, variables)
    value = _recentre(variables, polynomial, offsets, slopes, hessian)
    if lattice["order"] >= 3 and radius > SMALL_RADIUS:
        error += _flatten_cubic(variables, polynomial, radii, slopes)
    else:
        error += polynomial[NORMS + 3] * radius * radius * radius
    least, most = _quadratic_on_box(variables, hessian, radii)
    if arguments.has_zonotope:
        low, high = _quadratic_on_zonotope(variables, hessian, scales, arguments)
        least, most = max(least, low), min(most, high)
    # The cubic part's own slope is within 3·norm·r², and `_flatten_cubic` added up to half of that.
    slope_error += 4.5 * polynomial[NORMS + 3] * radius * radius
    for i in range(size):
        variation = 0.0
        for j in range(size):
            variation += abs(hessian[i, j]) * radii[j]
        plane[SLOPE, i], plane[SLOPE_ERROR, i] = slopes[i], slope_error + variation
    return value + 0.5 * (least + most), (error + 0.5 * (most - least)) * UP


@compiled_inline
def _find_polynomial(
    means: PackedMeans,
    cache: TaylorCache,
    term: int,
    lattice: Any,
    middle: Array,
    radii: Array,
    radius: float,
    offsets: Array,
) -> tuple[int, float, float]:
    """The cache's line for this box, and `_beyond_third` for it. Sets `offsets` to middle − node.

    A remainder by rows varies with the data nearby, so finer lattices are tried while they help.
    """
    size, spacing, halvings = len(means.variables), lattice["spacing"], 0
    while lattice["two_nu"] and 0 < 2 * spacing < radius:
        spacing *= 2.0
    while True:
        number = nearest_line(means, cache, term, lattice, spacing, middle, radius)
        line, total, squares = cache.memo.lines[number], 0.0, 1e-60
        for axis in range(size):
            offsets[axis] = (middle[axis] - line[NODE + axis]) * means.term_scales[term, axis]
            farthest = abs(offsets[axis]) + radii[axis]
            total, squares = total + farthest, squares + farthest * farthest
        polynomial, distance = line[NODE + size :], math.sqrt(squares) * UP
        error, slope_error = _beyond_third(polynomial, lattice, distance, total)
        acceptable = (
            lattice["acceptable"] + SHARE_OF_QUADRATIC * polynomial[NORMS + 2] * radius * radius
        )
        if error <= acceptable or distance <= CLOSE_RADII * radius or halvings == MAX_HALVINGS:
            break
        spacing, halvings = 0.5 * spacing, halvings + 1
    if polynomial[BY_ROWS] and not distance <= line[REACH]:
        return number, np.inf, np.inf
    if lattice["order"] == 1:
        rounding = lattice["rounding"] * lattice["rate"]
        slope_error = min(slope_error, means.terms[term]["curvature"] * distance + rounding)
    return number, error, slope_error


@compiled_inline
def _beyond_third(
    polynomial: Array, lattice: Any, distance: float, total: float
) -> tuple[float, float]:
    """Bounds on the value and slope of the orders past the third, the remainder and the rounding.

    They hold for offsets t from the node with ‖t‖₂ ≤ `distance` and ‖t‖₁ ≤ `total`.
    """
    order, growth = lattice["order"], 1.0 + lattice["rate"] * total
    power, rounding = 1.0, lattice["rounding"]
    error = slope_error = 0.0
    for length in range(1, order + 1):
        if length > 3:
            error += polynomial[NORMS + length] * power * distance
            slope_error += length * polynomial[NORMS + length] * power
        power, rounding = power * distance, rounding * growth
    if polynomial[BY_ROWS]:
        rest, slope_rest = remainder_by_rows(polynomial, distance)
    else:
        excess = lattice["exponent"] - order
        power *= distance if excess == 1 else np.power(distance, excess)
        rest = lattice["remainder"] * power
        slope_rest = lattice["slope_remainder"] * power / distance
    return error + rest + rounding, slope_error + slope_rest + order * lattice["rate"] * rounding


@compiled_inline
def _recentre(
    variables: Axes, polynomial: Array, offsets: Array, slopes: Array, hessian: Array
) -> float:
    """The value, gradient and Hessian of the polynomial's part up to third order, at `offsets`."""
    size, value = len(variables), polynomial[VALUE]
    for i in range(size):
        slopes[i] = polynomial[GRADIENT + i]
        value += slopes[i] * offsets[i]
    for i in range(size):
        for j in range(size):
            if j > i:
                continue
            start, change = pair_start(size, i, j), 0.0
            for k in range(size):
                change += polynomial[start + 1 + k] * offsets[k]
            second = polynomial[start]
            hessian[i, j] = hessian[j, i] = second + change
            rise = (second + change * (1 / 3)) * offsets[i] * offsets[j]
            value += 0.5 * rise if i == j else rise
            slopes[i] += (second + 0.5 * change) * offsets[j]
            if i != j:
                slopes[j] += (second + 0.5 * change) * offsets[i]
    return value


@compiled_inline
def _flatten_cubic(variables: Axes, polynomial: Array, radii: Array, slopes: Array) -> float:
    """Add the cubic part's best plane on the box to `slopes`, and return its error.

    For |t| ≤ ρ, t³ is ¾ρ²·t ± ¼ρ³, and t² is ½ρ² ± ½ρ².
    """
    size, error = len(variables), 0.0
    for i in range(size):
        for j in range(size):
            if j > i:
                continue
            start, area, part = pair_start(size, i, j) + 1, radii[i] * radii[j], 0.0
            for k in range(size):
                third = polynomial[start + k]
                if i == j:
                    slopes[k] += third * area * (1 / 8 if k == i else 1 / 4)
                    part += abs(third) * radii[k] * (1 / 24 if k == i else 1 / 4)
                elif k < j:
                    part += abs(third) * radii[k]
            error += part * area
    return error


@compiled_inline
def _quadratic_on_box(variables: Axes, hessian: Array, radii: Array) -> tuple[float, float]:
    """The range of ½·tᵀ·hessian·t over |t| ≤ radii. A square has only one sign."""
    middle = radius = 0.0
    for i in range(len(variables)):
        half_range = 0.25 * hessian[i, i] * radii[i] * radii[i]
        middle, radius = middle + half_range, radius + abs(half_range)
        for j in range(len(variables)):
            if j < i:
                radius += abs(hessian[i, j]) * radii[i] * radii[j]
    return middle - radius, middle + radius


@compiled_inline
def _quadratic_on_zonotope(
    variables: Axes, hessian: Array, scales: Array, arguments: ArgumentSet
) -> tuple[float, float]:
    """The same on the zonotope, as a quadratic in ε. That is far tighter on a thin, slanted set."""
    axes, size = arguments.axes, len(variables)
    generators, images = scratch(axes, variables), scratch(axes, variables)
    rest, extents = scratch(variables), scratch(variables)
    middle = radius = 0.0
    for i in range(size):
        rest[i] = arguments.rest[i] * scales[i] * UP
        for k in range(len(axes)):
            generators[k, i] = arguments.generators[k, i] * scales[i]
    for k in range(len(axes)):
        for i in range(size):
            image = 0.0
            for j in range(size):
                image += hessian[i, j] * generators[k, j]
            images[k, i] = image
            radius += abs(image) * rest[i]
    for k in range(len(axes)):
        for other in range(len(axes)):
            if other > k:
                continue
            entry = 0.0
            for i in range(size):
                entry += images[k, i] * generators[other, i]
            middle += 0.25 * entry if other == k else 0.0
            radius += 0.25 * abs(entry) if other == k else abs(entry)
    # The zonotope may reach far past the box, so its rounding is covered here.
    for i in range(size):
        extents[i] = 0.0
        for k in range(len(axes)):
            extents[i] += abs(generators[k, i])
    least, most = _quadratic_on_box(variables, hessian, rest)
    lowest, highest = _quadratic_on_box(variables, hessian, extents)
    radius += 1e-12 * (highest - lowest + most - least)
    return middle - radius + least, middle + radius + most


@compiled
def _row_by_row(
    means: PackedMeans, term: int, lattice: Any, middle: Array, radius: float, plane: Array
) -> tuple[float, float]:
    """`enclose_term` for a kernel with no derivative at zero, as a sum over the data rows.

    With w(r) = roughness·r^(2·exponent) ≥ 2·(1 − correlation), a row at distance r has a slope
    within w(r)/r and a Hessian within w(r)/r². A far row gets its tangent, and a near one no slope.
    """
    size, record = len(means.variables), means.terms[term]
    factor, power = means.factors[record["factor_first"]], 2.0 * lattice["exponent"]
    offsets = scratch(means.variables)
    slope_rounding = gamma(record["data_stop"]) + 1e-11
    value = error = slope_error = weight_sum = 0.0
    for axis in range(size):
        plane[SLOPE, axis] = 0.0
    for index in range(record["data_first"], record["data_stop"]):
        weight, squares = means.data[size, index], 0.0
        for axis in range(size):
            offset = (middle[axis] - means.data[axis, index]) * means.term_scales[term, axis]
            offsets[axis], squares = offset, squares + offset * offset
        correlation, first, _, _ = profile(factor["code"], factor["shape"], 0.5 * squares)
        value, weight_sum = value + weight * correlation, weight_sum + abs(weight)
        distance, scale = math.sqrt(squares), abs(weight) * record["roughness"]
        if distance > 1.5 * radius + 1e-50:
            nearest = distance * DOWN - radius
            curvature = scale / nearest if power == 1 else scale * np.power(nearest, power - 2.0)
            error += 0.5 * curvature * radius * radius
            slope_error += curvature * radius + abs(weight) * first * distance * slope_rounding
            for axis in range(size):
                plane[SLOPE, axis] -= weight * first * offsets[axis]
        else:
            farthest = distance * UP + radius + 1e-50
            error += 0.5 * scale * np.power(farthest, power)
            slope_error += scale * np.power(farthest, power - 1.0) if power >= 1 else np.inf
    slope_squared = 0.0
    for axis in range(size):
        plane[SLOPE_ERROR, axis] = slope_error
        slope_squared += plane[SLOPE, axis] ** 2
    by_norm = lattice["remainder"] * np.power(radius + 1e-150, lattice["exponent"])
    by_norm += math.sqrt(slope_squared) * radius
    rounding = lattice["rounding"] + gamma(record["data_stop"] - record["data_first"]) * weight_sum
    return value, (min(error, by_norm) + 2.0 * rounding) * UP
