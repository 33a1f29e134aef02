"""A band that holds a whole function drawn from a posterior. Proofs: docs/proofs/band.md.

A union bound covers the vertices of a lattice. Between them, the function differs from its
multilinear interpolant by a series of ever finer corrections, which the prior bounds.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from gpcert.gp.coefficients import Coefficients
from gpcert.gp.kernels import Kernel
from gpcert.gp.remainders import highest_degree, remainder, shortest_scales
from gpcert.numerics.normal import tail_upper
from gpcert.numerics.rounding import DOWN, TINY, UP
from gpcert.values import Array

# The part of the risk that the corrections get. They are small, so a higher quantile costs little.
_CORRECTIONS_SHARE = 0.05
_LEAST_INTERVALS = 4
_MAX_HALVINGS_PER_AXIS = 40


class Band(NamedTuple):
    """But for some risk, |g − mean| ≤ factor·σ + extra everywhere in a box at once.

    The box begins at `low`, and has `counts` intervals of length `steps` along each axis. σ is the
    largest latent standard deviation on a cell that holds the point. The counts are powers of two,
    and a variable that the GP ignores has one interval, of no length.
    """

    low: Array
    steps: Array
    counts: Array
    factor: float
    extra: float


def narrowest_band(
    kernel: Kernel, low: Array, high: Array, risk: float, typical_std: float
) -> Band:
    """The band about the exact posterior mean that is narrowest where σ is `typical_std`."""
    widths = np.where(kernel.sees, (high - low) * UP + TINY, 0.0)
    counts = halvings(kernel, widths, np.where(kernel.sees, _LEAST_INTERVALS, 1.0))
    vertices = np.prod(counts + kernel.sees, axis=1) * UP
    tails = (1 - _CORRECTIONS_SHARE) * risk / (2 * vertices) * DOWN
    factors = -scipy.special.ndtri(0.999 * tails)
    extras = _corrections(kernel, widths / counts, vertices, _CORRECTIONS_SHARE * risk * DOWN)
    best = int(np.argmin(factors * typical_std + extras))
    factor = factors[best] if tail_upper(factors[best]) <= tails[best] else math.inf
    return Band(low, widths / counts[best], counts[best], float(factor), float(extras[best]))


def about_stored_mean(band: Band, coefficients: Coefficients) -> Band:
    """The same band, widened by what the stored weights may be off from the exact ones."""
    misfit, posterior = coefficients.misfit, coefficients.posterior
    if posterior.noise_variance.all():
        return band._replace(factor=(band.factor + misfit) * UP)
    far_corner = band.low + band.steps * band.counts
    prior_std = coefficients.prior_std_upper(band.low[None], far_corner[None])[0]
    return band._replace(extra=(band.extra + misfit * prior_std) * UP)


def halvings(kernel: Kernel, widths: Array, counts: Array) -> Array:
    """Ever finer lattices, from `counts` on. Each halves the side that spans most length scales."""
    scales = np.min([shortest_scales(term) for term in kernel.terms], axis=0)
    sides = widths / scales / counts
    axes = np.flatnonzero(sides > 0)
    lengths = sides[axes] * 0.5 ** np.arange(_MAX_HALVINGS_PER_AXIS)[:, None]
    # Rounding the logarithms keeps the order of equal sides the same in any units.
    order = np.argsort(-np.log2(lengths).round(9), axis=None, kind="stable")
    halved = np.tile(axes, _MAX_HALVINGS_PER_AXIS)[order, None] == np.arange(len(widths))
    return counts * 2.0 ** np.cumsum(np.vstack([np.zeros(len(widths)), halved]), axis=0)


def _corrections(kernel: Kernel, steps: Array, vertices: Array, risk: float) -> Array:
    """For each lattice, a bound on |g − its interpolant| all over the box, but for `risk`."""
    # The quantile of the k-th correction is the root of first + k·growth.
    first, growth = 2 * np.log(vertices / risk), 2 * (kernel.sees.sum() + 1) * math.log(2)
    total = np.zeros(len(steps))
    for term in kernel.terms:
        law = remainder(term, min(1, highest_degree(term)))
        reach = np.sqrt(np.square(steps / shortest_scales(term)).sum(axis=1)) / 2 * UP
        series = 1 / (1 - 2.0**-law.exponent)
        std = term.signal_std * law.constant * reach**law.exponent
        total += std * series * np.sqrt(first + growth * series)
    return total * UP + TINY
