"""But for a stated risk, a function drawn from the posterior lies in a band on a whole zone.

A union bound covers the vertices of a lattice. Between them, the function differs from its
multilinear interpolant by a series of ever finer corrections, which the prior bounds.
See docs/proofs/band.md.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpcert._base.errors import ProofError
from gpcert._base.values import Array, BoolArray, IntArray, frozen, require
from gpcert.model.gp.kernels import Kernel
from gpcert.proof.arithmetic.rounding import DOWN, TINY, UP, product_bounds
from gpcert.proof.arithmetic.tails import chi_tail_upper
from gpcert.proof.enclosure.deviation.lattice import Lattice, set_counts
from gpcert.proof.enclosure.mean.remainders import highest_degree, remainder, shortest_scales

MAX_HALVINGS = 30


@frozen
class BandPlan:
    """But for a probability of `risk`, all over a parallelotope at once, independent GPs have

        g_i − mean_i = factor·σ_i·z_i ± extras[i],  with ‖z‖₂ ≤ 1.

    The band's lattice comes from the zone's cells, by so many `halvings` along each edge. σ_i is
    the largest latent standard deviation on a cell that holds the point, and is bounded from the
    i-th lattice of `expansions`. The mean is the exact posterior's.
    """

    risk: float
    factor: float
    halvings: IntArray
    expansions: tuple[Lattice, ...]

    def __post_init__(self) -> None:
        require(0 < self.risk < 1, "risk must lie strictly between 0 and 1")
        require(0 < self.factor < math.inf, "factor must be positive and finite")
        set_counts(self, "halvings", (None,), 0, MAX_HALVINGS)

    def extras(
        self,
        kernels: Sequence[Kernel],
        edges: Array,
        cells: Array | IntArray,
        needed: float = math.inf,
    ) -> Array:
        """For a parallelotope with these (k, variables) edges, and so many cells along each.

        If it is `needed` only on cells whose lattice has so many vertices, it holds only there.
        """
        counts = (cells * 2.0**self.halvings)[None]
        vertices = np.minimum(count_vertices(kernels, edges, counts), needed)
        left = (self.risk - vertices * chi_tail_upper(len(kernels), self.factor) * UP) * DOWN
        if not left[0] > 0:
            raise ProofError("the band is too narrow for its risk")
        return corrections(kernels, edges, counts, left)[0]


def count_vertices(kernels: Sequence[Kernel], edges: Array, counts: Array) -> Array:
    """For each row of `counts`, an upper bound on the vertices that the GPs can tell apart."""
    return np.prod(counts[:, _are_seen(kernels, edges)] + 1, axis=1) * UP


def corrections(kernels: Sequence[Kernel], edges: Array, counts: Array, risks: Array) -> Array:
    """(lattices, GPs): bounds on |g − its interpolant| that hold but for each lattice's risk."""
    seen = _are_seen(kernels, edges)
    odds = count_vertices(kernels, edges, counts) * len(kernels) / risks * UP
    # The quantile of the k-th correction is the root of first + k·growth.
    first, growth = 2 * np.log(odds), 2 * (seen.sum() + 1) * math.log(2)
    totals, parts = np.zeros((len(kernels), len(counts))), 1 / counts[:, seen]
    for total, kernel in zip(totals, kernels, strict=True):
        for term in kernel.terms:
            law = remainder(term, min(1, highest_degree(term)))
            scaled = edges[seen] / shortest_scales(term)
            gram, error = product_bounds(scaled, scaled.T)
            squares = np.sum(parts @ (np.abs(gram) + error) * parts, axis=1)
            std = term.signal_std * law.constant * (np.sqrt(squares) / 2 * UP) ** law.exponent
            series = 1 / (1 - 2.0**-law.exponent)
            total += std * series * np.sqrt(first + growth * series)
    return totals.T * UP + TINY


def _are_seen(kernels: Sequence[Kernel], edges: Array) -> BoolArray:
    """Whether any GP varies along each edge."""
    return np.any([(edges[:, kernel.sees] != 0).any(axis=1) for kernel in kernels], axis=0)
