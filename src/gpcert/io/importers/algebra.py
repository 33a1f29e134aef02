"""Kernels as other libraries compose them, multiplied out into a sum of products."""

import functools
import operator
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.errors import InputError
from gpcert._base.values import Array, IntArray, frozen, require
from gpcert.io.importers.affine import Scaling
from gpcert.model.gp.kernels import Factor, Family, Kernel, LinearTerm, Term

MAX_TERMS = 32


@frozen
class KernelSum:
    """Σ terms + Σ_k slope_variances_k·x_k·x′_k + white noise of variance `white`."""

    terms: tuple[Term, ...]
    slope_variances: Array
    white: float = 0.0

    def __add__(self, other: "KernelSum") -> "KernelSum":
        slopes = self.slope_variances + other.slope_variances
        return KernelSum(self.terms + other.terms, slopes, self.white + other.white)

    def __mul__(self, other: "KernelSum") -> "KernelSum":
        count = len(self.terms) * len(other.terms)
        require(count <= MAX_TERMS, f"the kernel multiplies out to more than {MAX_TERMS} terms")
        terms = tuple(_product(left, right) for left in self.terms for right in other.terms)
        slopes = self._slopes_times(other) + other._slopes_times(self)
        white = self.white * (other._variance + other.white) + other.white * self._variance
        return KernelSum(terms, slopes, white)

    def in_user_units(self, inputs: Scaling, output_scale: float) -> Kernel | None:
        """The kernel without its white noise, in the units from before the library's scaling."""
        stretch, gain = np.abs(inputs.scale), abs(output_scale)
        terms = tuple(
            Term(
                gain * term.signal_std,
                tuple(Factor(f.family, f.lengthscales / stretch, f.shape) for f in term.factors),
            )
            for term in self.terms
            if term.signal_std > 0
        )
        if not self.slope_variances.any():
            return Kernel(terms) if terms else None
        slope_std = gain * stretch * np.sqrt(self.slope_variances)
        return Kernel(terms, LinearTerm(slope_std, inputs.undo(np.zeros(len(stretch)))))

    @property
    def _variance(self) -> float:
        return sum(term.signal_std**2 for term in self.terms)

    def _slopes_times(self, other: "KernelSum") -> Array:
        varies = any(np.isfinite(f.lengthscales).any() for t in other.terms for f in t.factors)
        is_constant = not (varies or other.white or other.slope_variances.any())
        require(
            is_constant or not self.slope_variances.any(),
            "a product of a linear kernel with anything but a constant cannot be matched",
        )
        return self.slope_variances * other._variance


@frozen
class Variables:
    """Builds kernels that depend only on the `active` ones of `count` variables."""

    count: int
    active: IntArray

    @classmethod
    def every(cls, count: int) -> "Variables":
        return cls(count, np.arange(count))

    def select(self, chosen: ArrayLike | slice | None) -> "Variables":
        if chosen is None:
            return self
        places = chosen if isinstance(chosen, slice) else np.asarray(chosen, dtype=int).ravel()
        return Variables(self.count, self.active[places])

    def stationary(self, family: Family, lengthscales: ArrayLike, shape: float = 0) -> KernelSum:
        if family == "matern" and shape == np.inf:
            family, shape = "squared_exponential", 0
        scales = np.full(self.count, np.inf)
        scales[self.active] = np.ravel(lengthscales)
        return KernelSum((Term(1.0, (Factor(family, scales, float(shape)),)),), self._zeros())

    def constant(self, variance: ArrayLike) -> KernelSum:
        flat = Factor("squared_exponential", np.full(self.count, np.inf))
        return KernelSum((Term(np.sqrt(variance).item(), (flat,)),), self._zeros())

    def linear(self, variances: ArrayLike) -> KernelSum:
        slopes = self._zeros()
        slopes[self.active] = np.ravel(variances)
        return KernelSum((), slopes)

    def white(self, variance: ArrayLike) -> KernelSum:
        return KernelSum((), self._zeros(), np.asarray(variance, dtype=float).item())

    def _zeros(self) -> Array:
        return np.zeros(self.count)


def sum_of(parts: Iterable[KernelSum]) -> KernelSum:
    return functools.reduce(operator.add, parts)


def product_of(parts: Iterable[KernelSum]) -> KernelSum:
    return functools.reduce(operator.mul, parts)


def unmatched_kernel(name: str) -> InputError:
    return InputError(
        f"the kernel {name} cannot be matched; gpcert has squared-exponential, Matérn, rational "
        "quadratic, constant, linear and white kernels, and their sums and products"
    )


def _product(left: Term, right: Term) -> Term:
    """Squared exponentials multiply into one. A constant is one with infinite length scales."""
    factors = left.factors + right.factors
    kept = tuple(factor for factor in factors if factor.family != "squared_exponential")
    rates = np.zeros(len(factors[0].lengthscales))
    for factor in factors:
        if factor.family == "squared_exponential":
            rates = np.hypot(rates, 1 / factor.lengthscales)
    if rates.any() or not kept:
        with np.errstate(divide="ignore"):
            kept += (Factor("squared_exponential", 1 / rates),)
    return Term(left.signal_std * right.signal_std, kept)
