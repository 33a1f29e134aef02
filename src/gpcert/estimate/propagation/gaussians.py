"""Propagation of one Gaussian: by linearisation, or by matching the exact moments of each step.

The moments have a closed form if the kernels are squared-exponential and the rest of the loop is
affine, apart from one saturation (a clip). Given the value that enters the clip, the state and the
inputs are jointly Gaussian, so only that one value is integrated numerically, by a Gauss rule split
at the limits. docs/proofs/propagation.md has the formulas.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import ndtri

from gpcert._base.values import Array
from gpcert.estimate.propagation.distributions import (
    Gaussian,
    Mixture,
    Survivors,
    normal_density,
    truncated_moments,
)
from gpcert.estimate.quadrature import gauss_legendre
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.formula.graph import CLIP, LINEAR, Graph
from gpcert.model.gp.posterior import Posterior
from gpcert.model.loop import Loop

_DIFFERENCE = 1e-6  # the step of central differences, as a share of the domain's width
_CUBATURE_POINTS = 2**15

# The mean and covariance after the given step.
Advance = Callable[[Simulator, Gaussian, int], tuple[Array, Array]]

# The Gauss rule across a clip: its extent and widest piece, in standard deviations, and its order.
_REACH, _MAX_PIECE, _ORDER = 7.0, 3.0, 8
# If one step needs more pairs of kernel values than this, cubature is quicker.
_MAX_WORK = 2e8


def gaussian_steps(
    simulator: Simulator, start: Mixture, horizon: int, advance: Advance
) -> Iterator[Survivors]:
    """Steps 0 to `horizon`, or until the Gaussian has left the domain."""
    mean, covariance = _pooled(start.weights, start.means, np.diag(start.weights @ start.stds**2))
    survival = 1.0
    for step in range(horizon + 1):
        if not np.isfinite(mean.sum() + covariance.sum()):
            return
        mass, gaussian = _truncated(Gaussian(start.domain, mean, covariance))
        if not (survival := survival * mass):
            return
        yield Survivors(survival, gaussian)
        if step < horizon:
            with np.errstate(all="ignore"):
                mean, covariance = advance(simulator, gaussian, step)


def linearise(simulator: Simulator, gaussian: Gaussian, step: int) -> tuple[Array, Array]:
    """The extended Kalman filter's prediction, with the Jacobian by central differences."""
    shifts = np.diag(_DIFFERENCE * gaussian.domain.widths)
    points = gaussian.mean + np.vstack([np.zeros(len(shifts)), shifts, -shifts])
    means, stds = simulator.moments(points, step)
    ahead, behind = np.split(means[1:], 2)
    jacobian = (ahead - behind).T / (2 * shifts.diagonal())
    return means[0], jacobian @ gaussian.covariance @ jacobian.T + np.diag(stds[0] ** 2)


def match_moments(simulator: Simulator, gaussian: Gaussian, step: int) -> tuple[Array, Array]:
    """In closed form where there is one, and otherwise by quasi-random cubature."""
    if moments := closed_form_moments(simulator.loop_at(step), gaussian):
        return moments
    points = gaussian.mean + _standard_points(len(gaussian.mean)) @ gaussian.root.T
    weights, (means, stds) = np.full(len(points), 1 / len(points)), simulator.moments(points, step)
    return _pooled(weights, means, np.diag(weights @ stds**2))


