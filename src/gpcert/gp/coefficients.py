"""The posterior covariance of a GP's Taylor coefficients, with the solve not trusted.

The derivation and the symbols are those of docs/proofs/deviation.md.
"""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpcert.gp import profiles
from gpcert.gp.kernels import Factor, Term
from gpcert.gp.posterior import Posterior
from gpcert.gp.remainders import highest_degree, shortest_scales
from gpcert.numerics import lapack
from gpcert.numerics.rounding import DOWN, TINY, UP, gamma
from gpcert.values import Array, IntArray

MAX_DEGREE = 2


class Covariances(NamedTuple):
    """For each node, with m the monomials at some offset and |m| their magnitudes.

    The posterior variance of the polynomial there is at most mᵀ·matrix·m + (rounding·|m|)², and at
    least mᵀ·matrix·m − (rounding·|m|)² − (residual·|m|)².
    """

    matrix: Array
    rounding: Array
    residual: Array


def term_degree(term: Term) -> int:
    return min(MAX_DEGREE, highest_degree(term))


class Coefficients:
    """The polynomial that is the sum of each term's Taylor polynomial, and of the linear part.

    With z = (1, offset from the node), monomial α is z[pairs[α, 0]]·z[pairs[α, 1]].
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        kernel = posterior.kernel
        pairs = {(0, 0)}.union(*map(_term_pairs, kernel.terms))
        if kernel.linear is not None:
            pairs |= {(0, 1 + int(axis)) for axis in np.flatnonzero(kernel.linear.slope_std)}
        self._places = {pair: place for place, pair in enumerate(sorted(pairs))}
        self.pairs: IntArray = np.array(sorted(pairs), dtype=np.int64)
        self._gram = kernel(posterior.rows, posterior.rows)
        self._gram[np.diag_indices_from(self._gram)] += posterior.noise_variance
        self._row_std = np.sqrt(np.diag(self._gram)) * UP
        self._stationary_prior = np.zeros((len(pairs), len(pairs)))
        for term in kernel.terms:
            self._add_prior(term)

    def at(self, nodes: Array) -> Covariances:
        """One batch: it takes a few arrays of nodes × monomials × rows."""
        prior, cross = self._prior_and_cross(nodes)
        flat = cross.reshape(-1, len(self._gram))
        weights = lapack.solve(self.posterior.cholesky, flat.T).T
        residuals = (flat - weights @ self._gram).reshape(cross.shape)
        weights = weights.reshape(cross.shape)
        matrix = prior - cross @ weights.swapaxes(1, 2) - weights @ residuals.swapaxes(1, 2)

        sizes = np.sqrt(np.diagonal(prior, axis1=1, axis2=2)) + np.abs(weights) @ self._row_std
        operations = 2 * len(self._gram) + 4 * len(self.pairs) + 40
        slack = (1.01 * self._kernel_error(nodes) + gamma(operations))[:, None]
        residual = np.sqrt(np.square(residuals) @ self._precisions)
        residual += slack * sizes * np.sqrt(self._row_std**2 @ self._precisions)
        return Covariances(
            0.5 * (matrix + matrix.swapaxes(1, 2)), np.sqrt(slack) * sizes + TINY, residual * UP
        )

    def prior_std_upper(self, low: Array, high: Array) -> Array:
        kernel = self.posterior.kernel
        variance = np.full(len(low), float(sum(term.signal_std**2 for term in kernel.terms)))
        if kernel.linear is not None:
            ends = np.maximum(*(np.abs(kernel.linear.features(side)) for side in (low, high)))
            variance += np.square(ends[:, kernel.linear.slope_std != 0]).sum(axis=1)
        return np.where(np.isnan(variance), np.inf, np.sqrt(variance) * UP + TINY)

    @cached_property
    def misfit(self) -> float:
        """An upper bound on ‖D^½·(targets − G·weights)‖, which is zero for exact weights."""
        weights, targets = self.posterior.weights, self.posterior.targets
        slack = 1.01 * self._kernel_error(self.posterior.rows).max() + gamma(len(weights) + 4)
        sizes = self._row_std * (self._row_std @ np.abs(weights)) + np.abs(targets)
        residuals = np.abs(targets - self._gram @ weights) + slack * sizes + TINY
        return float(np.sqrt(np.square(residuals) @ self._precisions) * UP + TINY)

    def _prior_and_cross(self, nodes: Array) -> tuple[Array, Array]:
        """P, the coefficients' prior covariance, and Fᵀ, their covariance with the data."""
        kernel, rows = self.posterior.kernel, self.posterior.rows
        prior = np.tile(self._stationary_prior, (len(nodes), 1, 1))
        cross = np.zeros((len(nodes), len(self.pairs), len(rows)))
        for term in kernel.terms:
            self._add_cross(term, nodes, cross)
        if kernel.linear is not None:
            loadings = np.zeros((len(nodes), len(self.pairs), kernel.variable_count))
            loadings[:, 0] = kernel.linear.features(nodes)
            for axis in np.flatnonzero(kernel.linear.slope_std).tolist():
                loadings[:, self._places[0, 1 + axis], axis] = kernel.linear.slope_std[axis]
            prior += loadings @ loadings.swapaxes(1, 2)
            cross += loadings @ kernel.linear.features(rows).T
        return prior, cross

    def _add_prior(self, term: Term) -> None:
        prior, places, variance = self._stationary_prior, self._places, term.signal_std**2
        prior[0, 0] += variance
        if term_degree(term) == 0:
            return
        for factor in term.factors:
            for i in _axes(factor):
                slope = places[0, 1 + i]
                prior[slope, slope] += variance * _moments(factor)[0] / factor.lengthscales[i] ** 2
        if term_degree(term) == 1:
            return
        (factor,) = term.factors
        (first, second), rates = _moments(factor), factor.lengthscales**-2.0
        for i in _axes(factor):
            square = places[1 + i, 1 + i]
            prior[0, square] = prior[square, 0] = prior[0, square] - variance * first * rates[i] / 2
            for j in _axes(factor):
                fourth = variance * second * rates[i] * rates[j]
                prior[square, places[1 + j, 1 + j]] += fourth * (0.75 if i == j else 0.25)
                if i < j:
                    prior[places[1 + i, 1 + j], places[1 + i, 1 + j]] += fourth

    def _add_cross(self, term: Term, nodes: Array, cross: Array) -> None:
        rows, degree = self.posterior.rows, term_degree(term)
        shapes = [
            profiles.profiles(*factor.form, factor.half_squared_distances(nodes, rows))
            for factor in term.factors
        ]
        for number, factor in enumerate(term.factors):
            others = (shape[0] for other, shape in enumerate(shapes) if other != number)
            scale = term.signal_std**2 * math.prod(others)
            if number == 0:
                cross[:, 0] += scale * shapes[0][0]
            if degree == 0:
                return
            first, rates = scale * shapes[number][1], factor.lengthscales**-2.0
            pulls = {
                i: np.subtract.outer(nodes[:, i], rows[:, i]) * rates[i] for i in _axes(factor)
            }
            for i, pull in pulls.items():
                cross[:, self._places[0, 1 + i]] -= first * pull
            if degree == 2:
                second = scale * shapes[number][2]
                for i, j in itertools.combinations_with_replacement(pulls, 2):
                    bend = second * pulls[i] * pulls[j]
                    bend = 0.5 * (bend - first * rates[i]) if i == j else bend
                    cross[:, self._places[1 + i, 1 + j]] += bend

    def _kernel_error(self, nodes: Array) -> Array:
        """ε for each node: a computed prior covariance is within ε times its two deviations."""
        kernel, rows = self.posterior.kernel, self.posterior.rows
        count = 1 + sum(len(term.factors) for term in kernel.terms)
        error = np.full(len(nodes), gamma(count * (4 * kernel.variable_count + 120)))
        farthest = np.maximum(np.abs(nodes - rows.min(axis=0)), np.abs(nodes - rows.max(axis=0)))
        for term in kernel.terms:
            for factor in term.factors:
                if factor.form[0] == profiles.MATERN:
                    squares = np.square(farthest / factor.lengthscales).sum(axis=1)
                    growth = sum(_moments(factor)) * squares if term_degree(term) else 0.0
                    error += 2 * profiles.MATERN_ERROR * (1 + growth)
        return error

    @cached_property
    def _precisions(self) -> Array:
        """A diagonal that bounds the exact Gram matrix's inverse; infinite if none is proved."""
        noise = self.posterior.noise_variance
        if noise.all():
            return UP / noise
        # Where Cholesky runs to its end on a matrix, that matrix is within rounding of definite.
        scaled = self._gram / np.outer(self._row_std, self._row_std)
        shift = 0.5 * scipy.linalg.eigvalsh(scaled, subset_by_index=(0, 0))[0]
        _, failure = scipy.linalg.lapack.dpotrf(scaled - shift * np.eye(len(noise)))
        error = self._kernel_error(self.posterior.rows[:1])[0] + gamma(len(noise) + 8)
        floor = (shift - 1.01 * len(noise) * error) * DOWN
        if failure or not floor > 0:
            return np.full(len(noise), np.inf)
        return UP / (floor * self._row_std**2)


def _axes(factor: Factor) -> list[int]:
    return np.flatnonzero(np.isfinite(factor.lengthscales)).tolist()


def _term_pairs(term: Term) -> set[tuple[int, int]]:
    places = (1 + np.flatnonzero(np.isfinite(shortest_scales(term)))).tolist()
    slopes = {(0, place) for place in places}
    bends = set(itertools.combinations_with_replacement(places, 2))
    return [set(), slopes, slopes | bends][term_degree(term)]


def _moments(factor: Factor) -> tuple[float, float]:
    """E λ and E λ², as far as the factor has a Taylor polynomial that needs them."""
    _, first, second, _ = profiles.profiles(*factor.form, np.zeros(1))
    return float(first[0]), float(second[0])
