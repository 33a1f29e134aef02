"""A kernel between the data's rows and a SIMD vector of points. For estimates only."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert._jit import simd_math  # noqa: F401 (the profiles need them)
from gpcert._jit.compiled import compiled, compiled_inline
from gpcert._jit.simd import Simd, broadcast, load, store
from gpcert.model.gp.kernels import Kernel
from gpcert.model.gp.profiles import MATERN, closed_profile, profiles

_LINEAR = -1  # the code of the linear term, whose `shape` is the variance of its offset
# A term is a run of factors. Its last factor holds the term's variance, and the others hold −1.
# A factor's coordinates are those from `first` to `stop`, and its cubics start at `knot`.
_FACTOR = np.dtype(
    [(name, "i8") for name in ("code", "first", "stop", "knot")]
    + [("shape", "f8"), ("variance", "f8")]
)
# (x[axis] − center)·scale. A stationary factor's s is the squared distance in its coordinates.
_COORDINATE = np.dtype([("axis", "i8"), ("center", "f8"), ("scale", "f8")])
# Every correlation has this added, since subnormal numbers are many times slower.
_FLOOR = 1e-90
# A Matérn kernel with no closed form is tabulated against log s.
_LOWEST_LOG, _HIGHEST_LOG, _KNOTS_PER_UNIT = -70, 12, 256
_LAST_KNOT = float((_HIGHEST_LOG - _LOWEST_LOG) * _KNOTS_PER_UNIT)


class PackedKernel(NamedTuple):
    """The function kernel(rows, ·), flattened to arrays for compiled code."""

    factors: Any
    coordinates: Any
    rows: Array  # the coordinates of each data row in turn
    cubics: Array  # (knots, 4): the tables of any Matérn factors with no closed form


NO_KERNEL = PackedKernel(
    np.zeros(0, _FACTOR), np.zeros(0, _COORDINATE), np.zeros(0), np.zeros((0, 4))
)


def pack_kernel(kernel: Kernel, rows: Array) -> PackedKernel:
    factors: list[tuple] = []
    coordinates: list[tuple] = []
    cubics = [NO_KERNEL.cubics]

    def add(code: int, shape: float, variance: float, center: Array, scales: Array) -> None:
        first = len(coordinates)
        coordinates.extend((axis, center[axis], scales[axis]) for axis in np.flatnonzero(scales))
        factors.append((code, first, len(coordinates), sum(map(len, cubics)), shape, variance))
        if code == MATERN:
            cubics.append(_matern_cubics(shape))

    for term in kernel.terms:
        for left, factor in enumerate(term.factors, 1 - len(term.factors)):
            variance = -1.0 if left else term.signal_std**2
            add(*factor.form, variance, rows.mean(axis=0), math.sqrt(0.5) / factor.lengthscales)
    if (linear := kernel.linear) is not None:
        add(_LINEAR, linear.offset_std**2, 1.0, linear.origin, linear.slope_std)
    table = np.array(coordinates, _COORDINATE)
    scaled = (rows[:, table["axis"]] - table["center"]) * table["scale"]
    return PackedKernel(np.array(factors, _FACTOR), table, scaled.ravel(), np.concatenate(cubics))


@compiled
def fill_covariances(kernel: PackedKernel, points: Array, scaled: Array, out: Array) -> Simd:
    """Fill the block `out` from the block `points`, and return k(x, x). `scaled` is scratch."""
    for number in range(len(kernel.coordinates)):
        each = kernel.coordinates[number]
        store(scaled, number, (load(points, each["axis"]) - each["center"]) * each["scale"])
    for j in range(len(out)):
        row = kernel.rows[j * len(kernel.coordinates) :]
        total, product = broadcast(0.0), broadcast(1.0)
        for number in range(len(kernel.factors)):
            factor = kernel.factors[number]
            product *= _factor_at(factor, row, kernel.cubics, scaled, out[j:])
            if factor["variance"] >= 0:
                total, product = total + factor["variance"] * product, broadcast(1.0)
        store(out, j, total)
    return _prior_variance(kernel.factors, scaled)


@compiled_inline
def _factor_at(factor: Any, row: Array, cubics: Array, scaled: Array, buffer: Array) -> Simd:
    total = broadcast(0.0)
    if factor["code"] == _LINEAR:
        for number in range(factor["first"], factor["stop"]):
            total += load(scaled, number) * row[number]
        return total + factor["shape"]
    for number in range(factor["first"], factor["stop"]):
        gap = load(scaled, number) - row[np.uint64(number)]
        total += gap * gap
    if factor["code"] == MATERN:
        return _tabulated(cubics[factor["knot"] :], total, buffer) + _FLOOR
    return closed_profile(factor["code"], factor["shape"], total)[0] + _FLOOR


@compiled_inline
def _prior_variance(factors: Any, scaled: Array) -> Simd:
    variance = broadcast(0.0)
    for number in range(len(factors)):
        factor = factors[number]
        if factor["code"] == _LINEAR:
            variance += factor["shape"]
            for coordinate in range(factor["first"], factor["stop"]):
                variance += load(scaled, coordinate) * load(scaled, coordinate)
        elif factor["variance"] >= 0:
            variance += factor["variance"]
    return variance


@compiled_inline
def _tabulated(cubics: Array, s: Simd, buffer: Array) -> Simd:
    """φ(s) from the table. Each point needs its own cubic, so `buffer` holds them as an array."""
    store(buffer, 0, min(max((np.log(s) - _LOWEST_LOG) * _KNOTS_PER_UNIT, 0.0), _LAST_KNOT))
    for point in range(buffer.shape[1]):
        position = buffer[0, point]
        knot = int(position) if position > 0 else 0
        t, cubic = position - knot, cubics[knot]
        buffer[0, point] = ((cubic[0] * t + cubic[1]) * t + cubic[2]) * t + cubic[3]
    return load(buffer, 0)


def tabulated_matern(nu: float, s: Array) -> tuple[Array, Array]:
    """φ and |φ′| on an array, from the same table."""
    s = np.clip(s, math.exp(_LOWEST_LOG), math.exp(_HIGHEST_LOG))
    t = (np.log(s) - _LOWEST_LOG) * _KNOTS_PER_UNIT
    knots = t.astype(np.int64)
    t -= knots
    a, b, c, d = (column.take(knots) for column in _matern_cubics(nu).T)
    return ((a * t + b) * t + c) * t + d, ((3 * a * t + 2 * b) * t + c) * -_KNOTS_PER_UNIT / s


@functools.cache
def _matern_cubics(nu: float) -> Array:
    """Hermite's cubic on each interval, from the highest power down."""
    s = np.exp(_LOWEST_LOG + np.arange(_LAST_KNOT + 2) / _KNOTS_PER_UNIT)
    values, steepness = profiles(MATERN, nu, s)[:2]
    values[0] = 1.0
    slopes, rises = -s * steepness / _KNOTS_PER_UNIT, np.diff(values)
    left, right = slopes[:-1], slopes[1:]
    return np.column_stack(
        [left + right - 2 * rises, 3 * rises - 2 * left - right, left, values[:-1]]
    )
