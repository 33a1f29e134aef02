"""The search for a large trap, whose shape is that of the set in which the errors leave runs."""

from dataclasses import replace

import numpy as np

from gpcert._base.errors import InputError, ProofError
from gpcert._base.values import Array
from gpcert.proof.arithmetic.cross_section import GENERATORS
from gpcert.proof.arithmetic.frame import Frame
from gpcert.proof.claims.stability.trap import MAX_PERIOD, Trap, tube_levels
from gpcert.proof.enclosure.step import Step
from gpcert.search.equilibrium import Equilibrium

_MEMORY = 32
# A tube is followed for this many of the loop's time constants, beyond those that its start needs.
_TIME_CONSTANTS, _LEAST_STEPS = 7.0, 24
# A tube has come to rest once it stays within this factor of its last level.
_AT_REST = 1.02
# Levels must pass by this factor, so that they also do with another machine's rounding.
_MARGIN = 1.004
# Bisections stop once they have their answer to within this factor.
_PRECISION = 1.12
# So that no ellipsoid is flat, each state is given this share of the largest error.
_LEAST_ERROR = 1e-3
_RESHAPINGS = 4


def find_trap(step: Step, rest: Equilibrium, disturbance: Array | None = None) -> Trap | None:
    """The largest trap that is found about a stable equilibrium, or None."""
    disturbance = np.zeros(len(rest.point)) if disturbance is None else disturbance
    try:
        with np.errstate(all="ignore"):
            return _TrapSearch(step, rest, disturbance).run()
    except (InputError, ProofError, np.linalg.LinAlgError):
        # The ellipsoid is too thin or too large to compute with.
        return None


class _TrapSearch:
    def __init__(self, step: Step, rest: Equilibrium, disturbance: Array) -> None:
        self.step, self.rest, self.disturbance = step, rest, disturbance

    def run(self) -> Trap | None:
        if (frame := self._resting_frame()) is None:
            return None
        # A trap that is far larger than its floor is worth a look at the whole domain first.
        best, low, high = None, 1.0, frame.radius_within(self.step.domain) / _MARGIN
        radius = high
        while radius > 1:
            trap = self._trap(Frame(frame.center, frame.metric / radius), radius)
            best, low, high = (trap, radius, high) if trap else (best, low, radius)
            radius = np.sqrt(low * high) if high > low * (_PRECISION if best else 1.02) else 0.0
        return best and self._with_withstood(best)

    def _steps(self, shrinkage: float) -> int:
        steps = (_TIME_CONSTANTS + np.log(shrinkage)) / (1 - self.rest.spectral_radius)
        return int(min(_LEAST_STEPS + steps, MAX_PERIOD))

    def _linear_shape(self) -> Array:
        """The matrix of an ellipsoid around the linearised loop's responses to all past errors."""
        found, widths = self.step.at(self.rest.point[None]), self.step.domain.widths
        errors = (found.error[0] + self.disturbance) / widths
        errors = np.column_stack([np.diag(errors), found.spread[0] / widths[:, None]])
        errors = np.hstack([errors, _LEAST_ERROR * np.abs(errors).max() * np.eye(len(widths))])
        responses, power = errors[None], self.rest.jacobian * widths / widths[:, None]
        while len(responses) < self._steps(1.0):
            responses, power = np.concatenate([responses, power @ responses]), power @ power
        squares, shape = responses @ responses.swapaxes(1, 2), np.eye(len(widths))
        for _ in range(_RESHAPINGS):
            sizes = np.sqrt(np.abs(np.sum(squares * np.linalg.inv(shape), axis=(1, 2)))) + 1e-150
            shape = sizes.sum() * np.tensordot(1 / sizes, squares, 1)
        return shape * np.outer(widths, widths)

    def _resting_frame(self) -> Frame | None:
        """V ≤ 1 is about the set that a tube from the equilibrium grows to fill."""
        linear, small = self._linear_shape(), 1e-3
        frame = self._frame(small**2 * linear)
        levels, tube = tube_levels(self.step, frame, self._steps(1.0), self.disturbance, _MEMORY)
        if not np.isfinite(levels[-1]):
            return None
        return Frame(frame.center, frame.metric / levels[-1])

    def _frame(self, shape: Array) -> Frame:
        return Frame(self.rest.point, np.linalg.inv(np.linalg.cholesky(shape)))

    def _trap(self, frame: Frame, shrinkage: float) -> Trap | None:
        step, disturbance = self.step, self.disturbance
        levels, _ = tube_levels(step, frame, self._steps(shrinkage), disturbance, _MEMORY)
        if not levels[-1] * _MARGIN < 1:
            return None
        high = levels * _MARGIN >= min(_AT_REST * _MARGIN * levels[-1], 1.0)
        period = int(np.flatnonzero(high).max()) + 1
        if 2 * period > len(levels):
            levels, _ = tube_levels(step, frame, 2 * period, disturbance, _MEMORY)
        floor = float(levels[period : 2 * period].max() * _MARGIN)
        return Trap(frame, period, floor, disturbance, disturbance, _MEMORY) if floor < 1 else None

    def _with_withstood(self, trap: Trap) -> Trap:
        """With the largest constant disturbance, shared equally, that a few halvings find."""
        frame = trap.frame
        bound = 1 / np.linalg.norm(frame.metric, axis=0)
        bound *= (1 - trap.floor) * (1 - self.rest.spectral_radius) / frame.box_level_upper(bound)
        for share in 0.5 ** np.arange(-1, 12):
            tried = trap.disturbance + share * bound
            if tube_levels(self.step, frame, trap.period + 1, tried, _MEMORY)[0][-1] * _MARGIN < 1:
                return replace(trap, withstood=tried)
        return trap
