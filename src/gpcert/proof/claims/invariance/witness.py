"""Refuting a given ellipsoid: a start in it, from which one step is too likely to end outside."""

import numpy as np

from gpcert._base.values import Array
from gpcert.proof.arithmetic.gauge import Gauge
from gpcert.proof.arithmetic.rounding import (
    DOWN,
    TINY,
    UP,
    gamma,
    length_lower,
    length_upper,
    norm_upper,
)
from gpcert.proof.arithmetic.tails import chi_tail, tails_upper
from gpcert.proof.claims.invariance.local_bounds import LocalBounds
from gpcert.proof.enclosure.closed_loop import Linearisation


def staying_upper(local: LocalBounds, gauge: Gauge, starts: Array) -> Array:
    """For each start, bounds P(the next state is in the ellipsoid). It is 1 for a start outside."""
    found = local.at(starts)
    lower, upper = local.std_bounds(found)
    with np.errstate(all="ignore"):
        bounds = np.fmin(_by_a_face(gauge, found, lower, upper), _by_the_noise(gauge, lower))
    valid = (gauge.frame.level_upper(starts) <= 1) & np.isfinite(found.error).all(axis=1)
    return np.where(valid, bounds, 1.0)


def _by_a_face(gauge: Gauge, found: Linearisation, lower: Array, upper: Array) -> Array:
    """The ellipsoid lies behind the tangent plane that faces the next mean."""
    offsets = found.value - gauge.center
    normals = offsets @ gauge.ellipsoid.shape
    sizes = np.abs(offsets) + np.abs(gauge.hull).sum(axis=1)
    doubt = found.error + np.abs(found.spread).sum(axis=2) + gamma(2 * len(gauge.hull) + 8) * sizes
    room = length_upper(normals @ gauge.hull) - np.sum(normals * offsets, axis=1)
    room += np.sum(np.abs(normals) * doubt, axis=1) * UP
    narrowest, widest = length_lower(normals * lower), length_upper(normals * upper)
    return tails_upper(-np.where(room < 0, room / widest * DOWN, room / narrowest * UP + TINY))


def _by_the_noise(gauge: Gauge, lower: Array) -> Array:
    """By Anderson's inequality, noise is likeliest to end inside if the mean is the centre."""
    noisy = lower > 0
    radii = norm_upper(gauge.hull * np.where(noisy, 1 / lower, 0.0)[:, :, None]) * UP
    pairs = zip(noisy.sum(axis=1).tolist(), radii.tolist(), strict=True)
    return 1 - np.array([chi_tail(count, radius) for count, radius in pairs]) * DOWN + gamma(2)
