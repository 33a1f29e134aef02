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
    is_hidden = ~np.isin(np.arange(count), model.measured) & (model.structure is None)
    sensors = Sensors(np.zeros((count, count)), np.eye(count), is_hidden)
    scales = data.scales
    if (record := model.record) is not None:
        sensors = Sensors(record.sensor_memory, record.sensor_loading, is_hidden)
        scales = np.maximum(record.rows.std(axis=0), 1e-100)
        stds = np.where(is_hidden, record.support.widths[:count], stds)
    noise, sensor = np.tile(model.noise_std, (len(data), 1)), stds**2 * sensors.is_own
    if not sensor.any():
        return data.rows, noise
    # A reading and its rates have one equation: that of the rate which remembers most.
    loading = sensors.loading[:, sensors.is_own]
    depths = 1 + np.count_nonzero(sensors.memory, axis=1)
    equations = np.argmax((loading != 0) * depths[:, None], axis=0)
    process = model.noise_std[equations] ** 2 + 1e-12 * (stds * ~is_hidden)[equations] ** 2 + 1e-200
    whiten, rows, residuals = linearised(
        lambda rows: model.mean(rows)[:, equations],
        equations,
        data,
        sensors,
        (process, sensor),
        scales,
    )
    found = whiten(residuals[:, :, None], np.tile(process, (len(data), 1)), sensor)
    shares = np.abs(loading / loading[equations, np.arange(len(equations))])
    noise = np.where(shares.any(axis=1), found.marginal_stds @ shares.T, np.hypot(noise, 2 * stds))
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