@functools.cache
def _standard_points(dimension: int) -> Array:
    """Sobol points made to have exactly a standard normal's moments up to degree 3."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimension, seed=0, bits=52).random(_CUBATURE_POINTS // 2))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.vstack([half, -half])


def _pooled(weights: Array, means: Array, within: Array) -> tuple[Array, Array]:
    """The mean and covariance of a mixture, given the average covariance `within` its parts."""
    mean = weights @ means
    offsets = means - mean
    return mean, (offsets.T * weights) @ offsets + within


def _truncated(gaussian: Gaussian) -> tuple[float, Gaussian]:
    """The mass inside the domain, and the moments there, by truncating one axis at a time."""
    domain, mean, covariance, total = gaussian.domain, gaussian.mean, gaussian.covariance, 1.0
    for axis, (low, high) in enumerate(zip(domain.low, domain.high, strict=True)):
        if covariance[axis, axis] <= 0:
            total *= low <= mean[axis] <= high
            continue
        std = np.sqrt(covariance[axis, axis])
        mass, shift, shrink = truncated_moments((low - mean[axis]) / std, (high - mean[axis]) / std)
        gain = covariance[axis] / std
        mean, covariance = mean + shift * gain, covariance - (1 - shrink) * np.outer(gain, gain)
        total *= float(mass)
    return total, Gaussian(domain, mean, covariance)


def closed_form_moments(loop: Loop, gaussian: Gaussian) -> tuple[Array, Array] | None:
    """The next mean and covariance. None if the loop has no closed form, or a costly one."""
    graph, seen, outputs = loop.graph
    learned, slopes = loop.model.learned, _slopes(graph)
    if slopes is None or not all(_is_squared_exponential(gp) for _, gp in learned):
        return None
    kinks = _kinks(graph, slopes, gaussian)
    if len(kinks) > 1:
        return None
    shortest = np.min([np.full(len(seen), np.inf), *(_lengthscales(gp) for _, gp in learned)], 0)
    weights, centers, root = _slices(gaussian, kinks, slopes[seen] / shortest[:, None])
    if len(weights) * sum(len(gp.rows) for _, gp in learned) ** 2 / 2 > _MAX_WORK:
        return None
    means, covariance = graph.evaluate(centers, outputs), np.diag(loop.noise_std**2)
    known_root, seen_root = slopes[outputs] @ root, slopes[seen] @ root
    for weight, mean, row in zip(weights, means, graph.evaluate(centers, seen), strict=True):
        expectations = {state: _expectations(gp, row, seen_root) for state, gp in learned}
        joint_root = np.zeros_like(known_root)
        for state, (gp, _, kernel, slope, _) in expectations.items():
            mean[state] += kernel @ gp.weights
            joint_root[state] = (kernel * gp.weights) @ slope
        cross = known_root @ joint_root.T
        part = known_root @ known_root.T + cross + cross.T
        for a, b in itertools.combinations_with_replacement(expectations, 2):
            part[a, b] += _covariance(expectations[a], expectations[b])
            part[b, a] = part[a, b]
        covariance += weight * part
    return _pooled(weights, means, covariance)


def _is_squared_exponential(gp: Posterior) -> bool:
    families = [factor.family for term in gp.kernel.terms for factor in term.factors]
    return families == ["squared_exponential"] and gp.kernel.linear is None


def _lengthscales(gp: Posterior) -> Array:
    return gp.kernel.terms[0].factors[0].lengthscales


def _slopes(graph: Graph) -> Array | None:
    """Each node's gradient, ignoring clips. None unless all is affine but for unnested clips."""
    slopes, clipped = np.eye(len(graph.nodes), graph.variable_count), set()
    for number in range(graph.variable_count, len(graph.nodes)):
        op, edges = graph.nodes[number][0], graph.edges_of(number)
        after_clip = any(source in clipped for source, _ in edges)
        if op not in (LINEAR, CLIP) or (op == CLIP and after_clip):
            return None
        if op == CLIP or after_clip:
            clipped.add(number)
        slopes[number] = sum(weight * slopes[source] for source, weight in edges)
    return slopes


def _kinks(graph: Graph, slopes: Array, gaussian: Gaussian) -> list[tuple[Array, Array]]:
    """For each clip that may saturate, a unit direction and two limits, in standard deviations."""
    kinks = []
    for op, first, _, low, high in graph.nodes:
        if op == CLIP:
            source = graph.edges[first][0]
            center = graph.evaluate(gaussian.mean[None], [source])[0, 0]
            direction = slopes[source] @ gaussian.root
            std = np.linalg.norm(direction)
            if std > 0 and min(center - low, high - center) < _REACH * std:
                kinks.append((direction / std, (np.array([low, high]) - center) / std))
    return kinks


