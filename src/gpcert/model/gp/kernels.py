"""Kernels: sums of products of stationary factors, plus an optional linear part."""

import functools
import math
from fractions import Fraction
from typing import Literal, get_args

import numpy as np

from gpcert._base.values import Array, BoolArray, frozen, require, set_array
from gpcert.model.gp import profiles

Family = Literal["squared_exponential", "matern", "rational_quadratic", "gamma_exponential"]

_ENTRIES_PER_BLOCK = 15_000
_CODES = {
    "squared_exponential": profiles.SQUARED_EXPONENTIAL,
    "rational_quadratic": profiles.RATIONAL_QUADRATIC,
    "gamma_exponential": profiles.GAMMA_EXPONENTIAL,
}
_SHAPE_RANGES = {
    "matern": ("nu", 0.1, 100.0),
    "rational_quadratic": ("alpha", 1e-6, 1e12),
    "gamma_exponential": ("gamma", 0.1, 2.0),
}


@frozen
class Factor:
    """A correlation that falls with r, the distance in `lengthscales`; `inf` ignores a variable.

    squared_exponential: exp(−r²/2). rational_quadratic: (1 + r²/(2α))^−α. gamma_exponential:
    exp(−r^γ). matern: the usual form in √(2ν)·r. `shape` is α, γ or ν.
    """

    family: Family
    lengthscales: Array
    shape: float = 0.0

    def __post_init__(self) -> None:
        require(self.family in get_args(Family), f"unknown kernel family {self.family!r}")
        set_array(self, "lengthscales", (None,), infinite=True)
        require((self.lengthscales > 0).all(), "lengthscales must be positive")
        if self.family in _SHAPE_RANGES:
            name, low, high = _SHAPE_RANGES[self.family]
            require(low <= self.shape <= high, f"{name} must lie between {low:g} and {high:g}")

    @property
    def form(self) -> tuple[int, float]:
        """The `code` and `shape` arguments for the functions in `profiles`."""
        if self.family != "matern":
            return _CODES[self.family], float(self.shape)
        if self.shape == 0.5:
            return profiles.GAMMA_EXPONENTIAL, 1.0
        closed = {1.5: profiles.MATERN32, 2.5: profiles.MATERN52}
        return closed.get(self.shape, profiles.MATERN), float(self.shape)

    def half_squared_distances(self, left: Array, right: Array) -> Array:
        """s = r²/2 between each row of `left` and each of `right`, to a small relative error."""
        total = np.zeros((len(left), len(right)))
        for axis in np.flatnonzero(np.isfinite(self.lengthscales)):
            # Subtracting before scaling keeps the error relative.
            difference = np.subtract.outer(left[:, axis], right[:, axis])
            difference /= self.lengthscales[axis]
            total += np.square(difference, out=difference)
        return np.multiply(total, 0.5, out=total)

    def __call__(self, left: Array, right: Array) -> Array:
        return profiles.profiles(*self.form, self.half_squared_distances(left, right))[0]


@frozen
class Term:
    """signal_std² times the product of the factors. All length scales infinite: a constant."""

    signal_std: float
    factors: tuple[Factor, ...]

    def __post_init__(self) -> None:
        require(0 <= self.signal_std < 1e100, "signal_std must be finite and not negative")
        sizes = {len(factor.lengthscales) for factor in self.factors}
        require(len(sizes) == 1, "a kernel term needs factors over the same variables")

    def __call__(self, left: Array, right: Array) -> Array:
        correlations = (factor(left, right) for factor in self.factors)
        return self.signal_std**2 * functools.reduce(np.multiply, correlations)


@frozen
class LinearTerm:
    """offset_std² + Σ_k slope_std_k²·(x_k − origin_k)·(x′_k − origin_k): an unknown plane."""

    slope_std: Array
    origin: Array
    offset_std: float = 0.0

    def __post_init__(self) -> None:
        set_array(self, "slope_std", (None,))
        set_array(self, "origin", self.slope_std.shape)
        require(0 <= self.offset_std < 1e100, "offset_std must be finite and not negative")

    def features(self, rows: Array) -> Array:
        """(n, variables) → (n, variables + 1): a column for each slope, then the offset's."""
        slopes = (rows - self.origin) * self.slope_std
        return np.column_stack([slopes, np.full(len(rows), self.offset_std)])

    def plane(self, rows: Array, weights: Array) -> tuple[Array, float]:
        """Σ_j weights_j·term(x, rows_j) is slopes·(x − origin) + offset; each is rounded once."""
        exact = [Fraction(weight) for weight in weights]
        slopes = []
        for column, origin, std in zip(rows.T, self.origin, self.slope_std, strict=True):
            offsets = (Fraction(value) - Fraction(origin) for value in column)
            total = sum(weight * offset for weight, offset in zip(exact, offsets, strict=True))
            slopes.append(float(Fraction(std) ** 2 * total))
        return np.array(slopes), float(Fraction(self.offset_std) ** 2 * sum(exact))


@frozen
class Kernel:
    """The sum of the terms and the linear part, over the states and then the inputs."""

    terms: tuple[Term, ...]
    linear: LinearTerm | None = None

    def __post_init__(self) -> None:
        require(len(self._sizes()) == 1, "a kernel needs one or more terms over the same variables")

    def _sizes(self) -> set[int]:
        sizes = {len(term.factors[0].lengthscales) for term in self.terms}
        return sizes if self.linear is None else sizes | {len(self.linear.origin)}

    @property
    def signal_std(self) -> float:
        """Of all the terms together, without the linear part."""
        return math.hypot(*(term.signal_std for term in self.terms))

    @property
    def variable_count(self) -> int:
        return self._sizes().pop()

    @property
    def sees(self) -> BoolArray:
        """Whether the kernel depends on each variable."""
        seen = [np.isfinite(factor.lengthscales) for term in self.terms for factor in term.factors]
        return np.any(seen if self.linear is None else [*seen, self.linear.slope_std != 0], axis=0)

    def __call__(self, left: Array, right: Array) -> Array:
        """The covariance of each row of `left` with each of `right`."""
        # Blocks keep the temporaries in the cache, and a large matrix in memory only once.
        result = np.empty((len(left), len(right)))
        size = 1 + _ENTRIES_PER_BLOCK // (1 + len(right))
        for start in range(0, len(left), size):
            result[start : start + size] = self._block(left[start : start + size], right)
        return result

    def _block(self, left: Array, right: Array) -> Array:
        parts = [term(left, right) for term in self.terms]
        if self.linear is not None:
            parts.append(self.linear.features(left) @ self.linear.features(right).T)
        return functools.reduce(np.add, parts)

    def variance(self, rows: Array) -> Array:
        total = np.full(len(rows), float(sum(term.signal_std**2 for term in self.terms)))
        if self.linear is not None:
            total += np.square(self.linear.features(rows)).sum(axis=1)
        return total


def simple_kernel(
    family: Family, lengthscales: Array, signal_std: float, shape: float = 0
) -> Kernel:
    """A kernel of one term with one factor."""
    return Kernel((Term(float(signal_std), (Factor(family, lengthscales, float(shape)),)),))
