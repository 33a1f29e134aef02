"""Steps of the loop with all that a certificate leaves open chosen against it.

A *tactic* is a matrix. Applied to the state's offset from rest and to 1, it gives a number for each
bounded error, whose sign that error takes, and a direction for the plant's place in its band.
"""

from functools import cached_property

import numpy as np

from campaign.oracle import Oracle
from campaign.units import log_uniform
from gpcert.proof.enclosure.closed_loop import Enclosure
from gpcert.search.equilibrium import likely_rest
from gpcert.search.uncertainty import plan_uncertainty

_ANCHORS = 24


class Adversary:
    """If `noisy`, steps have process and sensor noise, and a redrawn GP has its own."""

    def __init__(self, problem, random, *, noisy, plan=None):
        self._plan = plan  # [stability] has a band of its own.
        self.oracle, self.random, self.noisy = Oracle(problem), random, noisy
        self.domain, self._rest = problem.domain, likely_rest(problem)
        self._errors = len(problem.model.variables)
        self._problem, self._is_fixed = problem, problem.is_about_fixed_plant
        self.has_choices = bool(
            self._is_fixed or (problem.controller and problem.controller.has_errors)
        )

    def tactics(self, count):
        size = self.domain.dimension
        shape = count, (self._errors + size) * self.has_choices, size + 1
        tactics = self.random.standard_normal(shape)
        tactics[..., -1] *= log_uniform(self.random, 1e-4, 10, (count, 1))
        return tactics

    def step(self, points, tactics):
        errors = leanings = None
        if self.has_choices:
            offsets = (points - self._rest) / self.domain.widths
            wishes = np.einsum("nij,nj->ni", tactics[..., :-1], offsets) + tactics[..., -1]
            errors, leanings = np.sign(wishes[:, : self._errors]), wishes[:, self._errors :]
        noise = self._problem.model.sensor_std
        if self.noisy and noise.any():
            noise = noise * self.random.standard_normal((len(points), len(noise)))
        rows, memory = self.oracle.control(points, errors, noise * self.noisy)
        means, stds = self.oracle.moments(rows, memory, spread=self.noisy or self._is_fixed)
        if self._is_fixed:
            means, stds = means + self._model_error(rows, stds, leanings, tactics), 0.0
        if not self.noisy:
            return means
        return means + np.hypot(stds, self.oracle.noise) * self.random.standard_normal(means.shape)

    def for_runs(self, tactics, runs):
        """The tactics of so many independent runs from each start."""
        return np.repeat(tactics, runs, axis=0)

    def _model_error(self, rows, stds, leanings, tactics):
        """On the edge of the band."""
        leanings = leanings * (stds > 0)
        lengths = np.linalg.norm(leanings, axis=1, keepdims=True) + 1e-300
        return self._factor * stds * leanings / lengths

    @cached_property
    def _factor(self):
        return _band_factor(self._problem, self._plan)


class DrawnPlants(Adversary):
    """Each run has its own plant from the posterior, and the tactic's extra rows say which.

    The plant is the mean of a drawn function, given that function's values at some anchors. By
    Anderson's inequality, it lies in a band at least as often as the function itself does.
    """

    def __init__(self, problem, random, *, noisy):
        super().__init__(problem, random, noisy=noisy)
        nearness = log_uniform(random, 0.02, 1, (_ANCHORS, 1))
        points = self._rest + nearness * (self.domain.sample(_ANCHORS, random) - self._rest)
        self._anchors, self._whiteners = self.oracle.control(points)[0], {}
        for state, gp in self.oracle.gps.items():
            variances, axes = np.linalg.eigh(gp.covariance(self._anchors, self._anchors))
            # The floor is above the rounding, and only makes the plants tamer.
            floor = 1e-9 * sum(term.signal_std**2 for term in gp.kernel.terms)
            self._whiteners[state] = axes / np.sqrt(np.abs(variances) + floor)

    def for_runs(self, tactics, runs):
        repeated = super().for_runs(tactics, runs)
        draws = self.random.standard_normal((len(repeated), _ANCHORS, repeated.shape[2]))
        return np.hstack([repeated, draws])

    def step(self, points, tactics):
        self._draws = tactics[:, -_ANCHORS:]
        return super().step(points, tactics[:, :-_ANCHORS])

    def _model_error(self, rows, stds, leanings, tactics):
        errors = np.zeros_like(stds)
        for state, gp in self.oracle.gps.items():
            features = gp.covariance(rows, self._anchors) @ self._whiteners[state]
            errors[:, state] = np.sum(features * self._draws[..., state], axis=1)
        return errors


def _band_factor(problem, plan):
    """The least multiple of the GPs' standard deviations that a zone of the problem's band has.

    It is the one number that is taken from gpcert, since the band is part of the claim.
    """
    if plan is None:
        enclosure = Enclosure(problem.loop, problem.domain)
        plan = plan_uncertainty(problem, enclosure, for_tubes=problem.reach is not None)
    return min(
        zone.band.factor for zone in (*plan.zones, *(plan.local.zones if plan.local else ()))
    )