def _slices(
    gaussian: Gaussian, kinks: list[tuple[Array, Array]], scaled_slopes: Array
) -> tuple[Array, Array, Array]:
    """Split a Gaussian into slices on which the clip is affine: weights, centres and one root."""
    if not kinks:
        return np.ones(1), gaussian.mean[None], gaussian.root
    direction, limits = kinks[0]
    along = gaussian.root @ direction
    # A piece spans a few deviations, and a few length scales, at most.
    rate = max(1.0, float(np.linalg.norm(scaled_slopes @ along)))
    even = np.linspace(-_REACH, _REACH, min(math.ceil(2 * _REACH * rate / _MAX_PIECE), 10**4) + 1)
    z, weights = gauss_legendre(np.union1d(even, np.clip(limits, -_REACH, _REACH)), _ORDER)
    weights *= normal_density(z)
    root = gaussian.root - np.outer(along, direction)
    return weights / weights.sum(), gaussian.mean + np.outer(z, along), root


class _Expectations(NamedTuple):
    """For x = center + root·ξ, a kernel is k_i(center)·exp(pull_i·ξ − ½ξᵀ·curvature·ξ)."""

    gp: Posterior
    pull: Array
    kernel: Array  # E k_i(x)
    slope: Array  # E[ξ·k_i(x)]/E k_i(x)
    curvature: Array


def _expectations(gp: Posterior, center: Array, root: Array) -> _Expectations:
    offsets, scaled = (gp.rows - center) / _lengthscales(gp), root / _lengthscales(gp)[:, None]
    pull, curvature = offsets @ scaled, scaled.T @ scaled
    inverse, log_scale = _inverse_and_log_scale(curvature)
    slope = pull @ inverse
    exponents = log_scale + 0.5 * (np.sum(pull * slope, axis=1) - np.sum(offsets**2, axis=1))
    kernel = gp.kernel.terms[0].signal_std ** 2 * np.exp(exponents)
    return _Expectations(gp, pull, kernel, slope, curvature)


def _inverse_and_log_scale(curvature: Array) -> tuple[Array, float]:
    """(I + curvature)⁻¹, and −½ log det(I + curvature)."""
    eigenvalues, vectors = np.linalg.eigh(curvature)
    return vectors / (1 + eigenvalues) @ vectors.T, -0.5 * np.log1p(eigenvalues).sum()


def _covariance(a: _Expectations, b: _Expectations) -> float:
    """Cov(g_a(x), g_b(x)), with the GP's own variance if they are the same.

    The kernels' covariance is formed by expm1, and never as E[k k] − E k·E k, whose rounding the
    Gram matrix's inverse would magnify far past the noise.
    """
    inverse, log_scale = _inverse_and_log_scale(a.curvature + b.curvature)
    exponents = a.pull @ inverse @ b.pull.T
    for side, view in ((a, exponents.T), (b, exponents)):
        own = 0.5 * np.sum(side.pull * (side.pull @ inverse - side.slope), axis=1)
        view += own + 0.5 * log_scale - _inverse_and_log_scale(side.curvature)[1]
    # Where the exponent is capped, the product of the kernels is zero either way.
    spread = np.expm1(np.minimum(exponents, 600.0, out=exponents), out=exponents)
    total = (a.kernel * a.gp.weights) @ spread @ (b.kernel * b.gp.weights)
    if a is b:
        whitened = scipy.linalg.solve_triangular(a.gp.cholesky, a.kernel, lower=True)
        explained = whitened @ whitened + a.kernel @ (a.gp.precision * spread) @ a.kernel
        total += max(a.gp.kernel.terms[0].signal_std ** 2 - explained, 0.0)
    return float(total)
