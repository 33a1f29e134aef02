"""Encloses the posterior covariance of a GP's Taylor coefficients, however poor the solve.

Of the bounds on σ, only this module reads the Gram matrix and its Cholesky factor. The derivation
and the symbols are those of docs/proofs/deviation.md.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpcert._base.values import Array, IntArray
from gpcert._jit import lapack
from gpcert.model.gp import profiles
from gpcert.model.gp.kernels import Factor, Kernel, Term
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.polynomials import exponents, factorials, places_of
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, gamma
from gpcert.proof.enclosure.mean.remainders import highest_degree

# E ξⁿ for a standard normal ξ.
_NORMAL_MOMENTS = np.array([1.0, 0, 1, 0, 3, 0, 15, 0, 105])


class Covariances(NamedTuple):
    """For each node, with m the monomials at some offset and |m| their magnitudes.

    The posterior variance of the polynomial there is at most mᵀ·matrix·m + (rounding·|m|)², and at
    least mᵀ·matrix·m − (rounding·|m|)² − (residual·|m|)². Its mean, by the stored weights, is
    mean·m ± mean_error·|m|.
    """

    matrix: Array
    rounding: Array
    residual: Array
    mean: Array
    mean_error: Array


def is_smooth(term: Term) -> bool:
    """Whether the term has Taylor polynomials of every degree."""
    return highest_degree(term) > 2 and term.factors[0].form[0] != profiles.MATERN


def degree_of(term: Term, degree: int) -> int:
    """The degree of the term's Taylor polynomial, when `degree` is asked for."""
    return degree if is_smooth(term) else min(degree, highest_degree(term), 2)


def taylor_exponents(kernel: Kernel, degree: int) -> IntArray:
    """The monomials in the Taylor polynomial of a GP with this kernel, one in each row."""
    every, wanted = exponents(kernel.variable_count, degree), [np.arange(1)]
    for term in kernel.terms:
        wanted += [places_of(every, _exponents(term, factor, degree)) for factor in term.factors]
    if kernel.linear is not None:
        wanted.append(1 + np.flatnonzero(kernel.linear.slope_std))
    return every[np.unique(np.concatenate(wanted))]


def _exponents(term: Term, factor: Factor, degree: int) -> IntArray:
    every = exponents(len(factor.lengthscales), degree_of(term, degree))
    return every[~every[:, np.isinf(factor.lengthscales)].any(axis=1)]


