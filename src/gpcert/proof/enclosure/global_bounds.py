"""At every state in ℝⁿ, the closed loop is a linear map plus bounded terms plus noise.

Derivation: docs/proofs/invariance.md.

Sums are followed exactly. Every other node of the graph, such as a clip or a tanh, counts as a
bounded term if its range over all states is bounded. So does the mean of a stationary GP.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.errors import ModelError
from gpcert._base.values import Array
from gpcert.model.formula.graph import (
    CLIP,
    COS,
    LINEAR,
    LOG,
    POWER,
    PRODUCT,
    SIN,
    UNCERTAIN,
    Graph,
)
from gpcert.model.gp.posterior import Posterior
from gpcert.model.loop import Loop
from gpcert.proof.arithmetic import elementary
from gpcert.proof.arithmetic.elementary import Interval, interval_product
from gpcert.proof.arithmetic.rounding import (
    TINY,
    UP,
    gamma,
    length_upper,
    midpoint_radius,
)
from gpcert.proof.enclosure.mean.norms import rkhs_norm_upper

_UNDEFINED = (math.nan, math.nan)


class GlobalBound(NamedTuple):
    """For every x, the next state's mean is A·x + offset + spread·η ± radius, with |η| ≤ 1.

    A is one fixed matrix within `matrix_error` of `matrix`. Each η is one input's bounded part.
    The GPs' standard deviations are at most `latent_std`.
    """

    matrix: Array
    matrix_error: Array
    offset: Array
    spread: Array  # (states, inputs)
    radius: Array
    latent_std: Array
    noise_std: Array

    @property
    def std(self) -> Array:
        """An upper bound on the standard deviation of each next state."""
        return np.hypot(self.latent_std, self.noise_std) * UP

    @property
    def noisy_states(self) -> int:
        """The degrees of freedom of the noise, counted as at least one."""
        return max(1, int(np.count_nonzero(self.std)))

    @property
    def spectral_radius(self) -> float:
        """As computed, so not a bound."""
        return float(np.abs(np.linalg.eigvals(self.matrix)).max())


def global_bound(loop: Loop) -> GlobalBound:
    """Raises ModelError, with the cause, if the loop has no such form.

    Sensor noise may have any size, unless the loop confines it.
    """
    loop = loop.with_sensor_noise() if loop.sensor_bounds is None else loop
    (graph, rows, outputs), size = loop.graph, loop.dimension
    inputs = rows[len(loop.model.states) :]
    with np.errstate(all="ignore"):
        ranges = _ranges(graph)
        slopes, errors, rests = (part[outputs] for part in _forms(graph, ranges, inputs))
    for name, node in zip(loop.model.inputs, inputs, strict=True):
        if np.isnan(ranges[node]).any():
            raise ModelError(f"the input {name!r} is not shown to be defined at every state")
    for name, *parts in zip(loop.states, slopes, errors, rests, strict=True):
        if not all(np.isfinite(part).all() for part in parts):
            noise = ", with the sensors' noise," if graph.noises else ""
            raise ModelError(f"the next {name!r}{noise} is not a linear map plus a bounded term")

    offset, radius = np.array([midpoint_radius(*rest) for rest in rests]).T
    radius += errors[:, size:].sum(axis=1)
    for state, posterior in loop.model.learned:
        radius[state] += mean_upper(posterior)
    matrix, spread, latent_std = slopes[:, :size], slopes[:, size:], latent_std_upper(loop)
    return GlobalBound(
        matrix, errors[:, :size], offset, spread, radius * UP, latent_std, loop.noise_std
    )


def latent_std_upper(loop: Loop) -> Array:
    """The prior standard deviation of each state's GP. Raises ModelError if one is unbounded."""
    std = np.zeros(loop.dimension)
    for state, posterior in loop.model.learned:
        kernel = posterior.kernel
        if kernel.linear is not None and (
            kernel.linear.slope_std.any() or kernel.linear.offset_std
        ):
            raise ModelError(f"the kernel of {loop.states[state]!r} has an unbounded variance")
        std[state] = length_upper(np.array([term.signal_std for term in kernel.terms]))
    return std


def mean_upper(posterior: Posterior) -> float:
    """A bound on the stationary terms of the mean, everywhere: Cauchy–Schwarz in each RKHS."""
    terms = posterior.kernel.terms
    return sum(term.signal_std * rkhs_norm_upper(posterior, term) for term in terms) * UP


def _forms(graph: Graph, ranges: Array, inputs: list[int]) -> tuple[Array, Array, Array]:
    """For each node: its slopes in the states and the η, their errors, and the rest's range."""
    size = graph.variable_count
    slopes = np.eye(len(graph.nodes), size + len(inputs))
    slopes[size:] = 0.0
    errors, rests = np.zeros_like(slopes), ranges.copy()
    rests[:size] = 0.0
    for node in range(size, len(graph.nodes)):
        if graph.nodes[node][0] == LINEAR:
            sources, weights = _sources(graph, node)
            slopes[node] = weights @ slopes[sources]
            # A weight may itself have been rounded once.
            rounding = gamma(len(sources) + 2) * np.abs(slopes[sources])
            errors[node] = np.abs(weights) @ (errors[sources] + rounding) * UP + TINY**2
            rests[node] = _sum_range(weights, rests[sources], graph.nodes[node][3])
        if node in inputs and np.isfinite(rests[node]).all():
            rests[node], slopes[node, size + inputs.index(node)] = midpoint_radius(*rests[node])
    return slopes, errors, rests


def _ranges(graph: Graph) -> Array:
    """The range of each node over all states; NaN if it may be undefined somewhere."""
    ranges = np.tile([-np.inf, np.inf], (len(graph.nodes), 1))
    for node in range(graph.variable_count, len(graph.nodes)):
        op, _, _, a, b = graph.nodes[node]
        sources, weights = _sources(graph, node)
        given = ranges[sources]
        if np.isnan(given).any():
            ranges[node] = _UNDEFINED
        elif op == LINEAR:
            ranges[node] = _sum_range(weights, given, a)
        elif op == UNCERTAIN:
            ranges[node] = -abs(a), abs(a)
        elif op == PRODUCT:
            ranges[node] = interval_product(tuple(given[0]), tuple(given[1]))
        else:
            ranges[node] = _function_range(op, a, b, *given[0])
    return ranges


def _function_range(op: int, a: float, b: float, low: float, high: float) -> Interval:
    if op == CLIP:
        return min(max(low, a), b), min(max(high, a), b)
    if op in (SIN, COS):
        return -1.0, 1.0
    # A bounded function of this node would hide a pole or a gap in its domain, so they are marked.
    has_pole = (op == LOG or (op == POWER and a < 0)) and low <= 0 <= high
    has_gap = (op == LOG or (op == POWER and not a.is_integer())) and low < 0
    return _UNDEFINED if has_pole or has_gap else elementary.ranges(op, a, low, high)[0]


def _sum_range(weights: Array, ranges: Array, bias: float) -> Interval:
    ends = weights[:, None] * ranges
    lows, highs = np.append(ends.min(axis=1), bias), np.append(ends.max(axis=1), bias)
    rounding = gamma(len(weights) + 4)
    return lows.sum() - rounding * np.abs(lows).sum(), highs.sum() + rounding * np.abs(highs).sum()


def _sources(graph: Graph, node: int) -> tuple[list[int], Array]:
    edges = graph.edges_of(node)
    return [source for source, _ in edges], np.array([weight for _, weight in edges])
