"""A stretch of a log, as a model with noisy sensors sees it."""

from collections.abc import Callable

import numpy as np

from gpcert._base.values import Array, IntArray
from gpcert.learning.inference.kalman import ErrorFilter
from gpcert.learning.inference.sensors import Sensors
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model

Mean = Callable[[Array], Array]  # (n, variables) → (n, equations)

_DIFFERENCE = 1e-4  # of each state's standard deviation, for the Jacobian


def as_measured(model: Model, data: Transitions) -> tuple[Array, Array]:
    """The rows with their states filtered, and the noise in each successor's reading given those.

    That is its standard deviation, from the process and the sensors: (steps, states).
    """
    count, stds = len(model.states), np.asarray(model.sensor_std)
    sensors = Sensors(np.zeros((count, count)), np.eye(count))
    if model.record is not None:
        sensors = Sensors(model.record.sensor_memory, model.record.sensor_loading)
    noise, sensor = np.tile(model.noise_std, (len(data), 1)), stds**2 * sensors.is_own
    if not sensor.any():
        return data.rows, noise
    # A lag, or a rate's source, tells the filter nothing more.
    is_source = (sensors.loading * ~sensors.is_own[:, None]).any(axis=0) & sensors.is_own
    equations = np.flatnonzero(sensors.loading.any(axis=1) & ~is_source)
    process = model.noise_std[equations] ** 2 + 1e-6 * stds[equations] ** 2 + 1e-300
    whiten, rows, residuals = linearised(
        lambda rows: model.mean(rows)[:, equations],
        equations,
        data,
        sensors,
        (process, sensor),
        data.scales,
    )
    found = whiten(residuals[:, :, None], np.tile(process, (len(data), 1)), sensor)
    # For the other states, take the readings' errors at both ends of the step as independent.
    noise = np.hypot(noise, 2 * stds)
    noise[:, equations] = found.marginal_stds
    return rows, noise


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
