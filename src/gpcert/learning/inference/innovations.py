"""A stretch of a log, as a model with noisy sensors sees it."""

from collections.abc import Callable

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert.learning.inference.kalman import ErrorFilter
from gpcert.learning.inference.sensors import Sensors
from gpcert.learning.transitions import Transitions

Mean = Callable[[Array], Array]  # (n, variables) → (n, equations)

_DIFFERENCE = 1e-4  # of each state's standard deviation, for the Jacobian


def linearised(
    mean: Mean,
    equations: IntArray,
    data: Transitions,
    sensors: Sensors,
    variances: tuple[Array, Array],
    scales: Array | None,
) -> tuple[ErrorFilter, Array, Array]:
    """The filter, the rows with their states filtered, and the residuals linearised about those.

    `variances` are the equations' process noise and the states' sensor noise. `scales` are the
    states' sizes; give None if no sensor may have noise, which saves the Jacobian.
    """
    rows, targets, count = data.rows, data.successors[:, equations], len(data.states)
    values, jacobians = mean(rows), np.zeros((len(data), len(equations), count))
    if scales is not None:
        for state, step in enumerate(_DIFFERENCE * scales[:count]):
            moved = mean(rows + step * (np.arange(rows.shape[1]) == state))
            jacobians[:, :, state] = np.nan_to_num((moved - values) / step, posinf=0, neginf=0)
    whiten = ErrorFilter(sensors, equations, jacobians, np.append(True, ~data.continued[:-1]))
    process, sensor = variances
    if not sensor.any():
        return whiten, rows, targets - values
    errors = whiten((targets - values)[:, :, None], np.tile(process, (len(data), 1)), sensor).errors
    filtered = np.hstack([data.starts - errors, rows[:, count:]])
    residuals = targets - mean(filtered) - np.einsum("tij,tj->ti", jacobians, errors)
    # The prior may be undefined at a filtered state, as a root is just below an empty tank.
    is_defined = np.isfinite(residuals).all(axis=1, keepdims=True)
    residuals = np.where(is_defined, residuals, targets - values)
    return whiten, np.where(is_defined, filtered, rows), residuals