class Coefficients:
    """The polynomial that is the sum of each term's Taylor polynomial, and of the linear part.

    Its degree is at most 4, and its variables are the offsets from the node, in `units`. Those must
    be powers of two. Each row of `exponents` is a monomial.
    """

    def __init__(self, posterior: Posterior, degree: int, units: Array | float = 1.0) -> None:
        self.posterior, self._degree = posterior, degree
        kernel = posterior.kernel
        self._units = np.full(kernel.variable_count, units)
        self.exponents = taylor_exponents(kernel, degree)
        self.entries_per_node = len(self.exponents) * (len(self.exponents) + len(posterior.rows))
        self._gram = posterior.gram()
        self._row_std = np.sqrt(np.diag(self._gram)) * UP
        self._stationary_prior = np.zeros((len(self.exponents),) * 2)
        for term in kernel.terms:
            self._add_prior(term)

    def at(self, nodes: Array) -> Covariances:
        """It allocates a few arrays of `entries_per_node` numbers for each node."""
        prior, cross = self._prior_and_cross(nodes)
        flat = cross.reshape(-1, len(self._gram))
        weights = lapack.solve(self.posterior.cholesky, flat.T).T
        residuals = (flat - weights @ self._gram).reshape(cross.shape)
        weights = weights.reshape(cross.shape)
        matrix = prior - cross @ weights.swapaxes(1, 2) - weights @ residuals.swapaxes(1, 2)

        stds = np.sqrt(np.diagonal(prior, axis1=1, axis2=2))
        sizes = stds + np.abs(weights) @ self._row_std
        operations = 2 * len(self._gram) + 4 * len(self.exponents) + 40
        slack = (1.01 * self._kernel_error(nodes) + gamma(operations))[:, None]
        residual = np.sqrt(np.square(residuals) @ self._precisions)
        residual += slack * sizes * np.sqrt(self._row_std**2 @ self._precisions)
        return Covariances(
            matrix=0.5 * (matrix + matrix.swapaxes(1, 2)),
            rounding=np.sqrt(slack) * sizes + TINY,
            residual=residual * UP,
            mean=cross @ self.posterior.weights,
            mean_error=slack * stds * (np.abs(self.posterior.weights) @ self._row_std) + TINY,
        )

    def prior_std_upper(self, low: Array, high: Array) -> Array:
        """The prior's standard deviation on each box, which σ cannot exceed."""
        kernel = self.posterior.kernel
        variance = np.full(len(low), float(sum(term.signal_std**2 for term in kernel.terms)))
        if kernel.linear is not None:
            ends = np.maximum(*(np.abs(kernel.linear.features(side)) for side in (low, high)))
            variance += np.square(ends[:, np.append(kernel.linear.slope_std != 0, True)]).sum(1)
        return np.where(np.isnan(variance), np.inf, np.sqrt(variance) * UP + TINY)

    @cached_property
    def misfit(self) -> float:
        """An upper bound on ‖D^½·(targets − G·weights)‖, which is zero for exact weights."""
        weights, targets = self.posterior.weights, self.posterior.targets
        if targets is None:
            return 0.0
        slack = 1.01 * self._kernel_error(self.posterior.rows).max() + gamma(len(weights) + 4)
        sizes = self._row_std * (self._row_std @ np.abs(weights)) + np.abs(targets)
        residuals = np.abs(targets - self._gram @ weights) + slack * sizes + TINY
        return float(np.sqrt(np.square(residuals) @ self._precisions) * UP + TINY)

    def weights_error(self, low: Array, high: Array, std: Array) -> Array:
        """How far the stored mean may be from the exact one, on boxes where σ is at most `std`."""
        if self.posterior.targets is None:
            return np.zeros(len(std))
        noisy = self.posterior.noise_variance.all()
        return self.misfit * (std if noisy else self.prior_std_upper(low, high)) * UP

    def _prior_and_cross(self, nodes: Array) -> tuple[Array, Array]:
        """P, the coefficients' prior covariance, and Fᵀ, their covariance with the data."""
        kernel, rows = self.posterior.kernel, self.posterior.rows
        prior = np.tile(self._stationary_prior, (len(nodes), 1, 1))
        cross = np.zeros((len(nodes), len(self.exponents), len(rows)))
        for term in kernel.terms:
            self._add_cross(term, nodes, cross)
        if kernel.linear is not None:
            is_slope = self.exponents.sum(axis=1, keepdims=True) == 1
            slopes = is_slope * self.exponents * (kernel.linear.slope_std * self._units)
            loadings = np.tile(np.pad(slopes, [(0, 0), (0, 1)]), (len(nodes), 1, 1))
            loadings[:, 0] = kernel.linear.features(nodes)
            prior += loadings @ loadings.swapaxes(1, 2)
            cross += loadings @ kernel.linear.features(rows).T
        return prior, cross

    def _add_prior(self, term: Term) -> None:
        for number, factor in enumerate(term.factors):
            own = _exponents(term, factor, self._degree)
            sums, signs = own[:, None] + own, (-1.0) ** own.sum(axis=1)
            orders = sums.sum(axis=2) // 2
            moments = _derivatives(factor, np.zeros(1), degree_of(term, self._degree))[orders, 0]
            scales = (self._units / factor.lengthscales) ** own / factorials(own)
            block = moments * _NORMAL_MOMENTS[sums].prod(axis=2)
            block *= np.outer(scales.prod(axis=1), signs * scales.prod(axis=1))
            # In a product, the factors' slopes add up, but the value is counted once.
            block[0, 0] = number == 0
            places = places_of(self.exponents, own)
            self._stationary_prior[np.ix_(places, places)] += term.signal_std**2 * block

    def _add_cross(self, term: Term, nodes: Array, cross: Array) -> None:
        rows, degree = self.posterior.rows, degree_of(term, self._degree)
        shapes = [
            _derivatives(factor, factor.half_squared_distances(nodes, rows), degree)
            for factor in term.factors
        ]
        for number, factor in enumerate(term.factors):
            others = (shape[0] for other, shape in enumerate(shapes) if other != number)
            scale = term.signal_std**2 * math.prod(others)
            rates, own = self._units / factor.lengthscales, _exponents(term, factor, self._degree)
            slopes = (nodes.T[:, :, None] - rows.T[:, None]) / factor.lengthscales[:, None, None]
            series = _taylor(scale * shapes[number], slopes * rates[:, None, None], rates**2, own)
            first = min(number, 1)
            cross[:, places_of(self.exponents, own[first:])] += series[first:].swapaxes(0, 1)

    def _kernel_error(self, nodes: Array) -> Array:
        """ε for each node: a computed prior covariance is within ε times its two deviations."""
        kernel, rows = self.posterior.kernel, self.posterior.rows
        count = 1 + sum(len(term.factors) for term in kernel.terms)
        operations = count * (4 * kernel.variable_count + 120) + self.posterior.noise_rank
        error = np.full(len(nodes), gamma(operations))
        farthest = np.maximum(np.abs(nodes - rows.min(axis=0)), np.abs(nodes - rows.max(axis=0)))
        for term in kernel.terms:
            for factor in term.factors:
                if factor.form[0] == profiles.MATERN:
                    squares = np.square(farthest / factor.lengthscales).sum(axis=1)
                    moments = np.abs(_derivatives(factor, np.zeros(1), 2)[1:]).sum()
                    growth = moments * squares if degree_of(term, self._degree) else 0.0
                    error += 2 * profiles.MATERN_ERROR * (1 + growth)
        return error

    @cached_property
    def _precisions(self) -> Array:
        """A diagonal that bounds the exact Gram matrix's inverse; infinite if none is proved."""
        noise = self.posterior.noise_variance
        if noise.all():
            return UP / noise
        # If a Cholesky factorisation succeeds, its matrix is within rounding of a definite one.
        scaled = self._gram / np.outer(self._row_std, self._row_std)
        shift = 0.5 * scipy.linalg.eigvalsh(scaled, subset_by_index=(0, 0))[0]
        _, failure = scipy.linalg.lapack.dpotrf(scaled - shift * np.eye(len(noise)))
        error = self._kernel_error(self.posterior.rows[:1])[0] + gamma(len(noise) + 8)
        floor = (shift - 1.01 * len(noise) * error) * DOWN
        if failure or not floor > 0:
            return np.full(len(noise), np.inf)
        return UP / (floor * self._row_std**2)


