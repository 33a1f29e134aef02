"""A model of a plant from its outputs alone, in a state that is built from their recent past."""

import itertools
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcert._base.budget import Budget
from gpcert._base.values import Array, BoolArray, require
from gpcert.learning.checks.faults import finding
from gpcert.learning.inference.equations import Equation
from gpcert.learning.inference.rig import Plant, fitted_plane, rig_model, sensor_variances
from gpcert.learning.inference.sensors import Rate, find_sensors
from gpcert.learning.outputs.kernels import NO_SIGNAL, Width, best_width
from gpcert.learning.outputs.selection import Selection
from gpcert.learning.outputs.states import built_steps
from gpcert.learning.prior_fit import least_squares, residuals_of, resolutions, with_lags
from gpcert.learning.settings import GpSettings
from gpcert.learning.subset import evenly
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import MAX_STATES, Model
from gpcert.model.sets.box import Box
from gpcert.model.structure import MAX_DELAY, Structure

_MAX_ORDER, _MAX_BUILT = 4, 12  # when gpcert chooses
_SLOWINGS = (3, 0)
# An input's first steps have no effect if leaving them out adds less than this share to the
# residuals' variance, besides chance.
_NO_EFFECT = 0.005
_DELAY_ROWS = 20_000


class Choice(NamedTuple):
    order: int
    past_inputs: int
    input_delay: int
    width: Width

    @property
    def structure(self) -> Structure:
        return Structure(self.order, self.past_inputs, self.input_delay)


class Builder:
    """`usable` marks the steps that hold no glitch. `limits` and `sensor_std` are the outputs'."""

    def __init__(
        self,
        measured: Transitions,
        usable: BoolArray,
        form: GpSettings,
        limits: Box | None,
        sensor_std: Array,
    ) -> None:
        self._measured, self._form, self._limits, self._sensors = measured, form, limits, sensor_std
        self._usable = usable & measured.unsaturated(limits)
        self.selection = Selection(measured, self.fit)

    def choose(self, order: int | None, delay: int | None, budget: Budget) -> Choice:
        """The smallest state whose free runs are as good as any, and then its GPs' prior."""
        delays = [delay] if delay is not None else sorted({0, likely_delay(self._measured)})
        choices: list[Choice] = []
        width, tuned = Width(), None
        for each in range(1, _MAX_ORDER + 1) if order is None else [order]:
            budget.report("choosing the order", (each - 1) / _MAX_ORDER)
            # A sampled plant of order n feels the inputs of n steps, but the older hardly count.
            shapes = itertools.product(delays, sorted({0, min(each - 1, 1), each - 1}), _SLOWINGS)
            fresh = [Choice(each, d + more, d, width._replace(slowings=k)) for d, more, k in shapes]
            most = _MAX_BUILT if choices else MAX_STATES
            choices += [choice for choice in fresh if self._size(choice) <= most]
            require(choices, f"that order and input_delay make more than {MAX_STATES} states")
            best = self.selection.best(sorted(choices, key=self._size))
            # A higher order must beat this one at its best, not merely make up for a narrow prior.
            if best != tuned and (each > 1 or order is not None):
                tuned = best = self._tuned(best)
                choices, width = [best], best.width
            if best.order < each:
                break
        return best

    def _tuned(self, choice: Choice) -> Choice:
        width = best_width(self.selection, lambda each: choice._replace(width=each), choice.width)
        widths = width, width._replace(slowings=0)
        return self.selection.best((choice._replace(width=each) for each in widths), 1.0)

    def model(self, choice: Choice) -> Model:
        model, structure = None, choice.structure
        with suppress(ValueError), np.errstate(all="ignore"):
            model = self.fit(choice, self._usable)
        if model is None or not self.selection.is_as_expected(model, choice):
            # A slowed fit can run astray on other rows. The likeliest one does not.
            choice = self.selection.best([choice._replace(width=choice.width._replace(slowings=0))])
            model = self.fit(choice, self._usable)
        message = (
            f"Order {structure.order} and input_delay {structure.input_delay}: the states are "
            f"{', '.join(model.states)}. A diff is a change in one step, and a past input "
            "is that of so many steps ago."
        )
        linear = choice._replace(width=choice.width._replace(signal=NO_SIGNAL))
        scores = self.selection.scores(choice, linear, len(model.states), model.measured)
        findings = finding("state", [], message), self.selection.finding(choice)
        return replace(model, findings=findings, scores=scores)

    def fit(self, choice: Choice, used: BoolArray) -> Model:
        measured, structure = self._measured[used & self._usable], choice.structure
        data, is_whole = built_steps(measured, structure)
        data, outputs, count = data[is_whole], len(measured.states), len(data.states)
        ages = np.repeat([*range(1, structure.past_inputs + 1), 0], len(data.inputs))
        own = outputs * structure.order
        seen = np.append(np.ones(own, bool), ages >= structure.input_delay)
        is_past = np.arange(count) >= own
        prior = with_lags(least_squares(data, seen), data, is_past)
        spreads = np.sqrt(np.mean(residuals_of(prior, data) ** 2, axis=0)) + resolutions(data)
        rates = [Rate(state, state - outputs, 1.0) for state in range(outputs, own)]
        sensors = find_sensors(data, rates, is_past)
        given = np.pad(self._sensors, (0, count - outputs))
        base = Model(
            data.states,
            data.inputs,
            prior,
            (None,) * count,
            np.zeros(count),
            data.extent,
            outputs=measured.states,
            structure=structure,
            saturation=self._saturation(count),
        )
        equations, scales = [], np.where(seen & data.varies, data.scales, np.inf)
        for state in range(own - outputs, own):
            kernel = choice.width.kernel(self._form, base, scales, spreads[state])
            kernel = replace(kernel, linear=fitted_plane(data, spreads[state], seen))
            equations.append(Equation(state, kernel, spreads[state], 1e-3 * spreads[state]))
        variances = sensor_variances(data, sensors, spreads, given)
        plant = Plant(equations, rates, sensors, variances, choice.width.slowings)
        return rig_model(base, plant, data)

    def _saturation(self, count: int) -> Box | None:
        if self._limits is None:
            return None
        free = np.full(count - self._limits.dimension, np.inf)
        return Box(np.append(self._limits.low, -free), np.append(self._limits.high, free))

    def _size(self, choice: Choice) -> int:
        return len(choice.structure.names(self._measured.states, self._measured.inputs))


def likely_delay(measured: Transitions) -> int:
    """The most steps of the inputs that a linear model of the outputs can do without."""
    count, inputs = len(measured.states), len(measured.inputs)
    longest = min(MAX_DELAY, int(np.median(np.bincount(measured.runs))) // 4)
    if not inputs or not longest:
        return 0
    data, is_whole = built_steps(measured, Structure(_MAX_ORDER, longest + 2, 0))
    if is_whole.sum() < 5 * len(data.variables):
        return 0
    data = data[np.flatnonzero(is_whole)[evenly(int(is_whole.sum()), _DELAY_ROWS)]]
    ages = np.repeat([*range(1, longest + 3), 0], inputs)

    def left(delay: int) -> Array:
        seen = np.append(np.ones(count * _MAX_ORDER, bool), ages >= delay)
        return np.mean(residuals_of(least_squares(data, seen), data)[:, :count] ** 2, axis=0)

    allowed = left(0) * (1 + _NO_EFFECT + (longest * inputs + 10) / len(data))
    return next((delay for delay in range(longest) if (left(delay + 1) > allowed).any()), 0)
