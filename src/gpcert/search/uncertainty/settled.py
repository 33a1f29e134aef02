"""About where the runs of one fixed plant settle, judged from the linearised loop."""

import itertools

import numpy as np

from gpcert._base.values import Array
from gpcert.model.problem import Problem
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.proof.enclosure.sensors import ConfinedSensors, confine_sensors
from gpcert.search.equilibrium import Equilibrium, find_equilibrium, likely_rest

# The band's factor and the noise's radius, in standard deviations, that proofs are likely to use.
_EXPECTED_FACTOR, _EXPECTED_NOISE = 7.0, 4.5
# The responses to errors are summed over 2¹⁰ steps.
_DOUBLINGS = 10
_MAX_STATES_WITH_DIAGONALS = 4


def settled_runs(problem: Problem, enclosure: Enclosure) -> "SettledRuns | None":
    """None unless a stable equilibrium is found in the domain."""
    # The band must not depend on how a particular claim confines the sensors' noise.
    is_noisy = problem.sensor_upper.is_present
    sensors = confine_sensors(problem, _EXPECTED_NOISE) if is_noisy else None
    enclosure = enclosure.with_sensor_bounds(None) if is_noisy else enclosure
    found = find_equilibrium(enclosure, likely_rest(problem))
    if found is None or found.spectral_radius >= 1 or not problem.domain.contains(found.point):
        return None
    return SettledRuns(enclosure, found, problem.noise_upper, sensors)


class SettledRuns:
    """Their spread about `center` is a zonotope from the bounded errors, plus the noise."""

    def __init__(
        self,
        enclosure: Enclosure,
        rest: Equilibrium,
        noise_std: Array,
        sensors: ConfinedSensors | None,
    ) -> None:
        if sensors is not None:
            enclosure = enclosure.with_sensor_bounds(sensors.bounds)
        loop, point, step = enclosure.loop, rest.point[None], enclosure.at(rest.point[None])
        self.center, self.jacobian, self._widths = (
            rest.point,
            rest.jacobian,
            enclosure.domain.widths,
        )
        bounded = step.error[0].copy()
        for state, posterior in loop.model.learned:
            bounded[state] += _EXPECTED_FACTOR * np.sqrt(posterior.predict(loop.rows(point))[1][0])
        powers, power = np.eye(loop.dimension)[None], rest.jacobian
        for _ in range(_DOUBLINGS):
            powers, power = np.concatenate([powers, powers @ power]), power @ power
        spread, of_sensors = np.hsplit(step.spread[0], [len(loop.model.inputs)])
        noise = np.hstack([np.diag(noise_std), of_sensors * (sensors.scales if sensors else 0.0)])
        self._errors = np.hstack(list(powers @ np.hstack([np.diag(bounded), spread])))
        self._noise = np.hstack(list(powers @ (_EXPECTED_NOISE * noise)))
        nudges = np.diag(1e-4 * self._widths)
        changes = loop.rows(point + nudges) - loop.rows(point - nudges)
        self._gain = changes.T / (2 * np.diag(nudges))
        # How far each of the GPs' arguments moves, the controller's own errors included.
        self.argument_spread = np.nan_to_num(
            self._spread(self._gain) + (step.high - step.low)[0] / 2
        )

    def polytope(self) -> tuple[Frame, Array]:
        """A frame and more directions, along each of which the spread is about 1."""
        size, widths = len(self.center), self._widths
        errors, noise = self._errors / widths[:, None], self._noise / widths[:, None]
        lengths = np.linalg.norm(errors, axis=0) + 1e-300
        shape = errors / lengths @ errors.T * lengths.sum() + noise @ noise.T
        metric = self._normalised(np.linalg.eigh(shape)[1].T / widths)
        pairs = itertools.combinations(metric if size <= _MAX_STATES_WITH_DIAGONALS else [], 2)
        diagonals = [first + sign * second for first, second in pairs for sign in (1, -1)]
        gains = self._gain[np.isfinite(self._gain).all(axis=1) & self._gain.any(axis=1)]
        return Frame(self.center, metric), self._normalised(np.vstack([gains, *diagonals]))

    def _spread(self, directions: Array) -> Array:
        errors, noise = directions @ self._errors, directions @ self._noise
        return np.abs(errors).sum(axis=1) + np.linalg.norm(noise, axis=1)

    def _normalised(self, directions: Array) -> Array:
        floor = 1e-6 * np.abs(directions) @ self._widths
        return directions / (self._spread(directions) + floor)[:, None]
