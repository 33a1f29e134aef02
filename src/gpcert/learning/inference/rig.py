"""From the hyperparameters that a search found, to a model that includes the doubt of the fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.spatial

from gpcert._base.errors import located
from gpcert._base.values import Array, BoolArray
from gpcert._jit.threads import in_threads
from gpcert.learning.hyperparameters import NOISE_OVER_SIGNAL
from gpcert.learning.inference.allowance import with_allowance
from gpcert.learning.inference.equations import Equation, estimate_equations
from gpcert.learning.inference.joint import Variances
from gpcert.learning.inference.sensors import Rate, Sensors, find_rates, find_sensors
from gpcert.learning.prior_fit import resolutions, with_integral
from gpcert.learning.subset import evenly
from gpcert.learning.training import Training
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import LinearTerm
from gpcert.model.gp.posterior import Posterior, condition
from gpcert.model.record import LogRecord
from gpcert.model.sets.box import Box

# A fitted plane's prior standard deviation, in its offset and across one standard deviation of each
# variable, over the residuals' root mean square. It is so wide that the log alone decides.
_PLANE_WIDTH = 10.0
_NOISE_OVER_PLANE = 2e-6  # The least noise that keeps the arithmetic sound beside such a plane.
_SUPPORT_MARGIN = 0.1  # of each variable's logged range
# Sensor noise shows only in consecutive steps, so this share of the steps must have a next one.
_LEAST_CONTINUED = 0.25
# A rate and its sources have one error between them, which the model takes as independent ones.
# That is safe if each one's variance is divided by a share, and the shares add up to 1.
_RATE_SHARE = 0.8
_COUNTED_ROWS = 50_000
_LEAST_PROCESS = 0.01  # The filter needs this share of the residuals to be process noise.


def rig_model(model: Model, training: Training, process_std: Array, sensor_std: Array) -> Model:
    """`model` has the exact GPs on part of the log. A noise is NaN where it is to be fitted."""
    data, count = training.data, len(model.states)
    is_free = np.array([settings.free[-2:].all() for settings in training.given])
    rates = find_rates(data, model.noise_std, is_free & ~training.is_exact)
    sensors = find_sensors(data, rates, training.is_exact)
    states = [state for state in range(count) if state not in [rate.source for rate in rates]]
    equations = in_threads(lambda state: _equation(training, state, process_std[state]), states)
    posteriors: list[Posterior | None] = [None] * count
    for equation in equations:
        if not equation.noise_std:
            posteriors[equation.state] = _interpolating(training, equation)
    noisy = [equation for equation in equations if equation.noise_std]
    process, sensor = np.zeros((2, count)), np.zeros((2, count))
    if noisy:
        variances = _sensor_variances(data, sensors, model.noise_std, sensor_std)
        found = estimate_equations(model.prior_mean, noisy, sensors, variances, data)
        for equation, posterior in zip(noisy, found.posteriors, strict=True):
            posteriors[equation.state] = posterior
        process[:, [equation.state for equation in noisy]] = found.process, found.process_upper
        sensor[:] = found.sensor, found.sensor_upper
    noise_std, noise_upper = np.where(np.isnan(process_std), np.sqrt(process), process_std)
    prior = model.prior
    for rate in reversed(rates):
        prior = with_integral(prior, model.states, *rate)
        posteriors[rate.source] = _scaled(posteriors[rate.state], 1 / rate.factor, 1.0)
        for stds in (noise_std, noise_upper):
            stds[rate.source] = stds[rate.state] / abs(rate.factor)
    widenings = _rate_widenings(rates, count)
    posteriors = [_scaled(gp, 1.0, each) for gp, each in zip(posteriors, widenings, strict=True)]
    record = LogRecord(
        *_sample(training),
        _support(data),
        noise_upper * widenings,
        sensors.stds(sensor[1]),
        *sensors,
        tuple(posterior and posterior.kernel.linear for posterior in posteriors),
    )
    return replace(
        model,
        prior=prior,
        posteriors=tuple(posteriors),
        noise_std=noise_std,
        sensor_std=sensors.stds(sensor[0]),
        record=record,
    )


def _equation(training: Training, state: int, process_std: float) -> Equation:
    data, targets = training.data, training.residuals[:, state]
    given, found, plane = training.given[state], training.settings(state), None
    if training.is_exact[state]:
        return Equation(state, None, 0.0, None)
    if training.fits_plane:
        spread = max(np.sqrt(np.mean(targets**2)), found.noise_std) or resolutions(data)[state]
        width = _PLANE_WIDTH * float(spread)
        plane = LinearTerm(width * data.varies / data.scales, data.rows.mean(axis=0), width)
    found = with_allowance(found, given, data, targets, plane)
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


def _sensor_variances(
    data: Transitions, sensors: Sensors, residual_std: Array, given: Array
) -> Variances:
    is_seen: BoolArray = sensors.is_own & (residual_std > 0)
    is_free = np.isnan(given) & is_seen & (data.continued.mean() >= _LEAST_CONTINUED)
    values = np.nan_to_num(given) ** 2 * sensors.is_own
    return Variances(values, np.zeros(len(given)), is_free * residual_std**2)


def _rate_widenings(rates: Sequence[Rate], count: int) -> Array:
    """The factor on each state's standard deviations that covers an error shared with a rate."""
    shares = np.ones(count)
    for rate in reversed(rates):
        shares[rate.source] = shares[rate.state] * (1 - _RATE_SHARE)
        shares[rate.state] *= _RATE_SHARE
    return shares**-0.5


def _scaled(gp: Posterior | None, factor: float, widening: float) -> Posterior | None:
    """The GP times `factor`, with its standard deviation then multiplied by `widening`."""
    if gp is None or factor == widening == 1:
        return gp
    size, plane = abs(factor) * widening, gp.kernel.linear
    terms = tuple(replace(term, signal_std=size * term.signal_std) for term in gp.kernel.terms)
    plane = plane and LinearTerm(size * plane.slope_std, plane.origin, size * plane.offset_std)
    return replace(
        gp,
        kernel=replace(gp.kernel, terms=terms, linear=plane),
        noise_variance=size**2 * gp.noise_variance,
        noise_factor=None if gp.noise_factor is None else size * gp.noise_factor,
        weights=factor / size**2 * gp.weights,
    )


def _sample(training: Training) -> tuple[Array, Array, Array]:
    """Some of the log's steps, and for each the number of steps to which it is the nearest."""
    data, used = training.data, training.sample
    counts = np.ones(len(used))
    if len(used) < len(data):
        counted = data.standardised[evenly(len(data), _COUNTED_ROWS)]
        nearest = scipy.spatial.KDTree(data.standardised[used]).query(counted)[1]
        counts = np.bincount(nearest, minlength=len(used)) * (len(data) / len(counted))
    return data.rows[used], data.successors[used], counts


def _support(data: Transitions) -> Box:
    low, high = data.rows.min(axis=0), data.rows.max(axis=0)
    margin = _SUPPORT_MARGIN * (high - low)
    return Box(low - margin, high + margin)
