"""From transitions to a fitted, checked model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpcert._base.budget import Budget, Progress
from gpcert._base.values import Array, BoolArray
from gpcert._jit.threads import one_blas_thread
from gpcert.learning.checks.suite import (
    checked,
    disturbance_finding,
    noise_floor_finding,
    spike_finding,
)
from gpcert.learning.inference.measured import from_training
from gpcert.learning.prior_fit import PriorChoice
from gpcert.learning.settings import GpSettings, KernelChoice, read_deviations, read_settings
from gpcert.learning.spikes import disturbances, glitches, wild_rows
from gpcert.learning.training import Training
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import CHECKS, Model
from gpcert.model.sets.box import Box

_OUTLIER_ROUNDS = 4
# More than this share of the rows is how the plant behaves, not a glitch.
_MAX_SPIKE_SHARE = 0.12


def fit_model(
    rows: ArrayLike,
    successors: ArrayLike,
    *,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    prior_mean: PriorChoice = "linear",
    kernel: KernelChoice | Sequence[KernelChoice] = "squared_exponential",
    gp_inputs: Sequence[str] | None = None,
    lengthscales: ArrayLike | None = None,
    signal_std: ArrayLike | None = None,
    noise_std: ArrayLike | None = None,
    sensor_std: ArrayLike | None = None,
    saturation: Box | None = None,
    least_signal: Array | float = 0.0,
    dt: float | None = None,
    progress: Progress | None = None,
) -> Model:
    """Learn a model from `rows` (n, states + inputs) and their `successors` (n, states).

    Give the rows in the order in which they were logged. The other arguments are the keys of
    `[model]`: hyperparameters that are given are used exactly, and the rest are fitted.
    A fitted signal_std is at least `least_signal`.
    """
    data = Transitions(tuple(states), tuple(inputs), rows, successors)  # type: ignore[arg-type]
    data = data[data.unsaturated(saturation)]
    given = read_settings(data, kernel, gp_inputs, lengthscales, signal_std, noise_std)
    sensors = read_deviations("sensor_std", sensor_std, len(data.states))
    process = np.array([settings.noise_std for settings in given])
    is_searched = any(settings.free.any() for settings in given)
    if is_searched or (isinstance(prior_mean, str) and prior_mean == "linear"):
        # A step's residual holds the sensor's noise twice: at its start, and at its end.
        residuals = np.hypot(process, np.sqrt(2) * np.nan_to_num(sensors))
        given = [replace(each, noise_std=std) for each, std in zip(given, residuals, strict=True)]
    with one_blas_thread():
        if not is_searched:
            training = Training(data, prior_mean, given)
            model = checked(training.model(dt), data, fits_prior=training.fits_plane)
            if training.fits_plane:
                model = from_training(model, training, process, sensors, least_signal)
            else:
                model = replace(model, sensor_std=np.nan_to_num(sensors))
            # The user chose this model, so its findings inform and never block.
            return replace(model, saturation=saturation).accepting(CHECKS)
        budget = Budget(progress=progress)
        budget.report("fitting the model", 0.0)
        training, is_spike, jumps = rough_fit(data, prior_mean, given)
        budget.report("fitting the model", 0.2)
        training.refine()
        budget.report("fitting the model", 0.6)
        model = checked(
            training.model(dt), training.data, fits_prior=training.fits_plane, log=data[~is_spike]
        )
        notes = (
            spike_finding(data, np.flatnonzero(is_spike)),
            disturbance_finding(model, data, jumps),
            noise_floor_finding(model, training.noise_floors()),
        )
        budget.report("fitting the model", 0.8)
        model = replace(model, findings=model.findings + notes, saturation=saturation)
        model = from_training(model, training, process, sensors, least_signal)
        budget.report("fitting the model", 1.0)
    # For a user who accepts the disturbances, they count towards the noise's variance.
    return _with_more_noise(model, np.isnan(process) * np.sqrt(np.mean(jumps**2, axis=0)))


def _with_more_noise(model: Model, std: Array) -> Model:
    assert model.record is not None
    record = replace(model.record, noise_upper=np.hypot(model.record.noise_upper, std))
    return replace(model, noise_std=np.hypot(model.noise_std, std), record=record)


def rough_fit(
    data: Transitions, prior_mean: PriorChoice, given: list[GpSettings]
) -> tuple[Training, BoolArray, Array]:
    """A fit without a sensor's spikes or large disturbances; the spikes; and the disturbances."""
    is_wild = wild_rows(data)
    is_wild &= is_wild.mean() <= _MAX_SPIKE_SHARE
    is_outlier, left_out = is_wild.copy(), is_wild
    # A large outlier hides smaller ones, so look again after each is left out.
    for rounds_left in reversed(range(_OUTLIER_ROUNDS)):
        training = Training(data[~left_out], prior_mean, given)
        found = np.flatnonzero(~left_out)[training.fit_roughly()]
        is_outlier[found] = True
        # A false reading ends one transition and starts the next.
        suspected = is_outlier | np.roll(is_outlier & data.continued, 1)
        if not rounds_left or not found.size or suspected.mean() > 2 * _MAX_SPIKE_SHARE:
            break
        left_out = suspected
    is_spike, jumps = is_wild, np.zeros_like(data.successors)
    if (is_outlier & ~is_wild).any():
        model = training.model(None)
        spoilt = is_wild | glitches(model, data, is_outlier & ~is_wild)
        is_spike = spoilt if spoilt.mean() <= _MAX_SPIKE_SHARE else is_wild
        if (is_outlier & ~is_spike).any():
            jumps = disturbances(model, data, np.flatnonzero(is_outlier & ~is_spike))
    unused = is_spike | jumps.any(axis=1)
    if (unused != left_out).any():
        training = Training(data[~unused], prior_mean, given)
        training.fit_roughly()
    return training, is_spike, jumps
