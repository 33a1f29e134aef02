"""Propagation of one Gaussian: by linearisation, or by matching the exact moments of each step."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import ndtri

from gpcert._base.values import Array
from gpcert.estimate.propagation.closed_form import closed_form_moments
from gpcert.estimate.propagation.distributions import Gaussian, Mixture, Step
from gpcert.estimate.propagation.standard_normal import cut_moments
from gpcert.estimate.simulation.simulator import Simulator

_DIFFERENCE = 1e-6
_CUBATURE_POINTS = 2**15

# The mean and covariance after the given step.
Advance = Callable[[Simulator, Gaussian, int], tuple[Array, Array]]


def gaussian_steps(
    simulator: Simulator, start: Mixture, horizon: int, advance: Advance
) -> Iterator[Step]:
    """Steps 0 to `horizon`, or until the Gaussian has left the domain."""
    mean, covariance = _pooled(start.weights, start.means, start.stds)
    survival = 1.0
    for step in range(horizon + 1):
        if not np.isfinite(mean.sum() + covariance.sum()):
            return
        mass, gaussian = _within_walls(Gaussian(start.domain, mean, covariance))
        if not (survival := survival * mass):
            return
        yield Step(survival, gaussian)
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
    return _pooled(np.full(len(points), 1 / len(points)), *simulator.moments(points, step))


@functools.cache
def _standard_points(dimension: int) -> Array:
    """Sobol points made to have exactly a standard normal's moments up to degree 3."""
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimension, seed=0, bits=52).random(_CUBATURE_POINTS // 2))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.vstack([half, -half])


def _pooled(weights: Array, means: Array, stds: Array) -> tuple[Array, Array]:
    """The mean and covariance of a mixture."""
    mean = weights @ means
    offsets = means - mean
    return mean, (offsets.T * weights) @ offsets + np.diag(weights @ stds**2)


def _within_walls(gaussian: Gaussian) -> tuple[float, Gaussian]:
    """The mass inside the domain, and the moments there, by cutting one axis at a time."""
    domain, mean, covariance, total = gaussian.domain, gaussian.mean, gaussian.covariance, 1.0
    for axis, (low, high) in enumerate(zip(domain.low, domain.high, strict=True)):
        if covariance[axis, axis] <= 0:
            total *= low <= mean[axis] <= high
            continue
        std = np.sqrt(covariance[axis, axis])
        mass, shift, shrink = cut_moments((low - mean[axis]) / std, (high - mean[axis]) / std)
        gain = covariance[axis] / std
        mean, covariance = mean + shift * gain, covariance - (1 - shrink) * np.outer(gain, gain)
        total *= float(mass)
    return total, Gaussian(domain, mean, covariance)
