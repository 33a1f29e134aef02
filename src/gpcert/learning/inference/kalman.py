"""A Kalman filter of the errors in a log's readings.

With v the readings' errors, w the process noise and F the plant's Jacobian, a step's residual is
w + v⁺ − F·v. The filter turns residuals into independent innovations, and estimates v from the
earlier ones alone. That keeps a fit unbiased even if a controller fed the errors back.
"""

import math
from typing import NamedTuple

import numpy as np

from gpcert._base.values import Array, BoolArray, IntArray
from gpcert._jit.compiled import entry_point
from gpcert.learning.inference.sensors import Sensors


class Filtered(NamedTuple):
    whitened: Array  # (steps, equations, columns): each innovation over its standard deviation
    stds: Array  # (steps, equations): given the same step's earlier equations too
    marginal_stds: Array  # given earlier steps alone
    errors: Array  # (steps, states): the estimate of v at each step's start, by the first column


class ErrorFilter:
    """For consecutive steps, with `jacobians` (steps, equations, states) of the `equations`' means.

    Its state is (v, ε⁺). It starts afresh at each step that `begins` a run.
    """

    def __init__(
        self, sensors: Sensors, equations: IntArray, jacobians: Array, begins: BoolArray
    ) -> None:
        self._sensors, self._begins, self.jacobians = sensors, begins, jacobians
        self._advance = np.hstack([sensors.memory, sensors.loading[:, sensors.is_own]])
        self._observe = np.tile(self._advance[equations], (len(begins), 1, 1))
        self._observe[:, :, : jacobians.shape[2]] -= jacobians
        places = len(sensors.is_own) + np.cumsum(sensors.is_own) - 1
        self._guessed = np.where(sensors.is_hidden[equations], places[equations], -1)

    def __call__(self, columns: Array, process: Array, sensor: Array) -> Filtered:
        """Filter each column of residuals: (steps, equations, columns).

        The variances are `process` (steps, equations), and `sensor` (states,).
        """
        (states, size), shape = self._advance.shape, columns.shape
        if not sensor.any():
            stds = np.sqrt(process)
            return Filtered(columns / stds[:, :, None], stds, stds, np.zeros((shape[0], states)))
        fresh = sensor * ~self._sensors.is_hidden
        initial = np.diag(np.append(np.zeros(states), fresh[self._sensors.is_own]))
        initial[:states, :states] = self._sensors.covariance(sensor)
        stds = np.empty((2, *shape[:2]))
        out = Filtered(columns.copy(), stds[0], stds[1], np.empty((shape[0], states)))
        # Both arrays hold the covariance in their first columns, and then each column's estimate.
        joint, moved = np.zeros((2, size, size + shape[2]))
        system = self._observe, self._advance, initial, np.ascontiguousarray(process), self._begins
        _filter(*system, self._guessed, joint, moved, out)
        return out


@entry_point
def _filter(
    observe: Array,
    advance: Array,
    initial: Array,
    process: Array,
    begins: BoolArray,
    guessed: IntArray,
    joint: Array,
    moved: Array,
    out: Filtered,
) -> None:
    states, size = advance.shape
    width, row = joint.shape[1], moved[size - 1]
    for step in range(len(observe)):
        for i in range(size):
            if begins[step] or i >= states:
                for column in range(width):
                    joint[i, column] = 0.0
            for j in range(size):
                if begins[step] or max(i, j) >= states:
                    joint[i, j] = initial[i, j]
        for i in range(states):
            out.errors[step, i] = joint[i, size]
        for equation in range(observe.shape[1]):
            weights, variance = observe[step, equation], process[step, equation]
            for i in range(size):
                for j in range(size):
                    variance += weights[i] * joint[i, j] * weights[j]
            out.marginal_stds[step, equation] = math.sqrt(variance)

        for equation in range(observe.shape[1]):
            weights, residuals = observe[step, equation], out.whitened[step, equation]
            for column in range(width):
                row[column] = 0.0
            for i in range(size):
                for column in range(width):
                    row[column] += weights[i] * joint[i, column]
            variance = process[step, equation]
            for i in range(size):
                variance += weights[i] * row[i]
            if guessed[equation] >= 0:
                # A guess's error is whatever the hidden state's equation leaves of its residual.
                own, out.stds[step, equation] = guessed[equation], 1.0
                for i in range(size):
                    joint[own, i] = joint[i, own] = -row[i]
                for column in range(width - size):
                    joint[own, size + column] = residuals[column] - row[size + column]
                    residuals[column] = 0.0
                joint[own, own] = variance
                continue
            std = out.stds[step, equation] = math.sqrt(variance)
            for column in range(width - size):
                row[size + column] -= residuals[column]
                residuals[column] = -row[size + column] / std
            for i in range(size):
                gain = row[i] / variance
                for column in range(width):
                    joint[i, column] -= gain * row[column]

        for i in range(states):
            for column in range(width):
                moved[i, column] = 0.0
            for j in range(size):
                if advance[i, j] != 0:
                    for column in range(width):
                        moved[i, column] += advance[i, j] * joint[j, column]
        for i in range(states):
            for column in range(size, width):
                joint[i, column] = moved[i, column]
            for j in range(states):
                joint[i, j] = 0.0
                for k in range(size):
                    joint[i, j] += moved[i, k] * advance[j, k]
