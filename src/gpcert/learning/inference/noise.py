"""What a fit's variances and innovations say about the rig's noise."""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray

# In standard errors: the least that shows an effect to be real, and a variance's upper limit.
_SIGNIFICANT, _UPPER = 3.0, 3.2
_NEGLIGIBLE = 0.01  # a sensor's share of the variance that it could have had
_MAX_CORRELATION = 0.95


class Inflation(NamedTuple):
    """For each equation, the factors by which dependent errors act as larger independent ones."""

    of_weights: Array  # on the variance of what is learned from them
    of_noise: Array  # on the variance of the process noise


def significant_variances(
    values: Array, covariance: Array, scales: Array, is_sensor: BoolArray
) -> tuple[Array, Array]:
    """The variances, and their upper limits. A sensor's noise that may be chance is set to zero.

    The other variances then take up its share, as their joint normal distribution says.
    """
    values, covariance, is_open = values.copy(), covariance.copy(), is_sensor & (scales > 0)
    while is_open.any():
        scores = values / np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        scores *= values > _NEGLIGIBLE * scales
        weakest = np.flatnonzero(is_open)[scores[is_open].argmin()]
        if scores[weakest] > _SIGNIFICANT:
            break
        slopes = covariance[weakest] / covariance[weakest, weakest]
        values = np.maximum(values - slopes * values[weakest], 0.5 * values)
        covariance -= np.outer(slopes, covariance[weakest])
        values[weakest], is_open[weakest] = 0.0, False
        covariance[weakest] = covariance[:, weakest] = 0.0
    margins = _UPPER * np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    # A variance's distribution is skewed upwards, the more so the less of it is known.
    return values, values + margins * (1 + margins / (values + margins + 1e-300))


def inflation(innovations: Array, continued: BoolArray) -> Inflation:
    """Allow for innovations (steps, equations) that are correlated between states, or in time."""
    count, size = innovations.shape
    chance, sizes = _SIGNIFICANT / math.sqrt(count), np.maximum(np.mean(innovations**2, axis=0), 1)
    innovations = innovations / np.sqrt(sizes)
    # A covariance is at most its diagonal times the largest eigenvalue of the correlations.
    between = innovations.T @ innovations / count
    between = np.where(np.abs(between) > chance, between, 0.0) * (1 - np.eye(size))
    across = np.where(between.any(axis=1), 1 + np.linalg.eigvalsh(between)[-1], 1.0)
    # In time, what counts is the variance of a long sum, over that of as many independent terms.
    pairs = (innovations[:-1] * innovations[1:])[continued[:-1]]
    serial = np.minimum(pairs.sum(axis=0) / max(len(pairs), 1), _MAX_CORRELATION)
    serial *= serial * math.sqrt(len(pairs)) > _SIGNIFICANT
    of_noise = across * (1 + serial) / (1 - serial)
    # A slow drift hardly shows from one step to the next, but does in the sums of long batches.
    length = math.isqrt(count)
    batches = innovations[: count - count % length].reshape(-1, length, size).sum(axis=1)
    slow = np.mean(batches**2, axis=0) / length
    slow *= slow > 1 + _SIGNIFICANT * math.sqrt(2 / len(batches))
    return Inflation(np.maximum(of_noise, across * slow), of_noise)