def _derivatives(factor: Factor, s: Array, degree: int) -> Array:
    """φ and its derivatives at s, with their signs, stacked along a new first axis."""
    sizes = list(profiles.profiles(*factor.form, s))
    sizes.append(sizes[3] * profiles.derivative_ratio(*factor.form, s, 3))
    return np.array([(-1) ** order * sizes[order] for order in range(degree + 1)])


def _taylor(derivatives: Array, slopes: Array, rates: Array, monomials: IntArray) -> Array:
    """The coefficient of each monomial of t in φ(s + slopes·t + ½·rates·t²).

    With T(α, b) that of t^α in the b-th derivative, differentiating along any axis i gives
    α_i·T(α, b) = slopes_i·T(α − e_i, b + 1) + rates_i·T(α − 2e_i, b + 1).
    """
    orders, found = monomials.sum(axis=1), [derivatives[:, None]]
    for order in range(1, orders.max() + 1):
        own = monomials[orders == order]
        axes = own.argmax(axis=1)
        steps, counts = np.eye(len(rates), dtype=np.int64)[axes], own.max(axis=1)
        series = (
            slopes[axes] * found[-1][1:, places_of(monomials[orders == order - 1], own - steps)]
        )
        twice = counts > 1
        if twice.any():
            lower = places_of(monomials[orders == order - 2], (own - 2 * steps)[twice])
            series[:, twice] += rates[axes[twice], None, None] * found[-2][1:-1, lower]
        found.append(series / counts[:, None, None])
    return np.concatenate([each[0] for each in found])
