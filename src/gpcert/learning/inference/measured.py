"""From the hyperparameters that a search on measured states found, to a model of the rig."""

from dataclasses import replace

import numpy as np

from gpcert._base.errors import located
from gpcert._base.values import Array
from gpcert._jit.threads import in_threads
from gpcert.learning.hyperparameters import NOISE_OVER_SIGNAL
from gpcert.learning.inference.allowance import with_allowance
from gpcert.learning.inference.equations import Equation
from gpcert.learning.inference.rig import Plant, fitted_plane, rig_model, sensor_variances
from gpcert.learning.inference.sensors import find_rates, find_sensors
from gpcert.learning.prior_fit import resolutions
from gpcert.learning.training import Training
from gpcert.model.dynamics import Model
from gpcert.model.gp.posterior import Posterior, condition

_NOISE_OVER_PLANE = 2e-6  # The least noise that keeps the arithmetic sound beside a wide plane.
_LEAST_PROCESS = 0.01  # The filter needs this share of the residuals to be process noise.


def from_training(
    model: Model,
    training: Training,
    process_std: Array,
    sensor_std: Array,
    least_signal: Array | float,
) -> Model:
    """`model` has the exact GPs on part of the log. A noise is NaN where it is to be fitted."""
    data, count = training.data, len(model.states)
    is_free = np.array([settings.free[-2:].all() for settings in training.given])
    rates = find_rates(data, model.noise_std, is_free & ~training.is_exact)
    sensors = find_sensors(data, rates, training.is_exact)
    states = [state for state in range(count) if state not in [rate.source for rate in rates]]
    least = np.broadcast_to(least_signal, count)
    equations = in_threads(lambda at: _equation(training, at, process_std[at], least[at]), states)
    posteriors: list[Posterior | None] = [None] * count
    for equation in equations:
        if not equation.noise_std:
            posteriors[equation.state] = _interpolating(training, equation)
    noisy = [equation for equation in equations if equation.noise_std]
    variances = sensor_variances(data, sensors, model.noise_std, sensor_std)
    base = replace(model, posteriors=tuple(posteriors), noise_std=np.nan_to_num(process_std))
    return rig_model(base, Plant(noisy, rates, sensors, variances), data)


def _equation(training: Training, state: int, process_std: float, least_signal: float) -> Equation:
    data, targets = training.data, training.residuals[:, state]
    given, found, plane = training.given[state], training.settings(state), None
    if training.is_exact[state]:
        return Equation(state, None, 0.0, None)
    if training.fits_plane:
        spread = max(np.sqrt(np.mean(targets**2)), found.noise_std) or resolutions(data)[state]
        plane = fitted_plane(data, float(spread))
    found = with_allowance(found, given, data, targets, plane)
    if given.free[-2]:
        found = replace(found, signal_std=max(found.signal_std, least_signal))
    kernel = replace(found.kernel(), linear=plane) if found.signal_std or plane else None
    if not given.free[-1]:
        return Equation(state, kernel, max(process_std, _LEAST_PROCESS * found.noise_std), None)
    floor = max(NOISE_OVER_SIGNAL * found.signal_std, training.noise_floors()[state])
    floor = max(floor, _NOISE_OVER_PLANE * plane.offset_std) if plane else floor
    return Equation(state, kernel, max(found.noise_std, floor), floor)


def _interpolating(training: Training, equation: Equation) -> Posterior | None:
    """For a state that the user says has no noise."""
    if equation.kernel is None:
        return None
    data, used = training.data, training.sample
    rows, targets = data.rows[used], training.residuals[used, equation.state]
    # A plane alone cannot pass exactly through many rows.
    noise = 0.0 if equation.kernel.signal_std else resolutions(data)[equation.state] ** 2
    with located(f"state {data.states[equation.state]!r}"):
        return replace(condition(equation.kernel, rows, targets, noise), targets=None)
