"""Finding the closed loop's equilibrium. This is a search: it proves nothing."""

from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.model.questions.stability import DEFAULT_TOLERANCE
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.jacobian import spectral_radius

_NEWTON_STEPS = 40
_SETTLING_STEPS = 200
_EXTRA_STARTS = 24


class Equilibrium(NamedTuple):
    point: Array
    jacobian: Array
    spectral_radius: float


def likely_rest(problem: Problem) -> Array:
    """Where to look: the question's target, the set point, or the middle of the domain."""
    if problem.stability is not None:
        return problem.stability.target
    if problem.reach is not None and problem.reach.target is not None:
        return problem.reach.aim(problem.domain)
    if problem.controller is None or problem.trim is None:
        return problem.domain.center
    setpoint = np.append(problem.controller.setpoint, problem.trim)
    return setpoint if problem.domain.contains(setpoint) else problem.domain.center


def find_equilibrium(
    enclosure: Enclosure, target: Array, tolerance: Array | None = None
) -> Equilibrium | None:
    """The equilibrium that best fits `target`, or None if none is found.

    One within `tolerance` comes first, then a stable one, then one in the domain, then the nearest.
    """
    domain = enclosure.domain
    reach = DEFAULT_TOLERANCE * domain.widths if tolerance is None else tolerance

    def rank(found: Equilibrium) -> tuple[bool, bool, bool, float]:
        offset = np.abs(found.point - target)
        outside = not domain.contains(found.point)
        distance = float(np.linalg.norm(offset / domain.widths))
        return bool((offset > reach).any()), found.spectral_radius >= 1, outside, distance

    found = _newton(enclosure, target[None])
    if not found or any(rank(found[0])[:3]):
        random = np.random.default_rng(0)
        spread = np.minimum(reach, domain.widths)
        nearby = target + spread * random.uniform(-1, 1, (_EXTRA_STARTS, len(target)))
        starts = np.vstack([target, nearby, domain.sample(_EXTRA_STARTS, random)])
        found += _newton(enclosure, np.vstack([starts, _settled(enclosure, starts)]))
    return min(found, key=rank, default=None)


def _settled(enclosure: Enclosure, points: Array) -> Array:
    """Simulate from these points, and return the last states of the runs that stay inside."""
    for _ in range(_SETTLING_STEPS):
        image = enclosure.at(points, 1e-6)
        stays = np.isfinite(image.error).all(axis=1) & enclosure.domain.contains(image.value)
        points = image.value[stays]
    return points


def _newton(enclosure: Enclosure, points: Array) -> list[Equilibrium]:
    """The equilibria that Newton's method reaches from these points, in units of the domain."""
    widths, identity, found = enclosure.domain.widths, np.eye(points.shape[1]), []
    for _ in range(_NEWTON_STEPS):
        image = enclosure.at(points)
        defined = np.isfinite(image.error).all(axis=1)
        residuals = (image.value - points) / widths
        jacobians = image.slope * widths / widths[:, None]
        moves = (np.linalg.pinv(identity - jacobians) @ residuals[..., None])[..., 0]
        # A residual cannot be driven below the rounding error of the mean itself.
        floor = 1e-13 + np.minimum(image.error / widths, 1e-7)
        done = defined & (np.abs(residuals) <= floor).all(axis=1)
        # No move may exceed a quarter of the domain.
        moves *= 0.25 / np.maximum(np.abs(moves).max(axis=1, keepdims=True), 0.25)
        pairs = np.stack([points + moves * widths, points], axis=1)
        found += [_least_moving(enclosure, pair) for pair in pairs[done]]
        points = pairs[defined & ~done, 0]
        if not len(points):
            break
    return found


def _least_moving(enclosure: Enclosure, points: Array) -> Equilibrium:
    """The point that moves least, with its own Jacobian: the last move may have crossed a kink."""
    image, widths = enclosure.at(points), enclosure.domain.widths
    best = ((np.abs(image.value - points) + image.error) / widths).max(axis=1).argmin()
    return Equilibrium(points[best], image.slope[best], spectral_radius(image.slope[best], widths))
