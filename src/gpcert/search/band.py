"""A problem's band: narrowest about the equilibrium, where the model's errors pile up.

Where the zones lie is a guess that needs no proof. It depends on the problem alone, so all of a
problem's certificates rest on one band, and hold together.
"""

import itertools

import numpy as np

from gpcert._base.errors import InputError, ModelError
from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.model.sets.box import Box
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.arithmetic.rounding import DOWN, TINY
from gpcert.proof.enclosure.arguments import reachable_arguments
from gpcert.proof.enclosure.band.banded import BandedEnclosure
from gpcert.proof.enclosure.band.local_model import PackedLocal, Zone, no_local_model, tabulate
from gpcert.proof.enclosure.band.zones import PlantBand
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.search.equilibrium import Equilibrium, find_equilibrium, likely_rest

# Sizes are multiples of how far settled runs are expected to stray. Risks are shares of the whole.
_BOX_SIZES, _BOXES_RISK = (1.5, 3.0, 6.0, 12.0), 0.5
_LOCAL_ZONES = (Zone(1.2, 2**15, 0.3), Zone(2.4, 2**16, 0.2))
_EXPECTED_FACTOR, _EXPECTED_NOISE = 7.0, 4.5
_DOUBLINGS = 10
# Boxes are snapped to this share of the whole, which hides the last bits of the equilibrium.
_QUANTUM = 2.0**-16
_MAX_STATES_WITH_DIAGONALS = 4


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
    zones = []
    if (rest := _rest(problem, enclosure)) is not None:
        settled = _Settled(enclosure, rest)
        center, stray = problem.loop.rows(rest.point[None])[0], settled.stray_of_arguments()
        zones = [_box(whole, center, size * stray) for size in _BOX_SIZES]
    useful = [zone for zone in zones if 0 < _share(zone, whole) < 0.25]
    return PlantBand(problem.loop, problem.domain, [*useful, whole], _BOXES_RISK * _risk(problem))


def enclosure_of_plants(problem: Problem, enclosure: Enclosure) -> Enclosure:
    """Of every plant that the problem is about, given the enclosure of the mean."""
    band = plant_band(problem, enclosure)
    return enclosure if band is None else BandedEnclosure(problem.loop, problem.domain, band)


def local_model(problem: Problem, enclosure: Enclosure) -> PackedLocal:
    """It has levels only for one fixed plant with a stable equilibrium."""
    if not problem.is_about_fixed_plant or (rest := _rest(problem, enclosure)) is None:
        return no_local_model(1 / problem.domain.widths)
    try:
        with np.errstate(all="ignore"):
            frame, facets = _Settled(enclosure, rest).polytope()
    except (InputError, np.linalg.LinAlgError):
        return no_local_model(1 / problem.domain.widths)
    zones = [zone._replace(risk=zone.risk * _risk(problem)) for zone in _LOCAL_ZONES]
    return tabulate(enclosure, frame, rest.jacobian, facets, zones)


def _risk(problem: Problem) -> float:
    return (1 - problem.confidence) * DOWN


def _rest(problem: Problem, enclosure: Enclosure) -> Equilibrium | None:
    found = find_equilibrium(enclosure, likely_rest(problem))
    if found is None or found.spectral_radius >= 1 or not problem.domain.contains(found.point):
        return None
    return found


class _Settled:
    """About where runs settle, in the linearised loop: a zonotope of errors, and the noise."""

    def __init__(self, enclosure: Enclosure, rest: Equilibrium) -> None:
        loop, point, step = enclosure.loop, rest.point[None], enclosure.at(rest.point[None])
        self._center, self._widths = rest.point, enclosure.domain.widths
        bounded = step.error[0].copy()
        for state, posterior in loop.model.learned:
            bounded[state] += _EXPECTED_FACTOR * np.sqrt(posterior.predict(loop.rows(point))[1][0])
        powers, power = np.eye(loop.dimension)[None], rest.jacobian
        for _ in range(_DOUBLINGS):
            powers, power = np.concatenate([powers, powers @ power]), power @ power
        self._errors = np.hstack(list(powers @ np.hstack([np.diag(bounded), step.spread[0]])))
        self._noise = np.hstack(list(powers * (_EXPECTED_NOISE * loop.noise_std)))
        nudges = np.diag(1e-4 * self._widths)
        changes = loop.rows(point + nudges) - loop.rows(point - nudges)
        self._gain, self._jitter = changes.T / (2 * np.diag(nudges)), (step.high - step.low)[0] / 2

    def stray_of_arguments(self) -> Array:
        return np.nan_to_num(self._stray(self._gain) + self._jitter)

    def polytope(self) -> tuple[Frame, Array]:
        """A frame and more directions, along each of which runs stray by about 1."""
        size, widths = len(self._center), self._widths
        errors, noise = self._errors / widths[:, None], self._noise / widths[:, None]
        lengths = np.linalg.norm(errors, axis=0) + 1e-300
        shape = errors / lengths @ errors.T * lengths.sum() + noise @ noise.T
        metric = self._normalised(np.linalg.eigh(shape)[1].T / widths)
        pairs = itertools.combinations(metric if size <= _MAX_STATES_WITH_DIAGONALS else [], 2)
        diagonals = [first + sign * second for first, second in pairs for sign in (1, -1)]
        gains = self._gain[np.isfinite(self._gain).all(axis=1) & self._gain.any(axis=1)]
        return Frame(self._center, metric), self._normalised(np.vstack([gains, *diagonals]))

    def _stray(self, directions: Array) -> Array:
        errors, noise = directions @ self._errors, directions @ self._noise
        return np.abs(errors).sum(axis=1) + np.linalg.norm(noise, axis=1)

    def _normalised(self, directions: Array) -> Array:
        floor = 1e-6 * np.abs(directions) @ self._widths
        return directions / (self._stray(directions) + floor)[:, None]


def _share(zone: Box, whole: Box) -> float:
    """Of the volume. An input that is always zero has no width, and does not count."""
    return float(np.prod((zone.widths + TINY) / (whole.widths + TINY)))


def _box(whole: Box, center: Array, reach: Array) -> Box:
    quantum = _QUANTUM * whole.widths + TINY
    first = np.ceil((center - reach - whole.low) / quantum - 1.25)
    last = np.floor((center + reach - whole.low) / quantum + 1.25)
    return Box(*np.clip(whole.low + np.array([first, last]) * quantum, whole.low, whole.high))
