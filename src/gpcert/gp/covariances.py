"""A kernel between fixed rows and many points, in a few passes of vectorised arithmetic.

For estimates only: distances come from one matrix product, whose rounding no proof covers.
"""

import functools
from collections.abc import Callable

import numpy as np

from gpcert.gp import profiles
from gpcert.gp.kernels import Factor, Kernel
from gpcert.values import Array

# The product's error grows with the squared extent of the rows, in length scales.
_MAX_SQUARED_EXTENT = 1e3
# Subnormal numbers are many times slower, so correlations stop falling at exp(−this).
_MAX_EXPONENT = 200.0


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
    center, scales = rows.mean(axis=0)[:, None], factor.lengthscales[:, None]
    scaled = (rows.T - center) / scales
    squares = np.square(scaled).sum(axis=0)
    if code not in _FORMS or squares.max() > _MAX_SQUARED_EXTENT:
        return functools.partial(factor, rows)
    multiple, finish = _FORMS[code]
    left = multiple * np.vstack([-2 * scaled, squares, np.ones(len(rows))]).T

    def correlations(points: Array) -> Array:
        right = np.empty((len(center) + 2, len(points)))
        np.subtract(points.T, center, out=right[:-2])
        right[:-2] /= scales
        right[-2] = 1.0
        np.einsum("ij,ij->j", right[:-2], right[:-2], out=right[-1])
        product = left @ right
        farthest = (squares.max() ** 0.5 + right[-1].max(initial=0.0) ** 0.5) ** 2
        if code == profiles.SQUARED_EXPONENTIAL and not farthest < 2 * _MAX_EXPONENT:
            np.maximum(product, -_MAX_EXPONENT, out=product)
        return finish(product, shape)

    return correlations


def _squared_exponential(exponent: Array, _: float) -> Array:
    return np.exp(exponent, out=exponent)


def _rational_quadratic(s: Array, alpha: float) -> Array:
    np.abs(s, out=s)
    s *= 1 / alpha
    np.log1p(s, out=s)
    s *= -alpha
    return np.exp(s, out=s)


def _matern(squares: Array, nu: float) -> Array:
    """From a², where a = √(2ν)·r."""
    np.clip(squares, 0.0, _MAX_EXPONENT**2, out=squares)
    a = np.sqrt(squares)
    squares *= 1 / 3 if nu == 2.5 else 0.0
    squares += a
    squares += 1.0
    squares *= np.exp(np.negative(a, out=a), out=a)
    return squares


# The multiple of r² that each form starts from, and the function that finishes it in place.
_FORMS: dict[int, tuple[float, Callable[[Array, float], Array]]] = {
    profiles.SQUARED_EXPONENTIAL: (-0.5, _squared_exponential),
    profiles.RATIONAL_QUADRATIC: (0.5, _rational_quadratic),
    profiles.MATERN32: (3.0, _matern),
    profiles.MATERN52: (5.0, _matern),
}
