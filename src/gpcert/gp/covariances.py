"""A kernel between fixed rows and many points, in vectorised arithmetic.

For estimates only: no proof covers its rounding, nor its own exponential.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from gpcert.gp import profiles
from gpcert.gp.kernels import Factor, Kernel
from gpcert.numerics.compiled import entry, summing_row
from gpcert.numerics.products import aligned
from gpcert.values import Array

# Subnormal numbers are many times slower, so correlations are zero below exp(−this).
_MAX_EXPONENT = 200.0
_LOG_2 = math.log(2)
# The series of exp in pairs of an even and an odd power, which makes two short chains of products.
_SERIES = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(10, -1, -2))
_FIRST_PAIR = 1 / math.factorial(12), 1 / math.factorial(13)
# A Matérn kernel with no closed form is tabulated against log s.
_LOWEST_LOG, _HIGHEST_LOG, _KNOTS_PER_UNIT = -70, 12, 256

# What compiled code makes of a squared distance q: q, exp(−q), or (1 + c₁a + c₂a²)·exp(−a), a = √q.
_SQUARES, _BELL, _DECAY = range(3)
# For each form: the multiple of r² that q is, what is made of it, and c₁ and c₂.
_CLOSED_FORMS = {
    (profiles.SQUARED_EXPONENTIAL, 0.0): (0.5, _BELL, 0.0, 0.0),
    (profiles.GAMMA_EXPONENTIAL, 1.0): (1.0, _DECAY, 0.0, 0.0),
    (profiles.MATERN32, 1.5): (3.0, _DECAY, 1.0, 0.0),
    (profiles.MATERN52, 2.5): (5.0, _DECAY, 1.0, 1 / 3),
}


class Covariances:
    """Called with m points, gives the matrix kernel(rows, points)/`scale`."""

    def __init__(self, kernel: Kernel, rows: Array) -> None:
        self.kernel, self.rows = kernel, rows
        self.scale = (kernel.terms[0].signal_std ** 2 if kernel.terms else 0.0) or 1.0
        self._terms = [
            (term.signal_std**2 / self.scale, [_correlations(f, rows) for f in term.factors])
            for term in kernel.terms
        ]

    def __call__(self, points: Array) -> Array:
        parts = []
        for share, factors in self._terms:
            product = functools.reduce(np.multiply, (factor(points) for factor in factors))
            parts.append(product if share == 1 else share * product)
        if (linear := self.kernel.linear) is not None:
            parts.append(linear.features(self.rows) / self.scale @ linear.features(points).T)
        return functools.reduce(np.add, parts)


def _correlations(factor: Factor, rows: Array) -> Callable[[Array], Array]:
    code, shape = factor.form
    form = code, 0.0 if code == profiles.SQUARED_EXPONENTIAL else shape
    multiple, kind, first, second = _CLOSED_FORMS.get(form, (0.5, _SQUARES, 0.0, 0.0))
    axes = np.flatnonzero(np.isfinite(factor.lengthscales))
    center, scales = rows.mean(axis=0)[axes, None], multiple**0.5 / factor.lengthscales[axes, None]

    def scaled(points: Array) -> Array:
        return np.ascontiguousarray((points.T[axes] - center) * scales)

    scaled_rows = scaled(rows)

    def correlations(points: Array) -> Array:
        values = aligned(len(rows) * len(points)).reshape(len(rows), len(points))
        _fill(scaled_rows, scaled(points), kind, first, second, values)
        return _OTHER_FORMS[code](values, shape) if kind == _SQUARES else values

    return correlations


@entry
def _fill(rows: Array, points: Array, kind: int, first: float, second: float, out: Array) -> None:
    for j in range(len(out)):
        _fill_row(rows, j, points, kind, first, second, out[j])


@summing_row
def _fill_row(
    rows: Array, j: int, points: Array, kind: int, first: float, second: float, out: Array
) -> None:
    for p in range(len(out)):
        out[p] = 0.0
    for axis in range(len(rows)):
        coordinates, own = points[axis], rows[axis, j]
        for p in range(len(out)):
            gap = coordinates[p] - own
            out[p] += gap * gap
    if kind == _BELL:
        for p in range(len(out)):
            out[p] = _decay(out[p])
    elif kind == _DECAY:
        for p in range(len(out)):
            a = math.sqrt(out[p])
            out[p] = (1.0 + a * (first + a * second)) * _decay(a) if not a > _MAX_EXPONENT else 0.0


@summing_row
def _decay(exponent: float) -> float:
    """exp(−exponent), as 2⁻ᵏ times a series. Unlike the library's, this vectorises."""
    halvings = np.int32(exponent * (1 / _LOG_2) + 0.5 if exponent < _MAX_EXPONENT else 0.0)
    rest, (even, odd) = halvings * _LOG_2 - exponent, _FIRST_PAIR
    for pair in _SERIES:
        even, odd = even * (rest * rest) + pair[0], odd * (rest * rest) + pair[1]
    power = np.int64((1023 - np.int64(halvings)) << 52).view(np.float64)
    return 0.0 if exponent >= _MAX_EXPONENT else (even + odd * rest) * power


def _rational_quadratic(s: Array, alpha: float) -> Array:
    s *= 1 / alpha
    np.log1p(s, out=s)
    s *= -alpha
    return np.exp(s, out=s)


def _gamma_exponential(s: Array, gamma: float) -> Array:
    np.power(s, gamma / 2, out=s)
    s *= -(2 ** (gamma / 2))
    return np.exp(s, out=s)


def _any_matern(s: Array, nu: float) -> Array:
    np.clip(s, np.exp(_LOWEST_LOG), np.exp(_HIGHEST_LOG), out=s)
    positions = np.log(s, out=s)
    positions -= _LOWEST_LOG
    positions *= _KNOTS_PER_UNIT
    with np.errstate(invalid="ignore"):
        knots = positions.astype(np.intp)
    positions -= knots
    values = np.zeros_like(positions)
    for coefficients in _matern_cubics(nu):
        values *= positions
        values += coefficients.take(knots, mode="clip")
    return values


@functools.cache
def _matern_cubics(nu: float) -> tuple[Array, ...]:
    """Hermite's cubic on each interval, from the highest power down."""
    knots = np.arange((_HIGHEST_LOG - _LOWEST_LOG) * _KNOTS_PER_UNIT + 2)
    s = np.exp(_LOWEST_LOG + knots / _KNOTS_PER_UNIT)
    values, steepness = profiles.profiles(profiles.MATERN, nu, s)[:2]
    values[0] = 1.0
    slopes, rises = -s * steepness / _KNOTS_PER_UNIT, np.diff(values)
    left, right = slopes[:-1], slopes[1:]
    return left + right - 2 * rises, 3 * rises - 2 * left - right, left, values[:-1]


# Each turns s = r²/2 into correlations, and may overwrite it.
_OTHER_FORMS = {
    profiles.RATIONAL_QUADRATIC: _rational_quadratic,
    profiles.GAMMA_EXPONENTIAL: _gamma_exponential,
    profiles.MATERN: _any_matern,
}
