"""The user's equations, with their constants fitted and their hidden states filtered."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy.optimize

from gpcert._base.errors import InputError, ModelError
from gpcert._base.values import Array, BoolArray, IntArray, require
from gpcert.learning.inference.equations import Equation
from gpcert.learning.inference.innovations import linearised
from gpcert.learning.inference.joint import JointFit, Variances
from gpcert.learning.inference.noise import inflation
from gpcert.learning.inference.rig import Plant, rig_model, sensor_variances
from gpcert.learning.inference.sensors import Sensors, find_sensors
from gpcert.learning.outputs.kernels import Width, best_width
from gpcert.learning.outputs.selection import Selection
from gpcert.learning.outputs.states import with_hidden
from gpcert.learning.prior_fit import resolutions
from gpcert.learning.settings import GpSettings
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Model
from gpcert.model.priors import FormulaPrior, Prior, prior_graph
from gpcert.model.structure import Parameter

_MAX_ROUNDS, _NOISE_STEPS = 20, 3
_SETTLED = 0.2  # The constants have settled once they move by this share of their standard errors.
# A hidden state's doubt at the start of a run, and the first guess of its noise, over its size.
_START_DOUBT, _FIRST_NOISE = 10.0, 0.01
_KINEMATIC_NOISE = 1e-3  # of the residuals: what the filter needs of an equation that is exact
_UNDETERMINED = 1e-7  # the least singular value of the constants' scaled effects


class PhysicalFit:
    """`template` names the states and outputs. `prior` may use the names of the `guesses`."""

    def __init__(
        self,
        measured: Transitions,
        template: Model,
        prior: Prior,
        guesses: Mapping[str, float],
        sensor_std: Array,
    ) -> None:
        self._measured, self._template, self._prior = measured, template, prior
        self._names, self.values = tuple(guesses), np.array([*guesses.values()], float)
        self._graph, self._nodes = prior_graph(prior, template.variables + self._names)
        count = len(template.states)
        self._is_hidden = ~np.isin(np.arange(count), template.measured)
        self._equations = np.arange(count)
        self._sensors = Sensors(np.zeros((count, count)), np.eye(count), self._is_hidden)
        sizes = self._sizes()
        self.data = with_hidden(measured, template, np.tile(0.1 * sizes, (len(measured), 1)))
        spreads = np.where(self._is_hidden, _FIRST_NOISE * sizes, 0.01 * self.data.change_scales)
        if not self._is_hidden.any():
            spreads = self._residuals(self.values).std(axis=0)
            self._sensors = find_sensors(measured, [], np.zeros(count, bool))
        self._spreads = spreads + resolutions(self.data) * ~self._is_hidden
        self._is_kinematic = self._kinematic_states()
        given = np.zeros(count)
        given[template.measured] = sensor_std
        given[self._is_hidden] = _START_DOUBT * sizes[self._is_hidden]
        self._sensor = sensor_variances(self.data, self._sensors, self._spreads, given)
        if self._is_hidden.any():  # The filter needs some doubt of the readings to begin with.
            self._sensor = self._sensor._replace(values=self._sensor.values + self._sensor.scales)
        self._process = (self._spreads * np.where(self._is_kinematic, _KINEMATIC_NOISE, 1)) ** 2
        self._least = 1e-12 * self._process
        self.covariance = np.zeros((len(guesses),) * 2)

    def run(self) -> None:
        """Fit the constants, the hidden states and the noise in turn, until they settle."""
        for _ in range(_MAX_ROUNDS):
            before = self.values, self._process
            self._fit_constants()
            self._fit_noise()
            moves = np.abs(self.values - before[0]) - _SETTLED * np.sqrt(self.covariance.diagonal())
            if (moves <= 0).all() and np.allclose(self._process, before[1], 0.1, 0):
                return

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        stds = np.sqrt(self.covariance.diagonal())
        return tuple(map(Parameter, self._names, self.values.tolist(), stds.tolist()))

    @property
    def prior(self) -> Prior:
        """With the fitted constants in place of their names."""
        if not isinstance(self._prior, FormulaPrior):
            return self._prior
        return self._prior.with_values(dict(zip(self._names, self.values.tolist(), strict=True)))

    def doubts(self) -> Array:
        """For each state, the largest standard deviation that the constants give its mean."""
        rows, here = self.data.rows, self._mean(self.data.rows, self.values)
        variances, directions = np.linalg.eigh(self.covariance)
        steps = directions.T * np.sqrt(np.maximum(variances, 0.0))[:, None]
        squares = sum((self._mean(rows, self.values + step) - here) ** 2 for step in steps)
        return np.sqrt(np.max(squares + 0 * here, axis=0))

    def model(self, form: GpSettings, seen: BoolArray) -> Model:
        """With a GP for each equation that is not kinematic, for a plant with hidden states."""
        doubts, noise = self.doubts(), np.sqrt(self._process)
        base = replace(self._template, prior=self.prior, extent=self.data.extent)
        scales = np.where(seen & self.data.varies, self.data.scales, np.inf)

        def fit(width: Width, used: BoolArray) -> Model:
            equations = []
            for state, is_exact in enumerate(self._is_kinematic):
                spread = max(noise[state], 3 * doubts[state] / width.signal)
                kernel = None if is_exact else width.kernel(form, base, scales, spread)
                floor = None if is_exact else 0.01 * noise[state]
                equations.append(Equation(state, kernel, noise[state], floor))
            plant = Plant(equations, [], self._sensors, self._sensor_guess(), width.slowings)
            return rig_model(base, plant, self.data[used])

        selection = Selection(self._measured, fit)
        first = selection.best(Width(signal) for signal in (0.5, 0.03, 0.002))
        width = best_width(selection, lambda each: each, first)
        model = fit(width, np.ones(len(self.data), bool))
        return replace(model, findings=(selection.finding(width),))

    def _mean(self, rows: Array, values: Array) -> Array:
        return self._graph.evaluate(np.hstack([rows, np.tile(values, (len(rows), 1))]), self._nodes)

    def _residuals(self, values: Array) -> Array:
        residuals = self.data.successors - self._mean(self.data.rows, values)
        require(np.isfinite(residuals).all(), "prior_mean is not finite with these parameters")
        return residuals

    def _fit_constants(self) -> None:
        """By least squares on the innovations, with the filter as it stands."""
        variances = process, sensor = self._process, self._sensor.values
        whiten, rows, residuals = linearised(
            lambda rows: self._mean(rows, self.values),
            self._equations,
            self.data,
            self._sensors,
            variances,
            self.data.scales,
        )
        targets, process = (
            residuals + self._mean(rows, self.values),
            np.tile(process, (len(rows), 1)),
        )
        if self._is_hidden.any():
            self.data = with_hidden(self._measured, self._template, rows[:, : len(sensor)])
        if not self._names:
            return

        def innovations(values: Array) -> Array:
            errors = (targets - self._mean(rows, values))[:, :, None]
            return whiten(errors, process, sensor).whitened.ravel()

        require(np.isfinite(innovations(self.values)).all(), "prior_mean is not finite on the log")
        found = scipy.optimize.least_squares(
            innovations, self.values, x_scale="jac", diff_step=1e-5
        )
        factors = inflation(found.fun.reshape(len(rows), -1), self.data.continued).of_weights
        self.values = found.x
        self.covariance = _covariance(found.jac, self._names) * factors.max()

    def _sensor_guess(self) -> Variances:
        sensor = self._sensor
        scales = np.where(sensor.values > 0, sensor.values, sensor.scales) * (sensor.scales > 0)
        return sensor._replace(scales=scales)

    def _fit_noise(self) -> None:
        process = Variances(self._process, self._least, self._process * ~self._is_kinematic)
        fit = JointFit(
            lambda rows: self._mean(rows, self.values),
            self._equations,
            [None] * len(self._equations),
            self._sensors,
            Variances(*map(np.append, process, self._sensor_guess())),
            self.data.scales,
        )
        fit.converge(self.data, _NOISE_STEPS)
        self._process, sensor = np.split(fit.variances, 2)
        self._sensor = self._sensor._replace(values=sensor)

    def _slopes(self, row: Array, values: Array) -> Array:
        """(states, variables + constants), by central differences."""
        point = np.append(row, values)
        steps = np.diag(1e-4 * (np.abs(point) + 1e-3))
        ahead, behind = (self._graph.evaluate(point + way * steps, self._nodes) for way in (1, -1))
        return (ahead - behind).T / (2 * steps.diagonal())

    def _sizes(self) -> Array:
        """For each hidden state, about the size at which it explains the other states' changes."""
        template, measured = self._template, self._measured
        row = np.ones(len(template.variables))
        row[template.measured] = measured.starts.mean(axis=0)
        row[len(template.states) :] = measured.rows[:, len(measured.states) :].mean(axis=0)
        slopes = np.nan_to_num(np.abs(self._slopes(row, self.values)[:, : len(template.states)]))
        sizes, changes = np.zeros((2, len(slopes)))
        changes[template.measured] = measured.change_scales
        for _ in range(self._is_hidden.sum()):
            needed = np.where(slopes * changes[:, None] > 0, changes[:, None] / slopes, np.inf)
            is_new = self._is_hidden & (sizes == 0) & np.isfinite(needed.min(axis=0))
            sizes[is_new] = needed.min(axis=0)[is_new]
            changes[is_new] = 0.1 * sizes[is_new]
        for state in np.flatnonzero(self._is_hidden & (sizes == 0)):
            raise InputError(
                f"prior_mean does not let the hidden state {template.states[state]!r} act on any "
                "output, so the log cannot show it"
            )
        return sizes

    def _kinematic_states(self) -> BoolArray:
        """Those that only sum a hidden state, as a position does its speed. That defines it."""
        count, rows = len(self._is_hidden), self.data.rows
        one, other = (
            self._slopes(row + self._is_hidden.any() * row.std(), self.values)
            for row in (rows.min(axis=0), rows.max(axis=0))
        )
        is_linear = np.isclose(one, other, 1e-6, 1e-12).all(axis=1)
        others = np.abs(one - np.eye(*one.shape)) > 1e-9
        sums_hidden = others[:, :count][:, self._is_hidden].sum(axis=1) == 1
        return is_linear & sums_hidden & (others.sum(axis=1) == 1)


def _covariance(jacobian: Array, names: Sequence[str]) -> Array:
    """Raises ModelError if the log cannot tell the constants apart."""
    lengths = np.linalg.norm(jacobian, axis=0) + 1e-300
    _, singular, directions = np.linalg.svd(jacobian / lengths, full_matrices=False)
    if singular[-1] < _UNDETERMINED:
        involved: IntArray = np.flatnonzero(np.abs(directions[-1]) > 0.1)
        raise ModelError(
            f"the log cannot determine {', '.join(names[at] for at in involved)}: other values fit "
            "it equally well. Write one of them as a number, or log more varied moves."
        )
    root = directions.T / singular / lengths[:, None]
    return root @ root.T
