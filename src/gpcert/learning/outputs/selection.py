"""Choosing among models by their free runs on a part of the log that they were not given."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Generic, TypeVar

import numpy as np

from gpcert._base.errors import InputError
from gpcert._base.values import Array, BoolArray
from gpcert._jit.threads import in_threads
from gpcert.learning.checks.faults import Fault, finding
from gpcert.learning.outputs.free_runs import free_runs
from gpcert.learning.transitions import Transitions
from gpcert.model.dynamics import Finding, Model, Scores

T = TypeVar("T")

_HELD_SHARE = 0.3
# A longer log is judged by so many stretches of so many steps.
_STRETCHES, _STRETCH_STEPS = 10, 500
_WARM_UP, _RUN_STEPS, _MAX_RUNS = 30, 300, 40
# A run is judged for as long as the best model's error stays below this share of an output's spread.
_FOLLOWS = 0.5
_LEAST_STEPS = 5
# A model is as good as the best if its error is at most this multiple.
_AS_GOOD = 1.1


class Selection(Generic[T]):
    """`fit(choice, used)` makes a model from the steps that are `used`."""

    def __init__(self, measured: Transitions, fit: Callable[[T, BoolArray], Model]) -> None:
        self._fit, self._measured = fit, measured
        self._training, held = _split(measured)
        self._runs = _windows(measured, held)
        self._errors: dict[T, Array] = {}

    def best(self, choices: Iterable[T]) -> T:
        """The first of the choices that is as good as the best of them."""
        choices = list(dict.fromkeys(choices))
        new = [choice for choice in choices if choice not in self._errors]
        self._errors |= zip(new, in_threads(self._squared_errors, new), strict=True)
        errors = np.array([self.error(choice) for choice in choices])
        return choices[int(np.argmax(errors <= _AS_GOOD * errors.min()))]

    @property
    def steps(self) -> int:
        """How far the runs are judged. On an unstable plant even a true model soon loses them."""
        follows = np.min([_so_far(each).max(axis=1) for each in self._errors.values()], axis=0)
        count = np.count_nonzero(np.maximum.accumulate(follows) < _FOLLOWS)
        return int(min(max(count, _LEAST_STEPS), len(follows)))

    def errors(self, choice: T) -> Array:
        """Each output's root-mean-square error, over its standard deviation in the log."""
        return _so_far(self._errors[choice])[self.steps - 1]

    def error(self, choice: T) -> float:
        return float(np.sqrt(np.mean(self.errors(choice) ** 2)))

    def scores(self, choice: T, linear: T, states: int, measured: list[int]) -> Scores:
        """Beside a `linear` choice's. Those of hidden states are NaN."""
        self.best([choice, linear])
        table = np.full((4, states), np.nan)
        for row, (step, each) in zip(
            table, product((0, self.steps - 1), (choice, linear)), strict=True
        ):
            row[measured] = (
                _so_far(self._errors[each])[step] * self._measured.scales[: len(measured)]
            )
        return Scores(table[0], table[1], table[2], table[3], self.steps)

    def finding(self, choice: T) -> Finding:
        data, errors = self._measured, self.errors(choice)
        sizes = zip(data.states, errors * data.scales[: len(errors)], strict=True)
        listed = ", ".join(f"{name} = {size:.3g}" for name, size in sizes)
        message = f"Held-out error over {self.steps} steps: {listed}."
        fault = Fault(
            f"{message} That is over half of an output's spread, so no model follows the rig. "
            "Log larger or slower moves of the inputs, and whatever else drives it.",
            True,
        )
        return finding("free_run", [fault] if errors.max() > _FOLLOWS else [], message)

    def _squared_errors(self, choice: T) -> Array:
        """(steps, outputs), averaged over the runs."""
        count, warm_up = len(self._measured.states), _warm_up(self._runs.shape[1])
        logged = self._runs[:, warm_up:, :count]
        try:
            with np.errstate(all="ignore"):
                model = self._fit(choice, self._training)
                runs = free_runs(model, list(self._runs), [warm_up] * len(self._runs))
        except (np.linalg.LinAlgError, InputError, ValueError):  # The fit diverged.
            return np.full(logged.shape[1:], 1e6)
        errors = (np.array(runs)[:, warm_up:] - logged) / self._measured.scales[:count]
        return np.mean(np.fmin(errors**2, 1e4), axis=0)


def _so_far(squares: Array) -> Array:
    """The root mean square up to each step."""
    return np.sqrt(np.cumsum(squares, axis=0) / np.arange(1, len(squares) + 1)[:, None])


def _warm_up(length: int) -> int:
    return min(_WARM_UP, (length + 1) // 2)


def _split(measured: Transitions) -> tuple[BoolArray, BoolArray]:
    """The steps to fit to, and those that are held out."""
    steps = np.arange(len(measured))
    if len(steps) <= _STRETCHES * _STRETCH_STEPS:
        held = steps >= (1 - _HELD_SHARE) * len(steps)
        return ~held, held
    stretch, within = np.divmod(steps, len(steps) // _STRETCHES)
    is_used = (within < _STRETCH_STEPS) & (stretch < _STRETCHES)
    return is_used & (stretch % 3 != 2), is_used & (stretch % 3 == 2)


def _windows(measured: Transitions, held: BoolArray) -> Array:
    """(runs, steps, outputs + inputs): equally long pieces of the held-out runs."""
    steps = np.arange(len(measured))
    ends = np.flatnonzero(~(measured.continued & held & np.roll(held, -1)))
    remaining = (ends[np.searchsorted(ends, steps)] - steps + 1) * held
    length = min(_WARM_UP + _RUN_STEPS, int(np.quantile(remaining[held], 0.8)))
    if length < 2 * _LEAST_STEPS:
        raise InputError(
            f"outputs needs runs of at least {3 * _LEAST_STEPS} consecutive steps, and a log of a "
            "few hundred, to tell the hidden state from the past"
        )
    starts = np.flatnonzero(remaining >= length)
    starts = starts[:: max(length // 8, len(starts) // _MAX_RUNS, 1)]
    return measured.rows[starts[:, None] + np.arange(length)]
