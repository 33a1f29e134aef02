"""The posteriors and the noise of some states, from every row of the log."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpcert._base.values import Array, IntArray
from gpcert._jit.threads import in_threads
from gpcert.learning.inference.features import Features
from gpcert.learning.inference.joint import JointFit, Variances
from gpcert.learning.inference.noise import inflation, significant_variances
from gpcert.learning.inference.sensors import Sensors
from gpcert.learning.subset import evenly, representative
from gpcert.learning.transitions import Transitions
from gpcert.model.gp.kernels import Kernel
from gpcert.model.gp.posterior import Posterior

_CANDIDATES = 2000  # rows, from which the inducing ones are chosen
# Over the whole log, the features may miss this multiple of one row's noise variance.
_LEFTOVER = 1.0
# The features of all states that are fitted together, and the multiplications of one pass. Neither
# limit takes a state below `_LEAST_RANK`.
_MAX_WEIGHTS, _MAX_WORK, _LEAST_RANK = 2000, 2e11, 150
# A long log's first steps are taken on so many stretches of so many rows.
_STRETCHES, _STRETCH_ROWS = 40, 100
_MAX_STEPS, _MAX_FULL_STEPS, _ONE_FULL_STEP = 20, 3, 100_000
# An estimated noise makes the weights Student's t, whose far quantiles exceed a normal's by about
# this over the degrees of freedom, in variance.
_STUDENT = 10.0
# The process noise is at least this share of the residuals' variance.
_LEAST_PROCESS = 1e-4
_TYPICAL_ROWS = 200
# Each slowing divides the process noise's variance by this, against the sensors'.
_SLOWING, _SLOWED_STEPS = 25.0, 8


class Equation(NamedTuple):
    """One state's next value. `noise_std` is a first guess, if it is to be fitted above `floor`."""

    state: int
    kernel: Kernel | None
    noise_std: float
    floor: float | None


class Estimates(NamedTuple):
    """For each equation, but for the sensors' variances, which are for each state."""

    posteriors: list[Posterior | None]
    process: Array
    process_upper: Array
    sensor: Array
    sensor_upper: Array


def estimate_equations(
    prior: Callable[[Array], Array],
    equations: Sequence[Equation],
    sensors: Sensors,
    sensor: Variances,
    data: Transitions,
    slowings: int = 0,
) -> Estimates:
    """Noisy sensors tie the equations together. Without them, each is fitted alone.

    Each of the `slowings` makes the filter trust the readings less while the weights are fitted.
    A plant that is not quite of the model's form is then matched over long runs, not single steps.
    """
    is_coupled = bool(sensor.values.any() or sensor.scales.any() or slowings)
    together = len(equations) if is_coupled else 1
    affordable = math.sqrt(_MAX_WORK / len(data) / len(equations)) / together
    max_rank = int(max(min(_MAX_WEIGHTS / together, affordable), _LEAST_RANK))
    candidates = data.rows[representative(data.standardised, _CANDIDATES)]
    first = data if len(data) <= _STRETCHES * _STRETCH_ROWS else data[_stretches(data)]
    no_sensor = Variances(*np.zeros((3, len(data.states))))

    def features_of(equation: Equation) -> Features | None:
        leftover = _LEFTOVER * equation.noise_std**2 / len(data)
        return (
            Features(equation.kernel, candidates, leftover, max_rank) if equation.kernel else None
        )

    def joint_fit(numbers: list[int], sensor: Variances, *, holds_noise: bool) -> JointFit:
        own = [equations[number] for number in numbers]
        process = _process_variances(own, holds_noise=holds_noise)
        variances = Variances(*map(np.append, process, sensor))
        states = np.array([equation.state for equation in own])
        return JointFit(
            prior, states, [features[k] for k in numbers], sensors, variances, data.scales
        )

    def first_fit(number: int) -> JointFit:
        fit = joint_fit([number], no_sensor, holds_noise=True)
        fit.converge(first, 0 if sensors.is_hidden.any() else 1)
        return fit

    def fitted(numbers: list[int]) -> JointFit:
        fit = joint_fit(numbers, sensor, holds_noise=False)
        fit.weights = np.concatenate([starts[number].weights for number in numbers])
        fit.draws = np.vstack([starts[number].draws for number in numbers])
        fit.converge(first, _MAX_STEPS)
        for _ in range(slowings):
            fit = fit.slowed(first, _SLOWING)
            fit.converge(first, _SLOWED_STEPS)
        if first is not data:
            fit.converge(data, _MAX_FULL_STEPS if len(data) < _ONE_FULL_STEP else 1)
        return fit

    features, numbers = in_threads(features_of, equations), list(range(len(equations)))
    starts = in_threads(first_fit, numbers)
    fits = in_threads(fitted, [numbers] if is_coupled else [[number] for number in numbers])
    factors = inflation(np.hstack([fit.innovations(first) for fit in fits]), first.continued)
    freedom = max(len(data) - len(data.variables) - 1, 1)
    student = 1 + _STUDENT / freedom * np.array([each.floor is not None for each in equations])
    widenings = np.split(factors.of_weights * student, len(fits))
    typical = data.rows[evenly(len(data), _TYPICAL_ROWS)]
    parts = in_threads(lambda k: _estimates(fits[k], widenings[k], typical), range(len(fits)))
    if slowings:
        # The slowed filter's variances are not the rig's, so those are fitted to what it leaves.
        learned, states = fits[0].mean(), fits[0].equations
        places = np.maximum(np.searchsorted(states, np.arange(len(data.states)), "right") - 1, 0)
        bare = [equation._replace(kernel=None) for equation in equations]
        noise = estimate_equations(
            lambda rows: learned(rows)[:, places], bare, sensors, sensor, first
        )
        return noise._replace(posteriors=parts[0].posteriors)
    return parts[0]._replace(
        posteriors=[posterior for part in parts for posterior in part.posteriors],
        process=np.concatenate([part.process for part in parts]),
        process_upper=np.concatenate([part.process_upper for part in parts]) * factors.of_noise,
    )


