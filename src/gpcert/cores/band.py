"""A problem's band: narrowest about the equilibrium, where the model's errors pile up.

Where the zones lie is a guess that needs no proof. It depends on the problem alone, so all of a
problem's certificates rest on one band, and hold together.
"""

import numpy as np

from gpcert.cores.equilibrium import Equilibrium, find_equilibrium
from gpcert.errors import ModelError
from gpcert.problem.problem import Problem
from gpcert.sets.box import Box
from gpcert.system.enclosure import Enclosure
from gpcert.system.plant_band import PlantBand, reachable_arguments
from gpcert.values import Array

# In multiples of how far settled runs are expected to stray.
_ZONE_SIZES = (1.5, 3.0, 6.0, 12.0)
_EXPECTED_FACTOR, _EXPECTED_NOISE = 6.0, 4.5
_DOUBLINGS = 10
# Zones are snapped to this share of the whole, which hides the last bits of the equilibrium.
_QUANTUM = 2.0**-16


def plant_band(problem: Problem, enclosure: Enclosure) -> PlantBand | None:
    """None unless the problem is about one fixed plant with a learned part."""
    if not problem.is_about_fixed_plant:
        return None
    whole = reachable_arguments(problem.loop, problem.domain)
    if not np.isfinite(whole.widths).all():
        raise ModelError(
            'uncertainty = "fixed" needs a bound on the inputs all over the domain, and none was '
            "found; give the controller limits"
        )
    zones, rest = [], find_equilibrium(enclosure, likely_rest(problem))
    if rest is not None and rest.spectral_radius < 1 and problem.domain.contains(rest.point):
        center, stray = problem.loop.rows(rest.point[None])[0], _stray(enclosure, rest)
        zones = [_zone(whole, center, size * stray) for size in _ZONE_SIZES]
    useful = [zone for zone in zones if 0 < np.prod(zone.widths / whole.widths) < 0.25]
    return PlantBand(problem.loop, [*useful, whole], problem.confidence)


def likely_rest(problem: Problem) -> Array:
    if problem.stability is not None:
        return problem.stability.target
    if problem.reach is not None and problem.reach.target is not None:
        return problem.reach.aim(problem.domain)
    if problem.controller is None or problem.trim is None:
        return problem.domain.center
    setpoint = np.append(problem.controller.setpoint, problem.trim)
    return setpoint if problem.domain.contains(setpoint) else problem.domain.center


def _stray(enclosure: Enclosure, rest: Equilibrium) -> Array:
    """About how far the GPs' arguments get from the equilibrium, in the linearised loop."""
    loop, point, step = enclosure.loop, rest.point[None], enclosure.at(rest.point[None])
    bounded = step.error[0].copy()
    for state, posterior in loop.model.learned:
        bounded[state] += _EXPECTED_FACTOR * np.sqrt(posterior.predict(loop.rows(point))[1][0])
    nudges = np.diag(1e-4 * enclosure.domain.widths)
    slopes = (loop.rows(point + nudges) - loop.rows(point - nudges)).T / (2 * np.diag(nudges))
    responses, power = slopes[None], rest.jacobian
    for _ in range(_DOUBLINGS):
        responses, power = np.concatenate([responses, responses @ power]), power @ power
    worst = np.abs(responses).sum(axis=0) @ bounded
    worst += np.abs(responses @ step.spread[0]).sum(axis=(0, 2)) + (step.high - step.low)[0] / 2
    noise = np.sqrt(np.square(responses).sum(axis=0) @ loop.noise_std**2)
    return np.nan_to_num(worst + _EXPECTED_NOISE * noise)


def _zone(whole: Box, center: Array, reach: Array) -> Box:
    quantum = _QUANTUM * whole.widths
    first = np.ceil((center - reach - whole.low) / quantum - 1.25)
    last = np.floor((center + reach - whole.low) / quantum + 1.25)
    return Box(*np.clip(whole.low + np.array([first, last]) * quantum, whole.low, whole.high))
