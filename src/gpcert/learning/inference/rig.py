"""Assembling a model that includes the doubt of its fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.spatial

from gpcert._base.values import Array, BoolArray
from gpcert.learning.inference.equations import Equation, estimate_equations
from gpcert.learning.inference.joint import Variances
from gpcert.learning.inference.sensors import Rate, Sensors
from gpcert.learning.prior_fit import with_integral
from gpcert.learning.subset import evenly, representative
from gpcert.learning.training import SAMPLE_ROWS
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.gp.kernels import LinearTerm
from gpcert.model.gp.posterior import Posterior
from gpcert.model.record import LogRecord
from gpcert.model.sets.box import Box

# A fitted plane's prior standard deviation, in its offset and across one standard deviation of each
# variable, over the residuals' root mean square. It is so wide that the log alone decides.
_PLANE_WIDTH = 10.0
_SUPPORT_MARGIN = 0.1  # of each variable's logged range
# Sensor noise shows only in consecutive steps, so this share of the steps must have a next one.
_LEAST_CONTINUED = 0.25
# A rate and its sources have one error between them, which the model takes as independent ones.
# That is safe if each one's variance is divided by a share, and the shares add up to 1.
_RATE_SHARE = 0.8
_COUNTED_ROWS = 50_000


class Plant(NamedTuple):
    """What is to be estimated, as the arguments of `estimate_equations`, and the `rates`."""

    equations: Sequence[Equation]
    rates: Sequence[Rate]
    sensors: Sensors
    variances: Variances
    slowings: int = 0


def fitted_plane(data: Transitions, spread: float, seen: BoolArray | bool = True) -> LinearTerm:
    """The prior of a fitted plane, for residuals of this root mean square."""
    width = _PLANE_WIDTH * float(spread)
    return LinearTerm(width * (data.varies & seen) / data.scales, data.rows.mean(axis=0), width)


def rig_model(model: Model, plant: Plant, data: Transitions) -> Model:
    """`model` gives the prior, the GPs of the other states, and any noise that is not fitted."""
    equations, rates, sensors, variances, slowings = plant
    posteriors, count = list(model.posteriors), len(model.states)
    (noise_std, noise_upper), sensor = np.tile(model.noise_std, (2, 1)), np.zeros((2, count))
    if equations:
        found = estimate_equations(model.prior_mean, equations, sensors, variances, data, slowings)
        sensor[:] = np.array([found.sensor, found.sensor_upper]) * ~sensors.is_hidden
        for at, (state, _, _, floor) in enumerate(equations):
            posteriors[state] = found.posteriors[at]
            if floor is not None:
                noise_std[state], noise_upper[state] = np.sqrt(
                    [found.process[at], found.process_upper[at]]
                )
    prior = model.prior
    for rate in reversed(rates):
        prior = with_integral(prior, model.states, *rate)
        posteriors[rate.source] = _scaled(posteriors[rate.state], 1 / rate.factor, 1.0)
        for stds in (noise_std, noise_upper):
            stds[rate.source] = stds[rate.state] / abs(rate.factor)
    widenings = _rate_widenings(rates, count)
    posteriors = [_scaled(gp, 1.0, each) for gp, each in zip(posteriors, widenings, strict=True)]
    record = LogRecord(
        *_sample(data),
        _support(data),
        noise_upper * widenings,
        sensors.stds(sensor[1]),
        sensors.memory,
        sensors.loading,
        tuple(gp.kernel.linear if gp else None for gp in posteriors),
    )
    return replace(
        model,
        prior=prior,
        posteriors=tuple(posteriors),
        noise_std=noise_std,
        sensor_std=sensors.stds(sensor[0]),
        record=record,
    )


def sensor_variances(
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


def _sample(data: Transitions) -> tuple[Array, Array, Array]:
    """Some of the log's steps, and for each the number of steps to which it is the nearest."""
    used = representative(data.standardised, SAMPLE_ROWS)
    counts: Array = np.ones(len(used))
    if len(used) < len(data):
        counted = data.standardised[evenly(len(data), _COUNTED_ROWS)]
        nearest = scipy.spatial.KDTree(data.standardised[used]).query(counted)[1]
        counts = np.bincount(nearest, minlength=len(used)).astype(float) * (
            len(data) / len(counted)
        )
    return data.rows[used], data.successors[used], counts


def _support(data: Transitions) -> Box:
    low, high = data.rows.min(axis=0), data.rows.max(axis=0)
    margin = _SUPPORT_MARGIN * (high - low)
    return Box(low - margin, high + margin)
