"""Maximising a likelihood within bounds, by Newton steps in a trust region."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.learning.likelihood import Evaluation, Likelihood

_MAX_STEPS = 60
_MAX_RADIUS = 2.0


class Maximum(NamedTuple):
    value: float
    parameters: Array


def ascend(
    likelihood: Likelihood, start: Array, low: Array, high: Array, tolerance: float
) -> Maximum:
    """Step until a step promises less than `tolerance`. Equal bounds fix a parameter."""
    point = np.clip(start, low, high)
    here = likelihood(point)
    if here is None:
        return Maximum(-np.inf, point)
    radii, previous = np.ones(len(point)), np.zeros(len(point))
    for _ in range(_MAX_STEPS):
        step = best_step(here, np.maximum(low - point, -radii), np.minimum(high - point, radii))
        has_converged = not here.gradient @ step > tolerance
        if has_converged:
            step = np.maximum(_shorter_lengthscale(here, tolerance), low - point)
        there = likelihood(point + step, must_exceed=here.value) if step.any() else None
        if there is None and has_converged:
            break
        if there is None:
            radii = np.minimum(radii, np.abs(step).max() / 3)
            continue
        # A parameter that turns back has overshot; one that keeps its course may go faster.
        radii = np.where(step * previous < 0, radii / 2, np.minimum(1.5 * radii, _MAX_RADIUS))
        point, here, previous = point + step, there, step
    return Maximum(here.value, point)


def _shorter_lengthscale(here: Evaluation, tolerance: float) -> Array:
    """A large cut in one length scale, for when it is too long for small steps to matter.

    There the likelihood is flat in log ℓ but not in 1/ℓ², so this is Newton's step in 1/ℓ².
    """
    slopes = np.maximum(-here.gradient[:-2], 0)
    curvatures = here.curvature.diagonal()[:-2] + 1e-300
    cuts = 0.5 * np.log1p(2 * slopes / curvatures)
    promises = np.append((cuts > 1) * slopes**2 / curvatures, [0, 0])
    best, step = promises.argmax(), np.zeros(len(promises))
    if promises[best] > 10 * tolerance:
        step[best] = -cuts[best]
    return step


def best_step(here: Evaluation, low: Array, high: Array) -> Array:
    """The maximum of the quadratic model within a box that holds 0, by an active-set method."""
    size = len(low)
    curvature = here.curvature + np.diag(1e-9 * (1 + here.curvature.diagonal()))
    step, held = np.zeros(size), low == high
    for _ in range(4 * size):
        move, pull = np.zeros(size), here.gradient - curvature @ step
        move[~held] = np.linalg.solve(curvature[~held][:, ~held], pull[~held])
        distance = np.where(move > 0, high, low) - step
        reach = np.divide(distance, move, out=np.full(size, np.inf), where=move != 0)
        step = np.clip(step + min(reach.min(), 1.0) * move, low, high)
        if reach.min() < 1:
            held[reach.argmin()] = True
            continue
        pull = here.gradient - curvature @ step
        promise = held * pull * (np.where(pull > 0, high, low) - step)
        if promise.max() < 1e-9:
            break
        held[promise.argmax()] = False
    return step
