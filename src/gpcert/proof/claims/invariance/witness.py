"""From a given start, the probability that the next state is in an ellipsoid is bounded above.

Derivation: docs/proofs/invariance.md, under "Refuting a given set".
"""

import numpy as np

from gpcert._base.values import Array
from gpcert.model.sets.ellipsoid import Ellipsoid
from gpcert.proof.arithmetic.frame import Frame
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
from gpcert.proof.enclosure.closed_loop import Linearisation
from gpcert.proof.enclosure.step import Step


def staying_upper(step: Step, ellipsoid: Ellipsoid, starts: Array) -> Array:
    """For each start, bounds P(the next state is in the ellipsoid); 1 for a start outside."""
    found, outer = step.at(starts), Frame.around(ellipsoid)
    lower, upper = step.std_bounds(found)
    with np.errstate(all="ignore"):
        bounds = np.fmin(_by_a_face(outer, found, lower, upper), _by_the_noise(outer, lower))
    valid = (Frame.inside(ellipsoid).level_upper(starts) <= 1) & np.isfinite(found.error).all(
        axis=1
    )
    return np.where(valid, bounds + step.sensor_risk * UP, 1.0)


def _by_a_face(outer: Frame, found: Linearisation, lower: Array, upper: Array) -> Array:
    """The ellipsoid lies behind the tangent plane that faces the next mean."""
    offsets = found.value - outer.center
    normals = offsets @ outer.metric.T @ outer.metric
    sizes = np.abs(offsets) + np.abs(outer.hull).sum(axis=1)
    error = found.error + np.abs(found.spread).sum(axis=2) + gamma(2 * len(outer.hull) + 8) * sizes
    margin = length_upper(normals @ outer.hull) - np.sum(normals * offsets, axis=1)
    margin += np.sum(np.abs(normals) * error, axis=1) * UP
    narrowest, widest = length_lower(normals * lower), length_upper(normals * upper)
    return tails_upper(
        -np.where(margin < 0, margin / widest * DOWN, margin / narrowest * UP + TINY)
    )


def _by_the_noise(outer: Frame, lower: Array) -> Array:
    """By Anderson's inequality, noise is likeliest to end inside if the mean is the centre."""
    noisy = lower > 0
    radii = norm_upper(outer.hull * np.where(noisy, 1 / lower, 0.0)[:, :, None]) * UP
    pairs = zip(noisy.sum(axis=1).tolist(), radii.tolist(), strict=True)
    return 1 - np.array([chi_tail(count, radius) for count, radius in pairs]) * DOWN + gamma(2)
