"""The standard normal distribution on arrays, and cut off between two bounds."""

import math

import numpy as np
from scipy.special import ndtr

from gpcert._base.values import Array


def bell(z: Array) -> Array:
    """The standard normal density."""
    return np.exp(-0.5 * np.minimum(z * z, 600.0)) / math.sqrt(2 * math.pi)


def mass_between(low: Array, high: Array) -> Array:
    """Of a standard normal. Reflecting the upper tail keeps small masses accurate."""
    return np.abs(ndtr(np.where(low > 0, -low, low)) - ndtr(np.where(low > 0, -high, high)))


def cut_moments(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The mass of a standard normal between two bounds, and its mean and variance there."""
    low, high = np.clip(low, -24.0, 24.0), np.clip(high, -24.0, 24.0)
    mass = mass_between(low, high)
    inverse = 1 / np.maximum(mass, 1e-200)
    mean = (bell(low) - bell(high)) * inverse
    return mass, mean, np.clip(1 + (low * bell(low) - high * bell(high)) * inverse - mean**2, 0, 1)