def _process_variances(equations: Sequence[Equation], *, holds_noise: bool) -> Variances:
    values = np.array([equation.noise_std**2 for equation in equations])
    floors = np.array([(equation.floor or 0.0) ** 2 for equation in equations])
    is_free = np.array([equation.floor is not None and not holds_noise for equation in equations])
    return Variances(values, np.maximum(floors, _LEAST_PROCESS * values), values * is_free)


def _stretches(data: Transitions) -> IntArray:
    """The rows of some stretches, which cover both the log's time and its excursions."""
    chosen = representative(data.standardised, _STRETCHES) // _STRETCH_ROWS
    return np.flatnonzero(np.isin(np.arange(len(data)) // _STRETCH_ROWS, chosen))


def _estimates(fit: JointFit, widenings: Array, typical: Array) -> Estimates:
    """`widenings` multiply the variance with which the data determines each equation's weights."""
    (of_weights, of_variances), count = fit.covariances(), len(fit.equations)
    widenings = widenings * _correlation_factor(fit, of_weights, typical)
    posteriors: list[Posterior | None] = []
    for features, block, widening in zip(fit.features, fit.blocks, widenings, strict=True):
        if features is None:
            posteriors.append(None)
            continue
        unit = np.eye(features.rank)
        precision = scipy.linalg.cho_solve(scipy.linalg.cho_factor(of_weights[block, block]), unit)
        posteriors.append(features.posterior(fit.weights[block], (precision - unit) / widening))
    is_sensor = np.arange(len(fit.variances)) >= count
    values, upper = significant_variances(fit.variances, of_variances, fit.units, is_sensor)
    return Estimates(posteriors, values[:count], upper[:count], values[count:], upper[count:])


def _correlation_factor(fit: JointFit, covariance: Array, rows: Array) -> float:
    """The band takes the states' GPs as independent, which this factor on their variances covers.

    It is the largest eigenvalue of their correlations, at nine in ten of these rows.
    """
    features, missed = fit.at(rows)
    shared = features @ covariance @ features.swapaxes(1, 2)
    stds = np.sqrt(np.einsum("tii->ti", shared) + missed + 1e-300)
    largest = np.linalg.eigvalsh(shared / stds[:, :, None] / stds[:, None])[:, -1]
    return max(float(np.quantile(largest, 0.9)), 1.0)
