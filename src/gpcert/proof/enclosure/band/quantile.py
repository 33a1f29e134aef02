"""A band that holds a whole function drawn from a posterior. Proofs: docs/proofs/band.md.

A union bound covers the vertices of a lattice. Between them, the function differs from its
multilinear interpolant by a series of ever finer corrections, which the prior bounds.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.gp.kernels import Kernel
from gpcert.model.gp.posterior import Posterior
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, product_bounds
from gpcert.proof.arithmetic.tails import chi_tail_upper
from gpcert.proof.enclosure.deviation.coefficients import Coefficients
from gpcert.proof.enclosure.mean.remainders import highest_degree, remainder, shortest_scales

# The part of the risk that the corrections get. They are small, so a higher quantile costs little.
_CORRECTIONS_SHARE = 0.05
_MAX_HALVINGS_PER_EDGE = 30


class Band(NamedTuple):
    """But for some risk, all over a parallelotope at once, each of some independent GPs has

        g_i − mean_i = factor·σ_i·z_i ± extras[i],  with ‖z‖₂ ≤ 1.

    A lattice divides each edge into `counts` parts, and σ_i is the largest latent standard
    deviation on a cell of that lattice that holds the point. The mean is the exact posterior's.
    """

    counts: Array
    factor: float
    extras: Array


def narrowest_band(
    kernels: Sequence[Kernel], edges: Array, least: Array, risk: float, typical_stds: Array
) -> Band:
    """The band that is narrowest where the σ_i are `typical_stds`.

    `edges` is (k, variables). The counts are `least` times powers of two.
    """
    import scipy.special

    counts, count = halvings(kernels, edges, least), len(kernels)
    seen = np.any([(edges[:, kernel.sees] != 0).any(axis=1) for kernel in kernels], axis=0)
    vertices = np.prod(counts[:, seen] + 1, axis=1) * UP
    tails = (1 - _CORRECTIONS_SHARE) * risk / vertices * DOWN
    factors = np.sqrt(scipy.special.chdtri(count, 0.999 * tails))
    odds = vertices * count / (_CORRECTIONS_SHARE * risk) * UP
    extras = np.column_stack([_corrections(k, edges[seen], counts[:, seen], odds) for k in kernels])
    best = int(np.argmin(factors + np.linalg.norm(extras / (typical_stds + TINY), axis=1)))
    tail = chi_tail_upper(count, float(factors[best]))
    factor = float(factors[best]) if tail <= tails[best] else math.inf
    return Band(counts[best], factor, extras[best])


def weights_error(coefficients: Coefficients, low: Array, high: Array, std: Array) -> Array:
    """How far the stored mean may be from the exact one, on boxes where σ is at most `std`."""
    noisy = coefficients.posterior.noise_variance.all()
    return coefficients.misfit * (std if noisy else coefficients.prior_std_upper(low, high)) * UP


def typical_std(posterior: Posterior, points: Array) -> float:
    """A latent standard deviation on the low side of those at the points. Any value is sound."""
    variances = np.maximum(posterior.predict(points)[1], 1e-12 * posterior.kernel.variance(points))
    return math.sqrt(np.quantile(variances, 0.25))


def halvings(kernels: Sequence[Kernel], edges: Array, counts: Array) -> Array:
    """Ever finer lattices, from `counts` on. Each halves the side that spans most length scales."""
    terms = [term for kernel in kernels for term in kernel.terms]
    scales = np.min([*map(shortest_scales, terms)], axis=0, initial=np.inf)
    sides = np.linalg.norm(edges / scales, axis=1) / counts
    axes = np.flatnonzero(sides > 0)
    lengths = sides[axes] * 0.5 ** np.arange(_MAX_HALVINGS_PER_EDGE)[:, None]
    # Rounding the logarithms keeps the order of equal sides the same in any units.
    order = np.argsort(-np.log2(lengths).round(9), axis=None, kind="stable")
    halved = np.tile(axes, _MAX_HALVINGS_PER_EDGE)[order, None] == np.arange(len(edges))
    return counts * 2.0 ** np.cumsum(np.vstack([np.zeros(len(edges)), halved]), axis=0)


def _corrections(kernel: Kernel, edges: Array, counts: Array, odds: Array) -> Array:
    """For each lattice, a bound on |g − its interpolant| that fails with risk vertices/odds."""
    # The quantile of the k-th correction is the root of first + k·growth.
    first, growth = 2 * np.log(odds), 2 * (len(edges) + 1) * math.log(2)
    total = np.zeros(len(counts))
    for term in kernel.terms:
        law, scaled = remainder(term, min(1, highest_degree(term))), edges / shortest_scales(term)
        gram, error = product_bounds(scaled, scaled.T)
        squares = np.sum((1 / counts) @ (np.abs(gram) + error) / counts, axis=1)
        std = term.signal_std * law.constant * (np.sqrt(squares) / 2 * UP) ** law.exponent
        series = 1 / (1 - 2.0**-law.exponent)
        total += std * series * np.sqrt(first + growth * series)
    return total * UP + TINY
